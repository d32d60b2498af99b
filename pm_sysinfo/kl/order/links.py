"""The step from one event's nodes to the next one's, and its adjoint.

With messages w at the earlier nodes, the message at a later node is its weight times Σ w (x₊^m − y₊^m). Here the
gap x is the mass from the earlier node to L's upper limit, and y is x less the band, the mass between L's limits.
In a tail either can be far below rounding of the other, so each pair of panels has its own unit of mass, and the
difference is taken as band × (x^m − y^m) / (x − y). At small m the kinks are real: the sum then stops exactly at
the limits, by integrating the interpolant of the panel that they cut.
"""

import math

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.native import hot, inlined, routine, vectorised
from pm_sysinfo.core.panels import NODES
from pm_sysinfo.kl.order.ladder import Ladder, pull_span, span
from pm_sysinfo.kl.order.layout import SMOOTH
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
    MASS,
    MASS_BAR,
    MESSAGE,
    OWN,
    POSTERIOR,
    REACH,
    RELIANCE,
    START,
    STILL,
    WEIGHT,
    Grid,
    X,
)

# A bridge gives the mass between points on two tracks, as exp(_UNIT) × (_RISE f_upper + _OFFSET + _FALL (1 − f_lower)).
_UNIT, _RISE, _OFFSET, _FALL, _LOG_OFFSET = range(5)
# Rows of the work space, over the earlier nodes. For a later panel, x is _CLIMB × fraction + _BASE, and the band
# is _DROP × its own unit. Terms are multiplied by _BOOST and _SCALED divided by it, so that neither underflows.
_ROOT, _SCALED, _CLIMB, _BASE, _DROP, _LIFTED_DROP, _BOOST = range(7)
_UNDER_ABOVE, _UNDER_BELOW, _X, _Y, _X_POWER, _Y_POWER, _RATIO, _BAND, _FACTOR = range(7, 16)
_TERM, _IN_GAP, _IN_BAND, _POSTERIOR, _BASE_BAR, _CLIMB_BAR = range(16, 22)


@hot
def _bridge(masses: Array, lower: Array, upper: Array, bridge: Array) -> None:
    a, b = int(lower[LAST]), int(upper[FIRST])
    between = span(masses, min(a, b), max(a, b))
    unit = max(lower[MASS], upper[MASS], between, -1e200)
    bridge[_UNIT], bridge[_LOG_OFFSET], bridge[_OFFSET] = unit, between, math.copysign(math.exp(between - unit), b - a)
    bridge[_RISE], bridge[_FALL] = math.exp(upper[MASS] - unit), math.exp(lower[MASS] - unit)


@hot
def _pull_bridge(
    ladder: Ladder, bridge: Array, lower: Array, upper: Array, fractions: Array, rise: float, bars: Array
) -> None:
    """``bars`` is the derivative in the mass from each lower node, ``rise`` that in _RISE, and ``fractions`` theirs."""
    total = 0.0
    for j in range(NODES):
        total += bars[j]
        lower[MASS_BAR] += bars[j] * (1 - fractions[0, j]) * bridge[_FALL]
        fractions[FRACTION_BAR - FRACTION, j] -= bars[j] * bridge[_FALL]
    upper[MASS_BAR] += rise * bridge[_RISE]
    a, b = int(lower[LAST]), int(upper[FIRST])
    pull_span(ladder, min(a, b), max(a, b), bridge[_LOG_OFFSET], total * bridge[_OFFSET])


@vectorised
def _parts_under(x: float, tracks: Array, parts: Array) -> None:
    """The part of each node's weight that lies under ``x``."""
    for p in range(len(tracks)):
        start, end, own = tracks[p, OWN, START], tracks[p, OWN, END], parts[p * NODES :]
        t = 1.0 if x >= end else -1.0 if x <= start else 2 * (x - start) / (end - start) - 1
        for j in range(NODES):
            own[j] = (1 + t) / 2
        before, value = 1.0, t
        for degree in range(1, NODES if abs(t) < 1 else 0):
            after = ((2 * degree + 1) * t * value - degree * before) * (1 / (degree + 1))
            for j in range(NODES):
                own[j] += LEGENDRE[degree, j] * (after - before) / 2
            before, value = value, after


