"""Each pair's moments over its gene's bins of reference cells.

The bins are summed once for each gene, against the targets' own propensities or against a basis
for them. A test asks only for the *rows* that it needs, and only those are made for each pair.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._core.kernels import inline, kernel, lean_kernel
from ..._core.kernels.recycling import recycled_zeros
from ..._core.kernels.types import Float32Array, Float64Array, IntArray
from ..._core.null.few_counts import FIRST_MOMENT, SECOND_MOMENT, SQUARES, TOTAL
from .basis import Basis
from .bins import Bins
from .expansion import GROUP, expand

f32 = np.float32
Index = NDArray[np.intp]
Places = tuple[Index, Index, Index]
PANELS_AT_ONCE = 16  # Their bins take 10 MB for a block, and are worth a round of calls.
ALL_BINS, BULK_BINS, HIGH_BINS = -1, -2, -3  # The high cells are those with a positive residual.


class Rows(NamedTuple):
    """A row of a gene is Σ pʲ (`unit` × a)ᵏ over some of its bins.

    The `first` rows are listed, as (bins, k). Then each bin from the gene's `start` to its `stop`
    has a row for each k under `orders`. Orders above 2, and above 0 for p², are right only to the
    extent that a bin is narrow.
    """

    first: IntArray
    orders: int
    start: IntArray
    stop: IntArray
    unit: Float64Array


def listed(*rows: tuple[int, int]) -> IntArray:
    """The `first` of `Rows`, from (bins, number of orders)."""
    return np.array([(bins, k) for bins, orders in rows for k in range(orders)], int).reshape(-1, 2)


NO_ROWS, NO_UNIT = listed(), np.empty(0)


@inline
def _n_rows(rows: Rows, gene: int) -> int:
    return len(rows.first) + (rows.stop[gene] - rows.start[gene]) * rows.orders


@lean_kernel
def _count_rows(rows: Rows, genes: Index, out: Index) -> int:
    """Fill `out` for the `genes`, and return its largest."""
    most = 0
    for gene in genes:
        out[gene] = _n_rows(rows, gene)
        most = max(most, out[gene])
    return most


@lean_kernel
def _make_row(
    sums: Float32Array,
    bins: Bins,
    rows: Rows,
    gene: int,
    row: int,
    squared: bool,
    out: Float32Array,
) -> None:
    """Set `out` to a row of ``sums[moment, bin]``, by Taylor's series about each bin's centre.

    If `squared`, each bin is weighted by its Σ p² / Σ p.
    """
    if row < len(rows.first):
        chosen, k = rows.first[row, 0], rows.first[row, 1]
    else:
        step, k = divmod(row - len(rows.first), rows.orders)
        chosen = rows.start[gene] + step
    unit = rows.unit[gene] if len(rows.unit) else 1.0
    out.fill(0)
    for bin_ in range(max(chosen, 0), bins.n_bins[gene] if chosen < 0 else chosen + 1):
        centre = bins.centres[gene, bin_] * unit
        if chosen == (BULK_BINS if centre > 0 else HIGH_BINS):
            continue
        lower = centre ** max(k - 2, 0)
        middle = lower * centre if k > 1 else 1.0
        upper = middle * centre if k > 0 else 1.0
        w0, w1 = f32((k - 1) * (k - 2) / 2 * upper), f32(k * (2 - k) * middle * unit)
        w2, at = f32(k * (k - 1) / 2 * lower * unit * unit), np.uint64(bin_)
        for i in range(np.uint64(len(out))):
            total = sums[TOTAL, at, i]
            value = w0 * total + w1 * sums[FIRST_MOMENT, at, i] + w2 * sums[SECOND_MOMENT, at, i]
            out[i] += value * (sums[SQUARES, at, i] / max(total, f32(1e-30))) if squared else value


@kernel
def _rows_of_targets(
    sums: Float32Array,
    bins: Bins,
    rows: Rows,
    power: int,
    places: tuple[Index, Index, Index],
    out: Float32Array,
) -> None:
    """Fill `out` for the pairs at (gene, slab, column), whose ``sums[slab]`` are their own."""
    gene, slab, column = places
    # A gene's pairs come together, and may take turns among its slabs.
    made = np.empty((PANELS_AT_ONCE, out.shape[1], sums.shape[-1]), np.float32)
    places_made, n_made, last = np.full(len(sums), -1), 0, -1
    for pair in range(len(out)):
        if slab[pair] < 0:
            continue
        n_rows = _n_rows(rows, gene[pair])
        if places_made[slab[pair]] < 0:
            n_made, last = n_made + 1 if gene[pair] == last else 0, gene[pair]
            places_made[slab[pair]] = n_made
            for row in range(n_rows):
                to = made[n_made, row]
                _make_row(sums[slab[pair]], bins, rows, gene[pair], row, power == 2, to)
        values = made[places_made[slab[pair]], :, column[pair]]
        for row in range(n_rows):
            out[pair, row] = values[row]


@kernel
def _rows_of_basis(
    sums: Float32Array,
    bins: Bins,
    rows: Rows,
    n_rows: Index,
    shape: tuple[int, int],
    out: Float32Array,
) -> None:
    """Fill `out` for `expand`, with loadings in the `shape` strata × first columns."""
    made, (n_strata, rank) = np.empty(sums.shape[-1], np.float32), shape
    width = len(made) // n_strata
    for gene in range(len(out)):
        for row in range(n_rows[gene]):
            twos = out[gene, row // GROUP, :, row % GROUP]
            for panel in range(-(-rank // width)):
                _make_row(sums[panel, gene], bins, rows, gene, row, False, made)
                for stratum in range(n_strata):
                    values, first = made[stratum * width :], stratum * rank + panel * width
                    for j in range(min(width, rank - panel * width)):
                        at = np.uint32(first + j)
                        twos[at >> np.uint32(1), at & np.uint32(1)] = values[j]


@dataclass(frozen=True)
class BinSums:
    """Some `pairs` of a block, with their `gene` and `target`.

    A pair's sums are ``direct[slab, moment, bin, column]``. Where its `slab` is −1, they come
    from those of the `basis`: ``shared[panel, gene, moment, bin]``, by stratum and then by column.
    """

    pairs: Index
    gene: Index
    target: Index
    slab: Index
    column: Index
    bins: Bins
    direct: Float32Array
    basis: Basis | None
    shared: Float32Array | None = None

    @property
    def places(self) -> Places:
        return self.pairs, self.gene, self.target

    def take(self, which: NDArray[np.bool_]) -> BinSums:
        """The same for the pairs that `which` marks."""
        kept, names = np.flatnonzero(which), ("pairs", "gene", "target", "slab", "column")
        return replace(self, **{name: getattr(self, name).take(kept) for name in names})

    def moments(self, rows: Rows, power: int) -> Float32Array:
        """The `rows` of a `power` of the propensity, which is 1 or 2, as pairs × rows."""
        n_rows = np.zeros(len(rows.start), np.intp)
        most = _count_rows(rows, self.gene, n_rows)
        if (basis := self.basis) and self.shared is not None:
            loadings, rank = (basis.loadings[0], basis.rank) if power == 1 else basis.brief
            made = recycled_zeros(len(n_rows), -(-most // GROUP), loadings.shape[1] // 2, GROUP, 2)
            shape = basis.means.screen.design.n_strata, rank
            _rows_of_basis(self.shared, self.bins, rows, n_rows, shape, made)
            out = expand(loadings, made, -(-n_rows // GROUP), self.gene, self.target)
        else:
            out = np.empty((len(self.pairs), most), np.float32)
        if len(self.direct):
            places = self.gene, self.slab, self.column
            _rows_of_targets(self.direct, self.bins, rows, power, places, out)
        return out

    def extreme_means(self) -> Float32Array:
        """The propensities of the single cells, as pairs × cells. One can decide a tail."""
        cells = self.bins.extreme_cells
        if self.basis:
            return self.basis.means.at(cells, self.gene, self.target)
        singles = np.zeros(len(cells), np.intp), np.full(len(cells), cells.shape[1])
        return self.moments(Rows(NO_ROWS, 1, *singles, NO_UNIT), 1)
