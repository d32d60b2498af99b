"""The families as users name them: their arguments, the checks of those and of the data, and draws."""

from collections.abc import Mapping
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit

from pm_sysinfo.core.arrays import Array, Tensor, as_tensor, backend, current_shape, current_value
from pm_sysinfo.core.checks import broadcasts_to, check_finite, first_index
from pm_sysinfo.core.gaps import as_observed
from pm_sysinfo.core.rows import fixed_size
from pm_sysinfo.statespace import covariates
from pm_sysinfo.statespace.arguments import known
from pm_sysinfo.statespace.covariates import Table
from pm_sysinfo.statespace.laplace.densities import BINOMIAL, NEGATIVE_BINOMIAL, POISSON, VOLATILITY
from pm_sysinfo.statespace.laplace.likelihood import laplace_likelihood
from pm_sysinfo.statespace.layout import Layout
from pm_sysinfo.statespace.lineup import line_up, seen_steps
from pm_sysinfo.statespace.system import LinearSystem


class Family(NamedTuple):
    code: int
    link: str
    exposed: bool  # It takes an exposure.
    parameter: str | None = None
    default: float | None = 0.0


FAMILIES = {
    "poisson": Family(POISSON, "log", True),
    "binomial": Family(BINOMIAL, "logit", False, "n", None),
    "negative_binomial": Family(NEGATIVE_BINOMIAL, "log", True, "alpha", None),
    "volatility": Family(VOLATILITY, "log variance", False, "mu"),
}
_RULES: dict[str, tuple[str, Any]] = {
    "exposure": ("zero or more", lambda x: x >= 0),
    "n": ("whole numbers, zero or more", lambda x: (x >= 0) & (x % 1 == 0)),
    "alpha": ("positive", lambda x: x > 0),
}
# NumPy draws no larger counts, and a normal stands in for them to within rounding.
_LARGEST_MEAN = 1e18


def read_family(name: Any, given: Mapping[str, Any], values: Tensor, layout: Layout) -> tuple[Family, Tensor, Tensor]:
    """The family, its exposure and its parameter. Both are (..., steps or 1, series), lined up with the data."""
    if not isinstance(name, str) or name not in FAMILIES:
        raise ValueError(f"family must be one of {list(FAMILIES)}, not {name!r}.")
    family, given = FAMILIES[name], {key: value for key, value in given.items() if value is not None}
    own = ["exposure"] * family.exposed + [key for key in [family.parameter] if key]
    if extra := [key for key in given if key not in own]:
        raise TypeError(f"The {name} family takes {' and '.join(own)}, but not {' or '.join(extra)}.")
    if family.default is None and family.parameter not in given:
        raise TypeError(f"The {name} family needs {family.parameter}=.")
    key = family.parameter or ""
    exposure = _lined_up(given.get("exposure", 1.0), "exposure", values, layout)
    parameter = _lined_up(given.get(key, family.default), key, values, layout)
    if family.code != VOLATILITY and (counts := current_value(values)) is not None:
        _check_counts(counts, layout, family, current_value(exposure), current_value(parameter))
    return family, exposure, parameter


def _lined_up(value: Any, name: str, values: Tensor, layout: Layout) -> Tensor:
    shape = current_shape(values)
    *_, rows, series = (*shape, 1) if layout.vector else shape
    each_series = np.ones(series or 1)
    if not isinstance(value, pd.Series | pd.DataFrame | xr.DataArray | Mapping):
        label, value = getattr(value, "name", None), as_tensor(value, name)
        if not broadcasts_to(current_shape(value), shape):
            raise ValueError(f"{name} has shape {current_shape(value)}, which does not fit the data's, {shape}.")
        check_finite(value, name)
        _check_rule(value, name)
        value = value[..., None] if layout.vector else value
        value = value[(None,) * (2 - value.ndim)] * each_series
        if current_shape(value)[-2] == 1:
            return value
        table = Table(label or name, value, False)
    else:
        if isinstance(value, pd.DataFrame) and layout.columns is not None and set(value) == set(layout.columns):
            value = value[layout.columns]
        table = Table.of(value, name, of_state=False)
        if table.values.shape[-1] not in (1, series):
            raise ValueError(f"{name} has {table.values.shape[-1]} columns, but the data have {series} series.")
        _check_rule(table.values, name)
    marked = covariates.known(table, layout, rows, seen_steps(values, layout))
    if table.index is not None and (absent := marked.owner.op.label.absent) is not None:
        # What is not known must give draws of NaN, and not those of a zero exposure.
        marked = marked.owner.op(as_observed(np.where(absent, np.nan, 0.0)[..., None] + current_value(marked)))
    return marked * each_series


