"""The first mesh of a law: its whole support, graded towards each place where something happens."""

import math

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.native import inlined, routine
from pm_sysinfo.core.panels import (
    ADDRESS,
    DISCRETE,
    FLAGS,
    LOG,
    LOG_WEIGHT,
    LOWER,
    MASS,
    MOVING,
    NODES,
    OFFSET,
    PARAMETERS,
    POINT,
    SCORES,
    SLIVER,
    TRUNCATED,
    UNDECLARED,
    UPPER,
    Store,
    X,
    density_rows,
    evaluate,
    fail,
    failed,
    place,
    place_point,
    to_t,
    to_x,
    total_up,
)
from pm_sysinfo.core.quadrature import extended, joined, log_mass, resolved

FARTHEST, _LARGEST_COUNT, _NEAREST = 1e150, 2.0**51, 1e-300  # Squares must not overflow, nor halves round.
_SEARCHES = 4
# Where panels end, in t: outwards from a centre, the same for counts, and inwards to the end of a support.
_STEPS = np.array(
    [
        [1.7, 3.2, 6, 16, np.inf, np.inf, np.inf, np.inf],
        [2, 4, 7, 11, 16, 24, np.inf, np.inf],
        [2, 7, 30, *[np.inf] * 5],
    ]
)


@routine
def survey(store: Store, landmarks: Array) -> Array:
    """A mesh of the whole law, in which each piece has exactly its weight.

    ``landmarks`` has rows (centre, width) where the caller's integrands will need nodes. An infinite width is a
    plain break, and NaN is padding. The store fails if a piece that should have a mass of 1 does not.
    """
    whole, weight = np.empty(0, np.int64), 0.0
    for piece in range(len(store.theta)):
        mesh = _survey_piece(store, piece, landmarks)
        offset = store.theta[piece, LOG_WEIGHT] - log_mass(store, mesh)
        store.families[piece, OFFSET] = offset
        weight += math.exp(store.theta[piece, LOG_WEIGHT])
        if not offset < np.inf:
            fail(store)
        for p in mesh:
            store.panels[p, MASS] += offset
            for i in range(NODES):
                store.nodes[p, LOG, i] += offset
        whole = joined(whole, mesh)
    if not abs(weight - 1) < 1e-6:
        fail(store)
    return whole


@routine
def _survey_piece(store: Store, piece: int, landmarks: Array) -> Array:
    lower, upper, flags = store.theta[piece, LOWER], store.theta[piece, UPPER], int(store.families[piece, FLAGS])
    first, mesh, flat = store.state[0], np.empty(0, np.int64), store.families[piece, ADDRESS] == 0
    if not lower < upper:
        place_point(store, piece, POINT, lower, 0.0 if flat and lower == upper else -np.inf)
        return extended(store, mesh, 0, first)

    parameters = store.theta[piece, PARAMETERS:]
    marks, count = np.empty((len(landmarks) + len(parameters) + _SEARCHES + 3, 2)), 0
    for k in range(len(landmarks)):
        count = _mark(marks, count, landmarks[k, 0], landmarks[k, 1])
    if flags & UNDECLARED:
        count = _mark(marks, count, 0.0, _NEAREST)
    centre = np.zeros(1)
    centre[0] = density_rows(store, piece, centre)[0, 0]
    for search in range(_SEARCHES):
        centre[0] = min(max(centre[0], lower), upper) if abs(centre[0]) < np.inf else 0.0
        width = 0.4 * math.exp(-density_rows(store, piece, centre)[1, 0])
        if not flat:
            count = _mark(marks, count, centre[0], width if 0 < width < FARTHEST else max(abs(centre[0]), 1.0))
        first = store.state[0]
        _lay_out(store, piece, marks[:count])
        mesh = resolved(store, extended(store, mesh, 0, first))
        if flat or flags & TRUNCATED or abs(log_mass(store, mesh)) < 1e-6 + 1e-15 * abs(centre[0]) / width:
            return mesh
        if failed(store):
            break
        # Some mass is missing. Look around the heaviest node so far, and at each parameter in case it is a place.
        heaviest = -np.inf
        for p in mesh:
            for i in range(NODES):
                if store.nodes[p, LOG, i] > heaviest:
                    heaviest, centre[0] = store.nodes[p, LOG, i], store.nodes[p, X, i]
        for k in range(len(parameters) if search == 0 else 0):
            count = _mark(marks, count, parameters[k], 1e-12 * abs(parameters[k]))
    fail(store)
    return mesh


