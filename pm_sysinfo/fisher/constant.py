"""The constant of a Jeffreys prior in one or two dimensions."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pytensor.graph import graph_replace

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.progress import Report
from pm_sysinfo.fisher.directions import Coordinates
from pm_sysinfo.fisher.information import Information, Point
from pm_sysinfo.fisher.normalise import DivergentError, find_axes, integrate


def log_integral(information: Information, log_volume: Any, reference: Point, budget: int, report: Report) -> float:
    """Of the variables' own flat densities times exp(``log_volume``). NaN if it is infinite, or has more dimensions.

    Raises `normalise.UnfinishedError` if ``budget`` values are too few.
    """
    size = information.directions.size
    if size > 2:
        return np.nan
    u, charts, start, total = pt.dvector("u", shape=(size,)), {}, np.empty(0), log_volume
    for part in information.directions.parts:
        own = u[len(start) : len(start) + part.size]
        value, log_jacobian, origin = _chart(part, information.model, own, reference[part.name])
        total += log_jacobian.sum() + pm.logp(part.variable, part.point, warn_rvs=False).sum()
        charts[part.point], start = part.point.type.filter_variable(value), np.append(start, origin)
    fixed = {x: x.type.make_constant(reference[name]) for name, x in information.points.items() if x not in charts}
    total, matrix = graph_replace([total, information.matrix], charts | fixed, strict=False)
    plain, matrix_at = (information.compile([u], [output], False) for output in (total, matrix))

    def correlation(at: Array) -> Array:
        (found,) = matrix_at(at)
        r = np.clip(np.nan_to_num(found[0, -1] / np.sqrt(found[0, 0] * found[-1, -1])), -1 + 1e-12, 1 - 1e-12)
        return np.where(np.eye(size), 1.0, r)

    try:
        with np.errstate(all="ignore"):
            centre, axes = find_axes(lambda at: float(plain(at)[0]), start, correlation)
            quick = plain if size == 1 else information.compile([u], [total], True)
            quick.trust_input = True  # type: ignore[attr-defined]
            return integrate(lambda at: float(quick(at)[0]), centre, axes, budget, report)
    except DivergentError:
        return np.nan


def _chart(part: Coordinates, model: pm.Model, u: Any, reference: Array) -> tuple[Any, Any, Array]:
    """The variable at unconstrained ``u``, the log Jacobian, and the u of the reference point."""
    if part.space is not None and (frame := part.space.frame(reference)) is not None:
        batch = part.shape[: len(part.shape) - len(part.space.shape)]
        return *part.space.from_local(u.reshape((*batch, -1)), frame), np.zeros(part.size)
    variable = part.variable
    if (transform := model.rvs_to_transforms[variable] or _default_transform(variable.owner.op, variable)) is None:
        return u.reshape(part.shape), pt.zeros(()), reference.ravel()
    start = transform.forward(pt.as_tensor(reference), *variable.owner.inputs).eval(mode="FAST_COMPILE")
    u = u.reshape(start.shape)
    return (
        transform.backward(u, *variable.owner.inputs),
        transform.log_jac_det(u, *variable.owner.inputs),
        start.ravel(),
    )
