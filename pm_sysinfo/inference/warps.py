"""Invertible maps that bring a posterior closer to a standard normal. Each is fitted to draws and their scores.

A warp gives x from z with `forward`, and z from x with `inverse`, each with log |dx/dz|. `pull` takes the score of a
density in x to the score of the same law in z. Points are rows.
"""

from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import ndtri

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.inference.gaussian import Gaussian

# A feature is fitted only if its squared z-score, as if the draws were independent, is above this.
SIGNIFICANT = 16.0


class Warp(Protocol):
    def forward(self, z: Array) -> tuple[Array, Array | float]: ...
    def inverse(self, x: Array) -> tuple[Array, Array | float]: ...
    def pull(self, z: Array, x: Array, score: Array) -> Array: ...


class Affine(Gaussian):
    """The map from a standard normal to this one."""

    @property
    def _log_det(self) -> float:
        return float(np.log(self.scale if self.is_diagonal else np.diag(self.scale)).sum())

    def forward(self, z: Array) -> tuple[Array, float]:
        return self.place(z), self._log_det

    def inverse(self, x: Array) -> tuple[Array, float]:
        return self.standardise(x), self._log_det

    def pull(self, z: Array, x: Array, score: Array) -> Array:
        return score * self.scale if self.is_diagonal else score @ self.scale


def _bend(t: Array, right: Array, left: Array) -> tuple[Array, Array, Array]:
    """(e^(right t) − e^(−left t)) / (right + left), and its first two derivatives."""
    up, down = np.exp(right * t) / (right + left), np.exp(-left * t) / (right + left)
    return up - down, right * up + left * down, right**2 * up - left**2 * down


_LEVELS = np.array([0.01, 0.04, 0.25, 0.5, 0.75, 0.96, 0.99])
_POWERS = np.stack(np.meshgrid(*[2.0 ** np.arange(-1.25, 2.8, 0.0625)] * 2), -1).reshape(-1, 2)


def _tail_lengths(quantiles: Array) -> Array:
    """From the quantiles at `_LEVELS`, how far each tail reaches, as the log of a multiple of the middle half."""
    reach = np.log(np.abs(quantiles[[0, 1, 5, 6]] - quantiles[3]) / (quantiles[4] - quantiles[2]))
    return np.stack([reach[:2].mean(0), reach[2:].mean(0)], -1)


class Tails(NamedTuple):
    """Skews and stretches some ``entries``: x grows as z to the power ``right`` or ``left`` on each side."""

    entries: Array
    centre: Array
    scale: Array
    right: Array
    left: Array

    @classmethod
    def fit(cls, x: Array) -> "Tails | None":
        """By matching quantiles, where they are plainly not a normal's."""
        quantiles, normal = np.quantile(x, _LEVELS, axis=0), ndtri(_LEVELS)[:, None]
        with np.errstate(all="ignore"):
            lengths = _tail_lengths(quantiles)
        # For normal draws the skew and the sum below each have a variance of about 5 / n.
        left, right = (lengths - _tail_lengths(normal)).T
        excess = np.maximum((right - left) ** 2, (right + left) ** 2) * len(x) / 5
        if not len(entries := np.flatnonzero(np.isfinite(excess) & (excess > SIGNIFICANT))):
            return None
        shapes = _bend(np.arcsinh(normal), *_POWERS.T)[0]
        table = _tail_lengths(shapes)
        best = ((table**2).sum(1) - 2 * lengths[entries] @ table.T).argmin(1)
        scale = (quantiles[4] - quantiles[2])[entries] / (shapes[4] - shapes[2])[best]
        return cls(entries, quantiles[3, entries], scale, *_POWERS[best].T)

    def forward(self, z: Array) -> tuple[Array, Array]:
        x, own = z.copy(), z[:, self.entries]
        value, slope, _ = _bend(np.arcsinh(own), self.right, self.left)
        x[:, self.entries] = self.centre + self.scale * value
        return x, np.log(self.scale * slope / np.sqrt(1 + own**2)).sum(1)

    def inverse(self, x: Array) -> tuple[Array, Array]:
        z, goal = x.copy(), np.arcsinh((x[:, self.entries] - self.centre) / self.scale)
        t = goal / np.where(goal > 0, self.right, self.left)
        for _ in range(100):  # Newton's method on asinh of the map, which is nearly straight.
            value, slope, _ = _bend(t, self.right, self.left)
            t = t - (step := np.clip((np.arcsinh(value) - goal) * np.sqrt(1 + value**2) / slope, -1, 1))
            if not np.abs(step).max() > 1e-9:
                break
        z[:, self.entries] = np.sinh(t)
        return z, self.forward(z)[1]

    def pull(self, z: Array, x: Array, score: Array) -> Array:
        pulled, own = score.copy(), z[:, self.entries]
        _, slope, curve = _bend(np.arcsinh(own), self.right, self.left)
        root = np.sqrt(1 + own**2)
        pulled[:, self.entries] = (score[:, self.entries] * self.scale * slope + curve / slope - own / root) / root
        return pulled


class Chain(NamedTuple):
    """Warps one after another. The first is next to x."""

    warps: tuple[Warp, ...]

    def forward(self, z: Array) -> tuple[list[Array], Array | float]:
        """The points at every stage, from x to z, and log |dx/dz|."""
        stages, total = [z], 0.0
        for warp in self.warps[::-1]:
            x, log_det = warp.forward(stages[0])
            stages, total = [x, *stages], total + log_det  # type: ignore[assignment]
        return stages, total

    def inverse(self, x: Array) -> tuple[list[Array], Array | float]:
        stages, total = [x], 0.0
        for warp in self.warps:
            z, log_det = warp.inverse(stages[-1])
            stages, total = [*stages, z], total + log_det  # type: ignore[assignment]
        return stages, total

    def pull(self, stages: list[Array], score: Array) -> Array:
        for warp, x, z in zip(self.warps, stages, stages[1:], strict=False):
            score = warp.pull(z, x, score)
        return score
