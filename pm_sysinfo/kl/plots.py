"""The nearest consistent distribution, drawn beside the model."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import pyplot

from pm_sysinfo.core.arrays import Array, current_value
from pm_sysinfo.core.law import read_law
from pm_sysinfo.core.plotting import COLOURS

if TYPE_CHECKING:
    from pm_sysinfo.kl.nearest import Projection

_POINTS, _MOST_MARKERS = 600, 80


def plot_projection(projection: "Projection", axes: Any, limits: tuple[float, float] | None) -> Any:
    """Point masses of a continuous law are stems, as tall as their probability."""
    law = projection.law
    axes = pyplot.subplots(figsize=(6.4, 3.6), layout="constrained")[1] if axes is None else axes
    x = _grid(projection, limits)
    marker = "o" if law.discrete and len(x) <= _MOST_MARKERS else ""
    curves = (projection.model_density, "model", "0.45"), (projection.density, "nearest with these means", COLOURS[0])
    for density, label, colour in curves:
        axes.plot(x, density(x), marker=marker, markersize=4, color=colour, label=label)
        if law.atoms:
            axes.vlines(law.atoms, 0, density(law.atoms), color=colour)
            axes.plot(law.atoms, density(law.atoms), "o", color=colour, clip_on=False)
    for k, end in enumerate(end for end in projection.range if x[0] < end < x[-1]):
        axes.axvline(end, color=COLOURS[0], linestyle=":", label=None if k else "end of the range")
    title = f"D = {projection.divergence:.3g} nats, nD = {projection.frame.n * projection.divergence:.3g}"
    axes.set(xlabel="x", ylabel="probability" if law.discrete else "density", title=title, ylim=(0, None))
    axes.legend(frameon=False)
    return axes


def _grid(projection: "Projection", limits: tuple[float, float] | None) -> Array:
    """Points over the bulk of both distributions, and among the model's draws so that no narrow part is missed."""
    law, theta = read_law(projection.dist)
    draws = law.draw(np.random.default_rng(0), np.asarray(current_value(theta)), _POINTS)
    if limits is None:
        (centre, width), (lower, upper) = projection.frame.landmarks[0], np.quantile(draws, [0.005, 0.995])
        data = np.clip([centre - 3.5 * width, centre + 3.5 * width], *projection.range)
        # Where the means set no limit, they say nothing of the data's width either.
        data = np.where(np.isfinite(projection.frame.limits), data, centre + [lower, upper] - np.median(draws))
        limits = max(min(lower, data[0]), law.support[0]), min(max(upper, data[1]), law.support[1])
    x = np.append(np.linspace(*limits, _POINTS), draws[(draws > limits[0]) & (draws < limits[1])])
    return np.unique(np.round(x)) if law.discrete else np.setdiff1d(x, [*law.atoms, *law.support])
