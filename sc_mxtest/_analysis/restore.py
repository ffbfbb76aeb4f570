"""From a record back to what its analysis read, or else to a word on what has changed."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy import sparse

from .._arguments import Arguments
from .._core.models.nuisance import is_given
from .._engine.pair_test import PairTest
from .._engine.workers import open_workers
from .._errors import InputError, listing
from .._log import logger
from .._record.migration import unchanged_mask
from .._record.record import Inputs, Record
from .._record.storage import plain
from .._screen.assignment import Assignment, check_anndata
from .._screen.counts import Counts, layer_names, looks_like_counts
from .._screen.covariates import DEPTH_TERMS, Covariates, is_technical
from .._screen.digests import find_cells
from .._screen.genes import gene_symbols, match_genes
from .._screen.load import load_screen
from .._screen.pairs import passes_qc
from .._screen.responses import read_responses
from .._screen.selection import Selection, read_perturbations, select
from .._screen.single_guides import SingleGuides, read_single_guides
from .pin import digests_of
from .register import TESTS


@dataclass(frozen=True)
class Restored:
    """The stored analysis `key`, with its `selection` as it was.

    `assignment` is that of all the AnnData's cells, and `arguments` has the step's resources.
    """

    key: str
    record: Record
    arguments: Arguments
    assignment: Assignment
    selection: Selection

    def as_test[Kind: Arguments](self, kind: type[Kind], **changes: Any) -> Kind:
        """Another test with this analysis' arguments, but for `changes`."""
        accepted = {field.name for field in fields(kind) if field.init}
        shared = {name: value for name, value in vars(self.arguments).items() if name in accepted}
        return kind(**shared | changes)

    @property
    def obstacle(self) -> str | None:
        """An argument that the record cannot give back, or that holds for one assignment only."""
        params, arguments = plain(self.record.params), self.arguments
        obstacles = {name: str(value).startswith("<") for name, value in params.items()}
        obstacles |= {
            "x_model": is_given(arguments.x_model),
            "x_family": not arguments.of_x.is_binary,
            "unlabelled": arguments.unlabelled is not None,
        }
        return next(filter(obstacles.get, obstacles), None)

    @cached_property
    def test(self) -> PairTest:
        """The analysis' own test, for any assignment of its cells."""
        method, params = self.record.method, plain(self.record.params)
        if name := self.obstacle:
            raise InputError(
                f"This analysis cannot be run again from its record, because of `{name}`="
                f"{params[name]}. Call `tl.{method}` yourself with the same arguments; for "
                "negative controls, on the control cells with their guides as `perturbation`."
            )
        own = set(TESTS[method].recorded_names()) - set(Arguments.recorded_names())
        return self.as_test(TESTS[method], **{name: params.get(name) for name in own})

    def require_all_counts(self, purpose: str) -> None:
        """Refuse an analysis whose targets cannot be set against all its genes' counts again."""
        arguments = self.arguments
        for is_unfit, kind, name in (
            (self.record.pair_gene is not None, "a list of pairs", "pairs"),
            (arguments.response is not None, "scores or proteins", "response"),
            (not arguments.of_x.is_binary, "doses", "x_family"),
            (self.obstacle is not None, "inputs that its record lacks", self.obstacle),
        ):
            if is_unfit:
                raise InputError(
                    f"{purpose} takes every target with every gene's counts, and {self.key!r} is "
                    f"an analysis of {kind}. Run the test again without `{name}`."
                )

    def single_guides(self, guide: str | None) -> SingleGuides:
        """The guides of the analysed cells, with a column of `membership` for each target."""
        single = read_single_guides(self.selection.adata, self.arguments, self.assignment, guide)
        membership = _by_name(
            single.membership, self.assignment.targets, self.selection.assignment.targets
        )
        return replace(single.take(self.selection.rows), membership=membership.tocsr())


def restore(adata: AnnData, key: str, **resources: Any) -> Restored:
    """Find the cells, genes and design of the analysis `key` by name, and see that none changed."""
    check_anndata(adata)
    record = Record.read(adata, key)
    if record.kind != "test":
        raise InputError(
            f"{key!r} is not a test of targets, such as `tl.spacrt` stores. Pass that key."
        )
    params = plain(record.params)
    arguments = Arguments(
        **{name: params.get(name) for name in Arguments.recorded_names()}, **resources
    )
    try:
        assignment = read_perturbations(adata, arguments)
        if record.inputs is None:
            selection = _select_again(adata, record, arguments, assignment)
        else:
            arguments, selection = _find_again(adata, record, record.inputs, arguments, assignment)
    except InputError as error:
        raise InputError(
            f"The screen has changed since the analysis {key!r}. {error} Undo the change, or run "
            "the analysis again."
        ) from error
    return Restored(key, record, arguments, assignment, selection)


def _by_name(matrix: Any, names: pd.Index, wanted: pd.Index) -> sparse.csc_array:
    """The columns `wanted` of `matrix`. One that it lacks is empty."""
    padded = sparse.hstack(
        [matrix, sparse.csc_array((matrix.shape[0], 1), dtype=matrix.dtype)], "csc"
    )
    return padded[:, names.get_indexer(wanted)]


