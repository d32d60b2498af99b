"""`StateSpace`: a linear Gaussian system as a PyMC distribution, with its states integrated out."""

from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous, SymbolicRandomVariable, _support_point
from pymc.distributions.shape_utils import convert_shape, implicit_size_from_params, rv_size_is_none
from pymc.logprob.abstract import _logprob
from pytensor.tensor.basic import infer_static_shape
from pytensor.tensor.random.utils import normalize_size_param

from pm_sysinfo.core.arrays import Tensor, current_shape, current_value, static_shape
from pm_sysinfo.core.op import apply, apply_terms
from pm_sysinfo.core.roles import Role, role_of
from pm_sysinfo.core.rows import fixed_size
from pm_sysinfo.statespace.arguments import known
from pm_sysinfo.statespace.conditioned import Conditioned
from pm_sysinfo.statespace.kalman import PARAMETERS, log_likelihood
from pm_sysinfo.statespace.layout import Layout
from pm_sysinfo.statespace.lineup import SINGULAR, line_up, needs_even_steps
from pm_sysinfo.statespace.observed import layout_of, observing
from pm_sysinfo.statespace.paths import linear_paths
from pm_sysinfo.statespace.residuals import linear_filter, linear_left_out
from pm_sysinfo.statespace.results import filtered, forecasted, left_out, smoothed
from pm_sysinfo.statespace.shared import panel_log_likelihood
from pm_sysinfo.statespace.simulate import draw_path, normals_per_step, simulate
from pm_sysinfo.statespace.system import CORE_AXES, TIMED, Arrays, LinearSystem, Part


