"""Families in which the mean, or the mean and sd, of n values have a distribution with a name."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pm_sysinfo.core.arrays import Tensor
from pm_sysinfo.core.law import Law
from pm_sysinfo.core.panels import PARAMETERS
from pm_sysinfo.kl.moments import Head

# The distribution of the sum, from n and the Op's own parameters.
_SUMS: dict[str, Callable[..., Any]] = {
    "NormalRV": lambda n, mu, sigma: pm.Normal.dist(n * mu, pt.sqrt(n) * sigma),
    "CauchyRV": lambda n, centre, scale: pm.Cauchy.dist(n * centre, n * scale),
    "GammaRV": lambda n, shape, scale: pm.Gamma.dist(n * shape, 1 / scale),
    "ExponentialRV": lambda n, scale: pm.Gamma.dist(n, 1 / scale),
    "PoissonRV": lambda n, mu: pm.Poisson.dist(n * mu),
    "BernoulliRV": lambda n, p: pm.Binomial.dist(n, p),
    "BinomialRV": lambda n, trials, p: pm.Binomial.dist(n * trials, p),
    "NegBinomialRV": lambda n, successes, p: pm.NegativeBinomial.dist(n=n * successes, p=p),
}


def _name(law: Law) -> str:
    (family, flags), *others = law.kinds
    return "" if others or flags or family is None else type(family.op).__name__


def has_closed_form(law: Law, head: Head) -> bool:
    """For a study that reports nothing but these sums."""
    if head.mean_half or head.squares_half or (law.discrete and abs((head.n * head.mean + 0.5) % 1 - 0.5) > 1e-6):
        return False
    return _name(law) == "NormalRV" if head.order == 2 else head.order == 1 and _name(law) in _SUMS


def closed_form(law: Law, theta: Tensor, n: Tensor, mean: Tensor, sd: Tensor) -> Tensor:
    """The log density of each mean and sd, or the log probability for counts. A NaN adds nothing."""
    if _name(law) not in _SUMS:
        return pt.zeros(())
    parameters = [theta[..., 0, PARAMETERS + k] for k in range(law.kinds[0][0].size)]  # type: ignore[union-attr]
    total = n * pt.where(pt.isnan(mean), 1.0, mean)
    value = pm.logp(_SUMS[_name(law)](n, *parameters), pt.round(total) if law.discrete else total, warn_rvs=False)
    result = pt.where(pt.isnan(mean), 0.0, value if law.discrete else value + pt.log(n))
    if _name(law) == "NormalRV":
        degrees, known = pt.maximum(n - 1, 1), pt.where(pt.isnan(sd), 1.0, sd)
        half = degrees * (known / parameters[1]) ** 2 / 2
        value = np.log(2) - pt.log(known) + degrees / 2 * pt.log(half) - half - pt.gammaln(degrees / 2)
        result += pt.where(pt.isnan(sd), 0.0, value)
    return result
