"""`Rows`: a bare pointer to rows of floats, with explicit SIMD, for small matrices inside kernels.

BLAS calls and Numba's array views cost more than the arithmetic on a 4x4 or 20x20 matrix. A `Rows`
has ``size`` numbers in a row, padded with zeros to ``width``, a multiple of its SIMD ``lanes``. The
lanes are part of its Numba type, and so is the size where it is small, so one source compiles to
unrolled code for tiny matrices and to vector loops for the rest. ``X[i, j]`` is an element, and
``X[j]`` an element of the first row. Nothing is bounds-checked and no memory is owned: see `keep_alive`.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

type Rows = Any

WIDEST = 8
_DOUBLE, _INDEX, _LANE = ir.DoubleType(), ir.IntType(64), ir.IntType(32)


def fixed_size(size: int | None) -> int:
    """The compile-time size to give `padded`: 1, 2 or 4 if ``size`` fits, else 0 for any size."""
    return next((fixed for fixed in (1, 2, 4) if size is not None and size <= fixed), 0)


class RowsType(types.Type):
    def __init__(self, lanes: int, fixed: int) -> None:
        self.lanes, self.fixed = lanes, fixed
        super().__init__(f"Rows({lanes}, {fixed})")


def is_fixed(kind: types.Type) -> bool:
    return isinstance(kind, RowsType) and kind.fixed > 0


class ChunkType(types.Type):
    """As many adjacent floats as a `Rows` has lanes, held in a register."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"Chunk({lanes})")


@register_model(RowsType)
class _RowsModel(models.StructModel):
    def __init__(self, manager: Any, kind: RowsType) -> None:
        super().__init__(manager, kind, [("data", types.CPointer(types.float64)), ("size", types.int64)])


@register_model(ChunkType)
class _ChunkModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: ChunkType) -> None:
        super().__init__(manager, kind, ir.VectorType(_DOUBLE, kind.lanes))


def _size(builder: Any, kind: RowsType, rows: Any) -> Any:
    return _INDEX(kind.fixed) if kind.fixed else builder.extract_value(rows, 1)


def _width(builder: Any, kind: RowsType, rows: Any) -> Any:
    return builder.and_(builder.add(_size(builder, kind, rows), _INDEX(kind.lanes - 1)), _INDEX(-kind.lanes))


def _address(builder: Any, kind: RowsType, rows: Any, i: Any, j: Any) -> Any:
    offset = builder.add(builder.mul(i, _width(builder, kind, rows)), j)
    return builder.gep(builder.extract_value(rows, 0), [offset], inbounds=True)


def _chunk_address(builder: Any, kind: RowsType, rows: Any, i: Any, j: Any) -> Any:
    return builder.bitcast(_address(builder, kind, rows, i, j), ir.VectorType(_DOUBLE, kind.lanes).as_pointer())


def _shuffle(builder: Any, a: Any, b: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_LANE, len(picks))(picks))


def _splat(builder: Any, value: Any, lanes: int) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    first = builder.insert_element(ir.VectorType(_DOUBLE, lanes)(ir.Undefined), value, _LANE(0))
    return _shuffle(builder, first, first, [0] * lanes)


