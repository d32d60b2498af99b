"""Draws of every scalar entry of the free variables, from MCMC and from each fit."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.inference.verdict import discrepancies


@dataclass(frozen=True)
class Marginals:
    labels: list[str]
    mcmc: Array  # (chain, draw, entries)
    fits: dict[str, Array]  # (draw, entries)

    def worst(self, most: int) -> Array:
        """Positions of the ``most`` entries that some fit gets furthest wrong, in the model's order."""
        posterior, errors = self.mcmc.reshape(-1, len(self.labels)), np.zeros(len(self.labels))
        for draws in self.fits.values():
            shifts, ratios = discrepancies(draws, posterior)
            with np.errstate(all="ignore"):
                errors = np.fmax(errors, np.hypot(shifts, np.log(ratios)))
        return np.sort(np.argsort(-errors, kind="stable")[:most])

    def as_dataset(self, positions: Array) -> xr.Dataset:
        """These entries' MCMC draws for ArviZ, named by position: a label need not be a valid name."""
        variables = {str(i): (("chain", "draw"), self.mcmc[..., i]) for i in positions}
        return xr.Dataset(variables, {"chain": range(self.mcmc.shape[0]), "draw": range(self.mcmc.shape[1])})
