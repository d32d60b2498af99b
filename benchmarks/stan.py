"""CmdStan on the likelihood problem, by its own profiler: no process start, parsing or Python is counted."""

import json
import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.running import PEERS, ROOT, MissingPeerError
from benchmarks.workers.problem import Problem

_HOME = PEERS / "stan"


@cache
def build(name: str) -> Path:
    if not (_HOME / "bin/cmdstan").exists():
        raise MissingPeerError("it is not installed in .peers/stan")
    source = Path(shutil.copy2(ROOT / f"benchmarks/{name}.stan", _HOME))
    compilers = sorted((_HOME / "bin").glob("*-g++")) or sorted((_HOME / "bin").glob("*-clang++"))
    flags = ["STANCFLAGS=--O1", "STAN_NO_RANGE_CHECKS=true", "CXXFLAGS_OPTIM=-march=native"]
    command = ["make", *flags, *(f"CXX={path}" for path in compilers[:1]), str(source.with_suffix(""))]
    path = {"PATH": f"{_HOME / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, cwd=_HOME / "bin/cmdstan", env=os.environ | path, capture_output=True, text=True)
    if done.returncode:
        raise MissingPeerError(f"its model did not compile: {done.stderr.strip()[-600:]}")
    return source.with_suffix("")


def _profile(program: Path, problem: Problem, built_in: bool, calls: int) -> tuple[float, float]:
    missing, (p, m) = np.isnan(problem.y), problem.parameters[1].shape
    data = {
        "m": m,
        "p": p,
        "n": len(missing),
        "built_in": int(built_in),
        "varying": int(problem.kind == "varying"),
        "y": np.nan_to_num(problem.y).T,
        "count": (~missing).sum(1),
        "seen": missing.argsort(1, kind="stable") + 1,
        "initial_cov": problem.initial_cov,
        "transition_drift": [] if problem.transition_drift is None else problem.transition_drift,
        "observation_drift": [] if problem.observation_drift is None else problem.observation_drift,
    }
    point = np.concatenate([x.ravel(order="F") for x in problem.parameters])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "data.json").write_text(json.dumps(data, default=np.ndarray.tolist))
        (folder / "points.json").write_text(json.dumps({"params_r": [point.tolist()] * calls}))
        arguments = ["log_prob", "unconstrained_params=points.json", "data", "file=data.json", "output", "sig_figs=15"]
        subprocess.run([program, *arguments], cwd=folder, check=True, capture_output=True)
        seconds = pd.read_csv(folder / "profile.csv")["total_time"].sum() / calls
        return seconds, pd.read_csv(folder / "output.csv", comment="#")["lp__"][0]


def measure(problems: list[Problem]) -> list[dict[str, float]]:
    program, results = build("kalman"), []
    for problem in problems:
        runs = []
        for built_in in {False, problem.kind == "constant"}:
            calls = int(np.clip(0.5 / _profile(program, problem, built_in, 2)[0], 10, 2000))
            runs += [_profile(program, problem, built_in, calls) for _ in range(3)]
        results.append(dict(zip(("seconds", "value"), min(runs), strict=True)))
    return results
