"""Did the seat-belt law of February 1983 save van drivers, and can Laplace's approximation be trusted to say?"""

from pathlib import Path

import numpy as np
import pymc as pm

import pm_sysinfo as psi
from case_studies.common import Conclusion, command
from models.seat_belts import build


def run(out: Path) -> Conclusion:
    with build():
        idata = pm.sample(draws=500, tune=400, chains=2, random_seed=1)
        check = psi.statespace.particle_check(idata, "killed", random_seed=1)
        print(check)
        if check.idata is None:
            return Conclusion(check.verdict, False)
        paths = psi.smooth(check.idata, "killed", random_seed=1)
    psi.statespace.plot(paths, ["killed", "components"]).savefig(out / "components.png", dpi=150)

    fall = -np.expm1(check.idata["posterior"]["effect"].to_numpy())
    low, middle, high = np.quantile(fall, [0.05, 0.5, 0.95])
    return Conclusion(
        f"Deaths fell by {middle:.0%} with the law (90% interval {low:.0%} to {high:.0%}), beyond their own drift; "
        f"the chance of a fall is {(fall > 0).mean():.0%}. The particle check has Pareto k {check.pareto_k:.2f}. "
        f"{check.verdict}",
        0.15 < middle < 0.3 and (fall > 0).mean() > 0.85 and check.verdict.startswith("Good"),
    )


if __name__ == "__main__":
    command("seat_belts", run)
