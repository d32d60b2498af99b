"""Pictures of draws: each fit over the posterior for one entry or for two, and the chains' traces."""

from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import gaussian_filter

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.plotting import COLOURS
from pm_sysinfo.inference.ladder import colour_of
from pm_sysinfo.inference.marginals import Marginals
from pm_sysinfo.inference.tables import plain, two_lines

if TYPE_CHECKING:
    from pm_sysinfo.inference.comparison import Comparison

POSTERIOR_COLOUR = "#c4c4c4"
# Lengths of ink and space in line widths. Fits often coincide, and then only dashes show both.
_DASHES = ((1, 0), (4, 2), (1, 1.5), (5, 1.5, 1, 1.5), (2, 2))
_TAILS = (0.002, 0.998)
# A wild fit may widen the axes by this many of the posterior's ranges, and raise them to this many of its peaks.
_MOST_WIDTHS, _MOST_PEAKS = 2, 4
_MOST_POINTS, _CONTOUR_MASS = 1500, 0.9


def line_of(comparison: "Comparison", label: Any) -> dict[str, Any]:
    dashes = _DASHES[list(comparison.table.index).index(label) % len(_DASHES)]
    return {"color": colour_of(comparison, label), "dashes": dashes}


def draw_marginal(axes: Axes, comparison: "Comparison", entry: int) -> None:
    marginals = comparison.marginals
    mcmc, *fitted = _along(axes, "x", marginals, entry)
    grid, density = _density(mcmc)
    axes.fill_between(grid, density, color=POSTERIOR_COLOUR, linewidth=0)
    peak, unseen = density.max(), []
    for label, draws in zip(marginals.fits, fitted, strict=True):
        grid, curve = _density(draws)
        axes.plot(grid, curve, **line_of(comparison, label))
        if _in_view(draws, axes.get_xlim()).mean() < 0.5:
            unseen.append(label)
        else:
            peak = max(peak, curve.max())
    axes.set(yticks=[], ylim=(0, 1.05 * min(peak, _MOST_PEAKS * density.max())))
    axes.set_title(_name(marginals, entry))
    axes.spines[["left", "top", "right"]].set_visible(False)
    _note_unseen(axes, comparison, unseen)


def draw_pair(axes: Axes, comparison: "Comparison", first: int, second: int) -> None:
    """MCMC draws as points, and for each fit the contour that holds 90% of it."""
    marginals = comparison.marginals
    mcmc, *fitted = map(
        np.column_stack, zip(_along(axes, "x", marginals, first), _along(axes, "y", marginals, second), strict=True)
    )
    points = mcmc[:: ceil(len(mcmc) / _MOST_POINTS)]
    axes.plot(*points.T, ".", color="0.6", alpha=0.35, markersize=3.5, markeredgewidth=0, rasterized=True, zorder=1)
    unseen = []
    for label, draws in zip(marginals.fits, fitted, strict=True):
        line = line_of(comparison, label)
        if (_in_view(draws[:, 0], axes.get_xlim()) & _in_view(draws[:, 1], axes.get_ylim())).mean() < 0.5:
            unseen.append(label)
        if (surface := _surface(draws)) is None:
            axes.plot(*draws[:200].T, ".", color=line["color"], markersize=2)
        else:
            axes.contour(*surface, colors=[line["color"]], linestyles=[(0, line["dashes"])])
    axes.set(xlabel=_name(marginals, first), ylabel=_name(marginals, second))
    axes.spines[["top", "right"]].set_visible(False)
    _note_unseen(axes, comparison, unseen)


def draw_trace(axes: Axes, comparison: "Comparison", entry: int) -> None:
    for chain, draws in enumerate(comparison.marginals.mcmc[..., entry]):
        axes.plot(draws, color=COLOURS[chain % len(COLOURS)], linewidth=0.4, alpha=0.7, rasterized=True)
    axes.set_title(_name(comparison.marginals, entry))
    axes.margins(x=0)
    axes.locator_params(nbins=4)
    axes.spines[["top", "right"]].set_visible(False)


def _name(marginals: Marginals, entry: int) -> str:
    return two_lines(marginals.labels[entry], 22)


