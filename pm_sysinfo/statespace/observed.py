"""Match a system with its data: read the series, check the shapes, and line both up in time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pm_sysinfo.core.arrays import Array, Shape, Tensor, as_tensor, backend, current_shape, join
from pm_sysinfo.core.checks import broadcasts_to, check_finite, fits
from pm_sysinfo.core.gaps import with_gaps
from pm_sysinfo.statespace.arguments import known
from pm_sysinfo.statespace.system import CORE_AXES, TIMED, Arrays, LinearSystem
from pm_sysinfo.statespace.timeline import timeline

SINGULAR = (
    "The system gives these data no density: its covariance for them is singular, because some observation "
    "is exactly predictable from the others. Add observation noise, or drop the redundant series."
)


@dataclass(frozen=True, eq=False)
class Layout:
    """How a value's axes relate to the kernels' (..., steps, series)."""

    vector: bool  # It is (time,), with no series axis.
    steps: Array | None = None  # The step of each row, unless row t is step t.

    @property
    def rows(self) -> Array:
        """The row of each step, and −1 for a step that has none."""
        assert self.steps is not None
        rows = np.full(self.steps.max() + 1, -1)
        rows[self.steps] = np.arange(len(self.steps))
        return rows

    def to_grid(self, value: Tensor) -> Tensor:
        value = value[..., None] if self.vector else value
        if self.steps is None:
            return value
        return join([value, np.full((1, 1), np.nan)], -2)[..., self.rows, :]

    def from_grid(self, grid: Tensor) -> Tensor:
        value = grid if self.steps is None else grid[..., self.steps, :]
        return value[..., 0] if self.vector else value


def read_series(data: Any) -> tuple[Tensor, Layout, pd.Index | None]:
    """The values row by row, their layout, and the label of each step if ``data`` has labels."""
    if isinstance(data, xr.DataArray) and data.ndim in (1, 2):
        data = data.to_pandas()
    labelled = isinstance(data, pd.Series | pd.DataFrame)
    if labelled and not isinstance(data.index, pd.MultiIndex):
        data = data[~(data.index.isna() & pd.DataFrame(data).isna().all(axis=1).to_numpy())]  # blank rows
    values = with_gaps(data, "The data")
    if values.ndim == 0:
        raise ValueError("The data must have shape (time,) or (..., time, series), but is one number.")
    if not labelled:
        return values, Layout(values.ndim == 1), None
    steps, index = timeline(data.index)
    return values, Layout(values.ndim == 1, None if (steps == np.arange(len(steps))).all() else steps), index


def line_up(system: LinearSystem, shape: Shape, layout: Layout, inputs: Any) -> Arrays:
    """The system's arrays for data of this shape, one entry a step, with the inputs folded into the offset."""
    if not isinstance(system, LinearSystem):
        raise TypeError(f"system must be a LinearSystem, such as Level(1) + Noise(1), not {type(system).__name__}.")
    *batch, rows, series = (*shape, 1) if layout.vector else shape
    if not fits((series,), (known(system.series),)):
        raise ValueError(
            f"The system has {system.series} series, but data of shape {shape} have {series}. "
            "Data are (time,) or (..., time, series); a batch of single series is (batch, time, 1)."
        )
    own = system.batch_shape
    if not broadcasts_to(own, tuple(batch)):
        raise ValueError(
            f"The system has batch shape {own}, but data of shape {shape} have {tuple(batch)}. "
            "If that axis of the system is time, list the argument in time_varying."
        )
    timed = {
        name: _by_step(array, name, core, rows, layout)
        for name, array, core in zip(TIMED, system.arrays, CORE_AXES, strict=False)
    }
    if (system.input_matrix is None) != (inputs is None):
        raise ValueError("inputs and the system's input_matrix must be given together.")
    if inputs is not None:
        inputs = as_tensor(inputs, "inputs")
        check_finite(inputs, "inputs")
        inputs = inputs[:, None] if inputs.ndim == 1 else inputs
        matrix = _by_step(system.input_matrix, "input_matrix", 3, rows, layout)
        if inputs.ndim == 0 or not fits(current_shape(inputs)[-1:], current_shape(matrix)[-1:]):
            wanted = current_shape(matrix)[-1]
            raise ValueError(f"inputs must have shape (time, {wanted}), but have {current_shape(inputs)}.")
        inputs = _by_step(inputs, "inputs", 2, rows, layout)
        effect = backend(matrix, inputs).sum(matrix * inputs[..., None, :], axis=-1)
        timed["state_offset"] = timed["state_offset"] + effect
    return system.arrays._replace(**timed)


def _by_step(array: Tensor, name: str, core: int, rows: int | None, layout: Layout) -> Tensor:
    """An array that has an entry for each row or for each step, as one for each step."""
    length = current_shape(array)[-core]
    steps = rows if layout.steps is None else len(layout.rows)
    if length in (1, None) or rows is None or (length == steps and (layout.steps is None or steps != rows)):
        return array
    # What an observation would have been in a gap does not matter, but how the state moved does.
    if length == rows and (steps == rows or name.startswith("observation")):
        return array[(..., layout.rows) + (slice(None),) * (core - 1)]
    counting = "" if steps == rows else f", counting those left out between its {rows} rows"
    raise ValueError(f"{name} has {length} time steps, but the data have {steps}{counting}.")
