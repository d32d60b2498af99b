"""One factor behind five quarterly US series, 1959 to 2009 (from FRED and the Bureau of Labor Statistics)."""

import numpy as np
import pandas as pd
import pymc as pm

import pm_sysinfo as psi


def quarterly_changes() -> pd.DataFrame:
    """Real growth rates and the fall in unemployment, each standardised, from statsmodels."""
    from statsmodels.datasets import macrodata

    table = macrodata.load().data
    table.index = pd.period_range("1959Q1", periods=len(table), freq="Q", name="quarter")
    names = {"realgdp": "output", "realcons": "consumption", "realinv": "investment", "realdpi": "income"}
    changes = np.log(table[list(names)]).rename(columns=names).assign(employment=-table["unemp"]).diff()[1:]
    return (changes - changes.mean()) / changes.std()


def build(changes: pd.DataFrame | None = None, lags: int = 2) -> pm.Model:
    """The series have mean 0 and sd 1, and all rise with the factor.

    Fixing the sign of one loading would identify it too, but a chain can then stick with that loading at zero
    and the others reversed.
    """
    changes = quarterly_changes() if changes is None else changes
    with pm.Model(coords={"series": changes.columns, "lag": range(1, lags + 1)}) as model:
        loadings = pm.HalfNormal("loadings", dims="series")
        sigma = pm.Gamma("sigma", 3, 5, dims="series")
        ar = psi.StationaryAR("ar", lags, dims="lag")
        psi.StateSpace("changes", psi.DynamicFactor(loadings, sigma, ar), observed=changes)
    return model
