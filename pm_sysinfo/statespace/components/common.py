"""What the builders share: checks of their arguments, and matrices that cost a graph few nodes."""

from typing import Any

import numpy as np

from pm_sysinfo.core.arrays import Tensor, as_tensor, current_value
from pm_sysinfo.core.checks import check_finite, check_nonnegative, first_index
from pm_sysinfo.statespace.arguments import length_of

MOST_STATES = 2000


def check_states(count: int, name: str, advice: str = "") -> None:
    if count > MOST_STATES:
        raise ValueError(f"{name} would have {count} states, and the limit is {MOST_STATES}.{advice}")


def variance(sigma: Any, name: str) -> Tensor:
    """σ², with σ's sign, so that a negative σ gives a log density of −inf."""
    sigma = as_tensor(sigma, name)
    check_nonnegative(sigma, name)
    return sigma * abs(sigma)


def bounded(value: Any, name: str, least: float, most: float = np.inf) -> Tensor:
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


def numbered(stem: str, count: int, first: int = 1) -> list[str]:
    return [f"{stem}{k}" for k in range(first, first + count)]
