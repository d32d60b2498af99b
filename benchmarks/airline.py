"""The whole airline job beside pymc-extras: fit, smooth 1,000 draws and forecast, from empty and warm caches."""

import json
import tempfile

import numpy as np

from benchmarks.running import MissingPeerError, run_worker, show
from models.airline import passengers

# One run's effective draws are uncertain by a fifth, so the rate is pooled over these.
RUNS = ("empty", "warm", "warm", "warm")


def _runs(program: str, data: str) -> list[dict[str, float]]:
    with tempfile.TemporaryDirectory() as cache:
        caches = {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "NUMBA_CACHE_DIR": cache}
        peer = None if program == "ours" else program
        return [run_worker("airline_job", program, data, seed, peer=peer, **caches)[0] for seed in range(len(RUNS))]


def main() -> None:
    data = json.dumps(np.log(passengers()).tolist())
    notes = ["The goals are 20x the ESS per second, 4x in all from empty caches, and a second to smooth when warm."]
    results = {"ours": _runs("ours", data)}
    try:
        results["pymc-extras"] = _runs("pymc-extras", data)
    except MissingPeerError as error:
        notes.append(f"MISSING PEER: pymc-extras, as {error}")
    if np.ptp([run["last"] for runs in results.values() for run in runs]) > 0.05:
        raise RuntimeError(f"The programs' forecasts disagree: {results}")
    rows = []
    for program, runs in results.items():
        for state, run, ours in zip(RUNS, runs, results["ours"], strict=True):
            stages = (f"{seconds:.2f}" for seconds in np.diff([0, run["fit"], run["smooth"], run["forecast"]]))
            total = f"{run['forecast']:.1f} ({run['forecast'] / ours['forecast']:.1f}x)"
            rows.append([program, state, *stages, total, f"{run['ess']:.0f}", f"{run['sampling']:.2f}"])
    rates = {
        key: sum(run["ess"] for run in runs) / sum(run["sampling"] for run in runs) for key, runs in results.items()
    }
    notes += [f"{key}: {rate:.1f} ESS per second ({rates['ours'] / rate:.1f}x)" for key, rate in rates.items()]
    columns = ["program", "caches", "import and fit", "smooth", "forecast", "in all", "least ESS", "sampling"]
    show("Airline, in seconds (over ours)", columns, rows, notes)
