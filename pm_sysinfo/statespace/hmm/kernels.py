"""The kernels of a hidden Markov model, given its log emission densities.

Their inputs are ``initial`` (k), ``transition`` (s, k, k), ``logs`` (n, k) and ``seen`` (n), which is 0 in a gap.
Entry t of the transition leads from step t, by row, to step t + 1, and s is 1 or n.
"""

import math

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.kernel import array_kernel, scalar_kernel
from pm_sysinfo.core.native import hot, inlined
from pm_sysinfo.core.rows import WIDEST, at, keep_alive, padded
from pm_sysinfo.statespace.hmm.logs import backward, evidence, exact_likelihood, forward, log_sum
from pm_sysinfo.statespace.hmm.scaled import LEAK, scaled_likelihood, scratch_rows

type Arrays = tuple[Array, ...]

INPUTS = "(k),(s,k,k),(n,k),(n)"
TAPE = 2**19  # forward weights kept at once; fresh memory for more would cost more than filtering twice
TOLERANCE = 1e-6  # in a sum of probabilities: single precision passes, and a typing error does not


@hot
def least_probability(initial: Array, transition: Array) -> float:
    """The smallest entry of the transition, or −1 if any row of either is no distribution."""
    states, least = len(initial), 1.0
    for i in range(-1, len(transition) * states):
        entries, mass, smallest = at(initial, 0) if i < 0 else at(transition, 0), 0.0, 1.0
        for k in range(max(i, 0) * states, (max(i, 0) + 1) * states):
            mass, smallest = mass + entries[k], min(smallest, entries[k])
        if smallest < 0 or not abs(mass - 1) <= TOLERANCE:
            return -1.0
        least = least if i < 0 else min(least, smallest)
    return least


@inlined
def _through_last_seen(seen: Array) -> int:
    steps = len(seen)
    while steps and not seen[steps - 1]:
        steps -= 1
    return steps


@inlined
def _fill(out: Array, value: float) -> None:
    for i in range(out.size):
        at(out, 0)[i] = value


