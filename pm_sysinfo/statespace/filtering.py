"""The filter's own results: each state given the data so far, and each observation given those before it."""

import math

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.kernel import array_kernel
from pm_sysinfo.core.linalg import copy
from pm_sysinfo.core.native import hot
from pm_sysinfo.core.rows import Rows, keep_alive, plain, row, size, width
from pm_sysinfo.statespace.diffuse import absorb, complete, condition, is_undetermined
from pm_sysinfo.statespace.forward import filter_covariances, filter_means
from pm_sysinfo.statespace.kalman import PARAMETERS, check_shapes, load_start
from pm_sysinfo.statespace.tape import TAPE_FLOATS, System, Tape, allocate, slot_at, work_of
from pm_sysinfo.statespace.transition import find_nonzeros


@hot
def _predict(so_far: Rows, innovations: Rows, k: int, response: Rows) -> tuple[float, float]:
    """Innovation k under the best diffuse states so far, and the factor by which their error inflates its variance."""
    d = size(so_far) - 1
    if is_undetermined(row(so_far, d + 1), innovations, k):
        return math.nan, math.nan
    value, inflation = innovations[k], 1.0
    for j in range(d):
        share = innovations[j + 1, k]
        for i in range(j):
            share -= so_far[i, j] * response[i]
        response[j] = share / so_far[j, j]
        value -= so_far[j, d] * response[j]
        inflation += response[j] ** 2
    return value, inflation


@hot
def _record(tape: Tape, start: int, stop: int, horizon: int, outputs: tuple[Array, ...]) -> None:
    """Absorb a block one observation at a time, so that each result uses the best diffuse states so far."""
    mean, variance, residual, log_density = outputs
    columns, p, work = tape.columns, tape.series, work_of(tape)
    so_far, means = row(tape.triangle, columns), work.smoothed
    null = row(so_far, columns)
    for t in range(start, stop):
        slot, diffuse = slot_at(tape, tape.slot_of[t - start]), t < horizon
        for i in range(p):
            k, inverse_sd = (t - start) * p + i, slot.inverse_sd[i]
            value, inflation = tape.innovations[k] if inverse_sd else math.nan, 1.0
            if diffuse and inverse_sd:
                value, inflation = _predict(so_far, tape.innovations, k, plain(work.second, 1))
                absorb(tape.triangle, tape.innovations, k, k + 1, k + 1)
                copy(so_far, tape.triangle, columns)
                complete(so_far, null)
            residual[t, i] = value / math.sqrt(inflation)
            log_density[t, i] = math.log(inverse_sd / math.sqrt(2.0 * math.pi * inflation)) - residual[t, i] ** 2 / 2
        copy(means, row(tape.filtered_means, (t - start) * columns), columns if diffuse else 1)
        for j in range(mean.shape[1]):
            unknown = diffuse and is_undetermined(null, plain(means, width(means)), j)
            variance[t, j] = math.inf if unknown else slot.filtered_cov[j, j]
        if diffuse:
            condition(so_far, means)
        for j in range(mean.shape[1]):
            mean[t, j] = means[j]
            for s in range(1, columns if diffuse else 1):
                variance[t, j] += means[s, j] ** 2


@array_kernel(f"{PARAMETERS},(n,p),(m)->(n,m),(n,m),(n,p),(n,p)")
def kalman_filter(fixed: int, inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    """The filtered means and variances, and each observation's standardised residual and log predictive density.

    The inputs are those of `log_likelihood`. An observation is conditioned on earlier steps and earlier series. Its
    results are NaN in a gap, and while a diffuse state that it depends on is undetermined. Such a state has
    infinite variance, and its mean is the limit under N(0, κI). The means are NaN if the system is not valid.
    """
    t, z, q, h, c, d, mean, cov, y, diffuse = inputs
    system, nonzeros, n = System(t, z, q, h, c, d, y), find_nonzeros(t), len(y)
    check_shapes(system, cov)
    tape = allocate(fixed, system, diffuse, n >= 0, TAPE_FLOATS)
    valid, horizon = load_start(system, mean, cov, diffuse, tape), n if tape.columns > 1 else 0
    complete(row(tape.triangle, tape.columns), row(tape.triangle, 2 * tape.columns))
    for start in range(0, n, tape.steps):
        stop = min(n, start + tape.steps)
        valid = valid and math.isfinite(filter_covariances(system, nonzeros, tape, start, stop))
        if valid:
            horizon = filter_means(system, nonzeros, tape, start, stop, horizon, tape.columns > 1)
            _record(tape, start, stop, horizon, outputs)
    if not valid:
        outputs[0].fill(math.nan)
    keep_alive(tape)
