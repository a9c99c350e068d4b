"""Fixed-length vectors for Numba, which LLVM lowers to whatever the processor has.

A vector lives in registers. Arithmetic and comparisons work lane by lane, and a scalar on the
right of an operator stands for every lane. Offsets count items from an array's start, unchecked.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

from ..jit import compiled, inlined

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
HAS_AVX512 = "+avx512f" in _FEATURES

_I32 = ir.IntType(32)
# For each byte, the positions of its set bits, and then filler.
_SET_BITS = np.array(
    [sorted(range(8), key=lambda bit: not byte >> bit & 1) for byte in range(256)], np.int32
)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(name=f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def _as_vector(context: Any, builder: Any, value: Any, source: Any, vector: Vector) -> Any:
    if isinstance(source, Vector):
        return value
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    lane = context.cast(builder, value, source, vector.dtype)
    first = builder.insert_element(empty, lane, _I32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_I32, vector.lanes)(None))


def _lanewise(result: Vector, operand: Vector, arguments: tuple, emit: Callable) -> Any:
    """An intrinsic's typing and code, for `emit(builder, *vectors)`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, *pair, operand) for pair in pairs))

    return result(*arguments), generate


def _call_llvm(name: str, builder: Any, *vectors: Any) -> Any:
    kind = vectors[0].type
    name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), vectors)


def _address(context: Any, builder: Any, signature: Any, values: Any, pointee: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), pointee.as_pointer())


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """`lanes` consecutive items; `lanes` is a constant."""
    vector = Vector(array.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(vector)
        return builder.load(_address(context, builder, signature, values, kind), align=1)

    return vector(array, types.intp, lanes), generate


@intrinsic
def item(typing: Any, array: Any, offset: Any) -> Any:
    """One item, without the test for a negative index that `array[offset]` makes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(array.dtype)
        return builder.load(_address(context, builder, signature, values, kind))

    return array.dtype(array, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write a vector of the array's type, or one item."""
    stored = Vector(array.dtype, value.lanes) if isinstance(value, Vector) else array.dtype

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values, values[2].type)
        builder.store(values[2], address, align=1)

    return types.void(array, types.intp, stored), generate


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Start moving an item's cache line towards the core. Any offset is safe."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _I32(0), _I32(3), _I32(1)])  # read, keep near, data

    return types.void(array, types.intp), generate


@intrinsic
def pack(typing: Any, items: Any) -> Any:
    """A vector from a tuple of one type."""
    vector = Vector(items.dtype, items.count)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = ir.Constant(context.get_value_type(vector), ir.Undefined)
        for lane, value in enumerate(cgutils.unpack_tuple(builder, values[0])):
            result = builder.insert_element(result, value, _I32(lane))
        return result

    return vector(items), generate


@intrinsic
def filled(typing: Any, like: Any, value: Any) -> Any:
    """A vector of the same kind as `like`, with `value` in every lane."""
    return _lanewise(like, like, (like, value), lambda builder, _, lanes: lanes)


@intrinsic(prefer_literal=True)
def repeated(typing: Any, vector: Any, times: Any) -> Any:
    """The vector's lanes over and over; `times` is a constant."""
    order = list(range(vector.lanes)) * times.literal_value

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.shuffle_vector(values[0], values[0], ir.VectorType(_I32, len(order))(order))

    return Vector(vector.dtype, len(order))(vector, times), generate


@intrinsic
def widen(typing: Any, vector: Any) -> Any:
    """float32 lanes as float64."""
    wide = ir.VectorType(ir.DoubleType(), vector.lanes)
    result = Vector(types.float64, vector.lanes)
    return _lanewise(result, vector, (vector,), lambda builder, lanes: builder.fpext(lanes, wide))


@intrinsic
def narrow(typing: Any, vector: Any) -> Any:
    """int32 lanes as int16."""
    short = ir.VectorType(ir.IntType(16), vector.lanes)
    result = Vector(types.int16, vector.lanes)
    return _lanewise(result, vector, (vector,), lambda builder, lanes: builder.trunc(lanes, short))


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, in one instruction where there is one."""
    return _lanewise(a, a, (a, b, c), lambda *operands: _call_llvm("fmuladd", *operands))


@intrinsic
def magnitude(typing: Any, vector: Any) -> Any:
    return _lanewise(vector, vector, (vector,), lambda *operands: _call_llvm("fabs", *operands))


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    arguments = (mask, chosen, otherwise)
    return _lanewise(otherwise, otherwise, arguments, ir.IRBuilder.select)


@intrinsic
def select(typing: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen if condition else otherwise` for integers, where a branch would be mispredicted."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = builder.select(*values)
        result.set_metadata("unpredictable", builder.module.add_metadata([]))
        return result

    return types.int64(types.boolean, types.int64, types.int64), generate


@intrinsic
def bits(typing: Any, mask: Any) -> Any:
    """A mask of up to 64 lanes as an integer, lane 0 lowest."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), generate


@intrinsic
def store_bits(typing: Any, array: Any, offset: Any, mask: Any) -> Any:
    """Write a mask to an array of bytes, eight lanes to each."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        packed = builder.bitcast(values[2], ir.IntType(mask.lanes))
        builder.store(packed, _address(context, builder, signature, values, packed.type), align=1)

    return types.void(array, types.intp, mask), generate


@intrinsic
def lowest_bit(typing: Any, value: Any) -> Any:
    """The position of the lowest set bit."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.int64(types.int64), generate


@intrinsic
def count_bits(typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ctpop(values[0])

    return types.int64(types.int64), generate


def _define(function: Any, on_floats: str, on_integers: str, comparison: str = "") -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        method = on_floats if isinstance(a.dtype, types.Float) else on_integers
        result = Vector(types.boolean, a.lanes) if comparison else a
        prefix = [comparison] if comparison else []
        return _lanewise(
            result, a, (a, b), lambda builder, x, y: getattr(builder, method)(*prefix, x, y)
        )

    @overload(function, jit_options={"forceinline": True})
    def choose(a: Any, b: Any) -> Any:
        def implementation(a: Any, b: Any) -> Any:
            return apply(a, b)

        return implementation if isinstance(a, Vector) else None


_define(operator.add, "fadd", "add")
_define(operator.iadd, "fadd", "add")
_define(operator.truediv, "fdiv", "")
_define(operator.sub, "fsub", "sub")
_define(operator.mul, "fmul", "mul")
_define(operator.and_, "", "and_")
_define(operator.or_, "", "or_")
_define(operator.lt, "fcmp_ordered", "icmp_signed", "<")
_define(operator.le, "fcmp_ordered", "icmp_signed", "<=")
_define(operator.ne, "fcmp_ordered", "icmp_signed", "!=")


@inlined
def append_set_bits(found: np.ndarray, count: int, mask: int, base: int) -> int:
    """Append `base` plus each set bit's position to `found[:count]`; return the new count.

    Work gathered this way runs as one long loop, which costs far less than many short loops of
    unpredictable length. `found` needs room for eight items more than it keeps.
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
def aligned(count: int, dtype: Any) -> np.ndarray:
    """An empty array that starts on a cache line, so that no vector straddles two."""
    spare = np.empty(count + 64, dtype)
    skip = (-np.int64(spare.ctypes.data) & 63) // spare.itemsize
    return spare[skip : skip + count]
