"""Whether posteriors from summaries are honest: how often they cover the truth, and how wide they are."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import special, stats

from benchmarks.running import show
from pm_sysinfo.core.law import read_law
from pm_sysinfo.kl import order
from pm_sysinfo.kl.moments import of_moments
from pm_sysinfo.kl.plans import plan_likelihood
from pm_sysinfo.kl.ranks import Domain
from pm_sysinfo.kl.table import read_table

QUARTILES = (0.25, 0.5, 0.75)


class Family(NamedTuple):
    """Two parameters, each with a flat prior."""

    dist: Callable[[Any, Any], Any]
    truth: tuple[float, float]
    draw: Callable[[np.random.Generator, int], np.ndarray]


def student(nu: float) -> Family:
    return Family(
        lambda a, b: pm.StudentT.dist(nu, mu=a, sigma=pt.exp(b)), (0, 0), lambda rng, n: rng.standard_t(nu, n)
    )


FAMILIES = {
    "LogNormal(0, 1)": Family(
        lambda a, b: pm.LogNormal.dist(a, pt.exp(b)), (0, 0), lambda rng, n: rng.lognormal(size=n)
    ),
    "Gamma(2)": Family(
        lambda a, b: pm.Gamma.dist(pt.exp(b), pt.exp(b - a)),
        (np.log(2), np.log(2)),
        lambda rng, n: rng.gamma(2, size=n),
    ),
    "Weibull(0.8)": Family(
        lambda a, b: pm.Weibull.dist(pt.exp(b), pt.exp(a)), (0, np.log(0.8)), lambda rng, n: rng.weibull(0.8, n)
    ),
    "StudentT(4)": student(4),
    "NegativeBinomial(10, 2)": Family(
        lambda a, b: pm.NegativeBinomial.dist(pt.exp(a), pt.exp(b)),
        (np.log(10), np.log(2)),
        lambda rng, n: rng.negative_binomial(2, 1 / 6, n),
    ),
}


class Likelihood:
    """What `Reported` computes, called on numbers so that a new data set needs no new model."""

    def __init__(self, family: Family) -> None:
        points = pt.dmatrix()
        self.law, theta = read_law(family.dist(points[:, 0], points[:, 1]))
        self.theta = pytensor.function([points], theta, mode="FAST_COMPILE")

    def of(self, **report: Any) -> Callable[[np.ndarray], np.ndarray]:
        table, law = read_table(**report), self.law
        study = table.columns.study(table.values, table.n, table.edges, table.steps)
        plan, families = plan_likelihood(study, Domain(law.discrete, law.support, law.atoms)), law.families(False)

        def at(points: np.ndarray) -> np.ndarray:
            theta = self.theta(points)
            ordered = order.log_likelihood(families, theta, plan.order)[0] if plan.order.any() else 0
            return ordered + (of_moments(families, theta, plan.head, plan.cuts, 1)[0] if plan.head.n else 0)

        return at


def credibility(log_posterior: Callable[[np.ndarray], np.ndarray], truth: Any, n: int, rng: Any) -> float:
    """The mass of the highest-density region that just reaches the truth, by adaptive quasi-random sampling."""
    centre, cov = np.array(truth, float), 9 / n * np.eye(2)
    for count in 64, 64, 256:
        uniform = stats.qmc.Sobol(2, rng=rng).random(count)
        radius, angle = np.sqrt(4 * (uniform[:, 0] ** -0.5 - 1)), 2 * np.pi * uniform[:, 1]  # Student, 4 degrees
        points = centre + (radius * [np.cos(angle), np.sin(angle)]).T @ np.linalg.cholesky(cov).T
        inside = (np.abs(points - truth) < 5).all(axis=1)  # The prior must end: counts tend to a Poisson limit.
        values = np.where(inside, log_posterior(np.where(inside[:, None], points, truth)), -np.inf)
        weights = special.softmax(values + 3 * np.log1p(radius**2 / 4))
        centre, share = weights @ points, min(1.0, 2 * weights @ weights)
        cov = (1 - share / 2) * np.cov(points.T, aweights=weights, bias=True) + share / 2 * cov
    return weights @ (values > log_posterior(np.array([truth], float)))


def coverage(family: Family, n: int, quartiles: bool, simulations: int) -> float:
    likelihood, rng, levels = Likelihood(family), np.random.default_rng(n), []
    for _ in range(simulations):
        x = family.draw(rng, n)
        moments = {"mean": x.mean(), "sd": x.std(ddof=1)}
        report = {"quantiles": dict(zip(QUARTILES, np.quantile(x, QUARTILES), strict=True))} if quartiles else moments
        levels.append(credibility(likelihood.of(n=n, **report), family.truth, n, rng))
    return float(np.mean(np.less(levels, 0.9)))


def width_ratio(nu: float, n: int, simulations: int) -> float:
    """The width of the 90% interval for a Student's scale over the exact one. Neither depends on the data.

    Under the prior 1/σ the exact posterior is that of the reported sd over a simulated sd at unit scale.
    """
    rng = np.random.default_rng(n)
    sds = np.array([rng.standard_t(nu, n).std(ddof=1) for _ in range(simulations)])
    logs = -np.log(sds)
    spread = stats.iqr(logs)
    mu, log_sigma = np.linspace(-5, 5, 21) / n**0.5, np.median(logs) + spread * np.sinh(np.linspace(-5, 2.5, 301))
    grid = np.stack(np.meshgrid(mu, log_sigma), axis=-1)
    values = Likelihood(student(nu)).of(n=n, mean=0, sd=1)(grid.reshape(-1, 2)).reshape(grid.shape[:2])
    mass = special.softmax(values).sum(axis=1) * np.gradient(log_sigma)
    ours = np.interp([0.05, 0.95], (np.cumsum(mass) - mass / 2) / mass.sum(), np.exp(log_sigma))
    return float(np.ptp(ours) / np.ptp(np.quantile(1 / sds, [0.05, 0.95])))


def main() -> None:
    sizes = 30, 200, 5000, 100_000
    rows = [[f"StudentT({nu})", *(f"{width_ratio(nu, n, 8000):.2f}" for n in sizes)] for nu in (3, 10)]
    show("Width of the scale's 90% interval over the exact width", ["Family", *(f"n = {n:,}" for n in sizes)], rows, [])
    settings = [(30, False), (200, False), (5000, False), (30, True), (200, True)]
    rows = [[name, *(f"{coverage(f, *setting, 1000):.3f}" for setting in settings)] for name, f in FAMILIES.items()]
    labels = [f"{'quartiles' if quartiles else 'mean, sd'}, n = {n:,}" for n, quartiles in settings]
    show("Coverage of 90% regions in 1,000 simulations", ["Family", *labels], rows, [])
