"""What a fitted series says about its states, its future and each observation. Each kind of model registers here."""

from functools import singledispatch
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pm_sysinfo.statespace.fitted import Fitted


def _unavailable(what: str, fitted: Fitted) -> NotImplementedError:
    kind = type(fitted.op).__name__.removesuffix("RV")
    return NotImplementedError(f"{fitted.name!r} is a {kind}, for which there are no {what}.")


@singledispatch
def smoothed(op: Any, fitted: Fitted, rng: np.random.Generator) -> xr.Dataset:
    raise _unavailable("smoothed states", fitted)


@singledispatch
def forecasted(op: Any, fitted: Fitted, rng: np.random.Generator) -> xr.Dataset:
    """``fitted`` is already `Fitted.ahead`. Draws of the observations go under ``fitted.name``."""
    raise _unavailable("forecasts", fitted)


@singledispatch
def filtered(op: Any, fitted: Fitted) -> xr.Dataset:
    raise _unavailable("filtered states", fitted)


@singledispatch
def left_out(op: Any, fitted: Fitted) -> xr.Dataset:
    """A dataset whose "log_density" is log p(y[t] | all other y), over time, and NaN where there is none."""
    raise _unavailable("leave-one-out densities", fitted)


def smooth(
    idata: Any,
    name: str,
    model: pm.Model | None = None,
    *,
    draws: int | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """One joint draw of the whole path of states, given all the data, for each posterior draw.

    ``idata`` is any sampler's draws, a `psi.fit` or `pm.fit` result, or a dict of values. ``draws`` thins the first,
    and counts those of the others. For a linear system the result has ``states``, their sum for each term as
    ``components``, the sum of those as ``signal``, and the ``observed`` data. Draw it with `psi.statespace.plot`.
    """
    rng = np.random.default_rng(random_seed)
    fitted = Fitted.of(idata, name, model, draws, rng, progressbar)
    return smoothed(fitted.op, fitted, rng)


def forecast(
    idata: Any,
    name: str,
    steps: Any,
    model: pm.Model | None = None,
    *,
    future: Any = None,
    draws: int | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """One joint draw of the next ``steps`` observations, under ``name``, and of their states, for each posterior draw.

    For a continuous-time system ``steps`` may list the times. ``future`` gives what is known of those steps: a
    dict from the name of a regression, a column, "inputs" or a `pm.Data` to its values; or a DataFrame of columns; or
    just the values, if only one is needed. Dated regressors that run past the data need not be given again.
    The rest is as for `smooth`.
    """
    rng = np.random.default_rng(random_seed)
    fitted = Fitted.of(idata, name, model, draws, rng, progressbar).ahead(steps, future)
    return forecasted(fitted.op, fitted, rng)


def filter_states(
    idata: Any,
    name: str,
    model: pm.Model | None = None,
    *,
    draws: int | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """For each posterior draw, each step's states given the data up to it, and how well it was predicted.

    ``log_density`` is log p(y[t] | earlier y). A linear system also gives the states' ``mean`` and ``sd``, and the
    standardised ``residuals``, which are independent N(0, 1) if the model is right. The parameters have seen all the
    data, so these are no test of forecasts. The arguments are as for `smooth`.
    """
    fitted = Fitted.of(idata, name, model, draws, np.random.default_rng(random_seed), progressbar)
    return filtered(fitted.op, fitted)


def leave_one_out(
    idata: Any,
    name: str,
    model: pm.Model | None = None,
    *,
    draws: int | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """The posterior, with log p(y[t] | all other y) as its ``log_likelihood`` group, ready for `az.loo`.

    Gaps are left out, and so is a step that alone determines a diffuse state, as the others cannot predict it.
    A panel's steps lie along one dim, "observation". The arguments are as for `smooth`.
    """
    fitted = Fitted.of(idata, name, model, draws, np.random.default_rng(random_seed), progressbar)
    density = left_out(fitted.op, fitted)["log_density"]
    if len(dims := density.dims[2:]) > 1:
        density = density.stack(observation=dims, create_index=False)
    density = density.dropna(density.dims[-1], how="all")
    return xr.DataTree.from_dict(
        {"posterior": fitted.posterior, "log_likelihood": density.to_dataset(name=fitted.name)}
    )
