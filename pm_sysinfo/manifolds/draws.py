"""Exact random draws, vectorised. Parameters have been broadcast to one leading axis, or left at length 1."""

from collections.abc import Callable

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.manifolds.algebra import inner, log_sphere_area, unit
from pm_sysinfo.manifolds.kernels.normalisers import fisher_bingham

_MOST_ROUNDS = 100_000


def _rejection(
    count: int, rng: np.random.Generator, propose: Callable[..., tuple[Array, Array]], *parameters: Array
) -> Array:
    """``propose(count, *parameters)`` gives candidates and the logs of their chances of being accepted."""
    draws, log_chance = propose(count, *parameters)
    left = np.flatnonzero(log_chance < -rng.standard_exponential(count))  # NaN parameters give NaN draws.
    for _ in range(_MOST_ROUNDS):
        if not len(left):
            return draws
        draws[left], log_chance = propose(len(left), *(x if len(x) == 1 else x[left] for x in parameters))
        left = left[log_chance < -rng.standard_exponential(len(left))]
    raise RuntimeError("The rejection sampler accepts too little at these parameters.")


def around(rng: np.random.Generator, axis: Array, cos: Array, sin: Array, avoid: tuple[Array, ...] = ()) -> Array:
    """Unit vectors at this angle from ``axis``, in a uniform direction at right angles to it and to ``avoid``."""
    # With the draws on the last axis, as NumPy is slow along a short one.
    across = rng.standard_normal((axis.shape[-1], len(cos)))
    for direction in (axis, *avoid):
        across -= np.einsum("i...,i...->...", across, direction.T) * direction.T
    across *= sin / np.sqrt(np.einsum("ij,ij->j", across, across))
    across += cos * axis.T
    return across.T


def von_mises_fisher(
    rng: np.random.Generator, count: int, mu: Array, kappa: Array, avoid: tuple[Array, ...] = ()
) -> Array:
    """Wood's (1994) method, in terms of 1 − cos so that it holds at any concentration.

    The draws lie on the smaller sphere at right angles to the orthonormal vectors ``avoid``.
    """
    dim = mu.shape[-1] - len(avoid) - 1
    kappa = np.where(kappa >= 0, kappa, np.nan)

    def propose(count: int, kappa: Array) -> tuple[Array, Array]:
        b = dim / (2 * kappa + np.hypot(2 * kappa, dim))
        # The odds of a Beta(dim/2, dim/2) draw. On the circle they are a squared Cauchy, which is far quicker.
        if dim == 1:
            odds = b * np.tan(np.pi / 2 * rng.random(count)) ** 2
        else:
            odds = b * np.divide(*rng.standard_gamma(dim / 2, (2, count)))
        drop, best = 2 * odds / (1 + odds), 2 * b / (1 + b)
        return drop, kappa * (best - drop) + dim * np.log((best + drop * (1 - best)) / (best * (2 - best)))

    if dim == 2:  # The angle's distribution function has an inverse.
        safe = np.maximum(kappa, 1e-100)
        drop = np.minimum(-np.log1p(rng.random(count) * np.expm1(-2 * safe)) / safe, 2)
    else:
        drop = _rejection(count, rng, propose, kappa)
    return around(rng, mu, 1 - drop, np.sqrt(drop * (2 - drop)), avoid)


def diagonal_bingham(rng: np.random.Generator, count: int, eigenvalues: Array) -> Array:
    """exp(Σ λᵢxᵢ²), by rejection from an angular Gaussian (Kent, Ganeiber and Mardia 2018)."""
    d, theta = eigenvalues.shape[-1], eigenvalues.max(-1, keepdims=True) - eigenvalues
    b = np.ones((len(theta), 1))
    for _ in range(4 + d.bit_length()):  # Towards Σ 1/(b + 2θ) = 1. Any b up to d is exact; that one is quickest.
        terms = 1 / (b + 2 * theta)
        b += (terms.sum(-1, keepdims=True) - 1) / inner(terms, terms)

    def propose(count: int, theta: Array, b: Array) -> tuple[Array, Array]:
        x = unit(rng.standard_normal((count, d)) / np.sqrt(b + 2 * theta))
        t = inner(x**2, theta)
        return x, (d / 2 * np.log((b + 2 * t) / d) - t + (d - b) / 2)[:, 0]

    return _rejection(count, rng, propose, theta, np.where(b > d, d, b))


def bingham(rng: np.random.Generator, count: int, matrix: Array) -> Array:
    finite = np.isfinite(matrix).all((-2, -1), keepdims=True)
    eigenvalues, axes = np.linalg.eigh(np.where(finite, matrix + matrix.mT, 0) / 2)
    return np.einsum("...ij,...j->...i", np.where(finite, axes, np.nan), diagonal_bingham(rng, count, eigenvalues))


def kent(rng: np.random.Generator, count: int, kappa: Array, beta: Array) -> Array:
    """In the frame's own axes. κx is at most a parabola in x, which makes the envelope a Bingham."""

    def propose(count: int, kappa: Array, beta: Array) -> tuple[Array, Array]:
        bend = np.maximum(np.maximum(kappa / 2, np.abs(beta)), 1e-100)
        x = diagonal_bingham(rng, count, np.stack([bend, beta, -beta], axis=-1))
        return x, -bend * (x[:, 0] - kappa / (2 * bend)) ** 2

    return _rejection(count, rng, propose, *np.broadcast_arrays(np.where(kappa >= 0, kappa, np.nan), beta))


def log_mean_exp(size: int, kappa: Array) -> Array:
    """log E exp(κx₀) for a uniform unit vector of this size."""
    return fisher_bingham(np.zeros(1), kappa, np.array([size]))[0] + kappa - log_sphere_area(size)


def langevin_proposal(rng: np.random.Generator, count: int, modes: Array, concentrations: Array) -> tuple[Array, Array]:
    """Columns drawn in turn, each given the earlier ones (Hoff 2009), and the log of their weight over its bound.

    The weight's mean is the normalising constant, and its bound is the product of `log_mean_exp` of each column.
    """
    n, p = modes.shape[-2:]
    columns: list[Array] = []
    log_weight = np.zeros(count)
    for j in range(p):
        pull = np.broadcast_to(modes[..., j], (count, n))
        for column in columns:
            pull = pull - inner(pull, column) * column
        left, full = np.sqrt(inner(pull, pull))[:, 0] * concentrations[:, j], concentrations[:, j]
        columns.append(von_mises_fisher(rng, count, unit(pull), left, tuple(columns)))
        if j:
            log_weight += log_mean_exp(n - j, left) - log_mean_exp(n - j, full)
    return np.stack(columns, axis=-1), log_weight


def matrix_langevin(rng: np.random.Generator, count: int, f: Array) -> Array:
    finite = np.isfinite(f).all((-2, -1), keepdims=True)
    modes, concentrations, turn = np.linalg.svd(np.where(finite, f, 0), full_matrices=False)
    draws = _rejection(count, rng, lambda *given: langevin_proposal(rng, *given), modes, concentrations)
    return draws @ np.where(finite, turn, np.nan)
