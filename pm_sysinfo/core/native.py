"""Compile a Numba function once, keep it on disk, and call it from other compiled code by name.

Numba copies a callee into each caller and has LLVM optimise it again there. Through a kernel's own layers
and then PyTensor's and nutpie's wrappers, that would cost half a minute, some of it on every run.
Called by name, each function is compiled once and costs its callers nothing.
"""

import gc
import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from types import FunctionType
from typing import Any, cast

import llvmlite.binding
import numba
from numba.core import compiler, compiler_machinery, funcdesc, lowering, typed_passes, types
from numba.extending import intrinsic
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS

from pm_sysinfo.core.fingerprint import fingerprint
from pm_sysinfo.core.rows import is_fixed


class _CompactLower(lowering.Lower):
    def pre_lower(self) -> None:
        super().pre_lower()
        # Loops over `Rows` are SIMD already and most others are short, so unrolling them would only
        # triple the compile time. Loops of fixed length do gain: they vanish.
        if not (self.fndesc.argtypes and is_fixed(self.fndesc.argtypes[0])):
            self.builder.function.attributes.add("optsize")


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _CompactLowering(typed_passes.NativeLowering):
    _name = "pm_sysinfo_lowering"
    lowering_class = _CompactLower


class _CompactCompiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (_CompactLowering if step is typed_passes.NativeLowering else step, label)
            for step, label in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]


# Never `fastmath=True`: that assumes there is no NaN, and NaN marks a gap in data.
_COMMON = {"fastmath": {"contract", "nsz"}, "error_model": "numpy", "no_cfunc_wrapper": True}
_INNER = _COMMON | {"no_cpython_wrapper": True, "pipeline_class": _CompactCompiler}
_OPTIONS: dict[str, dict[str, Any]] = {
    "kernel": _COMMON | {"nogil": True},
    "routine": _INNER,
    "hot": _INNER | {"_nrt": False},
    "long": _COMMON | {"no_cpython_wrapper": True, "_nrt": False, "fastmath": {"contract", "nsz", "reassoc"}},
}
_HELPERS: dict[str, list[FunctionType]] = defaultdict(list)


@dataclass(frozen=True)
class Native:
    """A function compiled for one list of argument types, and known to the linker as ``symbol``."""

    symbol: str
    dispatcher: Any
    arguments: tuple[types.Type, ...]

    @property
    def compiled(self) -> Any:
        return self.dispatcher.overloads[self.arguments]

    def emit_call(self, context: Any, builder: Any, values: list[Any]) -> Any:
        signature = self.compiled.signature
        declared = funcdesc.ExternalFunctionDescriptor(self.symbol, signature.return_type, self.arguments)
        return context.call_internal(builder, declared, signature, values)


@contextmanager
def _heap_frozen() -> Iterator[None]:
    """Compiling makes much garbage, and each collection would rescan all of PyMC: a sixth of the time."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


@cache
def compile_native(function: FunctionType, arguments: tuple[types.Type, ...], kind: str = "kernel") -> Native:
    """Compile ``function`` for these argument types, or load it from PyTensor's cache directory."""
    identity = fingerprint(function), fingerprint(inlined), arguments, kind
    key = hashlib.sha256(repr(identity).encode()).hexdigest()
    # Numba finds the cache file through the function object, so each specialisation needs its own.
    twin = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    CACHED_SRC_FUNCTIONS[twin] = key
    native = Native(f"pm_sysinfo_{key}", numba.njit(twin, cache=True, **_OPTIONS[kind]), arguments)
    with _heap_frozen() if kind == "kernel" else nullcontext():
        native.dispatcher.compile(arguments)
    address = native.compiled.library.get_pointer_to_function(native.compiled.fndesc.llvm_func_name)
    llvmlite.binding.add_symbol(native.symbol, address)
    return native


