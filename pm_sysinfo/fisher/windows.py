"""Where along a line a density has its features, whatever the units. It need not have a finite integral."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar

from pm_sysinfo.core.arrays import Array

type LogDensity = Callable[[float], float]

_RADII, _DROP, _FLAT = np.geomspace(1e-15, 1e15, 91), 4.0, 1e-6


def window(log_density: LogDensity, lower: float, upper: float, start: float) -> tuple[float, float, float]:
    """The left end, a central point and the right end. If the density has no scale, ``start`` gives one."""
    if np.isfinite([lower, upper]).all():
        return lower, start, upper
    if np.isinf([lower, upper]).all():
        return _on_line(log_density, start)
    edge, side = (lower, 1) if np.isfinite(lower) else (upper, -1)
    centre, reach = _on_ray(lambda r: log_density(edge + side * r), abs(start - edge), 1e-8 * abs(edge))
    left, right = sorted([edge, edge + side * reach])
    return left, edge + side * centre, right


def _scan(log_density: LogDensity, points: Array) -> tuple[Array, Array]:
    values = np.array([log_density(x) for x in points])
    return points[np.isfinite(values)], values[np.isfinite(values)]


def _on_ray(log_density: LogDensity, start: float, least: float) -> tuple[float, float]:
    radii, values = _scan(log_density, _RADII[least < _RADII])
    if len(radii) < 3:
        return start, 5 * start
    masses = values + np.log(radii)
    if masses.max() > max(masses[0], masses[-1]) + _DROP:
        peak = radii[masses.argmax()]
        radii, values = _scan(log_density, peak * np.geomspace(1e-2, 30, 60))
        shares = np.cumsum(radii * np.exp(values - values.max()))
        median, most = np.interp([0.5, 0.8], shares / shares[-1], radii)
        return median, max(most, 3 * median)
    # A power law has no scale. Otherwise it is where the power changes.
    powers = np.diff(values) / np.diff(np.log(radii))
    bends = radii[1:][abs(powers - powers[0]) > 0.2]
    return (bends[0], 10 * bends[0]) if len(bends) else (start, 5 * start)


def _on_line(log_density: LogDensity, start: float) -> tuple[float, float, float]:
    points, values = _scan(log_density, start + np.r_[-_RADII[::-1], 0, _RADII])
    if len(points) < 3 or np.ptp(values) < _FLAT:
        return start - 3 * max(abs(start), 1), start, start + 3 * max(abs(start), 1)
    centre, best = start, values.argmax()
    if peaked := values[best] > max(values[0], values[-1]) + _FLAT:
        centre = points[best] if not log_density(start) > values[best] - _FLAT else start
        # Neighbours that only rounding tells from the best would not bracket the peak.
        left, right = (points[(values < values[best] - _FLAT) & (side * (points - centre) > 0)] for side in (-1, 1))
        span = right[0] - left[-1]
        found = minimize_scalar(lambda t: -log_density(left[-1] + t * span), bounds=(0, 1), options={"xatol": 1e-9})
        centre = left[-1] + found.x * span if -found.fun > values[best] + _FLAT else centre
    height = log_density(centre)

    def along(side: int, less: float) -> LogDensity:
        return lambda radius: log_density(centre + side * radius) - less

    # At a pole or a zero, the density is a power of the distance from it.
    if not np.isfinite(height) or (peaked and abs(along(1, height)(1e-14 * max(abs(centre), 1))) > 0.1):
        reach = max(_on_ray(along(side, 0), 1, 1e-8 * abs(centre))[1] for side in (-1, 1))
        return centre - reach, centre + reach / 5, centre + reach
    left, right = (_reach(along(side, height)) for side in (-1, 1))
    return centre - (left or right or 1), centre, centre + (right or left or 1)


def _reach(change: LogDensity) -> float:
    """How far it is until the log density has done most of its changing, or has changed by `_DROP`. 0 if it is flat."""
    radii = _RADII
    changes = np.nan_to_num(np.abs([change(r) for r in radii]), nan=np.inf, posinf=np.inf)
    if (enough := min(_DROP, 0.98 * changes.max())) < _FLAT:
        return 0.0
    radii = radii[np.argmax(changes >= enough)] * np.linspace(0.4, 1, 13)
    return next((r for r in radii if not abs(change(r)) < enough), radii[-1])
