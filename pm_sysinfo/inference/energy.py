"""`free_energy`: a fit's ELBO and its parts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.progress import Report, progress
from pm_sysinfo.inference.density import Density
from pm_sysinfo.inference.gaussian import Gaussian
from pm_sysinfo.inference.variational import as_fit

_BATCH, _LEAST_DRAWS, _MOST_DRAWS, _TARGET_SE = 1000, 4000, 20_000, 0.01


@dataclass(frozen=True)
class FreeEnergy:
    """In nats, −elbo = energy − entropy = complexity + residual.

    Energy and entropy are taken in the unconstrained coordinates; the others are the same in any. With an
    improper prior, elbo, energy and complexity hold an arbitrary constant. If the fit puts mass where the
    model has none, elbo is −inf.
    """

    elbo: float
    se: float  # of elbo and energy
    energy: float  # −E log p(θ, y)
    entropy: float  # −E log q(θ), exactly
    complexity: float  # KL(q‖prior)
    residual: float  # −E log p(y | θ)
    complexity_se: float
    residual_se: float


def free_energy(
    fit: Any, model: pm.Model | None = None, *, random_seed: Any = None, progressbar: bool = True
) -> FreeEnergy:
    """The ELBO of a `psi.fit` or `pm.fit` result and its parts, from fresh draws.

    With no ``model`` given or in context, it is the one that was fitted.
    """
    if model is None and pm.Model.get_context(error_if_none=False) is None:
        model = getattr(fit, "model", None)
    fit, density = as_fit(fit, model)
    with progress("Estimating the ELBO", progressbar) as report:
        return measure(density, fit.gaussian, np.random.default_rng(random_seed), report)[0]


def measure(density: Density, gaussian: Gaussian, rng: np.random.Generator, report: Report) -> tuple[FreeEnergy, Array]:
    """The free energy, and log p − log q at the draws. Their mean has little noise when q is close to p."""
    ratios, likelihoods = np.empty(0), np.empty(0)
    while len(ratios) < _LEAST_DRAWS or (len(ratios) < _MOST_DRAWS and _mean_and_se(ratios)[1] > _TARGET_SE):
        points, log_q = gaussian.draw(_BATCH, rng)
        value, likelihood, _ = density.evaluate(points)
        ratios, likelihoods = np.append(ratios, value - log_q), np.append(likelihoods, likelihood)
        report(f"{len(ratios):,} draws")
    with np.errstate(invalid="ignore"):
        (elbo, se), (residual, residual_se), (complexity, complexity_se) = map(
            _mean_and_se, (ratios, -likelihoods, likelihoods - ratios)
        )
    entropy = gaussian.entropy
    return FreeEnergy(elbo, se, entropy - elbo, entropy, complexity, residual, complexity_se, residual_se), ratios


def _mean_and_se(values: Array) -> tuple[float, float]:
    with np.errstate(invalid="ignore", over="ignore"):
        return float(values.mean()), float(values.std(ddof=1) / np.sqrt(len(values)))
