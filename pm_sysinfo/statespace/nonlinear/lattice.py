"""One step of the grid filter: a lattice that covers and resolves the filtered density.

A step's coordinates z whiten the noise that led to it: x = L z, or mean + L z at the first step, where LL' is
its covariance. The predicted density is then a sum of unit Gaussians, one for each node of the step before, and each is
a product over the axes. On smooth integrands the trapezoid rule converges faster than any power of the spacing.

With one state, the second axis has a single node at 0.
"""

import math
from typing import NamedTuple

import numpy as np

from pm_sysinfo.core.linalg import clear
from pm_sysinfo.core.native import hot, inlined
from pm_sysinfo.core.rows import WIDEST, Rows, fma, like, load, plain, row, size, store, zeros
from pm_sysinfo.statespace.nonlinear.machine import DENSITY, MOVE, Site, is_gap, run

# A node's columns: its filtered mass; its predicted density in z, times (2π)^(m/2); the mean of the next z from it,
# on both axes; how far from that mean it spreads, or −1; and the log density of the observation. What
# has not been evaluated is +inf.
MASS, PREDICTED, CENTRE, REACH, LIKELIHOOD, COLUMNS = 0, 1, 2, 4, 5, 6
# A box's columns: for both axes its corner, spacing, exp(−spacing²) and number of nodes; the row of its first node;
# and the origin and the matrix L that turn z into x.
CORNER, SPACING, DECAY, COUNT, START, ORIGIN, FACTOR, BOX = 0, 2, 4, 6, 8, 9, 11, 15

type Square = tuple[float, float, float, float]  # A 2-by-2 matrix, row by row.


class Scratch(NamedTuple):
    m: int
    factor: Square  # L for the process noise
    inverse: Square
    small: Rows  # Rows of 8: a state, a result, a cotangent, then what `assess` finds.
    lines: Rows  # Five rows as long as any axis: the Gaussian along each axis, and three sums.
    plane: Rows


@inlined
def count(box: Rows) -> int:
    return int(box[COUNT] * box[COUNT + 1])


@inlined
def place(x: Rows, box: Rows, i: int, j: int) -> None:
    """The state at a node."""
    first, second = box[CORNER] + i * box[SPACING], box[CORNER + 1] + j * box[SPACING + 1]
    x[0] = box[ORIGIN] + box[FACTOR] * first + box[FACTOR + 1] * second
    x[1] = box[ORIGIN + 1] + box[FACTOR + 2] * first + box[FACTOR + 3] * second


@inlined
def plane_of(s: Scratch, box: Rows) -> Rows:
    return like(s.plane, plain(s.plane, int(box[COUNT])))


@hot
def bell(line: Rows, box: Rows, axis: int, source: Rows) -> tuple[int, int]:
    """Write exp(−r²/2) at the nodes of one axis within the source's reach, and give their range.

    The line is zero from there to the next whole chunks.
    """
    spacing, centre, nodes = box[SPACING + axis], source[CENTRE + axis] - box[CORNER + axis], box[COUNT + axis]
    if nodes == 1:
        line[0] = 1.0
        return 0, 1
    low = int(min(max(np.ceil((centre - source[REACH]) / spacing), 0.0), nodes))
    high = int(max(min(np.floor((centre + source[REACH]) / spacing) + 1, nodes), 0.0))
    if low < high:
        store(line, 0, low & -WIDEST, zeros(line))
        store(line, 0, (high - 1) & -WIDEST, zeros(line))
        distance = low * spacing - centre
        value, ratio = math.exp(-0.5 * distance**2), math.exp(-spacing * (distance + 0.5 * spacing))
        for i in range(low, high):
            line[i] = value
            value *= ratio
            ratio *= box[DECAY + axis]
    return low, high


