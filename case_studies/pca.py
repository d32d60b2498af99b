"""How sure are the first two principal components of the wine data?"""

from pathlib import Path

import numpy as np

import pm_sysinfo as psi
from case_studies.common import Conclusion, command
from models.pca import build, wine


def run(out: Path) -> Conclusion:
    with build():
        report = psi.compare_inference(random_seed=1)
        report.to_html(out / "report.html", title="Two principal components of the wine data")
        row = psi.summary(report.idata, var_names="components").iloc[0]
    classical = np.linalg.svd(wine(), full_matrices=False)[2][:2].T
    angles = np.degrees(np.arccos(np.abs((row["point"] * classical).sum(0))))
    return Conclusion(
        f"The pair is known to {row['radius95']:.0f}°, about a mean within {angles.max():.1f}° of classical PCA. "
        f"The chains pick signs at random, which does not disturb R-hat: it is {row['r_hat']:.3f}.",
        angles.max() < 3 and row["r_hat"] < 1.01 and report.log_evidence.reliable,
    )


if __name__ == "__main__":
    command("pca", run)
