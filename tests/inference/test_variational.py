import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import pm_sysinfo as psi
from pm_sysinfo.inference.gaussian import Gaussian
from pm_sysinfo.inference.optimise import _Problem
from tests.inference import known
from tests.inference.known import QUIET


@pytest.fixture(scope="module")
def regression():
    x, y = known.regression_data(3, 20)
    precision = np.eye(3) + x.T @ x
    return *known.regression(), np.linalg.solve(precision, x.T @ y), precision


@pytest.mark.parametrize("family", ["meanfield", "fullrank"])
def test_free_energy_and_its_parts_match_closed_forms(regression, family):
    model, log_z, mean, precision = regression
    cov = np.linalg.inv(precision if family == "fullrank" else np.diag(np.diag(precision)))
    fit = psi.fit(model, family=family, **QUIET)
    scale = fit.gaussian.dense().scale
    assert fit.converged
    assert_allclose(fit.gaussian.mean, mean, atol=1e-3)
    assert_allclose(scale @ scale.T, cov, atol=1e-4)

    parts, log_det = psi.free_energy(fit, **QUIET), np.linalg.slogdet(cov)[1]
    gap = -(log_det + np.linalg.slogdet(precision)[1]) / 2
    assert abs(parts.elbo - (log_z - gap)) < 4 * parts.se + 1e-5
    assert abs(parts.complexity - (np.trace(cov) + mean @ mean - 3 - log_det) / 2) < 4 * parts.complexity_se
    assert parts.entropy == pytest.approx(stats.multivariate_normal(cov=cov).entropy(), abs=1e-2)
    assert parts.energy - parts.entropy == pytest.approx(-parts.elbo)
    assert parts.complexity + parts.residual == pytest.approx(-parts.elbo)


def test_a_skewed_target_gets_its_best_gaussian():
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)

    def loss(x):
        return -(weights @ stats.loggamma(0.7).logpdf(x[0] + np.exp(x[1]) * nodes)) / weights.sum() - x[1]

    best = optimize.minimize(loss, [0, 0])
    with pm.Model():
        pm.Gamma("x", 0.7, 1)
        gaussian = psi.fit(**QUIET).gaussian
    assert loss([gaussian.mean[0], np.log(gaussian.scale[0, 0])]) - best.fun < 0.01


@pytest.mark.parametrize("family", ["meanfield", "fullrank"])
def test_wild_scales_and_a_narrow_ridge(family):
    centre, sd, rho = np.array([3e6, -2e-4, 50]), np.array([1e4, 1e-6, 1]), 0.9999
    with pm.Model():
        z = (pm.Flat("x", shape=3) - centre) / sd
        pm.Potential("ridge", -(z[0] ** 2 + (z[2] - rho * z[0]) ** 2 / (1 - rho**2) + z[1] ** 2) / 2)
        fit = psi.fit(family=family, **QUIET)
    shrink = np.sqrt(1 - rho**2) if family == "meanfield" else 1
    assert fit.converged
    assert_allclose((fit.gaussian.mean - centre) / sd, 0, atol=0.05)
    assert_allclose(np.linalg.norm(fit.gaussian.dense().scale, axis=1) / sd, [shrink, 1, shrink], rtol=0.02)


@pytest.mark.parametrize("dense", [False, True])
def test_the_objective_has_the_right_gradient(dense):
    rng = np.random.default_rng(0)
    scale = np.tril(rng.uniform(0.2, 1, (3, 3))) if dense else rng.uniform(0.2, 1, 3)
    problem = _Problem(
        lambda x: (-np.cosh(x).prod(1), -np.cosh(x).prod(1)[:, None] * np.tanh(x)),
        Gaussian(np.ones(3), scale),
        rng.normal(size=(9, 3)),
    )
    problem.loss(np.zeros(problem.length))
    for sign in (-1, 1):  # One side is better than the start, and the other worse.
        at = sign * rng.uniform(0.1, 0.3, problem.length)
        assert_allclose(
            problem.loss(at)[1],
            optimize.approx_fprime(at, lambda x: problem.loss(x)[0]),
            rtol=1e-4,
            atol=1e-6,
        )


def test_draws_are_a_labelled_posterior(regression):
    model, _, mean, _ = regression
    fit = psi.fit(model, **QUIET)
    idata = fit.sample(4000, random_seed=1)
    beta = idata.posterior["beta"]
    assert beta.dims == ("chain", "draw", "term") and list(beta.term) == ["x0", "x1", "x2"]
    assert_allclose(beta.mean(("chain", "draw")), mean, atol=0.02)
    assert_allclose(idata.posterior["mu"], beta.to_numpy() @ known.regression_data(3, 20)[0].T)
    assert idata.posterior.equals(psi.fit(model, **QUIET).sample(4000, random_seed=1).posterior)
    assert pm.sample_posterior_predictive(idata, model, **QUIET).posterior_predictive["y"].shape == (
        1,
        4000,
        20,
    )


@pytest.mark.parametrize("method", ["advi", "fullrank_advi"])
def test_the_elbo_of_pymcs_fits_matches_their_own_objective(method):
    with pm.Model() as model:
        p, spread = pm.Dirichlet("p", np.ones(3)), pm.HalfNormal("spread", shape=(2, 1))
        pm.Normal("y", p, spread, observed=np.ones((2, 3)))
        inference = (pm.ADVI if method == "advi" else pm.FullRankADVI)(random_seed=1)
        approximation = inference.fit(3000, obj_optimizer=pm.adam(learning_rate=0.02), progressbar=False)
        losses = inference.fit(4000, obj_optimizer=pm.sgd(learning_rate=0.0), progressbar=False).hist[-4000:]
    parts = psi.free_energy(approximation, model, **QUIET)
    assert abs(parts.elbo + losses.mean()) < 4 * np.hypot(parts.se, losses.std() / 4000**0.5)


def test_a_wall_is_reported_rather_than_fought():
    with pm.Model():
        pm.HalfNormal("x", default_transform=None)
        fit = psi.fit(**QUIET)
    assert not fit.converged


def test_mistakes_are_named(regression):
    model = regression[0]
    with pytest.raises(ValueError, match="family must be one of"):
        psi.fit(model, family="flow")
    with pytest.raises(ValueError, match="The fit is over"):
        psi.free_energy(psi.fit(model, **QUIET), known.coin()[0])
    with pytest.raises(TypeError, match=r"must come from psi\.fit"):
        psi.free_energy("advi", model)
    with pm.Model(), pytest.raises(ValueError, match="up to 1,000 parameters"):
        pm.Normal("x", shape=1001)
        psi.fit()
    with pm.Model(), pytest.raises(ValueError, match=r"\['y'\] is not finite"):
        pm.HalfNormal("y", pm.HalfNormal("sd"), observed=-1.0)
        psi.fit(**QUIET)
