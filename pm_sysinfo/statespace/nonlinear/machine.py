"""Scalar expressions as machine code, which kernels call by its address and so are compiled once for all models.

The code has several routines. Each reads the arrays x, bar, inputs, theta, noise and y, writes to out, and adds to
the gradients of inputs, theta and noise.
"""

import math
import re
import struct
from functools import cache, cached_property
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import get_cython_function_address, intrinsic
from scipy.special import cython_special

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.callback import Callback
from pm_sysinfo.core.linalg import is_covariance
from pm_sysinfo.core.native import inlined, routine
from pm_sysinfo.core.rows import Rows, at, keep_alive, plain, size
from pm_sysinfo.statespace.nonlinear.scalars import Node, Scalar, in_order
from pm_sysinfo.statespace.nonlinear.unrolling import unsupported

MOST_OPERATIONS = 200_000

# The routines. MOVE is the transition, SEE is x ↦ (x, observation), and DENSITY is log p(y | x). Adding LINEAR to
# the first two also gives their Jacobians, transposed, in the rows below. Adding BACK to any pulls back ``bar``.
MOVE, SEE, LINEAR, DENSITY, BACK = 0, 1, 2, 4, 8


class Site(NamedTuple):
    """The code, and the arrays that it reads and adds to at one step."""

    address: float
    inputs: Rows
    theta: Rows
    noise: Rows
    y: Rows
    inputs_bar: Rows
    theta_bar: Rows
    noise_bar: Rows


# Every kernel's first inputs: the code's address, theta, the inputs (one row for all steps, or one for each), the
# covariances of the observation noise and of the process noise, the initial mean and covariance, and the data.
MODEL = "(),(q),(s,k),(p,p),(m,m),(m),(m,m),(n,p)"

type Model = tuple[Any, ...]
type Stores = dict[tuple[str, int], Scalar]

_ARRAYS = ("x", "bar", "out", *Site._fields[1:])
_POINTERS = ", ".join(f"ptr %{name}" for name in _ARRAYS)
_ARITHMETIC = {"Add": "fadd", "Sub": "fsub", "Mul": "fmul", "TrueDiv": "fdiv"}
_COMPARISONS = {"LT": "olt", "GT": "ogt", "LE": "ole", "GE": "oge", "EQ": "oeq", "NEQ": "une"}
_INTRINSICS = {"Abs": "fabs", "RoundHalfToEven": "rint", "RoundHalfAwayFromZero": "round"} | {
    name: name.lower() for name in ("Sqrt", "Floor", "Ceil", "Trunc", "Maximum", "Minimum")
}
_C_LIBRARY = r"a?(sin|cos|tan)h?|atan2|exp(2|m1)?|log(2|10|1p)?|pow|erfc?"
_ENGINES: list[Any] = []  # Compiled graphs hold bare addresses, so the code must stay.


def _special(name: str, count: int) -> int | None:
    """The address of SciPy's function of this many floats."""
    wanted = f'"double ({"double, " * count}int __pyx_skip_dispatch)"'
    for key, capsule in vars(cython_special)["__pyx_capi__"].items():
        if re.fullmatch(rf"(__pyx_fuse_[\d_]+)?{name}", key) and wanted in repr(capsule):
            return int(get_cython_function_address(cython_special.__name__, key))
    return None


def _instructions(node: Node, name: str, arguments: list[str], declared: set[str]) -> list[str]:
    kind, floats = type(node.op).__name__, [f"double {a}" for a in arguments]
    if not arguments:
        return [
            f"{name}p = getelementptr double, ptr %{node.op[0]}, i64 {node.op[1]}",
            f"{name} = load double, ptr {name}p",
        ]
    if kind in _ARITHMETIC:
        return [f"{name} = {_ARITHMETIC[kind]} contract double {', '.join(arguments)}"]
    if kind in _COMPARISONS:
        test = f"{name}c = fcmp {_COMPARISONS[kind]} double {', '.join(arguments)}"
        return [test, f"{name} = select i1 {name}c, double 1.0, double 0.0"]
    if kind == "Switch":
        return [f"{name}c = fcmp une {floats[0]}, 0.0", f"{name} = select i1 {name}c, {floats[1]}, {floats[2]}"]
    function = (getattr(node.op, "nfunc_spec", None) or [""])[0].rpartition(".")[2]
    if kind in _INTRINSICS:
        function = f"llvm.{_INTRINSICS[kind]}.f64"
    elif re.fullmatch(_C_LIBRARY, short := kind.lower().replace("arc", "a")):
        function = short
    elif _special(function, len(floats)):
        function, floats = f"scipy.{len(floats)}.{function}", [*floats, "i32 1"]
    else:
        raise unsupported(node.op)
    declared.add(f"declare double @{function}({', '.join(a.split()[0] for a in floats)}) nounwind memory(none)")
    return [f"{name} = call double @{function}({', '.join(floats)})"]


