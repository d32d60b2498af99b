"""Laplace's approximation: the Gaussian with a log density's mode, and its curvature there.

Newton's method runs in the current approximation's own units, so the Hessian that it takes by differences
of the gradient is the identity once it has arrived, whatever the model's scales.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.inference.gaussian import Gaussian
from pm_sysinfo.inference.objective import Target

_MOST_STEPS, _DIFFERENCE, _FLAT = 60, 1e-3, 1e-9
_INSTEAD = "Use family='fullrank', or reparameterise the model."


def laplace(target: Target, start: Gaussian, name_of: Callable[[Any], str]) -> Gaussian:
    """Raises `ValueError` if there is no such Gaussian. ``name_of`` gives a coordinate's variable, for that error."""
    point, root = start.mean, start.dense().scale
    units = np.linalg.norm(root, axis=1)
    with np.errstate(all="ignore"):
        for _ in range(_MOST_STEPS):
            (value,), (gradient,) = target(point[None])
            if not np.isfinite(curvature := _curvature(target, point, root, _DIFFERENCE)).all():
                break
            eigenvalues, vectors = np.linalg.eigh(curvature)
            root = root @ vectors
            sizes = np.maximum(np.abs(eigenvalues), _FLAT)
            stationary = ((gradient @ root) ** 2 / sizes).sum() < 1e-9
            if stationary and eigenvalues[0] < _FLAT:
                name = name_of(np.abs(root[:, 0] / units).argmax())
                raise ValueError(
                    f"There is no Laplace fit: the Hessian is not negative definite where the gradient vanishes. "
                    f"Along {name!r} the log density is flat or curves up, so it may be unidentified or have no "
                    f"finite mode. {_INSTEAD}"
                )
            root = root / np.sqrt(sizes)
            if stationary and np.abs(eigenvalues - 1).max() < 0.01:
                return _if_smooth(target, point, root, name_of)
            # Of Newton's step and its halves, the best. One that rounding hides is taken whole.
            trials = point + 0.5 ** np.arange(1 if stationary else 30)[:, None] * (root @ (gradient @ root))
            if (values := target(trials)[0]).max() >= value - 1e-12 * abs(value):
                point = trials[values.argmax()]
    name = name_of(np.abs(point - start.mean).argmax())
    raise ValueError(
        f"There is no Laplace fit: the search found no finite mode with a Hessian, and moved furthest in {name!r}. "
        f"Centred hierarchies, separated data and priors with a kink do this. {_INSTEAD}"
    )


def _curvature(target: Target, point: Array, root: Array, step: float) -> Array:
    """−root' Hessian root, by central differences. NaN if the density ends within a step."""
    values, scores = target(point + step * np.concatenate([root.T, -root.T]))
    ahead, behind = np.split(np.where(np.isfinite(values)[:, None], scores, np.nan), 2)
    one_way = (behind - ahead) @ root / (2 * step)
    return (one_way + one_way.T) / 2


def _if_smooth(target: Target, point: Array, root: Array, name_of: Callable[[Any], str]) -> Gaussian:
    """At a kink, or a top flatter than a parabola, differences give whatever curvature their step implies."""
    error = np.abs(np.diag(_curvature(target, point, root, 10 * _DIFFERENCE)) - 1)
    if not error.max() < 0.1:
        name = name_of((np.abs(root[:, error.argmax()]) / np.linalg.norm(root, axis=1)).argmax())
        raise ValueError(
            f"There is no Laplace fit: the mode has no definite Hessian, as {name!r} has a kink or a flat top there. "
            + _INSTEAD
        )
    triangle = np.linalg.qr(root.T).R
    return Gaussian(point, triangle.T * np.sign(np.diag(triangle)))
