"""The filter's and smoother's means for many series at once, one series in each SIMD lane.

A series' log likelihood is that of zero data, less half its sum of squared standardised innovations. Only that sum
depends on the series. Its gradients are the terms in r, u and x of `backward`, and it reads its gains from a tape.
"""

from typing import NamedTuple

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.linalg import add, add_squares, clear, copy, scale
from pm_sysinfo.core.native import helper, hot, inlined
from pm_sysinfo.core.rows import WIDEST, Rows, at, fma, load, padded, plain, row, size, total, width, zeros
from pm_sysinfo.statespace.backward import Wanted
from pm_sysinfo.statespace.tape import System, Tape, slot_at


class Lanes(NamedTuple):
    """Rows with an entry for each series."""

    weights: Rows
    squares: Rows
    vector: Rows  # m rows: the mean going forward, and the score going back
    other: Rows  # m
    state: Rows  # m
    first: Rows  # m
    residual: Rows  # p
    innovations: Rows  # n p, standardised
    means: Rows  # n m, filtered, if the tape keeps moments
    memory: Array


@helper
def allocate_lanes(count: int, n: int, m: int, p: int, keeps_moments: bool) -> Lanes:
    fixed_rows = 2 + 4 * m + p
    memory = np.empty((fixed_rows + n * (p + m * keeps_moments)) * (count + WIDEST) + WIDEST)
    base = padded(memory, count, 0)
    clear(base, fixed_rows)
    vector, innovations = row(base, 2), row(base, fixed_rows)
    spare = row(vector, m), row(vector, 2 * m), row(vector, 3 * m), row(vector, 4 * m)
    return Lanes(base, row(base, 1), vector, *spare, innovations, row(innovations, n * p), memory)


@hot
def _gather(out: Rows, factor: float, array: Array, members: Array, t: int) -> None:
    """out[i, lane] += factor array[member, t, i], where an axis of length 1 is shared."""
    units, steps, count = array.shape
    flat = row(plain(at(array, 0), count), t if steps > 1 else 0)
    for i in range(count):
        if units > 1:
            for lane in range(len(members)):
                out[i, lane] += factor * flat[members[lane] * steps, i]
        elif flat[i]:
            for lane in range(len(members)):
                out[i, lane] += factor * flat[i]


@hot
def _scatter(array: Array, factor: float, weights: Rows, x: Rows, members: Array, t: int) -> None:
    """The transpose of `_gather`, weighted."""
    units, steps, count = array.shape
    flat = row(plain(at(array, 0), count), t if steps > 1 else 0)
    for i in range(count):
        for lane in range(len(members)):
            flat[members[lane] * steps if units > 1 else 0, i] += factor * weights[lane] * x[i, lane]


@hot
def _add_product(out: Rows, matrix: Rows, transposed: bool, x: Rows, count: int) -> None:
    for i in range(count):
        for k in range(count):
            entry = matrix[k, i] if transposed else matrix[i, k]
            if entry:
                add(row(out, i), entry, row(x, k), 1)


@hot
def _add_moments(target: Rows, factor: float, weights: Rows, x: Rows, y: Rows, count: int, diagonal: bool) -> None:
    """target += factor Σ weight x y' over the lanes, for ``count`` rows of x; or only the diagonal of that."""
    for i in range(count):
        for k in range(size(target)):
            sums = zeros(x)
            for j in range(0, width(x), WIDEST):
                sums = fma(fma(load(weights, 0, j), load(x, i, j), zeros(x)), load(y, i if diagonal else k, j), sums)
            target[i, k] += factor * total(sums)


@inlined
def _add_square(target: Rows, weights: Rows, x: Rows, count: int) -> None:
    _add_moments(target, 0.5, weights, x, x, count, size(target) == 1)


