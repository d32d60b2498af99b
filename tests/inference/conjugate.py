"""Gaussian models whose information gains have closed forms, and exact or sticky chains of their posteriors."""

import numpy as np
import pymc as pm
from arviz_base import from_dict
from scipy.signal import lfilter


def kl(mean, cov, other_mean, other_cov):
    ratio, shift = np.linalg.solve(other_cov, cov), mean - other_mean
    return (np.trace(ratio) - len(mean) + shift @ np.linalg.solve(other_cov, shift) - np.linalg.slogdet(ratio)[1]) / 2


class Hierarchy:
    """mu ~ N(0, 4), group ~ N(mu, 1), a pair and a slope ~ N(0, 1), and y ~ N(x @ all but mu, 1)."""

    def __init__(self, groups=5, rows=12):
        rng, sizes = np.random.default_rng(0), {"mu": 1, "group": groups, "pair": 2, "slope": 1}
        size = sum(sizes.values())
        self.places = dict(zip(sizes, np.split(np.arange(size), np.cumsum([*sizes.values()])[:-1]), strict=True))
        self.prior = np.eye(size)
        self.prior[: groups + 1, : groups + 1] += 4
        self.prior[0, 0] = 4
        self.x = np.hstack([np.zeros((rows, 1)), rng.normal(size=(rows, size - 1))])
        self.y = self.x @ (1 + rng.normal(size=size)) + rng.normal(size=rows)
        self.mean, self.cov = self.posterior(1)
        with pm.Model() as self.model:
            group = pm.Normal("group", pm.Normal("mu", 0, 2), shape=groups)
            effects = pm.math.concatenate([group, pm.Normal("pair", shape=2), pm.Normal("slope")[None]])
            self.squares = (self.y - (fitted := self.x[:, 1:] @ effects)) ** 2 / 2
            pm.Normal("y", fitted, observed=self.y)

    def posterior(self, beta):
        cov = np.linalg.inv(np.linalg.inv(self.prior) + beta * self.x.T @ self.x)
        return beta * cov @ self.x.T @ self.y, cov

    def gain(self, name=None):
        at = self.places[name] if name else np.arange(len(self.mean))
        return kl(self.mean[at], self.cov[np.ix_(at, at)], 0, self.prior[np.ix_(at, at)])

    def chains(self, seed, correlation=0.0, draws=1000):
        z = np.random.default_rng(seed).normal(size=(4, draws + 200, len(self.mean)))
        z = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], z, axis=1)[:, 200:]
        points = self.mean + z @ np.linalg.cholesky(self.cov).T
        return as_idata(**{name: points[..., at if len(at) > 1 else at[0]] for name, at in self.places.items()})


def as_idata(**draws):
    return from_dict({"posterior": draws})
