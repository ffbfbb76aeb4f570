"""What a target's cells would hold if they were like the cells that they are compared with.

A gene's share of a cell's UMIs is taken to be linear in the design. Weighted by the UMIs, least
squares then needs only sums of raw counts, so one reading serves any number of fits.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu

from ..._core.kernels.types import BoolArray, Float64Array
from ..._core.models.design import split_runs

type Matrix = sparse.csr_array | Float64Array

_LEAST_OWN_SHARE = 0.02  # With less left over by the design, a target has no comparison.
_NO_WEIGHT = 1e-30
_RIDGE = 0.005  # Targets with the same cells split their sum, where it would be undetermined.


@dataclass(frozen=True)
class Groups:
    """The targets and strata of the cells. The first `n_reference` cells are the reference.

    `treated` is cells × targets, of ones. It has only the `compared` cells, whose stratum has a
    reference cell.
    """

    treated: sparse.csr_array
    strata: NDArray[np.int32]
    n_reference: int
    compared: BoolArray

    @classmethod
    def of(cls, treated: sparse.csc_array, strata: NDArray[np.int32], n_reference: int) -> Groups:
        compared = np.bincount(strata[:n_reference], minlength=strata.max() + 1)[strata] > 0
        rows = sparse.csr_array(treated, dtype=float, copy=True)
        rows.data[:] = np.repeat(compared, np.diff(rows.indptr))
        rows.eliminate_zeros()
        return cls(rows, strata, n_reference, compared)

    @property
    def has_controls(self) -> bool:
        return self.n_reference < len(self.strata)

    @cached_property
    def by_target(self) -> sparse.csc_array:
        return self.treated.tocsc()

    @cached_property
    def n_strata(self) -> int:
        return int(self.strata.max()) + 1

    @cached_property
    def _runs(self) -> NDArray[np.int64]:
        return split_runs(self.strata[: self.n_reference], self.n_reference)

    def reference_sums(self, values: Float64Array) -> Float64Array:
        """Each stratum's sum over its reference cells."""
        starts, _, strata = self._runs.T
        sums = np.add.reduceat(values[: self.n_reference], starts)
        return np.bincount(strata, sums, self.n_strata).astype(float)

    def weighted(self, weights: Float64Array) -> WeightedGroups:
        n = len(weights)
        spread = sparse.csr_array((weights, self.strata, np.arange(n + 1)), (n, self.n_strata))
        return WeightedGroups(self, weights, (spread.T.tocsr() @ self.treated).T.tocsr())


@dataclass(frozen=True)
class WeightedGroups:
    """The cells' `weights`, and their sums as targets × strata."""

    groups: Groups
    weights: Float64Array
    by_stratum: sparse.csr_array


