"""Whether a log density is that of some draws, constant and all, without its gradient.

For the draws' true law q, a Gaussian g, and any function h, E_q[h g / (q + g)] = E_g[h q / (q + g)]. With a claimed
density in q's place inside the brackets, h = 1 gives its integral, and h = x or x² tests its shape.
The weights are bounded, so heavy tails do no harm.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_expit, logsumexp, softmax

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.inference.gaussian import Gaussian

_MOST_Z, _LEAST_EFFECTIVE = 6, 100


class Finding(NamedTuple):
    log_mass: float
    se: float
    stray: int | None = None  # a coordinate whose draws do not follow the density

    @property
    def is_consistent(self) -> bool:
        return self.stray is None and abs(self.log_mass) <= _MOST_Z * self.se + 1e-3


class Audit:
    """``points`` are where the log density is wanted. Their rows ``own`` are from ``draws``, and the rest from g."""

    def __init__(self, draws: Array, rng: np.random.Generator) -> None:
        first, second = np.array_split(draws, 2)
        low, self.centre, high = np.quantile(first, [0.16, 0.5, 0.84], axis=0)
        self.width = (high - low) / 2
        gaussians, tame = [Gaussian(self.centre, self.width)], np.clip(first, 3 * low - 2 * high, 3 * high - 2 * low)
        if len(first) > 4 * first.shape[1]:
            gaussians.append(Gaussian(tame.mean(0), np.linalg.cholesky(np.atleast_2d(np.cov(tame.T)))))
        gaussian = max(gaussians, key=lambda g: np.median(g.log_density(second)))
        self.points, self.own = np.concatenate([second, gaussian.draw(len(second), rng)[0]]), slice(len(second))
        self.log_g = gaussian.log_density(self.points)

    def examine(self, log_densities: Array) -> Finding:
        at_own, at_other = np.split(log_densities - self.log_g, 2)
        middle = (np.median(at_own) + max(np.median(at_other), at_own.min())) / 2
        logs = log_expit(middle - at_own), log_expit(at_other - middle)
        if not np.isfinite(logs[1]).any():
            return Finding(0.0, np.inf)
        log_mass = float(middle + logsumexp(logs[1]) - logsumexp(logs[0]))
        weights = [softmax(x) for x in logs]
        if max(w @ w for w in weights) > 1 / _LEAST_EFFECTIVE:
            # With little overlap, all that is known is that the truth lies between the two samples' ratios.
            return Finding(log_mass, float(max(np.ptp(at_own), np.ptp(np.maximum(at_other, at_own.min())), 1)))
        se = float(np.sqrt(sum(w.var() * len(w) for w in weights)))
        standard, worst = (self.points - self.centre) / self.width, np.zeros(len(self.width))
        for h in (standard, standard**2):
            sides = list(zip(weights, np.split(h, 2), strict=True))
            means = [w @ x for w, x in sides]
            variance = sum(w**2 @ (x - mean) ** 2 for (w, x), mean in zip(sides, means, strict=True))
            worst = np.maximum(worst, np.abs(means[0] - means[1]) / np.sqrt(variance))
        return Finding(log_mass, se, int(worst.argmax()) if worst.max() > _MOST_Z else None)
