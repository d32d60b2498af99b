"""The Kalman kernels: the exact log likelihood with its gradient, and the smoother."""

import math

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.kernel import array_kernel, scalar_kernel
from pm_sysinfo.core.linalg import add_outer, copy, is_covariance, read, scale, symmetrise, write
from pm_sysinfo.core.native import helper, hot
from pm_sysinfo.core.rows import at, keep_alive, plain, row, size
from pm_sysinfo.statespace.backward import Smoothed, Wanted, retrace
from pm_sysinfo.statespace.diffuse import absorb, complete, condition, start_diffuse
from pm_sysinfo.statespace.forward import filter_covariances, filter_means
from pm_sysinfo.statespace.tape import System, Tape, allocate, work_of
from pm_sysinfo.statespace.transition import find_nonzeros

# The arrays of `System` less the data, then the initial mean and covariance.
PARAMETERS = "(a,m,m),(b,p,m),(c,m,q),(d,p,h),(e,m),(f,p),(m),(m,k)"


@hot
def check_steps(system: System) -> None:
    n = len(system.data)
    for steps in (
        len(system.transition),
        len(system.observation),
        len(system.process_cov),
        len(system.observation_cov),
        len(system.state_offset),
        len(system.observation_offset),
    ):
        if steps != 1 and steps != n:
            raise ValueError("A time-varying array of the system and the data have different lengths.")


@hot
def _start(system: System, mean: Array, cov: Array, diffuse: Array, tape: Tape) -> bool:
    """Load the initial moments. Returns whether every covariance is one."""
    work, m, p = work_of(tape), len(mean), tape.series
    scratch = plain(tape.work, m)  # The transition is loaded over this later.
    valid = is_covariance(plain(at(cov, 0), cov.shape[1]), m, scratch)
    for t in range(len(system.process_cov)):
        valid &= is_covariance(at(system.process_cov, t), m, scratch)
    for t in range(len(system.observation_cov)):
        valid &= is_covariance(at(system.observation_cov, t), p, tape.scalars)
    for k in range(m * m):
        scratch[k] = 0.0

    read(work.mean, at(mean, 0), 1, m)
    if cov.shape[1] > 1:
        read(work.cov, at(cov, 0), m, m)
        symmetrise(work.cov, work.scratch)
    else:
        for i in range(m):
            work.cov[i, i] = cov[i, 0]
    if tape.columns > 1:
        start_diffuse(system, diffuse, work)
    return valid


@hot
def _record_filtered(tape: Tape, start: int, stop: int, horizon: int, filtered: Array) -> None:
    """Absorb a block one step at a time, so that each filtered mean uses the best δ so far."""
    k, p, means = tape.columns, tape.series, work_of(tape).smoothed
    so_far = row(tape.triangle, k)
    for t in range(start, stop):
        first = (t - start) * p
        absorb(tape.triangle, tape.innovations, first, first + p * (t < horizon), first + p)
        if t < len(filtered):
            copy(means, row(tape.filtered_means, (t - start) * k), k if t < horizon else 1)
            if t < horizon:
                copy(so_far, tape.triangle, k)
                complete(so_far, row(so_far, k))
                condition(means, so_far)
            write(at(filtered, t), 1.0, means, 1, filtered.shape[1])


