"""The hidden Markov problem: Normal emissions, differentiated in the initial law, the transition, means and sds.

Probabilities are given as logits and sds as logs. In the "one-way" case the chain never returns to a state,
so its probabilities underflow.
"""

import json
import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np


class Regimes(NamedTuple):
    parameters: tuple[np.ndarray, ...]
    allowed: np.ndarray
    y: np.ndarray


def problems() -> Iterator[Regimes]:
    """Those named on the command line."""
    for kind, states, steps in json.loads(sys.argv[1]):
        rng = np.random.default_rng([states, steps])
        logits, means = rng.normal(size=(states, states)) + 4 * np.eye(states), np.linspace(-2, 2, states)
        path, allowed = np.repeat(rng.integers(states, size=steps // 10), 10), np.ones((states, states))
        if kind == "one-way":
            path, allowed = np.sort(path), np.eye(states) + np.eye(states, k=1)
        parameters = rng.normal(size=states), logits, means, 0.1 * rng.normal(size=states)
        yield Regimes(parameters, allowed, means[path] + rng.normal(size=steps))


def report(seconds: float, value: float, gradient: np.ndarray, **more: object) -> None:
    print(json.dumps({"seconds": seconds, "value": float(value), "gradient": gradient.tolist(), **more}), flush=True)
