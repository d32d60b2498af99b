"""exp(trace F'X) on rotations and on frames. Densities are relative to the uniform law."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import logsumexp

from pm_sysinfo.core.arrays import Array, Tensor, is_symbolic
from pm_sysinfo.core.checks import check_finite
from pm_sysinfo.core.op import apply
from pm_sysinfo.core.roles import Role, role_of
from pm_sysinfo.manifolds import draws
from pm_sysinfo.manifolds.algebra import log_sphere_area
from pm_sysinfo.manifolds.distributions.base import ManifoldDistribution, ManifoldRV, as_point, parameter
from pm_sysinfo.manifolds.distributions.directions import concentration as as_concentration
from pm_sysinfo.manifolds.kernels.normalisers import bingham, two_column_langevin
from pm_sysinfo.manifolds.spaces import Rotations, Stiefel
from pm_sysinfo.manifolds.spaces.rotations import quaternion_form, to_matrix

_SIMULATIONS = 20_000


class MatrixFisherRV(ManifoldRV):
    """In quaternions this is a Bingham."""

    cores, degree = (2,), 1

    def log_density(self, x: Tensor, *parameters: Any) -> Any:
        (f,) = parameters
        return (f * x).sum((-2, -1)) - (apply(bingham, quaternion_form(f))[0] - log_sphere_area(4))

    def draw(self, rng: np.random.Generator, count: int, *parameters: Array) -> Array:
        return to_matrix(draws.bingham(rng, count, quaternion_form(parameters[0])))


class MatrixFisher(ManifoldDistribution):
    """exp(trace F'R) / Z on 3x3 rotations. F = κM is centred on the rotation M, with variance 1/2κ on each axis."""

    @classmethod
    def dist(cls, F: Any, **kwargs: Any) -> Any:
        F, shape = parameter(F, "F", 2)
        if shape != (3, 3):
            raise ValueError(f"F must be 3 by 3, but has shape {shape}.")
        check_finite(F, "F")
        return cls.on(MatrixFisherRV(Rotations()), F, **kwargs)


class MatrixLangevinRV(ManifoldRV):
    cores, degree = (2, 0), 1  # F, and log Z

    def log_density(self, x: Tensor, *parameters: Any) -> Any:
        return (parameters[0] * x).sum((-2, -1)) - parameters[1]

    def draw(self, rng: np.random.Generator, count: int, *parameters: Array) -> Array:
        return draws.matrix_langevin(rng, count, parameters[0])


class MatrixLangevin(ManifoldDistribution):
    """exp(trace F'X) / Z on n-by-p frames, for p < n.

    Give ``F``, or a frame ``mode`` and a ``concentration`` for each column: F = mode diag(concentration).
    With one or two columns Z is exact. With more, the concentrations must be numbers, and log Z is
    simulated once, to about 0.01; reports say so.
    """

    @classmethod
    def dist(cls, F: Any = None, *, mode: Any = None, concentration: Any = None, **kwargs: Any) -> Any:
        if (F is None) == (mode is None) or (mode is None) != (concentration is None):
            raise ValueError("Give either F, or both mode and concentration.")
        F, (n, p) = parameter(mode if F is None else F, "F" if mode is None else "mode", 2)
        if p >= n:
            raise ValueError(f"A MatrixLangevin needs more rows than columns, not {n} by {p}. See MatrixFisher.")
        if mode is None:
            check_finite(F, "F")
            known = F
        else:
            scales = (as_concentration(concentration, "concentration") * np.ones(p))[..., None, :]
            F, known = as_point(F, Stiefel(n, p), "mode") * scales, np.eye(n, p) * scales
        return cls.on(MatrixLangevinRV(Stiefel(n, p)), F, _log_constant(known, n, p), **kwargs)


def _log_constant(f: Tensor, n: int, p: int) -> Tensor:
    if p == 2:
        return apply(two_column_langevin, f)[0]
    if p == 1:  # A zero second column changes nothing, and the kernel is smooth where a norm would not be.
        return apply(two_column_langevin, f * np.array([1.0, 0.0]))[0]
    if is_symbolic(f):
        raise ValueError(
            "With more than two columns a MatrixLangevin has no exact constant, so its concentration cannot be "
            "learned. Give mode= with a concentration of plain numbers, or use MatrixAngularGaussian."
        )
    singular = np.linalg.svd(f, compute_uv=False)
    return np.apply_along_axis(lambda values: _simulated_constant(n, tuple(values)), -1, singular)


@lru_cache(maxsize=256)
def _simulated_constant(n: int, singular: tuple[float, ...]) -> float:
    modes, concentrations = np.eye(n, len(singular))[None], np.array([singular])
    _, log_weights = draws.langevin_proposal(np.random.default_rng(0), _SIMULATIONS, modes, concentrations)
    if logsumexp(2 * log_weights) - 2 * logsumexp(log_weights) > np.log(1 / _SIMULATIONS + 0.03**2):
        raise ValueError(
            "With so many concentrated columns the constant cannot be simulated. Use MatrixAngularGaussian."
        )
    bound = sum(draws.log_mean_exp(n - j, np.array(value)) for j, value in enumerate(singular))
    return float(bound + logsumexp(log_weights) - np.log(_SIMULATIONS))


@role_of.register(MatrixLangevinRV)
def _role(op: MatrixLangevinRV, usual: Role) -> Role:
    if op.space.shape[1] <= 2:
        return usual
    return replace(usual, exact=False, caveat="The constant of {name} is simulated: allow up to 0.03 for each point.")
