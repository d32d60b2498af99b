"""Did the second drug give more sleep than the first, and how far does the answer rest on the prior's width?"""

from pathlib import Path

import numpy as np
import pymc as pm
from matplotlib import pyplot
from scipy import stats
from scipy.special import logsumexp

import pm_sysinfo as psi
from case_studies.common import QUIET, Conclusion, command
from models import sleep

WIDTHS = (0.2, 0.707, 5, 100)


def exact_log_bayes_factors(differences: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Against no effect, on a grid over the effect and sigma."""
    effect, sigma = np.arange(-300, 600) * 0.01, np.linspace(0.2, 12, 300)[:, None]
    logs = stats.norm.logpdf(differences[:, None, None], effect * sigma, sigma).sum(0)
    given_effect = logsumexp(logs + stats.halfnorm.logpdf(sigma, scale=2), axis=0)
    priors = stats.cauchy.logpdf(effect, scale=widths[:, None])
    return logsumexp(given_effect + priors, axis=1, b=0.01) - given_effect[effect == 0]


def run(out: Path) -> Conclusion:
    differences = sleep.extra_hours()
    models = {f"width {width:g}": sleep.build(width=width) for width in WIDTHS} | {"no effect": sleep.build(width=0)}
    runs = {label: (pm.sample(model=model, chains=4, quiet=True, **QUIET), model) for label, model in models.items()}
    comparison = psi.compare_evidence(runs, **QUIET)
    print(comparison)
    *labels, null = models
    table = comparison.table
    # The table's factors are against the best model; these are against no effect.
    found = (table.log_evidence[labels] - table.log_evidence[null]).to_numpy()
    errors = np.hypot(table.se[labels], table.se[null]).to_numpy()
    exact = exact_log_bayes_factors(differences, np.array(WIDTHS))

    widths = np.geomspace(0.05, 300, 1000)
    curve = exact_log_bayes_factors(differences, widths)
    figure, axes = pyplot.subplots(figsize=(6, 3.7), layout="constrained")
    axes.loglog(widths, np.exp(curve), color="0.5", label="quadrature")
    axes.errorbar(WIDTHS, np.exp(found), 2 * errors * np.exp(found), fmt="o", label="compare_evidence")
    axes.axhline(1, color="k", linewidth=0.6)
    axes.set(xlabel="width of the Cauchy prior on mean / sigma", ylabel="Bayes factor for an effect")
    axes.legend()
    figure.savefig(out / "widths.png", dpi=150)

    narrow, usual, wide, vague = np.exp(found)
    effects = [float(runs[label][0].posterior["effect"].mean()) for label in labels[2:]]
    return Conclusion(
        f"With a prior of width 0.707 the data favour an effect by {usual:.0f} to 1. Widths of 0.2 and 5 give "
        f"{narrow:.1f} and {wide:.1f} to 1, and a width of 100 favours no effect by {1 / vague:.1f} to 1, though "
        f"from 5 to 100 the estimated effect hardly moves ({effects[0]:.2f} to {effects[1]:.2f} sigma). "
        f"The answer turns at a width of about {widths[curve > 0].max():.0f}: a vague prior is not a neutral one. "
        f"Each log Bayes factor is within {np.abs(found - exact).max():.3f} of quadrature.",
        table.reliable.all()
        and (np.abs(found - exact) < 4 * errors).all()
        and errors.max() < 0.05
        and usual > 10 > 1 > vague
        and abs(effects[0] - effects[1]) < 0.1,
    )


if __name__ == "__main__":
    command("sleep", run)
