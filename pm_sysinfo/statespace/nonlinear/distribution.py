"""`NonlinearStateSpace`: the user's functions as a PyMC distribution, with the states filtered out."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous, _support_point
from pymc.distributions.shape_utils import convert_shape, convert_size
from pymc.logprob.abstract import _logprob

from pm_sysinfo.core.arrays import Array, Tensor, as_tensor, current_shape, current_value, join
from pm_sysinfo.core.checks import broadcasts_to, check_finite, first_index
from pm_sysinfo.core.drawing import NumpyRandomVariable
from pm_sysinfo.core.roles import Role, role_of
from pm_sysinfo.statespace import arguments, covariates
from pm_sysinfo.statespace.layout import Layout
from pm_sysinfo.statespace.nonlinear.filters import CORE_AXES, METHODS, Arrays, Filter
from pm_sysinfo.statespace.nonlinear.functions import Functions, trace
from pm_sysinfo.statespace.observed import layout_of, observing

MOST_STATES = 200  # and series


class NonlinearStateSpaceRV(NumpyRandomVariable):
    """Its parameters are the model's `Arrays`, and the number of rows."""

    name = "nonlinear_state_space"
    dtype = "float64"
    _print_name = ("NonlinearStateSpace", "\\operatorname{NonlinearStateSpace}")
    __props__ = (*NumpyRandomVariable.__props__, "filter", "layout")

    def __init__(self, filter: Filter, layout: Layout, **kwargs: Any) -> None:
        self.filter, self.layout = filter, layout
        signature = f"(q),(s,k),(p,p),(m,m),(m),(m,m),()->{'(r)' if layout.vector else '(r,p)'}"
        super().__init__(**kwargs | {"signature": signature})

    def __str__(self) -> str:
        return f"{self.name}_rv{{{self.filter.method}}}"

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple[Any, ...]:
        rows = dist_params[-1][(0,) * dist_params[-1].ndim]
        return (rows,) if self.layout.vector else (rows, self.filter.functions.series)

    def rng_fn(self, rng: np.random.Generator, *parameters: Any) -> Array:
        *arrays, rows, size = parameters
        steps = int(np.max(rows)) if self.layout.steps is None else len(self.layout.rows)
        unknown = np.full((*(size or ()), steps, arrays[4].shape[-1]), np.nan)
        return self.layout.from_grid(self.filter.simulate(rng, arrays, unknown)[1])


