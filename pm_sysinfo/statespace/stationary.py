"""The stationary moments of x' = Tx + c + noise: μ = Tμ + c and P = TPT' + Q, with their adjoint."""

import math

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.kernel import array_kernel
from pm_sysinfo.core.linalg import add, add_outer, combine, copy, multiply, read, symmetrise, transpose, write
from pm_sysinfo.core.native import helper, hot
from pm_sysinfo.core.rows import WIDEST, Rows, at, keep_alive, padded, row, size, width

# 2⁵⁰ terms of the series: enough for any root that rounding can tell from one.
_DOUBLINGS = 50
_VANISHED = 1e-30


@helper
def _load(matrix: Array, cov: Array, offset: Array) -> tuple[Rows, Rows, Rows, Array]:
    """Padded copies of the arguments, and their memory. Three squares of scratch follow the first."""
    m = len(offset)
    wide = m + WIDEST
    memory = np.zeros(6 * wide * wide)
    power = padded(memory, m, 0)
    total, vector = row(power, 4 * width(power)), row(power, 5 * width(power))
    read(power, at(matrix, 0), m, m)
    read(total, at(cov, 0), m, m)
    read(vector, at(offset, 0), 1, m)
    return power, total, vector, memory


@hot
def _sum_series(power: Rows, total: Rows, vector: Rows) -> bool:
    """total = Σ Aᵏ total A'ᵏ and vector = Σ Aᵏ vector for A = ``power``, doubling the terms each round.

    Returns whether the sums converge.
    """
    m, wide = size(power), width(power)
    transposed, product, term = row(power, wide), row(power, 2 * wide), row(power, 3 * wide)
    for _ in range(_DOUBLINGS):
        transpose(transposed, power)
        combine(product, vector, transposed)
        add(vector, 1.0, product, 1)
        multiply(product, total, transposed, m)
        multiply(term, power, product, m)
        add(total, 1.0, term, m)
        multiply(term, power, power, m)
        copy(power, term, m)
        left = 0.0
        for k in range(m * wide):
            left += abs(power[k])
        if left < _VANISHED:
            symmetrise(total, term)
            return True
    return False


@array_kernel("(m,m),(m,m),(m),(m),(m,m),(m),(m,m)->(m,m),(m,m),(m)")
def _stationary_pullback(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    """With λ = T'λ + μ̄ and S = T'ST + P̄: c̄ = λ, Q̄ = S and T̄ = 2STP + λμ'."""
    transition, _, _, mean, cov, mean_bar, cov_bar = inputs
    transition_bar, process_bar, offset_bar = outputs
    power, total, vector, memory = _load(transition, cov_bar, mean_bar)
    matrix, moment, centre, more_memory = _load(transition, cov, mean)
    m, product = len(mean), row(power, width(power))
    transpose(power, matrix)
    if _sum_series(power, total, vector):
        write(at(offset_bar, 0), 1.0, vector, 1, m)
        write(at(process_bar, 0), 1.0, total, m, m)
        multiply(product, total, matrix, m)
        multiply(power, product, moment, m)
        add_outer(power, 0.5, vector, centre)
        write(at(transition_bar, 0), 2.0, power, m, m)
    keep_alive((memory, more_memory))


@array_kernel("(m,m),(m,m),(m)->(m),(m,m)", pullback=_stationary_pullback)
def stationary_moments(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    """(T, Q, c) to (μ, P). Both are NaN unless every eigenvalue of T lies inside the unit circle."""
    transition, process_cov, offset = inputs
    mean, cov = outputs
    power, total, vector, memory = _load(transition, process_cov, offset)
    factor = 1.0 if _sum_series(power, total, vector) else math.nan
    write(at(mean, 0), factor, vector, 1, len(mean))
    write(at(cov, 0), factor, total, len(mean), len(mean))
    keep_alive(memory)
