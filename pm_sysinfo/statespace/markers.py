"""`Marker`: an identity Op that labels a place in a model's graph, so that results can find it again."""

from collections.abc import Iterable
from typing import Any

import pytensor.tensor as pt
from pytensor.compile.mode import optdb
from pytensor.graph import Apply, Op, ancestors
from pytensor.graph.replace import _vectorize_node
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.tensor.rewriting.basic import register_canonicalize


class Marker(Op):
    """It forgets the length of ``free_axis``, so that nothing built on it depends on that length."""

    __props__ = ("label", "free_axis")
    view_map = {0: [0]}  # noqa: RUF012

    def __init__(self, label: Any, free_axis: int | None = None) -> None:
        self.label, self.free_axis = label, free_axis

    def __str__(self) -> str:
        return "Marker"

    def make_node(self, value: Any) -> Apply:
        value = pt.as_tensor(value)
        shape = list(value.type.shape)
        if self.free_axis is not None:
            shape[self.free_axis] = None
        return Apply(self, [value], [value.type.clone(shape=tuple(shape))()])

    def do_constant_folding(self, graph: Any, node: Apply) -> bool:
        return False

    def perform(self, node: Apply, inputs: list[Any], storage: list[list[Any]]) -> None:
        storage[0][0] = inputs[0]

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        return [pt.specify_shape(cotangents[0], inputs[0].type.shape)]


def marked(graphs: Iterable[Any], kind: type, blockers: Iterable[Any] = ()) -> list[tuple[Any, Any]]:
    """The label and the output of each marker in these graphs whose label is of this ``kind``."""
    outputs = (x for x in ancestors(graphs, list(blockers)) if x.owner and isinstance(x.owner.op, Marker))
    return [(x.owner.op.label, x) for x in outputs if isinstance(x.owner.op.label, kind)]


@_vectorize_node.register(Marker)
def _batched(op: Marker, node: Apply, value: Any) -> Apply:
    return op.make_node(value)


@register_canonicalize
@node_rewriter([Marker])
def _unmark(graph: Any, node: Apply) -> list[Any]:
    return list(node.inputs)


optdb.register("pm_sysinfo_markers", dfs_rewriter(_unmark), "minimum_compile", "fast_run", "fast_compile", position=0.1)
