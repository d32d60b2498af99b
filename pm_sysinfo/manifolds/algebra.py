"""Small formulas on the last axes that work on numbers and on PyTensor variables alike."""

from math import lgamma, log, pi

import numpy as np

from pm_sysinfo.core.arrays import Tensor, backend


def log_sphere_area(size: int) -> float:
    """Of the unit sphere in ``size`` dimensions."""
    return log(2) + size / 2 * log(pi) - lgamma(size / 2)


def log_stiefel_volume(n: int, p: int) -> float:
    return sum(log_sphere_area(n - column) for column in range(p))


def inner(a: Tensor, b: Tensor) -> Tensor:
    """The dot product, keeping its axis."""
    if backend(a, b) is np:
        return np.einsum("...i,...i->...", a, b)[..., None]  # NumPy sums a short axis slowly.
    return (a * b).sum(-1, keepdims=True)


def unit(x: Tensor) -> Tensor:
    return x / inner(x, x) ** 0.5


def transform(matrix: Tensor, x: Tensor) -> Tensor:
    """matrix x. As a product and a sum, this compiles far sooner than a batched matmul."""
    return inner(matrix, x[..., None, :])[..., 0]


def reshape_last(x: Tensor, axes: int, shape: tuple[int, ...]) -> Tensor:
    return x.reshape((*(x.shape[k] for k in range(x.ndim - axes)), *shape))


def flatten(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The last axes, which have this ``shape``, as one."""
    return reshape_last(x, len(shape), (int(np.prod(shape)),))


def diagonal(matrix: Tensor, size: int) -> Tensor:
    return (matrix * np.eye(size)).sum(-1)


def complete(columns: np.ndarray) -> np.ndarray:
    """An orthogonal matrix that begins with these orthonormal columns."""
    basis = np.linalg.qr(columns, mode="complete")[0]
    basis[..., : columns.shape[-1]] = columns
    return basis
