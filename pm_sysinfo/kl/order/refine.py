"""Judge a grid by the posterior of its nodes, and add cuts where it is too coarse or too short."""

import math

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.native import hot, inlined, routine
from pm_sysinfo.core.panels import ABSCISSAE, LOWER, NODES, UPPER, WEIGHTS, Store
from pm_sysinfo.core.quadrature import log_density
from pm_sysinfo.kl.order.ladder import Ladder, span
from pm_sysinfo.kl.order.layout import (
    COUNTS,
    FIXED,
    FLOOR,
    FREE,
    HIGH,
    KIND,
    LINES,
    LOW,
    POWER,
    SMOOTH,
    WHOLE,
    limits,
    listed,
)
from pm_sysinfo.kl.order.nodes import (
    ABOVE,
    BELOW,
    END,
    FIRST,
    FORM,
    FRACTION,
    LAST,
    LEGENDRE,
    MESSAGE,
    MISMATCH,
    OWN,
    POSTERIOR,
    REACH,
    RELIANCE,
    START,
    STILL,
    WEIGHT,
    Grid,
    is_possible,
)


@routine
def reach_out(chain: Array, event: Array, x: float) -> float:
    """``x`` within the event's range; for counts, moved on if need be to take in an integer that R can be."""
    if chain[COUNTS] and event[LINES] < event[LINES + 1]:
        for step in range(20_000):
            cell = np.ceil(x - 0.5) + step
            if cell > event[HIGH] or is_possible(chain, event, cell):
                return min(cell + 0.5 if step else x, event[HIGH])
    return min(x, event[HIGH])


@routine
def log_density_at(store: Store, x: float) -> float:
    point = np.empty(1)
    point[0] = x
    return log_density(store, point)[0]


@routine
def tame(store: Store, chain: Array, event: Array, start: float, end: float) -> float:
    """``end``, or a place nearer to ``start`` if on the way the density soars at L and plunges at R, or the reverse.

    A panel across that would pair the best of both, and its excess would hide the true peak.
    """
    lines = listed(chain, event, LINES)
    while len(lines) and abs(end - start) > 1e-13 * abs(start) + min(chain[COUNTS], 1):
        own = log_density_at(store, end) - log_density_at(store, start)
        if not abs(own) > 40:
            break
        near, far = max(limits(lines, start, False)[0], event[FLOOR]), max(limits(lines, end, False)[0], event[FLOOR])
        # By the slope, since L may pass over a mode on the way.
        other = 1000 * (log_density_at(store, near + (far - near) / 1000) - log_density_at(store, near))
        if not (-np.inf < own * other < 0 and min(abs(own), abs(other)) > 40):
            break
        end = start + (end - start) * max(30 / min(abs(own), abs(other)), 0.01)
    return end


@inlined
def _roughness(terms: Array, interpolated: bool) -> float:
    """The relative error of a panel's sum, or of its partial sums, from its last two Legendre coefficients."""
    even = odd = total = 0.0
    for i in range(NODES):
        even, odd, total = even + LEGENDRE[-2, i] * terms[i], odd + LEGENDRE[-1, i] * terms[i], total + abs(terms[i])
    last = (abs(even) + abs(odd)) / total if total > 0 else 0.0
    return last * max(last, 0.1 if interpolated else 0.0)


@inlined
def _pressure(nodes: Array, p: int, i: int) -> float:
    """The log posterior for each unit of mass. It is about concave in F(R), whatever the density is."""
    return math.log(abs(nodes[p, POSTERIOR, i])) - nodes[p, REACH, i]


@inlined
def _cut(cuts: Array, used: Array, e: int, track: Array, fraction: float) -> None:
    a, b = track[START], track[END]
    if used[e] < cuts.shape[1] and min(fraction, 1 - fraction) * (b - a) > 1e-14 * max(abs(a), abs(b)):
        cuts[e, used[e]] = a + fraction * (b - a)
        used[e] += 1


