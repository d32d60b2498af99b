"""Special functions as kernels.

PyTensor's trigamma would put a whole graph in Numba's object mode. And Numba takes logs one number at a time,
which would be most of the cost of a logistic regression's prior, so that one is written here in a form for SIMD.
"""

import math
from typing import Any

import numpy as np

from pm_sysinfo.core.arrays import Array, Tensor
from pm_sysinfo.core.kernel import array_kernel, scalar_kernel
from pm_sysinfo.core.loops import exp_negative, fill_product
from pm_sysinfo.core.native import vectorised
from pm_sysinfo.core.op import apply

_BERNOULLI = np.array([1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6])
_ATANH_SERIES = 1 / np.arange(1, 35, 2)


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


@vectorised
def _fill_log_sd(logits: Array, values: Array, slopes: Array) -> None:
    for i in range(len(logits)):
        odds, total = exp_negative(-abs(logits[i])), 0.0
        ratio = odds / (2 + odds)  # log(1 + odds) is twice its artanh.
        for k in range(17):
            total = total * (ratio * ratio) + _ATANH_SERIES[16 - k]
        values[i] = -abs(logits[i]) / 2 - 2 * ratio * total
        slopes[i] = math.copysign(1 / (1 + odds) - 0.5, -logits[i])


@array_kernel("(n),(n),(n),(n),(n)->(n)")
def _log_sd_bar(inputs: Any, outputs: Any) -> None:
    """Nothing reads the slopes but this, so their own cotangent is zero."""
    fill_product(outputs[0], inputs[2], inputs[3])


@array_kernel("(n)->(n),(n)", pullback=_log_sd_bar)
def _log_sd(inputs: Any, outputs: Any) -> None:
    _fill_log_sd(inputs[0], outputs[0], outputs[1])


def log_bernoulli_sd(logit: Any) -> Any:
    """½ log p(1 − p)."""
    values = apply(_log_sd, logit if logit.ndim else logit[None])[0]
    return values if logit.ndim else values[0]
