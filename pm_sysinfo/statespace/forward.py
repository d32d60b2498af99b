"""The Kalman filter over one block of steps: covariances first, which need no data, then means.

Correlated noise is whitened, and then each series is one scalar update. With design row z and noise h,
F = z'Pz + h, K = Pz/F, v = y − z'a, a += Kv and P −= KFK'.
"""

import math

from pm_sysinfo.core.linalg import (
    CANCELLED,
    add,
    add_outer,
    add_outers,
    clear,
    combine,
    copy,
    dot,
    read,
    scale,
    symmetrise,
    transpose,
    unchanged,
)
from pm_sysinfo.core.native import hot, inlined
from pm_sysinfo.core.rows import Rows, at, row, size
from pm_sysinfo.statespace.tape import Slot, System, Tape, Work, slot_at, work_of
from pm_sysinfo.statespace.transition import (
    Nonzeros,
    goes_across,
    load_transition,
    push_cov,
    push_means,
    sparse_multiply,
)

# A covariance that moves by less than this, relatively, has stopped changing: the rest is rounding.
SETTLED = 2.0**-46
# Noise below this share of F loses digits in P − KFK', which `_refine` puts back.
_PRECISE = 1e-4
# The diffuse states are forgotten once their effect has fallen this far below its peak.
_FORGOTTEN = 1e-20


@hot
def _whiten(slot: Slot, y: Rows, observation: Rows, cov: Rows) -> None:
    """Factor a step's noise over the observed series, and fill the slot's design, noise and lower."""
    p, m, correlated = size(y), size(observation), size(cov) > 1
    lower, noise = slot.lower, slot.noise
    clear(slot.design, p)
    for i in range(p):
        design, observed = row(slot.design, i), not math.isnan(y[i])
        own = left = cov[i, i if correlated else 0] if observed else 0.0
        if observed:
            read(design, row(observation, i), 1, m)
        for j in range(i if correlated else 0):
            lower[i, j] = 0.0
            if observed and noise[j] > 0.0:
                shared = 0.5 * (cov[i, j] + cov[j, i])
                for k in range(j):
                    shared -= lower[i, k] * lower[j, k] * noise[k]
                lower[i, j] = shared / noise[j]
                left -= lower[i, j] * shared
                add(design, -lower[i, j], row(slot.design, j), 1)
        noise[i] = left if left > CANCELLED * own else 0.0
        if noise[i] < own and noise[i] == 0.0:
            for j in range(m):
                if abs(design[j]) < CANCELLED * abs(observation[i, j]):
                    design[j] = 0.0


@hot
def _refine(noise: float, cov: Rows, predicted: Rows, design: Rows, gain: Rows, error: Rows) -> float:
    """Clean the updated covariance after an observation with little or no noise.

    Returns the smallest innovation variance that rounding could not explain.
    """
    if noise > 0.0:
        # Exactly, Pz = Kh now. Taking out what is left over gives Joseph's form.
        combine(error, design, cov)
        add(error, -noise, gain, 1)
        add(error, -0.5 * dot(design, error), gain, 1)
        scale(error, -1.0, error, 1)
        add_outers(cov, error, gain)
        return 0.0
    spread = 0.0
    for i in range(size(cov)):
        spread += design[i] ** 2 * predicted[i, i]
        # A state that is now known must have no variance, or a later degenerate step would pass.
        if cov[i, i] != 0.0 and cov[i, i] <= CANCELLED * predicted[i, i]:
            for j in range(size(cov)):
                cov[i, j] = cov[j, i] = 0.0
    return CANCELLED * spread


@inlined
def _same_gaps(y: Rows, before: Rows, p: int) -> bool:
    same = True
    for i in range(p):
        same &= math.isnan(y[i]) == math.isnan(before[i])
    return same


