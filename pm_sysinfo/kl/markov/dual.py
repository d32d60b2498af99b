"""The nearest chain under which k statistics z have mean zero, on any graph of edges.

With weights w on the edges, D = -min over λ of log ρ(λ), where ρ is the largest eigenvalue of w exp(λ·z).
Newton's method moves λ and the log eigenvector g together. All is in logs, so that weights of exp(-1e8),
as at a sampler's first point, do no harm.
"""

from typing import NamedTuple

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.native import routine
from pm_sysinfo.kl.markov.chain import Chain, add_to, expect, factorise, increments, pull_potential

_ITERATIONS = 80
_CONVERGED = 1e-13  # the fall in log ρ that is still to come
_LONGEST = 20.0  # of a step in g, relative to the spread of the row sums


class Nearest(NamedTuple):
    divergence: float  # NaN if not found
    log_determinant: float  # of the covariance of z's increments
    multipliers: Array
    basis: Array  # (k, edges): those increments, made orthonormal


@routine
def nearest(chain: Chain, log_weights: Array, z: Array, guide: Array, known: Array) -> Nearest:
    """Leave the nearest chain in ``chain``.

    ``guide`` holds the log weights of a chain to start from, and ``known`` the multipliers of a similar
    problem, or NaN. The first step regresses the weights on z, which is exact if z is sufficient.
    """
    (k, edges), states = z.shape, len(chain.first)
    # Each of these holds λ and then g.
    point, base, step = np.zeros(k + states), np.zeros(k + states), np.zeros(k + states)
    basis, potentials, means = np.empty((k, edges)), np.empty((k, k + states)), np.empty(k)
    exponent, residual, sums = np.empty(edges), np.empty(edges), np.empty(states)
    best, fraction, home = np.inf, 1.0, chain.source[np.argmax(guide)]

    for iteration in range(_ITERATIONS):
        for edge in range(edges):
            exponent[edge] = log_weights[edge] + point[k + chain.target[edge]] - point[k + chain.source[edge]]
        for a in range(k):
            add_to(exponent, 0, point[a], z[a], 0, edges)
        _normalise(chain, exponent if iteration else guide, sums)
        for edge in range(edges):
            exponent[edge] = sums[chain.source[edge]] + (0.0 if iteration else exponent[edge] - guide[edge])
        factorise(chain, home)
        if chain.stationary[home] < 1e-7:
            factorise(chain, np.argmax(chain.stationary))

        # Any chain's value is a lower bound on log ρ, so a bad λ shows before its eigenvector is known.
        change = np.zeros(k + states)
        value = increments(chain, exponent, residual, change[k:])
        if not value <= best + 1e-12 * (1 + abs(best)) and fraction > 1e-6:
            fraction /= 3
            for i in range(k + states):
                point[i] = base[i] + fraction * step[i]
            continue
        home, gap, excess = np.argmax(chain.stationary), expect(chain.flow, residual, residual) / 2, sums.max() - value

        log_determinant = _orthonormalise(chain, z, basis, potentials, means)
        decrement, rounding = 0.0, (1e-13 * value) ** 2
        for a in range(k):
            means[a] += expect(chain.flow, basis[a], residual)
            decrement += means[a] ** 2 / 2
        if iteration and gap + decrement < _CONVERGED + rounding and excess < 0.1:
            return Nearest(-value, log_determinant, point[:k].copy(), basis)
        if iteration and (excess > 1 or gap > decrement or not np.isfinite(decrement)):
            longest = max(change.max(), -change.min())
            add_to(point, 0, min(1.0, _LONGEST * (1 + excess) / longest), change, 0, k + states)
            continue

        add_to(point, 0, 1.0, change, 0, k + states)
        base, step = point.copy(), np.zeros(k + states)
        for a in range(k):
            add_to(step, 0, -means[a], potentials[a], 0, k + states)
        # At λ = 0 the rows sum to about one or less, which is what the first step has to beat.
        best, fraction = (value + 2 * gap if iteration else 1.0), min(1.0, 3 * fraction)
        if iteration == 0 and np.isfinite(known.sum()):
            step.fill(0.0)
            for a in range(k):  # The rows' first k entries are triangular.
                row = potentials[k - 1 - a]
                add_to(step, 0, (known[k - 1 - a] - step[k - 1 - a]) / row[k - 1 - a], row, 0, k + states)
        add_to(point, 0, fraction, step, 0, k + states)
    return Nearest(np.nan, np.nan, known, basis)


@routine
def _normalise(chain: Chain, log_weights: Array, sums: Array) -> None:
    """Set the chain's probabilities in proportion to the weights, and find the log of each row's sum."""
    start = 0
    for state in range(len(sums)):
        end, top, total = start, -np.inf, 0.0
        while end < len(log_weights) and chain.source[end] == state:
            top, end = max(top, log_weights[end]), end + 1
        for edge in range(start, end):
            chain.probability[edge] = np.exp(max(log_weights[edge] - top, -200.0))  # keeps the chain in one piece
            total += chain.probability[edge]
        for edge in range(start, end):
            chain.probability[edge] /= total
        sums[state], start = top + np.log(total), end


@routine
def _orthonormalise(chain: Chain, z: Array, basis: Array, potentials: Array, means: Array) -> float:
    """Gram-Schmidt on z's increments. A row of ``potentials`` is the move in (λ, g) that adds that of ``basis``."""
    k, log_determinant = len(z), 0.0
    potentials.fill(0.0)
    for a in range(k):
        row, move = basis[a], potentials[a]
        means[a], move[a] = increments(chain, z[a], row, move[k:]), 1.0
        for b in range(a):
            overlap = expect(chain.flow, row, basis[b])
            add_to(row, 0, -overlap, basis[b], 0, len(row))
            add_to(move, 0, -overlap, potentials[b], 0, len(move))
            means[a] -= overlap * means[b]
        variance = expect(chain.flow, row, row)
        scale = 1 / np.sqrt(variance)
        for i in range(len(row)):
            row[i] *= scale
        for i in range(len(move)):
            move[i] *= scale
        means[a] *= scale
        log_determinant += np.log(variance)
    return log_determinant


@routine
def pull_determinant(chain: Chain, basis: Array) -> Array:
    """The gradient of the log determinant in the log weights, with λ following. That of D is minus the flow.

    A change in the weights changes the log probabilities by its increments. That moves the flow under
    |basis|², and moves the potentials inside ``basis``.
    """
    k, edges = basis.shape
    squares, bar = np.zeros(edges), np.empty(edges)
    for a in range(k):
        for edge in range(edges):
            squares[edge] += basis[a, edge] ** 2
    increments(chain, squares, bar, np.empty(len(chain.first)))
    for a in range(k):
        for edge in range(edges):
            squares[edge] = chain.flow[edge] * basis[a, edge]
        pulled = pull_potential(chain, squares)
        for edge in range(edges):
            bar[edge] += 2 * pulled[edge] * basis[a, edge] / max(chain.flow[edge], 1e-300)
    for a in range(k):  # λ takes back whatever would move the means.
        add_to(bar, 0, -expect(chain.flow, bar, basis[a]), basis[a], 0, edges)
    for edge in range(edges):
        bar[edge] *= chain.flow[edge]
    add_to(bar, 0, 1.0, pull_potential(chain, bar), 0, edges)
    return bar
