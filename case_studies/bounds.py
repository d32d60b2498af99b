"""How near do estimates of a direction and of a rotation come to the Cramér–Rao and the intrinsic bound?

The signal-to-noise ratio is the signal's power over the noise's, summed over all coordinates.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib import pyplot

import pm_sysinfo as psi
from case_studies.common import Conclusion, command

DECIBELS, TRIALS, DRAWS = np.arange(-25, 30, 5), 1000, 100
LANDMARKS = np.random.default_rng(0).normal(size=(3, 10))
STYLES = {"Cramér–Rao bound": "k--", "intrinsic bound": "k-", "best estimate": "C0o", "posterior mean": "C1x"}


def simulate(space: Any, prior: Any, signal: Any, natural: Any, posterior: Any) -> pd.DataFrame:
    """Bounds and mean squared errors for y = signal(x) + noise. The likelihood is exp⟨natural(y), x⟩/σ²."""
    rng, truth, rows = np.random.default_rng(1), space.origin, []
    clean = signal(truth)
    with pm.Model() as model:
        pm.Normal("y", signal(prior("x")), pm.HalfFlat("sigma"), observed=clean)
    for sigma in np.sqrt((clean**2).mean() / 10 ** (DECIBELS / 10)):
        bounds = psi.fisher.variance_bounds("x", model, at={"x": truth, "sigma": sigma})
        pull = natural(clean + sigma * rng.standard_normal((TRIALS, *clean.shape))) / sigma**2
        draws = pm.draw(posterior(pull, size=(DRAWS, TRIALS)), random_seed=rng, mode="FAST_COMPILE")
        best, mean = (space.distance(truth, space.project(x)) ** 2 for x in (pull, draws.mean(0)))
        rows.append([bounds.cramer_rao, bounds.intrinsic, best.mean(), mean.mean(), best.std() / TRIALS**0.5])
    return pd.DataFrame(rows, DECIBELS, [*STYLES, "se"])


def run(out: Path) -> Conclusion:
    sphere = psi.manifolds.Sphere(10)
    point = simulate(
        sphere,
        lambda name: psi.UniformSphere(name, 10),
        lambda x: x,
        lambda y: y,
        lambda pull, size: psi.VonMisesFisher.dist(sphere.project(pull), np.linalg.norm(pull, axis=-1), size=size),
    )
    rotation = simulate(
        psi.manifolds.Rotations(),
        psi.UniformRotation,
        lambda x: x @ LANDMARKS,
        lambda y: y @ LANDMARKS.T,
        psi.MatrixFisher.dist,
    )
    tables = {"A point on the sphere in 10 dimensions": point, "A rotation from 10 landmarks": rotation}
    figure, axes = pyplot.subplots(1, 2, figsize=(10, 4), layout="constrained")
    for ax, (title, table) in zip(axes, tables.items(), strict=True):
        table[list(STYLES)].plot(ax=ax, style=STYLES, logy=True, title=title, fillstyle="none")
        ax.set(xlabel="signal-to-noise ratio (dB)", ylabel="mean squared distance (radians²)")
    figure.savefig(out / "bounds.png", dpi=150)
    pd.concat(tables, names=["problem", "dB"]).to_csv(out / "bounds.csv")

    def above(table: pd.DataFrame, bound: str) -> pd.Series:
        return (table["best estimate"] - table[f"{bound} bound"]) / table["se"]

    def last_below(table: pd.DataFrame, bound: str) -> float:
        return table.index[above(table, bound) < -3].max()

    gap = max((table["posterior mean"] / table["best estimate"] - 1).abs().max() for table in tables.values())
    return Conclusion(
        "At 25 dB the maximum likelihood estimate meets both bounds. On the sphere its error is below the Cramér–Rao "
        f"bound up to {last_below(point, 'Cramér–Rao')} dB, and never below the intrinsic one. A rotation's error "
        f"falls below the first at {last_below(rotation, 'Cramér–Rao')} dB, and below the second at "
        f"{last_below(rotation, 'intrinsic')} dB, where errors are no longer small. By symmetry the posterior mean "
        f"is the same estimate: from {DRAWS} draws, its error is within {gap:.0%}.",
        all(abs(above(table, bound)[25]) < 3 for table in tables.values() for bound in ("Cramér–Rao", "intrinsic"))
        and above(point, "intrinsic").min() > -3
        and last_below(point, "Cramér–Rao") >= 5
        and last_below(rotation, "intrinsic") < last_below(rotation, "Cramér–Rao") < 0
        and gap < 0.1,
    )


if __name__ == "__main__":
    command("bounds", run)
