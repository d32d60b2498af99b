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
_MOST_K, _LEAST_SHARE = 0.7, 0.1


@singledispatch
def particle_estimates(
    op: Any, fitted: Fitted, particles: int, runs: int, rng: np.random.Generator
) -> dict[str, Array]:
    """Log likelihoods at each draw: "approximate", and "estimates" with a last axis of independent runs.

    They are as `Fitted.map` gives them, with any axes of independent series after that of the draws.
    The exponential of an estimate must be unbiased.
    """
    raise TypeError(
        f"particle_check is for approximate likelihoods, but that of {fitted.name!r} is exact: there is nothing to check."
    )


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


def judge(posterior: xr.Dataset, ratios: Array, particles: int, rng: np.random.Generator) -> ParticleCheck:
    """The check, from the logs of two estimates over the approximation for each draw and series."""
    log_weights, noise = logsumexp(ratios, -1, b=0.5).sum(-1).reshape(posterior.sizes["chain"], -1), _noise(ratios)
    count, correction = log_weights.size, float(logsumexp(log_weights) - np.log(log_weights.size))
    smoothed, k = pareto_smooth(log_weights.ravel())
    weights = softmax(smoothed) if np.isfinite(correction) else np.full(count, np.nan)
    size, error = float(np.nan_to_num(1 / (weights**2).sum())), np.nan
    # The runs' noises are independent, so what they have in common is the approximation's error.
    runs = ratios.sum(-2)
    if len(runs := runs[np.isfinite(runs).all(-1)]) > 1:
        error = float(np.sqrt(max(np.cov(runs.T)[0, 1], 0)))

    reliable = k <= min(1 - 1 / np.log10(max(count, 10)), _MOST_K) and size >= min(_LEAST_SHARE * count, 400)
    se, resampled = np.nan, None
    if reliable and noise <= _MOST_NOISE:
        relative = np.exp(log_weights - correction)
        se = float(array_stats.mcse(relative, chain_axis=0, draw_axis=1, method="mean")) if np.ptp(relative) else 0.0
        resampled = xr.DataTree.from_dict({"posterior": _resample(posterior, weights, rng)})
    coords = {dim: posterior[dim].to_numpy() for dim in ("chain", "draw")}
    labelled = xr.DataArray(log_weights, coords, name="log_weight")
    verdict = _verdict(count, reliable, error, noise, particles)
    return ParticleCheck(verdict, labelled, k, size, error, noise, particles, correction, se, resampled)


def _verdict(count: int, reliable: bool, error: float, noise: float, particles: int) -> str:
    if count < LEAST_WEIGHTS:
        return f"Too few draws to judge: there are {count}, and the check needs {LEAST_WEIGHTS}."
    # The error's estimate is itself noisy, so it is blamed only if it stands out.
    if (noise > _MOST_NOISE or not reliable) and not error > noise:
        return f"Too noisy to judge: with {particles} particles the filter's own sd is {noise:.2f} nats, so use more."
    if error < _SMALL_ERROR and reliable:
        return f"Good: the approximation moves posterior means by at most about {max(error, 0.01):.2f} sd."
    varies = f"the approximation's error varies by {error:.2f} nats over the draws"
    if reliable and noise <= _MOST_NOISE:
        return f"Reweight: {varies}, which the resampled draws in .idata correct."
    return f"Poor: {varies}, too unevenly for weights to correct, so sample the states themselves."


def _resample(posterior: xr.Dataset, weights: Array, rng: np.random.Generator) -> xr.Dataset:
    """Systematic resampling keeps the draws in order, so that ArviZ sees the repeats as autocorrelation."""
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    ends = np.cumsum(weights)
    picks = np.searchsorted(ends / ends[-1], (np.arange(len(ends)) + rng.random()) / len(ends), side="right")
    places = np.unravel_index(np.minimum(picks, len(ends) - 1).reshape(shape), shape)
    chain, draw = (xr.Variable(("chain", "draw"), place) for place in places)
    labels = {dim: posterior[dim].to_numpy() for dim in ("chain", "draw")}
    return posterior.drop_vars(labels, errors="ignore").isel(chain=chain, draw=draw).assign_coords(labels)
