"""A screen as checked arrays: all that the engine is given of the data."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from .._core.kernels.types import Float32Array
from .._core.models.design import Design
from .._core.models.families import Floats
from .clusters import Clusters, Replicates
from .companions import Companions
from .counts.readers import GeneReader

GENES_PER_PART = 32


class Status(IntEnum):
    """Why a pair has no result. The numbers are stored, so they never change."""

    ok = 0
    no_treated_cells = 1
    no_untreated_cells = 2
    confounded_with_batch = 3
    confounded_with_covariates = 4
    gene_not_expressed = 5
    gene_constant = 6
    too_few_cells_to_split = 7
    confounded_with_other_target = 8
    absent_from_a_group = 9
    single_missing = 10


@dataclass(frozen=True)
class Size:
    """The dimensions of a screen. `entries` counts the treated cells of all targets."""

    cells: int
    reference: int
    entries: int
    targets: int
    genes: int
    pairs: int
    columns: int
    strata: int


@dataclass(frozen=True)
class Pairs:
    """The pairs to test: a list, or else every target for each gene in turn."""

    n_targets: int
    n_genes: int
    target: NDArray[np.int32] | None = None
    gene: NDArray[np.int32] | None = None

    def __len__(self) -> int:
        return self.n_targets * self.n_genes if self.gene is None else len(self.gene)

    @cached_property
    def _by_gene(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        assert self.gene is not None and self.target is not None
        order = np.lexsort((self.target, self.gene))
        return order, np.searchsorted(self.gene[order], np.arange(self.n_genes + 1))

    def of_genes(self, start: int, stop: int) -> NDArray[np.intp]:
        """The rows of a range of genes, sorted by gene and then by target."""
        if self.gene is None:
            return np.arange(start * self.n_targets, stop * self.n_targets)
        order, edges = self._by_gene
        return order[edges[start] : edges[stop]]

    @property
    def n_parts(self) -> int:
        """A *part* is the pairs of `GENES_PER_PART` genes: one file of results."""
        return -(-self.n_genes // GENES_PER_PART)

    def genes_of_part(self, part: int) -> tuple[int, int]:
        return part * GENES_PER_PART, min((part + 1) * GENES_PER_PART, self.n_genes)

    def of_part(self, part: int) -> NDArray[np.intp]:
        return self.of_genes(*self.genes_of_part(part))

    def size_of_part(self, part: int) -> int:
        span = self.span_of_part(part)
        return span.stop - span.start if isinstance(span, slice) else len(span)

    def span_of_part(self, part: int) -> NDArray[np.intp] | slice:
        """`of_part`, as a slice if it is one."""
        start, stop = (gene * self.n_targets for gene in self.genes_of_part(part))
        return slice(start, stop) if self.gene is None else self.of_part(part)

    def at(self, rows: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The target and the gene of each of `rows`."""
        if self.gene is None or self.target is None:
            gene = rows // self.n_targets
            return rows - gene * self.n_targets, gene
        return self.target[rows].astype(np.intp), self.gene[rows].astype(np.intp)


def entry_targets(treated: sparse.csc_array) -> NDArray[np.intp]:
    """The column of each stored entry."""
    return np.repeat(np.arange(treated.shape[1]), np.diff(treated.indptr))


@dataclass(frozen=True)
class Screen:
    """The cells of an analysis, with the *reference cells* first.

    A target's test uses the reference cells and its own. The reference cells are the controls,
    or all cells when targets are compared with their complement.

    Attributes
    ----------
    cells
        A number for each cell, made from its name.
    treated
        Cells × `targets`: 1, or a dose.
    reader, columns
        The counts, and the reader's column for each of `genes`.
    covariates
        The columns of `design` in their own units, without the strata.
    x_means, y_means
        The user's own means, as targets × cells and genes × cells.
    with_unlabelled
        The same screen with the further cells that only help to fit the targets.
    clusters, companions
        The cells that were randomised together, and the targets that travel together, if any.
    """

    cells: NDArray[np.uint64]
    n_reference: int
    targets: pd.Index
    treated: sparse.csc_array
    genes: pd.Index
    reader: GeneReader
    columns: NDArray[np.intp]
    pairs: Pairs
    design: Design
    covariates: Floats
    x_means: Float32Array | None = None
    y_means: Float32Array | None = None
    with_unlabelled: Screen | None = None
    clusters: Clusters | None = None
    companions: Companions | None = None

    @property
    def n_cells(self) -> int:
        return len(self.cells)

    @property
    def has_controls(self) -> bool:
        return self.n_reference < self.n_cells

    @cached_property
    def reference_design(self) -> Design:
        return self.design.take(np.arange(self.n_reference)) if self.has_controls else self.design

    @cached_property
    def dense_covariates(self) -> Floats:
        """`covariates`, with a 0/1 column for each stratum but the first."""
        indicators = self.design.strata[:, None] == np.arange(1, self.design.n_strata)
        return np.hstack([self.covariates, indicators])

    @cached_property
    def places_with_unlabelled(self) -> NDArray[np.intp]:
        """Where each cell is in `with_unlabelled`."""
        return pd.Index((self.with_unlabelled or self).cells).get_indexer(self.cells)

    @cached_property
    def replicates(self) -> Replicates | None:
        return Replicates(self.clusters, self.design) if self.clusters else None

    @cached_property
    def test_sizes(self) -> Floats:
        """The number of cells in each target's test."""
        return self.n_reference + np.diff(self.treated.indptr) * float(self.has_controls)

    def rows_of(
        self, target: int, treated: sparse.csc_array | None = None
    ) -> tuple[NDArray[np.intp], Float32Array, NDArray[np.intp]]:
        """The cells of a target's test, their x, and where among them its `treated` ones are."""
        cells, x, places = self.x_of(target, self.treated if treated is None else treated)
        rows = np.arange(self.n_reference)
        return np.append(rows, cells) if self.has_controls else rows, x, places

    def x_of(
        self, target: int, treated: sparse.csc_array
    ) -> tuple[NDArray[np.intp], Float32Array, NDArray[np.intp]]:
        """A target's `treated` cells, the x of its test, and where in that they are."""
        entries = slice(*treated.indptr[target : target + 2])
        places = cells = treated.indices[entries]
        if self.has_controls:
            places = self.n_reference + np.arange(len(cells))
        x = np.zeros(self.n_reference + len(cells) * self.has_controls, np.float32)
        x[places] = treated.data[entries]
        return cells, x, places

    def inputs(self) -> tuple[Any, ...]:
        """All but the counts, as plain values that are equal wherever results will be."""
        x, names = self.treated, (list(self.targets), list(self.genes), self.n_reference)
        arrays = self.cells, x.indptr, x.indices, x.data, self.design.columns, self.design.strata
        given = self.pairs.target, self.pairs.gene, self.x_means, self.y_means
        others = self.companions and (
            self.companions.cells.indices,
            self.companions.correlation.data,
        )
        return (
            names,
            arrays,
            given,
            self.clusters,
            others,
            self.with_unlabelled and self.with_unlabelled.inputs(),
        )

    def read(self, genes: NDArray[np.intp]) -> Float32Array:
        """The counts of some of `genes`, as genes × cells."""
        columns, inverse = np.unique(self.columns[genes], return_inverse=True)
        counts = self.reader.read(columns)
        return counts[inverse] if (np.diff(inverse) != 1).any() else counts
