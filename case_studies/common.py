"""How a case study is run: it prints its conclusion, and fails if the data do not bear it out."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import typer


class Conclusion(NamedTuple):
    text: str
    holds: Any  # true or false, perhaps as NumPy's


def command(name: str, run: Callable[..., Conclusion], source: str | None = None) -> None:
    """A study whose data may not be redistributed says where to get them in ``source``, and has ``run(out, data)``."""
    folder = Path("results/studies", name)

    def main(out: Path = folder) -> None:
        conclude(out)

    def main_with_data(out: Path = folder, data: Path | None = None) -> None:
        if data is None:
            print(f"The {name} study is skipped: it needs --data FILE, {source}")
        elif not data.is_file():
            raise SystemExit(f"There is no file {data}. The study needs {source}")
        else:
            conclude(out, data)

    def conclude(out: Path, *data: Path) -> None:
        out.mkdir(parents=True, exist_ok=True)
        text, holds = run(out, *data)
        print(f"\n{text}\nFigures are in {out}.")
        if not holds:
            raise SystemExit("The conclusion does not hold.")

    typer.run(main if source is None else main_with_data)
