"""Products with the transition matrix, which skip its zeros when it is large and sparse."""

from typing import NamedTuple

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.linalg import combine, copy, multiply, read, transpose
from pm_sysinfo.core.native import helper, hot, inlined
from pm_sysinfo.core.rows import WIDEST, Rows, at, fma, keep_alive, lanes, load, row, size, store, width, zeros
from pm_sysinfo.statespace.tape import Tape, Work

# Measured: listing the nonzeros pays above this many states, when at most this share is nonzero.
_SPARSE_STATES, _SPARSE_SHARE = WIDEST, 0.2


class Nonzeros(NamedTuple):
    """Where a matrix and its transpose are ever nonzero. Empty for a matrix that is better treated as dense.

    Each lists, row after row, a count and then that many columns.
    """

    own: Array
    transposed: Array


@hot
def _list_nonzeros(out: Array, seen: Rows, row_stride: int, column_stride: int) -> None:
    place = 0
    for i in range(size(seen)):
        count = 0
        for j in range(size(seen)):
            if seen[i * row_stride + j * column_stride]:
                count += 1
                out[place + count] = j
        out[place], place = count, place + count + 1


@helper
def find_nonzeros(transition: Array) -> Nonzeros:
    steps, m, _ = transition.shape
    limit, count = int(_SPARSE_SHARE * m * m) if m > _SPARSE_STATES else -1, 0
    seen = np.zeros((1, m if limit > 0 else 0, m))
    for t in range(steps):
        if count > limit:
            break
        matrix, flags = at(transition, t), at(seen, 0)
        for k in range(m * m):
            if matrix[k] != 0.0 and flags[k] == 0.0:
                flags[k], count = 1.0, count + 1
    lists = np.empty((2, m + count if count <= limit else 0), np.uint32)
    if count <= limit:
        _list_nonzeros(lists[0], at(seen, 0), m, 1)
        _list_nonzeros(lists[1], at(seen, 0), 1, m)
    keep_alive(seen)
    return Nonzeros(lists[0], lists[1])


@inlined
def load_transition(work: Work, transition: Array, t: int) -> None:
    m = transition.shape[1]
    read(work.transition, at(transition, t), m, m)
    transpose(work.transposed, work.transition)


@hot
def sparse_multiply(out: Rows, matrix: Rows, nonzeros: Nonzeros, x: Rows) -> None:
    """out = matrix x, two chunks of a row at a time. The last pair may overlap the one before."""
    step = lanes(out)
    for left in range(0, width(out), 2 * step):
        j, place = min(left, width(out) - 2 * step), 0
        for i in range(size(out)):
            one = two = zeros(out)
            stop = place + 1 + nonzeros.own[np.uint64(place)]
            for entry in range(place + 1, stop):
                k = np.int64(nonzeros.own[np.uint64(entry)])
                one, two = fma(matrix[i, k], load(x, k, j), one), fma(matrix[i, k], load(x, k, j + step), two)
            store(out, i, j, one)
            store(out, i, j + step, two)
            place = stop


@inlined
def goes_across(tape: Tape, nonzeros: Nonzeros) -> bool:
    """Whether to hold the diffuse columns transposed, one a lane, where a sparse transition moves them cheaply."""
    return lanes(tape.work) == WIDEST and len(nonzeros.own) > 0 and tape.columns > 4 and not tape.keeps_moments


@inlined
def push_cov(work: Work, cov: Rows, matrix: Rows, transposed: Rows, nonzeros: Nonzeros) -> None:
    """cov = matrix cov matrix', leaving the old cov times matrix' in ``work.product``."""
    if lanes(cov) == WIDEST and len(nonzeros.own):
        sparse_multiply(work.scratch, matrix, nonzeros, cov)
        transpose(work.product, work.scratch)
        sparse_multiply(cov, matrix, nonzeros, work.product)
    else:
        multiply(work.product, cov, transposed, size(cov))
        multiply(cov, matrix, work.product, size(cov))


@inlined
def push_means(work: Work, means: Rows, count: int, matrix: Rows, transposed: Rows, nonzeros: Nonzeros) -> None:
    """Replace each of ``count`` rows x by matrix x."""
    combine(work.first, means, transposed)
    copy(means, work.first, 1)
    if count > 1:
        rest = row(means, 1)
        if lanes(means) == WIDEST and len(nonzeros.own) and count > 2 * WIDEST:
            transpose(work.product, rest)
            sparse_multiply(work.scratch, matrix, nonzeros, work.product)
            transpose(rest, work.scratch)
        else:
            multiply(work.scratch, rest, transposed, count - 1)
            copy(rest, work.scratch, count - 1)
