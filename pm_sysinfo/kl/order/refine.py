"""Judge a grid by the posterior of its nodes, and add cuts where it is too coarse or too short."""

import math

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.native import inlined, routine
from pm_sysinfo.core.panels import ABSCISSAE, LOWER, NODES, UPPER, WEIGHTS, Store
from pm_sysinfo.kl.order.ladder import Ladder, span
from pm_sysinfo.kl.order.layout import COUNTS, FIXED, FREE, HIGH, KIND, LINES, LOW, POWER, SMOOTH, WHOLE
from pm_sysinfo.kl.order.nodes import (
    ABOVE,
    BELOW,
    END,
    FIRST,
    LAST,
    LEGENDRE,
    MESSAGE,
    MISMATCH,
    OWN,
    POSTERIOR,
    START,
    TOTAL,
    UNCUT,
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


@inlined
def _roughness(terms: Array, interpolated: bool) -> float:
    """The relative error of a panel's sum, or of its partial sums, from how its Legendre coefficients fall."""
    early = late = total = 0.0
    for degree in range(NODES - 4, NODES):
        coefficient = 0.0
        for i in range(NODES):
            coefficient += LEGENDRE[degree, i] * terms[i]
        early, late = (early + abs(coefficient), late) if degree < NODES - 2 else (early, late + abs(coefficient))
    for i in range(NODES):
        total += abs(terms[i])
    if late == 0:
        return 0.0
    fall = min(late / early, 1.0)
    return late / total * (fall if interpolated else 5 * fall**7)


@inlined
def _pressure(nodes: Array, p: int, i: int) -> float:
    """The log posterior for each unit of F(R), were L free below. It is log-concave, whatever the density is."""
    if nodes[p, POSTERIOR, i] == 0:
        return -np.inf
    return math.log(abs(nodes[p, POSTERIOR, i] * nodes[p, UNCUT, i] / nodes[p, TOTAL, i])) - nodes[p, WEIGHT, i]


@inlined
def _cut(cuts: Array, used: Array, e: int, track: Array, fraction: float) -> None:
    a, b = track[START], track[END]
    if used[e] < cuts.shape[1] and min(fraction, 1 - fraction) * (b - a) > 1e-14 * max(abs(a), abs(b)):
        cuts[e, used[e]] = a + fraction * (b - a)
        used[e] += 1


@routine
def _split(store: Store, tracks: Array, terms: Array, singular: bool, cuts: Array, used: Array, e: int) -> None:
    """Halve the part of a panel that matters, or close in on a bound of the law that one of its tracks meets."""
    peak, first, last, before = 0.0, NODES, -1, used[e]
    for k in range(6 * len(store.theta) if singular else 0):
        track, bound = tracks[k % 3], store.theta[k // 6, UPPER if k // 3 % 2 else LOWER]
        fraction = (bound - track[START]) / (track[END] - track[START])
        for level in range(1, 5 if track[MISMATCH] > 1e-9 and 0 <= fraction <= 1 else 0):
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


@routine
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
        if nodes[q, WEIGHT, j] > nodes[p, WEIGHT, i] - 400 and (nodes[q, TOTAL, j] != 0 or nodes[q, UNCUT, j] == 0):
            log = _pressure(nodes, q, j) - _pressure(nodes, p, i)
            break
    if upwards and log > -30:
        last = tracks[end - 1]
        beyond = span(masses, int(last[OWN, FIRST]), len(masses))
        log += min(beyond - span(masses, int(tracks[start, OWN, FIRST]), int(last[OWN, LAST])), 0.0)
        under = span(masses, 0, int(max(last[ABOVE, FIRST], last[ABOVE, LAST])))
        log += min(under - span(masses, 0, int(max(tracks[p, ABOVE, FIRST], tracks[p, ABOVE, LAST]))), 0.0)
    return min(math.exp(log), 1.0)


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
        # A kinked link integrates the message's interpolant exactly, so only the message need be resolved.
        interpolated = events[e + 1, POWER] < SMOOTH and events[e + 1, KIND] > FREE and event[KIND] > FREE
        rough = 1e-4 if chain[COUNTS] and event[KIND] != FREE and not grid.lattice[e] else 1.0
        for p in range(start, end):
            share, mismatch, peak = 0.0, 0.0, -1e300
            for i in range(NODES):
                part, peak = abs(nodes[p, POSTERIOR, i]), max(peak, nodes[p, MESSAGE, i])
                if part > 0:
                    below = min(abs(nodes[p, UNCUT, i] / nodes[p, TOTAL, i] - 1), 1.0) * tracks[p, BELOW, MISMATCH]
                    share += part
                    mismatch += part * (tracks[p, OWN, MISMATCH] + tracks[p, ABOVE, MISMATCH] + below)
            for i in range(NODES):
                terms[i] = math.exp(nodes[p, MESSAGE, i] - peak) if interpolated else nodes[p, POSTERIOR, i]
            error = share * _roughness(terms, interpolated) + mismatch
            # A steep slope can hide between a panel's end and its first node, but shows against the neighbour.
            for side in range(0 if interpolated or grid.lattice[e] else 2):
                q, own, other = (p + 1, NODES - 1, 0) if side else (p - 1, 0, NODES - 1)
                if start <= q < end and nodes[q, POSTERIOR, other] > tolerance and nodes[p, MESSAGE, own] > -np.inf:
                    hidden = _pressure(nodes, p, own) < _pressure(nodes, q, other) - 4
                    error += nodes[q, POSTERIOR, other] * hidden
                    terms[own] += hidden and share == 0
            worst = max(worst, rough * error)
            if rough * error > tolerance:
                _split(store, tracks[p], nodes[p, POSTERIOR] if share else terms, mismatch > tolerance, cuts, used, e)
        for side in range(0 if event[WHOLE] else 2):
            edge, inner = (cuts[e, count - 1], cuts[e, count - 2]) if side else (cuts[e, 0], cuts[e, 1])
            if edge != event[HIGH if side else LOW]:
                error = _shortfall(grid, ladder, e, side == 1)
                worst, further = max(worst, error), edge + 3 * (edge - inner)
                if error > tolerance and used[e] < cuts.shape[1]:
                    cuts[e, used[e]] = reach_out(chain, event, further) if side else max(further, event[LOW])
                    used[e] += 1
    return worst
