"""Models whose evidence is known, each with its log Z."""

import numpy as np
import pymc as pm
from scipy import stats
from scipy.special import gammaln

QUIET = {"progressbar": False, "random_seed": 1}


def coin():
    with pm.Model() as model:
        pm.Binomial("k", 10, pm.Uniform("p"), observed=2)
    return model, -np.log(11)


def flat_coin():
    with pm.Model() as model:
        pm.Binomial("k", 10, logit_p=pm.Flat("logit"), observed=2)
    return model, None


def line():
    x, y = np.array([1.17, 2.97, 3.26, 4.69, 5.83, 6, 6.41]), [78.93, 58.2, 67.47, 37.47, 45.65, 32.92, 29.97]
    with pm.Model() as model:
        slope, intercept = pm.Normal("slope", 0, 100), pm.Normal("intercept", 0, 100)
        pm.Normal("y", intercept + slope * x, pm.HalfCauchy("sd", 5), observed=y)
    return model, -32.371


def dice():
    counts = np.array([5, 0, 2, 9])
    with pm.Model() as model:
        pm.Multinomial("counts", 16, pm.Dirichlet("p", np.ones(4)), observed=counts)
    return model, gammaln(17) + gammaln(4) - gammaln(20)


def nested_bounds():
    """One variable's transform depends on another, and there are no data."""
    with pm.Model() as model:
        pm.Uniform("inner", 0, pm.LogNormal("outer"), shape=2)
    return model, 0.0


def angle():
    with pm.Model() as model:
        pm.VonMises("angle", 2.0, 2, initval=1.0)
    return model, 0.0


def regression_data(size, rows):
    rng = np.random.default_rng(size)
    x = rng.normal(size=(rows, size)) + rng.normal(size=(rows, 1))
    return x, x @ rng.normal(size=size) + rng.normal(size=rows)


def regression(size=3, rows=20):
    """A Gaussian posterior, whose precision is I + x'x."""
    x, y = regression_data(size, rows)
    with pm.Model(coords={"term": [f"x{k}" for k in range(size)]}) as model:
        beta = pm.Normal("beta", dims="term")
        pm.Normal("y", pm.Deterministic("mu", pm.Data("x", x) @ beta), observed=pm.Data("data", y))
    return model, stats.multivariate_normal(cov=np.eye(rows) + x @ x.T).logpdf(y)


def wide_regression():
    return regression(60, 100)


def imputed():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=np.ma.array([1.0, 0, 2], mask=[0, 1, 0]))
    return model, stats.multivariate_normal(cov=np.eye(2) + 1).logpdf([1, 2])


def named_axes():
    import pymc.dims as pmd

    with pm.Model(coords={"group": range(2)}) as model:
        rate = pmd.Gamma("rate", 2, 1, dims="group")
        pm.Poisson("y", rate.values, observed=[3, 0])
    return model, stats.nbinom(2, 0.5).logpmf([3, 0]).sum()


def sample(model, **options):
    return pm.sample(model=model, **{"chains": 4, "quiet": True} | QUIET | options)