def _typed(result: types.Type, arguments: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """What an intrinsic returns, given ``emit(builder, *values)``."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = emit(builder, *values)
        return context.get_dummy_value() if result == types.none else value

    return result(*(types.int64 if isinstance(a, types.Integer) else a for a in arguments)), generate


@intrinsic(prefer_literal=True)
def padded(typing: Any, memory: Any, size: Any, fixed: Any) -> Any:
    """SIMD rows that start at the first cache line in ``memory``, which needs `WIDEST` floats to spare."""
    kind = RowsType(fixed.literal_value or WIDEST, fixed.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(memory)(context, builder, values[0]).data
        start = builder.and_(builder.add(builder.ptrtoint(data, _INDEX), _INDEX(63)), _INDEX(-64))
        return cgutils.make_anonymous_struct(builder, [builder.inttoptr(start, data.type), values[1]])

    return kind(memory, types.int64, fixed), generate


@intrinsic
def at(typing: Any, array: Any, step: Any) -> Any:
    """``array[step]`` of a C-ordered float array as unpadded rows; its last entry if it is shorter."""
    if array.layout != "C" or array.dtype != types.float64:
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        view = context.make_array(array)(context, builder, values[0])
        length, *rest = cgutils.unpack_tuple(builder, view.shape)
        last = builder.sub(length, _INDEX(1))
        offset = builder.select(builder.icmp_signed("<", values[1], last), values[1], last)
        for extent in rest:
            offset = builder.mul(offset, extent)
        data = builder.gep(view.data, [offset])
        return cgutils.make_anonymous_struct(builder, [data, rest[-1] if rest else _INDEX(1)])

    return RowsType(1, 0)(array, types.int64), generate


@intrinsic
def plain(typing: Any, rows: Any, size: Any) -> Any:
    """The same memory as unpadded rows of another size."""
    return _typed(RowsType(1, 0), (rows, size), lambda builder, value, n: builder.insert_value(value, n, 1))


@intrinsic
def like(typing: Any, model: Any, rows: Any) -> Any:
    """The memory of ``rows`` with the lanes of ``model``, to move chunks between their first rows."""
    return _typed(model, (model, rows), lambda builder, _, value: value)


@intrinsic
def keep_alive(typing: Any, owner: Any) -> Any:
    """Numba frees an array after its last mention. Mention it here, after the last use of its `Rows`."""
    return _typed(types.none, (owner,), lambda builder, value: None)


@intrinsic
def readonly(typing: Any, array: Any) -> Any:
    """An array with the type of a kernel's input, so that what it is passed to is not compiled again."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        context.nrt.incref(builder, array, values[0])
        return values[0]

    return array.copy(readonly=True)(array), generate


@intrinsic
def size(typing: Any, rows: Any) -> Any:
    return _typed(types.int64, (rows,), lambda builder, value: _size(builder, rows, value))


@intrinsic
def width(typing: Any, rows: Any) -> Any:
    return _typed(types.int64, (rows,), lambda builder, value: _width(builder, rows, value))


@intrinsic
def lanes(typing: Any, rows: Any) -> Any:
    return _typed(types.int64, (rows,), lambda builder, value: _INDEX(rows.lanes))


@intrinsic
def row(typing: Any, rows: Any, i: Any) -> Any:
    """The rows from ``i`` on."""

    def emit(builder: Any, value: Any, start: Any) -> Any:
        return builder.insert_value(value, _address(builder, rows, value, start, _INDEX(0)), 0)

    return _typed(rows, (rows, i), emit)


@intrinsic
def load(typing: Any, rows: Any, i: Any, j: Any) -> Any:
    """The chunk of row ``i`` that starts at column ``j``."""

    def emit(builder: Any, *place: Any) -> Any:
        return builder.load(_chunk_address(builder, rows, *place), align=8)

    return _typed(ChunkType(rows.lanes), (rows, i, j), emit)


@intrinsic
def store(typing: Any, rows: Any, i: Any, j: Any, chunk: Any) -> Any:
    def emit(builder: Any, *values: Any) -> None:
        builder.store(values[3], _chunk_address(builder, rows, *values[:3]), align=8)

    return _typed(types.none, (rows, i, j, chunk), emit)


@intrinsic
def zeros(typing: Any, rows: Any) -> Any:
    """A chunk of zeros that suits ``rows``."""
    return _typed(ChunkType(rows.lanes), (rows,), lambda *_: ir.VectorType(_DOUBLE, rows.lanes)(None))


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c`` for chunks; ``a`` may be a float."""

    def emit(builder: Any, factor: Any, x: Any, y: Any) -> Any:
        product = builder.fmul(_splat(builder, factor, b.lanes), x, flags=("contract", "nsz"))
        return builder.fadd(product, y, flags=("contract", "nsz"))

    return _typed(b, (a, b, c), emit)


@intrinsic
def total(typing: Any, chunk: Any) -> Any:
    """The sum of a chunk's lanes."""

    def emit(builder: Any, value: Any) -> Any:
        while (half := value.type.count // 2) > 0:
            halves = (_shuffle(builder, value, value, list(range(at, at + half))) for at in (0, half))
            value = builder.fadd(*halves)
        return builder.extract_element(value, _LANE(0))

    return _typed(types.float64, (chunk,), emit)


@intrinsic
def transpose_tile(typing: Any, out: Any, rows: Any, i: Any, j: Any) -> Any:
    """Write the transpose of the lanes-by-lanes tile at ``rows[i, j]`` to ``out[j, i]``."""
    n = rows.lanes

    def emit(builder: Any, target: Any, source: Any, top: Any, left: Any) -> None:
        def address(base: Any, first: Any, k: int, column: Any) -> Any:
            return _chunk_address(builder, rows, base, builder.add(first, _INDEX(k)), column)

        tile = [builder.load(address(source, top, k, left), align=8) for k in range(n)]
        # Each round swaps one bit of the row number with the same bit of the lane number.
        for bit in (1 << power for power in range(n.bit_length() - 1)):
            low = [n + lane - bit if lane & bit else lane for lane in range(n)]
            high = [pick + bit for pick in low]
            tile = [_shuffle(builder, tile[k & ~bit], tile[k | bit], high if k & bit else low) for k in range(n)]
        for k in range(n):
            builder.store(tile[k], address(target, left, k, top), align=8)

    return _typed(types.none, (out, rows, i, j), emit)


@type_callable(operator.getitem)
def _type_get(context: Any) -> Any:
    return lambda rows, index: types.float64 if isinstance(rows, RowsType) else None


@type_callable(operator.setitem)
def _type_set(context: Any) -> Any:
    return lambda rows, index, value: types.none if isinstance(rows, RowsType) else None


def _element(builder: Any, signature: Any, values: Any) -> Any:
    pair = isinstance(signature.args[1], types.BaseTuple)
    i, j = cgutils.unpack_tuple(builder, values[1]) if pair else (_INDEX(0), values[1])
    return _address(builder, signature.args[0], values[0], i, j)


@lower_builtin(operator.getitem, RowsType, types.Any)
def _get(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_element(builder, signature, values))


@lower_builtin(operator.setitem, RowsType, types.Any, types.Any)
def _set(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    value = context.cast(builder, values[2], signature.args[2], types.float64)
    builder.store(value, _element(builder, signature, values))
    return context.get_dummy_value()
