import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import expit

import pm_sysinfo as psi
from pm_sysinfo.core.arrays import current_value

from .common import compiled, dense_filter, differences, gaussian_filter, loglik

METHODS = ["extended", "unscented", "grid"]
PHI = stats.norm.cdf


def data(steps, series):
    y = np.random.default_rng(1).normal(size=(steps, series))
    y[0, 0] = y[3] = y[5, -1] = y[-1] = np.nan
    return y


def covariance(xp, size, scale, correlation):
    return xp.exp(scale) * (np.eye(size) + correlation * (1 - np.eye(size)))


@pytest.mark.parametrize(
    ("method", "m", "p"), [(method, *size) for method in METHODS for size in [(1, 1), (2, 3)]] + [("unscented", 9, 2)]
)
def test_a_linear_system_gives_the_kalman_filter(method, m, p):
    rng, y, functions = np.random.default_rng(0), data(12, p), []
    a, z, u = rng.normal(size=(m, m)) / m**0.5, rng.normal(size=(p, m)), rng.normal(size=(12, m))
    for linear in (True, False):
        with pm.Model() as model:
            v = pm.Flat("v", shape=10)
            q, r, start = (covariance(pt, size, v[k], v[k + 1]) for size, k in ((m, 0), (p, 2), (m, 4)))
            t, h, initial = v[6] * a, v[7] + z, (v[8] * np.arange(1, m + 1), start)
            if linear:
                system = psi.LinearSystem(t, h, q, r, initial, input_matrix=np.eye(m))
                psi.StateSpace("y", system, inputs=v[9] * u, observed=y)
            else:
                f, g = lambda x, u, t=t: t @ x + u, lambda x, u, h=h: h @ x
                psi.NonlinearStateSpace(
                    "y", f, g, q, r, initial, method=method, tolerance=1e-7, inputs=v[9] * u, observed=y
                )
        functions.append(compiled(model)([-1, 0.4, -0.5, 0.3, 1, 0.6, 0.8, 0.1, 0.3, 0.7]))
    for exact, ours in zip(*functions, strict=True):
        np.testing.assert_allclose(ours, exact, atol=1e-6 if method == "grid" else 1e-10, rtol=0)


@pytest.mark.parametrize("method", METHODS[:2])
@pytest.mark.parametrize(("m", "p"), [(1, 1), (2, 2), (7, 3)])
def test_gaussian_filters_and_their_adjoints(method, m, p):
    y, u = data(10, p), np.linspace(-1, 1, 10)

    def system(xp, v):
        covs = [covariance(xp, size, v[k], v[k + 1]) for size, k in ((m, 0), (p, 2), (m, 4))]
        return (
            lambda x, u: v[6] * xp.sin(x + u) + 0.3 * xp.roll(x, 1) * xp.cos(x),
            lambda x, u: xp.exp(v[7] * x[:p]) + u * x[-1] ** 2,
            *covs[:2],
            (v[8] * np.ones(m), covs[2]),
        )

    def reference(v):
        f, h, q, r, initial = system(np, v)
        return gaussian_filter(lambda x, t: f(x, u[t]), lambda x, t: h(x, u[t]), q, r, *initial, y, method)

    with pm.Model() as model:
        psi.NonlinearStateSpace("y", *system(pt, pm.Flat("v", shape=9)), method=method, inputs=u, observed=y)
    point = np.array([-1, 0.4, -0.5, 0.3, -1, 0.6, 0.8, 0.5, 0.3])
    value, gradient = compiled(model)(point)
    np.testing.assert_allclose(value, reference(point), rtol=1e-12)
    np.testing.assert_allclose(gradient, differences(reference, point), atol=1e-6)


@pytest.mark.parametrize("method", METHODS[:2])
def test_singular_covariances(method):
    """An AR(2) seen without noise, from a known start in one state."""
    y, results = np.random.default_rng(0).normal(size=20), []
    for linear in (True, False):
        with pm.Model() as model:
            v = pm.Flat("v", shape=3)
            t, q, initial = pt.stack([v[:2], np.eye(2)[0]]), v[2] * np.eye(2)[0], (np.ones(2), np.eye(2)[0])
            if linear:
                psi.StateSpace("y", psi.LinearSystem(t, [1, 0], q, 0, initial), observed=y)
            else:
                psi.NonlinearStateSpace("y", t.dot, lambda x: x[0], q, 0, initial, method=method, observed=y)
        results.append(np.hstack(compiled(model)([0.5, 0.2, 1.3])))
    np.testing.assert_allclose(*results, rtol=1e-7)


@pytest.mark.parametrize("method", METHODS)
def test_invalid_parameters_have_no_density(method):
    with pm.Model() as model:
        v = pm.Flat("v", shape=4)
        psi.NonlinearStateSpace(
            "y", pt.sin, lambda x: x * pt.sqrt(v[3]), v[0], v[1], (0, v[2]), method=method, observed=[1.0, 2]
        )
    function = compiled(model)
    assert np.isfinite(function(np.ones(4))[0])
    assert [function(1 - 1.1 * wrong)[0] for wrong in np.eye(4)] == [-np.inf] * 4


