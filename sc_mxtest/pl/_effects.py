"""Plots of chosen effects: the positive controls, cis pairs, and one pair."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from .. import get
from .._analysis.restore import restore
from .._checks.verdict import pair_names
from .._errors import InputError
from .._record.record import Record
from .._screen.genes import find_genes, gene_symbols
from ..pp._pairs import cis_pairs
from ._style import (
    CONTROL,
    DOWN,
    FOLD_CHANGE,
    INK,
    LARGEST_CHANGE,
    MUTED,
    UP,
    axes,
    legend,
    plain,
)  # fmt: skip
from ._summary import Thinned, change_on_grid, require_fold_changes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMED, _MOST_DRAWN = 25, 500
_FEW_COUNTS = 5


def power(adata: AnnData, key: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the fold change of each positive control, with its 95% interval.

    Of more than 500, as many are drawn, evenly spaced in rank.

    Parameters
    ----------
    adata
        A screen after :func:`~sc_mxtest.tl.power_check`.
    key
        The analysis that was checked. None takes the latest check.
    ax
        Where to draw. By default, in a new figure.

    Examples
    --------
    >>> import sc_mxtest as mx
    >>> adata = mx.datasets.simulate_screen(1_000, 20, 4)
    >>> mx.tl.spacrt(adata, "target", control="non-targeting")
    >>> mx.tl.power_check(adata)
    >>> len(mx.pl.power(adata).get_yticklabels())
    4
    """
    pairs = get.power(adata, key).pairs
    require_fold_changes(pairs)
    pairs = pairs.dropna(subset="log2_fold_change").sort_values("log2_fold_change")
    if pairs.empty:
        raise InputError("No positive control could be tested, so there is nothing to draw.")
    n_found, n_pairs = pairs["found"].sum(), len(pairs)
    ranks = np.unique(np.linspace(0, n_pairs - 1, _MOST_DRAWN).round().astype(int))
    pairs, named = pairs.iloc[ranks], n_pairs <= _MOST_NAMED
    low, change, high = (
        pairs[column].clip(-LARGEST_CHANGE, LARGEST_CHANGE).to_numpy()
        for column in ("lfc_low", "log2_fold_change", "lfc_high")
    )
    ax, found = axes(ax), pairs["found"].to_numpy(bool)
    for chosen, colour, label in (
        (found, DOWN, f"{n_found:,} found"),
        (~found, UP, f"{n_pairs - n_found:,} not found"),
    ):
        ax.hlines(ranks[chosen], low[chosen], high[chosen], colour, alpha=1 if named else 0.25)
        ax.plot(change[chosen], ranks[chosen], "o" if named else ".", color=colour, label=label)
    ax.axvline(0, color=INK, linewidth=0.8)
    if named:
        names = pair_names(pairs, gene_symbols(adata))
        ax.set_yticks(ranks, [plain(name) for name in names], fontsize="small")
    ax.invert_yaxis()
    ax.set(xlabel=FOLD_CHANGE, ylabel="" if named else "pairs, by rank")
    legend(ax)
    return ax


