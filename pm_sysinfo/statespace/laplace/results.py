"""Paths and particle estimates at the draws of a fitted `NonGaussianStateSpace`."""

from typing import Any

import numpy as np
import xarray as xr

from pm_sysinfo.core.arrays import Array, Tensor, backend, static_shape
from pm_sysinfo.core.op import apply
from pm_sysinfo.statespace.fitted import Fitted
from pm_sysinfo.statespace.laplace.families import draw, kernel_inputs
from pm_sysinfo.statespace.laplace.guided import log_ratios, root_of
from pm_sysinfo.statespace.laplace.likelihood import laplace_likelihood, pseudo_observations
from pm_sysinfo.statespace.paths import Path, split_paths
from pm_sysinfo.statespace.simulate import draw_path, normals_per_step
from pm_sysinfo.statespace.system import CORE_AXES, Arrays

APPROXIMATE = "The states given the data are drawn from Laplace's approximation, which is Gaussian about their mode."


def approximate_path(inputs: list[Any], normals: Tensor, fixed: int, steps: int | None = None) -> tuple[Tensor, ...]:
    """`draw_path` for the Gaussian model that stands in for the one with these kernel inputs."""
    arrays = Arrays(*inputs[:8])
    *_, pseudo, variance = apply(pseudo_observations, *inputs, static=(fixed,))
    xp, noise = backend(variance), arrays.observation_cov
    added = variance[..., None] * (1 if static_shape(noise)[-1] == 1 else xp.eye(variance.shape[-1]))
    return draw_path(arrays._replace(observation_cov=noise + added), pseudo, inputs[9], normals, fixed, steps)


def paths(op: Any, fitted: Fitted, rng: np.random.Generator) -> xr.Dataset:
    """As for a linear system, with draws of a new observation at each step under the variable's name."""
    family = op.family
    for graph, name in zip(fitted.parameters[9:11], ("exposure", family.parameter), strict=True):
        fitted.check_covers(graph, name, 2)

    def one_chunk(arrays: Arrays, diffuse: Array, exposure: Array, parameter: Array) -> Path:
        shape = len(exposure), *fitted.data.shape[:-1]
        inputs = kernel_inputs(family.code, fitted.data, *arrays, diffuse, exposure, parameter)
        states, undetermined, _ = approximate_path(
            inputs, rng.normal(size=(*shape, normals_per_step(arrays))), op.fixed
        )
        if np.isnan(states).any():
            raise ValueError(f"Some draws give {fitted.name!r} no density. Are they from this model's posterior?")
        root = root_of(arrays.observation_cov)
        noise = np.einsum("...pk,...k->...p", root, rng.normal(size=(*shape, root.shape[-1])))

        def observe(signal: Array) -> dict[str, Array]:
            return {fitted.name: draw(rng, family.code, signal + noise, exposure, parameter)}

        return Path(states, undetermined, observe)

    attrs = {"approximate": APPROXIMATE, "link": family.link}
    result = split_paths(fitted, one_chunk, *fitted.parameters[9:11], cores=(2, 2), **attrs)
    return result.assign_attrs(shown=list(dict.fromkeys([fitted.name, *result.attrs["shown"]])))


def estimates(op: Any, fitted: Fitted, particles: int, runs: int, rng: np.random.Generator) -> dict[str, Array]:
    def one_chunk(*values: Array) -> dict[str, Array]:
        inputs = kernel_inputs(op.family.code, fitted.data, *values)
        loglik, mode, _, variance = pseudo_observations(*inputs, static=(op.fixed,))
        cores = (
            np.shape(x)[np.ndim(x) - len(c) :] for x, c in zip(inputs, laplace_likelihood.input_cores, strict=True)
        )
        inputs = [np.broadcast_to(x, loglik.shape + core) for x, core in zip(inputs, cores, strict=True)]
        ratios = np.zeros((*loglik.shape, runs))
        for entry in map(tuple, np.argwhere(np.isfinite(loglik))):
            ratios[entry] = log_ratios([x[entry] for x in inputs], mode[entry], variance[entry], particles, runs, rng)
        return {"approximate": loglik, "estimates": loglik[..., None] + ratios}

    return fitted.map(one_chunk, *fitted.parameters[:11], cores=(*CORE_AXES, 1, 2, 2))
