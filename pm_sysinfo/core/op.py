"""The bridge from a `Kernel` to PyTensor: one Op with batch axes, derivatives and every backend."""

import hashlib
import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numba.core import types
from numba.extending import intrinsic
from pytensor.compile.mode import optdb
from pytensor.gradient import DisconnectedType, grad_not_implemented, grad_undefined
from pytensor.graph import Apply, Op, Variable
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.tensor.blockwise import Blockwise

from pm_sysinfo.core.fingerprint import fingerprint
from pm_sysinfo.core.kernel import Kernel
from pm_sysinfo.core.native import Native

# glibc returns freed memory to the system unless it has seen a larger block freed, up to 32 MB. Showing it
# one, untouched, saves a kernel with large arrays from faulting them in at every call, which doubles its time.
np.empty(2**25 - 2**16, np.uint8)


def apply(kernel: Kernel, *inputs: Any, static: tuple[int, ...] = ()) -> list[Any]:
    """A kernel's outputs as PyTensor variables, or as arrays if no input is a variable.

    Leading axes are batch axes. The scalar form has one output, its value.
    """
    if not any(isinstance(x, Variable) for x in inputs):
        return list(kernel(*inputs, static=static))
    outputs = _outputs(KernelOp(kernel, static, kernel.variables if kernel.scalar else ()), inputs)
    return outputs[:1] if kernel.scalar else outputs


def apply_terms(kernel: Kernel, *inputs: Any, static: tuple[int, ...] = ()) -> Any:
    """The terms of a scalar kernel that is their weighted sum: its gradient in the weights, which should be ones.

    The terms' pullback is the kernel's gradient with the cotangent as weights. Where the terms are just summed,
    that is the same node as this one, and PyTensor merges the two.
    """
    assert kernel.weights is not None
    return _outputs(KernelOp(kernel, static, kernel.variables), inputs)[1 + kernel.variables.index(kernel.weights)]


def _outputs(op: "KernelOp", inputs: Sequence[Any]) -> list[Any]:
    tensors = [pt.as_tensor(x).astype("float64") for x in inputs]
    op.kernel.lengths([x.type.shape for x in tensors])
    batched = any(x.ndim > len(core) for x, core in zip(tensors, op.kernel.input_cores, strict=True))
    return list((Blockwise(op) if batched else op).make_node(*tensors).outputs)


