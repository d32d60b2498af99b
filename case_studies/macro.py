"""Does one factor behind five US series find the recessions, without being told of them?"""

from pathlib import Path

import pandas as pd
import pymc as pm
from matplotlib.figure import Figure

import pm_sysinfo as psi
from case_studies.common import Conclusion, command
from models.macro import build, quarterly_changes

# The peak and trough of each business cycle, as dated by the National Bureau of Economic Research.
RECESSIONS = [
    ("1960Q2", "1961Q1"),
    ("1969Q4", "1970Q4"),
    ("1973Q4", "1975Q1"),
    ("1980Q1", "1980Q3"),
    ("1981Q3", "1982Q4"),
    ("1990Q3", "1991Q1"),
    ("2001Q1", "2001Q4"),
    ("2007Q4", "2009Q2"),
]
WEAKEST = 20


def run(out: Path) -> Conclusion:
    changes = quarterly_changes()
    with build(changes):
        idata = pm.sample(chains=2, cores=1, random_seed=1, progressbar=False)
        states = psi.smooth(idata, "changes", random_seed=1, progressbar=False)["states"]
    draws = states.sel(state="factor").to_numpy().reshape(-1, len(changes))
    factor = pd.DataFrame(draws, columns=changes.index).quantile([0.05, 0.5, 0.95]).T
    loadings = idata["posterior"]["loadings"].mean(("chain", "draw")).to_pandas()
    _plot(factor).savefig(out / "factor.png", dpi=150)

    weakest = factor[0.5].nsmallest(WEAKEST).index
    hits = [((weakest >= peak) & (weakest <= trough)).sum() for peak, trough in RECESSIONS]
    return Conclusion(
        f"{sum(hits)} of the factor's {WEAKEST} weakest quarters lie in recessions, and they mark "
        f"{sum(count > 0 for count in hits)} of the {len(RECESSIONS)}. It loads most on {loadings.idxmax()} "
        f"({loadings.max():.2f}) and least on {loadings.idxmin()} ({loadings.min():.2f}).",
        sum(hits) > 0.75 * WEAKEST and sum(count > 0 for count in hits) >= 6 and loadings.idxmax() == "output",
    )


def _plot(factor: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    axes, dates = figure.add_subplot(ylabel="factor", title="Recessions are shaded"), factor.index.to_timestamp()
    for peak, trough in RECESSIONS:
        axes.axvspan(pd.Period(peak).start_time, pd.Period(trough).end_time, color="0.88", linewidth=0)
    axes.plot(dates, factor[0.5], color="#0072b2", linewidth=1, label="median")
    axes.fill_between(dates, factor[0.05], factor[0.95], alpha=0.3, linewidth=0, label="90% interval")
    axes.legend(frameon=False, ncols=2)
    return figure


if __name__ == "__main__":
    command("macro", run)
