"""`Funnel`: a warp that lets a few entries, such as a hierarchy's, set the location and scale of all later ones."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.inference.warps import SIGNIFICANT

_MOST_HEADS, _MOST_DRIVERS, _MOST_CANDIDATES, _MOST_TERMS, _ROUNDS = 24, 12, 500, 10, 3
# A driver acts through itself and through soft hinges here, so its effect curves, and is straight in the tails.
_KNOTS, _SHARPNESS = np.array([-2.2, -1.0, 0.0, 1.0]), 2.0


class Funnel(NamedTuple):
    """x = f @ location + exp(f @ log_scale) z, for standardised x, with features f of the ``heads`` before each entry.

    The first ``drivers`` heads have curved features, and only they set scales.
    """

    heads: Array
    drivers: int
    location: Array  # (features, entries)
    log_scale: Array

    @classmethod
    def fit(cls, x: Array, scores: Array, values: Array, hubs: Array) -> "Funnel":
        """``hubs`` are the entries that others are likeliest to follow, in the order in which to condition on them."""
        drivers = _find_drivers(x, scores, values)
        heads = np.array([*dict.fromkeys([*drivers, *hubs[:_MOST_HEADS]])][:_MOST_HEADS], dtype=int)
        warp = cls(heads, len(drivers), np.empty(0), np.empty(0))
        features, owners = warp._features(x), warp._owners
        place = np.full(x.shape[1], len(heads))
        place[heads] = np.arange(len(heads))
        earlier = owners < place[:, None]
        products = (features[:, :, None] * features[:, None, :]).reshape(len(x), -1)

        def regress(y: Array, weights: Array, allowed: Array) -> Array:
            gram = (weights.T @ products).reshape(-1, len(owners), len(owners))
            weighted = weights * y
            return _stepwise(gram, weighted.T @ features, (weighted * y).sum(0), allowed, len(x))

        equal, sets_scale = np.ones((len(x), 1)), earlier & (owners < len(drivers))
        # The score's size shows an entry's scale without its location being known.
        log_scale = regress(-np.log(scores**2 + 1e-12) / 2, equal, sets_scale)
        location = np.zeros_like(log_scale)
        for _ in range(_ROUNDS):
            scale = np.exp(features @ log_scale)
            if not location.any():
                location = regress(x, scale**-2, earlier)
            z = (x - features @ location) / scale
            spread = np.sqrt((z**2).mean(0))
            log_scale[0], scale, z = log_scale[0] + np.log(spread), scale * spread, z / spread
            # Given the heads, the score g in z has E g = 0 and E zg = −1. For a normal these cancel all the noise.
            g = scale * scores
            control = 1 / np.maximum((g**2).mean(0), 1)
            location = regress(x + control * scale * g, scale**-2, earlier)
            change = np.clip((z**2 + control * (z * g + 1) - 1) / 2, -1, 4)
            log_scale = regress(np.log(scale) + change, equal, sets_scale)
        # A head that nothing follows would only cost time.
        needed = np.isin(np.arange(len(heads)), [*range(len(drivers)), *owners[location.any(1)]])
        rows = np.append(needed, True)[owners]
        return cls(heads[needed], len(drivers), location[rows], log_scale[rows])

    @property
    def _owners(self) -> Array:
        """The head that each feature is of, and −1 for the constant."""
        return np.concatenate([[-1], np.arange(len(self.heads)), np.repeat(np.arange(self.drivers), len(_KNOTS))])

    def _features(self, x: Array) -> Array:
        hinges = _hinges(x[:, self.heads[: self.drivers], None]).reshape(len(x), -1)
        return np.hstack([np.ones((len(x), 1)), x[:, self.heads], hinges])

    def forward(self, z: Array) -> tuple[Array, Array]:
        owners = self._owners
        features = np.zeros((len(z), len(owners)), order="F")
        features[:, 0] = 1
        for k, head in enumerate(self.heads):
            value = features @ self.location[:, head] + np.exp(features @ self.log_scale[:, head]) * z[:, head]
            features[:, owners == k] = np.c_[value, _hinges(value[:, None])] if k < self.drivers else value[:, None]
        log_scale = features @ self.log_scale
        return features @ self.location + np.exp(log_scale) * z, log_scale.sum(1)

    def inverse(self, x: Array) -> tuple[Array, Array]:
        features = self._features(x)
        log_scale = features @ self.log_scale
        return (x - features @ self.location) * np.exp(-log_scale), log_scale.sum(1)

    def pull(self, z: Array, x: Array, score: Array) -> Array:
        owners, scale = self._owners, np.exp(self._features(x) @ self.log_scale)
        pulled = score * scale
        # The cotangent of the features. Each head's own share grows as those after it are settled.
        bar = np.asfortranarray(score @ self.location.T + (pulled * z + 1) @ self.log_scale.T)
        for k, head in list(enumerate(self.heads))[::-1]:
            more = bar[:, 1 + k].copy()
            if k < self.drivers:
                more += (bar[:, owners == k][:, 1:] * expit(_SHARPNESS * (x[:, head, None] - _KNOTS))).sum(1)
            pulled[:, head] += (through := more * scale[:, head])
            for weights, size in ((self.location, more), (self.log_scale, through * z[:, head])):
                used = np.flatnonzero(weights[:, head])
                bar[:, used] += size[:, None] * weights[used, head]
        return pulled


def _hinges(x: Array) -> Array:
    past = _SHARPNESS * (x - _KNOTS)
    return (np.maximum(past, 0) + np.log1p(np.exp(-np.abs(past)))) / _SHARPNESS


def _unit(x: Array) -> Array:
    x = x - x.mean(0)
    return x / np.maximum(np.sqrt((x**2).sum(0)), 1e-300)


def _find_drivers(x: Array, scores: Array, values: Array) -> list[int]:
    """The entries that most change the size of others' scores, or bend their means, strongest first."""
    candidates = np.argsort(-np.abs(_unit(x).T @ _unit(values)))[:_MOST_CANDIDATES]
    own, sizes = _unit(x[:, candidates]), _unit(np.log(scores**2 + 0.01 * np.median(scores[::9] ** 2, axis=0) + 1e-300))
    squares = _unit(own**2 - own * (own**3).sum(0))
    scaling, bending, overlap = own.T @ sizes, squares.T @ _unit(x), own.T @ own
    free = candidates[:, None] != np.arange(x.shape[1])
    drivers: list[int] = []
    while len(drivers) < _MOST_DRIVERS:
        gains = (np.maximum(len(x) * np.maximum(scaling**2, bending**2 / 2) - 2 * SIGNIFICANT, 0) * free).sum(1)
        if not gains[best := gains.argmax()] > 0:
            break
        drivers.append(candidates[best])
        scaling = scaling - np.outer(overlap[best], scaling[best])
        free[best] = free[:, candidates[best]] = False
    return drivers


