"""The nearest consistent distribution, drawn beside the model."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import pyplot

from pm_sysinfo.core.arrays import Array, current_value
from pm_sysinfo.core.law import Law, read_law
from pm_sysinfo.core.plotting import COLOURS

if TYPE_CHECKING:
    from pm_sysinfo.kl.nearest import Projection

_POINTS, _MOST_MARKERS = 600, 80


def plot_projection(projection: "Projection", axes: Any, limits: tuple[float, float] | None) -> Any:
    """Point masses of a continuous law are stems, as tall as their probability."""
    law, theta = read_law(projection.dist)
    draws = law.draw(np.random.default_rng(0), np.asarray(current_value(theta)), _POINTS)
    lower, upper = _bulk(projection, draws) if limits is None else limits
    even = np.linspace(lower, upper, _POINTS)
    x = _usable(law, np.append(even, draws[(draws > lower) & (draws < upper)]))  # The draws find any narrow part.
    axes = pyplot.subplots(figsize=(6.4, 3.6), layout="constrained")[1] if axes is None else axes
    marker = "o" if law.discrete and len(x) <= _MOST_MARKERS else ""
    curves = (projection.model_density, "model", "0.45"), (projection.density, "nearest with these means", COLOURS[0])
    for density, label, colour in curves:
        axes.plot(x, density(x), marker=marker, markersize=4, color=colour, label=label)
        if law.atoms:
            axes.vlines(law.atoms, 0, density(law.atoms), color=colour)
            axes.plot(law.atoms, density(law.atoms), "o", color=colour, clip_on=False)
    for k, end in enumerate(end for end in projection.range if x[0] < end < x[-1]):
        axes.axvline(end, color=COLOURS[0], linestyle=":", label=None if k else "end of the range")
    # A pole or a spike would flatten all the rest.
    usual = max(np.quantile(density(even), 0.97, method="lower") for density, _, _ in curves)
    top = axes.get_ylim()[1] if law.discrete or law.atoms else min(axes.get_ylim()[1], 4 * usual or np.inf)
    title = f"D = {projection.divergence:.3g} nats, nD = {projection.frame.n * projection.divergence:.3g}"
    axes.set(xlabel="x", ylabel="probability" if law.discrete else "density", title=title, ylim=(0, top))
    axes.legend(frameon=False)
    return axes


def _bulk(projection: "Projection", draws: Array) -> Array:
    """The ends of a stretch that holds about 99% of each distribution."""
    (centre, width), (lower, middle, upper) = projection.frame.landmarks[0], np.quantile(draws, [0.005, 0.5, 0.995])
    steps = np.sinh(np.linspace(-10, 10, 4 * _POINTS)) / 10
    x = np.concatenate([draws, centre + width * steps, middle + max(upper - lower, projection.law.discrete) * steps])
    x = _usable(projection.law, x)
    masses = np.cumsum(projection.density(x) * np.gradient(x))
    ends = x[np.searchsorted(masses, masses[-1] * np.array([0.005, 0.995]))] if masses[-1] else (lower, upper)
    return np.array([min(lower, ends[0]), max(upper, ends[1])])


def _usable(law: Law, x: Array) -> Array:
    return np.unique(np.round(x)) if law.discrete else np.setdiff1d(x, [*law.atoms, *law.support])
