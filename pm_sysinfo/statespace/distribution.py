"""`StateSpace`: a linear Gaussian system as a PyMC distribution, with its states integrated out."""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous, SymbolicRandomVariable, _support_point
from pymc.distributions.shape_utils import (
    convert_dims,
    convert_shape,
    implicit_size_from_params,
    rv_size_is_none,
)
from pymc.logprob.abstract import _logprob
from pytensor.tensor.basic import infer_static_shape
from pytensor.tensor.random.utils import normalize_size_param

from pm_sysinfo.core.arrays import current_shape, is_symbolic, labelled_shape
from pm_sysinfo.core.checks import fits
from pm_sysinfo.core.gaps import as_observed
from pm_sysinfo.core.op import apply
from pm_sysinfo.core.roles import Role, role_of
from pm_sysinfo.core.rows import fixed_size
from pm_sysinfo.statespace.arguments import known
from pm_sysinfo.statespace.conditioned import Conditioned
from pm_sysinfo.statespace.kalman import PARAMETERS, log_likelihood, smoother
from pm_sysinfo.statespace.observed import SINGULAR, Layout, line_up, read_series
from pm_sysinfo.statespace.simulate import simulate
from pm_sysinfo.statespace.system import CORE_AXES, TIMED, LinearSystem


class StateSpaceRV(SymbolicRandomVariable):
    """Its parameters are the system's `Arrays`, the diffuse mask, the number of rows, and the data.

    Only a diffuse start uses the data: its draws begin at the smoothed first state.
    """

    _print_name = ("StateSpace", "\\operatorname{StateSpace}")
    layout: Layout
    fixed: int
    is_diffuse: bool

    @classmethod
    def rv_op(
        cls, *parameters: Any, layout: Layout, fixed: int, is_diffuse: bool, size: Any = None, rng: Any = None
    ) -> Any:
        outer = [
            pt.random.shared_rng(seed=None) if rng is None else rng,
            normalize_size_param(size),
            *map(pt.as_tensor, parameters),
        ]
        inner = [variable.type() for variable in outer]
        rng, size, *arrays, diffuse, rows, data = inner
        value_core = "(r)" if layout.vector else "(r,p)"
        if rv_size_is_none(size):
            size = implicit_size_from_params(*arrays, data, ndims_params=(*CORE_AXES, 2 - layout.vector))
        batch = [size[k] for k in range(pt.get_vector_length(size))]
        series, states = arrays[1].shape[-2], arrays[1].shape[-1]
        steps = rows if layout.steps is None else len(layout.rows)
        next_rng, normals = pt.random.normal(size=(*batch, steps, states + series), rng=rng, return_next_rng=True)

        undetermined = pt.zeros_like(diffuse)
        if is_diffuse:
            first = apply(smoother, *arrays, layout.to_grid(data), diffuse, np.zeros(1), static=(fixed,))
            arrays[-2:], undetermined = (first[2][..., 0, :], first[3][..., 0, :, :]), first[4][..., 0, :]
        draws = layout.from_grid(apply(simulate, *arrays, undetermined, normals, static=(int(is_diffuse),))[0])
        # The inner graph sees only placeholders, so tell it the lengths that are constant.
        _, lengths = infer_static_shape([*([] if rv_size_is_none(outer[1]) else outer[1]), outer[-2]])
        draws = pt.specify_shape(draws, [..., *lengths, *([] if layout.vector else [None])])

        signature = f"[rng],[size],{PARAMETERS},(m),(),{value_core}->[rng],{value_core}"
        op = cls(inner, [next_rng, draws], extended_signature=signature)
        op.layout, op.fixed, op.is_diffuse = layout, fixed, is_diffuse
        return op(*outer)

    def rebuild_rv(self, *parameters: Any, **kwargs: Any) -> Any:
        return self.rv_op(*parameters, layout=self.layout, fixed=self.fixed, is_diffuse=self.is_diffuse, **kwargs)


