"""Fixed-length vectors for Numba, which LLVM lowers to whatever the processor has.

A vector lives in registers. Arithmetic and comparisons work lane by lane, and a scalar on the
right of an operator stands for every lane. Offsets count items from an array's start, unchecked.

To call an `@intrinsic`, leave out its first parameter. Its body runs at compile time, on types.
"""

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import config, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.codegen import get_host_cpu_features
from numba.core.datamodel import DataModelManager
from numba.core.types import Array, IntegerLiteral, Type
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, models, overload, register_model

from ..jit import compiled, inlined

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
HAS_AVX512 = "+avx512f" in _FEATURES
ALIGNMENT = 64  # the bytes of a cache line
SPARE = 8  # the items that `append_set_bits` may write past those that it keeps
WORD = 64  # the most lanes whose mask fits one integer

Values = Sequence[Value]
Emit = Callable[..., Value | None]
Intrinsic = tuple[Signature, Emit]  # what Numba asks of one: its types, and what writes its code

_I32 = ir.IntType(32)
_CONVERSIONS = {
    ("float32", "float64"): "fpext",
    ("float64", "float32"): "fptrunc",
    ("float32", "int32"): "fptosi",
    ("int32", "float32"): "sitofp",
    ("int32", "int16"): "trunc",
}
# For each byte, the positions of its set bits, and then filler.
_SET_BITS = np.array(
    [sorted(range(8), key=lambda bit: not byte >> bit & 1) for byte in range(256)], np.int32
)


class Vector(Type):
    def __init__(self, dtype: Type, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(name=f"Vector({dtype}, {lanes})")

    if TYPE_CHECKING:  # `_define` gives the operators to Numba

        def __sub__(self, other: "Vector | float") -> "Vector": ...
        def __mul__(self, other: "Vector | float") -> "Vector": ...


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def _as_vector(
    context: BaseContext, builder: IRBuilder, value: Value, source: Type, vector: Vector
) -> Value:
    if isinstance(source, Vector):
        return value
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    lane = context.cast(builder, value, source, vector.dtype)
    first = builder.insert_element(empty, lane, _I32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_I32, vector.lanes)(None))


def _lanewise(
    result: Vector, operand: Vector, arguments: tuple[Type, ...], emit: Emit
) -> Intrinsic:
    """An intrinsic's typing and code, for `emit(builder, *vectors)`."""

    def generate(context: BaseContext, builder: IRBuilder, call: Signature, args: Values) -> Value:
        pairs = zip(args, call.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, *pair, operand) for pair in pairs))

    return result(*arguments), generate


def _call_llvm(name: str, builder: IRBuilder, *vectors: Value) -> Value:
    kind = vectors[0].type
    name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), vectors)


def _address(
    context: BaseContext, builder: IRBuilder, call: Signature, args: Values, pointee: ir.Type
) -> Value:
    data = context.make_array(call.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), pointee.as_pointer())


@intrinsic(prefer_literal=True)
def load(_: Context, array: Array, offset: Type, lanes: IntegerLiteral) -> Intrinsic:
    """`lanes` consecutive items; `lanes` is a constant."""
    vector = Vector(array.dtype, lanes.literal_value)

    def generate(context: BaseContext, builder: IRBuilder, call: Signature, args: Values) -> Value:
        kind = context.get_value_type(vector)
        return builder.load(_address(context, builder, call, args, kind), align=1)

    return vector(array, types.intp, lanes), generate


@intrinsic
def item(_: Context, array: Array, offset: Type) -> Intrinsic:
    """One item, without the test for a negative index that `array[offset]` makes."""

    def generate(context: BaseContext, builder: IRBuilder, call: Signature, args: Values) -> Value:
        kind = context.get_value_type(array.dtype)
        return builder.load(_address(context, builder, call, args, kind))

    return array.dtype(array, types.intp), generate


@intrinsic
def store(_: Context, array: Array, offset: Type, value: Type) -> Intrinsic:
    """Write a vector of the array's type, or one item."""
    stored = Vector(array.dtype, value.lanes) if isinstance(value, Vector) else array.dtype

    def generate(context: BaseContext, builder: IRBuilder, call: Signature, args: Values) -> None:
        address = _address(context, builder, call, args, args[2].type)
        builder.store(args[2], address, align=1)

    return types.void(array, types.intp, stored), generate


