"""The masks and the list of pairs that a user gives."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy import sparse

from .._arguments import Mask
from .._engine.screen import Pairs
from .._errors import InputError, listing, suggestion
from .._log import logger
from .features import is_gene
from .genes import find_genes
from .vocabulary import find_controls, find_targets


def read_mask(table: pd.DataFrame, mask: Mask, argument: str) -> NDArray[np.bool_]:
    """A mask over the rows of `.obs` or `.var`: a boolean array, or the name of such a column."""
    if mask is None:
        return np.ones(len(table.index), bool)
    if isinstance(mask, str):
        if mask not in table.columns:
            raise InputError(f"`{argument}`: no column {mask!r}. {suggestion(mask, table.columns)}")
        mask = table[mask]
    is_reordered = isinstance(mask, pd.Series) and not mask.index.equals(table.index)
    if (
        is_reordered
        and (series := pd.Series(mask)).index.is_unique
        and table.index.isin(series.index).all()
    ):
        mask = series.loc[table.index]
    values = np.asarray(mask)
    if (
        values.shape != (len(table.index),)
        or pd.api.types.infer_dtype(values, skipna=False) != "boolean"
    ):
        raise InputError(f"`{argument}` must be {len(table.index):,} values, each True or False.")
    if not values.any():
        raise InputError(f"`{argument}` is False everywhere, which leaves nothing to analyse.")
    return values.astype(bool)


def passes_qc(adata: AnnData) -> NDArray[np.bool_]:
    """The marks of `pp.qc`, or all cells if there are none."""
    return read_mask(adata.obs, "qc_pass" if "qc_pass" in adata.obs.columns else None, "qc_pass")


def _find_targets(
    table: pd.DataFrame, targets: pd.Index, controls: Sequence[str]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Rows of `table`, and their targets. A name that several elements share repeats its row."""
    names = table["target"]
    if "element" in table:
        names = names.astype(object).mask(table["element"].isin(targets), table["element"])
    codes, distinct = pd.factorize(names)
    labels = [str(name).strip() for name in distinct]
    meant = find_targets(labels, targets, controls)
    if unknown := [label for label, found in zip(labels, meant, strict=True) if not found]:
        is_control = unknown[0] in (controls or find_controls(unknown))
        cure = "Controls are not tested." if is_control else suggestion(unknown[0], targets)
        raise InputError(f"`pairs` names targets that the screen lacks: {listing(unknown)}. {cure}")
    found = targets.get_indexer(list(chain.from_iterable(meant)))
    ends = np.cumsum([0, *map(len, meant)])
    links = sparse.csr_array((np.ones(len(found), bool), found, ends), (len(meant), len(targets)))
    return links[codes].nonzero()


def choose_pairs(
    adata: AnnData,
    table: pd.DataFrame | None,
    mask_var: Mask,
    targets: pd.Index,
    controls: Sequence[str] = (),
) -> tuple[Pairs, NDArray[np.intp], NDArray[np.intp]]:
    """The pairs, and the positions of the targets and of the genes that they count from."""
    allowed = read_mask(adata.var, mask_var, "mask_var")
    if not len(targets):
        raise InputError("There is no target to test: every labelled cell is a control.")
    if table is None:
        # A mask that holds no gene asks for the other features.
        wanted = allowed & is_gene(adata.var)
        genes = np.flatnonzero(wanted if wanted.any() else allowed)
        if left_out := allowed.sum() - len(genes):
            logger.info(f"{left_out:,} features are no genes by their type, and are not tested.")
        return Pairs(len(targets), len(genes)), np.arange(len(targets)), genes
    if not isinstance(table, pd.DataFrame) or not {"target", "gene"} <= set(table.columns):
        raise InputError(
            "`pairs` must be a DataFrame with the columns 'target' and 'gene'. "
            "`mx.io.read_pairs` makes one from a file, or from a table with other column names."
        )
    if blank := table[["target", "gene"]].isna().any(axis=1).sum():
        raise InputError(f"`pairs` has {blank:,} rows without a target or a gene. Drop them.")
    rows, target = _find_targets(table, targets, controls)
    gene = find_genes(adata, table["gene"])[rows]
    repeated, masked = pd.Index(gene * len(targets) + target).duplicated(), ~allowed[gene]
    for is_left_out, reason in (
        (repeated, "repeat another"),
        (masked, "have a gene outside `mask_var`"),
    ):
        if is_left_out.any():
            logger.warning(f"{is_left_out.sum():,} rows of `pairs` {reason}, and get no row.")
    kept = ~(repeated | masked)
    if not kept.any():
        raise InputError("`pairs` leaves no pair to test.")
    used_targets, target = np.unique(target[kept], return_inverse=True)
    used_genes, gene = np.unique(gene[kept], return_inverse=True)
    pairs = Pairs(
        len(used_targets), len(used_genes), target.astype(np.int32), gene.astype(np.int32)
    )
    return pairs, used_targets, used_genes
