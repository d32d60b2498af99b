"""The mean and covariance of a function of a Gaussian, by linearising or by sigma points, and their adjoints.

A Gaussian is `Rows` with the mean in its first row and the covariance below; so is its cotangent, which is
symmetric. The function has m arguments and ``count`` results. What the adjoint needs is left in ``work``, which has
`WORK` square blocks that start as zeros and serve one function only.
"""

import math

from pm_sysinfo.core.linalg import CANCELLED, add, clear, copy, dot, scale, transpose
from pm_sysinfo.core.native import hot, inlined
from pm_sysinfo.core.rows import Rows, fma, lanes, load, row, store, width, zeros
from pm_sysinfo.statespace.nonlinear.machine import BACK, LINEAR, Site, run

WORK = 10


@inlined
def _block(work: Rows, number: int) -> Rows:
    return row(work, number * (width(work) + 1))


@hot
def product(out: Rows, factor: float, left: Rows, flipped: bool, right: Rows, count: int, inner: int) -> None:
    """``count`` rows of factor·left·right, where left, or its transpose if ``flipped``, has ``inner`` columns."""
    down, across = (1, width(out)) if flipped else (width(out), 1)
    for j in range(0, width(out), lanes(out)):
        for i in range(0, count, 2):  # Two rows at a time share their loads; the last may be done twice.
            other, upper, lower = min(i + 1, count - 1), zeros(out), zeros(out)
            for k in range(inner):
                chunk = load(right, k, j)
                upper = fma(left[i * down + k * across], chunk, upper)
                lower = fma(left[other * down + k * across], chunk, lower)
            store(out, i, j, fma(factor, upper, zeros(out)))
            store(out, other, j, fma(factor, lower, zeros(out)))


@hot
def linearise(out: Rows, given: Rows, work: Rows, site: Site, which: int, m: int, count: int) -> None:
    """N(f(a), G'PG), where G is the transposed Jacobian at the mean a. Block 1 of ``work`` gets PG."""
    run(site, which + LINEAR, given, given, work)
    copy(out, work, 1)
    product(_block(work, 1), 1.0, row(given, 1), False, row(work, 1), m, m)
    product(row(out, 1), 1.0, row(work, 1), True, _block(work, 1), count, m)


@hot
def linearise_back(out: Rows, bar: Rows, given: Rows, work: Rows, site: Site, which: int, m: int, count: int) -> None:
    results_bar, jacobian, half = _block(work, 2), _block(work, 3), _block(work, 4)
    copy(results_bar, bar, 1)
    product(row(results_bar, 1), 2.0, _block(work, 1), False, row(bar, 1), m, count)
    clear(out, 1)
    run(site, which + LINEAR + BACK, given, results_bar, out)
    transpose(jacobian, row(work, 1))
    product(half, 1.0, row(work, 1), False, row(bar, 1), m, count)
    product(row(out, 1), 1.0, half, False, jacobian, m, count)


@hot
def factorise(upper: Rows, cov: Rows, m: int) -> None:
    """The Cholesky factor U, with U'U = cov. A direction that has no variance gets a row of zeros."""
    copy(upper, cov, m)
    for k in range(m):
        pivot = upper[k, k]
        scale(row(upper, k), 0.0 if pivot <= CANCELLED * abs(cov[k, k]) else 1 / math.sqrt(pivot), row(upper, k), 1)
        for i in range(k):
            upper[k, i] = 0.0
        for i in range(k + 1, m):
            add(row(upper, i), -upper[k, i], row(upper, k), 1)


@inlined
def _factorise_back(cov_bar: Rows, upper_bar: Rows, upper: Rows, scratch: Rows, m: int) -> None:
    clear(cov_bar, m)
    for k in range(m - 1, -1, -1):
        if upper[k, k] > 0.0:
            inverse, bar = 1 / upper[k, k], row(upper_bar, k)
            product(scratch, -2.0, row(upper, k), False, cov_bar, 1, m)
            add(bar, 1.0, scratch, 1)
            for j in range(k + 1, m):
                cov_bar[k, j] = cov_bar[j, k] = 0.5 * inverse * bar[j]
            cov_bar[k, k] = inverse * (bar[k] - 0.5 * inverse * dot(bar, row(upper, k)))


@inlined
def _rule(m: int) -> tuple[float, float, float]:
    """The sigma points' distance in standard deviations, the weight of each, and the weight of the mean."""
    square = max(m, 3)
    return math.sqrt(square), 0.5 / square, 1.0 - m / square


@hot
def scatter(out: Rows, given: Rows, work: Rows, site: Site, which: int, m: int, count: int) -> None:
    """The moments over the points a ± sU[k] and a."""
    upper, points, spread = work, _block(work, 2), _block(work, 4)
    distance, weight, central = _rule(m)
    factorise(upper, row(given, 1), m)
    clear(out, 1)
    used = 2 * m + (central > 0)
    for i in range(used):
        copy(row(points, i), given, 1)
        if i < 2 * m:
            add(row(points, i), -distance if i & 1 else distance, row(upper, i >> 1), 1)
    for i in range(used):  # In a loop of their own the calls overlap, as nothing waits for their results.
        run(site, which, row(points, i), given, row(spread, i))
    for i in range(used):
        add(out, weight if i < 2 * m else central, row(spread, i), 1)
    for i in range(used):
        add(row(spread, i), -1.0, out, 1)
    scale(row(spread, 2 * m), math.sqrt(central / weight), row(spread, 2 * m), 1)  # Now all weigh the same.
    product(row(out, 1), weight, spread, True, spread, count, used)


@hot
def scatter_back(out: Rows, bar: Rows, given: Rows, work: Rows, site: Site, which: int, m: int, count: int) -> None:
    upper, upper_bar, points, spread = work, _block(work, 1), _block(work, 2), _block(work, 4)
    spread_bar, points_bar = _block(work, 6), _block(work, 8)
    distance, weight, central = _rule(m)
    used = 2 * m + (central > 0)
    # The deviations sum to zero, so none of the covariance's cotangent goes through the mean.
    product(spread_bar, 2 * weight, spread, False, row(bar, 1), used, count)
    scale(row(spread_bar, 2 * m), math.sqrt(central / weight), row(spread_bar, 2 * m), 1)
    for i in range(used):
        add(row(spread_bar, i), weight if i < 2 * m else central, bar, 1)
    for i in range(used):
        run(site, which + BACK, row(points, i), row(spread_bar, i), row(points_bar, i))
    clear(out, 1)
    clear(upper_bar, m)
    for i in range(used):
        add(out, 1.0, row(points_bar, i), 1)
        if i < 2 * m:
            add(row(upper_bar, i >> 1), -distance if i & 1 else distance, row(points_bar, i), 1)
    _factorise_back(row(out, 1), upper_bar, upper, row(upper_bar, m), m)


@hot
def cross_covariance(work: Rows, unscented: bool, m: int) -> Rows:
    """Of the argument with the result, after `linearise` or `scatter`."""
    if unscented:
        distance, weight, _ = _rule(m)
        spread, difference = _block(work, 4), _block(work, 6)
        for k in range(m):
            copy(row(difference, k), row(spread, 2 * k), 1)
            add(row(difference, k), -1.0, row(spread, 2 * k + 1), 1)
        product(_block(work, 1), distance * weight, work, True, difference, m, m)
    return _block(work, 1)
