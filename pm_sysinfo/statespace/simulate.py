"""Observations of a linear system, as a function of standard normal draws."""

import math

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.kernel import array_kernel
from pm_sysinfo.core.linalg import CANCELLED, is_covariance
from pm_sysinfo.core.native import hot
from pm_sysinfo.core.rows import Rows, at, keep_alive, plain, row, size
from pm_sysinfo.statespace.diffuse import push_undetermined
from pm_sysinfo.statespace.kalman import PARAMETERS, check_shapes
from pm_sysinfo.statespace.tape import System


@hot
def _factor(root: Rows, cov: Rows, n: int) -> None:
    """Rows rₖ with Σ rₖrₖ' = cov, by Cholesky's method with pivoting, so that cov may be singular.

    A diagonal gives its square roots. ``root`` has room for one row more.
    """
    left = row(root, n)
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
def _draw(out: Rows, matrix: Rows, x: Rows, offset: Rows, root: Rows, dense: bool, normal: Rows) -> None:
    """out = matrix x + offset + noise."""
    for i in range(size(offset)):
        value = offset[i] + (0.0 if dense else root[i] * normal[i])
        for k in range(size(offset) if dense else 0):
            value += root[k, i] * normal[k]
        for k in range(size(x)):
            value += matrix[i, k] * x[k]
        out[i] = value


@array_kernel(f"{PARAMETERS},(m),(n,w)->(n,p)")
def simulate(trusts_start: int, inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    """Draw y. It is NaN where it has no distribution: for a bad covariance, or an undetermined state.

    The inputs are `PARAMETERS`, the smoother's undetermined initial direction, and w = m + p standard
    normals a step. ``trusts_start`` is for a smoothed covariance, which rounding may leave indefinite.
    """
    t, z, q, h, c, d, mean, cov, undetermined, normals = inputs
    (y,) = outputs
    check_shapes(System(t, z, q, h, c, d, y), cov)
    m, p = len(mean), y.shape[1]
    if normals.shape[1] != m + p:
        raise ValueError("simulate needs one normal draw a step for each state and each series.")
    memory = np.zeros((m + 5) * m + (p * (h.shape[2] > 1) + 2) * p + p)
    state = plain(at(memory, 0), m)
    following, unknown, next_unknown, process_root = (
        row(state, 1),
        row(state, 2),
        row(state, 3),
        row(state, 4),
    )
    reach = plain(row(state, m + 5), p)
    noise_root, start, tracks = row(reach, 1), plain(at(cov, 0), cov.shape[1]), False
    for i in range(m):
        unknown[i] = undetermined[i]
        tracks |= unknown[i] != 0.0

    valid = trusts_start != 0 or is_covariance(start, m, process_root)
    _factor(process_root, start, m)
    for step in range(len(y)):
        normal = plain(at(normals, step), 1)
        if step == 0:
            _draw(state, state, plain(state, 0), plain(at(mean, 0), m), process_root, size(start) > 1, normal)
        else:
            if step - 1 < len(q):
                valid &= is_covariance(at(q, step - 1), m, process_root)
                _factor(process_root, at(q, step - 1), m)
            _draw(following, at(t, step - 1), state, at(c, step - 1), process_root, q.shape[2] > 1, normal)
            state, following = following, state
        if step < len(h):
            valid &= is_covariance(at(h, step), p, noise_root)
            _factor(noise_root, at(h, step), p)
        _draw(at(y, step), at(z, step), state, at(d, step), noise_root, h.shape[2] > 1, row(normal, m))
        if tracks:
            push_undetermined(reach, at(z, step), unknown)
            push_undetermined(next_unknown, at(t, step), unknown)
            unknown, next_unknown = next_unknown, unknown
        for i in range(p):
            if reach[i] != 0.0 or not valid:
                y[step, i] = math.nan
    keep_alive(memory)
