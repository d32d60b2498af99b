"""The step that all particle filters share: weigh the particles, and resample them when few carry the weight."""

import math

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.loops import dot, fill_exp
from pm_sysinfo.core.native import hot


@hot
def pick(ancestors: Array, weights: Array, total: float, uniform: float) -> None:
    """Systematic resampling: sorted indices, each as often on average as its share of the ``total`` weight."""
    last = len(weights) - 1
    while last > 0 and weights[last] == 0.0:  # Rounding must not run on into particles of no weight.
        last -= 1
    source, reached, spacing = 0, weights[0], total / len(ancestors)
    for i in range(len(ancestors)):
        while reached <= (i + uniform) * spacing and source < last:
            source += 1
            reached += weights[source]
        ancestors[i] = source


@hot
def reweigh(log_weights: Array, ancestors: Array, scratch: Array, uniform: float) -> tuple[float, bool]:
    """End a step. Returns its term of the log likelihood, and whether particle i must become ``ancestors[i]``.

    ``log_weights`` start as zeros. The filter adds each step's log weights to them and then calls this, which
    scales them to a mean weight of 1, or resets them if it resamples: when the effective size is under half.
    The exponential of the terms' sum is unbiased. NaN is a weight of zero, and if all are zero the term is −inf.
    All three arrays have an entry a particle, ``ancestors`` of integers; ``uniform`` is a draw from [0, 1).
    """
    count, peak = len(log_weights), -math.inf
    for i in range(count):
        if math.isnan(log_weights[i]):
            log_weights[i] = -math.inf
        peak = max(peak, log_weights[i])
    if not math.isfinite(peak):
        return -math.inf, False
    total = fill_exp(scratch, log_weights, peak)
    term, resampled = peak + math.log(total / count), total**2 < 0.5 * count * dot(scratch, scratch)
    if resampled:
        pick(ancestors, scratch, total, uniform)
    for i in range(count):
        log_weights[i] = 0.0 if resampled else log_weights[i] - term
    return term, resampled
