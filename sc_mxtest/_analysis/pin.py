"""Pinning in a record all that its analysis read."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from anndata import AnnData

from .._arguments import Arguments
from .._core.models.nuisance import is_given
from .._record.record import Inputs, Preparation, Record
from .._screen.assignment import obs_column
from .._screen.digests import assignment_digest, digest
from .._screen.pairs import passes_qc, read_mask
from .._screen.responses import given_means
from .._screen.selection import Selection


def digests_of(selection: Selection, arguments: Arguments) -> dict[str, Any]:
    """A digest of each thing that the analysis read beside the counts, under a name for it."""
    cells = selection.cells
    digests = {"The cells' perturbations": assignment_digest(cells, selection.assignment)}
    for name, values in selection.covariates.table.items():
        digests[f"The values of the covariate {name!r}"] = digest(cells, values)
    if isinstance(model := arguments.y_model, str) and is_given(model) and model[:1] != "<":
        genes = selection.gene_names[selection.genes]
        means = given_means(
            selection.adata, model, genes, selection.rows, arguments.of_y, "y_model"
        )
        digests[f"The means in {model!r}"] = np.sum(
            [digest(cells, row) for row in means], dtype=np.uint64
        )
    return digests


def pin(record: Record, selection: Selection, arguments: Arguments) -> Record:
    """`record` as a test that later steps can follow."""
    counts, covariates = (
        selection.counts.of_cells(selection.rows, selection.cells),
        selection.covariates,
    )
    digests = digests_of(selection, arguments)
    inputs = Inputs(
        cells=selection.cells,
        targets=selection.assignment.targets,
        high_moi=selection.assignment.high_moi,
        genes=selection.gene_names,
        gene_digests=counts.summary.digests[counts.columns],
        variables=list(covariates.variables),
        factors=covariates.factors,
        depth=covariates.depth,
        counted_depth=covariates.counted_depth,
        digested=list(digests),
        digests=np.array(list(digests.values()), np.uint64),
        clusters=selection.clusters,
    )
    return replace(
        record, kind="test", inputs=inputs, preparation=preparation(selection.adata, arguments)
    )


def preparation(adata: AnnData, arguments: Arguments) -> Preparation:
    """How the cells have been prepared, as far as an analysis with `arguments` depends on it."""
    assignment = deepcopy(adata.uns.get("assignment")) if arguments.perturbation is None else None
    if "qc" not in adata.uns or not {"qc_pass", "qc_reason"} <= set(adata.obs.columns):
        return Preparation(assignment)
    reasons, passed = obs_column(adata, "qc_reason"), passes_qc(adata)
    if (reasons[passed] != "pass").any():  # The marks are no longer those of `pp.qc`.
        return Preparation(assignment)
    failed = reasons[read_mask(adata.obs, arguments.mask_obs, "mask_obs") & ~passed]
    counts = failed.value_counts(sort=False)
    return Preparation(
        assignment, deepcopy(adata.uns["qc"]), list(counts.index), counts.to_numpy(np.intp)
    )
