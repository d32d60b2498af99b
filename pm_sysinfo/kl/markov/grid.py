"""The grid of a Markov model: windows (x, lags) of evenly spaced nodes, as the edges of a graph.

The trapezoid rule converges exponentially for a smooth density. Only windows inside an ellipsoid of the
data's autocovariance are kept, so a persistent series makes a long thin graph and a banded matrix.
"""

import math
from typing import NamedTuple

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.native import hot, routine

# How the even coordinate y gives x: as it is, lower + exp(y), a logistic between the bounds, or whole numbers.
LINEAR, LOG, LOGIT, WHOLE = 0, 1, 2, 3
MOST_NODES, MOST_EDGES, MOST_WORK = 4000, 500_000, 4e10


class Grid(NamedTuple):
    nodes: Array  # (order + 1, edges): positions in the arrays below, the most recent first
    outermost: Array  # (edges,): whether the radius, not the support, is what stops a further x
    x: Array
    y: Array
    log_width: Array  # of a node's cell, in x
    log_stretch: Array  # log dx/dy


@hot
def to_value(axis: Array, y: float) -> tuple[float, float]:
    """x and log dx/dy. ``axis`` is (kind, lower, upper)."""
    if axis[0] == LOG:
        return axis[1] + np.exp(y), y
    if axis[0] == LOGIT:
        width = axis[2] - axis[1]
        return axis[1] + width / (1 + np.exp(-y)), np.log(width) - abs(y) - 2 * np.log1p(np.exp(-abs(y)))
    return y, 0.0


@hot
def _crowd(inside: float, scale: float) -> tuple[float, float]:
    """How far a node moves to stay within a bound that it is ``inside`` of, and the share of width it loses.

    Nodes crowd together smoothly there, so a density that ends abruptly still converges fast.
    """
    t = min(inside / scale, 40.0)
    tail = math.erfc(t / math.sqrt(2)) / 2
    return scale * (np.exp(-t * t / 2) / math.sqrt(2 * np.pi) - t * tail), tail


@routine
def make_grid(axis: Array, ellipsoid: Array, radius: float, step: float) -> Grid:
    """The windows y with |ellipsoid @ (1, y)| within ``radius``; none if there would be too many.

    ``ellipsoid`` is triangular, and takes the oldest value first.
    """
    order, lower, upper, crowding = len(ellipsoid) - 1, axis[1], axis[2], 1.5 * step
    centre, reach = -ellipsoid[0, 0] / ellipsoid[0, 1], radius / ellipsoid[0, 1]
    low, high = -np.inf, np.inf
    if axis[0] == LINEAR:
        low, high = lower - 6 * crowding, upper + 6 * crowding
    elif axis[0] == WHOLE:
        low, high = lower, upper
    start = max(low, np.floor((centre - reach) / step) * step)
    wanted = (min(high, centre + reach) - start) / step + 1
    size = int(wanted) if 1 <= wanted <= MOST_NODES else 0

    x, y, log_width, log_stretch = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    for i in range(size):
        y[i], share = start + i * step, 1.0
        if axis[0] == LINEAR:
            (up, below), (down, above) = _crowd(y[i] - lower, crowding), _crowd(upper - y[i], crowding)
            y[i], share = y[i] + up - down, 1 - below - above
        x[i], log_stretch[i] = to_value(axis, y[i])
        log_width[i] = np.log(step * share) + log_stretch[i]

    # The first pass only counts.
    nodes, outermost = np.empty((order + 1, 0), np.int64), np.empty(0, np.bool_)
    for filling in range(2):
        edges = 0
        for older in range(size if order == 2 else 1):
            for lag in range(size):
                used, offset = 0.0, 0.0
                for row in range(order + 1):
                    used += offset**2
                    offset = ellipsoid[row, 0] + ellipsoid[row, order] * y[lag]
                    offset += ellipsoid[row, 1] * y[older] if order == 2 else 0.0
                if used > radius**2:
                    continue
                slope, room = ellipsoid[order, order + 1], np.sqrt(radius**2 - used)
                begin, end = _count_below(y, (-room - offset) / slope), _count_below(y, (room - offset) / slope)
                for i in range(begin, end if filling else begin):
                    edge = edges + i - begin
                    nodes[order, edge], nodes[1, edge], nodes[0, edge] = older, lag, i
                    at = start + i * step
                    outermost[edge] = (i == begin and at - step >= low) or (i == end - 1 and at + step <= high)
                edges += end - begin
        if filling or edges > MOST_EDGES:
            break
        nodes, outermost = np.empty((order + 1, edges), np.int64), np.empty(edges, np.bool_)
    return Grid(nodes, outermost, x, y, log_width, log_stretch)


@hot
def _count_below(ordered: Array, value: float) -> int:
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ordered[middle] < value else (low, middle)
    return low


@routine
def connect(grid: Grid, usable: Array) -> tuple[Array, Array, Array]:
    """The usable edges that are no dead end, and the states that they leave and enter; none if too costly."""
    nodes, size, order = grid.nodes, len(grid.x), len(grid.nodes) - 1
    kept, source, target = np.empty(len(usable), np.int64), nodes[1].copy(), nodes[0].copy()
    count = 0
    for edge in range(len(usable)):
        if usable[edge]:
            kept[count] = edge
            source[count] = nodes[1, edge] + (order - 1) * size * nodes[order, edge]
            target[count] = nodes[0, edge] + (order - 1) * size * nodes[1, edge]
            count += 1
    marks, before = np.empty(size**order, np.int32), -1
    while count != before:
        marks.fill(0)
        for edge in range(count):
            marks[source[edge]] |= 1
            marks[target[edge]] |= 2
        before, count = count, 0
        for edge in range(before):
            if marks[source[edge]] == 3 and marks[target[edge]] == 3:
                kept[count], source[count], target[count] = kept[edge], source[edge], target[edge]
                count += 1
    states, half = 0, 0
    for state in range(len(marks)):
        marks[state], states = states, states + (marks[state] == 3)
    for edge in range(count):
        source[edge], target[edge] = marks[source[edge]], marks[target[edge]]
        half = max(half, abs(source[edge] - target[edge]))
    count *= float(states) * half**2 <= MOST_WORK
    return kept[:count], source[:count], target[:count]
