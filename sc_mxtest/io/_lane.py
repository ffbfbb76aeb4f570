"""What one input holds, and how its genes and guides become one AnnData."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._errors import InputError, listing
from .._log import logger
from .._screen.features import feature_types, holds_other_features, is_gene, is_guide, is_protein
from .._screen.guide_counts import MIN_POSTERIOR, are_posteriors
from .._screen.library import guide_matrix, guide_names, in_memory
from .._screen.vocabulary import (
    CALL_LAYERS,
    GENE_PLACES,
    GENE_TOTALS,
    GUIDE_TOTALS,
    OTHER_KINDS,
    spelt_as,
)
from ._barcodes import find_cells
from ._calls import CallSource, stored_calls
from ._guide_table import GUIDE_TABLE
from ._proteins import attach_proteins
from ._tables import TableSource


@dataclass(frozen=True)
class Lane:
    """One input's gene counts and guide counts, and the tables that came with them."""

    genes: AnnData | None
    guides: AnnData | None = None
    targets: TableSource | None = None
    calls: tuple[CallSource, ...] = ()

    def with_guides_of(self, other: Lane) -> Lane:
        """This lane's genes with the guides of an input that holds nothing else."""
        guides = other.genes if other.guides is None else other.guides
        return replace(other, genes=self.genes, guides=guides)

    def guide_table(self) -> TableSource | None:
        """The table that came with the files, if they name any targets."""
        if self.targets is not None or self.guides is None:
            return self.targets
        table = self.guides.var.assign(guide=self.guides.var_names).reset_index(drop=True)
        return table if GUIDE_TABLE.locate(table.columns) else None


def kept_as_genes(var: pd.DataFrame) -> np.ndarray:
    """Which features stay in `.X`. Beside guides, nothing stands in for genes."""
    genes, guides = is_gene(var), is_guide(var)
    return genes & ~guides & ~spelt_as(feature_types(var), OTHER_KINDS) if guides.any() else genes


def split_features(features: AnnData) -> Lane:
    """Part the genes from the guides of a matrix that marks them as Cell Ranger does."""
    genes, guides = kept_as_genes(features.var), is_guide(features.var)
    if genes.all():
        return Lane(features)
    proteins = is_protein(features.var) & ~genes
    if len(others := feature_types(features.var)[~genes & ~guides & ~proteins]):
        logger.info(f"{len(others):,} features of type {listing(others.unique())} are left out.")
    if not (sparse.issparse(features.X) or isinstance(features.X, np.ndarray)):
        logger.info("The counts are loaded, because genes and other features share one matrix.")
        features = features.to_memory()
    counts = in_memory(features.layers.get("counts", features.X))
    lane = Lane(features[:, genes].copy() if genes.any() else None)
    if lane.genes is not None:
        lane.genes.obs = _with_gene_totals(_renamed(features.obs, GENE_TOTALS), counts, genes)
        if proteins.any() and counts is not None:
            antibodies = AnnData(counts[:, proteins], var=in_memory(features.var)[proteins])
            attach_proteins(lane.genes, antibodies, np.arange(features.n_obs))
        if features.raw is not None:
            lane.genes.raw = features.raw[:, is_gene(features.raw.var)].to_adata()
    if not guides.any():
        return lane
    var = features.var[guides]
    if "gene_ids" in var:
        var = var.assign(name=var.index).set_index("gene_ids")
    layers = {
        name: features.layers[name][:, guides] for name in CALL_LAYERS if name in features.layers
    }
    guide_counts = None if counts is None else counts[:, guides]
    return replace(lane, guides=AnnData(guide_counts, features.obs[[]], var, layers=layers))


def _with_gene_totals(obs: pd.DataFrame, counts: Any, genes: np.ndarray) -> pd.DataFrame:
    """`obs`, in which totals that may have counted other features count the `genes` alone."""
    obs = obs.copy()
    for column in obs.columns.intersection(["total_counts", "n_genes_by_counts"]):
        values = sparse.csr_array((len(obs), len(genes)) if counts is None else counts)
        are_raw = counts is not None and not (values.data % 1).any()
        values = values if column == "total_counts" else values > 0
        of_genes, of_others = values @ genes.astype(float), values @ (~genes).astype(float)
        stated = pd.to_numeric(obs[column], errors="coerce").to_numpy(float, na_value=np.nan)
        if are_raw and not holds_other_features(stated, of_genes, of_others):
            continue
        logger.info(f"`.obs[{column!r}]` may count features that are no genes, and is made anew.")
        shares = obs.filter(regex="^pct_counts_").columns if column == "total_counts" else []
        anew = {column: of_genes, f"log1p_{column}": np.log1p(of_genes)}
        anew = {name: totals for name, totals in anew.items() if name in obs}
        obs = obs.drop(columns=[*shares, *anew]).assign(**anew if are_raw else {})
    return obs


