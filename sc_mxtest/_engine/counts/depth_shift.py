"""Sequencing depth, corrected for targets that change many genes at once.

A target that lowers a quarter of the genes lowers its cells' totals, so adjusting for the totals
makes every other gene look raised. Its cells' log UMIs are therefore shifted until the commonest
change of a gene is none, and their log genes are moved back onto the compared cells' curve.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import special

from ..._core.kernels.threads import single_threaded_blas
from ..._core.kernels.types import BoolArray, Float64Array
from .depth import Comparison
from .matrix import Summary
from .pseudobulk import Pseudobulk
from .ratios import LEAST_GENES, Noise, Ratios
from .readers import GeneReader
from .shares import Groups, Regression

_MOST_GENES = 320  # Their centre is far more precise than any one gene's test.
_LEAST_FREEDOM = 10
_LEAST_SHIFT = 0.005  # Less moves no test, even of thousands of cells.
_FDR = 0.01  # Among targets, so that a screen without a broad effect is rarely touched.
_SCORE_TO_STAY = 2.0  # Under the score to enter, so that a borderline target cannot alternate.
_WORSE = 1.25  # On real counts, a wrong correction doubled the misfit, and a right one kept it.
_CLEAR_MISFIT = 1.3  # A null target's is about 1, or less.
_SETTLED, _MOST_ROUNDS = 0.5, 6
# Genes picked for a study may all respond, but not this many, and not all by the same factor.
_MANY_GENES, _ALIKE = 100, 0.08
_SOME_GENES = 30  # Fewer cannot speak for the genes outside the matrix.


@dataclass(frozen=True)
class ShiftedDepth:
    """Each cell's corrected totals, and what each target adds to the two in its cells."""

    log_umis: Float64Array
    log_genes: Float64Array
    umis_shifts: Float64Array
    genes_shifts: Float64Array

    @property
    def broad(self) -> BoolArray:
        return (self.umis_shifts != 0) | (self.genes_shifts != 0)


def well_measured(summary: Summary, no_genes: NDArray[np.intp]) -> NDArray[np.intp]:
    """The columns that are detected in the most cells, less `no_genes`, in rising order."""
    genes = summary.genes
    order = np.lexsort((-genes.total, -genes.detected))
    return np.sort(order[(genes.total[order] > 0) & ~np.isin(order, no_genes)][:_MOST_GENES])


def _clear(estimate: Float64Array, error: Float64Array, already: BoolArray) -> BoolArray:
    """The estimates that matter, and that Benjamini–Hochberg tells from 0."""
    scores = np.nan_to_num(np.abs(estimate) / np.maximum(error, 1e-9))
    p_values = 2 * special.ndtr(-scores)
    ordered = np.sort(p_values)
    passing = ordered[ordered <= _FDR * np.arange(1, len(ordered) + 1) / len(ordered)]
    clear = (p_values <= passing.max(initial=-1)) | (already & (scores > _SCORE_TO_STAY))
    return clear & (np.abs(estimate) > _LEAST_SHIFT)


def _curve(log_umis: Float64Array, others: Float64Array) -> Float64Array:
    centred = log_umis - log_umis.mean()
    return np.vstack([centred, centred**2, others])


class _Round:
    """What is still wrong with `depth`. The genes' sums serve every round."""

    def __init__(
        self, depth: ShiftedDepth, groups: Groups, others: Float64Array, bulk: Pseudobulk
    ) -> None:
        self.depth, self.others = depth, others
        self.weighted = groups.weighted(np.exp(depth.log_umis))
        self.fit = Regression(self.weighted, np.vstack([depth.log_genes, depth.log_umis, others]))
        plain = Regression(self.weighted, others)
        self.gaps = plain.differences(plain.residuals(depth.log_umis))
        self.bulk = bulk
        if not groups.has_controls:  # The shifted cells are then among those that are fitted.
            by_column = bulk.by_column.copy()
            by_column[:2] += np.array([depth.genes_shifts, depth.umis_shifts]) @ bulk.by_target
            self.bulk = replace(bulk, by_column=by_column)

    def ratios(self, noise: Noise, targets: NDArray[np.intp]) -> Ratios:
        return Ratios.of(self.bulk, self.fit, noise, targets, self.depth.broad, self.gaps)

    def speaks_for_totals(self, ratios: Ratios) -> BoolArray:
        """Where a part of the genes can be believed about the totals over all of them.

        The part may hold just the genes that respond, and the totals be right. So a shift must
        also show in the cells' totals, or in many genes alike.
        """
        shifts = self.depth.umis_shifts + ratios.centre
        gaps = self.gaps - self.depth.umis_shifts
        alike = ratios.spread < _ALIKE
        return (ratios.usable >= _SOME_GENES) & (
            (np.abs(gaps + shifts) < np.abs(gaps))
            | (alike & (ratios.usable >= _MANY_GENES))
            | (np.abs(shifts) < _SCORE_TO_STAY * ratios.error)
        )

    def heights(self) -> Float64Array:
        """How far each target's log genes lie above the curve. 0 unless that is clear."""
        curve = Regression(self.weighted, _curve(self.depth.log_umis, self.others))
        residuals = curve.residuals(self.depth.log_genes)
        heights = curve.differences(residuals)
        return heights * _clear(heights, curve.errors(residuals), self.depth.broad)

    def corrected(self, raw: ShiftedDepth, centre: Float64Array, broad: BoolArray) -> ShiftedDepth:
        """The totals `raw`, with shifts for the `broad` targets that take `centre` to 0."""
        if not broad.any():
            return raw
        treated, chosen = self.fit.groups.treated, np.flatnonzero(broad)
        umis_shifts, genes_shifts = (self.depth.umis_shifts + centre) * broad, np.zeros(len(broad))
        log_umis = raw.log_umis + treated @ umis_shifts
        curve = Regression(self.weighted, _curve(log_umis, self.others))
        genes_shifts[chosen] = -curve.apportion(curve.residuals(raw.log_genes), chosen)
        log_genes = raw.log_genes + treated @ genes_shifts
        return ShiftedDepth(log_umis, log_genes, umis_shifts, genes_shifts)


