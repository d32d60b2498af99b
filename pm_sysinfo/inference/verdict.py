"""One variational fit against the MCMC draws: what it loses, and why."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.progress import Report
from pm_sysinfo.core.weights import pareto_smooth
from pm_sysinfo.inference.density import Density
from pm_sysinfo.inference.energy import FreeEnergy, measure
from pm_sysinfo.inference.evidence import Draws, Evidence
from pm_sysinfo.inference.gaussian import Gaussian, match_moments, match_variances
from pm_sysinfo.inference.marginals import Entries, discrepancies
from pm_sysinfo.inference.optimise import maximise_elbo
from pm_sysinfo.inference.variational import Fit

# For one Gaussian parameter, this is a mean 0.45 sd off, or an sd 30% too small.
GOOD_GAP = 0.1
# Further optimisation must gain this much, and more than its noise, to count.
_WORTH_GAINING = 0.05
_SHOWN_DRAWS = 4000


class Row(NamedTuple):
    """A row of `Comparison.table`."""

    elbo: float = np.nan
    elbo_se: float = np.nan
    kl_gap: float = np.nan
    kl_gap_se: float = np.nan
    kl_forward: float = np.nan
    pareto_k: float = np.nan
    mean_shift: float = np.nan
    sd_ratio: float = np.nan
    seconds: float = np.nan
    verdict: str = "unreliable"


class Judgement(NamedTuple):
    row: Row
    explanation: str
    draws: Array | None = None  # as (draw, entries)


@dataclass(frozen=True)
class Reference:
    """What MCMC says about the posterior, in one fit's coordinates."""

    density: Density
    draws: Draws
    entries: Entries
    normaliser: Evidence


def judge(fit: Fit, reference: Reference, rng: np.random.Generator, report: Report) -> Judgement:
    density, log_z = reference.density, reference.normaliser
    energy, ratios = measure(density, fit.gaussian, rng, report)
    gap, gap_se = log_z.value - energy.elbo, float(np.hypot(log_z.se, energy.se))

    values = density.constrain(fit.gaussian.draw(_SHOWN_DRAWS, rng)[0])
    draws = reference.entries({name: x[None] for name, x in values.items()})[0]
    shifts, sd_ratios = discrepancies(draws, reference.entries.mcmc)
    with np.errstate(all="ignore"):
        log_q = fit.gaussian.log_density(reference.draws.points.reshape(-1, density.size))
        forward = float((reference.draws.values.ravel() - log_q).mean() - log_z.value)
        sd_ratio = sd_ratios[np.abs(np.log(sd_ratios)).argmax()]

    verdict, explanation = _verdict(fit, energy, gap, gap_se, reference, rng, report)
    row = Row(
        energy.elbo,
        energy.se,
        gap,
        gap_se,
        forward,
        pareto_smooth(ratios)[1],
        shifts.max(),
        sd_ratio,
        fit.seconds,
        verdict,
    )
    return Judgement(row, explanation, draws)


def _verdict(
    fit: Fit,
    energy: FreeEnergy,
    gap: float,
    gap_se: float,
    reference: Reference,
    rng: np.random.Generator,
    report: Report,
) -> tuple[str, str]:
    if not reference.normaliser.reliable:
        return "unreliable", f"It cannot be judged, because MCMC is in doubt. {reference.normaliser.reason}"
    if energy.elbo == -np.inf:
        return "family too small", (
            "It puts mass where the model has none, as every Gaussian does, so it loses infinitely much. "
            "Use MCMC, or give the bounded variable a prior that has the bound."
        )
    loses = f"It loses {gap:.3f} ± {gap_se:.3f} nats" if gap < 1e4 else f"It loses about {gap:.1e} nats"
    if gap < -max(4 * gap_se, 1e-3):
        return (
            "unreliable",
            "Its ELBO is above the evidence, which cannot be: MCMC has missed part of the posterior.",
        )
    if gap <= GOOD_GAP and gap_se <= GOOD_GAP / 2:
        return "good", f"{loses}, so it is close to the posterior."
    if gap > GOOD_GAP:
        for start in _restarts(fit, reference):
            best, converged = maximise_elbo(reference.density.value_and_gradient, start, rng, report)
            better = measure(reference.density, best, rng, report)[0]
            gain, noise = better.elbo - energy.elbo, np.hypot(better.se, energy.se)
            # A wild fit's ELBO has a wild error too, but it is plainly far below the restart's.
            if gain > _WORTH_GAINING and (gain > 3 * noise or gain > max(gap / 2, 10 * better.se)):
                return "not converged", (
                    f"{loses}, but the same family can lose as little as {max(gap - gain, 0):.2f}. "
                    + (
                        "It stopped at a poor optimum: try other initial values."
                        if fit.converged is not None
                        else "Run it for longer, or use psi.fit."
                    )
                )
        if gap > 2 * gap_se and (converged or fit.converged or gap > 10 * abs(gain)):
            remedy = "Try family='fullrank'," if fit.gaussian.is_diagonal else "Reparameterise the model,"
            return "family too small", f"{loses}, and optimising further does not help. {remedy} or use MCMC."
    return "unreliable", f"{loses}, which is too uncertain to judge. Draw more from MCMC."


def _restarts(fit: Fit, reference: Reference) -> list[Gaussian]:
    """Where a better member of the fit's family may lie: on from the fit, or at the posterior's moments."""
    points = reference.draws.points.reshape(-1, reference.density.size)
    if fit.gaussian.is_diagonal:
        moments = match_variances(points)
    else:
        moments = match_moments(points) if len(points) > 4 * points.shape[1] else match_variances(points).dense()
    return [moments] if fit.converged else [moments, fit.gaussian]
