"""`plot`: any result over time as medians with credible bands."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from pm_sysinfo.core.plotting import COLOURS, PLAIN_TEXT

MAX_PANELS = 24
_BANDS = ((0.05, 0.95), (0.25, 0.75))


def plot(result: xr.Dataset, var_names: Sequence[str] | str | None = None) -> Figure:
    """Draw a result of `smooth`, `forecast`, `filter_states` or `impulse_response`, or a selection from one.

    There is a panel for each variable and each of its labels, up to 24, with the median and the 50% and 90%
    intervals over draws. A forecast follows on from the last of its history.
    """
    time = result.attrs.get("time", "time")
    over_time = [key for key, x in result.data_vars.items() if {time, "draw"} <= set(x.dims)]
    names = [var_names] if isinstance(var_names, str) else var_names or result.attrs.get("shown", over_time)
    if unknown := [key for key in names if key not in over_time]:
        raise ValueError(f"The result has no draws of {unknown} over time. It has {over_time}.")
    panels = []
    for key in names:
        dims = [dim for dim in result[key].dims if dim not in ("chain", "draw", time)]
        places = product(*(range(result.sizes[dim]) for dim in dims))
        panels += [(key, dict(zip(dims, place, strict=True))) for place in places]
    shown, columns = panels[:MAX_PANELS], 1 if len(panels) < 6 else 2 if len(panels) < 13 else 3
    rows = -(-len(shown) // columns)
    with mpl.rc_context(PLAIN_TEXT | {"date.converter": "concise"}):
        size = (6 + 2.5 * columns, 1.6 + 1.6 * rows)
        figure, axes = plt.subplots(rows, columns, figsize=size, squeeze=False, layout="constrained")
        for axis, (key, place) in zip(axes.flat, shown, strict=False):
            _draw(axis, result.isel(place), key, time)
            labels = ", ".join(f"{dim} {result[dim].to_numpy()[k]}" for dim, k in place.items())
            title = labels.removeprefix("component ") if key == "components" else ": ".join(filter(None, [key, labels]))
            axis.set_title(title, loc="left", fontsize="medium")
        for axis in axes.flat[len(shown) :]:
            axis.remove()
        more = f" ({len(shown)} of {len(panels)} panels: choose with .sel)" if len(panels) > len(shown) else ""
        figure.suptitle(f"{result.attrs.get('variable', '')}: median, 50% and 90% intervals{more}")
        figure.supxlabel(time)
    return figure


def _positions(result: xr.Dataset, dim: str) -> Any:
    index = (
        pd.Index(result["at"].to_numpy())
        if "at" in result.coords and dim in result["at"].dims
        else result.get_index(dim)
    )
    if isinstance(index, pd.TimedeltaIndex):
        return index / pd.Timedelta("1D")
    return index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index


def _draw(axis: Any, result: xr.Dataset, key: str, time: str) -> None:
    if "at" in result.coords:  # Leave out the padding after a unit's own times.
        result = result.isel({result["at"].dims[0]: result["at"].notnull().to_numpy()})
    x, draws = _positions(result, time), result[key].transpose(..., time).to_numpy().astype(float)
    draws = draws.reshape(-1, len(x))
    if key == "mean" and "sd" in result:  # The states' own spread, not just that of their means.
        spread = result["sd"].transpose(..., time).to_numpy().reshape(draws.shape)
        draws = draws + np.where(np.isinf(spread), np.nan, spread) * np.random.default_rng(0).normal(
            size=(len(draws), 1)
        )
    median, *bands = np.quantile(draws, [0.5, *np.ravel(_BANDS)], axis=0)
    for low, high in zip(bands[::2], bands[1::2], strict=True):
        axis.fill_between(x, low, high, color=COLOURS[1], alpha=0.2, linewidth=0)
    axis.plot(x, median, color=COLOURS[1], linewidth=1.2, marker="." if len(x) < 3 else None)
    if key in ("residuals", "response"):
        axis.axhline(0, color="0.4", linewidth=0.6)
    data = next((result[name] for name in ("history", "observed") if name in result), None)
    like_data = key == result.attrs.get("variable") or (key == "signal" and "link" not in result.attrs)
    if like_data and data is not None and data.ndim == 1:
        recent = slice(-max(5 * len(x), 50), None)
        axis.plot(_positions(result, str(data.dims[0]))[recent], data[recent], ".", color="0.15", markersize=3)
    axis.spines[["top", "right"]].set_visible(False)
