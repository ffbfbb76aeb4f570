"""spaCRT for the pairs of a block.

Each pair goes through ever costlier steps, until one has a small enough estimated error: the ways
to draw a few counts, a series of cumulants, the gene's bins, fine bins with exact propensities,
and the cells themselves. The first two serve only the test that keeps the number of treated cells.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from ..._core.kernels import kernel, lean_kernel
from ..._core.kernels.types import Float32Array, Float64Array
from ..._core.null.conditional import conditional_tails
from ..._core.null.saddlepoint import scratch_nodes, tails_of_terms
from ..block import Block
from ..sums.binned import NO_ROWS, NO_UNIT, BinSums, Index, Places, Rows
from ..sums.bins import Bins
from ..sums.reference import groups_of
from ..sums.treated import prefetch_treated
from .inputs import ERROR_RATIO, LEFT, RIGHT, STATISTIC, KernelInputs, allowed_error
from .one_cell import tails_of_one_cell
from .series import tails_by_series
from .sparse import tails_of_few_counts
from .terms import (
    FINE_BINS,
    MOST_OWN_BINS,
    add_cells,
    add_cells_in_bins,
    compression_error,
    standardise,
    terms_of_bins,
    terms_of_fine_bins,
)

_DRAWS, _OBSERVED, _LOG_ODDS, _STATISTIC = range(4)
_LEFT, _RIGHT, _R, _S = range(4)
_REFINE = np.True_  # Unlike a literal, it shares its compiled code with the tests on arrays.
_MANY_OWN = 40  # Fewer cells fill about as many bins.
_MANY_TREATED = 300  # The bins of more cells than these do not keep ties.
_TERMS_AT_ONCE = 2**17  # Few are used, so they stay in the cache. Fewer would hold the GIL longer.
_FINE_UNEVENNESS = 0.004  # Of odds that lie within a quarter of a doubling.
# A sum of a few draws does not smooth over the shape of the bins that they come from. That shows in
# tails under `_LUMPY_TAIL`, and each draw past the fourth moves it out by `_SMOOTHING` in log p.
_FEW_DRAWS, _LUMPY_TAIL, _SMOOTHING = 20, 0.15, 1 / 6
_LUMPY_TAIL_GIVEN_TOTAL = 0.02  # With their number fixed, no tail rests on a single draw.
# Likewise where many cells are drawn, but hardly one with a count is expected.
_FEW_COUNTS, _LUMPY_TAIL_OF_COUNTS = 0.5, 1e-3


class Laws(NamedTuple):
    """The null distributions of some pairs: `size` terms each, the first `shared` of them bins."""

    terms: Float64Array
    shared: Index
    size: Index
    given: Float64Array
    found: Float64Array

    @classmethod
    def empty(cls, n_pairs: int, most_terms: int) -> Self:
        sizes, values = np.empty((2, n_pairs), np.intp), np.zeros((2, n_pairs, 4))
        return cls(np.empty((n_pairs, 4, most_terms)), sizes[0], sizes[1], values[0], values[1])


@kernel
def _fill_from_bins(
    bins: Bins,
    genes: Index,
    moments: tuple[Float32Array, Float32Array, Float32Array],
    binary: bool,
    laws: Laws,
) -> None:
    rows, squares, extreme_means = moments
    in_order = np.arange(extreme_means.shape[1])
    for i in range(len(genes)):
        n_shared, terms = bins.n_bins[genes[i]] - len(in_order), laws.terms[i]
        size = terms_of_bins(rows[i], squares[i, :n_shared], binary, terms)
        extremes = bins.centres[genes[i]]
        laws.shared[i] = add_cells(extremes, in_order, extreme_means[i], binary, terms, size)


@kernel
def _add_own_cells(inputs: KernelInputs, places: Places, units: Float64Array, laws: Laws) -> None:
    """Complete the terms, and set each pair's draws, sum, log odds and statistic as `given`.

    With the genes' `units`, a large target's cells go into bins.
    """
    pairs, genes, targets = places
    for i in range(len(genes)):
        gene, target = genes[min(i + 1, len(genes) - 1)], targets[min(i + 1, len(genes) - 1)]
        prefetch_treated(inputs.residual, gene, inputs.own_edges, inputs.own_cells, target)
        residual, target, terms = inputs.residual[genes[i]], targets[i], laws.terms[i]
        start, stop = inputs.own_edges[target], inputs.own_edges[target + 1]
        cells, means = inputs.own_cells[start:stop], inputs.own_means[start:stop]
        size, binary = laws.shared[i], inputs.binary
        if len(units) and _MANY_OWN < len(cells) < inputs.most_binned:
            size = add_cells_in_bins(
                residual, np.float32(units[genes[i]]), cells, means, binary, terms, size
            )
            laws.shared[i] = size
        else:
            size = add_cells(residual, cells, means, binary, terms, size)
        laws.size[i] = size
        first, last = inputs.treated_edges[target], inputs.treated_edges[target + 1]
        observed = inputs.observed[pairs[i]]
        # In double precision, so that it ties with the same draw of the terms.
        if last - first < _MANY_TREATED or not len(units):
            observed = 0.0
            for entry in range(first, last):
                observed += np.float64(inputs.doses[entry]) * residual[inputs.own_cells[entry]]
        draws, given = inputs.sum_x[target], laws.given[i]
        given[_OBSERVED], given[_STATISTIC] = standardise(
            terms, size, observed, draws, inputs.centre
        )
        given[_DRAWS], given[_LOG_ODDS] = draws, inputs.log_odds[target]


@kernel
def _find_conditional_tails(laws: Laws, nodes: Float64Array) -> None:
    for i in range(len(laws.size)):
        given, found = laws.given[i], laws.found[i]
        found[_LEFT], found[_RIGHT], found[_R], found[_S] = conditional_tails(
            laws.terms[i],
            laws.size[i],
            given[_DRAWS],
            given[_OBSERVED],
            given[_LOG_ODDS],
            _REFINE,
            nodes,
        )


@kernel
def _find_tails(laws: Laws, nodes: Float64Array) -> None:
    for i in range(len(laws.size)):
        given, found = laws.given[i], laws.found[i]
        found[_LEFT], found[_RIGHT], found[_S] = tails_of_terms(
            laws.terms[i], laws.size[i], given[_OBSERVED], given[_LOG_ODDS], _REFINE, nodes
        )


@lean_kernel
def _report(
    laws: Laws, pairs: Index, unevenness: Float64Array, basis_error: Float64Array, out: Float64Array
) -> None:
    for i, pair in enumerate(pairs):
        found, error = laws.found[i], math.inf
        if abs(found[_S]) < math.inf:
            error = compression_error(
                laws.terms[i], laws.shared[i], found[_R], found[_S], unevenness[i], basis_error[i]
            )
        out[LEFT, pair], out[RIGHT, pair] = found[_LEFT], found[_RIGHT]
        out[STATISTIC, pair] = laws.given[i, _STATISTIC]
        out[ERROR_RATIO, pair] = error / allowed_error(min(found[_LEFT], found[_RIGHT]))


def _test(
    inputs: KernelInputs,
    places: Places,
    units: Float64Array,
    laws: Laws,
    errors: tuple[Float64Array, Float64Array],
    out: Float64Array,
) -> None:
    """Fill `out` for the (pairs, genes, targets) at `places`, from their reference cells' terms."""
    _add_own_cells(inputs, places, units, laws)
    (_find_conditional_tails if inputs.keeps_total else _find_tails)(laws, scratch_nodes())
    _report(laws, places[0], *errors, out)


