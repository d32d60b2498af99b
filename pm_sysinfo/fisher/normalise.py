"""The integral of a density on the line or the plane, along rays from its peak, or the finding that it has none."""

import warnings
from collections.abc import Callable

import numpy as np
from scipy.integrate import quad
from scipy.optimize import minimize
from scipy.special import logsumexp

from pm_sysinfo.core.arrays import Array

type LogDensity = Callable[[Array], float]

_LOG_RADII = np.arange(-28.0, 36)
_NEGLIGIBLE, _DECAYED, _FARTHEST = 18.0, 8.0, 36.0  # in nats below a ray's peak; and a log radius


class DivergentError(Exception):
    pass


class UnfinishedError(Exception):
    pass


def _check_decay(ray: Callable[[float], float], places: Array, logs: Array) -> None:
    """A ray must have faded by its last finite value. Beyond that, floats may just have overflowed."""
    if not len(finite := np.flatnonzero(logs > -np.inf)):
        return
    last, place, step, enough = logs[finite[-1]], places[finite[-1]], places[1] - places[0], logs.max() - _DECAYED
    for _ in range(0 if last < enough else 6):
        step /= 2
        if (value := ray(place + step)) > -np.inf:
            last, place = value, place + step
    if not last < enough:
        raise DivergentError


def _ray(density: LogDensity, centre: Array, direction: Array) -> Callable[[float], float]:
    """The log mass for each unit of log radius. NaN is no mass."""
    return lambda log_radius: (
        np.fmax(density(centre + np.exp(log_radius) * direction), -np.inf) + len(centre) * log_radius
    )


def find_axes(density: LogDensity, start: Array, correlation: Callable[[Array], Array]) -> tuple[Array, Array]:
    """The peak, and axes of about the density's width. ``correlation`` suggests its precision's shape at a point."""
    size, scales = len(start), []
    options = {"maxfev": 100 * size, "initial_simplex": start + np.eye(size + 1, size), "fatol": 0.01, "xatol": np.inf}
    centre = minimize(lambda u: -np.fmax(density(u), -1e300), start, method="Nelder-Mead", options=options).x
    for axis in np.eye(size):
        rays = [_ray(density, centre, sign * axis) for sign in (1, -1)]
        logs = np.array([list(map(ray, _LOG_RADII.tolist())) for ray in rays])
        for ray, values in zip(rays, logs, strict=True):
            _check_decay(ray, _LOG_RADII, values)
        scales.append(np.exp(_LOG_RADII[logs.max(axis=0).argmax()] - 1))
    return centre, np.array(scales)[:, None] * np.linalg.cholesky(np.linalg.inv(correlation(centre)))


def _along(ray: Callable[[float], float], first: float, tolerance: float) -> float:
    """The log integral of a ray, by the trapezoid rule from ``first`` in s, where the log radius is s − e⁻ˢ."""

    def at(s: float) -> float:
        return ray(s - np.exp(-s)) + np.log1p(np.exp(-s))

    values, step = [at(first)], 0.5
    while (s := first + step * len(values)) < _FARTHEST and (s < 2 or values[-1] > max(values) - _NEGLIGIBLE):
        values.append(at(s))
    logs = np.array(values)
    _check_decay(at, first + step * np.arange(len(logs)), logs)
    while (peak := logs.max()) > -np.inf:
        weights = np.exp(logs - peak)
        # Halving the step about squares the error, unless the density has a corner or an edge.
        if abs(2 * weights[::2].sum() / weights.sum() - 1) < (tolerance**0.6 if step > 1e-2 else 1e-3):
            return peak + np.log(weights.sum() * step)
        logs = np.insert(logs, np.arange(1, len(logs)), [at(first + step * (k + 0.5)) for k in range(len(logs) - 1)])
        step /= 2
    return -np.inf


def integrate(density: LogDensity, centre: Array, axes: Array, budget: int, report: Callable[[str], None]) -> float:
    """The log integral, to about 1e-8 on the line and 1e-4 on the plane, from at most ``budget`` values."""
    count, size = 0, len(centre)

    def counted(point: Array) -> float:
        nonlocal count
        if (count := count + 1) > budget:
            raise UnfinishedError
        return density(point)

    def ray(direction: Array) -> float:
        report(f"{count:,} points")
        own = _along(_ray(counted, centre, direction), *((-3.0, 1e-10) if size == 1 else (-2.0, 1e-5)))
        return own + np.log(abs(np.linalg.det(axes)))

    if size == 1:
        return float(logsumexp([ray(axes[0]), ray(-axes[0])]))
    # A logistic regression's prior has a thin ridge for each value of its regressor, so the angles must adapt.
    level = density(centre) + np.log(abs(np.linalg.det(axes)))
    with warnings.catch_warnings(action="ignore"):
        total, error = quad(
            lambda angle: np.exp(ray(axes @ [np.cos(angle), np.sin(angle)]) - level),
            *(0.1 + np.array([0, 2 * np.pi])),
            points=0.1 + np.arange(1, 4) * np.pi / 2,
            epsabs=0,
            epsrel=1e-5,
            limit=budget // 500,
        )
    if not error < 1e-3 * total:
        raise UnfinishedError
    return float(level + np.log(total))
