"""The projection of a law onto the distributions that have given means, on a mesh refined to suit it."""

from typing import NamedTuple

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.callback import call
from pm_sysinfo.core.native import inlined, routine
from pm_sysinfo.core.panels import END, KIND, LOG, NODES, RULE, Store, X, fail, failed, relative_error
from pm_sysinfo.core.quadrature import TOLERANCE, extended, pull, split
from pm_sysinfo.kl.newton import Nodes, Tilt, minimise, reweigh, untilted

_MOST_ROUNDS, _MOST_FAILURES, _LARGEST = 60, 6, 1e140
POSITION, BELOW, HALF_WIDTH, SIDE = range(4)  # the columns of Constraints.cuts


class Reader(NamedTuple):
    """The statistics z(x) = whitening @ (h(x) − observed), whose means are to be zero.

    h is the callback at ``address``, or if that is 0 the powers of (x − centre) / width.
    """

    address: float
    observed: Array  # (k,)
    whitening: Array  # (rank, k)
    centre: float  # where the data are
    width: float
    rounding: float  # the error of z there


class Constraints(NamedTuple):
    """What else is known of the n points.

    A row of ``cuts`` says how many are at or below a position; they are sorted. An exact count ends a cell.
    Any other is one more statistic, after the reader's: a least (side 1) or a greatest count (side −1), or one that
    is uncertain by the points within a half-width.
    """

    n: float
    cuts: Array  # (cuts, 4)
    noise: Array  # (3, statistics), as in `Nodes`


@inlined
def is_loose(cut: Array) -> bool:
    return cut[HALF_WIDTH] != 0 or cut[SIDE] != 0


@routine
def read(reader: Reader, x: Array) -> Array:
    """z at each x, shaped (rank, len(x))."""
    rank, k = reader.whitening.shape
    z, h = np.zeros((rank, len(x))), np.empty((k, len(x)))[:, :]
    if reader.address:
        h = call(reader.address, x, reader.observed)
    else:
        for j in range(k):
            for i in range(len(x)):
                h[j, i] = (x[i] - reader.centre) / reader.width * (h[j - 1, i] if j else 1.0)
    for row in range(rank):
        for j in range(k):
            for i in range(len(x) if reader.whitening[row, j] else 0):
                z[row, i] += reader.whitening[row, j] * (h[j, i] - reader.observed[j])
    return z


@routine
def read_mesh(store: Store, mesh: Array, reader: Reader) -> tuple[Array, Array]:
    """The log weight and z of every node. A node where z overflows has no weight."""
    x, logs = np.empty(len(mesh) * NODES), np.empty(len(mesh) * NODES)
    for p in range(len(mesh)):
        for i in range(NODES):
            x[p * NODES + i], logs[p * NODES + i] = store.nodes[mesh[p], X, i], store.nodes[mesh[p], LOG, i]
    z = read(reader, x)
    for j in range(len(z)):
        for i in range(len(x)):
            if not abs(z[j, i]) < _LARGEST:
                logs[i], z[j, i] = -np.inf, 0.0
    return logs, z


@routine
def pull_mesh(store: Store, mesh: Array, bars: Array, factor: float) -> None:
    """Add to the gradient, where ``factor * bars`` is the derivative in the log weight of every node."""
    for p in range(len(mesh)):
        pull(store, mesh[p], bars[p * NODES : (p + 1) * NODES], factor)


@routine
def with_cuts(logs: Array, z: Array, ends: Array, constraints: Constraints) -> Nodes:
    """Give nodes their cells and the cuts' statistics. They come in equal runs, each of which lies up to an end."""
    cuts, run = constraints.cuts, len(logs) // max(len(ends), 1)
    wide, cell = np.empty((constraints.noise.shape[1], len(logs))), np.zeros(len(logs), np.int64)
    counts, cells, row, before = np.zeros(len(cuts) + 1), 0, len(z), 0.0
    for j in range(len(z)):
        for i in range(len(logs)):
            wide[j, i] = z[j, i]
    for cut in cuts:
        for i in range(len(logs)):
            if is_loose(cut):
                wide[row, i] = (ends[i // run] <= cut[POSITION]) - cut[BELOW] / constraints.n
            else:
                cell[i] += ends[i // run] > cut[POSITION]
        if is_loose(cut):
            row += 1
        else:
            counts[cells], before, cells = cut[BELOW] - before, cut[BELOW], cells + 1
    counts[cells] = constraints.n - before
    return Nodes(logs, wide, cell, counts[: cells + 1], constraints.noise)


@inlined
def _importance(nodes: Nodes, tilt: Tilt, node: int) -> float:
    """The covariance needs fewer digits than the mass does, but reaches further out."""
    squared = 0.0
    for j in range(len(nodes.z)):
        squared += nodes.z[j, node] ** 2
    return tilt.weights[node] * (1 + squared / 100)


@routine
def project(
    store: Store, mesh: Array, reader: Reader, constraints: Constraints, shift: Array, tilted: bool
) -> tuple[Array, Nodes, Tilt]:
    """Tilt the law on ``mesh`` until z has the means ``shift``, and return the mesh that this needs.

    If not ``tilted``, the multipliers stay 0. The store fails if there is no accurate solution.
    """
    multipliers, shares, failures = np.zeros(0), np.empty(NODES), 0
    for _ in range(_MOST_ROUNDS):
        logs, z = read_mesh(store, mesh, reader)
        ends = np.empty(len(mesh))
        for p in range(len(mesh)):
            ends[p] = store.panels[mesh[p], END]
        for j in range(len(shift)):
            for i in range(len(logs)):
                z[j, i] -= shift[j]
        nodes = with_cuts(logs, z, ends, constraints)
        tilt = untilted(nodes)
        for j in range(len(multipliers)):
            tilt.multipliers[j] = multipliers[j]
        multipliers = tilt.multipliers
        converged = minimise(nodes, tilt) if tilted else abs(reweigh(nodes, tilt, 1.0)) < np.inf
        # A failure may only mean that the means are near the edge of what these nodes can give.
        failures += not converged
        size, total = 0.0, 0.0
        for j in range(len(multipliers)):
            size += abs(multipliers[j])
        for i in range(len(logs)):
            total += _importance(nodes, tilt, i)
        # n times the error is what reaches the log likelihood, so a small study needs fewer digits.
        tolerance = max(TOLERANCE, 1e-5 / max(constraints.n, 100.0)) * total
        tolerance *= 1 + (abs(tilt.cumulant[0]) / constraints.n) ** 2 / 100 if converged else 1e6
        keep, kept, first = np.empty(len(mesh), np.int64), 0, store.state[0]
        for p in range(len(mesh)):
            weight = 0.0
            for i in range(NODES):
                shares[i] = _importance(nodes, tilt, p * NODES + i)
                weight += shares[i]
            noise = (1 + size) * (reader.rounding + 1e-15) if converged else 0.0
            rule = store.panels[mesh[p], KIND] == RULE
            if rule and weight > 0 and weight * relative_error(store, mesh[p], shares, noise) > tolerance:
                split(store, mesh[p], shares)
            else:
                keep[kept], kept = mesh[p], kept + 1
        if kept == len(mesh) and converged:
            return mesh, nodes, tilt
        if kept == len(mesh) or failures > _MOST_FAILURES or failed(store):
            break
        mesh, multipliers = extended(store, keep, kept, first), multipliers if converged else multipliers[:0]
    fail(store)
    return mesh, nodes, tilt
