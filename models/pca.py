"""Probabilistic PCA with orthonormal components, which no rotation can mix."""

import numpy as np
import pymc as pm

import pm_sysinfo as psi


def wine() -> np.ndarray:
    """13 standardised measurements of 178 wines (Forina and others), from scikit-learn."""
    from sklearn.datasets import load_wine

    data = load_wine().data
    return (data - data.mean(0)) / data.std(0)


def build(data: np.ndarray | None = None, count: int = 2) -> pm.Model:
    """``data`` is (rows, columns), centred and on a scale of about one."""
    data = wine() if data is None else data
    with pm.Model() as model:
        components = psi.UniformStiefel("components", data.shape[1], count)
        variances = pm.Deterministic("variances", pm.math.cumsum(pm.LogNormal("steps", 0, 1, shape=count))[::-1])
        noise = pm.LogNormal("noise", -1, 1)
        cov = (components * variances) @ components.T + noise * np.eye(data.shape[1])
        pm.MvNormal("data", cov=cov, observed=data)
    return model
