"""From a pandas index to evenly spaced steps: rows are put in order, and rows left out become gaps."""

import datetime
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pm_sysinfo.core.arrays import Array

MAX_STEPS = 10**8
_AS_GIVEN = "or pass the values alone (.to_numpy()) to take the rows as consecutive steps"


class Clock(NamedTuple):
    """Times counted in some unit."""

    ticks: Array
    labels: Callable[[Array], pd.Index]  # from ticks back to times
    step: int | None = None  # in ticks, where the calendar settles it


class Timeline(NamedTuple):
    steps: Array  # the step of each row
    index: pd.Index  # the label of each step


def timeline(index: pd.Index, regular: bool = True) -> Timeline:
    """Find the even grid that ``index`` lies on, or unless ``regular`` only sort it.

    Raises `ValueError` where that would be a guess.
    """
    index = as_times(index)
    if index.hasnans:
        raise ValueError(f"Row {np.argmax(index.isna())} has a value but no time.")
    if index.has_duplicates:
        raise ValueError(f"The time {index[index.duplicated()][0]} appears more than once.")
    order = index.argsort()
    times, ranks = index[order], np.argsort(order)
    if len(times) < 2 or (isinstance(times, pd.DatetimeIndex) and times.freq):
        return Timeline(ranks, times)
    if regular and (grid := _find_grid(times)):
        steps, labels = grid
        _check_meaning(index, steps)
        if steps[-1] == len(times) - 1:
            return Timeline(ranks, times)
        if steps[-1] >= MAX_STEPS:
            raise ValueError(f"With its gaps the series has {steps[-1] + 1:,} steps; the limit is {MAX_STEPS:,}.")
        left_out = labels(np.delete(np.arange(steps[-1] + 1), steps))
        return Timeline(steps[ranks], times.append(left_out).sort_values().rename(index.name))
    if regular and isinstance(times, pd.DatetimeIndex) and (freq := _frequency(times)):  # such as first Fridays
        whole = pd.date_range(times[0], times[-1], freq=freq, name=index.name)  # pandas infers some despite gaps.
        if ((steps := whole.get_indexer(index)) >= 0).all():
            return Timeline(steps, whole)
    _check_meaning(index, np.arange(len(index)) if not regular and times.equals(pd.RangeIndex(len(times))) else None)
    if not regular:
        return Timeline(ranks, times)
    raise ValueError(
        "The times are irregular: they lie on no even grid. Build every term that moves with ContinuousSystem, "
        f"or resample the series, {_AS_GIVEN}."
    )


def following(times: pd.Index, count: int) -> pd.Index:
    """The ``count`` times that come after these sorted ones."""
    if isinstance(times, pd.DatetimeIndex) and (freq := _frequency(times)):
        return pd.date_range(times[-1], periods=count + 1, freq=freq)[1:]
    _refuse_dates_as_numbers(times)
    if isinstance(times, pd.PeriodIndex):
        return pd.period_range(times[-1], periods=count + 1, freq=times.freq)[1:]
    if len(times) > 1 and (grid := _find_grid(times)):
        return grid[1](grid[0][-1] + np.arange(1, count + 1))
    if len(times) == 1 and times.dtype.kind in "iu":
        return pd.Index(times[0] + np.arange(1, count + 1))
    raise ValueError("The data's times do not say how long a step is. Give an index with a freq, or a list of times.")


def _frequency(times: pd.DatetimeIndex) -> Any:
    with warnings.catch_warnings():  # pandas is changing its answer from text to an offset, and either will do.
        warnings.filterwarnings("ignore", ".*inferred_freq")
        return times.freq or times.inferred_freq


def _find_grid(times: pd.Index) -> tuple[Array, Callable[[Array], pd.Index]] | None:
    """The step of each sorted time, and the function from steps back to times."""
    for ticks, labels, length in _clocks(times):
        steps = (ticks - ticks[0]) // length if length else _guess_steps(ticks)
        if steps is not None:
            span = ticks[-1] - ticks[0]
            step = span / steps[-1] if ticks.dtype.kind == "f" else span // steps[-1]
            return steps, lambda k: labels(ticks[0] + step * k)  # noqa: B023
    return None


def as_times(index: pd.Index) -> pd.Index:
    if isinstance(index, pd.CategoricalIndex):
        index = pd.Index(index.to_list(), name=index.name)
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        return index
    if not isinstance(index, pd.MultiIndex):
        try:
            numbers = pd.to_numeric(index).to_numpy()
            return pd.Index(numbers.astype(int) if (numbers % 1 == 0).all() else numbers, name=index.name)
        except (TypeError, ValueError):
            pass
        if all(isinstance(label, str | datetime.date) for label in index.dropna()):
            try:
                return pd.to_datetime(index, format="ISO8601")
            except ValueError:
                pass
    raise ValueError(
        f"The index holds labels such as {index[0]!r}, which are not plainly times. "
        f"Convert it with pd.to_datetime(index, format=...) or pd.PeriodIndex, {_AS_GIVEN}."
    )


