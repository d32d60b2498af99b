"""Start workers, and print what they measured."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

ROOT = Path(__file__).resolve().parents[1]
PEERS = ROOT / ".peers"


class MissingPeerError(Exception):
    pass


def run_worker(module: str, *arguments: Any, peer: str | None = None, **environment: str) -> list[Any]:
    """Run `benchmarks.workers.<module>` in the peer's environment, or in ours."""
    python = PEERS / peer / "bin/python" if peer else Path(sys.executable)
    if not python.exists():
        raise MissingPeerError(f"it is not installed in .peers/{peer}")
    command = [str(python), "-m", f"benchmarks.workers.{module}", *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        failure = MissingPeerError if peer else RuntimeError
        raise failure(f"it failed: {done.stderr.strip()[-600:]}")
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith(("{", "["))]


def show(title: str, columns: list[str], rows: list[list[str]], notes: list[str]) -> None:
    table = Table(*columns, title=title, title_justify="left", box=None)
    for column in table.columns[1:]:
        column.justify = "right"
    for row in rows:
        table.add_row(*row)
    console = Console(width=130, markup=False)
    console.print("\n", table)
    for note in notes:
        console.print(note)
