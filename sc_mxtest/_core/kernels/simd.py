"""Sixteen float32 values as one numba value, for sums that must stay in registers.

LLVM vectorises a long loop by itself, but will not carry a row of accumulators through a loop
over scattered cells. It maps these operations to whatever vector width the processor has.
Offsets count from the start of a C-contiguous float32 array, and are not checked.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from .compiler import inline, kernel
from .types import Float32Array

SIMD_WIDTH = 16
MARGIN = 4 * SIMD_WIDTH  # The most values that one step of a vectorised loop takes.
LLVM_VECTOR = ir.VectorType(ir.FloatType(), SIMD_WIDTH)


class Vector(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


_vector = Vector()
FourVectors = tuple[Vector, Vector, Vector, Vector]


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, LLVM_VECTOR)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), LLVM_VECTOR.as_pointer())


def _pick(builder: Any, first: Any, places: Sequence[int], second: Any = None) -> Any:
    order = ir.VectorType(cgutils.int32_t, len(places))(list(places))
    return builder.shuffle_vector(first, second or first, order)


def repeated(builder: Any, value: Any, count: int = SIMD_WIDTH) -> Any:
    """The code that puts one number in every element."""
    empty = ir.VectorType(value.type, count)(ir.Undefined)
    return _pick(builder, builder.insert_element(empty, value, cgutils.int32_t(0)), [0] * count)


def _is_plain(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


@intrinsic
def load(typing_context: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load(_address(context, builder, *call), align=4)

    return (_vector(array, types.int64), generate) if _is_plain(array) else None


@intrinsic
def add_to(typing_context: Any, array: Any, offset: Any, values: Any) -> Any:
    """``array[offset : offset + SIMD_WIDTH] += values``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        builder.store(builder.fadd(builder.load(address, align=4), arguments[2]), address, align=4)
        return context.get_dummy_value()

    return (types.none(array, types.int64, _vector), generate) if _is_plain(array) else None


