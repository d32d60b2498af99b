"""A level that drifts, seen through noise: the Nile's annual flow at Aswan, 1871 to 1970 (Cobb 1978)."""

import pandas as pd
import pymc as pm

import pm_sysinfo as psi


def nile_flow() -> pd.Series:
    """In units of 10⁸ m³, from statsmodels."""
    from statsmodels.datasets import nile

    return nile.load().data.astype({"year": int}).set_index("year")["volume"]


def build(flow: pd.Series | None = None, scale: float = 200.0) -> pm.Model:
    """``scale`` is a plausible size for a year's change, in the units of ``flow``."""
    flow = nile_flow() if flow is None else flow
    with pm.Model(coords={"source": ["level", "noise"], "year": flow.index}) as model:
        sigma = pm.HalfNormal("sigma", scale, dims="source")
        psi.StateSpace("flow", psi.Level(sigma[0]) + psi.Noise(sigma[1]), observed=flow, dims="year")
    return model
