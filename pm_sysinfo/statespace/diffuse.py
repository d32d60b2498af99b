"""The exact diffuse start: a flat prior on some initial states δ, integrated out in closed form.

The filter carries, beside the mean a, its response A to δ (de Jong 1991). The standardised innovations
are then v + Wδ, and with S = W'W

    log ∫ p(y | δ) dδ − (d/2) log 2π = −(Σ log 2πF + log det S + min ‖v + Wδ‖²)/2,

which is the limit that statsmodels reports. A QR factor of (W, v) gives both terms. Unlike elimination on
the first d observations, it keeps its digits when those are nearly collinear, as with long seasons.

Put the best δ into the mean and scale the responses to A S^(−1/2). The gradient of −(log det S)/2 and
the extra smoothed covariance are then just the filter's usual terms for each response, given zero data.

`Tape.triangle` holds the factor: d columns for δ, then v, whose last entry is the residual sum of squares.
"""

import math

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.linalg import add, scale
from pm_sysinfo.core.native import hot, vectorised
from pm_sysinfo.core.rows import Rows, at, plain, row, size
from pm_sysinfo.statespace.tape import System, Work

# A response that the earlier ones explain this closely is not determined by the data.
_DEPENDENT = 1e-11
# An undetermined direction does not reach what it moves by this little, relative to the terms.
NEGLIGIBLE = 1e-8


@hot
def _least_variance(cov: Array, i: int) -> float:
    """The smallest positive value of diagonal entry i over time, or 0."""
    least = math.inf
    for t in range(len(cov)):
        variance = at(cov, t)[i, i if cov.shape[2] > 1 else 0]
        if variance > 0.0:
            least = min(least, variance)
    return least if least < math.inf else 0.0


@hot
def start_diffuse(system: System, diffuse: Array, work: Work) -> None:
    """Give each diffuse state a unit response in ``work.mean``, and some variance in ``work.cov``.

    A flat prior is unchanged by adding noise to it, so that variance has no effect on any result. It only
    keeps F positive where observations have no noise. To cost no digits it is on the system's own scale:
    a sixteenth of the noise that reaches a series, over the state's squared loading on it.
    """
    _, p, m = system.observation.shape
    loading, expanded, variance, shocks = work.first, work.second, work.previous, work.product
    transition = at(system.transition, 0)
    for j in range(m):
        variance[j], shocks[j] = math.inf, _least_variance(system.process_cov, j)
    for i in range(p):
        for j in range(m):
            loading[j] = expanded[j] = 0.0
        for t in range(len(system.observation)):
            for j in range(m):
                loading[j] = max(loading[j], abs(at(system.observation, t)[i, j]))
        # A state that the series does not load on takes the loading through which it first arrives.
        noise, j = _least_variance(system.observation_cov, i), 0
        while j < m:
            if loading[j] > 0.0 and expanded[j] == 0.0:
                expanded[j] = 1.0
                noise += loading[j] ** 2 * shocks[j]
                for k in range(m):
                    if loading[k] == 0.0:
                        loading[k] = loading[j] * abs(transition[j, k])
                j = -1
            j += 1
        for j in range(m):
            if loading[j] > 0.0:
                variance[j] = min(variance[j], (noise if noise > 0.0 else 1.0) / (16.0 * loading[j] ** 2))
    column = 0
    for j in range(m):
        if diffuse[j]:
            column += 1
            work.mean[column, j] = 1.0
            work.cov[j, j] += variance[j] if variance[j] < math.inf else 0.0


@vectorised
def _dot(x: Rows, y: Rows, start: int, stop: int) -> float:
    result = 0.0
    for k in range(start, stop):
        result += x[k] * y[k]
    return result


@vectorised
def _subtract(y: Rows, weight: float, x: Rows, start: int, stop: int) -> None:
    for k in range(start, stop):
        y[k] -= weight * x[k]


@hot
def absorb(triangle: Rows, innovations: Rows, start: int, horizon: int, stop: int) -> None:
    """Add observations to the QR factor, by Householder reflections that overwrite ``innovations``.

    Its row 0 is v and the others are W, which is zero from ``horizon`` on.
    """
    d = size(triangle) - 1
    for j in range(d if start < horizon else 0):
        x, old = row(innovations, j + 1), triangle[j, j]
        new = math.sqrt(old**2 + _dot(x, x, start, horizon))
        for later in range(j + 1, d + 1 if new > 0.0 else 0):
            y = row(innovations, later + 1 if later < d else 0)
            entry = (old * triangle[j, later] + _dot(x, y, start, horizon)) / new
            weight = (triangle[j, later] + entry) / (old + new)
            _subtract(y, weight, x, start, horizon)
            triangle[j, later] = entry
        triangle[j, j] = new
    triangle[d, d] += _dot(innovations, innovations, start, stop)


@hot
def complete(triangle: Rows, null: Rows) -> float:
    """Pin at zero the combinations of δ that the data do not determine. Returns log det S over the rest.

    Row j of ``null``, a square like ``triangle``, is set to such a combination or to zero. The square
    after it is scratch.
    """
    d = size(triangle) - 1
    pinned, log_det = plain(row(null, d + 1), 1), 0.0
    for j in range(d):
        norm = 0.0
        for i in range(d):
            norm, null[j, i] = math.hypot(norm, triangle[i, j]), 0.0
        if triangle[j, j] <= _DEPENDENT * norm:
            null[j, j] = length = 1.0
            for i in range(j - 1, -1, -1):
                share = _dot(row(triangle, i), row(null, j), i + 1, j + 1)
                null[j, i] = -share / triangle[i, i] if abs(share) > NEGLIGIBLE * norm else 0.0
                length = math.hypot(length, null[j, i])
            weight = norm if norm > 0.0 else 1.0
            pinned[0] = 0.0
            for i in range(d):
                pinned[i + 1] = weight * null[j, i] / length
            absorb(triangle, pinned, 0, 1, 1)
            log_det -= 2.0 * math.log(weight)
    for j in range(d):
        log_det += 2.0 * math.log(triangle[j, j])
    return log_det


@hot
def condition(triangle: Rows, means: Rows) -> None:
    """Put the best δ into row 0 of ``means``, and scale the responses below it by S^(−1/2)."""
    d = size(triangle) - 1
    for j in range(d):
        response = row(means, j + 1)
        for i in range(j):
            add(response, -triangle[i, j], row(means, i + 1), 1)
        scale(response, 1.0 / triangle[j, j], response, 1)
        add(means, -triangle[j, d], response, 1)


@hot
def is_undetermined(null: Rows, responses: Rows, column: int) -> bool:
    """Whether a combination of δ from `complete` moves the quantity whose responses are in this column."""
    d = size(null) - 1
    for j in range(d):
        value = terms = 0.0
        for i in range(j + 1 if null[j, j] else 0):
            value += null[j, i] * responses[i + 1, column]
            terms += abs(null[j, i] * responses[i + 1, column])
        if abs(value) > NEGLIGIBLE * terms:
            return True
    return False


@hot
def push_undetermined(out: Rows, matrix: Rows, direction: Rows) -> None:
    """out = matrix direction, all unpadded, with an exact zero wherever the terms cancel."""
    for i in range(size(out)):
        value = terms = 0.0
        for k in range(size(direction)):
            value += matrix[i, k] * direction[k]
            terms += abs(matrix[i, k] * direction[k])
        out[i] = value if abs(value) > NEGLIGIBLE * terms else 0.0
