"""The matrix exponential and its integrals, for `discretise`, and their adjoints.

A Taylor series, whose matrices all intervals share, gives T, c and W for h / 2ᵏ, and k doublings do the rest.
Nothing is inverted and time never runs backwards, so A may be singular or stiff. T is kept as T − I, so that a
slow rate survives the doublings that a fast one needs. With b as one more column of A, c is that column of T.

A pair, below, is two adjacent squares of `Rows`: T − I and W, or the terms or cotangents of these.
"""

import math

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.linalg import add, clear, copy, is_covariance, multiply, scale, symmetrise, transpose
from pm_sysinfo.core.native import hot, inlined, routine
from pm_sysinfo.core.rows import WIDEST, Rows, at, plain, row, size, width

# Terms for 1e-16 where |A| h <= 1/2. Noise that reaches a state through k others first shows in term 2k, so
# each state adds two, up to a chain whose variances would underflow.
_TERMS, _LONGEST_CHAIN = 14, 32
# Once the fastest state has moved, the slowest has this many doublings to settle. Rounding alone would damp an
# undamped oscillation a little later.
_SETTLING_DOUBLINGS = 50
_VANISHED = 1e-30
SCRATCH = 2  # pairs


@inlined
def pair_at(pairs: Rows, k: int) -> Rows:
    return row(pairs, 2 * k * width(pairs))


@inlined
def second(pair: Rows) -> Rows:
    return row(pair, width(pair))


@routine
def allocate(states: int, pairs: int) -> Array:
    wide = (states + WIDEST) & -WIDEST
    return np.zeros(2 * pairs * wide * wide + WIDEST)


@inlined
def count_terms(states: int) -> int:
    return _TERMS + 2 * min(states, _LONGEST_CHAIN)


@hot
def expand(series: Rows, scratch: Rows, drift: Array, offset: Array, cov: Array, intervals: Array) -> float:
    """Fill in the Taylor terms for a short unit of time, and return it. It is NaN if the arguments are invalid."""
    m, n = len(offset), size(series)
    rate, longest, finite = 0.0, 0.0, 0.0
    for i in range(m):
        speed = 0.0
        for j in range(m):
            speed += abs(drift[i, j])
        rate, finite = max(rate, speed), finite + speed + abs(offset[i])
    for t in range(len(intervals)):
        longest = intervals[t] if longest < intervals[t] < math.inf else longest
    if not (finite < math.inf and is_covariance(at(cov[None], 0), m, plain(scratch, m))):
        return math.nan
    clear(scratch, width(scratch))
    unit = 0.5 / rate if rate * longest > 0.5 or (longest == 0.0 and rate > 0.0) else longest or 1.0
    for i in range(m):
        series[i, m] = unit * offset[i]
        for j in range(m):
            series[i, j], second(series)[i, j] = unit * drift[i, j], 0.5 * unit * (cov[i, j] + cov[j, i])
    for k in range(1, count_terms(m)):
        last, term = pair_at(series, k - 1), pair_at(series, k)
        multiply(scratch, series, last, n)
        scale(term, 1 / (k + 1), scratch, n)
        multiply(scratch, series, second(last), n)
        scale(second(term), 2 / (k + 1), scratch, n)
        symmetrise(second(term), scratch)
    return unit


@hot
def add_pair(out: Rows, factor: float, pair: Rows) -> None:
    add(out, factor, pair, size(out) - 1)
    add(second(out), factor, second(pair), size(out) - 1)


@hot
def copy_pair(out: Rows, pair: Rows) -> None:
    copy(out, pair, size(out))
    copy(second(out), second(pair), size(out))


@hot
def sum_terms(step: Rows, series: Rows, fraction: float) -> None:
    """The pair for this fraction of the unit of time."""
    clear(step, 2 * width(step))
    power = 1.0
    for k in range(count_terms(size(step) - 1)):
        power *= fraction
        add_pair(step, power, pair_at(series, k))


@hot
def _load_transition(out: Rows, step: Rows) -> None:
    """The pair T, T'."""
    copy(out, step, size(out))
    for i in range(size(out)):
        out[i, i] += 1.0
    transpose(second(out), out)


@hot
def double(step: Rows, scratch: Rows) -> None:
    """T becomes T², and W becomes W + TWT'."""
    n, product = size(step), pair_at(scratch, 1)
    _load_transition(scratch, step)
    multiply(product, second(step), second(scratch), n)
    multiply(second(product), scratch, product, n)
    multiply(product, scratch, step, n)
    add_pair(step, 1.0, product)


@hot
def settling_time(step: Rows, series: Rows, scratch: Rows) -> float:
    """The units of time after which the start is forgotten, or NaN if it never is."""
    m, length, left = size(step) - 1, 1.0, _SETTLING_DOUBLINGS
    sum_terms(step, series, 1.0)
    while left and length < math.inf:
        remaining, moved = 0.0, left < _SETTLING_DOUBLINGS
        for i in range(m):
            moved |= abs(step[i, i]) > 0.1  # Units do not affect the diagonal.
            for j in range(m):
                remaining += abs(step[i, j] + (1.0 if i == j else 0.0))
        if remaining < _VANISHED:
            return 2.0 * length
        double(step, scratch)
        length, left = 2.0 * length, left - moved
    return math.nan


@hot
def double_back(bar: Rows, step: Rows, scratch: Rows) -> None:
    """The adjoint of `double` at ``step``: T̄ becomes T̄T' + T'T̄ + 2W̄TW, and W̄ becomes W̄ + T'W̄T."""
    n, transposed, product, term = size(step), second(scratch), pair_at(scratch, 1), second(pair_at(scratch, 1))
    _load_transition(scratch, step)
    multiply(product, bar, transposed, n)
    multiply(term, transposed, bar, n)
    copy(bar, product, n)
    add(bar, 1.0, term, n)
    multiply(product, second(bar), scratch, n)
    multiply(term, product, second(step), n)
    add(bar, 2.0, term, n)
    multiply(term, transposed, product, n)
    add(second(bar), 1.0, term, n)


@hot
def expand_back(bars: Rows, series: Rows, scratch: Rows) -> None:
    """Gather the cotangents of all the terms on the first."""
    n, product, transposed = size(series), second(scratch), pair_at(scratch, 1)
    transpose(transposed, series)
    for k in range(count_terms(n - 1) - 1, 0, -1):
        last, last_bar, bar = pair_at(series, k - 1), pair_at(bars, k - 1), pair_at(bars, k)
        symmetrise(second(bar), scratch)
        transpose(scratch, last)
        multiply(product, bar, scratch, n)
        add(bars, 1 / (k + 1), product, n)
        multiply(product, second(bar), second(last), n)
        add(bars, 2 / (k + 1), product, n)
        multiply(product, transposed, bar, n)
        add(last_bar, 1 / (k + 1), product, n)
        multiply(product, transposed, second(bar), n)
        add(second(last_bar), 2 / (k + 1), product, n)
    symmetrise(second(bars), scratch)
