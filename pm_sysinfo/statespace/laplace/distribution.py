"""`NonGaussianStateSpace`: counts or returns that a linear system drives, with its states integrated out."""

from dataclasses import replace
from typing import Any

import numpy as np
from pymc.logprob.abstract import _logprob

from pm_sysinfo.core.arrays import Array, Tensor
from pm_sysinfo.core.drawing import NumpyRandomVariable
from pm_sysinfo.core.op import apply
from pm_sysinfo.core.roles import Role, role_of
from pm_sysinfo.statespace.laplace.families import Family, check_mode, draw, kernel_inputs, read_family
from pm_sysinfo.statespace.laplace.likelihood import laplace_likelihood
from pm_sysinfo.statespace.laplace.results import approximate_path, estimates, paths
from pm_sysinfo.statespace.layout import Layout
from pm_sysinfo.statespace.results import forecasted, smoothed
from pm_sysinfo.statespace.reweighting import particle_estimates
from pm_sysinfo.statespace.system import Arrays, LinearSystem
from pm_sysinfo.statespace.variable import LinearRV, LinearSeries, start_role


class _ObservationRV(NumpyRandomVariable):
    name, signature, dtype = "observation", "(),(),(),()->()", "float64"

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, code: Array, signal: Array, *arguments: Any) -> Array:
        return draw(rng, code.item(), signal, *arguments[:2])


class NonGaussianStateSpaceRV(LinearRV):
    """Its own parameters are the family's two. Draws are from the true model, but for a diffuse start's first state."""

    _print_name = ("NonGaussianStateSpace", "\\operatorname{NonGaussianStateSpace}")
    family: Family
    typical = 1.0

    @staticmethod
    def draw_start(parameters: list[Any], grid: Any, normals: Any, settings: dict[str, Any]) -> tuple[Any, ...]:
        inputs = kernel_inputs(settings["family"].code, grid, *parameters)
        return approximate_path(inputs, normals, settings["fixed"], 1)

    @staticmethod
    def observe(rng: Any, signal: Any, own: list[Any], settings: dict[str, Any]) -> tuple[Any, Any]:
        return _ObservationRV()(settings["family"].code, signal, *own, rng=rng, return_next_rng=True)


class NonGaussianStateSpace(LinearSeries):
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
        **kwargs: Any,
    ) -> Any:
        def read(arrays: Arrays, values: Tensor, layout: Layout, observed: bool) -> tuple[list[Any], dict[str, Any]]:
            kind, *own = read_family(family, {"exposure": exposure, "alpha": alpha, "n": n, "mu": mu}, values, layout)
            if observed:
                check_mode(system, values, layout, kind.code, *own)
            return own, {"family": kind}

        return cls.from_system(system, read, **kwargs)


@_logprob.register(NonGaussianStateSpaceRV)
def _logp(op: NonGaussianStateSpaceRV, values: list[Any], rng: Any, size: Any, *parameters: Any, **_: Any) -> Any:
    inputs = kernel_inputs(op.family.code, op.layout.to_grid(values[0]), *parameters[:11])
    return apply(laplace_likelihood, *inputs, static=(op.fixed,))[0]


@role_of.register(NonGaussianStateSpaceRV)
def _role(op: NonGaussianStateSpaceRV, usual: Role) -> Role:
    caveat = "The likelihood of {name} is Laplace's approximation: particle_check gives the evidence's correction."
    return start_role(op, replace(usual, exact=False, caveat=caveat))


smoothed.register(NonGaussianStateSpaceRV, paths)
forecasted.register(NonGaussianStateSpaceRV, paths)
particle_estimates.register(NonGaussianStateSpaceRV, estimates)
