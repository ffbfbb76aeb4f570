"""Which cells were randomised together: those of one sample, one guide or one clone."""

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy import sparse

from .._arguments import Arguments
from .._core.models.clones import find_clones
from .._engine.clusters import CLONES, CONTROLS, MIXED, UNUSED, Clusters
from .._errors import InputError, listing, suggestion
from .assignment import Assignment, obs_column
from .covariates import is_sample_level, is_technical
from .formula import Formula
from .library import binary, one_hot
from .single_guides import read_single_guides

Codes = NDArray[np.int32]
_APART = 0.1  # A sample with under this part of the usual share of compared cells has none.


def level_codes(values: pd.Series) -> Codes:
    """A number for each level, and −1 where the value is missing or blank."""
    codes, levels = pd.factorize(values)
    texts = pd.Series([str(level).strip() or None for level in levels], dtype=object)
    return np.append(pd.factorize(texts, sort=True)[0], -1)[codes].astype(np.int32)


def _cells_by_label(codes: Codes, assignment: Assignment) -> sparse.csr_array:
    """Levels × (the controls, then each target). Missing values are the first level."""
    levels, treated = one_hot(codes + 1), assignment.treated.T
    carried = sparse.csr_array(
        (np.ones(treated.nnz, np.float32), treated.indices, treated.indptr), treated.shape
    )
    return sparse.vstack(
        [sparse.csr_array(assignment.controls[None] @ levels), carried @ levels]
    ).T.tocsr()


def is_nested_in_targets(codes: Codes, assignment: Assignment, control_group: str) -> bool:
    """Whether most treated cells are in levels without the cells that they are compared with."""
    table, sizes = _cells_by_label(codes, assignment), np.bincount(codes + 1)
    treated = table[:, 1:].tocoo()
    if control_group == "controls":
        compared, usual = table[:, [0]].toarray()[treated.row, 0], assignment.controls.mean()
    else:
        compared = sizes[treated.row] - treated.data
        usual = 1 - np.diff(assignment.treated.indptr)[treated.col] / len(codes)
    return treated.data @ (compared < _APART * usual * sizes[treated.row]) > treated.data.sum() / 2


def clusters_of(name: str, codes: Codes, assignment: Assignment) -> Clusters:
    """Levels with the same commonest label are replicates. At high MOI each is its own mix."""
    table = _cells_by_label(codes, assignment)[1:]
    group = np.where(table.sum(axis=1) > 0, table.argmax(axis=1), UNUSED)
    mixed = table.max(axis=1).toarray().ravel() < 0.5 * table.sum(axis=1)
    return Clusters(name, codes, np.where(mixed, MIXED, group).astype(np.int32))


def has_replicates(clusters: Clusters) -> bool:
    group = clusters.group[np.bincount(clusters.of_cell + 1)[1:] > 1]
    return len(np.unique(group)) < len(group)


def sample_columns(
    adata: AnnData,
    arguments: Arguments,
    rows: NDArray[np.intp],
    assignment: Assignment,
    control_group: str,
) -> tuple[list[str], list[Clusters]]:
    """The batch and sample columns that cross the targets, and those that are nested in them."""
    named = {arguments.perturbation, arguments.random_effect, *arguments.covariate_names}
    if arguments.formula is not None:
        named |= set(Formula.parse(arguments.formula).variables(adata.obs.columns))
    crossed, nested = [], []
    for name in adata.obs.columns:
        if name in named or not (is_sample_level(name) or is_technical(name)):
            continue
        codes = level_codes(obs_column(adata, name).iloc[rows])
        if codes.max() >= len(rows) // 2 and not is_technical(name):
            continue  # It names cells, not samples.
        if arguments.of_x.is_binary and is_nested_in_targets(codes, assignment, control_group):
            clusters = clusters_of(name, codes, assignment)
            # Batches without replicates stay in the design, where their targets get a status.
            if has_replicates(clusters) or not is_technical(name):
                nested.append(clusters)
                continue
        crossed.append(name)
    return crossed, nested


def choose_clusters(
    adata: AnnData,
    arguments: Arguments,
    rows: NDArray[np.intp],
    everyone: Assignment,
    assignment: Assignment,
    nested: list[Clusters],
) -> Clusters | None:
    """The random effect. `assignment` is that of `everyone`, for the cells at `rows`."""
    name = arguments.random_effect
    if name is None:
        return None
    if name != "auto":
        if not isinstance(name, str) or name not in adata.obs.columns:
            raise InputError(
                f"`random_effect` must be 'auto', None or an .obs column, not {name!r}. "
                + suggestion(name, adata.obs.columns)
            )
        if (codes := level_codes(obs_column(adata, name).iloc[rows])).max() < 0:
            raise InputError(f"`random_effect` {name!r} is missing in every analysed cell.")
        nested = [clusters_of(name, codes, assignment)]
    if not nested:
        is_labelled = arguments.of_x.is_binary or arguments.perturbation is None
        return _of_guides(adata, arguments, rows, everyone) if is_labelled else None
    if replicated := list(filter(has_replicates, nested)):
        return min(replicated, key=lambda clusters: len(clusters.group))  # It holds the finer ones.
    raise InputError(
        f"No target, nor the controls, has two levels of {listing([c.name for c in nested])}, so "
        "differences between those cannot be told from the targets' effects. Add replicates, or "
        "accept that and take the cells as independent: random_effect=None."
    )


def _of_guides(
    adata: AnnData, arguments: Arguments, rows: NDArray[np.intp], everyone: Assignment
) -> Clusters | None:
    try:
        single = read_single_guides(adata, arguments, everyone, None)
    except InputError:  # A column called "guide" that names none.
        return None
    # In the order of their names, so that the order of the cells changes nothing.
    order = np.argsort(np.asarray(single.names, str), kind="stable")
    guides, membership = binary(single.cells.tocsr()[rows][:, order]), single.membership[order]
    target = np.where(single.is_control[order], CONTROLS, membership.argmax(axis=1) + 1)
    load = np.diff(guides.indptr)
    if everyone.high_moi:
        clone = find_clones(_one_for_each_target(guides, target))
        if np.mean(load <= 1) < 0.5:
            group = np.full(clone.max() + 1, CLONES, np.int32)
            return Clusters("clone", clone, group) if len(group) else None
    has_one = load == 1 if everyone.high_moi else load > 0
    of_cell = np.where(has_one, np.append(guides.indices, -1)[guides.indptr[:-1]], -1)
    clusters = Clusters("guide", of_cell.astype(np.int32), target.astype(np.int32), are_guides=True)
    if everyone.high_moi and clone.max() >= 0:
        of_cell = np.where(clone >= 0, clone + len(target), of_cell).astype(np.int32)
        group = np.append(target, np.full(clone.max() + 1, CLONES)).astype(np.int32)
        clusters = Clusters("guide or clone", of_cell, group, are_guides=True)
    return clusters


def _one_for_each_target(guides: sparse.csr_array, target: NDArray[np.intp]) -> sparse.csr_array:
    """Guides of one target that share cells mostly share a vector, and so count once."""
    pairs = np.flatnonzero(target != CONTROLS)
    by_target = guides[:, pairs] @ one_hot(target[pairs])
    return (
        binary(sparse.hstack([by_target, guides[:, target == CONTROLS]]))
        if np.mean(by_target.data > 1) > 0.25
        else guides
    )
