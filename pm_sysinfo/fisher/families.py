"""Closed forms for PyMC's common families, each as a sum of squares in the parameters of its Op.

Scales and probabilities enter through `links`, so the weights stay right where the parameters overflow.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.linalg import cholesky, solve_triangular

from pm_sysinfo.fisher.links import log, log1m, logit
from pm_sysinfo.fisher.special import log_bernoulli_sd, trigamma_excess
from pm_sysinfo.fisher.terms import Observation, Rows, Terms, closed_form

_LOG2, _GUMBEL = np.log(2), np.log(np.pi**2 / 6) / 2
# The information about a Student's ν that its scale does not take, times ν⁴, in powers of 1/ν.
_STUDENT_SERIES = (1.5, -3, 3.5, -3, 5.5, -15, 7.5, 69, 9.5, -1047)


def _form[F: Callable[..., Terms | None]](*distributions: Any) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for distribution in distributions:
            closed_form.register(distribution.rv_type)(lambda op, y: function(y, *y.parameters))
        return function

    return decorate


def _symmetric(of_location: float, of_scale: float) -> Callable[..., Terms]:
    def terms(y: Observation, location: Any, scale: Any) -> Terms:
        return [
            y.square(np.log(of_location) / 2 - log(scale), (1, location)),
            y.square(np.log(of_scale) / 2, (1, log(scale))),
        ]

    return terms


_form(pm.Normal, pm.LogNormal)(_symmetric(1, 2))
_form(pm.Cauchy)(_symmetric(1 / 2, 1 / 2))
_form(pm.Laplace)(_symmetric(1, 1))
_form(pm.Logistic)(_symmetric(1 / 3, (3 + np.pi**2) / 9))


@_form(pm.HalfNormal)
def _half_normal(y: Observation, zero: Any, scale: Any) -> Terms:
    return [y.square(_LOG2 / 2, (1, log(scale)))]


@_form(pm.Exponential)
def _exponential(y: Observation, scale: Any) -> Terms:
    return [y.square(0.0, (1, log(scale)))]


@_form(pm.Gumbel)
def _gumbel(y: Observation, location: Any, scale: Any) -> Terms:
    return [y.square(0.0, (1 / scale, location), (np.euler_gamma - 1, log(scale))), y.square(_GUMBEL, (1, log(scale)))]


@_form(pm.Weibull)
def _weibull(y: Observation, shape: Any, scale: Any) -> Terms:
    return [y.square(0.0, (shape, log(scale)), (np.euler_gamma - 1, log(shape))), y.square(_GUMBEL, (1, log(shape)))]


def _gamma(sign: int) -> Callable[..., Terms]:
    def terms(y: Observation, shape: Any, scale: Any) -> Terms:
        own = y.square(pt.log(trigamma_excess(shape)) / 2, (1, log(shape)))
        return [y.square(log(shape) / 2, (1, log(shape) + sign * log(scale))), own]

    return terms


_form(pm.Gamma)(_gamma(1))
_form(pm.InverseGamma)(_gamma(-1))


@_form(pm.StudentT)
def _student(y: Observation, nu: Any, location: Any, scale: Any) -> Terms:
    few = pt.minimum(nu, 40.0)
    halves = [(trigamma_excess(x / 2) + x / 2) / x**2 for x in (few, few + 1)]
    direct = few**4 * (halves[0] - halves[1] - (few + 3) / (2 * few * (few + 1) ** 2))
    series = sum(c / pt.maximum(nu, 40.0) ** k for k, c in enumerate(_STUDENT_SERIES))
    return [
        y.square(pt.log1p(-2 / (nu + 3)) / 2 - log(scale), (1, location)),
        y.square((_LOG2 - pt.log1p(3 / nu)) / 2, (1, log(scale)), (-1 / (nu + 1), log(nu))),
        y.square(pt.log(pt.where(nu < 40, direct, series)) / 2 - log(nu), (1, log(nu))),
    ]


@_form(pm.Pareto)
def _pareto(y: Observation, alpha: Any, least: Any) -> Terms:
    y.refuse_moving_support(least)
    return [y.square(0.0, (1, log(alpha)))]


@_form(pm.Wald)
def _wald(y: Observation, mu: Any, lam: Any, shift: Any) -> Terms:
    y.refuse_moving_support(shift)
    return [y.square((log(lam) - log(mu)) / 2, (1, log(mu))), y.square(-_LOG2 / 2, (1, log(lam)))]


@_form(pm.Dirichlet)
def _dirichlet(y: Observation, a: Any) -> Terms:
    """In log a it is D − s·mmᵀ, with m the mean. Its root is that of D, shrunk along one direction."""
    total = a.sum(-1, keepdims=True)
    own, whole = trigamma_excess(a), trigamma_excess(total)
    diagonal, mean = a + own, a / total
    length = (mean**2 / diagonal).sum(-1, keepdims=True)
    rest = (mean * own / diagonal).sum(-1, keepdims=True) - whole * length  # 1 − s·length, without cancelling
    steps = y.d(log(a))
    along = (mean[..., None] * steps).sum(-2, keepdims=True)
    shrink = (1 - pt.sqrt(rest)) / length * mean / diagonal
    return [Rows(pt.log(diagonal) / 2, steps - shrink[..., None] * along, 1)]


@_form(pm.Beta)
def _beta(y: Observation, alpha: Any, beta: Any) -> Terms:
    return _dirichlet(y, pt.stack(pt.broadcast_arrays(alpha, beta), axis=-1).astype("float64"))


@_form(pm.Bernoulli)
def _bernoulli(y: Observation, p: Any) -> Terms:
    return [y.square(log_bernoulli_sd(logit(p)), (1, logit(p)))]


@_form(pm.Binomial)
def _binomial(y: Observation, n: Any, p: Any) -> Terms:
    y.refuse_moving_support(n)
    return [y.square(log(n) / 2 + log_bernoulli_sd(logit(p)), (1, logit(p)))]


@_form(pm.Poisson)
def _poisson(y: Observation, mu: Any) -> Terms:
    return [y.square(log(mu) / 2, (1, log(mu)))]


@_form(pm.Geometric)
def _geometric(y: Observation, p: Any) -> Terms:
    return [y.square(log1m(p) / 2, (1, logit(p)))]


@_form(pm.NegativeBinomial)
def _negative_binomial(y: Observation, n: Any, p: Any) -> Terms | None:
    return None if y.d.moving(n) else [y.square((log(n) + log1m(p)) / 2, (1, logit(p)))]


@_form(pm.Categorical)
def _categorical(y: Observation, p: Any) -> Terms:
    return [y.square(log(p) / 2, (1, log(p)), core=1)]


@_form(pm.Multinomial)
def _multinomial(y: Observation, n: Any, p: Any) -> Terms:
    y.refuse_moving_support(n)
    return [y.square((log(n)[..., None] + log(p)) / 2, (1, log(p)), core=1)]


@_form(pm.MvNormal)
def _multivariate_normal(y: Observation, mu: Any, cov: Any) -> Terms:
    root = solve_triangular(cholesky(cov, on_error="nan"), pt.eye(cov.shape[-1]), lower=True, b_ndim=2)
    terms = [Rows(0.0, root @ y.d(mu * pt.ones(cov.shape[-1])), 1)] if y.d.moving(mu) else []
    if y.d.moving(cov):
        root, steps = root[..., None, :, :], pt.moveaxis(y.d(cov), -1, -3)
        terms.append(Rows(-_LOG2 / 2, pt.moveaxis(root @ steps @ root.mT, -3, -1), 2))
    return terms