class StateSpace(Continuous):
    """The observations of a `LinearSystem`, with the exact likelihood from a Kalman filter.

    Parameters
    ----------
    system : LinearSystem
    observed : array, Series, DataFrame or pm.Data, shaped (time,) or (..., time, series)
        NaN is a gap, and nothing is imputed. A pandas index says when each row is: rows may be in any
        order, and rows left out are gaps. Draws have the same rows as the data.
    inputs : (time, k), optional
        The known inputs for the system's ``input_matrix``.
    steps : int, optional
        The length in time, when neither data, ``shape`` nor ``dims`` give it.

    Notes
    -----
    Parameters that make no valid system give a log density of −inf, and draws of NaN.

    With d diffuse states the density is the limit of (d/2) log κ + log p(y) under the prior N(0, κI), as in
    statsmodels. There is then no prior prediction, and posterior prediction starts from a draw of the
    smoothed first state.
    """

    rv_type = StateSpaceRV
    rv_op = StateSpaceRV.rv_op

    def __new__(cls, name: str, system: LinearSystem, *, observed: Any = None, **kwargs: Any) -> Any:
        model = pm.modelcontext(None)
        kwargs["_name"] = model.name_for(name)
        if observed is None:
            return super().__new__(cls, name, system, **kwargs)
        values, layout, _ = read_series(observed)
        shape, dims = current_shape(values), convert_dims(kwargs.get("dims"))
        if dims is not None and not fits(labelled := labelled_shape(model, dims), shape):
            raise ValueError(f"dims {dims} have lengths {labelled}, but the data have shape {shape}.")
        if kwargs.get("shape") is None and kwargs.get("size") is None:
            kwargs["shape"] = tuple(values.shape)
        data = as_observed(values)
        return super().__new__(cls, name, system, observed=data, _data=(values, data, layout), **kwargs)

    @classmethod
    def dist(
        cls,
        system: LinearSystem,
        *,
        inputs: Any = None,
        steps: Any = None,
        shape: Any = None,
        size: Any = None,
        _name: str | None = None,
        _data: tuple[Any, Any, Layout] | None = None,
        **kwargs: Any,
    ) -> Any:
        if _data is None:
            shape = convert_shape(shape) if shape is not None else _default_shape(system, steps, size)
            data, layout = pt.full(shape, np.nan, dtype="float64"), Layout(len(shape) == 1)
        else:
            values, data, layout = _data
        arrays = line_up(system, current_shape(data), layout, inputs)
        fixed = fixed_size(known(system.states))
        if _data is not None and not is_symbolic(*arrays, values):
            (loglik,) = log_likelihood(*arrays, layout.to_grid(values), system.diffuse, static=(fixed,))
            if not np.isfinite(loglik).all():
                raise ValueError(SINGULAR)

        lengths = convert_shape(shape) if shape is not None else tuple(data.shape)
        *batch, rows = lengths if layout.vector else tuple(lengths)[:-1]
        unused = np.zeros((0,) if layout.vector else (0, 0))
        return super().dist(
            [
                *arrays,
                system.diffuse,
                rows,
                Conditioned(_name, _data is not None)(data) if system.is_diffuse else unused,
            ],
            size=tuple(batch),
            layout=layout,
            fixed=fixed,
            is_diffuse=system.is_diffuse,
            **kwargs,
        )


def _default_shape(system: LinearSystem, steps: Any, size: Any) -> tuple[Any, ...]:
    """(time,) for one series, or else (..., time, series)."""
    if steps is None:
        varying = (current_shape(array)[-core] for array, core, _ in zip(system.arrays, CORE_AXES, TIMED, strict=False))
        steps = next((length for length in varying if length != 1), None)
    if steps is None:
        raise ValueError("A StateSpace needs its length in time: give observed, steps, shape or dims.")
    batch = system.batch_shape if size is None else convert_shape(size)
    return (*batch, steps, system.series) if len(batch) or known(system.series) != 1 else (steps,)


@_logprob.register(StateSpaceRV)
def _logp(op: StateSpaceRV, values: list[Any], rng: Any, size: Any, *parameters: Any, **_: Any) -> Any:
    *arrays, diffuse, _rows, _data = parameters
    return apply(log_likelihood, *arrays, op.layout.to_grid(values[0]), diffuse, static=(op.fixed,))[0]


@_support_point.register(StateSpaceRV)
def _zeros(op: StateSpaceRV, rv: Any, rng: Any, size: Any, *parameters: Any) -> Any:
    series = [] if op.layout.vector else [parameters[1].shape[-2]]
    return pt.zeros((*size, parameters[-2], *series))


@role_of.register(StateSpaceRV)
def _role(op: StateSpaceRV, usual: Role) -> Role:
    if not op.is_diffuse:
        return usual
    if usual.kind == "prior":
        return replace(usual, proper=False)
    return replace(
        usual,
        caveat="{name} has a diffuse start: compare only with models that have the same diffuse states.",
    )
