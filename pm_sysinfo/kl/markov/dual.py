"""The nearest chain under which k statistics z have mean zero, on any graph of edges.

With weights w on the edges, D = -min over λ of log ρ(λ), where ρ is the largest eigenvalue of w exp(λ·z). With
heavy tails log ρ has a wall, where the chain takes to its outermost states, and Newton's method in λ alone
crawls along it. So the chain's probabilities and the states' masses are unknowns too, beside λ and the log
eigenvector g, and may change only gradually. Weights of exp(-1e8), as at a sampler's first point, do no harm.
"""

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.native import routine
from pm_sysinfo.kl.markov.chain import Chain, add_to, expect, factorise, increments, pull_potential, solve_balance

_ITERATIONS = 70
_CONVERGED = 1e-13  # the mean square of the step in log probability
LONGEST_MEMORY = 1e6  # steps
_RARE = -9.0  # Below this log probability, an edge may grow as fast as it likes.


@routine
def nearest(chain: Chain, log_weights: Array, z: Array, guide: Array, far: float) -> tuple[float, float, Array]:
    """D, or NaN if it is not found; the log determinant of ∇² log ρ; and z's increments, made orthonormal.

    The nearest chain is left in ``chain``. ``guide`` holds the log weights of one to start from, and is overwritten.
    If D is above ``far``, a chain that has split into regimes, each outlasting `LONGEST_MEMORY`, ends the search:
    D is then known, but the determinant is too large to find, and is given as infinite.
    """
    (k, edges), states, source, target = z.shape, len(chain.first), chain.source, chain.target
    point, moves = np.zeros(k + states), np.empty((k, k + states))  # λ and then g
    basis, means, exponent, step = np.empty((k, edges)), np.empty(k), np.empty(edges), np.empty(edges)
    mass, home, damping, magnitude = np.empty(states), source[edges // 2], 0.0, 1.0

    for iteration in range(_ITERATIONS):
        _normalise(chain, guide)
        factorise(chain, home, damping)
        if iteration == 0:
            if chain.stationary[home] < 1e-3 / states:
                factorise(chain, int(np.argmax(chain.stationary)), damping)
            mass = chain.stationary.copy()
        for edge in range(edges):
            chain.flow[edge] = max(mass[source[edge]], 1e-20) * chain.probability[edge]
            exponent[edge] = log_weights[edge] - guide[edge] + point[k + target[edge]] - point[k + source[edge]]
        for a in range(k):
            add_to(exponent, 0, point[a], z[a], 0, edges)

        # The step is the part of the exponent that z and g cannot absorb, plus what brings z's means to zero.
        change = np.zeros(k + states)
        log_root = increments(chain, exponent, damping, step, change[k:])
        log_determinant = _orthonormalise(chain, z, damping, mass, basis, moves, means)
        for a in range(k):
            along = -means[a] - expect(chain.flow, basis[a], step)
            add_to(step, 0, along, basis[a], 0, edges)
            add_to(change, 0, along, moves[a], 0, k + states)
        add_to(point, 0, 1.0, change, 0, k + states)
        size = expect(chain.flow, step, step)
        if iteration == 0:  # Later, multipliers that run away must not loosen the test.
            magnitude = 1 + abs(log_root)
        rounding = 1e-13 * magnitude
        if not size < 1e12 * magnitude**2:
            break

        if size < 1e-9 and -log_root > far:
            for a in range(k):
                if expect(mass, moves[a, k:], moves[a, k:]) > LONGEST_MEMORY:
                    return -log_root, np.inf, basis

        fraction, balanced = min(1.0, 1 / np.sqrt(size)), np.zeros(states)
        add_to(balanced, 0, damping, mass, 0, states)
        for edge in range(edges):
            balanced[target[edge]] += chain.flow[edge] * step[edge]
        solve_balance(chain, balanced, 1.0)
        imbalance = 0.0
        for i in range(states):
            imbalance += abs(balanced[i] - mass[i])
        settled = size + imbalance**2 / 100 < _CONVERGED + rounding**2 and damping < 1e-9 + rounding
        if settled and _gain(chain, guide, step) < 1e-3 + 100 * rounding:
            return -log_root, log_determinant, basis

        for edge in range(edges):
            move = max(fraction * step[edge], -3.0)
            if move > 1e-3 and guide[edge] + move > _RARE:
                move = max(np.log1p(move), _RARE - guide[edge])
            guide[edge] += move
        for i in range(states):
            mass[i] = max(mass[i] + fraction * (balanced[i] - mass[i]), mass[i] / 10, 1e-20)
        # Damping keeps states that trap the chain for ages from throwing the next step off.
        home, damping = np.argmax(mass), min(0.01, 0.01 * np.sqrt(size), 10 * size)
    return np.nan, np.nan, basis


@routine
def _normalise(chain: Chain, logs: Array) -> None:
    """Make ``logs`` the logs of probabilities given each source, and give those to the chain."""
    start = 0
    for state in range(len(chain.first)):
        end, top, total = start, -np.inf, 0.0
        while end < len(logs) and chain.source[end] == state:
            top, end = max(top, logs[end]), end + 1
        for edge in range(start, end):
            chain.probability[edge] = np.exp(max(logs[edge] - top, -200.0))  # The floor keeps the chain in one piece.
            total += chain.probability[edge]
        top += np.log(total)
        for edge in range(start, end):
            chain.probability[edge] /= total
            logs[edge] -= top
        start = end


@routine
def _gain(chain: Chain, logs: Array, step: Array) -> float:
    """A bound on how much larger log ρ could be, through states that have no mass yet (Collatz and Wielandt)."""
    sums = np.zeros(len(chain.first))
    for edge in range(len(logs)):
        sums[chain.source[edge]] += np.exp(logs[edge] + step[edge])
    return np.log(sums.max())


@routine
def _orthonormalise(
    chain: Chain, z: Array, damping: float, mass: Array, basis: Array, moves: Array, means: Array
) -> float:
    """Gram-Schmidt on z's increments. A row of ``moves`` is the move in (λ, g) that adds that of ``basis``."""
    k, log_determinant = len(z), 0.0
    moves.fill(0.0)
    for a in range(k):
        row, move = basis[a], moves[a]
        means[a], move[a] = increments(chain, z[a], damping, row, move[k:]), 1.0
        for i in range(len(mass)):
            means[a] += damping * mass[i] * move[k + i]
        for b in range(a):
            overlap = expect(chain.flow, row, basis[b])
            add_to(row, 0, -overlap, basis[b], 0, len(row))
            add_to(move, 0, -overlap, moves[b], 0, len(move))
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
    increments(chain, squares, 0.0, bar, np.empty(len(chain.first)))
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
