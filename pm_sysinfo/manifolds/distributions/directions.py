"""Distributions of unit vectors. Densities are relative to surface area."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from pm_sysinfo.core.arrays import Array, Tensor, as_tensor
from pm_sysinfo.core.checks import check_finite, check_nonnegative
from pm_sysinfo.core.op import apply
from pm_sysinfo.core.space import space_of
from pm_sysinfo.manifolds import draws
from pm_sysinfo.manifolds.algebra import inner, transform, unit
from pm_sysinfo.manifolds.distributions.base import ManifoldDistribution, ManifoldRV, as_point, parameter
from pm_sysinfo.manifolds.distributions.covariances import inverse_root
from pm_sysinfo.manifolds.kernels.normalisers import bingham, fisher_bingham, radial_moment
from pm_sysinfo.manifolds.spaces import Covariances, Rotations, Sphere
from pm_sysinfo.manifolds.spaces.sphere import mirror_to, turn


def concentration(value: Any, name: str, *, signed: bool = False) -> Tensor:
    value = as_tensor(value, name)
    (check_finite if signed else check_nonnegative)(value, name)
    return value


def _direction(mu: Any) -> tuple[Sphere, Tensor]:
    mu, (size,) = parameter(mu, "mu", 1)
    return Sphere(size), as_point(mu, Sphere(size), "mu")


def log_axial_constant(kappa: Any, along: int, size: int) -> Any:
    """log ∫ exp(κ(x₁² + … + x_along² − 1)) dS."""
    return apply(fisher_bingham, kappa[..., None] * np.array([0.0, 1.0]), 0.0, np.array([along, size - along]))[0]


class VonMisesFisherRV(ManifoldRV):
    cores, degree = (1, 0), 1

    def log_density(self, x: Tensor, *parameters: Any) -> Any:
        mu, kappa = parameters
        return (
            kappa * (inner(mu, x)[..., 0] - 1)
            - apply(fisher_bingham, np.zeros(1), kappa, np.array(self.space.shape))[0]
        )

    def draw(self, rng: np.random.Generator, count: int, *parameters: Array) -> Array:
        return draws.von_mises_fisher(rng, count, parameters[0], parameters[1])

    def typical(self, *parameters: Any) -> Tensor:
        return parameters[0]


class VonMisesFisher(ManifoldDistribution):
    """exp(κ mu'x) / Z, for a unit vector ``mu`` of any length and ``kappa`` ≥ 0."""

    @classmethod
    def dist(cls, mu: Any, kappa: Any, **kwargs: Any) -> Any:
        space, mu = _direction(mu)
        return cls.on(VonMisesFisherRV(space), mu, concentration(kappa, "kappa"), **kwargs)


class WatsonRV(ManifoldRV):
    cores, degree = (1, 0), 2

    def log_density(self, x: Tensor, *parameters: Any) -> Any:
        mu, kappa = parameters
        return kappa * (inner(mu, x)[..., 0] ** 2 - 1) - log_axial_constant(kappa, 1, self.space.shape[0])

    def draw(self, rng: np.random.Generator, count: int, *parameters: Array) -> Array:
        mu, kappa = parameters
        return turn(draws.diagonal_bingham(rng, count, kappa[:, None] * self.space.origin), mirror_to(mu))

    def typical(self, *parameters: Any) -> Tensor:
        return parameters[0]


class Watson(ManifoldDistribution):
    """exp(κ (mu'x)²) / Z: about the axis ±mu for positive ``kappa``, and round its equator for negative."""

    @classmethod
    def dist(cls, mu: Any, kappa: Any, **kwargs: Any) -> Any:
        space, mu = _direction(mu)
        return cls.on(WatsonRV(space), mu, concentration(kappa, "kappa", signed=True), **kwargs)


class BinghamRV(ManifoldRV):
    cores, degree = (2,), 2

    def log_density(self, x: Tensor, *parameters: Any) -> Any:
        return inner(x, transform(parameters[0], x))[..., 0] - apply(bingham, parameters[0])[0]

    def draw(self, rng: np.random.Generator, count: int, *parameters: Array) -> Array:
        return draws.bingham(rng, count, parameters[0])


class Bingham(ManifoldDistribution):
    """exp(x'Ax) / Z. Only the symmetric part of ``A`` counts, and adding a multiple of I changes nothing."""

    @classmethod
    def dist(cls, A: Any, **kwargs: Any) -> Any:
        A, (rows, columns) = parameter(A, "A", 2)
        if rows != columns:
            raise ValueError(f"A must be square, but is {rows} by {columns}.")
        check_finite(A, "A")
        return cls.on(BinghamRV(Sphere(rows)), A, **kwargs)


class KentRV(ManifoldRV):
    cores, degree = (2, 0, 0), 2

    def log_density(self, x: Tensor, *parameters: Any) -> Any:
        frame, kappa, beta = parameters
        own, signs = transform(frame.mT, x), np.array([0.0, 1.0, -1.0])
        constant = apply(fisher_bingham, -beta[..., None] * signs, kappa, np.ones(3))[0]
        return kappa * (own[..., 0] - 1) + beta * (own**2 * signs).sum(-1) - constant

    def draw(self, rng: np.random.Generator, count: int, *parameters: Array) -> Array:
        return transform(parameters[0], draws.kent(rng, count, *parameters[1:]))

    def typical(self, *parameters: Any) -> Tensor:
        return parameters[0][..., 0]


class Kent(ManifoldDistribution):
    """exp(κ g₁'x + β[(g₂'x)² − (g₃'x)²]) / Z in three dimensions. It has one mode if 2β ≤ κ.

    The columns of ``frame`` are the mean g₁, the major axis g₂ and the minor axis g₃.
    """

    @classmethod
    def dist(cls, frame: Any, kappa: Any, beta: Any, **kwargs: Any) -> Any:
        frame, shape = parameter(frame, "frame", 2)
        if shape == (3, 3) and space_of(frame) != Rotations():  # The minor axis has no sign, so either hand will do.
            columns = frame[..., 0], frame[..., 1], frame[..., 2]
            cross = (
                columns[0][..., [1, 2, 0]] * columns[1][..., [2, 0, 1]]
                - columns[0][..., [2, 0, 1]] * columns[1][..., [1, 2, 0]]
            )
            frame = frame * (1 - 2 * (inner(cross, columns[2]) < 0) * np.array([0, 0, 1]))[..., None, :]
        parameters = as_point(frame, Rotations(), "frame"), concentration(kappa, "kappa"), concentration(beta, "beta")
        return cls.on(KentRV(Sphere(3)), *parameters, **kwargs)


class ProjectedNormalRV(ManifoldRV):
    cores = (1, 2, 0)  # the mean, cov^(−1/2), which is 1x1 for the identity, and the log of its determinant

    def log_density(self, x: Tensor, *parameters: Any) -> Any:
        (mu, root, log_det), (size,) = parameters, self.space.shape
        if root.type.shape[-1] != 1:
            mu, x = transform(root, mu), transform(root, x)
        along = inner(mu, unit(x))
        across = mu - along * unit(x)
        radial = apply(radial_moment, along[..., 0], static=(size,))[0]
        return radial + log_det - (inner(across, across) + size * pt.log(2 * np.pi * inner(x, x)))[..., 0] / 2

    def draw(self, rng: np.random.Generator, count: int, *parameters: Array) -> Array:
        mu, root, _ = parameters
        noise = rng.standard_normal((count, *self.space.shape))
        return unit(mu + (noise if root.shape[-1] == 1 else transform(np.linalg.inv(root), noise)))

    def typical(self, *parameters: Any) -> Tensor:
        return unit(pt.where(inner(parameters[0], parameters[0]) > 0, parameters[0], self.space.origin))


class ProjectedNormal(ManifoldDistribution):
    """The direction of a N(mu, cov) vector. ``mu`` has any length, and ``cov`` is I by default."""

    @classmethod
    def dist(cls, mu: Any, cov: Any = None, **kwargs: Any) -> Any:
        mu, (size,) = parameter(mu, "mu", 1)
        check_finite(mu, "mu")
        whitening = (np.eye(1), 0.0) if cov is None else inverse_root(cov, Covariances(size))
        return cls.on(ProjectedNormalRV(Sphere(size)), mu, *whitening, **kwargs)
