"""Counts as a table: a DataFrame, or text with a row for each cell or for each gene."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._errors import InputError, listing, shortened
from .._log import logger
from .._screen import vocabulary as words
from .._screen.covariates import is_technical
from ._calls import CALL_TABLE
from ._guide_table import GUIDE_TABLE
from ._paths import existing, open_text, reading
from ._tables import HEADER_WITHIN, SEPARATORS, check_width, fields, stripped

OTHER_TABLES = (
    "A guide table goes in `targets`, guide calls go in `calls`, and a features.tsv is read with "
    "the rest of its folder."
)
MOST_COLUMNS = 500_000
# A table of guides or of calls has fewer columns of numbers than this.
_FEW_COLUMNS = 20
_VALUES_AT_ONCE = 2**22
_GENE_HEADERS = (*words.GENE_COLUMNS, *words.GENE_ID_COLUMNS, *words.GENE_SYMBOL_COLUMNS)
_NAME_HEADERS = ("", "Unnamed: 0", "index", *words.CELL_COLUMNS, *_GENE_HEADERS)


def is_count_table(source: Any) -> bool:
    """Whether `source` is a DataFrame, or is named as delimited text is."""
    if isinstance(source, str | PathLike):
        return str(source).lower().removesuffix(".gz").endswith((".csv", ".tsv", ".txt", ".tab"))
    return isinstance(source, pd.DataFrame)


def read_count_table(source: Any) -> AnnData:
    """The table as it lies. Its columns of text, and of technical factors, go to `.obs`."""
    if isinstance(source, pd.DataFrame):
        origin, (counts, labels, header) = "The DataFrame", _from_frame(source)
    else:
        origin = str(path := existing(source))
        with reading(path, "a table of counts"):
            counts, labels, header = _from_text(path)
    if np.isnan(counts.data).any():
        raise InputError(f"{origin} has missing values among its counts. Write 0 for no count.")
    if labels.columns.has_duplicates:
        raise InputError(f"{origin} repeats a header among {listing(labels.columns)}. Keep one.")
    for name, values in labels.items():
        text = pd.to_numeric(values.astype(object), errors="coerce").isna()
        if 0 < text.mean() <= 0.5 and not _is_label(name):
            raise InputError(
                f"{origin} has {shortened(values[text].iloc[0])!r} among the counts of its column "
                f"{shortened(name)!r}. Write a number there."
            )
    if isinstance(labels.index, pd.RangeIndex) and _names_rows(labels):
        labels = labels.set_index(labels.columns[0])
    labels.index = pd.Index(stripped(labels.index.to_series()), name=labels.index.name)
    table = AnnData(counts, obs=labels, var=pd.DataFrame(index=stripped(pd.Series(header))))
    rows, columns = (
        words.spelt_as(names, words.SUMS) for names in (table.obs_names, table.var_names)
    )
    if sums := [*table.obs_names[rows], *table.var_names[columns]]:
        logger.info(f"The table's sums are left out: {listing(sums)}.")
        return table[~rows, ~columns].copy()
    return table


def cells_in_rows(table: AnnData, cells: pd.Index) -> AnnData:
    """`table`, turned if its names tell that its columns are the cells. `cells` are known ones."""
    rows, columns = (_signs_of_cells(names, cells) for names in (table.obs_names, table.var_names))
    table.obs_names.name = None
    if rows == columns:
        logger.info(
            f"The table's rows ({listing(table.obs_names, 2)}) are taken as the cells, since the "
            "names do not tell. If they are not, pass the table transposed."
        )
    if rows >= columns:
        return table
    logger.info(f"The table's columns ({listing(table.var_names, 2)}) are the cells.")
    return AnnData(table.X.T.tocsr(), obs=table.var, var=table.obs)


def frame_to_matrix(table: pd.DataFrame) -> sparse.csr_matrix:
    """A DataFrame of numbers, with dense or sparse columns, as a matrix."""
    is_sparse = np.array([isinstance(dtype, pd.SparseDtype) for dtype in table.dtypes], bool)
    step = max(_VALUES_AT_ONCE // max(len(table), 1), 1)
    blocks = [sparse.csr_matrix((len(table), 0), dtype=np.float32)]
    for start in range(0, table.shape[1], step):
        values = table.iloc[:, start : start + step].to_numpy(np.float32, na_value=np.nan)
        # pandas fills the float columns of a sparse matrix with NaN.
        blocks.append(
            sparse.csr_matrix(
                np.where(np.isnan(values) & is_sparse[start : start + step], 0, values)
            )
        )
    return sparse.hstack(blocks, format="csr")


def _signs_of_cells(names: pd.Index, cells: pd.Index) -> tuple[bool, int, bool, bool]:
    """What speaks for `names` being cells, the strongest sign first."""
    is_known = names.str.removesuffix("-1").isin([cell.removesuffix("-1") for cell in cells])
    header = [names.name or ""]
    genes_header = words.spelt_as(header, {*_GENE_HEADERS, *words.GUIDE_COLUMNS} - {"id", "name"})
    return (
        bool(is_known.any()),
        int(words.spelt_as(header, words.CELL_COLUMNS)[0]) - int(genes_header[0]),
        bool(names.str.contains(words.CELL_NAME).mean() > 0.5),
        not names.str.contains(words.GENE_NAME).any(),
    )


def _is_label(header: object) -> bool:
    return is_technical(header) or bool(words.spelt_as([header], _NAME_HEADERS)[0])


def _names_rows(labels: pd.DataFrame) -> bool:
    if labels.columns.empty or is_technical(labels.columns[0]):
        return False
    return _is_label(labels.columns[0]) or labels.iloc[:, 0].is_unique


def _label_columns(header: list[Any], are_numbers: Iterable[bool], origin: object) -> np.ndarray:
    """Which columns hold no counts."""
    is_label = ~np.fromiter(are_numbers, bool) | words.spelt_as(header, _NAME_HEADERS)
    is_label |= np.array([is_technical(name) for name in header], bool)
    n_counts = np.sum(~is_label)
    if not n_counts or (
        n_counts < _FEW_COLUMNS and (GUIDE_TABLE.locate(header) or CALL_TABLE.locate(header))
    ):
        raise InputError(f"{origin} holds no count matrix. {OTHER_TABLES}")
    return is_label


def _from_frame(table: pd.DataFrame) -> tuple[sparse.csr_matrix, pd.DataFrame, list[Any]]:
    check_width(table.shape[1], MOST_COLUMNS, "The DataFrame")
    table = table.set_axis(table.index.to_flat_index()).infer_objects()
    header = [str(name) for name in table.columns]
    are_numbers = map(pd.api.types.is_numeric_dtype, table.dtypes)
    is_label = _label_columns(header, are_numbers, "The DataFrame")
    table = table.set_axis(header, axis=1)
    counts = table.loc[:, ~is_label]
    return frame_to_matrix(counts), table.loc[:, is_label].copy(), list(counts.columns)


def _from_text(path: Path) -> tuple[sparse.csr_matrix, pd.DataFrame, list[Any]]:
    with open_text(path) as text:
        lines = (line for line in text if line.strip(f"{SEPARATORS} \n"))
        separator, header, rows = _find_header(lines, path)
        first = fields(next(iter(head := list(islice(rows, 1))), ""), separator)
        header = [""] * (len(first) - len(header)) + header  # R gives the names no header
        if len(first) != len(header):
            raise ValueError(
                f"its header has {len(header):,} fields, and the next row {len(first):,}"
            )
        is_label = _label_columns(header, map(_is_number, first), path)
        labels: dict[int, list[str]] = {int(column): [] for column in np.flatnonzero(is_label)}
        converters: Any = {column: _keeper(values) for column, values in labels.items()}
        rows = (row.rstrip(f"{separator} \n") for row in chain(head, rows))
        blocks = []
        while batch := list(islice(rows, max(_VALUES_AT_ONCE // len(header), 1))):
            try:
                values = np.loadtxt(
                    batch, np.float32, None, separator, converters, ndmin=2, quotechar='"'
                )
            except ValueError as error:  # Its row numbers count from this batch.
                raise ValueError(str(error).partition(" at row")[0]) from error
            blocks.append(sparse.csr_matrix(values[:, ~is_label]))
    counts = sparse.vstack(blocks, format="csr")
    table = pd.DataFrame(labels, pd.RangeIndex(counts.shape[0]), dtype=object)
    names = np.array([name.strip() for name in header], object)
    return counts, table.set_axis(names[is_label], axis=1), list(names[~is_label])


def _find_header(lines: Iterator[str], path: Path) -> tuple[str, list[str], Iterator[str]]:
    """The separator, the header, and the rows below it. A title has fewer fields than they."""
    head = []
    for line in islice(lines, HEADER_WITHIN):
        check_width(max(map(line.count, SEPARATORS)), MOST_COLUMNS, path)
        head.append(line)
    middle = sorted(head, key=len)[len(head) // 2] if head else ""
    separator = max(SEPARATORS, key=middle.count) if set(SEPARATORS) & set(middle) else " "
    width = len(fields(middle, separator))
    for number, line in enumerate(head[:-1]):
        if len(header := fields(line, separator)) >= width - 1:
            return separator, header, chain(head[number + 1 :], lines)
    raise InputError(f"{path} holds no count matrix. {OTHER_TABLES}")


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _keeper(values: list[str]) -> Callable[[str], float]:
    def keep(text: str) -> float:
        values.append(text.strip())
        return 0.0

    return keep
