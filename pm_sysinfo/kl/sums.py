"""The likelihood of the sum of z over n points, given whatever is known of their order."""

import math
from typing import NamedTuple

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.native import routine
from pm_sysinfo.core.panels import EDGE, END, KIND, NODES, SLIVER, Store, fail, failed
from pm_sysinfo.core.quadrature import edge, joined, log_mass, pull_mass, restrict
from pm_sysinfo.kl.newton import Nodes, Tilt, minimise, untilted
from pm_sysinfo.kl.projection import HALF_WIDTH, POSITION, Constraints, Reader, project, pull_mesh, with_cuts
from pm_sysinfo.kl.reach import Limits, narrow, pull_reach
from pm_sysinfo.kl.saddlepoint import log_density


class Solution(NamedTuple):
    value: float
    ends: Array  # (2,): the range used
    tilt: Tilt


@routine
def _score(nodes: Nodes, tilt: Tilt, bend: float, density: bool) -> tuple[float, Array, Array]:
    """As `log_density`, or else for −nD."""
    if density:
        return log_density(nodes, tilt, bend, True)
    value, bars = tilt.cumulant[1], np.empty(len(tilt.mean))
    for j in range(len(bars)):
        bars[j] = tilt.multipliers[j] ** 2 / 2
    return value, tilt.weights, bars


@routine
def of_sum(
    store: Store, whole: Array, reader: Reader, limits: Limits, constraints: Constraints, bend: float, density: bool
) -> Solution:
    """The log ``density`` that the sum is 0 and the points are in their cells, or else −nD. Adds its gradient.

    The derivative in each noise variance replaces that variance.
    """
    cuts = constraints.cuts
    for attempt in range(2):
        reach = narrow(store, whole, reader, limits, constraints.n, attempt == 0)
        mesh = whole[:0]
        for k in range(len(cuts) + 1):
            a = max(cuts[k - 1, POSITION], reach.ends[0]) if k else reach.ends[0]
            b = min(cuts[k, POSITION], reach.ends[1]) if k < len(cuts) else reach.ends[1]
            mesh = joined(mesh, restrict(store, whole, a, b))
        for side in range(2):
            if reach.ends[side] != limits.allowed[side]:
                mesh = joined(mesh, edge(store, reach.ends[side]))
        mesh, nodes, tilt = project(store, mesh, reader, constraints, np.zeros(0), True)
        if not failed(store) or attempt or len(reach.inner) == 0 or store.state[0] == len(store.panels):
            break
        store.state[2] = 0  # The narrowed range may be too narrow for these means.
    if failed(store):
        return Solution(-np.inf, reach.ends, tilt)

    value, bars, noise_bars = _score(nodes, tilt, bend, density)
    pull_mesh(store, mesh, bars, 1.0)
    for p in range(len(mesh)):
        if store.panels[mesh[p], KIND] == EDGE:
            side = np.int64(store.panels[mesh[p], END] == reach.ends[1])
            pull_reach(store, reach, side, (2 * side - 1) * bars[p * NODES] * math.exp(-SLIVER))
    for j in range(len(noise_bars)):
        constraints.noise[0, j] = noise_bars[j]
    return Solution(value, reach.ends, tilt)


@routine
def given_cuts(
    store: Store,
    whole: Array,
    reader: Reader,
    limits: Limits,
    constraints: Constraints,
    bounds: Array,
    bend: float,
    density: bool,
) -> Solution:
    """`of_sum`, divided by the chance that the points are within ``bounds`` and on their sides of the cuts.

    A rounded quantile leaves the count below its middle uncertain by the count in its interval, a uniform error.
    """
    n, cuts, rank = constraints.n, constraints.cuts, len(reader.whitening)
    noise, row = np.zeros((2, constraints.noise.shape[1] - rank)), 0
    for cut in cuts:
        if cut[HALF_WIDTH]:
            interval = restrict(store, whole, cut[POSITION] - cut[HALF_WIDTH], cut[POSITION] + cut[HALF_WIDTH])
            noise[0, row] = constraints.noise[0, rank + row] = (n * math.exp(log_mass(store, interval))) ** 2 / 12
            row += 1
    solution = of_sum(store, whole, reader, limits, constraints, bend, density)

    logs, ends = np.empty(len(cuts) + 1), np.empty(len(cuts) + 1)
    meshes, starts = whole[:0], np.zeros(len(cuts) + 2, np.int64)
    for k in range(len(ends)):
        ends[k] = cuts[k, POSITION] if k < len(cuts) else bounds[1]
        segment = restrict(store, whole, ends[k - 1] if k else bounds[0], ends[k])
        logs[k], meshes, starts[k + 1] = log_mass(store, segment), joined(meshes, segment), starts[k] + len(segment)
    nodes = with_cuts(logs, np.empty((0, len(logs))), ends, Constraints(n, cuts, noise))
    tilt = untilted(nodes)
    if not minimise(nodes, tilt):
        fail(store)
    chance, bars, noise_bars = _score(nodes, tilt, 0.0, density)
    for k in range(len(ends)):
        pull_mass(store, meshes[starts[k] : starts[k + 1]], -bars[k])
    row = 0
    for cut in cuts:
        if cut[HALF_WIDTH]:
            interval = restrict(store, whole, cut[POSITION] - cut[HALF_WIDTH], cut[POSITION] + cut[HALF_WIDTH])
            pull_mass(store, interval, 2 * noise[0, row] * (constraints.noise[0, rank + row] - noise_bars[row]))
            row += 1
    return Solution(solution.value - chance, solution.ends, solution.tilt)
