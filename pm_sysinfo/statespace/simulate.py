"""Draws from a linear system, before or after the data, as functions of standard normals."""

import math
from collections.abc import Sequence

import numpy as np

from pm_sysinfo.core.arrays import Array, Tensor, backend
from pm_sysinfo.core.kernel import array_kernel
from pm_sysinfo.core.linalg import CANCELLED, is_covariance
from pm_sysinfo.core.native import hot
from pm_sysinfo.core.op import apply
from pm_sysinfo.core.rows import Rows, at, keep_alive, plain, row, size
from pm_sysinfo.statespace.diffuse import push_undetermined
from pm_sysinfo.statespace.kalman import smoother


@hot
def factor(root: Rows, cov: Rows, n: int) -> None:
    """Rows rₖ with Σ rₖrₖ' = cov, by Cholesky's method with pivoting, so that cov may be singular.

    A diagonal gives its square roots. ``root`` has room for one row more.
    """
    left = row(root, n if size(cov) > 1 else 1)
    for i in range(n):
        left[i] = cov[i, i] if size(cov) > 1 else cov[i]
    for k in range(n):
        pivot = 0 if size(cov) > 1 else k
        for i in range(n if size(cov) > 1 else 0):
            pivot = i if left[i] > left[pivot] else pivot
        sd = math.sqrt(max(left[pivot], 0.0))
        if size(cov) == 1:
            root[k] = sd
            continue
        for i in range(n):
            entry = 0.5 * (cov[i, pivot] + cov[pivot, i])
            for j in range(k):
                entry -= root[j, i] * root[j, pivot]
            root[k, i] = entry / sd if sd > 0.0 and left[i] > 0.0 else 0.0
            left[i] -= root[k, i] ** 2
            if left[i] <= CANCELLED * cov[i, i]:
                left[i] = 0.0


@hot
def _add_noise(out: Array, offset: Array, cov: Array, normals: Rows, stride: int, root: Rows) -> None:
    """out[t] = offset[t] + N(0, cov[t]), or NaN from a covariance that is not valid."""
    n, dense, valid = out.shape[1], cov.shape[2] > 1, True
    if (len(cov) != 1 and len(cov) != len(out)) or (len(offset) != 1 and len(offset) != len(out)):
        raise ValueError("A time-varying array of the system and the data have different lengths.")
    for t in range(len(out)):
        if t < len(cov):
            valid &= is_covariance(at(cov, t), n, root)
            factor(root, at(cov, t), n)
        normal = row(normals, t * stride)
        for i in range(n):
            value = at(offset, t)[i] + (0.0 if dense else root[i] * normal[i])
            for k in range(n if dense else 0):
                value += root[k, i] * normal[k]
            out[t, i] = value if valid else math.nan


@array_kernel("(c,m,q),(d,p,h),(e,m),(f,p),(s,m),(s,m,k),(n,w)->(n,m),(n,p),(s,m)")
def _perturb(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    """Both offsets and the initial mean with their noise added. Each step has w = 2m + p normals, and s is 1."""
    q, h, c, d, mean, cov, normals = inputs
    m, p, w = c.shape[1], d.shape[1], normals.shape[1]
    if w != 2 * m + p:
        raise ValueError("The normal draws do not fit the system.")
    memory, flat = np.zeros((m + 1) * m + (p * (h.shape[2] > 1) + 1) * p + p), plain(at(normals, 0), 1)
    _add_noise(outputs[0], c, q, flat, w, plain(at(memory, 0), m))
    _add_noise(outputs[1], d, h, row(flat, m), w, plain(at(memory, 0), p))
    _add_noise(outputs[2], mean, cov, row(flat, m + p), w, plain(at(memory, 0), m))
    keep_alive(memory)


@hot
def _affine(out: Rows, matrix: Rows, x: Rows, offset: Rows) -> None:
    for i in range(size(offset)):
        value = offset[i]
        for k in range(size(x)):
            value += matrix[i, k] * x[k]
        out[i] = value


@array_kernel("(a,m,m),(b,p,m),(n,m),(n,p),(s,m),(s,m)->(n,p)")
def _propagate(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    """The observations of a system with no noise. They are NaN where an undetermined direction reaches them."""
    t, z, c, d, first, undetermined = inputs
    (y,) = outputs
    (n, p), m, tracks = y.shape, c.shape[1], False
    if (len(t) != 1 and len(t) != n) or (len(z) != 1 and len(z) != n):
        raise ValueError("A time-varying array of the system and the data have different lengths.")
    memory = np.zeros(4 * m + p)
    state = plain(at(memory, 0), m)
    following, unknown, next_unknown, reach = row(state, 1), row(state, 2), row(state, 3), plain(row(state, 4), p)
    for i in range(m):
        state[i], unknown[i] = first[0, i], undetermined[0, i]
        tracks |= unknown[i] != 0.0
    for step in range(n):
        _affine(at(y, step), at(z, step), state, at(d, step))
        _affine(following, at(t, step), state, at(c, step))
        state, following = following, state
        if tracks:
            push_undetermined(reach, at(z, step), unknown)
            push_undetermined(next_unknown, at(t, step), unknown)
            unknown, next_unknown = next_unknown, unknown
            for i in range(p):
                y[step, i] = math.nan if reach[i] else y[step, i]
    keep_alive(memory)


def normals_per_step(arrays: Sequence[Tensor]) -> Tensor:
    return 2 * arrays[1].shape[-1] + arrays[1].shape[-2]


def _perturbed(arrays: Sequence[Tensor], normals: Tensor) -> list[Tensor]:
    *_, q, h, c, d, mean, cov = arrays
    return apply(_perturb, q, h, c, d, mean[..., None, :], cov[..., None, :, :], normals)


def simulate(arrays: Sequence[Tensor], normals: Tensor, start: tuple[Tensor, Tensor] | None = None) -> Tensor:
    """Draw y, (..., n, p), from (..., n, `normals_per_step`) normals. NaN where it has no distribution.

    ``start`` holds the first step of a `draw_path`, in place of the system's own start.
    """
    c, d, first = _perturbed(arrays, normals)
    return apply(_propagate, *arrays[:2], c, d, *(start or (first, backend(first).zeros_like(first))))[0]


def draw_path(
    arrays: Sequence[Tensor], y: Tensor, diffuse: Tensor, normals: Tensor, fixed: int, steps: int | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """A joint draw of the first ``steps`` states given y, and the path of a direction that y leaves undetermined.

    It is the smoothed mean once every offset has had a draw of its noise added. Nothing is simulated forward, so
    explosive systems keep their digits. The last result is that observation offset: at a step with no data, it
    and the state give a draw of y.
    """
    t, z, q, h, *_, cov = arrays
    c, d, mean = _perturbed(arrays, normals)
    lengths = np.zeros(y.shape[-2] if steps is None else steps), np.zeros(0)
    _, path, _, undetermined = apply(
        smoother, t, z, q, h, c, d, mean[..., 0, :], cov, y, diffuse, *lengths, static=(fixed,)
    )
    return path, undetermined, d
