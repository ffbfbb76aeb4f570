"""Plots of floodgate's bounds: ranked, and along the genome."""

import re
from decimal import ROUND_DOWN, Context
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from .._errors import InputError, check_choice, listing
from .._ranges import check_range
from .._record.bounds import NOT_SHOWN, Resolutions
from .._record.record import Record
from .._record.table import Names
from .._screen.coordinates import gene_intervals
from .._screen.genes import find_genes, gene_symbols
from .._screen.vocabulary import chromosome_name
from ._style import CONTROL, DOWN, INK, MUTED, UP, axes, legend, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Measure = Literal["relative_change", "lower_bound", "variance_share"]
_MEASURES = {
    "relative_change": "change in the gene, at least",
    "lower_bound": "mMSE gap in counts, at least",
    "variance_share": "share of the gene's variance, at least",
}
_NARROWEST = 1 / 170  # Of the plot's width: a guide is 20 bases among millions.
_MOST_NAMED = 6


def _stored_bounds(adata: AnnData, key: str) -> tuple[Record, Resolutions]:
    results = Record.read(adata, key)
    if results.resolutions is None:
        raise InputError(f"The analysis {key!r} has no bounds. Run `tl.floodgate`.")
    return results, results.resolutions


def _level(results: Record) -> str:
    params = results.params
    how = {
        "none": "each by itself",
        "selection": "adjusted for selection",
        "per_gene": "joint within a gene and resolution",
        "simultaneous": "simultaneous",
    }
    return f"{100 * params['confidence']:g}% bounds, {how[params['adjust']]}"


def _tick_format(measure: str) -> Any:
    from matplotlib.ticker import PercentFormatter, ScalarFormatter

    return ScalarFormatter() if measure == "lower_bound" else PercentFormatter(1)


def _rounded_down(bound: float, measure: str) -> str:
    """Two digits of a bound, which rounding up would overstate."""
    scale, unit = (1, "") if measure == "lower_bound" else (100, "%")
    return f"{Context(2, ROUND_DOWN).create_decimal(float(scale * bound)):f}{unit}"


def effect_bounds(
    adata: AnnData,
    key: str = "floodgate",
    *,
    gene: Names = None,
    target: Names = None,
    resolution: str | None = None,
    by: Measure = "relative_change",
    n_top: int = 20,
    ax: "Axes | None" = None,
) -> "Axes":
    """Rank pairs by the lower bound on their effect.

    Parameters
    ----------
    adata
        A screen after :func:`~sc_mxtest.tl.floodgate`.
    key
        The analysis.
    gene, target
        Rank only the pairs with these. A gene may be given by its id or its symbol.
    resolution
        Which of an analysis' resolutions to rank, such as ``"guide"`` or ``"100 kb"``. By default,
        the targets.
    by
        ``"relative_change"``, ``"lower_bound"`` or ``"variance_share"``. The last two also grow
        with the share of cells that carry the target.
    n_top
        The most pairs to draw. Pairs whose bound is 0 come last, marked "not shown".
    ax
        Where to draw. By default, in a new figure.

    Examples
    --------
    >>> import sc_mxtest as mx
    >>> adata = mx.datasets.simulate_screen(1_000, 20, 4)
    >>> mx.tl.floodgate(adata, "target", control="non-targeting")
    >>> len(mx.pl.effect_bounds(adata, n_top=5).get_yticklabels())
    5
    """
    check_choice("by", by, _MEASURES)
    check_range(Integral, 1, 500, n_top=n_top)
    (results, kinds), symbols = _stored_bounds(adata, key), gene_symbols(adata)
    genes = None if gene is None else symbols.index[find_genes(adata, gene)]
    resolutions = kinds.names
    if resolution is None:
        resolution = "target" if "target" in resolutions else resolutions[0]
    check_choice("resolution", resolution, resolutions)
    ranked, best = kinds.of_target == resolutions.index(resolution), []
    for chunk in results.raw_chunks(list({by, "relative_change"}), target, genes):
        sizes = np.where(ranked[results.pairs.at(chunk["row"])[0]], np.abs(chunk[by]), np.nan)
        best.append(pd.DataFrame(chunk).assign(size=sizes).nlargest(n_top, "size"))
    top = pd.concat(best).dropna().sort_values(["size", "row"], ascending=[False, True])[:n_top]
    if top.empty:
        raise InputError(f"The analysis {key!r} has no bounds to draw: no such pair was tested.")

    ax, places = axes(ax, (5.5, 1.3 + 0.21 * len(top))), np.arange(len(top))
    size, change = top["size"].to_numpy(), top["relative_change"].to_numpy()
    for chosen, colour, label in ((change < 0, DOWN, "down"), (change > 0, UP, "up")):
        if chosen.any():
            ax.barh(places[chosen], size[chosen], 0.7, color=colour, label=label)
    for place, value in enumerate(size):
        text = f" {_rounded_down(value, by) if value else NOT_SHOWN}"
        ax.text(value, place, text, va="center", color=INK, fontsize="x-small")
    targets, genes = results.pairs.at(top["row"].to_numpy())
    labels = [
        f"{plain(target)} → {plain(symbols.get(gene, gene))}"
        for target, gene in zip(results.targets[targets], results.genes[genes], strict=True)
    ]
    ax.set_yticks(places, labels, fontsize="small")
    ax.xaxis.set_major_formatter(_tick_format(by))
    ax.set(xlim=(0, 1.12 * size.max() or 1), ylim=(len(top) - 0.4, -0.6))
    ax.set_xlabel(f"{_MEASURES[by]}\n({_level(results)})")
    if size.any():
        legend(ax)
    return ax


