"""NUTS on spheres and rotations beside Stan, and draws beside SciPy."""

import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from rich.progress import track
from scipy import stats
from scipy.spatial.transform import Rotation

import pm_sysinfo as psi
from benchmarks import stan
from benchmarks.running import MissingPeerError, show
from benchmarks.workers.problem import best_seconds
from pm_sysinfo.manifolds import Rotations, Sphere

CENTRES = {"sphere": np.array([2.0, -3, 6]) / 7, "rotation": np.array([1.0, 2, -2, 4]) / 5}
CHAINS, DRAWS, SEEDS = 4, 1000, (1, 2, 3)
QUIET: dict[str, Any] = {"progressbar": False, "quiet": True, "compute_convergence_checks": False}


def _hierarchy_data(kappa: float) -> np.ndarray:
    directions = pm.draw(psi.VonMisesFisher.dist(CENTRES["sphere"], 20, size=200), random_seed=0)
    return pm.draw(psi.VonMisesFisher.dist(directions[:, None], kappa, size=(200, 5)), random_seed=1)


def _model(kind: str, kappa: float) -> pm.Model:
    with pm.Model() as model:
        if kind == "sphere":
            psi.VonMisesFisher("x", CENTRES[kind], kappa)
        elif kind == "rotation":
            psi.MatrixFisher("x", kappa * psi.from_quaternion(CENTRES[kind]))
        else:
            x = psi.VonMisesFisher("x", psi.UniformSphere("pole", 3), pm.LogNormal("spread", 3, 1), size=200)
            psi.VonMisesFisher("y", x[:, None], kappa, observed=_hierarchy_data(kappa))
    return model


def _ess(kind: str, draws: np.ndarray) -> float:
    """The median over points of each one's worst direction, which no choice of axes flatters."""
    space = Rotations() if kind == "rotation" else Sphere(3)
    return psi.summary(az.from_dict({"posterior": {"x": draws}}), spaces={"x": space})["ess_bulk"].median()


def _ours(kind: str, model: pm.Model, seed: int) -> list[float]:
    idata = pm.sample(DRAWS, chains=CHAINS, cores=1, model=model, random_seed=seed, **QUIET)
    ess, stats = _ess(kind, idata.posterior["x"].to_numpy()), idata.sample_stats
    seconds = idata.posterior.attrs["sampling_time"]
    return [1000 * ess / int(stats["n_steps"].sum()), ess / seconds, int(stats["diverging"].sum())]


def _stans(kind: str, kappa: float, seed: int) -> list[float]:
    program, centre = stan.build("concentrated"), CENTRES.get(kind, CENTRES["sphere"])
    sums = _hierarchy_data(kappa).sum(1) if kind == "hierarchy" else np.empty((0, 3))
    data = {"size": len(centre), "kappa": kappa, "centre": centre, "groups": len(sums), "sums": sums}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "data.json").write_text(json.dumps(data, default=np.ndarray.tolist))
        command = f"sample num_chains={CHAINS} random seed={seed} data file=data.json output refresh=0 sig_figs=12"
        began = time.perf_counter()
        subprocess.run([program, *command.split()], cwd=folder, check=True, capture_output=True)
        seconds = time.perf_counter() - began
        table = pd.concat(pd.read_csv(path, comment="#") for path in sorted(Path(folder).glob("output*.csv")))
    draws = table.filter(like="direction" if len(sums) else "pole").to_numpy().reshape(CHAINS, DRAWS, len(centre), -1)
    ess = _ess(kind, psi.from_quaternion(draws.mT) if kind == "rotation" else draws.mT)
    return [1000 * ess / table["n_leapfrog__"].sum(), ess / seconds, table["divergent__"].sum()]


def main() -> None:
    cases = [(kind, kappa) for kind in CENTRES for kappa in (0, 1, 3, 10, 1e2, 1e4, 1e6)]
    rows, notes = (
        [],
        {"Means of three seeds, with all their divergences. Seconds include warm-up, not compilation or the pilot."},
    )
    for kind, kappa in track([*cases, ("hierarchy", 100), ("hierarchy", 1e4)], "Sampling", transient=True):
        model = _model(kind, kappa)
        runs = [
            [_ours(kind, m, seed) for seed in SEEDS]
            for m in (model, psi.recenter(model, random_seed=0, progressbar=False))
        ]
        try:
            runs.append([_stans(kind, kappa, seed) for seed in SEEDS])
        except MissingPeerError as error:
            notes.add(f"MISSING PEER: Stan, as {error}")
        means = np.mean(runs, axis=1)
        cells = [f"{a:.0f}, {b:,.0f}, {c * len(SEEDS):.0f}" for a, b, c in means]
        versus = [f"{ratio:.1f}x" for ratio in means[1, :2] / means[2, :2]] if len(means) > 2 else ["missing", "-", "-"]
        rows.append([kind, f"{kappa:g}", *cells, *versus])
    columns = ["space", "concentration", "default chart", "recentred", "Stan", "a gradient", "a second"]
    show("ESS per 1,000 gradients, ESS per second, divergences; recentred over Stan", columns, rows, sorted(notes))


def draws() -> None:
    rng, rows = np.random.default_rng(0), []
    cases = [
        (f"von Mises-Fisher, {d} entries", np.full(d, d**-0.5), n)
        for d, n in ((2, 10**5), (3, 10**5), (10, 10**5), (768, 2000))
    ]
    for label, mu, count in [*cases, ("uniform rotation", None, 10**5)]:
        if mu is None:
            dist, peer = psi.UniformRotation.dist(size=count), lambda n=count: Rotation.random(n, rng=rng).as_matrix()
        else:
            dist, peer = (
                psi.VonMisesFisher.dist(mu, 50, size=count),
                lambda m=mu, n=count: stats.vonmises_fisher.rvs(m, 50, n, rng),
            )
        ours, theirs = best_seconds(pm.pytensorf.compile([], dist)), best_seconds(peer)
        rows.append([f"{count:,} draws: {label}", f"{ours * 1e3:.2f}", f"{theirs * 1e3:.2f}", f"{theirs / ours:.1f}x"])

    for count in (100, 10**6):
        with pm.Model() as model:
            data = pm.draw(psi.VonMisesFisher.dist(CENTRES["sphere"], 5, size=count), random_seed=0)
            psi.VonMisesFisher("y", psi.UniformSphere("mu", 3), pm.HalfNormal("kappa"), observed=data)
        function, point = model.logp_dlogp_function(ravel_inputs=True)._pytensor_function, np.ones(4)
        rows.append(
            [
                f"a gradient with {count:,} directions",
                f"{best_seconds(lambda f=function, x=point: f(x)) * 1e3:.4f}",
                "",
                "",
            ]
        )
    rotations = pm.draw(psi.MatrixFisher.dist(5 * np.eye(3), size=(4, 1000)), random_seed=0)
    idata, model = az.from_dict({"posterior": {"x": rotations}}), _model("rotation", 5)
    rows.append(
        ["psi.summary of 4,000 rotations", f"{best_seconds(lambda: psi.summary(idata, model)) * 1e3:.1f}", "", ""]
    )
    show("Manifold operations, in ms", ["job", "ours", "SciPy", "SciPy / ours"], rows, [])
