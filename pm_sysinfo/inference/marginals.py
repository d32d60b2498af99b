"""The numbers by which posteriors are compared and drawn: entries of the free variables, or tangents."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.manifolds.posterior import Posterior
from pm_sysinfo.manifolds.summaries import Tangents, labels_of
from pm_sysinfo.manifolds.symmetry import Folding


class Entries:
    """Flattens draws of the free variables. A manifold point becomes its tangent from the MCMC mean."""

    def __init__(self, posterior: Posterior, names: list[str], foldings: Mapping[str, Folding | None]) -> None:
        self.names, self.foldings = names, foldings
        self.tangents: dict[str, Tangents] = {}
        self.labels: list[str] = []
        for name in names:
            draws, space = posterior.dataset[name], posterior.spaces.get(name)
            if space is None:
                self.labels += labels_of(draws, 0)
                continue
            tangents = self.tangents[name] = Tangents.of(space, self._folded(name, posterior.chains(name)))
            directions, unit = range(1, tangents.axes.shape[-1] + 1), " (°)" if space.angular else ""
            self.labels += [
                f"{at}, direction {k}{unit}" for at in labels_of(draws, len(space.shape)) for k in directions
            ]
        self.mcmc = self({name: posterior.dataset[name].to_numpy() for name in names})

    def _folded(self, name: str, draws: Array) -> Array:
        return draws if (folding := self.foldings.get(name)) is None else folding.fold(draws)

    def __call__(self, chains: Mapping[str, Array]) -> Array:
        """From (chain, draw, ...) arrays to (chain, draw, entries)."""
        columns = (
            self.tangents[name].along(self._folded(name, chains[name])) if name in self.tangents else chains[name]
            for name in self.names
        )
        return np.concatenate([x.reshape(*x.shape[:2], -1) for x in columns], axis=-1)


def discrepancies(draws: Array, mcmc: Array) -> tuple[Array, Array]:
    """For each entry, the error in the mean in posterior sds, and the ratio of the sds."""
    with np.errstate(all="ignore"):
        mean, sd = mcmc.mean((0, 1)), mcmc.std((0, 1))
        varies = sd > 1e-12 * np.abs(mean)  # Not so the unit diagonal of a correlation matrix.
        shifts, ratios = np.abs(draws.mean(0) - mean) / sd, draws.std(0) / sd
    return np.where(varies, shifts, 0.0), np.where(varies, ratios, 1.0)


@dataclass(frozen=True)
class Marginals:
    labels: list[str]
    mcmc: Array  # (chain, draw, entries)
    fits: dict[str, Array]  # (draw, entries)

    def worst(self, most: int) -> Array:
        """Positions of the ``most`` entries that some fit gets furthest wrong, in the model's order."""
        errors = np.zeros(len(self.labels))
        for draws in self.fits.values():
            shifts, ratios = discrepancies(draws, self.mcmc)
            with np.errstate(all="ignore"):
                errors = np.fmax(errors, np.hypot(shifts, np.log(ratios)))
        return np.sort(np.argsort(-errors, kind="stable")[:most])

    def as_dataset(self, positions: Array) -> xr.Dataset:
        """These entries' MCMC draws for ArviZ, named by position: a label need not be a valid name."""
        variables = {str(i): (("chain", "draw"), self.mcmc[..., i]) for i in positions}
        return xr.Dataset(variables, {"chain": range(self.mcmc.shape[0]), "draw": range(self.mcmc.shape[1])})
