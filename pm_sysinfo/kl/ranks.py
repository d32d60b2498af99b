"""What a study's quantiles and histogram say about each of its sorted values, and so about its mean and sd."""

from typing import NamedTuple

import numpy as np

from pm_sysinfo.core.arrays import Array


class Study(NamedTuple):
    """One study's report. A missing mean or sd is NaN; the arrays hold only what was reported."""

    n: int
    mean: float
    sd: float
    probabilities: Array  # sorted; 0 is the minimum and 1 the maximum
    values: Array
    edges: Array
    counts: Array
    steps: Array  # the widths to which the mean, the sd and the values were rounded, or 0

    @property
    def ranks(self) -> Array:
        """Each value's place among the sorted data, from 0. A fraction interpolates."""
        ranks = (self.n - 1) * self.probabilities
        return np.where(np.abs(ranks - np.round(ranks)) < 1e-9, np.round(ranks), ranks)


class Domain(NamedTuple):
    """The values that a law can take."""

    discrete: bool
    support: tuple[float, float]
    atoms: tuple[float, ...]


class Blocks(NamedTuple):
    """Runs of the sorted data: how many values each has, and their bounds, which are included."""

    sizes: Array
    lower: Array
    upper: Array


def histogram_cuts(study: Study, domain: Domain) -> tuple[Array, Array]:
    """For each edge, the greatest value that lies below it and how many do."""
    if not len(study.counts):
        return np.empty(0), np.empty(0)
    positions = np.append(np.nextafter(study.edges[:-1], -np.inf), study.edges[-1])
    rest, before = study.n - study.counts.sum(), 0.0
    if rest and study.edges[-1] >= domain.support[1]:
        before = rest
    elif rest and study.edges[0] > domain.support[0]:
        raise ValueError(
            f"the counts leave out {rest:g} values, which could be on either side. "
            "Add bins for them, with infinite outer edges"
        )
    return np.floor(positions) if domain.discrete else positions, before + np.append(0, np.cumsum(study.counts))


def blocks_of(study: Study, domain: Domain) -> Blocks:
    ranks, half, (positions, below) = study.ranks, study.steps[2] / 2, histogram_cuts(study, domain)
    firsts, least = np.append(np.ceil(ranks), below), np.append(study.values - half, positions + domain.discrete)
    ends, greatest = np.append(np.floor(ranks) + 1, below), np.append(study.values + half, positions)
    breaks = np.unique(np.concatenate([[0, study.n], firsts, ends]))
    lower = np.where(firsts <= breaks[:-1, None], least, -np.inf).max(axis=1, initial=domain.support[0])
    upper = np.where(ends >= breaks[1:, None], greatest, np.inf).min(axis=1, initial=domain.support[1])
    if domain.discrete:
        lower, upper = np.ceil(lower - 1e-9), np.floor(upper + 1e-9)
    return Blocks(np.diff(breaks), lower, upper)


def mean_range(blocks: Blocks) -> tuple[float, float]:
    return blocks.sizes @ blocks.lower / blocks.sizes.sum(), blocks.sizes @ blocks.upper / blocks.sizes.sum()


def tightest(blocks: Blocks, mean: float, discrete: bool) -> tuple[Array, Array]:
    """The values and counts of the data with this mean that have the least spread: all as near one level as can be."""
    sizes, lower, upper = blocks
    knots = np.concatenate([[mean], lower[np.isfinite(lower)], upper[np.isfinite(upper)]])
    margin = sizes.sum() * np.ptp(knots)
    knots = np.unique(np.append(knots, [knots.min() - margin, knots.max() + margin]))
    level = np.interp(0, (np.clip(knots[:, None], lower, upper) - mean) @ sizes, knots)
    values = np.clip(level, lower, upper)
    if not discrete:
        return values, sizes
    above = sizes * (values - np.floor(values))
    return np.append(np.floor(values), np.floor(values) + 1), np.append(sizes - above, above)


def widest(blocks: Blocks, mean: float) -> tuple[Array, Array] | None:
    """Likewise with the most spread, if there is a most: all start at their lower bounds, and the top rise first."""
    sizes, lower, upper = blocks
    if lower[0] == -np.inf:
        mirrored = None if upper[-1] == np.inf else widest(Blocks(sizes[::-1], -upper[::-1], -lower[::-1]), -mean)
        return None if mirrored is None else (-mirrored[0], mirrored[1])
    spare, runs = sizes @ (mean - lower), []
    for size, low, high in zip(sizes[::-1], lower[::-1], upper[::-1], strict=True):
        full = min(size, spare // (high - low)) if spare > 0 and low < high < np.inf else 0
        spare -= full * (high - low) if full else 0
        part = int(spare > 0 and full < size and low < high)
        runs += [(high, full), (low + spare, part), (low, size - full - part)]
        spare *= 1 - part
    values, counts = np.transpose([run for run in runs if run[1]])
    return values, counts


def squares(sample: tuple[Array, Array] | None, mean: float) -> float:
    return np.inf if sample is None else float(sample[1] @ (sample[0] - mean) ** 2)
