"""A picture of the prior that `jeffreys_prior` put in a model."""

from collections.abc import Mapping
from functools import partial
from math import ceil
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from matplotlib.figure import Figure
from pymc.distributions.transforms import _default_transform
from pymc.logprob import transforms
from pytensor.graph import graph_replace

from pm_sysinfo.core.arrays import UNCOMPILED, Array
from pm_sysinfo.core.plotting import COLOURS, PLAIN_TEXT
from pm_sysinfo.core.roles import roles
from pm_sysinfo.fisher.directions import Coordinates, stand_in
from pm_sysinfo.fisher.information import Information, free_variables
from pm_sysinfo.fisher.windows import window

_CURVE, _GRID, _MOST_SLICES = 200, 50, 24


class _Prior:
    """The Jeffreys priors that cover ``variables``, as a log density in the coordinates of all that they cover."""

    def __init__(self, variables: Any, model: pm.Model) -> None:
        free = {v.name: v for v in model.free_RVs}
        priors = {potential: role for potential, role in roles(model).items() if set(role.covers) & set(free)}
        covered = [name for role in priors.values() for name in role.covers if name in free]
        if not priors:
            raise ValueError("The model has no Jeffreys prior. Call psi.jeffreys_prior first.")
        wanted = [v.name for v in free_variables(covered if variables is None else variables, model)]
        for name in [name for name in wanted if name not in covered]:
            raise ValueError(f"{name!r} has no Jeffreys prior. These do: {covered}.")
        priors = {potential: role for potential, role in priors.items() if set(role.covers) & set(wanted)}
        rest = [name for role in priors.values() for name in role.covers if name in free and name not in wanted]
        self.parts = [Coordinates(free[name], model, stand_in(free[name])) for name in wanted + rest]
        for part in [part for part in self.parts if part.space is not None]:
            raise ValueError(f"{part.name!r} lies on a manifold, where its prior cannot be drawn.")
        self.normalised = all(role.proper for role in priors.values())
        self.labels = [label for part in self.parts for label in part.labels]
        self.owners = [part.name for part in self.parts for _ in part.labels]
        self.shown = sum(part.size for part in self.parts[: len(wanted)])

        self.bounds: list[Array] = []
        x, values, initial = pt.dvector("x"), {}, _initial_values(model)
        for part in self.parts:
            # The last entry of a simplex is 1 where the others are 0.
            origin = np.ones(part.shape) - part.dual.sum(0)
            own = x[len(self.bounds) : len(self.bounds) + part.size]
            values[part.variable] = part.variable.type.filter_variable(origin + pt.tensordot(own, part.basis, 1))
            self.bounds += list(_bounds(part, model))
        flat = sum(pm.logp(variable, value).sum() for variable, value in values.items())
        self._function = Information.compile([x], [graph_replace(pt.add(*priors), values, strict=False) + flat], False)
        self.start = np.concatenate([p.dual.reshape(p.size, -1) @ initial[p.name].ravel() for p in self.parts])

    def __call__(self, point: Array, axes: Any = (), values: Any = ()) -> float:
        """At ``point``, with ``values`` in place of its entries on ``axes``."""
        point = point.copy()
        point[np.array(axes, dtype=int)] = values
        return float(self._function(point)[0])

    def by_coordinate(self, given: Mapping[Any, Any] | None, what: str, tail: tuple[int, ...]) -> dict[int, Array]:
        """Entries of shape ``tail``, given under a variable's name or under one coordinate's label."""
        found: dict[int, Array] = {}
        for key, value in (given or {}).items():
            name = getattr(key, "name", key)
            if not (axes := [k for k, both in enumerate(zip(self.labels, self.owners, strict=True)) if name in both]):
                raise ValueError(f"{what} has {name!r}, which is not among {self.labels}.")
            value, part = np.asarray(value, dtype=float), next(p for p in self.parts if p.name == self.owners[axes[0]])
            if not tail and name == part.name and value.shape == part.shape:
                value = part.dual.reshape(part.size, -1) @ value.ravel()
            if value.shape not in (tail, (len(axes), *tail)) or not np.isfinite(value).all():
                raise ValueError(f"{what} needs {'a finite (left, right)' if tail else 'finite values'} for {name!r}.")
            found |= dict(zip(axes, np.broadcast_to(value, (len(axes), *tail)), strict=True))
        return found


