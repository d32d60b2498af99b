"""Adaptive quadrature over a scalar law, for kernels, with the gradient in the law's parameters.

A mesh is an array of panels of a `Store`. Masses are logs, so far tails keep their digits. Gradients hold the
nodes still, which is exact to the accuracy of the quadrature. A kernel goes::

    store = open_store(families, theta, gradient, capacity)
    whole = survey(store, landmarks)
    tail = restrict(store, whole, 3.0, np.inf)
    value = log_mass(store, tail)
    pull_mass(store, tail, 1.0)
    finish(store, whole)
    return -np.inf if failed(store) else value

The mass of a discrete law at i counts as spread over (i − ½, i + ½].
"""

import math

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.native import inlined, routine
from pm_sysinfo.core.panels import (
    ABSCISSAE,
    ANCHOR,
    DISCRETE,
    EDGE,
    END,
    ERROR,
    KIND,
    LOG_WEIGHT,
    LOWER,
    MASS,
    NODES,
    OFFSET,
    PARAMETERS,
    PIECE,
    RULE,
    SCORES,
    SHARE,
    SLIVER,
    START,
    UPPER,
    WIDTH,
    Store,
    density_rows,
    evaluate,
    failed,
    place,
    place_point,
    to_t,
    to_x,
)

TOLERANCE = 1e-9  # for each panel's estimated error, which is a cautious one, as a share of the whole


@inlined
def log_mass(store: Store, mesh: Array) -> float:
    peak, total = -np.inf, 0.0
    for p in mesh:
        peak = max(peak, store.panels[p, MASS])
    for p in mesh:
        total += math.exp(store.panels[p, MASS] - peak)
    return peak + math.log(total) if peak > -np.inf else peak


@routine
def extended(store: Store, mesh: Array, kept: int, first: int) -> Array:
    """The first ``kept`` panels of ``mesh``, and all that were placed from ``first`` on, now evaluated."""
    evaluate(store)
    both = np.empty(kept + store.state[0] - first, np.int64)
    for k in range(len(both)):
        both[k] = mesh[k] if k < kept else first + k - kept
    return both


@routine
def joined(first: Array, second: Array) -> Array:
    both = np.empty(len(first) + len(second), np.int64)
    for k in range(len(both)):
        both[k] = first[k] if k < len(first) else second[k - len(first)]
    return both


@routine
def split(store: Store, p: int, shares: Array) -> None:
    """Place two panels for ``p``. If nearly all of ``shares`` is on an outermost node, one is a thin one there."""
    panel, total = store.panels[p], 0.0
    piece, a, b, anchor, width = int(panel[PIECE]), panel[START], panel[END], panel[ANCHOR], panel[WIDTH]
    for i in range(NODES):
        total += shares[i]
    u = ABSCISSAE[2] if shares[0] > 0.99 * total else ABSCISSAE[-3] if shares[-1] > 0.99 * total else 0.0
    middle = (a * (1 - u) + b * (1 + u)) / 2
    if b - a > width + min(abs(a - anchor), abs(b - anchor)):
        middle = to_x((to_t(a, anchor, width) * (1 - u) + to_t(b, anchor, width) * (1 + u)) / 2, anchor, width)
    if store.families[piece, DISCRETE]:
        middle = min(max(np.floor(middle) + 0.5, a + NODES), b - NODES)
    place(store, piece, a, middle, anchor, width)
    place(store, piece, middle, b, anchor, width)


@routine
def resolved(store: Store, mesh: Array) -> Array:
    """``mesh``, which this overwrites, with panels split until its mass is accurate."""
    while not failed(store):
        total, first, kept = log_mass(store, mesh), store.state[0], 0
        tolerance = TOLERANCE * max(1.0, -total / 100)  # Far out, it is the log that needs the digits.
        for p in mesh:
            if store.panels[p, ERROR] * math.exp(store.panels[p, MASS] - total) > tolerance:
                split(store, p, store.nodes[p, SHARE])
            else:
                mesh[kept], kept = p, kept + 1
        if kept == len(mesh):
            break
        mesh = extended(store, mesh, kept, first)
    return mesh


