"""A block of genes with its pairs: all that a test is given."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core.kernels import lean_kernel
from .._core.kernels.recycling import recycled
from .._core.kernels.types import Float32Array, Float64Array
from .._core.models.families import Floats
from .._core.null.inflation import Inflation
from .fits.genes import GeneFits
from .fits.propensity import Propensities
from .screen import Screen
from .sums.reference import ReferenceSums, Term
from .sums.treated import TreatedCells

f32 = np.float32
Columns = dict[str, NDArray[Any]]
# An observed count is residual plus expected, so under this share of the expected one it is 0.
COUNT_ROUNDING = 3e-5


@dataclass
class Cache:
    """What a test keeps from block to block, while the memory budget has `room` for it."""

    room: int
    values: dict[Hashable, Any] = field(default_factory=dict)

    def keep(self, key: Hashable, value: Any, n_bytes: int) -> None:
        if n_bytes <= self.room:
            self.room -= n_bytes
            self.values[key] = value


@dataclass(frozen=True)
class Targets:
    """What every block shares: the screen, the targets' fits, and the means to sum over them."""

    screen: Screen
    fits: Propensities
    reference: ReferenceSums
    treated: TreatedCells
    cache: Cache
    cluster_sizes: NDArray[np.float64] | None = None
    """With clusters, what `Clusters.sizes` gives for each target, as 2 × targets."""


@dataclass(frozen=True)
class Sums:
    """For each pair, of a feature f and a power k.

    Attributes
    ----------
    treated
        Σ (x − p)ᵏ f over the target's cells.
    own
        Σ pᵏ f over the target's cells.
    untreated
        Σ pᵏ f over the pair's other cells. Σ (x − p)ᵏ f is ``treated + (-1)**k * untreated``.
    """

    treated: NDArray[np.float64]
    own: NDArray[np.float64]
    untreated: NDArray[np.float64]


@lean_kernel
def _weigh(
    counts: Float32Array,
    means: Float32Array,
    dispersions: Float64Array,
    n_reference: int,
    out: tuple[Float32Array, Float32Array, Float64Array],
) -> None:
    """Fill the arrays of `Residuals`, for w = 1 / (1 + φ μ)."""
    for gene in range(len(counts)):
        phi = f32(dispersions[gene])
        for start, stop in (n_reference, counts.shape[1]), (np.intp(0), n_reference):
            y, mean = counts[gene, start:stop], means[gene, start:]
            residual, expected = out[0][gene, start:], out[1][gene, start:]
            total = poisson = squares = f32(0)
            for i in range(len(y)):
                weight = f32(1) / (f32(1) + phi * mean[i])
                a, e = weight * (y[i] - mean[i]), weight * mean[i]
                residual[i], expected[i] = a, e
                total += e
                poisson += weight * e
                squares += a * a
            out[2][gene, 0], out[2][gene, 1], out[2][gene, 2] = total, poisson, squares


@dataclass(frozen=True)
class Residuals:
    """Genes × cells a = w (y − μ) and e = w μ, with the reference cells' Σ e, Σ w e and Σ a²."""

    values: NDArray[np.float32]
    expected: NDArray[np.float32]
    reference_totals: NDArray[np.float64]


@dataclass(frozen=True)
class Block:
    """`counts` is genes × cells, for the analysis' `genes`.

    Pair i is row ``gene[i]`` with ``target[i]``. Pairs are sorted by gene, and all can be tested.
    """

    targets: Targets
    genes: NDArray[np.intp]
    counts: NDArray[np.float32]
    fits: GeneFits
    residual_kind: str
    gene: NDArray[np.intp]
    target: NDArray[np.intp]

    @cached_property
    def residuals(self) -> Residuals:
        shape = self.counts.shape
        out = recycled(*shape), recycled(*shape), np.zeros((shape[0], 3))
        dispersions = self.fits.dispersion * (self.residual_kind == "score")
        _weigh(self.counts, self.fits.mean, dispersions, self.targets.screen.n_reference, out)
        return Residuals(*out)

    @cached_property
    def residual_sums(self) -> list[Sums]:
        """The first-power sums of the residuals, and of their expected part."""
        return self.sums([(self.residuals.values, 1), (self.residuals.expected, 1)])

    @cached_property
    def inflation(self) -> Inflation | None:
        """What the clusters do to the variance of each pair's Σ (x − p) a, if there are any."""
        replicates, sizes = self.targets.screen.replicates, self.targets.cluster_sizes
        if replicates is None or sizes is None:
            return None
        spread = replicates.spread(self.residuals.values, self.residuals.expected)
        return spread.inflation(self.gene, *sizes[:, self.target])

    @property
    def keeps_total(self) -> bool:
        """Whether a redraw of x treats as many cells as the screen did."""
        return self.targets.fits.family.is_binary and self.residual_kind == "score"

    @cached_property
    def leverage(self) -> Floats:
        """Each pair's coefficients a cell, where both models are GLMs: see `shrinkage`."""
        return self.fits.leverage[self.gene] * self.targets.fits.is_glm

    def sums(self, terms: Sequence[Term]) -> list[Sums]:
        """The `Sums` of each (feature, power), where a feature is a genes × cells float32 array."""
        in_reference = self.targets.reference.sums(terms, self.gene, self.target)
        places = self.gene * self.targets.treated.n_targets + self.target
        results = []
        for term, reference in zip(terms, in_reference, strict=True):
            by_target = self.targets.treated.sums(*term).reshape(2, -1)
            treated, own = by_target.take(places, axis=1).astype(float)
            untreated = reference if self.targets.screen.has_controls else reference - own
            results.append(Sums(treated, own, untreated))
        return results
