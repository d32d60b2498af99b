"""Expressions in single numbers, which NumPy can hold in arrays of objects.

Equal expressions are one object and constants are folded, so a sparse Jacobian costs only its nonzero entries.
Every value is a float: a truth value is 0 or 1.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import pytensor.scalar as ps

from pm_sysinfo.core.arrays import Array

type Scalar = Any  # a Node or a float

_KNOWN: WeakValueDictionary[Any, "Node"] = WeakValueDictionary()


def _operator(op: Any, reflected: bool = False) -> Callable[..., Scalar]:
    def method(self: "Node", other: Scalar) -> Scalar:
        if isinstance(other, np.ndarray):
            return NotImplemented
        return call(op, other, self) if reflected else call(op, self, other)

    return method


class Node:
    """A scalar Op of PyTensor's with its arguments, or an entry (array's name, position) with none."""

    __slots__ = ("__weakref__", "arguments", "op")

    def __init__(self, op: Any, arguments: tuple[Scalar, ...]) -> None:
        self.op, self.arguments = op, arguments

    __add__ = __radd__ = _operator(ps.add)
    __mul__ = __rmul__ = _operator(ps.mul)
    __sub__, __rsub__ = _operator(ps.sub), _operator(ps.sub, True)
    __truediv__, __rtruediv__ = _operator(ps.true_div), _operator(ps.true_div, True)


def _node(op: Any, *arguments: Scalar) -> Node:
    return _KNOWN.setdefault((op, arguments), Node(op, arguments))


def entries(name: str, count: int) -> Array:
    """The first numbers of the array that the compiled code knows as ``name``."""
    return np.array([_node((name, k)) for k in range(count)], dtype=object)


def call(op: Any, *given: Scalar) -> Scalar:
    """``op`` of these arguments, simplified."""
    arguments: list[Scalar] = [a if isinstance(a, Node) else float(a) for a in given]
    kind, first, last = type(op).__name__, arguments[0], arguments[-1]
    if kind in _SPELLED_OUT:
        return _SPELLED_OUT[kind](*arguments)
    if kind in ("Add", "Mul") and len(arguments) != 2:
        return reduce(lambda a, b: call(op, a, b), arguments)
    if kind == "Switch" and (not isinstance(first, Node) or arguments[1] == last):
        return arguments[1] if first else last
    if not any(isinstance(a, Node) for a in arguments):
        with np.errstate(all="ignore"):
            return float(op.impl(*map(np.float64, arguments)))
    if (kind == "Mul" and 0 in arguments) or (kind == "TrueDiv" and first == 0):
        return 0.0
    if (kind, last) in (("Add", 0), ("Sub", 0), ("Mul", 1), ("TrueDiv", 1)):
        return first
    if (kind, first) in (("Add", 0), ("Mul", 1)):
        return last
    if kind == "Pow" and last in range(-8, 9):
        power = call(ps.mul, 1.0, *[first] * abs(int(last)))
        return power if last >= 0 else 1 / power
    return _node(op, *arguments)


def switch(condition: Scalar, yes: Scalar, no: Scalar) -> Scalar:
    return call(ps.switch, condition, yes, no)


def _floor_divide(a: Scalar, b: Scalar) -> Scalar:
    return call(ps.floor, call(ps.true_div, a, b))


_SPELLED_OUT: dict[str, Callable[..., Scalar]] = {
    "AND": lambda a, b: a * b,
    "Clip": lambda x, low, high: call(ps.minimum, call(ps.maximum, x, low), high),
    "Identity": lambda x: x,
    "IntDiv": _floor_divide,
    "Invert": lambda x: 1 - x,
    "IsInf": lambda x: call(ps.eq, call(ps.abs, x), np.inf),
    "IsNan": lambda x: call(ps.neq, x, x),
    "Log1mexp": lambda x: switch(
        call(ps.lt, x, -0.7), call(ps.log1p, -1 * call(ps.exp, x)), call(ps.log, -1 * call(ps.expm1, x))
    ),
    "Mod": lambda a, b: a - b * _floor_divide(a, b),
    "Neg": lambda x: -1 * x,
    "OR": lambda a, b: a + b - a * b,
    "Reciprocal": lambda x: call(ps.true_div, 1, x),
    "Second": lambda _, x: x,
    "Sign": lambda x: call(ps.gt, x, 0) - call(ps.lt, x, 0),
    "Softplus": lambda x: switch(call(ps.gt, x, 37), x, call(ps.log1p, call(ps.exp, x))),
    "Sqr": lambda x: x * x,
    "XOR": lambda a, b: call(ps.neq, a, b),
}


def in_order(outputs: Iterable[Scalar], seen: set[Node]) -> Iterator[Node]:
    """The nodes that ``outputs`` need, each after its arguments, but for those ``seen``, to which they are added."""
    stack = [(output, False) for output in outputs][::-1]
    while stack:
        node, ready = stack.pop()
        if ready:
            yield node
        elif isinstance(node, Node) and node not in seen:
            seen.add(node)
            stack += [(node, True), *((argument, False) for argument in node.arguments[::-1])]


def cholesky(matrix: Array) -> Array:
    """The lower factor, from the lower triangle."""
    factor = np.full(matrix.shape, 0.0, dtype=object)
    for i, j in zip(*np.tril_indices(len(matrix)), strict=True):
        rest = matrix[i, j] - sum(factor[i, :j] * factor[j, :j])
        factor[i, j] = call(ps.sqrt, rest) if i == j else call(ps.true_div, rest, factor[j, j])
    return factor


def solve(matrix: Array, right: Array, pivoting: bool) -> Array:
    """matrix⁻¹ right, by Gauss–Jordan elimination. Rows change places by switches."""
    size, choose = len(matrix), np.frompyfunc(switch, 3, 1)
    rows = list(np.column_stack([matrix, right]))
    for k in range(size):
        for i in range(k + 1, size if pivoting else 0):
            larger = rows[i][k] != 0 and call(ps.gt, call(ps.abs, rows[i][k]), call(ps.abs, rows[k][k]))
            rows[k], rows[i] = choose(larger, rows[i], rows[k]), choose(larger, rows[k], rows[i])
        pivot = rows[k] * call(ps.true_div, 1, rows[k][k])
        rows = [pivot if i == k else row - pivot * row[k] for i, row in enumerate(rows)]
    return np.array(rows)[:, size:].reshape(right.shape)
