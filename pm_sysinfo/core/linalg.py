"""Linear algebra on `Rows`, for use inside kernels.

Results go into the first argument. Square matrices need ``width`` rows of room, and their padding
must be zero and stays zero. ``count`` is a number of rows.
"""

from typing import Any

from pm_sysinfo.core.native import hot, inlined
from pm_sysinfo.core.rows import (
    Rows,
    fma,
    lanes,
    like,
    load,
    row,
    size,
    store,
    total,
    transpose_tile,
    width,
    zeros,
)

# A difference this much smaller than its terms is zero.
CANCELLED = 2.0**-43
# A covariance may miss being semidefinite by this much, as a correlation matrix: rounding, no more.
INDEFINITE = 1e-9
# Its two triangles are averaged. This much disagreement admits finite differences, but no other matrix.
ASYMMETRIC = 1e-4


@inlined
def clear(out: Rows, count: int) -> None:
    for j in range(0, count * width(out), lanes(out)):
        store(out, 0, j, zeros(out))


@inlined
def copy(out: Rows, x: Rows, count: int) -> None:
    for j in range(0, count * width(out), lanes(out)):
        store(out, 0, j, load(x, 0, j))


@inlined
def scale(out: Rows, factor: float, x: Rows, count: int) -> None:
    """out = factor x."""
    for j in range(0, count * width(out), lanes(out)):
        store(out, 0, j, fma(factor, load(x, 0, j), zeros(out)))


@inlined
def add(out: Rows, factor: float, x: Rows, count: int) -> None:
    """out += factor x."""
    for j in range(0, count * width(out), lanes(out)):
        store(out, 0, j, fma(factor, load(x, 0, j), load(out, 0, j)))


@inlined
def add_squares(out: Rows, x: Rows) -> None:
    """out += x², elementwise, for one row."""
    for j in range(0, width(out), lanes(out)):
        store(out, 0, j, fma(load(x, 0, j), load(x, 0, j), load(out, 0, j)))


@inlined
def dot(x: Rows, y: Rows) -> float:
    sums = zeros(x)
    for j in range(0, width(x), lanes(x)):
        sums = fma(load(x, 0, j), load(y, 0, j), sums)
    return total(sums)


@inlined
def add_outer(out: Rows, factor: float, x: Rows, y: Rows) -> None:
    """out += factor x y'."""
    for j in range(0, width(out), lanes(out)):
        right = fma(factor, load(y, 0, j), zeros(out))
        for i in range(size(out)):
            store(out, i, j, fma(x[i], right, load(out, i, j)))


@inlined
def add_outers(out: Rows, x: Rows, y: Rows) -> None:
    """out += x y' + y x'."""
    for j in range(0, width(out), lanes(out)):
        x_chunk, y_chunk = load(x, 0, j), load(y, 0, j)
        for i in range(size(out)):
            store(out, i, j, fma(y[i], x_chunk, fma(x[i], y_chunk, load(out, i, j))))


@inlined
def combine(out: Rows, x: Rows, matrix: Rows) -> None:
    """out = x matrix, for one row x."""
    n = size(matrix)
    for j in range(0, width(out), lanes(out)):
        even = odd = zeros(out)  # Two sums halve the chain of dependent additions.
        for k in range(0, n - 1, 2):
            even = fma(x[k], load(matrix, k, j), even)
            odd = fma(x[k + 1], load(matrix, k + 1, j), odd)
        if n & 1:
            even = fma(x[n - 1], load(matrix, n - 1, j), even)
        store(out, 0, j, fma(1.0, odd, even) if n > 1 else even)


@inlined
def _store_four(out: Rows, i: int, j: int, a: Any, b: Any, c: Any, d: Any) -> None:
    store(out, i, j, a)
    store(out, i + 1, j, b)
    store(out, i + 2, j, c)
    store(out, i + 3, j, d)