@intrinsic
def opaque(_: Context, value: Type) -> Intrinsic:
    """The same integer, but LLVM cannot tell, so what depends on it stays where it is written."""

    def generate(context: BaseContext, builder: IRBuilder, call: Signature, args: Values) -> Value:
        kind = ir.FunctionType(args[0].type, [args[0].type])
        return builder.asm(kind, "", "=r,0", args, side_effect=True)

    return types.int64(types.int64), generate


@intrinsic
def align_stack(_: Context) -> Intrinsic:
    """Start the caller's frame on a cache line, so that no vector that it spills straddles two."""

    def generate(context: BaseContext, builder: IRBuilder, call: Signature, args: Values) -> None:
        slot = cgutils.alloca_once(builder, _I32)
        slot.align = ALIGNMENT
        builder.asm(ir.FunctionType(ir.VoidType(), [slot.type]), "", "r", [slot], side_effect=True)

    return types.void(), generate


@intrinsic
def pack(_: Context, items: Type) -> Intrinsic:
    """A vector from a tuple of one type."""
    vector = Vector(items.dtype, items.count)

    def generate(context: BaseContext, builder: IRBuilder, call: Signature, args: Values) -> Value:
        result = ir.Constant(context.get_value_type(vector), ir.Undefined)
        for lane, value in enumerate(cgutils.unpack_tuple(builder, args[0])):
            result = builder.insert_element(result, value, _I32(lane))
        return result

    return vector(items), generate


@intrinsic(prefer_literal=True)
def full(_: Context, lanes: IntegerLiteral, value: Type, dtype: types.DTypeSpec) -> Intrinsic:
    """Like `numpy.full`; `lanes` is a constant."""
    vector = Vector(dtype.dtype, lanes.literal_value)

    def generate(context: BaseContext, builder: IRBuilder, call: Signature, args: Values) -> Value:
        return _as_vector(context, builder, args[1], call.args[1], vector)

    return vector(lanes, value, dtype), generate


@intrinsic
def full_like(_: Context, like: Vector, value: Type) -> Intrinsic:
    """Like `numpy.full_like`."""
    return _lanewise(like, like, (like, value), lambda builder, _, lanes: lanes)


def _shuffled(vector: Vector, constant: IntegerLiteral, order: list[int]) -> Intrinsic:
    def generate(context: BaseContext, builder: IRBuilder, call: Signature, args: Values) -> Value:
        return builder.shuffle_vector(args[0], args[0], ir.VectorType(_I32, len(order))(order))

    return Vector(vector.dtype, len(order))(vector, constant), generate


@intrinsic(prefer_literal=True)
def repeated(_: Context, vector: Vector, times: IntegerLiteral) -> Intrinsic:
    """The vector's lanes over and over; `times` is a constant."""
    return _shuffled(vector, times, list(range(vector.lanes)) * times.literal_value)


@intrinsic(prefer_literal=True)
def transposed(_: Context, vector: Vector, columns: IntegerLiteral) -> Intrinsic:
    """The lanes as a matrix, column by column; `columns` is a constant."""
    order = np.arange(vector.lanes).reshape(-1, columns.literal_value).T
    return _shuffled(vector, columns, order.ravel().tolist())


@intrinsic
def convert(_: Context, vector: Vector, dtype: types.NumberClass) -> Intrinsic:
    """Like `astype`: between float32 and any of float64 and int32, or from int32 to int16."""
    result = Vector(dtype.instance_type, vector.lanes)
    method = _CONVERSIONS[vector.dtype.name, result.dtype.name]

    def generate(context: BaseContext, builder: IRBuilder, call: Signature, args: Values) -> Value:
        return getattr(builder, method)(args[0], context.get_value_type(result))

    return result(vector, dtype), generate


@intrinsic
def reinterpret(_: Context, vector: Vector, dtype: types.NumberClass) -> Intrinsic:
    """Like `view`: the same bits as another type of the same width."""
    result = Vector(dtype.instance_type, vector.lanes)

    def generate(context: BaseContext, builder: IRBuilder, call: Signature, args: Values) -> Value:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(vector, dtype), generate


@intrinsic
def fma(_: Context, a: Type, b: Type, c: Type) -> Intrinsic:
    """`a * b + c`, in one instruction where there is one."""
    return _lanewise(a, a, (a, b, c), lambda *operands: _call_llvm("fmuladd", *operands))


