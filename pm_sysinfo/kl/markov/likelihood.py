"""The log likelihood of a Markov model from averaged statistics, on grids that are refined until two agree."""

from typing import Any, NamedTuple

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.callback import call
from pm_sysinfo.core.kernel import array_kernel, scalar_kernel
from pm_sysinfo.core.native import hot, inlined, routine
from pm_sysinfo.kl.markov.chain import add_to, make_chain
from pm_sysinfo.kl.markov.dual import LONGEST_MEMORY, nearest, pull_determinant
from pm_sysinfo.kl.markov.grid import WHOLE, Grid, connect, make_grid

TOLERANCE = 0.05  # nats, between a grid and the next coarser
FIRST_RADIUS, FIRST_STEP = 6.7, 1.05  # in sds of the data and of their innovations: 1e-7 for a Gaussian chain
_FAR = 30.0  # nats below a perfect fit
_WORTH_RETRYING = 10_000  # edges
UNSOLVED, UNRESOLVED = -np.inf, np.nan


class Frame(NamedTuple):
    """What the observed statistics fix. z = whitening @ (h - target), less trailing rows of zeros."""

    n: Any
    target: Array  # (k,)
    whitening: Array  # (k, k)
    log_jacobian: Any
    ellipsoid: Array  # (order + 1, order + 2): whitens (1, y oldest first) for the reference, a Gaussian chain
    fences: Array  # (2, order + 1, order + 2): the same for the range, on x and on y. Zeros leave it open.
    allowed: Array  # a flag for each edge of a small finite chain; otherwise empty


class Shortcut(NamedTuple):
    """A test of whether the statistic is sufficient, which makes the likelihood linear in the log density."""

    value: Any  # the likelihood of the reference chain; NaN if there is no shortcut
    points: Array  # (order + 1, cycles, length): windows around closed paths
    baseline: Array  # (cycles,): the reference's mean log density around each
    span: Array  # (k + 1, cycles): orthonormal rows, or zeros, that span 1 and z around the paths
    intercept: Array  # (cycles,): reads off a combination of 1 and z at z = 0


_FRAME = "(2),(3),(),(k),(k,k),(),(q,r),(2,q,r),(a)"


@scalar_kernel(f"(p),(),{_FRAME},(),(q,c,l),(c),(j,c),(c)->()", constants=tuple(range(1, 16)))
def log_likelihood(wanted: tuple[bool], inputs: Any, gradients: tuple[Array]) -> float:
    """Of (theta, whether to add the prefactor, a transition's addresses and axis, `Frame`, `Shortcut`)."""
    theta, prefactor, addresses, axis = inputs[0].copy(), inputs[1][()], inputs[2], inputs[3]
    frame, shortcut = Frame(*inputs[4:11]), Shortcut(*inputs[11:])
    value = _if_sufficient(theta, addresses, frame.n[()], shortcut, gradients[0])
    if np.isnan(value):
        gradients[0].fill(0.0)
        value = _on_grids(theta, prefactor, addresses, axis, frame, False, wanted[0], gradients[0])
    return value if np.isfinite(value) else -np.inf


@array_kernel(f"(p),(),{_FRAME}->()")
def reference_likelihood(inputs: Any, outputs: tuple[Array]) -> None:
    """The same with the reference in the transition's place, or else `UNSOLVED` or `UNRESOLVED`."""
    theta, frame = inputs[0].copy(), Frame(*inputs[4:])
    outputs[0][()] = _on_grids(theta, inputs[1][()], inputs[2], inputs[3], frame, True, False, theta)


