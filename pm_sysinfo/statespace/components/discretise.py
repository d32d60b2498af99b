"""The exact steps of dx = (Ax + b) dt + noise of covariance Q dt, with their adjoint.

Over an interval h the state moves to Tx + c + N(0, W), where, integrating s from 0 to h::

    T = exp(Ah),    c = ∫ exp(As) b ds,    W = ∫ exp(As) Q exp(A's) ds

A Taylor series, whose matrices all intervals share, gives them for h / 2ᵏ, and k doublings do the rest. Nothing is
inverted and time never runs backwards, so A may be singular or stiff. T is kept as T − I, so that a slow rate
survives the doublings that a fast one needs. With b as one more column of A, c is that column of T.

A pair, below, is two adjacent squares of `Rows`: T − I and W, or the terms or cotangents of these.
"""

import math

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.kernel import array_kernel
from pm_sysinfo.core.linalg import add, clear, copy, is_covariance, multiply, scale, symmetrise, transpose
from pm_sysinfo.core.native import hot, inlined, routine
from pm_sysinfo.core.rows import WIDEST, Rows, at, keep_alive, padded, plain, row, size, width

# Terms for 1e-16 where |A| h <= 1/2. Noise that reaches a state through k others first shows in term 2k, so
# each state adds two, up to a chain whose variances would underflow.
_TERMS, _LONGEST_CHAIN = 14, 32
# Once the fastest state has moved, the slowest has this many doublings to settle. Rounding alone would damp an
# undamped oscillation a little later.
_SETTLING_DOUBLINGS = 50
_VANISHED = 1e-30
_SCRATCH = 2  # pairs


@inlined
def _pair(pairs: Rows, k: int) -> Rows:
    return row(pairs, 2 * k * width(pairs))


@inlined
def _second(pair: Rows) -> Rows:
    return row(pair, width(pair))


@routine
def _memory(states: int, pairs: int) -> Array:
    wide = (states + WIDEST) & -WIDEST
    return np.zeros(2 * pairs * wide * wide + WIDEST)


@inlined
def _count_terms(states: int) -> int:
    return _TERMS + 2 * min(states, _LONGEST_CHAIN)


@hot
def _expand(series: Rows, scratch: Rows, drift: Array, offset: Array, cov: Array, intervals: Array) -> float:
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
            series[i, j], _second(series)[i, j] = unit * drift[i, j], 0.5 * unit * (cov[i, j] + cov[j, i])
    for k in range(1, _count_terms(m)):
        last, term = _pair(series, k - 1), _pair(series, k)
        multiply(scratch, series, last, n)
        scale(term, 1 / (k + 1), scratch, n)
        multiply(scratch, series, _second(last), n)
        scale(_second(term), 2 / (k + 1), scratch, n)
        symmetrise(_second(term), scratch)
    return unit


@hot
def _add_pair(out: Rows, factor: float, pair: Rows) -> None:
    add(out, factor, pair, size(out) - 1)
    add(_second(out), factor, _second(pair), size(out) - 1)


@hot
def _copy_pair(out: Rows, pair: Rows) -> None:
    copy(out, pair, size(out))
    copy(_second(out), _second(pair), size(out))


@hot
def _sum_terms(step: Rows, series: Rows, fraction: float) -> None:
    """The pair for this fraction of the unit of time."""
    clear(step, 2 * width(step))
    power = 1.0
    for k in range(_count_terms(size(step) - 1)):
        power *= fraction
        _add_pair(step, power, _pair(series, k))


@inlined
def _halve(length: float) -> tuple[float, int]:
    """``length`` as a fraction and the number of times to double it. The fraction is NaN for a bad length."""
    if not 0.0 <= length < math.inf:
        return math.nan, 0
    doublings = 0
    while length > 1.0:
        length, doublings = 0.5 * length, doublings + 1
    return length, doublings


@hot
def _load_transition(out: Rows, step: Rows) -> None:
    """The pair T, T'."""
    copy(out, step, size(out))
    for i in range(size(out)):
        out[i, i] += 1.0
    transpose(_second(out), out)


