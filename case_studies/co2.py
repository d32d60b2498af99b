"""Could the weekly record at Mauna Loa up to 1996 have foretold the next five years of CO₂?"""

from pathlib import Path

import pandas as pd
import pymc as pm
import xarray as xr
from matplotlib.dates import DateFormatter, YearLocator
from matplotlib.figure import Figure

import pm_sysinfo as psi
from case_studies.common import Conclusion, command
from models.co2 import build, weekly_co2

LAST_YEAR = "1996"


def run(out: Path) -> Conclusion:
    co2 = weekly_co2()
    past = co2[:LAST_YEAR]
    later = co2[len(past) :]
    with build(past):
        idata = pm.sample(200, tune=200, chains=2, cores=1, random_seed=1, progressbar=False)
        smoothed = psi.smooth(idata, "co2", draws=200, random_seed=1, progressbar=False)
        ahead = psi.forecast(idata, "co2", len(later), random_seed=1, progressbar=False)
    psi.statespace.plot(smoothed, "components").savefig(out / "components.png", dpi=150)
    filled, forecast = _band(smoothed["signal"]), _band(ahead["co2"])
    _plot(co2, filled, forecast).savefig(out / "forecast.png", dpi=150)

    error = (forecast["median"] - later).abs().mean()
    missed = ~later.between(forecast["low"], forecast["high"])
    return Conclusion(
        f"Fitted to {past.count()} weeks with {past.isna().sum()} more missing, the forecast is off by {error:.1f} ppm "
        f"on average over the {len(later)} held out, while CO₂ rose by {later[-52:].mean() - past[-52:].mean():.1f}. "
        f"Its 90% interval holds {1 - missed.mean():.0%} of them, and most misses follow the fast rise of 1998.",
        error < 1.5 and missed.mean() < 0.3 and missed["1998":"1999"].sum() > missed.sum() / 2,
    )


def _band(draws: xr.DataArray) -> pd.DataFrame:
    quantiles = draws.quantile([0.05, 0.5, 0.95], ("chain", "draw")).to_pandas()
    return quantiles.T.set_axis(["low", "median", "high"], axis=1)


def _plot(co2: pd.Series, filled: pd.DataFrame, forecast: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    panels = {"The longest gap": (filled["1963-07":"1965-03"], "1963-07"), "Five years held out": (forecast, "1995")}
    for axes, (title, (band, start)) in zip(figure.subplots(1, 2, width_ratios=[1, 2]), panels.items(), strict=True):
        axes.plot(co2[start : band.index[-1]], ".", markersize=3, color="0.3", label="measured")
        axes.plot(band["median"], color="#0072b2", linewidth=1, label="median")
        axes.fill_between(band.index, band["low"], band["high"], alpha=0.25, linewidth=0, label="90% interval")
        axes.set(title=title, ylabel="CO₂ (ppm)")
        axes.xaxis.set(major_locator=YearLocator(), major_formatter=DateFormatter("%Y"))
    axes.legend(frameon=False, ncols=3)
    return figure


if __name__ == "__main__":
    command("co2", run)
