"""What is left of a Markov statistic once its edge terms are taken out.

A combination of the form g(x) - g(lag), or g(x, lag1) - g(lag1, lag2), sums to a difference between the two ends
of the series. It is constant around every closed path, and no stationary chain can match its observed mean.
Below, ``h`` has the statistics at some windows, and ``cycles`` their centred sums around closed paths.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from pm_sysinfo.core.arrays import Array

IMPOSSIBLE = "observed is impossible: no stationary series of the transition's values has these means"
NOT_FINITE = "statistic must be finite at every value that the transition can give."


class Reduction(NamedTuple):
    target: Array
    whitening: Array
    log_jacobian: float


def _independent(columns: Array, h: Array) -> list[int]:
    """The columns that the earlier ones do not explain to within the rounding error of ``h``."""
    kept: list[int] = []
    for i, floor in enumerate(2e-13 * np.sqrt((h**2).mean(0) * len(columns))):
        if len(kept) < len(columns) and abs(linalg.qr(columns[:, [*kept, i]], mode="r")[0][len(kept), -1]) > floor:
            kept.append(i)
    return kept


def check_independent(h: Array) -> None:
    if not np.isfinite(h).all():
        raise ValueError(NOT_FINITE)
    if redundant := set(range(h.shape[1])) - set(_independent(h - h.mean(0), h)):
        raise ValueError(
            f"statistic[{min(redundant)}] is redundant: where the data are, it is constant or a combination of "
            "those before it, to rounding error. Leave it out, or measure x from nearer its mean."
        )


def stationary_target(h: Array, weights: Array, cycles: Array, level: Array, n: float, observed: Array) -> Array:
    """``observed`` less its regression on the edge terms. ``level`` is the mean of h under any stationary chain.

    Regression beats dropping a statistic: from x², lag² and x·lag it gets the variance of x - lag without error,
    which in a persistent series is far smaller than the edge term.
    """
    if not (kept := _independent(cycles, h)):
        raise ValueError("statistic tells only of the two ends of the series, as x - lag does.")
    scale = np.linalg.norm(cycles[:, kept], axis=0)
    edges = np.delete(np.eye(len(observed)), kept, axis=0)
    edges[:, kept] -= np.linalg.lstsq(cycles[:, kept] / scale, cycles @ edges.T, rcond=1e-15)[0].T / scale
    edges /= ((h - level) @ edges.T).std(0)[:, None]
    centred = np.sqrt(weights / weights.sum())[:, None] * (h - np.average(h, axis=0, weights=weights))
    shift = np.linalg.lstsq(edges @ centred.T, edges @ (observed - level), rcond=1e-9)[0]
    if np.linalg.norm(shift) > 10 / np.sqrt(n) + 50 / n:
        raise ValueError(f"{IMPOSSIBLE}. Those of x and of its lags differ by more than the two ends can explain.")
    return observed - shift @ centred


def reduce(h: Array, cycles: Array, target: Array) -> Reduction:
    """Whiten the first statistics that are independent around closed paths. The density is of those."""
    kept, whitening = _independent(cycles, h), np.zeros((len(target), len(target)))
    root = np.linalg.qr(cycles[:, kept], "r") / np.sqrt(len(cycles))
    whitening[: len(kept), kept] = linalg.solve_triangular(root, np.eye(len(kept))).T
    return Reduction(target, whitening, -np.log(np.abs(np.diag(root))).sum())


def reduce_finite(h: Array, values: int, n: float, observed: Array) -> tuple[Reduction, Array]:
    """For ``h`` at all the windows of a few ``values``, in order. Also flags the windows that can have occurred.

    A count of zero would take an infinite multiplier, so its window is removed instead.
    """
    edges, states = np.arange(len(h)), np.eye(len(h) // values)
    balance = states[edges // values] - states[edges % len(states)]

    def cycles(rows: Array) -> Array:
        basis = linalg.orth(np.column_stack([balance[rows], np.ones(len(rows))]))
        centred = h[rows] - h[rows].mean(0)
        return centred - basis @ (basis.T @ centred)

    check_independent(h)
    flow = _widest_flow((h - observed) / h.std(0))
    target = stationary_target(h, flow, cycles(edges), h.mean(0), n, observed)
    allowed = _widest_flow(np.column_stack([(h - target) / h.std(0), balance])) > 0
    return reduce(h, cycles(edges[allowed]), target), allowed


def _widest_flow(columns: Array) -> Array:
    """Weights under which each column has mean zero, positive on every row where they can be."""
    rows = len(columns)
    # A weight is the sum of two parts. The first, at most 1, is rewarded; the whole may be scaled up.
    found = optimize.linprog(
        np.repeat([-1.0, 0], rows),
        A_eq=np.tile(columns.T, 2),
        b_eq=np.zeros(columns.shape[1]),
        A_ub=np.ones((1, 2 * rows)),
        b_ub=[1e5],
        bounds=[(0, 1)] * rows + [(0, None)] * rows,
    )
    if not found.success or found.fun > -0.5:
        raise ValueError(f"{IMPOSSIBLE}.")
    return np.where(found.x[:rows] > 1e-6, found.x[:rows] + found.x[rows:], 0.0)
