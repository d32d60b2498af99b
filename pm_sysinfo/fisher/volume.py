"""½ log det(G + Σ exp(2wᵣ) aᵣaᵣᵀ), however far apart the weights are."""

import math
from typing import Any

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.kernel import scalar_kernel
from pm_sysinfo.core.loops import fill_exp
from pm_sysinfo.core.native import routine, vectorised

_BLOCK = 256  # rows at a time, so that they stay in the cache
_WELL_CONDITIONED, _DEPENDENT = 1e-6, 1e-13


@vectorised
def _scale_rows(out: Array, rows: Array, factors: Array) -> None:
    for r in range(len(out)):
        factor = factors[r]
        for k in range(out.shape[1]):
            out[r, k] = factor * rows[r, k]


@vectorised
def _squared_lengths(out: Array, rows: Array) -> None:
    for r in range(len(rows)):
        total = 0.0
        for k in range(rows.shape[1]):
            total += rows[r, k] * rows[r, k]
        out[r] = total


@routine
def _by_cholesky(
    rows: Array, factors: Array, gram: Array, least: float, row_bars: Array, leverages: Array
) -> tuple[float, Array]:
    """For the rows times ``factors``: the value, and Tᵀ with TᵀT the inverse. NaN for a pivot below ``least``.

    Unless they are empty, it also fills each row's leverage, and the derivative in the scaled row.
    """
    size, value = len(gram), 0.0
    block, turned, inverse = np.empty((_BLOCK, size)), np.empty((_BLOCK, size)), np.zeros((size, size))
    for start in range(0, len(rows), _BLOCK):
        part = block[: len(rows) - start]
        _scale_rows(part, rows[start:], factors[start:])
        product = np.dot(part.T, part)
        for entry in range(gram.size):
            gram.flat[entry] += product.flat[entry]
    for j in range(size):
        for i in range(j + 1):
            rest = gram[j, i]
            for k in range(i):
                rest -= gram[j, k] * gram[i, k]
            if i == j and not rest > max(least * gram[j, j], 1e-250):
                return np.nan, inverse
            gram[j, i] = math.sqrt(rest) if i == j else rest / gram[i, i]
        value += math.log(gram[j, j])
        for i in range(j + 1):
            rest = 1.0 * (i == j)
            for k in range(i, j):
                rest -= gram[j, k] * inverse[i, k]
            inverse[i, j] = rest / gram[j, j]
    for start in range(0, len(leverages), _BLOCK):
        part, whitened = block[: len(rows) - start], turned[: len(rows) - start]
        _scale_rows(part, rows[start:], factors[start:])
        np.dot(part, inverse, whitened)
        _squared_lengths(leverages[start:], whitened)
        if len(row_bars):
            np.dot(whitened, inverse.T, row_bars[start : start + _BLOCK])
    return value, inverse


@routine
def _with_roots(rows: Array, gram: Array) -> Array:
    """``rows``, and below them the rows of a pivoted Cholesky factor of ``gram``."""
    size, count = len(gram), len(rows)
    both, rest = np.zeros((count + size, size)), gram.copy()
    for entry in range(rows.size):
        both.flat[entry] = rows.flat[entry]
    for root in both[count:]:
        pivot, best = 0, 0.0
        for k in range(size):
            if rest[k, k] > best * gram[k, k]:
                pivot, best = k, rest[k, k] / gram[k, k]
        for k in range(size if best > 100 * _DEPENDENT else 0):
            root[k] = rest[pivot, k] / math.sqrt(rest[pivot, pivot])
        for i in range(size):
            for k in range(size):
                rest[i, k] -= root[i] * root[k]
    return both


