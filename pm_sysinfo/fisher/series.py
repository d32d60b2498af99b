"""The information in a `StateSpace`. With a diffuse start it is that of the contrasts that no diffuse state moves."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.raise_op import CheckAndRaise

from pm_sysinfo.core.op import apply
from pm_sysinfo.fisher.innovations import information
from pm_sysinfo.fisher.terms import Gram, Observation, Terms, closed_form
from pm_sysinfo.statespace.distribution import StateSpaceRV
from pm_sysinfo.statespace.kalman import log_likelihood
from pm_sysinfo.statespace.system import CORE_AXES, TIMED, Arrays


@closed_form.register(StateSpaceRV)
def _state_space(op: StateSpaceRV, y: Observation) -> Terms:
    *arrays, diffuse, _rows, _data = y.parameters
    data = op.layout.to_grid(pt.as_tensor(y.data))
    jets = [
        _jet(y, array, core - (name in TIMED))
        for name, array, core in zip(Arrays._fields, arrays, CORE_AXES, strict=True)
    ]
    matrix, moving, collinear = apply(information, *jets, ~pt.isnan(data), diffuse)
    # The likelihood knows which systems are valid, and checks the lengths in time.
    valid = pt.isfinite(apply(log_likelihood, *arrays, data, diffuse, static=(op.fixed,))[0])
    matrix = pt.where(valid[..., None, None], matrix[..., 1:, 1:], np.nan)
    if not op.is_diffuse:
        return [Gram(matrix)]

    start, refusals = 1, {}
    for part in y.d.parts:
        if part.name in y.d.moving(*arrays[:2]):
            why = (
                f"{part.name!r} changes how the diffuse states of {y.name!r} reach the data, so the information about "
                "it depends on their unknown values. Give those states a known or a stationary start."
            )
            refusals[why] = moving[..., start : start + part.size]
        start += part.size
    why = (
        f"The first values of {y.name!r} barely tell its diffuse states apart, so its information would lose its "
        "digits. Centre the regressors, or give those states a known start."
    )
    for message, flags in (refusals | {why: collinear}).items():
        matrix = CheckAndRaise(ValueError, message)(matrix, pt.eq(flags.sum(), 0))
    return [Gram(matrix)]


def _jet(y: Observation, array: Any, core: int) -> Any:
    """The array and its derivative along each direction, on an axis before the last ``core``."""
    value = pt.as_tensor(array).astype("float64")[..., None]
    both = pt.concatenate([value, pt.zeros_like(value) + y.d(array)], axis=-1)
    return pt.moveaxis(both, -1, -1 - core)
