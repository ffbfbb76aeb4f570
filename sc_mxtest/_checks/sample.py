"""A sample of an analysed screen, small enough to test again with many designs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from .._analysis.restore import Restored
from .._analysis.run import analyse
from .._core.models.nuisance import is_given
from .._core.null.p_values import Z_95
from .._engine.clusters import Clusters
from .._engine.workers import open_workers
from .._methods.spacrt import Spacrt
from .._record.fdr import DISCOVERY_Q
from .._screen.counts import Counts
from .._screen.covariates import Covariates
from .._screen.library import binary, one_hot
from .._screen.load import load_screen
from .._screen.selection import Selection
from .columns import MOST_LEVELS, is_factor

_MOST_CELLS, _MOST_TARGETS, _MOST_GENES = 60_000, 100, 300
_VANISHED = 0.05  # The p-value above which a discovery is lost.
_FEWEST_LOST = 3  # One or two discoveries come and go with any change of design.
_LEAST_OVERLAP = 0.1  # With less, a target cannot be told from the term.
_BROAD = 0.1  # The share of genes at p ≤ 0.05 that is twice what chance gives.


@dataclass(frozen=True)
class Sample:
    """A `selection` with its counts in memory. Its cells are at `places` among the analysis'."""

    selection: Selection
    places: NDArray[np.intp]
    spacrt: Spacrt

    @cached_property
    def treated(self) -> sparse.csc_array:
        return self.selection.assignment.treated[:, self.selection.targets]

    def unexplained(self, terms: pd.DataFrame) -> NDArray[np.float64]:
        """A factor's levels, or the ranks of numbers, less their regression on the design."""
        if is_factor(terms["added"]):
            # Levels past the most share columns, which bounds the memory.
            columns = one_hot(terms["added"].cat.codes.to_numpy(int) % MOST_LEVELS).toarray()
        else:
            columns = terms.rank(pct=True).to_numpy()
        design = self.selection.covariates.matrix.design
        in_stratum, basis = (
            one_hot(design.strata).astype(float),
            design.columns.T / np.sqrt(len(design)),
        )
        means = in_stratum.T @ columns / np.maximum(in_stratum.sum(axis=0), 1)[:, None]
        centred = columns - means[design.strata]
        left = centred - basis @ (basis.T @ centred)
        return left[:, (left.var(axis=0) > 1e-6 * columns.var(axis=0)) & (np.ptp(columns, 0) > 0)]

    def _with(self, terms: pd.DataFrame) -> Covariates:
        return Covariates(pd.concat([self.selection.covariates.table, terms], axis=1))

    @cached_property
    def independent(self) -> Sample:
        """This sample without its random effect."""
        return replace(self, selection=replace(self.selection, clusters=None))

    def explains_clusters(self, terms: pd.DataFrame) -> bool:
        """Whether `terms` account for most of the variance of the random effect."""
        if self.selection.clusters is None:
            return False
        unmeasured = replace(self.selection.clusters, variance=None)

        def variance(covariates: Covariates) -> float:
            selection = replace(self.selection, clusters=unmeasured, covariates=covariates)
            with open_workers(self.spacrt.n_jobs, None, None) as workers:
                screen, _ = load_screen(selection.in_order(), self.spacrt, workers)
            return (screen.clusters and screen.clusters.variance) or 0.0

        return variance(self._with(terms)) < variance(self.selection.covariates) / 2

    def _test(self, **changes: Any) -> pd.DataFrame:
        """The results with `changes` to the selection, and each pair's `place` in `treated`."""
        record = analyse(replace(self.selection, **changes).in_order(), self.spacrt)
        table = record.table()
        return table.assign(place=record.targets.get_indexer(table["target"]))

    @cached_property
    def as_analysed(self) -> pd.DataFrame:
        return self._test()

    @cached_property
    def _discovered(self) -> pd.Series:
        return self.as_analysed["q_value"] <= DISCOVERY_Q

    def _by_target(self, vanished: pd.Series) -> NDArray[np.intp]:
        places = self.as_analysed["place"][self._discovered & vanished]
        return np.bincount(places, minlength=self.treated.shape[1])

    def lost_with(self, terms: pd.DataFrame, overlap: NDArray[np.float64]) -> NDArray[np.intp]:
        """How many of each target's discoveries vanish once `terms` join the design.

        Any term that is tied to a target costs power: it leaves the share `overlap` of the
        information. So a statistic must also fall by more than that explains (Hausman 1978).
        """
        before, after = self.as_analysed, self._test(covariates=self._with(terms))
        kept, old = overlap[before["place"]], before["statistic"]
        fall = old.abs() * np.sqrt(kept) - np.sign(old) * after["statistic"]
        weakened = (fall <= Z_95 * np.sqrt(1 - kept)) & (kept > _LEAST_OVERLAP)
        return self._by_target(~(after["p_value"] <= _VANISHED) & ~weakened)

    def lost_among(self, clusters: Clusters) -> NDArray[np.intp]:
        """How many of each target's discoveries vanish with `clusters` as the random effect."""
        return self._by_target(self._test(clusters=clusters)["p_value"] > _VANISHED)

    def share_of_discoveries(self, lost: NDArray[np.intp]) -> float:
        return float(lost.sum() / self._discovered.sum()) if lost.sum() >= _FEWEST_LOST else 0.0

    @cached_property
    def all_targets_differ(self) -> bool:
        """Whether three targets in four move a large part of the genes, and some are discovered."""
        tested = self.as_analysed.dropna(subset="p_value")
        moved = (tested["p_value"] <= 0.05).groupby(tested["place"]).mean()
        return bool(moved.quantile(0.25) > _BROAD and self._discovered.sum() >= _FEWEST_LOST)


