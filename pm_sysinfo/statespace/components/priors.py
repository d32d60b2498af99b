"""Priors that keep lag polynomials stationary or invertible.

Each adds two variables to the model: a free one with an ordinary, normalised prior, and the coefficients as a
`pm.Deterministic` of it. So prior prediction and evidence need nothing special.
"""

from collections.abc import Sequence
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import convert_dims

from pm_sysinfo.core.arrays import Tensor, as_tensor, labelled_shape
from pm_sysinfo.core.checks import check_count, fits
from pm_sysinfo.core.op import apply
from pm_sysinfo.statespace.components.common import MOST_STATES, bounded, pinned
from pm_sysinfo.statespace.components.partials import levinson, whittle

type Dims = str | Sequence[str] | None


def StationaryAR(name: str, order: int, *, partial: Any = None, dims: Dims = None) -> Tensor:
    """Coefficients (..., order) for which 1 − ar₁z − ar₂z² − … has every root outside the unit circle.

    The partial autocorrelations, ``<name>_partial``, are uniform on (−1, 1). For another prior, or a
    hierarchy, pass your own variable as ``partial``. Leading ``dims`` are batch axes.
    """
    return _polynomial(name, order, partial, dims, -1.0)


def InvertibleMA(name: str, order: int, *, partial: Any = None, dims: Dims = None) -> Tensor:
    """As `StationaryAR`, for 1 + ma₁z + ma₂z² + …. The last coefficient is the last partial."""
    return _polynomial(name, order, partial, dims, 1.0)


def StationaryVAR(name: str, order: int, series: int, *, free: Any = None, dims: Dims = None) -> Tensor:
    """Matrices (..., order, series, series) of a stationary vector autoregression. Negated, they are an invertible MA.

    Every stationary VAR comes from one array of real numbers, ``<name>_free``, and near zero the two agree.
    These are standard normal, which suits series of like scale. For another prior pass your own as ``free``.
    """
    check_count(order, f"The order of {name}", 1, MOST_STATES)
    check_count(series, f"The number of series of {name}", 1, MOST_STATES // order)
    core = (order, series, series)
    if free is None:
        free = pm.Normal(f"{name}_free", shape=_shape(name, core, dims), dims=dims)
    free = pinned(as_tensor(free, "free"), f"The free matrices of {name}", core, str(core))
    return pm.Deterministic(name, pt.as_tensor(apply(whittle, free)[0]), dims=dims)


def _polynomial(name: str, order: int, partial: Any, dims: Dims, sign: float) -> Tensor:
    check_count(order, f"The order of {name}", 1, MOST_STATES)
    if partial is None:
        partial = pm.Uniform(f"{name}_partial", -1, 1, shape=_shape(name, (order,), dims), dims=dims)
        if order == 1:
            return pm.Deterministic(name, partial, dims=dims)
    label = f"The partial autocorrelations of {name}"
    partial = pinned(bounded(partial, label, -1, 1), label, (order,), f"({order},)")
    return pm.Deterministic(name, pt.as_tensor(apply(levinson, partial, sign)[0]), dims=dims)


def _shape(name: str, core: tuple[int, ...], dims: Dims) -> tuple[Any, ...]:
    if (labels := convert_dims(dims)) is None:
        return core
    model = pm.modelcontext(None)
    if not fits(labelled_shape(model, labels)[-len(core) :], core):
        raise ValueError(f"The last dims of {name} must have lengths {core}, but {labels} do not.")
    if unknown := [dim for dim in labels[: -len(core)] if dim not in model.dim_lengths]:
        raise ValueError(f"The dims {unknown} of {name} are not among the model's coords.")
    return *(model.dim_lengths[dim] for dim in labels[: -len(core)]), *core
