"""What the observed means of a statistic say by themselves: where the data are, and how far out one can lie.

Nothing here depends on the law's parameters, so it is done once, when the model is built.
"""

from copy import copy
from math import log

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.kl.breaks import branches, find_breaks
from pm_sysinfo.kl.divergence import Frame
from pm_sysinfo.kl.hull import EPSILON, Hull, Limit
from pm_sysinfo.kl.lattice import cell_volume
from pm_sysinfo.kl.statistic import Statistic

SLACK, MOST_BREAKS = 4.0, 200
_NOISIEST = 0.01
_WINDOW = (np.arange(128) + 0.5) / 128


class Framer:
    """Makes the frames of one statistic on one support. ``atoms`` are a continuous law's point masses."""

    def __init__(
        self, statistic: Statistic, support: tuple[float, float], discrete: bool, atoms: tuple[float, ...] = ()
    ) -> None:
        self.hull, self.branches, self.atoms = Hull(statistic, support, discrete), branches(statistic, discrete), atoms
        self.hull.add(np.array(atoms, dtype=float))
        for _ in range(2):  # Some show only beside another, as those of abs(x − 100) < 1 do.
            self.hull.add(self._breaks(self.hull))

    def _breaks(self, hull: Hull) -> Array:
        return np.empty((0, 2)) if self.branches is None else find_breaks(self.branches, hull.x, hull.discrete)

    def __call__(self, observed: Array, n: float) -> tuple[Frame, float]:
        """The frame, and the log of the factor that turns a density of the sum of z into one of ``observed``.

        That is a probability in the directions of whole-numbered statistics, and a density in the others.
        """
        if observed.shape != (self.hull.statistic.size,):
            raise ValueError(f"observed must have {self.hull.statistic.size} mean(s), one for each statistic.")
        if not (np.isfinite(observed).all() and 0 < n < np.inf):
            raise ValueError(f"observed must be finite and n positive, but they are {observed} and {n:g}.")
        whole_support = self.hull.about(observed)
        _check_independent(whole_support)
        face = _face(whole_support, self.atoms)
        window = _locate(face)
        face.add(breaks := self._breaks(face))
        hull, limits = _allowed(face, n)

        is_lattice = _is_lattice(hull, window)
        kept, expand = _independent(hull, np.argsort(~is_lattice, kind="stable"))
        if len(kept) < len(observed) and not (hull.discrete or len(breaks) or face.is_within(whole_support).any()):
            raise _on_the_edge(hull)
        if n % 1 == 0 and n < (smooth := np.sum(~is_lattice[kept])):
            raise ValueError(f"The means of {smooth} statistics have no density when n is only {n:g}.")
        rows = np.asarray(np.linalg.qr(hull.whitening @ expand, mode="r"))
        whitening, gauges = np.zeros_like(hull.whitening), np.zeros((2, len(observed)))
        whitening[: len(kept), kept] = rows
        for side, limit in enumerate(limits):
            gauge = limit.gauge if np.isfinite(limit.outside) else _growth(hull, side)
            gauges[side, : len(kept)] = np.linalg.solve(rows.T, gauge @ expand)

        places = breaks.mean(1) if hull.discrete else np.unique(breaks[~np.isin(breaks[:, 1], breaks[:, 0]), 0])
        places = places[(places >= hull.x[0]) & (places <= hull.x[-1])]
        if len(places) > MOST_BREAKS:
            raise ValueError(f"The statistic has over {MOST_BREAKS} jumps or kinks where the data may lie.")
        main = window.mean(), max(np.ptp(window) / np.sqrt(8 * len(observed)), 1e-300)
        frame = Frame(
            np.asarray(float(n)),
            observed,
            whitening,
            _ends(hull, whole_support, limits),
            gauges,
            np.array([SLACK * np.isfinite(limit.outside) for limit in limits]),
            np.array([main, *((place, np.inf) for place in places)]),
            np.asarray(hull.noise),
        )
        cell = _cell(hull, whole_support, kept[is_lattice[kept]])
        return frame, float(np.log(np.abs(np.diag(rows))).sum() + np.sum(~is_lattice[kept]) * np.log(n) + log(cell))


