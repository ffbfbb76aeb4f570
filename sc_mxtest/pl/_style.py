"""The look that the plots share."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Colormap

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
DOWN, UP, CONTROL, MUTED = "#0072b2", "#d55e00", "#009e73", "#b4b9be"
INK = "#30353a"
FOLD_CHANGE = "log2 fold change"
LARGEST_CHANGE = 8
_LONGEST_NAME = 28


def axes(ax: "Axes | None", size: tuple[float, float] = (5, 3.8)) -> "Axes":
    """`ax`, or else a new figure's, without the top and right frame."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plain(name: object) -> str:
    """A name that fits a label, and that matplotlib will not read as mathematics."""
    text = str(name)
    if len(text) > _LONGEST_NAME:
        text = f"{text[: _LONGEST_NAME - 9]}…{text[-8:]}"
    return text.replace("$", r"\$")


def legend(ax: "Axes", **options: Any) -> None:
    """A legend in a row above the plot, where it hides nothing."""
    ax.legend(
        loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, fontsize="small",
        borderaxespad=0, handletextpad=0.3, columnspacing=1, handlelength=1.2, **options,
    )  # fmt: skip


def log_scale(ax: "Axes", axis: str, linear_to: float) -> None:
    """Make an axis linear up to `linear_to` and logarithmic beyond, with round, plain ticks."""
    from matplotlib.ticker import FixedLocator, MaxNLocator, NullLocator, StrMethodFormatter

    target = getattr(ax, f"{axis}axis")
    largest = target.get_data_interval()[1]
    if largest <= 2 * linear_to:
        target.set_major_locator(MaxNLocator("auto", integer=True))
        return
    set_scale = getattr(ax, f"set_{axis}scale")
    set_scale("symlog", linthresh=linear_to, linscale=1 if linear_to >= 10 else 0.3)
    steps = [1, 3] if largest / linear_to < 1_000 else [1]
    decades = np.outer(10.0 ** np.arange(12), steps).ravel()
    linear = [0, linear_to / 2] if linear_to >= 10 else [0]
    target.set_major_locator(FixedLocator([*linear, *decades[decades >= linear_to]]))
    target.set_minor_locator(NullLocator())
    target.set_major_formatter(StrMethodFormatter("{x:,.0f}"))


def diverging() -> "Colormap":
    """From down to up through white, with grey for what is missing."""
    from matplotlib.colors import LinearSegmentedColormap

    return LinearSegmentedColormap.from_list("change", [DOWN, "white", UP]).with_extremes(bad=MUTED)


def alike_together(rows: NDArray) -> NDArray:
    """An order of `rows` in which neighbours are alike."""
    return cluster(rows)[0]


def cluster(rows: NDArray) -> tuple[NDArray, NDArray]:
    """The order of `rows`, and their tree: each join's four corners, as place and height to 1."""
    from scipy.cluster.hierarchy import dendrogram, linkage
    from scipy.spatial.distance import pdist

    if len(rows) < 2:
        return np.arange(len(rows)), np.zeros((0, 4, 2))
    tree = dendrogram(linkage(pdist(rows), "average", optimal_ordering=True), no_plot=True)
    places, heights = (np.array(tree["icoord"]) - 5) / 10, np.array(tree["dcoord"])
    return np.array(tree["leaves"]), np.dstack([places, heights / (heights.max() or 1)])