@routine
def _if_sufficient(theta: Array, addresses: Array, n: float, shortcut: Shortcut, gradient: Array) -> float:
    """NaN, unless the log density and its gradient differ from the reference's only by z and edge terms."""
    if not np.isfinite(shortcut.value[()]):
        return np.nan
    points, cycles, length = shortcut.points.copy().ravel(), shortcut.points.shape[1], shortcut.points.shape[2]
    log_density, means = call(addresses[0], points, theta)[0], np.zeros(cycles)
    value, size = 0.0, 0.0
    for c in range(cycles):
        for t in range(length):
            means[c] += (log_density[c * length + t] - shortcut.baseline[c]) / length
        value, size = value + shortcut.intercept[c] * means[c], size + abs(means[c]) + abs(shortcut.baseline[c])
    # The gradient is tried along one direction within the span and one across it.
    within, across = np.zeros(cycles), np.sin(np.arange(cycles) ** 2)
    for row in shortcut.span:
        add_to(within, 0, 1.0, row, 0, cycles)
        for vector in (means, across):
            overlap = 0.0
            for c in range(cycles):
                overlap += row[c] * vector[c]
            add_to(vector, 0, -overlap, row, 0, cycles)
    for c in range(cycles):
        if not abs(means[c]) <= 1e-10 * size / cycles:
            return np.nan
    inside, outside = _pull(addresses, points, within, length, theta), _pull(addresses, points, across, length, theta)
    for i in range(len(theta)):
        if not abs(outside[i]) <= 1e-8 * abs(inside[i]):
            return np.nan
    add_to(gradient, 0, n / length, _pull(addresses, points, shortcut.intercept.copy(), length, theta), 0, len(theta))
    return shortcut.value[()] + n * value


