"""Run a test on every pair: fit the targets once, then take the genes in blocks."""

from collections.abc import Container, Generator
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .._core.kernels import lean_kernel
from .block import Block, Cache, Columns, Targets
from .budget import Plan
from .companions import pairs_to_retest
from .fits.propensity import GlmMeans
from .pair_test import PairTest
from .retest import given_companions
from .screen import Screen, Status
from .sums.basis import find_basis
from .sums.reference import ReferenceSums
from .sums.treated import TreatedCells
from .workers import Workers


def prepare_targets(screen: Screen, test: PairTest, plan: Plan, workers: Workers) -> Targets:
    """Fit the targets, and lay them out for sums."""
    fits, basis = test.fit_targets(screen, workers), None
    if isinstance(fits.reference, GlmMeans):
        per_gene, power = len(screen.pairs) / len(screen.genes), test.highest_power
        basis = find_basis(fits.reference, fits.n_treated, per_gene, power, workers.n_jobs)
    sums = ReferenceSums(screen, fits.reference, basis)
    sizes = None
    if clusters := screen.clusters:
        weights = (fits.rows_of(target) for target in range(len(screen.targets)))
        sizes = np.array([clusters.sizes(rows, x - mean) for rows, x, mean in weights]).T
    return Targets(screen, fits, sums, TreatedCells.of(fits), Cache(plan.cache_bytes), sizes)


def column_types(test: PairTest, screen: Screen) -> dict[str, type]:
    """The results that `run_parts` gives."""
    flags = {"retested": np.bool_} if screen.companions else {}
    return {**dict.fromkeys(test.columns, np.float32), **flags, "status": np.int8}


@lean_kernel
def _find_gene_status(counts: NDArray[np.float32], out: NDArray[np.int8]) -> None:
    for gene in range(len(counts)):
        values, i = counts[gene], 1
        while i < len(values) and values[i] == values[0]:
            i += 1
        flat = Status.gene_constant if values[0] else Status.gene_not_expressed
        out[gene] = (Status.ok if i < len(values) else flat).value


def _test_block(test: PairTest, targets: Targets, rows: NDArray[np.intp]) -> Columns:
    screen = targets.screen
    target, gene = screen.pairs.at(rows)
    genes = np.arange(gene[0], gene[-1] + 1)
    gene -= genes[0]
    counts, status = screen.read(genes), targets.fits.status[target]
    _find_gene_status(counts, of_genes := np.empty(len(genes), np.int8))
    status = np.where(status, status, of_genes[gene])
    columns: Columns = {
        name: np.zeros(len(gene), kind) for name, kind in column_types(test, screen).items()
    }
    columns["status"] = status
    if len(tested := np.flatnonzero(status == Status.ok)):
        fits = test.fit_genes(screen, counts, genes)
        block = Block(targets, genes, counts, fits, test.residual, gene[tested], target[tested])
        _fill(columns, tested if len(tested) < len(gene) else slice(None), test(block))
        if screen.companions:
            _retest(test, block, tested, columns)
    refused = np.flatnonzero(status)
    for name in test.columns:
        columns[name][refused] = np.nan
    return columns


def _retest(test: PairTest, block: Block, rows: NDArray[np.intp], out: Columns) -> None:
    """Test again, given its target's companions, each pair whose gene those change."""
    screen, cache, serial = block.targets.screen, block.targets.cache, Workers(1, None, Path())
    assert screen.companions is not None
    given = screen.treated, block.residuals.values, screen.n_reference, block.gene, block.target
    for key, listed in pairs_to_retest(screen.companions, *given).items():
        pairs = np.array(listed)
        if (alone := cache.values.get(key)) is None:
            alone = prepare_targets(
                given_companions(screen, *key), test, Plan(1, True, 0, 0), serial
            )
            cache.keep(
                key, alone, alone.screen.n_cells * (300 + 12 * len(alone.screen.design.columns))
            )
        out["retested"][rows[pairs]] = True
        if alone.fits.status[0]:
            out["status"][rows[pairs]] = Status.confounded_with_other_target
            continue
        genes, counts = block.genes[block.gene[pairs]], block.counts[block.gene[pairs]]
        fits, each = test.fit_genes(alone.screen, counts, genes), np.arange(len(pairs))
        again = Block(alone, genes, counts, fits, test.residual, each, 0 * each)
        _fill(out, rows[pairs], test.for_pairs(block, pairs)(again))


def _fill(columns: Columns, rows: NDArray[np.intp] | slice, found: Columns) -> None:
    for name, values in found.items():
        columns[name][rows] = values


def _joined(pieces: list[Columns]) -> Columns:
    if len(pieces) == 1:
        return pieces[0]
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def _test_piece(
    shared: tuple[PairTest, Targets, Plan], task: tuple[list[int], int, int]
) -> Columns:
    """One of so many pieces of some parts. It is empty if they have fewer pairs than that."""
    (test, targets, plan), (parts, piece, n_pieces) = shared, task
    pairs, step = targets.screen.pairs, plan.genes_per_block * plan.parts_per_block
    rows = np.array_split(np.concatenate(list(map(pairs.of_part, parts))), n_pieces)[piece]
    if not len(rows):
        return {
            name: np.zeros(0, kind) for name, kind in column_types(test, targets.screen).items()
        }
    gene = pairs.at(rows)[1]
    edges = np.searchsorted(gene, np.arange(gene[0] + step, gene[-1] + 1, step))
    return _joined(
        [_test_block(test, targets, some) for some in np.split(rows, edges) if len(some)]
    )


def run_parts(
    test: PairTest, targets: Targets, plan: Plan, workers: Workers, done: Container[int] = ()
) -> Generator[tuple[int, Columns]]:
    """Yield each part that is not `done`, with the columns of the rows `Pairs.of_part` gives."""
    pairs, together = targets.screen.pairs, plan.parts_per_block
    left = [part for part in range(pairs.n_parts) if part not in done]
    groups = [left[start : start + together] for start in range(0, len(left), together)]
    # With few genes, threads share each part's pairs.
    n_pieces = max(workers.threads // max(len(groups), 1), 1) if test.pairs_stand_alone else 1
    tasks = [(parts, piece, n_pieces) for parts in groups for piece in range(n_pieces)]
    results = workers.map(_test_piece, (test.portable(), targets, plan), tasks, "Testing pairs")
    with closing(results):
        for parts in groups:
            found, start = _joined([next(results) for _ in range(n_pieces)]), 0
            for part in parts:
                rows = slice(start, start := start + pairs.size_of_part(part))
                yield part, {name: column[rows] for name, column in found.items()}
        next(results, None)  # So that a cluster's workers tidy up.
