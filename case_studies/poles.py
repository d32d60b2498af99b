"""Do the New Caledonian laterites record today's south pole, and does it matter if the field reversed?"""

from pathlib import Path

import numpy as np

import pm_sysinfo as psi
from case_studies.common import Conclusion, command
from models import axes, poles


def run(out: Path) -> Conclusion:
    with poles.build():
        report = psi.compare_inference(random_seed=1)
        report.to_html(out / "hierarchy.html", title="Laterite poles, in five runs of ten")
        psi.manifolds.plot(report.idata, "pole", data=poles.laterite_poles()).savefig(out / "pole.png", dpi=150)
        row = psi.summary(report.idata, var_names="pole").iloc[0]
    with axes.build():
        axial = psi.compare_inference(random_seed=1)
        axial.to_html(out / "axes.html", title="Laterite poles, as axes")
        axis = psi.frechet_mean(axial.idata, "frame").to_numpy()[:, 0]
    (latitude, longitude), apart = psi.to_latlon(row["point"]), np.degrees(np.arccos(abs(axis @ row["point"])))
    return Conclusion(
        f"The pole is at {latitude:.0f}°, {longitude:.0f}°, within {row['radius95']:.0f}°, and so {90 + latitude:.0f}° "
        f"from the south pole. Ignoring the signs moves it by {apart:.0f}°, which is inside that cone.",
        report.log_evidence.reliable and axial.log_evidence.reliable and latitude < -70 and apart < row["radius95"],
    )


if __name__ == "__main__":
    command("poles", run)
