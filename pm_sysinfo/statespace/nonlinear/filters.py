"""`Filter`: a model's functions with a method, applied to arrays or variables."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pm_sysinfo.core.arrays import Array, Tensor, is_symbolic
from pm_sysinfo.core.op import apply
from pm_sysinfo.statespace.nonlinear import densities, gaussian
from pm_sysinfo.statespace.nonlinear.functions import Functions
from pm_sysinfo.statespace.nonlinear.machine import Code
from pm_sysinfo.statespace.nonlinear.simulate import particle_filter, simulate

METHODS = ("extended", "unscented", "grid")
CORE_AXES = (1, 2, 2, 2, 1, 2)


class Arrays(NamedTuple):
    """The numbers of a model. Any leading axes are batch axes."""

    theta: Tensor  # (q,): what the functions closed over
    inputs: Tensor  # (steps or 1, k)
    observation_cov: Tensor
    process_cov: Tensor
    initial_mean: Tensor
    initial_cov: Tensor


@dataclass(frozen=True, eq=False)
class Filter:
    """Its methods take `Arrays`, and data ``y`` of shape (..., steps, series)."""

    functions: Functions
    code: Code
    method: str
    tolerance: float

    def _inputs(self, arrays: Any, y: Tensor) -> tuple[Tensor, ...]:
        setting = self.tolerance if self.method == "grid" else float(self.method == "unscented")
        return self.code.address(is_symbolic(*arrays, y)), *arrays, y, setting

    def log_likelihood(self, arrays: Any, y: Tensor) -> Tensor:
        return apply((densities if self.method == "grid" else gaussian).log_likelihood, *self._inputs(arrays, y))[0]

    def densities(self, arrays: Any, y: Array) -> list[densities.Density]:
        """The grid filter's predicted and filtered densities at each step, for one series and one set of numbers."""
        if self.method != "grid":
            raise ValueError(f"Only the grid filter has densities, and this one is {self.method}.")
        return densities.densities(*self._inputs(arrays, y))

    def moments(self, arrays: Any, y: Array) -> tuple[Array, ...]:
        """At each step log p(y[t] | earlier y), then the filtered mean and covariance; see `gaussian.moments`."""
        results = (densities if self.method == "grid" else gaussian).moments(*self._inputs(arrays, y))
        self._check(results[0])
        return results

    def _check(self, log_likelihood: Array) -> None:
        if self.method == "grid" and np.isnan(log_likelihood).any():
            raise ValueError(densities.UNSOLVED)
        if not np.isfinite(log_likelihood).all():
            raise ValueError(
                f"The {self.method} filter gives these data no density: a covariance is singular or invalid, a "
                "function is not finite, or an observation is impossible."
            )

    def draw_states(self, rng: np.random.Generator, arrays: Any, y: Array) -> Array:
        """A joint draw of the states given all of y, by sampling backwards. It is NaN after the last observation."""
        if self.method == "grid":
            uniforms = rng.random((*_batch(arrays, y), y.shape[-2]))
            value, path = densities.draw_path(*self._inputs(arrays, y), uniforms)
            self._check(value)
            return path
        terms, *moments = gaussian.moments(*self._inputs(arrays, y))
        wanted = np.flip(np.logical_or.accumulate(np.flip(~np.isnan(y).all(-1), -1), -1), -1)
        self._check(np.where(wanted, terms, 0.0))
        return gaussian.draw_path(*moments, wanted, rng.normal(size=moments[0].shape))[0]

    def simulate(self, rng: np.random.Generator, arrays: Any, known: Array, observe: bool) -> tuple[Array, Array]:
        """States and observations from the true model. The states ``known`` (..., steps, m) are kept where not NaN.

        Unless asked to ``observe``, it does not draw from a ``.dist()``.
        """
        shapes = np.empty((known.shape[-2], self.functions.series))
        seeds = rng.integers(2**32, size=_batch(arrays, known))
        states, y = simulate(*self._inputs(arrays, shapes)[:-1], seeds, self.functions.is_gaussian, known)
        if observe and not self.functions.is_gaussian:
            y = self.functions.draw(rng, states, arrays[1], arrays[0][..., None, :])
        return states, y

    def particle_estimates(self, rng: np.random.Generator, arrays: Any, y: Array, particles: int, runs: int) -> Array:
        """(..., runs): logs of independent, unbiased estimates of the true p(y)."""
        seeds = rng.integers(2**32, size=(runs, *_batch(arrays, y)))
        return np.moveaxis(particle_filter(*self._inputs(arrays, y)[:-1], seeds, particles)[0], 0, -1)


def _batch(arrays: Any, y: Array) -> tuple[int, ...]:
    return np.broadcast_shapes(y.shape[:-2], *(a.shape[:-core] for a, core in zip(arrays, CORE_AXES, strict=True)))