def _some(items: NDArray, most: int, rng: np.random.Generator) -> NDArray:
    return (
        items if len(items) <= most else items[np.sort(rng.choice(len(items), most, replace=False))]
    )


def draw_sample(restored: Restored, needed: NDArray[np.bool_], rng: np.random.Generator) -> Sample:
    """Some of the targets, genes and cells, among them the cells that are `needed`."""
    whole, treated = restored.selection, restored.selection.assignment.treated
    targets = _some(whole.targets[np.diff(treated.indptr)[whole.targets] > 0], _MOST_TARGETS, rng)
    carries = np.diff(binary(treated[:, targets]).indptr) > 0
    others, chosen = whole.is_reference & ~carries, needed.copy()
    for cells, rest in (carries, others), (others, carries):
        room = max(_MOST_CELLS // 2, _MOST_CELLS - int(rest.sum()))
        chosen[_some(np.flatnonzero(cells), room, rng)] = True
    selection = whole.with_cells(chosen).with_grid(targets, _some(whole.genes, _MOST_GENES, rng))

    # The sample is tested by spaCRT, which is quick, and without means that were given.
    y_model = None if is_given(restored.arguments.y_model) else restored.arguments.y_model
    spacrt = restored.as_test(Spacrt, y_model=y_model, client=None, store=None, max_memory_gb=None)
    with open_workers(spacrt.n_jobs, None, restored.arguments.store) as workers:
        screen, _ = load_screen(selection, spacrt, workers)
        gene, cell = (found := sparse.coo_array(screen.read(np.arange(len(screen.genes))))).coords
    counts = sparse.csc_array(
        (found.data, (selection.rows[cell], selection.genes[gene])), whole.measured.shape
    )
    table = pd.DataFrame(screen.design.columns.T.astype(float)).add_prefix("z")
    table["batch"] = pd.Categorical(screen.design.strata)
    in_memory = Counts(counts, np.arange(counts.shape[1]), spacrt.n_jobs)
    selection = replace(selection, counts=in_memory, covariates=Covariates(table))
    return Sample(selection, pd.Index(whole.cells).get_indexer(selection.cells), spacrt)
