from dataclasses import dataclass
from typing import Any

import numpy as np

from pm_sysinfo.core.arrays import Array, Tensor, backend
from pm_sysinfo.core.checks import check_count
from pm_sysinfo.core.op import apply
from pm_sysinfo.core.space import Space
from pm_sysinfo.manifolds.algebra import complete, diagonal, flatten, log_stiefel_volume, reshape_last
from pm_sysinfo.manifolds.charts import HeldTriangle
from pm_sysinfo.manifolds.kernels.matrices import invert, qr
from pm_sysinfo.manifolds.spaces.sphere import Sphere
from pm_sysinfo.manifolds.spaces.stiefel import polar, tilts


@dataclass(frozen=True)
class Grassmann(Space):
    """Subspaces of dimension p in n dimensions, each given by any n-by-p frame that spans it.

    Densities are relative to the uniform law. Distance is the root sum of squares of the principal angles.
    """

    n: int
    p: int
    what = "matrices with orthonormal columns"

    def __post_init__(self) -> None:
        check_count(self.n, "n", 2)
        check_count(self.p, "p", 1, self.n - 1)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.n, self.p)

    @property
    def dim(self) -> int:
        return (self.n - self.p) * self.p

    def retract(self, x: Tensor) -> Tensor:
        return apply(qr, x)[0]

    def project(self, x: Array) -> Array:
        return polar(x)

    def another_representative(self, x: Array, rng: np.random.Generator) -> Array:
        return -x @ polar(rng.standard_normal((*x.shape[:-2], self.p, self.p)))

    def log(self, base: Array, x: Array) -> Array:
        left, cos, right = np.linalg.svd(base.mT @ x)
        across = x @ right.mT - base @ (left * cos[..., None, :])
        sin = np.linalg.norm(across, axis=-2)
        return flatten(across * (np.arctan2(sin, cos) / np.maximum(sin, 1e-300))[..., None, :] @ left.mT, self.shape)

    def exp(self, base: Array, tangent: Array) -> Array:
        left, angles, right = np.linalg.svd(reshape_last(tangent, 1, self.shape), full_matrices=False)
        angles = angles[..., None, :]
        return polar((base @ right.mT * np.cos(angles) + left * np.sin(angles)) @ right)

    def rough_mean(self, points: Array) -> Array:
        columns = np.moveaxis(points, 0, -1).reshape(*points.shape[1:-1], -1)
        return np.linalg.eigh(columns @ columns.mT)[1][..., : -self.p - 1 : -1]

    def tangents(self, x: Tensor) -> Tensor:
        return tilts(x, self.n, self.p)

    @property
    def curvature(self) -> float:
        return Sphere(self.n).curvature if self.p in (1, self.n - 1) else 2.0

    def chart(self) -> Any:
        return HeldTriangle(self)

    def frame(self, centre: Array) -> Array:
        return complete(centre)

    def from_local(self, v: Tensor, frame: Array) -> tuple[Tensor, Tensor]:
        """The span of [I; V]."""
        n, p = self.shape
        q, r = apply(qr, frame[..., :p] + frame[..., p:] @ reshape_last(v, 1, (n - p, p)))
        return q, -n * backend(v).log(diagonal(r, p)).sum(-1) - log_stiefel_volume(n, p) + log_stiefel_volume(p, p)

    def to_local(self, x: Tensor, frame: Array) -> Tensor:
        n, p = self.shape
        turned = frame.mT @ x
        return flatten(turned[..., p:, :] @ apply(invert, turned[..., :p, :])[0], (n - p, p))
