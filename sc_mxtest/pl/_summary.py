"""One pass over an analysis' results, into summaries whose size is fixed."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from .._errors import InputError
from .._methods.effects import FOLD_CHANGE_COLUMNS
from .._methods.slopes import SLOPE_COLUMNS
from .._ranges import check_range
from .._record.record import Record
from .._record.table import Names
from ._style import FOLD_CHANGE, LARGEST_CHANGE

_MOST_KEPT = 2_000
# Strength is −log10 p. Its levels are 0.2% apart, and reach beyond 100,000.
_LEVELS_PER_E, _N_LEVELS = 500, 6_000
_QUANTILES = 400


def _level(strength: NDArray) -> NDArray[np.intp]:
    return np.minimum(np.log1p(strength) * _LEVELS_PER_E, _N_LEVELS - 1).astype(np.intp)


@dataclass(frozen=True)
class Scale:
    """The columns that hold an analysis' effects, and the `largest` that a plot tells apart."""

    estimate: str
    low: str
    high: str
    label: str
    largest: float

    @staticmethod
    def of(columns: Iterable[str]) -> Scale:
        """Fold changes, or for scores and doses, slopes in units of their own."""
        for scale in FOLD_CHANGES, SLOPES:
            if scale.estimate in columns:
                return scale
        raise InputError("The analysis has no effects to draw. Read it with `get.results`.")

    def clip(self, effects: NDArray) -> NDArray:
        return np.clip(effects, -self.largest, self.largest)


FOLD_CHANGES = Scale(*FOLD_CHANGE_COLUMNS[:3], FOLD_CHANGE, LARGEST_CHANGE)
SLOPES = Scale(*SLOPE_COLUMNS[:3], "effect", np.inf)


def require_fold_changes(columns: Iterable[str]) -> None:
    """Refuse an analysis of scores or doses, whose effects are in units of their own."""
    if "log2_fold_change" not in set(columns):
        raise InputError(
            "This shows fold changes, and the analysis has none. Read its results with "
            "`get.results`, and draw them with `pl.volcano` or `pl.heatmap`."
        )


def change_on_grid(change: NDArray) -> NDArray:
    """Place log2 fold changes from 0 to 1, finely near no change, where most pairs lie."""
    # fmax also puts NaN on the grid; such a point is not drawn.
    return 0.5 + np.arcsinh(2 * np.fmax(change, -99)) / 7


class Thinned:
    """Points of two kinds, of which each cell of a grid keeps one of each kind."""

    def __init__(self, side: int = 300) -> None:
        self._side = side
        self._points = np.full((2, 2 * side * side), np.nan, np.float32)

    def add(self, x: NDArray, y: NDArray, across: NDArray, up: NDArray, marked: NDArray) -> None:
        """Add the points `x`, `y`, which lie at `across`, `up` on a grid from 0 to 1."""
        column, row = (
            (np.clip(at, 0, 1) * (self._side - 1)).astype(np.intp) for at in (across, up)
        )
        cell = (marked * self._side + row) * self._side + column
        self._points[0, cell], self._points[1, cell] = x, y

    def points(self, marked: bool) -> NDArray:
        """The x and the y of the points kept."""
        points = self._points.reshape(2, 2, -1)[:, int(marked)]
        return points[:, ~np.isnan(points).any(axis=0)]


class Strengths:
    """A histogram of −log10 p, fine enough to stand for the sorted values."""

    def __init__(self) -> None:
        self._counts = np.zeros(_N_LEVELS, np.int64)

    def __len__(self) -> int:
        return int(self._counts.sum())

    def add(self, log10_p: NDArray) -> None:
        """Count the values that are not NaN."""
        self._counts += np.bincount(_level(-log10_p[~np.isnan(log10_p)]), minlength=_N_LEVELS)

    def quantiles(self) -> tuple[NDArray, NDArray]:
        """Ranks from 1, the smallest p, to the last, and −log10 p at those ranks."""
        n = len(self)
        spread = np.append(np.geomspace(1, n, _QUANTILES), np.linspace(1, n, _QUANTILES // 8))
        ranks = np.unique(spread.round().astype(np.int64))
        level = _N_LEVELS - 1 - np.searchsorted(np.cumsum(self._counts[::-1]), ranks)
        return ranks, np.expm1((level + 0.5) / _LEVELS_PER_E)


@dataclass(frozen=True)
class Summary:
    """What the volcano and the heatmap need to know of all pairs.

    `strongest` has the target, gene, log10_p and effect of the strongest discoveries,
    or of the strongest pairs if there is no discovery.
    """

    max_q: float
    n_down: int
    n_up: int
    strongest: pd.DataFrame
    volcano: Thinned
    scale: Scale


def strengths(adata: AnnData, key: str) -> Strengths:
    """The p-values of the analysis `key`."""
    found = Strengths()
    for chunk in _tested(adata, key).raw_chunks(["log10_p"]):
        found.add(chunk["log10_p"])
    return found


def summarise(
    adata: AnnData, key: str, max_q: float, target: Names = None, gene: Names = None
) -> Summary:
    """Summarise the effects of the analysis `key`, or those of some of its targets or genes."""
    check_range(Real, 0, 1, max_q=max_q)
    results = _tested(adata, key)
    scale, unit = Scale.of(results.column_names), 1.0
    if scale is SLOPES:  # They fill the grid as fold changes do.
        chunks = results.raw_chunks([scale.estimate], target, gene)
        sizes = (np.fmax.reduce(np.abs(chunk[scale.estimate]), initial=1e-30) for chunk in chunks)
        unit = max(sizes, default=1.0) / LARGEST_CHANGE
    assert results.fdr
    threshold = results.fdr.threshold(max_q)
    n_down, n_up, volcano, best, weakest = 0, 0, Thinned(), None, np.inf
    for chunk in results.raw_chunks(["log10_p", scale.estimate, "statistic"], target, gene):
        if np.isnan(chunk["log10_p"]).any():
            chunk = {name: values[~np.isnan(chunk["log10_p"])] for name, values in chunk.items()}
        log10_p, change = chunk["log10_p"], chunk[scale.estimate]
        found = log10_p <= threshold
        lowered = int(np.sum(chunk["statistic"][found] < 0))
        n_down, n_up = n_down + lowered, n_up + int(found.sum()) - lowered
        across = change_on_grid(change / unit)
        volcano.add(change, -log10_p, across, np.log1p(-log10_p) / 8, found)

        contenders = np.flatnonzero(log10_p < weakest)
        table = pd.DataFrame({name: values[contenders] for name, values in chunk.items()})
        best = pd.concat([best, table]).nsmallest(_MOST_KEPT, "log10_p")
        weakest = best["log10_p"].max() if len(best) == _MOST_KEPT else np.inf
    if best is None or best.empty:
        raise InputError("None of these pairs has a p-value. Their column `status` says why.")
    if n_down + n_up:
        best = best[best["log10_p"] <= threshold]
    targets, genes = results.pairs.at(best["row"].to_numpy())
    best = best.assign(target=results.targets[targets], gene=results.genes[genes])
    return Summary(max_q, n_down, n_up, best.reset_index(drop=True), volcano, scale)


def _tested(adata: AnnData, key: str) -> Record:
    results = Record.read(adata, key)
    if results.fdr is None:
        raise InputError(f"{key!r} has no p-values. Draw bounds with `pl.effect_bounds`.")
    if not results.n_tested:
        raise InputError("No pair has a p-value. The `status` column of the results says why.")
    return results
