"""What the grid filter's densities give: the gradient, moments, paths, and the densities themselves."""

import math
from typing import Any, NamedTuple

import numba
import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.kernel import array_kernel, scalar_kernel
from pm_sysinfo.core.linalg import add, clear
from pm_sysinfo.core.native import compile_native, hot, inlined
from pm_sysinfo.core.rows import Rows, at, keep_alive, row
from pm_sysinfo.statespace.nonlinear.grid import allocate, frame, inverted, solve
from pm_sysinfo.statespace.nonlinear.lattice import (
    CENTRE,
    CORNER,
    COUNT,
    FACTOR,
    MASS,
    ORIGIN,
    PREDICTED,
    REACH,
    SPACING,
    START,
    Scratch,
    Square,
    count,
    gather,
    place,
    plane_of,
)
from pm_sysinfo.statespace.nonlinear.machine import BACK, DENSITY, MODEL, MOVE, Model, is_gap, run, site_at, steps_seen

UNSOLVED = (
    "The grid filter cannot meet its tolerance within its limits. The usual causes are noise that is tiny beside the "
    "states' spread, a density with corners or edges, and data that the parameters make all but impossible."
)


@inlined
def _locate(s: Scratch, box: Rows, k: int) -> None:
    place(s.small, box, k % int(box[COUNT]), k // int(box[COUNT]))


@inlined
def _mean_score(mean_bar: Rows, mass: float, inverse: Square, sums: Rows, m: int) -> None:
    """L⁻ᵀ Σ r, given `gather`'s sums."""
    for i in range(m):
        mean_bar[i] = mass * (inverse[i] * sums[1] + inverse[2 + i] * sums[2])


@hot
def _cov_score(cov_bar: Array, inverse: Square, sums: Rows) -> None:
    """L⁻ᵀ Σ (rr' − I) L⁻¹ / 2, given `gather`'s sums."""
    for i in range(len(cov_bar)):
        for j in range(len(cov_bar)):
            first = (sums[3] - sums[0]) * inverse[j] + sums[4] * inverse[2 + j]
            second = sums[4] * inverse[j] + (sums[5] - sums[0]) * inverse[2 + j]
            cov_bar[i, j] = 0.5 * (inverse[i] * first + inverse[2 + i] * second)


@scalar_kernel(f"{MODEL},()->()", constants=(0, 7, 8))
def log_likelihood(wanted: tuple[bool, ...], model: Model, bars: tuple[Array, ...]) -> float:
    """log p(y) to the tolerance that is the last input.

    The gradient is the smoothed expectation of the gradient of log p(x, y), by Fisher's identity. The backward pass
    turns each node's filtered mass into its smoothed one.
    """
    value, _, boxes, nodes = solve(model[:8], steps_seen(model[7]), model[8][()])
    differentiate = False
    for flag in wanted:
        differentiate |= flag
    if not (differentiate and math.isfinite(value)) or len(boxes) == 0:
        return value
    memory, s = allocate(model[:8])
    unused, bar, sums, totals = row(s.small, 1), row(s.small, 2), row(s.small, 3), row(s.small, 4)
    clear(totals, 1)
    for t in range(len(boxes) - 1, -1, -1):
        box, site = at(boxes, t), site_at(t, model, bars)
        here, plane, wide, gap = at(nodes, int(box[START])), plane_of(s, box), int(box[COUNT]), is_gap(site.y)
        for k in range(count(box) if t + 1 < len(boxes) else 0):
            mass, here[k, MASS] = here[k, MASS], 0.0
            if here[k, REACH] >= 0:
                gather(s, at(boxes, t + 1), row(here, k), sums)
                here[k, MASS] = mass * sums[0]
                if here[k, MASS] > 0:
                    add(totals, mass, sums, 1)
                    _mean_score(bar, mass, s.inverse, sums, s.m)
                    _locate(s, box, k)
                    run(site, MOVE + BACK, s.small, bar, unused)
        clear(plane, int(box[COUNT + 1]))
        for k in range(count(box)):
            if here[k, MASS] > 0:
                plane[k // wide, k % wide], bar[0] = here[k, MASS] / here[k, PREDICTED], here[k, MASS]
                if not gap:
                    _locate(s, box, k)
                    run(site, DENSITY + BACK, s.small, bar, unused)
    _cov_score(bars[3], s.inverse, totals)
    gather(s, at(boxes, 0), at(nodes, 0), sums)
    inverse = inverted(frame(model[:8], model[6]))
    _cov_score(bars[5], inverse, sums)
    _mean_score(at(bars[4], 0), 1.0, inverse, sums, s.m)
    keep_alive((memory, boxes, nodes))
    return value


@array_kernel(f"{MODEL},()->(n),(n,m),(n,m,m)")
def moments(model: Model, outputs: tuple[Array, ...]) -> None:
    """For each step: log p(y[t] | earlier y), and the filtered mean and covariance. A failure shows in the first."""
    value, terms, boxes, nodes = solve(model[:8], len(model[7]), model[8][()])
    if not math.isfinite(value):
        outputs[0][0] = value
        return
    memory, s = allocate(model[:8])
    for t in range(len(boxes)):
        box, mean, cov, outputs[0][t] = at(boxes, t), at(outputs[1], t), at(outputs[2], t), terms[t]
        for second in range(2):
            for k in range(count(box)):
                _locate(s, box, k)
                mass = nodes[int(box[START]) + k, MASS]
                for i in range(s.m):
                    mean[i] += 0.0 if second else mass * s.small[i]
                    for j in range(s.m * second):
                        cov[i, j] += mass * (s.small[i] - mean[i]) * (s.small[j] - mean[j])
    keep_alive((memory, boxes))


@array_kernel(f"{MODEL},(),(n)->(),(n,m)")
def draw_path(model: Model, outputs: tuple[Array, ...]) -> None:
    """The log likelihood, and from uniform numbers a draw of the states on their nodes: NaN after the last y."""
    value, _, boxes, nodes = solve(model[:8], steps_seen(model[7]), model[8][()])
    outputs[0][()], path, first, second = value, outputs[1], 0.0, 0.0
    path.fill(np.nan)
    memory, s = allocate(model[:8])
    for t in range(len(boxes) - 1 if math.isfinite(value) else -1, -1, -1):
        box, total = at(boxes, t), 0.0
        here = at(nodes, int(box[START]))
        for k in range(count(box)):
            factor = 1.0
            if t + 1 < len(boxes):
                square = (first - here[k, CENTRE]) ** 2 + (second - here[k, CENTRE + 1]) ** 2
                factor = math.exp(-0.5 * square) if here[k, REACH] >= 0 else 0.0
            total += factor * here[k, MASS]
            here[k, MASS] = total
        chosen = 0
        while here[chosen, MASS] < (1 - model[9][t]) * total:
            chosen += 1
        first = box[CORNER] + chosen % int(box[COUNT]) * box[SPACING]
        second = box[CORNER + 1] + chosen // int(box[COUNT]) * box[SPACING + 1]
        _locate(s, box, chosen)
        for i in range(s.m):
            path[t, i] = s.small[i]
    keep_alive((memory, boxes, nodes))


class Density(NamedTuple):
    """One step's grid. The first axes of the arrays run over its nodes, one axis for each state.

    The nodes form a lattice, which for two states is turned and sheared. A sum over them times ``volume`` is an
    integral. Where the filtered density is negligible, it is 0 and the nodes may end before the predicted one does.
    """

    points: Array  # (..., m)
    volume: float
    predicted: Array  # p(x[t] | y before t)
    filtered: Array  # p(x[t] | y up to t)
    log_predictive: float  # log p(y[t] | y before t)


def _solve(model: Model, tolerance: float) -> tuple[float, Array, Array, Array]:
    return solve(model, len(model[7]), tolerance)


def densities(*model: Any) -> list[Density]:
    """Each step's densities, from the numbers that `log_likelihood` takes, without batch axes."""
    *arrays, tolerance = (np.array(x, dtype=float, order="C") for x in model)
    log_likelihood.lengths([x.shape for x in (*arrays, tolerance)])
    for array in arrays:
        array.flags.writeable = False  # As kernels have them, to share their compiled code.
    arguments = tuple(arrays), float(tolerance)
    value, terms, boxes, nodes = compile_native(_solve, tuple(map(numba.typeof, arguments))).dispatcher(*arguments)
    if not np.isfinite(value):
        raise ValueError(UNSOLVED)
    m, steps = len(arrays[4]), []
    for box, term in zip(boxes, terms, strict=True):
        wide, tall = box[COUNT : COUNT + 2].astype(int)
        here = nodes[int(box[START]) :][: wide * tall].reshape(tall, wide, -1).swapaxes(0, 1)
        z = box[CORNER : CORNER + 2] + np.moveaxis(np.indices((wide, tall)), 0, -1) * box[SPACING : SPACING + 2]
        factor = box[FACTOR:].reshape(2, 2)
        points, scale = (box[ORIGIN : ORIGIN + 2] + z @ factor.T)[..., :m], np.linalg.det(factor)
        here, points = (here, points) if m == 2 else (here[:, 0], points[:, 0])
        volume, predicted = scale * box[SPACING] * box[SPACING + 1], here[..., PREDICTED] / (2 * np.pi) ** (m / 2)
        steps.append(Density(points, volume, predicted / scale, here[..., MASS] / volume, term))
    return steps
