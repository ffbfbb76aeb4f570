"""The forest plot of a pair's guides."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import get
from .._errors import InputError
from .._record.follow_ups import PerGuide
from .._screen.genes import gene_symbols
from ._style import DOWN, INK, MUTED, UP, axes, legend, plain
from ._summary import Scale

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_GUIDES = 200


def guides(
    adata: AnnData, target: str, gene: str, key: str = "spacrt", *, ax: "Axes | None" = None
) -> "Axes":
    """Draw the effect of each of a target's guides on a gene, above the effect of all together.

    The lines are 95% intervals. A hit that only one guide shows may be an off-target.

    Parameters
    ----------
    adata
        A screen after :func:`~sc_mxtest.tl.per_guide`.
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
    >>> mx.tl.per_guide(adata)
    >>> target, gene = mx.get.results(adata, max_q=0.1).iloc[0][["target", "gene"]]
    >>> len(mx.pl.guides(adata, target, gene).get_yticklabels())
    3
    """
    whole = get.results(adata, key, target=target, gene=gene)
    if len(whole) != 1:
        raise InputError(f"{target!r}, {gene!r} must name one pair of {key!r}, not {len(whole)}.")
    target, gene = whole.iloc[0][["target", "gene"]]
    step = PerGuide.read(adata, key)
    known = gene in step.results.genes and (step.links["target"] == target).any()
    if not known or (each := get.per_guide(adata, key, target=target, gene=gene)).empty:
        raise InputError(
            f"The guides of {target!r} were not tested against {gene!r}. Run `tl.per_guide` with "
            "this pair among its `pairs`."
        )
    if len(each) > _MOST_GUIDES:
        raise InputError(f"The plot has room for {_MOST_GUIDES} guides, not {len(each):,}.")
    rows = pd.concat([each, whole.assign(guide="all guides")], ignore_index=True)
    ax = _forest(rows, Scale.of(rows), axes(ax, (5.5, 1.5 + 0.25 * len(rows))))
    title = f"{plain(target)} → {plain(gene_symbols(adata).get(gene, gene))}"
    ax.set_title(title, loc="left", pad=20, fontsize="medium")
    return ax


def _forest(rows: pd.DataFrame, scale: Scale, ax: "Axes") -> "Axes":
    """The last of `rows` is the whole target."""
    low, effect, high = (
        scale.clip(rows[column].to_numpy()) for column in (scale.low, scale.estimate, scale.high)
    )
    tested, is_guide = rows["status"].to_numpy() == "ok", np.arange(len(rows)) < len(rows) - 1
    places = np.arange(len(rows)) + 0.4 * ~is_guide
    ax.axvline(0, color=INK, linewidth=0.8)
    for chosen, colour, marker, label in (
        (is_guide & (high < 0), DOWN, "o", "down"),
        (is_guide & (low > 0), UP, "o", "up"),
        (is_guide & (low <= 0) & (high >= 0), MUTED, "o", "interval holds 0"),
        (~is_guide, INK, "D", "_all guides"),
    ):
        if (chosen := chosen & tested).any():
            ax.hlines(places[chosen], low[chosen], high[chosen], colour)
            ax.plot(effect[chosen], places[chosen], marker, color=colour, label=label)
    if tested[-1]:
        ax.axvline(effect[-1], color=INK, linewidth=0.6, linestyle=":")
    for place, status in zip(places[~tested], rows["status"][~tested], strict=True):
        ax.text(
            0.02, place, f"not tested: {status.replace('_', ' ')}", va="center", color=INK,
            fontsize="x-small", transform=ax.get_yaxis_transform(),
        )  # fmt: skip
    names = [f"{plain(row.guide)} ({row.n_treated:,} cells)" for row in rows.itertuples()]
    ax.set_yticks(places, names, fontsize="small")
    ax.set(xlabel=f"{scale.label}, with its 95% interval", ylim=(places[-1] + 0.7, -0.7))
    if tested[:-1].any():
        legend(ax)
    return ax