def _load_helper(name: str, key: str, arguments: tuple[types.Type, ...], kind: str) -> None:
    compile_native(next(f for f in _HELPERS[name] if fingerprint(f) == key), arguments, kind)


def _dtypes(kind: types.Type) -> set[types.Type]:
    """Of the arrays that a value of this type holds."""
    if isinstance(kind, types.BaseTuple):
        return {dtype for part in kind for dtype in _dtypes(part)}
    if isinstance(kind, types.Optional | types.Container) and not isinstance(kind, types.Array):
        raise TypeError(f"A function that is called by name may return numbers, arrays and tuples, not {kind}.")
    return {kind.dtype} if isinstance(kind, types.Array) else set()


def _lent(context: Any, builder: Any, kind: types.Type, value: Any, kept: set[types.Type]) -> Any:
    """An argument without reference counts on its arrays, but for the dtypes ``kept``, which the result may view.

    The caller holds them until the call ends. Counting is atomic, and can take a third of a kernel's time.
    """
    if isinstance(kind, types.BaseTuple):
        kept = set() if getattr(getattr(kind, "instance_class", None), "lent", False) else kept
        for i, part in enumerate(kind):
            value = builder.insert_value(value, _lent(context, builder, part, builder.extract_value(value, i), kept), i)
    elif isinstance(kind, types.Array) and kind.dtype not in kept:
        array = context.make_array(kind)(context, builder, value)
        array.meminfo = array.meminfo.type(None)
        return array._getvalue()
    return value


def _by_name[F: Callable[..., Any]](function: F, kind: str) -> F:
    source, inline = cast(FunctionType, function), cast(Any, inlined(function))
    _HELPERS[source.__qualname__].append(source)

    @intrinsic
    def call(typing: Any, *given: types.Type) -> Any:
        packed = types.StarArgTuple.from_types(given)
        arguments = tuple(map(types.unliteral, packed))
        if is_fixed(arguments[0]):
            inline.compile(arguments)
            compiled = inline.overloads[arguments]

            def emit(context: Any, builder: Any, values: list[Any]) -> Any:
                context.add_linking_libs([compiled.library])
                return context.call_internal(builder, compiled.fndesc, compiled.signature, values)
        else:
            native = compile_native(source, arguments, kind)
            compiled = native.compiled

            def emit(context: Any, builder: Any, values: list[Any]) -> Any:
                kept = _dtypes(compiled.signature.return_type)
                values = [_lent(context, builder, *pair, kept) for pair in zip(arguments, values, strict=True)]
                # Numba runs these before it loads the caller from disk, so the name is known by then.
                reload = partial(_load_helper, source.__qualname__, fingerprint(source), arguments, kind)
                context.active_code_library._reload_init.add(reload)
                return native.emit_call(context, builder, values)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(context, builder, [builder.extract_value(values[0], i) for i in range(len(given))])

        return compiled.signature.return_type(packed), generate

    call.__wrapped__ = function
    return cast(F, call)


def helper[F: Callable[..., Any]](function: F) -> F:
    """Mark a function that a kernel calls to allocate arrays. It is copied into its callers."""
    return cast(F, numba.njit(function, **_INNER))


def routine[F: Callable[..., Any]](function: F) -> F:
    """Like `helper`, but compiled once and called by name. Pass every argument, by position."""
    return _by_name(function, "routine")


def inlined[F: Callable[..., Any]](function: F) -> F:
    """Mark a small function that neither allocates nor returns arrays, and so needs no reference counts."""
    return cast(F, numba.njit(function, forceinline=True, **_OPTIONS["hot"]))


def hot[F: Callable[..., Any]](function: F) -> F:
    """Like `inlined`, but called by name, unless its first argument is `Rows` of fixed size."""
    return _by_name(function, "hot")


def vectorised[F: Callable[..., Any]](function: F) -> F:
    """Like `hot`, for long plain loops: LLVM may unroll them and reorder their sums."""
    return _by_name(function, "long")
