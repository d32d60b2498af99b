"""Does glaucoma change the shape of the optic nerve head, as seen from the front?"""

from pathlib import Path

import numpy as np
import pymc as pm
from matplotlib.figure import Figure

import pm_sysinfo as psi
from case_studies.common import Conclusion, command
from models.shapes import build, optic_nerves
from pm_sysinfo.manifolds import kendall


def run(out: Path) -> Conclusion:
    groups = optic_nerves()
    report = psi.compare_inference(build(groups), random_seed=1)
    report.to_html(out / "report.html", title="Optic nerve heads")
    with psi.recenter(build({"all": np.concatenate(list(groups.values()))}), random_seed=1):
        pooled = psi.log_evidence(pm.sample(chains=4, random_seed=1), random_seed=1)
    log_factor = report.log_evidence.value - pooled.value

    means = {name: report.idata["posterior"][name].to_numpy()[:, ::10] for name in groups}
    low, high = np.quantile(kendall.distance(*means.values()), [0.05, 0.95])
    path = kendall.morph(kendall.mean(means["control"]), kendall.mean(means["glaucoma"]), 5)
    right = np.mean([kendall.recognise(shapes, means)[name].mean() for name, shapes in groups.items()])
    axes = (figure := Figure(figsize=(4.5, 4), layout="constrained")).add_subplot(
        aspect="equal", title="Control to glaucoma"
    )
    for share, shape in zip(np.linspace(0, 1, 5), path, strict=True):
        axes.plot(*shape.T, "o", color=(share, 0.3, 1 - share))
    figure.savefig(out / "morph.png", dpi=150)
    return Conclusion(
        f"Not that these data show. The mean shapes are {low:.1f}° to {high:.1f}° apart, the nearer mean names the "
        f"right group for {right:.0%} of eyes, and one shared mean has {-log_factor:.0f} nats more evidence than two "
        "unrelated ones.",
        log_factor < 0 and right < 0.75 and pooled.reliable and report.log_evidence.reliable,
    )


if __name__ == "__main__":
    command("shapes", run)
