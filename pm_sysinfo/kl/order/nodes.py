"""The nodes of a chain: panels in each event's R, and the values of F that the links need there.

A panel has three tracks: R itself, and the upper and lower limits of L, which are linear in R across it. On a
track, F is the ladder's at two marks, mixed by a fraction. The fractions integrate the density's interpolant,
scaled to the true mass, so an unresolved panel spoils no other, and the scaling measures its error.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.native import inlined, routine
from pm_sysinfo.core.panels import ABSCISSAE, DISCRETE, NODES, WEIGHTS, Store
from pm_sysinfo.core.quadrature import log_density, pull_density
from pm_sysinfo.kl.order.ladder import Ladder, build_ladder, find, pull_span, span
from pm_sysinfo.kl.order.layout import (
    BAND,
    BREAKS,
    CEILING,
    COUNTS,
    FIXED,
    FLOOR,
    FREE,
    HIGH,
    KIND,
    LINE,
    LINES,
    LOW,
    SLIVERS,
    limits,
    listed,
)

OWN, ABOVE, BELOW = range(3)  # the tracks
# Columns of Grid.tracks. A track runs from START to END, and F is known at the marks FROM and TO.
START, END, FROM, TO, FIRST, LAST, FORM, MASS, MASS_BAR, MISMATCH = range(10)
ABSENT, STILL, EVEN, CURVED = range(4)  # the forms: how F varies between the marks
# Rows of Grid.nodes; the first four have one for each track. SHARE, WEIGHT, MESSAGE and REACH are logs. REACH is
# the mass that a node stands for, of R and of L together, and RELIANCE the result's derivative in the log of L's.
X, SHARE, FRACTION, FRACTION_BAR, WEIGHT, MESSAGE, REACH, RELIANCE, POSTERIOR = 0, 3, 6, 9, 12, 13, 14, 15, 16

LEGENDRE = np.ascontiguousarray(legendre.legvander(ABSCISSAE, NODES - 1).T)  # (degree, node)
# [j, i] is the part of node j's weight that lies before node i.
_BEFORE = np.ascontiguousarray(
    legendre.legval(ABSCISSAE, legendre.legint(LEGENDRE * (np.arange(NODES)[:, None] + 0.5), lbnd=-1))
)
_HALVES = WEIGHTS / 2
_LEAST = 1e-14  # of a fraction: where a track is unresolved, no node may lose all the mass on one side
_LOG_HALVES = np.log(_HALVES)


class Grid(NamedTuple):
    first: Array  # (events + 1,) where each event's panels start
    lattice: Array  # (events,) whether the panels follow the integers
    tracks: Array  # (panels, 3, 10)
    nodes: Array  # (panels, 17, 16)


@routine
def is_possible(chain: Array, event: Array, r: float) -> bool:
    """Whether some integer L goes with the integer R."""
    below, above = limits(listed(chain, event, LINES), r, True)
    return max(below, event[FLOOR]) < min(above, event[CEILING], r + 0.5)


@routine
def _panel_ends(chain: Array, event: Array, cuts: Array, lattice: bool, ends: Array) -> int:
    """Count the panels between the cuts and the integers, or else the kinks, and write as many as ``ends`` holds."""
    breaks, count, k = listed(chain, event, BREAKS), 0, 0
    for c in range(len(cuts) - 1):
        a = cuts[c]
        while a < cuts[c + 1]:
            while breaks[k] <= a:
                k += 1
            b = min(cuts[c + 1], np.floor(a + 0.5) + 0.5 if lattice else breaks[k])
            if not lattice or is_possible(chain, event, np.floor(a + 0.5)):
                if count < len(ends):
                    ends[count, OWN, START], ends[count, OWN, END] = a, b
                count += 1
            a = b
    return count


@inlined
def _snapped(x: float, tolerance: float, event: Array, slivers: Array) -> float:
    """``x`` within L's range, and exactly on a wall if rounding alone keeps it off: the law may be singular there."""
    for wall in slivers:
        x = wall if abs(x - wall) < tolerance else x
    return event[FLOOR] if x < event[FLOOR] + tolerance else min(x, event[CEILING])