class Regression:
    """Weighted least squares on the strata and `columns` (d × cells), in the reference cells.

    A target's `leverage` is the variance of its expected sum over that of its observed sum.
    """

    def __init__(self, cells: WeightedGroups, columns: Float64Array) -> None:
        groups, weights = cells.groups, cells.weights
        self.groups, self.weights, self._by_stratum = groups, weights, cells.by_stratum
        cut = groups.n_reference
        self._sizes = np.maximum(groups.reference_sums(weights), _NO_WEIGHT)
        sums = [groups.reference_sums(weights * column) for column in columns]
        self._centres = np.reshape(sums, (len(columns), groups.n_strata)) / self._sizes
        self._columns = columns - self._centres.take(groups.strata, axis=1)
        weighted = self._columns * weights
        gram = weighted[:, :cut] @ self._columns[:, :cut].T
        # The ridge is in the units of a whitened column, so a constant one gets no slope.
        self._inverse = np.linalg.inv(gram + 1e-9 * self._sizes.sum() * np.eye(len(gram)))
        self._by_column = groups.treated.T @ weighted.T
        self.target_weights = np.maximum(cells.by_stratum.sum(axis=1), _NO_WEIGHT)
        explained = cells.by_stratum.power(2) @ (1 / self._sizes)
        explained += (self._by_column @ self._inverse * self._by_column).sum(axis=1)
        self.leverage = explained / self.target_weights

    @cached_property
    def _own_share(self) -> Float64Array:
        """The share of a change in a target's cells that the fit does not follow."""
        if self.groups.has_controls:
            return np.ones_like(self.leverage)
        return np.where(1 - self.leverage < _LEAST_OWN_SHARE, np.nan, 1 - self.leverage)

    @property
    def inflation(self) -> Float64Array:
        """The variance of observed less expected, over that of observed. NaN with no comparison."""
        return 1 + self.leverage if self.groups.has_controls else 1 / self._own_share

    def coefficients(
        self, by_stratum: Float64Array, by_column: Float64Array
    ) -> tuple[Float64Array, Float64Array]:
        """The strata's means and the slopes, from weighted sums over the reference cells."""
        slopes = self._inverse @ (by_column - self._centres @ by_stratum)
        return (by_stratum.T / self._sizes).T, slopes

    def fitted(
        self, means: Float64Array, slopes: Float64Array, cells: NDArray[np.intp] | slice
    ) -> Float64Array:
        return means[self.groups.strata[cells]] + self._columns[:, cells].T @ slopes

    def expected(
        self,
        means: Float64Array,
        slopes: Float64Array,
        observed: Float64Array,
        targets: NDArray[np.intp],
        active: BoolArray,
    ) -> Float64Array:
        """The genes' sums without the target's effect, for `targets`, which hold the `active`.

        Neither the target's own cells nor the effects of the `active` targets have a part in
        them: among all other cells, those would pass for the unperturbed state.
        """
        excess = observed - self._by_stratum[targets] @ means - self._by_column[targets] @ slopes
        if not (known := active[targets]).any():
            return observed - excess / self._own_share[targets, None]
        overlaps = self._overlaps(targets, targets[known])
        effects = _solve(overlaps[known], excess[known])
        own = (excess - overlaps @ effects) / self._own_share[targets, None]
        own[known] = effects * self.target_weights[targets[known], None]
        return observed - own

    def _overlaps(self, targets: NDArray[np.intp], others: NDArray[np.intp]) -> Matrix:
        """The weight of the cells that two targets share, less what the design predicts of it."""
        treated = self.groups.by_target
        weighted = treated[:, others].T.multiply(self.weights).tocsr()
        shared = (weighted @ self.groups.treated)[:, targets].T.tocsr()
        if self.groups.has_controls:
            return shared
        by_stratum = self._by_stratum[others].toarray() / self._sizes
        predicted = self._by_stratum[targets] @ by_stratum.T
        predicted += self._by_column[targets] @ self._inverse @ self._by_column[others].T
        return shared.toarray() - predicted

    def residuals(self, values: Float64Array) -> Float64Array:
        weighted, cut = self.weights * values, self.groups.n_reference
        means = self.groups.reference_sums(weighted) / self._sizes
        slopes = self._inverse @ (self._columns[:, :cut] @ weighted[:cut])
        return values - self.fitted(means, slopes, slice(None))

    def differences(self, residuals: Float64Array) -> Float64Array:
        """How far each target's cells lie above those that they are compared with."""
        sums = self.groups.treated.T @ (self.weights * residuals)
        return np.nan_to_num(sums / (self.target_weights * self._own_share))

    def errors(self, residuals: Float64Array) -> Float64Array:
        """The standard errors of `differences`."""
        weights = self.weights[: self.groups.n_reference]
        variance = np.sum((weights * residuals[: len(weights)]) ** 2) / weights.sum()
        return np.sqrt(variance * self.inflation / self.target_weights)

    def apportion(self, residuals: Float64Array, targets: NDArray[np.intp]) -> Float64Array:
        """The `differences` of `targets`, each given the others."""
        sums = self.groups.by_target[:, targets].T @ (self.weights * residuals)
        return _solve(self._overlaps(targets, targets), sums)


def _solve(overlaps: Matrix, sums: Float64Array) -> Float64Array:
    ridge = sparse.diags_array(_RIDGE * overlaps.diagonal().clip(0) + _NO_WEIGHT)
    if sparse.issparse(overlaps):
        return splu((overlaps + ridge).tocsc()).solve(sums)
    return np.linalg.solve(overlaps + ridge, sums)
