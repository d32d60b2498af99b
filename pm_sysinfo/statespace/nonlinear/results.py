"""Smoothed, filtered and forecast states of a nonlinear model, and the particle filter's check of it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.statespace.fitted import Fitted
from pm_sysinfo.statespace.nonlinear.filters import CORE_AXES

_STATES = ("time", "state")


def _dataset(op: Any, fitted: Fitted, function: Callable[..., dict[str, Array]], **labels: Any) -> xr.Dataset:
    if (method := op.filter.method) != "grid":
        labels["approximate"] = f"The states' distribution given the data is the {method} filter's Gaussian."
    arrays = fitted.parameters[:-1]
    fitted.check_covers(arrays[1], "inputs", 2)
    return fitted.dataset(function, *arrays, cores=CORE_AXES, coords={"state": op.state_names}, method=method, **labels)


def paths(op: Any, fitted: Fitted, rng: np.random.Generator) -> xr.Dataset:
    """Draws of the states up to the last observation, carried on from there by the true model."""

    def one_chunk(*arrays: Array) -> dict[str, Array]:
        known = op.filter.draw_states(rng, arrays, fitted.data)
        states, y = op.filter.simulate(rng, arrays, known, fitted.horizon > 0)
        return {"states": states} | ({fitted.name: y} if fitted.horizon else {})

    dims = {"states": _STATES, fitted.name: ("time", "series")}
    return _dataset(op, fitted, one_chunk, dims=dims, shown=[fitted.name if fitted.horizon else "states"])


def filtered_moments(op: Any, fitted: Fitted) -> xr.Dataset:
    def one_chunk(*arrays: Array) -> dict[str, Array]:
        terms, mean, cov = op.filter.moments(arrays, fitted.data)[:3]
        sd = np.sqrt(np.maximum(np.diagonal(cov, axis1=-2, axis2=-1), 0))
        return {"mean": mean, "sd": sd, "log_density": np.where(np.isnan(fitted.data).all(-1), np.nan, terms)}

    dims = {"mean": _STATES, "sd": _STATES, "log_density": ("time",)}
    return _dataset(op, fitted, one_chunk, dims=dims, shown=["mean"])


def estimates(op: Any, fitted: Fitted, particles: int, runs: int, rng: np.random.Generator) -> dict[str, Array]:
    def one_chunk(*arrays: Array) -> dict[str, Array]:
        return {
            "approximate": op.filter.log_likelihood(arrays, fitted.data),
            "estimates": op.filter.particle_estimates(rng, arrays, fitted.data, particles, runs),
        }

    return fitted.map(one_chunk, *fitted.parameters[:-1], cores=CORE_AXES)
