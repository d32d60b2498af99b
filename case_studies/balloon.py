"""Can five running means stand in for 2,001 radiation residuals, of which many are outliers?"""

from pathlib import Path
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.figure import Figure
from scipy.stats import gaussian_kde

import pm_sysinfo as psi
from case_studies.common import Conclusion, command, read_columns
from models.balloon import build, residual, statistic

SOURCE = (
    'a CSV file with a column "residual", from the data set "balloon" in StatLib (lib.stat.cmu.edu/datasets; '
    "Davies and Gather 1993)."
)
PARAMETERS = ["mu", "sigma", "share", "depth", "spread"]
FULL, MEANS, NORMAL = "all values", "five means", "five means, normal approximation"
METHODS: dict[str, Any] = {FULL: None, MEANS: "saddlepoint", NORMAL: "quadratic"}
STYLES: dict[str, dict[str, Any]] = {
    FULL: {"color": "0.3"},
    MEANS: {"color": "#d55e00"},
    NORMAL: {"color": "#0072b2", "linestyle": "--"},
}


def run(out: Path, data: Path) -> Conclusion:
    residuals, draws, r_hats = read_columns(data, "residual")["residual"].to_numpy(), {}, []
    for label, method in METHODS.items():
        model = build(residuals, method)
        idata = pm.sample(500, tune=300, chains=2, cores=1, model=model, random_seed=1, progressbar=False)
        draws[label] = idata["posterior"].to_dataset()[PARAMETERS].to_dataframe()
        r_hats.append(az.summary(idata, round_to=3)["r_hat"].max())
    table = pd.concat({label: frame.agg(["mean", "std"]) for label, frame in draws.items()})
    print(table.to_string(float_format="{:.4f}".format))
    shifts = {k: ((draws[k].mean() - draws[FULL].mean()) / draws[FULL].std()).abs().max() for k in (MEANS, NORMAL)}
    widths = draws[MEANS].std() / draws[FULL].std()

    # Away from the peak: the log likelihood along sigma, with the other parameters at their means.
    sums, best = psi.kl.Accumulator(statistic()).update(residuals), draws[FULL].mean().to_dict()
    known: dict[str, Any] = {"statistic": sums.statistic, "n": sums.n}
    sigmas = np.linspace(0.02, 0.06, 41)
    law = residual(**best | {"sigma": sigmas, "depth": np.full_like(sigmas, best["depth"])})
    curves = {FULL: pm.logp(law, residuals[:, None]).sum(0)}
    for label in MEANS, NORMAL:
        curves[label] = pm.logp(psi.KLLikelihood.dist(law, method=METHODS[label], **known), sums.observed)
    slices = pd.DataFrame({label: curve.eval(mode="FAST_COMPILE") for label, curve in curves.items()}, sigmas)
    slices -= slices.max()
    errors = slices.sub(slices[FULL], axis=0).abs()
    below, above = errors[sigmas < best["sigma"]].max(), errors[sigmas > best["sigma"]].max()

    _plot_posteriors(draws, slices).savefig(out / "posteriors.png", dpi=150)
    projection = psi.kl.project(residual(0, 0.05, 0.1, 0.3, 0.8), observed=sums.observed, **known)
    _plot_projection(residuals, projection).savefig(out / "projection.png", dpi=150)
    share = draws[MEANS]["share"]
    return Conclusion(
        f"From five means, {share.mean():.1%} ± {share.std():.1%} of the {len(residuals):,} residuals are outliers. "
        f"Every posterior mean is within {shifts[MEANS]:.1f} sd of that from all values, and the sds are "
        f"{widths.min():.2f} to {widths.max():.2f} times as large. Near the peak the normal approximation does as well "
        f"({shifts[NORMAL]:.1f} sd). Far from it they part. Up to sigma = 0.06 the saddlepoint follows the full log "
        f"likelihood to {above[MEANS]:.0f} nats and the normal approximation to {above[NORMAL]:.0f}; down to 0.02 the "
        f"saddlepoint is the flatter one, off by {below[MEANS]:.0f} nats against {below[NORMAL]:.0f}.",
        max(r_hats) < 1.05
        and max(shifts.values()) < 1.2
        and widths.between(0.85, 1.3).all()
        and above[NORMAL] > 10 * above[MEANS]
        and below[MEANS] > below[NORMAL],
    )


def _plot_posteriors(draws: dict[str, pd.DataFrame], slices: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(9, 5.4), layout="constrained")
    *marginals, last = figure.subplots(2, 3).flat
    for label, frame in draws.items():
        for axes, name in zip(marginals, PARAMETERS, strict=True):
            x = frame[name].mean() + frame[name].std() * np.linspace(-4, 4, 200)
            axes.plot(x, gaussian_kde(frame[name], 0.4)(x), **STYLES[label])
            axes.set(xlabel=name, yticks=[])
            axes.locator_params("x", nbins=4)
        last.plot(slices[label], label=label, **STYLES[label])
    last.set(xlabel="sigma", ylabel="log likelihood less its peak")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def _plot_projection(residuals: np.ndarray, projection: Any) -> Figure:
    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.add_subplot()
    edges = np.arange(-0.6105, 0.2, 0.02)
    weights = np.full(len(residuals), 1 / (0.02 * len(residuals)))
    axes.hist(residuals, edges.tolist(), weights=weights, color="0.85", label="the residuals")
    projection.plot(axes, limits=(-0.6, 0.2))
    axes.set(xlabel="residual", title=f"A poor guess, moved to fit the five means: {axes.get_title()}")
    return figure


if __name__ == "__main__":
    command("balloon", run, SOURCE)
