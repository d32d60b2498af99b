"""Running means of a statistic, for data that arrive in pieces or on several workers."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import cloudpickle
import numpy as np
from pytensor.graph.basic import equal_computations

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.checks import check_count
from pm_sysinfo.kl.statistic import Statistic

_BLOCK = 2**16


class Accumulator:
    """The ``n`` and ``observed`` of `KLLikelihood` or `MarkovKLLikelihood`, in constant memory.

    Parameters
    ----------
    statistic
        ``statistic(x, *lags)`` lists functions of a value and of the ``order`` before it, latest first.
    order
        The number of lags. The first ``order`` values of a series only serve as lags.
    forgetting
        Each new value multiplies the weight of all earlier ones by this, so ``n`` tends to 1 / (1 − forgetting).

    NaN is a gap: time passes, and the terms that need the missing value are left out. So a NaN also
    separates two independent series.
    """

    def __init__(self, statistic: Callable[..., Any], order: int = 0, forgetting: float = 1.0) -> None:
        check_count(order, "order", 0)
        if not 0 < forgetting <= 1:
            raise ValueError(f"forgetting must be above 0 and at most 1, not {forgetting!r}.")
        self.statistic, self.order, self.forgetting = statistic, order, float(forgetting)
        self._length = 0
        self._first, self._last = np.empty(0), np.empty(0)
        # The weighted sums of 1 and of each statistic, and what rounding has lost of them.
        self._sums, self._lost = np.zeros((2, 1 + self._traced.size))

    @cached_property
    def _traced(self) -> Statistic:
        return Statistic(self.statistic, lags=self.order)

    @property
    def n(self) -> float:
        """The number of terms, each counted by its weight."""
        return float(self._sums[0] + self._lost[0])

    @property
    def observed(self) -> Array:
        """The weighted mean of each statistic."""
        if self.n == 0:
            raise ValueError(f"There are no means yet: a term needs {self.order + 1} value(s) in a row.")
        return (self._sums[1:] + self._lost[1:]) / self.n

    def update(self, values: Any) -> Self:
        """Take in the next value, or a vector of them in order of time. After an error nothing has changed."""
        values = np.atleast_1d(np.ma.filled(np.ma.asarray(values, dtype=float), np.nan))
        if values.ndim > 1:
            raise ValueError(f"values must be a number or a vector, but have shape {values.shape}.")
        return self._append(len(values), values, self._totals(np.concatenate([self._last, values])), values)

    def merge(self, other: "Accumulator") -> Self:
        """Take in everything that ``other`` has seen, as the values that come next. ``other`` does not change."""
        if (self.order, self.forgetting) != (other.order, other.forgetting):
            raise ValueError(
                "Accumulators merge only if order and forgetting are equal, but these have "
                f"{self.order} and {self.forgetting} against {other.order} and {other.forgetting}."
            )
        ours, theirs = self._traced, other._traced
        if ours.size != theirs.size or not equal_computations(ours.outputs, theirs.outputs, ours.inputs, theirs.inputs):
            raise ValueError("Accumulators merge only if they have the same statistic.")
        across = self._totals(np.concatenate([self._last, other._first]))
        across *= self.forgetting ** (other._length - len(other._first))
        return self._append(other._length, other._first, across + other._lost + other._sums, other._last)

    def _totals(self, series: Array) -> Array:
        """The weighted sums over the terms that lie wholly within ``series``, as of its end."""
        totals = np.zeros_like(self._sums)
        for start in range(self.order, len(series), _BLOCK):
            times = np.arange(start, min(start + _BLOCK, len(series)))
            windows = series[times - np.arange(self.order + 1)[:, None]]
            whole = ~np.isnan(windows).any(0)
            windows, weights = windows[:, whole], self.forgetting ** (len(series) - 1 - times[whole])
            terms = self._traced(*windows)
            if (bad := ~np.isfinite(terms)).any():
                row, column = np.argwhere(bad)[0]
                at = ", ".join(f"{value:g}" for value in windows[:, row])
                raise ValueError(f"Statistic {column} is {terms[row, column]} at ({at}), so it has no mean.")
            # NumPy sums pairwise only along a contiguous axis.
            totals += [weights.sum(), *((weights * column).sum() for column in terms.T)]
        return totals

    def _append(self, length: int, first: Array, totals: Array, last: Array) -> Self:
        decay = self.forgetting**length
        before = decay * self._sums
        self._sums = before + totals
        added = self._sums - before  # Knuth's exact error of a sum
        self._lost = decay * self._lost + ((before - (self._sums - added)) + (totals - added))
        self._length += length
        self._first = np.concatenate([self._first, first[: self.order - len(self._first)]])
        self._last = np.concatenate([self._last, last])[::-1][: self.order][::-1].copy()
        return self

    def __getstate__(self) -> bytes:
        # Plain pickle refuses a lambda, which most statistics are.
        return cloudpickle.dumps({name: value for name, value in vars(self).items() if name != "_traced"})

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    def __repr__(self) -> str:
        return f"Accumulator(n={self.n:g}" + (f", observed={self.observed})" if self.n else ")")
