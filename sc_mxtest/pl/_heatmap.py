"""The heatmap of fold changes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from .. import get
from .._errors import InputError
from .._record.record import Record
from .._screen.genes import gene_symbols
from ._style import FOLD_CHANGE, INK, MUTED, axes, cluster, diverging, legend, plain
from ._summary import FOLD_CHANGES, Scale, Summary, summarise

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_N_TARGETS, _N_GENES = 25, 40
_MOST_NAMES = 200
_TREE_SHARE = 0.12  # Of the heatmap's width or height.


def heatmap(
    adata: AnnData,
    key: str = "spacrt",
    *,
    target: str | Sequence[str] | None = None,
    gene: str | Sequence[str] | None = None,
    max_q: float = 0.1,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the fold changes of targets × genes, with a dendrogram of each.

    A dot marks a discovery, and grey a pair that was not tested. The dendrograms join rows, and
    columns, by the average Euclidean distance between the colours shown. Scores and doses have
    units of their own, so their colour is the test's statistic.

    Parameters
    ----------
    adata
        A screen with results.
    key
        The analysis.
    target, gene
        The rows and the columns, 200 of each at most. By default, the 25 targets and 40 genes
        with the strongest discoveries.
    max_q
        The largest q-value of a discovery.
    ax
        Where to draw. By default, in a new figure.

    Examples
    --------
    >>> import sc_mxtest as mx
    >>> adata = mx.datasets.simulate_screen(500, 20, 4)
    >>> mx.tl.spacrt(adata, "target", control="non-targeting")
    >>> mx.pl.heatmap(adata, gene=adata.var_names[:6]).images[0].get_array().shape
    (4, 6)
    """
    Scale.of(Record.read(adata, key).column_names)
    if target is None and gene is None:
        return draw_heatmap(adata, key, summarise(adata, key, max_q), ax)
    for names in (target, gene):
        if not (names is None or isinstance(names, str) or len(names) <= _MOST_NAMES):
            raise InputError(f"A heatmap has room for {_MOST_NAMES} names, not {len(names):,}.")
    rows = get.results(adata, key, target=target, gene=gene).sort_values("log10_p")
    if target is None:
        rows = rows[rows["target"].isin(rows["target"].unique()[:_N_TARGETS])]
    if gene is None:
        rows = rows[rows["gene"].isin(rows["gene"].unique()[:_N_GENES])]
    return _draw(rows, gene_symbols(adata), max_q, ax)


def draw_heatmap(adata: AnnData, key: str, pairs: Summary, ax: "Axes | None") -> "Axes":
    """Draw `heatmap` for the strongest pairs of a summary."""
    strongest = pairs.strongest
    targets = list(strongest["target"].unique()[:_N_TARGETS])
    strongest = strongest[strongest["target"].isin(targets)]
    # Each target's best gene comes before any second best, so that every row shows a hit.
    turn = strongest.groupby("target", observed=True).cumcount().clip(upper=1)
    genes = list(strongest["gene"].iloc[np.argsort(turn, kind="stable")].unique()[:_N_GENES])
    rows = get.results(adata, key, target=targets, gene=genes)
    return _draw(rows, gene_symbols(adata), pairs.max_q, ax)


def _draw(rows: pd.DataFrame, symbols: pd.Series, max_q: float, ax: "Axes | None") -> "Axes":
    from matplotlib.patches import Patch

    if not rows["log10_p"].notna().any():
        raise InputError("None of these pairs has a p-value, so there is nothing to draw.")
    table = rows.astype({"target": object, "gene": object}).set_index(["target", "gene"])
    column, label, least, most = "statistic", "test statistic (z)", 2.0, 10
    if Scale.of(table) is FOLD_CHANGES:
        column, label, least, most = FOLD_CHANGES.estimate, FOLD_CHANGE, 0.5, 3
    change, q_value = table[column].unstack(), table["q_value"].unstack()
    limit = np.clip(np.nanquantile(change.abs().clip(upper=most), 0.98), least, most)
    change = change.clip(-limit, limit)
    known = change.fillna(0).to_numpy()
    (row_order, row_tree), (column_order, column_tree) = cluster(known), cluster(known.T)
    change, q_value = (each.iloc[row_order, column_order] for each in (change, q_value))

    ax = axes(ax, (max(0.22 * change.shape[1] + 2.6, 4), max(0.22 * len(change) + 1.6, 3)))
    image = ax.imshow(
        change, cmap=diverging(), vmin=-limit, vmax=limit, aspect="auto",
        interpolation="nearest",
    )  # fmt: skip
    down, across = np.nonzero(q_value.to_numpy() <= max_q)
    ax.plot(across, down, ".", color=INK, markersize=3, label=f"q ≤ {max_q:g}")
    _draw_trees(ax, row_tree, column_tree, *change.shape)
    genes = [plain(symbols.get(name, name)) for name in change.columns]
    ax.set_xticks(range(len(genes)), genes, rotation=90, fontsize="small")
    ax.set_yticks(range(len(change)), [plain(name) for name in change.index], fontsize="small")
    are_genes = change.columns.isin(symbols.index).all()
    ax.set(xlabel="gene" if are_genes else "response", ylabel="target")
    ax.figure.colorbar(image, ax=ax, label=label, extend="both", pad=0.02, shrink=0.7)
    untested = [Patch(color=MUTED, label="not tested")] * bool(change.isna().any(axis=None))
    legend(ax, handles=[*ax.lines[-1:], *untested], markerscale=1.5)
    return ax


def _draw_trees(ax: "Axes", of_rows: NDArray, of_columns: NDArray, height: int, width: int) -> None:
    """To the right of the image and above it, in its own Axes, which any layout then allows for."""
    from matplotlib.collections import LineCollection

    right, above = _TREE_SHARE * width * bool(len(of_rows)), _TREE_SHARE * height
    above *= bool(len(of_columns))
    lines = [
        *(of_rows[..., ::-1] * [right, 1] + [width - 0.5, 0]),
        *(of_columns * [1, -above] + [0, -0.5]),
    ]
    ax.add_collection(LineCollection(lines, color=INK, linewidth=0.7, clip_on=False))
    ax.set(xlim=(-0.5, width - 0.5 + right), ylim=(height - 0.5, -0.5 - 1.1 * above))
    ax.spines[:].set_visible(False)
