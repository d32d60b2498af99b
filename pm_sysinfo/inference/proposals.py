"""Choose the warps, and the mixture of normals behind them, that best stand in for a posterior."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import scipy.linalg

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.inference.funnels import Funnel
from pm_sysinfo.inference.gaussian import Gaussian, match_moments, match_scores, match_variances
from pm_sysinfo.inference.objective import Target
from pm_sysinfo.inference.warps import Affine, Chain, Tails, Warp

# Below this variance of log p − log q, a better proposal would cost more to fit than it saves.
_CLOSE = 0.05
# Above this one, a dense Hessian of up to so many entries is worth its cost.
_WORTH_DENSE, _MOST_DENSE = 30, 5000
_CHEAP_DENSE = 100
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
        return np.log(self.shares)[:, None] + [part.log_density(z) for part in self.parts]

    def log_density(self, z: Array) -> Array:
        return np.logaddexp.reduce(self._log_terms(z)) if self.parts else log_normal(z)

    def draw(self, count: int, size: int, rng: np.random.Generator) -> Array:
        z = rng.standard_normal((count, size))
        which = rng.choice(len(self.parts), count, p=self.shares) if self.parts else None
        for k, part in enumerate(self.parts):
            z[which == k] = part.place(z[which == k])
        return z

    @classmethod
    def fit(cls, z: Array, rng: np.random.Generator) -> "Mixture":
        """By EM, for standardised draws. Each part is drawn a little towards the standard normal."""
        size = z.shape[1]
        count = int(np.clip(len(z) // (4 * size**2 + 100), 2, _COMPONENTS))
        distances = [((z - z[rng.integers(len(z))]) ** 2).sum(1)]
        while len(distances) < count:  # Each centre is likely far from the others, so that each mode gets one.
            nearest = np.min(distances, axis=0)
            distances.append(((z - z[rng.choice(len(z), p=nearest / nearest.sum())]) ** 2).sum(1))
        weights = np.eye(count)[np.argmin(distances, axis=0)].T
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


@np.errstate(all="ignore")
def choose_proposal(train: Sample, held_out: Sample, hubs: Array, target: Target, rng: np.random.Generator) -> Proposal:
    """Of the chains fitted to ``train``, the one under which log p − log q varies least on ``held_out``."""
    best, (count, size) = Proposal(Chain(()), Mixture(), np.inf), train.points.shape
    enough = count > 1.2 * size + 1

    def consider(warps: tuple[Warp, ...], endings: Iterable[Affine]) -> Proposal:
        (*_, warped), log_det = Chain(warps).inverse(held_out.points)
        found = [best] if best.chain.warps else []
        for last in endings:
            z, more = last.inverse(warped)
            found.append(
                Proposal(Chain((*warps, last)), Mixture(), _spread(held_out.values + log_det + more - log_normal(z)))
            )
        return min(found, key=lambda proposal: np.nan_to_num(proposal.spread, nan=np.inf))

    for warps, warped in _bends(train, hubs):
        if (best := consider(warps, _whitenings(warped, enough and size <= _CHEAP_DENSE))).spread < _CLOSE:
            return best
    # A large dense fit is slow, so it is made once, and only if the diagonal ones are poor.
    if enough and size > _CHEAP_DENSE and best.spread > size / _CHEAP_DENSE:
        with suppress(np.linalg.LinAlgError):
            points, _, scores = train.through(Chain(warps := best.chain.warps[:-1]))
            best = consider(warps, [_affine(match_scores(points, scores))])
    if size <= _MOST_MIXED and count >= _LEAST_FOR_WARPS:
        warped, mixture = held_out.through(best.chain), Mixture.fit(best.chain.inverse(train.points)[0][-1], rng)
        if _spread(warped.values - mixture.log_density(warped.points)) < 0.8 * best.spread:
            return best._replace(base=mixture)
    if count < 2 * size <= 2 * _MOST_DENSE and best.spread > _WORTH_DENSE:
        with suppress(np.linalg.LinAlgError, ValueError):
            best = consider(best.chain.warps, [_match_curvature(target, best.chain, train.through(best.chain))])
    return best


def _spread(ratios: Array) -> float:
    """Their variance, with the outermost pulled in: the bridge gives those little weight too."""
    return float(np.var(np.clip(ratios, *np.quantile(ratios, [0.01, 0.99]))))


def _bends(train: Sample, hubs: Array) -> Iterator[tuple[tuple[Warp, ...], Sample]]:
    """Warps from the simplest on, and the draws through them: none, tails, a funnel, and both."""
    yield (), train
    if len(train.points) < _LEAST_FOR_WARPS:
        return
    yield from _with_tails((), train)
    if train.points.shape[1] > 1:
        with suppress(np.linalg.LinAlgError):
            standard = Affine(train.points.mean(0), train.points.std(0))
            scaled = train.through(Chain((standard,)))
            funnel = Funnel.fit(scaled.points, scaled.scores, scaled.values, hubs)
            yield (standard, funnel), (warped := scaled.through(Chain((funnel,))))
            yield from _with_tails((standard, funnel), warped)


def _with_tails(warps: tuple[Warp, ...], sample: Sample) -> Iterator[tuple[tuple[Warp, ...], Sample]]:
    if (tails := Tails.fit(sample.points)) is not None:
        yield (*warps, tails), sample.through(Chain((tails,)))


def _whitenings(sample: Sample, dense: bool) -> Iterator[Affine]:
    points, _, scores = sample
    yield _match_diagonal(points, scores)
    yield _affine(match_variances(points))
    if dense:
        with suppress(np.linalg.LinAlgError):
            yield _affine(match_moments(points))
            yield _affine(match_scores(points, scores))


def _match_curvature(target: Target, chain: Chain, sample: Sample) -> Affine:
    """From the Hessian at the draws' centre, for correlations that there are too few draws to see."""
    centre, steps = sample.points.mean(0), 1 / sample.scores.std(0)
    stages, _ = chain.forward(centre + np.vstack([np.diag(steps), -np.diag(steps)]))
    ahead, behind = np.split(chain.pull(stages, target(stages[0])[1]), 2)
    precision = (behind - ahead) / (4 * steps[:, None])
    # The inverse of the precision's root in reverse order is the covariance's lower root.
    root = scipy.linalg.cholesky((precision + precision.T)[::-1, ::-1])[::-1, ::-1]
    scale = np.ascontiguousarray(scipy.linalg.lapack.dtrtri(root, lower=True)[0])
    return Affine(centre + scale @ (sample.scores.mean(0) @ scale), scale)


def _affine(gaussian: Gaussian) -> Affine:
    return Affine(gaussian.mean, gaussian.scale)


def _match_diagonal(points: Array, scores: Array) -> Affine:
    """Exact for independent normals, from however few draws."""
    variance = points.std(0) / scores.std(0)
    return Affine(points.mean(0) + variance * scores.mean(0), np.sqrt(variance))
