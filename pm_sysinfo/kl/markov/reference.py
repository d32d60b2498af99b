"""Where the data are: a Gaussian chain in the grid's coordinate y, fitted to the observed statistics.

It places the grid and starts the search. What the statistics leave open stays at a guess, which costs time
and not accuracy.
"""

from functools import cache

import numpy as np
from scipy import linalg, special, stats

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.kl.markov.grid import LOG, LOGIT, WHOLE
from pm_sysinfo.kl.markov.reduction import NOT_FINITE
from pm_sysinfo.kl.statistic import Statistic


@cache
def normals(count: int, columns: int) -> Array:
    """Evenly spread standard normal points, whose mean and covariance are exact."""
    half = special.ndtri(stats.qmc.Sobol(columns, rng=0).random(count // 2))
    points = np.vstack([half, -half])
    return points @ np.linalg.inv(np.linalg.cholesky(points.T @ points / count)).T


def to_values(axis: Array, y: Array) -> Array:
    kind, lower, upper = axis
    return lower + np.exp(y) if kind == LOG else lower + (upper - lower) * special.expit(y) if kind == LOGIT else y


def into_support(axis: Array, y: Array) -> Array:
    """Like `to_values`, but folded back at the bounds, and whole if need be."""
    kind, lower, upper = axis
    x = np.round(y) if kind == WHOLE else to_values(axis, y)
    x = np.where(x < lower, 2 * lower - x, x)
    return np.maximum(np.where(x > upper, 2 * upper - x, x), lower)


def at_windows(statistic: Statistic, x: Array) -> Array:
    """h at windows on the last axis, oldest first."""
    return statistic(*np.moveaxis(x, -1, 0)[::-1])


def fit_reference(statistic: Statistic, axis: Array, observed: Array) -> tuple[float, Array]:
    """The mean of y and a square root of a window's covariance, by Gauss-Newton from the best of many scales."""
    size = len(statistic.inputs)
    points = normals(512, size)

    def sample(guesses: Array) -> Array:
        """h for rows of (mean, log sd, artanh of each partial autocorrelation)."""
        y = guesses[:, :1, None] + points @ np.stack([_root(guess) for guess in guesses]).mT
        h = at_windows(statistic, to_values(axis, y))
        return h if np.isfinite(h).all() else np.where(np.isfinite(h), h, at_windows(statistic, into_support(axis, y)))

    guesses, scales = np.zeros((61, size + 1)), np.arange(-30.0, 31)
    if axis[0] in (LOG, LOGIT):
        guesses[:, 0] = scales
    else:
        guesses[:, 0] = axis[1:].mean() if np.isfinite(axis[1:]).all() else np.clip(0, *axis[1:])
        guesses[:, 1] = np.minimum(scales, np.log((axis[2] - axis[1]) / 2))
    h = sample(guesses)
    if not np.isfinite(h).all((1, 2)).any():
        raise ValueError(NOT_FINITE)
    spread = h.std(1) + 1e-9 * np.abs(observed) + 1e-150
    misfit = np.log(spread + (h.mean(1) - observed) ** 2 / spread).sum(1) + 1e-6 * np.abs(scales)
    guess = guesses[np.nanargmin(misfit)]

    for iteration in range(150):
        nudges = np.diag([np.exp(guess[1]), *np.ones(size)])
        h = sample(guess + np.vstack([np.zeros(size + 1), nudges / 20, -nudges / 20]))
        if not np.isfinite(h).all():
            break
        means, scale = h.mean(1), np.abs(h[0]).max(0) + 1e-300
        whitening = np.linalg.pinv((h[0] - means[0]) / scale, rtol=1e-13).T / scale
        jacobian = 10 * whitening @ (means[1 : size + 2] - means[size + 2 :]).T
        step = np.linalg.lstsq(jacobian, whitening @ (observed - means[0]), rcond=1e-4)[0]
        guess = guess + nudges @ step / max(1, np.abs(step).max(), iteration / 10 - 8)
        guess[2:] = guess[2:].clip(-7, 7)
        if np.abs(step).max() < 1e-4:
            break
    return guess[0], _root(guess)


def _root(guess: Array) -> Array:
    first = np.tanh(guess[2])
    correlations = [1, first, *(first**2 + np.tanh(guess[3:]) * (1 - first**2))]
    return np.exp(guess[1]) * np.linalg.cholesky(linalg.toeplitz(correlations))