class NonlinearStateSpace(Continuous):
    """The observations of a nonlinear system with m states and p series::

        x[0] ~ N(*initial)
        y[t]     = observation(x[t]) + N(0, observation_cov),  or  y[t] ~ observation(x[t])
        x[t + 1] = transition(x[t]) + N(0, process_cov)

    Parameters
    ----------
    transition, observation : functions written in PyTensor
        Each takes the state as a vector (m,), then the step's ``inputs`` and the unit's ``per_unit`` as vectors if
        they are given. They may use the model's variables and `pm.Data`. For the grid filter, ``observation`` may
        return a ``.dist()``.
    process_cov, observation_cov : (..., m, m) and (..., p, p)
        A vector holds variances, and a number stands for all. With a ``.dist()``, ``observation_cov`` is None.
    initial : (mean, cov)
        The mean (..., m) gives the number of states; a number is one state.
    method : "extended", "unscented" or "grid"
        The first two are Gaussian approximations, which `particle_check` can test. The grid filter takes one or two
        states, and is exact to the ``tolerance``.
    tolerance : float
        For the grid filter, the error allowed in each series' log likelihood.
    inputs : (time, k), optional
        Known values at each step, as for `StateSpace`.
    per_unit : (unit,) or (..., unit, k), optional
        Parameters of the functions that differ between the series of a panel.
    observed, times, steps
        As for `StateSpace`: NaN is a gap, and pandas data and panels keep their dates.

    Notes
    -----
    Invalid parameters give a log density of −inf. Where the grid filter cannot meet its tolerance it gives NaN,
    which samplers report as a divergence. Draws come from the true model, whatever the method.
    """

    rv_type = NonlinearStateSpaceRV

    @classmethod
    def rv_op(cls, *parameters: Any, filter: Filter, layout: Layout, **kwargs: Any) -> Any:
        return NonlinearStateSpaceRV(filter, layout)(*parameters, **kwargs)

    def __new__(
        cls,
        name: str,
        transition: Any,
        observation: Any,
        process_cov: Any,
        observation_cov: Any,
        initial: Any,
        *,
        observed: Any = None,
        **kwargs: Any,
    ) -> Any:
        if observed is not None:
            batch = _batch_of(process_cov, observation_cov, initial, kwargs.get("per_unit"))
            values, kwargs["observed"], layout = observing(name, observed, kwargs, batch=batch)
            kwargs["_data"] = values, layout
        return super().__new__(cls, name, transition, observation, process_cov, observation_cov, initial, **kwargs)

    @classmethod
    def dist(
        cls,
        transition: Callable[..., Any],
        observation: Callable[..., Any],
        process_cov: Any,
        observation_cov: Any,
        initial: tuple[Any, Any],
        *,
        method: str = "extended",
        tolerance: float = 1e-3,
        inputs: Any = None,
        per_unit: Any = None,
        steps: Any = None,
        times: Any = None,
        shape: Any = None,
        size: Any = None,
        _data: tuple[Tensor, Layout] | None = None,
        **kwargs: Any,
    ) -> Any:
        if method not in METHODS:
            raise ValueError(f"method must be one of {METHODS}, not {method!r}.")
        if not 1e-10 <= tolerance < np.inf:
            raise ValueError(f"tolerance must be finite and at least 1e-10, not {tolerance!r}.")
        mean, initial_cov, process_cov = _read_state(initial, process_cov, method)
        table = None if inputs is None else covariates.Table.of(inputs, "inputs")
        own = _read_per_unit(per_unit)
        widths = [None if x is None else current_shape(x)[-1] for x in (mean, table and table.values, own)]
        functions, theta = trace(transition, observation, *widths)
        noise, diagonal = _read_noise(functions, observation_cov, method)
        arrays = Arrays(
            theta if own is None else join([theta, own], -1),
            np.zeros((1, 0)) if table is None else table.values,
            noise, process_cov, mean, initial_cov,
        )  # fmt: skip
        batches = [current_shape(array)[:-core] for array, core in zip(arrays, CORE_AXES, strict=True)]
        if shape is None and _data is None:
            shape = _default_shape(batches, steps if times is None else len(times), size, functions.series)
        lengths = tuple(_data[0].shape) if _data and shape is None else convert_shape(shape)
        values = _data[0] if _data else pt.full(lengths, np.nan, dtype="float64")
        layout = _data[1] if _data else layout_of(current_shape(values), times, True)
        *batch, rows, series = (*current_shape(values), 1) if layout.vector else current_shape(values)
        if series not in (None, functions.series):
            raise ValueError(
                f"observation gives {functions.series} series, but data of shape {current_shape(values)} have {series}."
            )
        numbers = _data and current_value(values)
        y = None if numbers is None else layout.to_grid(numbers)
        if table is not None:
            seen = None if y is None or layout.index is None else ~np.isnan(y).all(-1)
            arrays = arrays._replace(inputs=covariates.known(table, layout, rows, seen))
        for name, array, core in zip(("per_unit", *Arrays._fields[1:]), arrays, CORE_AXES, strict=True):
            if not broadcasts_to(given := current_shape(array)[:-core], tuple(batch)):
                raise ValueError(f"{name} has batch shape {given}, but the data have {tuple(batch)}.")
        if y is not None:
            _check_data(functions, y)
        *size, rows = lengths if layout.vector else tuple(lengths)[:-1]
        filter = Filter(functions, functions.compile(method, diagonal), method, float(tolerance))
        return super().dist([*arrays, rows], size=tuple(size), filter=filter, layout=layout, **kwargs)


def _batch_of(process_cov: Any, observation_cov: Any, initial: Any, per_unit: Any) -> tuple[int | None, ...]:
    """The lengths of all the arguments' batch axes."""
    mean, cov = _pair(initial)
    cores = (process_cov, 2), (observation_cov, 2), (mean, 1), (cov, 2), (_read_per_unit(per_unit), 1)
    return sum((current_shape(as_tensor(x, "Each argument"))[:-core] for x, core in cores if x is not None), ())


def _pair(initial: Any) -> tuple[Any, Any]:
    if not isinstance(initial, tuple | list) or len(initial) != 2:
        raise ValueError(f"initial must be a pair (mean, cov), not {initial!r}.")
    return initial[0], initial[1]