def join_modalities(genes: AnnData, guides: AnnData | None) -> AnnData:
    """Give `genes` the usual column names, and the counts, calls and totals of `guides`."""
    genes.obs = _renamed(genes.obs, GENE_TOTALS)
    genes.var = _renamed(genes.var, GENE_PLACES)
    if guides is None:
        return genes
    names = pd.Index(guides.var_names.str.strip(), dtype=object).rename(None)
    if not names.is_unique:
        raise InputError(
            f"Guide names repeat: {listing(names[names.duplicated()].unique())}. "
            "Give each column of the guide counts a name of its own."
        )
    rows = find_cells(guides.obs_names, genes.obs_names, "the guide counts")
    if (rows < 0).any():
        logger.info(f"{(rows < 0).sum():,} cells are not among the guide counts, and get none.")
    if extra := guides.n_obs - len(np.unique(rows[rows >= 0])):
        logger.info(f"{extra:,} cells of the guide counts have no gene counts, and are left out.")

    if (counts := guides.layers.get("counts", guides.X)) is not None:
        genes.obsm["guide_counts"] = _take_rows(counts, rows)
    if layer := next((name for name in CALL_LAYERS if name in guides.layers), None):
        calls = _take_rows(guides.layers[layer], rows)
        genes.obsm["provided_calls"] = stored_calls(calls)
        genes.obsm.pop("provided_posteriors", None)
        if are_posteriors(calls):
            logger.info(f"The layer {layer!r} holds posteriors. A call is {MIN_POSTERIOR} or more.")
            genes.obsm["provided_posteriors"] = calls
    _follow_guides(genes, names)
    aliases = _renamed(guides.var, {"guide_id": "name"}).filter(["name"])
    genes.uns["guides"] = aliases.astype(str).astype(object).set_axis(names)
    if "moi" in guides.uns:
        genes.uns["moi"] = guides.uns["moi"]
    # A second spelling of the guides' totals must not pass for the genes' totals.
    totals = _renamed(guides.obs, GUIDE_TOTALS).drop(columns=[*GUIDE_TOTALS], errors="ignore")
    add_columns(genes, totals, rows)
    for total in {"guide_umis", "guides_detected"}.intersection(genes.obs):
        genes.obs[total] = genes.obs[total].mask(rows < 0, 0)
    return genes


def _follow_guides(genes: AnnData, names: pd.Index) -> None:
    """Give the calls of an earlier assignment the columns `names`, if the guides have changed."""
    if "guide_calls" not in genes.obsm or "guides" not in genes.uns:
        return
    if not (earlier := guide_names(genes)).equals(names):
        calls = _take_rows(guide_matrix(genes, "guide_calls").T, earlier.get_indexer(names))
        genes.obsm["guide_calls"] = calls.T.tocsr()


def add_columns(adata: AnnData, table: pd.DataFrame, rows: np.ndarray) -> None:
    """Add to `.obs` the columns of `table` that it lacks; `rows` is each cell's row, or -1."""
    for column in table.columns.difference(adata.obs.columns, sort=False):
        values = table[column].reset_index(drop=True)
        if (rows < 0).any() and values.dtype.kind not in "iuf":
            values = values.astype("category")  # else gaps make a mix that cannot be saved
        adata.obs[column] = values.reindex(rows).set_axis(adata.obs_names)


def _renamed(table: pd.DataFrame, names: dict[str, str]) -> pd.DataFrame:
    for old, new in names.items():
        if new not in table:
            table = table.rename(columns={old: new})
    return table


def _take_rows(matrix: Any, rows: np.ndarray) -> sparse.csr_matrix:
    matrix = sparse.csr_matrix(in_memory(matrix))
    if np.array_equal(rows, np.arange(matrix.shape[0])):
        return matrix
    empty_row = sparse.csr_matrix((1, matrix.shape[1]), dtype=matrix.dtype)
    return sparse.vstack([matrix, empty_row], format="csr")[rows]
