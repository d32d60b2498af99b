"""Many series in one variable: from a dict, a ragged list or a (unit, time) index to one padded array."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.gaps import with_gaps
from pm_sysinfo.statespace.layout import Layout, staggered
from pm_sysinfo.statespace.timeline import MAX_STEPS, are_row_numbers, are_years, as_times, timeline

type Frame = pd.Series | pd.DataFrame


def long_form(data: Any) -> Frame | None:
    """A panel as pandas data indexed by (unit, time), or None if ``data`` is no panel."""
    if isinstance(data, pd.Series | pd.DataFrame):
        return _checked(data) if isinstance(data.index, pd.MultiIndex) else None
    if isinstance(data, list | tuple) and all(
        isinstance(x, pd.Series | pd.DataFrame | xr.DataArray | np.ndarray | list) for x in data
    ):
        if len({len(x) for x in data}) < 2 and all(isinstance(x, np.ndarray | list) for x in data):
            return None
        data = dict(enumerate(data))
    if not isinstance(data, Mapping):
        return None
    frames = [x if isinstance(x, pd.Series | pd.DataFrame) else _frame(x) for x in data.values()]
    if empty := [unit for unit, frame in zip(data, frames, strict=True) if not len(frame)]:
        raise ValueError(f"The unit {empty[0]!r} has no rows.")
    if len({frozenset(x.columns) if x.ndim == 2 else None for x in frames}) != 1:
        raise ValueError("The units of a panel must all have the same columns.")
    if len({(x.index.dtype.kind, str(getattr(x.index, "tz", None))) for x in frames} - {("f", "None")}) > 1:
        raise ValueError("The units of a panel must all have the same kind of index, in the same time zone.")
    joined = pd.concat(frames)
    units = pd.Index(list(data), tupleize_cols=False).repeat([len(frame) for frame in frames])
    return joined.set_axis(pd.MultiIndex.from_arrays([units, joined.index]))


def _frame(values: Any) -> Frame:
    if isinstance(values, xr.DataArray):
        return values.to_pandas()
    return pd.Series(values) if np.ndim(values) == 1 else pd.DataFrame(values)


def _checked(data: Frame) -> Frame:
    first, last = (data.index.get_level_values(level) for level in (0, -1))
    dated = pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex
    if data.index.nlevels != 2 or isinstance(first, dated) or (are_years(first) and not isinstance(last, dated)):
        raise ValueError(
            f"A panel's index is (unit, time), but this one holds labels such as {data.index[0]!r}. If the time comes "
            "first use .swaplevel(); if these are the parts of one date, join them with pd.to_datetime; and if the "
            "first is the unit after all, give a dict of the units' series."
        )
    return data


def read_panel(long: Frame, order: pd.Index | None, regular: bool) -> tuple[Array, Layout]:
    """The value and its layout. Units are in this ``order``, or else as they first appear."""
    long = long[~(long.index.get_level_values(1).isna() & pd.DataFrame(long).isna().all(axis=1).to_numpy())]
    rows, names, times = with_gaps(long, "The data"), long.index.get_level_values(0), long.index.get_level_values(1)
    units = names.unique() if order is None else order
    if names.hasnans or ((unit := units.get_indexer(names)) < 0).any() or len(np.unique(unit)) < len(units):
        odd = names.unique().symmetric_difference(units.dropna())[0]
        raise ValueError(f"The data and the model's coords must list the same units, but only one has {odd!r}.")
    times = as_times(times)
    if (repeated := pd.MultiIndex.from_arrays([unit, times]).duplicated()).any():
        raise ValueError(f"The time {times[repeated][0]} appears more than once for {names[repeated][0]!r}.")
    if are_row_numbers(times) and (pd.Series(unit).groupby(unit).cumcount() + times.min() != times).any():
        raise ValueError(
            "The units are indexed by unnamed whole numbers that skip or start in different places, so they could be "
            "times or just old row numbers. Name them (.rename_axis('time')) to use them as times, or reset them."
        )
    codes, distinct = times.factorize(use_na_sentinel=False)
    steps, index = timeline(distinct.rename(times.name), regular)
    place, slots = steps[codes], None
    by_unit = pd.Series(place).groupby(unit)
    starts = by_unit.min().to_numpy()
    column = place if regular else by_unit.rank().to_numpy(dtype=int) - 1
    if (size := len(units) * (column.max() + 1)) > MAX_STEPS:
        raise ValueError(f"With its gaps the panel has {size:,} steps; the limit is {MAX_STEPS:,}.")
    if not regular:
        slots = np.full((len(units), column.max() + 1), -1)
        slots[unit, column] = place
    elif starts.any():
        if (stride := np.gcd.reduce(place - starts[unit])) > 1:
            raise ValueError(
                f"The units' times are out of step: together they lie {stride} times closer than within any one. "
                "Move them to common times, for instance with .to_period(), or use ContinuousSystem."
            )
        slots = staggered(starts, len(index))
    value = np.full((len(units), column.max() + 1, *rows.shape[1:]), np.nan)
    value[unit, column] = rows
    return value, Layout(long.ndim == 1, None, index, getattr(long, "columns", None), units, slots, regular)
