"""Floodgate on an AnnData: on any pairs and resolutions, or on an analysis' discoveries."""

from dataclasses import fields, replace
from typing import Any

import numpy as np
from anndata import AnnData

from .._analysis.register import public_function
from .._analysis.restore import Restored, restore
from .._analysis.run import analyse, recorded_arguments
from .._arguments import RESOURCES
from .._core.floodgate.slope import error_level
from .._errors import InputError, listing
from .._log import logger
from .._methods.floodgate import Floodgate, Levels
from .._record.bounds import Resolutions
from .._record.record import Record, check_key
from .._screen.assignment import check_anndata
from .._screen.groups import Groups, expand_pairs, read_groups
from .._screen.pairs import read_mask
from .._screen.selection import read_perturbations, select, with_controls_settled

_INHERITED = (
    "perturbation",
    "control",
    "control_group",
    "covariates",
    "formula",
    "layer",
    "random_effect",
)


def _bound(adata: AnnData, test: Floodgate) -> None:
    check_anndata(adata)
    check_key(adata, test.key_added)
    if test.discoveries is None:
        record, groups = _bound_groups(adata, test)
    else:
        record = _bound_discoveries(adata, test, test.discoveries)
        groups = read_groups(
            adata, record.params.get("perturbation"), record.params.get("control"), "target", None
        )
    places = groups.places[groups.places["group"].isin(record.targets)].reset_index(drop=True)
    places = places.astype({"group": object, "chrom": object, "start": np.int64, "end": np.int64})
    codes = groups.resolution.codes[groups.assignment.targets.get_indexer(record.targets)]
    resolutions = Resolutions(
        list(groups.resolution.categories), codes, places if len(places) else None
    )
    replace(record, kind="bounds", resolutions=resolutions).write(adata, test.key_added)


floodgate = public_function(Floodgate, _bound)


def _bound_groups(adata: AnnData, test: Floodgate) -> tuple[Record, Groups]:
    _check_not_selected(test.pairs, test.adjust)
    test = with_controls_settled(adata, test)
    level = error_level(test.confidence)
    groups = read_groups(adata, test.perturbation, test.control, test.resolution, test.groups)
    if test.adjust == "auto":
        test = replace(test, adjust="per_gene" if len(groups.resolution.categories) > 1 else "none")
    selection = select(adata, replace(test, pairs=None), read_perturbations(adata, test))
    selection = selection.with_assignment(
        groups.assignment.take(selection.rows), own=groups.touches.T.tocsr()
    )
    if (listed := expand_pairs(adata, test, groups)) is not None:
        selection = selection.with_pairs(listed, test.mask_var)
    used, pairs = selection.targets, selection.pairs
    resolution, of_target = groups.resolution.codes[used], np.full(len(used), level)
    if test.adjust == "simultaneous":
        genes = pairs.n_genes if pairs.target is None else np.bincount(pairs.target)
        of_target /= np.bincount(resolution, np.broadcast_to(genes, len(used)))[resolution]
    shared_within = resolution if test.adjust == "per_gene" else None
    levels = Levels(of_target, shared_within, groups.parts[used][:, used])
    return analyse(selection, replace(test, _levels=levels), logged=True), groups


def _bound_discoveries(adata: AnnData, test: Floodgate, key: str) -> Record:
    _check_as_tested(test.resolution, test.groups, test.adjust)
    level = error_level(test.confidence)
    if test.key_added == key:
        raise InputError(f"The bounds would replace {key!r}. Change `key_added`.")
    restored = restore(adata, key, **{name: getattr(test, name) for name in RESOURCES})
    earlier, test = restored.record, _inheriting(test, restored)
    found, n_tests = earlier.table(max_q=test.max_q)[["target", "gene"]], earlier.n_tested
    logger.info(f"Floodgate bounds the discoveries of {key!r}: {len(found):,} of {n_tests:,}.")
    if len(found):
        level *= {"selection": len(found) / n_tests, "simultaneous": 1 / n_tests}.get(
            test.adjust, 1
        )
        selection = restored.selection.with_pairs(found)
        record = analyse(
            selection, replace(test, _levels=Levels(np.full(len(selection.targets), level)))
        )
    else:
        none = np.zeros(0, np.int32)
        record = replace(
            earlier,
            method=test.name,
            pair_target=none,
            pair_gene=none,
            column_names=list(test.columns),
            columns=dict.fromkeys(test.columns, none.astype(np.float32))
            | {"status": none.astype(np.int8)},
            status_counts=0 * earlier.status_counts,
            parquet=None,
            fdr=None,
            inputs=None,
            follow_ups={},
        )
    params = recorded_arguments(test) | {"n_selected": len(found), "n_tests": n_tests}
    return replace(record, params=params, source=earlier.digest)


def _inheriting(test: Floodgate, restored: Restored) -> Floodgate:
    """`test` with the cells, the design and the targets' model of the analysis that it follows."""
    earlier, selection = restored.arguments, restored.selection
    if earlier.response is not None or not earlier.of_x.is_binary:
        raise InputError(
            "That analysis tested scores or doses, and `tl.floodgate` bounds the effect of "
            "carrying a target on counts. Use `stats.floodgate` on each pair."
        )
    if test.x_model is None and str(earlier.x_model).startswith("<"):
        raise InputError(f"That analysis used `x_model`={earlier.x_model}. Pass it here too.")
    given, used = recorded_arguments(test), {name: getattr(earlier, name) for name in _INHERITED}
    defaults = {field.name: field.default for field in fields(test)}
    conflicts = [
        n for n in _INHERITED if (given.get(n) or None) not in (None, defaults[n], used[n])
    ]
    conflicts += ["random_effect"] * (
        test.random_effect is None and earlier.random_effect is not None
    )
    conflicts += [name for name in ("pairs", "mask_var") if getattr(test, name) is not None]
    if not read_mask(selection.adata.obs, test.mask_obs, "mask_obs")[selection.rows].all():
        conflicts.append("mask_obs")
    if conflicts:
        raise InputError(
            f"`discoveries` brings the settings of {restored.key!r}. Leave out "
            f"{listing(conflicts)}."
        )
    x_model = earlier.x_model if test.x_model is None else test.x_model
    return replace(
        test, **used, x_model=x_model, adjust="selection" if test.adjust == "auto" else test.adjust
    )


def _check_not_selected(pairs: Any, adjust: str) -> None:
    if adjust == "selection":
        raise InputError("adjust='selection' needs `discoveries`, the analysis that selected.")
    if "q_value" in getattr(pairs, "columns", ()) and adjust != "none":
        logger.warning(
            "`pairs` comes from a test. If it was filtered on these cells' results, the bounds "
            "will be too high: pass `discoveries` instead, which adjusts for that."
        )


def _check_as_tested(resolution: Any, groups: Any, adjust: str) -> None:
    if groups is not None or np.ravel(resolution).tolist() != ["target"] or adjust == "per_gene":
        raise InputError(
            "`discoveries` are bounded as they were tested, which rules out `resolution`, "
            "`groups` and adjust='per_gene'. For those, choose genes with `mask_var` instead."
        )
