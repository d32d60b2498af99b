"""Known answers, and the KFAS results that statsmodels ships."""

from importlib.resources import files

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from statsmodels.datasets import macrodata

import pm_sysinfo as psi
from models.nile import nile_flow
from pm_sysinfo.statespace import kalman_smoother
from tests.statespace import dense

nan = np.nan
MODEL_A = psi.LinearSystem(0.9, [1, 2], 0.5, [[1, 0.3], [0.3, 2]], (0, 2))


def autoregression(sd):
    return psi.LinearSystem(0.5, 1, sd**2, 0, "stationary")


@pytest.mark.parametrize(
    ("system", "y", "expected"),
    [
        (lambda: MODEL_A, [[1, 2], [0, -1], [0.5, 1]], -9.372648216390),
        (lambda: MODEL_A, [[1, nan], [nan, nan], [0.5, 1]], -4.534589600530),
        (lambda: autoregression(1), [1, 0.5, -0.2], -3.376906635840),
        (lambda: autoregression(1e-4), [1e-4, 0.5e-4, -0.2e-4], 24.254114480089),
    ],
)
def test_small_cases(system, y, expected):
    assert kalman_smoother(system(), y).loglik == pytest.approx(expected, abs=1e-11)
    with pm.Model() as model:
        psi.StateSpace("y", system(), observed=y)
    assert not model.free_RVs and not model.deterministics
    assert model.logp().eval() == pytest.approx(expected, abs=1e-11)


def test_nile():
    result = kalman_smoother(psi.Level(1469.1**0.5) + psi.Noise(15099**0.5), nile_flow())
    assert result.loglik == pytest.approx(-633.464564, abs=1e-6)
    assert_allclose(result.smoothed_mean[[0, -1], 0], [1111.6683, 798.3703], atol=1e-4)
    assert result.index[0] == 1871


def test_minus_9999_is_data():
    result = kalman_smoother(psi.Noise(1e4), [-9999.0])
    assert result.loglik == pytest.approx(-np.log(2e8 * np.pi) / 2 - 0.9999**2 / 2)


def kfas(name):
    return pd.read_csv(files("statsmodels") / f"tsa/statespace/tests/results/results_{name}_R.csv")


def columns(table, prefix):
    return table.filter(regex=rf"^{prefix}_?\d*$").dropna().to_numpy()


def diffuse_cases():
    growth = 400 * np.diff(np.log(macrodata.load().data[["realgdp", "realcons"]].to_numpy()), axis=0)[:20]
    gaps = growth.copy()
    gaps[:5, 0] = gaps[8:12] = nan
    var, trend = (
        ([[0.5, 0.3], [0.2, 0.4]], np.eye(2), [2, 3]),
        ([[1, 1], [0, 1]], [1, 0], [8.253, 2.334], 1.993),
    )
    pair = np.vstack([[10.2394, 8.2304], np.ones((9, 2))])
    return {
        "local_level": ((1, 1, 8.253, 1.993, "diffuse"), [10.2394] + [1] * 9),
        "local_linear_trend": ((*trend, "diffuse"), [10.2394, 4.2039, 6.123123] + [1] * 7),
        "local_linear_trend_missing": ((*trend, "diffuse"), [10.2394, nan, 6.123123] + [1] * 7),
        "common_level": ((np.eye(2), [[1, 0], [0.1111, 1]], [3.2324, 0], 1, "diffuse"), pair),
        "common_level_restricted": ((1, [1, 0.1111], 3.2324, 1, "diffuse"), pair),
        "var1": ((*var, 0, "diffuse"), growth),
        "var1_missing": ((*var, 0, "diffuse"), gaps),
        "var1_mixed": ((*var, 0, ["diffuse", (0, 3 / 0.84)]), growth),
        "var1_measurement_error": ((*var, [4, 5], "diffuse"), growth),
        "dfm": (([[0.9, 0.1], [1, 0]], [[0.5, 0], [1, 0]], [1, 0], [1.5, 2], "diffuse"), growth),
    }


@pytest.mark.parametrize("name", diffuse_cases())
def test_kfas_exact_diffuse(name):
    arguments, y = diffuse_cases()[name]
    system, table = psi.LinearSystem(*arguments), kfas(f"exact_initial_{name}")
    result = kalman_smoother(system, y)
    # KFAS leaves out ½ log 2π for each diffuse state.
    assert result.loglik + system.diffuse.sum() * np.log(2 * np.pi) / 2 == pytest.approx(table.llf[0], abs=1e-8)
    # These files are wrong up to the last diffuse step, where a noiseless 9.98 is smoothed to 19.95.
    first = {"common_level_restricted": 1, "var1_mixed": 1, "dfm": 2}.get(name, 0)
    assert_allclose(result.filtered_mean[first:], columns(table, "att")[first:], atol=1e-8, rtol=0)
    assert_allclose(result.smoothed_mean[first:], columns(table, "alphahat")[first:], atol=1e-8, rtol=0)
    cov = result.smoothed_cov.reshape(len(y), -1)
    ours, theirs = (cov.sum(1), table.sumV.dropna()) if "sumV" in table else (cov, columns(table, "V"))
    assert_allclose(ours[first:], theirs[first:], atol=1e-8, rtol=0)
    _, mean, cov = dense.smooth(*system.arrays, np.reshape(y, (len(y), -1)), system.diffuse)
    assert_allclose(result.smoothed_mean, mean, atol=1e-8, rtol=0)
    assert_allclose(result.smoothed_cov, cov, atol=1e-8, rtol=0)


@pytest.mark.parametrize("name", ["smoothing", "intercepts"])
def test_kfas_with_gaps_and_offsets(name):
    levels = macrodata.load().data[["realgdp", "realcons", "realinv"]]
    y = np.array(levels.diff()[1:] if name == "smoothing" else levels / levels.std())
    y[:50, 0] = y[19:70, 1] = y[39:90, 2] = y[119:130, 0] = y[119:130, 2] = nan
    offsets = {"state_offset": [4, 5, 6], "observation_offset": [1, 2, 3]} if name == "intercepts" else {}
    result = kalman_smoother(psi.LinearSystem(np.eye(3), np.eye(3), 1, 1, (0, 1e6), **offsets), y)
    table = kfas(name)
    assert_allclose(result.smoothed_mean, columns(table, "alphahat"), atol=1e-8, rtol=1e-8)
    # Before the first series appears, KFAS's own variances have lost digits to the prior's 1e6.
    assert_allclose(np.linalg.det(result.smoothed_cov)[50:], table.detV[50:], rtol=1e-8)
    if name == "intercepts":
        assert result.loglik == pytest.approx(-7924.03893566, abs=1e-8)
