"""From a system's arguments as users write them to the kernels' layout, checked on the way."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.assumptions import DIAGONAL, check_assumption
from pytensor.graph import FunctionGraph
from pytensor.tensor.basic import AllocDiag

from pm_sysinfo.core.arrays import Shape, Tensor, as_tensor, backend, current_shape, is_symbolic, static_shape
from pm_sysinfo.core.checks import check_covariance, check_finite, check_nonnegative, fits

type Length = Any  # an int, or a variable where the length is not known yet


def length_of(value: Tensor, axis: int) -> Length:
    length = current_shape(value)[axis]
    return value.shape[axis] if length is None else length


def known(length: Length) -> int | None:
    return None if is_symbolic(length) else length


def filled(value: float, *shape: Length) -> Tensor:
    return backend(*shape).full(shape, value, dtype="float64")


def _with_time(value: Any, name: str, varies: bool, core: int) -> tuple[Tensor, int]:
    """The tensor with a time axis before its core axes, and how many of those it has."""
    value = as_tensor(value, name)
    if varies and value.ndim == 0:
        raise ValueError(f"{name} is listed in time_varying, but is one number.")
    given = min(core, value.ndim - varies)
    return (value if varies else value[(..., None) + (slice(None),) * given]), given


def _require(value: Tensor, name: str, given: int, core: Shape, why: str) -> None:
    if not fits(shape := current_shape(value)[value.ndim - given :], core):
        wanted = str(core).replace("None", "any")
        raise ValueError(f"{name} must have shape {wanted} on its last axes, {why}, but has {shape}.")


def transition_matrix(value: Any, varies: bool) -> Tensor:
    """(..., time, m, m). A number is a 1x1 matrix."""
    value, given = _with_time(value, "transition", varies, 2)
    check_finite(value if varies else value.squeeze(-given - 1), "transition")
    if given == 0:
        return value[..., None, None]
    _require(value, "transition", given, (current_shape(value)[-1],) * 2, "as it is square")
    return value


def loading_matrix(value: Any, name: str, varies: bool, states: Length, state_axis: int) -> Tensor:
    """(..., time, rows, columns) with the states on ``state_axis``.

    A vector runs along the states, or along the other axis if there is just one state.
    """
    value, given = _with_time(value, name, varies, 2)
    check_finite(value if varies else value.squeeze(-given - 1), name)
    if given < 2:
        along_states = known(states) != 1
        value = value[..., None] if given == 0 else value
        value = value[..., None, :] if along_states == (state_axis == -1) else value[..., None]
    core = (None, known(states)) if state_axis == -1 else (known(states), None)
    _require(value, name, 2, core, f"for {known(states)} states")
    return value


def vector(value: Any, name: str, varies: bool, length: Length, what: str) -> Tensor:
    """(..., time, length). A number stands for every entry."""
    value, given = _with_time(value, name, varies, 1)
    check_finite(value if varies else value.squeeze(-given - 1), name)
    if given == 0:
        return value[..., None] * filled(1.0, length)
    hint = "" if varies or what == "states" else f" (if it changes over time, list {name!r} in time_varying)"
    _require(value, name, 1, (known(length),), f"for {known(length)} {what}{hint}")
    return value


def covariance(value: Any, name: str, varies: bool, length: Length, what: str) -> Tensor:
    """(..., time, length, length), or (..., time, length, 1) for one that is diagonal by construction.

    A vector holds the variances, and a number stands for all of them.
    """
    timed, given = _with_time(value, name, varies, 2)
    original = timed if varies else timed.squeeze(-given - 1)
    if given < 2:
        check_nonnegative(original, name, ", as a covariance is positive semidefinite")
        return vector(value, name, varies, length, what)[..., None]
    _require(timed, name, 2, (known(length),) * 2, f"for {known(length)} {what}")
    check_covariance(original, name)
    variances = _diagonal(as_tensor(value, name))
    if variances is not None:
        return variances[..., None] if varies else variances[..., None, :, None]
    # Pin the columns where they are not known, since a single column would pass for a diagonal.
    return pt.specify_shape(timed, (*[None] * (timed.ndim - 1), length)) if is_symbolic(timed) else timed


def _diagonal(cov: Tensor) -> Tensor | None:
    """The diagonal, if nothing else can be nonzero."""
    if not is_symbolic(cov):
        variances = np.diagonal(cov, axis1=-2, axis2=-1)
        return variances if np.count_nonzero(variances) == np.count_nonzero(cov) else None
    if cov.owner is not None and isinstance(cov.owner.op, AllocDiag) and cov.ndim == 2 and cov.owner.op.offset == 0:
        return cov.owner.inputs[0]
    if check_assumption(FunctionGraph(outputs=[cov], clone=False), cov, DIAGONAL):
        return pt.diagonal(cov, axis1=-2, axis2=-1)
    return None


def is_diagonal(cov: Tensor) -> bool:
    return static_shape(cov)[-1] == 1


def dense(cov: Tensor) -> Tensor:
    """A covariance in the kernels' layout as a square matrix."""
    if not is_diagonal(cov) or static_shape(cov)[-2] == 1:
        return cov
    length = length_of(cov, -2)
    return cov * backend(length).eye(length)
