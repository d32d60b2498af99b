"""Can two regimes of growth find the NBER's recessions without being told of them? (Hamilton 1989)"""

from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.figure import Figure

import pm_sysinfo as psi
from case_studies.common import Conclusion, command
from models.hamilton import ORDER, build, gnp


def run(out: Path) -> Conclusion:
    data = gnp()
    with build(data["growth"]):
        idata = pm.sample(chains=4, target_accept=0.9, random_seed=1)
        states = psi.smooth(idata, "growth", draws=1000, random_seed=1)
        ahead = psi.forecast(idata, "growth", 8, draws=1000, random_seed=1)
    summary = az.summary(idata)
    print(summary)

    # A state is a history of regimes, whose first entry is the present one.
    in_slump = psi.statespace.regime_histories(np.eye(2), ORDER)[1][0] == 0
    slump = states["probabilities"].isel(state=in_slump).sum("state").mean(["chain", "draw"]).to_series()
    bands = ahead["growth"].quantile([0.05, 0.5, 0.95], ["chain", "draw"]).to_pandas().T
    _plot(data, slump, bands).savefig(out / "regimes.png", dpi=150)
    dated = data["recession"] == 1
    peaks = slump[dated].groupby(dated.ne(dated.shift()).cumsum()).max()
    found, agreement = (peaks > 0.5).sum(), ((slump > 0.5) == dated).mean()
    low, high = idata["posterior"]["mean"].mean(["chain", "draw"]).to_numpy()
    return Conclusion(
        f"Growth averages {low:.2f}% a quarter in slumps and {high:.2f}% in booms. A slump is the likelier regime "
        f"during {found} of the NBER's {len(peaks)} recessions, and the two agree in {agreement:.0%} of quarters, "
        f"against {1 - dated.mean():.0%} for never calling one. The faintest reaches a probability of "
        f"{peaks.min():.2f}.",
        found >= len(peaks) - 1 and agreement > 0.88 and (summary["r_hat"].astype(float) < 1.02).all(),
    )


def _plot(data: pd.DataFrame, slump: pd.Series, ahead: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(8, 5), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True)
    past, future = data.index.to_timestamp(), ahead.index.to_timestamp()
    top.plot(past, data["growth"], color="0.2", linewidth=1, label="measured")
    top.plot(future, ahead[0.5], color="#0072b2", label="forecast, with 90% interval")
    top.fill_between(future, ahead[0.05], ahead[0.95], color="#0072b2", alpha=0.25, linewidth=0)
    bottom.plot(past, slump, color="#d55e00")
    for axes, label in [(top, "growth of real GNP (%)"), (bottom, "probability of a slump")]:
        shading = {"color": "0.88", "linewidth": 0, "step": "mid", "zorder": 0, "label": "NBER recession"}
        axes.fill_between(past, data["recession"], transform=axes.get_xaxis_transform(), **shading)
        axes.set_ylabel(label)
    figure.legend(*top.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure


if __name__ == "__main__":
    command("hamilton", run)
