"""Laplace's approximation and the true likelihood by dense algebra, with SciPy's densities."""

import numpy as np
from scipy import special, stats

from pm_sysinfo.statespace.laplace.densities import BINOMIAL, NEGATIVE_BINOMIAL, POISSON, VOLATILITY
from tests.statespace.dense import joint, random_inputs


def log_density(family, y, s, parameter):
    if family == POISSON:
        return stats.poisson.logpmf(y, np.exp(s))
    if family == BINOMIAL:
        return stats.binom.logpmf(y, parameter, special.expit(s))
    if family == NEGATIVE_BINOMIAL:
        return stats.nbinom.logpmf(y, parameter, parameter / (parameter + np.exp(s)))
    return stats.norm.logpdf(y, parameter, np.exp(s / 2))


def slope_and_curvature(family, y, s, parameter):
    if family == POISSON:
        return y - np.exp(s), np.exp(s)
    if family == BINOMIAL:
        return y - parameter * special.expit(s), parameter * special.expit(s) * special.expit(-s)
    if family == NEGATIVE_BINOMIAL:
        total = parameter + np.exp(s)
        return parameter * (y - np.exp(s)) / total, (y + parameter) * parameter * np.exp(s) / total**2
    weight = (y - parameter) ** 2 * np.exp(-s) / 2
    return weight - 0.5, weight


class Dense:
    """The signal is mean + basis v, where v has a standard normal prior or, for diffuse states, a flat one."""

    def __init__(self, inputs):
        mean, response, cov, design, offset, noise = joint(*inputs[:10])
        y, self.family = inputs[8], inputs[11]
        seen = ~np.isnan(y.ravel())
        self.y, self.parameter = y.ravel()[seen], np.broadcast_to(inputs[10], y.shape).ravel()[seen]
        values, vectors = np.linalg.eigh((design @ cov @ design.T + noise)[np.ix_(seen, seen)])
        kept = values > 1e-13 * values.max()
        self.mean = (design @ mean + offset)[seen]
        self.basis = np.hstack([vectors[:, kept] * np.sqrt(values[kept]), (design @ response)[seen]])
        self.prior = np.repeat([1.0, 0.0], [kept.sum(), response.shape[1]])
        self.mode = np.zeros(len(self.prior))
        for _ in range(2000):
            slope, weight = slope_and_curvature(self.family, self.y, self.signal(self.mode), self.parameter)
            self.hessian = np.diag(self.prior) + self.basis.T * weight @ self.basis
            step = np.linalg.solve(self.hessian, self.basis.T @ slope - self.prior * self.mode)
            if (length := np.abs(self.basis @ step).max()) < 1e-11:
                break
            self.mode += step / max(1, length)
        else:
            raise AssertionError("The dense Newton iteration did not converge.")
        self.laplace = self.log_joint(self.mode) - np.linalg.slogdet(self.hessian)[1] / 2

    def signal(self, v):
        return self.mean + v @ self.basis.T

    def log_joint(self, v):
        return log_density(self.family, self.y, self.signal(v), self.parameter).sum(-1) - v**2 @ self.prior / 2

    def integral(self, nodes):
        """The true log likelihood by the trapezoid rule on a grid of v."""
        axis, root = np.linspace(-9, 9, nodes), np.linalg.cholesky(np.linalg.inv(self.hessian))
        grid = np.stack(np.meshgrid(*[axis] * len(root)), -1).reshape(-1, len(root))
        cell = np.log(np.diag(root) * (axis[1] - axis[0]) / np.sqrt(2 * np.pi)).sum()
        return special.logsumexp(self.log_joint(self.mode + grid @ root.T)) + cell


def random_problem(rng, family, m, p, n, **kinds):
    """The kernels' inputs, with data that hold zeros."""
    inputs = list(random_inputs(rng, m, p, n, **kinds))
    inputs[2], inputs[3] = 0.2 * inputs[2], 0.1 * inputs[3]
    shape, gaps = (n if rng.random() < 0.5 else 1, p), np.isnan(inputs[8])
    if family == VOLATILITY:
        parameter = rng.normal(size=shape)
        y = parameter + rng.normal(size=(n, p)) * (rng.random((n, p)) > 0.1)
    elif family == BINOMIAL:
        parameter = rng.integers(3, 12, shape) * 1.0
        y = rng.binomial(parameter.astype(int), 0.4, (n, p))
    else:
        parameter, y = rng.uniform(0.5, 20, shape), rng.poisson(2.5, (n, p))
    inputs[8] = np.where(gaps, np.nan, y)
    return [*inputs, parameter, family]


def one_state(y, family, parameter=0.0, *, variance=0.01, phi=1.0, start=None, offset=0.0, noise=0.0):
    """An autoregression that is diffuse unless ``start`` gives its mean and variance."""
    mean, cov = start or (0.0, 0.0)
    matrices = [np.full((1, 1, 1), x) for x in (phi, 1.0, variance, noise)]
    vectors = [np.zeros((1, 1)), np.reshape(offset, (-1, 1)), np.full(1, mean), np.full((1, 1), cov)]
    data = [np.array(y, float)[:, None], np.full(1, float(start is None)), np.reshape(parameter, (-1, 1)) * 1.0]
    return [*matrices, *vectors, *data, family]
