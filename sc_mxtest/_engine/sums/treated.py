"""Sums over each target's own cells, for 32 genes at once."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from ..._core.kernels import inline, lean_kernel
from ..._core.kernels.simd import (
    SIMD_WIDTH,
    add_to,
    aligned_zeros,
    broadcast,
    load,
    multiply_add,
    prefetch,
    transpose,
)
from ..._core.kernels.types import Float32Array, IntArray
from ..fits.panels import WIDTH
from ..fits.propensity import Propensities
from ..screen import entry_targets
from .panels import TILE


@inline
def prefetch_treated(
    features: Float32Array, gene: int, edges: IntArray, cells: IntArray, target: int
) -> None:
    """Start to load a gene's `features` in a target's cells, which mostly lie side by side."""
    for entry in range(edges[target], edges[target + 1], 2):
        prefetch(features, gene * features.shape[1] + cells[np.uint64(entry)])


@lean_kernel
def _sum_entries(
    features: Float32Array,
    tile_edges: IntArray,
    cell: IntArray,
    target: IntArray,
    weights: Float32Array,
    tile: Float32Array,
    out: Float32Array,
) -> None:
    """Add Σ weight × feature, for an entry's two `weights`, to ``out[target, weight, gene]``."""
    for index in range(len(tile_edges) - 1):
        entry, stop = tile_edges[index], tile_edges[index + 1]
        if entry == stop:
            continue
        size = min(TILE, features.shape[1] - index * TILE)
        whole_genes, whole_cells = len(features) // SIMD_WIDTH, size // SIMD_WIDTH
        for gene in range(0, whole_genes * SIMD_WIDTH, SIMD_WIDTH):
            for i in range(0, whole_cells * SIMD_WIDTH, SIMD_WIDTH):
                start = gene * features.shape[1] + index * TILE + i
                transpose(features, start, tile, i * WIDTH + gene)
        for gene in range(len(features)):
            values = features[gene, index * TILE :]
            for i in range(whole_cells * SIMD_WIDTH * (gene < whole_genes * SIMD_WIDTH), size):
                tile[i, gene] = values[i]
        while entry < stop:
            current = target[np.uint64(entry)]
            low = high = second_low = second_high = broadcast(0)
            while entry < stop and target[np.uint64(entry)] == current:
                at = np.uint64(entry)
                a, b = load(tile, cell[at] * WIDTH), load(tile, cell[at] * WIDTH + SIMD_WIDTH)
                first, second = broadcast(weights[at, 0]), broadcast(weights[at, 1])
                low, high = multiply_add(first, a, low), multiply_add(first, b, high)
                second_low = multiply_add(second, a, second_low)
                second_high = multiply_add(second, b, second_high)
                entry += 1
            sums = low, high, second_low, second_high
            for j in range(4):
                add_to(out, 2 * current * WIDTH + j * SIMD_WIDTH, sums[j])


@dataclass(frozen=True)
class TreatedCells:
    """The treated entries, sorted by tile of cells and then by target.

    `weights` holds each entry's x − p and p, raised to each power that has been asked for.
    """

    tile_edges: NDArray[np.intp]
    cell: NDArray[np.uint16]
    target: NDArray[np.int32]
    weights: dict[int, Float32Array]
    n_targets: int

    @classmethod
    def of(cls, fits: Propensities) -> TreatedCells:
        x = fits.treated
        tile = (x.indices // TILE).astype(np.uint16)
        order = np.argsort(tile, kind="stable")
        target = entry_targets(x).astype(np.int32)
        first = np.column_stack([x.data - fits.at_treated, fits.at_treated]).astype(np.float32)
        first = first.take(order, axis=0)
        return cls(
            np.append(0, np.cumsum(np.bincount(tile))),
            (x.indices % TILE).astype(np.uint16)[order],
            target[order],
            {1: first},
            x.shape[1],
        )

    def sums(self, features: Float32Array, power: int) -> Float32Array:
        """Σ (x − p)ᵏ f and Σ pᵏ f over each target's cells, as [which, gene, target]."""
        if power not in self.weights:
            self.weights[power] = reduce(np.multiply, [self.weights[1]] * power)
        tile, parts = aligned_zeros(TILE, WIDTH), []
        for start in range(0, len(features), WIDTH):
            rows, out = features[start : start + WIDTH], aligned_zeros(self.n_targets, 2, WIDTH)
            weights = self.weights[power]
            _sum_entries(rows, self.tile_edges, self.cell, self.target, weights, tile, out)
            parts.append(out[:, :, : len(rows)].transpose(1, 2, 0))
        return np.concatenate(parts, axis=1)
