"""`NonGaussianStateSpace`: counts or returns that a linear system drives, with its states integrated out."""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous, SymbolicRandomVariable, _support_point
from pymc.distributions.shape_utils import convert_shape, implicit_size_from_params, rv_size_is_none
from pymc.logprob.abstract import _logprob
from pytensor.tensor.basic import infer_static_shape
from pytensor.tensor.random.utils import normalize_size_param

from pm_sysinfo.core.arrays import Array, current_shape
from pm_sysinfo.core.drawing import NumpyRandomVariable
from pm_sysinfo.core.op import apply
from pm_sysinfo.core.roles import Role, role_of
from pm_sysinfo.core.rows import fixed_size
from pm_sysinfo.statespace.arguments import known
from pm_sysinfo.statespace.conditioned import Conditioned
from pm_sysinfo.statespace.distribution import default_shape, start_role
from pm_sysinfo.statespace.kalman import PARAMETERS
from pm_sysinfo.statespace.laplace.families import Family, check_mode, draw, kernel_inputs, read_family
from pm_sysinfo.statespace.laplace.likelihood import laplace_likelihood
from pm_sysinfo.statespace.laplace.results import approximate_path, estimates, paths
from pm_sysinfo.statespace.layout import Layout
from pm_sysinfo.statespace.lineup import line_up, needs_even_steps
from pm_sysinfo.statespace.observed import layout_of, observing
from pm_sysinfo.statespace.results import forecasted, smoothed
from pm_sysinfo.statespace.reweighting import particle_estimates
from pm_sysinfo.statespace.simulate import normals_per_step, simulate
from pm_sysinfo.statespace.system import CORE_AXES, LinearSystem, Part


class _ObservationRV(NumpyRandomVariable):
    name, signature, dtype = "observation", "(),(),(),()->()", "float64"

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, code: Array, signal: Array, *arguments: Any) -> Array:
        return draw(rng, code.item(), signal, *arguments[:2])


class NonGaussianStateSpaceRV(SymbolicRandomVariable):
    """Its parameters are the system's `Arrays`, the diffuse mask, the family's two, the number of rows, and the data.

    Draws are from the true model, but for the first state of a diffuse start, which only the data can give.
    """

    _print_name = ("NonGaussianStateSpace", "\\operatorname{NonGaussianStateSpace}")
    family: Family
    layout: Layout
    fixed: int
    is_diffuse: bool
    parts: tuple[Part, ...]

    @classmethod
    def rv_op(cls, *parameters: Any, size: Any = None, rng: Any = None, **settings: Any) -> Any:
        rng = pt.random.shared_rng(seed=None) if rng is None else rng
        outer = [rng, normalize_size_param(size), *map(pt.as_tensor, parameters)]
        inner = [variable.type() for variable in outer]
        rng, size, *arrays, diffuse, exposure, parameter, rows, data = inner
        layout, code = settings["layout"], settings["family"].code
        if rv_size_is_none(size):
            cores = (*CORE_AXES, 2, 2, 2 - layout.vector)
            size = implicit_size_from_params(*arrays, exposure, parameter, data, ndims_params=cores)
        batch = [size[k] for k in range(pt.get_vector_length(size))]
        shape, start = (*batch, rows if layout.steps is None else len(layout.rows), normals_per_step(arrays)), None
        if settings["is_diffuse"]:
            rng, normals = pt.random.normal(size=shape, rng=rng, return_next_rng=True)
            inputs = kernel_inputs(code, layout.to_grid(data), *arrays, diffuse, exposure, parameter)
            start = approximate_path(inputs, normals, settings["fixed"], 1)[:2]
        rng, normals = pt.random.normal(size=shape, rng=rng, return_next_rng=True)
        signal = simulate(arrays, normals, start)
        rng, grid = _ObservationRV()(code, signal, exposure, parameter, rng=rng, return_next_rng=True)
        # The inner graph sees only placeholders, so tell it the lengths that are constant.
        _, lengths = infer_static_shape([*([] if rv_size_is_none(outer[1]) else outer[1]), outer[-2]])
        draws = pt.specify_shape(layout.from_grid(grid), [..., *lengths, *([] if layout.vector else [None])])

        core = "(r)" if layout.vector else "(r,p)"
        signature = f"[rng],[size],{PARAMETERS},(m),(g,p),(j,p),(),{core}->[rng],{core}"
        op = cls(inner, [rng, draws], extended_signature=signature)
        op.__dict__.update(settings, settings=settings)
        return op(*outer)

    def rebuild_rv(self, *parameters: Any, **kwargs: Any) -> Any:
        return self.rv_op(*parameters, **self.settings, **kwargs)