@hot
def _double(step: Rows, scratch: Rows) -> None:
    """T becomes T², and W becomes W + TWT'."""
    n, product = size(step), _pair(scratch, 1)
    _load_transition(scratch, step)
    multiply(product, _second(step), _second(scratch), n)
    multiply(_second(product), scratch, product, n)
    multiply(product, scratch, step, n)
    _add_pair(step, 1.0, product)


@hot
def _settling_time(step: Rows, series: Rows, scratch: Rows) -> float:
    """The units of time after which the start is forgotten, or NaN if it never is."""
    m, length, left = size(step) - 1, 1.0, _SETTLING_DOUBLINGS
    _sum_terms(step, series, 1.0)
    while left and length < math.inf:
        remaining, moved = 0.0, left < _SETTLING_DOUBLINGS
        for i in range(m):
            moved |= abs(step[i, i]) > 0.1  # Units do not affect the diagonal.
            for j in range(m):
                remaining += abs(step[i, j] + (1.0 if i == j else 0.0))
        if remaining < _VANISHED:
            return 2.0 * length
        _double(step, scratch)
        length, left = 2.0 * length, left - moved
    return math.nan


@inlined
def _in_units(step: Rows, series: Rows, scratch: Rows, interval: float, unit: float) -> float:
    return _settling_time(step, series, scratch) if interval == math.inf and unit > 0.0 else interval / unit


@hot
def _store(pair: Rows, factor: float, matrix: Array, column: Array, cov: Array) -> None:
    m = len(column)
    for i in range(m):
        column[i] = factor * pair[i, m]
        for j in range(m):
            matrix[i, j], cov[i, j] = factor * pair[i, j], factor * _second(pair)[i, j]


@routine
def _first_equal(intervals: Array) -> Array:
    """For each interval, the position of the first that equals it."""
    slots = 2 * len(intervals) + 1
    table, first, bits = np.zeros(slots, np.int64), np.zeros(len(intervals), np.int64), intervals.view(np.int64)
    for t in range(len(intervals)):
        slot = ((bits[t] ^ (bits[t] >> 29)) * 0x2545F4914F6CDD1D >> 20) % slots
        while table[slot] and bits[table[slot] - 1] != bits[t]:
            slot = (slot + 1) % slots
        table[slot] = table[slot] or t + 1
        first[t] = table[slot] - 1
    return first


@hot
def _double_back(bar: Rows, step: Rows, scratch: Rows) -> None:
    """The adjoint of `_double` at ``step``: T̄ becomes T̄T' + T'T̄ + 2W̄TW, and W̄ becomes W̄ + T'W̄T."""
    n, transposed, product, term = size(step), _second(scratch), _pair(scratch, 1), _second(_pair(scratch, 1))
    _load_transition(scratch, step)
    multiply(product, bar, transposed, n)
    multiply(term, transposed, bar, n)
    copy(bar, product, n)
    add(bar, 1.0, term, n)
    multiply(product, _second(bar), scratch, n)
    multiply(term, product, _second(step), n)
    add(bar, 2.0, term, n)
    multiply(term, transposed, product, n)
    add(_second(bar), 1.0, term, n)


@hot
def _expand_back(bars: Rows, series: Rows, scratch: Rows) -> None:
    """Gather the cotangents of all the terms on the first."""
    n, product, transposed = size(series), _second(scratch), _pair(scratch, 1)
    transpose(transposed, series)
    for k in range(_count_terms(n - 1) - 1, 0, -1):
        last, last_bar, bar = _pair(series, k - 1), _pair(bars, k - 1), _pair(bars, k)
        symmetrise(_second(bar), scratch)
        transpose(scratch, last)
        multiply(product, bar, scratch, n)
        add(bars, 1 / (k + 1), product, n)
        multiply(product, _second(bar), _second(last), n)
        add(bars, 2 / (k + 1), product, n)
        multiply(product, transposed, bar, n)
        add(last_bar, 1 / (k + 1), product, n)
        multiply(product, transposed, _second(bar), n)
        add(_second(last_bar), 2 / (k + 1), product, n)
    symmetrise(_second(bars), scratch)


