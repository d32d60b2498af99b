"""The best Gaussian for a log density, by L-BFGS on a fixed set of draws.

Fixed draws make the ELBO a smooth, deterministic function. Its optimum overfits them, so the search is
repeated on four times as many fresh draws until that gains next to nothing.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.optimize

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.inference.gaussian import Gaussian

# From points, a row each, to their log densities and gradients.
type Target = Callable[[Array], tuple[Array, Array]]

# The last round's gain, in nats, is about five times what the result still lacks.
_ENOUGH, _ENOUGH_PER_PARAMETER = 0.03, 5e-4
_FIRST_DRAWS, _LEAST_DRAWS, _MOST_DRAWS, _MOST_NUMBERS = 32, 500, 40_000, 2**25
_MOST_ITERATIONS = 3000
# The search runs in the current fit's own units, and takes new ones when its scales move by this log factor.
_RESCALE = 1.5


class Optimum(NamedTuple):
    gaussian: Gaussian
    converged: bool


def maximise_elbo(target: Target, start: Gaussian, rng: np.random.Generator, report: Callable[[str], None]) -> Optimum:
    """Improve ``start`` within its family: diagonal or dense."""
    size = len(start.mean)
    enough = max(_ENOUGH, _ENOUGH_PER_PARAMETER * size)
    # A dense scale needs more antithetic pairs than dimensions, or the ELBO has no maximum.
    count = _FIRST_DRAWS if start.is_diagonal else max(_FIRST_DRAWS, 4 * size)
    current, first = start, True
    while True:
        report(f"optimising on {count:,} draws")
        current, gain, finished = _optimise(target, current, _balanced_normals(count, size, rng), tight=first)
        if finished and not first and count >= _LEAST_DRAWS and gain < enough:
            return Optimum(current, True)
        # Draws that still land where the density is zero mean a wall: more of them only press on it harder.
        if np.isinf(gain) and count >= _LEAST_DRAWS:
            return Optimum(current, False)
        count, first = 4 * count, False
        if count > _MOST_DRAWS or count * size > _MOST_NUMBERS:
            return Optimum(current, False)


def rough_start(target: Target, point: Array, rng: np.random.Generator) -> Gaussian:
    """A cheap diagonal fit, starting from one point."""
    z = _balanced_normals(8, len(point), rng)
    return _optimise(target, Gaussian(point, np.full(len(point), 0.1)), z, tight=True)[0]


def _balanced_normals(count: int, size: int, rng: np.random.Generator) -> Array:
    """Normal draws with exact first and second moments, so that a Gaussian target is fitted exactly."""
    half = rng.standard_normal((count // 2, size))
    if len(half) >= 2 * size:
        root = np.linalg.cholesky(half.T @ half / len(half))
        half = scipy.linalg.solve_triangular(root, half.T, lower=True).T
    else:
        half /= np.sqrt((half**2).mean(0))
    return np.concatenate([half, -half])


def _optimise(target: Target, start: Gaussian, z: Array, tight: bool) -> tuple[Gaussian, float, bool]:
    """The optimum for the draws ``z``, its gain over ``start``, and whether the search ended by itself."""
    current, gain = start, 0.0
    for _ in range(20):
        if np.isfinite(target(current.place(z))[0]).all():
            break
        current, gain = Gaussian(current.mean, current.scale / 3), np.inf
    else:
        raise ValueError("The log density is not finite around the starting point. Check it with model.debug().")

    # A long narrow ridge shows only in small gradients, so the first, cheap round follows those.
    options = {"maxcor": 30, "gtol": 1e-5 if tight else 2e-3, "ftol": 1e-11 if tight else 1e-6}
    iterations = 0
    while iterations < _MOST_ITERATIONS:
        problem = _Problem(target, current, z)
        result = scipy.optimize.minimize(
            problem.loss,
            np.zeros(problem.length),
            jac=True,
            method="L-BFGS-B",
            callback=problem.stop_if_rescaled,
            options=options | {"maxiter": _MOST_ITERATIONS - iterations},
        )
        current, gain = problem.gaussian(problem.best), gain - problem.least
        iterations += max(result.nit, 10)
        # L-BFGS also stops when its memory has gone stale, so only a restart that gains little is the end.
        if result.status != 1 and (-problem.least < 1e-3 or (result.status == 0 and -problem.least < 1)):
            return current, gain, True
    return current, gain, False


class _Problem:
    """The change in −ELBO from ``base``, over (shift, log scales, strictly lower triangle) in base's units."""

    def __init__(self, target: Target, base: Gaussian, z: Array) -> None:
        self.target, self.base, self.z, self.size = target, base, z, len(base.mean)
        self.lower = np.tril_indices(0 if base.is_diagonal else self.size, -1)
        self.length = 2 * self.size + len(self.lower[0])
        self.origin: float | None = None
        self.best, self.least = np.zeros(self.length), 0.0

    def gaussian(self, x: Array) -> Gaussian:
        shift, log_scales, triangle = np.split(x, [self.size, 2 * self.size])
        mean, scales = self.base.place(shift), np.exp(log_scales)
        if self.base.is_diagonal:
            return Gaussian(mean, self.base.scale * scales)
        factor = np.diag(scales)
        factor[self.lower] = triangle
        return Gaussian(mean, self.base.scale @ factor)

    def loss(self, x: Array) -> tuple[float, Array]:
        log_scales, z = x[self.size : 2 * self.size], self.z
        with np.errstate(all="ignore"):
            log_densities, scores = self.target(self.gaussian(x).place(z))
            value = -log_densities.mean() - log_scales.sum()
            if self.base.is_diagonal:
                shift = scores.mean(0) * self.base.scale
                spread, triangle = np.einsum("ij,ij->j", scores, z) / len(z) * self.base.scale, np.empty(0)
            else:
                shift, outer = scores.mean(0) @ self.base.scale, self.base.scale.T @ (scores.T @ z / len(z))
                spread, triangle = np.diag(outer), outer[self.lower]
            gradient = -np.concatenate([shift, spread * np.exp(log_scales) + 1, triangle])
        self.origin = value if self.origin is None else self.origin
        change = value - self.origin
        if not (np.isfinite(change) and np.isfinite(gradient).all()):
            return 1.0 - self.least, np.zeros(self.length)  # Worse than any point so far: step back.
        if change < self.least:
            self.best, self.least = x.copy(), change
        # An overshoot can cost 1e100, which would wreck the line search's interpolation.
        return (change, gradient) if change <= 0 else (np.log1p(change), gradient / (1 + change))

    def stop_if_rescaled(self, x: Array) -> None:
        if np.abs(x[self.size :]).max() > _RESCALE:
            raise StopIteration
