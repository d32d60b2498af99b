"""`free_energy`: a fit's ELBO and its parts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.progress import Report, progress
from pm_sysinfo.core.roles import inseparable
from pm_sysinfo.inference.density import Density
from pm_sysinfo.inference.variational import as_fit

_BATCH, _LEAST_DRAWS, _MOST_DRAWS, _TARGET_SE = 1000, 4000, 20_000, 0.01


@dataclass(frozen=True)
class FreeEnergy:
    """In nats, −elbo = energy − entropy = complexity + residual.

    Energy and entropy are taken in the unconstrained coordinates; the others are the same in any. With an
    improper prior, elbo, energy and complexity hold an arbitrary constant. If the fit puts mass where the
    model has none, elbo is −inf. Complexity and residual are NaN if multivariate data are imputed.
    """

    elbo: float
    se: float
    energy: float  # −E log p(θ, y)
    entropy: float  # −E log q(θ)
    complexity: float  # KL(q‖prior)
    residual: float  # −E log p(y | θ)
    complexity_se: float
    residual_se: float
    energy_se: float
    entropy_se: float  # 0 if the fit's entropy has a closed form


def free_energy(
    fit: Any, model: pm.Model | None = None, *, random_seed: Any = None, progressbar: bool = True
) -> FreeEnergy:
    """The ELBO of a `psi.fit` or `pm.fit` result and its parts, from fresh draws.

    With no ``model`` given or in context, it is the one that was fitted.
    """
    fit, density = as_fit(fit, model)
    with progress("Estimating the ELBO", progressbar) as report:
        return measure(density, fit.distribution, np.random.default_rng(random_seed), report)[0]


def measure(density: Density, distribution: Any, rng: np.random.Generator, report: Report) -> tuple[FreeEnergy, Array]:
    """The free energy, and log p − log q at the draws. Their mean has little noise when q is close to p.

    ``distribution.draw(count, rng)`` gives points and their log densities. Its ``entropy`` is used if it is a number.
    """
    ratios, likelihoods, surprises = np.empty((3, 0))
    while len(ratios) < _LEAST_DRAWS or (len(ratios) < _MOST_DRAWS and _mean_and_se(ratios)[1] > _TARGET_SE):
        points, log_q = distribution.draw(_BATCH, rng)
        value, likelihood, _ = density.evaluate(points)
        ratios, likelihoods = np.append(ratios, value - log_q), np.append(likelihoods, likelihood)
        surprises = np.append(surprises, -log_q)
        report(f"{len(ratios):,} draws")
    if inseparable(density.model):
        likelihoods[:] = np.nan
    if isinstance(exact := getattr(distribution, "entropy", None), float) and np.isfinite(exact):
        surprises = np.full(len(ratios), exact)
    with np.errstate(invalid="ignore"):
        (elbo, se), (energy, energy_se), (entropy, entropy_se), (complexity, complexity_se), (residual, residual_se) = (
            map(_mean_and_se, (ratios, surprises - ratios, surprises, likelihoods - ratios, -likelihoods))
        )
    errors = complexity_se, residual_se, energy_se, entropy_se
    return FreeEnergy(elbo, se, energy, entropy, complexity, residual, *errors), ratios


def _mean_and_se(values: Array) -> tuple[float, float]:
    with np.errstate(invalid="ignore", over="ignore"):
        return float(values.mean()), float((values - values[0]).std(ddof=1) / np.sqrt(len(values)))