@intrinsic
def magnitude(_: Context, vector: Vector) -> Intrinsic:
    return _lanewise(vector, vector, (vector,), lambda *operands: _call_llvm("fabs", *operands))


@intrinsic
def where(_: Context, mask: Vector, chosen: Type, otherwise: Type) -> Intrinsic:
    arguments = (mask, chosen, otherwise)
    return _lanewise(otherwise, otherwise, arguments, IRBuilder.select)


@intrinsic
def select(_: Context, condition: Type, chosen: Type, otherwise: Type) -> Intrinsic:
    """`chosen if condition else otherwise` for integers, where a branch would be mispredicted."""

    def generate(context: BaseContext, builder: IRBuilder, call: Signature, args: Values) -> Value:
        result = builder.select(*args)
        result.set_metadata("unpredictable", builder.module.add_metadata([]))
        return result

    return types.int64(types.boolean, types.int64, types.int64), generate


@intrinsic
def bits(_: Context, mask: Vector) -> Intrinsic:
    """A mask of up to 64 lanes as an integer, lane 0 lowest."""

    def generate(context: BaseContext, builder: IRBuilder, call: Signature, args: Values) -> Value:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), generate


@intrinsic
def lowest_bit(_: Context, value: Type) -> Intrinsic:
    """The position of the lowest set bit."""

    def generate(context: BaseContext, builder: IRBuilder, call: Signature, args: Values) -> Value:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), generate


@intrinsic
def count_bits(_: Context, value: Type) -> Intrinsic:
    def generate(context: BaseContext, builder: IRBuilder, call: Signature, args: Values) -> Value:
        return builder.ctpop(args[0])

    return types.int64(types.int64), generate


def _define(function: Callable, on_floats: str, on_integers: str, comparison: str = "") -> None:
    @intrinsic
    def apply(_: Context, a: Type, b: Type) -> Intrinsic:
        method = on_floats if isinstance(a.dtype, types.Float) else on_integers
        result = Vector(types.boolean, a.lanes) if comparison else a
        prefix = [comparison] if comparison else []
        return _lanewise(
            result, a, (a, b), lambda builder, x, y: getattr(builder, method)(*prefix, x, y)
        )

    @overload(function, jit_options={"forceinline": True})
    def choose(a: Type, b: Type) -> Callable | None:
        def implementation(a: Type, b: Type) -> Vector:
            return apply(a, b)

        return implementation if isinstance(a, Vector) else None


_define(operator.add, "fadd", "add")
_define(operator.iadd, "fadd", "add")
_define(operator.truediv, "fdiv", "")
_define(operator.sub, "fsub", "sub")
_define(operator.mul, "fmul", "mul")
_define(operator.and_, "", "and_")
_define(operator.lt, "fcmp_ordered", "icmp_signed", "<")
_define(operator.le, "fcmp_ordered", "icmp_signed", "<=")
_define(operator.ne, "fcmp_ordered", "icmp_signed", "!=")


@inlined
def append_set_bits(found: np.ndarray, count: int, mask: int, base: int) -> int:
    """Append `base` plus each set bit's position to `found[:count]`; return the new count.

    Work gathered this way runs as one long loop, which costs far less than many short loops of
    unpredictable length. `found` needs room for SPARE items more than it keeps.
    """
    for first in range(0, 64, 8):
        count = append_byte(found, count, mask >> first & 255, base + first)
    return count


@inlined
def append_byte(found: np.ndarray, count: int, byte: int, base: int) -> int:
    """`append_set_bits` for a mask of eight bits."""
    store(found, count, load(_SET_BITS, byte * 8, 8) + base)
    return count + count_bits(byte)


@inlined
def split(value: int, size: int) -> tuple[int, int]:
    """`divmod` where neither is negative, which for a power of two is a shift and a mask."""
    whole, rest = np.uint64(value) // np.uint64(size), np.uint64(value) % np.uint64(size)
    return np.int64(whole), np.int64(rest)  # type: ignore[return-value]


@compiled
def aligned(count: int, dtype: type) -> np.ndarray:
    """An empty array that starts on a cache line, so that no vector straddles two."""
    return align(np.empty(count + ALIGNMENT, dtype))


@inlined
def align(array: np.ndarray) -> np.ndarray:
    """All but `ALIGNMENT` of an array's items, starting on a cache line."""
    skip = (-np.int64(array.ctypes.data) & ALIGNMENT - 1) // array.itemsize
    return array[skip : skip + array.size - ALIGNMENT]
