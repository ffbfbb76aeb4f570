"""Which of a target's cells respond to it."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._analysis.register import follow_up
from .._analysis.restore import Restored, restore
from .._analysis.scan import scanning
from .._core.models.responder_mixture import Mixture
from .._engine.reduction import Scan
from .._engine.screen import entry_targets
from .._log import logger
from .._methods.cell_scores import held_bytes, score_cells
from .._record.answers import Responders
from .._record.by_target import Evidence, gene_means, q_values, target_status

_SHARE = ["share", "share_low", "share_high"]
_UNSEEN = 0.0, 0.0, 1.0  # No cell is seen to respond, and any number may do so too weakly to see.
_LEAST_CELLS = 10
_ACTS_Q = 0.05
_CLEAR_SHIFT = 4  # Standard errors, of the mean score of a target's cells.
_MOST_GENES = 1500  # Of the best measured, and as many again of those that a target changes.
_CHANGED = 6  # −log10 p. So strong a gene is chosen whichever cell is left out.


@follow_up
def responders(
    adata: AnnData, key: str = "spacrt", *, guide: str | None = None, **resources: Any
) -> None:
    """Find which cells escaped their perturbation, and how well each guide works.

    Each treated cell is scored along its target's effect, which is fitted without that cell. A
    mixture of cells like the controls and of responders then gives the share of the latter. Read
    them with :func:`sc_mxtest.get.responders`.

    The scores describe. Keeping the responders and testing the same genes again is circular, and
    gives p-values that are too small.

    Parameters
    ----------
    guide
        For labelled cells, the ``.obs`` column that names their guides. By default a column
        with a usual name, such as ``guide`` or ``sgRNA``.

    Examples
    --------
    >>> import sc_mxtest as mx
    >>> adata = mx.datasets.simulate_screen(2000, 100, 4, n_broad=2, escapers=0.3)
    >>> mx.tl.spacrt(adata, "target", control="non-targeting")
    >>> mx.tl.responders(adata)
    >>> mx.get.responders(adata)["share"][:2].round(1).tolist()
    [0.7, 0.7]
    """
    restored = restore(adata, key, **resources)
    record, selection = restored.record, restored.selection
    restored.require_all_counts("Scoring cells")
    single = restored.single_guides(guide)
    status, acting, genes = _choose(restored)
    treated = selection.assignment.treated[:, selection.targets]
    found: dict[int, tuple[np.ndarray, Mixture]] = {}
    if len(acting):
        chosen = selection.with_grid(selection.targets[acting], selection.genes[genes])
        # A target's depth shift is that of its responders, and would move its escapers' scores.
        depth = chosen.covariates.depth | chosen.covariates.counted_depth
        chosen = replace(chosen, covariates=replace(chosen.covariates, depth=depth))
        with scanning(chosen, restored.as_test(Scan, held_bytes=held_bytes(chosen.size))) as scan:
            for target, scores in zip(acting, score_cells(scan), strict=True):
                if scores.treated.sum() > _CLEAR_SHIFT * np.sqrt(len(scores.treated)):
                    mixture = Mixture.of(scores.treated, scores.reach, scores.controls)
                    found[target] = scores.treated / (mixture.mean * scores.reach), mixture
    status[(status == "ok") & ~np.isin(np.arange(len(status)), list(found))] = "no_clear_effect"

    shares = np.where((status == "no_clear_effect")[:, None], _UNSEEN, np.nan)
    separation, of_cells = np.full(len(status), np.nan), np.full((2, treated.nnz), np.nan, "f4")
    for target, (score, mixture) in found.items():
        shares[target], separation[target] = mixture.share, mixture.mean
        of_cells[:, slice(*treated.indptr[target : target + 2])] = score, mixture.probability
    names = pd.Categorical(record.targets, record.targets)
    targets = pd.DataFrame({"target": names, "n_treated": np.diff(treated.indptr)})
    targets[_SHARE] = shares
    targets = targets.assign(separation=separation, status=pd.Categorical(status))
    cells = {"cell": selection.cells[treated.indices], "target": names[entry_targets(treated)]}
    cells |= {"score": of_cells[0], "probability": of_cells[1]}

    rows = []
    for index, target in zip(*single.membership[:, selection.targets].tocoo().coords, strict=True):
        carriers = single.cells.indices[slice(*single.cells.indptr[index : index + 2])]
        own = np.isin(
            treated.indices[slice(*treated.indptr[target : target + 2])],
            carriers,
            assume_unique=True,
        )
        values, why = (*shares[target], np.nan), status[target]
        if not own.any():
            values, why = (np.nan,) * 4, "no_treated_cells"
        elif target in found:
            score, mixture = found[target]
            values = (*mixture.share_among(own), score[own].mean())
        rows.append((single.names[index], record.targets[target], own.sum(), *values, why))
    guides = pd.DataFrame(
        rows, None, ["guide", "target", "n_treated", *_SHARE, "efficiency", "status"]
    )
    is_labelled = restored.arguments.perturbation is not None
    are_known = not (is_labelled and single.only_repeat(selection.assignment.targets))
    guides = guides.astype({"guide": "category", "target": names.dtype, "status": "category"})
    guides = guides.sort_values(["target", "guide"], ignore_index=True)
    Responders(
        targets=targets, cells=pd.DataFrame(cells), guides=guides if are_known else None
    ).write(adata, key)
    logger.info(f"Targets with an effect strong enough to score their cells: {len(found):,}.")


def _choose(restored: Restored) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each target's status, the targets that act, and the genes that can tell their cells apart."""
    record = restored.record
    means, status, evidence = gene_means(record), target_status(record), Evidence.of(record)
    status[(status == "ok") & (record.n_treated < _LEAST_CELLS)] = "too_few_cells"
    q = q_values(np.where(status == "ok", evidence.simes(means), np.nan))
    acting, strongest = np.flatnonzero(q <= _ACTS_Q), np.zeros(len(means))
    for target in acting.tolist():
        strongest = np.fmax(strongest, np.abs(evidence[target]))
    measured, changed = (
        np.argsort(-each, kind="stable")[:_MOST_GENES] for each in (means, strongest)
    )
    genes = np.union1d(measured[means[measured] > 0], changed[strongest[changed] > _CHANGED])
    return status, acting, genes
