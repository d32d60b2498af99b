"""The filtering equation for one or two states, solved on grids until the log likelihood meets a tolerance.

A pass has a ``depth``, the log of the smallest density that it keeps relative to the peak, and a ``fineness``, its
spacing in widths of the integrand. Passes get deeper and finer until the differences between two of them in
log p(y[t] | earlier y), summed without their signs, are under a third of the tolerance, and stay under it
all with a bound for any corners added. The finer pass is the answer.
"""

import math

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.linalg import CANCELLED
from pm_sysinfo.core.native import hot, inlined, routine
from pm_sysinfo.core.rows import WIDEST, Rows, at, keep_alive, padded, row
from pm_sysinfo.statespace.nonlinear.lattice import (
    BOX,
    COLUMNS,
    CORNER,
    COUNT,
    DECAY,
    FACTOR,
    MASS,
    ORIGIN,
    REACH,
    SPACING,
    START,
    Scratch,
    Square,
    assess,
    corner_error,
    count,
    settle,
    spread,
    weigh,
)
from pm_sysinfo.statespace.nonlinear.machine import DENSITY, Model, is_gap, is_valid, run, site_at

MOST_ON_AXIS, MOST_IN_STEP, MOST_IN_ALL = 2**16, 2**19, 2**24
MOST_WORK = 5e7  # Terms in a step's sums, on average.
DEEPEST, FINEST = 600.0, 0.01


