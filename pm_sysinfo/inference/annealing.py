"""Hamiltonian moves in warped coordinates: on the posterior itself, and on the way between it and a standard normal."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.inference.hamiltonian import State, move
from pm_sysinfo.inference.objective import Target
from pm_sysinfo.inference.proposals import Sample, log_normal
from pm_sysinfo.inference.warps import Chain

_TUNING_POINTS, _MOST_LEAPS, _CACHED_NUMBERS = 100, 8, 2**16
_JUMPS, _MOST_FOR_JUMPS, _STRIDES = 3, 50, 3


class Walker:
    """The target as a density of the ``chain``'s z. ``spent`` counts its evaluations."""

    def __init__(self, target: Target, chain: Chain, rng: np.random.Generator) -> None:
        self.target, self.chain, self.rng = target, chain, rng
        self.spent, self.step = 0, 1.0

    @property
    def leaps(self) -> int:
        """Enough to cross a standard normal."""
        return min(_MOST_LEAPS, int(np.ceil(2 / self.step)))

    def _evaluate(self, z: Array, scored: bool) -> Array:
        """A row for each point: the log density, and then if ``scored`` its gradient."""
        self.spent += len(z)
        found, rows = np.empty((len(z), 1 + scored * z.shape[1])), max(1, _CACHED_NUMBERS // z.shape[1])
        for part in (slice(start, start + rows) for start in range(0, len(z), rows)):
            with np.errstate(all="ignore"):
                stages, log_det = self.chain.forward(z[part])
                reached = np.asarray(np.isfinite(stages[0]).all(1, keepdims=True))
                values, scores = self.target(stages[0] if reached.all() else np.where(reached, stages[0], 0))
                found[part, 0] = np.where(reached[:, 0] & (values + log_det < np.inf), values + log_det, -np.inf)
                if scored:
                    found[part, 1:] = self.chain.pull(stages, scores)
        return found

    def value(self, z: Array) -> Array:
        return self._evaluate(z, False)[:, 0]

    @np.errstate(all="ignore")
    def _state(self, beta: float, z: Array) -> State:
        ratio = self._evaluate(z, True)
        ratio[:, 0] -= log_normal(z)
        ratio[:, 1:] += z
        return _tempered(z, ratio, beta)

    def _tune(self, z: Array, beta: float) -> None:
        """Set the step on copies of a few points, so that those that count move by a fixed rule."""
        state = self._state(beta, z[:: max(1, len(z) // _TUNING_POINTS)])
        for _ in range(5):
            chance = move(partial(self._state, beta), state, self.step, self.leaps, self.rng)[1].mean()
            self.step = min(1.5, self.step * np.exp(2 * (chance - 0.8)))
            if abs(chance - 0.8) < 0.07 or self.step == 1.5:
                break

    def refresh(self, sample: Sample, drivers: Array) -> Sample:
        """The draws after some local moves, some strides along the ``drivers``, and in few dimensions some jumps."""
        z, values, _ = sample.through(self.chain)
        self._tune(z, 1.0)
        (count, size), freedom = z.shape, 3 + z.shape[1] / 2

        def log_student(z: Array) -> Array:
            return -(freedom + size) / 2 * np.log1p(np.einsum("ij,ij->i", z, z) / freedom)

        for _ in range(_JUMPS if size <= _MOST_FOR_JUMPS else 0):  # A t's tails reach where the draws may not have.
            new = self.rng.standard_normal(z.shape) * np.sqrt(freedom / self.rng.chisquare(freedom, (count, 1)))
            z, values = self._metropolis(z, values, new, log_student(z) - log_student(new))
        for _ in range(_STRIDES if len(drivers) else 0):
            new = z.copy()
            new[np.arange(count), self.rng.choice(drivers, count)] += self.rng.normal(0, 2.5, count)
            z, values = self._metropolis(z, values, new, 0.0)
        state = move(partial(self._state, 1.0), self._state(1.0, z), self.step, self.leaps, self.rng)[0]
        points = self.chain.forward(state.points)[0][0]
        return Sample(points, *self.target(points))

    def _metropolis(self, z: Array, values: Array, new: Array, log_odds: Array | float) -> tuple[Array, Array]:
        at_new = self.value(new)
        taken = at_new + log_odds + self.rng.exponential(size=len(z)) > values
        return np.where(taken[:, None], new, z), np.where(taken, at_new, values)

    def work(self, z: Array, betas: Array, report: Callable[[str], None]) -> Array:
        """Σ Δβ ℓ as these points are annealed along normal^(1 − β) target^β, where ℓ = log target − log normal.

        A run with falling ``betas`` sets the step, which its reverse must then share.
        """
        if betas[0] > betas[-1]:
            self._tune(z, 1.0)
        state = self._state(1.0, z)
        total = (betas[1] - betas[0]) * state.extra[:, 0]
        for k, (beta, change) in enumerate(zip(betas[1:-1], np.diff(betas)[1:], strict=True)):
            report(f"annealing, step {k + 1} of {len(betas) - 2}")
            start = _tempered(state.points, state.extra, beta)
            state = move(partial(self._state, beta), start, self.step, self.leaps, self.rng)[0]
            total = total + change * state.extra[:, 0]
        return total


def _tempered(z: Array, ratio: Array, beta: float) -> State:
    """``ratio`` holds ℓ and then its gradient."""
    return State(z, log_normal(z) + beta * ratio[:, 0], beta * ratio[:, 1:] - z, ratio)
