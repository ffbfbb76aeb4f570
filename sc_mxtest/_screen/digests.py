"""Keys that find cells by name, and digests that tell whether their values have changed.

A digest is a sum, modulo 2⁶⁴, of each cell's key times a hash of its value, so no order of the
cells changes it.
"""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from .assignment import Assignment

Keys = NDArray[np.uint64]
_REPEAT_BITS = np.uint64(16)  # A key's last bits count the earlier cells of the same name.


def hashes(values: Any) -> Keys:
    """Of numbers as floats, and of anything else as text."""
    values = np.asarray(values)
    return pd.util.hash_array(
        values.astype(float if values.dtype.kind in "biuf" else object), categorize=False
    )


def _numbered(names: Keys) -> Keys:
    keys = names.copy()
    keys <<= _REPEAT_BITS
    if not pd.Index(names).is_unique:
        keys += pd.Series(names).groupby(names).cumcount().to_numpy(np.uint64)
    return keys


def cell_keys(adata: AnnData) -> Keys:
    """A distinct number for each cell, made from its name."""
    return _numbered(hashes(adata.obs_names.astype(object)) >> _REPEAT_BITS)


def find_cells(adata: AnnData, keys: Keys) -> NDArray[np.intp]:
    """The row of each of `keys`, or −1."""
    present = pd.Index(cell_keys(adata))
    rows = present.get_indexer(keys)
    if (rows < 0).any():  # Cells of a repeated name move up when others of that name are dropped.
        order = np.argsort(keys)
        rows[order] = present.get_indexer(_numbered(keys[order] >> _REPEAT_BITS))
    return rows


def digest(keys: Keys, values: Any) -> np.uint64:
    """Of a value for each cell."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return np.sum(hashes(values.cat.categories)[values.cat.codes] * keys)
    return np.sum(hashes(values) * keys)


def assignment_digest(keys: Keys, assignment: Assignment) -> np.uint64:
    """Of the targets and the controls."""
    treated = assignment.treated.tocoo()
    entries = keys[treated.row] * (hashes(assignment.targets)[treated.col] | np.uint64(1))
    return np.sum(
        [digest(entries, treated.data), digest(keys, assignment.controls)], dtype=np.uint64
    )
