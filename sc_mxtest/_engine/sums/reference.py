"""Propensity-weighted sums over the reference cells, without a pass over them for each pair."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..._core.kernels.recycling import recycled_zeros
from ..._core.kernels.simd import aligned_zeros
from ..._core.kernels.types import BoolArray, Float32Array, Float64Array
from ..._core.models.design import split_runs
from ..fits.panels import panel_width
from ..fits.propensity import ReferenceMeans
from ..screen import Screen
from .basis import Basis
from .binned import PANELS_AT_ONCE, BinSums, Index
from .bins import Bins
from .expansion import GROUP, expand, in_twos
from .panels import TILE, sum_bins, sum_features

Term = tuple[Float32Array, int]
KEPT_PANEL_BYTES = 2**26  # Holds all panels of a small screen, where refilling them costs most.


def groups_of(labels: Index) -> list[Index]:
    """The positions of each distinct label."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(order) else []


@dataclass(frozen=True)
class ReferenceSums:
    """Targets that the `basis` serves go through it. The others get a column of a panel each."""

    screen: Screen
    means: ReferenceMeans
    basis: Basis | None
    _kept: dict[bytes, Float32Array] = field(default_factory=dict)

    @cached_property
    def tiles(self) -> NDArray[np.int64]:
        strata = self.screen.reference_design.strata
        return split_runs(strata if self.basis else np.zeros_like(strata), TILE)

    @cached_property
    def _merged_tiles(self) -> NDArray[np.int64]:
        return self.tiles * np.array([1, 1, 0], np.int64)

    def _panel(self, targets: Index) -> Float32Array:
        panel = self._kept.get(targets.tobytes())
        if panel is None:
            panel = self.means.panel(targets)
            if (len(self._kept) + 1) * panel.nbytes <= KEPT_PANEL_BYTES:
                self._kept[targets.tobytes()] = panel
        return panel

    def _served(self, target: Index) -> BoolArray:
        return self.basis.error[target] >= 0 if self.basis else np.zeros(len(target), bool)

    def _direct_groups(
        self, gene: Index, target: Index
    ) -> list[tuple[Index, Index, tuple[Index, Index, Index]]]:
        """The pairs that the basis leaves, by panel: its targets, its genes, its pairs' places."""
        left, groups = np.flatnonzero(~self._served(target)), []
        targets, first, inverse = np.unique(target[left], return_index=True, return_inverse=True)
        # In order of first use, the targets of a panel tend to share their genes.
        order = np.argsort(first)
        place = np.argsort(order)[inverse]
        # Where a gene has few pairs, as in a list, most columns of a wide panel would be idle.
        width = panel_width(len(left) // (int(np.count_nonzero(np.diff(gene))) + 1))
        for group in groups_of(place // width):
            start, of_pairs = place[group[0]] // width * width, gene[left[group]]
            is_new = np.diff(of_pairs, prepend=-1) > 0
            places = left[group], np.cumsum(is_new) - 1, place[group] - start
            groups.append((targets[order[start : start + width]], of_pairs[is_new], places))
        return groups

    def sums(self, terms: Sequence[Term], gene: Index, target: Index) -> Float64Array:
        """Σ pᵏ f over the reference cells, as terms × pairs. A term is (f, k); `gene` is sorted."""
        out = np.empty((len(terms), len(gene)))
        by_power = sorted(enumerate(terms), key=lambda item: item[1][1])
        for targets, genes, (pairs, row, column) in self._direct_groups(gene, target):
            powered = panel = self._panel(targets)
            reached = 1
            for index, (features, power) in by_power:
                while reached < power:
                    powered, reached = powered * panel, reached + 1
                sums = aligned_zeros(len(genes), 1, panel.shape[1])
                sum_features(powered, self._merged_tiles, features, genes, 0, sums)
                out[index, pairs] = sums[row, 0, column]
        if (basis := self.basis) and len(pairs := np.flatnonzero(self._served(target))):
            is_used = np.bincount(served := target[pairs]) > 0
            targets, row = np.flatnonzero(is_used), np.cumsum(is_used)[served] - 1
            for index, (features, power) in enumerate(terms):
                sums = self._through(basis, features, power, targets)
                out[index, pairs] = sums.take(row * sums.shape[1] + gene[pairs])
        return out

    def _through(
        self, basis: Basis, features: Float32Array, power: int, targets: Index
    ) -> Float32Array:
        """Σ pᵏ f as `targets` × genes."""
        n_groups, n_strata = -(-len(features) // GROUP), self.screen.design.n_strata
        sums = aligned_zeros(len(basis.panels), n_groups * GROUP, n_strata, panel_width(basis.rank))
        for panel, of_panel in zip(basis.panels, sums, strict=True):
            sum_features(panel, self.tiles, features, np.arange(len(features)), 0, of_panel)
        joined = np.concatenate(sums, axis=-1)[..., : basis.rank].reshape(n_groups * GROUP, -1)
        lanes = in_twos(joined).reshape(1, n_groups, GROUP, -1, 2).swapaxes(2, 3).copy()
        loadings = basis.loadings[power - 1]
        return expand(loadings, lanes, np.array([n_groups]), np.zeros_like(targets), targets)

    def bin_sums(self, residual: Float32Array, gene: Index, target: Index) -> Iterator[BinSums]:
        """Each pair's Σ p, Σ p a, Σ p a² and Σ p² in each of its gene's bins, in a few batches."""
        bins = Bins.of(residual, self.tiles)
        layout, most_bins = (residual, bins.order, bins.starts), int(bins.n_bins.max())
        groups, served = self._direct_groups(gene, target), self._served(target)
        width = panel_width(max((len(targets) for targets, _, _ in groups), default=0))
        for first in range(0, max(len(groups), 1), PANELS_AT_ONCE):
            some, filled = groups[first : first + PANELS_AT_ONCE], 0
            sums = recycled_zeros(sum(len(genes) for _, genes, _ in some), 4, most_bins, 1, width)
            slab, column = np.full((2, len(gene)), -1)
            for targets, genes, (pairs, row, place) in some:
                sum_bins(self._panel(targets), self._merged_tiles, *layout, genes, sums[filled:])
                slab[pairs], column[pairs] = row + filled, place
                filled += len(genes)
            direct = sums.reshape(filled, 4, most_bins, width)
            found = BinSums(
                np.arange(len(gene)), gene, target, slab, column, bins, direct, self.basis
            )
            if first or not served.any():
                yield found.take(slab >= 0)
            else:  # The basis' pairs join the first batch, which saves a round of calls.
                found = replace(found, shared=self._basis_bins(layout, most_bins))
                yield found.take(served | (slab >= 0)) if len(groups) > len(some) else found

    def _basis_bins(self, layout: tuple[NDArray, ...], most_bins: int) -> Float32Array:
        assert self.basis is not None
        panels, genes = self.basis.panels, np.arange(len(layout[0]))
        shape = len(panels), len(genes), 4, most_bins
        sums = recycled_zeros(*shape, self.screen.design.n_strata, panels[0].shape[1])
        for panel, of_panel in zip(panels, sums, strict=True):
            sum_bins(panel, self.tiles, *layout, genes, of_panel)
        return sums.reshape(*shape, -1)
