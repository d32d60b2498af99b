"""The log likelihood of a Markov model from averaged statistics, on grids that are refined until two agree."""

from typing import Any, NamedTuple

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.callback import call
from pm_sysinfo.core.kernel import array_kernel, scalar_kernel
from pm_sysinfo.core.native import inlined, routine
from pm_sysinfo.kl.markov.chain import add_to, make_chain
from pm_sysinfo.kl.markov.dual import nearest, pull_determinant
from pm_sysinfo.kl.markov.grid import WHOLE, Grid, connect, make_grid

TOLERANCE = 0.01  # nats, between a grid and the next coarser
FIRST_RADIUS, FIRST_STEP = 6.7, 1.05  # in sds of the data and of their innovations: 1e-7 for a Gaussian chain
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
    k = 0
    while k < len(frame.target) and frame.whitening[k].any():
        k += 1
    innovation = 1 / frame.ellipsoid[order, order + 1]
    radius, step = FIRST_RADIUS, FIRST_STEP * innovation
    known, previous, outcome, failures = np.full(k, np.nan), np.nan, UNSOLVED, 0

    for _ in range(40):
        if whole:  # Broad laws of counts are smooth enough to be summed in strides.
            step = 1.0 if innovation < 3 or axis[2] - axis[1] < 64 else max(1.0, np.floor(step))
        grid = make_grid(axis, frame.ellipsoid, radius, step)
        table = call(addresses[0], _windows(grid, np.arange(len(grid.outermost))), theta)
        log_weights, guide, usable = _weigh(grid, table, frame, reference)
        kept, source, target = connect(grid, usable)
        if len(kept) == 0:
            break
        z = np.zeros((k, len(kept)))
        for edge in range(len(kept)):
            log_weights[edge], guide[edge] = log_weights[kept[edge]], guide[kept[edge]]
        for b in range(len(frame.target)):
            centred = np.empty(len(kept))
            for edge in range(len(kept)):
                centred[edge] = table[b + 1, kept[edge]] - frame.target[b]
            for a in range(k):
                add_to(z[a], 0, frame.whitening[a, b], centred, 0, len(kept))

        chain = make_chain(source, target)
        found = nearest(chain, log_weights[: len(kept)], z, guide[: len(kept)], known)
        divergence, known = found.divergence, found.multipliers
        if np.isnan(divergence):
            failures, radius, step, previous = failures + 1, radius * 1.25, step / 1.25, np.nan
            known.fill(np.nan)
            if failures == 4 or len(frame.allowed):
                break
            continue

        value = prefactor * (frame.log_jacobian[()] + (k * np.log(n / (2 * np.pi)) - found.log_determinant) / 2)
        value, outcome, rim = value - n * divergence, UNRESOLVED, 0.0
        # Far below the best fit, where a sampler only passes through, a small part of the shortfall is no loss.
        tolerance = max(TOLERANCE, 2e-7 * n) + 0.01 * n * abs(divergence) * min(abs(divergence), 1.0)
        for edge in range(len(kept)):
            rim += chain.flow[edge] * grid.outermost[kept[edge]]
        if n * rim * max(1.0, innovation / step) > tolerance / 3:
            radius, previous = radius * 1.3, np.nan
        elif (whole and step == 1) or abs(value - previous) <= tolerance:
            if wanted:
                bar = np.zeros(len(kept))
                add_to(bar, 0, n, chain.flow, 0, len(kept))
                if prefactor:
                    add_to(bar, 0, -0.5, pull_determinant(chain, found.basis), 0, len(kept))
                add_to(gradient, 0, 1.0, _pull(addresses, _windows(grid, kept), bar, 1, theta), 0, len(theta))
            return value
        else:
            step, previous = step / (1.5 if order == 1 else 1.2), value
    return outcome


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
    """Each edge's log weight under the transition and under the reference, and whether it can be taken.

    With heavy tails the tilt diverges, and the range decides the answer. It ends softly where one window alone
    would move the second moments by a few standard errors: about where the largest of n lies if the fourth
    moment is barely finite. Light tails never reach it.
    """
    order, edges, n = len(grid.nodes) - 1, len(grid.outermost), frame.n[()]
    log_weights, guide, usable = np.empty(edges), np.empty(edges), np.empty(edges, np.bool_)
    limit, last = 30 + 4 * np.sqrt(n), frame.ellipsoid[order:]
    log_scale = np.log(frame.ellipsoid[order, order + 1] / np.sqrt(2 * np.pi))
    for edge in range(edges):
        node = grid.nodes[0, edge]
        reach = _squared(frame.fences[0], grid.x, grid.nodes, edge) + _squared(
            frame.fences[1], grid.y, grid.nodes, edge
        )
        fence = (((reach / limit) ** 2) ** 2) ** 2
        guide[edge] = log_scale - _squared(last, grid.y, grid.nodes, edge) / 2 - grid.log_stretch[node]
        log_weights[edge] = (guide[edge] if reference else table[0, edge]) + grid.log_width[node] - fence
        guide[edge] += grid.log_width[node] - fence
        total = log_weights[edge]
        for row in range(1, len(table)):
            total += table[row, edge]
        usable[edge] = np.isfinite(total) and fence < 1e4 and (len(frame.allowed) == 0 or frame.allowed[edge] > 0)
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
