"""A fit's verdict, why, and what to do next. A fit is advised only after it has been made and measured."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.progress import Report
from pm_sysinfo.inference.correction import MOST_K, MOST_PROPOSALS_A_DRAW
from pm_sysinfo.inference.density import Density
from pm_sysinfo.inference.energy import FreeEnergy, measure
from pm_sysinfo.inference.evidence import Evidence
from pm_sysinfo.inference.optimise import maximise_elbo
from pm_sysinfo.inference.variational import Fit, fit_density

# For one Gaussian parameter, this is a mean 0.45 sd off, or an sd 30% too small.
GOOD_GAP = 0.1
# Another fit must gain this much, and more than its noise, to count.
_WORTH_GAINING = 0.05
# The most parameters for which a fit that nobody asked for is cheap beside NUTS.
MOST_UNASKED = {"meanfield": np.inf, "fullrank": 200, "student": 50}


class Verdict(NamedTuple):
    word: str
    explanation: str
    advice: str


class Symptoms(NamedTuple):
    energy: FreeEnergy
    gap: float
    gap_se: float
    forward: float
    pareto_k: float
    proposals_a_draw: float  # that importance sampling needs: the posterior's mean of p / q
    mean_shift: float


@dataclass
class Trials:
    """What `psi.fit` reaches in each family, from its usual start or from ``medians``. Each is tried once."""

    density: Density
    medians: Array
    rng: np.random.Generator
    found: dict[tuple[str, bool], FreeEnergy | None] = field(default_factory=dict)

    def attempt(self, family: str, report: Report, *, from_medians: bool = False) -> FreeEnergy | None:
        if (key := (family, from_medians)) not in self.found:
            report(f"trying {family}")
            self.found[key] = None
            with suppress(ValueError, np.linalg.LinAlgError):
                fit = fit_density(self.density, family, self.rng, False, self.medians if from_medians else None)
                self.found[key] = measure(self.density, fit.distribution, self.rng, report)[0]
        return self.found[key]


def decide(fit: Fit, seen: Symptoms, log_z: Evidence, trials: Trials, report: Report) -> Verdict:
    gap, gap_se = seen.gap, seen.gap_se
    if not log_z.reliable:
        why = f"It cannot be judged, because MCMC is in doubt. {log_z.reason}"
        return Verdict(
            "unreliable", why, "Mend the MCMC run, with more draws or another parameterisation, and compare again."
        )
    if seen.energy.elbo == -np.inf:
        why = "It puts mass where the model has none, so it loses infinitely much."
        return Verdict("family too small", why, "Use MCMC, or give the bounded variable a prior that has the bound.")
    if gap < -max(4 * gap_se, 1e-3):
        why = "Its ELBO is above the evidence, which cannot be: MCMC has missed part of the posterior."
        return Verdict("unreliable", why, "Run more chains, some of them from this fit's draws, and compare again.")
    loses = f"It loses {gap:.3f} ± {gap_se:.3f} nats" if gap < 1e4 else f"It loses about {gap:.1e} nats"
    if gap <= GOOD_GAP and gap_se <= GOOD_GAP / 2:
        if seen.forward <= 3 * GOOD_GAP:
            return Verdict("good", f"{loses}, so it is close to the posterior.", "Use this fit.")
        why = f"{loses}, but the other direction is {seen.forward:.2f}: it misses a tail or a small mode."
        return Verdict("good", why, "Use this fit for the bulk of the posterior, and MCMC for its tails.")
    if gap > GOOD_GAP:
        is_searched = fit.family not in ("laplace", "custom")
        if is_searched and (better := _same_family(fit, seen, trials, report)):
            return Verdict("not converged", f"{loses}, but the same family can lose {better[0]:.2f}.", better[1])
        # A gap of many nats can have an error to match, but a mean of a positive quantity is never that lucky.
        if gap > 2 * gap_se or gap > 10:
            why = (
                "and optimising further does not help" if is_searched else "and is judged as it stands, a family of one"
            )
            return Verdict("family too small", f"{loses}, {why}.", _beyond_family(fit, seen, trials, report))
    why = f"{loses}, which is too uncertain to judge."
    if log_z.se > seen.energy.se:
        return Verdict("unreliable", why, "Draw more from MCMC, and compare again.")
    return Verdict("unreliable", why, "Use MCMC, as this fit's rare draws of very low density make its ELBO erratic.")


def _lower_gap(other: FreeEnergy | None, seen: Symptoms) -> float | None:
    """The other fit's gap, if that is clearly the smaller."""
    if other is None:
        return None
    gain, noise = other.elbo - seen.energy.elbo, np.hypot(other.se, seen.energy.se)
    # A wild fit's ELBO has a wild error too, but it is plainly far below the other's.
    is_clear = gain > _WORTH_GAINING and (gain > 3 * noise or gain > max(seen.gap / 2, 10 * other.se))
    return max(seen.gap - gain, 0.0) if is_clear else None


def _same_family(fit: Fit, seen: Symptoms, trials: Trials, report: Report) -> tuple[float, str] | None:
    """A smaller gap within the fit's family, and how to get it."""
    call = f"psi.fit(family={fit.family!r})"
    if fit.converged and seen.mean_shift < 0.5:  # It is at an optimum, and in the right place.
        return None
    if (gap := _lower_gap(trials.attempt(fit.family, report), seen)) is not None:
        return (
            gap,
            f"Use {call}." if fit.converged is None else f"Run {call} again, with another seed and the default starts.",
        )
    if (gap := _lower_gap(trials.attempt(fit.family, report, from_medians=True), seen)) is not None:
        return gap, f"Set the model's initial values to the posterior medians, and run {call}."
    if not fit.converged:
        further = maximise_elbo(trials.density.value_and_gradient, fit.distribution, trials.rng, report)  # type: ignore[arg-type]
        if (gap := _lower_gap(measure(trials.density, further.distribution, trials.rng, report)[0], seen)) is not None:
            return gap, "Optimise for longer, from where this fit stopped."
    return None


def _beyond_family(fit: Fit, seen: Symptoms, trials: Trials, report: Report) -> str:
    # The margins allow for the noise in a second run's k and weights.
    correctable = seen.pareto_k < MOST_K - 0.1 and seen.proposals_a_draw < MOST_PROPOSALS_A_DRAW / 5
    wider = {"fullrank": ["student"], "student": []}.get(fit.family, ["fullrank", "student"])
    tried, gaps = [family for family in wider if trials.density.size <= MOST_UNASKED[family]], {}
    for family in tried:
        if family == "student" and correctable:
            break
        if (gap := _lower_gap(trials.attempt(family, report), seen)) is not None:
            if gap <= GOOD_GAP:
                return f"Use psi.fit(family={family!r}), which loses only {gap:.2f} nats."
            gaps[family] = gap
    if correctable:
        return f"Correct its draws with psi.importance_sample, which Pareto k = {seen.pareto_k:.2f} allows."
    if gaps and gaps[best := min(gaps, key=gaps.__getitem__)] < 0.75 * seen.gap:
        return f"Use MCMC, or psi.fit(family={best!r}) if a loss of {gaps[best]:.2f} nats will do."
    if tried:
        return f"Use MCMC or reparameterise the model, as a {' or '.join(tried)} fit gains little."
    return "Use MCMC or reparameterise the model" + ("; wider families were not tried at this size." if wider else ".")
