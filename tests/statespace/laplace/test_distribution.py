import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pm_sysinfo as psi
from pm_sysinfo.core.roles import roles
from pm_sysinfo.statespace.laplace.densities import BINOMIAL, NEGATIVE_BINOMIAL, POISSON, VOLATILITY
from tests.statespace.laplace.dense import Dense, one_state

MONTHS = pd.period_range("2020-01", periods=9, freq="M")
COUNTS = pd.Series([3, 0, 5, np.nan, 2, 7], MONTHS[:6])
EXPOSURE = pd.Series([1.0, 0.5, 2, 1, 1, 3, 10, 20, 0], MONTHS)
QUIET = {"progressbar": False, "random_seed": 0}


def model_of(system, family, y, **kwargs):
    with pm.Model() as model:
        psi.NonGaussianStateSpace("y", system, family, observed=y, **kwargs)
    return model


def logp(model):
    return model.logp(sum=False)[0].eval(mode="FAST_COMPILE")


def dense(y, family, parameter=0.0, **kwargs):
    return Dense(one_state(y, family, parameter, variance=0.09, **kwargs))


@pytest.mark.parametrize(
    ("family", "arguments", "code", "same"),
    [
        ("poisson", {"exposure": EXPOSURE}, POISSON, {"offset": np.log(EXPOSURE[:6])}),
        ("negative_binomial", {"alpha": 3, "exposure": 2}, NEGATIVE_BINOMIAL, {"parameter": 3, "offset": np.log(2)}),
        ("binomial", {"n": [9, 1, 5, 2, 4, 8]}, BINOMIAL, {"parameter": [9, 1, 5, 2, 4, 8]}),
        ("volatility", {"mu": 2}, VOLATILITY, {"parameter": 2}),
    ],
)
def test_each_family_with_noise_as_overdispersion(family, arguments, code, same):
    model = model_of(psi.Level(0.3) + psi.Noise(0.2), family, COUNTS, **arguments)
    assert logp(model) == pytest.approx(dense(COUNTS, code, noise=0.04, **same).laplace)
    assert not roles(model)[model["y"]].exact


def test_rows_meet_by_date():
    model = model_of(psi.Level(0.3), "poisson", COUNTS.dropna()[::-1], exposure=EXPOSURE.drop(MONTHS[3]))
    expected = dense(COUNTS, POISSON, offset=np.log(EXPOSURE[:6])).laplace
    assert logp(cloudpickle.loads(cloudpickle.dumps(model))) == pytest.approx(expected)


def test_panels_and_several_series():
    panel, alpha = {"a": COUNTS, "b": COUNTS[2:] + 1}, np.array([2.0, 5.0])
    exposure = {"a": EXPOSURE, "b": 2 * EXPOSURE[2:]}
    model = model_of(psi.Level(0.3), "negative_binomial", panel, alpha=alpha[:, None], exposure=exposure)
    each = [
        dense(y, NEGATIVE_BINOMIAL, a, offset=np.log(exposure[unit][y.index])).laplace
        for a, (unit, y) in zip(alpha, panel.items(), strict=True)
    ]
    np.testing.assert_allclose(logp(model), each)
    assert psi.forecast({}, "y", 2, model, draws=3, **QUIET)["y"].shape == (1, 3, 2, 2)

    both = psi.LinearSystem(np.eye(2), np.eye(2), 0.09, 0, "diffuse")
    columns = pd.DataFrame(exposure).fillna(1)[["b", "a"]]
    model = model_of(both, "negative_binomial", pd.DataFrame(panel), alpha=alpha, exposure=columns)
    assert logp(model) == pytest.approx(sum(each))


def test_the_gradient_reaches_every_kind_of_parameter():
    with pm.Model() as model:
        x = pm.Normal("x", shape=4)
        system = psi.Level(pm.math.exp(x[0])) + psi.Regression(np.arange(6.0), x[1])
        exposure = pm.math.sigmoid(x[2]) * np.array([1, 0, 2, 1, 1, 3])
        psi.NonGaussianStateSpace("y", system, "negative_binomial", alpha=x[3], exposure=exposure, observed=COUNTS)
    value, gradient = model.compile_logp(mode="FAST_COMPILE"), model.compile_dlogp(mode="FAST_COMPILE")
    at = np.array([-1, 0.2, 0.3, 2])
    slopes = [(value({"x": at + step}) - value({"x": at - step})) / 2e-5 for step in 1e-5 * np.eye(4)]
    np.testing.assert_allclose(gradient({"x": at}), slopes, atol=1e-5)
    assert value({"x": -at}) == -np.inf


@pytest.mark.parametrize(
    ("family", "arguments", "given"),
    [
        ("poisson", {"exposure": 3}, lambda s: stats.poisson(3 * np.exp(s))),
        ("negative_binomial", {"alpha": 2}, lambda s: stats.nbinom(2, 2 / (2 + np.exp(s)))),
        ("binomial", {"n": 4}, lambda s: stats.binom(4, special.expit(s))),
        ("volatility", {"mu": 1}, lambda s: stats.norm(1, np.exp(s / 2))),
    ],
)
def test_draws_follow_the_true_model(family, arguments, given):
    system = psi.LinearSystem(0.5, 1, 0.75, 0.16, "stationary", state_offset=0.25)
    variable = psi.NonGaussianStateSpace.dist(system, family, steps=200_000, **arguments)
    draws = pm.draw(variable, random_seed=0, mode="FAST_COMPILE")[::10]
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    for level in (0, 1, 3):
        expected = given(0.5 + np.sqrt(1 + 0.16) * nodes).cdf(level) @ weights / weights.sum()
        assert (draws <= level).mean() == pytest.approx(expected, abs=4 * 0.5 / np.sqrt(20_000))


