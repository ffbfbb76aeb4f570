"""Which cells, targets and pairs an analysis has. No counts are read for this."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy import sparse

from .._arguments import Arguments
from .._engine.clusters import Clusters
from .._engine.probe import genes_to_probe
from .._engine.screen import Pairs, Size, entry_targets
from .._errors import InputError
from .assignment import (
    Assignment,
    Meanings,
    check_anndata,
    control_labels,
    read_assignment,
    read_labels,
)
from .clusters import choose_clusters, sample_columns
from .counts import Counts
from .covariates import Covariates, design_variables
from .digests import cell_keys
from .doses import read_doses
from .genes import gene_symbols
from .pairs import choose_pairs, passes_qc, read_mask
from .responses import check_model_names, read_responses

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Selection:
    """All that an analysis takes from an AnnData. Whatever is per cell is in the order of `rows`.

    Attributes
    ----------
    rows, cells
        The cells' positions in `adata`, and their keys.
    measured, counts
        What is tested: `adata` or else the scores, and its matrix.
    targets, genes
        Those that `pairs` counts from, as positions in `assignment.targets` and in `gene_names`.
    accounting
        How many cells there are, and how many were left out for each reason.
    perturbations, own
        Where `assignment` is made from the screen's targets, such as their guides: those targets,
        and `assignment`'s × those, 1 where it stands for one. Without `own`, no pair is retested.
    """

    adata: AnnData
    rows: NDArray[np.intp]
    cells: NDArray[np.uint64]
    assignment: Assignment
    control_group: str
    covariates: Covariates
    measured: AnnData
    counts: Counts
    gene_names: pd.Index
    pairs: Pairs
    targets: NDArray[np.intp]
    genes: NDArray[np.intp]
    accounting: dict[str, int]
    clusters: Clusters | None = None
    perturbations: Assignment | None = None
    own: sparse.csr_array | None = None
    with_unlabelled: Selection | None = None

    @property
    def is_reference(self) -> Mask:
        return self.assignment.controls | (self.control_group == "complement")

    @property
    def size(self) -> Size:
        widest = self.with_unlabelled or self
        return Size(
            cells=len(widest.rows),
            reference=int(widest.is_reference.sum()),
            entries=widest.assignment.treated.nnz,
            targets=len(self.targets),
            genes=len(self.genes),
            pairs=len(self.pairs),
            columns=widest.covariates.width,
            strata=widest.covariates.n_strata,
        )

    @property
    def probed(self) -> NDArray[np.intp]:
        """The columns of `counts` on which the clusters' variance is yet to be measured."""
        if self.clusters is None or self.clusters.variance is not None:
            return np.zeros(0, np.intp)
        if self.measured is not self.adata:  # Only the scores under test are known to be finite.
            return self.genes[genes_to_probe(np.ones(len(self.genes)))]
        columns = self.counts.columns[~np.isin(self.counts.columns, self.counts.others)]
        return np.sort(
            columns[genes_to_probe(self.counts.summary.genes.total[columns] / self.adata.n_obs)]
        )

    @property
    def columns_read(self) -> NDArray[np.intp]:
        return np.union1d(self.counts.columns[self.genes], self.probed)

    def with_pairs(self, table: pd.DataFrame, mask_var: Any = None) -> Self:
        """These cells, for a user's table of `target` and `gene`."""
        pairs, targets, genes = choose_pairs(
            self.measured, table, mask_var, self.assignment.targets
        )
        return replace(self, pairs=pairs, targets=targets, genes=genes)

    def with_grid(self, targets: NDArray[np.intp], genes: NDArray[np.intp]) -> Self:
        """These cells, for every pair of `targets` and `genes`."""
        return replace(self, pairs=Pairs(len(targets), len(genes)), targets=targets, genes=genes)

    def with_assignment(
        self, assignment: Assignment, control_group: str | None = None, own: Any = None
    ) -> Self:
        """These genes against the targets of another `assignment` of the same cells."""
        group = control_group or self.control_group
        other = replace(self, assignment=assignment, control_group=group)
        other = replace(other, perturbations=self.perturbations or self.assignment, own=own)
        other = other.with_grid(np.arange(len(assignment.targets)), self.genes)
        return other.with_cells(np.ones(len(self.rows), bool))

    def with_cells(self, mask: Mask) -> Self:
        """These pairs, in the cells of `mask`."""
        accounting = dict(self.accounting)
        usable = _usable(self.assignment, self.control_group, {"masked": mask}, accounting)
        return replace(self, accounting=accounting)._take(np.flatnonzero(usable)).in_order()

    def in_order(self) -> Self:
        """The reference cells first, by stratum and then by key, however they were stored.

        Within a stratum, the other cells of a target lie together, which keeps them in the cache.
        """
        treated, others = self.assignment.treated, ~self.is_reference
        n_targets, targets = treated.shape[1], np.zeros(len(others), np.intp)
        if others.any():  # Targets go by their cells' keys, so that their names change nothing.
            of_entry, keys = entry_targets(treated), np.zeros(n_targets, np.uint64)
            np.maximum.at(keys, of_entry, self.cells[treated.indices])
            ranks = np.unique(keys, return_inverse=True)[1]
            np.maximum.at(targets, treated.indices, ranks[of_entry])
        group = others * self.covariates.n_strata + self.covariates.strata.astype(np.intp)
        return self._take(np.lexsort((self.cells, group * n_targets + targets * others)))

    def _take(self, order: NDArray[np.intp]) -> Self:
        return replace(
            self,
            rows=self.rows[order],
            cells=self.cells[order],
            assignment=self.assignment.take(order),
            covariates=self.covariates.take(order),
            clusters=self.clusters and self.clusters.take(order),
            perturbations=self.perturbations and self.perturbations.take(order),
        )


