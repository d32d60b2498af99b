"""The density of a sum from its tilt, and the derivative in each node's log weight.

For any multipliers λ, the sum has the density exp(K − λ·y) p_λ(y), with p_λ its density under the tilt. At the
minimum of K that is close to the Gaussian with the tilt's mean and covariance. A rounded sum lies in a box, and
the same expression is integrated over it.
"""

import math

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.native import inlined, routine
from pm_sysinfo.kl.newton import Nodes, Tilt, cholesky, curvature, is_remote, solve

_ABSCISSAE, _WEIGHTS = np.polynomial.legendre.leggauss(32)


@inlined
def _window(half: float, shift: float, mean: float, sd: float, multiplier: float) -> tuple[float, float]:
    """The middle and half-length of the part of shift ± half where exp(−λy) N(y; mean, sd) has its mass."""
    mode = mean - multiplier * sd * sd
    top = min(max(mode, shift - half), shift + half)
    beyond = abs(top - mode) / sd
    reach = 50 * sd / (math.sqrt(50 + beyond**2) + beyond) + 1e-14 * half
    lower, upper = max(top - reach, shift - half), min(top + reach, shift + half)
    return (lower + upper) / 2, (upper - lower) / 2


@routine
def _over_box(nodes: Nodes, tilt: Tilt, precision: Array, bend: float) -> tuple[float, Array]:
    """log ∫ exp(−λ·y − ½ dᵀPd) dy with d = y − mean, and the integrand's moments of d: (k + 1, k), the first last.

    Only the first two statistics can be rounded, and the second's box is shifted by bend·y₀².
    """
    k, halves, multipliers, mean = len(precision), nodes.noise[1], tilt.multipliers, tilt.mean
    outer, inner = len(_WEIGHTS) if k and halves[0] else 1, len(_WEIGHTS) if k > 1 and halves[1] else 1
    d, moments, peak, total = np.empty(k), np.zeros((k + 1, k)), -np.inf, 0.0
    for j in range(k):
        d[j] = -mean[j]
    middle = length = 0.0
    if outer > 1:
        # The tilt puts the integrand's mass about its own mean, within an sd or else within 1/λ of a side.
        reach = min(7.1 * math.sqrt(tilt.cov[0, 0]), 40 / abs(multipliers[0]) + 1e-14 * halves[0])
        top = min(max(mean[0], -halves[0]), halves[0])
        lower, upper = max(top - reach, -halves[0]), min(top + reach, halves[0])
        middle, length = (lower + upper) / 2, (upper - lower) / 2
    for a in range(outer):
        first, log_weight, centre, half = middle + length * _ABSCISSAE[a], 0.0, 0.0, 0.0
        if outer > 1:
            d[0], log_weight = first - mean[0], math.log(length * _WEIGHTS[a]) - multipliers[0] * first
        centre = bend * first * first
        if inner > 1:
            given = mean[1]
            for j in range(k):
                given -= precision[1, j] * d[j] / precision[1, 1] if j != 1 else 0.0
            centre, half = _window(halves[1], centre, given, 1 / math.sqrt(precision[1, 1]), multipliers[1])
        for b in range(inner):
            exponent, factor = log_weight, half * _WEIGHTS[b] if inner > 1 else 1.0
            if k > 1:
                d[1] = centre + half * _ABSCISSAE[b] - mean[1]
                exponent -= multipliers[1] * (d[1] + mean[1])
            for i in range(k):
                for j in range(k):
                    exponent -= d[i] * precision[i, j] * d[j] / 2
            shrink, peak = math.exp(peak - exponent) if exponent > peak else 1.0, max(peak, exponent)
            weight = factor * math.exp(exponent - peak)
            total = total * shrink + weight
            for i in range(k + 1):
                for j in range(k):
                    moments[i, j] = moments[i, j] * shrink + weight * d[j] * (d[i] if i < k else 1.0)
    for i in range(k + 1):
        for j in range(k):
            moments[i, j] /= total
    return peak + math.log(total), moments


@routine
def log_density(nodes: Nodes, tilt: Tilt, bend: float, minimised: bool) -> tuple[float, Array]:
    """The log density of the sum at 0, or its log probability in the box. NaN if the covariance is singular.

    Also its derivatives in the nodes' log weights. If the multipliers are ``minimised``, they move too.
    """
    k, m = nodes.z.shape
    if minimised and is_remote(nodes, tilt):
        return tilt.cumulant[1], tilt.weights
    factor, precision = tilt.cov.copy(), np.zeros((k, k))
    log_determinant = cholesky(factor)
    for j in range(k):
        precision[j, j] = 1.0
        solve(factor, precision[j])
    value, moments = _over_box(nodes, tilt, precision, bend)
    value += tilt.cumulant[0] - (log_determinant + k * math.log(2 * math.pi)) / 2

    mean_bar, cov_bar, skew = moments[k], np.zeros((k, k)), np.zeros(k)
    for j in range(k + 1):
        solve(factor, moments[j])
    for i in range(k):
        for j in range(k):
            cov_bar[i, j] = moments[j, i] - (i == j)
        solve(factor, cov_bar[i])  # Twice the derivative: P E[ddᵀ] P − P.
    bars, means = np.zeros(m), np.zeros(len(nodes.counts))
    for node in range(m):
        if tilt.weights[node]:
            for i in range(k):
                for j in range(k):
                    bars[node] += tilt.centred[i, node] * cov_bar[i, j] * tilt.centred[j, node] / 2
            means[nodes.cell[node]] += tilt.weights[node] * bars[node] / nodes.counts[nodes.cell[node]]
            for j in range(k if minimised else 0):
                skew[j] += tilt.weights[node] * bars[node] * tilt.centred[j, node]
    for j in range(k):
        skew[j] -= cov_bar[j, j] / tilt.multipliers[j] ** 3 if nodes.noise[2, j] else 0.0
    if minimised:
        solve(curvature(nodes, tilt)[0], skew)
    for node in range(m):
        total = 1 + bars[node] - means[nodes.cell[node]]
        for j in range(k):
            total += tilt.centred[j, node] * (mean_bar[j] - skew[j])
        bars[node] = tilt.weights[node] * total
    return value, bars
