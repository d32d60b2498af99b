"""The backward pass over one block: the Kalman filter's adjoint, which is also its smoother.

The score r and the information N are the gradient and negative Hessian of the later data's log
likelihood with respect to the state's mean, so the adjoint of its covariance is (rr' − N)/2. Going back
through a scalar update, with g = NK,

    u = v/F − K'r,  r += zu,    D = 1/F + K'g,  N += Dzz' − zg' − gz',

and through a transition r = T'r, N = T'NT. With filtered moments a, P and smoothed mean x = a + Pr,

    state offset: r         process_cov: (rr' − N)/2        transition: r x' − NTP
    data: −u                observation_cov: (uu' − D)/2    design row: ux − K + Pg.

Terms in r and u are summed over the data and the diffuse columns (see `diffuse`). Terms in N need no data:
where the covariance is frozen N settles too, and one step then stands for all the rest.
"""

from typing import NamedTuple

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.linalg import (
    add,
    add_outer,
    add_outers,
    add_squares,
    clear,
    combine,
    copy,
    dot,
    multiply,
    scale,
    symmetrise,
    transpose,
    unchanged,
    write,
)
from pm_sysinfo.core.native import hot, inlined
from pm_sysinfo.core.rows import Rows, at, row, size
from pm_sysinfo.statespace.forward import SETTLED
from pm_sysinfo.statespace.tape import Slot, System, Tape, Work, slot_at, work_of
from pm_sysinfo.statespace.transition import (
    Nonzeros,
    goes_across,
    load_transition,
    push_cov,
    push_means,
    sparse_multiply,
)


class Wanted(NamedTuple):
    """Which gradients to compute, and the ``weight`` to add them with.

    ``data`` covers the observation offset too. Without ``curvature``, N is not computed.
    """

    transition: bool
    observation: bool
    process_cov: bool
    observation_cov: bool
    state_offset: bool
    data: bool
    curvature: bool
    weight: float


class Smoothed(NamedTuple):
    """Where to add the smoothed moments of the first ``len(mean)`` and ``len(cov)`` steps."""

    mean: Array
    cov: Array


@hot
def _flush_design(target: Rows, weight: float, sums: Rows, lower: Rows, correlated: bool) -> None:
    """Move the gradient of the whitened design to that of the observation matrix: L'⁻¹ sums."""
    p = size(lower)
    for i in range(p - 1 if correlated else 0, 0, -1):
        for j in range(i):
            add(row(sums, j), -lower[i, j], row(sums, i), 1)
    write(target, weight, sums, p, size(target))
    clear(sums, p)


@hot
def _flush_noise(target: Rows, weight: float, sums: Rows, lower: Rows) -> None:
    """Move the lower triangle of uu' − D to the gradient of the observation covariance: L'⁻¹ sums L⁻¹/2."""
    p = size(lower)
    for i in range(size(sums)):
        for j in range(i):
            sums[j, i] = sums[i, j]
    for i in range(size(sums) - 1, 0, -1):
        for j in range(i):
            for k in range(p):
                sums[j, k] -= lower[i, j] * sums[i, k]
            for k in range(p):
                sums[k, j] -= lower[i, j] * sums[k, i]
    for k in range(p * size(sums)):
        target[k] += 0.5 * weight * sums[k]
        sums[k] = 0.0