def _independent(hull: Hull, order: Array) -> tuple[Array, Array]:
    """The statistics that those before them in ``order`` do not fix, and the matrix from them to all of them."""
    weights = 1 / np.maximum(1, np.abs(hull.z).max(1, keepdims=True))
    centred, error = weights * (hull.h - hull.observed), weights * hull.rounding(np.arange(len(hull.x)))
    size = np.where(centred.any(0), np.abs(centred).max(0), 1.0)
    centred, error = centred / size, np.linalg.norm(np.minimum(error, size) / size, axis=0)
    kept: list[int] = []
    for column in order:
        fit = np.linalg.lstsq(centred[:, kept], centred[:, column])[0]
        miss = np.linalg.norm(centred[:, column] - centred[:, kept] @ fit)
        if miss > 1e-12 + 8 * (error[column] + np.abs(fit) @ error[kept]):
            kept.append(column)
    expand = np.linalg.lstsq(centred[:, kept], centred)[0].T
    expand[kept] = np.eye(len(kept))
    return np.array(kept, dtype=int), size[:, None] * expand / size[kept]


def _check_independent(hull: Hull) -> None:
    # Centred on a point of its own, the statistic is judged whether or not the observed means agree with it.
    nearest = hull.about(hull.h[np.abs(hull.z).max(1).argmin()])
    nearest.whitening = hull.whitening
    kept, expand = _independent(nearest, np.arange(len(hull.observed)))
    for column in sorted(set(range(len(expand))) - set(kept)):
        parts = np.abs(expand[column]) * hull.whitening[column, column] / np.diag(hull.whitening)[kept]
        others = kept[parts > 1e-9 * parts.max(initial=0)].tolist()
        how = f"a constant plus a linear function of statistic(s) {others}" if others else "constant"
        raise ValueError(f"Statistic {column} is redundant: on the distribution's support it is {how}. Leave it out.")


def _face(whole_support: Hull, atoms: tuple[float, ...]) -> Hull:
    """If a mean is its statistic's least or greatest value, every point has that value."""
    hull = copy(whole_support)
    for column in [*range(len(hull.observed))] * 2:  # A later statistic can make an earlier one extreme.
        offsets = hull.h[:, column] - hull.observed[column]
        if offsets.min() == 0 or offsets.max() == 0:
            hull.keep(offsets == 0)
    if len(hull.x) == 1 and not hull.discrete and hull.x[0] not in atoms:
        raise _on_the_edge(hull)
    return hull


def _locate(hull: Hull) -> Array:
    """Refine and whiten ``hull`` where most of the data must lie, and return the ends of that stretch."""
    settled = np.nan
    for _ in range(60):
        atoms, masses, feasible = hull.represent()
        if not len(atoms):
            raise _impossible(hull)
        places, heaviest = hull.x[atoms], atoms[masses.argmax()]
        miss = np.abs(masses @ (hull.h[atoms] - hull.observed)) > 1e3 * masses @ hull.rounding(atoms)
        window = hull.x[np.clip(heaviest + np.array([-1, 1]), 0, len(hull.x) - 1)]
        if feasible:
            window = _bulk(hull)
        elif not hull.zoom(atoms):
            break
        hull.add(points := window[0] + np.ptp(window) * _WINDOW)
        rows = np.searchsorted(hull.x, np.append(np.round(points) if hull.discrete else points, places))
        hull.whiten(np.minimum(rows, len(hull.x) - 1), np.append(np.full(len(points), len(points) ** -0.5), masses))
        if hull.noise > _NOISIEST:
            break
        if feasible and settled / 2 <= np.ptp(window) <= 2 * settled:
            return window
        settled = np.ptp(window) if feasible else np.nan
    raise _impossible(hull) if miss.any() and not feasible else _on_the_edge(hull)


def _bulk(hull: Hull) -> Array:
    """The points that can carry 1/(2k + 1) of the mass: for mean and variance, those within two sds."""
    ends = hull.support.copy()
    for side in range(2):
        limit = hull.limit(side, 2 * len(hull.observed) + 1, 0.1)
        if limit is not None and np.isfinite(limit.outside):
            ends[side] = limit.outside
    if np.isfinite(ends).all():
        return ends
    # The means give no width on an open side. Centre on where the statistic that grows there meets its mean.
    growth = _growth(hull, int(np.isinf(ends[1])))
    for _ in range(12):
        distance = np.abs((hull.h - hull.observed) @ growth) if growth.any() else np.abs(hull.z).max(1)
        nearest = np.lexsort([np.abs(hull.x), distance])[:1]
        centre = hull.x[nearest[0]]
        if not (growth.any() and distance[nearest[0]] and hull.zoom(nearest)):
            break
    span = np.abs(ends - centre).min() if np.isfinite(ends).any() else abs(centre)
    return np.where(np.isfinite(ends), ends, centre + np.array([-1, 1]) * (span or 1.0))


