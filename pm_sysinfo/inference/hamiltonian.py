"""One step of Hamiltonian Monte Carlo for many points at once, with unit mass."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pm_sysinfo.core.arrays import Array


class State(NamedTuple):
    """Points, a row each, with the log density and gradient there, and whatever else the target gives with them."""

    points: Array
    values: Array
    scores: Array
    extra: Array


def move(
    target: Callable[[Array], State], state: State, step: float | Array, leaps: int, rng: np.random.Generator
) -> tuple[State, Array]:
    """The next state, and each point's chance of having moved. The step is reversible with respect to ``target``.

    Each point draws its own step size, from a third of ``step`` to all of it, so none sticks where the scale is small.
    """
    size = np.reshape(step, (-1, 1)) * 3.0 ** -rng.random((len(state.points), 1))
    momentum = rng.standard_normal(state.points.shape)
    energy, new = np.einsum("ij,ij->i", momentum, momentum) / 2 - state.values, state
    with np.errstate(all="ignore"):
        for _ in range(leaps):
            momentum = momentum + size / 2 * new.scores
            points = new.points + size * momentum
            if (lost := ~np.isfinite(points).all(1)).any():  # Models may raise on NaN. These will be rejected.
                points[lost], momentum[lost] = state.points[lost], np.nan
            new = target(points)
            momentum += size / 2 * new.scores
        chance = np.nan_to_num(
            np.exp(np.minimum(energy + new.values - np.einsum("ij,ij->i", momentum, momentum) / 2, 0))
        )
    moved = rng.random(len(chance)) < chance
    return State(*(np.where(moved, after.T, before.T).T for after, before in zip(new, state, strict=True))), chance