@helper
def _run(
    fixed: int,
    system: System,
    mean: Array,
    cov: Array,
    diffuse: Array,
    wanted: Wanted,
    backward: bool,
    bars: System | None,
    filtered: Array | None,
    smoothed: Smoothed | None,
) -> tuple[float, Tape]:
    """Filter, then if ``backward`` retrace every block. The log likelihood is −inf for a bad system."""
    check_steps(system)
    n, p = system.data.shape
    d = 0
    for flag in diffuse:
        d += flag != 0.0
    tape = allocate(fixed, system, d, smoothed is not None or wanted.transition or wanted.observation)
    if not _start(system, mean, cov, diffuse, tape):
        return -math.inf, tape
    work, nonzeros = work_of(tape), find_nonzeros(system.transition)
    states, blocks = size(work.cov), -(-n // tape.steps)

    log_det, horizon = 0.0, n if d else 0
    for block in range(blocks):
        start, stop = block * tape.steps, min(n, (block + 1) * tape.steps)
        checkpoint = row(tape.checkpoints, block * (states + 1 + d))
        copy(checkpoint, work.cov, states)
        copy(row(checkpoint, states), work.mean, 1 + d)
        log_det += filter_covariances(system, nonzeros, tape, start, stop)
        if not math.isfinite(log_det):
            return -math.inf, tape
        horizon = filter_means(system, nonzeros, tape, start, stop, horizon, d > 0)
        if filtered is None:
            absorb(tape.triangle, tape.innovations, start - start, (min(horizon, stop) - start) * p, (stop - start) * p)
        else:
            _record_filtered(tape, start, stop, horizon, filtered)
    log_det += complete(tape.triangle, row(tape.triangle, 2 * (1 + d)))
    loglik = -0.5 * (log_det + tape.triangle[d, d])
    if not math.isfinite(loglik):
        return -math.inf, tape

    for block in range(blocks - 1 if backward else -1, -1, -1):
        start, stop = block * tape.steps, min(n, (block + 1) * tape.steps)
        checkpoint = row(tape.checkpoints, block * (states + 1 + d))
        if stop < n:  # The last block is still on the tape.
            copy(work.cov, checkpoint, states)
            filter_covariances(system, nonzeros, tape, start, stop)
        if stop < n or start < horizon:
            copy(work.mean, row(checkpoint, states), 1 + d)
            condition(work.mean, tape.triangle)
            filter_means(system, nonzeros, tape, start, stop, horizon, d < 0)
        retrace(system, nonzeros, tape, start, stop, horizon, wanted, bars, smoothed)
    return loglik, tape


@scalar_kernel(f"{PARAMETERS},(n,p),(m)->()", constants=(9,))
def log_likelihood(
    fixed: int,
    wanted: tuple[bool, ...],
    inputs: tuple[Array, ...],
    gradients: tuple[Array, ...],
) -> float:
    """log p(y) of a linear Gaussian system, with NaN in y for gaps; −inf if the system is not valid.

    The inputs are `PARAMETERS`, y, and a mask of the diffuse states. ``fixed`` is `fixed_size` of m.
    """
    t, z, q, h, c, d, mean, cov, y, diffuse = inputs
    t_bar, z_bar, q_bar, h_bar, c_bar, d_bar, mean_bar, cov_bar, y_bar = gradients
    backward = False
    for flag in wanted:
        backward |= flag
    loglik, tape = _run(
        fixed,
        System(t, z, q, h, c, d, y),
        mean,
        cov,
        diffuse,
        Wanted(wanted[0], wanted[1], wanted[2], wanted[3], wanted[4], wanted[5] or wanted[8]),
        backward,
        System(t_bar, z_bar, q_bar, h_bar, c_bar, d_bar, y_bar),
        None,
        None,
    )
    if backward and loglik > -math.inf:
        work, m = work_of(tape), len(mean)
        write(at(mean_bar, 0), 1.0, work.score, 1, m)
        for s in range(tape.columns):
            add_outer(work.information, -1.0, row(work.score, s), row(work.score, s))
        if cov.shape[1] > 1:
            write(at(cov_bar, 0), -0.5, work.information, m, m)
        else:
            for i in range(m):
                cov_bar[i, 0] = -0.5 * work.information[i, i]
    keep_alive(tape)
    return loglik


@array_kernel(f"{PARAMETERS},(n,p),(m),(s)->(),(s,m),(s,m),(s,m,m),(m,m)")
def smoother(fixed: int, inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    """The log likelihood, and the filtered means, smoothed means and covariances of the first s steps.

    The inputs are those of `log_likelihood`, then any vector of length s. The last output's nonzero rows
    are the initial diffuse states that the data do not determine; the moments hold those near zero.
    """
    t, z, q, h, c, d, mean, cov, y, diffuse, _ = inputs
    loglik, filtered, smoothed_mean, smoothed_cov, undetermined = outputs
    nothing = len(y) < 0
    loglik[()], tape = _run(
        fixed,
        System(t, z, q, h, c, d, y),
        mean,
        cov,
        diffuse,
        Wanted(nothing, nothing, nothing, nothing, nothing, nothing),
        not nothing,
        None,
        filtered,
        Smoothed(smoothed_mean, smoothed_cov),
    )
    null, column = row(tape.triangle, 2 * tape.columns), 0
    for state in range(len(mean)):
        if diffuse[state]:
            for j in range(tape.columns - 1):
                undetermined[j, state] = null[j, column]
            column += 1
    keep_alive(tape)