class StateSpaceRV(SymbolicRandomVariable):
    """Its parameters are the system's `Arrays`, the diffuse mask, the number of rows, and the data.

    Only a diffuse start uses the data: its draws begin at the smoothed first state.
    """

    _print_name = ("StateSpace", "\\operatorname{StateSpace}")
    layout: Layout
    fixed: int
    is_diffuse: bool
    parts: tuple[Part, ...]

    @classmethod
    def rv_op(
        cls,
        *parameters: Any,
        layout: Layout,
        fixed: int,
        is_diffuse: bool,
        parts: tuple[Part, ...],
        size: Any = None,
        rng: Any = None,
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
        steps = rows if layout.steps is None else len(layout.rows)
        shape, start = (*batch, steps, normals_per_step(arrays)), None
        if is_diffuse:
            rng, normals = pt.random.normal(size=shape, rng=rng, return_next_rng=True)
            start = draw_path(arrays, layout.to_grid(data), diffuse, normals, fixed, 1)[:2]
        next_rng, normals = pt.random.normal(size=shape, rng=rng, return_next_rng=True)
        draws = layout.from_grid(simulate(arrays, normals, start))
        # The inner graph sees only placeholders, so tell it the lengths that are constant.
        _, lengths = infer_static_shape([*([] if rv_size_is_none(outer[1]) else outer[1]), outer[-2]])
        draws = pt.specify_shape(draws, [..., *lengths, *([] if layout.vector else [None])])

        signature = f"[rng],[size],{PARAMETERS},(m),(),{value_core}->[rng],{value_core}"
        op = cls(inner, [next_rng, draws], extended_signature=signature)
        op.layout, op.fixed, op.is_diffuse, op.parts = layout, fixed, is_diffuse, parts
        return op(*outer)

    def rebuild_rv(self, *parameters: Any, **kwargs: Any) -> Any:
        return self.rv_op(
            *parameters, layout=self.layout, fixed=self.fixed, is_diffuse=self.is_diffuse, parts=self.parts, **kwargs
        )


class StateSpace(Continuous):
    """The observations of a `LinearSystem`, with the exact likelihood from a Kalman filter.

    Parameters
    ----------
    system : LinearSystem
    observed : array, Series, DataFrame or pm.Data, shaped (time,) or (..., time, series); or a panel
        NaN is a gap, and nothing is imputed. A pandas index says when each row is: rows may be in any
        order, and rows left out are gaps. Draws have the same rows as the data. A panel is a dict of series,
        or pandas data indexed by (unit, time), and the variable is then (unit, time) or (unit, time, series).
    inputs : (time, k), optional
        The known inputs for the system's ``input_matrix``.
    times : (time,), optional
        When each row is, if the data have no index.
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
        regular = needs_even_steps(system)
        values, data, layout = observing(name, observed, kwargs, regular=regular, batch=system.batch_shape)
        return super().__new__(cls, name, system, observed=data, _data=(values, data, layout), **kwargs)

    @classmethod
    def dist(
        cls,
        system: LinearSystem,
        *,
        inputs: Any = None,
        steps: Any = None,
        times: Any = None,
        shape: Any = None,
        size: Any = None,
        _name: str | None = None,
        _data: tuple[Any, Any, Layout] | None = None,
        **kwargs: Any,
    ) -> Any:
        if _data is None:
            regular, steps = needs_even_steps(system), steps if times is None else len(times)
            shape = convert_shape(shape) if shape is not None else default_shape(system, steps, size)
            values = data = pt.full(shape, np.nan, dtype="float64")
            layout = layout_of(current_shape(data), times, regular)
        else:
            values, data, layout = _data
        arrays, fixed = line_up(system, values, layout, inputs), fixed_size(known(system.states))
        if _data is not None:
            check_density([*arrays, layout.to_grid(values), system.diffuse], fixed)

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
            parts=system.parts,
            **kwargs,
        )


def check_density(inputs: list[Tensor], fixed: int) -> None:
    """Refuse a system of plain numbers that gives the data no density."""
    numbers = list(takewhile(lambda value: value is not None, map(current_value, inputs)))
    if len(numbers) == len(inputs) and not np.isfinite(log_likelihood(*numbers, static=(fixed,))[0]).all():
        raise ValueError(SINGULAR)


def default_shape(system: LinearSystem, steps: Any, size: Any) -> tuple[Any, ...]:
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
    return log_density(Arrays(*arrays), op.layout.to_grid(values[0]), diffuse, op.fixed)


def log_density(arrays: Arrays, grid: Tensor, diffuse: Tensor, fixed: int) -> Tensor:
    """`log_likelihood` for each batch entry. Along the last batch axis, series share what they can."""
    grid = pt.as_tensor(grid)
    arrays = Arrays(*map(pt.as_tensor, arrays))
    t, z, q, h, c, d, mean, cov = (x if x.ndim > core else x[None] for x, core in zip(arrays, CORE_AXES, strict=True))
    matrices = [(t, 3), (z, 3), (q, 3), (h, 3), (cov, 2)]
    if grid.ndim < 3 or any(static_shape(x)[-core - 1] != 1 for x, core in matrices):
        return apply(log_likelihood, *arrays, grid, diffuse, static=(fixed,))[0]
    t, z, q, h, cov = (x.squeeze(-core - 1) for x, core in matrices)
    inputs = t, z, q, h, c, d, mean[..., None, :], cov, grid, diffuse, pt.ones(grid.shape[:-2])
    return apply_terms(panel_log_likelihood, *inputs, static=(fixed,))


@_support_point.register(StateSpaceRV)
def _zeros(op: StateSpaceRV, rv: Any, rng: Any, size: Any, *parameters: Any) -> Any:
    series = [] if op.layout.vector else [parameters[1].shape[-2]]
    return pt.zeros((*size, parameters[-2], *series))


@role_of.register(StateSpaceRV)
def start_role(op: Any, usual: Role) -> Role:
    """What a diffuse start makes of the role of any Op that has ``parts``."""
    if not (count := sum(part.diffuse for part in op.parts)):
        return usual
    if usual.kind == "prior":
        return replace(usual, proper=False)
    caveat = "{name} has a diffuse start: compare only with models that have the same diffuse states."
    return replace(usual, caveat=f"{usual.caveat} {caveat}".strip(), footing=f"{count} diffuse state(s)")


smoothed.register(StateSpaceRV, linear_paths)
forecasted.register(StateSpaceRV, linear_paths)
filtered.register(StateSpaceRV, linear_filter)
left_out.register(StateSpaceRV, linear_left_out)
