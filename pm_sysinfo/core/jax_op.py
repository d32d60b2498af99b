"""Run kernels under JAX through a callback. JAX differentiates by itself, so it is handed the Op's pullback."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import pytensor.tensor as pt
from jax.custom_derivatives import SymbolicZero
from pytensor.gradient import NullType, disconnected_type
from pytensor.graph import FunctionGraph
from pytensor.link.jax.dispatch import jax_funcify

from pm_sysinfo.core.callback import Address
from pm_sysinfo.core.held import Held
from pm_sysinfo.core.op import KernelOp


def _call(op: KernelOp, *inputs: Any) -> tuple[Any, ...]:
    shapes = op.infer_shape(None, [jnp.shape(x) for x in inputs])
    results = tuple(jax.ShapeDtypeStruct(shape, jnp.float64) for shape in shapes)
    run = partial(op.kernel, static=op.static, wanted=op.wanted)
    return tuple(jax.pure_callback(run, results, *inputs, vmap_method="expand_dims"))


def _pull_back(op: KernelOp, inputs: Any, outputs: Any, bars: list[Any], positions: list[int]) -> list[Any]:
    """The cotangents of the inputs at ``positions``. A None in ``bars`` is a zero."""
    values: dict[Any, Any] = {}

    def symbol(value: Any) -> Any:
        if value is None:
            return disconnected_type()
        variable = pt.tensor(dtype="float64", shape=jnp.shape(value))
        values[variable] = value
        return variable

    cotangents = op.pullback(*([symbol(x) for x in group] for group in (inputs, outputs, bars)))
    for i in positions:
        if isinstance(cotangents[i].type, NullType):
            raise NotImplementedError(cotangents[i].type.why_null)
    return list(jax_funcify(FunctionGraph(list(values), [cotangents[i] for i in positions]))(*values.values()))


@jax_funcify.register(KernelOp)
def _to_jax(op: KernelOp, **_: Any) -> Callable[..., Any]:
    def widened(moving: Any) -> KernelOp:
        """The Op that also gives, in the same pass, the gradients that JAX is about to ask for."""
        extra = [i for i in op.kernel.variables if i in moving and i not in op.wanted]
        return op.with_gradients((*op.wanted, *extra)) if op.kernel.scalar else op

    def forward(*primals: Any) -> tuple[Any, Any]:
        inputs = [primal.value for primal in primals]
        moving = {i: None for i, primal in enumerate(primals) if primal.perturbed}  # Keys stay static.
        outputs = _call(widened(moving), *inputs)
        return outputs[: len(op.cores)], (inputs, outputs, moving)

    def backward(saved: Any, cotangents: tuple[Any, ...]) -> tuple[Any, ...]:
        inputs, outputs, moving = saved
        bars = [None if isinstance(bar, SymbolicZero) else bar for bar in cotangents]
        bars += [None] * (len(outputs) - len(bars))
        pulled = dict(zip(moving, _pull_back(widened(moving), inputs, outputs, bars, list(moving)), strict=True))
        return tuple(pulled.get(i) for i in range(len(inputs)))

    function = jax.custom_vjp(lambda *inputs: _call(op, *inputs))
    function.defvjp(forward, backward, symbolic_zeros=True)
    return function if len(op.cores) > 1 else lambda *inputs: function(*inputs)[0]


@jax_funcify.register(Address)
def _address_to_jax(op: Address, **_: Any) -> Callable[[], Any]:
    return partial(op.callback.address, symbolic=False)


@jax_funcify.register(Held)
def _held_to_jax(op: Held, **_: Any) -> Callable[[Any], Any]:
    return jax.lax.stop_gradient
