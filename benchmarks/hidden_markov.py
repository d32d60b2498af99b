"""Value and gradient of a hidden Markov likelihood, against the better of two routes in dynamax."""

import json

import numpy as np

from benchmarks.running import MissingPeerError, run_worker, show

CASES = [("dense", states, steps) for states in (2, 4, 10, 32) for steps in (2000, 20_000, 200_000)]
CASES += [("one-way", 4, 20_000)]


def main() -> None:
    ours, notes, rows = run_worker("our_hmm", json.dumps(CASES)), [], []
    try:
        theirs = run_worker("dynamax_hmm", json.dumps(CASES), peer="dynamax")
    except MissingPeerError as error:
        theirs, notes = [None] * len(CASES), [f"MISSING PEER: dynamax, as {error}"]
    for (kind, states, steps), own, peer in zip(CASES, ours, theirs, strict=True):
        compared = ["missing", "-", "-"]
        if peer is not None:
            compared = [f"{peer['seconds'] * 1e6:,.0f}", peer["route"], f"{peer['seconds'] / own['seconds']:.1f}x"]
            notes += [
                f"DIFFERENT {key.upper()}: dynamax, for the {kind} chain of {states} states and {steps} steps"
                for key in ("value", "gradient")
                if not np.allclose(own[key], peer[key], rtol=1e-9, atol=1e-6)
            ]
        rows.append([kind, f"{states}, {steps}", f"{own['seconds'] * 1e6:,.0f}", *compared, "2x"])
    columns = ["chain", "states, steps", "ours", "dynamax", "its better route", "dynamax / ours", "goal"]
    show("Hidden Markov value and gradient, in µs", columns, rows, notes)
