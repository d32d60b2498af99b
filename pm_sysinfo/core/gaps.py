"""Observed data in which NaN marks a gap that the likelihood skips, rather than a value to impute."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import ancestors
from pytensor.link.numba.dispatch.basic import NUMBA_CONSTANT_SIZE_LIMIT

from pm_sysinfo.core.arrays import Array, Tensor, as_tensor, current_value, is_symbolic
from pm_sysinfo.core.checks import first_index


def as_numbers(data: Any, name: str) -> Tensor:
    """``data`` as floats, with NaN for every kind of missing value."""
    if isinstance(data, pd.Series | pd.DataFrame):
        for label, column in pd.DataFrame(data).items():
            if column.dtype.kind in "mM" or (pd.to_numeric(column, errors="coerce").isna() != column.isna()).any():
                raise ValueError(f"{name} must be numbers, but its column {label!r} holds text or dates.")
        data = data.astype("Float64").to_numpy(dtype=float, na_value=np.nan)
    return as_tensor(data, name)


def with_gaps(data: Any, name: str) -> Tensor:
    """`as_numbers` for observed data, checked if it has numbers yet."""
    data = as_numbers(data, name)
    for source in ancestors([data]) if is_symbolic(data) else ():
        if isinstance(source, SharedVariable) and isinstance(source.type, pt.TensorType):
            clean_on_assignment(source)
    if (numbers := current_value(data)) is not None:
        if (infinite := np.isinf(numbers)).any():
            raise ValueError(f"{name} is infinite{first_index(infinite)}. Use NaN for a missing value.")
        if np.isnan(numbers).all():
            raise ValueError(f"{name} is {'all missing' if numbers.size else 'empty'}: there is nothing to fit.")
    return data


def as_observed(data: Tensor) -> Any:
    """``data`` as a variable, in which PyMC does not look for values to impute."""
    if is_symbolic(data) or data.nbytes <= NUMBA_CONSTANT_SIZE_LIMIT:
        return pt.as_tensor(data)
    # A larger constant would keep the model's compiled code out of the disk cache.
    return pytensor.shared(data, shape=data.shape)


def clean_on_assignment(data: SharedVariable, clean: Callable[[Array], Array] | None = None) -> None:
    """Make a `pm.Data` store NaN for masked entries, and pass what it holds through ``clean``, now and later."""
    if not isinstance(data.container.type, _FillsMasks):
        data.container.type = _FillsMasks(data.type.dtype, data.type.shape)
    data.container.type.clean = clean or data.container.type.clean
    data.set_value(data.get_value(borrow=True), borrow=True)


class _FillsMasks(pt.TensorType):
    """Filters what is stored in a `pm.Data`.

    `pm.set_data` turns NaN into a mask, which PyMC's sampler rejects and nutpie silently ignores.
    """

    clean: Callable[[Array], Array] | None = None

    def filter(self, data: Any, *args: Any, **kwargs: Any) -> Any:
        if np.ma.isMaskedArray(data):
            if not self.dtype.startswith("float"):
                raise TypeError("This pm.Data holds integers, which cannot have gaps. Create it from floats.")
            data = data.astype(self.dtype).filled(np.nan)
        data = super().filter(data, *args, **kwargs)
        return data if self.clean is None else self.clean(data)
