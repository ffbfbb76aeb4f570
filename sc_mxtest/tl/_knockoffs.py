"""Knockoffs on a screen: the targets that drive a gene or a score, given all the others."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from .._analysis.register import follow_up
from .._analysis.restore import restore
from .._core.kernels.threads import single_threaded_blas, thread_map
from .._core.knockoffs import Knockoffs, check_independent, check_size, knockoff_q_values
from .._core.models.families import GAUSSIAN
from .._engine.fits.gene_models import fit_genes
from .._engine.fits.propensity import Propensities
from .._engine.screen import Status
from .._engine.workers import open_workers
from .._errors import InputError, listing, suggestion
from .._log import logger
from .._random import Seed, generator
from .._ranges import check_range
from .._record.follow_ups import Drivers
from .._screen.assignment import control_labels
from .._screen.genes import find_genes
from .._screen.load import load_screen
from .._screen.responses import numeric_table
from .._screen.selection import Selection


@follow_up
def knockoffs(
    adata: AnnData,
    gene: str | Sequence[str] | None = None,
    key: str = "spacrt",
    *,
    response: str | Sequence[str] | None = None,
    among: Sequence[str] | None = None,
    fdr: float = 0.1,
    rng: Seed = 0,
    **resources: Any,
) -> None:
    """Select the targets that drive a gene or a score, given all other targets.

    This is :func:`sc_mxtest.stats.knockoffs` with an analysis' cells and design. It needs a
    high-MOI screen whose targets are independent, and refuses any other. For each gene it selects
    either no target or at least 1 / `fdr`, so it suits a gene or programme with many regulators.
    Read the selection with :func:`sc_mxtest.get.knockoffs`.

    Parameters
    ----------
    gene
        One gene or several. The false discovery rate holds for each.
    response
        ``.obs`` columns or ``.obsm`` keys of scores, in place of genes or beside them.
    among
        The targets to choose among. None takes all of the screen's.
    fdr
        The false discovery rate.
    rng
        Seeds the knockoffs. Targets near the threshold change with it, so fix it beforehand.

    Examples
    --------
    >>> import sc_mxtest as mx
    >>> adata = mx.datasets.simulate_screen(3000, 20, 40, moi="high", guides_per_cell=8)
    >>> mx.pp.assign_guides(adata)
    >>> mx.tl.spacrt(adata)
    >>> mx.tl.knockoffs(adata, ["GENE1", "GENE2"])
    >>> len(mx.get.knockoffs(adata))
    80
    """
    check_range(Real, 0, 1, fdr=fdr)
    restored = restore(adata, key, **resources)
    test, names = restored.test, pd.Series(control_labels(gene), dtype=object)
    if names.empty and response is None:
        raise InputError("Name what the targets may drive: a `gene`, or a score as `response`.")
    selection = _candidates(restored.selection, among)
    genes = np.unique(find_genes(selection.measured, names)) if len(names) else np.zeros(0, np.intp)
    selection = selection.with_grid(selection.targets, genes if len(genes) else selection.genes[:1])
    scores = pd.DataFrame()
    if response is not None:
        scores = numeric_table(adata, response, "response").iloc[selection.rows]
    if len(missing := scores.columns[scores.isna().any()]):
        raise InputError(f"`response` {listing(missing)} is missing in analysed cells. Fill it in.")

    with open_workers(test.n_jobs, test.client, test.store) as workers:
        screen, _ = load_screen(selection, test, workers)
        fits = test.fit_targets(screen, workers)
        tested = np.flatnonzero(fits.status == Status.ok)
        copies = _knockoffs_of(fits, tested, generator(rng, "knockoffs"))

        def select(index: int) -> pd.DataFrame:
            if index < len(genes):
                name, family, y = screen.genes[index], test.of_y, screen.read(np.array([index]))
                fit = test.fit_genes(screen, y, np.array([index]))
            else:
                name, family = scores.columns[index - len(genes)], GAUSSIAN
                y = scores[name].to_numpy()[None]
                y = (y - y.mean()).astype(np.float32)
                fit = fit_genes(screen, y, np.array([0]), family, None, rng)
            given = y[0], fit.mean[0], fit.dispersion[0], family, generator(rng, f"gene {name}")
            statistic, coefficient = copies.compare(*given)
            found = {"statistic": statistic, "q_value": knockoff_q_values(statistic)}
            table = pd.DataFrame(found | {"sign": np.sign(coefficient)}, tested)
            table = table.reindex(range(len(screen.targets)))
            status = np.where(fits.status | bool(np.ptp(y)), fits.status, Status.gene_constant)
            table.loc[status != Status.ok] = np.nan
            table.insert(0, "target", screen.targets)
            table.insert(1, "gene", name)
            table.insert(2, "n_treated", fits.n_treated)
            table["selected"] = (table["q_value"] <= fdr) & (table["statistic"] > 0)
            return table.assign(status=[Status(code).name for code in status])

        _ = copies.gram  # With every thread of BLAS, before the genes take one each.
        with single_threaded_blas():
            tasks = range(len(genes) + scores.shape[1])
            table = pd.concat(thread_map(select, tasks, test.n_jobs), ignore_index=True)
    table = table.astype(dict.fromkeys(["target", "gene", "status"], "category"))
    Drivers(fdr=fdr, pairs=table).write(adata, key)
    logger.info(
        f"Knockoffs select {table['selected'].sum():,} of {len(table):,} pairs, at FDR {fdr}."
    )


def _candidates(selection: Selection, among: Sequence[str] | None) -> Selection:
    """Each target of `among` against all other cells, with one cell of each clone."""
    selection = selection.with_assignment(selection.assignment, "complement")
    if (clusters := selection.clusters) and clusters.name == "clone":
        repeats = pd.Index(clusters.of_cell).duplicated() & (clusters.of_cell >= 0)
        logger.info(f"Left out {repeats.sum():,} cells that repeat a clone's set of targets.")
        selection = replace(selection.with_cells(~repeats), clusters=None)
    known = selection.assignment.targets
    wanted = known if among is None else pd.Index(control_labels(among))
    if len(unknown := wanted.difference(known)) or wanted.empty:
        raise InputError(
            f"`among` must name targets of the screen, which lacks {listing(unknown)}. "
            + suggestion(unknown[0] if len(unknown) else "", known)
        )
    check_size(len(selection.rows), len(wanted), "targets (`among`)")
    return selection.with_grid(np.sort(known.get_indexer(wanted)), selection.genes)


def _knockoffs_of(
    fits: Propensities, tested: NDArray[np.intp], rng: np.random.Generator
) -> Knockoffs:
    screen = fits.screen
    if not len(tested):
        raise InputError("No target can be tested. The analysis' `status` column says why.")
    x = fits.treated[:, tested].astype(bool).toarray()
    mean = np.empty(x.shape, np.float32, "F")
    for column, target in enumerate(tested.tolist()):
        mean[:, column] = fits.rows_of(target)[2]
    check_independent(x, mean, list(screen.targets[tested]), "targets")
    if screen.clusters:
        raise InputError(
            f"Cells of one {screen.clusters.name} are alike beyond their targets, and knockoffs "
            "need independent cells. To accept that, run the analysis with random_effect=None."
        )
    return Knockoffs.of_binary(x, mean, rng)
