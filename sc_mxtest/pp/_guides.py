"""Assigning guides to cells."""

from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._core.models.guide_mixture import STARTING_UMIS, guide_posteriors
from .._errors import InputError, check_choice
from .._log import logger
from .._ranges import check_range
from .._screen.call_labels import LABEL_COLUMNS, own_labels, write_labels
from .._screen.counts import Counts, cell_depth
from .._screen.covariates import technical_factors
from .._screen.guide_counts import MIN_POSTERIOR, GuideCounts, entries, read_guide_counts
from .._screen.library import Library, binary, one_hot, read_library
from ._provided import provided_calls
from ._quality import refresh_guide_marks

Moi = Literal["auto", "low", "high"]
_HIGH_MOI = 1.5  # Perturbations in a cell that has any. A Poisson MOI of 0.9 gives that.


def assign_guides(
    adata: AnnData,
    method: Literal["auto", "maximum", "threshold", "mixture", "provided"] = "auto",
    *,
    moi: Moi = "auto",
    min_umis: int = 5,
    min_share: float = 0.8,
    min_posterior: float = MIN_POSTERIOR,
    calls: Any = None,
    layer: str | None = None,
    n_jobs: int | None = None,
) -> None:
    """Decide which guides each cell carries.

    Parameters
    ----------
    adata
        A screen from :func:`sc_mxtest.read`.
    method
        ``"maximum"``
            The top guide, where the cell has `min_umis` guide UMIs and that guide has more than
            `min_share` of them. Low MOI only. The guides of one vector count together.
        ``"threshold"``
            Every guide with `min_umis` UMIs or more.
        ``"mixture"``
            Every guide whose posterior reaches `min_posterior`, in a two-component Poisson GLM
            mixture with overdispersion, on depth, guide totals and the technical factors.
        ``"provided"``
            `calls`, or else the calls that came with the files. Where they are posteriors, those
            that reach `min_posterior`.
        ``"auto"``
            ``"provided"`` where `calls` is given or there are no guide counts. Else ``"maximum"``
            at low MOI, and ``"mixture"`` at high MOI or where most cells have two guides.
            Guide counts of only 0 and 1 are calls already, and are taken as they are.
    moi
        ``"low"``, ``"high"``, or ``"auto"`` for what the files state or else the counts suggest.
        At low MOI the tests leave out cells with no guide or with guides for several targets.
    min_umis, min_share, min_posterior
        See `method`.
    calls
        An ``.obs`` column of guide names, such as ``"g1"`` or ``"g1|g2"``; a cells × guides
        matrix or DataFrame of 0 and 1 or of posteriors, or its ``.obsm`` key; or anything that
        :func:`~sc_mxtest.io.read_calls` takes.
    layer
        Where the gene counts are, if not in ``.X``. The mixture takes depth from them.
    n_jobs
        Threads for the mixture. The result does not depend on them.

    Returns
    -------
    Nothing. Stores the calls in ``.obsm["guide_calls"]``, the method, MOI and parameters in
    ``.uns["assignment"]``, and ``.obs["guide_umis"]`` and ``["guides_detected"]`` if missing.

    ``.obs["assigned_guide"]`` and ``["assigned_target"]`` label each cell. Several names are joined
    by ``+``. A cell with none is ``"unassigned"``; one with over five, or at low MOI with guides
    for different targets, is ``"multiple"``. A column of your own by either name stays as it is.

    References
    ----------
    Barry, Roeder and Katsevich (2022). Exponential family measurement error models for
    single-cell CRISPR screens. arXiv:2201.01879.

    Examples
    --------
    >>> import sc_mxtest as mx
    >>> adata = mx.datasets.simulate_screen(2_000, 50, 10, moi="high")
    >>> mx.pp.assign_guides(adata)
    >>> adata.uns["assignment"]["method"], adata.obsm["guide_calls"].shape
    ('mixture', (2000, 30))
    """
    check_choice("method", method, ("auto", "maximum", "threshold", "mixture", "provided"))
    check_choice("moi", moi, ("auto", "low", "high"))
    check_range(Real, 1, np.inf, min_umis=min_umis)
    check_range(Real, 0.01, 0.999, min_share=min_share, min_posterior=min_posterior)
    has_counts = "guide_counts" in adata.obsm
    if method == "auto" and (
        calls is not None or (not has_counts and "provided_calls" in adata.obsm)
    ):
        method = "provided"
    if calls is not None and method != "provided":
        raise InputError(f"`calls` are used as they are: leave out method={method!r}.")
    counts = read_guide_counts(adata) if has_counts or method != "provided" else None
    library = read_library(adata)
    if counts is not None and counts.are_calls and method == "auto":
        method, min_umis = "threshold", 1
    if counts is None or method == "provided":
        called = provided_calls(adata, calls, min_posterior)
    else:
        called = counts.evident(1 if counts.are_calls else min_umis)
    moi, moi_source = _settle_moi(adata, moi, called, counts, library)

    parameters: dict[str, float] = {}
    if counts is not None and method != "provided":
        if method == "auto":
            method = "mixture" if moi == "high" or _paired(called, library) else "maximum"
        if method == "maximum":
            if moi == "high":
                raise InputError(
                    f"method='maximum' keeps one guide a cell, but the MOI is high ({moi_source}). "
                    "Use 'mixture' or 'threshold', or pass moi='low'."
                )
            parameters = {"min_umis": min_umis, "min_share": min_share}
            called = _by_maximum(counts, library, min_umis, min_share)
        elif method == "threshold":
            parameters = {"min_umis": min_umis}
            called = entries(counts.matrix, counts.matrix.data >= min_umis)
        else:
            parameters = {"min_posterior": min_posterior}
            called = _by_mixture(adata, counts, min_posterior, layer, n_jobs)
    if not called.nnz:
        raise InputError(
            f"method={method!r} assigns no guide to any cell. Check the guide counts or calls"
            + (f", or lower {' or '.join(parameters)}." if parameters else ".")
        )

    _report(called, library, method, moi, moi_source)
    users = set(adata.obs.columns) - set(own_labels(adata))
    for column in filter(users.__contains__, LABEL_COLUMNS):
        logger.warning(
            f".obs[{column!r}] is your own, and stays as it is. For the new labels, rename it and "
            "assign the guides again."
        )
    adata.obsm["guide_calls"] = sparse.csr_matrix(called)
    adata.uns["assignment"] = {"method": method, "moi": moi, "moi_source": moi_source, **parameters}
    if counts is not None:
        for column, total in {
            "guide_umis": counts.umis,
            "guides_detected": counts.detected,
        }.items():
            if column not in adata.obs.columns:
                adata.obs[column] = total
    write_labels(adata, [column for column in LABEL_COLUMNS if column not in users])
    refresh_guide_marks(adata)