@hot
def multiply(out: Rows, left: Rows, right: Rows, count: int) -> None:
    """out = left right, for ``count`` rows of left. Eight sums at a time keep the processor's pipelines full."""
    blocked, step = count & ~3 if size(right) > 2 else 0, lanes(out)
    paired = width(out) & -(2 * step)
    for i in range(0, blocked, 4):
        for j in range(0, paired, 2 * step):
            a = b = c = d = e = f = g = h = zeros(out)
            for k in range(size(right)):
                one, two = load(right, k, j), load(right, k, j + step)
                a, e = fma(left[i, k], one, a), fma(left[i, k], two, e)
                b, f = fma(left[i + 1, k], one, b), fma(left[i + 1, k], two, f)
                c, g = fma(left[i + 2, k], one, c), fma(left[i + 2, k], two, g)
                d, h = fma(left[i + 3, k], one, d), fma(left[i + 3, k], two, h)
            _store_four(out, i, j, a, b, c, d)
            _store_four(out, i, j + step, e, f, g, h)
        if paired < width(out):
            a = b = c = d = zeros(out)
            for k in range(size(right)):
                chunk = load(right, k, paired)
                a = fma(left[i, k], chunk, a)
                b = fma(left[i + 1, k], chunk, b)
                c = fma(left[i + 2, k], chunk, c)
                d = fma(left[i + 3, k], chunk, d)
            _store_four(out, i, paired, a, b, c, d)
    for i in range(blocked, count):
        combine(row(out, i), row(left, i), right)


@hot
def transpose(out: Rows, matrix: Rows) -> None:
    for i in range(0, width(out), lanes(out)):
        for j in range(0, width(out), lanes(out)):
            transpose_tile(out, matrix, i, j)


@inlined
def symmetrise(matrix: Rows, scratch: Rows) -> None:
    if size(matrix) > 1:
        transpose(scratch, matrix)
        for j in range(0, size(matrix) * width(matrix), lanes(matrix)):
            store(matrix, 0, j, fma(0.5, fma(1.0, load(scratch, 0, j), load(matrix, 0, j)), zeros(matrix)))


@hot
def read(out: Rows, source: Rows, count: int, columns: int) -> None:
    """Copy unpadded rows of ``columns`` numbers into ``out``, leaving its padding alone."""
    columns = min(columns, size(out))
    whole = columns & -lanes(out)
    for i in range(count):
        for j in range(0, whole, lanes(out)):
            store(out, i, j, load(like(out, source), 0, i * columns + j))
        for j in range(min(columns - whole, lanes(out) - 1)):
            out[i, whole + j] = source[i * columns + whole + j]


@hot
def write(target: Rows, factor: float, x: Rows, count: int, columns: int) -> None:
    """target += factor x, where target has unpadded rows of ``columns`` numbers."""
    columns = min(columns, size(x))
    whole, wide = columns & -lanes(x), like(x, target)
    for i in range(count):
        for j in range(0, whole, lanes(x)):
            store(wide, 0, i * columns + j, fma(factor, load(x, i, j), load(wide, 0, i * columns + j)))
        for j in range(min(columns - whole, lanes(x) - 1)):
            target[i * columns + whole + j] += factor * x[i, whole + j]


@inlined
def unchanged(new: Rows, old: Rows, tolerance: float) -> bool:
    """Whether two covariances agree to ``tolerance`` on the scale of the new one's diagonal."""
    for i in range(size(new)):
        for j in range(i, -1, -1):
            if not (new[i, j] - old[i, j]) ** 2 <= tolerance**2 * abs(new[i, i] * new[j, j]):
                return False
    return True


@hot
def is_covariance(matrix: Rows, n: int, scratch: Rows) -> bool:
    """Whether an unpadded n-by-n matrix, or an n-by-1 diagonal, is finite and positive semidefinite.

    The test factors a copy with a slightly larger diagonal, which unlike a plain Cholesky
    factorisation is stable for singular matrices. ``scratch`` is unpadded and as large.
    """
    dense = size(matrix) > 1
    for i in range(n):
        variance = matrix[i, i if dense else 0]
        if not 0.0 <= variance < 1e300:
            return False
        pivot = variance * (1.0 + INDEFINITE)
        for j in range(i if dense else 0):
            bound = variance * matrix[j, j]
            entry = 0.5 * (matrix[i, j] + matrix[j, i])
            if not (matrix[i, j] - matrix[j, i]) ** 2 <= ASYMMETRIC**2 * bound or entry**2 > 2.0 * bound:
                return False
            for k in range(j):
                entry -= scratch[i, k] * scratch[k, j]
            scratch[j, i], scratch[i, j] = entry, entry * scratch[j, j]
            pivot -= entry * scratch[i, j]
        if pivot < 0.0:
            return False
        if dense:
            scratch[i, i] = 1.0 / pivot if pivot > 0.0 else 0.0
    return True
