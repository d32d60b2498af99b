"""Noise with one-sided outliers, from raw values or from a few running means.

A balloon measured the sun's radiation, and its ropes now and then shaded the sensor (Davies and Gather 1993).
"""

from typing import Any

import numpy as np
import pymc as pm

import pm_sysinfo as psi

DEGREES = 8  # of the outliers' log-Student law


def _dip_density(value: Any, location: Any, scale: Any) -> Any:
    logs = pm.math.log(pm.math.where(value < 0, -value, 1.0))
    return pm.math.where(value < 0, pm.logp(pm.StudentT.dist(DEGREES, mu=location, sigma=scale), logs) - logs, -np.inf)


def _draw_dips(location: Any, scale: Any, rng: np.random.Generator, size: Any) -> Any:
    return -np.exp(location + scale * rng.standard_t(DEGREES, size))


def _parts(mu: Any, sigma: Any, share: Any, depth: Any, spread: Any) -> tuple[list[Any], list[Any]]:
    dip = pm.CustomDist.dist(pm.math.log(depth), spread, logp=_dip_density, random=_draw_dips)
    return [1 - share, share], [pm.Normal.dist(mu, sigma), dip]


def residual(mu: Any, sigma: Any, share: Any, depth: Any, spread: Any) -> Any:
    """Normal noise, or with probability ``share`` a dip whose log is Student's t around log ``depth``."""
    return pm.Mixture.dist(*_parts(mu, sigma, share, depth, spread))


def statistic() -> Any:
    """The likelihood ratios between a rough guess and that guess with each parameter changed in turn."""
    guess = np.array([0.0, 0.04, 0.15, 0.25, 0.8])
    changed = guess + np.diag([0.02, -0.015, 0.15, -0.1, -0.3])
    return psi.kl.likelihood_ratios([residual(*anchor) for anchor in (guess, *changed)])


def build(residuals: np.ndarray | None = None, method: str | None = "saddlepoint") -> pm.Model:
    """With ``method=None`` the model sees every value. The default data are simulated to resemble the real ones."""
    if residuals is None:
        residuals = pm.draw(residual(0.01, 0.03, 0.2, 0.2, 0.6), 2000, random_seed=0, mode="FAST_COMPILE")
    with pm.Model() as model:
        sigma = pm.LogNormal("sigma", np.log(0.04), 0.5)  # Rounding leaves exact zeros, on which it could collapse.
        # In units of sigma, so that chains start near the anchors. Far from them, five means have false modes.
        mu = pm.Deterministic("mu", sigma * pm.Normal("offset"))
        share = pm.Beta("share", 2, 8)
        depth = pm.LogNormal("depth", np.log(0.25), 0.7)
        spread = pm.LogNormal("spread", np.log(0.8), 0.3)
        if method is None:
            pm.Mixture("residual", *_parts(mu, sigma, share, depth, spread), observed=residuals)
        else:
            sums = psi.kl.Accumulator(statistic()).update(residuals)
            law = residual(mu, sigma, share, depth, spread)
            psi.KLLikelihood("ratios", law, statistic=sums.statistic, n=sums.n, observed=sums.observed, method=method)
    return model
