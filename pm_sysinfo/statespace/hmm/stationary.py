"""The stationary law of a Markov chain, by the elimination of Grassmann, Taksar and Heyman.

It never subtracts, and reads no diagonal entry, so it keeps its digits when regimes almost never end.
"""

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.kernel import array_kernel
from pm_sysinfo.core.native import routine


@routine
def _eliminate(transition: Array) -> tuple[Array, Array, Array, Array]:
    """The reduced matrix, the order of the states, the rate out of each as it is removed, and the unscaled law.

    The state that is quickest to leave goes first, which bounds the multipliers by 1. If several are
    left that never leave, there is no one stationary law, and the result is NaN.
    """
    states = len(transition)
    matrix, order, rates, law = np.empty((states, states)), np.arange(states), np.zeros(states), np.zeros(states)
    for i in range(states):
        for j in range(states):
            matrix[i, j] = transition[i, j]
    for n in range(states - 1, 0, -1):
        best = 0
        for place in range(n + 1):
            rate, matrix[order[place], order[place]] = 0.0, 0.0
            for j in order[: n + 1]:
                rate += matrix[order[place], j]
            if rate > rates[n]:
                best, rates[n] = place, rate
        order[n], order[best] = order[best], order[n]
        for i in order[:n]:
            matrix[i, order[n]] /= rates[n]
            for j in order[: n if matrix[i, order[n]] else 0]:
                matrix[i, j] += matrix[i, order[n]] * matrix[order[n], j]
    law[order[0]] = 1.0
    for n in range(1, states):
        for i in order[:n]:
            law[order[n]] += law[i] * matrix[i, order[n]]
    return matrix, order, rates, law


@array_kernel("(k,k),(k),(k)->(k,k)")
def _stationary_pullback(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    (transition, result, result_bar), (bar,) = inputs, outputs
    matrix, order, rates, law = _eliminate(transition)
    states, mean, law_bar = len(law), 0.0, np.empty(len(law))
    for k in range(states):
        mean += result[k] * result_bar[k]
    for k in range(states):
        law_bar[k] = (result_bar[k] - mean) * result[order[0]]
    for n in range(states - 1, 0, -1):
        for i in order[:n]:
            law_bar[i] += law_bar[order[n]] * matrix[i, order[n]]
            bar[i, order[n]] = law_bar[order[n]] * law[i]
    for n in range(1, states):
        gone, rate_bar = order[n], 0.0
        for i in order[:n]:
            for j in order[:n]:
                bar[i, gone] += bar[i, j] * matrix[gone, j]
                bar[gone, j] += bar[i, j] * matrix[i, gone]
            bar[i, gone] /= rates[n]
            rate_bar -= bar[i, gone] * matrix[i, gone]
        for j in order[:n]:
            bar[gone, j] += rate_bar


@array_kernel("(k,k)->(k)", pullback=_stationary_pullback)
def stationary_law(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    """The π with π transition = π, or NaN if there are several."""
    law, mass = _eliminate(inputs[0])[3], 0.0
    for weight in law:
        mass += weight
    for k in range(len(law)):
        outputs[0][k] = law[k] / mass
