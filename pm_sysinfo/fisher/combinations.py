"""The rank of an information matrix whatever the units, and its seen and blind directions in few terms."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import qr
from scipy.special import logsumexp

from pm_sysinfo.core.arrays import Array

type Sums = Sequence[Array]  # rows (N, P), their log weights (N,), and a matrix (P, P) to add to their products

# Singular values that count as 0. Saturated weights magnify rounding, so the weighted rows need more room.
_WEIGHTED, _PLAIN, _ADDED, _SAME = 1e-7, 1e-10, 1e-12, 1e-4
WEAK = 30.0  # Belsley, Kuh and Welsch's threshold for collinearity


class Root:
    """A square root of the matrix, with columns of length one, whose lengths were exp(``log_scales``).

    ``nudged`` has the sums a few roundings away from the point. What differs there is noise, and counts as 0.
    """

    def __init__(self, sums: Sums, nudged: Sequence[Sums], weighted: bool) -> None:
        rows, logs, added = sums
        diagonal = np.diag(added).clip(0)
        logs = logs if weighted else np.where(logs > -np.inf, 0.0, logs)
        kept = logs > -np.inf
        rows, logs = rows[kept], logs[kept, None]

        def log_lengths(rows: Array) -> Array:
            return logsumexp(2 * (logs + np.log(abs(rows))), axis=0) / 2 if rows.any() else np.full(len(added), -np.inf)

        scales = np.logaddexp(2 * log_lengths(rows), np.log(diagonal)) / 2
        noise = np.max([log_lengths(other[kept] - rows) for other, _, _ in nudged], axis=0)
        drift = np.log(np.max([abs(np.diag(more) - diagonal) for _, _, more in nudged], axis=0)) / 2
        alive = np.maximum(noise, drift) < scales - 2
        self.log_scales = scales = np.where(alive, scales, 0.0)
        scaled = np.sign(rows) * np.exp(logs + np.log(abs(rows)) - scales)
        own = np.sqrt(np.where(diagonal > 0, diagonal, 1))
        values, vectors = np.linalg.eigh(added / own / own[:, None] * np.outer(alive, alive))
        roots = (vectors * np.sqrt(np.where(values > _ADDED, values, 0))).T * np.exp(np.log(diagonal) / 2 - scales)
        self.matrix: Any = np.linalg.qr(np.where(alive, np.vstack([scaled, roots]), 0.0), mode="r")
        _, self.values, self._vectors = np.linalg.svd(self.matrix)
        self.floor = max(
            _WEIGHTED if weighted else _PLAIN, min(10 * np.exp(noise - scales)[alive].max(initial=0), 1e-3)
        )
        self.rank = int((self.values > self.floor).sum())

    @cached_property
    def free(self) -> Array:
        """As many coordinates as there are blind directions, such that holding them identifies the rest."""
        null = self._vectors[self.rank :]
        # Among equals, the last.
        return np.sort(qr(null * np.linspace(1, 1 + 1e-6, null.shape[1]), pivoting=True, mode="r")[1][: len(null)])

    def echelon(self, free: Array) -> Array:
        """C (P, len(free)), such that the data see dxₚ + Σ C[p, f] dx_free[f] for each other p. Free rows are −I."""
        null = self._vectors[self.rank :]
        scaled = -np.linalg.lstsq(null[:, free], null)[0].T
        error = 1e-13 / self.values[self.rank - 1] if self.rank else 0
        scaled[abs(scaled) < min(max(error, 1e-9), 1e-4)] = 0
        return np.where(scaled != 0, scaled * np.exp(self.log_scales[free] - self.log_scales[:, None]), 0.0)

    def weak(self, free: Array) -> list[tuple[float, Array]]:
        """With ``free`` held, the directions whose standard error collinearity inflates, and by how much."""
        others, found = np.setdiff1d(np.arange(len(self.values)), free), []
        _, values, vectors = np.linalg.svd(self.matrix[:, others])
        for value, vector in zip(values[::-1], vectors[::-1], strict=True):
            if value < 1 / WEAK:
                direction = np.zeros(len(self.values))
                direction[others] = np.where(abs(vector) > 0.03 * abs(vector).max(), vector, 0)
                found.append((1 / value, direction * np.exp(self.log_scales.min() - self.log_scales)))
        return found


class Sight:
    """What the data see at a point. ``root`` is the one that shows more, as weights can hide a direction."""

    @np.errstate(all="ignore")
    def __init__(self, sums: Sums, nudged: Sequence[Sums]) -> None:
        self.weighted = self.root = Root(sums, nudged, True)
        if self.root.rank < len(self.root.values) and (plain := Root(sums, nudged, False)).rank >= self.root.rank:
            self.root = plain
        self.rank = self.root.rank


def as_sum(coefficients: Array, labels: Sequence[str]) -> str:
    """Such as 'a − 2·b', from the terms that are not 0, scaled so that the first has the coefficient 1."""
    used = np.flatnonzero(coefficients)
    terms = [
        (c, f"{abs(c):.4g}·", labels[k]) for k, c in zip(used, coefficients[used] / coefficients[used[0]], strict=True)
    ]
    return "".join(f" {'+' if c > 0 else '−'} {size * (size != '1·')}{label}" for c, size, label in terms)[3:]


def _as_product(powers: Array, labels: Sequence[str]) -> str:
    text, used = "", np.flatnonzero(powers)
    for k in used:
        power = f"^{abs(powers[k] / powers[used[0]]):.4g}"
        text += f"{'·' if powers[k] * powers[used[0]] > 0 else '/'}{labels[k]}{power * (power != '^1')}"
    return text[1:]


@np.errstate(all="ignore")
def constant_combination(gradients: Array, points: Array, pivot: int, labels: Sequence[str]) -> str | None:
    """A sum of coordinates and their logs whose gradient is parallel to ``gradients`` (n, P) at all ``points``.

    The ``pivot`` entry of each gradient is 1. A sum of logs alone is written as a product. None if none fits.
    """
    used = gradients.any(axis=0)
    if used.sum() == 1:
        return labels[pivot]
    for factor in (1.0, points[:, [pivot]]) if len(points) > 1 else ():
        plain, logged = gradients / factor, gradients * points / factor
        # An entry that is 0 at a later point is lost to rounding there, or has a factor that happens to be 0.
        unknown = (gradients == 0) | (points == 0) | (factor == 0)
        steady, in_logs = (((abs(x / x[0] - 1) < _SAME) | unknown).all(0) & (x[0] != 0) for x in (plain, logged))
        if (steady | in_logs)[used].all():
            if not steady[used].any():
                return _as_product(np.where(used, logged[0], 0), labels)
            names = [label if flat else f"log({label})" for label, flat in zip(labels, steady, strict=True)]
            return as_sum(np.where(steady, plain[0], logged[0]), names)
    return None
