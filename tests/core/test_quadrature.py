"""Masses and their gradients against SciPy, for every kind of law."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

from pm_sysinfo.core.kernel import scalar_kernel
from pm_sysinfo.core.law import read_law
from pm_sysinfo.core.op import apply
from pm_sysinfo.core.panels import failed, open_store
from pm_sysinfo.core.quadrature import finish, log_mass, pull_mass, restrict
from pm_sysinfo.core.survey import survey


@scalar_kernel("(j,3),(j,w),(2)->()", constants=(0, 2))
def interval(wanted, inputs, gradients):
    families, theta, ends = inputs
    store = open_store(families, theta, gradients[0], 512)
    whole = survey(store, np.empty((0, 2)))
    part = restrict(store, whole, ends[0], ends[1])
    pull_mass(store, part, 1.0)
    finish(store, whole)
    return -np.inf if failed(store) else log_mass(store, part)


def mass(dist, a, b):
    law, theta = read_law(dist)
    return apply(interval, law.families(isinstance(theta, pt.TensorVariable)), theta, np.array([a, b], float))[0]


def between(frozen, a, b):
    return frozen.cdf(b) - frozen.cdf(a) if frozen.cdf(b) < 0.9 else frozen.sf(a) - frozen.sf(b)


def custom_normal(mu, sigma):
    return pm.CustomDist.dist(mu, sigma, logp=normal_logp, class_name="Own")


def normal_logp(x, mu, sigma):
    return -0.5 * ((x - mu) / sigma) ** 2 - pt.log(sigma) - 0.5 * np.log(2 * np.pi)


def shifted(shift, rate, size):
    return shift + pm.Exponential.dist(rate, size=size)


def spiked(mu, sigma):
    return pm.NormalMixture.dist([0.7, 0.3], pt.stack([0.0, mu]), pt.stack([1.0, sigma]))


# name: a law of two parameters, the same in SciPy (or its mass), the parameters, and the interval
CASES = {
    "normal": (pm.Normal.dist, stats.norm, (1.0, 2.0), (0.3, 4)),
    "far tail": (pm.Normal.dist, stats.norm, (1.0, 2.0), (60, np.inf)),
    "large units": (pm.Normal.dist, stats.norm, (3e12, 2e11), (-np.inf, 3.1e12)),
    "small units": (pm.Normal.dist, stats.norm, (3e-12, 2e-13), (-np.inf, 3.1e-12)),
    "heavy": (lambda nu, s: pm.StudentT.dist(nu, sigma=s), lambda nu, s: stats.t(nu, 0, s), (0.6, 2.0), (50, np.inf)),
    "singular": (pm.Gamma.dist, lambda a, b: stats.gamma(a, scale=1 / b), (0.01, 2.0), (0, 1e-3)),
    "peaked": (pm.Gamma.dist, lambda a, b: stats.gamma(a, scale=1 / b), (1e4, 2.0), (0, 4950)),
    "singular at one": (pm.Beta.dist, stats.beta, (2.0, 0.1), (0.9, 1)),
    "log scale": (pm.LogNormal.dist, lambda m, s: stats.lognorm(s, scale=np.exp(m)), (7.0, 4.0), (1, 1e9)),
    "symbolic": (pm.Weibull.dist, lambda k, s: stats.weibull_min(k, scale=s), (0.7, 3.0), (1, 20)),
    "kink": (lambda c, u: pm.Triangular.dist(0, u, c), lambda c, u: stats.triang(c / u, 0, u), (0.7, 3.0), (0.2, 1.5)),
    "moving": (pm.Uniform.dist, lambda a, b: stats.uniform(a, b - a), (1.0, 4.0), (0, 2)),
    "pareto": (pm.Pareto.dist, lambda a, m: stats.pareto(a, scale=m), (1.5, 2.0), (0, 5)),
    "truncated": (
        lambda a, upper: pm.Truncated.dist(pm.Gamma.dist(a, 1), upper=upper),
        lambda a, upper: stats.gamma(a).cdf(1) / stats.gamma(a).cdf(upper),
        (2.0, 3.0),
        (0, 1),
    ),
    "truncated normal": (
        lambda m, s: pm.TruncatedNormal.dist(m, s, lower=0),
        lambda m, s: stats.truncnorm(-m / s, np.inf, m, s),
        (-9.0, 2.0),
        (0, 0.3),
    ),
    "censored": (
        lambda m, s: pm.Censored.dist(pm.Normal.dist(m, s), 0, 3),
        lambda m, s: stats.norm(m, s).cdf(1),
        (0.5, 2.0),
        (-1, 1),
    ),
    "hurdle": (
        lambda psi, a: pm.HurdleGamma.dist(psi, a, 1),
        lambda psi, a: 1 - psi * stats.gamma(a).sf(1),
        (0.6, 2.0),
        (-1, 1),
    ),
    "spike": (spiked, lambda m, s: 0.7 * stats.norm.sf(2) + 0.3 * stats.norm(m, s).sf(2), (2.5, 1e-7), (2, np.inf)),
    "custom": (custom_normal, stats.norm, (1000.0, 0.01), (999, 1000.005)),
    "custom graph": (
        lambda shift, rate: pm.CustomDist.dist(5.0, rate + 0 * shift, dist=shifted),
        lambda _, rate: stats.expon(5, 1 / rate),
        (1.0, 2.0),
        (0, 6),
    ),
    "counts": (
        lambda n, p: pm.NegativeBinomial.dist(n=n, p=p),
        stats.nbinom,
        (2.5, 0.3),
        (2.5, 11.5),
    ),
    "large counts": (lambda n, p: pm.NegativeBinomial.dist(n=n, p=p), stats.nbinom, (2.5, 1e-4), (99.5, 30000.5)),
    "zero inflated": (
        pm.ZeroInflatedPoisson.dist,
        lambda psi, mu: 1 - psi * stats.poisson(mu).sf(300),
        (0.6, 320.0),
        (-0.5, 300.5),
    ),
    "categorical": (lambda a, b: pm.Categorical.dist(pt.stack([a, b, 1 - a - b])), np.add, (0.2, 0.5), (-0.5, 1.5)),
}


@pytest.mark.parametrize("name", CASES)
def test_a_mass_and_its_gradient(name):
    make, oracle, at, ends = CASES[name]

    def expected(*parameters):
        found = oracle(*parameters)
        return np.log(between(found, *ends) if hasattr(found, "cdf") else found)

    assert mass(make(*at), *ends) == pytest.approx(expected(*at), rel=1e-8, abs=1e-9)
    parameters = pt.dscalars(2)
    gradient = pt.grad(mass(make(*parameters), *ends), parameters)
    found = np.multiply(pytensor.function(parameters, gradient, mode="FAST_COMPILE")(*at), at)
    steps = (1e-9 if name == "custom" else 1e-6) * np.diag(at)
    differences = [(expected(*(at + h)) - expected(*(at - h))) / (2 * h[k] / at[k]) for k, h in enumerate(steps)]
    np.testing.assert_allclose(found, differences, rtol=1e-4, atol=1e-6 + 1e-2 * (name == "spike"))


def test_an_invalid_or_unnormalised_law_has_no_masses():
    with pytest.raises(ValueError, match="proper"):
        read_law(pm.HalfFlat.dist())
    assert mass(pm.Normal.dist(0, -1), 0, 1) == -np.inf
    assert mass(pm.CustomDist.dist(1.0, logp=lambda x, s: -((x / s) ** 2)), 0, 1) == -np.inf


def test_a_batch_in_a_compiled_graph():
    mu = pt.dvector()
    function = pytensor.function([mu], mass(pm.Normal.dist(mu, 2), 0, 1), mode="NUMBA")
    np.testing.assert_allclose(np.exp(function([0.0, 3.0])), np.diff(stats.norm([[0], [3]], 2).cdf([0, 1]))[:, 0])


@pytest.mark.parametrize("name", ["symbolic", "truncated", "censored", "hurdle", "spike", "custom graph", "counts"])
def test_draws_follow_the_law(name):
    make, _, at, (a, b) = CASES[name]
    law, theta = read_law(make(*at))
    draws = law.draw(np.random.default_rng(0), theta, 20_000)
    assert np.mean((a < draws) & (draws <= b)) == pytest.approx(np.exp(mass(make(*at), a, b)), abs=0.015)
