"""Plots of one fold change against another: of two groups, and of a double and its product."""

from collections.abc import Callable
from math import inf
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from .._docs import documented_by
from .._errors import InputError
from .._ranges import check_range
from .._record.record import Record
from .._record.table import Names
from .._screen.genes import gene_symbols
from ..get._interactions import is_synergy, read_differences
from ._style import DOWN, FOLD_CHANGE, INK, LARGEST_CHANGE, MUTED, UP, axes, legend, plain
from ._summary import Thinned, change_on_grid

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LARGEST_ERROR = 0.5  # Noisier pairs would spread far from the diagonal, and mean nothing by it.


def contrast(
    adata: AnnData,
    key: str = "contrast",
    *,
    target: Names = None,
    max_q: float = 0.1,
    n_labels: int = 5,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw each pair's fold change in one group against that in the other.

    Equal effects lie on the diagonal. A pair that is no discovery is drawn if the standard error
    of its difference is under 0.5.

    Parameters
    ----------
    adata
        A screen with the results of the `tl` function of the same name.
    key
        That step's `key_added`.
    target
        Draw only these.
    max_q
        The largest q-value of a discovery.
    n_labels
        How many of the strongest discoveries to name, where the names have room.
    ax
        Where to draw. By default, in a new figure.

    Examples
    --------
    >>> import sc_mxtest as mx
    >>> adata = mx.datasets.simulate_screen(2000, 50, 5)
    >>> adata.obs["condition"] = ["resting", "stimulated"] * 1000
    >>> mx.tl.spacrt(adata, "target", control="non-targeting")
    >>> mx.tl.contrast(adata, "condition", "stimulated", "resting")
    >>> mx.pl.contrast(adata).get_xlabel()
    'log2 fold change in resting'
    """
    record = read_differences(adata, key, "contrast")
    group, reference = map(plain, record.params["levels"])
    sides, kinds = ("lfc_reference", "lfc_group"), ("lower", "higher")
    ax = _draw(adata, record, sides, np.greater, kinds, target, max_q, n_labels, ax)
    ax.set(xlabel=f"{FOLD_CHANGE} in {reference}", ylabel=f"{FOLD_CHANGE} in {group}")
    return ax


@documented_by(contrast)
def interactions(
    adata: AnnData,
    key: str = "interactions",
    *,
    target: Names = None,
    max_q: float = 0.1,
    n_labels: int = 5,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw each gene's fold change in a double against the product of those in its singles.

    Targets that act independently lie on the diagonal. A pair that is no discovery is drawn if
    the standard error of its departure is under 0.5.

    Examples
    --------
    >>> import sc_mxtest as mx
    >>> adata = mx.datasets.simulate_screen(3000, 50, 5, moi="high", guides_per_cell=6)
    >>> mx.pp.assign_guides(adata, moi="high")
    >>> mx.tl.spacrt(adata)
    >>> mx.tl.interactions(adata)
    >>> mx.pl.interactions(adata).get_ylabel()
    'log2 fold change in the double'
    """
    record = read_differences(adata, key, "interactions")
    sides, kinds = ("lfc_product", "lfc_double"), ("suppression", "synergy")
    ax = _draw(adata, record, sides, is_synergy, kinds, target, max_q, n_labels, ax)
    double = plain(target) if isinstance(target, str) else "the double"
    ax.set(xlabel=f"{FOLD_CHANGE} from the singles", ylabel=f"{FOLD_CHANGE} in {double}")
    return ax


def _draw(
    adata: AnnData,
    record: Record,
    sides: tuple[str, str],
    is_second_kind: Callable[[NDArray, NDArray], NDArray],
    kinds: tuple[str, str],
    target: Names,
    max_q: float,
    n_labels: int,
    ax: "Axes | None",
) -> "Axes":
    from ._labels import Labels

    check_range(Real, 0, 1, max_q=max_q)
    check_range(Integral, 0, inf, n_labels=n_labels)
    points, counts, n_tested, strongest = Thinned(), np.zeros(2, int), 0, None
    for chunk in record.chunks(target):
        n_tested += int(chunk["q_value"].count())
        chunk = chunk[(chunk["q_value"] <= max_q) | (chunk["lfc_se"] < _LARGEST_ERROR)]
        x, y = (chunk[side].to_numpy() for side in sides)
        found = (chunk["q_value"] <= max_q).to_numpy()
        points.add(x, y, change_on_grid(x), change_on_grid(y), found)
        counts += np.bincount(is_second_kind(y, x)[found], minlength=2)
        strongest = pd.concat([strongest, chunk[found]]).nsmallest(n_labels, "log10_p")
    if strongest is None or not n_tested:
        raise InputError("No pair has a p-value. The `status` column of the results says why.")

    ax, others, found = axes(ax, (4.6, 4.6)), points.points(False), points.points(True)
    is_second = is_second_kind(found[1], found[0])
    style: dict[str, Any] = {"markersize": 4, "rasterized": True}
    for shown, colour, label in (
        (others, MUTED, f"q > {max_q:g}, SE < {_LARGEST_ERROR:g}"),
        (found[:, ~is_second], DOWN, f"{counts[0]:,} {kinds[0]}"),
        (found[:, is_second], UP, f"{counts[1]:,} {kinds[1]}"),
    ):
        ax.plot(*shown.clip(-LARGEST_CHANGE, LARGEST_CHANGE), ".", c=colour, label=label, **style)
    limits = [*ax.get_xlim(), *ax.get_ylim(), -0.5, 0.5]
    ax.set(xlim=(min(limits), max(limits)), ylim=(min(limits), max(limits)), aspect="equal")
    ax.axline((0, 0), slope=1, color=INK, linewidth=0.8)
    for line in ax.axhline, ax.axvline:
        line(0, color=MUTED, linewidth=0.5, zorder=0)
    legend(ax, markerscale=2)
    symbols = gene_symbols(adata)
    names = [plain(symbols.get(gene, gene)) for gene in strongest["gene"]]
    if not isinstance(target, str):
        names = [f"{plain(t)} → {n}" for t, n in zip(strongest["target"], names, strict=True)]
    named = strongest[list(sides)].to_numpy().clip(-LARGEST_CHANGE, LARGEST_CHANGE)
    Labels(ax, names, named, np.hstack([others, found]).T)
    return ax
