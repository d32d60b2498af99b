"""The effects of coaching on SAT verbal scores in eight schools (Rubin 1981), partly pooled."""

import numpy as np
import pymc as pm

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def build(
    effects: np.ndarray = EFFECTS, errors: np.ndarray = ERRORS, scale: float = 5.0, centred: bool = False
) -> pm.Model:
    """``scale`` is a plausible size for an effect. ``centred`` changes the coordinates and not the model."""
    with pm.Model(coords={"school": range(1, len(effects) + 1)}) as model:
        mu, tau = pm.Normal("mu", 0, scale), pm.HalfCauchy("tau", scale)
        if centred:
            theta = pm.Normal("theta", mu, tau, dims="school")
        else:
            theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", dims="school"), dims="school")
        pm.Normal("effect", theta, errors, observed=effects, dims="school")
    return model
