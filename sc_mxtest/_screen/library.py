"""The guide library of an AnnData: its guides, their targets and its guide matrices."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy import sparse

from .._disk.saving import admit
from .._errors import InputError, listing, suggestion
from .vocabulary import NON_TARGETING, find_controls, spelt_as_control, split_name, target_names


@dataclass(frozen=True)
class Library:
    """The guides of a screen, in the column order of its guide matrices.

    Attributes
    ----------
    guides, targets
        Their names. Controls are no targets.
    membership
        Guides × targets, 1 where the guide is for the target or shares a vector with one that is.
    vectors
        Per guide, a code that the guides of one vector share.
    """

    guides: pd.Index
    targets: pd.Index
    membership: sparse.csr_array
    vectors: NDArray[np.intp]

    @property
    def is_control(self) -> NDArray[np.bool_]:
        """Per guide, whether it has no target."""
        return np.diff(self.membership.indptr) == 0

    def perturbations_per_cell(self, calls: sparse.csr_array) -> NDArray:
        """Guides with the same targets count as one, and control guides only where alone."""
        sets = np.split(self.membership.indices, self.membership.indptr[1:-1])
        alike = one_hot(pd.Index([targets.tobytes() for targets in sets]).factorize()[0])
        targeting = alike.T @ ~self.is_control > 0
        return np.maximum(binary(calls @ alike) @ targeting, np.diff(calls.indptr) > 0)


def with_narrow_indices(matrix: Any) -> Any:
    """A CSR or CSC `matrix` with 32-bit indices if they fit: half the memory, and one type less
    to compile for."""
    kind = np.int32 if max(matrix.nnz, *matrix.shape) < 2**31 else np.int64
    indices, pointers = (part.astype(kind, copy=False) for part in (matrix.indices, matrix.indptr))
    return type(matrix)((matrix.data, indices, pointers), matrix.shape)


def binary(matrix: Any) -> sparse.csr_array:
    """Float32 ones where `matrix` is not zero, with sorted indices."""
    ones = with_narrow_indices(sparse.csr_array(matrix != 0, dtype=np.float32))
    ones.sort_indices()
    return ones


def one_hot(codes: NDArray[np.integer], width: int | None = None) -> sparse.csr_array:
    """A row for each code, with a one in that code's column."""
    parts = np.ones(len(codes), np.float32), codes, np.arange(len(codes) + 1)
    return with_narrow_indices(
        sparse.csr_array(parts, None if width is None else (len(codes), width))
    )


def check_controls(controls: Sequence[str], present: pd.Index, where: str) -> None:
    """Refuse a control label that is not among the labels `present`."""
    unknown = [label for label in controls if label not in present]
    if unknown:
        parts = {part for label in present for part in split_name(label)}
        unknown = [label for label in unknown if label not in parts]
    if unknown:
        raise InputError(
            f"`control` {listing(unknown)} matches nothing in {where}. "
            + suggestion(unknown[0], present)
        )


def in_memory(element: Any) -> Any:
    """A table or matrix of an AnnData, loaded if it was read lazily."""
    if hasattr(type(element), "to_memory"):
        return element.to_memory()
    return element.compute() if hasattr(type(element), "compute") else element


def guide_names(adata: AnnData) -> pd.Index:
    """The names of the columns of the guide matrices."""
    table = in_memory(adata.uns.get("guides"))
    if not isinstance(table, pd.DataFrame):
        raise InputError(
            "This AnnData has no guide table in .uns['guides']. Load the screen with `mx.read`, "
            "which finds the guides. (`anndata.concat` drops .uns unless uns_merge='same'.)"
        )
    guides = table.index.astype(str)
    if guides.has_duplicates:
        repeated = guides[guides.duplicated()].unique()
        raise InputError(f".uns['guides'] repeats {listing(repeated)}. Give each guide one name.")
    return guides


def guide_matrix(adata: AnnData, key: str) -> sparse.csr_array:
    """The cells × guides matrix ``.obsm[key]``, with no zero or repeat among its entries."""
    guides, stored = guide_names(adata), in_memory(adata.obsm[key])
    if stored.shape[1:] != (len(guides),):
        raise InputError(
            f".obsm[{key!r}] has shape {stored.shape}, but .uns['guides'] lists {len(guides):,} "
            "guides. Keep the same guides in both, in the same order."
        )
    if isinstance(stored, pd.DataFrame) and set(stored.columns) == set(guides):
        stored = stored[guides]
    admit(stored, f".obsm[{key!r}]", entries=True)
    matrix = sparse.csr_array(stored)
    if not (matrix.has_canonical_format and matrix.data.all()):
        matrix = matrix.copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    return matrix


def guide_targets(adata: AnnData, controls: Sequence[str] = ()) -> pd.DataFrame:
    """The columns `guide` and `target`, with every control's target as "non-targeting".

    The targets named in `controls` join the non-targeting guides.
    """
    table = in_memory(adata.uns.get("guide_targets"))
    if not isinstance(table, pd.DataFrame) or not {"guide", "target"} <= set(table.columns):
        raise InputError(
            "The guides have no targets. When the screen is read, pass a table with the columns "
            "guide and target as `targets`, or take them from the names with `target_pattern`."
        )
    table = table[["guide", "target"]].dropna().astype(str).astype(object)
    known = pd.Index(table["target"].unique())
    if NON_TARGETING in known:  # `read` gave the controls this name, whatever the table's was
        given = pd.Series(controls, dtype=object)
        controls = list(given[given.isin(known) | ~spelt_as_control(given, loosely=True)])
    elif not controls:
        controls = find_controls(known)
    check_controls(controls, known, "the guides' targets")
    names = target_names(known, [NON_TARGETING, *controls])
    table["target"] = table["target"].map({old: new or NON_TARGETING for old, new in names.items()})
    return table.dropna()


def read_library(adata: AnnData, controls: Sequence[str] = ()) -> Library:
    """Read the guide tables. The targets named in `controls` join the non-targeting guides."""
    guides, table = guide_names(adata), guide_targets(adata, controls)
    table = table[table["guide"].isin(guides) & (table["target"].str.strip() != "")]
    if len(missing := guides.difference(table["guide"], sort=False)):
        raise InputError(
            f"The guides {listing(missing)} are missing from the target table. Add a row for "
            f"each, with the target {NON_TARGETING!r} if it is a control."
        )
    table = table[table["target"] != NON_TARGETING]
    columns, targets = pd.factorize(table["target"])
    own = sparse.csr_array(
        (np.ones(len(table), np.float32), (guides.get_indexer(table["guide"]), columns)),
        shape=(len(guides), len(targets)),
    )
    vectors = _vector_codes(in_memory(adata.uns["guides"]))
    on_vector = one_hot(vectors)
    return Library(guides, pd.Index(targets), binary(on_vector @ (on_vector.T @ own)), vectors)


def _vector_codes(guides: pd.DataFrame) -> NDArray[np.intp]:
    if "vector" not in guides.columns:
        return np.arange(len(guides))
    codes = pd.factorize(guides["vector"].astype(object).mask(lambda names: names == ""))[0]
    alone = codes < 0
    codes[alone] = codes.max() + 1 + np.arange(alone.sum())
    return codes