def distance(
    adata: AnnData,
    key: str = "spacrt",
    *,
    pairs: pd.DataFrame | None = None,
    max_q: float = 0.1,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw each cis pair's effect against the distance from its target to its gene.

    Parameters
    ----------
    adata
        A screen with results.
    key
        The analysis.
    pairs
        The columns ``target``, ``gene`` and ``distance``. By default, what
        :func:`~sc_mxtest.pp.cis_pairs` finds. Those that the analysis tested are drawn.
    max_q
        The largest q-value of a discovery.
    ax
        Where to draw. By default, in a new figure.

    Examples
    --------
    >>> import sc_mxtest as mx
    >>> adata = mx.datasets.simulate_screen(1_000, 20, 4)
    >>> mx.tl.spacrt(adata, "target", control="non-targeting")
    >>> mx.pl.distance(adata).get_ylabel()
    'log2 fold change'
    """
    pairs = cis_pairs(adata) if pairs is None else pairs
    if not {"target", "gene", "distance"} <= set(pairs.columns):
        raise InputError(
            "`pairs` needs the columns target, gene and distance, as `pp.cis_pairs` gives."
        )
    results = Record.read(adata, key)
    require_fold_changes(results.column_names)
    target = results.targets.get_indexer(pairs["target"].astype(str))
    gene = results.genes.get_indexer(gene_symbols(adata).index[find_genes(adata, pairs["gene"])])
    kilobases = pd.Series(
        pairs["distance"].to_numpy() / 1_000, gene * len(results.targets) + target
    )
    kilobases = kilobases[(target >= 0) & (gene >= 0)].groupby(level=0).first()
    reach, points = max(kilobases.abs().max(), 1), Thinned()
    for chunk in results.chunks(gene=results.genes[np.unique(gene[gene >= 0])]):
        target, gene = (chunk[name].cat.codes.to_numpy(np.intp) for name in ("target", "gene"))
        at = kilobases.index.get_indexer(gene * len(results.targets) + target)
        x, rows = kilobases.to_numpy()[at[at >= 0]], chunk[at >= 0]
        y = rows["log2_fold_change"].to_numpy().clip(-LARGEST_CHANGE, LARGEST_CHANGE)
        found = rows["q_value"].to_numpy() <= max_q
        points.add(x, y, 0.5 + x / reach / 2, change_on_grid(y), found)
    others, found = points.points(marked=False), points.points(marked=True)
    if not others.size + found.size:
        raise InputError(f"The analysis {key!r} tested none of these cis pairs.")

    ax = axes(ax)
    ax.axhline(0, color=INK, linewidth=0.8)
    ax.plot(*others, ".", color=MUTED, markersize=4, label=f"q > {max_q:g}", rasterized=True)
    ax.plot(*found[:, found[1] < 0], ".", color=DOWN, label="down", rasterized=True)
    ax.plot(*found[:, found[1] >= 0], ".", color=UP, label="up", rasterized=True)
    ax.set(xlabel="kilobases from the gene's start site (upstream < 0)", ylabel=FOLD_CHANGE)
    legend(ax, markerscale=1.5)
    return ax


def pair(
    adata: AnnData, target: str, gene: str, key: str = "spacrt", *, ax: "Axes | None" = None
) -> "Axes":
    """Draw a gene, protein or score in a target's cells, and in those they were compared with.

    The values are raw. The effect in the title is the analysis', adjusted for its design.

    Parameters
    ----------
    adata
        A screen with results.
    target, gene
        The pair. The gene may be given by its id or its symbol.
    key
        The analysis.
    ax
        Where to draw. By default, in a new figure.

    Examples
    --------
    >>> import sc_mxtest as mx
    >>> adata = mx.datasets.simulate_screen(1_000, 20, 4)
    >>> mx.tl.spacrt(adata, "target", control="non-targeting")
    >>> target = mx.get.results(adata)["target"][0]
    >>> mx.pl.pair(adata, target, gene=target).get_ylabel()
    'share of cells'
    """
    rows = get.results(adata, key, target=target, gene=gene)
    if len(rows) != 1 or not rows["n_treated"].iloc[0]:
        raise InputError(f"The analysis {key!r} has no cells for the pair {target!r}, {gene!r}.")
    row, restored = rows.iloc[0], restore(adata, key)
    selection, family = restored.selection, restored.arguments.of_y
    if restored.arguments.of_x.is_continuous:
        raise InputError(f"The analysis {key!r} has no treated cells, only amounts of each target.")
    position = selection.gene_names.get_indexer([row["gene"]])
    [symbol] = gene_symbols(selection.measured).iloc[position]
    [values] = selection.counts.read(position)[:, selection.rows]
    column = selection.assignment.targets.get_loc(row["target"])
    treated = selection.assignment.treated[:, [column]].toarray()[:, 0] > 0
    others = "control" if selection.control_group == "controls" else "other"
    groups = [
        (values[cells], colour, f"{cells.sum():,} {name} (mean {values[cells].mean():.3g})")
        for cells, colour, name in (
            (~treated & selection.is_reference, CONTROL, others),
            (treated, DOWN, "treated"),
        )
        if cells.any()
    ]
    ax = axes(ax)
    (_draw_scores if family.is_continuous else _draw_counts)(ax, groups)
    unit = "UMIs of " if restored.arguments.response is None else ""
    ax.set(xlabel=f"{unit}{plain(symbol)} in a cell", ylabel="share of cells")
    title = f"{plain(row['target'])} → {plain(symbol)}: {_finding(row)}"
    ax.set_title(title, loc="left", pad=20, fontsize="medium")
    legend(ax)
    return ax


def _draw_counts(ax: "Axes", groups: list[tuple[NDArray, str, str]]) -> None:
    # The outer bins take in the few most extreme counts, which would otherwise squeeze the rest.
    least, largest = _bulk(groups)
    first = int(least) if least > _FEW_COUNTS else 1
    edges = np.geomspace(first, max(largest, first + 2) + 1, 12).round()
    edges = np.unique(np.append(0, edges)) - 0.5
    places = np.arange(len(edges) - 1)
    for (counts, colour, label), shift in zip(groups, (-0.2, 0.2), strict=False):
        shares = np.histogram(counts, [*edges[:-1], np.inf])[0] / len(counts)
        ax.bar(places + shift, shares, 0.4, color=colour, label=label)
    spans = zip(edges[:-2] + 0.5, edges[1:-1] - 0.5, strict=True)
    labels = [f"{low:.0f}" if low == high else f"{low:.0f}–{high:.0f}" for low, high in spans]
    tilt = 45 if edges[-1] > 20 else 0
    ax.set_xticks(places, [*labels, f"{edges[-2] + 0.5:.0f}+"], rotation=tilt, fontsize="small")


def _draw_scores(ax: "Axes", groups: list[tuple[NDArray, str, str]]) -> None:
    edges = np.histogram_bin_edges([], 24, _bulk(groups))
    for scores, colour, label in groups:
        shares = np.histogram(scores, [-np.inf, *edges[1:-1], np.inf])[0] / len(scores)
        ax.stairs(shares, edges, color=colour, label=label, fill=True, alpha=0.5)


def _bulk(groups: list[tuple[NDArray, str, str]]) -> tuple[float, float]:
    """The range that holds all but the outer 1% of each group."""
    ends = np.array([np.quantile(values, [0.01, 0.99]) for values, *_ in groups])
    return float(ends.min()), float(ends.max())


def _finding(row: pd.Series) -> str:
    if row["status"] != "ok":
        return row["status"].replace("_", " ")
    evidence = f"q = {row['q_value']:.2g}" if row["q_value"] > 1e-300 else "q < 1e-300"
    if "effect" in row:
        return f"{row['effect']:+.3g}, {evidence}"
    return f"× {2 ** row['log2_fold_change']:.2f}, {evidence}"