@hot
def _split(store: Store, tracks: Array, terms: Array, singular: bool, cuts: Array, used: Array, e: int) -> None:
    """Halve the part of a panel that matters, or close in on a bound of the law that one of its tracks meets."""
    peak, first, last, before = 0.0, NODES, -1, used[e]
    for k in range(6 * len(store.theta) if singular else 0):
        track, bound = tracks[k % 3], store.theta[k // 6, UPPER if k // 3 % 2 else LOWER]
        fraction = (bound - track[START]) / (track[END] - track[START])
        for level in range(1, 5 if track[MISMATCH] > 1e-9 and -1e-3 <= fraction <= 1.001 else 0):
            # Unequal, as a jump in the very middle of a panel would hide its error.
            _cut(cuts, used, e, tracks[OWN], fraction + 6.0**-level)
            _cut(cuts, used, e, tracks[OWN], fraction - 0.7 * 6.0**-level)
    for i in range(NODES):
        peak = max(peak, abs(terms[i]) / WEIGHTS[i])
    for i in range(NODES):
        if abs(terms[i]) / WEIGHTS[i] >= 1e-10 * peak:
            first, last = min(first, i), i
    a = (1 + ABSCISSAE[first - 1]) / 2 if first > 3 else 0.0
    b = (1 + ABSCISSAE[last + 1]) / 2 if last < NODES - 4 else 1.0
    for k in range(3 if used[e] == before or b - a < 1 else 0):
        _cut(cuts, used, e, tracks[OWN], a + (b - a) * k / 2)


@hot
def _shortfall(grid: Grid, ladder: Ladder, e: int, upwards: bool) -> float:
    """About how much of the posterior lies beyond one end of an event's panels."""
    tracks, nodes, masses, start, end = grid.tracks, grid.nodes, ladder.masses, grid.first[e], grid.first[e + 1]
    p, i, log = start, 0, 0.0
    for k in range(start * NODES, end * NODES):
        if nodes[k // NODES, POSTERIOR, k % NODES] > nodes[p, POSTERIOR, i]:
            p, i = k // NODES, k % NODES
    for k in range((end - start) * NODES):
        q, j = divmod(end * NODES - 1 - k if upwards else start * NODES + k, NODES)
        # Where the law has next to no mass, the posterior says nothing of what lies further on.
        if nodes[q, REACH, j] > nodes[p, REACH, i] - 100:
            log = _pressure(nodes, q, j) - _pressure(nodes, p, i)
            break
    if upwards and log > -30:
        last = tracks[end - 1]
        beyond = span(masses, int(last[OWN, FIRST]), len(masses) // 2)
        log += min(beyond - span(masses, int(tracks[start, OWN, FIRST]), int(last[OWN, LAST])), 0.0)
        under = span(masses, 0, int(last[ABOVE, LAST]))
        log += min(under - span(masses, 0, int(tracks[p, ABOVE, LAST])), 0.0)
    outermost = nodes[end - 1, POSTERIOR, NODES - 1] if upwards else nodes[start, POSTERIOR, 0]
    return min(max(abs(outermost) * 30, math.exp(log)), 1.0)


@routine
def refine(
    store: Store, chain: Array, events: Array, grid: Grid, ladder: Ladder, cuts: Array, used: Array, tolerance: float
) -> float:
    """Add cuts wherever the estimated error, in nats, is above the tolerance, and return the largest."""
    tracks, nodes, terms, worst = grid.tracks, grid.nodes, np.empty(NODES), 0.0
    for e in range(len(events)):
        event, start, end, count = events[e], grid.first[e], grid.first[e + 1], used[e]
        if event[KIND] == FIXED:
            continue
        power, lowest = int(events[e + 1, POWER]), np.inf
        for k in range(3 * end, 3 * grid.first[e + 2] if power < SMOOTH and event[KIND] > FREE else 0):
            if k % 3 != OWN and tracks[k // 3, k % 3, FORM] > STILL:
                lowest = min(lowest, tracks[k // 3, k % 3, START], tracks[k // 3, k % 3, END])
        # The fractions are less accurate than the mass, and are raised to a power. Counts that are treated as
        # continuous never match it.
        caution = 1e-3 if chain[COUNTS] and not grid.lattice[e] else 10.0
        for p in range(start, end):
            share, mismatch, peak = 0.0, 0.0, -1e300
            for i in range(NODES):
                share, peak = share + abs(nodes[p, POSTERIOR, i]), max(peak, nodes[p, MESSAGE, i])
                mismatch += abs(nodes[p, RELIANCE, i]) * tracks[p, BELOW, MISMATCH]
            mismatch += share * (
                tracks[p, OWN, MISMATCH] + tracks[p, ABOVE, MISMATCH] + event[WHOLE] * tracks[p, BELOW, MISMATCH]
            )
            # Where a link cuts a panel, it integrates an interpolant exactly, and the posterior may be jagged.
            interpolated = lowest < tracks[p, OWN, END]
            for i in range(NODES):
                terms[i] = nodes[p, POSTERIOR, i]
                if interpolated:
                    terms[i] = math.exp(nodes[p, MESSAGE, i] - peak) * (0.8 - nodes[p, FRACTION + OWN, i]) ** power
            mismatch *= caution
            error = share * _roughness(terms, interpolated) + mismatch
            # A steep slope can hide between a panel's end and its first node, but shows against the neighbour.
            for side in range(0 if interpolated or grid.lattice[e] or event[WHOLE] else 2):
                q, own, other = (p + 1, NODES - 1, 0) if side else (p - 1, 0, NODES - 1)
                if start <= q < end and nodes[q, POSTERIOR, other] > tolerance and nodes[p, MESSAGE, own] > -np.inf:
                    hidden = _pressure(nodes, p, own) < _pressure(nodes, q, other) - 4
                    room = math.exp(min(nodes[p, WEIGHT, own] - nodes[q, WEIGHT, other], 0.0))
                    error += nodes[q, POSTERIOR, other] * hidden * room
                    terms[own] += hidden and share == 0
            worst = max(worst, error * min(caution, 1.0))
            if error > tolerance:
                _split(store, tracks[p], nodes[p, POSTERIOR] if share else terms, mismatch > tolerance, cuts, used, e)
        for side in range(0 if event[WHOLE] else 2):
            edge, inner = (cuts[e, count - 1], cuts[e, count - 2]) if side else (cuts[e, 0], cuts[e, 1])
            if edge != event[HIGH if side else LOW]:
                error = _shortfall(grid, ladder, e, side == 1)
                worst = max(worst, error)
                if error > tolerance and used[e] < cuts.shape[1]:
                    further = edge + (edge - inner) * (3 if error > 1e-4 else 1)
                    further = tame(store, chain, event, edge, min(max(further, event[LOW]), event[HIGH]))
                    cuts[e, used[e]] = reach_out(chain, event, further) if side else further
                    used[e] += 1
    return worst
