"""Components: small systems to add up. Each takes numbers or PyMC variables; their axes are batch axes."""

from typing import Any

import numpy as np

from pm_sysinfo.core.arrays import Tensor, as_tensor
from pm_sysinfo.core.checks import check_nonnegative
from pm_sysinfo.statespace.system import LinearSystem


def _variance(sigma: Any, name: str) -> Tensor:
    """σ² as a 1x1 covariance. It keeps σ's sign, so that a negative σ gives a log density of −inf."""
    sigma = as_tensor(sigma, name)
    check_nonnegative(sigma, name)
    return (sigma * abs(sigma))[..., None, None]


def Level(sigma: Any, *, initial: Any = "diffuse") -> LinearSystem:
    """A random walk, level[t + 1] = level[t] + N(0, sigma²), observed as it is.

    It starts anywhere, or from ``initial=(mean, variance)``.
    """
    return LinearSystem(1, 1, _variance(sigma, "Level's sigma"), 0, initial)


def Noise(sigma: Any) -> LinearSystem:
    """Independent N(0, sigma²) noise on every series. It adds no state."""
    return LinearSystem(np.zeros((0, 0)), np.zeros((1, 0)), 0, _variance(sigma, "Noise's sigma"), (0, 0))
