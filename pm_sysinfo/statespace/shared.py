"""The likelihood of a panel whose series share their matrices: one covariance pass for each pattern of gaps."""

import math

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.kernel import scalar_kernel
from pm_sysinfo.core.linalg import clear, copy
from pm_sysinfo.core.native import helper, hot, routine, vectorised
from pm_sysinfo.core.rows import Rows, at, keep_alive, readonly, row, size
from pm_sysinfo.statespace.backward import Wanted
from pm_sysinfo.statespace.diffuse import condition
from pm_sysinfo.statespace.kalman import (
    add_gradients,
    check_shapes,
    filter_series,
    load_start,
    observed_part,
    replay,
    wanted_of,
)
from pm_sysinfo.statespace.lanes import allocate_lanes, filter_lanes, retrace_lanes
from pm_sysinfo.statespace.tape import TAPE_FLOATS, System, Tape, allocate, work_of
from pm_sysinfo.statespace.transition import find_nonzeros

# Fewer series than this are quicker one by one. More lanes than this leave the processor's first cache.
_FEWEST, _LANES = 5, 64
# The lanes need the whole series on one tape. Past 1 GB for either, the series go one by one.
_MOST_FLOATS = 2**27


@vectorised
def _hash_gaps(y: Rows, count: int) -> int:
    total = 0
    for k in range(count):
        total += (k + 1) * (k + 12345) * (y[k] != y[k])
    return total


@vectorised
def _differences(y: Rows, other: Rows, count: int) -> int:
    total = 0
    for k in range(count):
        total += (y[k] != y[k]) != (other[k] != other[k])
    return total


@hot
def _link_by_gaps(y: Array, heads: Array, following: Array) -> None:
    """Chain the series that have the same gaps. ``heads`` is a hash table of each chain's first, or −1."""
    count = y.shape[1] * y.shape[2]
    for place in range(len(heads)):
        heads[place] = -1
    for unit in range(len(y) - 1, -1, -1):
        place = _hash_gaps(at(y, unit), count) % len(heads)
        while heads[place] >= 0 and _differences(at(y, unit), at(y, heads[place]), count):
            place = (place + 1) % len(heads)
        following[unit], heads[place] = heads[place], unit


@helper
def _one(panel: System, unit: int, data: Array) -> System:
    t, z, q, h, c, d, _ = panel
    return System(t, z, q, h, c[min(unit, len(c) - 1)], d[min(unit, len(d) - 1)], data)


@helper
def _blank(system: System) -> System:
    """With zeros for both offsets and for every observation."""
    t, z, q, h, c, d, y = system
    data = np.zeros(y.shape)
    for k in range(y.size):
        at(data, 0)[k] = 0.0 * at(y, 0)[k]
    return System(t, z, q, h, readonly(np.zeros((1, c.shape[1]))), readonly(np.zeros((1, d.shape[1]))), readonly(data))


@routine
def _add_members(
    tape: Tape,
    panel: System,
    means: Array,
    members: Array,
    n: int,
    horizon: int,
    weights: Array,
    terms: Array,
    wanted: Wanted,
    backward: bool,
    bars: System,
    start_bars: tuple[Array, Array],
) -> None:
    """Add the terms that depend on each member's data to those of zero data, whose pass is on the tape."""
    work, m, p = work_of(tape), panel.transition.shape[1], tape.series
    copy(work.mean, row(tape.checkpoints, size(work.cov)), tape.columns)
    condition(tape.triangle, work.mean)
    count = max(1, min(_LANES, len(members), _MOST_FLOATS // (n * (p + m))))
    lanes = allocate_lanes(count, n, m, p, tape.keeps_moments)
    for first in range(0, len(members), count):
        some = members[first : first + count]
        clear(lanes.weights, 1)
        filter_lanes(lanes, tape, panel, means, some, n, horizon, work.mean)
        for lane in range(len(some)):
            lanes.weights[lane], squares = weights[some[lane]], lanes.squares[lane]
            terms[some[lane]] -= 0.5 * squares if squares < math.inf else math.inf
        if backward:
            retrace_lanes(lanes, tape, panel.transition, some, n, wanted, bars, start_bars)
    keep_alive(lanes)


@scalar_kernel(
    "(a,m,m),(b,p,m),(c,m,q),(d,p,h),(i,e,m),(j,f,p),(l,s,m),(m,k),(u,n,p),(m),(u)->()", constants=(9,), weights=10
)
def panel_log_likelihood(
    fixed: int, wanted: tuple[bool, ...], inputs: tuple[Array, ...], gradients: tuple[Array, ...]
) -> float:
    """The weighted sum of `log_likelihood` over u series, with the weights last.

    The data, both offsets and the initial mean have a leading axis for the series, which for all but the data may
    have length 1. The initial mean also has a time axis, of length s = 1.
    """
    t, z, q, h, c, d, means, cov, y, diffuse, weights = inputs
    t_bar, z_bar, q_bar, h_bar, c_bar, d_bar, means_bar, cov_bar, y_bar, terms = gradients
    panel, bars = System(t, z, q, h, c, d, y), System(t_bar, z_bar, q_bar, h_bar, c_bar, d_bar, y_bar)
    for length in (len(c), len(d), len(means)):
        if length != 1 and length != len(y):
            raise ValueError("The system and the data have different numbers of series in the panel.")
    units, nonzeros, flags = len(y), find_nonzeros(t), wanted_of(wanted, 1.0)
    backward = flags.curvature | flags.state_offset | flags.data | wanted[6]
    keeps_moments, total = flags.transition | flags.observation, 0.0
    heads, following, members = np.empty(2 * units + 1, np.int64), np.empty(units, np.int64), np.empty(units, np.int64)
    _link_by_gaps(y, heads, following)

    for unit in heads:
        count, summed = 0, 0.0
        while unit >= 0:
            members[count], summed, count, unit = unit, summed + weights[unit], count + 1, following[unit]
        done = 0
        while done < count:
            unit = members[done]
            check_shapes(_one(panel, unit, y[unit]), cov)
            system, mean = _one(panel, unit, observed_part(y[unit])), means[min(unit, len(means) - 1), 0]
            n, together = len(system.data), count >= _FEWEST and done == 0
            tape = allocate(fixed, system, diffuse, keeps_moments, _MOST_FLOATS if together else TAPE_FLOATS)
            together &= 0 < n <= tape.steps
            if together:
                system = _blank(system)
                mean = system.state_offset[0]
            loglik, horizon, some = -math.inf, 0, members[done : count if together else done + 1]
            if load_start(system, mean, cov, diffuse, tape):
                loglik, horizon = filter_series(system, nonzeros, tape)
            if loglik > -math.inf and backward:
                own, mean_bar = _one(bars, unit, y_bar[unit]), means_bar[min(unit, len(means) - 1), 0]
                weighted = wanted_of(wanted, summed if together else weights[unit])
                add_gradients(system, nonzeros, tape, horizon, weighted, own, mean_bar, cov_bar)
            elif loglik > -math.inf and together:
                replay(system, nonzeros, tape, 0, horizon)
            for member in some:
                terms[member] = loglik
            if loglik > -math.inf and together:
                start_bars = means_bar, cov_bar
                _add_members(tape, panel, means, some, n, horizon, weights, terms, flags, backward, bars, start_bars)
            for member in some:
                total += weights[member] * terms[member]
            done += len(some)
            keep_alive(tape)
    return total
