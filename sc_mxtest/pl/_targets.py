"""Plots of whole targets: their ranking, their similarity, their gene sets and their responders."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import get
from .._docs import documented_by
from .._errors import InputError
from .._record.answers import TargetEffects
from .._record.fdr import DISCOVERY_Q
from .._record.record import Record
from ._style import CONTROL, DOWN, INK, MUTED, UP, alike_together, axes, diverging, legend, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Names = str | Sequence[str] | None
_N_SHOWN, _N_MAPPED, _MOST_NAMES = 30, 60, 200
_MOST_CELLS = 300  # Of one target.
_SURE = 20  # −log10 q, past which a dot grows no more.


def _chosen(table: pd.DataFrame, record: Record, target: Names, most: int) -> pd.DataFrame:
    """The rows of `target`, or else the first `most`."""
    if target is not None:
        table = table[table["target"].isin(record.targets[record.find_targets(target)])]
        if len(table) > _MOST_NAMES:
            raise InputError(f"The plot has room for {_MOST_NAMES} targets, not {len(table):,}.")
    if table.empty:
        raise InputError("None of these targets has a result, so there is nothing to draw.")
    return table.head(most) if target is None else table


def _ranked(table: pd.DataFrame, max_q: float) -> pd.DataFrame:
    """The tested targets: those that act first, and by impact."""
    table = table.assign(acts=table["q_value"] <= max_q).dropna(subset="p_value")
    return table.sort_values(["acts", "impact", "log10_p"], ascending=[False, False, True])


def _rows(ax: "Axes | None", names: Sequence[str], width: float = 5.5) -> "Axes":
    """Axes with a row for each name, from the top."""
    ax = axes(ax, (width, max(0.2 * len(names) + 1.4, 2.6)))
    ax.set_yticks(range(len(names)), [plain(name) for name in names], fontsize="small")
    ax.set_ylim(len(names) - 0.4, -0.6)
    return ax


def target_effects(
    adata: AnnData,
    key: str = "spacrt",
    *,
    target: Names = None,
    max_q: float = DISCOVERY_Q,
    ax: "Axes | None" = None,
) -> "Axes":
    """Rank the targets by their impact, with the numbers of genes that each raises and lowers.

    Targets that act come first. For a list of pairs, which has no impact, the bars are −log10 p.

    Parameters
    ----------
    adata
        A screen after the `tl` step of the same name.
    key
        The analysis.
    target
        The targets to draw, 200 at most. By default, the strongest.
    max_q
        The largest q-value of a finding.
    ax
        Where to draw. By default, in a new figure.

    Examples
    --------
    >>> import sc_mxtest as mx
    >>> adata = mx.datasets.simulate_screen(1_000, 20, 4)
    >>> mx.tl.spacrt(adata, "target", control="non-targeting")
    >>> mx.tl.target_effects(adata)
    >>> len(mx.pl.target_effects(adata).get_yticklabels())
    4
    """
    every = _ranked(get.target_effects(adata, key), max_q)
    table = _chosen(every, Record.read(adata, key), target, _N_SHOWN)
    has_impact, acts = table["impact"].notna().any(), table["acts"].to_numpy()
    size = (table["impact"] if has_impact else -table["log10_p"]).clip(lower=0).to_numpy()
    ax, n_acting = _rows(ax, list(table["target"])), every["acts"].sum()
    for chosen, colour, label in (
        (acts, UP, f"{n_acting:,} act, at q ≤ {max_q:g}"),
        (~acts, MUTED, f"{len(every) - n_acting:,} do not"),
    ):
        if chosen.any():
            ax.barh(np.flatnonzero(chosen), size[chosen], color=colour, label=label)
    for row in np.flatnonzero(acts).tolist():
        text = " {:,} up, {:,} down".format(*table[["n_up", "n_down"]].iloc[row])
        ax.text(size[row], row, text, va="center", fontsize="x-small", color=INK)
    key_to_counts = "up, down: genes with q_in_target ≤ 0.1"
    ax.text(1, 0.005, key_to_counts, transform=ax.transAxes, ha="right", fontsize="x-small", c=INK)
    ax.set_xlim(0, 1.4 * size.max() or 1)
    ax.set_xlabel("impact: mean squared log2 fold change" if has_impact else "−log10 p")
    legend(ax)
    return ax


@documented_by(target_effects)
def similarity(
    adata: AnnData, key: str = "spacrt", *, target: Names = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw the correlation between the targets' effects, with like targets together.

    Parameters
    ----------
    adata
        A screen with results. Of more than 60 targets, :func:`~sc_mxtest.tl.target_effects` tells
        which are the strongest.

    Examples
    --------
    >>> import sc_mxtest as mx
    >>> adata = mx.datasets.simulate_screen(1_000, 20, 4)
    >>> mx.tl.spacrt(adata, "target", control="non-targeting")
    >>> mx.pl.similarity(adata).images[0].get_array().shape
    (4, 4)
    """
    record = Record.read(adata, key)
    table = pd.DataFrame({"target": record.targets})
    if target is None and len(table) > _N_MAPPED:
        table = _ranked(TargetEffects.read(adata, key).table, DISCOVERY_Q)
    effects = get.effects(adata, key, target=_chosen(table, record, target, _N_MAPPED)["target"])
    order = alike_together(values := effects.obsp["similarity"])
    names = effects.obs_names[order]
    ax = _rows(ax, list(names), max(0.2 * len(names) + 2.4, 3.8))
    image = ax.imshow(
        values[np.ix_(order, order)], cmap=diverging(), vmin=-1, vmax=1, interpolation="nearest"
    )
    ax.set_xticks(range(len(names)), [plain(name) for name in names], rotation=90, fontsize="small")
    ax.figure.colorbar(image, ax=ax, label="correlation of effects", shrink=0.7)
    return ax


