"""The first cuts of each event: a window around the likeliest position of its order statistic.

As a function of rank, the likeliest F is the taut string through the events' ranges. Its slopes give the rate
of points on either side, and so the widths. This only saves time: `refine` corrects a poor guess.
"""

import math

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.native import routine
from pm_sysinfo.core.panels import Store
from pm_sysinfo.kl.order.ladder import Ladder, build_ladder, find, measure, span
from pm_sysinfo.kl.order.layout import (
    BAND,
    COUNTS,
    FIXED,
    FREE,
    HIGH,
    KIND,
    KNEE,
    LINES,
    LOW,
    POWER,
    SLIVERS,
    WHOLE,
    limits,
    listed,
)
from pm_sysinfo.kl.order.refine import log_density_at, reach_out, tame

# For each event: the log mass for each point on its left, the points up to the string's corners on its left
# and right, the log mass of (low, knee], and the part of that below the string.
_SPACING, _LEFT, _RIGHT, _GATE, _CENTRE = range(5)
_FOLDS = 20.0  # A window ends where the integrand has fallen by this, in logs.


@routine
def _taut_string(events: Array, ladder: Ladder) -> Array:
    marks, masses, string, anchor, at = ladder.marks, ladder.masses, np.zeros((len(events), 5)), 0, 0
    while anchor < len(events) - 1:
        steepest, flattest, under, over, points = np.inf, -np.inf, anchor + 1, anchor + 1, 0.0
        corner, pressed_down = len(events) - 1, True
        for e in range(anchor + 1, len(events)):
            points += events[e, POWER] + 1
            least = span(masses, at, find(marks, events[e, LOW])) - math.log(points)
            most = span(masses, at, find(marks, events[e, KNEE])) - math.log(points)
            if least > steepest or most < flattest:
                corner, pressed_down = (under, True) if least > steepest else (over, False)
                break
            if most <= steepest:
                steepest, under = most, e
            if least >= flattest:
                flattest, over = least, e
        slope, points = steepest if pressed_down else flattest, 0.0
        for e in range(anchor + 1, corner + 1):
            points += events[e, POWER] + 1
            low = find(marks, events[e, LOW])
            gate = span(masses, low, find(marks, events[e, KNEE]))
            centre = points * math.exp(slope - gate) - math.exp(span(masses, at, low) - gate)
            centre += math.exp(span(masses, low, at) - gate)
            string[e, _SPACING], string[e, _LEFT], string[e, _GATE] = slope, points, gate
            string[e, _CENTRE] = min(centre, 1.0) if centre > 0 else 0.0
        for e in range(anchor, corner):
            string[e, _RIGHT] = points - (string[e, _LEFT] if e > anchor else 0.0)
        string[corner, _CENTRE] = pressed_down
        anchor, at = corner, max(at, find(marks, events[corner, KNEE if pressed_down else LOW]))
    return string


@routine
def _invert(store: Store, whole: Array, event: Array, gate: float, fraction: float, tolerance: float) -> float:
    """The place with this fraction of the mass of (low, knee] below it, by Newton's method from the denser end."""
    a, b = event[LOW], event[KNEE]
    if not 0 < fraction < 1 or event[KIND] == FREE:
        return a if fraction <= 0 else b if fraction >= 1 else a + fraction * (b - a)
    scratch, inset = np.empty(store.theta.shape), 1e-12 * (b - a) + 2e-16 * abs(a)
    x, excess = a + inset, -fraction
    if log_density_at(store, b) > log_density_at(store, x):
        x, excess = b, 1 - fraction
    for _ in range(30):
        x -= excess * math.exp(gate - log_density_at(store, x))
        x = x if a < x < b else (a + b) / 2
        excess = math.exp(measure(store, whole, event[LOW], x, scratch) - gate) - fraction
        if not abs(excess) > tolerance:
            break
        a, b = (a, x) if excess > 0 else (x, b)
    return x


