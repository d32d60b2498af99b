"""One model in two sets of coordinates has one evidence. What does the choice cost NUTS and a variational fit?"""

from pathlib import Path

import numpy as np
import pymc as pm
from scipy import integrate, stats

import pm_sysinfo as psi
from case_studies.common import QUIET, Conclusion, command
from models import eight_schools

NECK = 0.5


def exact_mass(below: float = np.inf) -> float:
    """p(data, tau < below). Given tau the effects are jointly normal, so one integral is left."""

    def joint(tau: float) -> float:
        cov = np.diag(eight_schools.ERRORS**2 + tau**2) + 5.0**2
        return stats.multivariate_normal.pdf(eight_schools.EFFECTS, cov=cov) * stats.halfcauchy.pdf(tau, scale=5)

    return integrate.quad(joint, 0, below, epsabs=0)[0]


def run(out: Path) -> Conclusion:
    reports = []
    for name in ("centred", "non-centred"):
        with eight_schools.build(centred=name == "centred"):
            report = psi.compare_inference(idata=pm.sample(chains=4, target_accept=0.9, **QUIET), **QUIET)
        print(f"\n{name}\n{report}")
        report.to_html(out / f"{name}.html", title=f"Eight schools, {name}")
        reports.append(report)

    exact, neck = np.log(exact_mass()), exact_mass(NECK) / exact_mass()
    centred, plain = (report.log_evidence for report in reports)
    centred_neck, plain_neck = (float((report.idata.posterior["tau"] < NECK).mean()) for report in reports)
    warning = " ".join([centred.reason, *centred.caveats]).strip()
    # Measured from the exact evidence, a gap needs no MCMC.
    centred_gap, plain_gap = (exact - report.table.elbo["fullrank"] for report in reports)
    return Conclusion(
        f"The log evidence is {exact:.3f} by quadrature, {plain.value:.3f} ± {plain.se:.3f} from non-centred draws, "
        f"and {centred.value:.3f} ± {centred.se:.3f} from centred ones, which come with a warning: {warning} "
        f"The funnel's neck, tau < {NECK}, holds {neck:.0%} of the posterior, {plain_neck:.0%} of the non-centred "
        f"draws and {centred_neck:.0%} of the centred ones. The best Gaussian loses {centred_gap:.2f} nats in "
        f"centred coordinates, and only {plain_gap:.2f} in non-centred ones.",
        plain.reliable
        and abs(plain.value - exact) < 4 * plain.se < 0.1
        and warning != ""
        and (not centred.reliable or abs(centred.value - exact) < 4 * centred.se)
        and abs(plain_neck - neck) < 0.035 < neck - centred_neck
        and centred_gap > 3 * plain_gap > 0,
    )


if __name__ == "__main__":
    command("eight_schools", run)
