"""The conditional tails of pairs whose treated cells are expected to hold only a few counts."""

import math

import numpy as np

from ..._core.kernels import inline, lean_kernel
from ..._core.kernels.simd import SIMD_WIDTH, prefetch
from ..._core.kernels.types import Float32Array, Float64Array, IntArray
from ..._core.null.few_counts import (
    FIRST_MOMENT,
    MOST_HIGH_DRAWS,
    MOST_HIGH_SHARE,
    SECOND_MOMENT,
    SQUARES,
    TOTAL,
    Bulk,
    Sums,
    few_count_tails,
    has_few_counts,
    reach,
    set_sum,
)
from ..sums.binned import BULK_BINS, HIGH_BINS, NO_UNIT, BinSums, Places, Rows, listed
from ..sums.bins import Bins
from ..sums.treated import prefetch_treated
from .inputs import ERROR_RATIO, LEFT, RIGHT, STATISTIC, KernelInputs
from .terms import NEVER_DRAWN, possible_squares

f32 = np.float32
_LEAST_WEIGHT = 0.6  # The propensities rarely take more than the rest from the share of high cells.
_BULK_ROWS = 4  # Its moments 0 to 3.
# The rows of p, and those of p².
_BULK = listed((BULK_BINS, _BULK_ROWS)), listed((BULK_BINS, 1))
_BULK_AND_HIGH = (
    listed((BULK_BINS, _BULK_ROWS), (HIGH_BINS, 3)),
    listed((BULK_BINS, 1), (HIGH_BINS, 1)),
)
_BIN_FLOOR = 0.8  # Of a bin's centre: none of its cells lies lower.
_NO_HIGH = 1e9  # Stands for the least high residual of a gene whose reference cells have none.
_SORTED = 512  # Pairs whose cells and rows stay in the cache in any order.
Scratch = tuple[Float64Array, Float32Array, IntArray, Sums]


@lean_kernel
def _standard_score(
    bulk: Bulk, high: Float64Array, n_high: int, draws: float, observed: float
) -> float:
    """The sum less its mean, over its standard deviation, with the weights centred."""
    share = 1 - bulk[SQUARES] / bulk[TOTAL]
    total, mean = bulk[TOTAL], bulk[FIRST_MOMENT]
    weight, first, second = share * total, share * mean, share * bulk[SECOND_MOMENT]
    for i in range(n_high):
        share = 1 - high[i, SQUARES] / high[i, TOTAL]
        total += high[i, TOTAL]
        mean += high[i, FIRST_MOMENT]
        weight += share * high[i, TOTAL]
        first += share * high[i, FIRST_MOMENT]
        second += share * high[i, SECOND_MOMENT]
    centre = first / weight
    return (observed - mean - centre * (draws - total)) / math.sqrt(second - centre * first)


@inline
def _gather_own(inputs: KernelInputs, gene: int, target: int, own: Float32Array) -> np.uint64:
    """Copy the residuals of the target's own cells to `own`, and return their number."""
    start, residual = np.uint64(inputs.own_edges[target]), inputs.residual[gene]
    n_own = np.uint64(inputs.own_edges[target + 1]) - start
    for j in range(n_own):
        own[j] = residual[np.uint32(inputs.own_cells[start + j])]
    return n_own


@lean_kernel
def _bulk(row: Float32Array, squares: float, own: Float32Array, own_means: Float32Array) -> Bulk:
    """That of the reference cells, whose moments begin `row`, and of the target's `own`."""
    m0 = m1 = m2 = m3 = q0 = f32(0)
    for j in range(len(own)):
        weight, value = own_means[j] * f32(own[j] <= 0), own[j]
        m0 += weight
        m1 += weight * value
        m2 += weight * value * value
        m3 += weight * value * value * value
        q0 += weight * weight
    total, first = np.float64(row[0]) + m0, np.float64(row[1]) + m1
    return total, first, np.float64(row[2]) + m2, np.float64(squares) + q0, np.float64(row[3]) + m3


@inline
def _list_high(
    moments: tuple[Float32Array, Float32Array], n_bins: int, high: Float64Array
) -> tuple[np.uint64, float]:
    """Fill the first rows of `high` from the bins. Return their number, and their Σ p."""
    (row, squares), size, expected = moments, np.uint64(0), 0.0
    for j in range(np.uint64(n_bins)):
        for moment in range(3):
            high[size, moment] = row[np.uint64(_BULK_ROWS + moment) + np.uint64(3) * j]
        high[size, SQUARES] = possible_squares(high[size, TOTAL], squares[np.uint64(1) + j])
        expected += high[size, TOTAL]
        # Where a bin is hardly ever drawn, a basis' error can turn the sign of its sums.
        size += np.uint64((high[size, TOTAL] > NEVER_DRAWN) & (high[size, FIRST_MOMENT] > 0))
    return size, expected


@inline
def _list_cell(
    p: float, a: float, high: Float64Array, size: np.uint64, expected: float
) -> tuple[np.uint64, float]:
    high[size, TOTAL], high[size, SQUARES] = p, p * p
    high[size, FIRST_MOMENT], high[size, SECOND_MOMENT] = p * a, p * a * a
    return size + np.uint64((p > NEVER_DRAWN) & (a > 0)), expected + p * (a > 0)


