"""Charts: PyMC transforms from free coordinates onto a space.

The default charts have spare coordinates, such as a vector's length, and give them a normalised density in
the log Jacobian. They have no seam, so they suit any posterior. A `CentredChart` has the space's true
dimension and is fitted to one posterior.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from scipy.special import gammaincinv, logsumexp

from pm_sysinfo.core.arrays import Array, Tensor, backend
from pm_sysinfo.core.op import apply
from pm_sysinfo.core.space import Space
from pm_sysinfo.manifolds.algebra import diagonal, inner, log_sphere_area, log_stiefel_volume, transform
from pm_sysinfo.manifolds.kernels.matrices import qr
from pm_sysinfo.manifolds.symmetry import Folding

# How far a length may stray, relatively. Measured: at 0.1 and at 0.05 NUTS begins to diverge.
_HOLD = 0.07
_FULL_SCALE_UP_TO = 30
_STRETCHES = (1e-3, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0)


def _hold(size: int) -> float:
    return min(_HOLD, (4 * size) ** -0.5)


def _normal(x: Tensor, sd: float) -> Tensor:
    return -((x / sd) ** 2) / 2 - np.log(sd * np.sqrt(2 * np.pi))


@dataclass(frozen=True, eq=False)
class HeldLength(Transform):
    """z → place(z/‖z‖) for z of this ``size``, on a shell of radius √size with a Gaussian profile.

    ``place`` takes uniform unit vectors to uniform points, and ``lift`` undoes it.
    """

    space: Space
    size: int
    place: Callable[[Tensor], Tensor]
    lift: Callable[[Tensor], Tensor]
    name = "radial"

    def forward(self, value: Any, *_: Any) -> Any:
        return self.lift(value) * self.size**0.5

    def backward(self, value: Any, *_: Any) -> Any:
        return self.place(value / pt.sqrt(inner(value, value)))

    def log_jac_det(self, value: Any, *_: Any) -> Any:
        sd, peak = _hold(self.size) * self.size**0.5, 1 / _hold(self.size)
        radii = np.arange(max(peak - 10, 0.25), peak + 10 + self.size**0.5, 0.25)  # in sds
        shell = logsumexp((self.size - 1) * np.log(radii) - (radii - peak) ** 2 / 2, b=0.25)
        constant = shell + self.size * np.log(sd) + log_sphere_area(self.size)
        return self.space.log_volume - constant - (pt.sqrt((value**2).sum(-1)) / sd - peak) ** 2 / 2


@dataclass(frozen=True, eq=False)
class HeldTriangle(Transform):
    """X = QR → Q for an n-by-p matrix, with R held near √n I. The Jacobian of QR is Π rᵢᵢ^(n−i)."""

    space: Space
    name = "qr"

    def forward(self, value: Any, *_: Any) -> Any:
        return value * self.space.shape[0] ** 0.5

    def backward(self, value: Any, *_: Any) -> Any:
        return self.space.retract(value)

    def log_jac_det(self, value: Any, *_: Any) -> Any:
        (n, p), r = self.space.shape, apply(qr, value)[1]
        logs = pt.log(diagonal(r, p))
        lengths = _normal(logs - np.log(n) / 2, 2 * _hold(n)) - (n - np.arange(p)) * logs
        shears = _normal(r, 2 * _hold(n) * n**0.5) * np.triu(np.ones((p, p)), 1)
        return lengths.sum(-1) + shears.sum((-2, -1)) - log_stiefel_volume(n, p)


@dataclass(frozen=True, eq=False)
class CentredChart(Transform):
    """u → from_local(scale u √h), with h = (eᵗ − 1)/t and t = stretch ‖u‖².

    A posterior that reaches the far side of the space has heavy tails in local coordinates. The stretch pulls
    those in, so that it is nearly a standard normal in u however broad it is. Each point has its own.
    """

    space: Space
    centre: Array
    frame: Array
    scale: Array  # (..., dim, dim) and lower triangular, or (..., dim, 1) for a diagonal
    stretch: Array  # (..., 1)
    folding: Folding | None = None
    name = "centred"

    def _scaled(self, x: Tensor, power: int) -> Tensor:
        if self.scale.shape[-1] == 1:
            return x * self.scale[..., 0] ** power
        return transform(np.linalg.matrix_power(self.scale, power), x)

    def _place(self, u: Tensor) -> tuple[Tensor, Tensor]:
        t = self.stretch * inner(u, u)
        log_h = _log_ratio(t, lambda xp, t: t + xp.log(-xp.expm1(-t) / t), 1 / 2)
        point, log_jacobian = self.space.from_local(self._scaled(u * pt.exp(log_h / 2), 1), self.frame)
        scales = self.scale[..., 0] if self.scale.shape[-1] == 1 else diagonal(self.scale, self.space.dim)
        return point, log_jacobian + ((self.space.dim / 2 - 1) * log_h + t)[..., 0] + np.log(scales).sum(-1)

    def forward(self, value: Any, *_: Any) -> Any:
        if hasattr(getattr(value, "tag", None), "is_any_start"):
            return pt.zeros((*self.stretch.shape[:-1], self.space.dim))
        w = self._scaled(self.space.to_local(value, self.frame), -1)
        log_ratio = _log_ratio(self.stretch * inner(w, w), lambda xp, s: xp.log(xp.log1p(s) / s), -1 / 2)
        return w * backend(w).exp(log_ratio / 2)

    def backward(self, value: Any, *_: Any) -> Any:
        return self._place(value)[0]

    def log_jac_det(self, value: Any, *_: Any) -> Any:
        point, log_jacobian = self._place(value)
        return log_jacobian if self.folding is None else log_jacobian + self.folding.log_weight(point)


def as_any_start(support_point: Any) -> Any:
    """Mark a variable's support point, so that in a centred chart its chains start at the centre instead.

    An initial value would do that too, but PyMC cannot clone a model that has one, as `pm.do` must.
    """
    marked = pt.as_tensor(support_point).astype("float64").copy()
    marked.tag.is_any_start = True
    return marked


def _log_ratio(x: Tensor, formula: Callable[[Any, Tensor], Tensor], slope: float) -> Tensor:
    """A ``formula`` that is 0/0 at zero, where it is ``slope`` x."""
    xp = backend(x)
    return xp.where(x < 1e-6, slope * x, formula(xp, xp.maximum(x, 1e-6)))


def fit_chart(space: Space, draws: Array, folding: Folding | None = None) -> CentredChart:
    """The chart in which ``draws``, along the first axis, are nearest to a standard normal."""
    centre = space.rough_mean(draws)
    frame = space.frame(centre)
    assert frame is not None
    local, dim = np.moveaxis(space.to_local(draws, frame), 0, -2), space.dim
    # Tyler's estimate of the shape, which heavy tails do not disturb.
    white, full = local, dim <= min(_FULL_SCALE_UP_TO, len(draws) / 20)
    for _ in range(8):
        directions = local / np.sqrt(np.maximum(inner(white, white), 1e-300))
        if full:
            shape = np.linalg.cholesky(directions.mT @ directions)
            white = local @ np.linalg.inv(shape).mT
        else:
            shape = np.sqrt((directions**2).sum(-2))[..., None]
            white = local / shape.mT
    squares, median = inner(white, white), 2 * gammaincinv(dim / 2, 0.5)

    stretches = np.array(_STRETCHES) / median**0.5 if dim > 3 else np.array(_STRETCHES)
    if dim > 3:
        stretches = np.concatenate([np.array(_STRETCHES) / dim, stretches])
    variances = np.median(squares, axis=-2, keepdims=True) * stretches / np.expm1(stretches * median)
    s = stretches * squares / variances
    t = np.log1p(s)
    log_h = np.log(np.maximum(s, 1e-300) / np.maximum(t, 1e-300))
    fits = -(t / stretches / 2 + (dim / 2 - 1) * log_h + t + dim / 2 * np.log(variances)).mean(-2, keepdims=True)
    best = fits.argmax(-1, keepdims=True)
    scale = shape * np.sqrt(np.take_along_axis(variances, best, -1))
    return CentredChart(space, centre, frame, scale, stretches[best[..., 0]], folding)
