"""Sequencing depth, without the genes through which a perturbation changes it.

Knock down a gene that holds 40% of the counts, and adjusting for total UMIs makes every other
gene look raised. Taking the gene out mends that in every cell, whatever its type or response,
which one shift for a target cannot. So a gene leaves both totals when a target moves its share of
either by more than half a percentage point and by more than five standard errors.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..._core.kernels import kernel, thread_map
from ..._core.kernels.threads import single_threaded_blas
from ..._core.kernels.types import Float32Array, Float64Array
from ..._core.models.design import RUN_LENGTH, Whitening, split_runs
from ..._log import logger
from .matrix import Summary
from .ratios import LEAST_GENES
from .readers import GeneReader
from .shares import Groups, Regression

f32 = np.float32
_STANDARD_ERRORS = 5.0
_SMALL_MOVE, _LARGE_MOVE = 0.005, 0.1  # Of a gene's share.
# Broad effects move most abundant genes a little, and depth without them all is noisy. So small
# moves take out no more than this share of either total, and the depth shift covers the rest.
_MOST_FOR_SMALL_MOVES = 0.3
_GENES_FOR_A_SHIFT = 2 * LEAST_GENES
_LEAST_CELLS = 3
_LEAST_UMIS_LEFT = 5  # A cell, on average.
_LEAST_GENES_LEFT = 0.5  # As a share of those detected.


@dataclass(frozen=True)
class Depth:
    """Each cell's totals, and the columns of the matrix that were taken out of them."""

    umis: NDArray[np.float64]
    genes: NDArray[np.float64]
    excluded: tuple[int, ...] = ()

    def without(self, column: int, reader: GeneReader) -> Depth:
        counts = reader.read(np.array([column]))[0]
        return Depth(self.umis - counts, self.genes - (counts > 0), (*self.excluded, int(column)))

    def candidates(self, summary: Summary) -> NDArray[np.intp]:
        """The genes abundant enough, in some cells at least, for their share to move that far."""
        genes, umis, move = summary.genes, np.median(self.umis), _SMALL_MOVE
        common = genes.total / len(summary.cells.total) > move / 2 * umis
        abundant = common | (genes.largest > 2 * move * umis) | (np.median(self.genes) < 1 / move)
        return np.flatnonzero(abundant & (genes.total > 0))


@dataclass(frozen=True)
class Comparison:
    """Who is compared with whom: each column of `treated` with the first `n_reference` cells.

    `covariates` is cells × columns, the design beside depth and the `strata`.
    """

    treated: sparse.csc_array
    n_reference: int
    strata: NDArray[np.int32]
    covariates: Float64Array

    @cached_property
    def runs(self) -> NDArray[np.int64]:
        return split_runs(self.strata, RUN_LENGTH, self.n_reference)

    @cached_property
    def columns(self) -> Float64Array:
        """The covariates, whitened, as columns × cells."""
        with single_threaded_blas():
            whitening = Whitening.learn(self.covariates, self.strata, int(self.strata.max()) + 1)
            return whitening.columns(self.covariates, self.strata)

    @cached_property
    def groups(self) -> Groups:
        return Groups.of(self.treated, self.strata, self.n_reference)

    def explains(self, shifts: Float32Array, depth: Depth, smaller: Depth) -> bool:
        """Whether the design accounts for most of each target's shift in the gene that `smaller`
        lacks, as when the target's cells are deeper or of another type."""
        targets, totals = np.flatnonzero(shifts > _SMALL_MOVE), np.array([depth.umis, depth.genes])
        logs = np.log(totals + 0.5)
        logs -= logs.mean(axis=1, keepdims=True)
        with single_threaded_blas():
            moved = Groups.of(self.treated[:, targets], self.strata, self.n_reference)
            cells = moved.weighted(np.ones(len(self.strata)))
            fit = Regression(cells, np.vstack([logs, logs**2, logs.prod(axis=0), self.columns]))
            shares = (totals - [smaller.umis, smaller.genes]) / np.maximum(totals, 1)
            left = np.abs([fit.differences(fit.residuals(share)) for share in shares]).max(axis=0)
        return bool((left < shifts[targets] / 2).all())


