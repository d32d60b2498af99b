"""The store behind `core.quadrature`: panels of 16 weighted nodes, each on one piece of a law.

A panel covers (a, b] and has Gauss–Legendre nodes in t, where x = anchor + width·sinh t. For a discrete law it
lists the integers there, or takes 16 of them with weights that sum any polynomial of degree 15 exactly.
"""

import math
from typing import NamedTuple

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.callback import call
from pm_sysinfo.core.loops import fill_exp
from pm_sysinfo.core.native import inlined, routine

NODES = 16
ABSCISSAE, WEIGHTS = np.polynomial.legendre.leggauss(NODES)
_LOG_WEIGHTS = np.log(WEIGHTS)
# These turn the nodes' shares of a panel's mass into its last two Legendre coefficients, relative to the first.
_NULL_RULES = np.ascontiguousarray(np.polynomial.legendre.legvander(ABSCISSAE, NODES - 1)[:, -2:].T * (2 * NODES - 2))
_LEAST_SPARSE = 64  # With fewer integers than this, 16 of them would not all have positive weights.
_EPSILON = float(np.finfo(float).eps)

TRUNCATED, MOVING, UNDECLARED = 1, 2, 4  # a piece's flags
LOG_WEIGHT, LOWER, UPPER, PARAMETERS = range(4)  # the columns of theta and of its gradient
ADDRESS, DISCRETE, FLAGS, OFFSET = range(4)  # the columns of Store.families
PIECE, KIND, START, END, ANCHOR, WIDTH, MASS, ERROR = range(8)  # the columns of Store.panels
X, LOG, SHARE, NULL, SCORES = 0, 1, 2, 3, 5  # the rows of Store.nodes
# An EDGE is a sliver of length exp(SLIVER). It adds nothing to a value, and carries the derivative in a bound.
# The kinds LOWER and UPPER are the edges at a piece's own bounds.
RULE, POINT, EDGE = 0, 3, 4
SLIVER = -300.0


class Store(NamedTuple):
    families: Array  # (pieces, 4); the offset is the log weight less the log mass
    theta: Array  # (pieces, width)
    gradient: Array  # like theta
    panels: Array  # (capacity, 8); the mass is a log, and the error is relative
    nodes: Array  # (capacity, rows, 16); LOG is log(density × weight), and SHARE its part of the panel's mass
    state: Array  # how many panels are placed, how many evaluated, and whether anything failed


# Routines get it without reference counts, so none may return a view of its arrays.
Store.lent = True  # type: ignore[attr-defined]


@routine
def open_store(families: Array, theta: Array, gradient: Array, capacity: int) -> Store:
    """Room for ``capacity`` panels for each piece. ``gradient`` is added to, and must start at zero."""
    count, width = theta.shape
    table, own = np.zeros((count, 4)), np.empty((count, width))
    for j in range(count):
        for k in range(3):
            table[j, k] = families[j, k]
        for k in range(width):
            own[j, k] = theta[j, k]
    panels, nodes = np.empty((capacity * count, 8)), np.empty((capacity * count, SCORES + width - PARAMETERS, NODES))
    return Store(table, own, gradient, panels, nodes, np.zeros(3, np.int64))


@inlined
def failed(store: Store) -> bool:
    """Whether the parameters are invalid, or some integral could not be resolved. Nothing is then to be used."""
    return store.state[2] != 0


@inlined
def fail(store: Store) -> None:
    store.state[2] = 1


@inlined
def _new(store: Store, piece: int, kind: int, a: float, b: float) -> int:
    if store.state[0] == len(store.panels):
        fail(store)
    else:
        store.state[0] += 1
    p = store.state[0] - 1
    store.panels[p, PIECE], store.panels[p, KIND], store.panels[p, START], store.panels[p, END] = piece, kind, a, b
    for i in range(NODES):
        store.nodes[p, X, i], store.nodes[p, LOG, i] = b, -np.inf
        store.nodes[p, NULL, i] = store.nodes[p, NULL + 1, i] = 0.0
    return p


