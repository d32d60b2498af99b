"""Choose the warps, and the mixture of normals behind them, that best stand in for a posterior."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.inference.funnels import Funnel
from pm_sysinfo.inference.gaussian import Gaussian, match_moments, match_scores, match_variances
from pm_sysinfo.inference.warps import Affine, Chain, Tails, Warp

# Below this variance of log p − log q, a better proposal would cost more to fit than it saves.
_CLOSE = 0.05
_LEAST_FOR_WARPS, _MOST_MIXED, _COMPONENTS, _EM_ROUNDS = 200, 30, 6, 15


class Sample(NamedTuple):
    """Points, a row each, with the log density and its gradient at each."""

    points: Array
    values: Array
    scores: Array

    def through(self, chain: Chain) -> "Sample":
        """The same draws and the same law in the warped coordinates."""
        stages, log_det = chain.inverse(self.points)
        return Sample(stages[-1], self.values + log_det, chain.pull(stages, self.scores))


def log_normal(z: Array) -> Array:
    return -(np.einsum("ij,ij->i", z, z) + z.shape[1] * np.log(2 * np.pi)) / 2


class Mixture(NamedTuple):
    """Of normals. With no parts it is the standard normal."""

    shares: Array = np.ones(0)
    parts: tuple[Affine, ...] = ()

    def _log_terms(self, z: Array) -> Array:
        inverses = (part.inverse(z) for part in self.parts)
        return np.log(self.shares)[:, None] + [log_normal(white) - log_det for white, log_det in inverses]

    def log_density(self, z: Array) -> Array:
        return np.logaddexp.reduce(self._log_terms(z)) if self.parts else log_normal(z)

    def draw(self, count: int, size: int, rng: np.random.Generator) -> Array:
        z = rng.standard_normal((count, size))
        which = rng.choice(len(self.parts), count, p=self.shares) if self.parts else None
        for k, part in enumerate(self.parts):
            z[which == k] = part.forward(z[which == k])[0]
        return z

    @classmethod
    def fit(cls, z: Array, rng: np.random.Generator) -> "Mixture":
        """By EM, for standardised draws. Each part is drawn a little towards the standard normal."""
        size = z.shape[1]
        count = int(np.clip(len(z) // (4 * size**2 + 100), 2, _COMPONENTS))
        centres = z[rng.choice(len(z), count, replace=False)]
        weights = np.eye(count)[((centres**2).sum(1) - 2 * z @ centres.T).argmin(1)].T
        for _ in range(_EM_ROUNDS):
            totals, parts = weights.sum(1) + 1, []
            for weight, total in zip(weights, totals, strict=True):
                centred = z - (mean := weight @ z / total)
                cov = ((weight * centred.T) @ centred + size * np.eye(size)) / (total + size)
                parts.append(Affine(mean, np.linalg.cholesky(cov)))
            mixture = cls(totals / totals.sum(), tuple(parts))
            terms = mixture._log_terms(z)
            weights = np.exp(terms - terms.max(0))
            weights /= weights.sum(0)
        return mixture


class Proposal(NamedTuple):
    chain: Chain
    base: Mixture
    spread: float  # the variance of log p − log q on held-out draws, for a standard normal base

    @property
    def drivers(self) -> Array:
        """The entries that set the scales of others."""
        funnels = (warp.heads[: warp.drivers] for warp in self.chain.warps if isinstance(warp, Funnel))
        return next(funnels, np.empty(0, int))


def choose_proposal(train: Sample, held_out: Sample, hubs: Array, rng: np.random.Generator) -> Proposal:
    """Of the chains fitted to ``train``, the one under which log p − log q varies least on ``held_out``."""
    best = Proposal(Chain(()), Mixture(), np.inf)
    with np.errstate(all="ignore"):
        for chain in _chains(train, hubs):
            stages, log_det = chain.inverse(held_out.points)
            spread = _spread(held_out.values + log_det - log_normal(stages[-1]))
            best = Proposal(chain, Mixture(), spread) if spread < best.spread or not best.chain.warps else best
            if best.spread < _CLOSE and isinstance(last := chain.warps[-1], Affine) and last.scale.ndim == 2:
                return best
        if train.points.shape[1] > _MOST_MIXED or len(train.points) < _LEAST_FOR_WARPS:
            return best
        warped, mixture = held_out.through(best.chain), Mixture.fit(best.chain.inverse(train.points)[0][-1], rng)
        return (
            best._replace(base=mixture)
            if _spread(warped.values - mixture.log_density(warped.points)) < 0.8 * best.spread
            else best
        )


def _spread(ratios: Array) -> float:
    """Their variance, with the outermost pulled in: the bridge gives those little weight too."""
    return float(np.var(np.clip(ratios, *np.quantile(ratios, [0.01, 0.99]))))


def _chains(train: Sample, hubs: Array) -> Iterator[Chain]:
    """From the simplest on: straight, with tails, and with funnels too."""
    yield from _whitened((), train)
    if len(train.points) < _LEAST_FOR_WARPS:
        return
    yield from _with_tails((), train)
    if train.points.shape[1] > 1:
        with suppress(np.linalg.LinAlgError):
            standard = Affine(train.points.mean(0), train.points.std(0))
            x, values, scores = train.through(Chain((standard,)))
            warps = standard, Funnel.fit(x, scores, values, hubs)
            yield from _whitened(warps, warped := train.through(Chain(warps)))
            yield from _with_tails(warps, warped)


def _with_tails(warps: tuple[Warp, ...], sample: Sample) -> Iterator[Chain]:
    if (tails := Tails.fit(sample.points)) is not None:
        yield from _whitened((*warps, tails), sample.through(Chain((tails,))))


def _whitened(warps: tuple[Warp, ...], sample: Sample) -> Iterator[Chain]:
    points, _, scores = sample
    kinds: list[Callable[[], Affine]] = [
        lambda: _affine(match_variances(points)),
        lambda: _match_diagonal(points, scores),
    ]
    if len(points) > 1.2 * points.shape[1] + 1:
        kinds += [lambda: _affine(match_scores(points, scores)), lambda: _affine(match_moments(points))]
    for kind in kinds:
        with suppress(np.linalg.LinAlgError):
            yield Chain((*warps, kind()))


def _affine(gaussian: Gaussian) -> Affine:
    return Affine(gaussian.mean, gaussian.scale)


def _match_diagonal(points: Array, scores: Array) -> Affine:
    """Exact for independent normals, from however few draws."""
    variance = points.std(0) / scores.std(0)
    return Affine(points.mean(0) + variance * scores.mean(0), np.sqrt(variance))