@routine
def _pull(addresses: Array, points: Array, bar: Array, repeats: int, theta: Array) -> Array:
    """The gradient of the log density at ``points``, summed with each weight in ``bar`` used ``repeats`` times."""
    packed = np.zeros(len(points) + len(bar) * repeats)
    add_to(packed, 0, 1.0, points, 0, len(points))
    for i in range(len(bar) * repeats):
        packed[len(points) + i] = bar[i // repeats]
    return call(addresses[1], packed, theta)[0].copy()


@routine
def _on_grids(
    theta: Array,
    prefactor: float,
    addresses: Array,
    axis: Array,
    frame: Frame,
    reference: bool,
    wanted: bool,
    gradient: Array,
) -> float:
    """Widen the grid until the nearest chain leaves its rim empty, and refine it until the value stands still."""
    n, order, whole = frame.n[()], len(frame.ellipsoid) - 1, axis[0] == WHOLE
    innovation = 1 / frame.ellipsoid[order, order + 1]
    strides = innovation > 3 and axis[2] - axis[1] > 64  # Broad laws of counts are smooth enough to skip values.
    tolerance, refinement = max(TOLERANCE, 2e-7 * n), 1.4 if order == 1 else 1.2
    radius, fineness, previous, outcome, failures = FIRST_RADIUS, FIRST_STEP, np.nan, UNSOLVED, 0

    for _ in range(40):
        step = fineness * innovation
        if whole:
            step = max(1.0, np.floor(step) * strides)
        grid = make_grid(axis, frame.ellipsoid, radius, step)
        table = call(addresses[0], _windows(grid, np.arange(len(grid.outermost))), theta)
        log_weights, guide, usable = _weigh(grid, table, frame, reference)
        kept, source, target = connect(grid, usable)
        if len(kept) == 0:
            break
        chain, z = make_chain(source, target), _whiten(table, frame, kept)
        divergence, log_determinant, basis = nearest(chain, _take(log_weights, kept), z, _take(guide, kept), _FAR / n)
        if np.isnan(divergence):
            if (failures > 2 and len(kept) > _WORTH_RETRYING) or failures > 10 or len(frame.allowed):
                break
            failures, previous, fineness = failures + 1, np.nan, fineness / refinement
            radius *= 1.3 if failures > 2 or (whole and step == 1) else 1.0
            continue

        # A sampler has to cross such places on its way in, so they get a low, flat prefactor instead of none.
        split = np.isinf(log_determinant)
        log_determinant = len(z) * np.log(LONGEST_MEMORY) if split else log_determinant
        value = prefactor * (frame.log_jacobian[()] + (len(z) * np.log(n / (2 * np.pi)) - log_determinant) / 2)
        value, outcome = value - n * divergence, UNRESOLVED
        # Far below the best fit, where a sampler only passes through, a small part of the shortfall is no loss.
        slack = 0.01 * n * abs(divergence) * min(abs(divergence), 1.0)
        spill = 10 * max(1.0, innovation / step) * _on_rim(grid, kept, chain.flow, basis, n) / tolerance
        if spill > 1:
            radius, previous = radius * (1.3 if spill < 30 else 1.7), np.nan
        elif (whole and step == 1) or abs(value - previous) <= tolerance + slack:
            if wanted:
                bar = np.zeros(len(kept))
                add_to(bar, 0, n, chain.flow, 0, len(kept))
                if prefactor and not split:
                    add_to(bar, 0, -0.5, pull_determinant(chain, basis), 0, len(kept))
                add_to(gradient, 0, 1.0, _pull(addresses, _windows(grid, kept), bar, 1, theta), 0, len(theta))
            return value
        else:
            fineness, previous = step / innovation / refinement, value
    return outcome


@routine
def _take(values: Array, edges: Array) -> Array:
    taken = np.empty(len(edges))
    for i in range(len(edges)):
        taken[i] = values[edges[i]]
    return taken


@hot
def _on_rim(grid: Grid, edges: Array, flow: Array, basis: Array, n: float) -> float:
    """How many of n windows fall on the rim, plus the rim's share of the covariance, which a tiny mass can hold."""
    total = 0.0
    for i in range(len(edges)):
        if grid.outermost[edges[i]]:
            total += n * flow[i]
            for a in range(len(basis)):
                total += flow[i] * basis[a, i] ** 2
    return total


@routine
def _whiten(table: Array, frame: Frame, edges: Array) -> Array:
    k = 0
    while k < len(frame.target) and frame.whitening[k].any():
        k += 1
    z, centred = np.zeros((k, len(edges))), np.empty(len(edges))
    for b in range(len(frame.target)):
        for i in range(len(edges)):
            centred[i] = table[b + 1, edges[i]] - frame.target[b]
        for a in range(k):
            add_to(z[a], 0, frame.whitening[a, b], centred, 0, len(edges))
    return z


@routine
def _windows(grid: Grid, edges: Array) -> Array:
    """x at each edge, then its first lag at each, and so on."""
    points = np.empty(len(grid.nodes) * len(edges))
    for lag in range(len(grid.nodes)):
        for i in range(len(edges)):
            points[lag * len(edges) + i] = grid.x[grid.nodes[lag, edges[i]]]
    return points


@routine
def _weigh(grid: Grid, table: Array, frame: Frame, reference: bool) -> tuple[Array, Array, Array]:
    """Each edge's log weight under the transition and under the reference, and whether it can be taken."""
    order, edges = len(grid.nodes) - 1, len(grid.outermost)
    log_weights, guide, usable = np.empty(edges), np.empty(edges), np.empty(edges, np.bool_)
    last = frame.ellipsoid[order:]
    log_scale = np.log(frame.ellipsoid[order, order + 1] / np.sqrt(2 * np.pi))
    for edge in range(edges):
        node = grid.nodes[0, edge]
        reach = _squared(frame.fences[0], grid.x, grid.nodes, edge) + _squared(
            frame.fences[1], grid.y, grid.nodes, edge
        )
        fence = ((reach**2) ** 2) ** 2  # a soft end, which the trapezoid rule can follow
        guide[edge] = log_scale - _squared(last, grid.y, grid.nodes, edge) / 2 - grid.log_stretch[node]
        log_weights[edge] = (guide[edge] if reference else table[0, edge]) + grid.log_width[node] - fence
        guide[edge] += grid.log_width[node] - fence
        total = log_weights[edge]
        for row in range(1, len(table)):
            total += table[row, edge]
        usable[edge] = np.isfinite(total) and fence < 200 and (len(frame.allowed) == 0 or frame.allowed[edge] > 0)
    return log_weights, guide, usable


@inlined
def _squared(rows: Array, values: Array, nodes: Array, edge: int) -> float:
    total = 0.0
    for row in range(len(rows)):
        term = rows[row, 0]
        for lag in range(len(nodes)):
            term += rows[row, len(nodes) - lag] * values[nodes[lag, edge]]
        total += term**2
    return total
