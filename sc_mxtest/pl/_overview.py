"""Plots of all the pairs of an analysis. None grows with their number."""

from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._ranges import check_range
from .._record.follow_ups import Calibration
from .._record.record import Record
from .._record.table import Names
from .._screen.genes import gene_symbols
from ..get._results import own_names
from ._style import CONTROL, DOWN, INK, MUTED, UP, axes, legend, log_scale, plain
from ._summary import Strengths, Summary, strengths, summarise

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STRENGTH = "−log10 p"
_LINEAR_STRENGTH = 10


def qq(adata: AnnData, key: str = "spacrt", *, ax: "Axes | None" = None) -> "Axes":
    """Draw the p-values against those that chance would give, with the controls' overlaid.

    The controls appear after :func:`~sc_mxtest.tl.calibration_check`, and should follow the
    diagonal. The band holds 95% of uniform, independent p-values at each rank, for as many pairs
    as the controls have, or else the analysis.

    Parameters
    ----------
    adata
        A screen with results.
    key
        The analysis.
    ax
        Where to draw. By default, in a new figure.

    Examples
    --------
    >>> import sc_mxtest as mx
    >>> adata = mx.datasets.simulate_screen(500, 20, 4)
    >>> mx.tl.spacrt(adata, "target", control="non-targeting")
    >>> mx.pl.qq(adata).get_ylabel()
    'observed −log10 p'
    """
    from scipy.special import betaincinv

    pairs, controls = strengths(adata, key), Strengths()
    if check := Calibration.find(adata, key):
        controls.add(check.pairs["log10_p"].to_numpy())
    ax = axes(ax)
    reference = controls or pairs
    n, ranks = len(reference), reference.quantiles()[0]
    low, high = (-np.log10(betaincinv(ranks, n + 1 - ranks, level)) for level in (0.975, 0.025))
    ax.fill_between(-np.log10(ranks / (n + 1)), low, high, color=MUTED, alpha=0.45, linewidth=0)
    for values, colour, label in ((pairs, DOWN, "pairs"), (controls, CONTROL, "control pairs")):
        if values:
            ranks, strength = values.quantiles()
            expected = -np.log10(ranks / (len(values) + 1))
            label = f"{len(values):,} {label}"
            ax.plot(expected, strength, ".", markersize=4, color=colour, label=label)
    diagonal = [0, ax.dataLim.x1]
    ax.plot(diagonal, diagonal, color=INK, linewidth=0.8)
    log_scale(ax, "y", _LINEAR_STRENGTH)
    ax.set(xlabel=f"expected {_STRENGTH}", ylabel=f"observed {_STRENGTH}", ylim=(0, None))
    legend(ax, markerscale=2)
    return ax


def volcano(
    adata: AnnData,
    key: str = "spacrt",
    *,
    target: Names = None,
    gene: Names = None,
    max_q: float = 0.1,
    n_labels: int | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw each pair's evidence against its effect, for all pairs or for one target or gene.

    Of points that would cover each other, one is drawn. Triangles at the sides stand for changes
    beyond 256-fold, such as complete knockdowns.

    Parameters
    ----------
    adata
        A screen with results.
    key
        The analysis.
    target, gene
        Draw only the pairs with these. The q-values stay those among all pairs.
    max_q
        The largest q-value of a discovery.
    n_labels
        How many of the strongest discoveries to name, where the names have room. By default 5, or
        12 with `target` or `gene`.
    ax
        Where to draw. By default, in a new figure.

    Examples
    --------
    >>> import sc_mxtest as mx
    >>> adata = mx.datasets.simulate_screen(500, 20, 4)
    >>> mx.tl.spacrt(adata, "target", control="non-targeting")
    >>> mx.pl.volcano(adata).get_xlabel()
    'log2 fold change'
    """
    if n_labels is None:
        n_labels = 5 if target is None and gene is None else 12
    check_range(Integral, 0, np.inf, n_labels=n_labels)
    gene = own_names(adata, Record.read(adata, key), gene)
    pairs, symbols = summarise(adata, key, max_q, target, gene), gene_symbols(adata)
    shown = _named(pairs.strongest[:1], symbols)
    shared = [
        side
        for side, chosen in (("target", target), ("gene", gene))
        if chosen is not None and pairs.strongest[side].nunique() == 1
    ]
    ax = draw_volcano(pairs, symbols, n_labels, ax, shared[0] if shared else None)
    if shared:
        title = f"Effects {'of' if shared[0] == 'target' else 'on'} {shown[shared[0]].iloc[0]}"
        ax.set_title(title, loc="left", pad=20, fontsize="medium")
    return ax


def _named(pairs: pd.DataFrame, symbols: pd.Series) -> pd.DataFrame:
    genes = [plain(symbols.get(gene, gene)) for gene in pairs["gene"]]
    return pairs.assign(target=list(map(plain, pairs["target"])), gene=genes)


def draw_volcano(
    pairs: Summary, symbols: pd.Series, n_labels: int, ax: "Axes | None", shared: str | None = None
) -> "Axes":
    """Draw `volcano` from a summary. The names leave out a `shared` "target" or "gene"."""
    from ._labels import Labels

    ax, scale = axes(ax), pairs.scale
    others, found = pairs.volcano.points(marked=False), pairs.volcano.points(marked=True)
    for (change, strength), colour, label in (
        (others, MUTED, f"q > {pairs.max_q:g}"),
        (found[:, found[0] < 0], DOWN, f"{pairs.n_down:,} down"),
        (found[:, found[0] >= 0], UP, f"{pairs.n_up:,} up"),
    ):
        shown = scale.clip(change)
        style: dict[str, Any] = {"color": colour, "markersize": 4, "rasterized": True}
        ax.plot(shown[shown == change], strength[shown == change], ".", label=label, **style)
        ax.plot(shown[shown > change], strength[shown > change], "<", **style)
        ax.plot(shown[shown < change], strength[shown < change], ">", **style)
    log_scale(ax, "y", _LINEAR_STRENGTH)
    ax.margins(0.08, 0.14)
    ax.set(xlabel=scale.label, ylabel=_STRENGTH, ylim=(0, None))
    legend(ax, markerscale=2)
    hits = _named(pairs.strongest[: min(n_labels, pairs.n_down + pairs.n_up)], symbols)
    sides = [side for side in ("target", "gene") if side != shared]
    names = [" → ".join(row) for row in hits[sides].to_numpy()]
    named = np.column_stack([scale.clip(hits[scale.estimate].to_numpy()), -hits["log10_p"]])
    Labels(ax, names, named, np.vstack([line.get_xydata() for line in ax.lines]))
    return ax
