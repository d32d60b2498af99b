"""Models for the variational benchmarks: posteriordb's (github.com/stan-dev/posteriordb), and one of any size."""

import json
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

import pm_sysinfo as psi
from benchmarks.running import ROOT

FOLDER = ROOT.parent / "shared" / "data" / "posteriordb"


def eight_schools(data: Any) -> None:
    effects = pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * pm.Normal("z", shape=8)
    pm.Normal("y", effects, data["sigma"], observed=data["y"])


def kidiq(data: Any) -> None:
    beta = pm.Flat("beta", shape=2)
    pm.Normal("y", beta[0] + beta[1] * data["mom_iq"], pm.HalfCauchy("sigma", 2.5), observed=data["kid_score"])


def kilpisjarvi(data: Any) -> None:
    alpha, beta = pm.Normal("alpha", data["pmualpha"], data["psalpha"]), pm.Normal("beta", 0, data["psbeta"])
    pm.Normal("y", alpha + beta * data["x"], pm.HalfFlat("sigma"), observed=data["y"])


def autoregression(data: Any) -> None:
    y = data["y"]
    lags = np.column_stack([y[5 - k : -k] for k in range(1, 6)])
    mean = pm.Normal("alpha", 0, 10) + lags @ pm.Normal("beta", 0, 10, shape=5)
    pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=y[5:])


def _decayed(inputs: Any, rate: Any) -> Any:
    """x[t] = inputs[t] + rate x[t − 1], from zero."""
    return pytensor.scan(lambda new, x, rate: new + rate * x, inputs, pt.zeros(()), rate, return_updates=False)


def arma(data: Any) -> None:
    y, mu, phi = data["y"], pm.Normal("mu", 0, 10), pm.Normal("phi", 0, 2)
    errors = _decayed(y - mu - phi * pt.concatenate([[mu], y[:-1]]), -pm.Normal("theta", 0, 2))
    pm.Normal("y", y - errors, pm.HalfCauchy("sigma", 2.5), observed=y)


def garch(data: Any) -> None:
    y, mu, alpha0, alpha1 = data["y"], pm.Flat("mu"), pm.HalfFlat("alpha0"), pm.Uniform("alpha1")
    beta1 = pm.Uniform("beta1", 0, 1 - alpha1)
    pm.Potential("flat_on_the_triangle", pt.log(1 - alpha1))
    variances = _decayed(pt.concatenate([[data["sigma1"] ** 2], alpha0 + alpha1 * (y[:-1] - mu) ** 2]), beta1)
    pm.Normal("y", mu, pt.sqrt(variances), observed=y)


def hmm(data: Any) -> None:
    stay, mu = pm.Uniform("stay", shape=2), pm.Normal("mu", [3, 10], transform=pm.distributions.transforms.ordered)
    transition = [[stay[0], 1 - stay[0]], [1 - stay[1], stay[1]]]
    psi.HiddenMarkov("y", [0.5, 0.5], transition, pm.Normal.dist(mu), observed=data["y"])


def lynx_hare(data: Any) -> None:
    """The equations are solved for the log populations, by the midpoint rule in steps of 0.1 years."""
    theta = pm.TruncatedNormal("theta", [1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05], lower=0)
    start, sigma = pm.LogNormal("z_init", np.log(10), shape=2), pm.LogNormal("sigma", -1, shape=2)

    def step(u: Any, v: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
        half_u, half_v = u + 0.05 * (a - b * pt.exp(v)), v + 0.05 * (d * pt.exp(u) - c)
        return u + 0.1 * (a - b * pt.exp(half_v)), v + 0.1 * (d * pt.exp(half_u) - c)

    first, rates = pt.log(start), [theta[k] for k in range(4)]
    path = pytensor.scan(step, None, [first[0], first[1]], rates, n_steps=200, return_updates=False)
    logs = pt.concatenate([first[None], pt.stack(path, axis=1)[9::10]])
    pm.LogNormal("y", logs, sigma, observed=np.vstack([data["y_init"], data["y"]]))


POSTERIORDB = {
    "eight_schools": eight_schools,
    "kidiq": kidiq,
    "kilpisjarvi_mod": kilpisjarvi,
    "arK": autoregression,
    "arma": arma,
    "garch": garch,
    "hmm_example": hmm,
    "hudson_lynx_hare": lynx_hare,
}


def counts(size: int) -> None:
    """Five simulated Poisson counts in each of ``size`` − 2 groups, whose log rates are exchangeable."""
    rng = np.random.default_rng(0)
    y = rng.poisson(np.exp(rng.normal(1, 0.7, size - 2)), (5, size - 2))
    rates = pm.Normal("log_rate", pm.Normal("mu", 0, 3), pm.HalfNormal("tau"), shape=size - 2)
    pm.Poisson("y", pt.exp(rates), observed=y)


def build(name: str) -> pm.Model:
    """A posteriordb model by the name of its data, or `counts` by its number of parameters."""
    with pm.Model() as model:
        if name.isdigit():
            counts(int(name))
        else:
            data = json.loads((FOLDER / f"{name}.json").read_text())
            POSTERIORDB[name]({key: np.array(value, dtype=float) for key, value in data.items()})
    return model
