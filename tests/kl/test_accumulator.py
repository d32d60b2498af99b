import math
import pickle
from functools import reduce

import numpy as np
import pytest

from pm_sysinfo.kl import Accumulator


def lagged(x, first, second):
    return [x, x * first, (x - second) ** 2]


@pytest.mark.parametrize("forgetting", [1.0, 0.9])
def test_chunks_and_workers_agree_with_one_plain_sum(forgetting):
    series = np.random.default_rng(0).normal(size=60)
    series[[17, 30]] = np.nan
    terms = np.column_stack(lagged(series[2:], series[1:-1], series[:-2]))
    whole = ~np.isnan(terms).any(1)
    weights = (forgetting ** np.arange(58)[::-1])[whole]
    chunks = np.split(series, [1, 2, 2, 3, 18, 19, 40, 59])  # some shorter than the order, one empty

    def worker(chunk):
        return pickle.loads(pickle.dumps(Accumulator(lambda *values: lagged(*values), 2, forgetting).update(chunk)))

    streamed = reduce(Accumulator.update, chunks, Accumulator(lagged, 2, forgetting))
    from_left = reduce(Accumulator.merge, map(worker, chunks))
    from_right = reduce(lambda later, earlier: earlier.merge(later), map(worker, chunks[::-1]))
    for found in streamed, from_left, from_right:
        assert found.n == pytest.approx(weights.sum(), rel=1e-14)
        np.testing.assert_allclose(found.observed, weights @ terms[whole] / weights.sum(), rtol=1e-13)


def test_small_values_are_not_lost_beside_a_large_sum():
    values = [1e16, *[1.0] * 500, -1e16]
    found = reduce(Accumulator.update, values, Accumulator(lambda x: [x]))
    assert found.observed[0] == math.fsum(values) / 502


def test_a_long_series_is_taken_in_blocks():
    series = np.random.default_rng(0).normal(size=150_000)
    found = Accumulator(lambda x, lag: [x * lag], 1).update(series)
    assert (found.n, found.observed[0]) == pytest.approx((149_999, np.mean(series[1:] * series[:-1])), rel=1e-12)


def test_mistakes_are_named_and_change_nothing():
    logs = Accumulator(lambda x: [np.log(x)]).update([1.0, 1.0])
    for action, message in [
        (lambda: logs.update([2.0, -1.0]), r"Statistic 0 is nan at \(-1\)"),
        (lambda: logs.update(np.ones((2, 2))), "number or a vector"),
        (lambda: logs.merge(Accumulator(lambda x: [x])), "same statistic"),
        (lambda: logs.merge(Accumulator(lambda x: [np.log(x)], forgetting=0.5)), "forgetting are equal"),
        (lambda: Accumulator(lagged, 2).update([1, 2]).observed, "no means yet"),
        (lambda: Accumulator(lagged, 2, 1.5), "forgetting must"),
    ]:
        with pytest.raises(ValueError, match=message):
            action()
    assert (logs.n, logs.observed[0]) == (2, 0)
