"""The `pm-sysinfo` command. Its heavy imports wait until they are needed, so that mistakes show at once."""

import runpy
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """Geometry, information and dynamics for PyMC."""


@app.command()
def compare(
    file: Annotated[Path, typer.Argument(help="A Python file that defines build() or model.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write. By default, a new folder in results/.")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Makes the run repeatable.")] = None,
) -> None:
    """Compare variational fits of a model with MCMC. Writes draws.nc and report.html."""
    model = _load_model(file)

    import numpy as np

    from pm_sysinfo.inference.comparison import compare_inference, sample_posterior
    from pm_sysinfo.inference.density import check_model
    from pm_sysinfo.inference.storage import save_draws

    with _failing_as(f"Cannot compare {file}"):
        check_model(model)
    folder = out or _new_folder(file.stem)
    with _failing_as(f"Cannot write to {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    draws, page, rng = folder / "draws.nc", folder / "report.html", np.random.default_rng(seed)

    with _failing_as("Sampling failed"):
        idata = sample_posterior(model, rng, sys.stderr.isatty())
    with _failing_as(f"Cannot save the draws in {draws}"):
        save_draws(idata, draws)
    typer.echo(f"Draws:  {draws}\n")
    with _failing_as(f"The draws are safe in {draws}, but the report failed"):
        page.unlink(missing_ok=True)  # An earlier run's page must not pass for these draws'.
        comparison = compare_inference(model, idata=idata, random_seed=rng)
        typer.echo(comparison)
        comparison.to_html(page, title=f"{file.stem}: variational against MCMC")
    typer.echo(f"\nReport: {page}")


def _load_model(file: Path) -> Any:
    if not file.is_file():
        _fail(f"{file} is a folder, not a model file." if file.is_dir() else f"There is no file {file}.")
    sys.path.insert(0, str(file.resolve().parent))  # As `python FILE` does, for the file's own imports.
    try:
        names = runpy.run_path(str(file), run_name="__model__")
        builds = callable(names.get("build"))
        model = names["build"]() if builds else names.get("model")
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        _fail(f"{file}{f', line {lines[-1]},' if lines else ''} raised {type(error).__name__}: {error}")
    if not builds and "model" not in names:
        _fail(
            f"{file} defines no model. It needs a function build() that returns a pm.Model, or a variable called model."
        )

    import pymc as pm

    if not isinstance(model, pm.model.core.BaseModel):
        _fail(f"In {file}, {'build() returns' if builds else 'model is'} {type(model).__name__}, not a pm.Model.")
    return model


def _new_folder(name: str) -> Path:
    """results/name, or name-2 and so on, so that an earlier run's draws are never overwritten unasked."""
    folders = (Path("results", name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(folder for folder in folders if not folder.exists())


@contextmanager
def _failing_as(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _fail(f"{what}: {error or type(error).__name__}")


def _fail(message: str) -> NoReturn:
    typer.echo(f"Error: {message}", err=True)
    raise typer.Exit(1)
