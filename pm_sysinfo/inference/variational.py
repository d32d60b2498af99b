"""`fit`: the member of a family that loses least against a posterior. And the same view of fits made elsewhere."""

import time
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from arviz_base import from_dict
from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_constants, find_observations
from threadpoolctl import ThreadpoolController

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.checks import check_count
from pm_sysinfo.core.progress import progress
from pm_sysinfo.inference.density import Blocks, Density, check_model, density_around, density_of
from pm_sysinfo.inference.foreign import adopt
from pm_sysinfo.inference.gaussian import Distribution
from pm_sysinfo.inference.laplace import laplace
from pm_sysinfo.inference.objective import MOST_DF
from pm_sysinfo.inference.optimise import hints_at_other_modes, maximise_elbo, rough_start
from pm_sysinfo.inference.priors import prior_points
from pm_sysinfo.inference.student import Student
from pm_sysinfo.manifolds.recentring import Charts, needs_centre, pilot

FAMILIES = ("meanfield", "fullrank", "laplace", "student")
_STARTS_AMONG_MODES = 12
MOST_FULLRANK = 1000
_THREADED_SIZE = 200
_thread_pools = cache(ThreadpoolController)


@dataclass(frozen=True)
class Fit:
    """A distribution on the model's unconstrained parameters, which lie end to end as ``blocks`` lists them.

    ``converged`` and ``seconds`` (compilation aside) are None and NaN for a fit made elsewhere. ``family`` is
    "custom" if that was not by `pm.fit`.
    """

    family: str
    converged: bool | None
    seconds: float
    distribution: Distribution = field(repr=False)
    blocks: Blocks = field(repr=False)
    charts: Charts = field(repr=False)  # of the manifold variables
    model: pm.Model = field(repr=False)

    @property
    def gaussian(self) -> Any:
        """The distribution, where the family is Gaussian."""
        if self.family in ("student", "custom"):
            raise AttributeError(f"A {self.family} fit is not Gaussian. See its distribution.")
        return self.distribution

    def sample(self, draws: int = 1000, *, random_seed: Any = None) -> xr.DataTree:
        """Independent draws of the free variables and deterministics, as one chain."""
        check_count(draws, "draws", 1)
        _, density = as_fit(self, self.model)
        return as_posterior(density, self.distribution.draw(draws, np.random.default_rng(random_seed))[0])


def as_posterior(density: Density, points: Array) -> xr.DataTree:
    groups = {
        "posterior": {name: values[None] for name, values in density.constrain(points).items()},
        "observed_data": find_observations(density.source),
        "constant_data": find_constants(density.source),
    }
    coords, dims = coords_and_dims_for_inferencedata(density.source)
    return from_dict({name: group for name, group in groups.items() if group}, coords=coords, dims=dims)


def fit(
    model: pm.Model | None = None,
    *,
    family: str = "fullrank",
    starts: int | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> Fit:
    """Fit a distribution to the posterior of the unconstrained parameters, with no step size or count to tune.

    "meanfield" (independent Gaussians), "fullrank" (one Gaussian) and "student" (a multivariate t, with its degrees
    of freedom) maximise the ELBO. "laplace" is the Gaussian at the mode, Jacobians included, and raises `ValueError`
    if there is none. All but the first take up to 1,000 parameters. Manifold variables are fitted in centred
    charts, which a short NUTS run places.

    The optimum is a local one. With several ``starts``, all but the first are drawn from the prior, or scattered
    about the initial point if that is improper, and the most promising goes on. By default there is one, or 12 if
    the density rises again further out along some coordinate.
    """
    if family not in FAMILIES:
        raise ValueError(f"family must be one of {FAMILIES}, not {family!r}.")
    if starts is not None:
        check_count(starts, "starts", 1)
    model, rng = check_model(model), np.random.default_rng(random_seed)
    density = density_around(model, pilot(model, rng, progressbar)) if needs_centre(model) else density_of(model, {})
    return fit_density(density, family, rng, progressbar, starts=starts)


def fit_density(
    density: Density,
    family: str,
    rng: np.random.Generator,
    progressbar: bool,
    start: Array | None = None,
    starts: int | None = None,
) -> Fit:
    if family != "meanfield" and density.size > MOST_FULLRANK:
        raise ValueError(
            f"A {family} fit takes up to {MOST_FULLRANK:,} parameters, but the model has {density.size:,}. "
            "Use family='meanfield'."
        )
    # Threads gain nothing on small matrices, and waiting for them on a busy machine made fits 50 times slower.
    threads = None if family != "meanfield" and density.size > _THREADED_SIZE else 1
    with progress(f"Fitting {family}", progressbar) as report, _thread_pools().limit(limits=threads):
        report("compiling")
        target, points = density.value_and_gradient, _finite_start(density, start, rng)[None]
        began = time.perf_counter()
        rough = rough_start(target, points, rng, tight=family == "meanfield")
        starts = starts or (_STARTS_AMONG_MODES if hints_at_other_modes(target, rough) else 1)
        if starts > 1:
            others = _other_starts(density, starts - 1, rng)
            rough = rough_start(target, others, rng, tight=family == "meanfield", rival=rough)
        if family == "laplace":
            best, converged = laplace(target, rough, density.owner), True
        else:
            best, converged = maximise_elbo(target, rough if family == "meanfield" else rough.dense(), rng, report)
        if family == "student":
            best, converged = maximise_elbo(target, Student(best, MOST_DF), rng, report)
    return Fit(family, converged, time.perf_counter() - began, best, density.blocks, density.charts, density.source)


def _finite_start(density: Density, start: Array | None, rng: np.random.Generator) -> Any:
    """A point beside ``start`` or the model's initial one. That itself is often a saddle, as with zero loadings."""
    start = density.start if start is None else start
    for reach in (0.01, 1.0):
        points = start + reach * rng.uniform(-1, 1, (20, density.size))
        if (finite := np.isfinite(density.value(points))).any():
            return points[finite.argmax()]
    bad = [name for name, value in density.model.point_logps().items() if not np.isfinite(value)]
    raise ValueError(f"The log density of {bad or 'the model'} is not finite at the initial point or near it.")


def _other_starts(density: Density, count: int, rng: np.random.Generator) -> Array:
    """Each is the likeliest of 30 candidates."""
    try:
        points = prior_points(density, 30 * count, rng)
    except ValueError:
        points = density.start + rng.uniform(-2, 2, (30 * count, density.size))
    values = density.value(points).reshape(count, -1)
    best: Array = points[30 * np.arange(count) + values.argmax(1)][np.isfinite(values.max(1))]
    return best


def as_fit(result: Any, model: pm.Model | None) -> tuple[Fit, Density]:
    """Any fit that `foreign` knows as a `Fit`, and the model's density in the same coordinates.

    With no ``model`` given or in context, it is the one that was fitted.
    """
    if model is None and pm.Model.get_context(error_if_none=False) is None:
        model = getattr(result, "model", None)
    if isinstance(result, Fit):
        density = density_of(model, result.charts)
    else:
        family, distribution, blocks, density = adopt(result, model)
        result = Fit(family, None, np.nan, distribution, blocks, density.charts, density.source)
    if result.blocks != density.blocks:
        raise ValueError(f"The fit is over {dict(result.blocks)}, but the model has {dict(density.blocks)}.")
    return result, density
