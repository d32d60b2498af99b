"""Logs of parameters, taken on the scale of their links.

At a logit of 37 a probability is 1 in floating point, and at −745 it is 0. Its logs are still plain numbers if they
are read off the graph that made it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.dist_math import normal_lcdf
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import equal_computations
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, get_underlying_scalar_constant_value
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.special import Softmax, log_softmax
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

_REARRANGING = (DimShuffle, Subtensor, AdvancedSubtensor, Reshape, SpecifyShape, Alloc, CheckAndRaise, TypeCastingOp)


def _is(x: Any, kind: Any) -> bool:
    return x.owner is not None and isinstance(x.owner.op, Elemwise) and isinstance(x.owner.op.scalar_op, kind)


def _constant(x: Any) -> float | None:
    value = get_underlying_scalar_constant_value(x, raise_not_constant=False)
    return None if hasattr(value, "owner") else float(value)


def _inside(function: Callable[[Any], Any], x: Any) -> Any | None:
    """``function`` of x, applied before any Op that only moves entries about."""
    if _is(x, ps.Identity) or (_is(x, ps.Cast) and x.owner.inputs[0].dtype == x.dtype):
        return function(x.owner.inputs[0])
    if x.owner is not None and isinstance(x.owner.op, _REARRANGING) and x.owner.inputs[0].dtype == "float64":
        return x.owner.op(function(x.owner.inputs[0]), *x.owner.inputs[1:])
    return None


def _beside(x: Any, kind: Any, value: float) -> Any | None:
    """y, if x is the constant ``value`` plus or times y."""
    if _is(x, kind) and len(x.owner.inputs) == 2:
        for this, other in x.owner.inputs, x.owner.inputs[::-1]:
            if _constant(this) == value:
                return other
    return None


def _complement(x: Any) -> Any | None:
    """y, if x is 1 − y."""
    return x.owner.inputs[1] if _is(x, ps.Sub) and _constant(x.owner.inputs[0]) == 1 else None


def _logistic(x: Any) -> Any | None:
    """η, if x is the logistic function of η in one of its usual spellings, or a/(a + b)."""
    if _is(x, ps.Sigmoid):
        return x.owner.inputs[0]
    if _is(x, ps.TrueDiv) and _is(total := x.owner.inputs[1], ps.Add) and len(total.owner.inputs) == 2:
        top = x.owner.inputs[0]
        for this, other in total.owner.inputs, total.owner.inputs[::-1]:
            same = _constant(this) is not None and _constant(this) == _constant(top)
            if same or equal_computations([this], [top]):
                return log(top) - log(other)
    return None


def _probit(x: Any) -> Any | None:
    """z, if x is Φ(z) as `pm.math.invprobit` writes it."""
    inner = _beside(x, ps.Mul, 0.5)
    return -np.sqrt(2) * inner.owner.inputs[0] if inner is not None and _is(inner, ps.Erfc) else None


def log(x: Any) -> Any:
    """log |x|."""
    x = pt.as_tensor(x)
    if (found := _inside(log, x)) is not None:
        return found
    if (eta := _logistic(x)) is not None:
        return -pt.softplus(-eta)
    if (z := _probit(x)) is not None:
        return normal_lcdf(0.0, 1.0, z)
    if (rest := _complement(x)) is not None and _is_probability(rest):
        return log1m(rest)
    inputs = x.owner.inputs if x.owner is not None else []
    if _is(x, ps.Exp):
        return inputs[0]
    if _is(x, ps.Mul):
        return pt.add(*map(log, inputs))
    if _is(x, ps.TrueDiv):
        return log(inputs[0]) - log(inputs[1])
    if _is(x, ps.Reciprocal | ps.Sqrt | ps.Sqr):
        return log(inputs[0]) * (2 if _is(x, ps.Sqr) else 0.5 if _is(x, ps.Sqrt) else -1)
    if _is(x, ps.Pow) and (power := _constant(inputs[1])):
        return power * log(inputs[0])
    if inputs and isinstance(x.owner.op, Softmax):
        return log_softmax(inputs[0], axis=x.owner.op.axis)
    return pt.log(abs(x.astype("float64")))


def _is_probability(x: Any) -> bool:
    return _is(x, ps.Exp) or _logistic(x) is not None or _probit(x) is not None


def log1m(x: Any) -> Any:
    """log(1 − x)."""
    x = pt.as_tensor(x)
    if (found := _inside(log1m, x)) is not None:
        return found
    if (eta := _logistic(x)) is not None:
        return -pt.softplus(eta)
    if (z := _probit(x)) is not None:
        return normal_lcdf(0.0, 1.0, -z)
    if (rest := _complement(x)) is not None:
        return log(rest)
    return pt.log1mexp(x.owner.inputs[0]) if _is(x, ps.Exp) else pt.log1p(-x)


def logit(x: Any) -> Any:
    x = pt.as_tensor(x)
    if (found := _inside(logit, x)) is not None or (found := _logistic(x)) is not None:
        return found
    return log(x) - log1m(x)
