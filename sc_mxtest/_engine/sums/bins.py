"""Each gene's reference cells, grouped by residual.

The null distribution depends on the cells only through the distribution of the residual under the
propensities, so a few dozen bins can stand for them. Bins are evenly spaced in
log(1 + |a| / scale), which is read off the bits of a float. The largest residuals stay single.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..._core.kernels import inline, kernel, lean_kernel
from ..._core.kernels.maths import bits32
from ..._core.kernels.types import Float32Array, Float64Array, IntArray

f32 = np.float32
# `benchmarks/fit_and_sum_thresholds.py` weighs other values of these two.
N_EXTREME = 12  # Cells with a bin each, since one large residual can decide a tail.
_BITS = 2  # 2**_BITS bins for each doubling.
_PER_SIGN = 16 << _BITS  # Sixteen doublings; the last bin takes all beyond.
_SCREENED = 128  # Cells that one vectorised comparison clears of holding a new extreme.
# A sparse gene's counts lie this many doublings out or more. A tail can turn on where one lies
# among the others, so their bins are twice as fine, and those of a very sparse one four times.
_COUNTS_BEGIN, _RARE_COUNTS_BEGIN = 4, 7
_POSITIVE = 176  # As many as a byte has keys left for, which reach nearly as far.
MOST_BINS = N_EXTREME + _PER_SIGN + _POSITIVE


@inline
def magnitude_bin(value: np.float32, bits: int) -> np.int32:
    """floor(2**bits × log2(1 + value)), near enough, for `value` of at least 0."""
    return np.int32(np.int32(bits32(f32(1) + value) - 0x3F800000) >> (23 - bits))


@lean_kernel
def inverse_scale(residual: Float32Array) -> np.float32:
    """One over the residual at which bins start to widen."""
    total = f32(1e-30)
    for i in range(len(residual)):
        total += abs(residual[i])
    return f32(2 * len(residual) / total)


@kernel
def _find_extreme_cells(residual: Float32Array, extreme_cells: IntArray) -> None:
    sizes = np.full(len(extreme_cells), -1.0, f32)
    for start in range(0, len(residual), _SCREENED):
        part, found = residual[start : start + _SCREENED], 0
        smallest = sizes[-1]
        for i in range(len(part)):
            found += abs(part[i]) > smallest
        for i in range(len(part) if found else 0):
            place = len(extreme_cells)
            while place > 0 and abs(part[i]) > sizes[place - 1]:
                place -= 1
                if place + 1 < len(extreme_cells):
                    sizes[place + 1], extreme_cells[place + 1] = sizes[place], extreme_cells[place]
                sizes[place], extreme_cells[place] = abs(part[i]), start + i


@kernel
def _sort_into_bins(
    residual: Float32Array,
    per_unit: np.float32,
    tiles: IntArray,
    extreme_cells: IntArray,
    order: IntArray,
    starts: IntArray,
) -> int:
    """Fill one gene's part of a `Bins`, and return its number of bins."""
    keys = np.empty(len(residual), np.uint8)
    for i in range(len(residual)):
        fine = min(magnitude_bin(abs(residual[i]) * per_unit, _BITS + 2), 4 * _PER_SIGN - 1)
        step = max(fine >> 1, fine - (_RARE_COUNTS_BEGIN << (_BITS + 1)))
        step = min(max(fine >> 2, step - (_COUNTS_BEGIN << _BITS)), _POSITIVE - 1)
        keys[i] = N_EXTREME + _PER_SIGN + (step if residual[i] > 0 else -1 - (fine >> 2))
    _find_extreme_cells(residual, extreme_cells)
    for rank in range(len(extreme_cells)):
        keys[extreme_cells[rank]] = rank
    used = np.zeros(MOST_BINS, np.bool_)
    # Neighbours keep separate counters, so that a run of one key does not stall.
    cursors = np.empty((MOST_BINS, 4), np.uint32)
    for tile in range(len(tiles)):
        part, listed = keys[tiles[tile, 0] : tiles[tile, 1]], order[tiles[tile, 0] :]
        cursors.fill(0)
        for i in range(len(part)):
            cursors[part[i], i & 3] += 1
        total = 0
        for key in range(MOST_BINS):
            starts[tile, key] = total
            for j in range(4):
                cursors[key, j], total = total, total + int(np.int32(cursors[key, j]))
            used[key] |= total > starts[tile, key]
        starts[tile, MOST_BINS] = total
        for i in range(len(part)):
            place = cursors[part[i], i & 3]
            cursors[part[i], i & 3] = place + np.uint32(1)
            listed[place] = i
    n_bins = 0
    for tile in range(len(tiles)):  # Close the gaps that unused keys leave.
        n_bins = 0
        for key in range(MOST_BINS):
            starts[tile, n_bins] = starts[tile, key]
            n_bins += used[key]
        for key in range(n_bins, MOST_BINS):
            starts[tile, key] = starts[tile, MOST_BINS]
    return n_bins


class Bins(NamedTuple):
    """Each gene's bins: the single cells, then the others in rising order.

    `order` and `starts` are the layout for `sum_bins`. `centres` are the bins' mean
    residuals. The shared bins from `first_high` on hold positive ones, as do `high_share`
    of all cells. `unit` is the gene's `inverse_scale`.
    """

    extreme_cells: NDArray[np.intp]
    order: NDArray[np.uint16]
    starts: NDArray[np.uint16]
    n_bins: NDArray[np.intp]
    first_high: NDArray[np.intp]
    centres: Float64Array
    high_share: Float64Array
    unit: Float64Array

    @classmethod
    def of(cls, residual: Float32Array, tiles: NDArray[np.int64]) -> Self:
        n_genes, n_reference = len(residual), tiles[-1, 1]
        bins = cls(
            np.zeros((n_genes, min(N_EXTREME, n_reference)), np.intp),
            np.empty((n_genes, n_reference), np.uint16),
            np.empty((n_genes, len(tiles), MOST_BINS + 1), np.uint16),
            np.zeros(n_genes, np.intp),
            np.zeros(n_genes, np.intp),
            np.zeros((n_genes, MOST_BINS)),
            np.zeros(n_genes),
            np.zeros(n_genes),
        )
        _fill_bins(residual, tiles, bins)
        return bins


@kernel
def _fill_bins(residuals: Float32Array, tiles: IntArray, bins: Bins) -> None:
    for gene in range(len(residuals)):
        residual, order, starts = (
            residuals[gene, : tiles[-1, 1]],
            bins.order[gene],
            bins.starts[gene],
        )
        bins.unit[gene] = per_unit = inverse_scale(residual)
        n_bins = _sort_into_bins(residual, per_unit, tiles, bins.extreme_cells[gene], order, starts)
        sums = np.zeros((n_bins, 2))
        for tile in range(len(tiles)):
            start = np.uint64(tiles[tile, 0])
            for bin_ in range(n_bins):
                first = f32(0)
                for i in range(np.uint64(starts[tile, bin_]), np.uint64(starts[tile, bin_ + 1])):
                    first += residual[start + order[start + i]]
                sums[bin_, 0] += starts[tile, bin_ + 1] - starts[tile, bin_]
                sums[bin_, 1] += first
        bins.n_bins[gene], bins.first_high[gene] = n_bins, bins.extreme_cells.shape[1]
        for bin_ in range(n_bins):
            bins.centres[gene, bin_] = centre = sums[bin_, 1] / sums[bin_, 0]
            bins.high_share[gene] += (centre > 0) * sums[bin_, 0] / len(residual)
            bins.first_high[gene] += bin_ >= bins.extreme_cells.shape[1] and not centre > 0