@routine
def place_point(store: Store, piece: int, kind: int, x: float, log_length: float) -> int:
    """A panel of one node."""
    p = _new(store, piece, kind, x, x)
    store.nodes[p, X, 0] = math.ceil(x - 0.5) if store.families[piece, DISCRETE] else x
    store.nodes[p, LOG, 0] = log_length
    return p


@inlined
def to_t(x: float, anchor: float, width: float) -> float:
    distance = abs(x - anchor)
    t = math.asinh(distance / width) if distance < 1e8 * width else math.log(2 * distance) - math.log(width)
    return math.copysign(t, x - anchor)


@inlined
def to_x(t: float, anchor: float, width: float) -> float:
    return anchor + (width * math.sinh(t) if abs(t) < 20 else math.copysign(math.exp(abs(t) + math.log(width / 2)), t))


@routine
def place(store: Store, piece: int, a: float, b: float, anchor: float, width: float) -> None:
    """Cover (a, b], which lies on one side of the anchor, with new panels."""
    while a < b and not failed(store):
        end = b
        if store.families[piece, DISCRETE]:
            first, last = np.floor(a + 0.5), np.ceil(b - 0.5)
            if last - first < _LEAST_SPARSE or a != first - 0.5:
                end = min(b, first + NODES - 0.5)
            elif b != last + 0.5:
                end = last - 0.5
        p = _new(store, piece, RULE, a, end)
        store.panels[p, ANCHOR], store.panels[p, WIDTH] = anchor, width
        if not store.families[piece, DISCRETE]:
            _real_nodes(store.nodes[p], a, end, anchor, width)
        elif end - a > NODES:
            _sparse_nodes(store.nodes[p], a, end)
        else:
            for i in range(NODES):
                x = np.floor(a + 0.5) + i
                covered = min(end, x + 0.5) - max(a, x - 0.5)
                store.nodes[p, X, i] = min(x, np.ceil(end - 0.5))
                store.nodes[p, LOG, i] = math.log(covered) if covered > 0 else -np.inf
        a = end


@inlined
def _real_nodes(nodes: Array, a: float, b: float, anchor: float, width: float) -> None:
    linear = b - a < 0.7 * (width + min(abs(a - anchor), abs(b - anchor)))
    if not linear:
        a, b = to_t(a, anchor, width), to_t(b, anchor, width)
    middle, half, log_half_width = (a + b) / 2, (b - a) / 2, math.log(width / 2)
    log_half = math.log(half)
    for i in range(NODES):
        t = middle + half * ABSCISSAE[i]
        nodes[X, i], nodes[LOG, i] = t, log_half + _LOG_WEIGHTS[i]
        if not linear:
            far = math.exp(abs(t) + log_half_width)
            near = width / 2 / far
            nodes[X, i] = anchor + math.copysign(far - near * width / 2, t)
            nodes[LOG, i] += abs(t) + log_half_width + (math.log(1 + near * near) if near > 1e-9 else 0.0)
        nodes[NULL, i], nodes[NULL + 1, i] = _NULL_RULES[0, i], _NULL_RULES[1, i]