def test_pound_dollar_volatility(reference_data):
    returns = pd.read_csv(reference_data / "pound_dollar.csv")["ret_pct"].to_numpy()
    beta, phi, sigma = 0.6338, 0.9731, 0.1726
    with pm.Model() as model:
        psi.NonlinearStateSpace(
            "y", lambda h: phi * h, lambda h: pm.Normal.dist(0, beta * pt.exp(h / 2)), sigma**2, None,
            (0, sigma**2 / (1 - phi**2)), method="grid", observed=returns - returns.mean(),
        )  # fmt: skip
    assert abs(loglik(model) + 918.658477) < 1e-5


COUNTS = np.array([0, 3, np.nan, 1, 2, 0, 0, 2])
DISTRIBUTIONS = {
    "Poisson": (lambda x, a: pm.Poisson.dist(a * pt.exp(x)), lambda y, x, a: stats.poisson.logpmf(y, a * np.exp(x))),
    "negative binomial": (
        lambda x, a: pm.NegativeBinomial.dist(mu=pt.exp(x[0]), alpha=a),
        lambda y, x, a: stats.nbinom.logpmf(y, a, a / (a + np.exp(x))),
    ),
    "Student": (lambda x, a: pm.StudentT.dist(nu=a, mu=x, sigma=0.5), lambda y, x, a: stats.t.logpdf(y, a, x, 0.5)),
    "zero-inflated": (
        lambda x, a: pm.ZeroInflatedPoisson.dist(a / 4, pt.exp(x[0])),
        lambda y, x, a: np.log(a / 4 * stats.poisson.pmf(y, np.exp(x)) + (1 - a / 4) * (y == 0)),
    ),
    "censored": (
        lambda x, a: pm.Censored.dist(pm.Normal.dist(x[0], a), 0, None),
        lambda y, x, a: (stats.norm.logpdf if y else stats.norm.logcdf)(y, x, a),
    ),
    "ordered": (
        lambda x, a: pm.OrderedLogistic.dist(x[0], a * np.arange(3)),
        lambda y, x, a: np.log(np.diff(expit(a * np.r_[-np.inf, :3, np.inf] - x[:, None]))[:, int(y)]),
    ),
    "custom": (
        lambda x, a: pm.CustomDist.dist(x[0], a, dist=lambda x, a, size: x + a * pm.Logistic.dist(size=size)),
        stats.logistic.logpdf,
    ),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_grid_filter_takes_distributions(name):
    dist, log_density = DISTRIBUTIONS[name]

    def reference(v):
        x = np.linspace(-9, 9, 151)
        return dense_filter(lambda x: v[0] * np.sin(x), lambda y, x: log_density(y, x, v[1]), 0.6, (0, 1), COUNTS, x)

    with pm.Model() as model:
        v = pm.Flat("v", shape=2)
        f, g = lambda x: v[0] * pt.sin(x), lambda x: dist(x, v[1])
        psi.NonlinearStateSpace("y", f, g, 0.36, None, (0, 1), method="grid", tolerance=1e-7, observed=COUNTS)
    value, gradient = compiled(model)(point := np.array([0.9, 2.5]))
    assert abs(value - reference(point)) < 1e-7
    np.testing.assert_allclose(gradient, differences(reference, point), atol=1e-6)


def test_joint_distribution_equals_gaussian_noise():
    y, cov, values = data(8, 2)[1:5], np.array([[1, 0.5], [0.5, 2]]), []
    for observation, noise in (pt.sin, cov), (lambda x: pm.MvNormal.dist(pt.sin(x), cov), None):
        with pm.Model() as model:
            psi.NonlinearStateSpace("y", pt.tanh, observation, 0.3, noise, ([0, 1], 1), method="grid", observed=y)
        values.append(loglik(model))
    np.testing.assert_allclose(*values, rtol=1e-9)


def growth(x):
    return x / 2 + 25 * x / (1 + x**2)


# transition, its sd, the initial mean and sd, the observation in PyMC and in SciPy, data, and the reference's range
HARD = {
    "two narrow modes": (
        growth, 3, (1, 2), lambda x: pm.Normal.dist(x**2 / 20, 0.1), lambda y, x: stats.norm.logpdf(y, x**2 / 20, 0.1),
        [0.2, 9, 3, np.nan, 1, 0.05, 7], (-40, 40),
    ),
    "a shift that looks like outliers": (
        lambda x: x, 0.1, (0, 0.1), lambda x: pm.StudentT.dist(nu=4, mu=x, sigma=0.1),
        lambda y, x: stats.t.logpdf(y, 4, x, 0.1), [0.0] * 30 + [5.0] * 30, (-3, 8),
    ),
    "a jump of twenty sds": (
        lambda x: x, 1, (0, 1), lambda x: pm.Normal.dist(x, 0.1), lambda y, x: stats.norm.logpdf(y, x, 0.1),
        [0.0, 1, 21, 20], (-10, 30),
    ),
    "a vague start": (
        lambda x: x, 0.2, (0, 300), lambda x: pm.Normal.dist(x, 0.3), lambda y, x: stats.norm.logpdf(y, x, 0.3),
        [50.0, 50.3, 49], (45, 55),
    ),
    "corners": (
        lambda x: 0.5 * x, 1, (0, 1), lambda x: pm.Laplace.dist(x, 2), lambda y, x: stats.laplace.logpdf(y, x, 2),
        [0.3, -1, 2], (-8, 8),
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", HARD)
def test_grid_filter_meets_its_tolerance_on_hard_problems(name):
    f, sd, (mean, spread), dist, log_density, y, ends = HARD[name]
    exact = dense_filter(f, log_density, sd, (mean, spread), y, np.linspace(*ends, 2001))
    for tolerance in (0.1, 1e-3):
        with pm.Model() as model:
            initial = mean, spread**2
            psi.NonlinearStateSpace("y", f, dist, sd**2, None, initial, method="grid", tolerance=tolerance, observed=y)
        assert abs(loglik(model) - exact) < tolerance


@pytest.mark.parametrize(
    ("transition", "observation", "tolerance", "exact"),
    [
        (pt.sin, lambda x: pm.Uniform.dist(x - 1, x + 1), 0.1, lambda y: (PHI(y + 1) - PHI(y - 1)) / 2),
        (
            pt.sin,
            lambda x: pm.Laplace.dist(x, 1),
            1e-3,
            lambda y: sum(np.exp(0.5 + s) * PHI(-s - 1) / 2 for s in (y, -y)),
        ),
        (pt.abs, lambda x: pm.Normal.dist(x, 1), 1e-3, lambda y: stats.skewnorm.pdf(y, 0.5**0.5, 0, 3**0.5)),
    ],
    ids=["edges", "a corner in the density", "a corner in the transition"],
)
def test_grids_do_not_agree_by_chance_at_corners(transition, observation, tolerance, exact):
    y = np.linspace(-2, 2, 200)
    rows = np.column_stack([np.full(200, np.nan), y] if transition is pt.abs else [y])[..., None]
    dist = psi.NonlinearStateSpace.dist(
        transition, observation, 1, None, (0, 1), method="grid", tolerance=tolerance, shape=rows.shape
    )
    np.testing.assert_allclose(pm.logp(dist, rows).eval(mode="FAST_COMPILE"), np.log(exact(y)), atol=tolerance, rtol=0)


def test_invalid_parameters_of_a_distribution_have_no_density():
    with pm.Model() as model:
        p = pm.Flat("p")
        psi.NonlinearStateSpace(
            "y", pt.sin, lambda x: pm.Binomial.dist(3, p + 0 * x), 1, None, (0, 1), method="grid", observed=[3]
        )
    np.testing.assert_allclose([compiled(model)(p)[0] for p in (0.5, 1.5)], [np.log(1 / 8), -np.inf], atol=1e-6)


@pytest.mark.parametrize(
    ("observation", "y"),
    [(lambda x: pm.Normal.dist(x, 0.1), [0.0, 100]), (lambda x: pm.Uniform.dist(x, x + 1e-7), [0.3])],
    ids=["beyond the deepest grid", "between the nodes of the finest"],
)
def test_grid_filter_gives_no_number_rather_than_a_wrong_one(observation, y):
    with pm.Model() as model:
        psi.NonlinearStateSpace("y", lambda x: x, observation, 1, None, (0, 1), method="grid", observed=y)
    assert np.isnan(loglik(model))
    with pytest.raises(ValueError, match="cannot meet its tolerance"):
        psi.smooth({}, "y", model)


def test_densities_of_a_precisely_observed_sum():
    q, start, z = np.array([[1, 0.3], [0.3, 0.5]]), np.array([1.0, -1]), np.array([1.0, 2])
    with pm.Model():
        y = psi.NonlinearStateSpace("y", lambda x: x / 2, lambda x: z @ x, q, 1e-4, (start, q), method="grid", steps=2)
    arrays = list(map(current_value, y.owner.op.dist_params(y.owner)[:-1]))
    first, second = y.owner.op.filter.densities(arrays, np.array([[0.5], [np.nan]]))
    gain = q @ z / (z @ q @ z + 1e-4)
    mean, cov = start + gain * (0.5 - z @ start), q - np.outer(gain, z @ q)
    for step, found, exact in (
        (first, first.filtered, (mean, cov)),
        (first, first.predicted, (start, q)),
        (second, second.predicted, (mean / 2, cov / 4 + q)),
    ):
        np.testing.assert_allclose(found, stats.multivariate_normal(*exact).pdf(step.points), atol=1e-5 * found.max())
        np.testing.assert_allclose(step.filtered.sum() * step.volume, 1)
