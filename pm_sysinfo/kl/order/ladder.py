"""A law's masses between sorted marks, each accurate on its own, so that differences of F keep their digits."""

import math
from typing import NamedTuple

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.native import inlined, routine
from pm_sysinfo.core.panels import Store
from pm_sysinfo.core.quadrature import log_mass, pull_mass, restrict


class Ladder(NamedTuple):
    marks: Array  # (cells + 1,)
    masses: Array  # (cells,) logs
    gradients: Array  # (cells, pieces, width) of the masses, before `finish`
    bars: Array  # (cells,) the derivative of the result in the masses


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


@routine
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
    masses, gradients = np.empty(cells), np.empty((cells, store.theta.shape[0], store.theta.shape[1]))
    for c in range(cells):
        masses[c] = measure(store, whole, places[c], places[c + 1], gradients[c])
    return Ladder(places[: cells + 1], masses, gradients, np.zeros(cells))


@inlined
def find(marks: Array, x: float) -> int:
    """The position of the first mark that is not below ``x``, or of the last."""
    low, high = 0, len(marks) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if marks[middle] < x else (low, middle)
    return low


@routine
def span(masses: Array, first: int, last: int) -> float:
    """The log mass from one mark up to another."""
    peak, total = -np.inf, 0.0
    for c in range(first, last):
        peak = max(peak, masses[c])
    if last == first + 1 or peak == -np.inf:
        return peak
    for c in range(first, last):
        total += math.exp(masses[c] - peak)
    return peak + math.log(total)


@inlined
def pull_span(ladder: Ladder, first: int, last: int, total: float, bar: float) -> None:
    """Add ``bar`` times the derivative of a log mass ``total`` that includes this span."""
    for c in range(first, last):
        ladder.bars[c] += bar * math.exp(ladder.masses[c] - total) if total > -np.inf else 0.0