@routine
def _trace(chain: Array, event: Array, lattice: bool, tracks: Array) -> None:
    """Given the ends of a panel in R, set its tracks and their marks."""
    lines, slivers, kind = listed(chain, event, LINES), listed(chain, chain, SLIVERS), event[KIND]
    cell = np.floor(tracks[OWN, START] + 0.5)
    for side in range(2):
        r = tracks[OWN, side]
        below, above = limits(lines, cell if lattice else r, lattice)
        tolerance = 1e-15 * (1 + lines[0]) * (abs(r) + abs(lines[2])) if len(lines) else 0.0
        tracks[ABOVE, side] = min(_snapped(above, tolerance, event, slivers), r)
        tracks[BELOW, side] = min(_snapped(below, tolerance, event, slivers), tracks[ABOVE, side])
    for t in range(3):
        a, b = tracks[t, START], tracks[t, END]
        form, middle = STILL if a == b else CURVED, (a + b) / 2
        if form == CURVED and (kind == FREE or lattice):
            form, a, b = (EVEN, cell - 0.5, cell + 0.5) if lattice else (EVEN, event[LOW], event[HIGH])
        for k in range(0, len(slivers) if kind > FREE else 0, 2):
            if slivers[k] <= min(a, b) and max(a, b) <= slivers[k + 1] and slivers[k] < middle:
                form, a, b = EVEN, slivers[k], slivers[k + 1]
        if t == BELOW and kind != BAND:
            form, a, b = ABSENT, tracks[ABOVE, FROM], tracks[ABOVE, TO]
        tracks[t, FORM], tracks[t, FROM], tracks[t, TO] = form, min(a, b), max(a, b)
        tracks[t, MASS_BAR] = tracks[t, MISMATCH] = 0.0