@inlined
def _mark(marks: Array, count: int, position: float, width: float) -> int:
    """Insert a row among the first ``count``, which are sorted, and return the new count."""
    if not (abs(position) < FARTHEST and width > 0):
        return count
    k = count
    while k and marks[k - 1, 0] > position:
        marks[k, 0], marks[k, 1], k = marks[k - 1, 0], marks[k - 1, 1], k - 1
    marks[k, 0], marks[k, 1] = position, width
    return count + 1


@routine
def _lay_out(store: Store, piece: int, marks: Array) -> None:
    discrete = store.families[piece, DISCRETE] != 0
    limit = _LARGEST_COUNT - 0.5 if discrete else FARTHEST
    lower, upper = max(store.theta[piece, LOWER], -limit), min(store.theta[piece, UPPER], limit)
    # Rows (position, width, steps). An infinite end is as wide as can be, so its neighbour takes the whole gap.
    stops, count, finest = np.empty((len(marks) + 2, 3)), 1, upper - lower
    for k in range(len(marks)):
        position, width = (
            (np.floor(marks[k, 0]) + 0.5, max(marks[k, 1], 4.0)) if discrete else (marks[k, 0], marks[k, 1])
        )
        finest = min(finest, width)
        if lower < position < upper:
            stops[count, 0], stops[count, 1], stops[count, 2], count = position, width, discrete, count + 1
    for side in range(2):
        end, k, inward = (upper, count, -1.0) if side else (lower, 0, 1.0)
        width, steps = 4.0, 1.0 * discrete
        if abs(end) == limit:
            width = np.inf
        elif not discrete:
            # The density may be singular here. Close in geometrically, as far as floats allow.
            width, steps = max(min(1e-10 * abs(end), 1e-6 * finest), 1e-15 * abs(end), _NEAREST), 2.0
            _cap(store, piece, end, inward * width)
            if int(store.families[piece, FLAGS]) & MOVING:
                place_point(store, piece, UPPER if side else LOWER, end + inward * width, SLIVER)
        stops[k, 0], stops[k, 1], stops[k, 2] = end, width, steps
    for k in range(count):
        stops[k + 1, 1] = min(stops[k + 1, 1], stops[k, 1] + stops[k + 1, 0] - stops[k, 0])
    for k in range(count - 1, -1, -1):
        stops[k, 1] = min(stops[k, 1], stops[k + 1, 1] + stops[k + 1, 0] - stops[k, 0])

    for k in range(count):
        left, right = stops[k], stops[k + 1]
        # Each side takes the part that it resolves more finely, unless that is hardly any.
        share = (1 + (right[1] - left[1]) / (right[0] - left[0])) / 2
        share = 0.0 if share < 0.15 and left[2] != 2 else 1.0 if not share <= 0.85 and right[2] != 2 else share
        if share != 0 and share != 1:
            share = min(max(share, 0.15), 0.85)
        middle = left[0] * (1 - share) + right[0] * share
        middle = np.floor(middle) + 0.5 if discrete else middle
        _grade(store, piece, left, middle)
        _grade(store, piece, right, middle)


@routine
def _grade(store: Store, piece: int, stop: Array, end: float) -> None:
    """Cover the way from a stop to ``end`` with panels that grow geometrically."""
    anchor, width, steps, inwards = stop[0], stop[1], _STEPS[int(stop[2])], stop[2] == 2
    if end == anchor:
        return
    sign, length = math.copysign(1.0, end - anchor), abs(to_t(end, anchor, width))
    start, end = (end, anchor + sign * width) if inwards else (anchor, end)
    for step in steps:
        x = end if 1.25 * step + inwards > length else to_x(sign * (length - step if inwards else step), anchor, width)
        x = np.floor(x) + 0.5 if store.families[piece, DISCRETE] else x
        place(store, piece, min(start, x), max(start, x), anchor, width)
        if x == end:
            break
        start = x


@routine
def _cap(store: Store, piece: int, end: float, length: float) -> None:
    """One node for the mass within ``length`` of an end, where the density is taken to be a power."""
    near, far = end + length, end + 2 * length
    p = place_point(store, piece, POINT, near, math.log(abs(near - end)))
    if failed(store):
        return
    nodes = store.nodes[p]
    nodes[X, 1], nodes[LOG, 1] = far, math.log(abs(far - end))
    evaluate(store)
    step = math.log((far - end) / (near - end))
    power = (nodes[LOG, 1] - nodes[LOG, 0]) / step
    if 0 < power < np.inf:
        nodes[LOG, 0] -= math.log(power)
        for k in range(SCORES, len(nodes)):
            nodes[k, 0] -= (nodes[k, 1] - nodes[k, 0]) / (step * power)
    nodes[LOG, 1] = -np.inf
    total_up(store, p)
