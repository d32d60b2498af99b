"""A value that gradients treat as constant, under every sampler."""

from typing import Any

from pytensor.compile.ops import TypeCastingOp
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply


class Held(TypeCastingOp):
    """Like PyTensor's `disconnected_grad`, but not a `ViewOp`: nutpie removes those before it differentiates."""

    def make_node(self, x: Any) -> Apply:
        return Apply(self, [x], [x.type()])

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
        return shapes

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [disconnected_type()]


disconnected_grad = Held()
