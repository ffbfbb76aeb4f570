"""E[x|z] of every target: one GLM each, fitted on the reference cells and its own."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..._core.kernels.simd import aligned_empty, aligned_zeros
from ..._core.kernels.types import IntArray
from ..._core.models.families import (
    Family,
    Floats,
)
from ..._core.models.glm import fit_coefficients, fitted_means
from ..._core.models.nuisance import check_glm_size
from ..._core.null.saddlepoint import log_odds_of_draws
from ..screen import Screen, Status
from ..workers import Workers
from .panels import fill_few_cells, fill_panel, panel_width

_TARGETS_PER_TASK = 8
_CERTAIN = 0.999  # A cell this sure to be treated tells nothing.
_LEAST_OVERLAP = 0.02  # In cells: Σ |x − p| over the treated.


class ReferenceMeans(Protocol):
    """The fitted means of the targets in the reference cells."""

    def column(self, target: int) -> NDArray[np.float32]: ...

    def panel(self, targets: NDArray[np.intp]) -> NDArray[np.float32]:
        """A reference cells × `panel_width` array, whose first columns are those of `targets`."""


@dataclass(frozen=True)
class GlmMeans:
    """`coefficients` has a row for each target."""

    screen: Screen
    coefficients: NDArray[np.float64]
    family: Family

    def column(self, target: int) -> NDArray[np.float32]:
        return fitted_means(self.screen.reference_design, self.coefficients[target], self.family)

    def side_by_side(self, targets: NDArray[np.intp]) -> NDArray[np.float32]:
        """The coefficients of `targets`, as `fill_panel` takes them."""
        coefficients = aligned_zeros(self.coefficients.shape[1], panel_width(len(targets)))
        coefficients[:, : len(targets)] = self.coefficients[targets].T
        return coefficients

    def panel(self, targets: NDArray[np.intp], rows: slice | None = None) -> NDArray[np.float32]:
        design = self.screen.reference_design
        start, stop = (rows.start, rows.stop) if rows else (0, len(design))
        runs = design.runs[(start <= design.runs[:, 0]) & (design.runs[:, 0] < stop)]
        coefficients = self.side_by_side(targets)
        panel = aligned_empty(stop - start, coefficients.shape[1])
        fill_panel(design.columns, runs, coefficients, self.family.is_binary, start, panel)
        return panel

    def at(self, cells: IntArray, gene: IntArray, target: IntArray) -> NDArray[np.float32]:
        """For each pair, its target's means in the few ``cells[gene]``."""
        design, out = self.screen.design, np.empty((len(gene), cells.shape[1]), np.float32)
        z = np.ascontiguousarray(design.columns[:, cells].swapaxes(0, 1))
        fill_few_cells(
            z, design.strata[cells], self.coefficients, self.family.is_binary, gene, target, out
        )
        return out


def _column_sums(pattern: sparse.csc_array, values: NDArray[Any]) -> NDArray[np.float64]:
    """Sum `values`, one for each entry of `pattern`, by column."""
    sums, filled = np.zeros(pattern.shape[1]), np.diff(pattern.indptr) > 0
    sums[filled] = np.add.reduceat(np.asarray(values, float), pattern.indptr[:-1][filled])
    return sums


