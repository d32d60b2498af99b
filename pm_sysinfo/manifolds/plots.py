"""Pictures of manifold posteriors."""

from math import ceil
from typing import Any

import matplotlib as mpl
import numpy as np
import pymc as pm
import xarray as xr
from matplotlib import pyplot
from matplotlib.figure import Figure

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.plotting import COLOURS, PLAIN_TEXT
from pm_sysinfo.core.space import Space
from pm_sysinfo.manifolds.algebra import complete
from pm_sysinfo.manifolds.posterior import Posterior
from pm_sysinfo.manifolds.spaces import Rotations, Shapes, Sphere, Stiefel
from pm_sysinfo.manifolds.spaces.shapes import align
from pm_sysinfo.manifolds.summaries import Tangents, labels_of

_MOST_CONES, _MOST_PANELS, _MOST_DRAWS = 60, 6, 300


def plot(
    idata: xr.DataTree, name: str, model: pm.Model | None = None, *, data: Any = None, space: Any = None
) -> Figure:
    """A variable's natural picture, with ``data`` on the same space behind it.

    Directions get an equal-area net with 95% cones, frames in three dimensions their axes, and shapes their
    landmarks' spread. Anything else gets `plot_trace`.
    """
    return draw(pyplot.figure(), Posterior(idata, model, space and {name: space}), name, data)


def plot_trace(idata: xr.DataTree, name: str, model: pm.Model | None = None, *, space: Any = None) -> Figure:
    """Each chain's tangent from the mean, along the posterior's two widest directions."""
    return draw(pyplot.figure(), Posterior(idata, model, space and {name: space}), name, traces=True)


@mpl.rc_context(PLAIN_TEXT)
def draw(figure: Figure, posterior: Posterior, name: str, data: Any = None, traces: bool = False) -> Figure:
    chains = posterior.folded(name)
    space = posterior.spaces[name]
    labels = labels_of(posterior.dataset[name], len(space.shape))
    chains = chains.reshape(*chains.shape[:2], -1, *space.shape)
    if data is not None:
        data = space.check(np.asarray(data, dtype=float), "data", gaps=True).reshape(-1, *space.shape)
    figure.set_layout_engine("constrained")
    most = _MOST_CONES if space == Sphere(3) and not traces else _MOST_PANELS
    if len(labels) > most:
        figure.suptitle(f"The first {most} of {len(labels)} points", fontsize="medium")
    chains, labels = chains[:, :, :most], labels[:most]
    is_frame = isinstance(space, Rotations | Stiefel) and space.shape[0] == 3
    if traces or not (space == Sphere(3) or is_frame or isinstance(space, Shapes)):
        _traces(figure, space, chains, labels)
    elif space == Sphere(3):
        _net(figure, chains, labels, data)
    else:
        columns = min(3, len(labels))
        rows = ceil(len(labels) / columns)
        figure.set_size_inches(max(4.5, 3.2 * columns), 4 if len(labels) == 1 else 3.2 * rows)
        for k, label in enumerate(labels):
            draws = chains[:, :, k].reshape(-1, *space.shape)
            axes = figure.add_subplot(rows, columns, k + 1, projection="3d" if is_frame else None, title=label)
            (_frame if is_frame else _shape)(axes, space.mean(draws), draws[:: ceil(len(draws) / _MOST_DRAWS)], data)
    return figure


def _net(figure: Figure, chains: Array, labels: list[str], data: Array | None) -> None:
    """Lambert's equal-area projection of each half, with x up and y right: north and east on a map."""
    figure.set_size_inches(8, 4.8)
    tangents = Tangents.of(Sphere(3), chains)
    radii, turns = (
        np.radians(np.quantile(tangents.distances(chains), 0.95, axis=(0, 1))),
        np.linspace(0, 2 * np.pi, 361),
    )
    for panel, side in enumerate((1, -1)):

        def place(x: Array, side: int = side) -> tuple[Array, Array]:
            height = np.where(side * x[..., 2] >= 0, side * x[..., 2], np.nan)
            return np.arctan2(x[..., 1], x[..., 0]), np.sqrt(1 - np.minimum(height, 1))

        axes: Any = figure.add_subplot(1, 2, panel + 1, projection="polar", xlabel=f"z {'>' if side > 0 else '<'} 0")
        axes.set(theta_zero_location="N", theta_direction=-1, ylim=(0, 1))
        axes.set_yticks(np.sqrt(1 - np.sin(np.radians([60, 30]))), [f"{side * 60}°", f"{side * 30}°"], color="0.5")
        axes.grid(color="0.9")
        handles = [] if data is None else axes.plot(*place(data), ".", color="0.55", markersize=4)
        for k, (mean, radius) in enumerate(zip(tangents.mean, radii, strict=True)):
            rim = np.stack([np.full(361, np.cos(radius)), *np.sin(radius) * np.array([np.cos(turns), np.sin(turns)])])
            colour = COLOURS[k % len(COLOURS)]
            handles += axes.plot(*place((complete(mean[:, None]) @ rim).T), color=colour)
            axes.plot(*place(mean), "+", color=colour)
    names = ([] if data is None else ["data"]) + [f"{label}, 95% cone" for label in labels]
    if len(labels) <= len(COLOURS):
        figure.legend(handles, names, loc="outside lower center", ncols=min(3, len(names)), frameon=False)


def _frame(axes: Any, mean: Array, draws: Array, data: Array | None) -> None:
    for j, colour in enumerate(COLOURS[: mean.shape[1]]):
        axes.plot(*np.outer(mean[:, j], [0, 1]), color=colour, label=f"column {j}")
        axes.scatter(*draws[..., j].T, s=3, color=colour, alpha=0.4)
        if data is not None:
            axes.scatter(*data[..., j].T, s=3, color="0.6", alpha=0.4)
    limits = {
        f"{axis}{key}": value
        for axis in "xyz"
        for key, value in (("lim", (-1, 1)), ("ticks", (-1, 0, 1)), ("label", axis))
    }
    axes.set(**limits)
    axes.set_box_aspect((1, 1, 1), zoom=0.85)
    axes.legend(frameon=False, fontsize="small", loc="upper left")


def _shape(axes: Any, mean: Array, draws: Array, data: Array | None) -> None:
    if data is not None:
        mean = align(mean, np.nansum(data[:1], axis=0))  # A shape has no rotation of its own, so take the data's.
        axes.plot(*align(data, mean).reshape(-1, 2).T, ".", color="0.7", markersize=4, label="data")
    axes.plot(*align(draws, mean).reshape(-1, 2).T, ".", color=COLOURS[0], alpha=0.3, markersize=2, label="draws")
    axes.plot(*mean.T, color=COLOURS[1], linewidth=1, label="mean")
    axes.set(aspect="equal", adjustable="datalim", xticks=[], yticks=[])
    axes.legend(frameon=False, fontsize="small")


def _traces(figure: Figure, space: Space, chains: Array, labels: list[str]) -> None:
    along = Tangents.of(space, chains).along(chains).transpose(2, 3, 0, 1)[:, :2]
    figure.set_size_inches(9.3, 0.6 + 1.6 * len(labels))
    for row, label, directions in zip(figure.subplots(*along.shape[:2], squeeze=False), labels, along, strict=True):
        for k, (axes, series) in enumerate(zip(row, directions, strict=True)):
            axes.plot(series.T, linewidth=0.5, alpha=0.8)
            axes.set(title=f"{label}, direction {k + 1}", ylabel="degrees" if space.angular else "", xlabel="draw")