def _settle_moi(
    adata: AnnData, moi: Moi, calls: sparse.csr_array, counts: GuideCounts | None, library: Library
) -> tuple[Moi, str]:
    """The MOI, and how it is known."""
    if moi != "auto":
        return moi, "as stated"
    if "moi" in adata.uns:
        check_choice(".uns['moi']", adata.uns["moi"], ("low", "high"))
        return adata.uns["moi"], "as the files state"
    load = library.perturbations_per_cell(calls)
    total, n_cells = load.sum(dtype=np.float64), np.count_nonzero(load)
    if counts is not None and counts.library_ratio() > 1.5:
        # The matrix holds a part of the library, and alone would make any screen look low.
        total, n_cells = total * counts.library_ratio(), np.count_nonzero(counts.umis >= 5)
    mean = total / max(int(n_cells), 1)
    return "high" if mean > _HIGH_MOI else "low", f"inferred from {mean:.1f} perturbations a cell"


def _paired(calls: sparse.csr_array, library: Library) -> bool:
    """Whether dual guides that the table does not pair would leave most cells with no maximum."""
    vectors = np.diff(binary(calls @ one_hot(library.vectors)).indptr)
    return bool(np.sum(vectors > 1) > np.sum(vectors > 0) / 2)


def _by_maximum(
    counts: GuideCounts, library: Library, min_umis: float, min_share: float
) -> sparse.csr_array:
    on_vector = one_hot(library.vectors)
    umis = counts.matrix @ on_vector
    lengths = np.diff(umis.indptr)
    top = umis.max(axis=1).toarray().ravel()
    clear = (counts.umis >= min_umis) & (top / np.maximum(counts.umis, 1) > min_share)
    chosen = entries(umis, (umis.data == top.repeat(lengths)) & clear.repeat(lengths))
    untied = np.diff(chosen.indptr) == 1
    return binary(chosen.multiply(untied[:, None]) @ on_vector.T)


def _by_mixture(
    adata: AnnData, counts: GuideCounts, min_posterior: float, layer: str | None, n_jobs: int | None
) -> sparse.csr_array:
    if counts.matrix.data.max() < STARTING_UMIS:
        raise InputError(
            f"No guide has {STARTING_UMIS} UMIs in any cell, which leaves the mixture nothing to "
            "part. If the counts are calls already, use method='threshold' with min_umis=1."
        )
    expression = Counts.of(adata, layer, n_jobs)
    expression.check(adata, layer)
    totals = [*cell_depth(adata, expression), counts.umis, counts.detected]
    factors = [
        pd.factorize(np.asarray(adata.obs[name]), use_na_sentinel=False)[0]
        for name in technical_factors(adata)
    ]
    posterior = guide_posteriors(counts.matrix, np.log1p(np.column_stack(totals)), factors, n_jobs)
    return entries(counts.matrix, posterior >= min_posterior)


def _report(calls: sparse.csr_array, library: Library, method: str, moi: str, source: str) -> None:
    n_cells, load = calls.shape[0], library.perturbations_per_cell(calls)
    logger.info(
        f"The MOI is {moi} ({source}). Method {method!r} assigned {calls.nnz:,} guides to "
        f"{np.count_nonzero(load):,} of {n_cells:,} cells."
    )
    if unused := np.sum(np.bincount(calls.indices, minlength=calls.shape[1]) == 0):
        logger.info(f"{unused:,} of {calls.shape[1]:,} guides are in no cell.")
    if moi == "low" and (usable := np.sum(load == 1)) < n_cells / 2:
        logger.warning(
            f"Only {usable:,} of {n_cells:,} cells have exactly one perturbation, and the tests "
            "will leave out the rest. If cells carry several by design, pass moi='high'; "
            "for shallow or dual guides, try method='mixture'."
        )