def _initial_values(model: pm.Model) -> dict[str, Array]:
    start = model.initial_point(random_seed=0)
    values = Information.compile(model.value_vars, model.replace_rvs_by_values(model.free_RVs), False)
    return dict(zip((v.name for v in model.free_RVs), values(*(start[v.name] for v in model.value_vars)), strict=True))


def _bounds(part: Coordinates, model: pm.Model) -> Array:
    """(size, 2), from the transform that the variable has or would have by default."""
    variable, ends = part.variable, np.array([-np.inf, np.inf])
    for transform in model.rvs_to_transforms[variable], _default_transform(variable.owner.op, variable):
        if isinstance(transform, transforms.SimplexTransform | transforms.CircularTransform):
            ends = np.array([0, 1] if isinstance(transform, transforms.SimplexTransform) else [-np.pi, np.pi])
        elif isinstance(
            transform, transforms.IntervalTransform | transforms.LogTransform | transforms.LogOddsTransform
        ):
            limits = (transform.backward(pt.full(part.shape, end), *variable.owner.inputs) for end in ends)
            return np.sort([limit.eval(mode=UNCOMPILED).ravel() for limit in limits], axis=0).T
    return np.tile(ends, (part.size, 1))


def _frame(prior: _Prior, held: dict[int, Array], ranges: dict[int, Array]) -> tuple[Array, Array]:
    """A central point, and each coordinate's range through it (size, 2)."""
    centre, size = prior.start.astype(float), len(prior.start)
    centre[list(held)], limits = list(held.values()), np.zeros((size, 2))
    # A second round starts from a better centre, in case the units made the first one absurd.
    for _ in range(1 if size == 1 else 2):
        before = centre.copy()
        for k in range(size):
            lower, upper = prior.bounds[k]
            left, middle, right = window(partial(prior, centre, [k]), lower, upper, centre[k])
            limits[k], centre[k] = ranges.get(k, (left, right)), held.get(k, middle)
        if np.array_equal(before, centre):
            break
    return centre, limits


def _cells(limits: Array, count: int) -> Array:
    """A point in each cell. They miss the edges, and a simplex's diagonal one, where a density is often infinite."""
    return limits[0] + (np.arange(count) + 0.6) / count * (limits[1] - limits[0])


def _density(logs: Array, normalised: bool) -> Array:
    if not (finite := np.isfinite(logs)).any():
        raise ValueError("The prior is zero or undefined throughout the picture. Check ranges and at.")
    return np.where(logs < np.inf, np.exp(logs - (0 if normalised else logs[finite].max())), np.nan)


def _ceiling(density: Array) -> float:
    """The top of the scale, which a pole must not set."""
    peak, edges = np.nanmax(density), (np.moveaxis(density, k, 0)[::s] for k in range(density.ndim) for s in (1, -1))
    pole = any(np.any((edge[0] == peak) & (edge[1] < peak / 1.3)) for edge in edges)
    return min(peak, 3 * np.quantile(density[density > 0], 0.9)) if pole else peak


def _widened(prior: _Prior, centre: Array, limits: Array, fixed: Any) -> Array:
    """Ranges through the centre are too short for a slanted ridge. Double those that cut off the mass of one."""
    for _ in range(4):
        grids, before = [_cells(limit, 21) for limit in limits[:2]], limits.copy()
        for k in {0, 1} - set(fixed):
            edges = [max(prior(centre, [k, 1 - k], [end, x]) for x in grids[1 - k]) for end in limits[k]]
            through = max(prior(centre, [k], end) for end in limits[k])
            if np.isinf(prior.bounds[k]).all() and prior(centre) > max(edges) > max(through + 1, prior(centre) - 2.5):
                limits[k] = centre[k] + 1.6 * (limits[k] - centre[k])
        if np.array_equal(before, limits):
            break
    return limits


