import arviz as az
import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import pm_sysinfo as psi
from models import lynx
from pm_sysinfo.core.roles import roles

from .common import compiled, loglik

METHODS = ["extended", "unscented", "grid"]
A, Q = np.array([[0.8, 0.3], [-0.2, 0.6]]), np.array([[0.5, 0.2], [0.2, 0.4]])
Y = pd.Series([1.0, np.nan, -0.5, 2], pd.Index([2001, 2002, 2004, 2005], name="year"))


def linear(method):
    with pm.Model() as model:
        pm.Normal("unused")
        functions, initial = (lambda x: A @ x, lambda x: x[0]), (np.ones(2), 1)
        psi.NonlinearStateSpace("y", *functions, Q, 0.3, initial, method=method, state_names=["a", "b"], observed=Y)
    return model


def repeated(count):
    return az.from_dict({"posterior": {"unused": np.zeros((1, count))}})


def exact_states(steps):
    """The mean and covariance of all the states given Y, from their joint Gaussian."""
    effects = np.block([[np.linalg.matrix_power(A, abs(t - s)) * (t >= s) for s in range(steps)] for t in range(steps)])
    shocks = np.kron(np.eye(steps), Q)
    shocks[:2, :2] = np.eye(2)
    mean, cov, seen = effects[:, :2].sum(1), effects @ shocks @ effects.T, [0, 6, 8]
    gain = cov[:, seen] @ np.linalg.inv(cov[np.ix_(seen, seen)] + 0.3 * np.eye(3))
    return mean + gain @ (Y.dropna().to_numpy() - mean[seen]), cov - gain @ cov[seen]


def assert_drawn_from(draws, mean, cov):
    white = np.linalg.solve(np.linalg.cholesky(cov), (draws.reshape(-1, len(mean)) - mean).T)
    count = white.shape[1]
    assert np.abs(white.mean(1)).max() < 4.5 / count**0.5
    assert np.abs(white @ white.T / count - np.eye(len(mean))).max() < 4.5 * (2 / count) ** 0.5


@pytest.mark.parametrize("method", METHODS)
def test_smoothing_filtering_and_forecasts(method):
    model, draws = linear(method), repeated(1000)
    smoothed = psi.smooth(draws, "y", model, random_seed=0)
    assert list(smoothed["time"]) == list(range(2001, 2006)) and list(smoothed["state"]) == ["a", "b"]
    assert_drawn_from(smoothed["states"].to_numpy(), *exact_states(5))
    future, (mean, cov) = psi.forecast(draws, "y", 2, model, random_seed=0), exact_states(7)
    assert_drawn_from(future["states"].to_numpy(), mean[10:], cov[10:, 10:])
    assert_drawn_from(future["y"].to_numpy(), mean[10::2], cov[10::2, 10::2] + 0.3 * np.eye(2))
    filtered = psi.statespace.filter_states(repeated(1), "y", model).squeeze()
    np.testing.assert_allclose(filtered["mean"][-1], mean[8:10], atol=1e-4)
    np.testing.assert_allclose(filtered["sd"][-1] ** 2, np.diag(cov)[8:10], atol=1e-4)
    np.testing.assert_allclose(filtered["log_density"].sum(), loglik(model))
    exact = roles(model)[model["y"]].exact
    assert exact == (method == "grid") == all("approximate" not in x.attrs for x in (smoothed, future, filtered))


def test_particles_find_the_error_of_a_gaussian_filter():
    models = {}
    for method in ("extended", "grid"):
        with pm.Model() as models[method]:
            pm.Normal("unused")
            f, h, y = lambda x, u: pt.sin(2 * x) + u, lambda x, u: x**2, [1.0, np.nan, 0.3, 2, 1]
            psi.NonlinearStateSpace("y", f, h, 0.3, 0.2, (0.3, 1), method=method, inputs=np.arange(5) / 4, observed=y)
    check = psi.statespace.particle_check(repeated(400), "y", models["extended"], particles=100, random_seed=0)
    error = loglik(models["grid"]) - loglik(models["extended"])
    assert abs(check.evidence_correction - error) < 4 * check.evidence_se < abs(error) / 4


@pytest.mark.parametrize(
    ("observation", "noise", "method", "share"),
    [
        (pt.exp, 0.1, "extended", 1),
        (lambda x: pm.Poisson.dist(pt.exp(x)), None, "grid", 1),
        (lambda x: pm.ZeroInflatedPoisson.dist(0.5, pt.exp(x[0])), None, "grid", 0.5),
    ],
)
def test_predictions_simulate_the_true_model(observation, noise, method, share):
    with pm.Model(coords={"day": range(2)}):
        slope = pm.Normal("slope", 0.5, 1e-9)
        psi.NonlinearStateSpace(
            "y", lambda x: slope * x, observation, 0.5, noise, (1, 0.4), method=method, observed=[1.0, 2], dims="day"
        )
        prior = pm.sample_prior_predictive(2000, random_seed=0, compile_kwargs={"mode": "FAST_COMPILE"})
    draws = prior["prior_predictive"]["y"].transpose(..., "day").to_numpy()[0]
    assert (abs(draws.mean(0) - share * np.exp([1.2, 0.8])) < 4.5 * draws.std(0) / 2000**0.5).all()


