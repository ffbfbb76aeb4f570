"""Memory for a block's large arrays, which the next block takes over.

The system clears each fresh page on its first use. That cost a tenth of a large screen's time.
"""

import math
import weakref
from threading import RLock

import numpy as np

from .simd import MARGIN, aligned_empty
from .types import Float32Array

_LEAST_VALUES = 2**20  # The allocator recycles smaller arrays by itself.
_MOST_SLACK = 1.5  # Of the memory that an array takes over, as a multiple of its size.
_unused: list[Float32Array] = []
_choosing = RLock()


def _memory_for(size: int) -> Float32Array:
    with _choosing:
        for index, memory in enumerate(_unused):
            if size <= len(memory) <= _MOST_SLACK * size:
                return _unused.pop(index)
        # What has waited longest makes room, so that sizes which do not return are not kept.
        del _unused[:1]
    return aligned_empty(size + size // 8)


def recycled(*shape: int) -> Float32Array:
    """An array of any values, whose memory serves again once it and its views are gone.

    It starts on a cache line, and has the margins of `isolated_empty`.
    """
    if (size := math.prod(shape)) < _LEAST_VALUES:
        return aligned_empty(*shape, margin=MARGIN)
    memory = _memory_for(size + 2 * MARGIN)
    array = np.frombuffer(memory.data, np.float32, size, 4 * MARGIN)
    weakref.finalize(array, _unused.append, memory)
    return array.reshape(shape)


def recycled_zeros(*shape: int) -> Float32Array:
    array = recycled(*shape)
    array.fill(0)
    return array


def release() -> None:
    """Give the unused memory back to the system."""
    with _choosing:
        _unused.clear()