@vectorised
def _terms(work: Array, fraction: float, band: float, power: int, least: float) -> tuple[float, float]:
    """One later node's terms and their derivatives over m, in units of top^m. Returns their sum and top.

    If the link is smooth, _SCALED is w^(1/m) and goes inside the power, so that squaring stands in for log and exp.
    """
    count, top, total, bit = work.shape[1], 1.0, 0.0, 1
    for j in range(count):
        x = work[_CLIMB, j] * fraction + work[_BASE, j]
        work[_X, j], work[_Y, j], work[_BAND, j] = x, x - band * work[_DROP, j], band * work[_LIFTED_DROP, j]
        work[_FACTOR, j] = work[_SCALED, j]
    if power >= SMOOTH:
        top = 1e-150
        for j in range(count):
            top = max(top, work[_X, j] * work[_SCALED, j])
        for j in range(count):
            factor = work[_SCALED, j] / top
            x, y = work[_X, j] * factor, work[_Y, j] * factor
            within = work[_BAND, j] if y > least * least else work[_X, j] * work[_BOOST, j]
            work[_BAND, j], work[_FACTOR, j] = within if x > least else 0.0, factor
            work[_X, j], work[_Y, j] = x if x > least else 0.0, y if y > least * least else 0.0
    # The powers m − 1, by their binary digits, and the ratio (x^k − y^k) / (x − y) with them.
    for j in range(count):
        work[_X_POWER, j], work[_Y_POWER, j] = (work[_X, j], work[_Y, j]) if power > 1 else (1.0, 1.0)
        work[_RATIO, j] = power > 1
    while 2 * bit < power:
        bit *= 2
    while bit > 1:
        bit //= 2
        odd = (power - 1) & bit != 0
        for j in range(count):
            x, y = work[_X_POWER, j], work[_Y_POWER, j]
            x, y, ratio = x * x, y * y, work[_RATIO, j] * (x + y)
            work[_RATIO, j] = ratio * work[_X, j] + y if odd else ratio
            work[_X_POWER, j], work[_Y_POWER, j] = (x * work[_X, j], y * work[_Y, j]) if odd else (x, y)
    if power >= SMOOTH:
        for j in range(count):
            factor, within = work[_FACTOR, j], work[_BAND, j] * work[_FACTOR, j]
            work[_TERM, j] = within * (work[_RATIO, j] * work[_X, j] + work[_Y_POWER, j])
            work[_IN_GAP, j] = within * work[_RATIO, j] * factor
            work[_IN_BAND, j] = work[_Y_POWER, j] * factor * work[_LIFTED_DROP, j]
    else:
        for j in range(count):
            both = work[_UNDER_BELOW, j] * work[_FACTOR, j] if power else 0.0
            only = (work[_UNDER_ABOVE, j] - work[_UNDER_BELOW, j]) * work[_BOOST, j] * work[_FACTOR, j]
            slope = both * work[_BAND, j] * work[_RATIO, j] + only * work[_X_POWER, j]
            work[_TERM, j] = slope * work[_X, j] + both * work[_BAND, j] * work[_Y_POWER, j] if power else only
            work[_IN_GAP, j], work[_IN_BAND, j] = slope, both * work[_Y_POWER, j] * work[_LIFTED_DROP, j]
    for j in range(count):
        total += work[_TERM, j]
    return total, top


@vectorised
def _pull_terms(work: Array, bar: float, fraction: float, power: int) -> tuple[float, float]:
    """Add ``bar`` times the sum's derivatives in the earlier nodes, and return those in the fraction and the band."""
    in_fraction = in_band = 0.0
    for j in range(work.shape[1]):
        in_gap = bar * power * work[_IN_GAP, j]
        work[_POSTERIOR, j] += bar * work[_TERM, j]
        work[_BASE_BAR, j] += in_gap
        work[_CLIMB_BAR, j] += in_gap * fraction
        in_fraction += in_gap * work[_CLIMB, j]
        in_band += work[_IN_BAND, j]
    return in_fraction, bar * power * in_band


@hot
def _face(own: Array, tracks: Array, nodes: Array, masses: Array, power: int, bridges: Array, work: Array) -> float:
    """Set the work space for one later panel, whose tracks are ``own``, and return the log of its scale."""
    banded, scale, logs = own[BELOW, FORM] != ABSENT, -1e300, work[_TERM]
    highest = max(own[ABOVE, START], own[ABOVE, END])
    lowest = min(own[BELOW, START], own[BELOW, END]) if banded and power == 0 else -np.inf
    _bridge(masses, own[BELOW], own[ABOVE], bridges[-1])
    for q in range(len(tracks)):
        _bridge(masses, tracks[q, OWN], own[ABOVE], bridges[q])
        drop = bridges[-1, _UNIT] - bridges[q, _UNIT] if banded and power else 30.0
        a, b = tracks[q, OWN, START], tracks[q, OWN, END]
        # Only the panels that count may set the scale. At m = 0, those below L's range do not.
        logs[q] = _peak(nodes[q]) + power * bridges[q, _UNIT] + min(drop, 0.0)
        # A smooth link may join free events, whose positions mean nothing, so it goes by the marks.
        under = tracks[q, OWN, FIRST] < own[ABOVE, LAST] if power >= SMOOTH else a < highest and lowest < b
        logs[q] = logs[q] if under or a == b else -np.inf
        scale, small = max(scale, logs[q]), math.exp(min(drop, 30.0))
        for j in range(NODES):
            k = q * NODES + j
            work[_CLIMB, k] = bridges[q, _RISE]
            work[_BASE, k] = bridges[q, _OFFSET] + bridges[q, _FALL] * (1 - nodes[q, FRACTION + OWN, j])
            work[_DROP, k], work[_LIFTED_DROP, k], work[_BOOST, k] = (
                small,
                max(small, 1.0),
                1 / min(max(small, 1e-200), 1.0),
            )
            work[_BASE_BAR, k] = work[_CLIMB_BAR, k] = work[_UNDER_BELOW, k] = 0.0
    for q in range(len(tracks)):
        factor = math.exp((logs[q] - scale) / (power if power >= SMOOTH else 1))
        for k in range(q * NODES, (q + 1) * NODES):
            work[_SCALED, k] = work[_ROOT, k] * factor
    return scale


