"""Pareto-smoothed importance weights."""

import numpy as np
from arviz_stats.base import array_stats

from pm_sysinfo.core.arrays import Array

LEAST_WEIGHTS = 100


def pareto_smooth(log_weights: Array) -> tuple[Array, float]:
    """A vector of log p − log q with its tail smoothed, up to a constant, and the tail's Pareto k.

    k is NaN if fewer than `LEAST_WEIGHTS` are finite, and −inf if they are all equal.
    """
    finite, smoothed = np.isfinite(log_weights), log_weights.copy()
    if finite.sum() < LEAST_WEIGHTS:
        return smoothed, np.nan
    if np.ptp(log_weights[finite]) < 1e-3:  # Equal weights have no tail, and a fit to their rounding would be noise.
        return smoothed, -np.inf
    with np.errstate(all="ignore"):
        smoothed[finite], k = array_stats.psislw(-log_weights[finite])  # ArviZ takes log q − log p.
    return smoothed, float(k)