@scalar_kernel(f"{INPUTS}->()", constants=(3,))
def log_likelihood(fixed: int, wanted: tuple[bool, ...], inputs: Arrays, gradients: Arrays) -> float:
    """log p(y), or −inf for invalid probabilities or densities. ``fixed`` is `fixed_size` of the states."""
    initial, transition, logs, seen = inputs
    states, steps, any_wanted = len(initial), _through_last_seen(seen), wanted[0] or wanted[1] or wanted[2]
    if fixed and not fixed // 2 < states <= fixed:
        raise ValueError("The number of states has changed since the model was built.")
    if len(transition) not in (1, len(logs)):
        raise ValueError("A transition that varies in time must have an entry for each step of the data.")
    least = least_probability(initial, transition)
    if least < 0 or steps == 0:
        return -np.inf if least < 0 else 0.0

    width, leaky = fixed if fixed else (states + WIDEST - 1) & -WIDEST, least < 1e30 * LEAK
    block = min(steps, TAPE // width)
    memory = np.empty(scratch_rows(width, steps, block) * width + WIDEST)
    tape, inputs = (np.empty(block * states + WIDEST), np.empty(block)), (initial, transition, logs[:steps], seen)
    if leaky:  # The check on the leak reads this gradient, wanted or not.
        _fill(gradients[1], 0.0)
    value = scaled_likelihood(padded(memory, states, fixed), inputs, tape, leaky, any_wanted or leaky, gradients)
    keep_alive(memory)
    if math.isnan(value):
        _fill(gradients[1], 0.0)
        value = exact_likelihood(initial, transition, logs[:steps], seen, any_wanted, gradients)
    if value == -np.inf:
        _fill(gradients[0], 0.0), _fill(gradients[1], 0.0), _fill(gradients[2], 0.0)
    for t in range(steps):
        for k in range(0 if seen[t] else states):
            gradients[2][t, k] = 0.0
    return value


@array_kernel(f"{INPUTS}->(n,k),(n,k),(n),(n)")
def state_probabilities(inputs: Arrays, outputs: Arrays) -> None:
    """Filtered and smoothed probabilities, log p(y[t] | earlier y) and log p(y[t] | all other y).

    The densities are 0 in a gap. Everything is NaN if the data are impossible.
    """
    initial, transition, logs, seen = inputs
    filtered, smoothed, predictive, left_out = outputs
    predicted, densities, possible = forward(initial, transition, logs, seen)
    if not possible or least_probability(initial, transition) < 0:
        _fill(filtered, np.nan), _fill(smoothed, np.nan), _fill(predictive, np.nan), _fill(left_out, np.nan)
        return
    later = backward(transition, logs, seen, densities)
    for t in range(len(logs)):
        for k in range(len(initial)):
            current = predicted[t, k] + evidence(logs, seen, densities, t, k)
            filtered[t, k], smoothed[t, k] = math.exp(current), math.exp(current + later[t, k])
            later[t, k] += predicted[t, k]
        if seen[t]:
            predictive[t], left_out[t] = densities[t], densities[t] - log_sum(later[t])


@inlined
def _pick(weights: Array, uniform: float) -> int:
    """The state at this quantile of the weights. It never has zero weight."""
    mass, chosen = 0.0, 0
    for weight in weights:
        mass += weight
    mass *= uniform
    for k in range(len(weights)):
        if weights[k] > 0 and mass >= 0:
            chosen, mass = k, mass - weights[k]
    return chosen


@inlined
def _largest(values: Array) -> int:
    best = 0
    for k in range(1, len(values)):
        best = k if values[k] > values[best] else best
    return best


@array_kernel(f"{INPUTS},(n)->(n),(n)")
def state_paths(inputs: Arrays, outputs: Arrays) -> None:
    """A joint draw of the states given the data, from one uniform number a step, and the Viterbi path.

    That is the likeliest path up to the last observation, so that padding cannot change it. From there it
    takes the likeliest move at each step. Both are −1 if the data are impossible.
    """
    initial, transition, logs, seen, uniforms = inputs
    drawn, likeliest = outputs
    (steps, states), last = logs.shape, max(_through_last_seen(seen), 1) - 1
    predicted, densities, possible = forward(initial, transition, logs, seen)
    if not possible or least_probability(initial, transition) < 0:
        drawn[:], likeliest[:] = -1, -1
        return
    moves, scores, state = np.empty(transition.shape), np.empty(states), 0
    for i in range(transition.size):
        at(moves, 0)[i] = math.log(at(transition, 0)[i])

    for t in range(steps - 1, -1, -1):
        for k in range(states):
            move = at(moves, t)[k, state] if t < steps - 1 else 0.0
            scores[k] = predicted[t, k] + evidence(logs, seen, densities, t, k) + move
        peak = scores[_largest(scores)]
        for k in range(states):
            scores[k] = math.exp(scores[k] - peak)
        drawn[t] = state = _pick(scores, uniforms[t])

    best = predicted  # From here on: the log probability of the best path into each state.
    for t in range(last + 1):
        for j in range(states):
            arrival = -np.inf if t else best[0, j]
            for i in range(states if t else 0):
                arrival = max(arrival, best[t - 1, i] + at(moves, t - 1)[i, j])
            best[t, j] = arrival + evidence(logs, seen, densities, t, j)
    for t in range(last, -1, -1):
        for k in range(states):
            scores[k] = best[t, k] + (at(moves, t)[k, state] if t < last else 0.0)
        likeliest[t] = state = _largest(scores)
    for t in range(last, steps - 1):
        likeliest[t + 1] = _largest(moves[min(t, len(moves) - 1), int(likeliest[t])])


@array_kernel("(k),(s,k,k),(n)->(n)")
def walk(inputs: Arrays, outputs: Arrays) -> None:
    """A path of the chain, from one uniform number a step. It is −1 for invalid probabilities."""
    (initial, transition, uniforms), (path,) = inputs, outputs
    if least_probability(initial, transition) < 0:
        path[:] = -1
        return
    for t in range(len(path)):
        law = transition[min(t, len(transition)) - 1, int(path[t - 1])] if t else initial
        path[t] = _pick(law, uniforms[t])
