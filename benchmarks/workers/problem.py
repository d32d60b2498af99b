"""The problem that every likelihood worker solves: a dense, stable system, differentiated in all of it.

The parameters are the transition, the observation matrix, and square roots of both covariances. In the
"gaps" case a tenth of the entries are missing. In the "varying" case known terms are added to the
transition and the observation matrix at every step.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np


class Problem(NamedTuple):
    kind: str
    parameters: tuple[np.ndarray, ...]
    transition_drift: np.ndarray | None
    observation_drift: np.ndarray | None
    initial_cov: np.ndarray
    y: np.ndarray


def make(kind: str, m: int, p: int, n: int) -> Problem:
    rng = np.random.default_rng([m, p, n])
    transition, observation = rng.normal(size=(m, m)), rng.normal(size=(p, m))
    transition *= 0.9 / np.abs(np.linalg.eigvals(transition)).max()
    roots = [np.linalg.cholesky(np.cov(rng.normal(size=(k, 3 * k + 3))).reshape(k, k)) for k in (m, p)]
    state, y = np.zeros(m), np.empty((n, p))
    for t in range(n):
        state = transition @ state + roots[0] @ rng.normal(size=m)
        y[t] = observation @ state + roots[1] @ rng.normal(size=p)
    if kind == "gaps":
        y[rng.random((n, p)) < 0.1] = np.nan
    drifts = [0.03 / m**0.5 * rng.normal(size=(n, k, m)) if kind == "varying" else None for k in (m, p)]
    # One step on from N(0, I), which is where Stan's built-in filter starts.
    initial_cov = transition @ transition.T + roots[0] @ roots[0].T
    return Problem(kind, (transition, observation, *roots), *drifts, initial_cov, y)


def problems() -> Iterator[Problem]:
    """Those named on the command line."""
    return (make(*case) for case in json.loads(sys.argv[1]))


def best_seconds(call: Callable[[], object]) -> float:
    """A call's time: the best of seven batches that last about 0.1 s each."""

    def batch(calls: int) -> float:
        began = time.perf_counter()
        for _ in range(calls):
            call()
        return (time.perf_counter() - began) / calls

    batch(1)
    calls = max(1, int(0.1 / batch(2)))
    return min(batch(calls) for _ in range(7))


def report(seconds: float, value: float) -> None:
    print(json.dumps({"seconds": seconds, "value": float(value)}), flush=True)
