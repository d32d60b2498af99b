"""Which variables carry a fit's gap: KL(fit‖posterior) of each one-dimensional marginal, from draws of both.

A marginal is taken as a piecewise linear function of a standard normal, through its quantiles, and with Gaussian
tails. For x = Q(z) under the fit and x = P(t) under the posterior, KL = E[(t² − z²) / 2 + log P'(t) − log Q'(z)].
"""

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from pm_sysinfo.core.arrays import Array

DEPENDENCE = "(dependence)"
_KNOTS, _GROUPS = np.linspace(-2, 2, 7), 4
_GRID = (_NORMAL := ndtri((np.arange(200) + 0.5) / 200)) / _NORMAL.std()


def split_gap(fit: Array, posterior: Array, owners: list[str], gap: float, gap_se: float) -> pd.DataFrame:
    """The sum of each variable's marginal divergences, and a last row for the rest of ``gap``.

    Draws are (draw, coordinate), the posterior's in time order, and ``owners`` names each coordinate's variable.
    """
    with np.errstate(all="ignore"):
        whole = _divergences(fit, posterior)
        groups = zip(np.array_split(fit, _GROUPS), np.array_split(posterior, _GROUPS), strict=True)
        parts = np.array([_divergences(*group) for group in groups])
        # Noise alone gives a divergence, in inverse proportion to the draws. Over many coordinates that adds up.
        unbiased = whole - (parts.mean(0) - whole) / (_GROUPS - 1)
    sums = pd.DataFrame(np.vstack([unbiased, parts]).T).groupby(np.array(owners), sort=False).sum(min_count=1)
    nats, by_group = sums.pop(0).clip(lower=0), sums
    table = pd.DataFrame({"nats": nats, "se": by_group.std(axis=1) / np.sqrt(_GROUPS)})
    table.loc[DEPENDENCE] = gap - nats.sum(skipna=False), np.hypot(gap_se, by_group.sum().std() / np.sqrt(_GROUPS))
    return table.rename_axis("variable")


def _divergences(fit: Array, posterior: Array) -> Array:
    q, p = _quantiles(fit), _quantiles(posterior)
    q_slopes, p_slopes = (np.diff(x, axis=0) / np.diff(_KNOTS)[:, None] for x in (q, p))
    own = np.searchsorted(_KNOTS[1:-1], _GRID)
    x = q[own] + q_slopes[own] * (_GRID - _KNOTS[own])[:, None]
    piece = (x[:, None] > p[1:-1]).sum(1)
    t = _KNOTS[piece] + (x - np.take_along_axis(p, piece, 0)) / (slopes := np.take_along_axis(p_slopes, piece, 0))
    divergences: Array = ((t**2 - _GRID[:, None] ** 2) / 2 + np.log(slopes / q_slopes[own])).mean(0)
    return divergences


def _quantiles(draws: Array) -> Array:
    """Sorting is several times faster than the selection that `np.quantile` uses."""
    ordered = np.array(draws.T, order="C")
    ordered.sort()
    return ordered[:, (ndtr(_KNOTS) * len(draws)).astype(int)].T
