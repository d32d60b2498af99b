"""How a case study is run: it prints its conclusion, and fails if the data do not bear it out."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import typer


class Conclusion(NamedTuple):
    text: str
    holds: Any  # true or false, perhaps as NumPy's


def command(name: str, run: Callable[[Path], Conclusion]) -> None:
    def main(out: Path = Path("results/studies", name)) -> None:
        out.mkdir(parents=True, exist_ok=True)
        text, holds = run(out)
        print(f"\n{text}\nFigures are in {out}.")
        if not holds:
            raise SystemExit("The conclusion does not hold.")

    typer.run(main)