def _find_genes(measured: AnnData, record: Record) -> tuple[pd.Index, NDArray[np.intp]]:
    """All genes' names, with the analysed ones' as they were, and the positions of those."""
    names, genes = (
        gene_symbols(measured).index.to_numpy(object, copy=True),
        match_genes(measured, record.genes),
    )
    if len(gone := record.genes[(genes < 0) | pd.Index(genes).duplicated()]):
        raise InputError(f"The genes {listing(gone, 3)} are gone or renamed.")
    names[genes] = record.genes
    return pd.Index(names), genes


def _find_again(
    adata: AnnData, record: Record, inputs: Inputs, arguments: Arguments, assignment: Assignment
) -> tuple[Arguments, Selection]:
    rows = find_cells(adata, inputs.cells)
    if gone := np.sum(rows < 0):
        raise InputError(f"{gone:,} of its {len(rows):,} cells are gone or renamed.")
    if failing := np.sum(~passes_qc(adata)[rows]):
        raise InputError(f"{failing:,} of its cells now fail QC.")
    measured = read_responses(adata, arguments.response)
    names, genes = _find_genes(measured, record)
    layer, counts = _find_counts(measured, names, rows, inputs, arguments)
    arguments = replace(arguments, layer=layer)
    covariates = Covariates.read(
        adata, rows, inputs.variables, list(inputs.depth), arguments.formula, inputs.factors
    )
    depth = {term: inputs.depth[term] for term in sorted(inputs.depth, reverse=True)}
    selection = Selection(
        adata,
        rows,
        inputs.cells,
        assignment.take(rows),
        arguments.control_group,
        replace(
            covariates,
            depth=depth,
            counted_depth=inputs.counted_depth,
            depth_excluded=record.design.depth_excluded,
            depth_shifts=record.depth_shifts,
        ),
        measured,
        counts,
        names,
        record.pairs,
        inputs.targets.get_indexer(record.targets),
        genes,
        plain(record.cells),
        inputs.clusters,
    )
    now, then = (
        digests_of(selection, arguments),
        dict(zip(inputs.digested, inputs.digests, strict=True)),
    )
    for name in then | now:
        if now.get(name) != then.get(name):
            raise InputError(f"{name} are not the same.")
    treated = _by_name(selection.assignment.treated, assignment.targets, inputs.targets)
    as_it_was = Assignment(
        treated,
        inputs.targets,
        selection.assignment.controls,
        np.ones(len(rows), bool),
        inputs.high_moi,
    )
    return arguments, replace(selection, assignment=as_it_was)


def _find_counts(
    measured: AnnData, names: pd.Index, rows: NDArray[np.intp], inputs: Inputs, arguments: Arguments
) -> tuple[str | None, Counts]:
    """The layer in which the analysed counts are now, and those counts."""
    places = {None: measured.X} | {name: measured.layers[name] for name in layer_names(measured)}
    if measured.raw is not None:
        places.setdefault("raw", measured.raw.X)
    known, changed = inputs.genes.get_indexer(names), []
    for layer in sorted(places, key=lambda layer: layer != arguments.layer):
        if arguments.response is None and (
            places[layer] is None or not looks_like_counts(places[layer])
        ):
            continue
        counts = Counts.of(measured, layer, arguments.n_jobs).of_cells(rows, inputs.cells)
        differs = counts.summary.digests[counts.columns] != inputs.gene_digests[known]
        if not (differs := differs & (known >= 0)).any():
            if layer != arguments.layer and arguments.response is None:
                logger.info(
                    f"The analysed counts are now in {'.X' if layer is None else repr(layer)}."
                )
            return layer, counts
        changed.append(names[differs])
    if changed:
        raise InputError(f"The values of {listing(min(changed, key=len), 3)} are not the same.")
    raise InputError(
        "Its raw counts are in neither `.X`, a layer nor `.raw`: keep them in a layer before you "
        "normalise."
    )


def _select_again(
    adata: AnnData, record: Record, arguments: Arguments, assignment: Assignment
) -> Selection:
    """For a record of format 1, which pins only the cells, their labels and the design's terms."""
    mask = unchanged_mask(adata, assignment, record.format_1 or {})
    selection = select(adata, replace(arguments, mask_obs=mask, unlabelled=None), assignment)
    covariates, design = selection.covariates, record.design
    used = {term.split("=")[0].split(" (")[0] for term in design.terms + design.redundant}
    variables = [
        name
        for name in covariates.variables
        if arguments.formula or name in used or name in arguments.covariate_names
    ]
    depth_terms = [term for term in covariates.depth_terms if term in DEPTH_TERMS]
    factors = list(filter(is_technical, variables))
    covariates = Covariates.read(
        adata, selection.rows, variables, depth_terms, arguments.formula, factors
    )
    names, genes = _find_genes(selection.measured, record)
    selection = replace(
        selection,
        covariates=replace(covariates, depth_excluded=design.depth_excluded),
        gene_names=names,
        pairs=record.pairs,
        targets=assignment.targets.get_indexer(record.targets),
        genes=genes,
    ).in_order()
    with open_workers(arguments.n_jobs, None, arguments.store) as workers:
        _, covariates = load_screen(
            selection, replace(arguments, x_model=None, y_model=None), workers
        )
    if covariates.matrix.terms != design.terms:
        raise InputError(f"The design had the terms {listing(design.terms)}.")
    return replace(selection, covariates=covariates)