def _read_state(initial: Any, process_cov: Any, method: str) -> tuple[Tensor, Tensor, Tensor]:
    mean = as_tensor(_pair(initial)[0], "The initial mean")
    check_finite(mean, "The initial mean")
    mean = mean if mean.ndim else mean[None]
    states, most = current_shape(mean)[-1], 2 if method == "grid" else MOST_STATES
    if states is None or not 1 <= states <= most:
        raise ValueError(f"The {method} filter takes from 1 to {most} states, but the initial mean has {states}.")
    covs = []
    for name, value in ("The initial covariance", initial[1]), ("process_cov", process_cov):
        covs.append(_covariance(value, name, states, "states", method)[0])
    return mean, covs[0], covs[1]


def _covariance(value: Any, name: str, length: int, what: str, method: str) -> tuple[Tensor, bool]:
    """As a square matrix, and whether it is diagonal by construction."""
    compact = arguments.covariance(value, name, False, length, what)
    cov = arguments.dense(compact)[..., 0, :, :]
    if method == "grid" and (numbers := current_value(cov)) is not None:
        try:
            np.linalg.cholesky(numbers)
        except np.linalg.LinAlgError:
            raise ValueError(f"{name} must be positive definite for the grid filter, but is singular.") from None
    return cov, arguments.is_diagonal(compact)


def _read_per_unit(per_unit: Any) -> Tensor | None:
    if per_unit is None:
        return None
    values = as_tensor(per_unit, "per_unit")
    check_finite(values, "per_unit")
    if values.ndim == 0:
        raise ValueError("per_unit must have shape (unit,) or (..., unit, k), but is one number.")
    return values[:, None] if values.ndim == 1 else values


def _read_noise(functions: Functions, cov: Any, method: str) -> tuple[Tensor, bool]:
    if not 1 <= (series := functions.series) <= MOST_STATES:
        raise ValueError(f"observation must give from 1 to {MOST_STATES} series, but gives {series}.")
    if functions.is_gaussian:
        if cov is None:
            raise ValueError("observation_cov is needed, unless observation returns a .dist().")
        return _covariance(cov, "observation_cov", series, "series", method)
    if method != "grid":
        raise ValueError(f"The {method} filter needs the mean from observation. A .dist() needs method='grid'.")
    if cov is not None:
        raise ValueError("observation returns a .dist(), which has its own noise, so observation_cov must be None.")
    return np.zeros((series, series)), True


def _default_shape(batches: list[Any], steps: Any, size: Any, series: int) -> tuple[Any, ...]:
    """(time,) for one series, or else (..., time, series)."""
    if steps is None:
        raise ValueError("A NonlinearStateSpace needs its length in time: give observed, steps, shape or dims.")
    batch = np.broadcast_shapes(*batches) if size is None else convert_size(size)
    return (*batch, steps, series) if len(batch) or series != 1 else (steps,)


def _check_data(functions: Functions, y: Array) -> None:
    if functions.is_gaussian:
        return
    gaps = np.isnan(y)
    if not functions.observation.dtype.startswith("float") and (bad := ~gaps & (y != np.round(y))).any():
        raise ValueError(f"observation is discrete, but the data are {y[bad][0]}{first_index(bad)}.")
    if functions.observation.owner.op.ndim_supp and (bad := gaps.any(-1) & ~gaps.all(-1)).any():
        raise ValueError(f"observation is a joint distribution, but a row is partly missing{first_index(bad)}.")


@_logprob.register(NonlinearStateSpaceRV)
def _logp(op: NonlinearStateSpaceRV, values: list[Any], rng: Any, size: Any, *parameters: Any, **_: Any) -> Any:
    return op.filter.log_likelihood(parameters[:-1], op.layout.to_grid(values[0]))


@_support_point.register(NonlinearStateSpaceRV)
def _zeros(op: NonlinearStateSpaceRV, rv: Any, *parameters: Any) -> Any:
    return pt.zeros(rv.shape)


@role_of.register(NonlinearStateSpaceRV)
def _role(op: NonlinearStateSpaceRV, usual: Role) -> Role:
    if op.filter.method == "grid":
        return usual
    caveat = f"The likelihood of {{name}} is the {op.filter.method} filter's approximation: see particle_check."
    return replace(usual, exact=False, caveat=caveat)
