"""The most probable signal given the data, by Newton's method, and Laplace's approximation around it.

The signal s is what the linear system would have observed, with prior mean μ and covariance K. To second order
an observation is a Gaussian one: the pseudo-observation ỹ = s + h l'(s), of variance h = −1/l''(s). So a Newton
step is one pass of the Kalman kernel, whose gradient in ỹ is −u, with u = K⁻¹(ŝ − μ) and ŝ = ỹ − hu. At the mode

    log p(y) ≈ Σ l(ŝ) − u'(ŝ − μ)/2 − log det(I + K/h)/2.

The determinant comes from a pass with zero data, whose gradient in h gives the signal's variances too.
"""

import math
from typing import NamedTuple

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.linalg import is_covariance
from pm_sysinfo.core.native import hot, inlined, routine
from pm_sysinfo.core.nested import nested
from pm_sysinfo.core.rows import at, keep_alive, plain
from pm_sysinfo.statespace.kalman import PARAMETERS, log_likelihood
from pm_sysinfo.statespace.laplace.densities import (
    BINOMIAL,
    VOLATILITY,
    curvature,
    expand,
    guess,
    is_possible,
    log_density,
)

# The inputs of the Kalman kernel, then the family's parameter and its number.
INPUTS = f"{PARAMETERS},(n,p),(m),(g,p),()"

_MOST_STEPS = 200
# The error left after a step is about the step's square.
_CONVERGED = 1e-5
# As |l'''| ≤ −l'', a Newton step that moves no signal further than 1.79 must gain.
_SAFE_STEP = 1.75
# A return of zero has a slope but no curvature, so ỹ would be infinite. It is kept within this distance of s
# by a larger curvature, which does not move the mode. `_laplace` takes it out of the determinant again.
_FARTHEST = 1e7
_LEAST_CURVATURE = 1e-150

kalman_address, _call = nested(log_likelihood)


class Work(NamedTuple):
    """Arrays shaped (n, p), then what the Kalman kernel reads and writes."""

    prior: Array  # μ, and NaN where there is nothing to observe
    signal: Array
    score: Array  # u
    pseudo: Array
    variance: Array  # h
    spread: Array  # the signal's variance given the data
    step: Array
    noise: Array  # the system's observation_cov plus h
    bars: tuple[Array, ...]


@routine
def allocate(inputs: tuple[Array, ...]) -> Work:
    t, z, q, h, c, d, mean, cov, y = inputs[:9]
    (n, p), m = y.shape, len(mean)
    for steps in (len(t), len(z), len(h), len(c), len(d), len(inputs[10])):
        if steps == 0 or (steps != 1 and steps != n):
            raise ValueError("A time-varying array of the system or the family and the data have different lengths.")
    if h.shape[2] != 1 and h.shape[2] != p:
        raise ValueError("A covariance of the system is not square.")
    grids, noise = np.zeros((8, n, p)), (n, p, h.shape[2])
    bars = (
        *(np.empty(t.shape), np.empty(z.shape), np.empty(q.shape), np.empty(noise)),
        *(np.empty(c.shape), np.empty(d.shape), np.empty(m), np.empty(cov.shape), grids[7]),
    )
    return Work(grids[0], grids[1], grids[2], grids[3], grids[4], grids[5], grids[6], np.empty(noise), bars)


@hot
def _clear(wanted: bool, array: Array) -> None:
    entries = at(array, 0)
    for k in range(array.size if wanted else 0):
        entries[k] = 0.0


@routine
def gaussian(kalman: int, inputs: tuple[Array, ...], work: Work, data: Array, wanted: tuple[bool, ...]) -> float:
    """The Kalman kernel on ``data`` with the noise of ``work``. The gradients replace ``work.bars``."""
    t, z, q, _, c, d, mean, cov, _, diffuse = inputs[:10]
    bars = work.bars
    _clear(wanted[0], bars[0])
    _clear(wanted[1], bars[1])
    _clear(wanted[2], bars[2])
    _clear(wanted[3], bars[3])
    _clear(wanted[4], bars[4])
    _clear(wanted[5], bars[5])
    _clear(wanted[6], bars[6])
    _clear(wanted[7], bars[7])
    _clear(wanted[8], bars[8])
    return _call(kalman, wanted, (t, z, q, work.noise, c, d, mean, cov, data, diffuse), bars)


@routine
def _start(inputs: tuple[Array, ...], work: Work) -> bool:
    """Put the signal at its prior mean, and guess pseudo-observations. Returns whether the data are possible."""
    t, z, _, h, c, d, mean, _, y, _, parameters, code = inputs
    (n, p), m, family = y.shape, len(mean), int(code[()])
    scratch, states, squares = np.empty(p * h.shape[2]), np.empty((2, m)), np.zeros((2, p))
    for step in range(len(h)):
        if not is_covariance(at(h, step), p, plain(at(scratch, 0), p)):
            return False
    for j in range(m):
        states[0, j] = mean[j]
    for step in range(n):
        now, transition, loadings = step & 1, at(t, step), at(z, step)
        for i in range(p):
            value, parameter, prior = y[step, i], at(parameters, step)[i], at(d, step)[i]
            for j in range(m):
                prior += loadings[i, j] * states[now, j]
            if math.isnan(value):
                prior = math.nan
            elif not is_possible(family, value, parameter):
                return False
            elif value == 0.0 and (
                parameter == 0.0 if family == BINOMIAL else family != VOLATILITY and prior == -math.inf
            ):
                prior = math.nan  # With no trials or no exposure, a count of zero is certain.
            elif not math.isfinite(prior):
                return False
            else:
                squares[0, i] += (value - parameter) ** 2
                squares[1, i] += 1.0
            work.prior[step, i] = work.signal[step, i] = work.pseudo[step, i] = prior
        for i in range(m):
            total = at(c, step)[i]
            for j in range(m):
                total += transition[i, j] * states[now, j]
            states[1 - now, i] = total
    for step in range(n):
        for i in range(p):
            for j in range(h.shape[2]):
                work.noise[step, i, j] = at(h, step)[i, j]
            if not math.isnan(work.prior[step, i]):
                mean_square = squares[0, i] / squares[1, i] if squares[0, i] else 1.0
                _observe(h, work, step, i, guess(family, y[step, i], at(parameters, step)[i], mean_square))
    keep_alive(scratch)
    return True