@inlined
def _retrace_updates(work: Work, tape: Tape, slot: Slot, designs: Rows, wanted: Wanted, repeats: float) -> None:
    """Take N back through one step's scalar updates, adding their terms ``repeats`` times."""
    p, cov, g = tape.series, work.cov, work.first
    # Row j is the sensitivity of r to series j, which gives D off the diagonal.
    crosses = row(work.observation_bar, p)
    for i in range(p - 1, -1, -1):
        precision, gain, design = slot.inverse_sd[i] ** 2, row(slot.gain, i), row(designs, i)
        if precision == 0.0:
            clear(row(crosses, i), 1)
            continue
        combine(g, gain, work.information)
        curvature = precision + dot(gain, g)
        if wanted.observation:
            combine(work.second, g, cov)
            add(work.second, -1.0, gain, 1)
            add(row(work.observation_bar, i), repeats, work.second, 1)
            if i > 0:
                add_outer(cov, 1.0 / precision, gain, gain)
        tape.observation_cov_bar[i, i if tape.correlated else 0] -= repeats * curvature
        scale(g, -1.0, g, 1)
        if tape.correlated and wanted.observation_cov:
            for j in range(i + 1, p):
                cross = -dot(gain, row(crosses, j))
                add(row(crosses, j), cross, design, 1)
                tape.observation_cov_bar[j, i] -= repeats * cross
            copy(row(crosses, i), g, 1)
            add(row(crosses, i), curvature, design, 1)
        add(g, 0.5 * curvature, design, 1)
        add_outers(work.information, design, g)


@inlined
def _retrace_score(work: Work, tape: Tape, slot: Slot, designs: Rows, wanted: Wanted, step: int, s: int) -> None:
    """Take column s of r back through one step's scalar updates, leaving u in ``tape.residual``."""
    p, score, u = tape.series, row(work.score, s), tape.residual
    for i in range(p - 1, -1, -1):
        value = tape.innovations[s, step * p + i] * slot.inverse_sd[i] - dot(row(slot.gain, i), score)
        add(score, value, row(designs, i), 1)
        u[i] = value
        if wanted.observation:
            add(row(work.observation_bar, i), value, row(work.smoothed, s), 1)
        if not tape.correlated:
            tape.observation_cov_bar[i] += value * value
        elif wanted.observation_cov:
            for j in range(i, p):
                tape.observation_cov_bar[j, i] += value * u[j]


@inlined
def _retrace_across(work: Work, tape: Tape, slot: Slot, designs: Rows, step: int, scores: Rows) -> None:
    """`_retrace_score` for all the diffuse columns at once, given transposed, with uncorrelated noise."""
    p, u = tape.series, work.second
    for i in range(p - 1, -1, -1):
        combine(u, row(slot.gain, i), scores)
        for s in range(1, tape.columns):
            u[s - 1] -= tape.innovations[s, step * p + i] * slot.inverse_sd[i]
        add_outer(scores, -1.0, row(designs, i), u)
        tape.observation_cov_bar[i] += dot(u, u)


