"""Values that gradients do not pass through, under every sampler.

PyTensor's own `disconnected_grad` and `undefined_grad` are `ViewOp`s, which nutpie removes before it differentiates.
"""

from typing import Any

from pytensor.compile.ops import TypeCastingOp
from pytensor.gradient import disconnected_type, grad_not_implemented
from pytensor.graph import Apply


class Held(TypeCastingOp):
    """The identity, with no gradient. If there is a ``refusal``, asking for one is an error that says it."""

    __props__ = ("refusal",)

    def __init__(self, refusal: str = "") -> None:
        self.refusal = refusal

    def make_node(self, x: Any) -> Apply:
        return Apply(self, [x], [x.type()])

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
        return shapes

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[bool(self.refusal)]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [grad_not_implemented(self, 0, inputs[0], self.refusal) if self.refusal else disconnected_type()]


held = Held()