@inlined
def _observe(h: Array, work: Work, step: int, i: int, moments: tuple[float, float]) -> None:
    j = i if h.shape[2] > 1 else 0
    work.pseudo[step, i], work.variance[step, i] = moments
    work.noise[step, i, j] = at(h, step)[i, j] + moments[1]


@hot
def _linearise(inputs: tuple[Array, ...], work: Work) -> None:
    y, parameters, family = inputs[8], inputs[10], int(inputs[11][()])
    for step in range(len(y)):
        for i in range(y.shape[1]):
            s = work.signal[step, i]
            if not math.isnan(s):
                local = expand(family, y[step, i], s, at(parameters, step)[i])
                variance = 1.0 / max(curvature(local), abs(local.slope) / _FARTHEST, _LEAST_CURVATURE)
                _observe(inputs[3], work, step, i, (s + variance * local.slope, variance))


@hot
def _objective(inputs: tuple[Array, ...], work: Work, share: float) -> float:
    """Σ l(s) − u'(s − μ)/2 after this share of the step. Along it u moves linearly too."""
    y, parameters, family, total = inputs[8], inputs[10], int(inputs[11][()]), 0.0
    for step in range(len(y)):
        for i in range(y.shape[1]):
            prior = work.prior[step, i]
            if not math.isnan(prior):
                s, u = work.signal[step, i] + share * work.step[step, i], work.score[step, i]
                u -= share * (work.bars[8][step, i] + u)
                total += log_density(family, y[step, i], s, at(parameters, step)[i]) - 0.5 * u * (s - prior)
    return total


@hot
def _advance(inputs: tuple[Array, ...], work: Work, guessed: bool) -> float:
    """Move towards the smoothed signal, halving the step until it gains. Returns the whole step's length."""
    signal, score, step, slope = at(work.signal, 0), at(work.score, 0), at(work.step, 0), at(work.bars[8], 0)
    length = misfit = 0.0
    for k in range(work.signal.size):
        if not math.isnan(signal[k]):
            residual = at(work.variance, 0)[k] * slope[k]
            step[k] = at(work.pseudo, 0)[k] + residual - signal[k]
            if not math.isfinite(step[k]):
                return math.nan
            length, misfit = max(length, abs(step[k])), max(misfit, abs(residual))
    share = 1.0
    # A first step that stays near the guesses is a good start, however far it is from the prior mean.
    if length > _SAFE_STEP and not (guessed and misfit < 10.0):
        before = _objective(inputs, work, 0.0)
        while share * length > _SAFE_STEP and not _objective(inputs, work, share) >= before:
            share *= 0.5
    for k in range(work.signal.size):
        signal[k] += share * step[k]
        score[k] -= share * (slope[k] + score[k])
    return length


@routine
def _laplace(kalman: int, inputs: tuple[Array, ...], work: Work) -> float:
    t, z, q, _, _, _, mean, cov, y, diffuse, parameters, code = inputs
    (n, p), m, total = y.shape, len(mean), _objective(inputs, work, 0.0)
    zeros, wanted = work.step, (False, False, False, True, False, False, False, False, False)
    for k in range(y.size):
        at(zeros, 0)[k] = math.nan if math.isnan(at(work.prior, 0)[k]) else 0.0
    centred = (t, z, q, work.noise, np.zeros((1, m)), np.zeros((1, p)), np.zeros(m), cov, zeros, diffuse)
    _clear(True, work.bars[3])
    total += _call(kalman, wanted, centred, work.bars)
    for step in range(n):
        for i in range(p):
            s = work.signal[step, i]
            if not math.isnan(s):
                h = work.variance[step, i]
                spread = h * (1.0 + 2.0 * h * work.bars[3][step, i, i if work.noise.shape[2] > 1 else 0])
                added = spread * (1.0 / h - curvature(expand(int(code[()]), y[step, i], s, at(parameters, step)[i])))
                if added > 0.01:  # Too much to take out to first order: the posterior is all but flat here.
                    return -math.inf
                work.spread[step, i] = spread
                total += 0.5 * (math.log(2.0 * math.pi * h) + added)
    return total if math.isfinite(total) else -math.inf


@routine
def approximate(kalman: int, inputs: tuple[Array, ...], work: Work) -> float:
    """Leave ``work`` at the mode, and return the approximate log likelihood: −inf if no mode is found."""
    wanted = (False, False, False, False, False, False, False, False, True)
    for count in range(_MOST_STEPS if _start(inputs, work) else 0):
        if gaussian(kalman, inputs, work, work.pseudo, wanted) == -math.inf:
            break
        length = _advance(inputs, work, count == 0)
        if math.isnan(length):
            break
        _linearise(inputs, work)
        if count and length < _CONVERGED:
            return _laplace(kalman, inputs, work)
    return -math.inf
