"""Value and gradient of the extended and unscented filters, against dynamax."""

import json
from itertools import product
from math import isclose

from benchmarks.running import MissingPeerError, run_worker, show
from benchmarks.workers.nonlinear_systems import SYSTEMS


def main() -> None:
    cases = list(product(SYSTEMS, ("extended", "unscented"), (200, 5000)))
    ours, rows, notes = run_worker("ours_nonlinear", json.dumps(cases)), [], []
    try:
        peers = run_worker("dynamax_nonlinear", json.dumps(cases), peer="dynamax")
    except MissingPeerError as error:
        peers, notes = [None] * len(cases), [f"MISSING PEER: dynamax, as {error}"]
    for (name, method, steps), our, peer in zip(cases, ours, peers, strict=True):
        # dynamax adds 1e-9 to the covariances that it inverts.
        if peer and not isclose(peer["value"], our["value"], rel_tol=1e-6):
            notes.append(f"DIFFERENT VALUE: {peer['value']} against our {our['value']} for {name}, {method}, {steps}")
        size = f"{len(SYSTEMS[name].start)}, {len(SYSTEMS[name].noise)}, {steps}"
        theirs = (
            [f"{peer['seconds'] * 1e6:,.0f}", f"{peer['seconds'] / our['seconds']:.1f}x"] if peer else ["missing", "-"]
        )
        rows.append([name, method, size, f"{our['seconds'] * 1e6:,.0f}", *theirs, "2x"])
    columns = ["system", "filter", "states, series, steps", "ours", "dynamax", "dynamax / ours", "goal"]
    show("Nonlinear filters: value and gradient, in µs", columns, rows, notes)
