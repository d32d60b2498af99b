"""Fits made elsewhere, as distributions on the unconstrained parameters.

ADVI from `pm.fit` is read directly. Anything else needs two methods:

    sample(draws, random_seed=)   {name: array (draws, ...)}, or a DataTree; independent, and new for each seed
    log_density(values)           (draws,) for such a dict; normalised, and −inf outside its support

The names say what it is a density of. With the variables' own ("sigma"), it has the measure of their priors.
With those of ``model.value_vars`` ("sigma_log__"), it is a density of those unconstrained values.
"""

import warnings
from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import scipy.linalg
import xarray as xr
from pymc.variational import Approximation
from pymc.variational.approximations import FullRankGroup, MeanFieldGroup

from pm_sysinfo.core.arrays import UNCOMPILED, Array
from pm_sysinfo.core.draws import posterior_of
from pm_sysinfo.inference.audit import Audit
from pm_sysinfo.inference.density import Blocks, Density, check_model, density_of
from pm_sysinfo.inference.gaussian import Distribution, Gaussian
from pm_sysinfo.inference.pointwise import split
from pm_sysinfo.manifolds.recentring import charts_of, fit_charts, needs_centre

_CHECKED_DRAWS = 4000


class Adopted(NamedTuple):
    family: str
    distribution: Distribution
    blocks: Blocks
    density: Density  # in the same coordinates


def adopt(result: Any, model: pm.Model | None) -> Adopted:
    """Raises `TypeError` for what has no density, and `ValueError` for a density that its draws contradict."""
    if isinstance(result, pm.variational.Inference):
        result = result.approx
    if isinstance(result, Approximation):
        if not all(isinstance(group, MeanFieldGroup | FullRankGroup) for group in result.groups):
            raise TypeError(
                "SVGD, ASVGD and Empirical approximations are sets of particles with no density, so they have no "
                "ELBO or KL gap. Use ADVI or psi.fit."
            )
        return _from_pymc(result.groups, density_of(model, charts_of(result.model)))
    if not all(callable(getattr(result, method, None)) for method in ("sample", "log_density")):
        raise TypeError(
            "A fit must come from psi.fit or from pm.fit with ADVI, or have the methods sample(draws, random_seed) "
            f"and log_density(values), but this is a {type(result).__name__}."
        )
    model, rng = check_model(model), np.random.default_rng(0)
    values, charts = _sample(result, _CHECKED_DRAWS, rng), charts_of(model)
    own, flat = ([variable.name for variable in group] for group in (model.free_RVs, model.value_vars))
    if own != flat and values.keys() >= {*own, *flat}:
        raise ValueError(f"The fit's draws hold both {own} and {flat}. Give only those that its log density is of.")
    if not (constrained := values.keys() >= set(own)) and not values.keys() >= set(flat):
        raise ValueError(f"The fit's draws must be named {own}, or else {flat}, but they are named {list(values)}.")
    if constrained and needs_centre(model):
        draws = {name: ([f"{name}_{k}" for k in range(values[name].ndim)], values[name]) for name in own}
        posterior = xr.Dataset({name: (["draw", *dims[1:]], x) for name, (dims, x) in draws.items()})
        charts = fit_charts(model, xr.DataTree.from_dict({"posterior": posterior.expand_dims("chain")}), fold=False)
    custom = Custom(result, density_of(model, charts), constrained)
    custom.check(custom.points(values), rng)
    return Adopted("custom", custom, custom.density.blocks, custom.density)


def _sample(source: Any, count: int, rng: np.random.Generator) -> dict[str, Array]:
    draws = source.sample(count, random_seed=int(rng.integers(2**31)))
    if isinstance(draws, xr.DataTree | xr.Dataset):
        draws = {name: x.to_numpy().reshape(-1, *x.shape[2:]) for name, x in posterior_of(draws).items()}
    if not isinstance(draws, Mapping):
        raise TypeError(f"The fit's sample must return a dict of arrays or a DataTree, not {type(draws).__name__}.")
    values = {name: np.asarray(x, dtype=float) for name, x in draws.items()}
    for name, x in values.items():
        if x.shape[:1] != (count,):
            raise ValueError(f"The fit was asked for {count} draws, but those of {name!r} have shape {x.shape}.")
    return values


