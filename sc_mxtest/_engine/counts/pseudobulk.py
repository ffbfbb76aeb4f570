"""One reading of some genes, summed by target, by stratum and against the design's columns."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..._core.kernels import kernel, thread_count, thread_map
from ..._core.kernels.types import CountArray, Float32Array, Float64Array, IntArray
from .readers import GeneReader, MemoryReader
from .shares import Groups

_SAMPLED_CELLS = 2_000  # Enough for a variance to a few percent.
_GENES_PER_BLOCK, _ROWS_PER_TILE = 16, 256
_MOST_STRIPES = 4  # Each holds sums of its own, as targets × genes.
_GRID = 2**16  # Columns are rounded to it, so that their sums are exact in any order.

Tiles = Iterable[tuple[int, Float32Array]]  # The first cell, and cells × genes from it on.


@kernel
def _add_up(
    counts: Float32Array,
    first: int,
    pointers: IntArray,
    targets: IntArray,
    strata: IntArray,
    columns: Float64Array,
    by_target: Float64Array,
    by_stratum: Float64Array,
    by_column: Float64Array,
) -> None:
    """Add a tile to the sums. `strata` and `columns`, cells × d, cover the reference cells."""
    n_genes = by_target.shape[1]
    for line in range(len(counts)):
        cell = first + line
        for entry in range(pointers[cell], pointers[cell + 1]):
            target = np.uint32(targets[entry])
            for gene in range(n_genes):
                by_target[target, gene] += counts[line, gene]
        if cell < len(strata):
            stratum = np.uint32(strata[cell])
            for gene in range(n_genes):
                by_stratum[stratum, gene] += counts[line, gene]
            for column in range(len(by_column)):
                value = columns[cell, column]
                for gene in range(n_genes):
                    by_column[column, gene] += value * counts[line, gene]


@kernel
def _spread_rows(
    data: CountArray,
    indices: IntArray,
    pointers: IntArray,
    rows: IntArray,
    slots: IntArray,
    out: Float32Array,
) -> None:
    for line in range(len(rows)):
        for entry in range(np.uint64(pointers[rows[line]]), np.uint64(pointers[rows[line] + 1])):
            out[line, np.uint32(slots[np.uint32(indices[entry])])] = data[entry]


def _rows(reader: MemoryReader, genes: NDArray[np.intp], firsts: range) -> Tiles:
    """Tiles of a CSR matrix. All other genes land in one more column, which saves a branch."""
    matrix = reader.matrix
    slots = np.full(matrix.shape[1], len(genes), np.int32)
    slots[genes] = np.arange(len(genes))
    for first in firsts:
        rows = reader.rows[first : first + _ROWS_PER_TILE]
        counts = np.zeros((len(rows), len(genes) + 1), np.float32)
        _spread_rows(matrix.data, matrix.indices, matrix.indptr, rows, slots, counts)
        yield first, counts


def _transposed(counts: Float32Array, n_cells: int = 4_096) -> Tiles:
    for first in range(0, counts.shape[1], n_cells):
        yield first, np.ascontiguousarray(counts[:, first : first + n_cells].T)


@dataclass(frozen=True)
class Pseudobulk:
    """The genes' counts, with the most abundant gene in the first column.

    `by_stratum` and `by_column` are over the reference cells. `sample` has the counts of
    `cells`, which are of both arms: variances from a few controls would lean the way they do.
    """

    by_target: Float64Array
    by_stratum: Float64Array
    by_column: Float64Array
    sample: Float64Array
    cells: NDArray[np.intp]

    @classmethod
    def read(
        cls,
        reader: GeneReader,
        genes: NDArray[np.intp],
        groups: Groups,
        columns: Float64Array,
        genes_per_block: int,
        n_jobs: int | None,
    ) -> Pseudobulk:
        cut, treated = groups.n_reference, groups.treated
        cells = np.flatnonzero(groups.compared)
        cells = cells[:: -(-len(cells) // _SAMPLED_CELLS)]
        rounded = np.ascontiguousarray(np.rint(columns[:, :cut].T * _GRID) / _GRID)
        layout = treated.indptr, treated.indices, groups.strata[:cut], rounded
        heights = treated.shape[1], groups.n_strata, len(columns), len(cells)

        def add_up(tiles: Tiles, n_genes: int) -> list[Float64Array]:
            *sums, sample = (np.zeros((height, n_genes)) for height in heights)
            for first, counts in tiles:
                _add_up(counts, first, *layout, *sums)
                inside = slice(*np.searchsorted(cells, [first, first + len(counts)]))
                sample[inside] = counts[cells[inside] - first, :n_genes]
            return [*sums, sample]

        def of_genes(block: NDArray[np.intp]) -> list[Float64Array]:
            return add_up(_transposed(reader.read(block)), len(block))

        if isinstance(reader, MemoryReader) and getattr(reader.matrix, "format", "") == "csr":
            # One walk along each row is several times faster than a search for each block.
            firsts = range(0, len(reader.rows), _ROWS_PER_TILE)
            n_stripes = min(thread_count(n_jobs), _MOST_STRIPES)
            stripes = [_rows(reader, genes, firsts[k::n_stripes]) for k in range(n_stripes)]
            found = thread_map(lambda tiles: add_up(tiles, len(genes)), stripes, n_jobs)
            parts = [sum(rest, first) for first, *rest in zip(*found, strict=True)]
        else:
            step = min(genes_per_block, _GENES_PER_BLOCK)
            found = thread_map(of_genes, np.split(genes, range(step, len(genes), step)), n_jobs)
            parts = [np.hstack(part) for part in zip(*found, strict=True)]
        totals = parts[1].sum(axis=0)
        order = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]
        by_target, by_stratum, by_column, sample = (part.take(order, axis=1) for part in parts)
        return cls(by_target, by_stratum, by_column, sample, cells)
