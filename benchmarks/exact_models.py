"""Models whose evidence is known without sampling. Each function gives the model and its log Z."""

from collections.abc import Callable

import numpy as np
import pymc as pm
from pymc.distributions.transforms import ordered
from scipy import integrate, special, stats

import pm_sysinfo as psi

type Known = tuple[pm.Model, float]

EFFECTS, ERRORS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])  # Rubin 1981


def _log_integral(log_f: Callable[[float], float], low: float, high: float) -> float:
    grid = np.linspace(low, high, 4001)
    values = np.array([log_f(x) for x in grid])
    return float(values.max() + np.log(integrate.simpson(np.exp(values - values.max()), x=grid)))


def conjugate() -> Known:
    """A regression with unknown precision, whose data are multivariate t."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(25, 10)) + rng.normal(size=(25, 1))
    y = x @ rng.normal(size=10) + rng.normal(size=25)
    with pm.Model() as model:
        tau = pm.Gamma("tau", 2, 2)
        pm.Normal("y", x @ pm.Normal("beta", tau=tau, shape=10), tau=tau, observed=y)
    return model, stats.multivariate_t(shape=np.eye(25) + x @ x.T, df=4).logpdf(y)


def skewed() -> Known:
    counts = np.arange(20) % 3
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 0.7, 1, shape=20), observed=counts)
    return model, stats.nbinom(0.7, 0.5).logpmf(counts).sum()


def heavy_tailed() -> Known:
    with pm.Model() as model:
        pm.StudentT("x", 2.5, shape=5)
        pm.MvStudentT("z", 4, scale=0.5 + 0.5 * np.eye(5))
    return model, 0.0


def funnel() -> Known:
    """Neal's, as it stands, so that NUTS misses the neck."""
    with pm.Model() as model:
        pm.Normal("x", 0, pm.math.exp(pm.Normal("v", 0, 3) / 2), shape=9)
    return model, 0.0


def _schools(centred: bool) -> Known:
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        theta = pm.Normal("theta", mu, tau, shape=8) if centred else mu + tau * pm.Normal("z", shape=8)
        pm.Normal("y", theta, ERRORS, observed=EFFECTS)

    def joint(u: float) -> float:
        cov = 25 + np.diag(ERRORS**2 + np.exp(2 * u))
        return stats.multivariate_normal(cov=cov).logpdf(EFFECTS) + stats.halfcauchy(0, 5).logpdf(np.exp(u)) + u

    return model, _log_integral(joint, -20, 8)


def schools_centred() -> Known:
    return _schools(True)


def schools_not_centred() -> Known:
    return _schools(False)


def bounded() -> Known:
    """The posterior piles up against its bounds."""
    with pm.Model() as model:
        pm.Binomial("k", 10, pm.Beta("p", 0.5, 0.5, shape=3), observed=[0, 2, 10])
        pm.Normal("y", pm.Uniform("mu", 0, 1), 0.5, observed=2.0)
    truth = stats.betabinom(10, 0.5, 0.5).logpmf([0, 2, 10]).sum()
    return model, truth + np.log(stats.norm.cdf(-2) - stats.norm.cdf(-4))


def simplex() -> Known:
    counts = np.array([5, 0, 2, 9, 0, 1])
    with pm.Model() as model:
        pm.Multinomial("counts", 17, pm.Dirichlet("p", np.full(6, 0.8)), observed=counts)
    return model, stats.dirichlet_multinomial(np.full(6, 0.8), 17).logpmf(counts)


def in_order() -> Known:
    y = np.array([-0.5, -1, 0.4, 2])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", shape=4, transform=ordered, initval=np.arange(4)), observed=y)
    # The unordered model's evidence, times how much likelier the data make that order.
    grid, chance = np.linspace(-8, 8, 40_001), np.ones(40_001)
    for value in y:
        chance = integrate.cumulative_trapezoid(chance * stats.norm(value / 2, 0.5**0.5).pdf(grid), grid, initial=0)
    return model, stats.norm(0, 2**0.5).logpdf(y).sum() + np.log(24 * chance[-1])


