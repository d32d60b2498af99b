"""The forward-backward recursion on log probabilities, which is exact however unlikely a state becomes."""

import math

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.native import hot, inlined, routine
from pm_sysinfo.core.rows import Rows, at

_TINY = 1e-200  # A sum above this has lost nothing that matters to underflow.
_LARGE = 300.0  # Its exponential times an underflow is still negligible.


@inlined
def _exp(x: float) -> float:
    return math.exp(x) if x > -700 else 0.0  # The library is slow to underflow.


@hot
def log_sum(logs: Array) -> float:
    peak, mass = -np.inf, 0.0
    for value in logs:
        peak = max(peak, value)
    for value in logs:
        mass += 1.0 if value == peak else _exp(value - peak)
    return peak if mass == 1.0 else peak + math.log(mass)


@hot
def _propagate(out: Array, logs: Array, matrix: Rows, turned: bool, weights: Array) -> None:
    """out = log(exp(logs) matrix), with the matrix transposed if ``turned``. ``weights`` is scratch."""
    states, peak = len(logs), -np.inf
    down, across = (1, states) if turned else (states, 1)
    for i in range(states):
        peak, out[i] = max(peak, logs[i]), 0.0
    for i in range(states):
        weight = 1.0 if logs[i] == peak else _exp(logs[i] - peak)
        for j in range(states if weight else 0):
            out[j] += weight * matrix[i * down + j * across]
    for j in range(states):
        if out[j] > _TINY:
            out[j] = peak + math.log(out[j])
            continue
        count = 0
        for i in range(states):
            entry = matrix[i * down + j * across]
            if entry > 0:
                weights[count], count = logs[i] + math.log(entry), count + 1
        out[j] = log_sum(weights[:count])


@routine
def forward(initial: Array, transition: Array, logs: Array, seen: Array) -> tuple[Array, Array, bool]:
    """The log of each state's predicted probability, log p(y[t] | earlier y), and whether all are finite."""
    steps, states = logs.shape
    predicted, densities = np.empty((steps, states)), np.zeros(steps)
    filtered, scratch = np.empty(states), np.empty(states)
    for k in range(states):
        predicted[0, k] = math.log(initial[k])
    for t in range(steps):
        for k in range(states):
            filtered[k] = predicted[t, k] + (logs[t, k] if seen[t] else 0.0)
        if seen[t]:
            densities[t] = log_sum(filtered)
            if not math.isfinite(densities[t]):
                return predicted, densities, False
        for k in range(states):
            filtered[k] -= densities[t]
            if math.isnan(filtered[k]):
                return predicted, densities, False
        if t + 1 < steps:
            _propagate(predicted[t + 1], filtered, at(transition, t), False, scratch)
    return predicted, densities, True


@inlined
def evidence(logs: Array, seen: Array, densities: Array, t: int, k: int) -> float:
    """What step t's observation adds to the log probability of state k."""
    return logs[t, k] - densities[t] if seen[t] else 0.0


@routine
def backward(transition: Array, logs: Array, seen: Array, densities: Array) -> Array:
    """log p(later y | the state at t) − log p(later y | y up to t), shaped (steps, states)."""
    steps, states = logs.shape
    later, weighted, scratch = np.zeros((steps, states)), np.empty(states), np.empty(states)
    for t in range(steps - 1, 0, -1):
        for k in range(states):
            weighted[k] = later[t, k] + evidence(logs, seen, densities, t, k)
        _propagate(later[t - 1], weighted, at(transition, t - 1), True, scratch)
    return later


@inlined
def _derivative(log_value: float, probability: float) -> float:
    # In a probability of exactly zero it can overflow, and the chain rule would then make NaN of 0 · inf.
    return _exp(log_value if probability > 0 else min(log_value, _LARGE))


@routine
def exact_likelihood(
    initial: Array, transition: Array, logs: Array, seen: Array, wanted: bool, gradients: tuple[Array, ...]
) -> float:
    """The log likelihood and, if ``wanted``, its gradients in the first three arguments."""
    predicted, densities, possible = forward(initial, transition, logs, seen)
    if not possible:
        return -np.inf
    value, states = 0.0, len(initial)
    for density in densities:
        value += density
    if not wanted:
        return value
    initial_bar, transition_bar, logs_bar = gradients
    later, before = backward(transition, logs, seen, densities), np.empty((2, states))
    for t in range(len(logs)):
        matrix, matrix_bar = at(transition, max(t - 1, 0)), at(transition_bar, max(t - 1, 0))
        for j in range(states):
            weighted = later[t, j] + evidence(logs, seen, densities, t, j)
            logs_bar[t, j] = _exp(predicted[t, j] + weighted)
            if t == 0:
                initial_bar[j] = _derivative(weighted, initial[j])
            elif weighted < _LARGE:
                factor = _exp(weighted)
                for i in range(states if factor else 0):
                    matrix_bar[i, j] += before[1, i] * factor
            else:
                for i in range(states):
                    matrix_bar[i, j] += _derivative(before[0, i] + weighted, matrix[i, j])
        for i in range(states):
            before[0, i] = predicted[t, i] + evidence(logs, seen, densities, t, i)
            before[1, i] = _exp(before[0, i])
    return value
