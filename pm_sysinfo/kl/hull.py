"""Which distributions have the observed means of a statistic h, asked of a grid that refines itself.

With z(x) = whitening @ (h(x) − observed), some distribution with mean z = 0 puts a mass of 1/n on x if and only if

    (1, 0) − (1, z(x)) / n    lies in the cone of all the (1, z).

Non-negative least squares decides that. If not, its residual is a gauge g = 1 + a·z, nowhere negative and of
mean 1, with g(x) > n; and it rules out every other point with g > n as well.
"""

from copy import copy
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import nnls

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.kl.statistic import Statistic

EPSILON = float(np.finfo(float).eps)
_HUGE, _TOLERANCE = 1e140, 1e-10
# Beyond this many times n, the 1 in (1, z) is lost in rounding.
_DECIDABLE = 1e5
_DECADES = np.arange(16, 101, 3)
_STEPS = 10.0 ** np.concatenate([-_DECADES[::-1], np.arange(-15.75, 16, 0.25), _DECADES])
_SECTIONS = np.linspace(0, 1, 33)


class Limit(NamedTuple):
    """One end of the points that can carry some mass: the last one that can, and the next (±inf if none)."""

    inside: float
    outside: float
    gauge: Array  # of h − observed; zero if there is no limit, or if no mass at all can lie beyond it


