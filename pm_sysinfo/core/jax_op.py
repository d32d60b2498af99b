"""Run kernels under JAX through a callback. JAX differentiates by itself, so it needs the rules too."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from pytensor.link.jax.dispatch import jax_funcify

from pm_sysinfo.core.kernel import Kernel
from pm_sysinfo.core.op import KernelOp


def _call(kernel: Kernel, static: tuple[int, ...], wanted: tuple[int, ...], *inputs: Any) -> tuple[Any, ...]:
    lengths = kernel.lengths([jnp.shape(x) for x in inputs])
    shapes = tuple(
        jax.ShapeDtypeStruct(tuple(lengths[name] for name in core), jnp.float64)
        for core in kernel.output_cores(wanted)
    )
    run = partial(kernel, static=static, wanted=wanted)
    return tuple(jax.pure_callback(run, shapes, *inputs, vmap_method="expand_dims"))


@jax_funcify.register(KernelOp)
def _to_jax(op: KernelOp, **_: Any) -> Callable[..., Any]:
    kernel, static = op.kernel, op.static

    @jax.custom_vjp
    def function(*inputs: Any) -> tuple[Any, ...]:
        return _call(kernel, static, op.wanted, *inputs)

    def forward(*primals: Any) -> tuple[Any, Any]:
        inputs = [primal.value for primal in primals]
        if not kernel.scalar:
            outputs = _call(kernel, static, (), *inputs)
            return outputs, (inputs, outputs)
        wanted = tuple(i for i in kernel.variables if primals[i].perturbed or i in op.wanted)
        value, *gradients = _call(kernel, static, wanted, *inputs)
        by_input = dict(zip(wanted, gradients, strict=True))
        return (value, *(by_input[i] for i in op.wanted)), by_input

    def backward(saved: Any, cotangents: tuple[Any, ...]) -> tuple[Any, ...]:
        bars = [
            jnp.zeros(c.shape) if isinstance(c, jax.custom_derivatives.SymbolicZero) else c
            for c in cotangents
        ]
        if kernel.scalar and not op.wanted:
            by_input = {i: bars[0] * gradient for i, gradient in saved.items()}
        elif kernel.pullback is not None:
            pulled = _call(kernel.pullback, static, (), *saved[0], *saved[1], *bars)
            by_input = dict(zip(kernel.variables, pulled, strict=True))
        elif kernel.derivative is not None and not kernel.scalar:
            jacobians, count = _call(kernel.derivative, static, (), *saved[0]), len(kernel.variables)
            by_input = {
                i: sum(jnp.tensordot(bar, jacobians[k * count + j], bar.ndim) for k, bar in enumerate(bars))
                for j, i in enumerate(kernel.variables)
            }
        else:
            raise NotImplementedError(f"JAX cannot take this derivative of {op}; take finite differences.")
        return tuple(by_input.get(i) for i in range(len(kernel.input_cores)))

    function.defvjp(forward, backward, symbolic_zeros=True)
    return function if len(op.cores) > 1 else lambda *inputs: function(*inputs)[0]