@inline
def _prefetch_pair(
    inputs: KernelInputs, places: Places, moments: tuple[Float32Array, ...], i: int
) -> None:
    gene, target = places[1][i], places[2][i]
    for values in moments:
        for j in range(0, values.shape[1] + SIMD_WIDTH, SIMD_WIDTH):
            prefetch(values, i * values.shape[1] + j)
    prefetch_treated(inputs.residual, gene, inputs.own_edges, inputs.own_cells, target)
    for entry in range(inputs.own_edges[target], inputs.own_edges[target + 1], SIMD_WIDTH):
        prefetch(inputs.own_means, entry)
        prefetch(inputs.own_cells, entry)


@lean_kernel
def _test(
    inputs: KernelInputs,
    bins: Bins,
    places: Places,
    order: IntArray,
    moments: tuple[Float32Array, Float32Array, Float32Array],
    least_high: Float64Array,
    scratch: Scratch,
    out: Float64Array,
) -> None:
    """With each gene's `least_high`, the `moments` have all high cells as one bin.

    That serves where any one count would put the sum above S.
    """
    (pairs, genes, targets), (rows, squares, extreme_means) = places, moments
    high, own, in_lanes, sums = scratch
    filled = n_singles = np.intp(0)
    for step, i in enumerate(order):
        _prefetch_pair(inputs, places, moments, order[min(step + 1, len(order) - 1)])
        pair, gene, target = pairs[i], genes[i], targets[i]
        n_bins = 1 if len(least_high) else bins.n_bins[gene] - bins.first_high[gene]
        size, expected = _list_high((rows[i], squares[i]), n_bins, high)
        for j in range(extreme_means.shape[1]):
            p, a = np.float64(extreme_means[i, j]), bins.centres[gene, j]
            size, expected = _list_cell(p, a, high, size, expected)
        n_own = _gather_own(inputs, gene, target, own)
        own_means = inputs.own_means[inputs.own_edges[target] :]
        for j in range(np.uint64(0) if len(least_high) else n_own):
            if own[j] > 0:
                p, a = np.float64(own_means[j]), np.float64(own[j])
                size, expected = _list_cell(p, a, high, size, expected)
        bulk = _bulk(rows[i], squares[i, 0], own[:n_own], own_means)
        draws, observed = inputs.sum_x[target], inputs.observed[pair]
        is_listed = not len(least_high) or least_high[gene] > reach(bulk, draws, observed)
        if is_listed and has_few_counts(bulk, expected, draws):
            out[STATISTIC, pair] = _standard_score(bulk, high, size, draws, observed)
            if len(least_high):
                high[0, FIRST_MOMENT] = high[0, TOTAL] * least_high[gene]
                high[0, SECOND_MOMENT] = high[0, TOTAL] * least_high[gene] ** 2
            n_singles = max(n_singles, set_sum(sums, filled, bulk, high, size, draws, observed))
            in_lanes[filled] = pair
            filled += 1
        if filled == SIMD_WIDTH or i == order[-1]:
            few_count_tails(sums, n_singles)
            for lane in range(filled):
                pair, left, right = in_lanes[lane], sums.tails[0, lane], sums.tails[1, lane]
                out[LEFT, pair], out[RIGHT, pair] = math.log(left), math.log(right)
                out[ERROR_RATIO, pair] = 0 * left
            filled = n_singles = np.intp(0)


def tails_of_few_counts(inputs: KernelInputs, binned: BinSums, out: Float64Array) -> None:
    """Fill `out` for those of the pairs that `few_count_tails` suits."""
    bins, most_own = binned.bins, inputs.most_own
    share = _LEAST_WEIGHT * bins.high_share[binned.gene]
    suits = (share < MOST_HIGH_SHARE) & (share * inputs.sum_x[binned.target] < MOST_HIGH_DRAWS)
    if not suits.any():
        return
    most_high = int(bins.n_bins.max()) + most_own
    scratch = (
        np.empty((most_high + 1, 4)),
        np.empty(most_own, f32),
        np.empty(SIMD_WIDTH, np.intp),
        Sums.for_cells(most_high),
    )

    if len((some := binned.take(suits & (inputs.counted[binned.pairs] == 0))).pairs):
        no_more = 0, bins.n_bins, bins.n_bins, NO_UNIT
        rows = some.moments(Rows(_BULK_AND_HIGH[0], *no_more), 1)
        squares = some.moments(Rows(_BULK_AND_HIGH[1], *no_more), 2)
        least_high = _BIN_FLOOR * np.min(bins.centres, 1, initial=_NO_HIGH, where=bins.centres > 0)
        moments, order = (rows, squares, np.empty((len(rows), 0), f32)), np.arange(len(rows))
        _test(inputs, bins, some.places, order, moments, least_high, scratch, out)
    if len((some := binned.take(suits & ~(out[ERROR_RATIO, binned.pairs] <= 1))).pairs):
        each_high = bins.first_high, bins.n_bins, NO_UNIT
        rows = some.moments(Rows(_BULK[0], 3, *each_high), 1)
        squares = some.moments(Rows(_BULK[1], 1, *each_high), 2)
        # Pairs with about as many counts have the same parts, so they share lanes.
        order = np.argsort(np.arange(len(rows)) // _SORTED * 1e3 + inputs.counted[some.pairs])
        moments = rows, squares, some.extreme_means()
        _test(inputs, bins, some.places, order, moments, np.empty(0), scratch, out)