def shift_depth(
    log_umis: Float64Array,
    log_genes: Float64Array,
    comparison: Comparison,
    reader: GeneReader,
    genes: NDArray[np.intp],
    *,
    of_some_genes: bool = False,
    genes_per_block: int = 16,
    n_jobs: int | None = None,
) -> ShiftedDepth:
    """Correct the cells' totals from the reader's `genes`, which are read once.

    `of_some_genes` says that the matrix holds a small part of the totals.
    """
    groups, others = comparison.groups, comparison.columns
    raw = ShiftedDepth(log_umis, log_genes, *np.zeros((2, groups.treated.shape[1])))
    strata, n_reference = groups.strata, groups.n_reference
    with single_threaded_blas():
        n_coefficients = len(np.unique(strata[:n_reference])) + len(others) + 2
        freedom = n_reference - n_coefficients
        if len(genes) < LEAST_GENES or freedom < _LEAST_FREEDOM or not groups.treated.nnz:
            return raw
        columns = np.vstack([log_genes, log_umis, others])
        bulk = Pseudobulk.read(reader, genes, groups, columns, genes_per_block, n_jobs)
        return _settle(raw, groups, others, bulk, n_coefficients, of_some_genes)


def shifts_of_all_genes(
    depth: ShiftedDepth, log_share_kept: Float64Array, comparison: Comparison
) -> Float64Array:
    """The broad targets' shifts from the totals over all genes, where some genes left those."""
    shifts, chosen = depth.umis_shifts.copy(), np.flatnonzero(depth.broad)
    if len(chosen) and log_share_kept.any():
        with single_threaded_blas():
            cells = comparison.groups.weighted(np.exp(depth.log_umis))
            fit = Regression(cells, comparison.columns)
            shifts[chosen] += fit.apportion(fit.residuals(log_share_kept), chosen)
    return shifts


def _settle(
    raw: ShiftedDepth,
    groups: Groups,
    others: Float64Array,
    bulk: Pseudobulk,
    n_coefficients: int,
    of_some_genes: bool,
) -> ShiftedDepth:
    """Choose the broad targets and shift them, and again until nothing changes.

    Cells that were of another kind beforehand lie off the curve of log genes, as a broad target's
    do. But their genes follow, so that they look unchanged there and changed on the curve.
    """
    now = _Round(raw, groups, others, bulk)
    noise, watched = Noise.of(bulk, now.fit, n_coefficients), np.arange(len(raw.broad))
    shown, refused, have_tried = raw.broad, raw.broad, False
    heights, misfit_before = np.zeros((2, len(watched)))
    for index in range(_MOST_ROUNDS):
        depth, ratios = now.depth, now.ratios(noise, watched)
        centre, scores = ratios.centre, np.abs(ratios.centre) / ratios.error
        if not have_tried:
            heights = np.where(depth.broad, heights, now.heights())
            misfit_before = np.where(depth.broad, misfit_before, ratios.misfit)
        follow = ratios.genes_change * heights > heights**2 / 2
        refused = refused | (depth.broad & follow & (ratios.misfit > _WORSE * misfit_before))
        misfitting = (heights != 0) & (misfit_before > _CLEAR_MISFIT)
        broad = _clear(depth.umis_shifts + centre, ratios.error, shown)
        broad |= depth.broad & misfitting & ~follow & np.isfinite(ratios.error)
        broad &= ~refused & (now.speaks_for_totals(ratios) if of_some_genes else True)
        if index == 0 and not groups.has_controls and broad.any():
            # Beside a broad target, all others look shifted the other way. It goes first.
            shown = broad = broad & (scores >= scores[broad].max() / 2)
        else:
            watched = np.flatnonzero(broad | misfitting | (scores > _SCORE_TO_STAY))
            # Far off the curve, the unchanged genes can be blurred past finding. Such a target is
            # tried on it once, and stays if they then show.
            tried = misfitting & ~broad & ~refused & (not have_tried)
            shown, broad, have_tried = broad, broad | tried, True
            centre = np.where(tried, -now.gaps, centre)
        settled = (scores < _SETTLED) | (np.abs(centre) < _LEAST_SHIFT / 5)
        if (broad == depth.broad).all() and settled[broad].all():
            break
        now = _Round(now.corrected(raw, centre, broad), groups, others, bulk)
    return now.depth
