"""Tables that say which cell carries which guide."""

import json
from collections.abc import Mapping, Sequence
from os import PathLike

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._errors import InputError, listing
from .._log import logger
from .._screen.guide_counts import as_calls
from .._screen.vocabulary import CELL_COLUMNS, GUIDE_COLUMNS, NO_GUIDE, split_name
from ._barcodes import find_cells
from ._paths import existing, open_text, reading
from ._tables import Layout, TableSource, read_table

type CallSource = TableSource | Mapping[str, Sequence[str]]

CALL_TABLE = Layout(
    "table of guide calls",
    required={"cell": CELL_COLUMNS, "guide": GUIDE_COLUMNS},
    optional={"good_coverage": ("good_coverage",)},
    may_be_empty=True,
    unheaded=("guide", "cell"),
)
# Bars and spaces also stand inside a cell's name, as in lane1|AAACCTGA.
_LIST_OF_CELLS = r"[,;]|^\[|[ACGT]{8}[^\s|]{0,50}[\s|][^\s|]{0,50}[ACGT]{8}"
_BETWEEN_CELLS = r"[,;|]|\s+(?=\S{0,50}[ACGT]{8})"


def read_calls(source: CallSource) -> pd.DataFrame:
    """Read guide calls, as Cell Ranger, Parse or a ``cell_identities.csv`` gives them.

    Parameters
    ----------
    source
        A CSV, TSV or xlsx file, or a DataFrame, with the columns ``cell`` and ``guide``. A cell
        with several guides has several rows, or a call such as ``A|B`` or ``A+B``. Rows whose
        ``good_coverage`` is false are left out, and counted in the log. Or a list of cells for
        each guide: in such a table, in a dict, or in Cell Ranger's ``cells_per_protospacer.json``.

    Returns
    -------
    The columns ``cell`` and ``guide``, with the calls as written.

    Examples
    --------
    >>> import pandas as pd, sc_mxtest as mx
    >>> mx.io.read_calls(pd.DataFrame({"cell_barcode": ["AAAC-1"], "feature_call": ["g1|g2"]}))
         cell  guide
    0  AAAC-1  g1|g2
    """
    calls = _one_cell_a_row(listed_calls(source), pd.Index([]))
    return calls[~calls["guide"].str.lower().isin(NO_GUIDE)].reset_index(drop=True)


def listed_calls(source: CallSource) -> pd.DataFrame:
    """The columns `cell` and `guide` as written: only the screen can tell a name from a list."""
    if isinstance(source, str | PathLike) and str(source).lower().endswith((".json", ".json.gz")):
        path = existing(source)
        with reading(path, "a list of cells for each guide"), open_text(path) as text:
            source = dict(json.load(text).items())
    if isinstance(source, Mapping):
        source = pd.DataFrame(
            {"guide": list(source), "cell": pd.Series(source.values(), dtype=object)}
        )
    table = read_table(source, CALL_TABLE)
    # Where each guide has one row, that of a guide in no cell has an empty list.
    if table.text("guide").is_unique:
        table = table.where(~table.text("cell").isin(("", "[]")))
    calls = pd.DataFrame({"cell": table.names("cell"), "guide": table.text("guide")})
    reliable = table.flags("good_coverage", True)
    if not reliable.all():
        logger.info(f"{(~reliable).sum():,} calls without good coverage are left out.")
    return calls[reliable].reset_index(drop=True)


def _one_cell_a_row(calls: pd.DataFrame, known: pd.Index) -> pd.DataFrame:
    unknown = calls["cell"][~calls["cell"].isin(known)]
    lists = unknown[unknown.str.contains(_LIST_OF_CELLS + r"|\|" * (len(known) > 0))]
    if lists.empty:
        return calls
    cells = lists.str.split(_BETWEEN_CELLS, regex=True).explode().str.strip(" []'\"")
    cells = pd.concat([calls["cell"].drop(lists.index), cells[cells != ""]]).sort_index(
        kind="stable"
    )
    return cells.to_frame().join(calls["guide"]).reset_index(drop=True)


def attach_calls(adata: AnnData, calls: pd.DataFrame, table: pd.DataFrame | None) -> None:
    """Store `calls`. Without guide counts, the guides are those of `table` or of the calls."""
    calls = _one_cell_a_row(calls, adata.obs_names)
    cells = find_cells(adata.obs_names, pd.Index(calls["cell"]), "the guide calls")
    if (cells < 0).any():
        logger.info(f"{(cells < 0).sum():,} of {len(cells):,} calls are of cells without counts.")
    counted = "guide_counts" in adata.obsm
    guides = adata.uns["guides"] if counted else pd.DataFrame(index=pd.Index([], dtype=object))
    listed = guides.index if counted or table is None else table["guide"]
    aliases = guides.get("name", pd.Series(dtype=object)).drop_duplicates(keep=False)
    exact = {alias: guide for guide, alias in aliases.items() if alias} | {g: g for g in listed}
    folded = {name.lower(): guide for name, guide in exact.items()}

    codes, labels = pd.factorize(calls["guide"][cells >= 0])
    carried = pd.Series([_guides_in(label, exact, folded) for label in labels], dtype=object)
    carried = carried.explode().dropna()
    if not counted:
        guides = pd.DataFrame(index=pd.Index(sorted({*listed, *carried}), dtype=object))
    columns = guides.index.get_indexer(carried)
    if (columns < 0).any():
        raise InputError(
            f"The calls name guides that have no counts: {listing(carried[columns < 0].unique())}. "
            f"The screen's guides are {listing(guides.index, 3)}."
        )
    labels_of_cell = _ones(cells[cells >= 0], codes, (adata.n_obs, len(labels)))
    guides_of_label = _ones(carried.index.to_numpy(), columns, (len(labels), len(guides)))
    adata.obsm.pop("provided_posteriors", None)
    adata.obsm["provided_calls"] = stored_calls(labels_of_cell @ guides_of_label)
    adata.uns["guides"] = guides


def stored_calls(matrix: sparse.spmatrix) -> sparse.csr_matrix:
    """Calls or posteriors as the 0 and 1 of ``obsm["provided_calls"]``."""
    return sparse.csr_matrix(as_calls(matrix), dtype=np.int8)


def _guides_in(call: str, exact: dict[str, str], folded: dict[str, str]) -> list[str]:
    parts = split_name(call, exact)
    if all(part in exact for part in parts):
        return [exact[part] for part in parts]
    if all(part in folded for part in split_name(call.lower(), folded)):
        return [folded[part] for part in split_name(call.lower(), folded)]
    known = [exact.get(part, folded.get(part.lower())) for part in parts]
    return [
        guide or part
        for guide, part in zip(known, parts, strict=True)
        if guide or part.lower() not in NO_GUIDE
    ]


def _ones(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_matrix:
    return sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)), shape=shape)
