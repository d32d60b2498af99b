"""What posterior draws of a hidden Markov model say about its states, its future and each observation."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from pymc.pytensorf import compile as compile_random

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.gaps import as_observed
from pm_sysinfo.statespace.fitted import Fitted
from pm_sysinfo.statespace.hmm.chain import Chain
from pm_sysinfo.statespace.hmm.kernels import state_paths, state_probabilities

_CORES = 1, 3, 2, 1
_DIMS = {"probabilities": ("time", "state")} | dict.fromkeys(["states", "viterbi", "log_density"], ("time",))


def _chain(fitted: Fitted) -> tuple[Chain, list[Any], Any]:
    """The chain with any future steps as rows of its own, its parameters, and the data as its value."""
    layout = fitted.layout
    if layout.steps is not None:
        layout = replace(layout, steps=np.r_[layout.steps, len(layout.rows) + np.arange(fitted.horizon)])
    return replace(fitted.op.chain, layout=layout), fitted.parameters[:-2], as_observed(layout.from_grid(fitted.data))


def _dataset(fitted: Fitted, function: Callable[..., dict[str, Array]], *graphs: Any, shown: str) -> xr.Dataset:
    """``function`` takes the kernels' inputs, and then the values of ``graphs``."""
    chain, parameters, value = _chain(fitted)
    graphs, dims = (*chain.kernel_inputs(parameters, value), *graphs), _DIMS | {fitted.name: ("time", "series")}
    return fitted.dataset(
        function, *graphs, cores=_CORES, dims=dims, coords={"state": range(chain.states)}, shown=[shown]
    )


def _probabilities(fitted: Fitted, inputs: tuple[Array, ...]) -> list[Array]:
    """The outputs of `state_probabilities`, with no density in a gap."""
    filtered, smoothed, *densities = state_probabilities(*inputs)
    if np.isnan(filtered).any():
        raise ValueError(f"Some draws give {fitted.name!r} no density. Are they from this model's posterior?")
    return [filtered, smoothed, *(np.where(inputs[3], density, np.nan) for density in densities)]


def _paths(fitted: Fitted, inputs: tuple[Array, ...], rng: np.random.Generator) -> dict[str, Array]:
    smoothed = _probabilities(fitted, inputs)[1]
    drawn, likeliest = state_paths(*inputs, rng.random(smoothed.shape[:-1]))
    return {"probabilities": smoothed, "states": drawn.astype(int), "viterbi": likeliest.astype(int)}


def smooth_states(op: Any, fitted: Fitted, rng: np.random.Generator) -> xr.Dataset:
    return _dataset(fitted, lambda *inputs: _paths(fitted, inputs, rng), shown="probabilities")


def filter_states(op: Any, fitted: Fitted) -> xr.Dataset:
    def one_chunk(*inputs: Array) -> dict[str, Array]:
        filtered, _, predictive, _ = _probabilities(fitted, inputs)
        return {"probabilities": filtered, "log_density": predictive}

    return _dataset(fitted, one_chunk, shown="probabilities")


def leave_out(op: Any, fitted: Fitted) -> xr.Dataset:
    if op.chain.emission.order:
        raise NotImplementedError(
            f"Each value of {fitted.name!r} is a lag of later ones, so it cannot be left out. "
            "Compare one-step predictions instead: the log_density of filter_states."
        )
    return _dataset(fitted, lambda *inputs: {"log_density": _probabilities(fitted, inputs)[3]}, shown="log_density")


def forecast(op: Any, fitted: Fitted, rng: np.random.Generator) -> xr.Dataset:
    chain, parameters, value = _chain(fitted)
    _check_future(fitted, chain, parameters, value)
    inputs, path = [x.type() for x in parameters], pt.tensor(shape=fitted.data.shape[:-1])
    drawn = chain.layout.to_grid(chain.simulate(inputs, path, value)[0])
    # Only the loop that feeds lags back is worth compiling.
    mode, seed = None if chain.emission.order else "FAST_COMPILE", int(rng.integers(2**31))
    observe = compile_random([path, *inputs[2:]], drawn, random_seed=seed, mode=mode, on_unused_input="ignore")

    def one_chunk(*values: Array) -> dict[str, Array]:
        found = _paths(fitted, values[:4], rng)
        del found["viterbi"]
        draws = zip(found["states"].astype(float), *values[4:], strict=True)
        return found | {fitted.name: np.stack([observe(*map(np.array, draw)) for draw in draws])}

    return _dataset(fitted, one_chunk, *parameters[2:], shown=fitted.name)


def _check_future(fitted: Fitted, chain: Chain, parameters: list[Any], value: Any) -> None:
    fitted.check_covers(parameters[1], "transition", 3)
    emission, axis = chain.emission, -2 - chain.emission.multivariate
    if (1, *emission.shape(parameters[2:], fitted.data.shape))[axis] != 1:
        lags = [pt.zeros((*fitted.data.shape[:-2], 1, fitted.data.shape[-1]))] * emission.order
        left_out = fitted.data.shape[-2] - value.type.shape[-1 if chain.layout.vector else -2] if chain.by_row else 0
        fitted.check_covers(pt.zeros(emission.given(parameters[2:], lags).shape[axis] + left_out), "The emission", 1)