@mpl.rc_context(PLAIN_TEXT | {"axes.formatter.limits": (-3, 4)})
@np.errstate(all="ignore")
def plot_prior(
    variables: Any = None,
    model: pm.Model | None = None,
    *,
    ranges: Mapping[Any, Any] | None = None,
    at: Mapping[Any, Any] | None = None,
    figure: Figure | None = None,
) -> Figure:
    """Draw a model's Jeffreys prior on the natural scale: a curve, contours for two dimensions, or a slice along each.

    Parameters
    ----------
    variables
        Variables with a Jeffreys prior, or their names. By default, all. Others under the same prior are held.
    ranges : {name: (left, right)}, optional
        For a variable, or for one entry such as ``"beta[0]"``. By default a range is the variable's own if that is
        bounded, and otherwise is found from the prior's shape. A flat prior or a power law has no scale, so the
        variable's initial value gives one.
    at : {name: value}, optional
        The point that slices pass through. By default it is near the prior's middle.

    Notes
    -----
    A slice is not a marginal. Slices and unnormalised priors are scaled to a greatest value of 1.
    """
    prior = _Prior(variables, pm.modelcontext(model))
    if prior.shown > _MOST_SLICES:
        raise ValueError(f"The prior has {prior.shown} dimensions, and at most {_MOST_SLICES} can be drawn.")
    given = prior.by_coordinate(ranges, "ranges", (2,))
    for k in [k for k, (left, right) in given.items() if not left < right]:
        raise ValueError(f"The range of {prior.labels[k]!r} must run from left to right.")
    centre, limits = _frame(prior, prior.by_coordinate(at, "at", ()), given)
    whole = len(centre) == prior.shown <= 2
    exact = whole and prior.normalised
    label = "density" if exact else "unnormalised density"

    columns = 1 if prior.shown <= 2 else 2 if prior.shown == 4 else 3
    rows = 1 if prior.shown <= 2 else ceil(prior.shown / columns)
    if prior.shown == 2:
        limits = _widened(prior, centre, limits, given)
        x, y = (_cells(limit, _GRID) for limit in limits[:2])
        density = _density(np.array([[prior(centre, [0, 1], [a, b]) for a in x] for b in y]), exact)
    else:
        grids = [_cells(limit, _CURVE) for limit in limits[: prior.shown]]
        curves = [_density(np.array([prior(centre, [k], x) for x in grid]), exact) for k, grid in enumerate(grids)]

    size = (6, 4.5) if columns == 1 else (3.2 * columns, 0.6 + 2.4 * rows)
    figure = figure or plt.figure(figsize=size, layout="constrained")
    if prior.shown == 2:
        axes, top = figure.add_subplot(xlabel=prior.labels[0], ylabel=prior.labels[1]), _ceiling(density)
        levels = mpl.ticker.MaxNLocator(10).tick_values(0, top)
        extend = "max" if levels[-1] < np.nanmax(density) else "neither"
        filled = axes.contourf(x, y, np.where(density > 0, density, np.nan), levels, cmap="Blues", extend=extend)
        figure.colorbar(filled, ax=axes, label=label)
    else:
        for k, (grid, curve) in enumerate(zip(grids, curves, strict=True)):
            axes = figure.add_subplot(rows, columns, k + 1, xlabel=prior.labels[k], ylabel=label * (k % columns == 0))
            axes.plot(grid, curve, color=COLOURS[1])
            axes.set(xlim=limits[k], ylim=(0, 1.08 * _ceiling(curve)))
    held = range(len(centre)) if prior.shown > 2 else range(prior.shown, len(centre))
    where = ", ".join([f"{prior.labels[k]} = {centre[k]:.3g}" for k in held[:6]] + ["…"] * (len(held) > 6))
    figure.suptitle("Jeffreys prior" + ("" if whole else f", sliced at {where}"), wrap=True)
    return figure
