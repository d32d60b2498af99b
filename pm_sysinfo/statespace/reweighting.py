"""`particle_check`: how far an approximate likelihood is from the true one, over a posterior fitted with it.

A particle filter's estimate of the likelihood is unbiased. So its ratio to the approximation is an importance
weight that turns draws of the approximate posterior into draws of the true one, however noisy the filter is.
Two independent runs at each draw tell that noise from the approximation's own error.
"""

from dataclasses import dataclass, field, replace
from functools import singledispatch
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from arviz_stats.base import array_stats
from scipy.special import logsumexp, softmax

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.checks import check_count
from pm_sysinfo.core.draws import posterior_of
from pm_sysinfo.core.weights import LEAST_WEIGHTS, pareto_smooth
from pm_sysinfo.statespace.fitted import Fitted

MOST_PARTICLES = 10**6
# The pilot starts at the first, and goes no further than the second unasked.
_FEWEST, _MOST_CHOSEN, _PILOT_DRAWS = 16, 2048, 24
# In sds of the log weights. The first costs 6% of the effective draws, and the last nearly two thirds.
_WANTED_NOISE, _SMALL_ERROR, _MOST_NOISE = 0.25, 0.2, 1.0
_MOST_K, _LEAST_SHARE, _ENOUGH_DRAWS = 0.7, 0.1, 400


@singledispatch
def particle_estimates(
    op: Any, fitted: Fitted, particles: int, runs: int, rng: np.random.Generator
) -> dict[str, Array]:
    """Log likelihoods at each draw: "approximate", and "estimates" with a last axis of independent runs.

    They are as `Fitted.map` gives them, with any axes of independent series after that of the draws.
    The exponential of an estimate must be unbiased.
    """
    raise TypeError(f"particle_check is for approximate likelihoods, but that of {fitted.name!r} is exact.")


@dataclass(frozen=True)
class ParticleCheck:
    """An approximate likelihood against the true one. Logs are in nats.

    Attributes
    ----------
    verdict
        One sentence, which starts with "Good", "Reweight", "Poor", "Too noisy" or "Too few draws".
    log_weights : (chain, draw)
        The particle estimate of the log likelihood, less the approximation.
    pareto_k, effective_size
        Of the weights. The size counts the draws as independent.
    error, noise
        The sd of the log weights that is due to the approximation, and the sd that is due to the particles.
        To first order, no posterior mean is off by more than ``error`` posterior sds.
    evidence_correction, evidence_se
        What to add to the model's log evidence. The standard error is NaN unless the weights are reliable.
    idata
        The draws resampled by their weights, or None unless those are reliable.
    """

    verdict: str
    log_weights: xr.DataArray = field(repr=False)
    pareto_k: float
    effective_size: float
    error: float
    noise: float
    particles: int
    evidence_correction: float
    evidence_se: float
    idata: xr.DataTree | None = field(repr=False)

    def __str__(self) -> str:
        figures = f"Pareto k {self.pareto_k:.2f}, {self.effective_size:.0f} effective draws of {self.log_weights.size}"
        evidence = f" Add {self.evidence_correction:.3f} ± {self.evidence_se:.3f} to the log evidence."
        return f"{self.verdict}\n{figures}.{'' if self.idata is None else evidence}"


