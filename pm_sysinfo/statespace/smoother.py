"""`kalman_smoother`: the filter and smoother on plain numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pm_sysinfo.core.arrays import Array, current_value
from pm_sysinfo.core.rows import fixed_size
from pm_sysinfo.statespace.covariates import Table, adrift
from pm_sysinfo.statespace.filtering import kalman_filter
from pm_sysinfo.statespace.kalman import smoother
from pm_sysinfo.statespace.lineup import SINGULAR, line_up, needs_even_steps, seen_steps
from pm_sysinfo.statespace.observed import read_series
from pm_sysinfo.statespace.system import LinearSystem


@dataclass(frozen=True)
class Smoothing:
    """The states given the data, one entry a step, after any batch axes.

    A diffuse state that the data never determine has a NaN mean and infinite variance. While one is only
    not yet determined, its filtered mean is the limit under N(0, κI) as κ grows, as in KFAS.
    """

    loglik: Any  # log p(y): a float, or an array for a batch
    filtered_mean: Array  # (time, m): E(x[t] | y up to t)
    smoothed_mean: Array  # (time, m): E(x[t] | all y)
    smoothed_cov: Array  # (time, m, m)
    index: pd.Index | None  # for pandas data, each step's time: in order, with left-out rows put back


def kalman_smoother(system: LinearSystem, y: Any, *, inputs: Any = None, times: Any = None) -> Smoothing:
    """Filter and smooth ``y`` under a system of plain numbers.

    ``y`` is (time,), (..., time, series) or a panel, with NaN for gaps. The rest is as for `StateSpace`.
    """
    values, layout = read_series(y, times=times, regular=needs_even_steps(system))
    arrays = line_up(system, _numbers(values), layout, inputs, marks=False)
    grid, static = layout.to_grid(_numbers(values)), (fixed_size(system.states),)
    given, steps = (*map(_numbers, arrays), grid, _numbers(system.diffuse)), np.empty(grid.shape[-2])
    loglik, mean, cov, undetermined = smoother(*given, steps, steps, static=static)
    filtered = kalman_filter(*given, static=static)[0]
    if not np.isfinite(loglik).all():
        raise ValueError(SINGULAR)
    if (unknown := undetermined != 0).any():
        filtered[unknown] = mean[unknown] = np.nan
        cov[unknown[..., :, None] | unknown[..., None, :]] = np.nan
        np.einsum("...ii->...i", cov)[unknown] = np.inf
    table = None if inputs is None else Table.of(inputs, "inputs")
    if table and table.index is not None and layout.index is not None:
        absent: Any = table.aligned(layout, None, seen_steps(values, layout)).absent
        filtered, mean = (np.where(adrift(absent)[..., None], np.nan, x) for x in (filtered, mean))
    filtered, mean = layout.to_calendar(filtered), layout.to_calendar(mean)
    cov = layout.to_calendar(cov.reshape(*cov.shape[:-2], -1)).reshape(cov.shape)
    index = layout.index if layout.regular or layout.slots is None else None
    return Smoothing(float(loglik) if loglik.ndim == 0 else loglik, filtered, mean, cov, index)


def _numbers(value: Any) -> Array:
    if (numbers := current_value(value)) is None:
        raise TypeError("kalman_smoother needs plain numbers, but was given a random variable.")
    return numbers
