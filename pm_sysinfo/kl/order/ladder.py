"""A law's masses between sorted marks, each accurate on its own, so that differences of F keep their digits."""

import math
from typing import NamedTuple

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.native import hot, inlined, routine
from pm_sysinfo.core.panels import Store
from pm_sysinfo.core.quadrature import log_mass, pull_mass, restrict


class Ladder(NamedTuple):
    marks: Array  # (cells + 1,)
    masses: Array  # (2 cells,) logs, as a tree: the cells are the second half, and entry k sums 2k and 2k + 1
    gradients: Array  # (cells, pieces, width) of the cells' masses, before `finish`
    bars: Array  # (2 cells,) the derivative of the result in the masses


@routine
def measure(store: Store, whole: Array, a: float, b: float, gradient: Array) -> float:
    """The log mass of (a, b]. Its gradient moves to ``gradient``, and the store is left as it was."""
    used = store.state[0]
    mesh = restrict(store, whole, a, b)
    mass = log_mass(store, mesh)
    pull_mass(store, mesh, 1.0)
    for j in range(gradient.shape[0]):
        for k in range(gradient.shape[1]):
            gradient[j, k], store.gradient[j, k] = store.gradient[j, k], 0.0
    store.state[0] = store.state[1] = used
    return mass


@hot
def sort_distinct(x: Array) -> int:
    """Shell sort, which compiles quickly, and then move the distinct values to the front and count them."""
    stride = len(x)
    while stride > 1:
        stride = (stride + 1) // 3
        for i in range(stride, len(x)):
            k, value = i, x[i]
            while k >= stride and x[k - stride] > value:
                x[k], k = x[k - stride], k - stride
            x[k] = value
    count = 1
    for value in x:
        if value > x[count - 1]:
            x[count], count = value, count + 1
    return count


@routine
def build_ladder(store: Store, whole: Array, places: Array) -> Ladder:
    """This overwrites ``places``."""
    cells = sort_distinct(places) - 1
    masses, gradients = np.empty(2 * cells), np.empty((cells, store.theta.shape[0], store.theta.shape[1]))
    for c in range(cells):
        masses[cells + c] = measure(store, whole, places[c], places[c + 1], gradients[c])
    for k in range(cells - 1, 0, -1):
        masses[k] = np.logaddexp(masses[2 * k], masses[2 * k + 1])
    return Ladder(places[: cells + 1], masses, gradients, np.zeros(2 * cells))


@inlined
def find(marks: Array, x: float) -> int:
    """The position of the first mark that is not below ``x``, or of the last."""
    low, high = 0, len(marks) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if marks[middle] < x else (low, middle)
    return low


@hot
def span(masses: Array, first: int, last: int) -> float:
    """The log mass from one mark up to another."""
    first, last, peak, total = first + len(masses) // 2, last + len(masses) // 2, -np.inf, 1.0
    while first < last:
        for side in range(2):
            mass = masses[last - 1 if side else first] if (last if side else first) % 2 else -np.inf
            if min(mass, peak) > -np.inf:
                ratio = math.exp(-abs(mass - peak))
                total = total * ratio + 1 if mass > peak else total + ratio
            peak = max(peak, mass)
        first, last = (first + 1) // 2, last // 2
    return peak + math.log(total) if total > 1 else peak


@hot
def pull_span(ladder: Ladder, first: int, last: int, total: float, bar: float) -> None:
    """Add ``bar`` times the derivative of a log mass ``total`` that includes this span."""
    first, last = first + len(ladder.masses) // 2, last + len(ladder.masses) // 2
    while first < last and total > -np.inf and bar != 0:
        if first % 2:
            ladder.bars[first] += bar * math.exp(ladder.masses[first] - total)
        if last % 2:
            ladder.bars[last - 1] += bar * math.exp(ladder.masses[last - 1] - total)
        first, last = (first + 1) // 2, last // 2


@hot
def pull_ladder(store: Store, ladder: Ladder) -> None:
    """Add what the bars imply to the store's gradient."""
    masses, bars, cells = ladder.masses, ladder.bars, len(ladder.gradients)
    for k in range(2, 2 * cells):
        bars[k] += bars[k // 2] * math.exp(masses[k] - masses[k // 2]) if masses[k] > -np.inf else 0.0
    for c in range(cells):
        for j in range(store.gradient.shape[0]):
            for k in range(store.gradient.shape[1]):
                store.gradient[j, k] += bars[cells + c] * ladder.gradients[c, j, k]
