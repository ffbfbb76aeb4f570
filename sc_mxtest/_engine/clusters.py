"""A random effect for cells that come in clusters: of one guide, one well or one clone.

A gene's residual is taken to be a cluster's own shift plus each cell's noise, with r the ratio
of their variances. A sum Σ c a then has (1 + r m) / (1 + r) times the variance that independent
cells would give it, where m = Σ_clusters (Σ c)² / Σ c² (Moulton 1986).

r comes from the spread between clusters that have the same target, and is shrunk towards what
the other genes show (Smyth 2004).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._core.kernels import kernel
from .._core.kernels.types import Float32Array, Float64Array, IntArray
from .._core.models.design import Design, is_nested
from .._core.models.families import Floats
from .._core.null.inflation import Inflation

CONTROLS, UNUSED, MIXED, CLONES = 0, -1, -2, -3
_CLEAR_EFFECT = 3.5  # Past this z a target's guides differ in efficiency, which is no noise.
_EVIDENCE = 3  # Standard errors, over all probed genes, before cells count as clustered.
_LARGEST_EXCESS = 8  # Of one cluster's z² in one gene, so that an off-target is no evidence.
_LEAST_UNEVENNESS = 0.3  # Genes' variances differ by at least this share, which few cannot show.
_MOST_SHRINKAGE = 0.7  # Standard errors by which a gene's r may be drawn down to the others'.
_CLUSTER_FREEDOM = 20  # Shifts of clusters have heavier tails than a normal, as a t of this has.


@dataclass(frozen=True)
class Clusters:
    """Each cell's cluster, or −1 for a cell alone. `name` says what a cluster is.

    Attributes
    ----------
    group
        For each cluster, a number shared by those with the same target. `CLONES` and `MIXED`
        samples each have their own mix of targets. `UNUSED` ones give no estimate of the variance.
    variance, unevenness
        The mean over genes of the variance of a cluster's shift in log expression, and its
        standard deviation over genes. None until `learn` has measured them.
    typical_ratio, is_relative
        The median r of the probed genes, and whether a shift is a share of the mean.
    """

    name: str
    of_cell: NDArray[np.int32]
    group: NDArray[np.int32]
    are_guides: bool = False
    variance: float | None = None
    unevenness: float = 0.0
    typical_ratio: float = 0.0
    is_relative: bool = True

    def take(self, rows: NDArray[np.intp]) -> Self:
        return replace(self, of_cell=self.of_cell[rows])

    def sizes(self, rows: NDArray[np.intp], weights: Floats) -> tuple[float, float]:
        """The m of a sum with these `weights`, and the number of clusters that it rests on."""
        totals = np.bincount(self.of_cell[rows] + 1, weights)[1:] ** 2
        alone = weights[self.of_cell[rows] < 0]
        size = (totals.sum() + alone @ alone) / (weights @ weights + 1e-300)
        n_clusters = totals.sum() ** 2 / (totals @ totals + 1e-300)
        return max(float(size), 1.0), max(float(n_clusters), 1.0)


class GeneSpread(NamedTuple):
    """Per gene: r, the variance of that estimate, and the excess kurtosis of the clusters."""

    ratio: Floats
    ratio_variance: Floats
    kurtosis: Floats

    def inflation(self, gene: NDArray[np.intp], size: Floats, n_clusters: Floats) -> Inflation:
        """That of sums of the rows `gene`, from what `Clusters.sizes` gives for each."""
        ratio = self.ratio[gene]
        factor = (1 + ratio * size) / (1 + ratio)
        share = (1 - 1 / factor) ** 2
        uncertain = self.ratio_variance[gene] * ((size - 1) / (factor * (1 + ratio) ** 2)) ** 2 / 2
        kurtosis = share * self.kurtosis[gene] / n_clusters  # A t of ν degrees has 6 / (ν − 4).
        heavy = np.maximum(uncertain + kurtosis / (6 + 4 * kurtosis), share / _CLUSTER_FREEDOM)
        return Inflation(factor, np.maximum(1 / (heavy + 1e-9), 1))


class _Deviations(NamedTuple):
    """Genes × clusters: the squared deviation of the sum over √n, the variance within, whether
    the cluster counts, and its target's z². Both variances are in units of the gene's `noise`."""

    between: Floats
    within: Floats
    kept: NDArray[np.bool_]
    effects: Floats
    noise: Floats


@kernel
def _add_by_cluster(values: Float32Array, of_cell: IntArray, out: Float64Array) -> None:
    """Add Σ a and Σ a² to ``out[gene, cluster + 1]``."""
    for gene in range(len(values)):
        for cell in range(len(of_cell)):
            value, cluster = values[gene, cell], np.uint32(of_cell[cell] + 1)
            out[gene, cluster, 0] += value
            out[gene, cluster, 1] += value * value


@dataclass(frozen=True)
class Replicates:
    """The `clusters` of a screen that can be compared with others of their target."""

    clusters: Clusters
    design: Design

    @cached_property
    def _all_sizes(self) -> NDArray[np.intp]:
        return np.bincount(self.clusters.of_cell + 1, minlength=len(self.clusters.group) + 1)[1:]

    @cached_property
    def _used(self) -> NDArray[np.intp]:
        group = self.clusters.group
        used = np.flatnonzero((self._all_sizes > 1) & (group != UNUSED))
        _, inverse, counts = np.unique(group[used], return_inverse=True, return_counts=True)
        return used[(counts[inverse] > 1) | (group[used] <= CONTROLS)]

    @cached_property
    def sizes(self) -> Floats:
        return self._all_sizes[self._used].astype(float)

    @cached_property
    def group(self) -> NDArray[np.int32]:
        return self.clusters.group[self._used]

    @cached_property
    def _fitted(self) -> tuple[sparse.csr_array, Floats]:
        """Orthonormal columns over the clusters: their groups, then any strata that hold them."""
        grouped, root = np.flatnonzero(self.group >= 0), np.sqrt(self.sizes)
        codes = np.unique(self.group[grouped], return_inverse=True)[1]
        entries = root[grouped] / np.sqrt(np.bincount(codes, self.sizes[grouped]))[codes]
        groups = sparse.csr_array(
            (entries, (grouped, codes)), (len(root), codes.max(initial=0) + 1)
        )
        of_cell, strata = self.clusters.of_cell + 1, self.design.strata
        if self.design.n_strata == 1 or not is_nested(of_cell, strata * (of_cell > 0)):
            return groups, np.zeros((len(root), 0))
        stratum = np.zeros(len(self.clusters.group) + 1, np.intp)
        stratum[of_cell] = strata
        columns = root[:, None] * (stratum[1:][self._used, None] == np.unique(strata))
        columns *= (self.group >= 0)[:, None]
        vectors, values, _ = np.linalg.svd(columns - groups @ (groups.T @ columns), False)
        return groups, vectors[:, values > 1e-6]

    @cached_property
    def freedom(self) -> Floats:
        """Each cluster's share of the degrees of freedom."""
        groups, strata = self._fitted
        return np.maximum(1 - groups.power(2).sum(axis=1) - np.sum(strata**2, axis=1), 0)

    def totals(self, residuals: Float32Array) -> Floats:
        """Σ a and Σ a², as [gene, cluster, which]."""
        totals = np.zeros((len(residuals), len(self.clusters.group) + 1, 2))
        _add_by_cluster(residuals, self.clusters.of_cell, totals)
        return totals[:, self._used + 1]

    def _deviations(self, totals: Floats, scale: Floats, variance: float) -> _Deviations:
        """`variance` × `scale` / the noise is the guess at r by which clear effects are told."""
        sums, squares = totals.transpose(2, 0, 1)
        (groups, strata), n = self._fitted, self.sizes
        within, scores = (squares - sums**2 / n) / (n - 1), sums / np.sqrt(n)
        means = (scores @ groups) @ groups.T
        scores -= means
        scores -= scores @ strata @ strata.T
        noise = np.maximum(within.mean(axis=1), 1e-30)

        # The mean of each cluster's group and its variance, beside those of the controls.
        means, pooled = means / np.sqrt(n), groups.power(2)
        shares = pooled.sum(axis=1)
        ratio = variance * _per_noise(scale, noise)
        spread = shares / n + ratio[:, None] * ((pooled.T @ shares) @ (pooled != 0).T)
        for control in np.flatnonzero(self.group == CONTROLS)[:1]:
            means, spread = means - means[:, [control]], spread + spread[:, [control]]
        effects = means**2 / (noise[:, None] * spread + 1e-300) * (self.group > CONTROLS)
        kept = (effects < _CLEAR_EFFECT**2) & (self.freedom > 1e-6)
        noise = np.where(kept.any(axis=1), np.maximum(_mean(within, kept), 1e-30), noise)[:, None]
        between = scores**2 / (noise * np.maximum(self.freedom, 1e-6))
        return _Deviations(between, within / noise, kept, effects, noise[:, 0])

    def _moments(self, found: _Deviations, ratio: Floats) -> tuple[Floats, Floats, Floats]:
        """Per gene: the estimate of r, the typical size n, and the degrees of freedom."""
        weights = found.kept * self.freedom
        size = np.maximum(_mean(self.sizes, weights), 1)
        expected = 1 + ratio[:, None] * self.sizes
        freedom = (
            weights.sum(axis=1)
            * _mean(expected, weights) ** 2
            / (_mean(expected**2, weights) + 1e-300)
        )
        return _mean(found.between - found.within, weights) / size, size, freedom

    def spread(self, residuals: Float32Array, expected: Float32Array) -> GeneSpread:
        """What the clusters show of each gene, from its `residuals` and their `expected` part."""
        scale = np.where(self.clusters.is_relative, expected.mean(axis=1, dtype=float) ** 2, np.nan)
        variance = self.clusters.variance or 0.0
        if not len(self.sizes):  # The other genes' variance is all that there is.
            unit = _per_noise(scale, residuals.var(axis=1, dtype=float) + 1e-30)
            return GeneSpread(variance * unit, (self.clusters.unevenness * unit) ** 2, 0 * unit)
        found = self._deviations(self.totals(residuals), scale, variance)
        unit = _per_noise(scale, found.noise)
        estimate, size, freedom = self._moments(found, prior := variance * unit)
        prior_freedom = (
            2 * (1 / size + prior) ** 2 / ((self.clusters.unevenness * unit) ** 2 + 1e-30)
        )
        ratio = np.maximum(prior + (estimate - prior) * freedom / (freedom + prior_freedom), 0)
        # A gene may differ from the probed ones by far, as when a clone's other targets change it.
        error = np.sqrt(2 / (freedom + 1e-9)) * (1 / size + np.maximum(estimate, 0))
        ratio = np.maximum(ratio, estimate - _MOST_SHRINKAGE * error)
        squares = found.between / (1 + ratio[:, None] * self.sizes)
        kurtosis = _mean(squares**2, found.kept) / (_mean(squares, found.kept) ** 2 + 1e-300) - 3
        uncertainty = 2 * (1 / size + ratio) ** 2 / (freedom + prior_freedom)
        return GeneSpread(ratio, uncertainty, np.maximum(kurtosis, 0))

    def learn(self, totals: Floats, scale: Floats, redundancy: float) -> Clusters | None:
        """The clusters with their variance over some probed genes, or None if these show none.

        `redundancy` is the genes' mean squared correlation. The guides of targets that act are
        left out, since they differ in efficiency.
        """
        are_guides, quiet = (
            self.clusters.are_guides,
            (self.group == CONTROLS) & (self.freedom > 1e-6),
        )
        quiet, variance = quiet | (not (are_guides and quiet.any())), 0.0
        for _ in range(3):
            found = self._deviations(totals, scale, variance)
            found, used = found._replace(kept=found.kept & quiet), quiet
            unit = _per_noise(scale, found.noise)
            ratio, size, freedom = self._moments(found, variance * unit)
            if not (measured := freedom > 0).any():
                return None
            estimates = (ratio / unit)[measured]
            estimates = np.minimum(estimates, np.quantile(estimates, 0.97, method="higher"))
            # A gene that bursts gives so noisy an estimate that it could cancel all the others.
            noise = (2 * (1 / (size * unit) + variance) ** 2 / (freedom + 1e-9))[measured]
            trust = np.minimum(np.median(noise) / noise, 1)
            variance = max(float(np.average(estimates, weights=trust)), 0.0)
            activity = np.minimum(self._deviations(totals, scale, variance).effects, 25)
            if are_guides:
                quiet = activity.mean(axis=0) < 1 + _EVIDENCE * np.sqrt(2 * redundancy)

        excess = np.clip(found.between - found.within, -_LARGEST_EXCESS, _LARGEST_EXCESS)
        excess, weights = _mean(excess.T, found.kept.T), used * self.freedom
        weights *= np.minimum(self.sizes - 1, np.median(self.sizes))
        weights /= weights.sum()
        squares = weights**2 / np.maximum(self.freedom, 1e-6)
        shown = squares @ (excess - weights @ excess) ** 2
        error = np.sqrt(max(2 * redundancy * squares.sum(), shown))
        if weights @ excess <= _EVIDENCE * error or not variance:
            return None
        beyond_chance = np.average((estimates - variance) ** 2 - noise, weights=trust)
        least = (variance * (_LEAST_UNEVENNESS if len(estimates) > 10 else 3)) ** 2
        unevenness = float(np.sqrt(max(beyond_chance, least)))
        group = self.clusters.group.copy()
        group[self._used[~used]] = UNUSED
        learnt = replace(self.clusters, group=group, variance=variance, unevenness=unevenness)
        return replace(learnt, typical_ratio=float(np.median(variance * unit[measured])))


def _per_noise(scale: Floats, noise: Floats) -> Floats:
    """What turns a variance of log expression into an r. A score's variance is an r already."""
    return np.nan_to_num(scale / noise, nan=1.0)


def _mean(values: Floats, weights: NDArray) -> Floats:
    return np.sum(values * weights, axis=1) / (np.sum(weights, axis=1) + 1e-300)