def _usable(
    assignment: Assignment, control_group: str, masks: dict[str, Mask], accounting: dict[str, int]
) -> Mask:
    """The cells that pass `masks` and have a part in the tests. The rest join `accounting`."""
    masks = masks | {"unlabelled": assignment.labelled}
    kept = np.ones(len(assignment.labelled), bool)
    if control_group == "controls":
        perturbed = np.bincount(assignment.treated.indices, minlength=len(kept)) > 0
        masks["neither_control_nor_target"] = assignment.controls | perturbed
    for reason, mask in masks.items():
        accounting[reason] = accounting.get(reason, 0) + int(np.sum(kept & ~mask))
        kept &= mask
    accounting |= {"analysed": int(kept.sum()), "controls": int(assignment.controls[kept].sum())}
    if control_group == "controls" and not accounting["controls"]:
        raise InputError(
            "No control cell is among the cells to analyse. Name the controls with `control`, "
            "widen `mask_obs`, or compare with all other cells: control_group='complement'."
        )
    if kept.sum() < 2:
        raise InputError(f"Only {kept.sum()} cells are left to analyse: {accounting}.")
    return kept


def with_controls_settled[Given: Arguments](adata: AnnData, arguments: Given) -> Given:
    """Where every label to analyse is spelt as a control, those are guides to be tested."""
    check_anndata(adata)
    key = arguments.perturbation
    is_open = arguments.control is None and arguments.of_x.is_binary
    if is_open and isinstance(key, str) and key in adata.obs.columns:
        codes, names = read_labels(adata, key)
        used = np.setdiff1d(codes[read_mask(adata.obs, arguments.mask_obs, "mask_obs")], -1)
        if len(used) > 1 and not Meanings.of(names, None).membership[used].nnz:
            return replace(arguments, control=[])
    return arguments


def read_perturbations(adata: AnnData, arguments: Arguments) -> Assignment:
    """Which cells carry which target, or how much of it."""
    if arguments.of_x.is_binary:
        return read_assignment(adata, arguments.perturbation, arguments.control)
    return read_doses(adata, arguments.perturbation, arguments.control, arguments.of_x)


def select(adata: AnnData, arguments: Arguments, assignment: Assignment) -> Selection:
    """Resolve `arguments` on `adata`, whose cells carry the targets of `assignment`."""
    if adata.is_view and adata.isbacked:
        raise InputError(
            "A view of a backed AnnData cannot hold results. Pass the whole AnnData, and choose "
            "cells and genes with `mask_obs` and `mask_var`."
        )
    check_model_names(adata, arguments)
    if arguments.unlabelled is not None:
        return _select_labelled(adata, arguments, assignment)
    control_group: str = arguments.control_group
    if control_group == "auto":
        low_moi = assignment.controls.any() and not assignment.high_moi
        control_group = "controls" if low_moi else "complement"
    masks = {
        "masked": read_mask(adata.obs, arguments.mask_obs, "mask_obs"),
        "failed_qc": passes_qc(adata),
    }
    accounting = {"total": adata.n_obs}
    rows = np.flatnonzero(_usable(assignment, control_group, masks, accounting))
    cells, measured = cell_keys(adata)[rows], read_responses(adata, arguments.response)
    layer = arguments.layer if measured is adata else None
    analysed = assignment.take(rows)
    crossed, nested = sample_columns(adata, arguments, rows, analysed, control_group)
    variables = design_variables(adata, arguments, assignment.high_moi, crossed)
    controls = control_labels(arguments.control)
    return Selection(
        adata,
        rows,
        cells,
        analysed,
        control_group,
        Covariates.read(adata, rows, *variables, arguments.formula),
        measured,
        Counts.of(measured, layer, arguments.n_jobs).of_cells(rows, cells),
        gene_symbols(measured).index,
        *choose_pairs(measured, arguments.pairs, arguments.mask_var, assignment.targets, controls),
        accounting,
        choose_clusters(adata, arguments, rows, assignment, analysed, nested),
    ).in_order()


def _select_labelled(adata: AnnData, arguments: Arguments, assignment: Assignment) -> Selection:
    if not isinstance(arguments.unlabelled, str):
        raise InputError("`unlabelled` must be the name of an .obs column of True and False.")
    everyone = select(adata, replace(arguments, unlabelled=None), assignment)
    labelled = ~read_mask(adata.obs, arguments.unlabelled, "unlabelled")[everyone.rows]
    if not labelled.any():
        raise InputError("`unlabelled` is True for every cell, which leaves none to test.")
    return replace(everyone.with_cells(labelled), with_unlabelled=everyone)
