"""Stepping stones (Xie et al. 2011), walked by populations of points (Del Moral, Doucet and Jasra 2006).

For 0 = β₀ < … < β_T = 1 and p_t ∝ prior × likelihood^β_t,

    Z = ∏_t E_{p_t} likelihood^(β_{t+1} − β_t).

A population starts as exact prior draws. At each stone it is weighted, resampled, and moved by Hamiltonian steps.
If the stones are fixed beforehand, its product of mean weights is unbiased for Z, however poorly the steps mix.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np
import scipy.optimize
from scipy.special import logsumexp, softmax
from scipy.stats import rankdata

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.inference.gaussian import match_scores
from pm_sysinfo.inference.hamiltonian import State, move

# Points and β, to log prior + β log likelihood, the log likelihood, and the gradient.
type Evaluate = Callable[[Array, float], tuple[Array, Array, Array]]

MOST_DENSE, MOST_STONES = 300, 2000
_WEIGHT_VARIANCE, _CHANCE, _MOST_LEAPS, _MOST_MOVES, _ENOUGH_MIXING = 0.25, 0.8, 12, 4, 0.6
_FINE, _FINE_LEAPS = 1 / 3, 2


@dataclass(frozen=True)
class Stone:
    """A temperature, and how points move there. ``scale`` is a root of the inverse mass, or its diagonal."""

    beta: float
    scale: Array
    step: float
    moves: int = 1
    correlation: float = 0.0  # of the log likelihood's ranks before and after the moves

    @property
    def leaps(self) -> int:
        """About a quarter of a Gaussian's period, which makes a point independent of where it was."""
        return min(_MOST_LEAPS, ceil(2.2 / self.step))

    @property
    def cost(self) -> int:
        """Evaluations for each point."""
        return 1 + self.moves * self.leaps + _FINE_LEAPS

    @property
    def variance(self) -> float:
        """A forecast of its part in the variance of log Z, times the number of points."""
        return _WEIGHT_VARIANCE * (1 + self.correlation) / (1 - self.correlation)


class Walk(NamedTuple):
    """Each has a row a population, a column for the prior, and one for each stone."""

    log_z: Array
    log_likelihood: Array  # its mean


class _Tempered:
    """The density at a stone. Points move as origin + scale z, so that no solve is needed."""

    def __init__(self, evaluate: Evaluate, stone: Stone, origin: Array) -> None:
        self.evaluate, self.stone, self.origin = evaluate, stone, origin

    def place(self, z: Array) -> Array:
        return self.origin + _times(z, self.stone.scale.T)

    def __call__(self, z: Array) -> State:
        value, likelihood, score = self.evaluate(self.place(z), self.stone.beta)
        return State(z, value, _times(score, self.stone.scale), likelihood)


def _times(rows: Array, scale: Array) -> Array:
    return rows * scale if scale.ndim == 1 else rows @ scale


def _log_likelihoods(evaluate: Evaluate, points: Array) -> Array:
    """Of prior draws. Those that overflow the coordinates, or have no density, count as having no likelihood."""
    found, finite = np.full(len(points), -np.inf), np.isfinite(points).all(1)
    if finite.any():
        value, likelihood, _ = evaluate(points[finite], 1.0)
        found[finite] = np.where(np.isfinite(value), likelihood, -np.inf)
    return found


def _resample(log_weights: Array, rng: np.random.Generator) -> Array:
    """Systematically, within each row. Gives flat indices."""
    rows, count = log_weights.shape
    ends = softmax(log_weights, axis=1).cumsum(1)
    copies = np.diff(np.floor(count * (ends / ends[:, -1:]) + 0.999999 * rng.random((rows, 1))), prepend=0)
    return np.repeat(np.arange(rows * count), copies.astype(int).ravel())


def _next_beta(beta: float, likelihoods: Array) -> float:
    """The furthest at which the weights' relative variance is still small."""
    below = likelihoods[np.isfinite(likelihoods)] - likelihoods.max()

    def excess(log_rise: float) -> float:
        weights = np.exp(np.exp(log_rise) * below)
        return float(weights.var() / weights.mean() ** 2 - _WEIGHT_VARIANCE)

    if excess(furthest := np.log1p(-beta)) <= 0:
        return 1.0
    return min(1.0, beta + np.exp(scipy.optimize.brentq(excess, -740, furthest, xtol=0.01)))


