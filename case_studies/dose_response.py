"""A default `pm.fit()` of a dose-response curve finishes without complaint. How far is it from the posterior?"""

from pathlib import Path

import numpy as np
import pymc as pm
from matplotlib import pyplot
from scipy import stats
from scipy.special import expit, logsumexp

import pm_sysinfo as psi
from case_studies.common import QUIET, Conclusion, command
from models import dose_response


def exact_log_evidence(dose: np.ndarray, response: np.ndarray) -> float:
    """The two plateaus integrate out as normals, which leaves a grid over the logs of ec50, hill and sigma."""
    grids = np.linspace(0.5, 3.5, 120), np.linspace(-0.7, 0.5, 80), np.linspace(-5.5, -2, 50)
    log_ec50, log_hill, log_sigma = np.ix_(*grids)
    share = expit(np.exp(log_hill[..., None]) * (np.log(dose) - log_ec50[..., None]))
    directions, lengths, _ = np.linalg.svd(2 * np.stack([1 - share, share], -1), full_matrices=False)
    along, noise = response @ directions, np.exp(2 * log_sigma)
    across = response @ response - (along**2).sum(-1)
    logs = stats.norm.logpdf(along, 0, np.sqrt(lengths**2 + noise[..., None])).sum(-1)
    logs -= (across / noise + (len(dose) - 2) * np.log(2 * np.pi * noise)) / 2
    logs += stats.norm.logpdf(log_ec50, np.log(dose).mean(), 2) + stats.norm.logpdf(log_hill)
    logs += stats.halfnorm.logpdf(np.exp(log_sigma), scale=0.5) + log_sigma
    return logsumexp(logs) + sum(np.log(grid[1] - grid[0]) for grid in grids)


def run(out: Path) -> Conclusion:
    dose, response = dose_response.dnase()
    with dose_response.build():
        fits = {"pm.fit()": pm.fit(**QUIET), "psi.fit()": psi.fit(**QUIET)}
        fits["best mean-field"] = psi.fit(family="meanfield", **QUIET)
        report = psi.compare_inference(fits=fits, idata=pm.sample(chains=4, target_accept=0.9, **QUIET), **QUIET)
    print(report)
    report.to_html(out / "report.html", title="DNase: a four-parameter logistic")

    results = {"NUTS": report.idata} | {label: fits[label].sample(4000, random_seed=1) for label in list(fits)[:2]}
    figure, panels = pyplot.subplots(1, 3, figsize=(10, 3.3), sharey=True, layout="constrained")
    doses, intervals = np.geomspace(dose.min(), dose.max(), 100), {}
    for axes, (label, idata) in zip(panels, results.items(), strict=True):
        bottom, top, ec50, hill = (
            idata.posterior[x].to_numpy().reshape(-1, 1) for x in ("bottom", "top", "ec50", "hill")
        )
        curves = bottom + (top - bottom) * expit(hill * np.log(doses / ec50))
        axes.fill_between(doses, *np.quantile(curves, [0.05, 0.95], axis=0), alpha=0.5)
        axes.plot(dose, response, "k.")
        axes.set(xscale="log", xlabel="concentration", title=label)
        intervals[label] = "{:.1f} to {:.1f}".format(*np.quantile(ec50, [0.05, 0.95]))
    panels[0].set_ylabel("optical density, with its 90% band")
    figure.savefig(out / "curves.png", dpi=150)

    evidence, exact = report.log_evidence, exact_log_evidence(dose, response)
    default, ours, meanfield = report.table.kl_gap
    return Conclusion(
        f"The default pm.fit() loses {default:.1f} nats, where its family need lose only {meanfield:.1f}; "
        f"psi.fit() loses {ours:.2f}. The 90% interval of the EC50 is {intervals['NUTS']} by NUTS, "
        f"{intervals['psi.fit()']} by psi.fit() and {intervals['pm.fit()']} by pm.fit(). The log evidence is "
        f"{evidence.value:.3f} ± {evidence.se:.3f}, and quadrature gives {exact:.3f}.",
        evidence.reliable
        and abs(evidence.value - exact) < 4 * evidence.se < 0.2
        and report.table.verdict["pm.fit()"] == "not converged"
        and default > 10 > meanfield > 1 > ours > 0,
    )


if __name__ == "__main__":
    command("dose_response", run)