@routine
def _smooth_density(store: Store, x: Array, bars: Array, backward: bool) -> Array:
    """`log_density`, or its pull. For counts it is linear between integers, since steps would swamp a thin band."""
    if not store.families[0, DISCRETE]:
        if backward:
            pull_density(store, x, bars)
        return bars if backward else log_density(store, x)
    points, weights, mixed = np.empty(2 * NODES), np.empty(2 * NODES), np.zeros(NODES)
    for k in range(2 * NODES):
        points[k] = np.floor(x[k // 2]) + k % 2
    logs = log_density(store, points)
    for k in range(2 * NODES):
        weight = 1.0 if logs[k ^ 1] == -np.inf else 1 - abs(x[k // 2] - points[k])
        weights[k] = weight * bars[k // 2]
        mixed[k // 2] += weight * logs[k] if logs[k] > -np.inf else 0.0 if logs[k ^ 1] > -np.inf else -np.inf
    if backward:
        pull_density(store, points, weights)
    return mixed


@routine
def _fill(store: Store, track: Array, nodes: Array, t: int) -> None:
    """A track's positions, their log shares of the mass between its marks, and their fractions."""
    start, form = track[START], track[FORM]
    length, width = track[END] - start if form > STILL else 0.0, track[TO] - track[FROM]
    offset, ratio = ((start - track[FROM]) / width, length / width) if form > STILL else (0.0, 0.0)
    log_ratio = math.log(abs(ratio)) if form == EVEN else 0.0
    for i in range(NODES):
        along = (1 + ABSCISSAE[i]) / 2
        nodes[X + t, i], nodes[FRACTION + t, i] = start + length * along, offset + ratio * along
        nodes[SHARE + t, i] = _LOG_HALVES[i] + log_ratio
    if form != CURVED:
        return
    logs, peak, total = _smooth_density(store, nodes[X + t], nodes[X + t], False), -np.inf, 0.0
    for i in range(NODES):
        peak = max(peak, logs[i])
    if peak == -np.inf:
        track[FORM], track[MISMATCH] = EVEN, track[MASS] > peak
        return
    for i in range(NODES):
        nodes[FRACTION + t, i] = 0.0
    for j in range(NODES):
        share = _HALVES[j] * math.exp(logs[j] - peak)
        total += share
        for i in range(NODES):
            nodes[FRACTION + t, i] += share * _BEFORE[j, i]
    log_total = math.log(total)
    for i in range(NODES):
        nodes[SHARE + t, i] += (logs[i] - peak) - log_total
        fraction = min(max(nodes[FRACTION + t, i] / total, _LEAST), 1 - _LEAST)
        nodes[FRACTION + t, i] = fraction if length > 0 else 1 - fraction
    track[MISMATCH] = min(abs(peak + log_total + math.log(abs(length)) - track[MASS]), 1.0)


@routine
def lay_grid(store: Store, whole: Array, chain: Array, events: Array, cuts: Array, used: Array) -> tuple[Grid, Ladder]:
    """The nodes for the first ``used`` of each event's ``cuts``, weighted by the law."""
    first, lattice = np.zeros(len(events) + 1, np.int64), np.zeros(len(events), np.int64)
    tracks = np.empty((0, 3, 10))
    for e in range(len(events)):
        event, own, count = events[e], cuts[e, : used[e]], 1
        if event[KIND] != FIXED:
            if chain[COUNTS] and event[KIND] != FREE and own[-1] - own[0] < 100 * chain[COUNTS]:
                lattice[e] = _panel_ends(chain, event, own, True, tracks) < chain[COUNTS] + len(own)
            count = _panel_ends(chain, event, own, lattice[e] != 0, tracks)
        first[e + 1] = first[e] + count
    tracks, nodes, places = (
        np.empty((first[-1], 3, 10)),
        np.zeros((first[-1], POSTERIOR + 1, NODES)),
        np.empty(6 * first[-1]),
    )
    for e in range(len(events)):
        tracks[first[e], OWN, START] = tracks[first[e], OWN, END] = events[e, LOW]
        _panel_ends(chain, events[e], cuts[e, : used[e]], lattice[e] != 0, tracks[first[e] :])
        for p in range(first[e], first[e + 1]):
            _trace(chain, events[e], lattice[e] != 0, tracks[p])
            for k in range(6):
                places[6 * p + k] = tracks[p, k // 2, FROM + k % 2]
    ladder = build_ladder(store, whole, places)
    for e in range(len(events)):
        for p in range(first[e], first[e + 1]):
            for t in range(3):
                track = tracks[p, t]
                a, b = find(ladder.marks, track[FROM]), find(ladder.marks, track[TO])
                track[FIRST], track[LAST], track[MASS] = a, b, span(ladder.masses, a, b)
                _fill(store, track, nodes[p], t)
            length = abs(tracks[p, ABOVE, END] - tracks[p, ABOVE, START])
            density = tracks[p, ABOVE, MASS] - math.log(length) if events[e, KIND] == LINE and length else -np.inf
            for i in range(NODES):
                weight = tracks[p, OWN, MASS] + nodes[p, SHARE + OWN, i]
                if events[e, KIND] == LINE:
                    weight += density + nodes[p, SHARE + ABOVE, i] - _LOG_HALVES[i]
                weight = weight if events[e, KIND] != FIXED else -np.inf if i else 0.0
                nodes[p, WEIGHT, i] = nodes[p, MESSAGE, i] = weight
    return Grid(first, lattice, tracks, nodes), ladder


@routine
def pull_grid(store: Store, events: Array, grid: Grid, ladder: Ladder) -> None:
    """Pass the derivatives in the weights and fractions on to the densities, and to the ladder's bars."""
    tracks, nodes, bars, shares = grid.tracks, grid.nodes, np.empty(NODES), np.empty(NODES)
    for e in range(len(events)):
        for p in range(grid.first[e], grid.first[e + 1] if events[e, KIND] != FIXED else 0):
            for t in range(3):
                weighs, track, total = t == OWN or (t == ABOVE and events[e, KIND] == LINE), tracks[p, t], 0.0
                for j in range(NODES):
                    bars[j] = nodes[p, POSTERIOR, j] if weighs else 0.0
                    track[MASS_BAR] += bars[j]
                pull_span(ladder, int(track[FIRST]), int(track[LAST]), track[MASS], track[MASS_BAR])
                if track[FORM] != CURVED:
                    continue
                for i in range(NODES):
                    nodes[p, FRACTION_BAR + t, i] *= (
                        abs(nodes[p, FRACTION + t, i] - 0.5) < 0.5 - 2 * _LEAST
                    )  # unless it was clipped
                for j in range(NODES):
                    shares[j], inner = math.exp(nodes[p, SHARE + t, j]), 0.0
                    for i in range(NODES):
                        inner += _BEFORE[j, i] * nodes[p, FRACTION_BAR + t, i]
                    bars[j] += shares[j] * (inner if track[END] > track[START] else -inner)
                    total += bars[j]
                for j in range(NODES):
                    bars[j] -= shares[j] * total
                _smooth_density(store, nodes[p, X + t], bars, True)
