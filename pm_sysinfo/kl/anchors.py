"""A statistic for any model: the log likelihood ratios between a few of its members."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.mixture import MixtureRV
from pymc.logprob.utils import local_remove_check_parameter
from pytensor.graph import graph_replace, rewrite_graph
from pytensor.graph.rewriting.basic import dfs_rewriter

from pm_sysinfo.core.arrays import UNCOMPILED, is_symbolic
from pm_sysinfo.core.law import read_law
from pm_sysinfo.kl.statistic import Statistic

_DRAWS = 500


def likelihood_ratios(anchors: Sequence[Any]) -> Callable[[Any], list[Any]]:
    """The statistic hᵢ(x) = log Sᵢ(x) − log Sᵢ₊₁(x), for scalar ``.dist()``s S with fixed parameters and one support.

    The means of h keep the full data's likelihood ratios between the anchors, and are sufficient for the
    exponential family through them. So take one anchor more than there are parameters, or a few more, spread
    around the plausible values. `Accumulator` gives the means.
    """
    if not isinstance(anchors, Sequence) or len(anchors) < 2:
        raise ValueError("anchors must be a list of at least two .dist()s.")
    laws = [read_law(anchor) for anchor in anchors]
    for i, (law, theta) in enumerate(laws):
        if is_symbolic(theta) or theta.ndim != 2:
            raise ValueError(f"Anchor {i} must be one distribution, whose parameters are plain numbers.")
        if (law.support, law.discrete) != (laws[0][0].support, laws[0][0].discrete):
            raise ValueError(f"Anchor {i} has another support than anchor 0, so their ratio is not finite.")

    point = pt.dscalar("x")
    logs = [_log_density(anchor, point) for anchor in anchors]
    logs = rewrite_graph(logs, include=(), custom_rewrite=dfs_rewriter(local_remove_check_parameter), clone=False)
    logs = rewrite_graph(logs, include=("ShapeOpt", "canonicalize", "stabilize"), clone=False)

    def statistic(x: Any) -> list[Any]:
        return [first - second for first, second in pairwise(graph_replace(logs, {point: x}))]

    rng = np.random.default_rng(0)
    ratios = Statistic(statistic)(np.concatenate([law.draw(rng, theta, _DRAWS) for law, theta in laws]))
    ratios = ratios[np.isfinite(ratios).all(1)]
    ratios -= np.median(ratios, axis=0)
    own = np.abs(np.diag(np.linalg.qr(np.column_stack([np.ones(len(ratios)), ratios]), mode="r")))[1:]
    if (redundant := own <= 1e-9 * np.linalg.norm(ratios, axis=0)).any():
        raise ValueError(
            f"Anchor {redundant.argmax() + 1} adds nothing: it is in the exponential family through those before it."
        )
    return statistic


def _log_density(dist: Any, x: Any) -> Any:
    """As `pm.logp`, but elementwise for a mixture: far quicker, and it shows where one component takes over."""
    if not isinstance(dist.owner.op, MixtureRV):
        return pm.logp(dist, x)
    _, weights, *components = dist.owner.inputs
    logs = [_log_density(part, x) for part in components] if len(components) > 1 else pm.logp(components[0], x)
    terms = [np.log(weight) + logs[k] for k, weight in enumerate(weights.eval(mode=UNCOMPILED)) if weight > 0]
    return reduce(_add_logs, terms)


def _add_logs(first: Any, second: Any) -> Any:
    larger = pt.maximum(first, second)
    return pt.switch(pt.isinf(larger), larger, larger + pt.log1p(pt.exp(-abs(first - second))))