@routine
def _sparse_nodes(nodes: Array, a: float, b: float) -> None:
    """Round the Gauss nodes, and find the weights under which the even Gram polynomials sum to zero."""
    half, length = NODES // 2, b - a
    u, system = np.empty(NODES), np.zeros((half, half + 1))
    for i in range(half):
        inset = np.floor(length * (1 + ABSCISSAE[i]) / 2) + 0.5
        nodes[X, i], nodes[X, NODES - 1 - i] = a + inset, b - inset
        u[i], u[NODES - 1 - i] = 2 * inset / length - 1, 1 - 2 * inset / length
        before, value = 0.0, 1.0
        for degree in range(NODES - 1):
            if degree % 2 == 0:
                system[degree // 2, i] = value
            before, value = (
                value,
                u[i] * value - degree**2 * (1 - (degree / length) ** 2) / (4 * degree**2 - 1) * before,
            )
    system[0, half] = 1.0
    for i in range(half):
        for row in range(half):
            factor = system[row, i] / system[i, i] if row != i else 0.0
            for column in range(half + 1):
                system[row, column] -= factor * system[i, column]
    for i in range(NODES):
        k = min(i, NODES - 1 - i)
        weight, product = system[k, half] / system[k, k], 1.0
        for other in range(NODES):
            product *= 2 * (u[i] - u[other]) if other != i else 1.0
        nodes[LOG, i] = math.log(weight * length / 2)
        nodes[NULL, i] = 7 / (product * weight)  # a divided difference, scaled like the Legendre coefficient
        nodes[NULL + 1, i] = 2 * u[i] * nodes[NULL, i]


@inlined
def relative_error(store: Store, p: int, shares: Array, noise: float) -> float:
    """How far a panel's sum of ``shares`` is from the integral, less what rounding or ``noise`` explains."""
    total = even = odd = 0.0
    for i in range(NODES):
        total += shares[i]
        even += shares[i] * store.nodes[p, NULL, i]
        odd += shares[i] * store.nodes[p, NULL + 1, i]
    a, b = store.panels[p, START], store.panels[p, END]
    discrete = store.families[int(store.panels[p, PIECE]), DISCRETE]
    noise += _EPSILON * (abs(store.panels[p, MASS]) + (0.0 if discrete else 10 * max(abs(a), abs(b)) / (b - a)))
    last = (abs(even) + abs(odd)) / total
    if not last > 30 * noise:
        return 0.0
    # Gauss nodes integrate twice the degree that they interpolate. Kinks gain less, so this is a compromise.
    return last / 10 if discrete else last * math.sqrt(last)


@routine
def total_up(store: Store, p: int) -> None:
    """Set a panel's mass, shares and error from its nodes."""
    nodes, peak = store.nodes[p], -np.inf
    for i in range(NODES):
        peak = max(peak, nodes[LOG, i])
    total = max(fill_exp(nodes[SHARE], nodes[LOG], peak if peak > -np.inf else 0.0), 1.0)
    for i in range(NODES):
        nodes[SHARE, i] /= total
    store.panels[p, MASS] = peak + math.log(total)
    store.panels[p, ERROR] = relative_error(store, p, nodes[SHARE], 0.0)


@routine
def density_rows(store: Store, piece: int, x: Array) -> Array:
    """The rows (typical point, log density, scores) of a piece's family. One with no family is flat."""
    if store.families[piece, ADDRESS] == 0:
        return np.zeros((2, len(x)))[:, ::1]
    return call(store.families[piece, ADDRESS], x, store.theta[piece, PARAMETERS:])


@routine
def evaluate(store: Store) -> None:
    """Weigh the panels placed since the last call by the density, with one callback for each run of a piece."""
    while store.state[1] < store.state[0]:
        first = end = store.state[1]
        piece = int(store.panels[first, PIECE])
        while end < store.state[0] and store.panels[end, PIECE] == piece:
            end += 1
        x = np.empty((end - first) * NODES)
        for k in range(len(x)):
            x[k] = store.nodes[first + k // NODES, X, k % NODES]
        rows = density_rows(store, piece, x)
        for p in range(first, end):
            nodes, start = store.nodes[p], (p - first) * NODES
            for i in range(NODES):
                log = rows[1, start + i] + store.families[piece, OFFSET]
                nodes[LOG, i] += log if log < np.inf else -np.inf  # NaN is outside the support, or an overflow.
                for k in range(len(nodes) - SCORES):
                    score = rows[2 + k, start + i] if 2 + k < len(rows) else 0.0
                    nodes[SCORES + k, i] = score if abs(score) < np.inf else 0.0
            total_up(store, p)
        store.state[1] = end
