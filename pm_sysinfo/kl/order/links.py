"""The step from one event's nodes to the next one's, and its adjoint.

With messages w at the earlier nodes u, the message at a later node is its weight times A(above) − A(below),
where A(c) = Σ w (F(c) − u)₊^m. At small m that kink is real, so the sum stops exactly at c, by integrating the
interpolant of the panel that c cuts.
"""

import math

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.native import inlined, routine, vectorised
from pm_sysinfo.core.panels import NODES
from pm_sysinfo.kl.order.ladder import Ladder, find, span
from pm_sysinfo.kl.order.layout import KNEE, POWER, SMOOTH
from pm_sysinfo.kl.order.nodes import (
    ABOVE,
    ABSENT,
    BELOW,
    END,
    FIRST,
    FORM,
    FRACTION,
    FRACTION_BAR,
    LAST,
    LEGENDRE,
    MESSAGE,
    OWN,
    POSTERIOR,
    START,
    STILL,
    TOTAL,
    UNCUT,
    WEIGHT,
    Grid,
    X,
)

# Rows of the work space, over the earlier nodes. A term of A is SLOPE × GAP, and its derivative m × SLOPE.
_U, _SCALED, _BASE, _POSTERIOR, _U_BAR, _GAP, _SLOPE = 0, 1, 2, 3, 4, 5, 6


@vectorised
def _smooth_terms(work: Array, u: float, power: int, top: float, least: float) -> float:
    """Terms relative to ``top``^m, or to the largest if that is 0. _SCALED is w^(1/m), so squaring replaces exp."""
    count = work.shape[1]
    for j in range(count):
        work[_GAP, j] = max(u - work[_U, j], 0.0)
        work[_BASE, j] = work[_GAP, j] * work[_SCALED, j]
    if top == 0:
        top = 1e-300
        for j in range(count):
            top = max(top, work[_BASE, j])
    inverse, bit = 1 / top, 1
    for j in range(count):
        base = work[_BASE, j] * inverse
        work[_BASE, j] = work[_SLOPE, j] = base if base > least else 0.0
    while 2 * bit < power:
        bit *= 2
    while bit > 1:
        bit //= 2
        if (power - 1) & bit:
            for j in range(count):
                work[_SLOPE, j] *= work[_SLOPE, j] * work[_BASE, j]
        else:
            for j in range(count):
                work[_SLOPE, j] *= work[_SLOPE, j]
    for j in range(count):
        work[_SLOPE, j] *= work[_SCALED, j] * inverse
    return top


@vectorised
def _kinked_terms(work: Array, u: float, power: int, x: float, tracks: Array, factors: Array) -> None:
    """Terms of the sum up to ``x``. _SCALED times a factor for each panel is w."""
    for p in range(len(tracks)):
        start, end, k = tracks[p, OWN, START], tracks[p, OWN, END], p * NODES
        t = 1.0 if x >= end else -1.0 if x <= start else 2 * (x - start) / (end - start) - 1
        slope = work[_SLOPE, k : k + NODES]
        for j in range(NODES):
            slope[j] = (1 + t) / 2
        before, value = 1.0, t
        for degree in range(1, NODES if abs(t) < 1 else 0):
            after = ((2 * degree + 1) * t * value - degree * before) * (1 / (degree + 1))
            for j in range(NODES):
                slope[j] += LEGENDRE[degree, j] * (after - before) / 2
            before, value = value, after
        for j in range(NODES):
            slope[j] *= factors[p]
    for j in range(work.shape[1]):
        work[_GAP, j] = u - work[_U, j] if power else 1.0
        work[_SLOPE, j] *= work[_SCALED, j]
    for _ in range(power - 1):
        for j in range(work.shape[1]):
            work[_SLOPE, j] *= work[_GAP, j]


@vectorised
def _total(work: Array) -> float:
    total = 0.0
    for j in range(work.shape[1]):
        total += work[_SLOPE, j] * work[_GAP, j]
    return total


@vectorised
def _pull_terms(work: Array, bar: float, power: int) -> float:
    """Add ``bar`` times A's derivatives in the earlier nodes, and return the one in F(c)."""
    total = 0.0
    for j in range(work.shape[1]):
        slope = bar * work[_SLOPE, j]
        work[_POSTERIOR, j] += slope * work[_GAP, j]
        work[_U_BAR, j] -= power * slope
        total += slope
    return power * total


@inlined
def _level(tracks: Array, nodes: Array, levels: Array, p: int, t: int, i: int) -> float:
    fraction = nodes[p, FRACTION + t, i]
    return (1 - fraction) * levels[0, int(tracks[p, t, FIRST])] + fraction * levels[0, int(tracks[p, t, LAST])]


@inlined
def _pull_level(tracks: Array, nodes: Array, levels: Array, p: int, t: int, i: int, bar: float) -> None:
    a, b, fraction = int(tracks[p, t, FIRST]), int(tracks[p, t, LAST]), nodes[p, FRACTION + t, i]
    nodes[p, FRACTION_BAR + t, i] += bar * (levels[0, b] - levels[0, a])
    levels[1, a] += bar * (1 - fraction)
    levels[1, b] += bar * fraction