class Custom:
    """A user's fit of the variables' own values if ``constrained``, and else of the unconstrained ones."""

    def __init__(self, source: Any, density: Density, constrained: bool) -> None:
        self.source, self.density, self.constrained = source, density, constrained
        self.shapes = density.shapes if constrained else dict(density.blocks)

    def points(self, values: dict[str, Array]) -> Array:
        for name, shape in self.shapes.items():
            if values[name].shape[1:] != shape:
                raise ValueError(f"{name!r} has shape {shape} in the model, but {values[name].shape[1:]} in the fit.")
        if self.constrained:
            points = self.density.flatten(values)
        else:
            points = np.hstack([values[name].reshape(-1, prod(shape)) for name, shape in self.shapes.items()])
        edge = {self.density.owner(k) for k in np.flatnonzero(~np.isfinite(points).all(0))[:1]}
        for name, back in self.values(points).items():
            if name in edge or not (np.isfinite(back).all() and np.allclose(back, values[name], 1e-4, 1e-6)):
                raise ValueError(f"Some of the fit's draws of {name!r} are on or beyond the edge of its support.")
        return points

    def values(self, points: Array) -> dict[str, Array]:
        if self.constrained:
            return self.density.free_values(points)
        return dict(zip(self.shapes, split(points.copy(), list(self.shapes.values())), strict=True))

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        points = self.points(_sample(self.source, count, rng))
        return points, self.log_density(points)

    def log_density(self, points: Array) -> Array:
        with np.errstate(all="ignore"):
            given = np.asarray(self.source.log_density(self.values(points)), dtype=float)
        if given.shape != (len(points),):
            raise ValueError(f"The fit's log_density must give one number a draw, {(len(points),)}, not {given.shape}.")
        given = given + self.density.log_jacobians(points).sum(1) if self.constrained else given
        return np.where(np.isnan(given), -np.inf, given)

    def check(self, points: Array, rng: np.random.Generator) -> None:
        """Every gap would be wrong by as much as the log density is, with nothing to show it."""
        both = np.concatenate([points, self.points(_sample(self.source, _CHECKED_DRAWS, rng))])
        if len(np.unique(both[:, 0])) < 0.9 * len(both):
            raise ValueError("The fit's draws repeat. They must be independent, and new for each random_seed.")
        audit = Audit(both, rng)
        log_densities = self.log_density(audit.points)
        if not np.isfinite(log_densities[audit.own]).all():
            raise ValueError("The fit's log_density is not finite at some of its own draws.")
        finding = audit.examine(log_densities)
        if finding.is_consistent:
            if not finding.se < 0.1:
                message = "The fit is too far from Gaussian to check that its log_density is normalised."
                warnings.warn(f"{message} Any constant that it lacks is in its ELBO and its gaps.", stacklevel=5)
            return
        jacobians = self.density.log_jacobians(audit.points) * (-1 if self.constrained else 1)
        variables = np.array([variable.name for variable in self.density.model.free_RVs])
        moved = np.flatnonzero((jacobians != 0).any(0))
        for suspects in [moved, *moved[:, None]] if len(moved) else []:
            repaired = audit.examine(log_densities + jacobians[:, suspects].sum(1))
            if repaired.is_consistent and repaired.se < 0.1:
                is_of, named = ("unconstrained", "own") if self.constrained else ("own", "unconstrained")
                raise ValueError(
                    f"The fit's log_density lacks the Jacobian of {variables[suspects].tolist()}: it is a density of "
                    f"their {is_of} values, but the draws are named for their {named} values."
                )
        if finding.stray is not None:
            name = self.density.owner(finding.stray)
            raise ValueError(f"The fit's draws of {name!r} do not follow its log_density. Is a Jacobian missing?")
        raise ValueError(
            f"The fit's log_density is not normalised: the log of its integral is {finding.log_mass:.3f} ± "
            f"{finding.se:.3f}, not 0. Is a constant or a Jacobian missing?"
        )


def _from_pymc(groups: list[Any], density: Density) -> Adopted:
    places, offset = {}, 0
    for group in groups:
        for name, where, shape, _ in group.ordering.values():
            places[name] = (offset + where.start, tuple(shape))
        offset += group.ddim
    names = [name for name, _ in density.blocks] if places.keys() == dict(density.blocks).keys() else list(places)
    order = np.concatenate([places[name][0] + np.arange(prod(places[name][1])) for name in names])

    def values(attribute: str) -> list[Any]:
        return [np.asarray(getattr(group, attribute).eval(mode=UNCOMPILED), dtype=float) for group in groups]

    diagonal, mean = (
        all(isinstance(group, MeanFieldGroup) for group in groups),
        np.concatenate(values("mean"))[order],
    )
    scale = (
        np.concatenate(values("std"))[order]
        if diagonal
        else scipy.linalg.block_diag(*values("cov"))[np.ix_(order, order)]
    )
    if not (np.isfinite(mean).all() and np.isfinite(scale).all()):
        raise ValueError("The fit from pm.fit holds NaN or infinite values.")
    gaussian = Gaussian(mean, scale if diagonal else np.linalg.cholesky(scale))
    blocks = tuple((name, places[name][1]) for name in names)
    return Adopted("meanfield" if diagonal else "fullrank", gaussian, blocks, density)
