"""Which cells carry which target, however the user names the perturbations."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy import sparse

from .._errors import InputError, listing, shortened, suggestion
from .library import (
    binary,
    check_controls,
    guide_matrix,
    in_memory,
    one_hot,
    read_library,
    with_narrow_indices,
)
from .vocabulary import find_controls, target_names

# A low-MOI screen has a few doublets: up to this share of its perturbed cells.
_MOST_DOUBLETS = 0.05


@dataclass(frozen=True)
class Assignment:
    """The targets that each cell carries.

    Attributes
    ----------
    treated
        Cells × targets, float32 ones with sorted indices. It has no control columns.
    targets
        The names of those columns. A target with no cells is kept.
    controls
        The cells that carry a control and no target.
    labelled
        The cells that may enter an analysis. The others are in no column and are no controls.
    high_moi
        Whether cells carry several targets by design.
    notes
        What the user should be told of how the labels were read.
    """

    treated: sparse.csc_array
    targets: pd.Index
    controls: NDArray[np.bool_]
    labelled: NDArray[np.bool_]
    high_moi: bool
    notes: tuple[str, ...] = ()

    def take(self, rows: NDArray[np.intp]) -> Assignment:
        treated = with_narrow_indices(self.treated)
        if not np.array_equal(rows, np.arange(treated.shape[0])):
            treated = treated.tocsr()[rows].tocsc()
        return replace(
            self, treated=treated, controls=self.controls[rows], labelled=self.labelled[rows]
        )


def read_assignment(adata: AnnData, perturbation: str | None, control: Any) -> Assignment:
    """Read an ``.obs`` column, an ``.obsm`` table or, for None, the stored guide calls."""
    check_anndata(adata)
    if perturbation is None:
        return _from_guide_calls(adata, control_labels(control))
    if not isinstance(perturbation, str):
        raise InputError(
            "`perturbation` must be the name of an .obs column or an .obsm key, "
            f"not a {type(perturbation).__name__}."
        )
    if perturbation in adata.obs.columns:
        return _from_labels(adata, perturbation, control)
    if perturbation in adata.obsm:
        return _from_table(adata, perturbation, control)
    raise InputError(
        f"`perturbation` {perturbation!r} is neither an .obs column nor an .obsm key. "
        + suggestion(perturbation, [*adata.obs.columns, *adata.obsm])
    )


def check_anndata(adata: object) -> None:
    """Refuse a MuData, a path, or anything else in place of an AnnData."""
    if not isinstance(adata, AnnData):
        raise InputError(f"Expected an AnnData, not a {type(adata).__name__}. `mx.read` makes one.")


def control_labels(control: Any) -> list[str]:
    """The `control` argument, be it None, one label or several, as a list of names."""
    if control is None:
        return []
    several = isinstance(control, Iterable) and not isinstance(control, str | bytes)
    return list(dict.fromkeys(map(_name, control if several else [control])))


def _name(label: Any) -> str:
    if isinstance(label, bytes):
        label = label.decode()
    # One missing value turns a column of integers into floats.
    if isinstance(label, float | np.floating) and float(label).is_integer():
        label = int(label)
    return str(label).strip()


def obs_column(adata: AnnData, name: str) -> pd.Series:
    """One column of ``.obs``, in memory."""
    if name not in adata.obs.columns:
        raise InputError(f".obs has no column {name!r}. {suggestion(name, adata.obs.columns)}")
    column = adata.obs[name]
    if column.ndim > 1:
        raise InputError(f".obs has several columns named {name!r}. Rename all but one.")
    return column if isinstance(column, pd.Series) else in_memory(adata.obs[[name]])[name]


def read_labels(adata: AnnData, key: str) -> tuple[NDArray[np.intp], pd.Index]:
    """An ``.obs`` column as codes and names. A missing value has the code -1."""
    try:
        labels = pd.Categorical(obs_column(adata, key))
    except TypeError:
        raise InputError(
            f".obs[{key!r}] must hold one label a cell. For cells with several targets, put a "
            "cells × targets 0/1 DataFrame in .obsm and pass its key as `perturbation`."
        ) from None
    if labels.categories.dtype.kind == "f" and (labels.categories % 1 != 0).any():
        raise InputError(f".obs[{key!r}] holds fractions, not labels. Name another column.")
    merged, names = pd.Index([_name(label) for label in labels.categories], dtype=str).factorize()
    return np.append(merged, -1)[labels.codes], names


@dataclass(frozen=True)
class Meanings:
    """What labels mean: `membership` is labels × `targets`, with no entry for a control."""

    targets: pd.Index
    membership: sparse.csr_array
    is_control: NDArray[np.bool_]
    is_named: NDArray[np.bool_]
    notes: tuple[str, ...]

    @classmethod
    def of(cls, labels: pd.Index, control: Any, empty: Iterable[str] = ()) -> Meanings:
        """With a `control` of None, the labels that are spelt as controls are taken as such.

        The `empty` columns of a table mark no cell as having no guide, whatever their names.
        """
        notes, controls = [], control_labels(control)
        if control is None and (controls := find_controls(labels)):
            notes.append(f"Taken as controls: {listing(controls, 3)}. To choose, pass `control`.")
        meant = {label: label for label in empty} | target_names(labels, controls)
        if renamed := [label for label, target in meant.items() if target not in ("", label)]:
            notes.append(
                f"{len(renamed):,} labels of combinations are renamed, as {renamed[0]!r} is to "
                f"{meant[renamed[0]]!r}."
            )
        names = np.array([meant.get(label) or None for label in labels], object)
        codes, targets = pd.factorize(names)
        membership = one_hot(codes + 1, len(targets) + 1)[:, 1:]
        is_named = labels.isin(meant)
        return cls(
            pd.Index(targets, dtype=str), membership, is_named & (codes < 0), is_named, tuple(notes)
        )


def _from_labels(adata: AnnData, key: str, control: Any) -> Assignment:
    codes, names = read_labels(adata, key)
    in_use = np.bincount(codes + 1, minlength=len(names) + 1)[1:] > 0
    check_controls(control_labels(control), names[in_use], f".obs[{key!r}]")
    meanings = Meanings.of(names, control)
    treated = one_hot(codes + 1, len(names) + 1)[:, 1:] @ meanings.membership
    # The code -1 picks the appended False.
    control_cells = np.append(meanings.is_control, False)[codes]
    labelled = np.append(meanings.is_named, False)[codes]
    if not treated.nnz:
        raise InputError(f"No cell has a target in .obs[{key!r}]: all are controls or unlabelled.")
    notes = meanings.notes
    if not labelled.all():
        notes += (f"Left out {np.sum(~labelled):,} cells with no label in .obs[{key!r}].",)
    return Assignment(treated.tocsc(), meanings.targets, control_cells, labelled, False, notes)


def table_to_matrix(table: pd.DataFrame, where: str) -> sparse.csc_array:
    """A DataFrame of 0 and 1, with dense or sparse columns, as a matrix of float32 ones."""
    rows: list[NDArray] = [np.zeros(0, np.int32)]
    for name, column in table.items():
        array = column.array
        # pandas fills the float columns of a sparse matrix with NaN.
        if isinstance(array, pd.arrays.SparseArray) and (
            pd.isna(array.fill_value) or array.fill_value == 0
        ):
            values, positions = array.sp_values, array.sp_index.to_int_index().indices
        else:
            values, positions = np.asarray(array), None
        if pd.isna(values).any() or not ((values == 0) | (values == 1)).all():
            odd = next(value for value in values if pd.isna(value) or value not in (0, 1))
            raise InputError(
                f"{where} must hold only 0 and 1, but its column {name!r} holds "
                f"{shortened(odd)!r}. Fill missing values with 0, and turn guide counts into "
                "calls with `pp.assign_guides`."
            )
        ones = np.flatnonzero(values == 1)
        rows.append(ones if positions is None else positions[ones])
    indices = np.concatenate(rows)
    pointers = np.cumsum([len(ones) for ones in rows])
    return sparse.csc_array((np.ones(len(indices), np.float32), indices, pointers), table.shape)


def _from_table(adata: AnnData, key: str, control: Any) -> Assignment:
    table, where = in_memory(adata.obsm[key]), f".obsm[{key!r}]"
    if not isinstance(table, pd.DataFrame):
        raise InputError(
            f"{where} must be a cells × targets DataFrame, whose columns name the targets. "
            "Wrap it in pd.DataFrame, or pd.DataFrame.sparse.from_spmatrix, with index=obs_names."
        )
    names = pd.Index([_name(label) for label in table.columns], dtype=str)
    if names.has_duplicates:
        raise InputError(
            f"{where} repeats the columns {listing(names[names.duplicated()].unique())}. "
            "Give each target one column."
        )
    matrix = table_to_matrix(table, where)
    check_controls(control_labels(control), names, where)
    meanings = Meanings.of(names, control, names[matrix.sum(axis=0) == 0])
    treated = binary(matrix @ meanings.membership).tocsc()
    if not treated.nnz:
        raise InputError(f"No cell has a target in {where}: its target columns hold only 0.")
    load = np.bincount(treated.indices, minlength=adata.n_obs)
    high_moi = np.sum(load > 1) > _MOST_DOUBLETS * np.sum(load > 0)
    return Assignment(
        treated,
        meanings.targets,
        controls=(matrix @ meanings.is_control > 0) & (load == 0),
        labelled=np.ones(adata.n_obs, bool),
        high_moi=bool(high_moi or adata.uns.get("moi") == "high"),
        notes=meanings.notes,
    )


def _from_guide_calls(adata: AnnData, controls: list[str]) -> Assignment:
    if "guide_calls" not in adata.obsm or "assignment" not in adata.uns:
        raise InputError(
            "The cells have no perturbations yet. Name an .obs column of labels or an .obsm table "
            "as `perturbation`, or run `pp.assign_guides` on the guide counts first."
        )
    library = read_library(adata, controls)
    calls = guide_matrix(adata, "guide_calls")
    high_moi = adata.uns["assignment"]["moi"] == "high"
    labelled = (
        np.ones(adata.n_obs, bool) if high_moi else library.perturbations_per_cell(calls) == 1
    )
    notes = []
    if not labelled.all():
        empty = np.sum(np.diff(calls.indptr) == 0)
        notes.append(
            f"Left out {empty:,} cells with no guide assigned, and "
            f"{np.sum(~labelled) - empty:,} with guides for several targets."
        )
    calls = binary(calls if high_moi else calls.multiply(labelled[:, None]))
    treated = binary(calls @ library.membership)
    if not treated.nnz:
        raise InputError(
            "No cell is assigned a targeting guide. Check the guide table, and the method and "
            "`moi` of `pp.assign_guides`."
        )
    control_cells = (calls @ library.is_control > 0) & (np.diff(treated.indptr) == 0)
    return Assignment(
        treated.tocsc(), library.targets, control_cells, labelled, bool(high_moi), tuple(notes)
    )
