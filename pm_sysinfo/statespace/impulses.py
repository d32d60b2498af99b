"""`impulse_response`: how a linear system's series and states answer one shock."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.checks import check_count
from pm_sysinfo.core.linalg import CANCELLED
from pm_sysinfo.statespace.fitted import Fitted
from pm_sysinfo.statespace.paths import state_names

MAX_LAGS = 10**5


def impulse_response(
    idata: Any,
    name: str,
    steps: int,
    model: pm.Model | None = None,
    *,
    orthogonal: bool = True,
    draws: int | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """The ``response`` of the series, Z Tᵏ s, and of the ``states``, Tᵏ s, at lags k = 0 to ``steps``.

    There is a shock s for each state that has noise of its own. It is that state's column in the Cholesky factor of
    the process covariance, so it has one sd and also moves later states whose noise is correlated with it. Unless
    ``orthogonal``, it is 1 in that state and 0 in the other shocks' states. The rest is as for `smooth`.
    """
    check_count(steps, "steps", 0, MAX_LAGS)
    fitted = Fitted.of(idata, name, model, draws, np.random.default_rng(random_seed), progressbar)
    if not hasattr(fitted.op, "parts"):
        raise ValueError(f"Impulse responses need a linear system, and {name!r} has none.")
    noisy = np.flatnonzero(
        fitted.map(lambda q: {"": np.abs(_lower_root(q)).sum((*range(1, q.ndim - 1),))}, fitted.parameters[2])[""].any(
            0
        )
    )
    if not len(noisy):
        raise ValueError(f"No state of {name!r} has noise, so there is no shock to respond to.")

    def one_chunk(t: Array, z: Array, q: Array) -> dict[str, Array]:
        if any((x != x[..., :1, :, :]).any() for x in (t, z, q)):
            raise ValueError(f"The matrices of {name!r} change over time, so it has no one impulse response.")
        shocks = _lower_root(q[..., 0, :, :])[..., noisy]
        path = [shocks if orthogonal else shocks @ np.linalg.inv(shocks[..., noisy, :])]
        for _ in range(steps):
            path.append(t[..., 0, :, :] @ path[-1])
        states = np.stack(np.broadcast_arrays(*path), -3)
        both = {"response": z[..., :1, :, :] @ states, "states": states}
        return {key: np.broadcast_to(x, (len(x), *fitted.data.shape[:-2], *x.shape[-3:])) for key, x in both.items()}

    names = state_names(fitted.op.parts)
    return fitted.dataset(
        one_chunk,
        *fitted.parameters[:3],
        cores=(3, 3, 3),
        dims={"response": ("lag", "series", "shock"), "states": ("lag", "state", "shock")},
        coords={"lag": range(steps + 1)} | ({"state": names, "shock": np.take(names, noisy)} if names else {}),
        time="lag",
        shown=["response"],
    )


def _lower_root(cov: Array) -> Array:
    """The Cholesky factor of a covariance in the kernels' layout, with a zero column for each redundant variable."""
    size = cov.shape[-2]
    if cov.shape[-1] == 1:
        return np.sqrt(cov) * np.eye(size)
    root, left = np.zeros(cov.shape), cov
    for k in range(size):
        pivot = left[..., k, k, None]
        alive = pivot > size * CANCELLED * cov[..., k, k, None]
        root[..., k:, k] = left[..., k:, k] * alive / np.sqrt(np.where(alive, pivot, 1))
        left = left - root[..., :, None, k] * root[..., None, :, k]
    return root
