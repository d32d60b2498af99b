"""How much of what 141 river lengths say survives in each kind of summary, and does ABC find it?"""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib import pyplot

import pm_sysinfo as psi
from case_studies.common import Conclusion, command
from models import rivers

_SAMPLE: dict[str, Any] = {"chains": 2, "random_seed": 1, "progressbar": False}


def reports(x: np.ndarray) -> pd.DataFrame:
    """A row for each kind of summary."""
    moments, extremes = {"mean": x.mean(), "sd": x.std(ddof=1)}, {"minimum": x.min(), "maximum": x.max()}
    quartiles = {p: np.quantile(x, p) for p in (0.25, 0.5, 0.75)}
    rows = {
        "mean and sd": moments,
        "median and range": {0.5: quartiles[0.5]} | extremes,
        "quartiles": quartiles,
        "five numbers, mean and sd": quartiles | extremes | moments,
        "histogram": {},
    }
    return pd.DataFrame(list(rows.values()), index=list(rows))


def simulate(rng: np.random.Generator, shape: float, scale: float, size: Any) -> np.ndarray:
    return scale / rng.gamma(shape, size=size)


def mean_and_sd(x: np.ndarray) -> np.ndarray:
    return np.array([x.mean(), x.std(ddof=1)])


def run(out: Path) -> Conclusion:
    x = rivers.lengths()
    table, edges = reports(x), [0, 250, 500, 750, 1000, 1500, np.inf]
    with pm.Model():
        pm.InverseGamma("lengths", *rivers.parameters(), observed=x)
        draws = {"all 141 lengths": pm.sample(**_SAMPLE).posterior}
    # Each kind is a study with parameters of its own, so one run gives all the posteriors.
    with pm.Model(coords={"kind": table.index}):
        psi.Reported(
            "lengths",
            pm.InverseGamma.dist(*rivers.parameters(dims="kind")),
            n=len(x),
            quantiles={p: table[p] for p in (0.25, 0.5, 0.75)},
            edges=edges,
            counts=[np.histogram(x, edges)[0] if kind == "histogram" else None for kind in table.index],
            dims="kind",
            **table[["mean", "sd", "minimum", "maximum"]],
        )
        idata = pm.sample(**_SAMPLE)
    draws |= {kind: idata.posterior.sel(kind=kind) for kind in table.index}
    # ABC needs a tolerance. A tenth of each summary is a usual guess.
    with pm.Model(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Numba will use object mode")  # A Simulator always calls Python.
        tolerance = mean_and_sd(x) / 10
        pm.Simulator("lengths", simulate, *rivers.parameters(), sum_stat=mean_and_sd, epsilon=tolerance, observed=x)
        draws["mean and sd, by ABC"] = pm.sample_smc(1000, cores=1, **_SAMPLE).posterior

    figure, panels = pyplot.subplots(1, 2, figsize=(9, 3.5), sharey=True, layout="constrained")
    widths, covered = {}, []
    for panel, name, label in zip(panels, ("typical", "shape"), ("typical length, miles", "tail power"), strict=True):
        intervals = pd.DataFrame({k: np.quantile(d[name], [0.05, 0.5, 0.95]) for k, d in draws.items()}).T
        panel.axvspan(*intervals.iloc[0, [0, 2]], color="0.9")
        panel.errorbar(intervals[1], intervals.index, xerr=abs(intervals[[0, 2]].T - intervals[1]), fmt="o", color="C0")
        panel.set_xlabel(f"{label}: median and 90% interval")
        widths[name] = (intervals[2] - intervals[0]) / (intervals[2] - intervals[0]).iloc[0]
        covered += list((intervals[0] < intervals[1].iloc[0]) & (intervals[1].iloc[0] < intervals[2]))
    panels[0].invert_yaxis()
    figure.savefig(out / "intervals.png", dpi=150)
    width = widths["typical"]
    return Conclusion(
        "Widths of the 90% intervals, relative to the full data's:\n"
        f"{pd.DataFrame(widths).round(2).to_string()}\n"
        f"{sum(covered)} of the {len(covered)} intervals hold the full data's median. Five numbers with the mean and "
        f"sd keep nearly all that the lengths say of their typical value. From the same mean and sd, ABC's interval is "
        f"{width['mean and sd, by ABC'] / width['mean and sd']:.1f} times as wide as Reported's.",
        not idata.sample_stats["diverging"].any()
        and sum(covered) >= len(covered) - 2
        and 0.85 < width["five numbers, mean and sd"] < 1.2
        and width["mean and sd, by ABC"] > 1.3 * width["mean and sd"],
    )


if __name__ == "__main__":
    command("rivers", run)
