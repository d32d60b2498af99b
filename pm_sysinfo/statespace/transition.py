"""Products with the transition matrix, which skip its zeros when it is large and sparse."""

from typing import NamedTuple

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.linalg import add, clear, combine, copy, multiply, read, transpose
from pm_sysinfo.core.native import helper, hot, inlined
from pm_sysinfo.core.rows import WIDEST, Rows, at, lanes, row, size, width
from pm_sysinfo.statespace.tape import Work

# Measured: listing the nonzeros pays above this many states, when at most this share is nonzero.
_SPARSE_STATES, _SPARSE_SHARE = 16, 0.15


class Nonzeros(NamedTuple):
    """Where a matrix is ever nonzero. Empty for a matrix that is better treated as dense."""

    rows: Array
    columns: Array


@helper
def find_nonzeros(transition: Array) -> Nonzeros:
    steps, m, _ = transition.shape
    limit = int(_SPARSE_SHARE * m * m) if m > _SPARSE_STATES else 0
    rows, columns, count = np.empty(limit, np.uint32), np.empty(limit, np.uint32), 0
    if limit:
        seen = np.zeros(m * m)
        for t in range(steps):
            matrix = at(transition, t)
            for k in range(m * m):
                if matrix[k] != 0.0 and seen[k] == 0.0:
                    if count == limit:
                        return Nonzeros(rows[:0], columns[:0])
                    seen[k], rows[count], columns[count] = 1.0, k // m, k % m
                    count += 1
    return Nonzeros(rows[:count], columns[:count])


@inlined
def load_transition(work: Work, transition: Array, t: int) -> None:
    m = transition.shape[1]
    read(work.transition, at(transition, t), m, m)
    transpose(work.transposed, work.transition)


@hot
def _sparse_multiply(out: Rows, matrix: Rows, nonzeros: Nonzeros, x: Rows) -> None:
    clear(out, width(out))
    for k in range(len(nonzeros.rows)):
        i, j = np.int64(nonzeros.rows[k]), np.int64(nonzeros.columns[k])
        add(row(out, i), matrix[i, j], row(x, j), 1)


@inlined
def push_cov(work: Work, cov: Rows, matrix: Rows, transposed: Rows, nonzeros: Nonzeros) -> None:
    """cov = matrix cov matrix', leaving the old cov times matrix' in ``work.product``."""
    if lanes(cov) == WIDEST and len(nonzeros.rows):
        _sparse_multiply(work.scratch, matrix, nonzeros, cov)
        transpose(work.product, work.scratch)
        _sparse_multiply(cov, matrix, nonzeros, work.product)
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
        if lanes(means) == WIDEST and len(nonzeros.rows) and count > WIDEST:
            transpose(work.product, rest)
            _sparse_multiply(work.scratch, matrix, nonzeros, work.product)
            transpose(rest, work.scratch)
        else:
            multiply(work.scratch, rest, transposed, count - 1)
            copy(rest, work.scratch, count - 1)
