"""Do nine running sums say all that 2,820 monthly sunspot numbers do about their dynamics, and have those changed?"""

from pathlib import Path
from typing import Any

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
from matplotlib.figure import Figure

import pm_sysinfo as psi
from case_studies.common import Conclusion, command
from models.sunspots import build, priors, statistic, sunspot_roots, transition
from pm_sysinfo.core.plotting import COLOURS

MEMORY, STRIDE = 264, 120  # months: two cycles, and a decade


def run(out: Path) -> Conclusion:
    roots = sunspot_roots()
    x = roots.to_numpy()
    with priors() as model:
        pm.Potential("series", pm.logp(transition(x[1:-1], x[:-2]), x[2:], warn_rvs=False))
    full = _sample(nutpie.compile_pymc_model(model), 4000)
    compiled = nutpie.compile_pymc_model(build())  # once, for all the fits below
    compressed = _sample(compiled, 4000)
    shift = ((compressed.mean() - full.mean()) / full.std()).abs().max()
    stretch = (compressed.std() / full.std() - 1).abs().max()

    sums, fits = psi.kl.Accumulator(statistic, order=2, forgetting=1 - 1 / MEMORY), {}
    for start in range(0, len(x), STRIDE):
        sums.update(decade := roots.iloc[start : start + STRIDE])
        fits[decade.index[-1]] = _sample(compiled.with_data(n=np.array(sums.n), means=sums.observed), 500)
    tracked = pd.concat(fits).groupby(level=0)
    mean = tracked.mean()

    _plot_posteriors(full, compressed).savefig(out / "posteriors.png", dpi=150)
    _plot_tracking(roots, tracked, full).savefig(out / "tracking.png", dpi=150)
    persistence, noise = mean["phi[1] + phi[2]"], mean["sigma"]
    return Conclusion(
        f"From nine sums, posterior means are within {shift:.2f} sd of those from the whole series, and sds within "
        f"{stretch:.0%}. The month before last matters: phi[2] = {compressed['phi[2]'].mean():.2f} ± "
        f"{compressed['phi[2]'].std():.2f}. With a memory of {MEMORY // 12} years, persistence stays between "
        f"{persistence.min():.2f} and {persistence.max():.2f}, and the noise between {noise.min():.2f} and "
        f"{noise.max():.2f}: the dynamics have changed little.",
        shift < 0.15
        and stretch < 0.1
        and compressed["phi[2]"].min() > 0.2
        and persistence.min() > 0.9
        and noise.max() < 1.3 * noise.min(),
    )


def _sample(compiled: Any, draws: int) -> pd.DataFrame:
    fit = nutpie.sample(compiled, draws=draws, tune=300, chains=1, seed=1, progress_bar=False)["posterior"]
    (phi,), (level,), (sigma,) = (fit[name].to_numpy() for name in ("phi", "level", "sigma"))
    columns = {"level": level, "phi[1]": phi[:, 0], "phi[2]": phi[:, 1], "phi[1] + phi[2]": phi.sum(1), "sigma": sigma}
    return pd.DataFrame(columns)


def _plot_posteriors(full: pd.DataFrame, compressed: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(11, 2.8), layout="constrained")
    for axes, name in zip(figure.subplots(1, full.shape[1]), full, strict=True):
        bins = full[name].mean() + full[name].std() * np.linspace(-4, 4, 25)
        axes.hist(full[name], bins, color="0.8", label="all 2,820 months")
        axes.hist(compressed[name], bins, histtype="step", color=COLOURS[1], linewidth=1.5, label="nine sums")
        axes.set(xlabel=name, yticks=[])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    return figure


def _plot_tracking(roots: pd.Series, tracked: Any, full: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(8, 6), layout="constrained")
    top, *rest = figure.subplots(3, sharex=True)
    top.plot(roots, color="0.3", linewidth=0.4)
    top.set(ylabel="√ sunspot number")
    for axes, name in zip(rest, ("phi[1] + phi[2]", "sigma"), strict=True):
        low, middle, high = (tracked[name].quantile(p) for p in (0.05, 0.5, 0.95))
        axes.plot(middle, color=COLOURS[1], label="tracked")
        axes.fill_between(middle.index, low, high, color=COLOURS[1], alpha=0.25, linewidth=0, label="90%")
        axes.axhline(full[name].mean(), color="0.3", linestyle="--", label="whole series")
        axes.set(ylabel=name)
    axes.set(xlabel="year")
    axes.legend(frameon=False, ncols=3)
    return figure


if __name__ == "__main__":
    command("sunspots", run)
