"""Uniform laws. Each takes its sizes, or the matching geomstats manifold in their place."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from pm_sysinfo.core.arrays import Array, Tensor
from pm_sysinfo.manifolds.distributions.base import ManifoldDistribution, ManifoldRV
from pm_sysinfo.manifolds.spaces import Grassmann, Rotations, Shapes, Sphere, Stiefel, as_space


class UniformRV(ManifoldRV):
    degree = 1

    def log_density(self, x: Tensor, *parameters: Any) -> Any:
        return pt.full([x.shape[k] for k in range(x.ndim - len(self.space.shape))], np.float64(-self.space.log_volume))

    def draw(self, rng: np.random.Generator, count: int, *parameters: Array) -> Array:
        return self.space.uniform(rng, (count,))


def _uniform(kind: Any, first: Any, *rest: Any, **kwargs: Any) -> Any:
    space = kind(first, *rest) if np.isscalar(first) else as_space(first)
    if not isinstance(space, kind):
        raise TypeError(f"Expected {kind.__name__} or its sizes, but got {space}.")
    return ManifoldDistribution.on(UniformRV(space), **kwargs)


class UniformSphere(ManifoldDistribution):
    """A unit vector with ``dim`` entries, so a direction in space has ``dim=3``. Its density is 1/area."""

    @classmethod
    def dist(cls, dim: Any, **kwargs: Any) -> Any:
        return _uniform(Sphere, dim, **kwargs)


class UniformRotation(ManifoldDistribution):
    """A 3x3 rotation matrix. Its density is 1."""

    @classmethod
    def dist(cls, **kwargs: Any) -> Any:
        return _uniform(Rotations, Rotations(), **kwargs)


class UniformStiefel(ManifoldDistribution):
    """An n-by-p matrix with orthonormal columns. Its density is 1. A square one needs a ``determinant``."""

    @classmethod
    def dist(cls, n: Any, p: int | None = None, *, determinant: int | None = None, **kwargs: Any) -> Any:
        return _uniform(Stiefel, n, p, determinant, **kwargs)


class UniformGrassmann(ManifoldDistribution):
    """A subspace, as any n-by-p frame X that spans it. Use it only in ways that XQ would not change."""

    @classmethod
    def dist(cls, n: Any, p: int | None = None, **kwargs: Any) -> Any:
        return _uniform(Grassmann, n, p, **kwargs)


class UniformShape(ManifoldDistribution):
    """A planar shape, as (landmarks, 2) coordinates at any rotation. Use it only in ways that ignore that."""

    @classmethod
    def dist(cls, landmarks: Any, **kwargs: Any) -> Any:
        return _uniform(Shapes, landmarks, **kwargs)
