"""Linear algebra of a finite Markov chain that is given as edges, sorted by the state that they leave.

One banded factorisation gives the stationary law and solves Poisson's equation and its transpose. Unlike
power iteration, it takes no longer for a persistent chain and does not mind a periodic one. Pivots are
sums of probabilities (Grassmann, Taksar and Heyman), so rare states keep their relative accuracy.
"""

from typing import NamedTuple

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.native import routine, vectorised

_NEGLIGIBLE = 1e-120  # Smaller factors would make subnormal products, which are slow.


class Chain(NamedTuple):
    """Edges, and room for what `factorise` finds out about them."""

    source: Array
    target: Array
    probability: Array  # of an edge, given its source
    flow: Array  # of an edge, in the long run
    stationary: Array
    band: Array  # the factors; entry (i, j) of the matrix is at [i, j - i + half the width]
    first: Array  # the columns that each row of the factors spans
    last: Array


@routine
def make_chain(source: Array, target: Array) -> Chain:
    states, half = source[-1] + 1, 0
    first, last = np.arange(states), np.arange(states)
    for edge in range(len(source)):
        i, j = source[edge], target[edge]
        first[i], last[i], half = min(first[i], j), max(last[i], j), max(half, abs(i - j))
    for i in range(1, states):
        last[i] = max(last[i], last[i - 1])
    band = np.empty((states, 2 * half + 1))
    return Chain(source, target, np.empty(len(source)), np.empty(len(source)), np.zeros(states), band, first, last)


@vectorised
def add_to(out: Array, start: int, factor: float, x: Array, offset: int, count: int) -> None:
    for i in range(np.uint64(count)):  # Unsigned indices cannot wrap, so the loop vectorises.
        out[np.uint64(start) + i] += factor * x[np.uint64(offset) + i]


@vectorised
def _dot(x: Array, start: int, y: Array, offset: int, count: int) -> float:
    total = 0.0
    for i in range(np.uint64(count)):
        total += x[np.uint64(start) + i] * y[np.uint64(offset) + i]
    return total


@vectorised
def expect(weights: Array, x: Array, y: Array) -> float:
    total = 0.0
    for i in range(len(weights)):
        total += weights[i] * x[i] * y[i]
    return total


@routine
def factorise(chain: Chain, home: int, damping: float) -> None:
    """Factorise (1 + damping) I - P without the edges into ``home``, a common state, and find the stationary law."""
    band, states, half = chain.band, len(chain.first), chain.band.shape[1] // 2
    leak, ones = np.full(states, damping), np.ones(half)
    band.fill(0.0)
    for edge in range(len(chain.source)):
        i, j = chain.source[edge], chain.target[edge]
        if j == home:
            leak[i] += chain.probability[edge]
        else:
            band[i, j - i + half] = chain.probability[edge]
    _eliminate(band, chain.first, chain.last, leak, ones)

    visits = chain.stationary
    visits.fill(0.0)
    visits[home] = 1.0
    _solve_transposed(chain, visits)
    total = visits.sum()
    for i in range(states):
        visits[i] /= total


@vectorised
def _eliminate(band: Array, first: Array, last: Array, leak: Array, ones: Array) -> None:
    half = band.shape[1] // 2
    for i in range(len(band)):
        row = band[i]
        for k in range(first[i], i):
            factor = row[k - i + half] = row[k - i + half] / band[k, half]
            if factor > _NEGLIGIBLE:
                add_to(row, k - i + half + 1, factor, band[k], half + 1, last[k] - k)
                leak[i] += factor * leak[k]
        row[half] = leak[i] + _dot(row, half + 1, ones, 0, last[i] - i)


@vectorised
def _solve_transposed(chain: Chain, x: Array) -> None:
    band, half = chain.band, chain.band.shape[1] // 2
    for i in range(len(x)):
        x[i] /= band[i, half]
        add_to(x, i + 1, x[i], band[i], half + 1, chain.last[i] - i)
    for i in range(len(x) - 1, -1, -1):
        add_to(x, chain.first[i], x[i], band[i], chain.first[i] - i + half, i - chain.first[i])


@routine
def increments(chain: Chain, f: Array, damping: float, out: Array, potential: Array) -> float:
    """Split a function of the edges: f = mean + out + potential(source) - potential(target). Returns the mean.

    ``out`` has mean zero given the source, so its variance is that of the sum of f over n steps, divided by n.
    """
    band, half, states = chain.band, chain.band.shape[1] // 2, len(potential)
    potential.fill(0.0)
    for edge in range(len(f)):
        potential[chain.source[edge]] += chain.probability[edge] * f[edge]
    mean = _dot(chain.stationary, 0, potential, 0, states)
    for i in range(states):
        first = chain.first[i]
        potential[i] += _dot(band[i], first - i + half, potential, first, i - first) - mean
    for i in range(states - 1, -1, -1):
        potential[i] = (potential[i] + _dot(band[i], half + 1, potential, i + 1, chain.last[i] - i)) / band[i, half]
    for edge in range(len(f)):
        out[edge] = f[edge] - mean + potential[chain.target[edge]] - (1 + damping) * potential[chain.source[edge]]
    return mean


@routine
def solve_balance(chain: Chain, x: Array, total: float) -> None:
    """Replace an inflow to each state by the masses, summing to ``total``, whose net outflow matches it."""
    _solve_transposed(chain, x)
    add_to(x, 0, total - x.sum(), chain.stationary, 0, len(x))


@routine
def pull_potential(chain: Chain, bar: Array) -> Array:
    """The gradient in f of the sum over edges of bar * potential(target), for a ``bar`` that sums to zero."""
    weights, out = np.zeros(len(chain.first)), np.empty(len(bar))
    for edge in range(len(bar)):
        weights[chain.target[edge]] += bar[edge]
    solve_balance(chain, weights, 0.0)
    for edge in range(len(bar)):
        out[edge] = weights[chain.source[edge]] * chain.probability[edge]
    return out
