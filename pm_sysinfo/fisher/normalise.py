"""The integral of a density on the line or the plane, or the finding that it has none."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp

from pm_sysinfo.core.arrays import Array

type LogDensity = Callable[[Array], float]

_LOG_RADII = np.arange(-28, 36, 0.5)
_NEGLIGIBLE, _DECAYED = 20.0, 8.0  # in nats below the heaviest ring
_MOST_POINTS = 2**18


class Layout(NamedTuple):
    """Where the mass is: about ``centre + axes @ v``, with log |v| in ``span``."""

    centre: Array
    axes: Array
    span: tuple[float, float]


def _rings(density: LogDensity, centre: Array, axes: Array, log_radii: Array, angles: Array) -> Array:
    """The log mass for each unit of log radius and of angle: (angles, radii). NaN is no mass."""
    rays = np.column_stack([np.cos(angles), np.sin(angles)])[:, : len(centre)] @ axes.T
    values = np.reshape([density(centre + r * ray) for ray in rays for r in np.exp(log_radii)], (len(rays), -1))
    return np.where(np.isnan(values), -np.inf, values) + len(centre) * log_radii


def _decays(rings: Array, peak: float) -> bool:
    """Whether each ray has faded by its last finite value. Beyond that, floats may just have overflowed."""
    return peak < np.inf and all(
        ray[np.isfinite(ray)][-1:].sum() < peak - _DECAYED for ray in rings if ray.max() > -np.inf
    )


def lay_out(density: LogDensity, start: Array, correlation: Callable[[Array], Array]) -> Layout | None:
    """None if the density does not fade along an axis. ``correlation`` suggests its precision's shape at a point."""
    size = len(start)
    options = {"maxfev": 100 * size, "initial_simplex": start + np.eye(size + 1, size), "fatol": 0.01, "xatol": np.inf}
    with np.errstate(invalid="ignore"):
        centre = minimize(
            lambda u: -np.nan_to_num(density(u), nan=-np.inf), start, method="Nelder-Mead", options=options
        ).x
    rings = _rings(density, centre, np.eye(size), _LOG_RADII, np.arange(2 * size) * np.pi / size)
    if not all(_decays(ray[None], ray.max()) for ray in rings) or not np.isfinite(rings.max()):
        return None
    both = np.logaddexp(rings[:size], rings[size:])
    scales = _LOG_RADII[both.argmax(axis=1)]
    heavy = [_LOG_RADII[ray > ray.max() - _NEGLIGIBLE] - scale for ray, scale in zip(both, scales, strict=True)]
    axes = np.exp(scales)[:, None] * np.linalg.cholesky(np.linalg.inv(correlation(centre)))
    return Layout(centre, axes, (min(x[0] for x in heavy) - 1, max(x[-1] for x in heavy) + size))


def integrate(density: LogDensity, layout: Layout, report: Callable[[str], None]) -> float | None:
    """The log integral by the trapezoid rule in log radius and angle, or None if that does not settle.

    It is good to 1e-7 on the line and 1e-4 on the plane.
    """
    (centre, axes, span), plane = layout, len(layout.centre) == 2
    radii, angles = np.arange(span[0], span[1] + 0.5, 0.5), np.arange(0, 2 * np.pi, np.pi / (8 if plane else 1))
    rings, tolerance = _rings(density, centre, axes, radii, angles), 1e-4 if plane else 1e-7
    while rings.size <= _MOST_POINTS and _decays(rings, rings.max()):
        report(f"{rings.size:,} points")
        total = logsumexp(rings)
        by_radius = abs(logsumexp(rings[:, ::2]) + np.log(2) - total)
        by_angle = abs(logsumexp(rings[::2]) + np.log(2) - total) if plane else 0.0
        if max(by_radius, by_angle) < tolerance:
            cell = (radii[1] - radii[0]) * (angles[1] if plane else 1) * abs(np.linalg.det(axes))
            return float(total + np.log(cell))
        # Rings with next to no mass need no more points.
        heavy = np.flatnonzero(rings.max(axis=0) > rings.max() - _NEGLIGIBLE + 4 * plane)
        keep = slice(max(heavy[0] - 1, 0), heavy[-1] + 2)
        radii, rings = radii[keep], rings[:, keep]
        if by_angle > by_radius:
            between = angles + angles[1] / 2
            rings = np.insert(rings, np.arange(len(angles)) + 1, _rings(density, centre, axes, radii, between), axis=0)
            angles = np.sort(np.append(angles, between))
        else:
            between = (radii[1:] + radii[:-1]) / 2
            rings = np.insert(rings, np.arange(1, len(radii)), _rings(density, centre, axes, between, angles), axis=1)
            radii = np.sort(np.append(radii, between))
    return None
