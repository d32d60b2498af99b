"""The arguments of `NonlinearStateSpace`, checked and in the kernels' layout."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pymc.distributions.shape_utils import convert_size

from pm_sysinfo.core.arrays import Array, Tensor, as_tensor, current_shape, current_value
from pm_sysinfo.core.checks import check_finite, first_index
from pm_sysinfo.statespace import arguments
from pm_sysinfo.statespace.nonlinear.functions import Functions

MOST_STATES = 200  # and series


def batch_of(process_cov: Any, observation_cov: Any, initial: Any, per_unit: Any) -> tuple[int | None, ...]:
    """The lengths of all the arguments' batch axes."""
    mean, cov = _pair(initial)
    cores = (process_cov, 2), (observation_cov, 2), (mean, 1), (cov, 2), (read_per_unit(per_unit), 1)
    return sum((current_shape(as_tensor(x, "Each argument"))[:-core] for x, core in cores if x is not None), ())


def _pair(initial: Any) -> tuple[Any, Any]:
    if not isinstance(initial, tuple | list) or len(initial) != 2:
        raise ValueError(f"initial must be a pair (mean, cov), not {initial!r}.")
    return initial[0], initial[1]


def read_state(initial: Any, process_cov: Any, method: str) -> tuple[Tensor, Tensor, Tensor]:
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


def read_names(names: Sequence[str] | None, states: Any) -> tuple[Any, ...]:
    labels = tuple(range(states) if names is None else [names] if isinstance(names, str) else names)
    if len(labels) != states or len(set(labels)) != states:
        raise ValueError(f"state_names must be {states} different names, not {names!r}.")
    return labels


def read_per_unit(per_unit: Any) -> Tensor | None:
    if per_unit is None:
        return None
    values = as_tensor(per_unit, "per_unit")
    check_finite(values, "per_unit")
    if values.ndim == 0:
        raise ValueError("per_unit must have shape (unit,) or (..., unit, k), but is one number.")
    return values[:, None] if values.ndim == 1 else values


def read_noise(functions: Functions, cov: Any, method: str) -> tuple[Tensor, bool]:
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


def default_shape(batches: list[Any], steps: Any, size: Any, series: int) -> tuple[Any, ...]:
    """(time,) for one series, or else (..., time, series)."""
    if steps is None:
        raise ValueError("A NonlinearStateSpace needs its length in time: give observed, steps, shape or dims.")
    batch = np.broadcast_shapes(*batches) if size is None else convert_size(size)
    return (*batch, steps, series) if len(batch) or series != 1 else (steps,)


def check_data(functions: Functions, y: Array) -> None:
    if functions.is_gaussian:
        return
    gaps = np.isnan(y)
    if not functions.observation.dtype.startswith("float") and (bad := ~gaps & (y != np.round(y))).any():
        raise ValueError(f"observation is discrete, but the data are {y[bad][0]}{first_index(bad)}.")
    if functions.observation.owner.op.ndim_supp and (bad := gaps.any(-1) & ~gaps.all(-1)).any():
        raise ValueError(f"observation is a joint distribution, but a row is partly missing{first_index(bad)}.")
