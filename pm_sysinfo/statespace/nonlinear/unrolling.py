"""A PyTensor graph of small arrays as expressions in single numbers, and their derivatives.

A filter calls the user's functions at every step, and PyTensor's compiled code would allocate an array for each
operation in them. Unrolled, they need no memory, and compile in a fraction of a second.
"""

from functools import cache, partial, reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.gradient import NullTypeGradError
from pytensor.graph import Constant
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.statespace.nonlinear.scalars import Node, Scalar, call, cholesky, in_order, solve, switch

# Ops whose own `perform` works on arrays of objects, with how many of their first inputs may be such.
_ON_OBJECTS = {"AdvancedIncSubtensor": 2, "IncSubtensor": 2, "Dot": 2} | dict.fromkeys(
    [
        *("AdvancedSubtensor", "Alloc", "DimShuffle", "ExtractDiag", "JoinDims", "Repeat", "Reshape", "Shape"),
        *("Shape_i", "SpecifyShape", "Split", "SplitDims", "Subtensor"),
    ],
    1,
)


def unsupported(what: Any) -> ValueError:
    return ValueError(
        f"The model's functions cannot apply {what} to the state or the inputs. They may use arithmetic, elementwise "
        "functions, indexing, sums, products, solve and cholesky. Write a scan as a Python loop."
    )


def unroll(outputs: list[Any], given: dict[Any, Any]) -> list[Array]:
    """The ``outputs`` as arrays of scalars, from such arrays for the variables ``given``."""
    values = dict(given)

    def value(variable: Any) -> Any:
        return variable.data if isinstance(variable, Constant) else values[variable]

    for node in toposort(outputs, blockers=given):
        for variable, result in zip(node.outputs, _run(node, [value(v) for v in node.inputs]), strict=True):
            if _varies(result := np.asarray(result) if isinstance(result, Node) else result):
                values[variable] = result
            else:  # Lengths and indices have to be numbers.
                values[variable] = np.asarray(result, variable.dtype) if hasattr(variable, "dtype") else result
    return [_objects(value(output)) for output in outputs]


def _varies(value: Any) -> bool:
    return getattr(value, "dtype", None) == np.dtype(object) and any(isinstance(v, Node) for v in value.flat)


def _objects(value: Any) -> Array:
    value = np.asarray(value)
    return value if value.dtype == object else value.astype(float).astype(object)


def _perform(node: Any, inputs: list[Any]) -> list[Any]:
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    with np.errstate(all="ignore"):
        node.op.perform(node, inputs, storage)
    return [cell[0] for cell in storage]


def _run(node: Any, inputs: list[Any]) -> list[Any]:
    op, kind = node.op, type(node.op).__name__
    if isinstance(op, OpFromGraph):
        return unroll(op.inner_outputs, dict(zip(op.inner_inputs, inputs, strict=True)))
    if isinstance(op, CheckAndRaise):
        passed = call(ps.mul, *(_objects(condition).item() for condition in inputs[1:]))
        return [np.frompyfunc(switch, 3, 1)(passed, _objects(inputs[0]), np.nan)]
    if isinstance(op, Blockwise):
        core, ndim = op._create_dummy_core_node(node.inputs), op.batch_ndim(node)
        batch = np.broadcast_shapes(*(x.shape[:ndim] for x in inputs))
        wide = [np.broadcast_to(x, batch + x.shape[ndim:]) for x in inputs]
        results = [_run(core, [x[(*entry, ...)] for x in wide]) for entry in np.ndindex(batch)]
        return [np.array(parts).reshape(batch + np.shape(parts[0])) for parts in zip(*results, strict=True)]
    if not any(map(_varies, inputs)):
        return _perform(
            node, [x.astype(v.dtype) if _is_objects(x) else x for x, v in zip(inputs, node.inputs, strict=True)]
        )
    if kind in _ON_OBJECTS:
        return _rearrange(node, list(map(_objects, inputs[: _ON_OBJECTS[kind]])), inputs[_ON_OBJECTS[kind] :])
    if kind in ("ScalarFromTensor", "TensorFromScalar", "SpecifyAssumptions"):
        return inputs
    return [_compute(node, kind, *map(_objects, inputs))]


