"""The numbers by which posteriors are compared and drawn: entries of the free variables, or tangents."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np
import xarray as xr

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.manifolds.posterior import Posterior
from pm_sysinfo.manifolds.summaries import Tangents, labels_of
from pm_sysinfo.manifolds.symmetry import Folding

# Entries are taken this many at a time, so that no copy of all the draws is made.
_BLOCK = 256
_PAIR_DRAWS, _PAIR_VALUES, _BATCHES = 1000, 4_000_000, 20
# Each pair shown discounts the others from the same two variables, which mostly look alike.
_REPEAT = 0.5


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

    @property
    def _blocks(self) -> list[slice]:
        return [slice(start, start + _BLOCK) for start in range(0, len(self.labels), _BLOCK)]

    @cached_property
    def _ranking(self) -> Array:
        """Positions of the entries that vary, from the one whose mean or sd some fit gets furthest wrong."""
        errors = np.zeros(len(self.labels))
        for block in self._blocks:
            mcmc = self.mcmc[..., block]
            for draws in self.fits.values():
                shifts, ratios = discrepancies(draws[:, block], mcmc)
                with np.errstate(all="ignore"):
                    errors[block] = np.maximum(
                        errors[block], np.nan_to_num(np.hypot(shifts, np.log(ratios)), nan=1e300)
                    )
            errors[block][np.ptp(mcmc, axis=(0, 1)) <= 1e-12 * np.abs(mcmc[0, 0])] = -1
        order = np.argsort(-errors, kind="stable")
        return order[errors[order] >= 0] if errors.max() >= 0 else order

    def worst(self, most: int) -> Array:
        """Positions of the ``most`` entries that some fit gets furthest wrong, in the model's order."""
        return np.sort(self._ranking[:most])

    def worst_pairs(self, most: int) -> list[tuple[int, int]]:
        """The ``most`` pairs of entries whose dependence some fit gets furthest wrong, worst first and few alike.

        Dependence is Fisher's z of the correlation between two entries' ranks, or between one's rank and the
        other's distance from its middle rank, which sees a funnel. The 256 worst entries are each tried against
        all, so the cost is linear. A fit that ignores a correlation shrinks both sds, and so is found among them.
        """
        order = self._ranking
        count = max(_PAIR_DRAWS, _PAIR_VALUES // len(order))
        samples = [self.mcmc.reshape(-1, len(self.labels)), *self.fits.values()]
        samples = [draws[:: ceil(len(draws) / count)] for draws in samples]
        rows = [_rank_scores(draws[:, order[:_BLOCK]]) for draws in samples]
        errors = np.zeros((len(order[:_BLOCK]), len(order)), np.float32)
        for start in range(0, len(order), _BLOCK):
            block = slice(start, start + _BLOCK)
            truth, *fitted = (
                _dependence(row, _rank_scores(draws[:, order[block]]) if start else row)
                for row, draws in zip(rows, samples, strict=True)
            )
            errors[:, block] = np.max([np.abs(z - truth).max(0) for z in fitted] or [np.abs(truth).max(0)], axis=0)
        # The largest of so many chance differences must not outrank a true one that has been discounted.
        chance = float(np.sqrt(6 * np.log(3 * errors.size) / min(map(len, samples))))
        errors = np.maximum(errors - chance, 1e-6 * errors)
        errors[np.tril_indices(len(errors))] = -1
        variables = np.unique([self.labels[k].partition("[")[0] for k in order], return_inverse=True)[1]
        pairs: list[tuple[int, int]] = []
        while len(pairs) < most and errors.max() >= 0:
            row, column = np.unravel_index(errors.argmax(), errors.shape)
            pairs.append((int(order[[row, column]].min()), int(order[[row, column]].max())))
            errors[row, column] = -1
            for one, other in {(variables[row], variables[column]), (variables[column], variables[row])}:
                errors[np.ix_(variables[: len(errors)] == one, variables == other)] *= _REPEAT
        return pairs

    def slowest(self, most: int) -> Array:
        """Positions of the ``most`` entries whose means over stretches of a chain vary most, slowest first."""
        length = max(1, self.mcmc.shape[1] // _BATCHES)
        shares = np.empty(len(self.labels))
        for block in self._blocks:
            chains = self.mcmc[:, : self.mcmc.shape[1] // length * length, block]
            with np.errstate(all="ignore"):
                shares[block] = chains.reshape(-1, length, chains.shape[-1]).mean(1).var(0) / chains.var((0, 1))
        return self._ranking[np.argsort(-shares[self._ranking], kind="stable")[:most]]

    def as_dataset(self, positions: Array) -> xr.Dataset:
        """These entries' MCMC draws for ArviZ, along an axis ``entry``: a label need not be a valid name."""
        return xr.Dataset({"draws": (("chain", "draw", "entry"), self.mcmc[..., positions])})


def _rank_scores(draws: Array) -> Array:
    """From (draw, entries) to (2, entries, draw): the rank, and its distance from the middle, centred and of norm 1."""
    rank = np.linspace(-1, 1, len(draws), dtype=np.float32)
    order = np.argsort(np.ascontiguousarray(draws.T), axis=1)
    scores = np.empty((2, *order.shape), np.float32)
    for out, values in zip(scores, (rank, np.abs(rank) - np.abs(rank).mean()), strict=True):
        np.put_along_axis(out, order, values / np.linalg.norm(values), axis=1)
    return scores


def _dependence(left: Array, right: Array) -> Array:
    correlations = np.stack([left[0] @ right[0].T, left[0] @ right[1].T, left[1] @ right[0].T])
    return np.arctanh(np.clip(correlations, -0.999, 0.999))