@hot
def retrace(
    system: System,
    nonzeros: Nonzeros,
    tape: Tape,
    start: int,
    stop: int,
    horizon: int,
    wanted: Wanted,
    bars: System,
    smoothed: Smoothed,
) -> None:
    """Take ``work.score`` and ``work.information`` from ``stop`` back to ``start``.

    Adds these steps' terms to the gradients ``bars``, and their moments to ``smoothed``.
    """
    work, p, m = work_of(tape), tape.series, system.transition.shape[1]
    score, information, states = work.score, work.information, size(work.score)
    flipped = Nonzeros(nonzeros.transposed, nonzeros.own)
    dense_process = system.process_cov.shape[2] > 1
    # N's terms are already counted from step `covered` on.
    settled, covered, weight = False, stop if wanted.curvature else start, wanted.weight
    across = goes_across(tape, nonzeros) and not (dense_process or tape.correlated)
    scores, spare = work.smoothed_cov, work.transition_bar
    if across:
        transpose(scores, row(score, 1))
    for t in range(stop - 1, start - 1, -1):
        step, columns = t - start, tape.columns if t < horizon and not across else 1
        slot, whitened = slot_at(tape, tape.slot_of[step]), slot_at(tape, tape.frame_of[step])
        if t == stop - 1 or len(system.transition) > 1:
            load_transition(work, system.transition, t)

        if t < covered:
            covered = t
            while settled and covered > start and tape.slot_of[covered - start - 1] == tape.slot_of[step]:
                covered -= 1
            repeats = t - covered + 1.0
            continues = covered > start and tape.slot_of[covered - start - 1] == tape.slot_of[step]
            if continues:
                copy(work.previous, information, states)
            if wanted.process_cov and dense_process:
                add(work.process_bar, -repeats, information, states)
            elif wanted.process_cov:
                for i in range(states):
                    work.process_bar[i] -= repeats * information[i, i]
            push_cov(work, information, work.transposed, work.transition, flipped)
            symmetrise(information, work.scratch)
            if wanted.transition:
                multiply(work.scratch, work.product, slot.filtered_cov, states)
                add(work.transition_bar, -repeats, work.scratch, states)
            if len(smoothed.cov):
                multiply(work.product, information, slot.filtered_cov, states)
                multiply(work.smoothed_cov, slot.filtered_cov, work.product, states)
                add(work.smoothed_cov, -1.0, slot.filtered_cov, states)
                symmetrise(work.smoothed_cov, work.scratch)
            if wanted.observation:
                copy(work.cov, slot.filtered_cov, states)
            _retrace_updates(work, tape, slot, whitened.design, wanted, repeats)
            settled = continues and unchanged(information, work.previous, SETTLED)

        if wanted.state_offset:
            write(at(bars.state_offset, t), weight, score, 1, m)
        for s in range(columns if wanted.process_cov else 0):
            if dense_process:
                add_outer(work.process_bar, 1.0, row(score, s), row(score, s))
            else:
                add_squares(work.process_bar, row(score, s))
        if across and t < horizon:
            for i in range(states if wanted.process_cov else 0):
                work.process_bar[i] += dot(row(scores, i), row(scores, i))
            sparse_multiply(spare, work.transposed, flipped, scores)
            scores, spare = spare, scores
            _retrace_across(work, tape, slot, whitened.design, step, scores)
        if wanted.transition:
            copy(work.mean, score, 1)
            if columns > 1:
                copy(row(work.mean, 1), row(score, 1), columns - 1)
        push_means(work, score, columns, work.transposed, work.transition, flipped)
        for s in range(columns - 1, -1, -1):
            if tape.keeps_moments:
                state = row(work.smoothed, s)
                combine(state, row(score, s), slot.filtered_cov)
                add(state, 1.0, row(tape.filtered_means, step * tape.columns + s), 1)
                if wanted.transition:
                    add_outer(work.transition_bar, 1.0, row(work.mean, s), state)
            _retrace_score(work, tape, slot, whitened.design, wanted, step, s)

        if t < len(smoothed.mean):
            write(at(smoothed.mean, t), 1.0, work.smoothed, 1, m)
        if t < len(smoothed.cov):
            scale(work.scratch, -1.0, work.smoothed_cov, states)
            for s in range(1, columns):
                add_outer(work.scratch, 1.0, row(work.smoothed, s), row(work.smoothed, s))
            write(at(smoothed.cov, t), 1.0, work.scratch, m, m)
        if wanted.data:
            u, data_bar, offset_bar = tape.residual, at(bars.data, t), at(bars.observation_offset, t)
            for i in range(p - 1, -1, -1):
                for j in range(i if tape.correlated else 0):
                    u[j] -= whitened.lower[i, j] * u[i]
                data_bar[i] = -weight * u[i]
                offset_bar[i] += weight * u[i]
        if t == start or tape.frame_of[step - 1] != tape.frame_of[step]:
            if wanted.observation:
                _flush_design(at(bars.observation, t), weight, work.observation_bar, whitened.lower, tape.correlated)
            if wanted.observation_cov:
                _flush_noise(at(bars.observation_cov, t), weight, tape.observation_cov_bar, whitened.lower)
        if wanted.transition and (t == start or len(bars.transition) > 1):
            write(at(bars.transition, t), weight, work.transition_bar, m, m)
            clear(work.transition_bar, states)
        if wanted.process_cov and (t == start or len(bars.process_cov) > 1):
            write(at(bars.process_cov, t), 0.5 * weight, work.process_bar, m if dense_process else 1, m)
            clear(work.process_bar, states)
    if across:
        transpose(row(score, 1), scores)
