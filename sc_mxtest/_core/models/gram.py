"""Z' W Z for a run of rows, a few columns by four, as a design with many columns needs."""

import numpy as np

from ..kernels import inline, kernel, lean_kernel
from ..kernels.simd import (
    SIMD_WIDTH,
    FourVectors,
    add_multiples,
    broadcast,
    has_many_registers,
    load,
    total,
)
from ..kernels.types import Float32Array, Float64Array
from .design import RUN_LENGTH

_STRIDE = RUN_LENGTH + SIMD_WIDTH  # Not a power of two, so that the columns spread over the cache.


@kernel
def gram_scratch(n_columns: int) -> Float32Array:
    return np.zeros(((n_columns + 3) // 4 * 4, _STRIDE), np.float32)


@inline
def _load_four(scratch: Float32Array, at: int) -> FourVectors:
    first, second = load(scratch, at), load(scratch, at + _STRIDE)
    return first, second, load(scratch, at + 2 * _STRIDE), load(scratch, at + 3 * _STRIDE)


@lean_kernel
def add_gram(
    columns: Float32Array,
    start: int,
    weight: Float32Array,
    scratch: Float32Array,
    out: Float64Array,
) -> None:
    """Add to the part of `out` below its diagonal. `weight` is replaced by its square root."""
    size, n_columns = len(weight), len(columns)
    for i in range(size):
        weight[i] = np.sqrt(weight[i])
    for j in range(n_columns):
        column, scaled = columns[j, start:], scratch[j]
        for i in range(size):
            scaled[i] = weight[i] * column[i]
        for i in range(size, size + SIMD_WIDTH):
            scaled[i] = 0
    at_once = 4 if has_many_registers() else 1
    for j in range(0, n_columns, at_once):
        for k in range(0, j + 1, 4):
            row0 = row1 = row2 = row3 = (broadcast(0), broadcast(0), broadcast(0), broadcast(0))
            for i in range(0, size, SIMD_WIDTH):
                right, left = _load_four(scratch, k * _STRIDE + i), j * _STRIDE + i
                row0 = add_multiples(right, load(scratch, left), row0)
                if at_once > 1:
                    row1 = add_multiples(right, load(scratch, left + _STRIDE), row1)
                    row2 = add_multiples(right, load(scratch, left + 2 * _STRIDE), row2)
                    row3 = add_multiples(right, load(scratch, left + 3 * _STRIDE), row3)
            rows = (row0, row1, row2, row3)
            for a in range(min(at_once, n_columns - j)):
                for b in range(min(4, j + a - k)):
                    out[j + a, k + b] += total(rows[a][b])
