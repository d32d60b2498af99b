"""What every random variable that a `LinearSystem` drives has in common."""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous, SymbolicRandomVariable, _support_point
from pymc.distributions.shape_utils import convert_shape, implicit_size_from_params, rv_size_is_none
from pytensor.tensor.basic import infer_static_shape
from pytensor.tensor.random.utils import normalize_size_param

from pm_sysinfo.core.arrays import Tensor, current_shape
from pm_sysinfo.core.roles import Role, role_of
from pm_sysinfo.core.rows import fixed_size
from pm_sysinfo.statespace.arguments import known
from pm_sysinfo.statespace.conditioned import Conditioned
from pm_sysinfo.statespace.kalman import PARAMETERS
from pm_sysinfo.statespace.layout import Layout
from pm_sysinfo.statespace.lineup import line_up, needs_even_steps
from pm_sysinfo.statespace.observed import layout_of, observing
from pm_sysinfo.statespace.simulate import normals_per_step, simulate
from pm_sysinfo.statespace.system import CORE_AXES, TIMED, Arrays, LinearSystem, Part


class LinearRV(SymbolicRandomVariable):
    """Its parameters are the system's `Arrays`, the diffuse mask, any of its own, the number of rows, and the data.

    Its own are each (time, series). Only a diffuse start uses the data: its draws begin at the smoothed first state.
    """

    layout: Layout
    fixed: int
    is_diffuse: bool
    parts: tuple[Part, ...]
    typical = 0.0  # a value in the support

    @staticmethod
    def draw_start(parameters: list[Any], grid: Any, normals: Any, settings: dict[str, Any]) -> tuple[Any, ...]:
        """The first step of a `draw_path`, from the parameters up to its own."""
        raise NotImplementedError

    @staticmethod
    def observe(rng: Any, signal: Any, own: list[Any], settings: dict[str, Any]) -> tuple[Any, Any]:
        """The next generator, and the observations of what the system itself gives."""
        return rng, signal

    @classmethod
    def rv_op(cls, *parameters: Any, size: Any = None, rng: Any = None, **settings: Any) -> Any:
        rng = pt.random.shared_rng(seed=None) if rng is None else rng
        outer = [rng, normalize_size_param(size), *map(pt.as_tensor, parameters)]
        inner = [variable.type() for variable in outer]
        rng, size, *given, rows, data = inner
        layout, arrays, own = settings["layout"], given[:8], given[9:]
        if rv_size_is_none(size):
            cores = (*CORE_AXES, *[2] * len(own), 2 - layout.vector)
            size = implicit_size_from_params(*arrays, *own, data, ndims_params=cores)
        batch = [size[k] for k in range(pt.get_vector_length(size))]
        shape, start = (*batch, rows if layout.steps is None else len(layout.rows), normals_per_step(arrays)), None
        if settings["is_diffuse"]:
            rng, normals = pt.random.normal(size=shape, rng=rng, return_next_rng=True)
            start = cls.draw_start(given, layout.to_grid(data), normals, settings)[:2]
        rng, normals = pt.random.normal(size=shape, rng=rng, return_next_rng=True)
        rng, grid = cls.observe(rng, simulate(arrays, normals, start), own, settings)
        # The inner graph sees only placeholders, so tell it the lengths that are constant.
        _, lengths = infer_static_shape([*([] if rv_size_is_none(outer[1]) else outer[1]), outer[-2]])
        draws = pt.specify_shape(layout.from_grid(grid), [..., *lengths, *([] if layout.vector else [None])])

        core, more = "(r)" if layout.vector else "(r,p)", "".join(f"(g{k},p)," for k in range(len(own)))
        op = cls(inner, [rng, draws], extended_signature=f"[rng],[size],{PARAMETERS},(m),{more}(),{core}->[rng],{core}")
        op.__dict__.update(settings, settings=settings)
        return op(*outer)

    def rebuild_rv(self, *parameters: Any, **kwargs: Any) -> Any:
        return self.rv_op(*parameters, **self.settings, **kwargs)


class LinearSeries(Continuous):
    """A distribution of a `LinearRV`. Its ``dist`` takes a system, and passes the rest on to `from_system`."""

    def __new__(cls, name: str, system: LinearSystem, *arguments: Any, observed: Any = None, **kwargs: Any) -> Any:
        kwargs["_name"] = pm.modelcontext(None).name_for(name)
        if observed is not None:
            regular = needs_even_steps(system)
            kwargs["_data"] = observing(name, observed, kwargs, regular=regular, batch=system.batch_shape)
            kwargs["observed"] = kwargs["_data"][1]
        return super().__new__(cls, name, system, *arguments, **kwargs)

    @classmethod
    def from_system(
        cls,
        system: LinearSystem,
        read: Any,
        *,
        inputs: Any = None,
        steps: Any = None,
        times: Any = None,
        shape: Any = None,
        size: Any = None,
        _name: str | None = None,
        _data: tuple[Tensor, Any, Layout] | None = None,
        **kwargs: Any,
    ) -> Any:
        """``read(arrays, values, layout, observed)`` checks the data, and gives the Op's parameters and settings."""
        if _data is None:
            regular, steps = needs_even_steps(system), steps if times is None else len(times)
            shape = convert_shape(shape) if shape is not None else _default_shape(system, steps, size)
            values = data = pt.full(shape, np.nan, dtype="float64")
            layout = layout_of(current_shape(data), times, regular)
        else:
            values, data, layout = _data
        arrays: Arrays = line_up(system, values, layout, inputs)
        own, settings = read(arrays, values, layout, _data is not None)

        lengths = convert_shape(shape) if shape is not None else tuple(data.shape)
        *batch, rows = lengths if layout.vector else tuple(lengths)[:-1]
        unused = np.zeros((0,) if layout.vector else (0, 0))
        conditioned = Conditioned(_name, _data is not None)(data) if system.is_diffuse else unused
        return super().dist(
            [*arrays, system.diffuse, *own, rows, conditioned],
            size=tuple(batch),
            layout=layout,
            fixed=fixed_size(known(system.states)),
            is_diffuse=system.is_diffuse,
            parts=system.parts,
            **settings,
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


@_support_point.register(LinearRV)
def _typical(op: LinearRV, rv: Any, rng: Any, size: Any, *parameters: Any) -> Any:
    series = [] if op.layout.vector else [parameters[1].shape[-2]]
    return pt.full((*size, parameters[-2], *series), op.typical, dtype="float64")


@role_of.register(LinearRV)
def start_role(op: LinearRV, usual: Role) -> Role:
    """What a diffuse start makes of the role."""
    if not (count := sum(part.diffuse for part in op.parts)):
        return usual
    if usual.kind == "prior":
        return replace(usual, proper=False)
    caveat = "{name} has a diffuse start: compare only with models that have the same diffuse states."
    return replace(usual, caveat=f"{usual.caveat} {caveat}".strip(), footing=f"{count} diffuse state(s)")