def lkj_prior() -> Known:
    """With no data. Each row of the factor is a funnel."""
    with pm.Model() as model:
        pm.LKJCholeskyCov("factor", n=3, eta=2, sd_dist=pm.Exponential.dist(1), compute_corr=False)
    return model, 0.0


def lkj_data() -> Known:
    y = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.9], [0.9, 2]], 12)
    with pm.Model() as model:
        factor = pm.LKJCholeskyCov("factor", n=2, eta=2, sd_dist=pm.Exponential.dist(1), store_in_trace=False)[0]
        pm.MvNormal("y", chol=factor, observed=y)
    (nodes, weights), ((a, c), (_, b)) = np.polynomial.legendre.leggauss(160), y.T @ y
    u, v, r = np.meshgrid(3 * nodes, 3 * nodes, nodes, indexing="ij", sparse=True)
    squares = (a * np.exp(-2 * u) + b * np.exp(-2 * v) - 2 * r * c * np.exp(-u - v)) / (1 - r**2)
    joint = -12 * (np.log(2 * np.pi) + u + v + np.log1p(-(r**2)) / 2) - squares / 2
    joint = joint + u - np.exp(u) + v - np.exp(v) + np.log(0.75 * (1 - r**2))
    return model, special.logsumexp(joint, b=9 * np.einsum("i,j,k", weights, weights, weights))


def regression_200() -> Known:
    """With unknown noise, so that the posterior is not normal."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 200)) / 200**0.5
    y = x @ rng.normal(size=200) + 0.5 * rng.normal(size=300)
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("beta", shape=200), pm.HalfNormal("sigma"), observed=y)
    values, vectors = np.linalg.eigh(x @ x.T)

    def joint(sigma: float) -> float:
        return stats.norm.logpdf(y @ vectors, 0, np.sqrt(values + sigma**2)).sum() + stats.halfnorm.logpdf(sigma)

    return model, _log_integral(joint, 0.2, 1.2)


def hierarchy(groups: int = 500) -> Known:
    """Counts whose rates share a Gamma law of unknown rate."""
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(3, 1, groups))
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 3, pm.Exponential("beta", 1), shape=groups), observed=counts)
    return model, _log_integral(lambda b: stats.nbinom.logpmf(counts, 3, b / (1 + b)).sum() - b, 0.5, 2)


def two_modes() -> Known:
    """Near enough for chains to pass between them."""
    with pm.Model() as model:
        pm.NormalMixture("x", [0.3, 0.7], [-1.5, 1.5], [0.6, 1], shape=3)
    return model, 0.0


def sphere() -> Known:
    y = stats.vonmises_fisher([0, 0, 1], 3).rvs(4, random_state=0)
    with pm.Model() as model:
        psi.VonMisesFisher("y", psi.UniformSphere("mu", 3), 3, observed=y)
    length = 3 * np.linalg.norm(y.sum(0))
    return model, 4 * np.log(3 / (4 * np.pi * np.sinh(3))) + np.log(np.sinh(length) / length)


def rotation() -> Known:
    """A normal observation of the whole matrix. Its trace is 1 + 2 cos(angle), and the angle's law is known."""
    with pm.Model() as model:
        pm.Normal("y", psi.UniformRotation("R"), 0.5, observed=np.eye(3))
    spread = _log_integral(lambda a: 8 * (np.cos(a) - 1) + np.log((1 - np.cos(a)) / np.pi + 1e-300), 0, np.pi)
    return model, spread - 4.5 * np.log(2 * np.pi * 0.25)


MODELS: list[Callable[[], Known]] = [
    *(conjugate, skewed, heavy_tailed, funnel, schools_centred, schools_not_centred, bounded, simplex, in_order),
    *(lkj_prior, lkj_data, two_modes, sphere, rotation, regression_200, hierarchy),
]