@dataclass(frozen=True)
class Propensities:
    """The fits of all targets.

    `treated` is the cells × targets matrix of x, without the cells that drop out of a test, and
    `at_treated` the fitted mean of each of its entries. A dose is in multiples of its target's
    `unit`, which makes it Poisson, or Gaussian with variance 1.
    """

    screen: Screen
    family: Family
    reference: ReferenceMeans
    treated: sparse.csc_array
    at_treated: NDArray[np.float32]
    status: NDArray[np.int8]
    n_treated: NDArray[np.int32]
    unit: Floats

    @classmethod
    def assess(
        cls,
        screen: Screen,
        family: Family,
        reference: ReferenceMeans,
        at_treated: NDArray[np.float32],
    ) -> Propensities:
        """Find which cells and targets can be tested, given the means at ``screen.treated``.

        NaN marks a cell whose stratum holds no untreated cell. Its reference mean must be 0.
        """
        x = screen.treated

        per_target = partial(_column_sums, x)
        kept = ~np.isnan(at_treated)
        binary = family.is_binary
        status = np.select(
            [
                np.diff(x.indptr) == 0,
                binary & (np.diff(x.indptr) == screen.n_cells),
                per_target(kept) == 0,
                per_target(np.where(kept, np.abs(x.data - at_treated), 0)) < _LEAST_OVERLAP,
            ],
            [
                Status.no_treated_cells,
                Status.no_untreated_cells,
                Status.confounded_with_batch,
                Status.confounded_with_covariates,
            ],
        ).astype(np.int8)
        informative = per_target(at_treated < _CERTAIN if binary else kept)
        n_treated = np.where(status == Status.ok, informative, np.diff(x.indptr)).astype(np.int32)
        unit = np.ones(len(status))
        if not kept.all():
            x = x.copy()
            x.data[~kept] = 0
            x.eliminate_zeros()
        return cls(screen, family, reference, x, at_treated[kept], status, n_treated, unit)

    @property
    def is_glm(self) -> bool:
        """Whether these are GLMs, fitted on the very cells under test."""
        return isinstance(self.reference, GlmMeans)

    @cached_property
    def sum_x(self) -> NDArray[np.float64]:
        """Each target's Σ x."""
        return _column_sums(self.treated, self.treated.data)

    @cached_property
    def log_odds(self) -> NDArray[np.float64]:
        """The chance of each target's own cells being drawn, over that of none, as a logarithm."""
        odds = log_odds_of_draws(self.treated.data, self.at_treated, self.family.is_binary)
        return _column_sums(self.treated, odds)

    @cached_property
    def unevenness(self) -> NDArray[np.float64]:
        """The squared coefficient of variation of each target's propensity among its cells."""
        first, second = (_column_sums(self.treated, self.at_treated**k) for k in (1, 2))
        return np.maximum(np.diff(self.treated.indptr) * second / (first**2 + 1e-300) - 1, 0.05)

    @cached_property
    def arm_weights(self) -> NDArray[np.float32]:
        """Σ c² / Σ c for each target: of c = 1 − p over its cells, and of c = p over the others.

        The others' sums are estimated from the target's own cells, weighted by the odds.
        """
        p = np.minimum(self.at_treated, 1)
        overlap = _column_sums(self.treated, 1 - p) + 1e-300
        share = np.clip(_column_sums(self.treated, p * (1 - p)) / overlap, 1e-9, 1 - 1e-6)
        return np.array([1 - share, share], np.float32)

    @cached_property
    def n_compared(self) -> NDArray[np.int32]:
        """The reference cells that are not each target's own. Doses are compared among them all."""
        own = np.diff(self.treated.indptr) * (
            self.family.is_binary and not self.screen.has_controls
        )
        return (self.screen.n_reference - own).astype(np.int32)

    def entries(self, target: int) -> slice:
        """A target's part of `at_treated` and of the arrays of `treated`."""
        return slice(self.treated.indptr[target], self.treated.indptr[target + 1])

    def rows_of(self, target: int) -> tuple[NDArray[np.intp], Floats, Floats]:
        """The cells of a target's test, with their x and its fitted mean."""
        rows, x, places = self.screen.rows_of(target, self.treated)
        mean = np.empty(len(rows))
        mean[: self.screen.n_reference] = self.reference.column(target)
        mean[places] = self.at_treated[self.entries(target)]
        return rows, x.astype(float), mean


def _fit_target(screen: Screen, family: Family, target: int) -> tuple[NDArray[np.floating], ...]:
    cells, x, _ = screen.x_of(target, screen.treated)
    at_own = screen.design.take(cells)
    design = screen.reference_design.join(at_own) if screen.has_controls else screen.design
    coefficients, _ = fit_coefficients(x, design, family)
    means = fitted_means(at_own, coefficients, family)
    # Where every cell of a stratum is treated, none of them takes part in the test.
    without_contrast = np.isposinf(coefficients)
    means[without_contrast[at_own.strata]] = np.nan
    coefficients[without_contrast] = -np.inf
    return coefficients, means


def _fit_targets(shared: tuple[Screen, Family], targets: range) -> list[tuple[NDArray, ...]]:
    return [_fit_target(*shared, target) for target in targets]


def fit_target_glms(screen: Screen, family: Family, workers: Workers) -> Propensities:
    """Logistic regression of each target on the design, or Poisson regression of a dose."""
    check_glm_size(int(screen.test_sizes.max()), len(screen.design.columns), "x_model")
    targets = range(len(screen.targets))
    tasks = [targets[i : i + _TARGETS_PER_TASK] for i in targets[::_TARGETS_PER_TASK]]
    parts = workers.map(_fit_targets, (screen, family), tasks, "Fitting targets")
    coefficients, means = zip(*(fit for part in parts for fit in part), strict=True)
    reference = GlmMeans(screen, np.array(coefficients), family)
    return Propensities.assess(screen, family, reference, np.concatenate(means))
