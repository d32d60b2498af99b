"""A PyMC model as functions of one flat vector of unconstrained parameters, compiled once."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pymc.logprob.transforms import CircularTransform
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import rewrite_pregrad, rvs_in_graph
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.gradient import NullTypeGradError
from pytensor.graph import graph_replace

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.roles import roles
from pm_sysinfo.inference.priors import Mass, kept_mass
from pm_sysinfo.manifolds.posterior import Posterior
from pm_sysinfo.manifolds.recentring import Charts, fit_charts, in_charts, needs_centre

# The name and shape of each block of the flat vector.
type Blocks = tuple[tuple[str, tuple[int, ...]], ...]


def check_model(model: pm.Model | None) -> pm.Model:
    """The model meant. Raises `ValueError` if it has no smooth, fixed log density."""
    model = pm.modelcontext(model)
    if not model.free_RVs:
        raise ValueError("The model has no free variables, so there is nothing to infer.")
    if discrete := [value.name for value in model.discrete_value_vars]:
        raise ValueError(f"Only continuous models can be handled, but {discrete} are discrete. Marginalise them.")
    if batched := [v.name for v in model.observed_RVs if isinstance(v.owner.op, MinibatchRandomVariable)]:
        raise ValueError(f"{batched} use minibatches or total_size. Build the model on the whole data.")
    return model


def density_of(model: pm.Model | None, charts: Charts) -> "Density":
    """The model's `Density`, with its manifold variables in ``charts``."""
    model = check_model(model)
    if loose := [name for name in needs_centre(model) if name not in charts]:
        raise ValueError(
            f"The default coordinates of {loose} are not one-to-one, so a fit in them has no ELBO of its own. "
            "Use psi.fit, or run pm.fit on psi.recenter(model)."
        )
    shapes = tuple(value.shape for value in model.initial_point(random_seed=0).values())
    density = _cached(
        model, tuple(charts.items()), (*model.basic_RVs, *model.potentials, *model.deterministics), shapes
    )
    density.prior_mass = kept_mass(model)  # It may depend on the data.
    return density


