"""Time and memory as series grow long."""

import json

from rich.progress import track

from benchmarks.running import run_worker, show

_CASES = [
    *((kind, 4, 2, n) for kind in ("constant", "gaps") for n in (10_000, 100_000, 1_000_000)),
    *(("gaps", 50, 2, n) for n in (1000, 10_000, 100_000)),
]


def main() -> None:
    rows = []
    for kind, m, p, n in track(_CASES, "Timing long series", transient=True):
        (result,) = run_worker("long_series", json.dumps([(kind, m, p, n)]))
        rows.append([kind, f"{m}, {p}, {n:,}", f"{result['seconds'] / n * 1e9:,.0f}", f"{result['bytes'] / 1e9:.2f}"])
    columns = ["case", "states, series, steps", "ns a step", "peak GB"]
    show(
        "Value and gradient of long series",
        columns,
        rows,
        ["Memory is the whole process's, imports included."],
    )
