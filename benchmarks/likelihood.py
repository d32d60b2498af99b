"""Value and gradient of a state-space likelihood, against the fastest peer."""

import json
from collections.abc import Callable
from math import isclose

from rich.progress import track

from benchmarks import stan
from benchmarks.running import MissingPeerError, run_worker, show
from benchmarks.workers.problem import make

type Case = tuple[str, int, int, int]

_PROGRAMS: dict[str, Callable[[list[Case]], list[dict[str, float]]]] = {
    "ours": lambda cases: run_worker("ours", json.dumps(cases)),
    "Stan": lambda cases: stan.measure([make(*case) for case in cases]),
    "dynamax": lambda cases: run_worker("dynamax_filter", json.dumps(cases), peer="dynamax"),
    "pymc-extras": lambda cases: run_worker("pymc_extras_filters", json.dumps(cases), peer="pymc-extras"),
}


def main() -> None:
    _compare("Value and gradient, in µs", [(1, 1, 100), (2, 1, 1000), (4, 2, 1000), (13, 1, 500), (20, 5, 2000)])


def untuned() -> None:
    sizes = [(1, 1, 5000), (3, 3, 700), (5, 1, 100), (9, 2, 600), (2, 12, 500), (33, 4, 800)]
    _compare("Value and gradient on sizes that were not tuned on, in µs", sizes)


def _compare(title: str, sizes: list[tuple[int, int, int]]) -> None:
    cases = [(kind, *size) for kind in ("constant", "gaps", "varying") for size in sizes]
    results, notes, rows = {}, [], []
    for name, measure in track(_PROGRAMS.items(), "Timing each program", transient=True):
        try:
            results[name] = measure(cases)
        except MissingPeerError as error:
            notes.append(f"MISSING PEER: {name}, as {error}")
    for k, (kind, m, p, n) in enumerate(cases):
        ours, peers = (
            results["ours"][k],
            {name: result[k] for name, result in results.items() if name != "ours"},
        )
        # The peers that add jitter are this far from exact.
        notes += [
            f"DIFFERENT VALUE: {name} gives {peer['value']} for {cases[k]}, and we give {ours['value']}"
            for name, peer in peers.items()
            if not isclose(peer["value"], ours["value"], rel_tol=1e-6)
        ]
        times = [f"{results[name][k]['seconds'] * 1e6:,.1f}" if name in results else "missing" for name in _PROGRAMS]
        ratio = f"{min(peer['seconds'] for peer in peers.values()) / ours['seconds']:.1f}x" if peers else "-"
        rows.append([kind, f"{m}, {p}, {n}", *times, ratio, "10x" if kind == "constant" and n >= 500 else "4x"])
    show(title, ["case", "states, series, steps", *_PROGRAMS, "best peer / ours", "goal"], rows, notes)