class Hull:
    """A sorted grid ``x`` over the support, with the statistic ``h`` on it.

    ``rays`` has for each side the direction in which h grows without bound, or zeros.
    """

    observed: Array
    whitening: Array
    noise: float

    def __init__(self, statistic: Statistic, support: tuple[float, float], discrete: bool) -> None:
        self.statistic, self.support, self.discrete = statistic, np.array(support, dtype=float), discrete
        self.x, self.h = np.empty(0), np.empty((0, statistic.size))
        centres = np.array([0.0, *filter(np.isfinite, support)])
        self.add(centres[:, None] + np.concatenate([-_STEPS, [0], _STEPS]))
        if not len(self.x):
            raise ValueError("The statistic is not finite anywhere on the support.")
        self.rays = np.array([self._ray(self.x[::way], self.h[::way], support[way > 0]) for way in (-1, 1)])

    @staticmethod
    def _ray(x: Array, h: Array, end: float) -> Array:
        steps = np.diff(h[-6:], axis=0)
        growing = ((steps > 1e-6).all(0) | (steps < -1e-6).all(0)) & (x[-1] != end)
        return np.where(growing, h[-1] - h[-2:][0], 0.0)

    def about(self, observed: Array) -> Self:
        """A copy for these observed means, in rough units."""
        hull, offsets, size = copy(self), self.h - observed, np.abs(observed)
        # A mean near zero says nothing of its statistic's size, but the data straddle the other means too.
        for crossing in np.diff(np.sign(offsets), axis=0).T != 0:
            size = np.maximum(size, np.abs(offsets[1:][crossing]).min(0) if crossing.any() else 0)
        hull.observed, hull.noise = observed, 0.0
        hull.whitening = np.diag(1 / np.where(size > 1e-90, size, 1.0))
        return hull

    def add(self, points: Array) -> bool:
        """Put on the grid those of the points that lie in the support. True if any is new."""
        points = np.setdiff1d(np.round(points) + 0.0 if self.discrete else points, self.x)  # no −0
        points = points[(points >= self.support[0]) & (points <= self.support[1])]
        if not len(points):
            return False
        values = self.statistic(points)
        tame = (np.abs(values) < _HUGE).all(1)
        if not len(self.x):
            self._check_defined(points, values)
        x, h = np.concatenate([self.x, points[tame]]), np.concatenate([self.h, values[tame]])
        order = np.argsort(x, kind="stable")
        self.x, self.h = x[order], h[order]
        return bool(tame.any())

    def _check_defined(self, x: Array, h: Array) -> None:
        """NaN is forgiven only next to an overflow, and at single points of a continuum such as x log x at 0."""
        for column, values in enumerate(h.T):
            finite, undefined = np.flatnonzero(np.isfinite(values)), np.isnan(values)
            huge = (np.abs(values) > 1e30) | (np.abs(x) > 1e30)
            for run in np.split(np.arange(len(x)), np.flatnonzero(np.diff(undefined)) + 1):
                beside = np.append(finite[finite < run[0]][-1:], finite[finite > run[-1]][:1])
                if undefined[run[0]] and (self.discrete or len(run) > 1) and not (len(beside) and huge[beside].all()):
                    raise ValueError(
                        f"Statistic {column} is NaN at x = {x[run][np.abs(np.abs(x[run]) - 1).argmin()]:g}, which is "
                        f"in the distribution's support, {self.support[0]:g} to {self.support[1]:g}."
                    )
        if self.discrete and (infinite := np.isinf(h) & (np.abs(x) < 100)[:, None]).any():
            i, column = np.argwhere(infinite)[0]
            raise ValueError(f"Statistic {column} is {h[i, column]} at x = {x[i]:g}, which has positive probability.")

    def keep(self, mask: Array) -> None:
        """Shrink the support to the span of the points in ``mask``."""
        first, last = np.flatnonzero(mask)[[0, -1]]
        cut = np.array([first > 0, last < len(mask) - 1])
        self.x, self.h = self.x[first : last + 1], self.h[first : last + 1]
        self.support = np.where(cut, self.x[[0, -1]], self.support)
        self.rays = np.where(cut[:, None], 0.0, self.rays)

    def is_within(self, other: "Hull") -> Array:
        """For each side, whether the support ends before the other's."""
        return self.support != other.support

    def zoom(self, indices: Array) -> bool:
        """Refine the grid on both sides of these points. True if that was possible."""
        low, high = self.x[np.maximum(indices - 1, 0)], self.x[np.minimum(indices + 1, len(self.x) - 1)]
        return self.add(low[:, None] + (high - low)[:, None] * _SECTIONS)

    @property
    def z(self) -> Array:
        return (self.h - self.observed) @ self.whitening.T

    def rounding(self, rows: Array) -> Array:
        """The rounding error of h − observed at these points."""
        return EPSILON * (np.abs(self.h[rows]) + np.abs(self.observed))

    def whiten(self, rows: Array, weights: Array) -> None:
        """Make the sum of weight² z zᵀ the identity, but for the directions in which z is only rounding error."""
        z = weights[:, None] * self.z[rows]
        error = np.linalg.norm(weights[:, None] * self.rounding(rows), axis=0)
        size = np.linalg.norm(z, axis=0)
        size = np.where(size > 4 * np.abs(self.whitening) @ error, size, 1.0)
        _, spread, directions = np.linalg.svd(z / size, full_matrices=False)
        turned = directions / size @ self.whitening
        real = spread > 4 * np.abs(turned) @ error + 1e-14
        self.whitening = turned / np.where(real, spread, np.linalg.norm(directions / size, axis=1))[:, None]
        self.noise = float((np.abs(self.whitening) @ error).max())

    def _cone(self) -> tuple[Array, Array]:
        """The cone's generators as columns with a largest entry of one, and what they were divided by."""
        rays = self.rays[self.rays.any(1)] @ self.whitening.T
        columns = np.vstack([np.arange(len(self.x) + len(rays)) < len(self.x), np.vstack([self.z, rays]).T])
        sizes = np.abs(columns).max(0)
        return columns / sizes, sizes

    def _separate(self, cone: Array, target: Array) -> tuple[Array, Array | None]:
        """The nearest combination's weights, and the unit normal of a plane between cone and target, if any."""
        weights, distance = nnls(cone, target, maxiter=200 * len(target))
        if distance <= _TOLERANCE + 4 * self.noise + 1e-13 * np.abs(target).max():
            return weights, None
        # Projecting again removes the rounding that a small residual inherits from the target.
        basis = np.linalg.qr(cone[:, weights > 0])[0]
        normal = target - basis @ (basis.T @ target)
        normal -= basis @ (basis.T @ normal)
        return weights, normal / np.linalg.norm(normal)

    def represent(self) -> tuple[Array, Array, bool]:
        """The points and masses of a distribution with the observed means (True), or else of the nearest."""
        cone, sizes = self._cone()
        weights, normal = self._separate(cone, np.eye(len(cone))[0])
        atoms = np.flatnonzero(weights[: len(self.x)])
        return atoms, weights[atoms] / sizes[atoms], normal is None

    def empty_points(self) -> Array:
        """Some points on which no distribution with the observed means has any mass, if there are any."""
        z = self._cone()[0][1:]
        normal = self._separate(z, -z.mean(1))[1]
        return self.x[:0] if normal is None else self.x[normal @ z[:, : len(self.x)] < -1e-6]

    def limit(self, side: int, n: float, precision: float) -> Limit | None:
        """The lower (0) or upper (1) end of the points that can carry 1/n, or None if there are none."""
        way, normals = 2 * side - 1, np.empty((0, 1 + len(self.whitening)))
        for _ in range(14):
            cone, sizes = self._cone()
            targets = np.eye(len(cone))[:, :1] - (cone * sizes)[:, : len(self.x)] / n
            decidable = np.flatnonzero(sizes[: len(self.x)] < _DECIDABLE * n)[::way]
            tolerance = _TOLERANCE + 4 * self.noise
            candidates = decidable[(normals @ targets[:, decidable] <= tolerance).all(0)]
            while len(candidates) and (normal := self._separate(cone, targets[:, candidates[-1]])[1]) is not None:
                normals, others = np.vstack([normals, normal]), candidates[:-1]
                candidates = others[normal @ targets[:, others] <= tolerance]
            if not len(candidates):
                return None
            inside, outside = candidates[-1], candidates[-1] + way
            if not 0 <= outside < len(self.x):
                return Limit(self.x[inside], way * np.inf, np.zeros_like(self.observed))
            if (normal := self._separate(cone, targets[:, outside])[1]) is not None:
                normals = np.vstack([normals, normal])
            elif inside == decidable[-1]:
                return Limit(self.x[inside], way * np.inf, np.zeros_like(self.observed))
            else:
                normal = normals[np.argmax(normals @ targets[:, outside])]
            gauge = normal[1:] @ self.whitening / normal[0] if normal[0] < -1e-7 else np.zeros_like(self.observed)
            found = Limit(self.x[inside], self.x[outside], gauge)
            gap = n * np.abs(targets[:, inside] - targets[:, outside]).max() / sizes[inside]
            if gap < precision or not self.add(found.inside + (found.outside - found.inside) * _SECTIONS):
                break
        return found
