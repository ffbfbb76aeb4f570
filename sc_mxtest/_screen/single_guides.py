"""The single guides behind an assignment's targets and controls."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy import sparse

from .._arguments import Arguments
from .._errors import InputError
from .assignment import Assignment, Meanings, control_labels, read_labels, table_to_matrix
from .call_labels import GUIDE_LABELS, own_labels
from .library import binary, guide_matrix, in_memory, one_hot, read_library
from .vocabulary import GUIDE_COLUMNS, NO_GUIDE, find_targets, spelt_as


@dataclass(frozen=True)
class SingleGuides:
    """`cells` is cells × guides, and `membership` is guides × the assignment's targets."""

    names: pd.Index
    cells: sparse.csc_array
    membership: sparse.csr_array

    @property
    def is_control(self) -> NDArray[np.bool_]:
        return np.diff(self.membership.indptr) == 0

    def only_repeat(self, targets: pd.Index) -> bool:
        """Whether these are just the labels of the `targets`, in which "B+A" means "A+B"."""
        guide, target = self.membership.tocoo().coords
        meant = find_targets(self.names[guide], targets)
        return all(name in each for name, each in zip(targets[target], meant, strict=True))

    def take(self, rows: NDArray[np.intp]) -> SingleGuides:
        return SingleGuides(self.names, self.cells.tocsr()[rows].tocsc(), self.membership)


def read_single_guides(
    adata: AnnData, arguments: Arguments, assignment: Assignment, guide: str | None
) -> SingleGuides:
    """The finest perturbations known: the guide calls, the column `guide`, or else the labels."""
    key, controls = arguments.perturbation, control_labels(arguments.control)
    labelled = key is not None and key in adata.obs.columns
    if guide is not None and not labelled:
        raise InputError("`guide` is for screens whose perturbations are an .obs column of labels.")
    if key is None:
        library = read_library(adata, controls)
        calls = binary(guide_matrix(adata, "guide_calls").multiply(assignment.labelled[:, None]))
        return SingleGuides(library.guides, calls.tocsc(), library.membership)
    if labelled:
        column = guide or _usual_column(adata, key)
        return _from_labels(adata, column, assignment, are_labels=column == key)
    table = in_memory(adata.obsm[key])
    names = pd.Index([control_labels([name])[0] for name in table.columns])
    carried = table_to_matrix(table, key)
    meanings = Meanings.of(names, arguments.control, names[carried.sum(axis=0) == 0])
    named = np.flatnonzero(meanings.is_named)
    membership = meanings.membership[named][:, meanings.targets.get_indexer(assignment.targets)]
    return SingleGuides(names[named], carried[:, named], binary(membership))


def _usual_column(adata: AnnData, key: str) -> str:
    """The guides behind the labels `key`. Those that were called are behind their targets alone."""
    usual = [name for name in adata.obs.columns if spelt_as([name], GUIDE_COLUMNS)[0]]
    called = own_labels(adata)
    if key in called:
        return GUIDE_LABELS if GUIDE_LABELS in called else key
    return next((name for name in usual if name not in called), key)


def _from_labels(
    adata: AnnData, column: str, assignment: Assignment, are_labels: bool
) -> SingleGuides:
    codes, labels = read_labels(adata, column)
    n_targets = len(assignment.targets)
    target = np.full(adata.n_obs, n_targets)
    cells, columns = assignment.treated.tocoo().coords
    target[cells] = columns
    names_guide = np.append(~labels.str.lower().isin(NO_GUIDE) | are_labels, False)
    known = np.flatnonzero(assignment.labelled & names_guide[codes])
    if not len(known):
        raise InputError(f".obs[{column!r}] names no guide in any labelled cell.")
    # Labels such as "g1" may repeat from target to target.
    distinct, guide = np.unique(target[known] * len(labels) + codes[known], return_inverse=True)
    owner, label = np.divmod(distinct, len(labels))
    names, owners = labels[label], assignment.targets.append(pd.Index(["control"]))[owner]
    names = names.where(~names.duplicated(keep=False), owners + " " + names)
    carried = sparse.csc_array(
        (np.ones(len(known), np.float32), (known, guide)), shape=(adata.n_obs, len(names))
    )
    return SingleGuides(names, carried, one_hot(owner, n_targets + 1)[:, :n_targets])