class KernelOp(Op):
    """One batch entry of a kernel. The scalar form outputs its value and the gradients at ``wanted``."""

    __props__ = ("kernel", "static", "wanted")

    def __init__(self, kernel: Kernel, static: tuple[int, ...], wanted: tuple[int, ...]) -> None:
        self.kernel, self.static, self.wanted = kernel, static, wanted
        self.cores = kernel.output_cores(wanted)
        self.gufunc_signature = "->".join(
            ",".join(f"({','.join(core)})" for core in cores) for cores in (kernel.input_cores, self.cores)
        )

    def __str__(self) -> str:
        return self.kernel.name

    def make_node(self, *inputs: Any) -> Apply:
        tensors = [pt.as_tensor(x).astype("float64") for x in inputs]
        shapes = self.infer_shape(None, [x.type.shape for x in tensors])
        return Apply(self, tensors, [pt.tensor(dtype="float64", shape=shape) for shape in shapes])

    def infer_shape(self, node: Apply | None, shapes: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        lengths = self.kernel.lengths(shapes)
        return [tuple(lengths[name] for name in core) for core in self.cores]

    def perform(self, node: Apply, inputs: list[Any], storage: list[list[Any]]) -> None:
        for cell, value in zip(storage, self.kernel(*inputs, static=self.static, wanted=self.wanted), strict=True):
            cell[0] = value

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        kernel = self.kernel
        given = {k: bar for k, bar in enumerate(cotangents) if not isinstance(bar.type, DisconnectedType)}
        terms: list[list[Any]] = []  # Each has a cotangent for every input that is not a constant.
        if kernel.scalar:
            if 0 in given:
                whole = self.with_gradients(kernel.variables)(*inputs)[1:]  # for those this node dropped
                gradients = dict(zip((*kernel.variables, *self.wanted), (*whole, *outputs[1:]), strict=True))
                terms.append([given[0] * gradients[i] for i in kernel.variables])
            given = {kernel.variables.index(self.wanted[k - 1]): bar for k, bar in given.items() if k}
            if kernel.weights is not None and (place := kernel.variables.index(kernel.weights)) in given:
                weighted = [given.pop(place) if i == kernel.weights else x for i, x in enumerate(inputs)]
                terms.append(self.with_gradients(kernel.variables)(*weighted)[1:])
                terms[-1][place] = pt.zeros_like(inputs[kernel.weights])

        if given and kernel.pullback is not None:
            bars = [given[k] if k in given else pt.zeros_like(output) for k, output in enumerate(outputs)]
            terms.append(apply(kernel.pullback, *inputs, *outputs, *bars, static=self.static))
        elif given and kernel.derivative is not None:
            jacobians, count = apply(kernel.derivative, *inputs, static=self.static), len(kernel.variables)
            for k, bar in given.items():
                terms.append([_contract(bar, jacobian) for jacobian in jacobians[k * count : (k + 1) * count]])
        elif given:
            why = f"{self} has no {'second ' if kernel.scalar else ''}derivative; take finite differences."
            return [grad_not_implemented(self, i, x, why) for i, x in enumerate(inputs)]

        sums = {i: sum(parts[1:], parts[0]) for i, *parts in zip(kernel.variables, *terms, strict=True)}
        return [sums[i] if i in sums else grad_undefined(self, i, x) for i, x in enumerate(inputs)]

    def with_gradients(self, wanted: tuple[int, ...]) -> "KernelOp":
        return KernelOp(self.kernel, self.static, wanted)


def _contract(cotangent: Any, jacobian: Any) -> Any:
    """Sum over the Jacobian's leading axes, which are the cotangent's."""
    return (pt.shape_padright(cotangent, jacobian.ndim - cotangent.ndim) * jacobian).sum(range(cotangent.ndim))


def _core_op(node: Apply) -> Any:
    return node.op.core_op if isinstance(node.op, Blockwise) else node.op


@node_rewriter([KernelOp, Blockwise])
def _drop_unused_gradients(graph: Any, node: Apply) -> dict[Any, Any] | None:
    """Let a kernel skip the gradients that nothing reads: all of them, when only the value is asked for."""
    op = _core_op(node)
    if not isinstance(op, KernelOp):
        return None
    used = {i: output for i, output in zip(op.wanted, node.outputs[1:], strict=False) if graph.clients[output]}
    if len(used) == len(op.wanted):
        return None
    fewer = _outputs(op.with_gradients(tuple(used)), node.inputs)
    return dict(zip([node.outputs[0], *used.values()], fewer, strict=True))


@node_rewriter([KernelOp, Blockwise])
def _register_with_jax(graph: Any, node: Apply) -> None:
    """Import the JAX adapter only when a graph is on its way to JAX, which is optional and slow to import."""
    importlib.import_module("pm_sysinfo.core.jax_op")


# After the last merge, when each kernel has all the readers it will get.
optdb.register("pm_sysinfo_gradients", dfs_rewriter(_drop_unused_gradients), "fast_run", "fast_compile", position=49.05)
optdb.register("pm_sysinfo_jax", dfs_rewriter(_register_with_jax), "jax", position=49.06)


def _caller(native: Native) -> Any:
    """Call ``native`` from Numba with a tuple of its arguments, less the static ones."""

    @intrinsic
    def call(typing: Any, given: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            items = ((builder.extract_value(values[0], i), kind) for i, kind in enumerate(given))
            passed = [
                context.get_constant(types.int64, kind.literal_value)
                if isinstance(kind, types.Literal)
                else context.cast(builder, *next(items), kind)
                for kind in native.arguments
            ]
            return native.emit_call(context, builder, passed)

        return native.compiled.signature.return_type(given), generate

    return call


def _wrapper_source(op: KernelOp) -> str:
    """A function that checks the inputs' shapes, allocates the outputs and calls the kernel."""
    kernel = op.kernel
    inputs = [f"x{i}" for i in range(len(kernel.input_cores))]
    axes = [
        tuple(f"{x}.shape[{k}]" for k in range(len(core))) for x, core in zip(inputs, kernel.input_cores, strict=True)
    ]
    lengths = kernel.lengths(axes)
    pairs = zip((name for core in kernel.input_cores for name in core), sum(axes, ()), strict=True)
    mismatches = [f"({axis} != {lengths[name]})" for name, axis in pairs if axis != lengths[name]]
    lines = [f"if {' | '.join(mismatches)}: raise ValueError({kernel.mismatch!r})"] if mismatches else []

    flags = tuple(i in op.wanted for i in kernel.variables) if kernel.scalar else (True,) * len(op.cores)
    buffers = [f"out{k}" for k in range(len(flags))]
    for name, core, flag in zip(buffers, kernel.buffer_cores, flags, strict=True):
        shape = "".join(f"{lengths[axis]}, " for axis in core)
        lines.append(f"{name} = np.{'zeros' if flag else 'empty'}(({shape}))")
    passed = [f"np.ascontiguousarray({x})" if axis else x for x, axis in zip(inputs, axes, strict=True)]
    arguments = f"({', '.join(passed)},), ({', '.join(buffers)},)"
    results = [buffers[kernel.variables.index(i)] for i in op.wanted] if kernel.scalar else buffers
    if kernel.scalar:
        lines += ["value = np.empty(())", f"value[()] = call(({flags}, {arguments}))"]
        results.insert(0, "value")
    else:
        lines.append(f"call(({arguments}))")
    return "\n    ".join([f"def kernel({', '.join(inputs)}):", *lines, f"return {', '.join(results)}"])


@register_funcify_and_cache_key(KernelOp)
def _to_numba(op: KernelOp, node: Apply, **_: Any) -> tuple[Any, str]:
    native, source = op.kernel.native(op.static), _wrapper_source(op)
    wrapper = compile_numba_function_src(source, "kernel", {"np": np, "call": _caller(native)})
    # The symbol holds the kernel's fingerprint, so an edited kernel can never meet a graph cached before.
    key = hashlib.sha256((native.symbol + fingerprint(_caller) + source).encode()).hexdigest()
    return numba_njit(wrapper), key
