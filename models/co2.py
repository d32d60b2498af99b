"""Trend, seasons and weather in weekly CO₂ at Mauna Loa, 1958 to 2001 (Keeling and Whorf 2004), with its gaps."""

import pandas as pd
import pymc as pm

import pm_sysinfo as psi

WEEKS_IN_A_YEAR = 365.2425 / 7


def weekly_co2() -> pd.Series:
    """In parts per million, from statsmodels. Weeks with no measurement are NaN."""
    from statsmodels.datasets import co2

    return co2.load().data["co2"].rename_axis("week")


def build(co2: pd.Series | None = None, harmonics: int = 3) -> pm.Model:
    co2 = weekly_co2() if co2 is None else co2
    scales = {"level": 0.1, "slope": 0.0005, "seasons": 0.005, "weather": 0.3}  # the prior mean of each weekly sd
    with pm.Model(coords={"source": list(scales)}) as model:
        sigma = pm.Gamma("sigma", 2, [2 / scale for scale in scales.values()], dims="source")
        system = (
            psi.Trend(sigma[0], sigma[1])
            + psi.Seasonal(WEEKS_IN_A_YEAR, sigma[2], harmonics)
            + psi.ARIMA(sigma[3], psi.StationaryAR("persistence", 1), name="weather")
        )
        psi.StateSpace("co2", system, observed=co2)
    return model
