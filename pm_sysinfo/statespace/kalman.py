"""The Kalman kernels: the exact log likelihood with its gradient, and the smoother."""

import math

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.kernel import array_kernel, scalar_kernel
from pm_sysinfo.core.linalg import add_outer, copy, is_covariance, read, symmetrise, write
from pm_sysinfo.core.native import helper, hot, inlined
from pm_sysinfo.core.rows import at, keep_alive, plain, row, size
from pm_sysinfo.statespace.backward import Smoothed, Wanted, retrace
from pm_sysinfo.statespace.diffuse import absorb, complete, condition, push_undetermined, start_diffuse
from pm_sysinfo.statespace.forward import filter_covariances, filter_means
from pm_sysinfo.statespace.tape import TAPE_FLOATS, System, Tape, allocate, work_of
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
def load_start(system: System, mean: Array, cov: Array, diffuse: Array, tape: Tape) -> bool:
    """Load the initial moments. Returns whether every covariance is one."""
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
def filter_series(system: System, nonzeros: Nonzeros, tape: Tape) -> tuple[float, int]:
    """The log likelihood, or −inf, and the step from which the diffuse states are forgotten."""
    work, (n, p), d = work_of(tape), system.data.shape, tape.columns - 1
    states, log_det, horizon = size(work.cov), 0.0, n if d else 0
    for start in range(0, n, tape.steps):
        stop, checkpoint = min(n, start + tape.steps), row(tape.checkpoints, start // tape.steps * (states + 1 + d))
        copy(checkpoint, work.cov, states)
        copy(row(checkpoint, states), work.mean, 1 + d)
        log_det += filter_covariances(system, nonzeros, tape, start, stop)
        if not math.isfinite(log_det):
            return -math.inf, horizon
        horizon = filter_means(system, nonzeros, tape, start, stop, horizon, d > 0)
        absorb(tape.triangle, tape.innovations, 0, (min(horizon, stop) - start) * p, (stop - start) * p)
    log_det += complete(tape.triangle, row(tape.triangle, 2 * (1 + d)))
    loglik = -0.5 * (log_det + tape.triangle[d, d])
    return loglik if math.isfinite(loglik) else -math.inf, horizon


@hot
def replay(system: System, nonzeros: Nonzeros, tape: Tape, start: int, horizon: int) -> int:
    """Put the block from ``start`` back on the tape, given the best diffuse states. Returns where it stops."""
    work, n, d = work_of(tape), len(system.data), tape.columns - 1
    states, stop = size(work.cov), min(n, start + tape.steps)
    checkpoint = row(tape.checkpoints, start // tape.steps * (states + 1 + d))
    if stop < n:  # The last block is still on the tape.
        copy(work.cov, checkpoint, states)
        filter_covariances(system, nonzeros, tape, start, stop)
    if stop < n or start < horizon:
        copy(work.mean, row(checkpoint, states), 1 + d)
        condition(tape.triangle, work.mean)
        filter_means(system, nonzeros, tape, start, stop, horizon, False)
    return stop


@hot
def _retrace_series(
    system: System, nonzeros: Nonzeros, tape: Tape, horizon: int, wanted: Wanted, bars: System, smoothed: Smoothed
) -> None:
    for start in range((len(system.data) - 1) // tape.steps * tape.steps, -1, -tape.steps):
        stop = replay(system, nonzeros, tape, start, horizon)
        retrace(system, nonzeros, tape, start, stop, horizon, wanted, bars, smoothed)


@hot
def add_gradients(
    system: System,
    nonzeros: Nonzeros,
    tape: Tape,
    horizon: int,
    wanted: Wanted,
    bars: System,
    mean_bar: Array,
    cov_bar: Array,
) -> None:
    """After `filter_series`, add the weighted gradients to ``bars`` and to those of the initial moments."""
    _retrace_series(system, nonzeros, tape, horizon, wanted, bars, Smoothed(bars.data[:0], bars.transition[:0]))
    work, m = work_of(tape), len(mean_bar)
    write(at(mean_bar, 0), wanted.weight, work.score, 1, m)
    for s in range(tape.columns):
        add_outer(work.information, -1.0, row(work.score, s), row(work.score, s))
    if cov_bar.shape[1] > 1:
        write(at(cov_bar, 0), -0.5 * wanted.weight, work.information, m, m)
    else:
        for i in range(m):
            cov_bar[i, 0] -= 0.5 * wanted.weight * work.information[i, i]


@inlined
def wanted_of(flags: tuple[bool, ...], weight: float) -> Wanted:
    """From a flag for each of `PARAMETERS` and the data."""
    curvature = flags[0] | flags[1] | flags[2] | flags[3] | flags[7]
    return Wanted(flags[0], flags[1], flags[2], flags[3], flags[4], flags[5] | flags[8], curvature, weight)


@helper
def observed_part(y: Array) -> Array:
    """Without the gaps at the end, which do not change the likelihood."""
    values, last = at(y, 0), y.size - 1
    while last >= 0 and math.isnan(values[last]):
        last -= 1
    return y[: last // y.shape[1] + 1]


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
    check_shapes(System(t, z, q, h, c, d, y), cov)
    system, flags, nonzeros = System(t, z, q, h, c, d, observed_part(y)), wanted_of(wanted, 1.0), find_nonzeros(t)
    tape, loglik = allocate(fixed, system, diffuse, flags.transition | flags.observation, TAPE_FLOATS), -math.inf
    if load_start(system, mean, cov, diffuse, tape):
        loglik, horizon = filter_series(system, nonzeros, tape)
        if loglik > -math.inf and flags.curvature | flags.state_offset | flags.data | wanted[6]:
            bars = System(t_bar, z_bar, q_bar, h_bar, c_bar, d_bar, y_bar)
            add_gradients(system, nonzeros, tape, horizon, flags, bars, mean_bar, cov_bar)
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


@array_kernel(f"{PARAMETERS},(n,p),(m),(s),(r)->(),(s,m),(r,m,m),(s,m)")
def smoother(fixed: int, inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    """The log likelihood, the smoothed means of the first s steps, and the covariances of the first r.

    The inputs are those of `log_likelihood`, then any vectors of lengths s and r. The last output is the path of
    a direction that the data do not determine, and zero if there is none. Where it is not zero, the
    moments are arbitrary. The means are NaN if the system is not valid.
    """
    t, z, q, h, c, d, mean, cov, y, diffuse, _, _ = inputs
    loglik, means, covs, undetermined = outputs
    system, no, nonzeros = System(t, z, q, h, c, d, y), len(y) < 0, find_nonzeros(t)
    check_shapes(system, cov)
    tape, loglik[()], horizon = allocate(fixed, system, diffuse, not no, TAPE_FLOATS), -math.inf, 0
    if load_start(system, mean, cov, diffuse, tape):
        loglik[()], horizon = filter_series(system, nonzeros, tape)
    if loglik[()] > -math.inf:
        # The types are those of the likelihood's pass, so that it is compiled once for both.
        flags, unused = (
            Wanted(no, no, no, no, no, no, len(covs) > 0, 0.0),
            System(covs, covs, covs, covs, means, means, means),
        )
        _retrace_series(system, nonzeros, tape, horizon, flags, unused, Smoothed(means, covs))
        _trace_undetermined(undetermined, t, diffuse, tape)
    else:
        for k in range(means.size):
            at(means, 0)[k] = math.nan
    keep_alive(tape)
