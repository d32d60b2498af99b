"""Could airlines have forecast their 1959 and 1960 traffic at the end of 1958, and known how far to trust it?"""

from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm

import pm_sysinfo as psi
from case_studies.common import Conclusion, command
from models.airline import build, passengers

NAME, HELD_OUT = "log_passengers", 24


def run(out: Path) -> Conclusion:
    counts = passengers()
    past, truth = counts[:-HELD_OUT], np.log(counts[-HELD_OUT:])
    with build(past):
        idata = pm.sample(500, chains=2, target_accept=0.9, random_seed=1, progressbar=False)
        paths = psi.smooth(idata, NAME, random_seed=1)
        future = psi.forecast(idata, NAME, HELD_OUT, random_seed=1)
        steps = psi.statespace.filter_states(idata, NAME, draws=200)
        print(az.loo(psi.statespace.leave_one_out(idata, NAME)))
    psi.statespace.plot(paths).savefig(out / "components.png", dpi=150)
    psi.statespace.plot(steps, "residuals").savefig(out / "residuals.png", dpi=150)
    figure = psi.statespace.plot(future)
    figure.axes[0].plot(truth, "x", color="#d55e00", markersize=4, label="held out")
    figure.axes[0].legend(frameon=False)
    figure.savefig(out / "forecast.png", dpi=150)

    low, median, high = future[NAME].quantile([0.05, 0.5, 0.95], ("chain", "draw")).to_numpy()
    inside, error = ((low < truth) & (truth < high)).sum(), np.abs(median - truth).mean()
    naive = np.abs(np.tile(np.log(past[-12:]), 2) - truth).mean()
    return Conclusion(
        f"The forecast is off by {error:.1%} on average, against {naive:.1%} for repeating the last year. "
        f"{inside} of the {HELD_OUT} months lie within their 90% intervals.",
        error < naive / 1.5 and inside >= 0.8 * HELD_OUT,
    )


if __name__ == "__main__":
    command("airline", run)
