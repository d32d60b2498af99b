"""The Nile model from a new process to its first draw, with empty and with warm compile caches."""

import json
import tempfile

from rich.progress import track

from benchmarks.running import MissingPeerError, run_worker, show
from models.nile import nile_flow


def _cold_and_warm(program: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as cache:
        peer, flow = program if program == "pymc-extras" else None, json.dumps(nile_flow().tolist())
        caches = {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "NUMBA_CACHE_DIR": cache}
        cold, *warm = (run_worker("first_draw", program, flow, peer=peer, **caches)[0]["seconds"] for _ in range(3))
    return cold, min(warm)


def main() -> None:
    results, notes = {}, ["The goals are 3x with empty caches and 2x with warm ones."]
    for program in track(("ours", "pymc-extras", "a lone pm.Normal"), "Starting each program", transient=True):
        try:
            results[program] = _cold_and_warm(program)
        except MissingPeerError as error:
            notes.append(f"MISSING PEER: {program}, as {error}")
    rows = [
        [program, *(f"{s:.1f} ({s / ours:.2f}x)" for s, ours in zip(seconds, results["ours"], strict=True))]
        for program, seconds in results.items()
    ]
    show(
        "Nile, new process to first draw: CPU seconds (over ours)",
        ["program", "empty caches", "warm caches"],
        rows,
        notes,
    )