def chicago(
    adata: AnnData,
    gene: str,
    key: str = "floodgate",
    *,
    zoom: str | float | None = None,
    color: Measure = "relative_change",
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a gene's bounds along the genome, with a row for each resolution.

    Each guide, target or window is a rectangle, coloured by its bound. A grey one was tested, and
    its bound is 0. The narrowest are widened so that they can be seen. The plot follows
    Sesia, Katsevich, Bates, Candès and Sabatti (2020).

    Parameters
    ----------
    adata
        A screen after :func:`~sc_mxtest.tl.floodgate`, whose guides have coordinates.
    gene
        Its name, id or symbol. It is marked, if ``.var`` has its coordinates.
    key
        The analysis.
    zoom
        A chromosome, a region such as ``"chr1:1,200,000-1,500,000"``, or a number of bases on
        either side of the gene. By default, all that was tested.
    color
        ``"relative_change"``, in per cent; ``"lower_bound"``, in counts; or ``"variance_share"``.
        Its scale does not change with `zoom`.
    ax
        Where to draw. By default, in a new figure.

    Examples
    --------
    >>> import sc_mxtest as mx
    >>> adata = mx.datasets.simulate_screen(2_000, 20, 8, moi="high")
    >>> mx.pp.assign_guides(adata, method="provided")
    >>> mx.tl.floodgate(adata, resolution=["guide", "target", 1_000_000])
    >>> [row.get_text() for row in mx.pl.chicago(adata, "GENE3").get_yticklabels()]
    ['guide', 'target', '1 Mb']
    """
    check_choice("color", color, _MEASURES)
    results, kinds = _stored_bounds(adata, key)
    [(name, symbol)] = gene_symbols(adata).iloc[find_genes(adata, [gene])].items()
    groups, body = _placed_bounds(results, kinds, name, color), _gene_body(adata, name)
    largest = groups["size"].max()
    views = _views(groups, body, zoom, symbol)
    tested, groups = listing(groups["chrom"].unique()), _on_axis(groups, views)
    if groups.empty:
        raise InputError(f"Nothing was tested for {symbol!r} in {zoom!r}. Look on {tested}.")

    resolutions = kinds.names
    ax = axes(ax, (8, 1.9 + 0.38 * len(resolutions)))
    left, right = views["start"].iloc[0], views["end"].iloc[-1] + views["shift"].iloc[-1]
    ax.set(xlim=(left, right), ylim=(len(resolutions) - 0.5, -1.5))
    ax.set_yticks(range(len(resolutions)), resolutions)
    _draw_groups(ax, groups, largest, color)
    if "target" in resolutions:
        _name_strongest(ax, groups[groups["row"] == resolutions.index("target")])
    for _, place in _on_axis(body, views).iterrows():
        ax.axvspan(
            place["start"], place["end"], color=CONTROL, alpha=0.2, zorder=0, label=plain(symbol)
        )
    _label_genome(ax, views)
    ax.set_title(
        f"Effects on {plain(symbol)} ({_level(results)})", loc="left", pad=20, size="medium"
    )
    if ax.get_legend_handles_labels()[0]:
        legend(ax)
    return ax


def _placed_bounds(results: Record, kinds: Resolutions, gene: str, measure: str) -> pd.DataFrame:
    """The gene's tested groups: `group`, `row`, `size`, `chrom`, `start` and `end`."""
    if kinds.places is None:
        raise InputError(
            "The targets had no coordinates. Add the columns 'chrom', 'start' and 'end' to the "
            "guide table, pass it to `read` as `targets`, and run `tl.floodgate` again."
        )
    table = results.table(gene=gene).query("status == 'ok'")
    target = table["target"].cat.codes.to_numpy()
    bounds = pd.DataFrame(
        {
            "group": np.asarray(results.targets, object)[target],
            "row": kinds.of_target[target],
            "size": table[measure].abs().to_numpy(),
        }
    )
    placed = bounds.astype({"group": str}).merge(kinds.places.astype({"group": str, "chrom": str}))
    if placed.empty:
        raise InputError(f"No target that has coordinates could be tested against {gene!r}.")
    return placed


def _gene_body(adata: AnnData, gene: str) -> pd.DataFrame:
    try:
        genes = gene_intervals(adata)
    except InputError:
        return pd.DataFrame({"chrom": "", "start": 0, "end": 0}, index=[])
    return genes.loc[genes.index == gene, ["chrom", "start", "end"]]


def _views(groups: pd.DataFrame, body: pd.DataFrame, zoom: Any, symbol: str) -> pd.DataFrame:
    """The stretch to show of each chromosome, and the `shift` that lays them end to end."""
    region = re.fullmatch(r"([^:]+)(?::(\d+)[-–](\d+))?", re.sub(r"[\s,]", "", str(zoom)))
    if isinstance(zoom, Real):
        check_range(Real, 0, np.inf, zoom=zoom)
        if body.empty:
            raise InputError(
                f"{symbol!r} has no coordinates in `.var` to zoom around. Give a region instead."
            )
        views = body.assign(start=body["start"] - zoom, end=body["end"] + zoom).set_index("chrom")
    elif region is None or (region[2] and int(region[2]) >= int(region[3])):
        raise InputError(f"`zoom` must read like 'chr1' or 'chr1:1000-2000', not {zoom!r}.")
    elif region[2]:
        ends = {"start": int(region[2]), "end": int(region[3])}
        views = pd.DataFrame(ends, index=[chromosome_name(region[1])])
    else:
        shown = pd.concat([groups, body[body["chrom"].isin(groups["chrom"])]])
        views = shown.groupby("chrom").agg(start=("start", "min"), end=("end", "max"))
        if zoom is not None:
            views = views.reindex([chromosome_name(region[1])], fill_value=0)
        views = views.loc[
            sorted(views.index, key=lambda name: (not name[3:].isdigit(), len(name), name))
        ]
        margin = 0.02 * (views["end"] - views["start"]).sum() / np.sqrt(len(views)) + 100
        views = views.assign(start=views["start"] - margin, end=views["end"] + margin)
    lengths = views["end"] - views["start"]
    return views.assign(shift=views["start"].iloc[0] + lengths.cumsum() - views["end"])


def _on_axis(intervals: pd.DataFrame, views: pd.DataFrame) -> pd.DataFrame:
    """The `intervals` in view, at their place on the axis and wide enough to be seen."""
    view = views.reindex(intervals["chrom"]).set_axis(intervals.index)
    start, end = (
        np.maximum(intervals["start"], view["start"]),
        np.minimum(intervals["end"], view["end"]),
    )
    pad = np.maximum(_NARROWEST * (views["end"] - views["start"]).sum() - (end - start), 0) / 2
    moved = intervals.assign(start=start + view["shift"] - pad, end=end + view["shift"] + pad)
    return moved[start <= end]


def _draw_groups(ax: "Axes", groups: pd.DataFrame, largest: float, measure: str) -> None:
    from matplotlib.collections import PolyCollection
    from matplotlib.colors import Normalize

    def rectangles(some: pd.DataFrame, **style: Any) -> PolyCollection:
        x = some[["start", "start", "end", "end"]].to_numpy(float)
        y = some[["row"]].to_numpy(float) + np.array([-0.42, 0.42, 0.42, -0.42])
        drawn = PolyCollection(list(np.dstack([x, y])), **style)
        ax.add_collection(drawn, autolim=False)
        return drawn

    idle, shown = groups[groups["size"] == 0], groups[groups["size"] > 0].sort_values("size")
    if len(idle):
        edges = "white" if len(idle) < 300 else "none"
        rectangles(
            idle, facecolor=MUTED, edgecolor=edges, linewidth=0.3, alpha=0.6, label=NOT_SHOWN
        )
    scale = Normalize(0, largest or 1)
    drawn = rectangles(shown, array=shown["size"], cmap="plasma_r", norm=scale, linewidth=0)
    if largest:
        label = _MEASURES[measure].replace(", at", ",\nat")
        ax.figure.colorbar(drawn, ax=ax, label=label, pad=0.02, format=_tick_format(measure))


def _name_strongest(ax: "Axes", targets: pd.DataFrame) -> None:
    """Name the targets with the largest bounds, above the rows, where the names do not collide."""
    left, right = ax.get_xlim()
    taken: list[tuple[float, float, float]] = []
    for _, target in targets[targets["size"] > 0].nlargest(_MOST_NAMED, "size").iterrows():
        text, middle = plain(target["group"]), (target["start"] + target["end"]) / 2
        half = 0.0065 * len(text) * (right - left)
        at = min(max(middle, left + half), right - half)
        free = [
            height
            for height in (-0.72, -1.2)
            if all(y != height or abs(at - x) > half + other for x, y, other in taken)
        ]
        if free:
            taken.append((at, free[0], half))
            ax.text(at, free[0], text, ha="center", va="center", fontsize="x-small", color=INK)
            ax.plot([middle] * 2, [free[0] + 0.17, -0.42], color=INK, linewidth=0.4)


def _label_genome(ax: "Axes", views: pd.DataFrame) -> None:
    if len(views) == 1:
        ax.xaxis.set_major_formatter(lambda bases, _: f"{bases / 1e6:.9g}")
        ax.set_xlabel(f"position on {plain(views.index[0])} (Mb)")
        return
    middles = (views["start"] + views["end"]) / 2 + views["shift"]
    ax.set_xticks(middles, [plain(name[3:]) for name in views.index], fontsize="small")
    for edge in (views["end"] + views["shift"])[:-1]:
        ax.axvline(edge, color=MUTED, linewidth=0.5, zorder=0)
    ax.set_xlabel("chromosome")