@intrinsic
def store(typing_context: Any, array: Any, offset: Any, values: Any) -> Any:
    """``array[offset : offset + SIMD_WIDTH] = values``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)
        return context.get_dummy_value()

    return (types.none(array, types.int64, _vector), generate) if _is_plain(array) else None


@intrinsic
def load_two(typing_context: Any, array: Any, offset: Any) -> Any:
    """``array[offset : offset + 2]``, over and over."""

    def generate(context: Any, builder: Any, *call: Any) -> Any:
        address = builder.bitcast(_address(context, builder, *call), ir.DoubleType().as_pointer())
        both = repeated(builder, builder.load(address, align=4), SIMD_WIDTH // 2)
        return builder.bitcast(both, LLVM_VECTOR)

    return (_vector(array, types.int64), generate) if _is_plain(array) else None


@intrinsic
def store_twos(typing_context: Any, array: Any, offset: Any, values: Any) -> Any:
    """``array[offset : offset + SIMD_WIDTH // 2] = values[::2] + values[1::2]``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        even, odd = (_pick(builder, arguments[2], range(first, SIMD_WIDTH, 2)) for first in (0, 1))
        address = _address(context, builder, signature, arguments)
        builder.store(builder.fadd(even, odd), builder.bitcast(address, even.type.as_pointer()), 4)
        return context.get_dummy_value()

    return (types.none(array, types.int64, _vector), generate) if _is_plain(array) else None


@intrinsic
def broadcast(typing_context: Any, value: Any) -> Any:
    """One number in every element."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return repeated(builder, arguments[0])

    return _vector(types.float32), generate


@intrinsic
def multiply_add(typing_context: Any, left: Any, right: Any, total: Any) -> Any:
    """``left * right + total``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(LLVM_VECTOR, [LLVM_VECTOR] * 3)
        fused = cgutils.get_or_insert_function(
            builder.module, kind, f"llvm.fmuladd.v{SIMD_WIDTH}f32"
        )
        return builder.call(fused, arguments)

    return _vector(_vector, _vector, _vector), generate


@inline
def add_multiples(weights: FourVectors, row: Vector, sums: FourVectors) -> FourVectors:
    """Each of the `sums`, plus its own weight times `row`."""
    return (
        multiply_add(weights[0], row, sums[0]),
        multiply_add(weights[1], row, sums[1]),
        multiply_add(weights[2], row, sums[2]),
        multiply_add(weights[3], row, sums[3]),
    )


@intrinsic
def has_many_registers(typing_context: Any) -> Any:
    """Whether eight sums fit in registers. If they do not, four at a time are twice as fast."""

    def generate(context: Any, *_: Any) -> Any:
        _, _, features = context.codegen().magic_tuple()
        return cgutils.bool_t("+avx512f" in features.split(","))

    return types.boolean(), generate


@intrinsic
def total(typing_context: Any, values: Any) -> Any:
    """The sum of the elements."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), LLVM_VECTOR])
        name = f"llvm.vector.reduce.fadd.v{SIMD_WIDTH}f32"
        reduce = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(reduce, [ir.FloatType()(0), arguments[0]], fastmath=("reassoc",))

    return types.float32(_vector), generate


@intrinsic
def transpose(typing_context: Any, source: Any, start: Any, target: Any, to: Any) -> Any:
    """Copy the square of `SIMD_WIDTH` rows at the offset `start`, transposed, to `to`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def addresses(kind: Any, array: Any, offset: Any) -> list[Any]:
            array = context.make_array(kind)(context, builder, array)
            stride = builder.extract_value(array.shape, 1)
            offsets = (builder.add(offset, builder.mul(stride, stride.type(i))) for i in lanes)
            return [builder.gep(array.data, [offset]) for offset in offsets]

        lanes, half, pointer = range(SIMD_WIDTH), SIMD_WIDTH // 2, LLVM_VECTOR.as_pointer()
        orders = [[first + i // 2 + i % 2 * SIMD_WIDTH for i in lanes] for first in (0, half)]
        sources = addresses(signature.args[0], *arguments[:2])
        rows = [builder.load(builder.bitcast(row, pointer), align=4) for row in sources]
        for _ in range(half.bit_length()):  # Each round interleaves the two halves of the rows.
            rows = [_pick(builder, rows[i // 2], orders[i % 2], rows[i // 2 + half]) for i in lanes]
        for row, address in zip(rows, addresses(signature.args[2], *arguments[2:]), strict=True):
            builder.store(row, builder.bitcast(address, pointer), align=4)
        return context.get_dummy_value()

    is_plain = _is_plain(source) and _is_plain(target)
    return (types.none(source, types.int64, target, types.int64), generate) if is_plain else None


@intrinsic
def prefetch(typing_context: Any, array: Any, offset: Any) -> Any:
    """Start to load ``array[offset]`` into the cache. Any offset is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(
            _address(context, builder, signature, arguments), cgutils.voidptr_t
        )
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(hint, [address, *map(cgutils.int32_t, (0, 3, 1))])  # Read, keep, data.
        return context.get_dummy_value()

    return types.none(array, types.int64), generate


def aligned_empty(*shape: int, margin: int = 0) -> Float32Array:
    """Space that starts on a cache line, so that no load of `SIMD_WIDTH` values straddles two."""
    size = int(math.prod(shape))
    padded = np.empty(size + SIMD_WIDTH + 2 * margin, np.float32)
    first = -padded.ctypes.data % (4 * SIMD_WIDTH) // 4 + margin
    return padded[first : first + size].reshape(shape)


def aligned_zeros(*shape: int) -> Float32Array:
    zeros = aligned_empty(*shape)
    zeros.fill(0)
    return zeros


@kernel
def isolated_empty(size: int) -> Float32Array:
    """Space with a margin at each end, for a loop that both stores and sums.

    If such a loop writes close to where it reads, it falls back to scalar code, which sums in
    another order. Without the margin, the allocator would decide the last bits of a result.
    """
    return np.empty(size + 2 * MARGIN, np.float32)[MARGIN : MARGIN + size]
