"""`log_evidence` on models whose evidence is known: are its errors honest, and how does it do beside SMC?"""

import logging
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import nutpie
import pymc as pm

import pm_sysinfo as psi
from benchmarks import exact_models
from benchmarks.running import show

SEEDS, SMC_SEEDS = 20, 8
_QUIET: dict[str, Any] = {"progressbar": False, "cores": 1}


def honesty() -> None:
    rows, pooled = [], []
    for build in exact_models.MODELS:
        model, truth = build()
        compiled, runs = nutpie.compile_pymc_model(model), []  # as `pm.sample` would, but compiled once
        for seed in range(1000, 1000 + SEEDS):
            idata = nutpie.sample(compiled, chains=4, seed=seed, cores=1, progress_bar=False, save_warmup=False)
            evidence = psi.log_evidence(idata, model, random_seed=seed, progressbar=False)
            runs.append((evidence.value - truth, evidence.se, evidence.reliable))
        pooled += runs
        rows.append([build.__name__, *_summary(runs)])
        print(*rows[-1], flush=True)
    columns = ["model", "rms error", "median se", "within 2 se", "marked reliable", "worst reliable, in se"]
    notes = ["The goals are 90% of all runs within 2 se, and no reliable one more than 5 out."]
    show(f"Evidence after 4 x 1,000 NUTS draws, {SEEDS} seeds", columns, [*rows, ["all", *_summary(pooled)]], notes)


def _summary(runs: list[tuple[float, float, bool]]) -> list[str]:
    error, se, reliable = map(np.array, zip(*runs, strict=True))
    out = np.abs(error / se)
    worst = f"{out[reliable].max():.1f}" if reliable.any() else "-"
    return [f"{_rms(error):.4f}", f"{np.median(se):.4f}", f"{np.mean(out < 2):.1%}", f"{reliable.mean():.0%}", worst]


def _rms(errors: Any) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


def _timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    began = time.process_time()
    return function(*arguments, **options), time.process_time() - began


def _smc(model: pm.Model, draws: int, seconds: float, rng: np.random.Generator) -> float:
    """The mean evidence of as many pairs of chains as it takes to use up the time."""
    began, found = time.process_time(), []
    while not found or time.process_time() - began < seconds:
        idata = pm.sample_smc(draws, model=model, chains=2, random_seed=rng, compute_convergence_checks=False, **_QUIET)
        stages = idata["sample_stats"]["log_marginal_likelihood"].to_numpy().reshape(2, -1)
        found += [np.nanmax(np.hstack(chain).astype(float)) for chain in stages]  # NaN until the last stage
    return float(np.logaddexp.reduce(found) - np.log(len(found)))


def speed() -> None:
    """Each run builds its model anew, so each program compiles, from a warm cache."""
    logging.getLogger("pymc").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    rows = []
    for name in ("conjugate", "skewed", "schools_not_centred", "bounded", "simplex", "lkj_data"):
        build, ours, theirs = getattr(exact_models, name), [], []
        for seed in range(SMC_SEEDS + 1):
            model, truth = build()
            idata, sampling = _timed(pm.sample, model=model, chains=4, random_seed=seed, quiet=True, **_QUIET)
            evidence, seconds = _timed(psi.log_evidence, idata, model, random_seed=seed, progressbar=False)
            ours.append((evidence.value - truth, sampling, seconds))
        errors, sampling, seconds = np.transpose(ours[1:])  # The first run warms the caches.
        allowed, draws, rng = np.median(sampling + seconds), 1000, np.random.default_rng(0)
        _smc(model, 100, 0, rng)
        while _timed(_smc, build()[0], draws, 0, rng)[1] < allowed:
            draws = int(1.5 * draws)
        for _ in range(SMC_SEEDS):
            value, spent = _timed(_smc, build()[0], draws, allowed, rng)
            theirs.append((value - truth, spent))
        smc_errors, smc_seconds = np.transpose(theirs)
        times = (f"{np.median(x):.2f}" for x in (sampling, seconds, smc_seconds))
        rows.append(
            [name, *times, f"{_rms(errors):.4f}", f"{_rms(smc_errors):.3f} ({_rms(smc_errors) / _rms(errors):.1f}x)"]
        )
        print(*rows[-1], flush=True)
    columns = ["model", "pm.sample", "log_evidence", "pm.sample_smc", "our rms error", "SMC's"]
    notes = [
        "SMC gets at least the time of sampling and evidence together.",
        "The goals are 0.05 nats, less time than sampling, and 2x.",
    ]
    show("Evidence beside SMC: CPU seconds, and errors in nats", columns, rows, notes)
