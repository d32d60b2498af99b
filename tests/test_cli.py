import datetime

import arviz as az
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from pm_sysinfo.cli import app
from pm_sysinfo.inference import Comparison
from pm_sysinfo.inference.storage import save_draws
from tests.conftest import ROOT

MODEL = "import pymc as pm\nwith pm.Model() as model:\n    pm.Normal('x')\n"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def compare(*arguments):
    return CliRunner().invoke(app, ["compare", *map(str, arguments)], catch_exceptions=False)


def test_the_nile_model(tmp_path):
    result = compare(ROOT / "models/nile.py", "--out", "a/b", "--seed", 1)
    assert result.exit_code == 0
    assert (
        "kl_gap" in result.stdout
        and "meanfield: family too small" in result.stdout
        and "fullrank: good" in result.stdout
    )
    idata = az.from_netcdf("a/b/draws.nc")
    assert idata.posterior["sigma"].shape == (4, 1000, 2) and idata.observed_data["flow"].sel(year=1871) == 1120
    assert "fullrank: good" in (tmp_path / "a/b/report.html").read_text(encoding="utf-8")


def test_a_failed_report_keeps_the_draws_and_earlier_runs(tmp_path, monkeypatch):
    (tmp_path / "neighbour.py").write_text(MODEL)
    (tmp_path / "mine.py").write_text("from neighbour import model\nif __name__ == '__main__':\n    raise SystemExit")
    assert compare("mine.py").exit_code == 0
    first = (tmp_path / "results/mine/draws.nc").read_bytes()
    monkeypatch.setattr(Comparison, "to_html", lambda *_, **__: 1 / 0)
    result = compare("mine.py")
    assert result.exit_code == 1 and "The draws are safe" in result.stderr and "kl_gap" in result.stdout
    assert az.from_netcdf("results/mine-2/draws.nc").posterior["x"].shape == (4, 1000)
    assert (tmp_path / "results/mine/draws.nc").read_bytes() == first


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "There is no file mine.py"),
        ("x = 1", "defines no model"),
        ("model = 3", "model is int, not a pm.Model"),
        ("def build(): pass", "build() returns NoneType"),
        ("def build():\n    return {}['flow']", "mine.py, line 2, raised KeyError: 'flow'"),
        ("def build(data): pass", "missing 1 required positional argument: 'data'"),
        ("def build(:", "SyntaxError"),
        ("import sys\nsys.exit(0)", "line 2, raised SystemExit"),
        (MODEL.replace("Normal('x')", "Poisson('k', 1)"), "['k'] are discrete"),
    ],
)
def test_a_bad_file_gets_one_message(tmp_path, source, message):
    if source is not None:
        (tmp_path / "mine.py").write_text(source)
    result = compare("mine.py")
    assert result.exit_code == 1 and message in result.stderr and result.stderr.count("\n") == 1
    assert not (tmp_path / "results").exists()


def test_an_unusable_folder_is_found_before_sampling(tmp_path):
    (tmp_path / "mine.py").write_text(MODEL)
    result = compare("mine.py", "--out", "mine.py")
    assert result.exit_code == 1 and "Cannot write to mine.py" in result.stderr


@pytest.mark.parametrize(
    "labels",
    [
        pd.period_range("2020Q1", periods=2, freq="Q"),
        pd.date_range("2020", periods=2, tz="Asia/Tokyo"),
        pd.date_range("2020", periods=2),
        pd.Index([datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)]),
        pd.Index(["é", 1]),
        pd.CategoricalIndex(["a", "b"]),
        pd.interval_range(0, 2),
        pd.Index([("a", 1), ("b", 2)], tupleize_cols=False),
    ],
)
def test_any_labels_can_be_saved(tmp_path, labels):
    draws = np.arange(6.0).reshape(1, 3, 2)
    idata = az.from_dict({"posterior": {"x": draws}}, dims={"x": ["when"]})
    idata["posterior"] = (
        idata.posterior.to_dataset().assign_coords(when=labels).assign_attrs(a=None, b={"c": 1}, d=True)
    )
    save_draws(idata, tmp_path / "draws.nc")
    saved = az.from_netcdf(tmp_path / "draws.nc").posterior["x"]
    assert (saved == draws).all() and list(map(str, saved.indexes["when"])) == list(map(str, labels))
