"""Distributions of planar shapes."""

from typing import Any

import numpy as np

from pm_sysinfo.core.arrays import Array, Tensor
from pm_sysinfo.manifolds import draws
from pm_sysinfo.manifolds.algebra import flatten
from pm_sysinfo.manifolds.distributions.base import ManifoldDistribution, ManifoldRV, as_point, parameter
from pm_sysinfo.manifolds.distributions.directions import concentration, log_axial_constant
from pm_sysinfo.manifolds.spaces import Shapes
from pm_sysinfo.manifolds.spaces.shapes import overlap, quarter_turn


class ComplexWatsonRV(ManifoldRV):
    cores, degree = (2, 0), 2

    def log_density(self, x: Tensor, *parameters: Any) -> Any:
        mu, kappa = parameters
        real, imaginary = overlap(mu, x)
        return kappa * (real**2 + imaginary**2 - 1) - log_axial_constant(kappa, 2, self.space.dim + 2)

    def draw(self, rng: np.random.Generator, count: int, *parameters: Array) -> Array:
        (mu, kappa), shape = parameters, self.space.shape
        z = draws.diagonal_bingham(rng, count, kappa[:, None] * (np.arange(self.space.dim + 2) < 2))
        shifts = np.broadcast_to(np.eye(2)[:, None, None] / np.sqrt(shape[0]), (2, 1, *shape))
        straight, turned, *centring = (flatten(x, shape) for x in (mu, quarter_turn(mu), *shifts))
        flat = draws.around(rng, straight, z[:, 0], np.linalg.norm(z[:, 2:], axis=1), (turned, *centring))
        return (flat + z[:, 1:2] * turned).reshape(count, *shape)

    def typical(self, *parameters: Any) -> Tensor:
        return parameters[0]


class ComplexWatson(ManifoldDistribution):
    """exp(κ cos² ρ) / Z, where ρ is the Kendall distance from the (landmarks, 2) shape ``mu``.

    Landmarks may be raw: they are centred and scaled. Draws come at uniform rotations.
    """

    @classmethod
    def dist(cls, mu: Any, kappa: Any, **kwargs: Any) -> Any:
        mu, (landmarks, coordinates) = parameter(mu, "mu", 2)
        if coordinates != 2:
            raise ValueError(f"mu must have shape (landmarks, 2), but has ({landmarks}, {coordinates}).")
        space = Shapes(landmarks)
        return cls.on(ComplexWatsonRV(space), as_point(mu, space, "mu"), concentration(kappa, "kappa"), **kwargs)
