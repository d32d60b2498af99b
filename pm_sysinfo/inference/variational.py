"""`fit`: the Gaussian that loses least against a posterior. And the same view of what `pm.fit` returns."""

import time
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import scipy.linalg
import xarray as xr
from arviz_base import from_dict
from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_constants, find_observations
from pymc.variational.approximations import FullRankGroup, MeanFieldGroup

from pm_sysinfo.core.arrays import UNCOMPILED
from pm_sysinfo.core.progress import progress
from pm_sysinfo.inference.density import Blocks, Density, check_model, density_around, density_of
from pm_sysinfo.inference.gaussian import Gaussian
from pm_sysinfo.inference.optimise import maximise_elbo, rough_start
from pm_sysinfo.manifolds.recentring import Charts, charts_of, needs_centre, pilot

FAMILIES = ("meanfield", "fullrank")
MOST_FULLRANK = 1000


@dataclass(frozen=True)
class Fit:
    """A Gaussian on the model's unconstrained parameters, which lie end to end as ``blocks`` lists them.

    ``converged`` and ``seconds`` (compilation aside) are None and NaN for a fit made elsewhere.
    """

    family: str
    converged: bool | None
    seconds: float
    gaussian: Gaussian = field(repr=False)
    blocks: Blocks = field(repr=False)
    charts: Charts = field(repr=False)  # of the manifold variables
    model: pm.Model = field(repr=False)

    def sample(self, draws: int = 1000, *, random_seed: Any = None) -> xr.DataTree:
        """Independent draws of the free variables and deterministics, as one chain."""
        if draws < 1:
            raise ValueError(f"draws must be at least 1, not {draws}.")
        _, density = as_fit(self, self.model)
        points, _ = self.gaussian.draw(draws, np.random.default_rng(random_seed))
        groups = {
            "posterior": {name: values[None] for name, values in density.constrain(points).items()},
            "observed_data": find_observations(self.model),
            "constant_data": find_constants(self.model),
        }
        coords, dims = coords_and_dims_for_inferencedata(self.model)
        return from_dict({name: group for name, group in groups.items() if group}, coords=coords, dims=dims)


def fit(
    model: pm.Model | None = None,
    *,
    family: str = "fullrank",
    random_seed: Any = None,
    progressbar: bool = True,
) -> Fit:
    """Maximise the ELBO over Gaussians, with no step size or iteration count to tune.

    ``family`` is "meanfield" (independent coordinates) or "fullrank" (up to 1,000 parameters). Manifold
    variables are fitted in centred charts, which a short NUTS run places.
    """
    if family not in FAMILIES:
        raise ValueError(f"family must be one of {FAMILIES}, not {family!r}.")
    model, rng = check_model(model), np.random.default_rng(random_seed)
    density = density_around(model, pilot(model, rng, progressbar)) if needs_centre(model) else density_of(model, {})
    return fit_density(density, family, rng, progressbar)


def fit_density(density: Density, family: str, rng: np.random.Generator, progressbar: bool) -> Fit:
    if family == "fullrank" and density.size > MOST_FULLRANK:
        raise ValueError(
            f"A full-rank fit takes up to {MOST_FULLRANK:,} parameters, but the model has {density.size:,}. "
            "Use family='meanfield'."
        )
    with progress(f"Fitting {family}", progressbar) as report:
        report("compiling")
        point = _finite_start(density, rng)
        began = time.perf_counter()
        start = rough_start(density.value_and_gradient, point, rng)
        start = start.dense() if family == "fullrank" else start
        gaussian, converged = maximise_elbo(density.value_and_gradient, start, rng, report)
    return Fit(family, converged, time.perf_counter() - began, gaussian, density.blocks, density.charts, density.source)


def _finite_start(density: Density, rng: np.random.Generator) -> Any:
    """A point beside the model's initial one. That itself is often a saddle, as with zero loadings."""
    start = density.start
    for reach in (0.01, 1.0):
        points = start + reach * rng.uniform(-1, 1, (20, density.size))
        if (finite := np.isfinite(density.value(points))).any():
            return points[finite.argmax()]
    bad = [name for name, value in density.model.point_logps().items() if not np.isfinite(value)]
    raise ValueError(f"The log density of {bad or 'the model'} is not finite at the initial point or near it.")


def as_fit(result: Any, model: pm.Model | None) -> tuple[Fit, Density]:
    """A `fit` or `pm.fit` result as a `Fit`, and the model's density in the same coordinates."""
    if isinstance(result, Fit):
        density = density_of(model, result.charts)
    else:
        groups = getattr(result, "groups", None)
        if not isinstance(groups, list) or not all(isinstance(g, MeanFieldGroup | FullRankGroup) for g in groups):
            raise TypeError(f"A fit must come from psi.fit, or from pm.fit with ADVI, not {type(result).__name__}.")
        density = density_of(model, charts_of(result.model))
        result = _from_pymc(groups, density)
    if result.blocks != density.blocks:
        raise ValueError(f"The fit is over {dict(result.blocks)}, but the model has {dict(density.blocks)}.")
    return result, density


def _from_pymc(groups: list[Any], density: Density) -> Fit:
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
    return Fit("meanfield" if diagonal else "fullrank", None, np.nan, gaussian, blocks, density.charts, density.source)
