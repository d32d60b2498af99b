"""Nonlinear systems, written once for any array library ``xp``.

The gradient is in the functions' parameters, and in the logs of the noises' variances.
"""

import json
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np


class System(NamedTuple):
    transition: Callable[[Any, Any, Any], Any]  # of xp, the parameters and the state
    observation: Callable[[Any, Any, Any], Any]
    parameters: np.ndarray
    process: np.ndarray
    noise: np.ndarray
    start: np.ndarray


def _swing(xp: Any, theta: Any, x: Any) -> Any:
    return xp.stack([x[0] + 0.01 * x[1], x[1] - 0.01 * (theta[0] * xp.sin(x[0]) + theta[1] * x[1])])


def _lorenz(xp: Any, theta: Any, x: Any) -> Any:
    def rate(x: Any) -> Any:
        return (xp.roll(x, -1) - xp.roll(x, 2)) * xp.roll(x, 1) - x + theta[0]

    return x + 0.02 * rate(x + 0.01 * rate(x))


def _network(xp: Any, theta: Any, x: Any) -> Any:
    return 0.5 * x + theta.reshape((8, 8)) @ xp.tanh(x)


_WEIGHTS = 0.15 * np.random.default_rng(0).normal(size=64)
SYSTEMS = {
    "pendulum": System(
        _swing,
        lambda xp, _, x: xp.sin(x[:1]),
        np.array([9.81, 0.3]),
        np.array([1e-5, 1e-2]),
        np.full(1, 0.1),
        np.eye(2)[0],
    ),
    "Lorenz 96": System(
        _lorenz, lambda xp, _, x: x[::2], np.full(1, 8.0), np.full(12, 0.01), np.ones(6), np.arange(12.0) % 5
    ),
    "tanh network": System(_network, lambda xp, _, x: x[:3], _WEIGHTS, np.full(8, 0.1), np.full(3, 0.1), np.zeros(8)),
}


def cases() -> Iterator[tuple[System, str, np.ndarray]]:
    """The system, method and simulated data of each case named on the command line."""
    for name, method, steps in json.loads(sys.argv[1]):
        system, rng, y = SYSTEMS[name], np.random.default_rng(steps), []
        x = system.start
        for _ in range(steps):
            y.append(rng.normal(system.observation(np, system.parameters, x), np.sqrt(system.noise)))
            x = rng.normal(system.transition(np, system.parameters, x), np.sqrt(system.process))
        yield system, method, np.array(y)


def point(system: System) -> list[np.ndarray]:
    return [system.parameters, np.log(system.process), np.log(system.noise)]
