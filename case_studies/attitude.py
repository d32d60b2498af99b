"""How well do 22 joints fix a hand's attitude, beside how much the attitude varies between poses?"""

from pathlib import Path

import numpy as np
import pymc as pm
from scipy.spatial.transform import Rotation

import pm_sysinfo as psi
from case_studies.common import Conclusion, command
from models import attitude, orientations


def run(out: Path) -> Conclusion:
    body, seen = attitude.hand_landmarks()[:2]
    with psi.recenter(attitude.build(body, seen), random_seed=1):
        idata = pm.sample(random_seed=1)
        row = psi.summary(idata, var_names="attitude").iloc[0]
        psi.manifolds.plot(idata, "attitude").savefig(out / "attitude.png", dpi=150)
    least_squares = Rotation.align_vectors(seen, body)[0]
    error = np.degrees((psi.to_scipy(row["point"]) * least_squares.inv()).magnitude())

    report = psi.compare_inference(orientations.build(), random_seed=1)
    report.to_html(out / "orientations.html", title="Hand poses under a matrix Fisher law")
    scatter = np.degrees(np.sqrt(1.5 / float(report.idata["posterior"]["kappa"].mean())))
    return Conclusion(
        f"One pose fixes the attitude to {row['radius95']:.1f}°, about a mean {error:.2f}° from the least-squares "
        f"rotation. Poses differ from their mean by about {scatter:.0f}°, which is far more.",
        error < row["radius95"] / 10 and scatter > 2 * row["radius95"] and report.log_evidence.reliable,
    )


if __name__ == "__main__":
    command("attitude", run)