def _check_rule(value: Tensor, name: str) -> None:
    if name in _RULES and (numbers := current_value(value)) is not None and (bad := ~_RULES[name][1](numbers)).any():
        raise ValueError(f"{name} must be {_RULES[name][0]}, but is {numbers[bad][0]:g}{first_index(bad)}.")


def _check_counts(counts: Array, layout: Layout, family: Family, exposure: Array | None, trials: Array | None) -> None:
    if (bad := (counts < 0) | (counts % 1 > 0)).any():
        raise ValueError(f"Counts must be whole numbers, zero or more, but one is {counts[bad][0]}{first_index(bad)}.")
    grid = layout.to_grid(counts)
    if exposure is not None and (bad := (grid > 0) & (exposure == 0)).any():
        raise ValueError(f"There is a count of {grid[bad][0]:g} with no exposure{first_index(bad)}, as [step, series].")
    if family.code == BINOMIAL and trials is not None and (bad := grid > trials).any():
        raise ValueError(f"The count {grid[bad][0]:g} is more than its n{first_index(bad)}, as [step, series].")


def kernel_inputs(code: int, y: Tensor, *parameters: Tensor) -> list[Any]:
    """The Laplace kernels' inputs, from the `Arrays`, diffuse mask, exposure and parameter. Exposure is an offset."""
    t, z, q, h, c, d, mean, cov, diffuse, exposure, parameter = parameters
    if code in (POISSON, NEGATIVE_BINOMIAL):
        xp = backend(exposure)
        none = xp.equal(exposure, 0) if xp is np else xp.eq(exposure, 0)
        d = d + xp.where(none, -np.inf, xp.log(xp.where(none, 1.0, exposure)))  # Twice, or the gradient would be 0/0.
    return [t, z, q, h, c, d, mean, cov, y, diffuse, parameter, code]


def check_mode(system: LinearSystem, values: Tensor, layout: Layout, code: int, *arguments: Tensor) -> None:
    """Refuse data that drive a diffuse state to infinity. That depends on no variance, so it can be known now."""
    terms = [
        term
        for term in system.terms
        if term.is_diffuse and term.input_matrix is None and all(current_value(x) is not None for x in term.arrays[:2])
    ]
    y, exposure, parameter = map(current_value, (values, *arguments))
    if not terms or y is None or (parameter is None and code != NEGATIVE_BINOMIAL):
        return
    free = reduce(add, terms)
    t, z, diffuse = map(current_value, (*line_up(free, y, layout, None, marks=False)[:2], free.diffuse))
    if t is None or z is None or diffuse is None:
        return
    p, m = z.shape[-2:]
    arrays = t, z, np.full((1, m, 1), 1e-4), np.zeros((1, p, 1)), np.zeros((1, m)), np.zeros((1, p))
    exposure, parameter = (np.ones((1, p)) if x is None else x for x in (exposure, parameter))
    inputs = kernel_inputs(
        code, layout.to_grid(y), *arrays, np.zeros(m), np.zeros((m, 1)), diffuse, exposure, parameter
    )
    if (bad := np.isinf(laplace_likelihood(*inputs, static=(fixed_size(known(system.states)),))[0])).any():
        where = first_index(bad) if layout.units is None else f" of {list(layout.units[bad][:5])}"
        raise ValueError(
            f"The data{where} drive a diffuse state to infinity, so there is no posterior: they are all zero, or all "
            "successes, throughout a series, a season or a regressor's reach. Give it initial=(mean, variance)."
        )


def draw(rng: np.random.Generator, code: int, signal: Array, exposure: Array, parameter: Array) -> Array:
    """Observations given their signal, as floats: NaN where that is NaN, or an argument is not valid."""
    signal, exposure, parameter = np.broadcast_arrays(signal, exposure, parameter)
    with np.errstate(over="ignore", invalid="ignore"):
        if code == VOLATILITY:
            return parameter + np.exp(signal / 2) * rng.standard_normal(signal.shape)
        if code == BINOMIAL:
            valid = ~np.isnan(signal) & _RULES["n"][1](parameter)
            trials, chance = np.where(valid, parameter, 0).astype(np.int64), np.where(valid, expit(signal), 0)
            return np.where(valid, rng.binomial(trials, chance), np.nan)
        mean = np.where(exposure >= 0, exposure * np.exp(signal), np.nan)
        if code == NEGATIVE_BINOMIAL:
            alpha = np.where(parameter > 0, parameter, np.nan)
            mean = mean * rng.standard_gamma(np.nan_to_num(alpha)) / alpha
        huge = mean * (1 + rng.standard_normal(mean.shape) / np.sqrt(np.maximum(mean, 1)))
        return np.where(mean < _LARGEST_MEAN, rng.poisson(np.where(mean < _LARGEST_MEAN, mean, 0)), huge)
