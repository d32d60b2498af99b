"""Save draws as netCDF that `arviz.from_netcdf` opens, whatever labels the model uses."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr


def save_draws(idata: xr.DataTree, path: Path) -> None:
    """Write ``idata``. An earlier file there is replaced only by a complete new one."""
    partial = path.with_name(path.name + ".partial")
    try:
        idata.map_over_datasets(_storable).to_netcdf(partial, engine="h5netcdf")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _storable(group: xr.Dataset) -> xr.Dataset:
    """Labels and attributes that netCDF has no type for become text."""
    group = group.reset_index([dim for dim in group.dims if isinstance(group.indexes.get(dim), pd.MultiIndex)])
    for name, variable in group.variables.items():
        if not isinstance(variable.dtype, np.dtype) or variable.dtype.kind == "O":
            text = [str(label) for label in np.asarray(variable.data, dtype=object).ravel()]
            group = group.assign({name: (variable.dims, np.reshape(np.array(text, dtype=str), variable.shape))})
    group.attrs = {key: value if _is_plain(value) else str(value) for key, value in group.attrs.items()}
    return group


def _is_plain(value: Any) -> bool:
    items = value if isinstance(value, list | tuple | np.ndarray) else [value]
    return all(isinstance(item, str | int | float | np.number) and not isinstance(item, bool) for item in items)
