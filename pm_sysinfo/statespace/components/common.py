"""What the builders share: checks of their arguments, and matrices that cost a graph few nodes."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from pm_sysinfo.core.arrays import Shape, Tensor, as_tensor, current_shape, current_value, is_symbolic, static_shape
from pm_sysinfo.core.checks import check_finite, check_nonnegative, first_index, fits
from pm_sysinfo.statespace.arguments import covariance, dense, length_of
from pm_sysinfo.statespace.system import LinearSystem

MOST_STATES = 2000


def check_states(count: int, name: str, advice: str = "") -> None:
    if count > MOST_STATES:
        raise ValueError(f"{name} would have {count} states, and the limit is {MOST_STATES}.{advice}")


def variance(sigma: Any, name: str) -> Tensor:
    """σ², with σ's sign, so that a negative σ gives a log density of −inf."""
    sigma = as_tensor(sigma, name)
    check_nonnegative(sigma, name)
    return sigma * abs(sigma)


def bounded(value: Any, name: str, least: float = -np.inf, most: float = np.inf) -> Tensor:
    """``value`` as a tensor, checked if its numbers are known."""
    value = as_tensor(value, name)
    check_finite(value, name)
    if (numbers := current_value(value)) is not None and (bad := (numbers < least) | (numbers > most)).any():
        wanted = f"at least {least:g}" if most == np.inf else f"from {least:g} to {most:g}"
        raise ValueError(f"{name} must be {wanted}, but is {numbers[bad][0]:g}{first_index(bad)}.")
    return value


def combination(*terms: tuple[Tensor, Any]) -> Tensor:
    """The sum of weight × pattern, where a weight has only batch axes. It compiles to one fused loop."""
    products = [weight[(..., *[None] * np.ndim(pattern))] * np.asarray(pattern, float) for weight, pattern in terms]
    return sum(products[1:], products[0])


def diagonal(variances: Tensor) -> Tensor:
    """Variances as `LinearSystem` reads them: it would take a batch of vectors for one matrix."""
    return variances if variances.ndim == 1 else variances[..., None] * np.eye(length_of(variances, -1))


def with_diffuse(system: LinearSystem, mask: Any) -> LinearSystem:
    """Make some states of a new system diffuse. A list of starts would cost nodes for each state."""
    system.diffuse, system.is_diffuse = np.asarray(mask, dtype=float), bool(np.any(mask))
    return system


def undamped(damping: Tensor, name: str) -> bool:
    """Whether ``damping`` is the number 1, so that what it damps has no stationary law."""
    if is_symbolic(damping) or (damping < 1).all():
        return False
    if (damping < 1).any():
        raise ValueError(f"{name}'s damping is 1 in only part of the batch, so give its initial.")
    return True


def pinned(value: Tensor, name: str, core: Shape, meaning: str) -> Tensor:
    """``value`` with its last axes fixed at the lengths they have now, which must fit ``core``."""
    check_finite(value, name)
    lengths = current_shape(value)[-len(core) :]
    if not fits(lengths, core):
        raise ValueError(f"{name} must have shape {meaning}, but has {current_shape(value)}.")
    if None in lengths:
        raise ValueError(f"The shape of {name} must be known when the model is built.")
    return value if static_shape(value)[-len(core) :] == lengths else pt.specify_shape(value, (..., *lengths))


def covariance_matrix(value: Any, name: str, length: int, what: str) -> Tensor:
    """(..., length, length) from a matrix, a vector of variances or one variance."""
    return dense(covariance(value, name, False, length, what)[..., 0, :, :])


def numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}{k}" for k in range(1, count + 1)]