def _along(axes: Axes, name: str, marginals: Marginals, entry: int) -> list[Array]:
    """Set an axis up for an entry, and give the MCMC's and each fit's draws on it: logs, for a long positive tail."""
    axis = axes.xaxis if name == "x" else axes.yaxis
    samples = [marginals.mcmc[..., entry].ravel(), *(draws[:, entry] for draws in marginals.fits.values())]
    low, high = _range(samples[0])
    is_log = not any((x < 0).any() for x in samples) and low > 0 and high > max(30 * low, 5 * np.median(samples[0]))
    if is_log:
        with np.errstate(divide="ignore"):
            samples = [np.log10(x) for x in samples]
        axis.set_major_formatter(lambda power, _: f"{10**power:.4g}" if abs(power) < 300 else f"1e{power:.0f}")
    axis.set_major_locator(MaxNLocator(4, integer=bool(is_log)))
    ranges = np.array([_range(x) for x in samples])
    low, high = ranges[0]
    width = high - low or abs(low) or 1.0
    limits = low - _MOST_WIDTHS * width, high + _MOST_WIDTHS * width
    near = np.clip(ranges[(ranges[:, 1] >= limits[0]) & (ranges[:, 0] <= limits[1])], *limits)
    axes.set(**{f"{name}lim": (near.min() - 0.04 * width, near.max() + 0.04 * width)})
    return samples


def _range(draws: Array) -> Array:
    """The central 99.6%, so that a heavy tail does not squeeze the rest."""
    draws = draws[np.abs(draws) < 1e150]
    return np.quantile(draws, _TAILS) if len(draws) else np.zeros(2)


def _in_view(draws: Array, limits: Array | tuple[float, float]) -> Array:
    return (draws >= limits[0]) & (draws <= limits[1])


def _note_unseen(axes: Axes, comparison: "Comparison", labels: list[Any]) -> None:
    for line, label in enumerate(labels):
        axes.annotate(
            f"{plain(label, 14)}: off scale",
            (0.02, 1),
            (0, -11 * line),
            xycoords="axes fraction",
            textcoords="offset points",
            va="top",
            size="small",
            color=colour_of(comparison, label),
            bbox={"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1},
            in_layout=False,
        )


def _spread(draws: Array) -> Array:
    """The sd of a normal with the same quartiles, for each column."""
    return np.ptp(np.quantile(draws, [0.25, 0.75], axis=0), axis=0) / 1.349


def _density(draws: Array, bins: int = 200) -> tuple[Array, Array]:
    """A kernel estimate, reflected at the ends of the range so that it does not sag at a bound."""
    low, high = _range(draws)
    if not high - low > 1e-12 * abs(low):
        return np.full(2, low), np.array([0.0, 1.0])
    counts, edges = np.histogram(draws, bins, (low, high))
    step, inside = (high - low) / bins, draws[_in_view(draws, (low, high))]
    bandwidth = min(_spread(inside), inside.std()) * len(draws) ** -0.2
    return edges[:-1] + step / 2, gaussian_filter(counts / (len(draws) * step), bandwidth / step)


def _surface(draws: Array, bins: int = 64) -> tuple[Array, Array, Array, list[float]] | None:
    """A grid, a density on it and the level that encloses 90% of the draws; None if they lie on a line.

    The grid is sheared along the draws, or smoothing would fatten a narrow ridge.
    """
    draws = draws[_in_view(draws[:, 0], _range(draws[:, 0])) & _in_view(draws[:, 1], _range(draws[:, 1]))]
    if len(draws) < 20 or not (sds := draws.std(0)).all():
        return None
    centre = draws.mean(0)
    correlation = np.mean(np.prod((draws - centre) / sds, axis=1))
    if not abs(correlation) < 1 - 1e-9:
        return None
    root = sds[:, None] * np.array([[1, 0], [correlation, np.sqrt(1 - correlation**2)]])
    white = np.linalg.solve(root, (draws - centre).T)
    edges = [np.linspace(x.min() - 1, x.max() + 1, bins + 1) for x in white]
    bandwidths = 1.4 * len(draws) ** (-1 / 6) * np.minimum(_spread(white.T), 1) / [e[1] - e[0] for e in edges]
    density = gaussian_filter(np.histogramdd(white.T, edges)[0], bandwidths)
    at_draws = density[tuple(np.searchsorted(e, x) - 1 for e, x in zip(edges, white, strict=True))]
    grid = np.stack(np.meshgrid(*((e[1:] + e[:-1]) / 2 for e in edges), indexing="ij"), -1) @ root.T + centre
    return grid[..., 0], grid[..., 1], density, [float(np.quantile(at_draws, 1 - _CONTOUR_MASS))]
