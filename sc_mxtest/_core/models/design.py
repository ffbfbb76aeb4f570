"""A design matrix in the form that the GLM kernels read.

The factor with the most levels is held as an index, the *stratum*, so that hundreds of batches
cost no more than one. The other columns are centred within strata and whitened, which keeps
single precision safe whatever their scale.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..kernels import inline
from ..kernels.types import BoolArray, Float32Array, Float64Array, IntArray

RUN_LENGTH = 1024  # Rows that a kernel takes at once; they stay in the first-level cache.
_UNUSUAL_SHARE = 0.005  # Enough to hold the long tail of real cells' depth.
_REDUNDANT = 1e-10  # A column is redundant if the others leave this share of its variance.
_CONSTANT = 1e-24  # Of its squared size: rounding leaves a constant column a variance near 1e-32.


def is_nested(inner: IntArray, outer: ArrayLike) -> bool:
    """Whether the cells of each code of `inner` share one value of `outer`."""
    outer, of_inner = np.asarray(outer), np.empty(inner.max() + 1, np.intp)
    of_inner[inner] = outer
    return bool((of_inner[inner] == outer).all())


@inline
def run_weight(runs: IntArray, run: int) -> np.float32:
    """How many rows each row of a run stands for. A sample's runs have it as a fourth column."""
    return np.float32(runs[run, 3] if runs.shape[1] > 3 else 1)


def split_runs(strata: IntArray, length: int, cut: int = 0) -> NDArray[np.int64]:
    """Rows (start, stop, stratum) that cover `strata`, each of one stratum and at most `length`.

    No run straddles the row `cut`.
    """
    opens = np.ones(len(strata), dtype=bool)
    opens[1:] = strata[1:] != strata[:-1]
    opens[::length] = opens[cut : cut + 1] = True
    edges = np.append(np.flatnonzero(opens), len(strata))
    return np.column_stack([edges[:-1], edges[1:], strata[edges[:-1]]]).astype(np.int64)


@dataclass(frozen=True)
class Design:
    """Whitened `columns` (d × n) and each row's stratum. Rows sorted by stratum fit fastest."""

    columns: Float32Array
    strata: NDArray[np.int32]
    n_strata: int
    known_runs: NDArray[np.int64] | None = None

    def __len__(self) -> int:
        return len(self.strata)

    @cached_property
    def runs(self) -> NDArray[np.int64]:
        given = self.known_runs
        return split_runs(self.strata, RUN_LENGTH) if given is None else given

    @cached_property
    def unusual(self) -> NDArray[np.bool_]:
        """The rows that lie farthest from their stratum's centre, and so weigh most on a slope."""
        distance = np.einsum("ji,ji->i", self.columns, self.columns)
        return distance > np.quantile(distance, 1 - _UNUSUAL_SHARE)

    @cached_property
    def n_coefficients(self) -> int:
        return len(self.columns) + len(np.unique(self.runs[:, 2]))

    @cached_property
    def size(self) -> tuple[int, int]:
        """Its rows, and its columns beside the intercept. A row alone in its stratum is neither."""
        sizes = np.bincount(self.strata)
        shared = sizes[sizes > 1]
        return int(shared.sum()) or len(self), len(self.columns) + max(len(shared) - 1, 0)

    @property
    def leverage(self) -> float:
        """A GLM's coefficients for each row."""
        return (self.size[1] + 1) / self.size[0]

    def take(self, rows: IntArray) -> Design:
        return Design(self.columns.take(rows, axis=1), self.strata[rows], self.n_strata)

    def join(self, other: Design) -> Design:
        """These rows, then those of `other`."""
        columns = np.concatenate([self.columns, other.columns], axis=1)
        runs = np.concatenate([self.runs, other.runs + len(self) * np.array([1, 1, 0])])
        return Design(columns, np.concatenate([self.strata, other.strata]), self.n_strata, runs)


def _centred(
    columns: Float64Array, centres: Float64Array, strata: NDArray[np.int32]
) -> Float64Array:
    return columns - (centres if centres.shape[1] == 1 else centres.take(strata, axis=1))


@dataclass(frozen=True)
class Whitening:
    """The map from covariates to a `Design`. `kept` marks the columns that are not redundant."""

    centres: Float64Array
    transform: Float64Array
    kept: BoolArray

    @classmethod
    def learn(cls, z: Float64Array, strata: NDArray[np.int32], n_strata: int) -> Self:
        columns = np.ascontiguousarray(z.T)
        if n_strata == 1:
            centres = columns.mean(axis=1, keepdims=True)
        else:
            sums = [np.bincount(strata, column, n_strata) for column in columns]
            sizes = np.maximum(np.bincount(strata, minlength=n_strata), 1)
            centres = np.reshape(sums, (len(columns), n_strata)) / sizes
        size = np.maximum(np.maximum(columns.max(axis=1), -columns.min(axis=1)), 1e-300)
        centred = _centred(columns, centres, strata)
        centred /= size[:, None]
        covariance = centred @ centred.T / len(z)
        factor = np.zeros_like(covariance)
        for j in range(len(covariance)):
            left = covariance[j:, j] - factor[j:, :j] @ factor[j, :j]
            if left[0] > max(_REDUNDANT * covariance[j, j], _CONSTANT):
                factor[j:, j] = left / np.sqrt(left[0])
        kept = np.diag(factor) > 0
        transform = np.zeros((kept.sum(), len(kept)))
        transform[:, kept] = np.linalg.inv(factor[kept][:, kept]) / size[kept]
        return cls(centres, transform, kept)

    def columns(self, z: Float64Array, strata: NDArray[np.int32]) -> Float64Array:
        return self.transform @ _centred(np.ascontiguousarray(z.T), self.centres, strata)

    def design(self, z: Float64Array, strata: NDArray[np.int32]) -> Design:
        return Design(self.columns(z, strata).astype(np.float32), strata, self.centres.shape[1])