@routine
def first_cuts(store: Store, whole: Array, chain: Array, events: Array, cuts: Array, used: Array) -> None:
    """Write some cuts for each event, in no order, and count them in ``used``."""
    places, fixed = np.empty(2 * len(events)), True
    for e in range(len(events)):
        places[2 * e], places[2 * e + 1], fixed = events[e, LOW], events[e, KNEE], fixed and events[e, KIND] == FIXED
    if fixed:
        return
    string = _taut_string(events, build_ladder(store, whole, places))
    for e in range(len(events)):
        event, own, gate, centre = events[e], cuts[e], string[e, _GATE], string[e, _CENTRE]
        if event[KIND] == FIXED:
            continue
        low, knee, lines, slivers = event[LOW], event[KNEE], listed(chain, event, LINES), listed(chain, chain, SLIVERS)
        left, right = math.exp(gate - string[e, _SPACING]), math.exp(gate - string[e + 1, _SPACING])
        tilt, curvature = abs(left - right), left**2 / string[e, _LEFT] + right**2 / string[e, _RIGHT]
        width = 2 * _FOLDS / (tilt + math.sqrt(tilt**2 + 2 * _FOLDS * curvature)) + 10 / max(left, right)
        for x in slivers:
            width = np.inf if event[KIND] != FREE and low <= x <= knee else width
        width = width if width > 0 and not event[WHOLE] else np.inf
        start = _invert(store, whole, event, gate, centre - width, width / 20)
        end = _invert(store, whole, event, gate, centre + width, width / 20)
        steep = start
        if event[KIND] != FREE and start < end and not chain[COUNTS]:
            first, last = log_density_at(store, start), log_density_at(store, end)
            if 2 * _FOLDS < abs(first - last) < np.inf:
                # A wide window in F can have all its mass at one end in x.
                near, far = (start, end) if first > last else (end, start)
                fall = 1000 * (max(first, last) - log_density_at(store, near + (far - near) / 1000))
                steep = near + (far - near) * _FOLDS / fall if 2 * _FOLDS < fall < np.inf else start
                end = tame(store, chain, event, start, end) if fall > 0 and near == start and not event[WHOLE] else end
        least = 1e-13 * max(abs(start), abs(end))  # Far from the data, a window can be finer than floats are.
        start, end = max(min(start, end - least), low), min(max(end, start + least), knee)
        for k in range(7):
            own[k] = start
        own[1], own[6], used[e] = event[HIGH] if event[WHOLE] else end, min(steep, end), 7
        if min(centre, width) + min(1 - centre, width) > 1.3 * width:
            own[2] = (start + end) / 2
        if not len(lines):
            continue
        # Near either end of the rounding interval, and beyond it, the scale is that of the gap between L and R.
        slope, counts = lines[0], chain[COUNTS] != 0
        before = min(knee, limits(lines, knee + counts / 2, counts)[1])
        remaining = max(1 - right * (1 - centre) / string[e, _RIGHT], 1e-3)  # of the mass up to the next corner
        left = math.exp(log_density_at(store, before) - string[e, _SPACING])
        right = math.exp(log_density_at(store, knee + counts / 2) - string[e + 1, _SPACING]) / remaining
        if event[KIND] == BAND and start == low:
            rate = math.exp(log_density_at(store, low + counts / 2) - string[e, _SPACING])
            layer = _FOLDS / (rate * (1 if counts else 1 + slope))
            own[3] = low + max(layer, least) if layer < 0.7 * (end - low) else start
        if end == knee and not event[WHOLE]:
            length = (_FOLDS + 4) / (right + slope * left)
            length = max(length, min(1.0, (_FOLDS + 4) / right)) if counts else length
            length, faint = min(length, event[HIGH] - knee, 1e100), log_density_at(store, knee) - 300
            # In a valley of the density, the rates here say nothing of how far away the mass is.
            while length > least and log_density_at(store, knee + length / 4) < faint:
                length /= 4
            length = max(length, least)
            own[4] = tame(store, chain, event, knee, min(knee + length, event[HIGH]))
            own[5] = reach_out(chain, event, own[4]) if knee > low else own[4]