@inlined
def _peak(nodes: Array) -> float:
    peak = -1e300
    for j in range(NODES):
        peak = max(peak, nodes[MESSAGE, j])
    return peak


@routine
def link(grid: Grid, ladder: Ladder, e: int, power: int, backward: bool) -> None:
    """Set event ``e``'s messages; or if ``backward``, the earlier event's posterior and this link's bars."""
    start, middle, end = grid.first[e - 1], grid.first[e], grid.first[e + 1]
    tracks, nodes, count = grid.tracks[start:middle], grid.nodes[start:middle], middle - start
    work, bridges, band_bars = np.zeros((_CLIMB_BAR + 1, count * NODES)), np.empty((count + 1, 5)), np.empty(NODES)
    for q in range(count):
        peak = _peak(nodes[q])
        for j in range(NODES):
            work[_ROOT, q * NODES + j] = math.exp((nodes[q, MESSAGE, j] - peak) / (power if power >= SMOOTH else 1))
    least = math.exp(-250 / max(power, 1))  # A smaller base has a power too small to count.
    for p in range(middle, end):
        own, rows, across, rise = grid.tracks[p], grid.nodes[p], bridges[-1], 0.0
        scale, banded = _face(own, tracks, nodes, ladder.masses, power, bridges, work), own[BELOW, FORM] != ABSENT
        # Where the limits of L stand still, the panel's nodes share one sum.
        run = NODES if max(own[ABOVE, FORM], own[BELOW, FORM]) <= STILL else 1
        for i in range(NODES):
            band_bars[i] = 0.0
        for i in range(0, NODES, run):
            fraction, bar, band = rows[FRACTION + ABOVE, i], 0.0, 1.0
            for k in range(i, i + run):
                bar += rows[POSTERIOR, k]
            if backward and abs(bar) < 1e-60:
                continue
            if banded:
                band = across[_RISE] * fraction + across[_OFFSET] + across[_FALL] * (1 - rows[FRACTION + BELOW, i])
                band = max(band, 0.0)
            if power < SMOOTH:
                _parts_under(rows[X + ABOVE, i], tracks, work[_UNDER_ABOVE])
                if banded:
                    _parts_under(rows[X + BELOW, i], tracks, work[_UNDER_BELOW])
            total, top = _terms(work, fraction, band, power, least)
            if backward:
                in_fraction, in_band = _pull_terms(work, bar / total, fraction, power)
                rows[FRACTION_BAR + ABOVE, i] += in_fraction + in_band * across[_RISE]
                band_bars[i], rows[RELIANCE, i], rise = in_band, in_band * band, rise + in_band * fraction
                continue
            # An unresolved interpolant can be negative. Its size then still shows where to refine.
            log = (
                scale + power * math.log(top) + math.log(abs(total))
                if scale > -1e199 and abs(total) > 1e-200
                else -np.inf
            )
            reach = across[_UNIT] + math.log(band) if banded else 0.0
            for k in range(i, i + run):
                rows[MESSAGE, k], rows[REACH, k] = rows[WEIGHT, k] + log, rows[WEIGHT, k] + reach
        if backward and power:
            _pull_bridge(ladder, across, own[BELOW], own[ABOVE], rows[FRACTION + BELOW :], rise, band_bars)
            for q in range(count):
                rise = 0.0
                for k in range(q * NODES, (q + 1) * NODES):
                    rise += work[_CLIMB_BAR, k]
                bars = work[_BASE_BAR, q * NODES :]
                _pull_bridge(ladder, bridges[q], tracks[q, OWN], own[ABOVE], nodes[q, FRACTION + OWN :], rise, bars)
    for k in range(count * NODES if backward else 0):
        nodes[k // NODES, POSTERIOR, k % NODES] = work[_POSTERIOR, k]