def particle_check(
    idata: Any,
    name: str,
    model: pm.Model | None = None,
    *,
    particles: int | None = None,
    draws: int | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> ParticleCheck:
    """Check the approximate likelihood of the variable ``name`` at every posterior draw, and reweight the draws.

    The filter runs twice a draw with ``particles`` each. By default a pilot chooses enough, up to 2048, to keep
    its noise near 0.25. No check on draws can see a region that the approximate posterior never visits.
    The other arguments are as for `smooth`.
    """
    if particles is not None:
        check_count(particles, "particles", 2, MOST_PARTICLES)
    rng = np.random.default_rng(random_seed)
    fitted = Fitted.of(idata, name, model, draws, rng, progressbar)
    particles = particles or _enough_particles(fitted, rng)
    check = judge(fitted.posterior, _log_ratios(fitted, particles, rng), particles, rng)
    if check.idata is not None and isinstance(idata, xr.DataTree):
        for group in sorted({"observed_data", "constant_data", "prior", "prior_predictive"} & set(idata.children)):
            check.idata[group] = idata[group].to_dataset()
    return check


def _log_ratios(fitted: Fitted, particles: int, rng: np.random.Generator) -> Array:
    """Estimate over approximation, shaped (draw, series, run)."""
    found = particle_estimates(fitted.op, fitted, particles, 2, rng)
    if not np.isfinite(approximate := found["approximate"]).all():
        raise ValueError(f"Some draws give {fitted.name!r} no density. Are they from this model's posterior?")
    return (found["estimates"] - approximate[..., None]).reshape(len(approximate), -1, 2)


def _noise(ratios: Array) -> float:
    if not np.isfinite(ratios).all():
        return np.inf
    return float(np.sqrt((np.diff(ratios) ** 2).sum((-2, -1)).mean()) / 2)


def _enough_particles(fitted: Fitted, rng: np.random.Generator) -> int:
    few, particles = replace(fitted, posterior=posterior_of(fitted.posterior, _PILOT_DRAWS), progressbar=False), _FEWEST
    while particles < _MOST_CHOSEN and (noise := _noise(_log_ratios(few, particles, rng))) > _WANTED_NOISE:
        particles = min(int(particles * np.clip((noise / _WANTED_NOISE) ** 2, 1.5, 8)), _MOST_CHOSEN)
    return particles


def _weigh(log_weights: Array) -> tuple[Array, float, float, bool]:
    """The smoothed weights, their Pareto k and effective size, and whether they can be relied on."""
    count, (smoothed, k) = len(log_weights), pareto_smooth(log_weights)
    if not np.isfinite(smoothed).any():
        return np.zeros(count), k, 0.0, False
    weights = softmax(smoothed)
    size = float(1 / (weights**2).sum())
    # k is blind to scale, and can be large for weights that hardly differ.
    light = k <= min(1 - 1 / np.log10(max(count, 10)), _MOST_K) or softmax(log_weights).max() < 2 / count
    return weights, k, size, bool(light and count >= LEAST_WEIGHTS and size >= min(_LEAST_SHARE * count, _ENOUGH_DRAWS))


def judge(posterior: xr.Dataset, ratios: Array, particles: int, rng: np.random.Generator) -> ParticleCheck:
    """The check, from the logs of two estimates over the approximation for each draw and series."""
    log_weights, runs, noise = logsumexp(ratios, -1, b=0.5).sum(-1), ratios.sum(-2), _noise(ratios)
    count, (weights, k, size, reliable) = len(log_weights), _weigh(log_weights)
    correction, se, resampled = float(logsumexp(log_weights, b=1 / count)), np.nan, None
    # The runs' noises are independent, so what they have in common is the approximation's error.
    finite = runs[np.isfinite(runs).all(-1)]
    error = float(np.sqrt(max(np.cov(finite.T)[0, 1], 0))) if len(finite) > 1 else np.nan
    coords = {dim: posterior[dim].to_numpy() for dim in ("chain", "draw")}
    labelled = xr.DataArray(log_weights.reshape(len(coords["chain"]), -1), coords, name="log_weight")

    if reliable and noise <= _MOST_NOISE:
        relative = np.exp(labelled.to_numpy() - correction)
        se = float(array_stats.mcse(relative, chain_axis=0, draw_axis=1, method="mean")) if np.ptp(relative) else 0.0
        resampled = xr.DataTree.from_dict({"posterior": _resample(posterior, weights, rng)})
        # The noise could hide an error of two standard errors of the runs' covariance.
        most = max(np.sqrt(error**2 + 4 * noise * np.hypot(noise, error) / np.sqrt(count)), 0.01)
        moves = f"the approximation moves posterior means by at most about {most:.2f} sd"
        verdict = f"Good: {moves}." if most < _SMALL_ERROR else f"Reweight: {moves}, which the draws in .idata correct."
    elif count < LEAST_WEIGHTS:
        verdict = f"Too few draws to judge: there are {count}, and the check needs {LEAST_WEIGHTS}."
    elif error > noise and not _weigh(runs.min(-1))[-1]:  # The lesser run has none of the filter's lucky outliers.
        verdict = f"Poor: the approximation's error varies by {error:.2f} nats, beyond repair, so sample the states."
    else:
        fault = f"an sd of {noise:.2f} nats" + ("" if noise > _MOST_NOISE else " and large outliers")
        verdict = f"Too noisy to judge: with {particles} particles the filter itself has {fault}, so use more."
    return ParticleCheck(verdict, labelled, k, size, error, noise, particles, correction, se, resampled)


def _resample(posterior: xr.Dataset, weights: Array, rng: np.random.Generator) -> xr.Dataset:
    """Systematic resampling keeps the draws in order, so that ArviZ sees the repeats as autocorrelation."""
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    ends = np.cumsum(weights)
    picks = np.searchsorted(ends / ends[-1], (np.arange(len(ends)) + rng.random()) / len(ends), side="right")
    places = np.unravel_index(np.minimum(picks, len(ends) - 1).reshape(shape), shape)
    chain, draw = (xr.Variable(("chain", "draw"), place) for place in places)
    labels = {dim: posterior[dim].to_numpy() for dim in ("chain", "draw")}
    picked = posterior.as_numpy().drop_vars(labels, errors="ignore").isel(chain=chain, draw=draw, missing_dims="ignore")
    return picked.assign_coords(labels)