@routine
def link(events: Array, e: int, grid: Grid, ladder: Ladder, levels: Array, backward: bool) -> None:
    """Set event ``e``'s messages; or if ``backward``, the earlier event's posterior and this link's bars.

    ``levels`` is (2, marks): room for F, less its value at a pivot and relative to the mass in reach, and its bar.
    """
    tracks, nodes, masses, power = grid.tracks, grid.nodes, ladder.masses, int(events[e, POWER])
    start, middle, end = grid.first[e - 1], grid.first[e], grid.first[e + 1]
    low, high, peak = len(masses), 0, -1e300
    for p in range(start, end):
        for k in range(2 if p >= middle else 0, 6 if p >= middle else 2):
            mark = int(tracks[p, k // 2, FIRST + k % 2])
            low, high = min(low, mark), max(high, mark)
    pivot, unit = min(max(find(ladder.marks, events[e - 1, KNEE]), low), high), max(span(masses, low, high), -1e200)
    levels[0, pivot] = levels[1, pivot] = 0.0
    for c in range(pivot, high):
        levels[0, c + 1], levels[1, c + 1] = levels[0, c] + math.exp(masses[c] - unit), 0.0
    for c in range(pivot - 1, low - 1, -1):
        levels[0, c], levels[1, c] = levels[0, c + 1] - math.exp(masses[c] - unit), 0.0

    count, smooth, earlier = middle - start, power >= SMOOTH, tracks[start:middle]
    work, peaks, factors = np.zeros((_SLOPE + 1, count * NODES)), np.empty(count), np.empty(count)
    for p in range(count):
        peaks[p] = -1e300
        for j in range(NODES):
            peaks[p] = max(peaks[p], nodes[start + p, MESSAGE, j])
        peak = max(peak, peaks[p])
    for k in range(count * NODES):
        p, j = k // NODES, k % NODES
        log = nodes[start + p, MESSAGE, j]
        work[_U, k] = _level(tracks, nodes, levels, start + p, OWN, j)
        work[_SCALED, k] = math.exp((log - peak) / power if smooth else log - peaks[p]) if log > -np.inf else 0.0

    least = math.exp(-600 / max(power, 1))  # A smaller base has a power too small to count.
    for p in range(middle, end):
        # Where the limits of L stand still, the panel's nodes share one sum.
        run = NODES if max(tracks[p, ABOVE, FORM], tracks[p, BELOW, FORM]) <= STILL else 1
        cut = tracks[p, BELOW, FORM] != ABSENT
        for i in range(0, NODES, run):
            bar, top, scale, upper, total = 0.0, 0.0, -1e300, 0.0, 0.0
            for k in range(i, i + run):
                bar += nodes[p, POSTERIOR, k]
            if backward and abs(bar) < 1e-200:
                continue
            if not smooth:
                # Only the panels that count may set the scale. At m = 0 those below L's range cancel.
                above, below = nodes[p, X + ABOVE, i], nodes[p, X + BELOW, i] if cut and not power else -np.inf
                for q in range(count):
                    a, b = earlier[q, OWN, START], earlier[q, OWN, END]
                    factors[q] = peaks[q] if a == b or (a < above and below < b) else -np.inf
                    scale = max(scale, factors[q])
                for q in range(count):
                    factors[q] = 1.0 if factors[q] == scale else math.exp(factors[q] - scale)
            for t in range(ABOVE, BELOW + cut):
                u = _level(tracks, nodes, levels, p, t, i)
                if smooth:
                    top = _smooth_terms(work, u, power, top, least)
                else:
                    _kinked_terms(work, u, power, nodes[p, X + t, i], earlier, factors)
                if backward:
                    signed = (bar if t == ABOVE else -bar) / nodes[p, TOTAL, i]
                    _pull_level(tracks, nodes, levels, p, t, i, _pull_terms(work, signed, power))
                elif t == ABOVE:
                    upper = total = _total(work)
                else:
                    total -= _total(work)
            if not backward:
                # An unresolved interpolant can be negative. Its size then still shows where to refine.
                scale = (peak + power * math.log(top) if smooth else scale) + power * unit
                log = scale + math.log(abs(total)) if scale > -1e199 else -np.inf
                for k in range(i, i + run):
                    nodes[p, MESSAGE, k] = nodes[p, WEIGHT, k] + log
                    nodes[p, TOTAL, k], nodes[p, UNCUT, k] = total, upper
    if not backward:
        return
    for k in range(count * NODES):
        nodes[start + k // NODES, POSTERIOR, k % NODES] = work[_POSTERIOR, k]
        _pull_level(tracks, nodes, levels, start + k // NODES, OWN, k % NODES, work[_U_BAR, k])
    for c in range(high - 1, pivot - 1, -1):
        ladder.bars[c] += levels[1, c + 1] * math.exp(masses[c] - unit)
        levels[1, c] += levels[1, c + 1]
    for c in range(low, pivot):
        ladder.bars[c] -= levels[1, c] * math.exp(masses[c] - unit)
        levels[1, c + 1] += levels[1, c]
