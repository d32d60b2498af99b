from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import numpy as np

from pm_sysinfo.core.arrays import Array, Tensor, backend, is_symbolic, join
from pm_sysinfo.core.checks import check_count
from pm_sysinfo.core.held import held
from pm_sysinfo.core.op import apply
from pm_sysinfo.core.space import Space
from pm_sysinfo.manifolds.algebra import complete, flatten, log_stiefel_volume, reshape_last
from pm_sysinfo.manifolds.charts import HeldTriangle
from pm_sysinfo.manifolds.kernels.matrices import invert, qr
from pm_sysinfo.manifolds.spaces.sphere import Sphere, complement

_MOST_FLIPPED_COLUMNS = 8


def polar(x: Array, determinant: int | None = None) -> Array:
    """The nearest matrix with orthonormal columns, and with this determinant if one is given."""
    left, _, right = np.linalg.svd(x, full_matrices=False)
    if determinant is not None:
        left[..., -1] *= determinant * np.sign(np.linalg.det(left @ right))[..., None]
    return left @ right


def tilts(x: Tensor, n: int, p: int) -> Tensor:
    """The (n − p)p unit tangents that each move one column of an n-by-p frame out of its span."""
    outside = complement([x[..., k] for k in range(p)], n)
    return reshape_last(outside[..., None, :, None] * np.eye(p)[:, None], 4, ((n - p) * p, n, p))


@dataclass(frozen=True)
class Stiefel(Space):
    """Frames: n-by-p matrices with orthonormal columns. Densities are relative to the uniform law.

    Square frames fall into two parts that no sampler can cross, so they need a ``determinant``, 1 or −1.
    Geodesics have no closed form here. Distance is the root sum of squares of the columns' angles, which
    agrees with the geodesic distance nearby, and the mean is the projected one.
    """

    n: int
    p: int
    determinant: int | None = None

    def __post_init__(self) -> None:
        check_count(self.n, "n", 2)
        check_count(self.p, "p", 1, self.n)
        if self.n == self.p and self.determinant not in (1, -1):
            raise ValueError("Square frames form two parts that NUTS cannot cross. Choose determinant=1 or -1.")
        if self.n > self.p and self.determinant is not None:
            raise ValueError("Only square frames have a determinant.")

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.n, self.p)

    @property
    def dim(self) -> int:
        return self.n * self.p - self.p * (self.p + 1) // 2

    @property
    def what(self) -> str:
        return "matrices with orthonormal columns" + (
            f" and determinant {self.determinant}" if self.determinant else ""
        )

    @property
    def flips(self) -> Array:
        if self.p > _MOST_FLIPPED_COLUMNS:
            return super().flips
        signs = np.array(list(product((1.0, -1.0), repeat=self.p)))
        return signs[(signs.prod(1) > 0) | (self.determinant is None)][:, None]

    def retract(self, x: Tensor) -> Tensor:
        q = apply(qr, x)[0]
        if self.determinant is None:
            return q
        sign = self.determinant * backend(q).sign(apply(invert, held(q) if is_symbolic(q) else q)[1])
        return q * backend(q).where(np.arange(self.p) == self.p - 1, sign[..., None, None], 1.0)

    def project(self, x: Array) -> Array:
        return polar(x, self.determinant)

    def log(self, base: Array, x: Array) -> Array:
        return flatten(Sphere(self.n).log(base.mT, x.mT).mT, self.shape)

    def exp(self, base: Array, tangent: Array) -> Array:
        return self.project(Sphere(self.n).exp(base.mT, reshape_last(tangent, 1, self.shape).mT).mT)

    def mean(self, points: Array) -> Array:
        return self.rough_mean(points)

    def tangents(self, x: Tensor) -> Tensor:
        """Turns within the span, then tilts out of it."""
        n, p = self.shape
        planes = np.array([np.outer(a, b) - np.outer(b, a) for a, b in combinations(np.eye(p), 2)]) / np.sqrt(2)
        turns = [x[..., None, :, :] @ planes] if p > 1 else []
        return join([*turns, tilts(x, n, p)] if p < n else turns, -3)

    @property
    def curvature(self) -> float:
        """With more columns, `distance` is not the length of a geodesic."""
        return Sphere(self.n).curvature if self.p == 1 else np.nan

    def chart(self) -> Any:
        return HeldTriangle(self)

    def frame(self, centre: Array) -> Array:
        return complete(centre)

    @property
    def _below_diagonal(self) -> Array:
        return np.flatnonzero(np.tri(self.n, self.p, -1))

    def from_local(self, v: Tensor, frame: Array) -> tuple[Tensor, Tensor]:
        """Cayley's map: [2M⁻¹ − I; 2BM⁻¹] with M = I − A + B'B, where v fills the skew A and then B."""
        xp, (n, p) = backend(v), self.shape
        sources = np.zeros(n * p, int)
        sources[self._below_diagonal] = np.arange(self.dim)
        filled = reshape_last(v[..., sources], 1, self.shape) * np.tri(n, p, -1)
        top, lower = filled[..., :p, :], filled * (np.arange(n) >= p)[:, None]
        inverse, det = apply(invert, np.eye(p) - top + top.mT + lower.mT @ lower)
        volume = log_stiefel_volume(n, p) - (np.log(2) if n == p else 0)
        point = frame @ (2 * (np.eye(n, p) + lower) @ inverse - np.eye(n, p))
        return point, self.dim * np.log(2) - (n - 1) * xp.log(det) - volume

    def to_local(self, x: Tensor, frame: Array) -> Tensor:
        n, p = self.shape
        turned = frame.mT @ x
        half = apply(invert, turned[..., :p, :] + np.eye(p))[0]  # M/2
        filled = np.eye(n, p) @ (half.mT - half) + (turned * (np.arange(n) >= p)[:, None]) @ half
        return flatten(filled, self.shape)[..., self._below_diagonal]
