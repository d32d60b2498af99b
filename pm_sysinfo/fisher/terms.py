"""The information in one observed variable, as terms to be summed, and the registry of closed forms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Any, NamedTuple

import pytensor.tensor as pt
from pytensor.graph import Op

from pm_sysinfo.core.arrays import Tensor, as_tensor, join
from pm_sysinfo.fisher.directions import Directions


class Rows(NamedTuple):
    """Σ exp(2·log_weight) t tᵀ over the rows t of ``tangent``. Kept apart, tiny weights lose no digits.

    The last ``core`` axes before P are rows of one observation. The others broadcast to the data's batch axes.
    """

    log_weight: Tensor  # (...)
    tangent: Tensor  # (..., P)
    core: int = 0


class Gram(NamedTuple):
    """Σ l rᵀ over the rows of ``left`` and ``right``, with ``core`` as in `Rows`.

    With no ``right``, ``left`` is the information matrix (..., P, P) of each observation.
    """

    left: Tensor  # (..., P)
    right: Tensor | None = None
    core: int = 1


type Terms = Sequence[Rows | Gram | None]


@dataclass(frozen=True)
class Observation:
    """An observed variable, rebuilt on stand-ins for the model's free variables. ``d`` differentiates."""

    name: str
    variable: Any
    data: Any
    d: Directions

    @property
    def parameters(self) -> list[Any]:
        return list(self.variable.owner.op.dist_params(self.variable.owner))

    def square(self, log_weight: Tensor, *parts: tuple[Tensor, Any], core: int = 0) -> Rows | None:
        """The term (exp(log_weight) Σ c·d(x))² of the metric, for pairs (c, x). None if no x moves."""
        moving = [(c, x) for c, x in parts if self.d.moving(x)]
        if len(moving) == 1:
            c, (slope, inner) = moving[0][0], self.d.peel(moving[0][1])
            return Rows(log_weight + pt.log(abs(pt.as_tensor(c * slope))), self.d(inner), core)
        return (
            Rows(log_weight, pt.add(*(pt.as_tensor(c)[..., None] * self.d(x) for c, x in moving)), core)
            if moving
            else None
        )

    def gram(self, matrix: Tensor, parameters: Any, core: int = 1) -> Gram:
        """JᵀMJ, for ``parameters`` with ``core`` axes of their own and an information matrix with those axes twice."""
        jacobian = self.d(parameters)
        wide = jacobian[(..., *[None] * core, *[slice(None)] * (core + 1))]
        return Gram((matrix[..., None] * wide).sum(tuple(range(-1 - core, -1))), jacobian, core)

    def refuse_moving_support(self, *bounds: Any) -> None:
        if names := self.d.moving(*bounds):
            raise ValueError(
                f"The support of {self.name!r} depends on {names[0]!r}, so there is no Fisher information about it."
            )


@singledispatch
def closed_form(op: Op, observation: Observation) -> Terms | None:
    """The terms of a variable that ``op`` draws, or None to have them found by quadrature."""
    return None


def register(distribution: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give a family of distributions a closed form, in place of quadrature or of the one that it has.

    ``distribution`` is a PyMC class, or a variable of the family. The function takes the parameters of its Op, in
    order, and returns the information matrix of one observation in them, as nested lists. Parameters must be scalars,
    batch axes aside::

        @psi.fisher.register(pm.Moyal)
        def moyal(mu, sigma):
            return [[0.5 / sigma**2, -0.365 / sigma**2], [-0.365 / sigma**2, 1.734 / sigma**2]]
    """
    kind = type(distribution.owner.op) if hasattr(distribution, "owner") else getattr(distribution, "rv_type", None)
    if not isinstance(kind, type):
        raise ValueError(f"register takes a PyMC distribution, such as pm.Moyal, or a variable, not {distribution!r}.")

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        def terms(op: Op, observation: Observation) -> Terms:
            parameters, rows = observation.parameters, function(*observation.parameters)
            if [len(row) for row in rows] != [len(parameters)] * len(parameters):
                raise ValueError(f"The registered information of {op} must be {len(parameters)} by {len(parameters)}.")
            matrix = join([_stack(row)[..., None, :] for row in rows], -2)
            return [observation.gram(matrix, _stack(parameters))]

        closed_form.register(kind)(terms)
        return function

    return decorate


def _stack(entries: Sequence[Any]) -> Tensor:
    return join([as_tensor(entry, "An entry of the information")[..., None] for entry in entries], -1)
