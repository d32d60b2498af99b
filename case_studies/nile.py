"""Did the Nile's flow fall for good around 1899, and would a variational fit have been enough to tell?"""

from pathlib import Path

import pm_sysinfo as psi
from case_studies.common import Conclusion, command
from models.nile import build

BEFORE, AFTER = 1895, 1905


def run(out: Path) -> Conclusion:
    model = build()
    report = psi.compare_inference(model, random_seed=1)
    print(report)
    report.to_html(out / "report.html", title="The Nile: variational against MCMC")

    paths = psi.smooth(report.idata, "flow", model, random_seed=1)
    psi.statespace.plot(paths).savefig(out / "level.png", dpi=150)
    fall = paths["signal"].sel(year=BEFORE) - paths["signal"].sel(year=AFTER)
    steepest, gaps = paths["signal"].mean(("chain", "draw")).to_series().diff().idxmin(), report.table["kl_gap"]
    return Conclusion(
        f"The level fell by {fall.mean():.0f} ± {fall.std():.0f} from {BEFORE} to {AFTER}, most steeply into "
        f"{steepest}. A full-rank fit loses {gaps['fullrank']:.2f} nats and a mean-field fit {gaps['meanfield']:.2f}, "
        "as the two sds trade off against each other.",
        fall.mean() > 2 * fall.std() and steepest == 1899 and gaps["fullrank"] < 0.1 < gaps["meanfield"],
    )


if __name__ == "__main__":
    command("nile", run)
