"""The whole airline job beside pymc-extras: fit, smooth 1,000 draws and forecast, from empty and warm caches."""

import json
import tempfile

import numpy as np

from benchmarks.running import MissingPeerError, run_worker, show
from models.airline import passengers


def main() -> None:
    data, runs = json.dumps(np.log(passengers()).tolist()), {}
    notes = ["The goals are 20x the ESS per second, 4x in all from empty caches, and a second to smooth when warm."]
    for program in ("ours", "pymc-extras"):
        with tempfile.TemporaryDirectory() as cache:
            caches = {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "NUMBA_CACHE_DIR": cache}
            try:
                for state in ("empty", "warm"):
                    peer = None if program == "ours" else program
                    (runs[program, state],) = run_worker("airline_job", program, data, peer=peer, **caches)
            except MissingPeerError as error:
                notes.append(f"MISSING PEER: {program}, as {error}")
    if np.ptp([run["last"] for run in runs.values()]) > 0.04:
        raise RuntimeError(f"The programs' forecasts disagree: {runs}")
    rows = []
    for (program, state), run in runs.items():
        ours, rate = runs["ours", state], run["ess"] / run["sampling"]
        stages = np.diff([0, run["fit"], run["smooth"], run["forecast"]])
        total = f"{run['forecast']:.1f} ({run['forecast'] / ours['forecast']:.1f}x)"
        speed = f"{rate:.1f} ({ours['ess'] / ours['sampling'] / rate:.0f}x)"
        rows.append([program, state, *(f"{seconds:.2f}" for seconds in stages), total, f"{run['ess']:.0f}", speed])
    columns = ["program", "caches", "import and fit", "smooth", "forecast", "in all", "least ESS", "ESS per second"]
    show(
        "Airline: CPU seconds, and effective draws a second of sampling (ours is so many times better)",
        columns,
        rows,
        notes,
    )
