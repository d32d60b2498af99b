"""Weighted Procrustes has no closed form. Which method finds its 5x5 orthogonal matrix as conditioning worsens?

The data are simulated, so that the condition number can be set.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.figure import Figure
from scipy.linalg import orthogonal_procrustes
from scipy.stats import ortho_group

import pm_sysinfo as psi
from case_studies.common import Conclusion, command

SIZE, POINTS, CONDITIONS = 5, 100, (1, 5, 50)


def run(out: Path) -> Conclusion:
    rng = np.random.default_rng(1)
    source, truth, noise = (
        rng.normal(size=(POINTS, SIZE)),
        ortho_group.rvs(SIZE, random_state=rng),
        rng.normal(size=(POINTS, SIZE)),
    )
    target = source @ truth + 0.1 * noise
    unweighted = orthogonal_procrustes(source, target)[0]
    iterations, errors = {}, []
    # NUTS and optimisers alike stay in one of the two parts, so take the part of the unweighted answer.
    with pm.Model() as model:
        turn = psi.UniformStiefel("turn", SIZE, SIZE, determinant=round(np.linalg.det(unweighted)))
        pm.Normal("target", source @ turn, 1 / pm.Data("weights", np.ones(SIZE)), observed=target)
    for condition in CONDITIONS:
        pm.set_data({"weights": np.geomspace(1, condition, SIZE)}, model)
        modes = {
            m: psi.manifolds.find_mode(model, method=m, max_iterations=20_000, random_seed=1)
            for m in psi.manifolds.modes.METHODS
        }
        iterations[condition] = {method: mode.iterations for method, mode in modes.items()}
        reference = unweighted if condition == 1 else modes["newton"].point["turn"]
        errors += [np.abs(mode.point["turn"] - reference).max() for mode in modes.values()]

    table = pd.DataFrame(iterations).T.rename_axis("condition number")
    axes = (figure := Figure(figsize=(5, 3.5), layout="constrained")).add_subplot(ylabel="iterations")
    table.plot.bar(ax=axes, logy=True, rot=0)
    figure.savefig(out / "iterations.png", dpi=150)
    worst = table.loc[CONDITIONS[-1]]
    return Conclusion(
        f"{table}\nAll three agree to {max(errors):.0e}. Gradient methods slow down with the conditioning, whether "
        "they follow geodesics or project, and Newton's method hardly does.",
        max(errors) < 1e-2 and 10 * worst["newton"] < min(worst["geodesic"], worst["projected"]),
    )


if __name__ == "__main__":
    command("procrustes", run)
