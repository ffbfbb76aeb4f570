"""From a selection to the screen that the engine takes."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from .._arguments import Arguments
from .._core.models.nuisance import is_given
from .._engine.clusters import CLONES
from .._engine.companions import Companions, find_companions
from .._engine.probe import learn_clusters
from .._engine.screen import Screen
from .._engine.workers import Workers
from .covariates import PROTEIN_DEPTH, Covariates
from .depth import measure_depth
from .proteins import with_protein_depth
from .responses import check_responses, given_means
from .selection import Selection


def load_screen(
    selection: Selection, arguments: Arguments, workers: Workers, genes_per_block: int = 1
) -> tuple[Screen, Covariates]:
    """The screen, and the covariates that its design was built from."""
    adata, rows, covariates, reader = selection.adata, selection.rows, selection.covariates, None
    unmeasured = set(covariates.depth_terms) - set(covariates.depth)
    if unmeasured - {PROTEIN_DEPTH}:
        covariates, reader = measure_depth(selection, arguments, workers, genes_per_block)
    if selection.measured is adata:
        selection.counts.check(adata, arguments.layer)
    elif arguments.response is not None:
        check_responses(selection.measured, rows, selection.genes, arguments.of_y)
    if PROTEIN_DEPTH in unmeasured:
        covariates = with_protein_depth(covariates, selection, arguments)
    columns, treated = selection.counts.columns[selection.genes], selection.assignment.treated
    if not np.array_equal(selection.targets, np.arange(treated.shape[1])):
        treated = treated[:, selection.targets]
    targets, genes = (
        selection.assignment.targets[selection.targets],
        selection.gene_names[selection.genes],
    )
    x_means = y_means = with_unlabelled = None
    if is_given(arguments.x_model):
        x_means = given_means(adata, arguments.x_model, targets, rows, arguments.of_x, "x_model")
    if is_given(arguments.y_model):
        y_means = given_means(adata, arguments.y_model, genes, rows, arguments.of_y, "y_model")
    if selection.with_unlabelled:  # Only its targets are fitted, so its responses may be missing.
        of_targets = replace(arguments, response=None, family="poisson", y_model=None)
        with_unlabelled, _ = load_screen(
            replace(selection.with_unlabelled, clusters=None), of_targets, workers
        )
    screen = Screen(
        cells=selection.cells,
        n_reference=int(selection.is_reference.sum()),
        targets=targets,
        treated=treated,
        genes=genes,
        reader=reader or selection.counts.reader(rows, selection.columns_read, workers),
        columns=columns,
        pairs=selection.pairs,
        design=covariates.matrix.design,
        covariates=covariates.matrix.values,
        x_means=x_means,
        y_means=y_means,
        with_unlabelled=with_unlabelled,
        clusters=selection.clusters,
    )
    if len(probed := selection.probed):
        relative = not arguments.of_y.is_continuous
        learnt = learn_clusters(screen, probed, relative, genes_per_block, workers.n_jobs)
        screen = replace(screen, clusters=learnt)
    return replace(screen, companions=_companions(selection, screen, arguments)), covariates


def _companions(selection: Selection, screen: Screen, arguments: Arguments) -> Companions | None:
    """A user's own means are taken to be right, so no companion can join them."""
    others, own = selection.perturbations, selection.own
    if others is None:
        others, own = (
            selection.assignment,
            sparse.eye_array(len(selection.assignment.targets), format="csr"),
        )
    if own is None or not arguments.of_x.is_binary or is_given(arguments.x_model):
        return None
    clonal = np.zeros(screen.n_cells, bool)
    if clusters := screen.clusters:  # What a clone passes on is part of its random effect.
        clonal = np.append(clusters.group == CLONES, False)[clusters.of_cell]
    layout = own[selection.targets], screen.has_controls, clonal
    return find_companions(
        screen.design, screen.treated, others.treated, others.targets, *layout, arguments.n_jobs
    )
