"""A linear system's filtered states and residuals, and each observation's density given all the others."""

from typing import Any

import numpy as np
import xarray as xr

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.statespace.filtering import kalman_filter
from pm_sysinfo.statespace.fitted import Fitted
from pm_sysinfo.statespace.kalman import log_likelihood
from pm_sysinfo.statespace.paths import state_names
from pm_sysinfo.statespace.system import CORE_AXES

_CORES = (*CORE_AXES, 1)
# Beside the series' largest, a precision this small is rounding: the other steps cannot predict that one.
_NO_PRECISION = 1e-11


def linear_filter(op: Any, fitted: Fitted) -> xr.Dataset:
    seen = ~np.isnan(fitted.data)

    def one_chunk(*system: Array) -> dict[str, Array]:
        mean, variance, residuals, densities = kalman_filter(*system[:8], fitted.data, system[8], static=(op.fixed,))
        fitted.check_valid(~np.isnan(mean))
        return {
            "mean": np.where(variance == np.inf, np.nan, mean),
            "sd": np.sqrt(np.maximum(variance, 0)),
            "residuals": residuals,
            "log_density": np.where(seen.any(-1), densities.sum(-1, where=seen), np.nan),
        }

    states, names = ("time", "state"), state_names(op.parts)
    dims = {"mean": states, "sd": states, "residuals": ("time", "series"), "log_density": ("time",)}
    coords = {} if names is None else {"state": names}
    return fitted.dataset(
        one_chunk, *fitted.parameters[:9], cores=_CORES, dims=dims, coords=coords, shown=["residuals", "mean"]
    )


def linear_left_out(op: Any, fitted: Fitted) -> xr.Dataset:
    """With D a step's block of the data's precision matrix and u its score, y[t] − E(y[t] | rest) = −D⁻¹u ~ N(0, D⁻¹).

    Both are gradients of the log likelihood: u in the data, and −D/2 in that step's noise when the data are zero.
    """
    y, static = fitted.data, (op.fixed,)
    seen, (steps, p) = ~np.isnan(y), y.shape[-2:]

    def one_chunk(*system: Array) -> dict[str, Array]:
        t, z, q, h, c, d, mean, cov, diffuse = system
        loglik, score = log_likelihood(t, z, q, h, c, d, mean, cov, y, diffuse, static=static, wanted=(8,))
        fitted.check_valid(np.isfinite(loglik))
        noise = np.broadcast_to(h * np.eye(p) if h.shape[-1] == 1 else h, (*h.shape[:-3], steps, p, p))
        blank = t, z, q, noise, 0 * c, 0 * d, 0 * mean, cov, 0 * y, diffuse
        precision = -2 * log_likelihood(*blank, static=static, wanted=(3,))[1]
        scale = np.sqrt(np.einsum("...ii->...i", precision).max(-2, keepdims=True))
        scale = np.where(seen & (scale > 0), scale, 1)
        scaled = precision / scale[..., None] / scale[..., None, :] + np.eye(p) * ~seen[..., None]
        values, vectors = np.linalg.eigh(scaled) if p > 1 else (scaled[..., 0], np.ones((1, 1)))
        values = np.where(values > _NO_PRECISION, values, np.nan)
        squares = np.einsum("...ij,...i->...j", vectors, score / scale) ** 2 / values
        density = (np.log(values * scale**2) - squares - np.log(2 * np.pi) * seen).sum(-1) / 2
        return {"log_density": np.where(seen.any(-1), density, np.nan)}

    return fitted.dataset(one_chunk, *fitted.parameters[:9], cores=_CORES, dims={"log_density": ("time",)})
