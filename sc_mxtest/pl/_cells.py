"""Plots of guide counts, of their assignment, and of cell quality."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from .._errors import InputError, check_choice, suggestion
from .._screen.assignment import obs_column
from .._screen.guide_counts import read_guide_counts
from .._screen.library import guide_matrix, guide_names, read_library
from ._style import CONTROL, DOWN, INK, MUTED, UP, axes, legend, log_scale, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_METRICS = {
    "umis": ("total_counts", "UMIs in the cell"),
    "genes": ("n_genes_by_counts", "genes detected in the cell"),
    "mito": ("pct_counts_mt", "mitochondrial UMIs (%)"),
}


def guide_counts(
    adata: AnnData, guide: str | Sequence[str] | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """Draw the distribution of a guide's nonzero UMI counts, by whether it was assigned.

    A good library shows two humps: background near 1 UMI, and the cells that carry the guide.

    Parameters
    ----------
    adata
        A screen with guide counts, before or after :func:`~sc_mxtest.pp.assign_guides`.
    guide
        The guide or guides to pool. By default, all.
    ax
        Where to draw. By default, in a new figure.

    Examples
    --------
    >>> import sc_mxtest as mx
    >>> adata = mx.datasets.simulate_screen(500, 20, 4)
    >>> mx.pl.guide_counts(adata, "non-targeting_g1").get_xlabel()
    'UMIs of non-targeting_g1 in a cell'
    """
    counts, names = read_guide_counts(adata).matrix, guide_names(adata)
    calls = guide_matrix(adata, "guide_calls") if "guide_calls" in adata.obsm else None
    if guide is not None:
        chosen = [guide] if isinstance(guide, str) else list(guide)
        if unknown := [name for name in chosen if name not in names]:
            raise InputError(f"There is no guide {unknown[0]!r}. {suggestion(unknown[0], names)}")
        columns = names.get_indexer(chosen)
        counts, calls = counts[:, columns], None if calls is None else calls[:, columns]
    edges = np.append(0, 2 ** np.arange(np.ceil(np.log2(counts.data.max(initial=4))) + 1)) + 0.5
    total = np.histogram(counts.data, edges)[0]

    ax = axes(ax)
    ax.stairs(total, edges, fill=True, color=MUTED, label="not assigned")
    if calls is not None:
        assigned = np.histogram(counts.multiply(calls).data, edges)[0]
        ax.stairs(assigned, edges, fill=True, color=DOWN, label="assigned")
        legend(ax)
    log_scale(ax, "x", 1)
    log_scale(ax, "y", 1)
    subject = plain(guide) if isinstance(guide, str) else "a guide"
    ax.set(xlabel=f"UMIs of {subject} in a cell", ylabel="occurrences", xlim=edges[[0, -1]])
    return ax


def assignment(
    adata: AnnData, per: Literal["cell", "guide"] = "cell", *, ax: "Axes | None" = None
) -> "Axes":
    """Draw how many guides each cell was assigned, or how many cells each guide.

    Parameters
    ----------
    adata
        A screen after :func:`~sc_mxtest.pp.assign_guides`.
    per
        ``"cell"`` or ``"guide"``.
    ax
        Where to draw. By default, in a new figure.

    Examples
    --------
    >>> import sc_mxtest as mx
    >>> adata = mx.datasets.simulate_screen(500, 20, 4)
    >>> mx.pp.assign_guides(adata)
    >>> mx.pl.assignment(adata, per="guide").get_ylabel()
    'cells assigned'
    """
    check_choice("per", per, ("cell", "guide"))
    if "guide_calls" not in adata.obsm:
        raise InputError("No guides are assigned yet. Run `pp.assign_guides` first.")
    calls = guide_matrix(adata, "guide_calls")
    ax = axes(ax)
    if per == "cell":
        cells = np.bincount(np.diff(calls.indptr), minlength=3)
        ax.stairs(cells, np.arange(len(cells) + 1) - 0.5, fill=True, color=DOWN)
        ax.locator_params(axis="x", integer=True)
        ax.yaxis.set_major_formatter("{x:,.0f}")
        ax.set(xlabel="guides assigned to the cell", ylabel="cells")
        return ax
    cells = np.bincount(calls.indices, minlength=calls.shape[1])
    order = np.argsort(-cells, kind="stable")
    is_control = read_library(adata).is_control[order]
    for chosen, colour, label in (
        (~is_control, DOWN, "targeting"),
        (is_control, CONTROL, "control"),
    ):
        ax.plot(np.flatnonzero(chosen) + 1, cells[order][chosen], ".", color=colour, label=label)
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="guides, by rank", ylabel="cells assigned", ylim=(-0.03 * cells.max(), None))
    legend(ax)
    return ax


def qc(
    adata: AnnData,
    metric: Literal["umis", "genes", "mito"] | None = None,
    *,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw why cells were set aside, or one measure of their quality with its limits.

    Parameters
    ----------
    adata
        A screen after :func:`~sc_mxtest.pp.qc`.
    metric
        ``"umis"``, ``"genes"`` or ``"mito"``. By default, the number of cells for each reason.
    ax
        Where to draw. By default, in a new figure.

    Examples
    --------
    >>> import sc_mxtest as mx
    >>> adata = mx.datasets.simulate_screen(500, 20, 4)
    >>> mx.pp.qc(adata)
    >>> mx.pl.qc(adata, "umis").get_xlabel()
    'UMIs in the cell'
    """
    if "qc" not in adata.uns or "qc_reason" not in adata.obs:
        raise InputError("The cells have no QC marks yet. Run `pp.qc` first.")
    if metric is None:
        reasons = obs_column(adata, "qc_reason").value_counts(sort=False)
        return _reasons(reasons[reasons > 0], axes(ax))
    check_choice("metric", metric, _METRICS)
    column, label = _METRICS[metric]
    if column not in adata.obs:
        raise InputError(f"`.obs` has no {column!r}, so there is no {metric!r} to draw.")
    values, settings = obs_column(adata, column).dropna().to_numpy(float), adata.uns["qc"]
    ax = axes(ax)
    if metric == "mito":
        limits = [100 * settings["max_mito"]]
        ax.stairs(*np.histogram(values, 60), fill=True, color=DOWN)
    else:
        limits = settings["umi_limits" if metric == "umis" else "gene_limits"]
        low, high = values.min(), min(values.max(), 1.5 * limits[1])
        edges = np.arange(low - 0.5, high + 1, max((high - low) // 60, 1))
        ax.stairs(*np.histogram(values, edges), fill=True, color=DOWN)
        ax.xaxis.set_major_formatter("{x:,.0f}")
        ax.locator_params(axis="x", nbins=5)
    for limit in limits:
        line = ax.axvline(limit, color=INK, linestyle="--", linewidth=1)
    line.set_label("limit")
    legend(ax)
    ax.set(xlabel=label, ylabel="cells")
    return ax


def _reasons(cells: pd.Series, ax: "Axes") -> "Axes":
    colours = [DOWN if reason == "pass" else UP for reason in cells.index]
    bars = ax.barh([plain(reason) for reason in cells.index], cells, color=colours)
    ax.bar_label(bars, fmt="{:,.0f}", padding=3, fontsize="small")
    ax.invert_yaxis()
    ax.margins(x=0.2)
    ax.locator_params(axis="x", nbins=4)
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.set(xlabel="cells")
    return ax