def _stepwise(gram: Array, moments: Array, squares: Array, allowed: Array, count: int) -> Array:
    """For each entry, least squares on the constant and on the ``allowed`` features that prove significant in turn.

    ``gram`` is (entries or 1, features, features) and ``moments`` (entries, features). Returns (features, entries).
    """
    entries, width = moments.shape
    gram, each = np.broadcast_to(gram, (entries, width, width)), np.arange(entries)
    left, unexplained, chosen = np.einsum("eii->ei", gram).copy(), moments.copy(), np.zeros(moments.shape, bool)
    floor, basis = 1e-9 * left, np.zeros((entries, 0, width))
    for term in range(min(_MOST_TERMS, width)):
        usable = allowed & ~chosen & (left > floor)
        gains = np.where(usable, unexplained**2 / np.where(usable, left, 1), 0)
        best = gains.argmax(1) if term else np.zeros(entries, int)
        gain = gains[each, best]
        if not (taken := (term == 0) | (gain * count > SIGNIFICANT * np.maximum(squares - gain, 1e-12 * count))).any():
            break
        # One step of Cholesky's method, pivoting on the feature taken.
        inverse_root = taken / np.sqrt(np.where(taken, left[each, best], 1))
        row = (gram[each, best] - np.einsum("et,etf->ef", basis[each, :, best], basis)) * inverse_root[:, None]
        unexplained = unexplained - row * (unexplained[each, best] * inverse_root)[:, None]
        left, squares, basis = left - row**2, squares - gain * taken, np.concatenate([basis, row[:, None]], 1)
        chosen[each, best] |= taken
    system = np.where(chosen[:, :, None] & chosen[:, None, :], gram, np.eye(width))
    return np.linalg.solve(system, (moments * chosen)[..., None])[..., 0].T.copy()
