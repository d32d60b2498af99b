"""The forward-backward recursion on scaled probabilities: fast, and aware of when it has lost digits.

The forward weights are a[t] = (a[t−1] transition) ∘ e[t], with e the emission densities over their largest.
They are rescaled only when their sum has become small, so that no step waits for a division.

A weight that underflows loses at most 1e-174, after rescaling. That cannot matter if every move has
probability `LEAK` or more, so that much is added to each. The backward pass then counts the moves that the
posterior makes through the leak. Unless they are far below rounding, `logs` must do the work again.
"""

import math

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.linalg import add_outer, clear, combine, copy, read, scale, transpose, write
from pm_sysinfo.core.loops import exp_negative
from pm_sysinfo.core.native import inlined, vectorised
from pm_sysinfo.core.rows import Rows, at, fma, lanes, like, load, row, size, store, total, width, zeros

LEAK = 1e-120
_RESCALE, _LEAST_SUM = 1e-30, 1e-130
_BATCH = 256  # Steps whose densities stay in the cache between the subtraction and the exponential.


@vectorised
def _exponentiate(values: Array) -> None:
    for i in range(len(values)):
        values[i] = exp_negative(values[i])


@inlined
def _relative_densities(model: Rows, out: Array, logs: Array, seen: Array) -> float:
    """Fill the flat ``out`` with each step's densities over their largest, and sum the logs of those.

    The sum is not finite if a log density is NaN or +inf, or if a step is impossible in every state.
    """
    # A size that is known at compile time unrolls these loops.
    states, offset = size(model) if size(model) <= 2 else logs.shape[1], 0.0
    for start in range(0, len(logs), _BATCH):
        stop, peaks, broken = min(start + _BATCH, len(logs)), 0.0, False
        for t in range(start, stop):
            source, target = at(logs, t), at(out, t * states)
            if not seen[t]:
                for k in range(states):
                    target[k] = 0.0
                continue
            peak = source[0]
            for k in range(1, states):
                peak = source[k] if source[k] > peak else peak
            for k in range(states):
                target[k] = source[k] - peak
                broken |= source[k] != source[k]
            peaks += peak
        offset += np.nan if broken else peaks
        _exponentiate(out[start * states : stop * states])
    for k in range(lanes(model)):  # The last step's padding reads these.
        out[len(logs) * states + k] = 0.0
    return offset


@inlined
def _weigh(out: Rows, x: Rows, y: Rows) -> float:
    """out = x ∘ y, and its sum. Where x has its padding, y may hold any finite numbers."""
    sums = zeros(out)
    for j in range(0, width(out), lanes(out)):
        product = fma(load(x, 0, j), load(like(out, y), 0, j), zeros(out))
        store(out, 0, j, product)
        sums = fma(1.0, product, sums)
    return total(sums)


@inlined
def _read_moves(matrix: Rows, transition: Array, t: int, leaky: bool) -> None:
    states = transition.shape[1]
    read(matrix, at(transition, t), states, states)
    for i in range(states if leaky else 0):
        for j in range(states):
            matrix[i, j] += LEAK


@inlined
def _forward(work: Rows, weights: Rows, transition: Array, start: int, tape: tuple[Array, Array], leaky: bool) -> float:
    """Filter one block from the prediction in ``work``, and leave the next one there.

    It gives the log likelihood for the relative densities, or NaN if that underflows, and keeps the
    weights and the factor that each step was rescaled by.
    """
    (densities, factors), matrix = tape, row(work, 3)
    states, steps, value = transition.shape[1], len(factors), 0.0
    for t in range(steps):
        factors[t] = 1.0
    for t in range(steps):
        if t == 0 or len(transition) > 1:
            _read_moves(matrix, transition, start + t, leaky)
        current = row(weights, t)
        mass = _weigh(current, work, at(densities, t * states))
        if mass < _RESCALE or t == steps - 1:
            if mass < _LEAST_SUM:
                return np.nan
            value, factors[t] = value + math.log(mass), 1 / mass
            scale(current, 1 / mass, current, 1)
        combine(work, current, matrix)
    return value


@inlined
def _backward(
    work: Rows,
    weights: Rows,
    transition: Array,
    start: int,
    tape: tuple[Array, Array],
    leaky: bool,
    last: bool,
    gradients: tuple[Array, ...],
) -> None:
    """One block's part of the gradients. The second row of ``work`` carries that in the next prediction."""
    (densities, factors), (_, transition_bar, logs_bar) = tape, gradients
    states, varying = transition.shape[1], len(transition) > 1
    weighted, later, matrix = row(work, 1), row(work, 2), row(work, 3)
    turned, pairs = row(matrix, width(work)), row(matrix, 2 * width(work))
    transpose(turned, matrix)
    for t in range(len(factors) - 1, -1, -1):
        if varying:
            _read_moves(matrix, transition, start + t, leaky)
            transpose(turned, matrix)
        current, probabilities = row(weights, t), at(logs_bar, start + t)
        combine(later, weighted, turned)
        for k in range(states if last and t == len(factors) - 1 else 0):
            later[k] = 1.0
        add_outer(pairs, 1.0, current, weighted)
        _weigh(weighted, later, at(densities, t * states))
        if factors[t] != 1.0:
            scale(weighted, factors[t], weighted, 1)
        for k in range(size(work) if size(work) <= 2 else states):
            probabilities[k] = later[k] * current[k]
        if varying:
            write(at(transition_bar, start + t), 1.0, pairs, states, states)
            clear(pairs, states)


@inlined
def scratch_rows(padded_states: int, steps: int, block: int) -> int:
    """The rows of ``work``: three vectors, three matrices, the weights of a block, and each block's start."""
    return 3 + 3 * padded_states + block + (steps + block - 1) // block


@inlined
def scaled_likelihood(
    work: Rows,
    inputs: tuple[Array, ...],
    tape: tuple[Array, Array],
    leaky: bool,
    wanted: bool,
    gradients: tuple[Array, ...],
) -> float:
    """The log likelihood and, if ``wanted``, its gradients. It is NaN where this recursion cannot tell.

    ``tape`` has room for one block's densities, flat and with a chunk to spare, and for its factors.
    The backward pass filters each block again, but for the last.
    """
    (initial, transition, logs, seen), (densities, factors) = inputs, tape
    states, block, value = len(initial), len(factors), 0.0
    weights, blocks = row(work, 3 + 3 * width(work)), (len(logs) + block - 1) // block
    clear(work, 3 + 3 * width(work))
    read(work, at(initial, 0), 1, states)
    for turn in range(2 * blocks - 1 if wanted else blocks):
        number = min(turn, 2 * blocks - 2 - turn)
        start, stop, saved = number * block, min((number + 1) * block, len(logs)), row(weights, block + number)
        if turn < blocks:
            copy(saved, work, 1)
        copy(work, saved, 1)
        part = densities, factors[: stop - start]
        offset = _relative_densities(work, densities, logs[start:stop], seen[start:])
        if not math.isfinite(offset):
            return -np.inf
        term = offset + _forward(work, weights, transition, start, part, leaky)
        if math.isnan(term):
            return np.nan
        value += term if turn < blocks else 0.0
        if wanted and turn >= blocks - 1:
            _backward(work, weights, transition, start, part, leaky, turn < blocks, gradients)
    write(at(gradients[0], 0), 1.0, row(work, 1), 1, states)
    write(at(gradients[1], 0), 1.0, row(work, 3 + 2 * width(work)), states, states)
    leaked = 0.0
    for i in range(transition.size if leaky else 0):
        leaked += LEAK * at(gradients[1], 0)[i]
    return value if leaked < 1e-20 else np.nan