@hot
def filter_covariances(system: System, nonzeros: Nonzeros, tape: Tape, start: int, stop: int) -> float:
    """Advance ``work.cov`` over these steps. Returns Σ log 2πF, or NaN where some F is zero."""
    work, p, m = work_of(tape), tape.series, system.transition.shape[1]
    cov, spread = work.cov, work.first
    noise_varies = len(system.observation) > 1 or len(system.observation_cov) > 1
    constant = not noise_varies and len(system.transition) == 1 and len(system.process_cov) == 1
    used = frame = 0
    frozen, log_det, step_log_det = False, 0.0, 0.0
    for t in range(start, stop):
        y = at(system.data, t)
        same_gaps = t > start and _same_gaps(y, at(system.data, t - 1), p)
        if not (frozen and same_gaps):
            slot = slot_at(tape, used)
            if noise_varies or not same_gaps:
                frame = used
                _whiten(slot, y, at(system.observation, t), at(system.observation_cov, t))
            whitened = slot_at(tape, frame)
            used += 1

            copy(work.previous, cov, size(cov))
            step_log_det = 0.0
            for i in range(p):
                design, gain, noise = row(whitened.design, i), row(slot.gain, i), whitened.noise[i]
                if math.isnan(y[i]):
                    clear(gain, 1)
                    slot.inverse_sd[i] = 0.0
                    continue
                combine(spread, design, cov)
                variance = dot(design, spread) + noise
                scale(gain, 1.0 / variance, spread, 1)
                add_outer(cov, -1.0, spread, gain)
                least = 0.5 * noise
                if noise < _PRECISE * variance:
                    least += _refine(noise, cov, work.previous, design, gain, spread)
                if not least < variance < math.inf:
                    return math.nan
                slot.inverse_sd[i] = math.sqrt(1.0 / variance)
                step_log_det += math.log(2.0 * math.pi * variance)
            if tape.keeps_moments:
                copy(slot.filtered_cov, cov, size(cov))

            if t == start or len(system.transition) > 1:
                load_transition(work, system.transition, t)
            push_cov(work, cov, work.transition, work.transposed, nonzeros)
            process_cov = at(system.process_cov, t)
            if size(process_cov) > 1:
                if t == start or len(system.process_cov) > 1:
                    read(work.process_cov, process_cov, m, m)
                add(cov, 1.0, work.process_cov, size(cov))
            symmetrise(cov, work.scratch)
            for i in range(min(m, size(cov)) if size(process_cov) == 1 else 0):
                cov[i, i] += process_cov[i]
            frozen = constant and unchanged(cov, work.previous, SETTLED)
        tape.slot_of[t - start], tape.frame_of[t - start] = used - 1, frame
        log_det += step_log_det
    return log_det


@inlined
def _forgotten(work: Work, columns: int) -> bool:
    """Whether the diffuse states no longer move any state's mean. Updates ``work.peak``."""
    forgotten = True
    for i in range(size(work.mean)):
        effect = 0.0
        for s in range(1, columns):
            effect += abs(work.mean[s, i])
        work.peak[i] = max(work.peak[i], effect)
        forgotten &= effect <= _FORGOTTEN * work.peak[i]
    return forgotten


@hot
def filter_means(
    system: System, nonzeros: Nonzeros, tape: Tape, start: int, stop: int, horizon: int, watch: bool
) -> int:
    """Advance ``work.mean`` over steps whose covariances are on the tape, and record the innovations.

    Row 0 follows the data. The others follow the response to each diffuse state, which sees zero data and
    no offsets, up to step ``horizon``. With ``watch``, that is brought forward once they die out.
    Returns the horizon.
    """
    work, p, m = work_of(tape), tape.series, system.transition.shape[1]
    mean, residual = work.mean, tape.residual
    across, responses, spare = goes_across(tape, nonzeros) and start < horizon, work.smoothed_cov, work.transition_bar
    if across:
        transpose(responses, row(mean, 1))
    for t in range(start, stop):
        step = t - start
        if watch and t < horizon and t % 16 == 0:
            if across:
                transpose(row(mean, 1), responses)
            if _forgotten(work, tape.columns):
                horizon = t
                clear(row(mean, 1), tape.columns - 1)
        across &= t < horizon
        columns = tape.columns if t < horizon and not across else 1
        slot, whitened = slot_at(tape, tape.slot_of[step]), slot_at(tape, tape.frame_of[step])
        y, offset = at(system.data, t), at(system.observation_offset, t)
        for i in range(p):
            design, gain, inverse_sd = row(whitened.design, i), row(slot.gain, i), slot.inverse_sd[i]
            value = 0.0 if math.isnan(y[i]) else y[i] - offset[i]
            if tape.correlated:
                for j in range(i):
                    value -= whitened.lower[i, j] * residual[j]
                residual[i] = value
            innovation = value - dot(design, mean)
            add(mean, innovation, gain, 1)
            tape.innovations[step * p + i] = innovation * inverse_sd
            for s in range(1, columns):
                innovation = -dot(design, row(mean, s))
                add(row(mean, s), innovation, gain, 1)
                tape.innovations[s, step * p + i] = innovation * inverse_sd
            if across:
                combine(work.second, design, responses)
                add_outer(responses, -1.0, gain, work.second)
                for s in range(1, tape.columns):
                    tape.innovations[s, step * p + i] = -work.second[s - 1] * inverse_sd
        if tape.keeps_moments:
            kept = row(tape.filtered_means, step * tape.columns)
            copy(kept, mean, 1)
            if columns > 1:
                copy(row(kept, 1), row(mean, 1), columns - 1)

        if t == start or len(system.transition) > 1:
            load_transition(work, system.transition, t)
        if t == start or len(system.state_offset) > 1:
            read(work.offset, at(system.state_offset, t), 1, m)
        push_means(work, mean, columns, work.transition, work.transposed, nonzeros)
        add(mean, 1.0, work.offset, 1)
        if across:
            sparse_multiply(spare, work.transition, nonzeros, responses)
            responses, spare = spare, responses
    if across:
        transpose(row(mean, 1), responses)
    return horizon
