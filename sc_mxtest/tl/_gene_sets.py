"""Each target against each pathway or programme."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._analysis.register import follow_up
from .._analysis.restore import Restored, restore
from .._analysis.run import analyse
from .._analysis.scan import scanning
from .._engine.reduction import Scan
from .._engine.screen import Status
from .._errors import InputError, listing
from .._log import logger
from .._methods.set_scores import score_sets
from .._methods.spacrt import Spacrt
from .._record.record import Record, analysis_keys, check_key
from .._screen.counts import Counts
from .._screen.genes import match_genes
from ..io._gene_sets import GeneSets, read_gene_sets


@follow_up
def gene_sets(
    adata: AnnData,
    sets: GeneSets,
    key: str = "spacrt",
    *,
    key_added: str = "gene_sets",
    **resources: Any,
) -> None:
    """Test which target moves which set of genes.

    A set's score in a cell is the weighted sum of its genes' standardised residuals, and is tested
    by spaCRT with the analysis' cells, design and random effect. So the genes may be correlated in
    any way. The null is that the score does not move: a set whose genes go up and down alike needs
    weights with signs.

    ``mx.get.results(adata, "gene_sets")`` has the set in ``gene``, and the change of its score, in
    standard deviations of the compared cells, in ``effect``.

    Parameters
    ----------
    sets
        A dict of gene lists, a GMT file, or a table with decoupler's ``source``, ``target`` and
        ``weight``: see :func:`sc_mxtest.io.read_gene_sets`. Genes go by name, id or symbol.
    key_added
        Where in ``.uns`` the results go.

    Examples
    --------
    >>> import sc_mxtest as mx
    >>> adata = mx.datasets.simulate_screen(2000, 50, 5)
    >>> mx.tl.spacrt(adata, "target", control="non-targeting")
    >>> mx.tl.gene_sets(adata, {"first": adata.var_names[:10], "last": adata.var_names[-10:]})
    >>> len(mx.get.results(adata, "gene_sets"))
    10
    """
    table, restored = read_gene_sets(sets), restore(adata, key, **resources)
    check_key(adata, key_added)
    if key_added in analysis_keys(adata) and Record.read(adata, key_added).method != "gene_sets":
        raise InputError(f"{key_added!r} holds another kind of analysis. Change `key_added`.")
    restored.require_all_counts("Testing gene sets")
    selection, names = restored.selection, table["source"].cat.categories
    weights = _weights(restored, table)
    genes = np.flatnonzero(np.diff(weights.indptr))
    held = 4 * len(names) * adata.n_obs
    chosen = selection.with_grid(selection.targets, selection.genes[genes])
    with scanning(chosen, restored.as_test(Scan, held_bytes=held)) as reduction:
        scores = score_sets(reduction, weights[:, genes], selection.rows, adata.n_obs)
    del reduction  # The test needs the room of its screen.

    measured = AnnData(scores.T, var=pd.DataFrame(index=names))
    if clusters := selection.clusters:
        # A set may vary between clusters far more than its genes do, so its own spread decides.
        ratio = clusters.typical_ratio
        clusters = replace(clusters, variance=ratio, unevenness=3 * ratio, is_relative=False)
    of_scores = replace(
        selection,
        measured=measured,
        counts=Counts.of(measured, None, resources["n_jobs"]).of_cells(
            selection.rows, selection.cells
        ),
        gene_names=names,
        clusters=clusters,
    ).with_grid(selection.targets, np.arange(len(names)))
    budget = resources["max_memory_gb"]
    test = restored.as_test(
        Spacrt,
        response=list(names),
        family="gaussian",
        residual="score",
        y_model=None,
        max_memory_gb=budget and budget - held / 1e9,
    )
    record = analyse(of_scores, test)
    statuses = list(record.statuses)
    statuses[Status.gene_not_expressed] = "no_measured_gene"
    params = {name: value for name, value in record.params.items() if name != "response"}
    replace(
        record, method="gene_sets", params=params, statuses=statuses, source=restored.record.digest
    ).write(adata, key_added)


def _weights(restored: Restored, table: pd.DataFrame) -> sparse.csc_array:
    """Sets × the analysis' genes. A gene that a set names in two ways counts once."""
    selection, names = restored.selection, table["source"].cat.categories
    found = match_genes(selection.adata, table["target"])
    table = table.assign(gene=pd.Index(selection.genes).get_indexer(found))
    unknown = table["target"][table["gene"] < 0].unique()
    n_named = table["target"].nunique()
    table = table[(table["gene"] >= 0) & (table["weight"] != 0)].drop_duplicates(["source", "gene"])
    if table.empty:
        raise InputError(
            f"No set has a measured gene. The sets have {listing(unknown, 3)}, and the analysis "
            f"has {listing(restored.record.genes, 3)}. Name the genes alike, or add their symbols "
            "as .var['gene_symbols']."
        )
    if len(unknown):
        logger.info(
            f"{len(unknown):,} of the sets' {n_named:,} genes are unknown or were not analysed, "
            f"and are left out: {listing(unknown)}."
        )
    if len(empty := names.difference(table["source"].unique())):
        logger.warning(f"Sets with no measured gene ({len(empty):,}): {listing(empty)}.")
    weight = table["weight"] / table["weight"].abs().groupby(
        table["source"], observed=True
    ).transform("max")
    entries = weight.to_numpy(np.float32), (table["source"].cat.codes, table["gene"])
    return sparse.csc_array(entries, (len(names), len(selection.genes)))
