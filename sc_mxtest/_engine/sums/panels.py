"""Sums over the reference cells, for all columns of a panel at once.

A *panel* is a reference cells × `panel_width` array: the propensities of that many targets, or that
many columns of a basis for them. The reference cells are cut into tiles, whose part of a panel
stays in the cache while every gene of a block is summed against it.
"""

import numpy as np

from ..._core.kernels import lean_kernel
from ..._core.kernels.simd import (
    SIMD_WIDTH,
    add_multiples,
    add_to,
    broadcast,
    has_many_registers,
    load,
    prefetch,
)
from ..._core.kernels.types import Float32Array, IntArray

TILE = 4096  # Cells whose part of a panel, 512 kB, stays in the second-level cache.


@lean_kernel
def sum_features(
    panel: Float32Array,
    tiles: IntArray,
    features: Float32Array,
    genes: IntArray,
    first: int,
    out: Float32Array,
) -> None:
    """Add Σ feature × column to ``out[k, stratum]``, for the k-th of the rows `genes`.

    The panel begins at the cell `first`.
    """
    last, width, zero = len(genes) - 1, panel.shape[1], broadcast(0)
    at_once = width if has_many_registers() else SIMD_WIDTH
    for tile in range(len(tiles)):
        start, stop, stratum = tiles[tile, 0], tiles[tile, 1], tiles[tile, 2]
        for k in range(0, len(genes), 4):  # Four genes share each load of the panel.
            f0, f1 = features[genes[k], start:], features[genes[min(k + 1, last)], start:]
            f2 = features[genes[min(k + 2, last)], start:]
            f3 = features[genes[min(k + 3, last)], start:]
            for column in range(0, width, at_once):
                low = high = (zero, zero, zero, zero)
                for i in range(stop - start):
                    row = (start - first + i) * width + column
                    values = broadcast(f0[i]), broadcast(f1[i]), broadcast(f2[i]), broadcast(f3[i])
                    low = add_multiples(values, load(panel, row), low)
                    if at_once > SIMD_WIDTH:
                        high = add_multiples(values, load(panel, row + SIMD_WIDTH), high)
                for j in range(min(4, len(genes) - k)):
                    place = ((k + j) * out.shape[1] + stratum) * out.shape[2] + column
                    add_to(out, place, low[j])
                    if at_once > SIMD_WIDTH:
                        add_to(out, place + SIMD_WIDTH, high[j])


@lean_kernel
def sum_bins(
    panel: Float32Array,
    tiles: IntArray,
    residual: Float32Array,
    order: IntArray,
    starts: IntArray,
    genes: IntArray,
    out: Float32Array,
) -> None:
    """Add each bin's Σ c, Σ c a, Σ c a² and Σ c² to ``out[k, moment, bin, stratum]``.

    c is a column of the panel, and a the residual of the k-th of `genes`. `order` lists each
    tile's cells by bin, and ``starts[gene, tile]`` says where in it each bin begins.
    """
    (n_bins, n_strata, columns), width = out.shape[2:], panel.shape[1]
    zero, one, stride = broadcast(0), broadcast(1), n_bins * n_strata * columns
    at_once = width if has_many_registers() else SIMD_WIDTH
    for tile in range(len(tiles)):
        start, stratum = tiles[tile, 0], tiles[tile, 2]
        for k in range(len(genes)):
            values, cells = residual[genes[k], start:], order[genes[k], start:]
            edges = starts[genes[k], tile]
            for i in range(0, tiles[tile, 1] - start, SIMD_WIDTH):  # They are read in no order.
                prefetch(
                    residual, genes[min(k + 1, len(genes) - 1)] * residual.shape[1] + start + i
                )
            for column in range(0, width, at_once):
                for bin_ in range(n_bins):
                    if edges[bin_] == edges[bin_ + 1]:
                        continue
                    low = high = (zero, zero, zero, zero)
                    for i in range(np.uint64(edges[bin_]), np.uint64(edges[bin_ + 1])):
                        row, value = (start + cells[i]) * width + column, values[cells[i]]
                        a, b, c = broadcast(value), broadcast(value * value), load(panel, row)
                        low = add_multiples((one, a, b, c), c, low)
                        if at_once > SIMD_WIDTH:
                            c = load(panel, row + SIMD_WIDTH)
                            high = add_multiples((one, a, b, c), c, high)
                    place = 4 * k * stride + (bin_ * n_strata + stratum) * columns + column
                    for j in range(4):
                        add_to(out, place + j * stride, low[j])
                        if at_once > SIMD_WIDTH:
                            add_to(out, place + j * stride + SIMD_WIDTH, high[j])