@routine
def frame(model: Model, cov: Array) -> Square:
    """L with LL' = cov, turned so that the likelihood changes most along the first axis. NaN if cov is singular.

    An observation of one combination of the states makes a narrow ridge, which only a lattice in line with it
    resolves with few nodes. One state gets a second of unit variance.
    """
    a = math.sqrt(cov[0, 0]) if cov[0, 0] > 0 else math.nan
    if len(cov) == 1:
        return a, 0.0, 0.0, 1.0
    b = 0.5 * (cov[0, 1] + cov[1, 0]) / a
    c = math.sqrt(cov[1, 1] - b * b) if cov[1, 1] - b * b > CANCELLED * cov[1, 1] else math.nan
    probes, along, across = np.zeros((4, 2)), 0.0, 0.0
    for t in range(0, len(model[7]), 1 + len(model[7]) // 16):
        for k in range(3):
            probes[3, 0] = model[5][0] + a * (math.sin(t + 1.0) + 1e-4 * (k == 1))
            probes[3, 1] = model[5][1] + c * (math.cos(t + 1.0) + 1e-4 * (k == 2)) + 1e-4 * b * (k == 1)
            run(site_at(t, model, model[1:]), DENSITY, at(probes, 3), at(probes, 3), at(probes, k))
        first, second = probes[1, 0] - probes[0, 0], probes[2, 0] - probes[0, 0]
        square = first**2 + second**2
        if 0 < square < math.inf:
            along, across = along + (first**2 - second**2) / square, across + 2 * first * second / square
    angle = 0.5 * math.atan2(across, along)
    cos, sin = math.cos(angle), math.sin(angle)
    return a * cos, -a * sin, b * cos + c * sin, c * cos - b * sin


@inlined
def inverted(matrix: Square) -> Square:
    a, b, c, d = matrix
    scale = 1 / (a * d - b * c)
    return d * scale, -b * scale, -c * scale, a * scale


@routine
def allocate(model: Model) -> tuple[Array, Scratch]:
    memory = np.empty(5 * MOST_ON_AXIS + MOST_IN_STEP + 9 * WIDEST)  # Only the pages that are touched cost anything.
    small, lines = padded(memory, WIDEST, 0), padded(memory[8 * WIDEST :], MOST_ON_AXIS, 0)
    factor = frame(model, model[4])
    return memory, Scratch(len(model[4]), factor, inverted(factor), small, lines, row(lines, 5))


@hot
def _lay_out(box: Rows, bounds: Rows, m: int) -> bool:
    """Cover ``bounds`` at the box's spacing, if that is within the limits."""
    box[CORNER + 1], box[COUNT + 1] = 0.0, 1.0
    for axis in range(m):
        spacing = box[SPACING + axis]
        box[COUNT + axis] = np.ceil((bounds[2 + axis] - bounds[axis]) / spacing) + 2
        box[CORNER + axis], box[DECAY + axis] = bounds[axis], math.exp(-(spacing**2))
        # Too many nodes, or nodes so close that rounding would move them.
        if not (2 < box[COUNT + axis] <= MOST_ON_AXIS and spacing > 1e-11 * abs(bounds[axis])):
            return False
    return (box[COUNT] + WIDEST) * box[COUNT + 1] <= MOST_IN_STEP


@routine
def _sweep(
    model: Model, nodes: Array, boxes: Array, terms: Array, depth: float, fineness: float
) -> tuple[float, Array]:
    """One pass. Gives the log likelihood, and the nodes, which may have moved.

    The first is −inf for invalid parameters, NaN past the limits, and +inf if another pass may do better.
    """
    memory, s = allocate(model)
    bounds, trial, m = row(s.small, 4), row(s.small, 5), s.m
    for k in range(COLUMNS):  # The first step's only source.
        nodes[0, k] = 0.0
    nodes[0, MASS], nodes[0, REACH] = 1.0, math.sqrt(2 * depth)
    for axis in range(2):
        bounds[axis], bounds[2 + axis], trial[axis] = -nodes[0, REACH], nodes[0, REACH], fineness / 1.5
    sources, start, work, total = 0, 1, 0.0, 0.0
    for t in range(len(terms)):
        box, site, factor = at(boxes, t), site_at(t, model, model[1:]), s.factor if t else frame(model, model[6])
        box[START] = start
        box[FACTOR], box[FACTOR + 1], box[FACTOR + 2], box[FACTOR + 3] = factor
        for axis in range(2):
            box[SPACING + axis] = trial[axis] if axis < m else 1.0
            box[ORIGIN + axis] = model[5][axis] if t == 0 and axis < m else 0.0
        resolved, peak = False, 0.0
        while not resolved:
            if not _lay_out(box, bounds, m) or start + count(box) > MOST_IN_ALL or work > MOST_WORK * (t + 20):
                return math.nan, nodes
            if start + count(box) > len(nodes):
                nodes = _grown(nodes, start, min(2 * (start + count(box)), MOST_IN_ALL))
            work += spread(s, box, row(at(nodes, 0), sources), start - sources)
            peak = weigh(s, box, at(nodes, start), site)
            if not math.isfinite(peak):
                # The states that can give this observation may lie between the nodes, or beyond them.
                terms[t] = -math.inf
                return (-math.inf if math.isnan(peak) else math.inf), nodes
            found, resolved = assess(s, box, at(nodes, start), site, peak - depth, depth), True
            for axis in range(m):
                resolved &= found[axis] <= fineness**2
            for axis in range(m):
                spacing, excess = box[SPACING + axis], 1.1 * math.sqrt(found[axis]) / fineness
                # The next step starts from the spacing that would have done here, unless that needed zooming in.
                trial[axis] = min(spacing / excess, fineness) if spacing / excess > fineness / 4 else fineness / 1.5
                bounds[axis] = box[CORNER + axis] + (found[2 + axis] - 1) * spacing
                bounds[2 + axis] = box[CORNER + axis] + (found[4 + axis] + 1) * spacing
                if not resolved:
                    box[SPACING + axis] = spacing / min(max(excess, 1.0), 4.0)
        mass = settle(box, at(nodes, start), peak, depth, bounds)
        terms[t] = peak + math.log(mass * box[SPACING] * box[SPACING + 1]) - 0.5 * m * math.log(2 * math.pi)
        sources, start, total = start, start + count(box), total + terms[t]
    keep_alive(memory)
    return total, nodes


@routine
def _grown(nodes: Array, used: int, room: int) -> Array:
    larger = np.empty((room, COLUMNS))
    for k in range(used):
        for column in range(COLUMNS):
            larger[k, column] = nodes[k, column]
    return larger


@hot
def _surprise(terms: Array, y: Array) -> float:
    """The most by which a run of observations was less likely than the better ones usually are, in nats.

    A path that a pass dropped can have gained about that much on those that it kept, and two passes that both
    dropped it would agree. So a pass must be that much deeper.
    """
    usual = -math.inf
    for _ in range(2):  # The mean of the terms, and then of those above it.
        total, number = 0.0, 0
        for t in range(len(terms)):
            if terms[t] >= usual and not is_gap(at(y, t)):
                total, number = total + terms[t], number + 1
        usual = total / number if number else usual
    behind = most = 0.0
    for t in range(len(terms)):
        if not is_gap(at(y, t)):
            behind = max(behind + usual - terms[t] - 0.5 - 0.5 * y.shape[1], 0.0)
            most = max(most, behind)
    return most


@routine
def solve(model: Model, steps: int, tolerance: float) -> tuple[float, Array, Array, Array]:
    """The log likelihood of the first ``steps``, its terms, and the boxes and nodes.

    It is NaN if no grid within the limits meets the tolerance. It is −inf if a covariance is not positive definite,
    or the observation's parameters are invalid.
    """
    terms, before, boxes = np.zeros(steps), np.zeros(steps), np.zeros((steps, BOX))
    nodes = np.empty((min(128 * steps + 1, MOST_IN_ALL), COLUMNS))
    if not (is_valid(model) and math.isfinite(sum(frame(model, model[4])) + sum(frame(model, model[6])))):
        return -math.inf, terms, boxes, nodes
    # The trapezoid rule misses a Gaussian's integral by 2 exp(−2π² / fineness²).
    least = depth = math.log(100 * len(model[4]) * (steps + 1) / min(tolerance, 0.1))
    fineness = math.pi * math.sqrt(2 / depth)
    finer = False  # than the pass before
    while depth <= DEEPEST and fineness > FINEST:
        terms, before = before, terms
        value, nodes = _sweep(model, nodes, boxes, terms, depth, fineness)
        if not value > -math.inf:
            return value, terms, boxes, nodes
        difference, needed = 0.0, least + (min(_surprise(terms, model[7]), 400.0) if value < math.inf else 0.0)
        for t in range(steps):
            difference += abs(terms[t] - before[t])
        if finer and difference <= tolerance / 3 and depth >= needed - 1:
            for t in range(steps):
                difference += corner_error(at(boxes, t), at(nodes, int(boxes[t, START])), len(model[4]))
            if difference <= tolerance:
                return value, terms, boxes, nodes
        # A pass that is too shallow overstates the surprise, so go deeper by stages, and finer only at the last.
        finer = needed <= 3 * depth
        fineness, depth = fineness / (1.35 if finer else 1), max(1.15 * depth + 2, min(needed, 3 * depth))
    return math.nan, terms, boxes, nodes
