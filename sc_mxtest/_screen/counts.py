"""The count matrix of an AnnData, in memory or on disk."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy import sparse

from .._disk.saving import admit
from .._engine.budget import check_disk
from .._engine.counts.matrix import ChunkedMatrix, Summary, summarise
from .._engine.counts.readers import GeneReader, MemoryReader
from .._engine.counts.staging import is_worth_staging, stage, staged_bytes
from .._engine.workers import Workers
from .._errors import InputError, suggestion
from .._log import logger
from .assignment import check_anndata, obs_column
from .features import holds_other_features, is_gene
from .vocabulary import OTHER_TOTALS

_OF_MORE_GENES = 2  # A matrix with over half of a total measures depth about as well.


def layer_names(adata: AnnData) -> list[str]:
    return [name for name in adata.layers if name is not None]


def looks_like_counts(matrix: Any) -> bool:
    chunked = ChunkedMatrix(matrix)
    values = chunked.read(next(chunked.spans())).data
    return bool(np.all((values >= 0) & (values == np.floor(values))))


def _where_counts_are(adata: AnnData, layer: str | None) -> str:
    for name in layer_names(adata):
        if name != layer and looks_like_counts(adata.layers[name]):
            return f"The layer {name!r} holds counts: pass layer={name!r}."
    if layer != "raw" and adata.raw is not None and looks_like_counts(adata.raw.X):
        return "`.raw` holds counts: pass layer='raw'."
    return "Put the raw UMI counts in `.X`, or in a layer and name it with `layer`."


@dataclass(frozen=True)
class Counts:
    """A cells × genes `matrix`. `columns` says where in it the AnnData's genes are.

    `others` are its columns that are no genes, but guides or antibodies.
    """

    matrix: Any
    columns: NDArray[np.intp]
    n_jobs: int | None = None
    keys: NDArray[np.uint64] | None = None
    others: NDArray[np.intp] = field(default_factory=lambda: np.zeros(0, np.intp))

    @classmethod
    def of(cls, adata: AnnData, layer: str | None, n_jobs: int | None = None) -> Counts:
        """`.X`, a layer, or for ``layer="raw"`` and no such layer, `.raw`. Nothing is read yet."""
        check_anndata(adata)
        columns, var = np.arange(adata.n_vars), adata.var
        if layer is None or layer in adata.layers:
            matrix = adata.X if layer is None else adata.layers[layer]
        elif layer == "raw" and adata.raw is not None:
            matrix, names, var = adata.raw.X, adata.raw.var_names, adata.raw.var
            if not names.equals(adata.var_names):
                if not (names.is_unique and adata.var_names.isin(names).all()):
                    raise InputError(
                        "The genes of `.raw` cannot be matched to `.var_names`. Analyse "
                        "`adata.raw.to_adata()` instead."
                    )
                columns = names.get_indexer(adata.var_names)
        else:
            raise InputError(
                f"There is no layer {layer!r}. {suggestion(layer, layer_names(adata))}"
            )
        if matrix is None:
            raise InputError(f"`.X` is empty. {_where_counts_are(adata, layer)}")
        if not adata.n_obs or not adata.n_vars:
            raise InputError(f"The screen has {adata.n_obs} cells and {adata.n_vars} genes.")
        admit(matrix, "The count matrix")
        return cls(matrix, columns, n_jobs, others=np.flatnonzero(~is_gene(var)))

    def of_cells(self, rows: NDArray[np.intp], cells: NDArray[np.uint64]) -> Counts:
        """These counts, with digests over the cells at `rows`, whose keys are `cells`."""
        keys = np.zeros(self.matrix.shape[0], np.uint64)
        keys[rows] = cells
        return self if np.array_equal(keys, self.keys) else replace(self, keys=keys)  # type: ignore[arg-type]

    @cached_property
    def summary(self) -> Summary:
        return summarise(self.matrix, self.n_jobs, self.keys)

    @cached_property
    def other_totals(self) -> NDArray[np.float64]:
        """Each cell's UMIs and features detected among the features that are no genes."""
        totals = np.zeros((2, self.matrix.shape[0]))
        others = np.isin(np.arange(self.matrix.shape[1]), self.others)
        chunked = ChunkedMatrix(self.matrix)
        for start, stop in chunked.spans() if others.any() else ():
            chunk = chunked.read((start, stop))
            shape = stop - start, self.matrix.shape[chunk.by_cell]
            if len(chunk.indices) < len(chunk.data):
                lines = chunk.data.reshape(shape)
            else:
                lines = sparse.csr_array((chunk.data, chunk.indices, chunk.pointers), shape)
            part = lines[:, others] if chunk.by_cell else lines[others[start:stop]].T
            cells = slice(start, stop) if chunk.by_cell else slice(None)
            totals[:, cells] += part.sum(axis=1, dtype=np.float64), (part > 0).sum(axis=1)
        return totals

    def check(self, adata: AnnData, layer: str | None) -> None:
        """Refuse a matrix that does not hold counts."""
        if (value := self.summary.not_count) is not None:
            place = "`.X`" if layer is None else f"The layer {layer!r}"
            if np.isfinite(value):
                cause = (
                    f"{value:g}, so it is not raw counts: it may be normalised, logged or scaled"
                )
            else:
                cause = f"{'NaN' if np.isnan(value) else 'infinite'} values, and counts cannot"
            raise InputError(f"{place} holds {cause}. {_where_counts_are(adata, layer)}")

    def reader(
        self, rows: NDArray[np.intp], columns: NDArray[np.intp], workers: Workers
    ) -> GeneReader:
        """A reader of any of the matrix's `columns`, which are sorted."""
        in_place = workers.client is None and MemoryReader.can_read(self.matrix, self.summary)
        if in_place and not is_worth_staging(self.matrix, self.summary, columns, workers.scratch):
            return MemoryReader(self.matrix, rows, self.summary)
        check_disk(workers.scratch, staged_bytes(self.summary, columns), "a copy of the counts")
        path = workers.scratch / f"{uuid4().hex}.counts"
        return stage(self.matrix, self.summary, rows, columns, path, self.n_jobs)

    def read(self, genes: NDArray[np.intp]) -> NDArray[np.float32]:
        """A few of the AnnData's `genes` in all its cells, as genes × cells."""
        columns, inverse = np.unique(self.columns[genes], return_inverse=True)
        if sparse.issparse(self.matrix):
            return self.matrix[:, columns[inverse]].T.toarray().astype(np.float32)
        with TemporaryDirectory() as scratch:
            workers = Workers(self.n_jobs, None, Path(scratch))
            return self.reader(np.arange(self.matrix.shape[0]), columns, workers).read(columns)[
                inverse
            ]