@pytest.mark.parametrize("method", ["unscented", "grid"])
def test_a_panel_is_its_units(method):
    panel = {"a": Y, "b": pd.Series([0.5, 1], pd.Index([2003, 2004], name="year"))}
    push = pd.Series(np.arange(7.0) / 9, pd.Index(range(2001, 2008), name="year"))
    settings = {"method": method, "inputs": push}
    with pm.Model() as together:
        v = pm.Flat("v", shape=2)
        f, h = lambda x, u, own: own * pt.sin(x) + u, lambda x, u, own: x
        psi.NonlinearStateSpace("y", f, h, v[:, None, None], 0.3, (0, 1), per_unit=v, observed=panel, **settings)
    with pm.Model() as apart:
        v = pm.Flat("v", shape=2)
        for k, (name, y) in enumerate(panel.items()):
            f, h = lambda x, u, k=k: v[k] * pt.sin(x) + u, lambda x, u: x
            psi.NonlinearStateSpace(name, f, h, v[k], 0.3, (0, 1), observed=y, **settings)
    np.testing.assert_allclose(*(np.hstack(compiled(model)([0.4, 0.9])) for model in (together, apart)), atol=1e-6)
    future = psi.forecast({"v": np.full(2, 1e-3)}, "y", 2, together, draws=1, random_seed=0)["states"].squeeze()
    np.testing.assert_allclose(future, np.tile(push.loc[2005:2006], (2, 1)), atol=0.15)


def test_new_data_and_pickling():
    with pm.Model() as model:
        y = pm.Data("data", np.ones(2))
        psi.NonlinearStateSpace("y", pt.sin, pt.exp, 1, 1, (0, 1), observed=y)
        pm.set_data({"data": [1, np.nan, 3]})
    with pm.Model() as fresh:
        psi.NonlinearStateSpace("y", pt.sin, pt.exp, 1, 1, (0, 1), observed=[1, np.nan, 3])
    assert loglik(cloudpickle.loads(cloudpickle.dumps(model))) == loglik(fresh)
    assert pm.draw(model["y"], mode="FAST_COMPILE").shape == (3,)


def test_inputs_must_grow_with_the_data():
    with pm.Model() as model:
        u, y = pm.Data("u", np.ones(2)), pm.Data("data", np.ones(2))
        psi.NonlinearStateSpace("y", pt.add, pt.mul, 1, 1, (0, 1), inputs=u, observed=y)
        pm.set_data({"data": np.ones(3)})
    with pytest.raises(ValueError, match="one row for each step"):
        loglik(model)


def test_lynx_cycle():
    with lynx.build():
        idata = pm.sample(200, tune=300, chains=1, random_seed=0, nuts_sampler="nutpie", progressbar=False)
        predicted = pm.sample_posterior_predictive(idata, random_seed=0, progressbar=False)
    # Lynx peak every nine or ten years, and so do series from the posterior.
    series = predicted["posterior_predictive"]["log_lynx"].to_numpy()[0]
    amplitudes = abs(np.fft.rfft(series - series.mean(1, keepdims=True)))
    assert 8 < np.median(series.shape[1] / amplitudes.argmax(1)) < 12


def counts(x):
    return pm.Poisson.dist(pt.exp(x))


GRID = {"method": "grid", "observation_cov": None}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "particle"}, "method must be one of"),
        ({"tolerance": 0}, "tolerance must be"),
        ({"initial": "diffuse"}, "initial must be a pair"),
        ({"transition": np.eye(1)}, "transition must be a function"),
        ({"transition": lambda x: [x[0], 1]}, "next 1 states"),
        ({"transition": lambda x: x + pm.Normal.dist()}, "computes with a .dist"),
        ({"transition": lambda x: pt.linalg.expm(x[None])[0]}, "cannot apply Expm"),
        ({"observation": lambda x: [x[0], 1]}, "gives 2 series"),
        ({"observation": counts}, "needs method='grid'"),
        ({"observation": counts, "method": "grid"}, "must be None"),
        ({"observation": counts, **GRID, "observed": [1, 2.5]}, "discrete, but the data are 2.5"),
        (GRID, "observation_cov is needed"),
        ({"process_cov": -1}, "process_cov must not be negative"),
        ({"process_cov": 0, "method": "grid"}, "positive definite for the grid"),
        ({"initial": (np.zeros(3), 1), "method": "grid"}, "from 1 to 2 states"),
        ({"process_cov": np.ones((3, 1, 1))}, "process_cov has batch shape"),
        ({"state_names": ["a", "b"]}, "state_names must be 1"),
        ({"observed": None}, "needs its length in time"),
        ({"inputs": np.ones(3), "transition": pt.add, "observation": pt.add}, "inputs has 3 time steps"),
    ],
)
def test_bad_arguments(changes, message):
    usual = {"transition": pt.sin, "observation": pt.exp, "process_cov": 1, "observation_cov": 1, "initial": (0, 1)}
    with pm.Model(), pytest.raises((ValueError, TypeError), match=message):
        psi.NonlinearStateSpace("y", **usual | {"observed": [1.0, 2]} | changes)
