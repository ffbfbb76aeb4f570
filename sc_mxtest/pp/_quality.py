"""Quality control of cells."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from .._errors import InputError
from .._log import logger
from .._ranges import check_range
from .._screen.counts import Counts, cell_depth, obs_numbers
from .._screen.genes import gene_symbols
from .._screen.library import guide_matrix, read_library
from .._screen.vocabulary import MITO_COLUMNS, VAGUE_MITO_COLUMNS

# A cell gets the first reason that applies. Those about guides come last, so that a new
# assignment can redo them alone.
REASONS = (
    "pass", "few UMIs", "many UMIs", "few genes", "many genes", "mitochondrial", "marked by user",
    "no guide", "no clear top guide", "several targets",
)  # fmt: skip
_NO_GUIDE, _NO_TOP_GUIDE, _SEVERAL_TARGETS = range(REASONS.index("no guide"), len(REASONS))


def qc(
    adata: AnnData,
    *,
    umi_quantiles: tuple[float, float] = (0.01, 0.99),
    gene_quantiles: tuple[float, float] = (0.01, 0.99),
    max_mito: float = 0.2,
    layer: str | None = None,
) -> None:
    """Mark the cells that the tests should leave out, each with the reason. None is deleted.

    At low MOI, cells that :func:`assign_guides` left with no guide, or with guides for several
    targets, are marked too.

    Parameters
    ----------
    adata
        The screen.
    umi_quantiles, gene_quantiles
        Cells outside these quantiles of total UMIs, or of genes detected, fail. ``(0, 1)`` keeps
        all that have a count.
    max_mito
        The largest share of mitochondrial UMIs, from 0 to 1. The share is ``.obs["pct_counts_mt"]``
        or a column like it, or else comes from the genes named ``MT-``, in any letter case.
    layer
        Where the counts are, if not in ``.X``.

    Returns
    -------
    Nothing. Stores ``.obs["qc_pass"]``, ``.obs["qc_reason"]`` and the limits in ``.uns["qc"]``.
    Adds ``.obs["total_counts"]``, ``["n_genes_by_counts"]`` and ``["pct_counts_mt"]`` if missing.

    Examples
    --------
    >>> import sc_mxtest as mx
    >>> adata = mx.datasets.simulate_screen(1_000, 50, 4)
    >>> mx.pp.qc(adata)
    >>> int((adata.obs["qc_reason"] == "few UMIs").sum())
    10
    """
    _check_quantiles(umi_quantiles=umi_quantiles, gene_quantiles=gene_quantiles)
    check_range(Real, 0, 1, max_mito=max_mito)
    counts = Counts.of(adata, layer)
    counts.check(adata, layer)
    umis, genes = cell_depth(adata, counts)
    if not (usable := umis > 0).any():
        raise InputError("No cell has any counts. If they are in a layer, name it as `layer`.")
    mito = _mitochondrial_share(adata, counts, umis)
    min_umis, max_umis = np.quantile(umis[usable], umi_quantiles)
    min_genes, max_genes = np.quantile(genes[usable], gene_quantiles)
    failures = [umis < min_umis, umis > max_umis, genes < min_genes, genes > max_genes]
    if mito is not None:
        failures.append(mito > max_mito)
    codes = _with_guide_marks(adata, np.select(failures, range(1, len(failures) + 1)))
    if codes.all():
        raise InputError(f"No cell passes QC ({_tally(codes)}). Loosen the limit that most fail.")

    percent = None if mito is None else 100 * mito
    metrics = {"total_counts": umis, "n_genes_by_counts": genes, "pct_counts_mt": percent}
    for column, values in metrics.items():
        if column not in adata.obs.columns and values is not None:
            adata.obs[column] = values
    adata.uns["qc"] = {
        "umi_quantiles": np.array(umi_quantiles, float),
        "gene_quantiles": np.array(gene_quantiles, float),
        "umi_limits": np.array([min_umis, max_umis]),
        "gene_limits": np.array([min_genes, max_genes]),
        "max_mito": float(max_mito),
    }
    _store(adata, codes)


def refresh_guide_marks(adata: AnnData) -> None:
    """Bring the marks of an earlier :func:`qc` in line with the guide calls."""
    if "qc" not in adata.uns or not {"qc_pass", "qc_reason"} <= set(adata.obs.columns):
        return
    codes = pd.Index(REASONS).get_indexer(np.asarray(adata.obs["qc_reason"]))
    # The user may have edited qc_pass since, and that stands.
    codes = np.select(
        [np.asarray(adata.obs["qc_pass"], bool) | (codes >= _NO_GUIDE), codes <= 0],
        [0, REASONS.index("marked by user")],
        codes,
    )
    _store(adata, _with_guide_marks(adata, codes))


def _with_guide_marks(adata: AnnData, codes: NDArray) -> NDArray:
    assignment = adata.uns.get("assignment", {})
    if "guide_calls" not in adata.obsm or assignment.get("moi") != "low":
        return codes
    load = read_library(adata).perturbations_per_cell(guide_matrix(adata, "guide_calls"))
    uncalled: Any = _NO_GUIDE
    if assignment.get("method") == "maximum" and "guide_umis" in adata.obs:
        enough = _numbers(adata, "guide_umis") >= assignment["min_umis"]
        uncalled = np.where(enough, _NO_TOP_GUIDE, _NO_GUIDE)
    return np.select([codes > 0, load == 0, load > 1], [codes, uncalled, _SEVERAL_TARGETS])


def _store(adata: AnnData, codes: NDArray) -> None:
    adata.obs["qc_pass"] = codes == 0
    adata.obs["qc_reason"] = pd.Categorical.from_codes(codes, REASONS)
    logger.info(f"QC of {len(codes):,} cells: {_tally(codes)}.")


def _tally(codes: NDArray) -> str:
    counts = np.bincount(codes, minlength=len(REASONS))
    return ", ".join(f"{n:,} {reason}" for reason, n in zip(REASONS, counts, strict=True) if n)


def _check_quantiles(**arguments: Any) -> None:
    for name, pair in arguments.items():
        two_numbers = np.shape(pair) == (2,) and all(isinstance(end, Real) for end in pair)
        if not (two_numbers and 0 <= pair[0] < pair[1] <= 1):
            raise InputError(
                f"`{name}` must be two rising numbers from 0 to 1, such as (0.01, 0.99), "
                f"not {pair!r}."
            )


def _mitochondrial_share(adata: AnnData, counts: Counts, umis: NDArray) -> NDArray | None:
    for column, whole in MITO_COLUMNS.items():
        # scanpy's share is of its own totals, which count guides and antibodies too.
        if column in adata.obs.columns and (
            column != "pct_counts_mt" or _has_totals(adata, counts, umis)
        ):
            return _numbers(adata, column) / whole
    names = pd.DataFrame({"name": adata.var_names, "symbol": gene_symbols(adata).to_numpy()})
    # Cell Ranger puts the genome before a gene's name when a run has several.
    named = names.apply(lambda column: column.str.contains(r"(?i)(?:^|_)mt[-:]")).any(axis=1)
    if (named := named & ~np.isin(counts.columns, counts.others)).any():
        return counts.read(np.flatnonzero(named)).sum(axis=0) / np.maximum(umis, 1)
    for column in VAGUE_MITO_COLUMNS:
        if column in adata.obs.columns:
            share = _numbers(adata, column)
            return share / 100 if share.max() > 1 else share
    logger.info("No gene is named MT-, and .obs has no pct_counts_mt: no mitochondrial limit.")
    return None


def _has_totals(adata: AnnData, counts: Counts, umis: NDArray) -> bool:
    """Whether ``.obs["total_counts"]`` is of the genes alone, as `umis` are."""
    if not len(counts.others) or "total_counts" not in adata.obs.columns:
        return True
    return np.array_equal(_numbers(adata, "total_counts"), umis)


def _numbers(adata: AnnData, column: str) -> NDArray:
    values = obs_numbers(adata, column)
    if np.isnan(values).all():
        raise InputError(f".obs[{column!r}] holds no numbers. Fill it in, or delete the column.")
    # scanpy leaves NaN for a cell with no counts, which fails on its UMIs.
    return np.nan_to_num(values)
