"""One variational fit against the MCMC draws: what it loses, and why."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.progress import Report
from pm_sysinfo.core.weights import pareto_smooth
from pm_sysinfo.inference.advice import Symptoms, Trials, decide
from pm_sysinfo.inference.density import Density
from pm_sysinfo.inference.energy import FreeEnergy
from pm_sysinfo.inference.evidence import Draws, Evidence
from pm_sysinfo.inference.gaps import split_gap
from pm_sysinfo.inference.marginals import Entries, discrepancies
from pm_sysinfo.inference.variational import Fit

_SHOWN_DRAWS = 4000


class Row(NamedTuple):
    """A row of `Comparison.table`."""

    elbo: float = np.nan
    elbo_se: float = np.nan
    kl_gap: float = np.nan
    kl_gap_se: float = np.nan
    kl_forward: float = np.nan
    kl_forward_se: float = np.nan
    pareto_k: float = np.nan
    mean_shift: float = np.nan
    sd_ratio: float = np.nan
    seconds: float = np.nan
    verdict: str = "unreliable"


class Judgement(NamedTuple):
    row: Row
    explanation: str
    advice: str
    draws: Array | None = None  # as (draw, entries)
    gaps: pd.DataFrame | None = None


@dataclass(frozen=True)
class Reference:
    """What MCMC says about the posterior, in one fit's coordinates."""

    density: Density
    draws: Draws
    entries: Entries
    normaliser: Evidence
    trials: Trials


def judge(
    fit: Fit, measured: tuple[FreeEnergy, Array], reference: Reference, rng: np.random.Generator, report: Report
) -> Judgement:
    """``measured`` is what `measure` gave for the fit."""
    (energy, ratios), density, log_z = measured, reference.density, reference.normaliser
    gap, gap_se = log_z.value - energy.elbo, float(np.hypot(log_z.se, energy.se))

    points, posterior = fit.distribution.draw(_SHOWN_DRAWS, rng)[0], reference.draws.points.reshape(-1, density.size)
    draws = reference.entries({name: x[None] for name, x in density.free_values(points).items()})[0]
    shifts, sd_ratios = discrepancies(draws, reference.entries.mcmc)
    with np.errstate(all="ignore"):
        values = reference.draws.values
        log_weights = values - fit.distribution.log_density(posterior).reshape(values.shape) - log_z.value
        forward, forward_se = float(log_weights.mean()), float(np.hypot(_error_of_mean(log_weights), log_z.se))
        sd_ratio, k = sd_ratios[np.abs(np.log(sd_ratios)).argmax()], pareto_smooth(ratios)[1]
        seen = Symptoms(energy, gap, gap_se, forward, k, np.exp(log_weights).mean(), shifts.max())

    verdict, explanation, advice = decide(fit, seen, log_z, reference.trials, report)
    if inexact := [term.name for term, role in density.roles.items() if not role.exact]:
        explanation += (
            f" The density of {inexact} is an approximation, and MCMC shares its error, which is not counted."
        )
    owners = [name for name, (_, shape) in zip(density.shapes, density.blocks, strict=True) for _ in range(prod(shape))]
    gaps = split_gap(points, posterior, owners, gap, gap_se) if np.isfinite(gap) else None
    row = Row(energy.elbo, energy.se, gap, gap_se, forward, forward_se, k, shifts.max(), sd_ratio, fit.seconds, verdict)
    return Judgement(row, explanation, advice, draws, gaps)


def _error_of_mean(chains: Array) -> float:
    spread = chains.std()
    return spread * float(array_stats.mcse((chains - chains.mean()) / spread, method="mean")) if spread > 0 else spread
