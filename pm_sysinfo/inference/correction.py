"""`importance_sample`: a fit's draws, reweighted towards the posterior."""

import warnings
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from scipy.special import softmax

from pm_sysinfo.core.checks import check_count
from pm_sysinfo.core.progress import progress
from pm_sysinfo.core.weights import pareto_smooth
from pm_sysinfo.inference.variational import as_fit, as_posterior

MOST_K, MOST_PROPOSALS_A_DRAW = 0.7, 100
_LEAST_PROPOSALS, _LEAST_EFFECTIVE, _MOST_NUMBERS = 4000, 100, 2**26


def importance_sample(
    fit: Any, model: pm.Model | None = None, *, draws: int = 1000, random_seed: Any = None, progressbar: bool = True
) -> xr.DataTree:
    """Draws of any fit, resampled with Pareto-smoothed weights p / q, as one chain.

    Proposals are added until they are worth ``draws`` independent ones. The posterior group's attrs give their
    ``pareto_k`` and ``effective_draws``. Raises `ValueError` if k is above 0.7. No weight can restore a mode that
    the fit has missed, and k does not show one.
    """
    check_count(draws, "draws", 1)
    (fit, density), rng = as_fit(fit, model), np.random.default_rng(random_seed)
    most = max(_LEAST_PROPOSALS, min(MOST_PROPOSALS_A_DRAW * max(draws, 1000), _MOST_NUMBERS // density.size))
    points, ratios = np.empty((0, density.size)), np.empty(0)
    with progress("Weighting draws", progressbar) as report:
        while True:
            more, log_q = fit.distribution.draw(min(max(_LEAST_PROPOSALS, len(ratios)), most - len(ratios)), rng)
            points, ratios = np.vstack([points, more]), np.append(ratios, density.value(more) - log_q)
            smoothed, k = pareto_smooth(ratios)
            effective = 0.0 if np.isnan(k) else float(1 / ((weights := softmax(smoothed)) @ weights))
            report(f"{len(ratios):,} proposals")
            # k is noisy, so one just above the limit gets more draws.
            if len(ratios) >= most or not k < 1 or (k <= MOST_K and effective >= max(draws, _LEAST_EFFECTIVE)):
                break
    worth = f"{len(ratios):,} proposals are worth {effective:,.0f} draws"
    if not k <= MOST_K or effective < _LEAST_EFFECTIVE:
        raise ValueError(
            f"Importance weights cannot correct this fit: Pareto k is {k:.2f} (the limit is {MOST_K}), and {worth}. "
            "Use a wider family, such as 'student', or MCMC."
        )
    if effective < draws:
        warnings.warn(f"The {worth}, so the {draws:,} returned hold many repeats.", stacklevel=2)
    # Systematic resampling adds the least noise.
    chosen = np.searchsorted(weights.cumsum()[:-1], (rng.random() + np.arange(draws)) / draws)
    idata = as_posterior(density, points[rng.permutation(chosen)])
    idata["posterior"].attrs |= {"pareto_k": k, "effective_draws": effective}
    return idata