@routine
def restrict(store: Store, whole: Array, a: float, b: float) -> Array:
    """The part of a mesh in (a, b], accurate relative to its own mass."""
    mesh, first, kept = np.empty(len(whole), np.int64), store.state[0], 0
    for p in whole:
        panel = store.panels[p]
        if panel[END] <= b and (a <= panel[START] if panel[KIND] == RULE else a < panel[START]):
            mesh[kept], kept = p, kept + 1
        elif panel[KIND] == RULE and panel[START] < b and a < panel[END]:
            place(store, int(panel[PIECE]), max(a, panel[START]), min(b, panel[END]), panel[ANCHOR], panel[WIDTH])
    return resolved(store, extended(store, mesh, kept, first))


@inlined
def _covers(store: Store, piece: int, x: float) -> bool:
    lower, upper = store.theta[piece, LOWER], store.theta[piece, UPPER]
    return lower <= x <= upper and lower < upper


@routine
def edge(store: Store, x: float) -> Array:
    """A sliver at ``x``: a mesh whose log mass is `SLIVER` more than the log density."""
    first = store.state[0]
    for piece in range(len(store.theta)):
        if _covers(store, piece, x):
            place_point(store, piece, EDGE, x, SLIVER)
    return extended(store, np.empty(0, np.int64), 0, first)


@routine
def pull(store: Store, p: int, bars: Array, factor: float) -> None:
    """Add to the gradient, where ``factor * bars`` is the derivative in the log weights of a panel's nodes."""
    gradient, kind, total = store.gradient[int(store.panels[p, PIECE])], int(store.panels[p, KIND]), 0.0
    for i in range(NODES):
        total += bars[i]
    gradient[LOG_WEIGHT] += factor * total
    if kind == LOWER or kind == UPPER:  # noqa: SIM109
        gradient[kind] += factor * total * math.exp(-SLIVER) * (1 if kind == UPPER else -1)
    for k in range(len(gradient) - PARAMETERS):
        total = 0.0
        for i in range(NODES):
            total += bars[i] * store.nodes[p, SCORES + k, i]
        gradient[PARAMETERS + k] += factor * total


@routine
def pull_mass(store: Store, mesh: Array, bar: float) -> None:
    """Add ``bar`` times the gradient of `log_mass`."""
    total = log_mass(store, mesh)
    for p in mesh:
        if store.panels[p, MASS] > total - 700:
            pull(store, p, store.nodes[p, SHARE], bar * math.exp(store.panels[p, MASS] - total))


@routine
def finish(store: Store, whole: Array) -> None:
    """Complete the gradient: each piece was divided by its own mass."""
    for piece in range(len(store.theta)):
        bar, log_weight = store.gradient[piece, LOG_WEIGHT], store.theta[piece, LOG_WEIGHT]
        for p in whole:
            if store.panels[p, PIECE] == piece and store.panels[p, MASS] > log_weight - 700:
                pull(store, p, store.nodes[p, SHARE], -bar * math.exp(store.panels[p, MASS] - log_weight))
        store.gradient[piece, LOG_WEIGHT] = bar


@routine
def piece_rows(store: Store, piece: int, x: Array) -> Array:
    points = np.empty(len(x))
    for i in range(len(x)):
        points[i] = np.ceil(x[i] - 0.5) if store.families[piece, DISCRETE] else x[i]
    rows = density_rows(store, piece, points)
    for i in range(len(x)):
        inside = _covers(store, piece, x[i]) and rows[1, i] < np.inf
        rows[1, i] = rows[1, i] + store.families[piece, OFFSET] if inside else -np.inf
    return rows


@routine
def log_density(store: Store, x: Array) -> Array:
    """At each ``x``, after a survey. The atoms of a continuous law are left out."""
    total = np.empty(len(x))
    for piece in range(len(store.theta)):
        logs = piece_rows(store, piece, x)[1]
        for i in range(len(x)):
            total[i] = np.logaddexp(total[i], logs[i]) if piece else logs[i]
    return total


@routine
def pull_density(store: Store, x: Array, bars: Array) -> None:
    """Add the gradient of ``bars @ log_density(x)``."""
    single = len(store.theta) == 1
    total = np.empty(0) if single else log_density(store, x)
    for piece in range(len(store.theta)):
        rows = piece_rows(store, piece, x)
        for i in range(len(x)):
            if rows[1, i] > -np.inf:
                bar = bars[i] if single else bars[i] * math.exp(rows[1, i] - total[i])
                store.gradient[piece, LOG_WEIGHT] += bar
                for k in range(2, len(rows)):
                    store.gradient[piece, PARAMETERS + k - 2] += bar * rows[k, i] if abs(rows[k, i]) < np.inf else 0.0
