"""Gaussians on the unconstrained parameters: the variational families, and the bridge's proposal."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import scipy.linalg

from pm_sysinfo.core.arrays import Array


class Distribution(Protocol):
    """A normalised density on the unconstrained parameters, whose points are rows."""

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Independent draws and their log densities."""

    def log_density(self, points: Array) -> Array: ...


@dataclass(frozen=True)
class Gaussian:
    """mean + scale z for standard normal z. ``scale`` is lower triangular, or a vector for a diagonal."""

    mean: Array
    scale: Array

    @property
    def is_diagonal(self) -> bool:
        return self.scale.ndim == 1

    @property
    def entropy(self) -> float:
        diagonal = self.scale if self.is_diagonal else np.diag(self.scale)
        return float(np.log(diagonal).sum() + len(self.mean) * (1 + np.log(2 * np.pi)) / 2)

    def dense(self) -> "Gaussian":
        return Gaussian(self.mean, np.diag(self.scale)) if self.is_diagonal else self

    def place(self, z: Array) -> Array:
        """Points from standard normals, a row each."""
        return self.mean + (z * self.scale if self.is_diagonal else z @ self.scale.T)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draws and their log densities."""
        z = rng.standard_normal((count, len(self.mean)))
        return self.place(z), self._log_density_of(z)

    def standardise(self, points: Array) -> Array:
        """The inverse of `place`."""
        centred = points - self.mean
        if self.is_diagonal:
            return centred / self.scale
        return scipy.linalg.solve_triangular(self.scale, centred.T, lower=True, check_finite=False).T

    def log_density(self, points: Array) -> Array:
        return self._log_density_of(self.standardise(points))

    def _log_density_of(self, z: Array) -> Array:
        return (len(self.mean) - np.einsum("ij,ij->i", z, z)) / 2 - self.entropy


def match_variances(points: Array) -> Gaussian:
    return Gaussian(points.mean(0), points.std(0, ddof=1))


def match_moments(points: Array) -> Gaussian:
    """Raises `LinAlgError` if the points do not span the space."""
    return Gaussian(points.mean(0), np.linalg.cholesky(np.atleast_2d(np.cov(points.T))))


def match_scores(points: Array, scores: Array) -> Gaussian:
    """The Gaussian whose score best fits ``scores`` at ``points``: exact if the target is a Gaussian.

    Its covariance Σ solves Σ Cov(score) Σ = Cov(point), and its mean is mean(point) + Σ mean(score).
    """
    moments = match_moments(points)
    eigenvalues, vectors = np.linalg.eigh(np.atleast_2d(np.cov((scores @ moments.scale).T)))
    if not eigenvalues[0] > 0:
        raise np.linalg.LinAlgError("The scores do not span the space.")
    root = moments.scale @ vectors * eigenvalues**-0.25
    cov = root @ root.T
    return Gaussian(moments.mean + cov @ scores.mean(0), np.linalg.cholesky(cov))
