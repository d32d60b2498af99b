"""Distributions of covariance matrices, and of the subspaces that a covariance favours."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from pm_sysinfo.core.arrays import Array, Tensor, as_tensor, current_value
from pm_sysinfo.core.op import apply
from pm_sysinfo.manifolds.algebra import diagonal
from pm_sysinfo.manifolds.distributions.base import ManifoldDistribution, ManifoldRV, as_point, parameter
from pm_sysinfo.manifolds.kernels.matrices import qr
from pm_sysinfo.manifolds.spaces import Covariances, Grassmann
from pm_sysinfo.manifolds.spaces.covariances import matrix_exp, matrix_log


def _logarithm(cov: Any, space: Covariances, name: str) -> Tensor:
    cov, shape = parameter(cov, name, 2)
    if shape != space.shape:
        raise ValueError(f"{name} must have shape {space.shape} on its last axes, but has {shape}.")
    return matrix_log(as_point(cov, space, name))[0]


def inverse_root(cov: Any, space: Covariances) -> tuple[Tensor, Tensor]:
    """cov^(−1/2), and the log of its determinant."""
    logarithm = -_logarithm(cov, space, "cov") / 2
    return matrix_exp(logarithm)[0], diagonal(logarithm, space.n).sum(-1)


class LogEuclideanNormalRV(ManifoldRV):
    cores = (2, 0)  # the logarithm of the mean, and sigma

    def log_density(self, x: Tensor, *parameters: Any) -> Any:
        (centre, sigma), (logarithm, volume), dim = parameters, matrix_log(x), self.space.dim
        constant = (dim - self.space.shape[0]) * np.log(2) / 2 - dim * np.log(2 * np.pi) / 2
        return constant - dim * pt.log(sigma) - ((logarithm - centre) ** 2).sum((-2, -1)) / (2 * sigma**2) - volume

    def draw(self, rng: np.random.Generator, count: int, *parameters: Array) -> Array:
        (centre, sigma), noise = parameters, rng.standard_normal((count, *self.space.shape))
        return matrix_exp(centre + np.where(sigma > 0, sigma, np.nan)[:, None, None] * (noise + noise.mT) / 2)[0]

    def typical(self, *parameters: Any) -> Tensor:
        return matrix_exp(parameters[0])[0]


class LogEuclideanNormal(ManifoldDistribution):
    """A positive definite matrix X whose logarithm has density ∝ exp(−‖log X − log mean‖² / 2σ²).

    So log X has sd σ on its diagonal and σ/√2 off it. The density of X is relative to its lower triangle.
    """

    @classmethod
    def dist(cls, mean: Any, sigma: Any, **kwargs: Any) -> Any:
        space, sigma = Covariances(parameter(mean, "mean", 2)[1][0]), as_tensor(sigma, "sigma")
        if (numbers := current_value(sigma)) is not None and not (np.isfinite(numbers) & (numbers > 0)).all():
            raise ValueError(f"sigma must be positive and finite, but is {numbers}.")
        return cls.on(LogEuclideanNormalRV(space), _logarithm(mean, space, "mean"), sigma, **kwargs)


class MatrixAngularGaussianRV(ManifoldRV):
    cores = (2, 0)  # cov^(−1/2), and the log of its determinant

    def log_density(self, x: Tensor, *parameters: Any) -> Any:
        (root, log_det), (n, p) = parameters, self.space.shape
        return p * log_det - n * pt.log(diagonal(apply(qr, root @ x)[1], p)).sum(-1)

    def draw(self, rng: np.random.Generator, count: int, *parameters: Array) -> Array:
        gaussian = np.linalg.inv(parameters[0]) @ rng.standard_normal((count, *self.space.shape))
        finite = np.isfinite(gaussian)
        return np.where(finite, self.space.project(np.where(finite, gaussian, 0)), np.nan)


class MatrixAngularGaussian(ManifoldDistribution):
    """The span of ``p`` independent N(0, cov) vectors, as a frame X: det(cov)^(−p/2) det(X'cov⁻¹X)^(−n/2).

    The scale of ``cov`` makes no difference.
    """

    @classmethod
    def dist(cls, cov: Any, p: int, **kwargs: Any) -> Any:
        n = parameter(cov, "cov", 2)[1][0]
        return cls.on(MatrixAngularGaussianRV(Grassmann(n, p)), *inverse_root(cov, Covariances(n)), **kwargs)