def _is_objects(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def _rearrange(node: Any, arrays: list[Array], indices: list[Any]) -> list[Any]:
    moving = [k for k, index in enumerate(indices) if _varies(index)]
    if not moving:
        # Assigning an array of no axes to one entry stores the array itself.
        unwrap = np.frompyfunc(lambda entry: np.asarray(entry).item(), 1, 1)
        return list(map(unwrap, _perform(node, arrays + indices)))
    if "Subtensor" not in type(node.op).__name__ or indices[moving[0]].size > 1 or "Inc" in type(node.op).__name__:
        raise unsupported(f"{node.op}, with lengths or several indices that are not constants,")
    # One index that is known only later, as in a table of probabilities: switch among its values.
    k, result = moving[0], np.nan
    for choice in range(-max(arrays[0].shape), max(arrays[0].shape)):
        try:
            (option,) = _rearrange(node, arrays, [*indices[:k], np.full(indices[k].shape, choice), *indices[k + 1 :]])
        except IndexError:
            continue
        result = np.frompyfunc(switch, 3, 1)(call(ps.eq, indices[k].item(), choice), option, result)
    return [result]


def _compute(node: Any, kind: str, *inputs: Array) -> Any:
    op, first = node.op, inputs[0]
    if isinstance(op, Elemwise):
        scalar_op, dtype = op.scalar_op, node.outputs[0].dtype
        if isinstance(scalar_op, ps.Cast):
            if dtype == "bool":
                return np.frompyfunc(partial(call, ps.neq, 0), 1, 1)(first)
            scalar_op = ps.identity if dtype.startswith("float") else ps.trunc
        if scalar_op.nout != 1 or (isinstance(scalar_op, ps.UnaryBitOp | ps.BinaryBitOp) and dtype != "bool"):
            raise unsupported(op)
        return np.frompyfunc(partial(call, scalar_op), len(inputs), 1)(*inputs)
    if isinstance(op, CAReduce):
        if isinstance(op.scalar_op, ps.BinaryBitOp):
            first = np.asarray(np.frompyfunc(partial(call, ps.neq, 0), 1, 1)(first))
        axes = range(first.ndim) if op.axis is None else sorted(op.axis)
        return reduce(np.frompyfunc(partial(call, op.scalar_op), 2, 1).reduce, axes[::-1], first)
    if kind == "MakeVector":
        return np.stack(inputs)
    if kind == "Join":
        return np.concatenate(inputs, axis=op.axis)
    if kind == "CumOp":
        return (np.cumsum if op.mode == "add" else np.cumprod)(first, axis=op.axis)
    if kind == "Cholesky":
        return cholesky(first) if op.lower else cholesky(first.T).T
    if kind == "SolveTriangular" and not op.unit_diagonal:
        return solve(np.tril(first) if op.lower else np.triu(first), inputs[1], False)
    if kind in ("Solve", "MatrixInverse"):
        return solve(first, inputs[1] if kind == "Solve" else _objects(np.eye(len(first))), True)
    raise unsupported(op)


@cache
def _rule(op: Any, count: int, position: int) -> tuple[list[Any], Any]:
    """PyTensor's own derivative of a scalar Op in one argument."""
    arguments = [pt.dscalar() for _ in range(count)]
    try:
        return arguments, pt.grad(Elemwise(op)(*arguments).astype("float64"), arguments[position])
    except (NullTypeGradError, NotImplementedError):
        raise unsupported(f"{op}, which has no derivative,") from None


def _share(node: Node, position: int, bar: Scalar) -> Scalar:
    """What one argument of ``node`` gets of the cotangent ``bar``."""
    op, arguments = node.op, node.arguments
    if op == ps.add or op == ps.sub:
        return -1 * bar if position and op == ps.sub else bar
    if op == ps.mul:
        return bar * arguments[1 - position]
    if op == ps.true_div:
        return bar / arguments[1] * (-1 * node if position else 1)
    if op == ps.switch:
        return position and switch(arguments[0], *((bar, 0) if position == 1 else (0, bar)))
    if isinstance(op, ps.LogicalComparison):
        return 0.0
    variables, derivative = _rule(op, len(arguments), position)
    return bar * unroll([derivative], dict(zip(variables, map(_objects, arguments), strict=True)))[0].item()


def pull_back(outputs: Any, cotangents: Any, inputs: Array) -> Array:
    """The gradient in ``inputs`` of the sum of ``outputs`` times ``cotangents``, by reverse accumulation."""
    bars: dict[Node, Scalar] = {}
    for output, bar in zip(outputs, cotangents, strict=True):
        if isinstance(output, Node):
            bars[output] = bars.get(output, 0.0) + bar
    nodes, moving, gated = list(in_order(bars, set())), set(inputs), set()
    for node in nodes:
        if not moving.isdisjoint(node.arguments):
            moving.add(node)
    for node in reversed(nodes):
        for position, argument in enumerate(node.arguments if bars.get(node, 0) != 0 else ()):
            if argument in moving:
                share = _share(node, position, bars[node])
                # A branch that is not taken may be NaN or infinite, which its zero cotangent must not spread.
                if node in gated and node.op not in (ps.add, ps.sub, ps.switch):
                    share = switch(bars[node], share, 0)
                if node in gated or node.op == ps.switch:
                    gated.add(argument)
                bars[argument] = bars.get(argument, 0.0) + share
    return np.array([bars.get(x, 0.0) for x in inputs], dtype=object)