@array_kernel("(m,m),(m),(m,m),(t),(t,m,m),(t,m),(t,m,m),(t,m,m),(t,m),(t,m,m)->(m,m),(m),(m,m)")
def _discretise_pullback(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    drift, offset, cov, intervals, _, _, _, transition_bar, shift_bar, noise_bar = inputs
    m, terms, steps = len(offset), _count_terms(len(offset)), len(intervals)
    memory = _memory(m, _SCRATCH + 2 + 2 * terms)
    scratch = padded(memory, m + 1, 0)
    step, bar, series = _pair(scratch, _SCRATCH), _pair(scratch, _SCRATCH + 1), _pair(scratch, _SCRATCH + 2)
    bars, unit = _pair(series, terms), _expand(series, scratch, drift, offset, cov, intervals)
    first, following = _first_equal(intervals), np.zeros(steps, np.int64)
    for t in range(steps):
        if first[t] != t:
            following[t], following[first[t]] = following[first[t]], t
    room, ladder_memory = 0, memory
    for t in range(steps):
        if first[t] != t:
            continue
        fraction, doublings = _halve(_in_units(step, series, scratch, intervals[t], unit))
        if doublings > room:
            room, ladder_memory = doublings, _memory(m, doublings)
        ladder = padded(ladder_memory, m + 1, 0)
        for k in range(doublings):
            if k:
                _double(step, scratch)
            else:
                _sum_terms(step, series, fraction)
            _copy_pair(_pair(ladder, k), step)
        clear(bar, 2 * width(bar))
        same = t
        while True:
            for i in range(m):
                bar[i, m] += shift_bar[same, i]
                for j in range(m):
                    bar[i, j] += transition_bar[same, i, j]
                    _second(bar)[i, j] += 0.5 * (noise_bar[same, i, j] + noise_bar[same, j, i])
            same = following[same]
            if same == 0:
                break
        for k in range(doublings - 1, -1, -1):
            _double_back(bar, _pair(ladder, k), scratch)
        power = 1.0
        for k in range(terms):
            power *= fraction
            _add_pair(_pair(bars, k), power, bar)
        keep_alive(ladder_memory)
    _expand_back(bars, series, scratch)
    _store(bars, unit, outputs[0], outputs[1], outputs[2])
    keep_alive(memory)


@array_kernel("(m,m),(m),(m,m),(t)->(t,m,m),(t,m),(t,m,m)", constants=(3,), pullback=_discretise_pullback)
def discretise(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    """(A, b, Q, intervals) to (T, c, W), one for each interval. Equal intervals are computed once.

    An infinite interval gives the stationary mean and covariance as c and W. Results are NaN if there are
    none, for a negative interval, and for a Q that is not positive semidefinite.
    """
    drift, offset, cov, intervals = inputs
    transition, shift, noise = outputs
    m = len(offset)
    memory = _memory(m, _SCRATCH + 1 + _count_terms(m))
    scratch = padded(memory, m + 1, 0)
    step, series = _pair(scratch, _SCRATCH), _pair(scratch, _SCRATCH + 1)
    unit, first = _expand(series, scratch, drift, offset, cov, intervals), _first_equal(intervals)
    for t in range(len(intervals)):
        same = first[t]
        if same != t:
            for i in range(m):
                shift[t, i] = shift[same, i]
                for j in range(m):
                    transition[t, i, j], noise[t, i, j] = transition[same, i, j], noise[same, i, j]
            continue
        fraction, doublings = _halve(_in_units(step, series, scratch, intervals[t], unit))
        _sum_terms(step, series, fraction)
        for _ in range(doublings):
            _double(step, scratch)
        symmetrise(_second(step), scratch)
        _store(step, 1.0, transition[t], shift[t], noise[t])
        for i in range(m):
            transition[t, i, i] += 1.0
    keep_alive(memory)
