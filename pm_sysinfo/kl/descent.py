"""The minimum of a smooth function of parameters in any units, and the directions that it pins down."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pm_sysinfo.core.arrays import Array

# From a point to the value, in nats, and its gradient. The value is inf where there is none.
type Function = Callable[[Array], tuple[float, Array]]

_MOST_STEPS, _DIFFERENCE, _FLAT = 200, 1e-3, 1e-5
_STRIDE = 2.0  # on a log or logit scale


class Minimum(NamedTuple):
    """``axes`` has a row for each direction with curvature, scaled so that the function rises by ½ along it."""

    point: Array
    value: float
    axes: Array
    converged: bool


def minimise(function: Function, point: Array, bounded: Array) -> Minimum:
    """Newton's method with differences of the gradient, in units that it takes from the curvature.

    The ``bounded`` entries are logs or logits. They take short steps, or they could land where all is flat.
    """
    (value, gradient), units, start = function(point), np.ones(len(point)), point
    for _ in range(_MOST_STEPS):
        hessian, units = _curvature(function, point, units)
        curvatures, directions = np.linalg.eigh(hessian)
        axes = directions.T * units / np.sqrt(np.maximum(np.abs(curvatures), _FLAT))[:, None]
        step = -(axes @ gradient) @ axes
        promise = -gradient @ step
        longest = _STRIDE / np.abs(step[bounded]).max(initial=_STRIDE / 8)
        length = _search(function, point, step, value, promise, longest) if promise > 1e-10 else 0.0
        if length:
            point = point + length * step
        elif (better := _off_plateau(function, point, value, start, bounded)) is not None:
            point, units = better, np.where(bounded, 1.0, units)
        elif (
            moved := (back := _back_from_bounds(function, point, value, start, bounded & (units > 0))) != point
        ).any():
            point, units = back, np.where(moved, 0.0, units)  # Their curvature is only rounding, so hold them still.
        else:
            # Rounding or a kink can stop the search a little short, which is no failure.
            return Minimum(point, value, axes[np.abs(curvatures) > _FLAT], bool(promise < 1e-2))
        value, gradient = function(point)
    return Minimum(point, value, np.empty((0, len(point))), False)


def _off_plateau(function: Function, point: Array, value: float, start: Array, bounded: Array) -> Array | None:
    """A better point, with a bounded entry brought back towards its start. Near a bound, no gradient shows one."""
    for i in np.flatnonzero(bounded):
        for distance in np.arange(0, min(abs(point[i] - start[i]) - 4, 50), 2):
            trial = np.where(np.arange(len(point)) == i, start[i] + np.sign(point[i] - start[i]) * distance, point)
            if function(trial)[0] < value - 1e-6:
                return trial
    return None


def _back_from_bounds(function: Function, point: Array, value: float, start: Array, candidates: Array) -> Array:
    """Undo the steps towards a bound that gained next to nothing. So far out, log densities lose their digits."""
    for i in np.flatnonzero(candidates):
        step = _STRIDE * np.sign(start[i] - point[i]) * (np.arange(len(point)) == i)
        while abs(point[i] - start[i]) > 4 and function(point + step)[0] < value + 1e-3:
            point = point + step
    return point


def _curvature(function: Function, point: Array, units: Array) -> tuple[Array, Array]:
    """The Hessian in new units, which make its diagonal one unless they would have to grow too fast."""
    rows, units = np.zeros((len(point), len(point))), units.copy()
    for i, axis in enumerate(np.eye(len(point))):
        for _ in range(20 if units[i] else 0):
            step = _DIFFERENCE * units[i]
            (above, ahead), (below, behind) = function(point + step * axis), function(point - step * axis)
            if not np.isfinite(above + below):
                units[i] /= 100
                continue
            rows[i], old = (ahead - behind) / (2 * step), units[i]
            units[i] /= np.clip(old * np.sqrt(np.abs(rows[i, i])), 0.1, 100)
            if units[i] > old / 30:
                break
    return (rows + rows.T) / 2 * np.outer(units, units), units


def _search(function: Function, point: Array, step: Array, value: float, promise: float, longest: float) -> float:
    """A multiple of ``step`` that gains a fair part of what it promises, or 0."""
    for length in min(1.0, longest) * 0.5 ** np.arange(60):
        if (reached := function(point + length * step)[0]) < value - 0.1 * length * promise:
            # Newton's steps creep down an exponential slope, such as that of a log scale.
            while 1 <= length <= longest / 2 and (further := function(point + 2 * length * step)[0]) < reached - 1:
                length, reached = 2 * length, further
            return float(length)
    return 0.0