@hot
def spread(s: Scratch, box: Rows, sources: Rows, number: int) -> float:
    """Fill the plane with the predicted density, and return the number of terms that took."""
    plane, across, down, work = plane_of(s, box), s.lines, row(s.lines, 1), 0.0
    clear(plane, int(box[COUNT + 1]))
    for k in range(number):
        if sources[k, REACH] >= 0:
            low, high = bell(across, box, 0, row(sources, k))
            top, bottom = bell(down, box, 1, row(sources, k))
            for j in range(top, bottom if low < high else top):
                factor = sources[k, MASS] * down[j]
                for i in range(low & -WIDEST, high, WIDEST):
                    store(plane, j, i, fma(factor, load(across, 0, i), load(plane, j, i)))
            work += (high - low) * (bottom - top) + 8 * (high - low + bottom - top)
    return work


@hot
def weigh(s: Scratch, box: Rows, nodes: Rows, site: Site) -> float:
    """Give each node its log filtered density, up to a constant, in place of its mass.

    Returns the greatest; NaN if the likelihood is NaN at every node, as it is for invalid parameters.
    """
    plane, peak, gap, result = plane_of(s, box), math.nan, is_gap(site.y), row(s.small, 1)
    for j in range(int(box[COUNT + 1])):
        for i in range(size(plane)):
            node = row(nodes, j * size(plane) + i)
            node[PREDICTED], node[MASS] = plane[j, i], -math.inf
            node[LIKELIHOOD] = node[CENTRE] = node[CENTRE + 1] = math.inf
            if plane[j, i] > 1e-290:
                place(s.small, box, i, j)
                result[0] = 0.0
                if not gap:
                    run(site, DENSITY, s.small, s.small, result)
                node[LIKELIHOOD] = result[0]
                if not math.isnan(result[0]):
                    node[MASS] = result[0] + math.log(plane[j, i])
                    peak = peak if peak > node[MASS] else node[MASS]
    return peak


@inlined
def _known(value: float) -> float:
    return value if value < math.inf else 0.0


@inlined
def _bend(nodes: Rows, k: int, stride: int, column: int) -> float:
    return abs(nodes[k - stride, column] + nodes[k + stride, column] - 2 * nodes[k, column])


@hot
def assess(s: Scratch, box: Rows, nodes: Rows, site: Site, floor: float, depth: float) -> Rows:
    """Move the nodes that may matter, and give for both axes the roughness, the first such node and the last.

    A node may matter if its log density could pass ``floor`` within a cell. Roughness is the squared ratio of the
    spacing to the width of the integrand: a sum of the curvatures of the predicted density, of the likelihood, and
    of the next step's Gaussian as a function of this state. It counts for less at nodes that weigh less.
    """
    found, moved, wide, tall = row(s.small, 3), row(s.small, 1), int(box[COUNT]), int(box[COUNT + 1])
    for axis in range(2):
        found[axis], found[2 + axis], found[4 + axis] = 0.0, math.inf, -1.0
    for j in range(tall):
        for i in range(wide):
            k = j * wide + i
            across = _known(_bend(nodes, k, 1, LIKELIHOOD)) if 0 < i < wide - 1 else 0.0
            down = _known(_bend(nodes, k, wide, LIKELIHOOD)) if 0 < j < tall - 1 else 0.0
            share = min((nodes[k, MASS] + 0.5 * (across + down) - floor) / depth, 1.0)
            if share > 0:
                place(s.small, box, i, j)
                moved[1] = 0.0
                run(site, MOVE, s.small, s.small, moved)
                nodes[k, CENTRE] = s.inverse[0] * moved[0] + s.inverse[1] * moved[1]
                nodes[k, CENTRE + 1] = s.inverse[2] * moved[0] + s.inverse[3] * moved[1]
                for axis in range(s.m):
                    index, other, rough = (j, k - wide, down) if axis else (i, k - 1, across)
                    if index > 0:
                        first = nodes[k, CENTRE] - nodes[other, CENTRE]
                        rough += _known(first**2 + (nodes[k, CENTRE + 1] - nodes[other, CENTRE + 1]) ** 2)
                    found[axis] = max(found[axis], share * (rough + box[SPACING + axis] ** 2))
                    found[2 + axis], found[4 + axis] = min(found[2 + axis], index), max(found[4 + axis], index)
    return found


