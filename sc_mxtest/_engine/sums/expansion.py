"""From sums against the basis to each pair's sums against its own target."""

import numpy as np

from ..._core.kernels import inline, kernel
from ..._core.kernels.recycling import recycled
from ..._core.kernels.simd import (
    SIMD_WIDTH,
    FourVectors,
    add_multiples,
    broadcast,
    has_many_registers,
    load,
    load_two,
    store_twos,
)
from ..._core.kernels.types import Float32Array, IntArray

GROUP = SIMD_WIDTH // 2  # A vector holds so many rows, for two loadings.
_CACHED_LOADINGS = 2**17  # 512 kB of them stay in the second-level cache for all genes of a block.
Four = tuple[int, int, int, int]


def expand(
    loadings: Float32Array, sums: Float32Array, groups: IntArray, gene: IntArray, target: IntArray
) -> Float32Array:
    """Turn sums against the basis into sums against what has each target's `loadings`.

    A gene has that many `groups` of `GROUP` rows, and loading j of a row is at
    ``sums[gene, group, j // 2, row, j % 2]``. Pairs are sorted by gene and then by target, and
    the result is pairs × all rows.
    """
    out = recycled(len(gene), sums.shape[1] * GROUP)
    _expand(sums, groups, loadings, np.searchsorted(gene, np.arange(len(sums) + 1)), target, out)
    return out


def in_twos(values: Float32Array) -> Float32Array:
    """`values` with its last axis made even, as `expand` needs the loadings."""
    out = np.zeros((*values.shape[:-1], -(-values.shape[-1] // 2) * 2), np.float32)
    out[..., : values.shape[-1]] = values
    return out


@inline
def _four_loadings(loadings: Float32Array, starts: Four, j: int) -> FourVectors:
    one, two = load_two(loadings, starts[0] + j), load_two(loadings, starts[1] + j)
    return one, two, load_two(loadings, starts[2] + j), load_two(loadings, starts[3] + j)


@inline
def _four_starts(target: IntArray, first: int, last: int, length: int) -> Four:
    one, two = target[min(first, last)] * length, target[min(first + 1, last)] * length
    return one, two, target[min(first + 2, last)] * length, target[min(first + 3, last)] * length


@kernel
def _expand(
    sums: Float32Array,
    groups: IntArray,
    loadings: Float32Array,
    edges: IntArray,
    target: IntArray,
    out: Float32Array,
) -> None:
    """A matrix product. Unlike BLAS's, a pair's rounding does not depend on the other pairs."""
    cursors, length = edges[:-1].copy(), loadings.shape[1]
    step, at_once = max(_CACHED_LOADINGS // length, 64), 8 if has_many_registers() else 4
    for reached in range(step, len(loadings) + step, step):
        for gene in range(len(sums)):
            start = stop = cursors[gene]
            while stop < edges[gene + 1] and target[stop] < reached:
                stop += 1
            cursors[gene] = stop
            for group in range(groups[gene]):
                offset = (gene * sums.shape[1] + group) * length * GROUP
                for first in range(start, stop, at_once):
                    early = _four_starts(target, first, stop - 1, length)
                    late = _four_starts(target, first + 4, stop - 1, length)
                    low = high = (broadcast(0), broadcast(0), broadcast(0), broadcast(0))
                    for j in range(0, length, 2):
                        rows = load(sums, offset + j * GROUP)
                        low = add_multiples(_four_loadings(loadings, early, j), rows, low)
                        if at_once > 4:
                            high = add_multiples(_four_loadings(loadings, late, j), rows, high)
                    found = low + high
                    for k in range(min(at_once, stop - first)):
                        store_twos(out, (first + k) * out.shape[1] + group * GROUP, found[k])
