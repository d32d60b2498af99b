"""Compile a Numba function once, keep it on disk, and call it from other compiled code by name.

A plain call would copy the function into each of PyTensor's and nutpie's wrappers, and LLVM would
optimise it again in each, on every run. Called by name, it costs a compiled graph nothing.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import FunctionType
from typing import Any

import llvmlite.binding
import numba
from numba.core import funcdesc, types
from numba.extending import intrinsic
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS

from pm_sysinfo.core.fingerprint import fingerprint

# Not `fastmath=True`: that assumes there is no NaN, and NaN marks a gap in data.
_OPTIONS = {"fastmath": {"contract", "nsz"}, "error_model": "numpy", "no_cfunc_wrapper": True}


def helper[F: Callable[..., Any]](function: F) -> F:
    """Mark a function that kernels call. It may allocate arrays."""
    return numba.njit(function, no_cpython_wrapper=True, **_OPTIONS)


def hot[F: Callable[..., Any]](function: F) -> F:
    """Mark a helper that neither allocates nor returns arrays, and so needs no reference counts."""
    return numba.njit(function, no_cpython_wrapper=True, _nrt=False, **_OPTIONS)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """Mark a `hot` helper that is too small to be worth a call."""
    return numba.njit(function, no_cpython_wrapper=True, _nrt=False, forceinline=True, **_OPTIONS)


def summing[F: Callable[..., Any]](function: F) -> F:
    """Mark a `hot` helper whose long sums may be reordered, which lets LLVM vectorise them."""
    options = _OPTIONS | {"fastmath": {"contract", "nsz", "reassoc"}}
    return numba.njit(function, no_cpython_wrapper=True, _nrt=False, **options)


@dataclass(frozen=True)
class Native:
    """One compiled function, with its entry from Python and its entry from Numba."""

    key: str
    from_python: Callable[..., Any]
    from_numba: Any


@cache
def compile_native(function: FunctionType, arguments: tuple[types.Type, ...]) -> Native:
    """Compile ``function`` for these argument types, or load it from PyTensor's cache directory.

    ``from_numba`` takes the arguments as one tuple, less those of literal type.
    """
    key = hashlib.sha256(repr((fingerprint(function), fingerprint(helper), arguments)).encode()).hexdigest()
    # Numba finds the cache file through the function object, so each specialisation needs its own.
    twin = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    CACHED_SRC_FUNCTIONS[twin] = key
    dispatcher = numba.njit(twin, cache=True, nogil=True, **_OPTIONS)
    entry = dispatcher.compile(arguments)
    compiled = dispatcher.overloads[arguments]

    symbol = f"pm_sysinfo_{key}"
    address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    llvmlite.binding.add_symbol(symbol, address)

    @intrinsic
    def from_numba(typing_context: Any, given: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            # Holding `dispatcher` here keeps the machine code alive as long as its callers.
            native = dispatcher.overloads[arguments].signature
            items = ((builder.extract_value(values[0], i), kind) for i, kind in enumerate(given))
            passed = [
                context.get_constant(types.unliteral(kind), kind.literal_value)
                if isinstance(kind, types.Literal)
                else context.cast(builder, *next(items), kind)
                for kind in arguments
            ]
            declared = funcdesc.ExternalFunctionDescriptor(symbol, native.return_type, arguments)
            return context.call_internal(builder, declared, native, passed)

        return compiled.signature.return_type(given), generate

    return Native(key, entry, from_numba)
