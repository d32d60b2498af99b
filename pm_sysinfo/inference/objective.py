"""The ELBO on a fixed set of draws, and its gradient, as L-BFGS takes them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.inference.gaussian import Gaussian
from pm_sysinfo.inference.student import Student, extra_entropy, log_stretch

# From points, a row each, to their log densities and gradients.
type Target = Callable[[Array], tuple[Array, Array]]

LEAST_DF, MOST_DF = 1.0, 10_000.0
# The search runs in the current fit's own units, and takes new ones when its scales move by this log factor.
_RESCALE = 1.5
_BATCH_NUMBERS = 2**18
_UNCHECKED_GAIN = 0.015


class Nodes(NamedTuple):
    """A rule for expectations under the standard normal."""

    z: Array
    weights: Array


class Problem:
    """The change in −ELBO from ``base``, over (shift, log scales, strictly lower triangle) in base's units."""

    extras = 0

    def __init__(self, target: Target, base: Gaussian, nodes: Nodes) -> None:
        self.target, self.base, self.nodes, self.size = target, base, nodes, len(base.mean)
        self.lower = np.tril_indices(0 if base.is_diagonal else self.size, -1)
        self.end = 2 * self.size + len(self.lower[0])
        self.length = self.end + self.extras
        self.best, self.least = np.zeros(self.length), 0.0
        with np.errstate(all="ignore"):
            self.origin, self.slope = self.objective(self.best)
            self.is_finite = bool(np.isfinite(self.origin))
            # L-BFGS's first step has length one. In this unit that is the natural gradient step, and seldom wasted.
            self.unit = float(np.clip(np.nan_to_num(np.linalg.norm(self.slope), nan=1), 1e-8, 1))

    def last_step(self) -> tuple[Any, float] | None:
        """The natural gradient step and its gain, if too small to be worth checking. Not for a diagonal fit."""
        step = -self.slope
        step[self.size : 2 * self.size] /= 2
        gain = float(-step @ self.slope / 2)
        return (self.member(step), gain) if gain < _UNCHECKED_GAIN and not self.extras else None

    def bounds(self) -> Any:
        return None

    def narrower(self) -> Any:
        return Gaussian(self.base.mean, self.base.scale / 3)

    def member(self, x: Array) -> Any:
        mean, scales = self.base.place(x[: self.size]), np.exp(x[self.size : 2 * self.size])
        if self.base.is_diagonal:
            return Gaussian(mean, self.base.scale * scales)
        factor = np.diag(scales)
        factor[self.lower] = x[2 * self.size : self.end]
        return Gaussian(mean, self.base.scale @ factor)

    def objective(self, x: Array) -> tuple[float, Array]:
        return self._at(x, self.nodes.z)[:2]

    def _at(self, x: Array, z: Array) -> tuple[float, Array, Array]:
        """−ELBO up to a constant, its gradient, and each draw's term of the ELBO's slope in that draw's log length."""
        gaussian, log_scales, scale = Problem.member(self, x), x[self.size : 2 * self.size], self.base.scale
        value, shift, outer, radial = -log_scales.sum(), np.zeros(self.size), np.zeros(scale.shape), np.empty(len(z))
        batch = max(_BATCH_NUMBERS // self.size, 2 if self.base.is_diagonal else self.size)
        for rows in (slice(k, k + batch) for k in range(0, len(z), batch)):
            points, weights = gaussian.place(z[rows]), self.nodes.weights[rows]
            log_densities, scores = self.target(points)
            value, scores = value - weights @ log_densities, scores * weights[:, None]
            shift += scores.sum(0)
            outer += np.einsum("ij,ij->j", scores, z[rows]) if self.base.is_diagonal else scores.T @ z[rows]
            if self.extras:
                radial[rows] = np.einsum("ij,ij->i", scores, points - gaussian.mean)
        if self.base.is_diagonal:
            return value, -np.concatenate([shift * scale, outer * gaussian.scale + 1]), radial
        outer = scale.T @ outer
        return (
            value,
            -np.concatenate([shift @ scale, np.diag(outer) * np.exp(log_scales) + 1, outer[self.lower]]),
            radial,
        )

    def loss(self, x: Array) -> tuple[float, Array]:
        with np.errstate(all="ignore"):
            value, gradient = self.objective(x) if x.any() else (self.origin, self.slope)
            change = value - self.origin
        if not (np.isfinite(change) and np.isfinite(gradient).all()):
            return 1.0 - self.least, np.zeros(self.length)  # Worse than any point so far: step back.
        if change < self.least:
            self.best, self.least = x.copy(), change
        # An overshoot can cost 1e100, which would wreck the line search's interpolation.
        return (change, gradient) if change <= 0 else (np.log1p(change), gradient / (1 + change))

    def scaled_loss(self, x: Array) -> tuple[float, Array]:
        value, gradient = self.loss(x * self.unit)
        return value, gradient * self.unit

    def stop_if_rescaled(self, x: Array) -> None:
        if np.abs(x[self.size : self.end]).max() * self.unit > _RESCALE:
            raise StopIteration


class StudentProblem(Problem):
    """With a last coordinate for the change in size / df, in which the ELBO's curvature is near one."""

    extras = 1

    def __init__(self, target: Target, base: Student, nodes: Nodes) -> None:
        self.df, self.squares = base.df, np.einsum("ij,ij->i", nodes.z, nodes.z)
        super().__init__(target, base.core, nodes)

    def bounds(self) -> Any:
        low, high = np.full(self.length, -np.inf), np.full(self.length, np.inf)
        low[-1], high[-1] = (self.size * (1 / df - 1 / self.df) for df in (MOST_DF, LEAST_DF))
        return scipy.optimize.Bounds(low / self.unit, high / self.unit)

    def narrower(self) -> Student:
        return Student(super().narrower(), self.df)

    def _df(self, change: float) -> float:
        return float(1 / (1 / self.df + change / self.size))

    def member(self, x: Array) -> Student:
        return Student(super().member(x), self._df(x[-1]))

    def objective(self, x: Array) -> tuple[float, Array]:
        step = 1e-5
        dfs = self._df(x[-1]), self._df(x[-1] + step)
        stretch, further = (log_stretch(self.squares, df, self.size) for df in dfs)
        entropy, more = (extra_entropy(df, self.size) for df in dfs)
        value, gradient, radial = self._at(x, self.nodes.z * np.exp(stretch)[:, None])
        return value - entropy, np.append(gradient, (entropy - more - radial @ (further - stretch)) / step)
