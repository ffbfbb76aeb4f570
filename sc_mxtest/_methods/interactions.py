"""Whether the effect of two targets together departs from the product of their own."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from .._core.kernels import kernel
from .._core.kernels.types import Float32Array, Float64Array, IntArray
from .._core.models.families import Floats
from .._core.null.difference import Arms
from .._engine.block import Block, Targets
from .._engine.fits.propensity import Propensities
from .._engine.screen import Pairs, Screen, Size, Status
from .._engine.workers import Workers
from .arms import N_FEATURES, Genes, Moments, arm_sums
from .difference import DifferenceTest, unweighted

Index = NDArray[np.intp]
_CANCELLED = 1e-4  # What is left of a sum less its part is rounding, below this share of it.


@dataclass(frozen=True)
class _OfDoubles(Propensities):
    """The fits of the `parts`, and what each double needs beyond them.

    Attributes
    ----------
    cluster_sizes
        What `Clusters.sizes` gives for each double's whole difference, as 2 × doubles.
    shared
        Against controls: the variance of their part in the difference, over what it would be if
        each of the three fold changes had controls of its own.
    given
        At high MOI: cells × (each double's cells, then those with only its second target), with
        the weight that each has in the first target's test.
    """

    parts: Targets
    cluster_sizes: Floats
    shared: Floats
    given: sparse.csc_array


@kernel
def _sum_given(
    feature: Float32Array,
    power: int,
    edges: IntArray,
    cells: IntArray,
    weights: Float64Array,
    gene: IntArray,
    column: IntArray,
    out: Float64Array,
) -> None:
    for pair in range(len(out)):
        values, total = feature[gene[pair]], 0.0
        for entry in range(edges[column[pair]], edges[column[pair] + 1]):
            weight = weights[np.uint64(entry)]
            total += values[np.uint32(cells[np.uint64(entry)])] * (
                weight if power == 1 else weight * weight
            )
        out[pair] = total


def _weights(fits: Propensities, target: int) -> Floats:
    """x − p in every cell of the screen, and 0 in those outside the target's test."""
    rows, x, mean = fits.rows_of(target)
    weights = np.zeros(fits.screen.n_cells)
    weights[rows] = x - mean
    return weights


def _per_arm(weights: Floats) -> Floats:
    """`weights` scaled to add up to 1 over the treated cells, and to −1 over the others."""
    treated = np.maximum(weights, 0)
    untreated = treated - weights
    return treated / (treated.sum() + 1e-300) - untreated / (untreated.sum() + 1e-300)


@dataclass(frozen=True, kw_only=True)
class Interactions(DifferenceTest):
    """The screen's targets are doubles. `_parts` is cells × the targets `_names`.

    Each row of `_members` has a double's places in those: of its first single, its second, and
    against controls of itself. A single without cells is −1.
    """

    name = "interactions"
    sides = ("lfc_double", "lfc_product")
    min_cells: int
    _parts: sparse.csc_array
    _names: pd.Index
    _members: Index

    def extra_bytes(self, size: Size, threads: int) -> int:
        """The parts' fits, and at high MOI each double's weights."""
        sizes = np.diff(self._parts.indptr)
        given = sizes[self._members[:, 1]].sum() * (size.reference == size.cells)
        parts = replace(size, targets=len(sizes))
        return super().extra_bytes(parts, threads) + 64 * int(sizes.sum()) + 32 * int(given)

    def _of_parts(self, screen: Screen, members: Index) -> Screen:
        """The screen of the parts, with the pairs of those that `members` names."""
        pairs = Pairs(len(self._names), len(screen.genes))
        if screen.pairs.gene is not None:
            listed = np.unique(members[screen.pairs.target].T * pairs.n_genes + screen.pairs.gene)
            target, gene = np.divmod(listed[listed >= 0], pairs.n_genes)
            pairs = replace(pairs, target=target.astype(np.int32), gene=gene.astype(np.int32))
        return replace(screen, targets=self._names, treated=self._parts, pairs=pairs)

    def fit_targets(self, screen: Screen, workers: Workers) -> Propensities:
        members, n_doubles = self._members, len(self._members)
        tested = members if screen.has_controls else members[:, :1]
        parts = self.prepare(self._of_parts(screen, tested), workers)
        own = unweighted(screen, self)
        status = np.where(own["status"], own["status"], parts.fits.status[tested].max(axis=1))
        status[(members[:, :2] < 0).any(axis=1)] = Status.single_missing
        shared, cluster_sizes = np.ones(n_doubles), np.ones((2, n_doubles))
        given = [(np.zeros(0, np.intp), np.zeros(0))] * (2 * n_doubles)
        for double in np.flatnonzero(status == Status.ok).tolist():
            each = [_weights(parts.fits, part) for part in tested[double]]
            if screen.has_controls:
                first, second, both = map(_per_arm, each)
                whole, controls = both - first - second, slice(screen.n_reference)
                apart = sum(part[controls] @ part[controls] for part in (first, second, both))
                shared[double] = whole[controls] @ whole[controls] / apart
            else:
                second = members[double, 1]
                cells = self._parts.indices[slice(*self._parts.indptr[second : second + 2])]
                inside, outside = each[0][cells], each[0]
                outside[cells] = 0
                for arm, kept in enumerate([inside > 0, inside < 0]):
                    given[2 * double + arm] = cells[kept], np.abs(inside[kept])
                if not inside.max() > 0:
                    status[double] = Status.confounded_with_batch
                elif not (inside.min() < 0 < outside.max() and outside.min() < 0):
                    status[double] = Status.single_missing
                whole = -_per_arm(outside)
                whole[cells] = _per_arm(inside)
            if screen.clusters:
                cluster_sizes[:, double] = screen.clusters.sizes(np.arange(len(whole)), whole)
        cells, weights = map(np.concatenate, zip(*given, strict=True))
        edges = np.cumsum([0, *(len(some) for some, _ in given)])
        own["status"] = status.astype(np.int8)
        return _OfDoubles(
            **own,
            parts=parts,
            cluster_sizes=cluster_sizes,
            shared=shared,
            given=sparse.csc_array((weights, cells, edges), (screen.n_cells, 2 * n_doubles)),
        )

    def arms(self, block: Block) -> Arms:
        fits, screen, genes = block.targets.fits, block.targets.screen, Genes.of(block)
        assert isinstance(fits, _OfDoubles)
        members = self._members[block.target, : 3 if screen.has_controls else 1].T
        needed, places = np.unique(block.gene * len(self._names) + members, return_inverse=True)
        gene, part = np.divmod(needed, len(self._names))
        sums = arm_sums(replace(block, targets=fits.parts, gene=gene, target=part), genes)
        sums = sums[..., places.reshape(members.shape)]
        if screen.has_controls:
            moments = _against_controls(sums, fits.shared[block.target])
        else:
            moments = _given_the_second(sums[:, :, 0], fits.given, block, genes)
        inflation = None
        if screen.replicates:
            spread = screen.replicates.spread(block.residuals.values, block.residuals.expected)
            inflation = spread.inflation(block.gene, *fits.cluster_sizes[:, block.target])
        return moments.arms(genes, block.gene, inflation)

    def side_levels(self, levels: Floats) -> tuple[Floats, Floats]:
        return levels[0] - levels[3], levels[1] + levels[2] - 2 * levels[3]


def _against_controls(sums: Floats, shared: Floats) -> Moments:
    """From [term, treated or untreated, first or second or both, pair].

    Each of the three fold changes weighs the controls in its own way. They become one arm.
    """
    treated, controls = Moments.of(sums[:, 0, ::-1]), Moments.of(sums[:, 1])
    first, second, both = ratios = controls.observed / controls.expected
    # Linear in the counts where they are few, so that one of 0 is no obstacle.
    ratio = np.where(ratios.all(axis=0), first * second / (both + 1e-300), ratios.mean(axis=0))
    of_variance = np.array([controls.poisson, controls.squares, controls.spread])
    poisson, squares, spread = shared * np.sum(of_variance / controls.expected**2, axis=1)
    spread *= ratio**2 / (np.mean(ratios**2, axis=0) + 1e-300)
    as_one = ratio, np.ones_like(ratio), poisson, squares, spread
    return Moments(*map(np.vstack, zip(vars(treated).values(), as_one, strict=True)))


def _given_the_second(
    totals: Floats, given: sparse.csc_array, block: Block, genes: Genes
) -> Moments:
    """The first target's arms among the cells with the second, and what those leave of `totals`."""
    inside = np.empty((N_FEATURES, 2, len(block.gene)))
    for term, of_term in zip(genes.terms, inside, strict=True):
        for arm, out in enumerate(of_term):
            column = 2 * block.target + arm
            _sum_given(*term, given.indptr, given.indices, given.data, block.gene, column, out)
    outside = totals - inside
    outside[0][outside[0] < _CANCELLED * totals[0]] = 0
    return Moments.of(np.concatenate([inside, outside], axis=1))
