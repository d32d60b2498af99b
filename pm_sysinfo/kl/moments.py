"""The kernel for a reported mean and sd, given the study's quantiles and histogram.

Points that the report gives exactly are pinned, and taken out of the sums. The free ones are independent within
their cells, so one saddlepoint gives the density of Σx and Σ(x − mean)².
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.kernel import scalar_kernel
from pm_sysinfo.core.native import routine
from pm_sysinfo.core.panels import MASS, NODES, SHARE, Store, X, failed, open_store
from pm_sysinfo.core.quadrature import finish
from pm_sysinfo.core.survey import survey
from pm_sysinfo.kl.divergence import CAPACITY
from pm_sysinfo.kl.newton import cholesky, solve
from pm_sysinfo.kl.projection import POSITION, Constraints, Reader, is_loose
from pm_sysinfo.kl.reach import Limits, nearby_node
from pm_sysinfo.kl.sums import of_sum, per_cuts

_SLACK, _HARMLESS = 4.0, 12.0  # in units of g: see `reach`. A limit no further out than this is left alone.
_MOST_MEANS = 60


class Head(NamedTuple):
    """A study's sums. All zeros is a study with nothing to add."""

    n: float = 0.0
    order: float = 0.0  # 1 for a mean alone, 2 with an sd
    mean: float = 0.0  # if it is not known, where to start looking, or NaN
    least_mean: float = 0.0  # These two differ only if the mean is not known.
    greatest_mean: float = 0.0
    mean_half: float = 0.0  # the half-width of its rounding interval
    squares: float = 0.0  # Σ(x − mean)²
    squares_half: float = 0.0
    pinned: float = 0.0  # how many points
    pinned_mean: float = 0.0
    pinned_squares: float = 0.0  # about their own mean
    pinned_variance: float = 0.0  # of each one's rounding
    lower: float = 0.0  # The free points are in (lower, upper].
    upper: float = 0.0
    constant: float = 0.0  # added to the result


@routine
def _width_of_law(store: Store, whole: Array, centre: float) -> float:
    """The geometric mean distance from ``centre``, which heavy tails do not disturb."""
    total = 0.0
    for p in whole:
        for i in range(NODES):
            distance = abs(store.nodes[p, X, i] - centre)
            if distance:
                total += math.exp(store.panels[p, MASS]) * store.nodes[p, SHARE, i] * math.log(distance)
    return math.exp(total)


@routine
def _limits(head: Head, cuts: Array, reader: Reader, discrete: bool, slip: float) -> Limits:
    """The range that the sums allow. ``slip`` is how far rounding may have moved the free points' mean."""
    free, centre, width, order = head.n - head.pinned, reader.centre, reader.width, len(reader.observed)
    allowed, core, gauges, slack = np.empty(2), np.empty(2), np.zeros((2, order)), np.zeros(2)
    for side in range(2):
        sign, own, other = (1.0, head.upper, head.lower) if side else (-1.0, head.lower, head.upper)
        behind = sign * (centre - other) - discrete / 2 + slip
        reach = slip + (width * math.sqrt(free - 1) if order == 2 else (free - 1) * behind if order else np.inf)
        limit = sign * centre + reach
        allowed[side] = sign * min(sign * own, np.floor(limit + 1e-9) + 0.5 if discrete else limit)
        core[side], distance = -sign * np.inf, sign * (allowed[side] - centre)
        if len(cuts):
            core[side] = cuts[len(cuts) - 1 if side else 0, POSITION]
        if order == 2 and distance**2 > _HARMLESS * width**2:
            gauges[side, 0], gauges[side, 1], slack[side] = -reader.whitening[1, 0], 1.0, _SLACK
        elif order == 1 and distance > _HARMLESS * behind:
            gauges[side, 0], slack[side] = sign * width / behind, _SLACK
        elif order == 1 and distance == np.inf:
            gauges[side, 0] = sign
            core[side] += sign * abs(core[side] - centre) if len(cuts) else 0.0
    return Limits(allowed, core, gauges, slack)


