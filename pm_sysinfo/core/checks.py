"""Checks of arguments that name the cause. They pass over whatever is not known yet."""

import numpy as np

from pm_sysinfo.core.arrays import Array, Shape, Tensor, current_value
from pm_sysinfo.core.linalg import INDEFINITE


def first_index(mask: Array) -> str:
    """Where ``mask`` is first true, as ' at [i, j]'; empty if it has only one entry."""
    return f" at {np.argwhere(mask)[0].tolist()}" if mask.size > 1 else ""


def fits(shape: Shape, expected: Shape) -> bool:
    return len(shape) == len(expected) and all(
        None in pair or pair[0] == pair[1] for pair in zip(shape, expected, strict=True)
    )


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    """Whether ``shape`` broadcasts to ``target`` without enlarging it."""
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(a == 1 or fits((a,), (b,)) for a, b in pairs)


def check_finite(value: Tensor, name: str) -> None:
    if (numbers := current_value(value)) is not None and (bad := ~np.isfinite(numbers)).any():
        raise ValueError(f"{name} must be finite, but is {numbers[bad][0]}{first_index(bad)}.")


def check_nonnegative(value: Tensor, name: str, because: str = "") -> None:
    check_finite(value, name)
    if (numbers := current_value(value)) is not None and (bad := numbers < 0).any():
        raise ValueError(f"{name} must not be negative{because}, but is {numbers[bad][0]:g}{first_index(bad)}.")


def check_covariance(value: Tensor, name: str) -> None:
    """Matrices on the last two axes must be symmetric and positive semidefinite, whatever their units."""
    check_finite(value, name)
    if (cov := current_value(value)) is None or cov.size == 0:
        return
    variances = np.diagonal(cov, axis1=-2, axis2=-1)
    sd = np.sqrt(np.abs(variances))
    scale = sd[..., :, None] * sd[..., None, :]
    if (bad := np.abs(cov - cov.mT) > 1e-8 * scale).any():
        raise ValueError(f"{name} must be symmetric, but differs from its transpose{first_index(bad)}.")
    least = np.linalg.eigvalsh(np.divide(cov, scale, out=np.zeros(cov.shape), where=scale > 0))[..., 0]
    if (bad := (least < -INDEFINITE) | ((scale == 0) & (cov != 0)).any((-2, -1))).any():
        eigenvalue = np.linalg.eigvalsh(cov[bad][0])[0]
        raise ValueError(
            f"{name} must be positive semidefinite, but has the eigenvalue {eigenvalue:.3g}{first_index(bad)}."
        )


def check_count(value: object, name: str, least: int, most: int | None = None) -> None:
    if not isinstance(value, int | np.integer) or value < least or (most is not None and value > most):
        wanted = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise ValueError(f"{name} must be a whole number {wanted}, not {value!r}.")