def obs_numbers(adata: AnnData, column: str) -> NDArray[np.float64]:
    """A column of ``.obs``, with NaN for whatever is no number."""
    values = pd.to_numeric(obs_column(adata, column), errors="coerce")
    return values.to_numpy(float, na_value=np.nan)


def _under_another_name(
    adata: AnnData,
    names: Sequence[str],
    in_matrix: NDArray[np.float64],
    of_others: NDArray[np.float64],
    rows: NDArray[np.intp] | slice,
) -> NDArray[np.float64]:
    """Another tool's total, if it is one of more genes than the matrix has. Else the matrix's."""
    for name in (name for name in names if name in adata.obs):
        stated = obs_numbers(adata, name)[rows]
        is_total = ((stated >= in_matrix) & (stated % 1 == 0)).all() and np.ptp(stated) > 0
        is_larger = stated.sum() > _OF_MORE_GENES * in_matrix.sum()
        if is_total and is_larger and not holds_other_features(stated, in_matrix, of_others):
            logger.info(f"The matrix holds some of the genes, so `.obs[{name!r}]` is the total.")
            return stated
    return in_matrix


def _stated_total(
    adata: AnnData,
    column: str,
    other_names: Sequence[str],
    of_all: NDArray[np.float64],
    of_others: NDArray[np.float64],
    rows: NDArray[np.intp] | slice,
) -> NDArray[np.float64]:
    """The `.obs` column where it is a total of the genes' raw counts, and else the matrix's."""
    in_matrix = (of_all - of_others)[rows]
    if column not in adata.obs:
        return _under_another_name(adata, other_names, in_matrix, of_others[rows], rows)
    stated = obs_numbers(adata, column)[rows]
    if missing := np.count_nonzero(~np.isfinite(stated)):
        raise InputError(
            f"`.obs[{column!r}]` is missing or not a number in {missing:,} cells. Fill it in, "
            "leave those cells out with `mask_obs`, or delete it to use the matrix's own totals."
        )
    if holds_other_features(stated, in_matrix, of_others[rows]):
        logger.info(f"`.obs[{column!r}]` may count features that are no genes, and is not used.")
        return in_matrix
    normalised = np.ptp(stated) < 1e-3 * stated.max() and np.ptp(in_matrix) > 0
    if normalised or np.mean((stated < in_matrix) | (stated % 1 > 0)) > 0.05:
        logger.warning(
            f"`.obs[{column!r}]` cannot be a total of these counts, so the matrix's own is used."
        )
        return in_matrix
    return stated


def cell_depth(
    adata: AnnData,
    counts: Counts,
    rows: NDArray[np.intp] | slice = slice(None),
    by_any_name: bool = True,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Total UMIs and genes detected. `.obs` comes first: the matrix may hold only some genes."""
    cells, (umis, detected) = counts.summary.cells, counts.other_totals
    of_umis, of_genes = (names * by_any_name for names in OTHER_TOTALS.values())
    return (
        _stated_total(adata, "total_counts", of_umis, cells.total, umis, rows),
        _stated_total(adata, "n_genes_by_counts", of_genes, cells.detected, detected, rows),
    )