def test_smoothing_and_forecasts():
    model = model_of(psi.Level(0.3) + psi.Noise(0.2), "poisson", COUNTS, exposure=EXPOSURE)
    smooth = psi.smooth({}, "y", model, draws=5000, **QUIET)
    assert "Laplace" in smooth.attrs["approximate"]
    # The level is the dense signal less its noise, whose mode is the noise's variance times the slope.
    oracle = dense(COUNTS, POISSON, noise=0.04, offset=np.log(EXPOSURE[:6]))
    signal, seen = oracle.signal(oracle.mode), COUNTS.notna()
    level = signal - 0.04 * (COUNTS[seen] - np.exp(signal)) - np.log(EXPOSURE[:6][seen])
    np.testing.assert_allclose(smooth["signal"].mean(["chain", "draw"])[seen.to_numpy()], level, atol=0.025)

    ahead = psi.forecast({}, "y", 3, model, draws=5000, **QUIET)
    last = smooth["signal"][0, :, -1]
    variance = float(last.var()) + 0.09 * np.arange(1, 4) + 0.04
    expected = EXPOSURE[6:] * np.exp(float(last.mean()) + variance / 2)
    np.testing.assert_allclose(ahead["y"].mean(["chain", "draw"]), expected, rtol=0.07)
    assert list(ahead["time"].to_index()) == list(MONTHS[6:])


def test_a_forecast_needs_the_future_exposure():
    model = model_of(psi.Level(0.3), "poisson", COUNTS.to_numpy(), exposure=np.arange(1.0, 7))
    with pytest.raises(ValueError, match="2 future values of 'exposure'"):
        psi.forecast({}, "y", 2, model, **QUIET)
    ahead = psi.forecast({}, "y", 2, model, future={"exposure": [0, 1e6]}, draws=5, **QUIET)["y"]
    assert (ahead[..., 0] == 0).all() and (ahead[..., 1] > 1e4).all()


@pytest.mark.parametrize(
    ("family", "y", "arguments", "message"),
    [
        ("gamma", [1, 2], {}, "family must be one of"),
        ("poisson", [1, 2], {"n": 3}, "takes exposure, but not n"),
        ("binomial", [1, 2], {}, "needs n="),
        ("poisson", [1, 2.5], {}, r"whole numbers, zero or more, but one is 2.5 at \[1\]"),
        ("poisson", [1, -2], {}, "whole numbers"),
        ("poisson", [1, 2], {"exposure": [1, 0]}, "count of 2 with no exposure"),
        ("poisson", [1, 2], {"exposure": [1, -1]}, "exposure must be zero or more"),
        ("poisson", [1, 2], {"exposure": [1, 2, 3]}, "does not fit the data's"),
        ("poisson", COUNTS, {"exposure": EXPOSURE[1:]}, "exposure has no row for 2020-01"),
        ("binomial", [1, 5], {"n": 4}, "5 is more than its n"),
        ("binomial", [1, 2], {"n": 4.5}, "n must be whole numbers"),
        ("negative_binomial", [1, 2], {"alpha": 0}, "alpha must be positive"),
        ("binomial", [4, 4], {"n": 4}, "drive a diffuse state to infinity"),
        ("poisson", {"a": COUNTS, "b": 0 * COUNTS}, {}, r"data of \['b'\] drive a diffuse state"),
    ],
)
def test_bad_input_is_named(family, y, arguments, message):
    with pm.Model(), pytest.raises((TypeError, ValueError), match=message):
        psi.NonGaussianStateSpace("y", psi.Level(pm.HalfNormal("sigma")), family, observed=y, **arguments)


def test_a_season_of_zeros_needs_a_proper_start():
    y = np.tile([3, 0, 2, 4], 5)
    with pytest.raises(ValueError, match="drive a diffuse state"):
        model_of(psi.Level(0.1) + psi.Seasonal(4, 0.1), "poisson", y)
    assert np.isfinite(logp(model_of(psi.Level(0.1) + psi.Seasonal(4, 0.1, initial=(0, 4)), "poisson", y)))


def test_sampling_then_reweighting_recovers_the_true_posterior():
    """Three sparse counts, for which the true likelihood is a triple integral and the approximation is biased."""
    y, grid = [0.0, 1.0, 0.0], np.linspace(0.02, 3.98, 100)
    with pm.Model():
        level = psi.Level(pm.Uniform("sigma", 0, 4))
        psi.NonGaussianStateSpace("y", level, "poisson", observed=pm.Data("counts", y))
        idata = pm.sample(1500, tune=300, chains=2, cores=1, nuts_sampler="nutpie", **QUIET)
        check = psi.statespace.particle_check(idata, "y", **QUIET)
        replicas = pm.sample_posterior_predictive(idata, **QUIET)["posterior_predictive"]["y"]
    # Integrating the level out leaves the chance that the one event falls in the middle step.
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    steps = np.exp(grid[:, None] * nodes)
    true = 1 / (1 + steps[:, :, None] + steps[:, None, :]) @ weights @ weights / weights.sum() ** 2 / np.sqrt(2 * np.pi)
    approximate = np.exp([Dense(one_state(y, POISSON, variance=sigma**2)).laplace for sigma in grid])
    correction = np.log(true.sum() / approximate.sum())
    assert abs(check.evidence_correction - correction) < 4 * check.evidence_se < abs(correction)
    assert check.idata["posterior"]["sigma"].mean() == pytest.approx(np.average(grid, weights=true), abs=0.15)
    assert check.noise < 0.5 and "observed_data" in check.idata.children
    assert replicas.shape == (2, 1500, 3) and (replicas % 1 == 0).all()
