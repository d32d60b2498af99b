"""The projection itself: of all distributions that have the observed means, the one nearest to a model."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm

from pm_sysinfo.core.arrays import UNCOMPILED, Array, as_tensor, current_value
from pm_sysinfo.core.law import Law, read_law
from pm_sysinfo.kl.divergence import Frame, nearest
from pm_sysinfo.kl.frame import Framer
from pm_sysinfo.kl.statistic import Statistic


@dataclass(frozen=True)
class Projection:
    """R(x) = S(x) exp(multipliers · (h(x) − observed) + divergence) for a < x ≤ b, where (a, b) is ``range``.

    ``divergence`` is KL(R‖S) in nats for each value. A statistic that the others fix has a multiplier of zero.
    """

    divergence: float
    multipliers: Array
    range: tuple[float, float]
    dist: Any = field(repr=False)
    law: Law = field(repr=False)
    statistic: Statistic = field(repr=False)
    frame: Frame = field(repr=False)

    def _log_model(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            logs = pm.logp(self.dist, x.astype(self.dist.dtype)).eval(mode=UNCOMPILED)
        return np.where(self.law.discrete & (x % 1 != 0), -np.inf, logs)

    def model_density(self, x: Any) -> Array:
        """S at each x. Like R, it is a probability for counts and at a point mass."""
        return np.exp(self._log_model(np.asarray(x, dtype=float)))

    def density(self, x: Any) -> Array:
        """R at each x. A count is spread over x ± ½, so the range may take in only part of it."""
        x, (lower, upper) = np.asarray(x, dtype=float), self.range
        inside = (
            np.minimum(x + 0.5, upper) - np.maximum(x - 0.5, lower) if self.law.discrete else (lower < x) & (x <= upper)
        )
        logs = self._log_model(x)
        with np.errstate(all="ignore"):
            tilted = np.exp(logs + (self.statistic(x) - self.frame.observed) @ self.multipliers + self.divergence)
            return np.where((inside > 0) & (logs > -np.inf), inside * tilted, 0.0)

    def plot(self, axes: Any = None, *, limits: tuple[float, float] | None = None) -> Any:
        """Draw R beside the model, from ``limits[0]`` to ``limits[1]`` if given, and return the axes."""
        from pm_sysinfo.kl.plots import plot_projection

        return plot_projection(self, axes, limits)


def project(dist: Any, *, statistic: Any, n: float, observed: Any) -> Projection:
    """The distribution nearest to ``dist`` among those with the ``observed`` means of ``statistic``.

    The arguments are those of `KLLikelihood` for one study, with numbers for the parameters of ``dist``.
    """
    (law, symbolic), traced = read_law(dist), Statistic(statistic)
    theta, count, means = (current_value(as_tensor(value, "An argument")) for value in (symbolic, n, observed))
    if theta is None or count is None or means is None:
        raise ValueError("project needs numbers, but dist, n or observed depends on a random variable.")
    if theta.ndim != 2 or count.ndim or np.atleast_1d(means).shape != (traced.size,):
        raise ValueError(f"project takes one study: a dist with no batch axes, one n and {traced.size} mean(s).")
    frame, _ = Framer(traced, law.support, law.discrete, law.atoms)(np.atleast_1d(means), float(count))
    divergence, multipliers, ends = nearest(law.families(False), theta, traced.callback.address(False), *frame)
    if not np.isfinite(divergence):
        raise ValueError(
            "The projection did not converge: the parameters of dist are invalid, or it gives these means next to "
            "no chance."
        )
    return Projection(float(divergence), multipliers @ frame.whitening, tuple(ends.tolist()), dist, law, traced, frame)
