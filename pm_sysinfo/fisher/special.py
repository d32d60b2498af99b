"""The trigamma function as a kernel. PyTensor's own would put a whole graph in Numba's object mode."""

import math
from typing import Any

import numpy as np

from pm_sysinfo.core.arrays import Tensor
from pm_sysinfo.core.kernel import scalar_kernel
from pm_sysinfo.core.op import apply

_BERNOULLI = np.array([1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6])


@scalar_kernel("()->()")
def _excess(wanted: Any, inputs: Any, gradients: Any) -> float:
    x, value, slope = inputs[0][()], 0.0, 0.0
    if not x > 0:
        return math.nan
    start = x
    while x < 12:  # ψ′(x) − 1/x exceeds its value at x + 1 by 1/(x²(x + 1)).
        term = (start / x) ** 2 / (x + 1)
        value, slope, x = value + term, slope + term * (2 / start - 2 / x - 1 / (x + 1)), x + 1
    for k in range(-1, len(_BERNOULLI)):
        power = max(2 * k + 1, 0)
        term = (start / x) ** 2 * (_BERNOULLI[k] if k >= 0 else 0.5) / x**power
        value, slope = value + term, slope + term * (2 / start - 2 / x - power / x)
    gradients[0][()] = slope
    return value


def trigamma_excess(x: Tensor) -> Tensor:
    """x²ψ′(x) − x, which falls from 1 to ½. Formulas in it do not cancel at either end."""
    return apply(_excess, x)[0]