@kernel
def _share_shifts(
    counts: Any,
    cap: float,
    weights: Any,
    runs: Any,
    n_reference: int,
    pointers: Any,
    cells: Any,
    out: Any,
) -> None:
    """Each target's shift, within strata, in min(count, cap) × weight; 0 unless it is clear."""
    shares, n_strata = np.empty(len(counts), f32), 0
    all_counts = f32(0)
    for i in range(len(counts)):
        shares[i] = min(counts[i], f32(cap)) * weights[i]
        all_counts += min(counts[i], f32(cap))
    for run in range(len(runs)):
        n_strata = max(n_strata, runs[run, 2] + 1)
    sums, sizes = np.zeros(n_strata), np.zeros(n_strata)
    for run in range(len(runs)):
        part, total = shares[runs[run, 0] : min(runs[run, 1], n_reference)], f32(0)
        for i in range(len(part)):
            total += part[i]
        sums[runs[run, 2]] += total
        sizes[runs[run, 2]] += len(part)
    reference_mean, reference_variance = sums.sum() / n_reference, 0.0
    for run in range(len(runs)):
        part, stratum, total = shares[runs[run, 0] : runs[run, 1]], runs[run, 2], f32(0)
        centre, known = f32(sums[stratum] / max(sizes[stratum], 1)), f32(sizes[stratum] > 0)
        for i in range(len(part)):
            part[i] = (part[i] - centre) * known
            total += part[i] * part[i]
        reference_variance += np.float64(total) / n_reference if runs[run, 0] < n_reference else 0.0
    for target in range(len(out)):
        own = cells[pointers[target] : pointers[target + 1]]
        others = n_reference if n_reference < len(counts) else n_reference - len(own)
        if min(len(own), others) < _LEAST_CELLS:
            continue
        first = second = 0.0
        for i in range(len(own)):
            share = shares[np.uint32(own[i])]
            first += share
            second += share * share
        mean = first / len(own)
        variance = (second - first * mean) / (len(own) - 1)
        shift = abs(mean) * n_reference / others
        error = math.sqrt(
            max(variance, reference_variance) / len(own) + reference_variance / others
        )
        score = shift / error
        if mean < 0:
            # A share's spread falls with it, as a gamma's does. Less than one count shows nothing.
            ratio = max(1 - shift / reference_mean, len(counts) / (float(all_counts) * len(own)))
            deviance = 2 * (ratio - 1 - math.log(ratio)) * (ratio < 1) / (1 / len(own) + 1 / others)
            score = max(score, reference_mean * math.sqrt(deviance / reference_variance))
        out[target] = shift if score > _STANDARD_ERRORS else 0.0


def _shifts(
    reader: GeneReader,
    comparison: Comparison,
    weights: NDArray[np.float32],
    genes: NDArray[np.intp],
) -> NDArray[np.float32]:
    """The clear shifts in the shares of both totals, as [gene, total, target]."""
    treated = comparison.treated
    layout = comparison.runs, comparison.n_reference, treated.indptr, treated.indices
    out = np.zeros((len(genes), 2, treated.shape[1]), f32)
    for counts, of_gene in zip(reader.read(genes), out, strict=True):
        _share_shifts(counts, np.inf, weights[0], *layout, of_gene[0])
        if weights[1].mean() > _SMALL_MOVE / 2:
            _share_shifts(counts, 1.0, weights[1], *layout, of_gene[1])
    return out


def exclude_moved_genes(
    depth: Depth,
    candidates: NDArray[np.intp],
    reader: GeneReader,
    comparison: Comparison,
    n_measured: int,
    genes_per_block: int,
    n_jobs: int | None,
) -> Depth:
    """Take the moved genes out of `depth`, for as long as enough is left to measure it.

    When one gene's share falls, all others rise. So each round takes only each target's most
    moved gene, and then measures the rest again. `n_measured` genes serve the depth shift.
    """
    least_umis = _LEAST_UMIS_LEFT * len(depth.umis)
    least_genes = _LEAST_GENES_LEFT * depth.genes.sum()
    whole, move = np.array([depth.umis.sum(), depth.genes.sum()]), _SMALL_MOVE
    while len(candidates):
        weights = (1 / np.maximum([depth.umis, depth.genes], 1)).astype(f32)
        blocks = np.split(candidates, range(genes_per_block, len(candidates), genes_per_block))
        parts = thread_map(partial(_shifts, reader, comparison, weights), blocks, n_jobs)
        shifts = np.concatenate([part.max(axis=1) for part in parts])
        moved = np.unique(shifts.argmax(axis=0)[shifts.max(axis=0) > move])
        for index in moved[np.argsort(-shifts[moved].max(axis=1))]:
            smaller = depth.without(int(candidates[index]), reader)
            left = np.array([smaller.umis.sum(), smaller.genes.sum()])
            too_little = left[0] < least_umis or left[1] < least_genes
            if shifts[index].max() < _LARGE_MOVE and n_measured >= _GENES_FOR_A_SHIFT:
                if too_little or (left < (1 - _MOST_FOR_SMALL_MOVES) * whole).any():
                    move = _LARGE_MOVE
                    break
                if comparison.explains(shifts[index], depth, smaller):
                    continue
            if too_little:
                logger.warning(
                    "A target changes the totals through genes that cannot leave them, since too "
                    "little would be left to measure depth. Other genes may look changed. Put the "
                    'totals over all genes in `.obs["total_counts"]` and `["n_genes_by_counts"]`.'
                )
                return depth
            depth = smaller
        undecided = (shifts.max(axis=1) > move / 2) & (len(moved) > 0)
        undecided[moved] = False
        candidates = candidates[undecided]
    return depth