@documented_by(target_effects)
def gene_sets(
    adata: AnnData,
    key: str = "gene_sets",
    *,
    target: Names = None,
    gene: Names = None,
    max_q: float = DISCOVERY_Q,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw targets × gene sets as dots, with the effect as colour and the evidence as size.

    A ring marks a discovery.

    Parameters
    ----------
    key
        The `key_added` of :func:`~sc_mxtest.tl.gene_sets`.
    gene
        The sets to draw, as the column ``gene`` names them. By default, the strongest.

    Examples
    --------
    >>> import sc_mxtest as mx
    >>> adata = mx.datasets.simulate_screen(1_000, 20, 4)
    >>> mx.tl.spacrt(adata, "target", control="non-targeting")
    >>> mx.tl.gene_sets(adata, {"first": adata.var_names[:5], "last": adata.var_names[-5:]})
    >>> len(mx.pl.gene_sets(adata).get_xticklabels())
    2
    """
    if key not in adata.uns or (record := Record.read(adata, key)).method != "gene_sets":
        raise InputError(
            f"{key!r} is no test of gene sets. Run `mx.tl.gene_sets`, or pass its key."
        )
    shown = {"target": target, "gene": gene}
    for name in shown:
        least = [
            chunk.groupby(name, observed=True)["log10_p"].min()
            for chunk in record.chunks(shown["target"], shown["gene"])
        ]
        ranked = pd.concat(least).groupby(level=0, observed=True).min().dropna().sort_values()
        if ranked.empty:
            raise InputError("None of these pairs has a p-value, so there is nothing to draw.")
        if shown[name] is not None and len(ranked) > _MOST_NAMES:
            raise InputError(f"The plot has room for {_MOST_NAMES} names, not {len(ranked):,}.")
        shown[name] = list(ranked.index[: _N_SHOWN if shown[name] is None else None])
    rows = record.table(shown["target"], shown["gene"]).astype({"target": object, "gene": object})
    effect, q = (
        rows.set_index(["target", "gene"])[name].unstack() for name in ("effect", "q_value")
    )
    known = effect.fillna(0).to_numpy()
    order = alike_together(known), alike_together(known.T)
    effect, q = effect.iloc[order], q.iloc[order].to_numpy()

    sets = [plain(name) for name in effect.columns]
    if ax is None:
        size = max(0.25 * len(sets) + 3, 4.5), 0.2 * len(effect) + 0.07 * max(map(len, sets)) + 1.5
        ax = axes(None, size)
    ax, (row, column) = _rows(ax, list(effect.index)), np.nonzero(~np.isnan(q))
    limit = max(np.nanmax(np.abs(effect)), 0.1)
    dots = ax.scatter(
        column, row, _dot_size(q[row, column]), effect.to_numpy()[row, column], cmap=diverging(),
        vmin=-limit, vmax=limit, linewidths=0.6,
        edgecolors=np.where(q[row, column] <= max_q, INK, MUTED).tolist(),
    )  # fmt: skip
    for each in max_q, 10.0**-_SURE:
        label = f"q = {each:g}" + " or less" * (each < max_q)
        ax.scatter([], [], _dot_size(np.array(each)), "white", edgecolors=INK, label=label)
    ax.set_xticks(range(len(sets)), sets, rotation=90, fontsize="small")
    ax.set_xlim(-0.6, len(sets) - 0.4)
    ax.figure.colorbar(dots, ax=ax, label="change of score, in SDs", shrink=0.7)
    legend(ax)
    return ax


def _dot_size(q: np.ndarray) -> np.ndarray:
    return 6 + 110 * np.sqrt(np.abs(np.log10(np.clip(q, 10.0**-_SURE, 1))) / _SURE)


@documented_by(target_effects)
def responders(
    adata: AnnData, key: str = "spacrt", *, target: Names = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw the scores of each target's cells, up to 300 of them, with the share that respond.

    Examples
    --------
    >>> import sc_mxtest as mx
    >>> adata = mx.datasets.simulate_screen(2000, 100, 4, n_broad=2, escapers=0.3)
    >>> mx.tl.spacrt(adata, "target", control="non-targeting")
    >>> mx.tl.responders(adata)
    >>> len(mx.pl.responders(adata, target=adata.uns["true_broad_targets"]["target"]).get_yticks())
    2
    """
    table = get.responders(adata, key).query("status == 'ok'")
    table = table.sort_values("separation", ascending=False)
    table = _chosen(table, Record.read(adata, key), target, _N_SHOWN // 2)
    cells = get.responders(adata, key, by="cell")
    cells = cells[cells["target"].isin(table["target"])].sample(frac=1, random_state=0)
    cells = cells.groupby("target", observed=True).head(_MOST_CELLS)
    height = pd.Index(list(table["target"])).get_indexer(cells["target"].astype(object))
    height = height + np.random.default_rng(0).uniform(-0.3, 0.3, len(cells))
    ax = _rows(ax or axes(None, (6, 0.35 * len(table) + 1.4)), list(table["target"]))
    responds, score = cells["probability"].to_numpy() > 0.5, cells["score"].to_numpy()
    for chosen, colour, label in (
        (~responds, MUTED, "like controls"),
        (responds, DOWN, "responding"),
    ):
        ax.plot(score[chosen].clip(-1.5, 3), height[chosen], ".", ms=3, color=colour, label=label)
    ax.axvline(0, color=CONTROL, linewidth=0.8)
    ax.axvline(1, color=INK, linewidth=0.8)
    shares = table[["share", "share_low", "share_high"]].to_numpy()
    right = ax.secondary_yaxis("right")
    labels = ["{:.0%} ({:.0%}–{:.0%})".format(*row) for row in shares]
    right.set_yticks(range(len(table)), labels, fontsize="small")
    right.set_ylabel("share that respond")
    ax.set_xlabel("score: 0 for controls, 1 for responders")
    legend(ax, markerscale=3)
    return ax
