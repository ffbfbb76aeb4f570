"""Targets that share cells beyond chance, and the pairs that could inherit an effect that way."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import xlogy

from .._core.kernels import kernel, lean_kernel, thread_map
from .._core.kernels.simd import SIMD_WIDTH, prefetch
from .._core.kernels.types import Float32Array, IntArray
from .._core.models.design import Design
from .._core.models.families import Floats

_LEAST_CORRELATION = 0.01  # Below it, even a z of 30 passes on only 0.3.
_BEYOND_CHANCE = 5  # Standard deviations, which millions of pairs of targets hardly reach.
_MOST_COMPANIONS = 20
_CHANGES_GENE = 3  # The z from which a companion is taken to act.
_MATTERS = 0.3  # The least z that it must pass on.
_NOTABLE = 1.5  # A pair that is under this z with and without its companions stays as it is.
INSEPARABLE = 0.9  # From this correlation on, the stronger target need not be the one that acts.
_TARGETS_PER_TASK = 128
_AHEAD = 8  # Cells that are counted in about the time that memory takes to answer.


@dataclass(frozen=True)
class Companions:
    """`cells` is cells × companions, and `correlation` is the screen's targets × companions.

    `spreads` has the `_unexplained` of the screen's targets, and that of the companions.
    """

    names: pd.Index
    cells: sparse.csc_array
    correlation: sparse.csr_array
    spreads: tuple[Floats, Floats]


@kernel
def _count_shared(
    edges: IntArray, cells: IntArray, pointers: IntArray, others: IntArray, out: Float32Array
) -> None:
    for target in range(len(out)):
        for entry in range(edges[target], edges[target + 1]):
            prefetch(pointers, cells[min(entry + 2 * _AHEAD, len(cells) - 1)])
            coming, cell = pointers[cells[min(entry + _AHEAD, len(cells) - 1)]], cells[entry]
            for line in range(3):
                prefetch(others, coming + line * SIMD_WIDTH)
            for other in others[pointers[cell] : pointers[cell + 1]]:
                out[target, np.uint32(other)] += 1


@lean_kernel
def _add_by_design(
    edges: IntArray, cells: IntArray, strata: IntArray, z: Float32Array, out: Floats
) -> None:
    for target in range(len(out)):
        slopes = out[target, out.shape[1] - z.shape[1] :]
        for cell in cells[edges[target] : edges[target + 1]]:
            out[target, strata[cell]] += 1
            for j in range(z.shape[1]):
                slopes[j] += z[cell, j]


def _along_design(cells: sparse.csc_array, design: Design) -> Floats:
    """Each set of cells in an orthonormal basis of the design.

    The product of two is the number of cells that the design leads them to share.
    """
    sizes = np.maximum(np.bincount(design.strata, minlength=design.n_strata), 1)
    out = np.zeros((cells.shape[1], design.n_strata + len(design.columns)))
    _add_by_design(cells.indptr, cells.indices, design.strata, design.columns.T.copy(), out)
    return out / np.sqrt(np.append(sizes, [len(design)] * len(design.columns)))


def _unexplained(sizes: IntArray, along_design: Floats) -> Floats:
    """The standard deviation of a sum of unit noise over each set of cells, given the design."""
    return np.sqrt(np.maximum(sizes - np.vecdot(along_design, along_design), 1e-9))


def find_companions(
    design: Design,
    treated: sparse.csc_array,
    others: sparse.csc_array,
    names: pd.Index,
    own: sparse.csr_array,
    has_controls: bool,
    ignored: NDArray[np.bool_],
    n_jobs: int | None,
) -> Companions | None:
    """The columns of `others` that co-occur with those of `treated`, but for each one's `own`.

    Sharing cells through batch or depth passes nothing on, since the design adjusts for those.
    Control cells carry no target, so against them every shared cell is beyond chance. What the
    `ignored` cells share does not count.
    """
    n_cells, load = treated.shape[0], np.bincount(others.indices).astype(float)
    if not len(load) or (load.max() == 1 and own.nnz >= treated.shape[1]):
        return None
    by_cell, sizes, other_sizes = others.tocsr(), np.diff(treated.indptr), np.diff(others.indptr)
    if ignored.any():
        by_cell = sparse.diags_array(1.0 - ignored) @ by_cell
        by_cell.eliminate_zeros()
    # Cells with many targets make all targets share more.
    crowding = max(n_cells * (load @ (load - 1)) / load.sum() ** 2, 1)

    ours, theirs = np.zeros((len(sizes), 0)), np.zeros((len(other_sizes), 0))
    if not has_controls:
        ours = _along_design(treated, design)
        theirs = ours if others is treated else _along_design(others, design)
    spreads = _unexplained(sizes, ours), _unexplained(other_sizes, theirs)

    def strongest(start: int) -> sparse.csr_array:
        edges = treated.indptr[start : start + _TARGETS_PER_TASK + 1]
        shared = np.zeros((len(edges) - 1, len(other_sizes)), np.float32)
        _count_shared(edges, treated.indices, by_cell.indptr, by_cell.indices, shared)
        shared[own[start : start + len(shared)].nonzero()] = 0
        share = crowding * (not has_controls) / n_cells
        chance = np.outer(sizes[start:][: len(shared)], other_sizes * share)
        row, column = np.nonzero(shared > chance + 3 * np.sqrt(chance))
        seen = shared[row, column].astype(float)
        expected = np.vecdot(ours[start + row], theirs[column])
        chance = np.maximum(chance[row, column], expected)
        deviance = 2 * (xlogy(seen, seen / (chance + 1e-300)) - seen + chance)
        correlation = (seen - expected) / (spreads[0][start + row] * spreads[1][column])
        found = pd.DataFrame({"row": row, "column": column, "value": correlation})
        found = found[(deviance > _BEYOND_CHANCE**2) & (correlation > _LEAST_CORRELATION)]
        found = found.sort_values("value", kind="stable").groupby("row").tail(_MOST_COMPANIONS)
        return sparse.csr_array((found["value"], (found["row"], found["column"])), shared.shape)

    starts = range(0, treated.shape[1], _TARGETS_PER_TASK)
    correlation = sparse.vstack(list(thread_map(strongest, starts, n_jobs)), "csr")
    used = np.unique(correlation.indices)
    if not len(used):
        return None
    kept = spreads[0], spreads[1][used]
    return Companions(names[used], others[:, used], correlation[:, used], kept)


@kernel
def _sum_cells(
    residuals: Float32Array,
    genes: IntArray,
    starts: IntArray,
    sizes: IntArray,
    cells: IntArray,
    out: Floats,
) -> None:
    for i in range(len(out)):
        total = np.float32(0)
        for entry in range(np.uint64(starts[i]), np.uint64(starts[i] + sizes[i])):
            total += residuals[genes[i], np.uint32(cells[entry])]
        out[i] = total


def pairs_to_retest(
    companions: Companions,
    treated: sparse.csc_array,
    residuals: Float32Array,
    n_reference: int,
    gene: NDArray[np.intp],
    target: NDArray[np.intp],
) -> dict[tuple[int, tuple[int, ...]], list[int]]:
    """For each target and set of its companions, the pairs whose gene those companions change."""
    links = companions.correlation[target].tocoo()
    pair, other, correlation = links.row, links.col, np.minimum(links.data, 0.999)
    if not len(pair):
        return {}
    reference = residuals[:, :n_reference]
    centre = reference.sum(axis=1) / n_reference
    variance = np.vecdot(reference, reference) / n_reference - centre**2
    noise = np.sqrt(np.maximum(variance, 0))[gene[pair]] + 1e-30

    def scores(cells: sparse.csc_array, columns: NDArray[np.intp], spread: Floats) -> Floats:
        sizes, sums = np.diff(cells.indptr)[columns], np.empty(len(columns))
        _sum_cells(residuals, gene[pair], cells.indptr[columns], sizes, cells.indices, sums)
        sums -= sizes * centre[gene[pair]]
        return sums / (noise * spread[columns])

    own = scores(treated, target[pair], companions.spreads[0])
    theirs = scores(companions.cells, other, companions.spreads[1])
    left = np.sqrt(1 - correlation**2)
    is_stronger = (np.abs(theirs) > np.maximum(np.abs(own), _CHANGES_GENE)) & (
        correlation < INSEPARABLE
    )
    acts = is_stronger | (np.abs(theirs - correlation * own) > _CHANGES_GENE * left)
    passed_on = acts * correlation * theirs
    total = np.bincount(pair, passed_on)[pair]
    notable = np.maximum(np.abs(own), np.abs(own - total) / left) > _NOTABLE
    by_pair, retests = defaultdict(list), defaultdict(list)
    for link in np.flatnonzero(acts & notable & (np.abs(correlation * theirs) > _MATTERS)):
        by_pair[int(pair[link])].append(int(other[link]))
    for index, others in by_pair.items():
        retests[int(target[index]), tuple(sorted(others))].append(index)
    return retests