def _allowed(face: Hull, n: float) -> tuple[Hull, list[Limit]]:
    """The part of the support in which one of n points can lie, and its limits.

    The tilt must have room on every side of the observed means. If the range for n leaves none, as with few
    points or with discounted ones that weigh less than 1/n, that for a larger n is taken.
    """
    least = n if face.discrete else max(n, len(face.observed) + 1)
    for reach in least * np.array([1, 2, 4, 16, 1e3, 1e6]):
        limits = [limit for side in range(2) if (limit := face.limit(side, reach, 1e-4)) is not None]
        hull = copy(face)
        if possible := len(limits) == 2 and limits[0].inside <= limits[1].inside:
            hull.keep((hull.x > limits[0].outside) & (hull.x < limits[1].outside))
        if possible and hull.represent()[2]:
            if not len(empty := hull.empty_points()):
                return hull, limits
        elif n % 1 == 0:
            raise ValueError(f"No {n:g} points have the means {face.observed}, though more points could.")
        else:
            empty = face.x
    raise ValueError(
        f"The means {face.observed} leave no data at x = {empty[len(empty) // 2]:g}, but allow them on both sides, "
        "and a gap cannot be handled. Merge an empty bin with its neighbour, or use psi.Reported."
    )


def _ends(hull: Hull, whole_support: Hull, limits: list[Limit]) -> Array:
    """The allowed range as (a, b], with ±inf where only the support ends it."""
    cut, ends = hull.is_within(whole_support), hull.x[[0, -1]]
    if hull.discrete:
        ends += [-0.5, 0.5]
    else:
        outside = np.array([limits[0].outside, np.nextafter(limits[1].outside, -np.inf)])
        found = np.isfinite([limit.outside for limit in limits])
        ends = np.where(found, outside, [np.nextafter(ends[0], -np.inf), ends[1]])
    return np.where(cut, ends, [-np.inf, np.inf])


def _growth(hull: Hull, side: int) -> Array:
    """The statistic that grows fastest on that side, as coefficients of h − observed; zeros if all are bounded."""
    scales = np.abs(hull.whitening).max(0)
    fastest = np.arange(len(scales)) == np.abs(hull.rays[side] * scales).argmax()
    return fastest * np.sign(hull.rays[side]) * scales


def _is_lattice(hull: Hull, window: Array) -> Array:
    """Which statistics move only by whole numbers."""
    rows = (np.abs(hull.h) < 2**52).all(1) | ((hull.x >= window[0]) & (hull.x <= window[1]))
    steps = hull.h[rows] - hull.h[rows][:1]
    whole = (np.abs(steps - np.round(steps)) <= 4 * EPSILON * np.abs(hull.h[rows])).all(0)
    # Large floats are all whole numbers, so on a continuum the statistic must also be flat almost everywhere.
    return whole & (hull.discrete | (2 * np.count_nonzero(np.diff(hull.h, axis=0), axis=0) < len(hull.x)))


def _cell(hull: Hull, whole_support: Hull, columns: Array) -> int:
    """The volume that each possible value of these statistics' sums has to itself."""
    for values in hull.h[:, columns], whole_support.h[:, columns]:
        exact = values[(np.abs(values) < 2**52).all(1)]
        if volume := cell_volume(np.round(exact - exact[:1])):
            return volume
    return 1


def _impossible(hull: Hull) -> ValueError:
    lowest, highest = hull.h.min(0), hull.h.max(0)
    for column in np.flatnonzero((hull.observed < lowest) | (hull.observed > highest)):
        word, bound = ("below", lowest) if hull.observed[column] < lowest[column] else ("above", highest)
        return ValueError(
            f"The mean of statistic {column} cannot be {hull.observed[column]:g}: from {hull.support[0]:g} to "
            f"{hull.support[1]:g}, where the data must lie, the statistic is never {word} {bound[column]:g}."
        )
    return ValueError(
        f"No data from {hull.support[0]:g} to {hull.support[1]:g} have the means {hull.observed}: they contradict "
        "each other. Each must be the plain mean of its statistic, so that of x**2 is not the variance."
    )


def _on_the_edge(hull: Hull) -> ValueError:
    return ValueError(
        f"The means {hull.observed} have no density: to within rounding, they leave the data no spread. If the data "
        "do vary, centre the statistic, as in (x - 1000)**2."
    )
