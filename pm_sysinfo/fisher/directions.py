"""The directions in which a model's variables can move, and derivatives along all of them at once."""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import SimplexTransform
from pytensor.gradient import NullTypeGradError, pullback
from pytensor.graph import ancestors, vectorize_graph
from pytensor.tensor.elemwise import Elemwise

from pm_sysinfo.core.arrays import Tensor, backend, current_shape, join
from pm_sysinfo.core.space import space_of

MOST_DIRECTIONS = 2000


class Coordinates:
    """One variable's own directions: its entries, all but the last on a simplex, or orthonormal ones on a manifold.

    ``point`` stands for the variable in graphs. ``basis`` is (size, *shape), and ``dual`` reads coordinates off a step.
    """

    def __init__(self, variable: Any, model: pm.Model, point: Any) -> None:
        self.variable, self.name, self.point, self.space = variable, variable.name, point, space_of(variable)
        self.shape: tuple[Any, ...] = point.type.shape
        simplex = isinstance(model.rvs_to_transforms[variable], SimplexTransform)
        core = len(self.space.shape) if self.space else int(simplex)
        batch, own = self.shape[: len(self.shape) - core], self.shape[len(self.shape) - core :]
        each = self.space.dim if self.space else own[0] - 1 if simplex else 1
        self.size = prod(batch) * each
        if self.size > MOST_DIRECTIONS:
            raise ValueError(f"{self.name!r} has {self.size:,} dimensions, and the limit is {MOST_DIRECTIONS:,}.")
        if self.space and core:
            local = self.space.tangents(point)
            dual = local / (local**2).sum(self.space.axes, keepdims=True)  # A rotation's tangents have length √2.
        else:
            dual = np.eye(each, prod(own)).reshape(each, *own)
            local = dual - np.eye(1, own[0], each) if simplex else dual
        self.basis, self.dual = (_spread(part, batch, each, own) for part in (local, dual))

        dims = [*model.named_vars_to_dims.get(self.name, ()), *[None] * len(self.shape)]
        axes = [model.coords.get(dim) or range(length) for dim, length in zip(dims, self.shape, strict=False)]
        last = [[f"tangent {k}" for k in range(each)]] if self.space and core else [axes[-1][:-1]] if simplex else []
        entries = product(*axes[: len(batch)], *last)
        self.labels = [f"{self.name}[{', '.join(map(str, entry))}]" if entry else self.name for entry in entries]


def _spread(local: Tensor, batch: tuple[int, ...], each: int, own: tuple[int, ...]) -> Tensor:
    """From (..., each, *own) to (entries × each, *batch, *own), in which a direction moves one batch entry."""
    xp, count = backend(local), prod(batch)
    flat = xp.broadcast_to(local, (*batch, each, *own)).reshape((count, each, 1, prod(own)))
    return (flat * np.eye(count)[:, None, :, None]).reshape((count * each, *batch, *own))


def stand_in(variable: Any) -> Any:
    """A root variable with the shape that ``variable`` has now."""
    return pt.tensor(dtype=variable.dtype, shape=current_shape(variable), name=variable.name)


class Directions:
    """The P directions of several variables together."""

    def __init__(self, parts: Sequence[Coordinates]) -> None:
        self.parts, self.points = list(parts), [part.point for part in parts]
        self.labels = [label for part in parts for label in part.labels]
        self.size, self.seeds, start = len(self.labels), [], 0
        for part in parts:
            before, after = (np.zeros((count, *part.shape)) for count in (start, self.size - start - part.size))
            self.seeds.append(pt.as_tensor(join([before, part.basis, after], -before.ndim)))
            start += part.size

    def moving(self, *expressions: Any) -> list[str]:
        """The names of the variables on whose values, and not just shapes, the expressions depend."""
        variables = [x for x in expressions if hasattr(x, "owner")]
        shapes = [v for v in ancestors(variables) if v.owner and type(v.owner.op).__name__ in ("Shape", "Shape_i")]
        used = set(ancestors(variables, blockers=shapes))
        return [part.name for part in self.parts if part.point in used]

    def __call__(self, expression: Any) -> Tensor:
        """The derivative along each direction, on a new last axis."""
        if not self.moving(expression):
            return np.zeros(self.size)
        steps = [point.type() for point in self.points]
        try:
            # As `pushforward` does, but that drops b from a + b: without the copies, one cotangent overrides another.
            zero = expression.zeros_like(dtype="float64")
            linear = pullback(expression, self.points, zero, disconnected_inputs="ignore")
            change = pullback([x.copy() for x in linear], zero, steps, disconnected_inputs="ignore")
            return pt.moveaxis(self._along_all(change, steps), 0, -1)
        except (NullTypeGradError, NotImplementedError):
            # Forward mode differentiates pullbacks, which kernels do not allow. Their outputs are small.
            bar, size = expression.type(), expression.size
            pulled = pt.grad(None, self.points, known_grads={expression: bar}, disconnected_inputs="ignore")
            pairs = zip(self.seeds, pulled, strict=True)
            row = sum((seed * gradient).sum(tuple(range(1, seed.ndim))) for seed, gradient in pairs)
            rows = vectorize_graph(row, {bar: pt.eye(size).reshape((size, *expression.shape))})
            return pt.specify_shape(rows.reshape((*expression.shape, self.size)), (*expression.type.shape, self.size))

    def _along_all(self, change: Any, steps: list[Any]) -> Any:
        wide = vectorize_graph(change, dict(zip(steps, self.seeds, strict=True)))
        return wide if wide.ndim > change.ndim else pt.zeros((self.size, *change.shape))

    def peel(self, expression: Any) -> tuple[Any, Any]:
        """Write ``expression`` as f(inner), entry by entry. Returns f′ and inner, which is often linear."""
        leaves, stack, seen = set(), [expression], set()
        while stack:
            if (v := stack.pop()) not in seen and self.moving(v):
                seen.add(v)
                if v.owner is not None and isinstance(v.owner.op, Elemwise):
                    stack += v.owner.inputs
                else:
                    leaves.add(v)
        chain = [v for v in seen if v.type.broadcastable == expression.type.broadcastable]
        # The deepest variable through which everything passes.
        for inner in sorted(chain, key=lambda v: len(seen & set(ancestors([v])))):
            if leaves & set(ancestors([expression], blockers=[inner])) <= {inner}:
                return (1.0 if inner is expression else pt.grad(expression.sum(), inner)), inner
        return 1.0, expression