def _metric(points: Array, scores: Array) -> Array:
    """Exact for a Gaussian. The furthest points are left out, as a heavy tail would set the scale for all."""
    usable = np.isfinite(scores).all(1)
    points, scores = points[usable], scores[usable]
    spreads = [np.subtract(*np.quantile(x, [0.84, 0.16], axis=0)) for x in (points, scores)]
    with np.errstate(all="ignore"):
        diagonal = np.sqrt(spreads[0] / spreads[1])
        diagonal = np.where(np.isfinite(diagonal) & (diagonal > 0), diagonal, np.where(spreads[0] > 0, spreads[0], 1))
        points, scores = (points - np.median(points, axis=0)) / diagonal, scores * diagonal
        reach = (points**2 + scores**2).sum(1)
        near = reach <= 5 * np.median(reach)
        if 1 < len(diagonal) <= MOST_DENSE and len(np.unique(reach[near])) > len(diagonal) + 10:
            with suppress(np.linalg.LinAlgError):
                if np.isfinite(root := match_scores(points[near], scores[near]).scale).all():
                    return diagonal[:, None] * root
    return diagonal


def plan(
    evaluate: Evaluate, points: Array, budget: float, rng: np.random.Generator, report: Callable[[str], None]
) -> list[Stone]:
    """The stones that a pilot population of prior draws picks. They stop short of 1 if it fails or runs out."""
    stones: list[Stone] = []
    likelihoods, beta, step = _log_likelihoods(evaluate, points), 0.0, 1.5 * points.shape[1] ** -0.25
    while beta < 1 and len(stones) < MOST_STONES and budget > 0 and np.isfinite(likelihoods).any():
        if (rise := _next_beta(beta, likelihoods) - beta) <= 0:
            break
        beta = min(1.0, beta + rise) if rise < 1 - beta else 1.0
        points = points[_resample(rise * likelihoods[None], rng)]
        value, likelihoods, scores = evaluate(points, beta)
        if not np.isfinite(scores).all(1).any():
            break
        target = _Tempered(evaluate, Stone(beta, scale := _metric(points, scores), step), points)
        state, before = State(np.zeros_like(points), value, _times(scores, scale), likelihoods), _ranks(likelihoods)
        moves, correlation = 0, 1.0
        while moves < _MOST_MOVES and correlation > _ENOUGH_MIXING:
            state, chance = move(target, state, step, Stone(beta, scale, step).leaps, rng)
            step = float(np.clip(step * np.exp(1.5 * (chance.mean() - _CHANCE)), 1e-6, 3))
            moves, correlation = moves + 1, float(before @ _ranks(state.extra))
        stones.append(Stone(beta, scale, step, moves, float(np.clip(correlation, 0, 0.9))))
        points, likelihoods, budget = target.place(state.points), state.extra, budget - len(points) * stones[-1].cost
        report(f"placing stones, β = {beta:.2g}")
    return stones


def _ranks(values: Array) -> Array:
    """Centred and of unit length, so that products are correlations."""
    ranks = rankdata(values) - (len(values) + 1) / 2
    return ranks / max(np.linalg.norm(ranks), 1.0)


def walk(
    evaluate: Evaluate, points: Array, stones: list[Stone], rng: np.random.Generator, report: Callable[[str], None]
) -> Walk:
    """Take independent populations of prior draws, (population, point, size), over the stones."""
    populations, count, size = points.shape
    points = points.reshape(-1, size)
    likelihoods, beta = _log_likelihoods(evaluate, points).reshape(populations, count), 0.0
    log_z, means = np.full((2, populations, len(stones) + 1), -np.inf)
    log_z[:, 0], means[:, 0] = 0, (likelihoods / count).sum(1)
    # A population with no likelihood anywhere estimates Z as 0, and goes no further.
    if not (alive := np.isfinite(likelihoods).any(1)).any():
        return Walk(log_z, means)
    points, likelihoods = points[alive.repeat(count)], likelihoods[alive]
    for k, stone in enumerate(stones, 1):
        log_weights, beta = (stone.beta - beta) * likelihoods, stone.beta
        log_z[alive, k] = log_z[alive, k - 1] + logsumexp(log_weights, axis=1) - np.log(count)
        target = _Tempered(evaluate, stone, points[_resample(log_weights, rng)])
        with np.errstate(all="ignore"):
            state = target(np.zeros_like(points))
        for _ in range(stone.moves):
            state, _ = move(target, state, stone.step, stone.leaps, rng)
        # The step suits most points. Those in a narrower mode would be stuck with it, and die out.
        state, _ = move(target, state, _FINE * stone.step, _FINE_LEAPS, rng)
        points, likelihoods = target.place(state.points), state.extra.reshape(-1, count)
        means[alive, k] = (likelihoods / count).sum(1)
        report(f"stone {k} of {len(stones)}")
    return Walk(log_z, means)


def pool(log_z: Array) -> tuple[Array, Array, Array]:
    """The log of the mean Z over the first axis, its jackknife error, and each population's share of it."""
    count, shares = len(log_z), softmax(log_z, axis=0)
    with np.errstate(all="ignore"):
        se = np.sqrt((count - 1) * np.log1p(-shares).var(0))
    return logsumexp(log_z, axis=0) - np.log(count), np.where(np.isnan(se), np.inf, se), shares
