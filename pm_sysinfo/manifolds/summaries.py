"""Posterior summaries that treat a direction or a rotation as one point, and not as its entries."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import arviz_stats
import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from arviz_stats.base import array_stats

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.space import Space
from pm_sysinfo.manifolds.posterior import Posterior

# The widest directions of a point's spread are where chains that disagree will show it.
_MOST_DIRECTIONS = 6


def frechet_mean(idata: xr.DataTree, name: str, model: pm.Model | None = None, *, space: Any = None) -> xr.DataArray:
    """The point with the least mean squared distance to the draws of ``name``, labelled as they are.

    ``space``, ours or geomstats', is for a variable that the model does not place on one.
    """
    posterior = Posterior(idata, model, None if space is None else {name: space})
    chains = posterior.folded(name)
    mean = posterior.spaces[name].mean(chains.reshape(-1, *chains.shape[2:]))
    return posterior.dataset[name].isel(chain=0, draw=0, drop=True).copy(data=mean)


@dataclass(frozen=True)
class Tangents:
    """Coordinates about each point's Fréchet mean, along the draws' own principal directions.

    They depend neither on the coordinate axes nor on which arrays stand for the points. Angles are in degrees.
    """

    space: Space
    mean: Array
    axes: Array  # (..., tangent entries, directions)

    @staticmethod
    def of(space: Space, chains: Array) -> "Tangents":
        draws = chains.reshape(-1, *chains.shape[2:])
        mean = space.mean(draws)
        tangents = np.moveaxis(space.log(mean, draws), 0, -1)
        axes = np.linalg.eigh(tangents @ tangents.mT)[1][..., : -min(space.dim, _MOST_DIRECTIONS) - 1 : -1]
        return Tangents(space, mean, axes)

    def _tangents(self, points: Array) -> Array:
        return self.space.log(self.mean, points) * (np.degrees(1) if self.space.angular else 1)

    def along(self, points: Array) -> Array:
        return np.einsum("...i,...ij->...j", self._tangents(points), self.axes)

    def distances(self, points: Array) -> Array:
        return np.linalg.norm(self._tangents(points), axis=-1)


def labels_of(draws: xr.DataArray, core: int) -> list[str]:
    """ArviZ's label for each entry of a (chain, draw, ...) variable, leaving out its last ``core`` axes."""
    axes = [draws[str(dim)].to_index().astype(str) for dim in draws.dims[2 : draws.ndim - core]]
    return [f"{draws.name}[{', '.join(at)}]" if at else str(draws.name) for at in product(*axes)]


def summary(
    idata: xr.DataTree,
    model: pm.Model | None = None,
    *,
    var_names: list[str] | str | None = None,
    spaces: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """`az.summary`, unrounded, with one row for each manifold point.

    Such a row has ``radius95``, the distance from the Fréchet mean that holds 95% of the draws (in degrees,
    except for covariances), and that mean as ``point``. Its R-hat and ESS are the worst over the principal
    tangent directions. The distance measures spread, so it counts too in R-hat and the tail ESS.
    """
    posterior = Posterior(idata, model, spaces)
    names = list(posterior.dataset) if var_names is None else [var_names] if isinstance(var_names, str) else var_names
    tables = [
        point_summary(posterior, str(name))
        if name in posterior.spaces
        else pd.DataFrame(arviz_stats.summary(posterior.dataset[[name]], round_to="none"))
        for name in names
    ]
    table = pd.concat(tables)
    return table[sorted(table, key=lambda column: (column == "point", column.startswith(("ess", "r_hat", "mcse"))))]


def point_summary(posterior: Posterior, name: str) -> pd.DataFrame:
    chains = posterior.folded(name)
    space = posterior.spaces[name]
    tangents = Tangents.of(space, chains)
    distances = tangents.distances(chains)
    series = np.moveaxis(np.concatenate([tangents.along(chains), distances[..., None]], axis=-1), (0, 1), (-2, -1))
    with np.errstate(invalid="ignore", divide="ignore"):
        columns = {
            "radius95": np.quantile(distances, 0.95, axis=(0, 1)),
            "ess_bulk": array_stats.ess(series[..., :-1, :, :]).min(-1),
            "ess_tail": array_stats.ess(series, method="tail", prob=(0.05, 0.95)).min(-1),
            "r_hat": array_stats.rhat(series).max(-1),
        }
    table = pd.DataFrame(
        {key: np.ravel(x) for key, x in columns.items()}, labels_of(posterior.dataset[name], len(space.shape))
    )
    table["point"] = list(np.reshape(tangents.mean, (len(table), *space.shape)))
    return table
