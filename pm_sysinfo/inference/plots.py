"""Pictures of a comparison."""

from math import ceil
from typing import Any

import arviz_plots
import matplotlib as mpl
import numpy as np
from arviz_stats.base import array_stats
from matplotlib import pyplot
from matplotlib.figure import Figure

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.plotting import COLOURS, PLAIN_TEXT
from pm_sysinfo.inference.marginals import Marginals

_DASHES = ("--", "-", "-.", ":")


@mpl.rc_context(PLAIN_TEXT)
def draw_marginals(figure: Figure, marginals: Marginals, most: int) -> Figure:
    positions = marginals.worst(most)
    columns = min(3, len(positions))
    rows = ceil(len(positions) / columns)
    figure.set_size_inches(max(6.5, 3.1 * columns), 2.3 * rows + 0.5)
    figure.set_layout_engine("constrained")
    for panel, entry in enumerate(positions):
        axes = figure.add_subplot(rows, columns, panel + 1)
        samples = [
            marginals.mcmc[..., entry].ravel(),
            *(draws[:, entry] for draws in marginals.fits.values()),
        ]
        handles: list[Any] = [axes.fill_between(*_density(samples[0]), color="0.8", linewidth=0)]
        for k, draws in enumerate(samples[1:]):
            handles += axes.plot(*_density(draws), _DASHES[k % len(_DASHES)], color=COLOURS[k % len(COLOURS)])
        axes.set(title=marginals.labels[entry], yticks=[], ylim=(0, None))
        axes.locator_params(axis="x", nbins=5)
        axes.spines[["left", "top", "right"]].set_visible(False)
    names = ["MCMC", *map(str, marginals.fits)]
    figure.legend(handles, names, loc="outside upper center", ncols=min(4, len(names)), frameon=False)
    return figure


@mpl.rc_context(PLAIN_TEXT)
def draw_traces(marginals: Marginals, positions: Array) -> Figure:
    """ArviZ's trace plot of these entries, on a figure that pyplot does not keep."""
    size = {"figsize": (9.3, 0.4 + 1.5 * len(positions)), "layout": "constrained"}
    plots = arviz_plots.plot_trace(
        marginals.as_dataset(positions), backend="matplotlib", col_wrap=1, figure_kwargs=size
    )
    figure: Figure = plots.viz["figure"].item()
    for axes, position in zip(figure.axes, positions, strict=True):
        axes.set_title(marginals.labels[position])
    pyplot.close(figure)
    return figure


def _density(draws: Array) -> tuple[Array, Array]:
    """A density estimate over the central 99.6%, so that a heavy tail does not squeeze the rest."""
    draws = draws[np.isfinite(draws)]
    low, high = np.quantile(draws, [0.002, 0.998]) if len(draws) else (np.nan, np.nan)
    if not high > low:
        return np.full(2, low), np.array([0.0, 1.0])
    grid, density, _ = array_stats.kde(draws[(draws >= low) & (draws <= high)], bw="silverman")
    return grid, density
