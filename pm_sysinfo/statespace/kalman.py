"""The Kalman kernels: the exact log likelihood with its gradient, and the smoother."""

import math

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.kernel import array_kernel, scalar_kernel
from pm_sysinfo.core.linalg import add_outer, copy, is_covariance, read, symmetrise, write
from pm_sysinfo.core.native import hot
from pm_sysinfo.core.rows import at, keep_alive, plain, row, size
from pm_sysinfo.statespace.backward import Smoothed, Wanted, retrace
from pm_sysinfo.statespace.diffuse import absorb, complete, condition, push_undetermined, start_diffuse
from pm_sysinfo.statespace.forward import filter_covariances, filter_means
from pm_sysinfo.statespace.tape import System, Tape, allocate, work_of
from pm_sysinfo.statespace.transition import Nonzeros, find_nonzeros

# The arrays of `System` less the data, then the initial mean and covariance.
PARAMETERS = "(a,m,m),(b,p,m),(c,m,q),(d,p,h),(e,m),(f,p),(m),(m,k)"


@hot
def check_shapes(system: System, cov: Array) -> None:
    """What the signature cannot say: lengths that may be either 1 or full."""
    (n, p), m = system.data.shape, len(cov)
    for columns, full in (
        (system.process_cov.shape[2], m),
        (system.observation_cov.shape[2], p),
        (cov.shape[1], m),
    ):
        if columns != 1 and columns != full:
            raise ValueError("A covariance of the system is not square.")
    for steps in (
        len(system.transition),
        len(system.observation),
        len(system.process_cov),
        len(system.observation_cov),
        len(system.state_offset),
        len(system.observation_offset),
    ):
        if steps == 0 or (steps != 1 and steps != n):
            raise ValueError("A time-varying array of the system and the data have different lengths.")


@hot
def _start(system: System, mean: Array, cov: Array, diffuse: Array, tape: Tape) -> bool:
    """Load the initial moments. Returns whether every covariance is one."""
    check_shapes(system, cov)
    work, m, p = work_of(tape), len(mean), tape.series
    if m > size(work.cov):
        raise ValueError("The number of states has grown since the model was built.")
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
                condition(so_far, means)
            write(at(filtered, t), 1.0, means, 1, filtered.shape[1])


