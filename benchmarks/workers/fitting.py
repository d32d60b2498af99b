"""How soon `psi.fit` and `pm.fit` come within 0.05 nats of a family's best. Prints CPU seconds, a model a line."""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor

import pm_sysinfo as psi
from benchmarks.workers.posteriors import build
from pm_sysinfo.inference.density import Density, density_of
from pm_sysinfo.inference.gaussian import Gaussian
from pm_sysinfo.inference.variational import as_fit, fit_density

NEAR, FIRST_CAP, SEEDS, RATES = 0.05, 0.5, 5, (0.1, 0.03, 0.01)
SETTINGS = (("adam", 1), ("adam", 10), ("adagrad_window", 1))
METHODS = {"meanfield": pm.ADVI, "fullrank": pm.FullRankADVI}


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    began = time.process_time()
    return work(), time.process_time() - began


def elbo(density: Density, gaussian: Gaussian, z: np.ndarray) -> float:
    """On draws that all fits share, so that differences have little noise."""
    with np.errstate(all="ignore"):
        points = gaussian.place(z)
        return float(np.nan_to_num((density.value(points) - gaussian.log_density(points)).mean(), nan=-np.inf))


def long_run(density: Density, units: Gaussian, dense: bool, rng: np.random.Generator) -> Gaussian:
    """Adam on 40,000 fresh draws, with its last half averaged. It starts an sd from ``units``, at half their width."""
    size = density.size
    root = units.scale if dense else np.diag(1 / np.linalg.norm(np.linalg.inv(units.scale), axis=0))
    x = np.column_stack([rng.normal(size=size), np.log(0.5) * np.eye(size)])
    free, first, second, total = np.tri(size) if dense else np.eye(size), 0 * x, 0 * x, 0 * x

    def factor(x: np.ndarray) -> np.ndarray:
        return np.tril(x[:, 1:], -1) + np.diag(np.exp(np.diag(x[:, 1:])))

    for step in range(1, 2001):
        z = np.concatenate([half := rng.standard_normal((10, size)), -half])
        scores = density.value_and_gradient(Gaussian(units.place(x[:, 0]), root @ factor(x)).place(z))[1]
        spread = root.T @ scores.T @ z / len(z) * free
        np.fill_diagonal(spread, np.diag(spread) * np.diag(factor(x)) + 1)
        gradient = np.nan_to_num(np.column_stack([scores.mean(0) @ units.scale, spread]))
        first, second = 0.9 * first + 0.1 * gradient, 0.99 * second + 0.01 * gradient**2
        x = x + 0.05 / (1 + step / 100) * first / (np.sqrt(second / (1 - 0.99**step)) + 1e-9)
        total += x * (step > 1000) / 1000
    return Gaussian(units.place(total[:, 0]), root @ factor(total))


def tune(model: pm.Model, family: str, short: Callable[[Gaussian], float], patience: float) -> tuple[float, Any]:
    """The quickest settings. If none arrives at first, the closest runs on for ``patience`` seconds."""

    def run(inference: Any, step: Any, state: list[Any], cap: float) -> tuple[float, float, int]:
        """Nats short, seconds and steps, at the cap or at the first of checks 25% apart that finds it there."""
        for variable, start in state:
            variable.set_value(start)
        nats, seconds, steps = np.inf, 0.0, 0
        while seconds < cap and not nats < NEAR:
            more = max(25, steps // 4)
            seconds, steps = seconds + timed(lambda: [step() for _ in range(more)])[1], steps + more  # noqa: B023
            try:
                nats = short(as_fit(inference.approx, model)[0].distribution)
            except (ValueError, np.linalg.LinAlgError):
                return np.inf, seconds, steps
        return nats, seconds, steps

    trials, cap = [], FIRST_CAP
    for name, draws in SETTINGS:
        inference, rate = METHODS[family](model=model, random_seed=0), pytensor.shared(0.0)
        optimiser = getattr(pm, name)(learning_rate=rate)
        step = inference.objective.step_function(score=True, obj_n_mc=draws, obj_optimizer=optimiser)
        start = [(x, x.get_value()) for x in step.get_shared() if isinstance(x.get_value(), np.ndarray)]
        step()
        for value in RATES:
            again = partial(run, inference, step, [*start, (rate, value)])
            nats, seconds, steps = again(cap)
            trials.append((max(nats, NEAR), seconds, (name, value, draws), steps, again))
            cap = min(cap, seconds) if nats < NEAR else cap
    nats, seconds, settings, steps, again = min(trials, key=lambda trial: trial[:2])
    if nats > NEAR:
        nats, seconds, steps = again(patience)
    return seconds, (*settings, steps) if nats <= NEAR else None


def race(name: str, family: str) -> dict[str, Any]:
    model, rng, quiet = build(name), np.random.default_rng(0), {"progressbar": False}
    units, density = psi.fit(model, starts=16, random_seed=0, **quiet).distribution, density_of(model, {})
    half = rng.standard_normal((1000, density.size))
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
    z = np.concatenate([half, -half])
    runs = (partial(fit_density, density, family, np.random.default_rng(k), False) for k in range(SEEDS))
    fits, seconds = zip(*map(timed, runs), strict=True)
    best = elbo(density, long_run(density, units, family == "fullrank", rng), z)
    rough = elbo(density, fits[0].distribution, z[::20])

    def short(gaussian: Gaussian) -> float:
        roughly = rough - elbo(density, gaussian, z[::20])
        return roughly if roughly > 0.5 else best - elbo(density, gaussian, z)

    theirs, settings = tune(model, family, short, max(3, 10 * float(np.median(seconds))))
    # New models, so that both compile, from caches that are now warm.
    optimiser, rate, draws, steps = settings or ("adam", 0.01, 1, 1)
    options = {"obj_optimizer": getattr(pm, optimiser)(learning_rate=pytensor.shared(rate)), "obj_n_mc": draws}
    ours_model, their_model = build(name), build(name)
    whole = timed(lambda: METHODS[family](model=their_model).fit(steps, **options, **quiet))[1]
    return {
        "name": name,
        "short": max(best - elbo(density, fit.distribution, z) for fit in fits),
        "ours": float(np.median(seconds)),
        "theirs": theirs,
        "settings": settings,
        "ours_whole": timed(lambda: psi.fit(ours_model, family=family, random_seed=0, **quiet))[1],
        "theirs_whole": whole if settings else whole + theirs,
    }


if __name__ == "__main__":
    for name in sys.argv[2:]:
        print(json.dumps(race(name, sys.argv[1])), flush=True)
