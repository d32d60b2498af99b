import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import pm_sysinfo as psi
from pm_sysinfo.statespace import filter_states, forecast, leave_one_out, smooth
from tests.statespace.hmm.paths import Paths
from tests.statespace.hmm.test_distribution import MEANS, MOVES, START, VARYING, X, Y, model_of, normal

SERIES = pd.Series(Y, pd.period_range("2001-01", periods=7, freq="M"))
SWAP, QUIET = np.eye(2)[::-1], {"progressbar": False, "random_seed": 0}


def paths(y, means=MEANS):
    return Paths(START, MOVES, np.nan_to_num(normal(y, means)))


def test_states_and_densities_for_each_draw_and_unit():
    means = np.array([[MEANS, MEANS[::-1]], [MEANS + 1, MEANS - 1]])
    posterior = xr.Dataset({"m": (("chain", "draw", "k"), means)})
    with pm.Model():
        panel = {"a": SERIES, "b": SERIES[2:6]}
        psi.HiddenMarkov("y", START, MOVES, pm.Normal.dist(pm.Normal("m", shape=2)), observed=panel)
        smoothed, filtered = smooth(posterior, "y", **QUIET), filter_states(posterior, "y", **QUIET)
        left_out = leave_one_out(posterior, "y", **QUIET)["log_likelihood"]["y"]
    assert smoothed["probabilities"].dims == ("chain", "draw", "unit", "time", "state")
    for at in np.ndindex(2, 2):
        late = paths(Y[2:6], means[at])
        assert_allclose(smoothed["probabilities"][at][0], paths(Y, means[at]).smoothed)
        assert_allclose(smoothed["probabilities"][at][1, 2:6], late.smoothed)
        assert_array_equal(smoothed["viterbi"][at][1, :6], [np.nan, np.nan, *late.likeliest])
        assert_allclose(filtered["probabilities"][at][0, 3], paths(Y[:4], means[at]).smoothed[-1])
        assert_allclose(filtered["log_density"][at][1].sum(), late.loglik)
        assert_allclose(left_out[at][-1], late.loglik - paths(Y[2:4], means[at]).loglik)
    assert left_out.shape == (2, 2, 8)


def test_a_forecast_follows_the_filter():
    rows = SERIES.dropna().iloc[::-1]
    result = forecast({}, "y", 2, model_of(observed=rows), draws=2000, **QUIET)
    truth, states = paths(np.r_[Y, np.nan, np.nan]).smoothed[-2:], result["states"].to_numpy()[0]
    assert list(result["time"].to_index().astype(str)) == ["2001-08", "2001-09"]
    assert_allclose(result["probabilities"][0, 0], truth)
    assert_allclose(states.mean(0), truth[:, 1], atol=4 * 0.5 / 2000**0.5)
    noise = result["y"].to_numpy()[0] - MEANS[states]
    assert_allclose([noise.mean(), noise.std()], [0, 1], atol=4 / 4000**0.5)


@pytest.mark.parametrize("data", ["plain", "rows left out", "staggered"])
def test_a_forecast_needs_the_future_of_what_varies(data):
    observed = {"plain": Y, "rows left out": SERIES.dropna(), "staggered": {"a": SERIES, "b": SERIES[2:]}}[data]
    with pm.Model() as model:
        x = pm.Data("x", X[~np.isnan(Y), 0] if data == "rows left out" else X[:, 0])
        stay = pm.Data("stay", np.r_[np.full(6, 0.5), 1])[:, None, None]
        emission = pm.Normal.dist(np.array([0, 10]) + x[:, None], 1e-3)
        psi.HiddenMarkov("y", START, stay * np.eye(2) + (1 - stay) * SWAP, emission, observed=observed)
    future = {"x": [100, 200], "stay": [0, 1]}
    result = forecast({}, "y", 2, model, future=future, draws=2, **QUIET)
    assert_allclose(result["y"], np.broadcast_to([100, 210], result["y"].shape), atol=0.01)
    for name in future:
        with pytest.raises(ValueError, match=rf"needs 2 future values.*{name}"):
            forecast({}, "y", 2, model, future={key: future[key] for key in future if key != name}, **QUIET)
    with pytest.raises(ValueError, match="Build it from"):
        forecast({}, "y", 2, model_of(transition=VARYING), **QUIET)
    with pytest.raises(ValueError, match="Build it from"):
        forecast({}, "y", 2, model_of(pm.Normal.dist(MEANS + X)), **QUIET)


def test_a_forecast_feeds_its_draws_back_from_each_units_end():
    panel = [np.array([1.0, 1, 2, 4]), np.array([1.0, 1, 2])]
    model = model_of(lambda a, b: pm.Normal.dist(a + b * [1, 2], 1e-6), panel, [1, 0], SWAP, order=2)
    result = forecast({}, "y", 3, model, draws=2, **QUIET)
    assert_allclose(result["y"], np.broadcast_to([6, 14, 20], (1, 2, 2, 3)), atol=1e-3)
    with pytest.raises(NotImplementedError, match="cannot be left out"):
        leave_one_out({}, "y", model, **QUIET)


def test_draws_without_density_are_refused():
    with pytest.raises(ValueError, match="no density"):
        smooth({}, "y", model_of(pm.Uniform.dist(0, MEANS)), draws=1, **QUIET)