def _routine(number: int, stores: Stores, declared: set[str]) -> list[str]:
    lines = [f"define internal void @routine{number}({_POINTERS.replace('ptr', 'ptr noalias')}) nounwind {{"]
    names: dict[Node, str] = {}
    seen: set[Node] = set()

    def spell(value: Scalar) -> str:
        return names[value] if isinstance(value, Node) else "0x" + struct.pack(">d", value).hex()

    for k, ((array, position), value) in enumerate(stores.items()):
        for node in in_order([value], seen):
            names[node] = f"%v{len(names)}"
            lines += _instructions(node, names[node], [spell(a) for a in node.arguments], declared)
        if len(names) > MOST_OPERATIONS:
            raise ValueError(f"The model's functions or their derivatives take over {MOST_OPERATIONS:,} operations.")
        lines.append(f"%p{k} = getelementptr double, ptr %{array}, i64 {position}")
        if array == "out":
            lines.append(f"store double {spell(value)}, ptr %p{k}")
        elif value != 0:
            lines += [f"%old{k} = load double, ptr %p{k}", f"%new{k} = fadd contract double %old{k}, {spell(value)}"]
            lines.append(f"store double %new{k}, ptr %p{k}")
    return [*lines, "ret void", "}"]


def assemble(routines: dict[int, Stores]) -> "Code":
    """The code for these routines, each a map from (array, position) to what is stored or added there."""
    declared: set[str] = set()
    lines = [line for number, stores in routines.items() for line in _routine(number, stores, declared)]
    cases = " ".join(f"i64 {number}, label %case{number}" for number in routines)
    lines += [f"define void @entry(i64 %which, {_POINTERS}) nounwind {{", f"switch i64 %which, label %none [{cases}]"]
    for number in routines:
        lines += [f"case{number}:", f"tail call void @routine{number}({_POINTERS})", "ret void"]
    return _code("\n".join([*lines, "none:", "unreachable", "}", *sorted(declared)]))


@cache
def _code(text: str) -> "Code":
    return Code(text)


class Code(Callback):
    """A module in LLVM's language, compiled on first use."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __reduce__(self) -> Any:
        return _code, (self.text,)

    @cached_property
    def _linked(self) -> tuple[Any, str, int]:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        for count, function in set(re.findall(r"@scipy\.(\d)\.(\w+)", self.text)):
            llvm.add_symbol(f"scipy.{count}.{function}", _special(function, int(count)))
        host = {"cpu": llvm.get_host_cpu_name(), "features": llvm.get_host_cpu_features().flatten()}
        # Optimising long routines takes many seconds, and they matter little beside a large filter's own algebra.
        machine = llvm.Target.from_default_triple().create_target_machine(
            **host, opt=int(self.text.count("\n") < 50_000), jit=True
        )
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(self.text), machine)
        engine.finalize_object()
        # The name says nothing of the contents, so a cached graph is right whichever code bears it now.
        name, address = f"pm_sysinfo_code_{len(_ENGINES)}", engine.get_function_address("entry")
        llvm.add_symbol(name, address)
        _ENGINES.append(engine)
        return engine, name, address


@intrinsic
def run(typing: Any, site: Any, which: Any, x: Any, bar: Any, out: Any) -> Any:
    """In a kernel, call routine ``which``. The last three are `Rows`, and ``out`` must not overlap the others."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, *fields = (builder.extract_value(values[0], i) for i in range(len(site)))
        arguments = [values[1], *(builder.extract_value(rows, 0) for rows in (*values[2:], *fields))]
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(builder.inttoptr(builder.fptoui(address, ir.IntType(64)), kind.as_pointer()), arguments)
        return context.get_dummy_value()

    return types.none(site, types.int64, x, bar, out), generate


@inlined
def site_at(step: int, model: Model, bars: tuple[Array, ...]) -> Site:
    """``bars`` starts with the gradients of theta, inputs and noise. To pull nothing back, give ``model[1:]``."""
    return Site(
        model[0][()], at(model[2], step), at(model[1], 0), at(model[3], 0), at(model[7], step),
        at(bars[1], step), at(bars[0], 0), at(bars[2], 0),
    )  # fmt: skip


@inlined
def is_gap(y: Rows) -> bool:
    gap = True
    for j in range(size(y)):
        gap &= math.isnan(y[j])
    return gap


@inlined
def steps_seen(y: Array) -> int:
    """The number of steps up to the last observation."""
    steps = len(y)
    while steps > 0 and is_gap(at(y, steps - 1)):
        steps -= 1
    return steps


@routine
def is_valid(model: Model) -> bool:
    """Whether the three covariances are positive semidefinite."""
    if len(model[2]) != 1 and len(model[2]) != len(model[7]):
        raise ValueError("The inputs of a NonlinearStateSpace no longer have one row for each step of its data.")
    scratch = np.empty((1, max(len(model[3]), len(model[4])) ** 2))
    valid = True
    for cov in (model[3], model[4], model[6]):
        valid &= is_covariance(at(cov, 0), len(cov), plain(at(scratch, 0), len(cov)))
    keep_alive(scratch)
    return valid
