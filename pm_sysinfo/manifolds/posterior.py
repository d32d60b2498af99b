"""A model's manifold variables in a posterior: their spaces, their draws, and the signs that mean nothing."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import xarray as xr

from pm_sysinfo.core.arrays import UNCOMPILED, Array
from pm_sysinfo.core.charts import Unchanged, with_transforms
from pm_sysinfo.core.space import Space, space_of
from pm_sysinfo.manifolds.spaces import as_space
from pm_sysinfo.manifolds.symmetry import Folding, find_folding


def spaces_of(model: pm.Model) -> dict[str, Space]:
    """The free variables that lie on a space."""
    return {variable.name: space for variable in model.free_RVs if (space := space_of(variable)) is not None}


class Posterior:
    """``spaces`` names variables that the model does not place on one, such as deterministics."""

    def __init__(self, idata: xr.DataTree, model: pm.Model | None, spaces: Mapping[str, Any] | None = None) -> None:
        if "posterior" not in getattr(idata, "children", ()):
            raise ValueError("idata must be a DataTree with a posterior group, as pm.sample returns.")
        self.model = pm.Model.get_context(error_if_none=False) if model is None else model
        if self.model is None and not spaces:
            raise TypeError("Give the model, or call this inside it, so that the variables' spaces are known.")
        self.dataset = idata["posterior"].to_dataset().transpose("chain", "draw", ...)
        own = {} if self.model is None else spaces_of(self.model)
        self.spaces = {name: space for name, space in own.items() if name in self.dataset}
        self.spaces |= {name: as_space(space) for name, space in (spaces or {}).items()}

    def chains(self, name: str) -> Array:
        """(chain, draw, ...), as sampled."""
        if name not in self.dataset:
            raise ValueError(f"The posterior has no draws of {name!r}.")
        if name not in self.spaces:
            raise ValueError(f"{name!r} is not a manifold variable of the model. Say which space it lies on.")
        return self.spaces[name].check(self.dataset[name].to_numpy(), f"The draws of {name}")

    def folded(self, name: str) -> Array:
        """(chain, draw, ...), with the signs that the model ignores made to agree."""
        chains = self.chains(name)
        folding = self.folding(name, chains, only_if_split=True)
        return chains if folding is None else folding.fold(chains)

    def folding(self, name: str, chains: Array, *, only_if_split: bool = False) -> Folding | None:
        draws = chains.reshape(-1, *chains.shape[2:])
        return find_folding(
            self.spaces[name], draws, lambda change: self.ignores(name, change), only_if_split=only_if_split
        )

    def ignores(self, name: str, change: Callable[[Array], Array]) -> bool:
        """Whether the model's density is the same after ``change`` to this variable, at a few draws."""
        names = [] if self.model is None else [variable.name for variable in self.model.free_RVs]
        if name not in names or any(other not in self.dataset for other in names):
            return False
        for draw in np.linspace(0, self.dataset.sizes["draw"] - 1, 6).astype(int):
            point = {other: self.dataset[other].to_numpy()[0, draw] for other in names}
            before, after = (
                self._log_density(*(point | {name: x}).values()) for x in (point[name], change(point[name]))
            )
            if not np.isclose(before, after, rtol=1e-9, atol=1e-6):
                return False
        return True

    @cached_property
    def _log_density(self) -> Any:
        assert self.model is not None
        plain = with_transforms(self.model, {v: Unchanged() if space_of(v) else None for v in self.model.free_RVs})
        return pytensor.function(
            plain.value_vars, plain.logp(), mode=UNCOMPILED, on_unused_input="ignore", allow_input_downcast=True
        )
