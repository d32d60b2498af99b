"""The Kalman kernel's memory: its inputs, its working matrices and the tape that the backward pass reads.

There are n steps, m states, p series and d diffuse states. A series is filtered in blocks of steps, and
the tape holds one block. Only each block's first moments are kept, so memory grows like √n.
"""

from typing import NamedTuple

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.linalg import clear
from pm_sysinfo.core.native import helper, hot, inlined
from pm_sysinfo.core.rows import WIDEST, Rows, padded, plain, row, size, width

# 16 MB of tape stays in the processor's cache, and the allocator reuses it without page faults.
TAPE_FLOATS = 2**21


class System(NamedTuple):
    """A system's arrays with the data, or the gradients with respect to them.

    The first axis is time, of length 1 where constant. A covariance with one column is a diagonal.
    """

    transition: Array
    observation: Array
    process_cov: Array
    observation_cov: Array
    state_offset: Array
    observation_offset: Array
    data: Array


class Work(NamedTuple):
    """Working matrices, each with room for one row more than a square.

    ``mean``, ``score`` and ``smoothed`` have a row for the data and one for each diffuse state.
    """

    transition: Rows
    transposed: Rows
    process_cov: Rows
    cov: Rows
    mean: Rows
    information: Rows
    score: Rows
    smoothed: Rows
    smoothed_cov: Rows
    transition_bar: Rows
    process_bar: Rows
    previous: Rows
    product: Rows
    scratch: Rows
    offset: Rows
    peak: Rows
    first: Rows
    second: Rows
    # The rest have p rows.
    observation_bar: Rows


class Slot(NamedTuple):
    """What one step's covariance update leaves. Steps with a frozen covariance share a slot.

    With observation_cov = L diag(noise) L' over the observed series, ``design`` is L⁻¹ observation.
    These three are filled only where they change; `Tape.frame_of` names the slot that holds them.
    A missing series has zeros throughout.
    """

    gain: Rows
    design: Rows
    filtered_cov: Rows
    inverse_sd: Rows
    noise: Rows
    lower: Rows


class Tape(NamedTuple):
    steps: int  # in a block
    series: int  # p
    columns: int  # 1 + d
    correlated: bool
    keeps_moments: bool  # Only smoothing and the gradients of transition and observation need them.
    work: Rows
    checkpoints: Rows
    slots: Rows
    filtered_means: Rows
    scalars: Rows
    innovations: Rows  # standardised; a row a column, with p entries a step
    residual: Rows
    observation_cov_bar: Rows
    triangle: Rows
    slot_of: Array
    frame_of: Array
    memory: Array


@inlined
def work_of(tape: Tape) -> Work:
    base, n = tape.work, width(tape.work) + 1
    # fmt: off
    return Work(
        base, row(base, n), row(base, 2 * n), row(base, 3 * n), row(base, 4 * n), row(base, 5 * n),
        row(base, 6 * n), row(base, 7 * n), row(base, 8 * n), row(base, 9 * n), row(base, 10 * n),
        row(base, 11 * n), row(base, 12 * n), row(base, 13 * n), row(base, 14 * n), row(base, 14 * n + 1),
        row(base, 14 * n + 2), row(base, 14 * n + 3), row(base, 14 * n + 4),
    )
    # fmt: on


@inlined
def slot_at(tape: Tape, index: int) -> Slot:
    p = tape.series
    vectors = row(tape.slots, index * (2 * p + size(tape.slots) * tape.keeps_moments))
    scalars = row(tape.scalars, index * (2 + p * tape.correlated))
    return Slot(vectors, row(vectors, p), row(vectors, 2 * p), scalars, row(scalars, 1), row(scalars, 2))


@hot
def count_diffuse(diffuse: Array) -> int:
    count = 0
    for state in range(len(diffuse)):
        count += diffuse[state] != 0.0
    return count


@helper
def allocate(fixed: int, system: System, diffuse: Array, keeps_moments: bool, floats: int) -> Tape:
    """Lay out a tape of about ``floats`` numbers. ``fixed`` is the compile-time number of states, or 0."""
    (n, p), columns = system.data.shape, 1 + count_diffuse(diffuse)
    correlated = system.observation_cov.shape[2] > 1
    m = fixed or max(system.transition.shape[1], 1)
    wide = fixed or (m + WIDEST - 1) & -WIDEST

    slot_rows, mean_rows, scalar_rows = 2 * p + m * keeps_moments, columns * keeps_moments, 2 + p * correlated
    per_step = (slot_rows + mean_rows) * wide + (scalar_rows + columns) * p
    steps = max(1, min(n, max(floats // per_step, int(n**0.5))))

    # Sections in order, in rows of `wide`. Those before the checkpoints start as zeros.
    residual = 14 * (wide + 1) + 4 + 2 * p
    observation_cov_bar = residual + columns * p // wide + 1
    triangle = observation_cov_bar + p * (p if correlated else 1) // wide + 1
    checkpoints = triangle + 4 * columns * columns // wide + 1
    slots = checkpoints + (n // steps + 1) * (m + columns)
    filtered_means = slots + steps * slot_rows
    scalars = filtered_means + steps * mean_rows
    innovations = scalars + steps * scalar_rows * p // wide + 1
    memory = np.empty(innovations * wide + columns * steps * p + WIDEST)

    base = padded(memory, m, fixed)
    clear(base, checkpoints)
    return Tape(
        steps,
        p,
        columns,
        correlated,
        keeps_moments,
        base,
        row(base, checkpoints),
        row(base, slots),
        row(base, filtered_means),
        plain(row(base, scalars), p),
        plain(row(base, innovations), steps * p),
        plain(row(base, residual), p),
        plain(row(base, observation_cov_bar), p if correlated else 1),
        plain(row(base, triangle), columns),
        np.empty(steps, np.uint32),
        np.empty(steps, np.uint32),
        memory,
    )
