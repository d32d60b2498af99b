"""`ContinuousSystem` against dense Gaussian processes."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pm_sysinfo as psi
from pm_sysinfo.core.arrays import UNCOMPILED
from pm_sysinfo.statespace import kalman_smoother

RNG = np.random.default_rng(0)
TIMES = np.exp(RNG.uniform(-8, 3, 40)).cumsum()
Y = pd.Series(RNG.normal(size=40), TIMES)
APART, ELAPSED = np.abs(TIMES[:, None] - TIMES), TIMES - TIMES[0]
NOISE = 0.3 * np.eye(40)


def matern(length):
    """Of smoothness 5/2 and variance 1."""
    rate = 5**0.5 / length
    drift = [[0, 1, 0], [0, 0, 1], [-(rate**3), -3 * rate**2, -3 * rate]]
    return psi.ContinuousSystem(drift, [1, 0, 0], [0, 0, 16 / 3 * rate**5], 0.3, "stationary")


def flat_start_loglik(mean, cov, basis):
    """The density of Y with a flat prior on the coefficients of ``basis``, by generalised least squares."""
    information = basis.T @ np.linalg.solve(cov, basis)
    fitted = mean + basis @ np.linalg.solve(information, basis.T @ np.linalg.solve(cov, Y - mean))
    return stats.multivariate_normal(fitted, cov).logpdf(Y) - 0.5 * np.linalg.slogdet(information)[1]


@pytest.mark.parametrize("length", [1e-4, 2, 1e5])
def test_a_matern_process(length):
    r = 5**0.5 * APART / length
    expected = stats.multivariate_normal(cov=(1 + r + r**2 / 3) * np.exp(-r) + NOISE).logpdf(Y)
    assert kalman_smoother(matern(length), Y).loglik == pytest.approx(expected, abs=1e-9)


def test_a_known_start_and_an_offset():
    system, decay = psi.ContinuousSystem(-0.2, 1, 0.8, 0.3, (5, 0.1), offset=0.4), np.exp(-0.2 * ELAPSED)
    cov = 2 * np.exp(-0.2 * APART) + (0.1 - 2) * np.outer(decay, decay) + NOISE
    assert kalman_smoother(system, Y).loglik == pytest.approx(stats.multivariate_normal(2 + 3 * decay, cov).logpdf(Y))


def test_a_diffuse_integrated_wiener_process():
    system = psi.ContinuousSystem([[0, 1], [0, 0]], [1, 0], [0, 0.01], 0.3, "diffuse")
    earlier = np.minimum.outer(ELAPSED, ELAPSED)
    cov = 0.01 * earlier**2 * (earlier / 3 + APART / 2) + NOISE
    assert kalman_smoother(system, Y).loglik == pytest.approx(flat_start_loglik(0, cov, np.vander(ELAPSED, 2)))


def test_a_mixed_start_and_a_sum():
    mixed = psi.ContinuousSystem(
        np.diag([0, -0.2]), [1, 1], [0.5, 0.8], 0.3, ["diffuse", "stationary"], offset=[0.1, 0.4]
    )
    walk = psi.ContinuousSystem(0, 1, 0.5, 0, "diffuse", offset=0.1)
    total = walk + psi.ContinuousSystem(-0.2, 1, 0.8, 0, "stationary", offset=0.4) + psi.Noise(0.3**0.5)
    cov = 0.5 * np.minimum.outer(ELAPSED, ELAPSED) + 2 * np.exp(-0.2 * APART) + NOISE
    expected = flat_start_loglik(0.1 * ELAPSED, cov, np.ones((40, 1)))
    for fit in (kalman_smoother(mixed, Y), kalman_smoother(total, Y)):
        assert fit.loglik == pytest.approx(expected)
    np.testing.assert_allclose(kalman_smoother(mixed, Y).smoothed_mean, kalman_smoother(total, Y).smoothed_mean)


def test_dates_are_read_in_the_unit_of_time():
    hours = pd.Series(Y.to_numpy(), RNG.integers(1, 100, 40).cumsum()).rename_axis("hour")
    dated = hours.set_axis(pd.Timestamp("2020-01-01") + pd.to_timedelta(hours.index, "h"))
    daily = psi.ContinuousSystem(-2.4, 1, 24, 0.3, "stationary", time_unit="1D")
    hourly = psi.ContinuousSystem(-0.1, 1, 1, 0.3, "stationary")
    assert kalman_smoother(daily, dated[::-1]).loglik == pytest.approx(kalman_smoother(hourly, hours).loglik)


@pytest.mark.parametrize(
    ("drift", "cov", "initial", "message"),
    [
        ([[0, 1], [-1, 0]], 1, "stationary", "no stationary start"),
        ([[0, 0], [1, -1]], 1, ["diffuse", "stationary"], "depend on the others"),
        (np.zeros((2, 3)), 1, "diffuse", "drift must have shape"),
        (-np.eye(2), [[1, 2], [2, 1]], "diffuse", "process_cov must be positive semidefinite"),
        (-np.eye(2), 1, "settled", "initial must be"),
    ],
)
def test_bad_arguments_are_named(drift, cov, initial, message):
    with pytest.raises(ValueError, match=message):
        psi.ContinuousSystem(drift, [1, 0], cov, 1, initial)


def test_a_panel_has_its_own_times_and_rates():
    panel, rates = {"a": Y[:25], "b": Y[10:]}, np.array([0.2, 3.0])
    with pm.Model() as model:
        psi.StateSpace(
            "y", psi.ContinuousSystem(-pm.Flat("rate", shape=(2, 1, 1)), 1, 1, 0.3, "stationary"), observed=panel
        )
    expected = sum(
        kalman_smoother(psi.ContinuousSystem(-rate, 1, 1, 0.3, "stationary"), y).loglik
        for rate, y in zip(rates, panel.values(), strict=True)
    )
    assert model.compile_logp(mode=UNCOMPILED)({"rate": rates[:, None, None]}) == pytest.approx(expected)


def test_a_forecast_decays_over_the_times_asked_for():
    ahead, draws = np.array([0.1, 1, 5]), 4000
    with pm.Model():
        psi.StateSpace("y", psi.ContinuousSystem(-pm.Flat("rate"), 1, 1, 0, "stationary", offset=1), observed=Y)
        paths = psi.forecast({"rate": 0.5}, "y", TIMES[-1] + ahead, draws=draws, random_seed=0, progressbar=False)["y"]
    mean, sd = 2 + (Y.iloc[-1] - 2) * np.exp(-ahead / 2), np.sqrt(1 - np.exp(-ahead))
    scores = (paths.to_numpy().reshape(draws, 3) - mean) / sd
    np.testing.assert_allclose([scores.mean(0), scores.std(0) - 1], 0, atol=4.5 / draws**0.5)
