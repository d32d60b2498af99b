"""Did the Nile's flow fall for good around 1899, and would a variational fit have been enough to tell?"""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import pm_sysinfo as psi
from case_studies.common import Conclusion, command
from models.nile import build, nile_flow

BEFORE, AFTER = 1895, 1905


def run(out: Path) -> Conclusion:
    flow = nile_flow()
    report = psi.compare_inference(build(flow), random_seed=1)
    print(report)
    report.to_html(out / "report.html", title="The Nile: variational against MCMC")

    # A second state keeps the level of the year BEFORE, so that the smoother gives the fall's variance too.
    sigma = report.idata["posterior"]["sigma"].to_numpy().reshape(-1, 2)[::4]
    transition = np.where((flow.index <= BEFORE)[:, None, None], [[1, 0], [1, 0]], np.eye(2))
    shocks = sigma[:, 0, None, None] ** 2 * np.diag([1, 0])
    level = psi.LinearSystem(transition, [1, 0], shocks, 0, ["diffuse", (0, 0)], time_varying="transition")
    series = np.broadcast_to(flow.to_numpy()[:, None], (len(sigma), len(flow), 1))
    states = psi.statespace.kalman_smoother(level + psi.Noise(sigma[:, 1]), series)

    def moments(weights: list[int]) -> tuple[pd.Series, pd.Series]:
        """A combination of the states, over their own uncertainty and that of sigma."""
        means = states.smoothed_mean @ weights
        variance = (states.smoothed_cov @ weights @ weights).mean(0) + means.var(0)
        return pd.Series(means.mean(0), flow.index), pd.Series(np.sqrt(variance), flow.index)

    (mean, sd), (fall, fall_sd) = moments([1, 0]), moments([-1, 1])
    _plot(flow, mean, sd).savefig(out / "level.png", dpi=150)
    steepest, gaps = mean.diff().idxmin(), report.table["kl_gap"]
    return Conclusion(
        f"The level fell by {fall[AFTER]:.0f} ± {fall_sd[AFTER]:.0f} from {BEFORE} to {AFTER}, most steeply into "
        f"{steepest}. A full-rank fit loses {gaps['fullrank']:.2f} nats and a mean-field fit {gaps['meanfield']:.2f}, "
        "as the two sds trade off against each other.",
        fall[AFTER] > 2 * fall_sd[AFTER] and steepest == 1899 and gaps["fullrank"] < 0.1 < gaps["meanfield"],
    )


def _plot(flow: pd.Series, mean: pd.Series, sd: pd.Series) -> Figure:
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="year", ylabel="flow at Aswan (10⁸ m³)")
    axes.plot(flow, ".", color="0.4", label="measured")
    axes.plot(mean, color="#0072b2", label="level")
    axes.fill_between(flow.index, mean - 2 * sd, mean + 2 * sd, alpha=0.25, linewidth=0, label="± 2 sd")
    axes.legend(frameon=False, ncols=3)
    return figure


if __name__ == "__main__":
    command("nile", run)
