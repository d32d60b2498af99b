"""The builders against Stata's and KFAS's results, which ship with statsmodels, and against statsmodels itself."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.tsa.exponential_smoothing.ets import ETSModel
from statsmodels.tsa.statespace.tests.results import (
    results_dynamic_factor,
    results_sarimax,
    results_structural,
    results_varmax,
)

import pm_sysinfo as psi

RESULTS = Path(results_sarimax.__file__).parent
HALF_LOG_TAU = np.log(2 * np.pi) / 2
ROUNDED = 5e-7  # Stata's parameters are printed to as few as three digits.
UNEMPLOYMENT = sm.datasets.macrodata.load().data["unemp"].to_numpy()
GROWTH = np.diff(np.log(results_varmax.lutkepohl_data), axis=0)[:75]
AIRLINE = np.log(results_sarimax.air2_data)


def loglik(system, y):
    return psi.statespace.kalman_smoother(system, y).loglik


def conditional_loglik(system, y):
    """As Stata and KFAS report it, with no constant for the diffuse steps."""
    return loglik(system, y) + system.diffuse.sum() * HALF_LOG_TAU


def exact(model, parameters):
    model.ssm.tolerance = 0
    return model.smooth(parameters, cov_type="none")


def with_gaps(y):
    return np.where(np.random.default_rng(0).random(y.shape) < 0.15, np.nan, y)


@pytest.mark.parametrize(("unit", "expected"), [(1, -3.376906635840), (1e-4, 24.254114480089)])
def test_a_first_order_autoregression(unit, expected):
    assert loglik(psi.ARIMA(unit, 0.5), unit * np.array([1, 0.5, -0.2])) == pytest.approx(expected, abs=1e-11)


def test_the_airline_model_is_that_of_the_differenced_series():
    terms = {"ma": -0.4018324, "seasonal_ma": -0.5569342, "period": 12}
    system, changes = psi.ARIMA(0.0367167, differences=1, seasonal_differences=1, **terms), np.diff(AIRLINE)
    differenced = loglik(psi.ARIMA(0.0367167, **terms), changes[12:] - changes[:-12])
    assert differenced == pytest.approx(244.6965, abs=5e-5)
    assert loglik(system, AIRLINE) == pytest.approx(differenced - 13 * HALF_LOG_TAU, abs=1e-8)
    assert system.states == 14


def stata_arima_fits():
    table = pd.read_csv(RESULTS / "results_sarimax_coverage.csv")
    table = table[~table["mod"].str.contains("arima(0,2,0) sarima(3,2,2,4)", regex=False)]  # That fit is explosive.
    return [row for row in table.itertuples(index=False) if re.match(r"arima wpi( c)?, .*\(oim\)$", row.mod)]


@pytest.mark.parametrize(("command", "expected", "parameters"), stata_arima_fits())
def test_arima_agrees_with_stata(command, expected, parameters):
    def orders(word):
        found = re.search(rf" {word}\((\d),(\d),(\d)", command)
        return map(int, found.groups()) if found else (0, 0, 0)

    (p, d, q), (seasonal_p, seasonal_d, seasonal_q) = orders("arima"), orders("sarima")
    counts = np.cumsum(["wpi c" in command, p, q, seasonal_p, seasonal_q])
    mean, ar, ma, seasonal_ar, seasonal_ma, (sigma,) = np.split(np.array(parameters.split(","), float), counts)
    seasonal = {"seasonal_ar": seasonal_ar, "seasonal_ma": seasonal_ma, "seasonal_differences": seasonal_d}
    system = psi.ARIMA(abs(sigma), ar, ma, differences=d, period=4, mean=mean.sum(), **seasonal)
    assert conditional_loglik(system, results_sarimax.wpi1_data) == pytest.approx(expected, abs=2e-4)


def test_arima_with_drift_agrees_with_stata():
    fit = results_sarimax.wpi1_stationary
    sigma, mean = fit["params_variance"][0] ** 0.5, fit["params_mean"][0]
    system = psi.ARIMA(sigma, fit["params_ar"], fit["params_ma"], differences=1, mean=mean)
    assert conditional_loglik(system, fit["data"]) == pytest.approx(fit["loglike"], abs=1e-5)


def test_arima_with_gaps_agrees_with_statsmodels():
    y = with_gaps(AIRLINE)
    model = sm.tsa.SARIMAX(y, order=(2, 1, 1), seasonal_order=(1, 1, 2, 4), use_exact_diffuse=True)
    peer = exact(model, [0.3, -0.2, 0.4, 0.5, -0.6, 0.1, 0.01])
    seasonal = {"seasonal_ar": 0.5, "seasonal_ma": [-0.6, 0.1], "seasonal_differences": 1, "period": 4}
    ours = psi.statespace.kalman_smoother(psi.ARIMA(0.1, [0.3, -0.2], 0.4, differences=1, **seasonal), y)
    assert ours.loglik == pytest.approx(peer.llf, abs=1e-8)
    np.testing.assert_allclose(ours.smoothed_mean[:, 0], model["design"][0] @ peer.smoothed_state, rtol=1e-8)


def lower_square(entries, k):
    root = np.zeros((k, k))
    root[np.tril_indices(k)] = entries
    return root @ root.T


def test_vector_autoregressions_agree_with_stata():
    first, second = results_varmax.lutkepohl_var1, results_varmax.lutkepohl_var2
    system = psi.VARMA(lower_square(first["params"][9:], 3), np.reshape(first["params"][:9], (3, 3)))
    assert loglik(system, GROWTH) == pytest.approx(first["loglike"], rel=ROUNDED)
    system = psi.VARMA(
        lower_square(second["params"][8:], 2), np.reshape(second["params"][:8], (2, 2, 2)).swapaxes(0, 1)
    )
    assert loglik(system, GROWTH[:, :2]) == pytest.approx(second["loglike"], rel=ROUNDED)


def test_varma_agrees_with_stata():
    fit, table = results_varmax.fred_varma11, pd.read_stata(RESULTS / "manufac.dta")
    y = table[["lncaputil", "lnhours"]].diff().to_numpy(float)[1:]
    ar, ma = np.reshape(fit["params"][:8], (2, 2, 2))
    assert loglik(psi.VARMA(fit["params"][8:], ar, ma), y) == pytest.approx(fit["loglike"], abs=1e-4)


@pytest.mark.filterwarnings("ignore:Estimation of VARMA")
def test_varma_with_gaps_agrees_with_statsmodels():
    rng, y, mean = np.random.default_rng(1), with_gaps(100 * GROWTH), np.array([1.0, 2.0, 3.0])
    ar, ma, root = rng.normal(0, 0.2, (2, 3, 3)), rng.normal(0, 0.4, (2, 3, 3)), [4, 0.1, 1, 0.3, 0.5, 1]
    model = sm.tsa.VARMAX(y - mean, order=(2, 2), trend="n")
    peer = exact(model, np.r_[np.hstack(ar).ravel(), np.hstack(ma).ravel(), root])
    assert loglik(psi.VARMA(lower_square(root, 3), ar, ma, mean=mean), y) == pytest.approx(peer.llf, abs=1e-8)


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("dfm", lambda x: psi.DynamicFactor(x[:3], x[3:6] ** 0.5, x[6:])),
        ("dfm2", lambda x: psi.DynamicFactor(x[:6].reshape(3, 2), x[6:9] ** 0.5, x[9:].reshape(2, 2))),
        ("dfm_exog1", lambda x: psi.DynamicFactor(x[:3], x[6:9] ** 0.5, x[9], mean=x[3:6])),
        ("dfm_ar2", lambda x: psi.DynamicFactor(x[:3], x[3:6] ** 0.5, x[6], error_ar=x[7:].reshape(3, 2))),
        ("dfm_scalar", lambda x: psi.DynamicFactor(x[:3], x[6] ** 0.5, x[7], mean=x[3:6])),
        ("sfm", lambda x: psi.DynamicFactor(x[:3], x[3:] ** 0.5)),
    ],
)
def test_factor_models_agree_with_stata(name, build):
    fit = getattr(results_dynamic_factor, f"lutkepohl_{name}")
    assert loglik(build(np.array(fit["params"])), GROWTH) == pytest.approx(fit["loglike"], rel=ROUNDED)


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("local_level", lambda s: psi.Noise(s[0]) + psi.Level(s[1])),
        ("deterministic_trend", lambda s: psi.Noise(s[0]) + psi.Trend(0, 0)),
        ("random_walk_with_drift", lambda s: psi.Trend(s[0], 0)),
        ("local_linear_trend", lambda s: psi.Noise(s[0]) + psi.Trend(s[1], s[2])),
        ("cycle", lambda s: psi.Noise(s[0]) + psi.Cycle(10, s[1])),
        ("seasonal", lambda s: psi.Noise(s[0]) + psi.Seasonal(4, s[1])),
        ("freq_seasonal", lambda s: psi.Noise(s[0]) + psi.Seasonal(5, s[1], harmonics=2)),
        ("rtrend_ar1", lambda s: psi.Trend(0, s[0]) + psi.ARIMA(s[1], s[2] ** 2)),
    ],
)
def test_structural_models_agree_with_kfas(name, build):
    fit = getattr(results_structural, name)
    assert conditional_loglik(build(np.sqrt(fit["params"])), UNEMPLOYMENT) == pytest.approx(fit["llf"], abs=1e-5)


def test_a_structural_sum_with_gaps_agrees_with_statsmodels():
    y, waves = with_gaps(UNEMPLOYMENT), [{"period": 17.3, "harmonics": 3}]
    cycle = {"cycle": True, "stochastic_cycle": True, "damped_cycle": True}
    model = sm.tsa.UnobservedComponents(y, "lltrend", seasonal=4, freq_seasonal=waves, use_exact_diffuse=True, **cycle)
    sigma = np.array([0.2, 0.1, 0.02, 0.03, 0.01, 0.3])
    peer = exact(model, [*sigma**2, 2 * np.pi / 30, 0.9])
    system = psi.Noise(sigma[0]) + psi.Trend(*sigma[1:3]) + psi.Seasonal(4, sigma[3]) + psi.Seasonal(17.3, sigma[4], 3)
    ours = psi.statespace.kalman_smoother(system + psi.Cycle(30, sigma[5], 0.9, initial="diffuse"), y)
    assert ours.loglik == pytest.approx(peer.llf, abs=1e-7)
    np.testing.assert_allclose(ours.smoothed_mean, peer.smoothed_state.T, atol=1e-7)


@pytest.mark.parametrize(("damping", "period"), [(1, None), (0.9, None), (0.9, 12), (1, 2)])
def test_exponential_smoothing_from_a_known_start_agrees_with_statsmodels(damping, period):
    seasons = np.random.default_rng(0).normal(0, 0.1, period or 1)
    seasons -= seasons.mean()
    seasonal = {"seasonal": "add", "seasonal_periods": period, "initial_seasonal": seasons} if period else {}
    start = {"initialization_method": "known", "initial_level": 4.7, "initial_trend": 0.01}
    model = ETSModel(AIRLINE, trend="add", damped_trend=damping < 1, **start, **seasonal)
    peer = model.smooth(np.array([0.6, 0.05, *[0.2] * bool(period), *[damping] * (damping < 1)]), return_raw=True)[0]
    errors, gamma = AIRLINE - peer, 0.2 if period else None
    initial = [4.7, 0.01, *seasons[:-1]], 0
    system = psi.ExponentialSmoothing(0.1, 0.6, 0.05, gamma, damping=damping, period=period, initial=initial)
    expected = -0.5 * ((errors / 0.1) ** 2).sum() - len(errors) * (HALF_LOG_TAU + np.log(0.1))
    assert loglik(system, AIRLINE) == pytest.approx(expected, abs=1e-8)