@routine
def _at_mean(
    families: Array, theta: Array, gradient: Array, head: Head, cuts: Array, mean: float, density: bool
) -> tuple[float, float, float]:
    """The result if the study has this mean, with a Newton step in the mean and the sd that it suggests."""
    n, order, discrete = head.n, int(head.order), families[0, 1] != 0
    free, offset = n - head.pinned, head.pinned_mean - mean
    centre, pinned_squares = mean - head.pinned * offset / free, head.pinned_squares + head.pinned * offset**2
    squares = head.squares - pinned_squares - free * (centre - mean) ** 2
    doubt = head.squares_half + 3 * math.sqrt(4 * pinned_squares * head.pinned_variance)
    doubt += 2 * n * abs(centre - mean) * head.mean_half
    slip = (n * head.mean_half + math.sqrt(3 * head.pinned_variance) * head.pinned) / free
    width = math.sqrt((squares + doubt) / free) if order == 2 else np.inf
    if not width > 0:
        return -np.inf, 0.0, 0.0

    landmarks = np.empty((1, 2))
    landmarks[0, 0], landmarks[0, 1] = centre if order else np.nan, width
    store = open_store(families, theta, gradient, CAPACITY + 16 * len(cuts))
    whole = survey(store, landmarks)
    if failed(store):
        return -np.inf, 0.0, 0.0
    width = width if order == 2 else _width_of_law(store, whole, centre)

    # The statistics are u and u², less the multiple of u that makes the second a square about the mean.
    statistics = order
    for cut in cuts:
        statistics += is_loose(cut)
    observed, whitening, noise = np.zeros(order), np.zeros((order, order)), np.zeros((3, statistics))
    if order:
        whitening[0, 0] = 1.0
        noise[0, 0], noise[1, 0] = head.pinned * head.pinned_variance / width**2, n * head.mean_half / width
    if order == 2:
        observed[1], whitening[1, 0], whitening[1, 1] = squares / free / width**2, 2 * (centre - mean) / width, 1.0
        noise[0, 1], noise[1, 1] = 4 * pinned_squares * head.pinned_variance / width**4, head.squares_half / width**2
    reader = Reader(0.0, observed, whitening, centre, width, 2e-16 * abs(centre) / width)
    limits, constraints = _limits(head, cuts, reader, discrete, slip), Constraints(free, cuts, noise)
    value, _, tilt = of_sum(store, whole, reader, limits, constraints, (order == 2) / n, density)
    if density and not failed(store):
        bounds = np.empty(2)
        bounds[0], bounds[1] = head.lower, head.upper
        value += per_cuts(store, whole, Constraints(free, cuts, np.zeros((3, statistics - order))), bounds)
        value -= ((head.mean_half == 0) + 2 * (order == 2 and head.squares_half == 0)) * math.log(width)
    finish(store, whole)
    if failed(store) or not value > -np.inf:
        return -np.inf, 0.0, 0.0
    if head.least_mean == head.greatest_mean:
        return value, 0.0, 0.0
    column = np.zeros(statistics)
    column[0] = 1.0
    cholesky(tilt.cov)
    solve(tilt.cov, column)
    precision = column[0] + max(2 * tilt.multipliers[1] / n, -0.99999 * column[0])
    return value, -tilt.multipliers[0] / precision * width / n, width / n / math.sqrt(precision)


@routine
def _over_means(families: Array, theta: Array, gradient: Array, head: Head, cuts: Array, density: bool) -> float:
    """For an sd with no mean: the integral over the mean by the trapezoid rule, or else the maximum."""
    least, greatest, mean, own = head.least_mean, head.greatest_mean, head.mean, np.zeros(theta.shape)
    if math.isnan(mean):
        store = open_store(families, theta, own, CAPACITY)
        mean = nearby_node(store, survey(store, np.empty((0, 2))), 1.0, 0.5)
        margin = min(math.sqrt(head.squares / head.n), (greatest - least) / 2)
        mean = min(max(mean, least + margin), greatest - margin)
    peak, step, spread = _at_mean(families, theta, own, head, cuts, mean, density)
    for _ in range(_MOST_MEANS):
        if not abs(step) > 0.3 * spread:
            break
        guess = min(max(mean + step, (mean + least) / 2), (mean + greatest) / 2)
        value, onward, sd = _at_mean(families, theta, own, head, cuts, guess, density)
        # The steps follow nD on a fixed range, so the value may fall a little on the way.
        mean, peak, step, spread = (guess, value, onward, sd) if value > peak - 1 else (mean, peak, step / 3, spread)
    for k in range(0 if density else 5):
        step = spread / 3 ** (k + 1)
        below = _at_mean(families, theta, own, head, cuts, mean - step, False)[0] - peak
        above = _at_mean(families, theta, own, head, cuts, mean + step, False)[0] - peak
        if -np.inf < below + above < 0:
            mean += min(max(step * (below - above) / (2 * (below + above)), -spread), spread)
            peak = _at_mean(families, theta, own, head, cuts, mean, False)[0]
    if not density or peak == -np.inf:
        return _at_mean(families, theta, gradient, head, cuts, mean, density)[0]

    step, total, (pieces, width) = min(0.7 * spread, (greatest - least) / 16), 0.0, theta.shape
    for sign in (1.0, -1.0):
        for k in range(sign < 0, _MOST_MEANS):
            own, at = np.zeros(theta.shape), mean + sign * k * step
            value = _at_mean(families, theta, own, head, cuts, at, True)[0] if least < at < greatest else -np.inf
            if value < peak - 14:
                break
            shrink, peak = math.exp(min(peak - value, 0.0)), max(peak, value)
            total = total * shrink + math.exp(value - peak)
            for j in range(pieces):
                for w in range(width):
                    gradient[j, w] = gradient[j, w] * shrink + math.exp(value - peak) * own[j, w]
    for j in range(pieces):
        for w in range(width):
            gradient[j, w] /= total
    return peak + math.log(total * step * head.n)


@scalar_kernel(f"(j,3),(j,w),({len(Head._fields)}),(b,4),()->()", constants=(0, 2, 3, 4))
def of_moments(wanted: Any, inputs: Any, gradients: Any) -> float:
    """Of (families, theta, a `Head`, the cuts of `Constraints` padded with NaN, density).

    The log density of the sums given the cuts, or if ``density`` is 0, −nD for the sums and cuts together.
    """
    families, theta, h, padded, density = inputs
    head = Head(h[0], h[1], h[2], h[3], h[4], h[5], h[6], h[7], h[8], h[9], h[10], h[11], h[12], h[13], h[14])
    count = 0
    while count < len(padded) and not math.isnan(padded[count, POSITION]):
        count += 1
    cuts = padded[:count].copy()
    if head.n == 0:
        return head.constant
    if head.least_mean < head.greatest_mean:
        return head.constant + _over_means(families, theta, gradients[0], head, cuts, density[()] != 0)
    return head.constant + _at_mean(families, theta, gradients[0], head, cuts, head.mean, density[()] != 0)[0]
