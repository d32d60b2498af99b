"""The exact steps of dx = (Ax + b) dt + noise of covariance Q dt, with their adjoint.

Over an interval h the state moves to Tx + c + N(0, W), where, integrating s from 0 to h::

    T = exp(Ah),    c = ∫ exp(As) b ds,    W = ∫ exp(As) Q exp(A's) ds
"""

import math

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.kernel import array_kernel
from pm_sysinfo.core.linalg import clear, symmetrise
from pm_sysinfo.core.native import hot, inlined, routine
from pm_sysinfo.core.rows import Rows, keep_alive, padded, width
from pm_sysinfo.statespace.components.exponential import (
    SCRATCH,
    add_pair,
    allocate,
    copy_pair,
    count_terms,
    double,
    double_back,
    expand,
    expand_back,
    pair_at,
    second,
    settling_time,
    sum_terms,
)


@inlined
def _halve(length: float) -> tuple[float, int]:
    """``length`` as a fraction and the number of times to double it. The fraction is NaN for a bad length."""
    if not 0.0 <= length < math.inf:
        return math.nan, 0
    doublings = 0
    while length > 1.0:
        length, doublings = 0.5 * length, doublings + 1
    return length, doublings


@inlined
def _in_units(step: Rows, series: Rows, scratch: Rows, interval: float, unit: float) -> float:
    return settling_time(step, series, scratch) if interval == math.inf and unit > 0.0 else interval / unit


@hot
def _store(pair: Rows, factor: float, matrix: Array, column: Array, cov: Array) -> None:
    m = len(column)
    for i in range(m):
        column[i] = factor * pair[i, m]
        for j in range(m):
            matrix[i, j], cov[i, j] = factor * pair[i, j], factor * second(pair)[i, j]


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


@array_kernel("(m,m),(m),(m,m),(t),(t,m,m),(t,m),(t,m,m),(t,m,m),(t,m),(t,m,m)->(m,m),(m),(m,m)")
def _discretise_pullback(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    drift, offset, cov, intervals, _, _, _, transition_bar, shift_bar, noise_bar = inputs
    m, terms, steps = len(offset), count_terms(len(offset)), len(intervals)
    memory = allocate(m, SCRATCH + 2 + 2 * terms)
    scratch = padded(memory, m + 1, 0)
    step, bar, series = pair_at(scratch, SCRATCH), pair_at(scratch, SCRATCH + 1), pair_at(scratch, SCRATCH + 2)
    bars, unit = pair_at(series, terms), expand(series, scratch, drift, offset, cov, intervals)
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
            room, ladder_memory = doublings, allocate(m, doublings)
        ladder = padded(ladder_memory, m + 1, 0)
        for k in range(doublings):
            if k:
                double(step, scratch)
            else:
                sum_terms(step, series, fraction)
            copy_pair(pair_at(ladder, k), step)
        clear(bar, 2 * width(bar))
        same = t
        while True:
            for i in range(m):
                bar[i, m] += shift_bar[same, i]
                for j in range(m):
                    bar[i, j] += transition_bar[same, i, j]
                    second(bar)[i, j] += 0.5 * (noise_bar[same, i, j] + noise_bar[same, j, i])
            same = following[same]
            if same == 0:
                break
        for k in range(doublings - 1, -1, -1):
            double_back(bar, pair_at(ladder, k), scratch)
        power = 1.0
        for k in range(terms):
            power *= fraction
            add_pair(pair_at(bars, k), power, bar)
        keep_alive(ladder_memory)
    expand_back(bars, series, scratch)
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
    memory = allocate(m, SCRATCH + 1 + count_terms(m))
    scratch = padded(memory, m + 1, 0)
    step, series = pair_at(scratch, SCRATCH), pair_at(scratch, SCRATCH + 1)
    unit, first = expand(series, scratch, drift, offset, cov, intervals), _first_equal(intervals)
    for t in range(len(intervals)):
        same = first[t]
        if same != t:
            for i in range(m):
                shift[t, i] = shift[same, i]
                for j in range(m):
                    transition[t, i, j], noise[t, i, j] = transition[same, i, j], noise[same, i, j]
            continue
        fraction, doublings = _halve(_in_units(step, series, scratch, intervals[t], unit))
        sum_terms(step, series, fraction)
        for _ in range(doublings):
            double(step, scratch)
        symmetrise(second(step), scratch)
        _store(step, 1.0, transition[t], shift[t], noise[t])
        for i in range(m):
            transition[t, i, i] += 1.0
    keep_alive(memory)
