from dataclasses import dataclass
from typing import Any

import numpy as np
from pymc.distributions.distribution import _support_point
from pymc.distributions.transforms import circular
from pytensor.tensor.random.basic import VonMisesRV

from pm_sysinfo.core.arrays import Array, Tensor, backend
from pm_sysinfo.core.space import Space, space_drawn_by
from pm_sysinfo.manifolds.charts import as_any_start


@dataclass(frozen=True)
class Circle(Space):
    """Angles in radians from −π to π, as `pm.VonMises` draws them."""

    shape = ()
    dim = 1
    curvature = 0.0
    what = "finite angles in radians"
    log_volume = float(np.log(2 * np.pi))

    def retract(self, x: Tensor) -> Tensor:
        xp = backend(x)
        return xp.arctan2(xp.sin(x), xp.cos(x))

    def defect(self, x: Array) -> Array:
        return np.zeros(x.shape)

    def uniform(self, rng: np.random.Generator, batch: tuple[int, ...]) -> Array:
        return rng.uniform(-np.pi, np.pi, batch)

    def log(self, base: Array, x: Array) -> Array:
        return self.retract(x - base)[..., None]

    def exp(self, base: Array, tangent: Array) -> Array:
        return self.retract(base + tangent[..., 0])

    def rough_mean(self, points: Array) -> Array:
        return np.angle(np.exp(1j * points).mean(0))

    def tangents(self, x: Tensor) -> Tensor:
        return backend(x).ones_like(x)[..., None]

    def chart(self) -> Any:
        return circular

    def frame(self, centre: Array) -> Array:
        return np.asarray(centre)

    def from_local(self, v: Tensor, frame: Array) -> tuple[Tensor, Tensor]:
        xp, v = backend(v), v[..., 0]
        return self.retract(frame + 2 * xp.arctan(v)), np.log(2) - xp.log1p(v**2)

    def to_local(self, x: Tensor, frame: Array) -> Tensor:
        return backend(x).tan((x - frame) / 2)[..., None]


@space_drawn_by.register(VonMisesRV)
def _circle(op: VonMisesRV, variable: Any) -> Space:
    return Circle()


_pymcs_support_point = _support_point.dispatch(VonMisesRV)


@_support_point.register(VonMisesRV)
def _start(op: VonMisesRV, *arguments: Any) -> Any:
    return as_any_start(_pymcs_support_point(op, *arguments))