@hot
def settle(box: Rows, nodes: Rows, peak: float, depth: float, bounds: Rows) -> float:
    """Turn log densities into masses, set ``bounds`` (low, low, high, high) for the next step, and give their sum."""
    total = 0.0
    bounds[0] = bounds[1] = math.inf
    bounds[2] = bounds[3] = -math.inf
    for k in range(count(box)):
        node = row(nodes, k)
        height, node[REACH] = node[MASS] - peak + depth, -1.0
        node[MASS] = math.exp(node[MASS] - peak) if height > 0 else 0.0
        total += node[MASS]
        if height > 0 and math.isfinite(node[CENTRE] + node[CENTRE + 1]):
            node[REACH] = math.sqrt(2 * height)
            for axis in range(2):
                bounds[axis] = min(bounds[axis], node[CENTRE + axis] - node[REACH])
                bounds[2 + axis] = max(bounds[2 + axis], node[CENTRE + axis] + node[REACH])
    for k in range(count(box)):
        nodes[k, MASS] /= total
    return total


@inlined
def _exists(value: float) -> bool:
    return value > -math.inf


@hot
def corner_error(box: Rows, nodes: Rows, m: int) -> float:
    """A bound on the relative error from edges, jumps and corners in the likelihood and the transition.

    There the trapezoid rule converges slowly and erratically, so that two passes may agree by chance. A corner shows
    as a second difference that is far above those two nodes away.
    """
    wide, error = int(box[COUNT]), 0.0
    for j in range(int(box[COUNT + 1])):
        for i in range(wide):
            k = j * wide + i
            for axis in range(m if nodes[k, MASS] > 1e-15 else 0):
                index, stride = (j, wide) if axis else (i, 1)
                room = min(index, box[COUNT + axis] - 1 - index)
                for column in (LIKELIHOOD, CENTRE, CENTRE + 1):
                    if room >= 1 and not (_exists(nodes[k - stride, column]) and _exists(nodes[k + stride, column])):
                        error += nodes[k, MASS] * _exists(nodes[k, column])
                    elif room >= 3:
                        near = _bend(nodes, k - 2 * stride, stride, column) + _bend(
                            nodes, k + 2 * stride, stride, column
                        )
                        excess = _known(_bend(nodes, k, stride, column) - 2 * near)
                        error += nodes[k, MASS] * min(max(excess / 4, 0.0), 1.0)
    return error


@hot
def gather(s: Scratch, box: Rows, source: Rows, sums: Rows) -> None:
    """The sums of the plane under a source's Gaussian, times 1, r₀, r₁, r₀², r₀r₁ and r₁², with r = z − centre."""
    plane, across, down, lines = plane_of(s, box), s.lines, row(s.lines, 1), row(s.lines, 2)
    low, high = bell(across, box, 0, source)
    top, bottom = bell(down, box, 1, source)
    for i in range(low & -WIDEST, high, WIDEST):
        zeroth = first = second = zeros(plane)
        for j in range(top, bottom):
            chunk, r = load(plane, j, i), box[CORNER + 1] + j * box[SPACING + 1] - source[CENTRE + 1]
            zeroth, first = fma(down[j], chunk, zeroth), fma(down[j] * r, chunk, first)
            second = fma(down[j] * r * r, chunk, second)
        store(lines, 0, i, zeroth)
        store(lines, 1, i, first)
        store(lines, 2, i, second)
    clear(sums, 1)
    for i in range(low, high):
        r, zeroth_sum, first_sum = box[CORNER] + i * box[SPACING] - source[CENTRE], lines[0, i], lines[1, i]
        sums[0] += across[i] * zeroth_sum
        sums[1] += across[i] * zeroth_sum * r
        sums[2] += across[i] * first_sum
        sums[3] += across[i] * zeroth_sum * r * r
        sums[4] += across[i] * first_sum * r
        sums[5] += across[i] * lines[2, i]