@hot
def _run(
    system: System,
    nonzeros: Nonzeros,
    tape: Tape,
    wanted: Wanted,
    backward: bool,
    bars: System | None,
    filtered: Array | None,
    smoothed: Smoothed | None,
) -> float:
    """Filter, then if ``backward`` retrace every block. Returns the log likelihood, or −inf."""
    work, (n, p), d = work_of(tape), system.data.shape, tape.columns - 1
    states, blocks = size(work.cov), -(-n // tape.steps)

    log_det, horizon = 0.0, n if d else 0
    for block in range(blocks):
        start, stop = block * tape.steps, min(n, (block + 1) * tape.steps)
        checkpoint = row(tape.checkpoints, block * (states + 1 + d))
        copy(checkpoint, work.cov, states)
        copy(row(checkpoint, states), work.mean, 1 + d)
        log_det += filter_covariances(system, nonzeros, tape, start, stop)
        if not math.isfinite(log_det):
            return -math.inf
        horizon = filter_means(system, nonzeros, tape, start, stop, horizon, d > 0)
        if filtered is None:
            absorb(tape.triangle, tape.innovations, 0, (min(horizon, stop) - start) * p, (stop - start) * p)
        else:
            _record_filtered(tape, start, stop, horizon, filtered)
    log_det += complete(tape.triangle, row(tape.triangle, 2 * (1 + d)))
    loglik = -0.5 * (log_det + tape.triangle[d, d])
    if not math.isfinite(loglik):
        return -math.inf

    for block in range(blocks - 1 if backward else -1, -1, -1):
        start, stop = block * tape.steps, min(n, (block + 1) * tape.steps)
        checkpoint = row(tape.checkpoints, block * (states + 1 + d))
        if stop < n:  # The last block is still on the tape.
            copy(work.cov, checkpoint, states)
            filter_covariances(system, nonzeros, tape, start, stop)
        if stop < n or start < horizon:
            copy(work.mean, row(checkpoint, states), 1 + d)
            condition(tape.triangle, work.mean)
            filter_means(system, nonzeros, tape, start, stop, horizon, False)
        retrace(system, nonzeros, tape, start, stop, horizon, wanted, bars, smoothed)
    return loglik


@hot
def _write_initial_bars(mean_bar: Array, cov_bar: Array, tape: Tape) -> None:
    work, m = work_of(tape), len(mean_bar)
    write(at(mean_bar, 0), 1.0, work.score, 1, m)
    for s in range(tape.columns):
        add_outer(work.information, -1.0, row(work.score, s), row(work.score, s))
    if cov_bar.shape[1] > 1:
        write(at(cov_bar, 0), -0.5, work.information, m, m)
    else:
        for i in range(m):
            cov_bar[i, 0] = -0.5 * work.information[i, i]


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
    system, bars = System(t, z, q, h, c, d, y), System(t_bar, z_bar, q_bar, h_bar, c_bar, d_bar, y_bar)
    flags = Wanted(wanted[0], wanted[1], wanted[2], wanted[3], wanted[4], wanted[5] | wanted[8])
    backward = False
    for flag in wanted:
        backward |= flag
    tape, loglik = allocate(fixed, system, diffuse, flags.transition | flags.observation), -math.inf
    if _start(system, mean, cov, diffuse, tape):
        loglik = _run(system, find_nonzeros(t), tape, flags, backward, bars, None, None)
    if backward and loglik > -math.inf:
        _write_initial_bars(mean_bar, cov_bar, tape)
    keep_alive(tape)
    return loglik


@hot
def _trace_undetermined(path: Array, transition: Array, diffuse: Array, tape: Tape) -> None:
    """Follow one mixture of the undetermined directions, with weights under which they do not cancel."""
    null, column, any_undetermined = row(tape.triangle, 2 * tape.columns), 0, False
    for state in range(len(diffuse) if len(path) else 0):
        if diffuse[state]:
            for j in range(tape.columns - 1):
                path[0, state] += null[j, column] * math.exp(math.sin(j + 1.0))
            any_undetermined |= path[0, state] != 0.0
            column += 1
    for t in range(1, len(path) if any_undetermined else 0):
        push_undetermined(at(path, t), at(transition, t - 1), at(path, t - 1))


@array_kernel(f"{PARAMETERS},(n,p),(m),(s)->(),(s,m),(s,m),(s,m,m),(s,m)")
def smoother(fixed: int, inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    """The log likelihood, and the filtered means, smoothed means and covariances of the first s steps.

    The inputs are those of `log_likelihood`, then any vector of length s. The last output is the path of
    a direction that the data do not determine, and zero if there is none. Where it is not zero, the
    moments are arbitrary. The means are NaN if the system is not valid.
    """
    t, z, q, h, c, d, mean, cov, y, diffuse, _ = inputs
    loglik, filtered, smoothed_mean, smoothed_cov, undetermined = outputs
    system, nothing = System(t, z, q, h, c, d, y), len(y) < 0
    tape, loglik[()] = allocate(fixed, system, diffuse, not nothing), -math.inf
    if _start(system, mean, cov, diffuse, tape):
        flags, smoothed = (
            Wanted(nothing, nothing, nothing, nothing, nothing, nothing),
            Smoothed(smoothed_mean, smoothed_cov),
        )
        loglik[()] = _run(system, find_nonzeros(t), tape, flags, True, None, filtered, smoothed)
    if loglik[()] > -math.inf:
        _trace_undetermined(undetermined, t, diffuse, tape)
    else:
        for k in range(smoothed_mean.size):
            at(smoothed_mean, 0)[k] = math.nan
    keep_alive(tape)
