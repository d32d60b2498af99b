"""A density's normalising constant from its MCMC draws, by bridge sampling (Meng and Wong 1996).

The proposal g is fitted to the first half of each chain, and bridged with the second. The target p is first
made symmetric about g's mean, which keeps its integral and removes its skew (Meng and Schilling 2002).
With ℓ = log p − log g and weights s₁, s₂ for the two samples' effective sizes, log Z solves

    mean over g's draws of e^ℓ / (s₁e^ℓ + s₂Z) = mean over p's draws of Z / (s₁e^ℓ + s₂Z).

The two means' relative errors give that of Z, with the chains' autocorrelation in the second.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import scipy.optimize
from arviz_stats.base import array_stats
from scipy.special import log_expit, logsumexp, softmax

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.inference.gaussian import Gaussian, match_moments, match_scores, match_variances


class Bridge(NamedTuple):
    value: float
    se: float


def choose_proposal(points: Array, scores: Array) -> Gaussian:
    """The kind of Gaussian that best predicts held-out draws, fitted to them all. Rows are in time order."""
    cut = 3 * len(points) // 4
    kinds: list[Callable[[slice], Gaussian]] = [lambda rows: match_variances(points[rows])]
    if cut > points.shape[1] + 1:
        kinds += [
            lambda rows: match_moments(points[rows]),
            lambda rows: match_scores(points[rows], scores[rows]),
        ]
    best, best_fit = kinds[0], -np.inf
    for kind in kinds:
        with suppress(np.linalg.LinAlgError):
            if (held_out := kind(slice(cut)).log_density(points[cut:]).mean()) > best_fit:
                best, best_fit = kind, held_out
    return best(slice(None))


def bridge(
    log_density: Callable[[Array], Array],
    points: Array,
    values: Array,
    scores: Array,
    rng: np.random.Generator,
) -> Bridge:
    """``points`` are (chain, draw, size), with their log densities ``values`` and gradients ``scores``."""
    chains, draws, size = points.shape
    half = draws // 2
    proposal = choose_proposal(*(x[:, :half].swapaxes(0, 1).reshape(-1, size) for x in (points, scores)))

    def log_ratio(x: Array, at_x: Array) -> Array:
        return np.logaddexp(at_x, log_density(2 * proposal.mean - x)) - np.log(2) - proposal.log_density(x)

    posterior = log_ratio(points[:, half:].reshape(-1, size), values[:, half:].ravel()).reshape(chains, -1)
    fresh, _ = proposal.draw(chains * draws, rng)
    proposed = log_ratio(fresh, log_density(fresh))
    if not np.isfinite(proposed).any():
        return Bridge(np.nan, np.inf)
    log_odds = np.log(_effective_size(posterior) / len(proposed))

    def log_terms(log_z: float) -> tuple[Array, Array]:
        return log_expit(proposed - log_z + log_odds) - log_odds, log_expit(log_z - posterior - log_odds)

    def imbalance(log_z: float) -> float:
        first, second = (logsumexp(terms) - np.log(terms.size) for terms in log_terms(log_z))
        return float(first - second)

    ends = (proposed.max(), posterior.min(), posterior.max())
    value = scipy.optimize.brentq(imbalance, min(ends) - 50, max(ends) + 50, xtol=1e-10, maxiter=500)
    first, second = (softmax(terms) * terms.size for terms in log_terms(value))
    return Bridge(value, float(np.sqrt(first.var() / first.size + second.var() / _effective_size(second))))


def _effective_size(values: Array) -> float:
    """Of (chain, draw) values. Never more than their number, which errs on the side of wider errors."""
    spread = values.std()
    if not spread > 1e-12 * np.abs(values).max():
        return values.size
    return float(min(values.size, array_stats.ess((values - values.mean()) / spread, method="mean")))