class NonGaussianStateSpace(Continuous):
    """Counts or returns that depend on a signal s: what a `LinearSystem` would observe, with any `Noise` in it.

    The states are integrated out by Laplace's approximation. Test it with `psi.statespace.particle_check`.

    Parameters
    ----------
    system : LinearSystem
    family : str
        "poisson", with mean ``exposure`` exp(s); "negative_binomial", with that mean and the variance
        mean + mean²/``alpha``; "binomial", ``n`` trials of probability sigmoid(s); or "volatility", a normal with
        mean ``mu`` and variance exp(s).
    exposure, alpha, n, mu
        Numbers or variables that broadcast to the data, or pandas data that meet them by time.
    observed, inputs, times, steps
        As for `StateSpace`.

    Notes
    -----
    The log density is −inf if the parameters are not valid, or the signal's mode is not found. Draws are floats.
    A diffuse start has the same constant as in `StateSpace`, and likewise no prior prediction.
    """

    rv_type = NonGaussianStateSpaceRV
    rv_op = NonGaussianStateSpaceRV.rv_op

    def __new__(cls, name: str, system: LinearSystem, family: str, *, observed: Any = None, **kwargs: Any) -> Any:
        kwargs["_name"] = pm.modelcontext(None).name_for(name)
        if observed is None:
            return super().__new__(cls, name, system, family, **kwargs)
        regular = needs_even_steps(system)
        values, data, layout = observing(name, observed, kwargs, regular=regular, batch=system.batch_shape)
        return super().__new__(cls, name, system, family, observed=data, _data=(values, data, layout), **kwargs)

    @classmethod
    def dist(
        cls,
        system: LinearSystem,
        family: str,
        *,
        exposure: Any = None,
        alpha: Any = None,
        n: Any = None,
        mu: Any = None,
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
        arrays, given = (
            line_up(system, values, layout, inputs),
            {"exposure": exposure, "alpha": alpha, "n": n, "mu": mu},
        )
        kind, *arguments = read_family(family, given, values, layout)
        if _data is not None:
            check_mode(system, values, layout, kind.code, *arguments)

        lengths = convert_shape(shape) if shape is not None else tuple(data.shape)
        *batch, rows = lengths if layout.vector else tuple(lengths)[:-1]
        unused = np.zeros((0,) if layout.vector else (0, 0))
        conditioned = Conditioned(_name, _data is not None)(data) if system.is_diffuse else unused
        return super().dist(
            [*arrays, system.diffuse, *arguments, rows, conditioned],
            size=tuple(batch),
            family=kind,
            layout=layout,
            fixed=fixed_size(known(system.states)),
            is_diffuse=system.is_diffuse,
            parts=system.parts,
            **kwargs,
        )


@_logprob.register(NonGaussianStateSpaceRV)
def _logp(op: NonGaussianStateSpaceRV, values: list[Any], rng: Any, size: Any, *parameters: Any, **_: Any) -> Any:
    inputs = kernel_inputs(op.family.code, op.layout.to_grid(values[0]), *parameters[:11])
    return apply(laplace_likelihood, *inputs, static=(op.fixed,))[0]


@_support_point.register(NonGaussianStateSpaceRV)
def _ones(op: NonGaussianStateSpaceRV, rv: Any, rng: Any, size: Any, *parameters: Any) -> Any:
    return pt.ones((*size, parameters[-2], *([] if op.layout.vector else [parameters[1].shape[-2]])))


@role_of.register(NonGaussianStateSpaceRV)
def _role(op: NonGaussianStateSpaceRV, usual: Role) -> Role:
    caveat = "The likelihood of {name} is Laplace's approximation: particle_check gives the evidence's correction."
    return start_role(op, replace(usual, exact=False, caveat=caveat))


smoothed.register(NonGaussianStateSpaceRV, paths)
forecasted.register(NonGaussianStateSpaceRV, paths)
particle_estimates.register(NonGaussianStateSpaceRV, estimates)