def tails_on_bins(inputs: KernelInputs, binned: BinSums, out: Float64Array) -> None:
    """Fill `out` for the pairs of `binned`."""
    bins, most_own = binned.bins, inputs.most_own
    if most_own < inputs.most_binned:
        most_own = min(most_own, MOST_OWN_BINS)
    most_terms = int(bins.n_bins.max()) + most_own
    shared = np.full_like(bins.n_bins, bins.extreme_cells.shape[1]), bins.n_bins, NO_UNIT
    rows = binned.moments(Rows(NO_ROWS, 3, *shared), 1)
    squares, extreme_means = binned.moments(Rows(NO_ROWS, 1, *shared), 2), binned.extreme_means()
    step = max(_TERMS_AT_ONCE // most_terms, 1)
    for start in range(0, len(rows), step):
        some = slice(start, start + step)
        _, genes, targets = places = binned.pairs[some], binned.gene[some], binned.target[some]
        laws, moments = (
            Laws.empty(len(genes), most_terms),
            (rows[some], squares[some], extreme_means[some]),
        )
        _fill_from_bins(bins, genes, moments, inputs.binary, laws)
        _test(
            inputs,
            places,
            bins.unit,
            laws,
            (inputs.unevenness[targets], inputs.basis_error[targets]),
            out,
        )


def tails_closely(block: Block, inputs: KernelInputs, pairs: Index, out: Float64Array) -> None:
    """Test `pairs` again on fine bins, and on single cells where even those fall short."""
    screen, fits = block.targets.screen, block.targets.fits
    laws, slots = (
        Laws.empty(1, screen.n_reference + inputs.most_own),
        np.full(FINE_BINS, -1, np.int32),
    )
    everyone = np.arange(screen.n_reference, dtype=inputs.own_cells.dtype)
    terms, zero = laws.terms[0], np.zeros(1)
    for group in groups_of(block.target[pairs]):
        target = block.target[pairs[group[0]]]
        propensity = fits.reference.column(target)
        for pair in pairs[group]:
            places = np.array([pair]), block.gene[pair, None], block.target[pair, None]
            residual = inputs.residual[block.gene[pair], : screen.n_reference]
            # A pair that is here only for its few draws may need no split by odds.
            for by_odds in (False, True) if out[ERROR_RATIO, pair] <= 1 else (True,):
                split = by_odds and inputs.binary
                laws.shared[0] = terms_of_fine_bins(
                    residual, propensity, inputs.binary, split, slots, terms
                )
                unevenness = _FINE_UNEVENNESS if by_odds else fits.unevenness[target]
                _test(inputs, places, zero[:0], laws, (zero + unevenness, zero), out)
                if out[ERROR_RATIO, pair] <= 1:
                    break
            else:
                laws.shared[0] = add_cells(residual, everyone, propensity, inputs.binary, terms, 0)
                _test(inputs, places, zero[:0], laws, (zero, zero), out)


def saddlepoint_tails(block: Block) -> tuple[Float64Array, ...]:
    """Each pair's standardised statistic, and its log left and right tails."""
    inputs, out = KernelInputs.of(block), np.full((4, len(block.gene)), np.nan)
    steps = [tails_of_few_counts, tails_by_series] if inputs.keeps_total else []
    lumpy_tail = np.log(_LUMPY_TAIL_GIVEN_TOTAL if inputs.keeps_total else _LUMPY_TAIL)
    draws, doubtful = inputs.sum_x[block.target], [np.empty(0, np.intp)]
    is_alone = (draws == 1) & inputs.keeps_total
    for binned in block.targets.reference.bin_sums(inputs.residual, block.gene, block.target):
        for step in steps:
            if len(binned.pairs):
                step(inputs, binned, out)
                binned = binned.take(~(out[ERROR_RATIO, binned.pairs] <= 1))
        if len((binned := binned.take(~is_alone[binned.pairs])).pairs):
            tails_on_bins(inputs, binned, out)
            few, (_, left, right, ratio) = draws[binned.pairs], out[:, binned.pairs]
            tail, counted = np.minimum(left, right), few * binned.bins.high_share[binned.gene]
            lumpy = (tail < lumpy_tail - _SMOOTHING * np.maximum(few - 4, 0)) & (few < _FEW_DRAWS)
            lumpy |= (tail < np.log(_LUMPY_TAIL_OF_COUNTS)) & (counted < _FEW_COUNTS)
            doubtful.append(binned.pairs[~(ratio <= 1) | lumpy])
    tails_of_one_cell(block, inputs, np.flatnonzero(is_alone), out)
    if len(pairs := np.concatenate(doubtful)):
        tails_closely(block, inputs, pairs, out)
    return tuple(out[:ERROR_RATIO])
