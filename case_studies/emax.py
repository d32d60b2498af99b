"""At what dose is half the effect reached, when a flat prior on that dose would give no posterior at all?"""

from pathlib import Path

import numpy as np
import pymc as pm
from matplotlib import pyplot
from scipy.special import softmax

from case_studies.common import Conclusion, command
from models import emax


def by_hand(dose: np.ndarray, response: np.ndarray, ed50: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log prior of ed50, and its log posterior with the rest integrated out, for an effect well above 0."""
    logs = []
    for value in ed50:
        design = np.column_stack([np.ones(len(dose)), dose / (value + dose), dose / (value + dose) ** 2])
        linear, whole = (np.linalg.slogdet(x.T @ x)[1] / 2 for x in (design[:, :2], design))
        (_, effect), (squares,), *_ = np.linalg.lstsq(design[:, :2], response)
        logs.append((whole, whole + np.log(effect) - linear - (len(dose) - 2) / 2 * np.log(squares)))
    prior, posterior = np.transpose(logs)
    return prior, posterior


def run(out: Path) -> Conclusion:
    dose, response = emax.puromycin()
    with emax.build():
        idata = pm.sample(2000, target_accept=0.95, random_seed=1, progressbar=False)
    base, effect, ed50 = (idata.posterior[name].to_numpy().reshape(-1, 1) for name in ("base", "effect", "ed50"))
    grid = np.geomspace(1e-3, 10, 400)
    prior, posterior = (softmax(logs + np.log(grid)) for logs in by_hand(dose, response, grid))
    found = np.quantile(ed50, [0.05, 0.5, 0.95])
    exact = np.interp([0.05, 0.5, 0.95], np.cumsum(posterior) - posterior / 2, grid)

    figure, (left, right) = pyplot.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
    doses = np.linspace(0, dose.max(), 100)
    left.fill_between(doses, *np.quantile(base + effect * doses / (ed50 + doses), [0.05, 0.95], axis=0), alpha=0.4)
    left.plot(dose, response, "k.")
    left.set(xlabel="concentration, ppm", ylabel="rate, with its 90% band")
    step = np.log(grid[1] / grid[0])
    right.hist(ed50, grid[::5], weights=np.full(ed50.shape, 1 / (5 * step * ed50.size)), alpha=0.4, label="NUTS")
    right.plot(grid, posterior / step, color="C0", label="posterior by hand")
    right.plot(grid, prior / step, color="C1", label="Jeffreys prior")
    right.set(xscale="log", xlabel="ED50, ppm", ylabel="density of its log")
    right.legend()
    figure.savefig(out / "curve.png", dpi=150)
    return Conclusion(
        f"Half the effect comes at {found[1]:.3f} ppm, with a 90% interval of {found[0]:.3f} to {found[2]:.3f}. "
        f"Integrating by hand gives {exact[0]:.3f} to {exact[2]:.3f}. The prior puts its mass among the doses "
        "that were given, where the data can tell curves apart.",
        np.allclose(found, exact, rtol=0.06) and dose.min() < grid[prior.argmax()] < dose.max(),
    )


if __name__ == "__main__":
    command("emax", run)
