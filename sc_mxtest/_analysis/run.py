"""The five steps: arguments and an AnnData, the screen, the fits, the test, and the record."""

from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.kernels import thread_map
from .._engine.block import Columns, Targets
from .._engine.budget import Plan, check_disk, plan_memory
from .._engine.pair_test import PairTest
from .._engine.run import column_types, prepare_targets, run_parts
from .._engine.screen import Pairs, Screen, Status
from .._engine.workers import open_workers
from .._files import as_path, naming_a_full_disk
from .._log import logger
from .._record.fdr import FdrCurve
from .._record.migration import results_digest
from .._record.parquet_store import Parts, fingerprint
from .._record.record import DesignSummary, Record, check_key
from .._screen.assignment import control_labels
from .._screen.load import load_screen
from .._screen.selection import Selection, read_perturbations, select, with_controls_settled
from .log import describe_adjustments, describe_depth, log_design, log_results
from .pin import pin

DEFAULT_STORE = "sc_mxtest_results"


def run_test(adata: AnnData, test: PairTest) -> None:
    """Analyse `adata`, and store the record. Until then, `adata` is not changed."""
    test = with_controls_settled(adata, test)
    assignment = read_perturbations(adata, test)
    check_key(adata, test.key_added)
    record = analyse(select(adata, test, assignment), test, pinned=True, logged=True)
    record.write(adata, test.key_added)


def analyse(
    selection: Selection, test: PairTest, *, pinned: bool = False, logged: bool = False
) -> Record:
    """Run `test` on `selection`. Later steps can follow a record that is `pinned`."""
    with naming_a_full_disk(), open_workers(test.n_jobs, test.client, test.store) as workers:
        plan = plan_memory(selection.size, test, workers.threads)
        screen, covariates = load_screen(selection, test, workers, plan.genes_per_block)
        selection = replace(selection, covariates=covariates, clusters=screen.clusters)
        if logged:
            log_design(selection)
        results: Columns | Parts
        write: Callable[[int, Columns], None]
        if test.store is not None or not plan.results_fit:
            results, finished = _open_store(selection, screen, test, plan)
            write = results.write
        else:
            kinds, finished = column_types(test, screen), set()
            results = {name: np.empty(len(screen.pairs), kind) for name, kind in kinds.items()}
            write = partial(_write_in_memory, results, screen.pairs)
        targets = prepare_targets(screen, test, plan, workers)
        with closing(run_parts(test, targets, plan, workers, finished)) as parts:
            deque(thread_map(lambda item: write(*item), parts, workers.n_jobs), 0)
    record = _record(selection, test, targets, results)
    adjustments = describe_depth(selection) + describe_adjustments(targets, record)
    record = replace(record, design=replace(record.design, adjustments=adjustments))
    del screen, targets  # Sorting the p-values needs their room.
    record = _with_totals(record, f"{selection.cells.sum():x}")
    if logged:
        log_results(record)
    if logged and record.parquet and test.store is None:
        logger.info(f"The results are too large to keep in memory, and are in {record.parquet}.")
    return pin(record, selection, test) if pinned else record


def _write_in_memory(results: Columns, pairs: Pairs, part: int, found: Columns) -> None:
    rows = pairs.span_of_part(part)
    for name, column in results.items():
        column[rows] = found[name]


def recorded_arguments(test: PairTest) -> dict[str, Any]:
    """The arguments as a record holds them. An object is described within angle brackets."""

    def describe(value: Any) -> Any:
        if value is None or isinstance(value, str | int | float | list | tuple):
            return value
        if hasattr(value, "get_params"):
            return f"<{' '.join(repr(value).split())}>"
        if isinstance(value, np.generic | pd.Index):
            return value.tolist()
        return f"<{getattr(value, '__name__', type(value).__name__)}>"

    params = {name: describe(getattr(test, name)) for name in test.recorded_names()}
    params |= {"covariates": test.covariate_names}
    if test.control is not None:
        params["control"] = control_labels(test.control)
    return {name: value for name, value in params.items() if value is not None}


def _open_store(
    selection: Selection, screen: Screen, test: PairTest, plan: Plan
) -> tuple[Parts, set[int]]:
    """The folder for these very inputs and settings, and the parts that it already holds."""
    counts = selection.counts.summary.digests[screen.columns]
    inputs = fingerprint(version("sc-mxtest"), test.portable(), screen.inputs(), counts)
    name = f"{test.name}-{inputs}"
    store = as_path(test.store or DEFAULT_STORE)
    parts = Parts(store / name, screen.pairs, name)
    finished, total = parts.finished(), screen.pairs.n_parts
    store.mkdir(parents=True, exist_ok=True)
    check_disk(store, int(1.3 * plan.result_bytes * (1 - len(finished) / total)), "the results")
    parts.folder.mkdir(exist_ok=True)
    if finished:
        logger.info(f"{parts.folder}: resuming after {len(finished):,} of {total:,} blocks.")
    return parts, finished


def _record(
    selection: Selection, test: PairTest, targets: Targets, results: Columns | Parts
) -> Record:
    matrix, excluded = selection.covariates.matrix, selection.covariates.depth_excluded
    names = pd.Index(list(selection.assignment.targets[selection.targets]))
    shifts = np.array([selection.covariates.depth_shifts.get(name, 0.0) for name in names])
    return Record(
        kind="follow_up",
        version=version("sc-mxtest"),
        method=test.name,
        params=recorded_arguments(test) | {"control_group": selection.control_group},
        design=DesignSummary(matrix.terms, matrix.redundant, excluded or [], shifts),
        cells=selection.accounting,
        targets=names,
        genes=pd.Index(list(selection.gene_names[selection.genes])),
        pair_target=selection.pairs.target,
        pair_gene=selection.pairs.gene,
        n_treated=targets.fits.n_treated,
        n_compared=targets.fits.n_compared,
        column_names=[*column_types(test, targets.screen)][:-1],
        statuses=[status.name for status in Status],
        status_counts=np.zeros(len(Status), np.int64),
        columns=None if isinstance(results, Parts) else results,
        parquet=str(results.folder.resolve()) if isinstance(results, Parts) else None,
        parquet_name=results.name if isinstance(results, Parts) else None,
    )


def _with_totals(record: Record, cells: str) -> Record:
    """`record` with the count of each status, the q-values if it has p-values, and its digest."""
    has_p, counts = "log10_p" in record.column_names, record.status_counts.copy()
    log10_p = np.empty(len(record.pairs) * has_p, np.float32)
    for chunk in record.raw_chunks(["status", "log10_p"] if has_p else ["status"]):
        if has_p:
            log10_p[counts.sum() :][: len(chunk["row"])] = chunk["log10_p"]
        counts += np.bincount(chunk["status"], minlength=len(Status))
    fdr = FdrCurve.of(log10_p)
    digest = results_digest(cells, counts, fdr.log10_p)
    return replace(record, status_counts=counts, fdr=fdr if has_p else None, digest=digest)
