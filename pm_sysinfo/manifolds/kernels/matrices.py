"""Matrix maps whose adjoints hold everywhere. PyTensor's SVD and `eigh` gradients fail at tied values."""

import math

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.kernel import array_kernel
from pm_sysinfo.core.loops import add_product
from pm_sysinfo.core.native import helper, hot


@array_kernel("(n,p),(n,p),(p,p),(n,p),(p,p)->(n,p)")
def _qr_pullback(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    """X̄ = (Q̄ + QM) R'⁻¹, where M is the lower triangle of RR̄' − Q̄'Q, mirrored."""
    _, q, r, q_bar, r_bar = inputs
    (x_bar,), (n, p) = outputs, q.shape
    m = np.zeros((p, p))
    add_product(m, 1.0, r, r_bar.T)
    add_product(m, -1.0, q_bar.T, q)
    for i in range(n):
        for j in range(p - 1, -1, -1):
            entry = q_bar[i, j]
            for k in range(p):
                entry += q[i, k] * m[max(k, j), min(k, j)] - (x_bar[i, k] * r[j, k] if k > j else 0.0)
            x_bar[i, j] = entry / r[j, j]


@array_kernel("(n,p)->(n,p),(p,p)", pullback=_qr_pullback)
def qr(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    """X = QR with a positive diagonal in R, by Gram–Schmidt applied twice."""
    (x,), (q, r) = inputs, outputs
    n, p = x.shape
    for j in range(p):
        for i in range(n):
            q[i, j] = x[i, j]
        for turn in range(2 * j):
            k, share = turn % j, 0.0
            for i in range(n):
                share += q[i, k] * q[i, j]
            for i in range(n):
                q[i, j] -= share * q[i, k]
            r[k, j] += share
        for i in range(n):
            r[j, j] += q[i, j] ** 2
        r[j, j] = math.sqrt(r[j, j])
        for i in range(n):
            q[i, j] /= r[j, j]


@array_kernel("(p,p),(p,p),(),(p,p),()->(p,p)")
def _invert_pullback(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    _, inverse, det, inverse_bar, det_bar = inputs
    inner = np.zeros(inverse.shape)
    add_product(inner, -1.0, inverse_bar, inverse.T)
    for i in range(len(inner)):
        inner[i, i] += det_bar[()] * det[()]
    add_product(outputs[0], 1.0, inverse.T, inner)


@array_kernel("(p,p)->(p,p),()", pullback=_invert_pullback)
def invert(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    """The inverse and determinant of a small matrix, by Gauss–Jordan elimination. It never raises."""
    (x,), (inverse, det) = inputs, outputs
    p, left = len(x), x.copy()
    det[()] = 1.0
    for i in range(p):
        inverse[i, i] = 1.0
    for k in range(p):
        best = k
        for i in range(k + 1, p):
            best = i if abs(left[i, k]) > abs(left[best, k]) else best
        pivot = left[best, k]
        det[()] *= pivot if best == k else -pivot
        for j in range(p):
            left[best, j], left[k, j] = left[k, j], left[best, j] / pivot
            inverse[best, j], inverse[k, j] = inverse[k, j], inverse[best, j] / pivot
        for i in range(p):
            factor = left[i, k] if i != k else 0.0
            for j in range(p):
                left[i, j] -= factor * left[k, j]
                inverse[i, j] -= factor * inverse[k, j]


@helper
def eigh_or_nan(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors of the symmetric part. The values are NaN where LAPACK would raise."""
    symmetric, poison = np.empty(matrix.shape), 0.0
    for i in range(len(matrix)):
        for j in range(len(matrix)):
            entry = (matrix[i, j] + matrix[j, i]) / 2
            symmetric[i, j], poison = (entry, poison) if math.isfinite(entry) else (0.0, math.nan)
    values, vectors = np.linalg.eigh(symmetric)
    for i in range(len(values)):
        values[i] += poison
    return values, vectors


@helper
def _log_spectrum(takes_log: int, matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues of the symmetric one of the pair S and exp S, and their shared eigenvectors."""
    values, vectors = eigh_or_nan(matrix)
    for i in range(len(values) if takes_log else 0):
        values[i] = math.log(values[i]) if values[i] > 0 else math.nan
    return values, vectors


@hot
def _log_slope(a: float, b: float) -> tuple[float, float]:
    """log((eᵃ − eᵇ)/(a − b)), and its derivative in a."""
    gap = abs(a - b)
    if gap < 1e-3:
        return (a + b) / 2 + gap**2 / 24, 0.5 + (a - b) / 12 * (1 - gap**2 / 60)
    return max(a, b) + math.log(-math.expm1(-gap) / gap), -1 / math.expm1(b - a) - 1 / (a - b)


@array_kernel("(n,n),(n,n),(),(n,n),()->(n,n)")
def _exp_or_log_pullback(takes_log: int, inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    """In the eigenbasis, multiply by divided differences (Daleckii and Krein), which are smooth at ties."""
    x, _, _, y_bar, volume_bar = inputs
    logs, vectors = _log_spectrum(takes_log, x)
    n = len(logs)
    half, turned, scaled = np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n))
    add_product(half, 1.0, y_bar, vectors)
    add_product(turned, 1.0, vectors.T, half)
    for i in range(n):
        for j in range(n):
            log_slope, share = _log_slope(logs[i], logs[j])
            scaled[i, j] += (turned[i, j] + turned[j, i]) / 2 * math.exp(-log_slope if takes_log else log_slope)
            scaled[i, i] += volume_bar[()] * (1.0 if i == j else share) * (math.exp(-logs[i]) if takes_log else 1.0)
    back = np.zeros((n, n))
    add_product(back, 1.0, scaled, vectors.T)
    add_product(outputs[0], 1.0, vectors, back)


@array_kernel("(n,n)->(n,n),()", pullback=_exp_or_log_pullback)
def exp_or_log(takes_log: int, inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    """exp S from a symmetric S, or with ``takes_log`` the reverse; NaN if there is no logarithm.

    Either way, the second output is log |d exp S / dS|, on the entries of one triangle.
    """
    (x,), (y, volume) = inputs, outputs
    logs, vectors = _log_spectrum(takes_log, x)
    for k in range(len(logs)):
        value = logs[k] if takes_log else math.exp(logs[k])
        for i in range(len(logs)):
            volume[()] += _log_slope(logs[k], logs[i])[0] if i <= k else 0.0
            for j in range(len(logs)):
                y[i, j] += value * (vectors[i, k] * vectors[j, k])
