"""Extend a variable's parameters past its data, for a forecast."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pytensor.compile import SharedVariable
from pytensor.graph import ancestors, graph_replace

from pm_sysinfo.core.arrays import Array, current_value
from pm_sysinfo.core.checks import check_finite
from pm_sysinfo.core.gaps import as_numbers
from pm_sysinfo.statespace.covariates import Covariate, Intervals
from pm_sysinfo.statespace.layout import Layout
from pm_sysinfo.statespace.markers import Marker, marked


def extend(parameters: list[Any], model: pm.Model, layout: Layout, count: int, future: Any) -> list[Any]:
    """With ``count`` more steps, those that end ``layout``, in every regressor, input and pm.Data of ``future``."""
    tables = marked(parameters, Covariate, model.basic_RVs)
    sources = [x for x in ancestors(parameters, model.basic_RVs) if isinstance(x, SharedVariable)]
    shared = {x.name: x for x in sources if x in model.data_vars}
    known = [*dict.fromkeys([name for label, _ in tables for name in label.names] + list(shared))]
    by_unit = isinstance(future, Mapping) and layout.units is not None and set(layout.units) <= set(future) - set(known)
    if future is not None and (by_unit or not isinstance(future, Mapping)):
        behind = {name for name, x in shared.items() if x in ancestors([x for _, x in tables], model.basic_RVs)}
        if hasattr(future, "columns") and (own := [column for column in future.columns if column in known]):
            future = {column: future[column] for column in own}
        elif len(known) == 1 or (len(tables) == 1 and behind <= set(tables[0][0].names)):
            future = {known[0]: future}
        else:
            raise ValueError(f"future must be a dict that says which of {known} it gives.")
    future = {
        model.name_for(name) if name not in known and model.name_for(str(name)) in known else name: values
        for name, values in (future or {}).items()
    }
    if unknown := [name for name in future if name not in known]:
        raise ValueError(f"future gives {unknown}, but the series depends only on {known}.")
    for name in future:
        pasts = [_past_of(name, label, x) for label, x in tables if name in label.names]
        if not all(np.array_equal(past, pasts[0]) for past in pasts[1:]):
            raise ValueError(
                f"Several regressions share the name {name!r} for different values. "
                "Give each its own with name=, and give its future under that."
            )

    longer = {
        x: Marker(label, -1)(label.aligned(layout)) for label, x in marked(parameters, Intervals, model.basic_RVs)
    }
    for label, x in tables:
        (past,), given = x.owner.inputs, label.future_in(future)
        if given is not None or not any(shared.get(name) in ancestors([past]) for name in future):
            longer[x] = Marker(label, -2)(label.extended(past, layout, count, given))
    rest = graph_replace(parameters, longer, strict=False) if longer else parameters
    used = set(ancestors(rest, model.basic_RVs))
    data = {x: _appended(x, future[name], count) for name, x in shared.items() if name in future and x in used}
    return graph_replace(rest, data, strict=False) if data else rest


def _past_of(name: Any, label: Covariate, marker: Any) -> Any:
    """The values so far that go by this name: one column, or the whole table."""
    past, columns = current_value(marker.owner.inputs[0]), label.table.columns
    return past if past is None or columns is None or name not in columns else past[..., columns == name]


def _appended(data: Any, future: Any, count: int) -> Any:
    """A pm.Data's values and then their future, along the axis that has ``count`` steps."""
    past: Array = np.asarray(current_value(data))
    future = as_numbers(future, name := f"The future of {data.name}")
    check_finite(future, name)
    if past.dtype.kind != "f" and (future.astype(past.dtype) != future).any():
        raise ValueError(f"{name} must be whole numbers, like its past. Create the pm.Data from floats.")
    for axis in range(past.ndim) if future.ndim == past.ndim else ():
        if future.shape == (*past.shape[:axis], count, *past.shape[axis + 1 :]):
            return pytensor.shared(np.concatenate([past, future.astype(past.dtype)], axis))
    raise ValueError(f"{name} must be like its past, of shape {past.shape}, with {count} steps, but is {future.shape}.")
