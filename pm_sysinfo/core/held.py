"""Identities that survive every sampler and every copy of a model: to mark a value, or to stop its gradient.

PyTensor's own, such as `disconnected_grad`, are `ViewOp`s, which nutpie and PyMC's cloning of models remove.
"""

from typing import Any

from pytensor.compile.ops import TypeCastingOp
from pytensor.gradient import disconnected_type, grad_not_implemented
from pytensor.graph import Apply


class Identity(TypeCastingOp):
    def make_node(self, x: Any) -> Apply:
        return Apply(self, [x], [x.type()])

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
        return shapes

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return list(cotangents)


class Held(Identity):
    """The identity, with no gradient. If there is a ``refusal``, asking for one is an error that says it."""

    __props__ = ("refusal",)

    def __init__(self, refusal: str = "") -> None:
        self.refusal = refusal

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[bool(self.refusal)]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [grad_not_implemented(self, 0, inputs[0], self.refusal) if self.refusal else disconnected_type()]


held = Held()