@routine
def _graded(rows: Array, logs: Array) -> tuple[Array, Array, Array, float]:
    """Gram–Schmidt on the rows, which it overwrites, heaviest remainder first.

    Returns (M, B, s, value): a weighted row is Σⱼ Mⱼ exp(sⱼ) bⱼ with |Mⱼ| ≤ 1, B is dual to the b, and the value is
    what s and b add. A remainder that is only rounding is set to 0, or it would swamp a far lighter row's.
    """
    count, size = rows.shape
    units, first, left, value = np.zeros(size), np.empty(count), np.empty(count), 0.0
    for entry in range(rows.size):
        units[entry % size] = max(units[entry % size], abs(rows.flat[entry]))
    for entry in range(rows.size):
        rows.flat[entry] /= units[entry % size]
    _squared_lengths(first, rows)
    parts, basis, levels = np.zeros((count, size)), np.zeros((size, size)), np.zeros(size) - np.inf
    for j in range(size):
        _squared_lengths(left, rows)
        pivot = 0
        for r in range(count):
            left[r] = math.sqrt(left[r]) if left[r] > _DEPENDENT**2 * first[r] else 0.0
            level = logs[r] + math.log(left[r])
            if level > levels[j]:
                pivot, levels[j] = r, level
        for k in range(size):
            basis[j, k] = rows[pivot, k] / left[pivot]
        for r in range(count):
            along = 0.0
            for k in range(size if left[r] else 0):
                along += rows[r, k] * basis[j, k]
            for k in range(size):
                rows[r, k] = rows[r, k] - along * basis[j, k] if left[r] else 0.0
            parts[r, j] = along * math.exp(logs[r] - levels[j]) if along else 0.0
        value += levels[j] + math.log(units[j])
    for entry in range(basis.size):
        basis.flat[entry] /= units[entry % size]
    return parts, basis, levels, value


@scalar_kernel("(n,p),(n),(p,p)->()")
def half_log_det(wanted: Any, inputs: Any, gradients: Any) -> float:
    """Of (rows a, log weights w, G). It is −inf where the matrix is singular, or anything is NaN.

    The derivative in a log weight is that row's leverage.
    """
    (rows, logs, gram), (row_bars, leverages, gram_bar) = inputs, gradients
    count, size = rows.shape
    peak, factors, scaled = -np.inf, np.empty(count), np.empty((size, size))
    for r in range(count):
        if not logs[r] < np.inf:
            return -np.inf
        peak = max(peak, logs[r])
    for k in range(size):
        if not gram[k, k] < np.inf:
            return -np.inf
        peak = max(peak, math.log(gram[k, k]) / 2) if gram[k, k] > 0 else peak
    fill_exp(factors, logs, peak)
    for entry in range(gram.size):
        scaled.flat[entry] = gram.flat[entry] * math.exp(-2 * peak) if gram.flat[entry] else 0.0
    asked = count if wanted[0] or wanted[1] else 0
    value, root = _by_cholesky(
        rows, factors, scaled, _WELL_CONDITIONED, row_bars[: asked * wanted[0]], leverages[:asked]
    )
    if abs(value) < np.inf:
        _scale_rows(row_bars[: asked * wanted[0]], row_bars, factors)
        product = np.dot(root, root.T)
        for entry in range(gram.size):
            gram_bar.flat[entry] = product.flat[entry] * math.exp(-2 * peak) / 2
        return value + size * peak
    return _in_logs(rows, logs, gram, row_bars[: count * wanted[0]], leverages, gram_bar)


@routine
def _in_logs(rows: Array, logs: Array, gram: Array, row_bars: Array, leverages: Array, gram_bar: Array) -> float:
    """`half_log_det`, when the weights or the columns leave the matrix too near singular to form."""
    size, both = len(gram), _with_roots(rows, gram)
    all_logs, ones, bars, lengths = np.zeros(len(both)), np.ones(len(both)), np.empty(both.shape), np.empty(len(both))
    for r in range(len(rows)):
        all_logs[r] = logs[r]
    parts, dual, levels, value = _graded(both, all_logs)
    rest, root = _by_cholesky(
        parts, ones, np.zeros((size, size)), 0.0, bars[: len(both) * (len(row_bars) > 0)], lengths
    )
    if not abs(value + rest) < np.inf:
        return -np.inf
    for r in range(len(rows)):
        leverages[r] = lengths[r]
        for k in range(size if len(row_bars) else 0):
            row_bars[r, k] = 0.0
        for j in range(size if len(row_bars) else 0):
            factor = bars[r, j] * math.exp(min(logs[r] - levels[j], 700.0))
            for k in range(size):
                row_bars[r, k] += factor * dual[j, k]
    for entry in range(dual.size):
        dual.flat[entry] *= math.exp(min(-levels[entry // size], 300.0))
    turned = np.dot(dual.T, root)
    product = np.dot(turned, turned.T)
    for entry in range(gram.size):
        gram_bar.flat[entry] = product.flat[entry] / 2
    return value + rest
