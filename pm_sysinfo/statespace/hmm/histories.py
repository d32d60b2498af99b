"""A chain whose state remembers the latest regimes, for emissions that depend on earlier regimes too."""

from typing import Any

import numpy as np

from pm_sysinfo.core.arrays import Array, Tensor, as_tensor, current_shape
from pm_sysinfo.core.checks import check_count

MOST_STATES = 4096


def regime_histories(transition: Any, memory: int) -> tuple[Tensor, Array]:
    """The transition between histories of ``memory + 1`` regimes, and the regimes in each.

    Parameters
    ----------
    transition : (..., k, k)
        Between the regimes.

    Returns
    -------
    transition : (..., h, h), with h = k ** (memory + 1)
    regimes : (memory + 1, h) integers
        ``regimes[j, state]`` is the regime j steps ago, so ``mean[regimes[j]]`` is each state's mean then.
    """
    check_count(memory, "memory", 0, MOST_STATES)
    transition = as_tensor(transition, "transition")
    shape = current_shape(transition)[-2:]
    if len(shape) < 2 or shape[0] != shape[1] or shape[0] is None:
        raise ValueError(f"transition must be a square matrix of known size, but its last axes are {shape}.")
    count = shape[0]
    if count ** (memory + 1) > MOST_STATES:
        raise ValueError(f"{count} regimes with a memory of {memory} make more than {MOST_STATES} states.")
    states = np.arange(count ** (memory + 1))
    regimes = states // count ** np.arange(memory, -1, -1)[:, None] % count
    follows = states[:, None] // count == states % count**memory
    return transition[..., regimes[0][:, None], regimes[0]] * follows, regimes