@hot
def _filter(lanes: Lanes, tape: Tape, panel: System, members: Array, n: int) -> None:
    """From the means ``lanes.first``, fill the innovations, their sum of squares and the filtered means."""
    p, m, mean, following = tape.series, panel.transition.shape[1], lanes.vector, lanes.other
    copy(mean, lanes.first, m)
    clear(lanes.squares, 1)
    for t in range(n):
        slot, whitened = slot_at(tape, tape.slot_of[t]), slot_at(tape, tape.frame_of[t])
        clear(lanes.residual, p)
        _gather(lanes.residual, 1.0, panel.data, members, t)
        _gather(lanes.residual, -1.0, panel.observation_offset, members, t)
        for i in range(p):
            value, innovation = row(lanes.residual, i), row(lanes.innovations, t * p + i)
            if slot.inverse_sd[i] == 0.0:
                clear(value, 1)
                clear(innovation, 1)
                continue
            for j in range(i if tape.correlated else 0):
                add(value, -whitened.lower[i, j], row(lanes.residual, j), 1)
            copy(innovation, value, 1)
            for k in range(m):
                if whitened.design[i, k]:
                    add(innovation, -whitened.design[i, k], row(mean, k), 1)
            for k in range(m):
                add(row(mean, k), slot.gain[i, k], innovation, 1)
            scale(innovation, slot.inverse_sd[i], innovation, 1)
            add_squares(lanes.squares, innovation)
        if tape.keeps_moments:
            copy(row(lanes.means, t * m), mean, m)
        clear(following, m)
        _gather(following, 1.0, panel.state_offset, members, t)
        _add_product(following, at(panel.transition, t), False, mean, m)
        mean, following = following, mean


@hot
def filter_lanes(
    lanes: Lanes, tape: Tape, panel: System, means: Array, members: Array, n: int, horizon: int, responses: Rows
) -> None:
    """Filter the ``members`` of a panel, each from its own best diffuse states.

    The tape's innovations of the scaled ``responses`` are orthonormal, so projecting on them finds those states.
    """
    m, share = panel.transition.shape[1], lanes.state
    clear(lanes.first, m)
    _gather(lanes.first, 1.0, means, members, 0)
    _filter(lanes, tape, panel, members, n)
    for s in range(1, tape.columns):
        clear(share, 1)
        for k in range(horizon * tape.series):
            add(share, tape.innovations[s, k], row(lanes.innovations, k), 1)
        for k in range(m):
            add(row(lanes.first, k), -responses[s, k], share, 1)
    if tape.columns > 1:
        _filter(lanes, tape, panel, members, n)


@hot
def retrace_lanes(
    lanes: Lanes, tape: Tape, transition: Array, members: Array, n: int, wanted: Wanted, bars: System, start: tuple
) -> None:
    """After `filter_lanes`, add the weighted gradients of minus half the squares. ``start`` has the initial ones."""
    p, m, weights, u = tape.series, transition.shape[1], lanes.weights, lanes.residual
    score, later, state = lanes.vector, lanes.other, lanes.state
    clear(score, m)
    for t in range(n - 1, -1, -1):
        slot, whitened = slot_at(tape, tape.slot_of[t]), slot_at(tape, tape.frame_of[t])
        score, later = later, score
        if wanted.state_offset:
            _scatter(bars.state_offset, 1.0, weights, later, members, t)
        if wanted.process_cov:
            _add_square(at(bars.process_cov, t), weights, later, m)
        clear(score, m)
        _add_product(score, at(transition, t), True, later, m)
        if tape.keeps_moments:
            copy(state, row(lanes.means, t * m), m)
            _add_product(state, plain(slot.filtered_cov, width(slot.filtered_cov)), False, score, m)
        for i in range(p - 1, -1, -1):
            scale(row(u, i), slot.inverse_sd[i], row(lanes.innovations, t * p + i), 1)
            for k in range(m):
                add(row(u, i), -slot.gain[i, k], row(score, k), 1)
            for k in range(m):
                if whitened.design[i, k]:
                    add(row(score, k), whitened.design[i, k], row(u, i), 1)
        for i in range(p - 1 if tape.correlated else 0, 0, -1):
            for j in range(i):
                add(row(u, j), -whitened.lower[i, j], row(u, i), 1)
        if wanted.transition:
            _add_moments(at(bars.transition, t), 1.0, weights, later, state, m, False)
        if wanted.observation:
            _add_moments(at(bars.observation, t), 1.0, weights, u, state, p, False)
        if wanted.observation_cov:
            _add_square(at(bars.observation_cov, t), weights, u, p)
        if wanted.data:
            _scatter(bars.observation_offset, 1.0, weights, u, members, t)
            _scatter(bars.data, -1.0, weights, u, members, t)
    mean_bar, cov_bar = start
    _scatter(mean_bar, 1.0, weights, score, members, 0)
    _add_square(plain(at(cov_bar, 0), cov_bar.shape[1]), weights, score, m)
