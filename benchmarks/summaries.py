"""`Reported` beside `pm.Simulator`, and how its cost grows."""

import logging
import time
from typing import Any

import arviz as az
import numpy as np
import pymc as pm

import pm_sysinfo as psi
from benchmarks.running import show
from benchmarks.workers.problem import best_seconds

RUNS, NAMES = 16, ("mu", "sigma")


def priors() -> tuple[Any, Any]:
    return pm.Normal("mu", 0, 3), pm.HalfNormal("sigma", 2)


def simulate(rng: np.random.Generator, mu: float, sigma: float, size: Any) -> np.ndarray:
    return rng.lognormal(mu, sigma, size)


def moments(x: np.ndarray) -> np.ndarray:
    return np.array([x.mean(), x.std(ddof=1)])


def quartiles(x: np.ndarray) -> np.ndarray:
    return np.quantile(x, [0.25, 0.5, 0.75])


def arguments(statistic: Any, values: np.ndarray) -> dict[str, Any]:
    if statistic is moments:
        return {"mean": values[0], "sd": values[1]}
    return {"quantiles": dict(zip((0.25, 0.5, 0.75), values, strict=True))}


def against_abc(statistic: Any, n: int) -> list[str]:
    """ABC gets the widest tolerance at which its posterior sds are within 10% of the right ones."""
    rng = np.random.default_rng(n)
    x = rng.lognormal(1, 0.6, n)
    began = time.perf_counter()
    with pm.Model():
        psi.Reported("y", pm.LogNormal.dist(*priors()), n=n, **arguments(statistic, statistic(x)))
        idata = pm.sample(chains=4, cores=1, random_seed=1, progressbar=False)
    whole, ess = time.perf_counter() - began, min(float(az.ess(idata)[name]) for name in NAMES)
    ours, sds = ess / idata.posterior.attrs["sampling_time"], np.array([idata.posterior[k].std() for k in NAMES])

    errors = np.std([statistic(rng.lognormal(1, 0.6, n)) for _ in range(2000)], axis=0)
    for tolerance in 0.5 * 0.8 ** np.arange(8):
        with pm.Model():
            pm.Simulator("y", simulate, *priors(), sum_stat=statistic, epsilon=tolerance * errors, observed=x)
            pilot = pm.sample_smc(1000, chains=3, cores=1, random_seed=1, progressbar=False).posterior
            if max(pilot[name].std() / sd for name, sd in zip(NAMES, sds, strict=True)) < 1.1:
                began = time.perf_counter()
                runs = pm.sample_smc(1000, chains=RUNS, cores=1, random_seed=2, progressbar=False).posterior
                seconds = (time.perf_counter() - began) / RUNS
                break
    # Particles are resampled, so only the spread between independent runs gives their ESS.
    theirs = min(float(runs[k].var() / runs[k].mean("draw").var(ddof=1)) for k in NAMES) / seconds
    figures = ours, ess / whole, theirs
    return [statistic.__name__, f"{n:,}", *(f"{x:,.0f}" for x in figures), f"{tolerance:.2f}", f"{ours / theirs:,.0f}"]


def gradient_seconds(statistic: Any, n: int, studies: int) -> float:
    rng = np.random.default_rng(0)
    values = np.transpose([statistic(rng.lognormal(1, 0.6, min(n, 10**7))) for _ in range(studies)])
    with pm.Model() as model:
        mu = pm.Normal("mu", 1, shape=studies)
        psi.Reported("y", pm.LogNormal.dist(mu, pm.LogNormal("sigma")), n=n, **arguments(statistic, values))
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    point = np.append(np.ones(studies), np.log(0.6))
    return best_seconds(lambda: function(point))


def main() -> None:
    logging.getLogger("pymc").setLevel(logging.ERROR)
    sizes = [(30, 1), (1000, 1), (10**5, 1), (10**7, 1), (200, 5), (200, 50), (200, 500), (200, 5000)]
    rows = [
        [
            f"{n:,}",
            f"{studies:,}",
            *(f"{gradient_seconds(s, n, studies) / studies * 1e6:.0f}" for s in (moments, quartiles)),
        ]
        for n, studies in sizes
    ]
    show("Microseconds a study for a value and gradient", ["n", "Studies", "Mean and sd", "Quartiles"], rows, [])
    rows = [against_abc(*case) for case in [(moments, 30), (moments, 200), (moments, 2000), (quartiles, 200)]]
    columns = ["Summary", "n", "Reported", "with building and compiling", "pm.Simulator", "its tolerance, se", "Ratio"]
    show("Effective draws a second, LogNormal", columns, rows, [])