def density_around(model: pm.Model | None, idata: xr.DataTree) -> "Density":
    """The model's `Density`, in charts fitted to the first half of each chain. The bridge needs the rest unused."""
    model = check_model(model)
    if not needs_centre(model):
        return density_of(model, {})
    draws = Posterior(idata, model).dataset
    first_half = xr.DataTree.from_dict({"posterior": draws.isel(draw=slice((draws.sizes["draw"] + 1) // 2))})
    return density_of(model, fit_charts(model, first_half, fold=True))


@lru_cache(maxsize=4)
def _cached(model: pm.Model, charts: tuple[Any, ...], terms: tuple[Any, ...], shapes: tuple[Any, ...]) -> "Density":
    """The rest of the key is there because a model can grow. Its data are read at each call."""
    return Density(model, dict(charts))


class _Compiled:
    """A graph as a function of one flat vector, called with none of PyTensor's checks."""

    def __init__(self, outputs: Sequence[Any], inputs: Sequence[Any], shapes: Sequence[tuple[int, ...]]) -> None:
        ends = np.cumsum([prod(shape) for shape in shapes]).tolist()
        flat = pt.dvector("flat", shape=(ends[-1],))
        pieces = {
            variable: variable.type.filter_variable(flat[end - prod(shape) : end].reshape(shape).astype(variable.dtype))
            for variable, shape, end in zip(inputs, shapes, ends, strict=True)
        }
        outputs = [_tensor(output) for output in graph_replace(list(outputs), pieces, strict=False)]
        self.function = compile_graph([flat], outputs, mode="NUMBA", on_unused_input="ignore")
        self.is_random = bool(rvs_in_graph(outputs))

    def map(self, points: Array) -> list[Array]:
        """Each output for each row of ``points``, stacked."""
        run, shared = self.function.vm.jit_fn, [cell.storage[0] for cell in self.function.input_storage[1:]]
        points = np.ascontiguousarray(points, dtype=float)
        rows = [self.function(x) for x in points] if self.is_random else [run(x, *shared) for x in points]
        return [np.array(column) for column in zip(*rows, strict=True)]


def _tensor(variable: Any) -> Any:
    return pt.as_tensor(variable, allow_xtensor_conversion=True)


def _may_wrap(transform: Any) -> bool:
    parts = [] if transform is None else getattr(transform, "transform_list", [transform])
    known = ("pymc.", "pm_sysinfo.")
    return any(isinstance(part, CircularTransform) or not type(part).__module__.startswith(known) for part in parts)


class Density:
    """log p(θ, y) in the samplers' unconstrained coordinates, with every constant and Jacobian.

    A prior that its transform cuts is divided by the ``prior_mass`` that is left, where that is known.
    """

    prior_mass = Mass()

    def __init__(self, source: pm.Model, charts: Charts) -> None:
        self.source, self.charts, self.roles = source, charts, roles(source)
        self.model = model = in_charts(source, charts) if charts else source
        start, self._beta = model.initial_point(random_seed=0), pytensor.shared(np.array(1.0), name="beta")
        self.blocks: Blocks = tuple((value.name, start[value.name].shape) for value in model.value_vars)
        self.size = sum(prod(shape) for _, shape in self.blocks)
        if doubtful := [v.name for v in model.free_RVs if _may_wrap(model.rvs_to_transforms[v])]:
            self._check_one_to_one(doubtful)

    def _check_one_to_one(self, names: list[str]) -> None:
        points = np.random.default_rng(0).uniform(-4, 4, (20, self.size))
        values = self.constrain(points)
        flat = np.hstack([values[variable.name].reshape(len(points), -1) for variable in self.model.free_RVs])
        error = np.nanmax(np.abs(self._contract.map(flat)[0] - points), axis=0, initial=0)
        for name in map(self.owner, np.flatnonzero(error > 0.1)):
            if name in names:
                raise ValueError(f"The transform of {name!r} is not one-to-one, so it cannot be integrated.")

    @property
    def start(self) -> Array:
        start = self.model.initial_point(random_seed=0)
        return np.concatenate([start[name].ravel() for name, _ in self.blocks]).astype(float)

    def _of_values(self, outputs: Sequence[Any]) -> _Compiled:
        return _Compiled(outputs, self.model.value_vars, [shape for _, shape in self.blocks])

    @cached_property
    def _log_density(self) -> _Compiled:
        terms = [_tensor(term).sum() for term in self.model.logp(list(self.roles), sum=False)]
        data = [term for term, role in zip(terms, self.roles.values(), strict=True) if role.kind != "prior"]
        priors = [term for term, role in zip(terms, self.roles.values(), strict=True) if role.kind == "prior"]
        prior, likelihood = rewrite_pregrad([pt.add(0.0, 0.0, *priors), pt.add(0.0, 0.0, *data)])
        total = prior + self._beta * likelihood
        if rvs_in_graph(total):
            raise ValueError("The model's log density is itself random, as with pm.Simulator or pm.Minibatch.")
        try:
            gradients = pt.grad(total, self.model.value_vars, disconnected_inputs="ignore")
        except (NullTypeGradError, NotImplementedError) as error:
            raise ValueError(f"The model's log density has no gradient: {error}") from error
        packed = pt.concatenate([total[None], likelihood[None], *(_tensor(g).ravel() for g in gradients)])
        with self.model:  # for its check_bounds
            return self._of_values([packed.astype("float64")])

    def compile(self) -> None:
        """Compile everything now, so that a model that cannot be handled says so before it is sampled."""
        _ = self._log_density, self._contract

    def evaluate(self, points: Array, beta: float = 1.0) -> tuple[Array, Array, Array]:
        """For each row: log prior + beta log likelihood, with NaN as −inf; the log likelihood; and the gradient."""
        self._beta.container.storage[0][()] = beta
        (packed,) = self._log_density.map(points)
        value = packed[:, 0] - np.nan_to_num(self.prior_mass.value)
        return np.where(np.isnan(value), -np.inf, value), packed[:, 1], packed[:, 2:]

    def value(self, points: Array) -> Array:
        return self.evaluate(points)[0]

    def value_and_gradient(self, points: Array) -> tuple[Array, Array]:
        value, _, gradient = self.evaluate(points)
        return value, gradient

    @cached_property
    def _expand(self) -> _Compiled:
        return self._of_values(self.model.replace_rvs_by_values(self.model.unobserved_RVs))

    def constrain(self, points: Array) -> dict[str, Array]:
        """The free variables and deterministics at each row."""
        names = (variable.name for variable in self.model.unobserved_RVs)
        return dict(zip(names, self._expand.map(points), strict=True))

    @cached_property
    def _shapes(self) -> list[tuple[int, ...]]:
        at_start = self.constrain(self.start[None])
        return [at_start[variable.name].shape[1:] for variable in self.model.free_RVs]

    @cached_property
    def _contract(self) -> _Compiled:
        model, pieces = self.model, []
        for variable in model.free_RVs:
            transform = model.rvs_to_transforms[variable]
            value = variable if transform is None else transform.forward(variable, *variable.owner.inputs)
            pieces.append(_tensor(value).ravel())
        data = {variable: model.rvs_to_values[variable] for variable in model.observed_RVs}
        # Stand-ins first, or replacing the data would rebuild the variables that depend on them.
        free = {variable: variable.type() for variable in model.free_RVs}
        flat = graph_replace(pt.concatenate(pieces), free | data, strict=False)
        return _Compiled([flat], list(free.values()), self._shapes)

    def unconstrain(self, idata: xr.DataTree) -> Array:
        """The posterior draws as (chain, draw, size)."""
        posterior, columns = Posterior(idata, self.model).dataset, []
        for variable, shape in zip(self.model.free_RVs, self._shapes, strict=True):
            if variable.name not in posterior:
                raise ValueError(f"The posterior has no draws of {variable.name!r}. Is it from this model?")
            draws, chart = posterior[variable.name].to_numpy(), self.charts.get(variable.name)
            if draws.shape[2:] != shape:
                raise ValueError(
                    f"{variable.name!r} has shape {shape} in the model, but {draws.shape[2:]} in the posterior."
                )
            if chart is not None and chart.folding is not None:
                draws = chart.folding.fold(draws, np.random.default_rng(0))
            columns.append(draws.reshape(prod(draws.shape[:2]), -1))
        return self._contract.map(np.hstack(columns))[0].reshape(*draws.shape[:2], -1)

    def owner(self, position: Any) -> str:
        """The name of the variable that an entry of the flat vector belongs to."""
        ends = np.cumsum([prod(shape) for _, shape in self.blocks])
        return str(self.model.free_RVs[np.searchsorted(ends, position, side="right")].name)
