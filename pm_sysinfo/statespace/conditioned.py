"""The data that a diffuse start is drawn from, which only a posterior prediction may use.

PyMC draws a variable through the same graph for prior and posterior prediction. What tells them apart is
that only a posterior prediction takes inputs: the posterior draws. So `Conditioned` raises an error, and
a rewrite removes it from any function that has inputs.
"""

from typing import Any

import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.compile.mode import optdb
from pytensor.graph import Apply, Constant, Op
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.tensor.shape import Shape


class Conditioned(Op):
    """Stands for the data of the model's ``variable``, or for a blank if that was not ``observed``."""

    __props__ = ("variable", "observed")

    def __init__(self, variable: str | None, observed: bool) -> None:
        self.variable, self.observed = variable, observed

    def make_node(self, data: Any) -> Apply:
        return Apply(self, [data], [data.type()])

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
        return shapes

    def do_constant_folding(self, graph: Any, node: Apply) -> bool:
        return False

    def perform(self, *_: Any) -> None:
        raise ValueError(
            f"{self.variable or 'This StateSpace'} has a diffuse start, which is a flat prior, so it has no prior "
            "prediction: it can only be drawn given its data and posterior draws. Give it a start such as "
            "Level(sigma, initial=(mean, variance)), or leave it out with var_names."
        )


@register_funcify_and_cache_key(Conditioned)
def _refuse(op: Conditioned, **_: Any) -> None:
    op.perform()


@node_rewriter([Conditioned])
def _allow_posterior_prediction(graph: Any, node: Apply) -> list[Any] | None:
    if all(output.owner is not None and isinstance(output.owner.op, Shape) for output in graph.outputs):
        return list(node.inputs)  # `pm.model_to_graphviz` draws a variable just to see its shape.
    if all(isinstance(x, SharedVariable | Constant) for x in graph.inputs):
        return None
    # `pm.observe` replaces a model's data without telling the variable.
    model, data = pm.Model.get_context(error_if_none=False), node.inputs[0]
    if model is not None and node.op.variable in model.named_vars:
        current = model.rvs_to_values.get(model[node.op.variable])
        if isinstance(current, Constant) and current.type.ndim == data.type.ndim:
            return [data.type.filter_variable(current)]
    return [data] if node.op.observed else None


optdb.register(
    "pm_sysinfo_posterior_prediction",
    dfs_rewriter(_allow_posterior_prediction),
    "minimum_compile",
    position=0.1,
)
