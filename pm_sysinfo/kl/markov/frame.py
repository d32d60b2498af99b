"""From the observed statistics to the `Frame` and the `Shortcut` that the kernel takes."""

from itertools import product

import numpy as np
from scipy import linalg

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.kl.markov.grid import LINEAR, LOG, LOGIT, WHOLE
from pm_sysinfo.kl.markov.likelihood import Frame, Shortcut
from pm_sysinfo.kl.markov.reduction import IMPOSSIBLE, check_independent, reduce, reduce_finite, stationary_target
from pm_sysinfo.kl.markov.reference import at_windows, fit_reference, into_support, normals, to_values
from pm_sysinfo.kl.statistic import Statistic

_FEW_VALUES = 12
_WIDE = 2.0  # Tests of the statistic reach this much further than the data do.
_PROBES = 64


def make_frame(statistic: Statistic, axis: Array, n: float, observed: Array) -> Frame:
    (kind, lower, upper), size = axis, len(statistic.inputs)
    if kind == WHOLE and upper - lower < _FEW_VALUES:
        values = np.arange(lower, upper + 1)
        h = at_windows(statistic, np.array(list(product(values, repeat=size))))
        reduction, allowed = reduce_finite(h, len(values), n, observed)
        everything = _ellipsoid(values.mean(), len(values) * np.eye(size))
        return Frame(n, *reduction, everything, np.zeros((2, size, size + 1)), allowed)

    with np.errstate(all="ignore"):
        centre, root = fit_reference(statistic, axis, observed)
        fences = _fences(statistic, axis, n, centre + normals(512, size) @ root.T)
    if kind == WHOLE:  # Rare counts have a small sd, but still move in steps of one.
        root = np.linalg.cholesky(root @ root.T + np.eye(size) / 4)
    elif root[-1, -1] < max(5e-3 * root[0, 0], 1e-6 * (1 if kind in (LOG, LOGIT) else abs(centre))):
        raise ValueError(f"{IMPOSSIBLE}, or they leave it next to no noise. Check its variance and correlations.")

    # Windows both ways in time, so that x and its lags count alike, with the reference's weights.
    points = normals(2048, size)
    y = centre + _WIDE * points @ root.T
    h = at_windows(statistic, into_support(axis, np.vstack([y, y[:, ::-1]])))
    weights = np.tile(np.exp((1 - _WIDE**2) * (points**2).sum(1) / 2), 2)
    check_independent(h)
    cycles = at_windows(statistic, into_support(axis, _cycles(centre, root[0, 0], size, 1024))).mean(1)
    level = cycles.mean(0)
    target = stationary_target(h, weights, cycles - level, level, n, observed)
    return Frame(n, *reduce(h, cycles - level, target), _ellipsoid(centre, root), fences, np.zeros(0))


def make_shortcut(statistic: Statistic, axis: Array, frame: Frame, value: float) -> Shortcut:
    """``value`` is the likelihood of the frame's reference."""
    (offset, *slopes), k = frame.ellipsoid[-1], statistic.size
    sd = 1 / frame.ellipsoid[0, 1]
    y = _cycles(-sd * frame.ellipsoid[0, 0], sd, len(slopes), _PROBES)
    x, span = into_support(axis, y), np.zeros((k + 1, _PROBES))
    points = np.moveaxis(x, -1, 0)[::-1]
    if axis[0] not in (LINEAR, LOG):
        return Shortcut(np.nan, points, span[0], span, span[0])
    y = y if axis[0] == LOG else x
    density = np.log(slopes[-1] / np.sqrt(2 * np.pi)) - (offset + y @ slopes) ** 2 / 2 - y[..., -1] * (axis[0] == LOG)
    z = (at_windows(statistic, x).mean(1) - frame.target) @ frame.whitening[frame.whitening.any(1)].T
    basis, triangle = np.linalg.qr(np.column_stack([z, np.ones(_PROBES)]))
    span[: len(triangle)] = basis.T
    usable = np.linalg.cond(triangle) < 1e4  # The paths can miss where a statistic varies.
    return Shortcut(value if usable else np.nan, points, density.mean(1), span, basis[:, -1] / triangle[-1, -1])


def _ellipsoid(centre: float | Array, root: Array) -> Array:
    inverse = linalg.solve_triangular(root, np.eye(len(root)), lower=True)
    return np.column_stack([-inverse @ np.broadcast_to(centre, len(root)), inverse])


def _cycles(centre: float, sd: float, size: int, count: int) -> Array:
    """Windows of y, (count, length, size), around closed paths: long enough that only edge terms cancel."""
    length = 2 * size - 1
    paths = centre + _WIDE * sd * normals(count, length)
    return paths[:, (np.arange(length)[:, None] + np.arange(size)) % length]


def _fences(statistic: Statistic, axis: Array, n: float, y: Array) -> Array:
    """The range, as an ellipsoid of radius 1 in x or else y, if the statistics give that coordinate's variance.

    With heavy tails the tilt diverges, and the range decides the answer. It ends where one excursion alone would
    move a second moment by a few standard errors: about where the largest of n values lies if the fourth moment
    is barely finite. Light tails never reach it. A persistent level counts as fewer than n values.
    """
    size, x = y.shape[1], to_values(axis, y)
    fences, h = np.zeros((2, size, size + 1)), at_windows(statistic, x)
    for fence, values in zip(fences, (x, y), strict=True):
        centred = values - values.mean(0)
        edge_terms = (np.diff(term) for term in (centred, centred**2, centred[:, 1:] * centred[:, :-1]))
        known = np.column_stack([np.ones(len(h)), h[:, np.isfinite(h).all(0)], *edge_terms])
        known, square = known / (np.abs(known).max(0) + 1e-300), centred[:, 0] ** 2
        if (square - known @ np.linalg.lstsq(known, square, rcond=1e-14)[0]).std() < 0.01 * square.std():
            covariance = np.cov(values.T) + np.eye(size) * (axis[0] == WHOLE) / 4
            if np.linalg.cond(covariance) < 1e12:
                fence[:] = _ellipsoid(values.mean(0), np.linalg.cholesky(covariance))
                ratio = fence[0, 1] / fence[-1, -1]
                counts = np.append(n * ratio**2 / (2 - ratio**2), np.full(size - 1, n))
                fence /= np.sqrt(30 + 10 * np.sqrt(counts))[:, None]
                break
    return fences
