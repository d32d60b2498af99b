"""The likelihood of the sum of z over n points, given whatever is known of their order."""

import math
from typing import NamedTuple

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.native import routine
from pm_sysinfo.core.panels import EDGE, END, KIND, NODES, SLIVER, Store, fail, failed
from pm_sysinfo.core.quadrature import edge, joined, log_mass, pull_mass, restrict
from pm_sysinfo.kl.newton import Tilt, minimise, untilted
from pm_sysinfo.kl.projection import (
    HALF_WIDTH,
    POSITION,
    SIDE,
    Constraints,
    Reader,
    is_loose,
    project,
    pull_mesh,
    with_cuts,
)
from pm_sysinfo.kl.reach import Limits, narrow, pull_reach
from pm_sysinfo.kl.saddlepoint import log_density


class Solution(NamedTuple):
    value: float
    ends: Array  # (2,): the range used
    tilt: Tilt


@routine
def of_sum(
    store: Store, whole: Array, reader: Reader, limits: Limits, constraints: Constraints, bend: float, density: bool
) -> Solution:
    """The log ``density`` that the sum is 0 and the points are in their cells, or else −nD. Adds its gradient.

    Cuts with a side are for the density, and those with a half-width for −nD.
    """
    cuts = constraints.cuts
    _set_noise(store, whole, constraints)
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

    value, bars = log_density(nodes, tilt, bend, True) if density else (tilt.cumulant[1], tilt.weights)
    _pull_noise(store, whole, constraints, tilt.multipliers)
    pull_mesh(store, mesh, bars, 1.0)
    for p in range(len(mesh)):
        if store.panels[mesh[p], KIND] == EDGE:
            side = 1 if store.panels[mesh[p], END] == reach.ends[1] else 0
            pull_reach(store, reach, side, (2 * side - 1) * bars[p * NODES] * math.exp(-SLIVER))
    return Solution(value, reach.ends, tilt)


@routine
def per_cuts(store: Store, whole: Array, constraints: Constraints, bounds: Array) -> float:
    """Minus the log chance that the points are within ``bounds`` and on their sides of the cuts. Adds its gradient.

    Added to `of_sum`, it conditions on the cuts. ``constraints`` has the noise of the cuts alone.
    """
    cuts = constraints.cuts
    _set_noise(store, whole, constraints)
    logs, ends = np.empty(len(cuts) + 1), np.empty(len(cuts) + 1)
    meshes, starts = whole[:0], np.zeros(len(cuts) + 2, np.int64)
    for k in range(len(ends)):
        ends[k] = cuts[k, POSITION] if k < len(cuts) else bounds[1]
        segment = restrict(store, whole, ends[k - 1] if k else bounds[0], ends[k])
        logs[k], meshes, starts[k + 1] = log_mass(store, segment), joined(meshes, segment), starts[k] + len(segment)
    nodes = with_cuts(logs, np.empty((0, len(logs))), ends, constraints)
    tilt = untilted(nodes)
    if not minimise(nodes, tilt):
        fail(store)
    value, bars = log_density(nodes, tilt, 0.0, True)
    for k in range(len(ends)):
        pull_mass(store, meshes[starts[k] : starts[k + 1]], -bars[k])
    return -value


@routine
def _set_noise(store: Store, whole: Array, constraints: Constraints) -> None:
    """For the loose cuts. A count that is uncertain by the points in an interval has a uniform error."""
    row = constraints.noise.shape[1]
    for cut in constraints.cuts[::-1]:
        row -= is_loose(cut)
        if cut[SIDE]:
            constraints.noise[2, row] = cut[SIDE]
        elif cut[HALF_WIDTH]:
            interval = restrict(store, whole, cut[POSITION] - cut[HALF_WIDTH], cut[POSITION] + cut[HALF_WIDTH])
            constraints.noise[0, row] = (constraints.n * math.exp(log_mass(store, interval))) ** 2 / 12


@routine
def _pull_noise(store: Store, whole: Array, constraints: Constraints, multipliers: Array) -> None:
    """Add the gradient of the minimum of K through those errors' variances."""
    row = len(multipliers)
    for cut in constraints.cuts[::-1]:
        row -= is_loose(cut)
        if cut[HALF_WIDTH]:
            interval = restrict(store, whole, cut[POSITION] - cut[HALF_WIDTH], cut[POSITION] + cut[HALF_WIDTH])
            pull_mass(store, interval, constraints.noise[0, row] * multipliers[row] ** 2)