def _clocks(times: pd.Index) -> Iterator[Clock]:
    """The units that these sorted times could be counted in, likeliest first."""
    if isinstance(times, pd.PeriodIndex):
        yield Clock(times.asi8, lambda k: pd.PeriodIndex.from_ordinals(k, freq=times.freq), times.freq.n)
    elif isinstance(times, pd.DatetimeIndex | pd.TimedeltaIndex):
        if isinstance(times, pd.DatetimeIndex):
            yield from _calendar_clocks(times)
        yield Clock(times.asi8 - times.asi8[0], lambda k: times[0] + pd.to_timedelta(k, unit=times.unit))
    else:
        yield Clock(times.to_numpy(), pd.Index, _common_step(times.to_numpy()) if are_years(times) else None)


def _calendar_clocks(times: pd.DatetimeIndex) -> Iterator[Clock]:
    """Months, business days and days, which all go by the local date."""
    wall = times.tz_localize(None)
    days, hours = wall.to_numpy().astype("datetime64[D]"), wall - wall.normalize()
    intervals = np.diff(days).astype(int)

    def on(dates: Array) -> pd.Index:
        local = pd.DatetimeIndex(dates) + hours[0]
        return local.tz_localize(times.tz, ambiguous=True, nonexistent="shift_forward")

    # The same place in each month, from its end or its start, give or take a long weekend.
    day = min(wall.day - 1 - wall.days_in_month, wall.day - 1, key=np.ptp)
    months, shift = days.astype("datetime64[M]").astype(int), min(int(day.max()), 27)
    if np.ptp(day) <= 3 and np.diff(months).min() > 0:
        first, edge = np.datetime64(int(shift < 0), "M"), np.timedelta64(-int(shift < 0), "D")

        def working(k: Array) -> Array:
            """Each month's first or last business day."""
            return np.busday_offset(first + k + edge, 0, "backward" if shift < 0 else "forward")

        if np.ptp(day) and (working(months) == days).all():
            yield Clock(months, lambda k: on(working(k)), _common_step(months))
        yield Clock(months, lambda k: on(first + k + np.timedelta64(shift, "D")), _common_step(months))
    if (hours == hours[0]).all():
        if np.is_busday(days).all() and intervals.min() == 1 and len(days) > 5:
            yield Clock(np.busday_count(days[0], days), lambda k: on(np.busday_offset(days[0], k)))
        yield Clock(days.astype(int), lambda k: on(k.astype("datetime64[D]")))


def _common_step(ticks: Array) -> int:
    return int(np.gcd.reduce(np.diff(ticks)))


def are_years(index: pd.Index) -> bool:
    return bool(index.dtype.kind in "iu" and index.min() >= 1000 and index.max() <= 2200)


def are_row_numbers(index: pd.Index) -> bool:
    """Whether these could be the numbers that pandas gives rows by default."""
    return index.dtype.kind in "iu" and index.name is None and not are_years(index)


def _guess_steps(ticks: Array) -> Array | None:
    """Each tick's place on a grid of the shortest interval, or None if they do not look like a grid."""
    intervals = np.diff(ticks)
    if ticks.dtype.kind == "f":
        # Decimal years are rounded, so take the mean of the short intervals and allow for it.
        ratios = intervals / intervals[intervals < 1.5 * intervals.min()].mean()
        counts = np.rint(ratios).astype(int)
        if np.abs(ratios - counts).max() > 0.02:
            return None
    else:
        counts, remainders = np.divmod(intervals, intervals.min())
        if remainders.any():
            return None
    # Any dates lie on a daily grid. It is only believable if it is half full or one step is the usual interval.
    lengths, times_seen = np.unique(counts, return_counts=True)
    usual = times_seen[0] > 1 and times_seen[0] == times_seen.max()
    if not (usual or lengths @ times_seen <= 2 * len(ticks)):
        return None
    return np.concatenate([[0], np.cumsum(counts)]).astype(int)


def _check_meaning(index: pd.Index, steps: Array | None) -> None:
    """Refuse whole numbers that are probably not a count of steps."""
    if not (even := steps is not None and steps[-1] == len(index) - 1):
        _refuse_dates_as_numbers(index)
    if are_row_numbers(index) and not (even and index.is_monotonic_increasing):
        raise ValueError(
            "The index is unnamed whole numbers that skip or are out of order, so they could be times or just "
            f"old row numbers. Name it (.rename_axis('time')) to use them as times, {_AS_GIVEN}."
        )


def _refuse_dates_as_numbers(index: pd.Index) -> None:
    months = [index.to_numpy() // scale for scale in (1, 100)] if index.dtype.kind in "iu" else []
    if any(((m >= 150001) & (m <= 220012) & ((m - 1) % 100 < 12)).all() for m in months):
        raise ValueError(
            f"The index holds numbers such as {index[0]}, which look like dates. "
            f"Convert it with pd.to_datetime(index, format=...), {_AS_GIVEN}."
        )
