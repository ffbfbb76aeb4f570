"""What the genes' ratios of observed to expected counts say about each target's totals."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..._core.kernels.types import BoolArray, Float32Array, Float64Array
from .commonest import LEAST_SPREAD, commonest
from .pseudobulk import Pseudobulk
from .shares import Regression

LEAST_GENES = 10
_LARGEST_ERROR = 0.35  # Of a usable gene's log ratio. Beyond it the ratio is far from normal.
_LEAST_UNCHANGED = 0.4  # A smaller cluster of genes may as well be one that changed.
_LARGEST_SQUARE = 9.0  # So that a few changed genes make no misfit.
_CURVATURE = 0.1  # Far from the compared cells' depth, a line errs by about this times the gap².
_LEAST_FANO = 0.5  # A gene that hardly varies would otherwise outweigh all the others.


@dataclass(frozen=True)
class Noise:
    """How the genes vary between cells, around their `mean` shares of the UMIs.

    `fano` is a count's variance over its mean. `covariance` is that of the log ratios in a sum
    over cells, times the cells' UMIs.
    """

    mean: Float64Array
    fano: Float64Array
    covariance: Float32Array

    @classmethod
    def of(cls, bulk: Pseudobulk, fit: Regression, n_coefficients: int) -> Noise:
        umis, n_reference = fit.weights[bulk.cells], fit.groups.n_reference
        shares = fit.fitted(*fit.coefficients(bulk.by_stratum, bulk.by_column), bulk.cells)
        residuals = (bulk.sample - umis[:, None] * shares).astype(np.float32)
        # The fit shrinks the reference cells' residuals, and adds its own error to the others'.
        widening = 1 + n_coefficients / n_reference * (1 - 2 * np.mean(bulk.cells < n_reference))
        covariance = residuals.T @ residuals / (widening * umis.sum())
        mean = bulk.by_stratum.sum(axis=0) / fit.weights[:n_reference].sum()
        fano = np.maximum(np.diag(covariance) / mean, _LEAST_FANO)
        return cls(mean, fano, (covariance / np.outer(mean, mean)).astype(np.float32))


@dataclass(frozen=True)
class Ratios:
    """For each target: the `centre` of its unchanged genes' log ratios, with its `error` and
    their `spread`; how many genes were `usable`; the `misfit`, their mean squared score around the
    centre; and the change of log genes that would flatten the ratios.

    The error is infinite where nothing can be said."""

    centre: Float64Array
    error: Float64Array
    spread: Float64Array
    usable: Float64Array
    misfit: Float64Array
    genes_change: Float64Array

    @classmethod
    def of(
        cls,
        bulk: Pseudobulk,
        fit: Regression,
        noise: Noise,
        targets: NDArray[np.intp],
        broad: BoolArray,
        gaps: Float64Array,
    ) -> Ratios:
        """Measure `targets`, which hold the `broad` ones.

        The first column of `fit` is log genes. `gaps` is how far each target's log UMIs lie above
        the compared cells': without confounding, the centre would be as far below 0.
        """
        means, slopes = fit.coefficients(bulk.by_stratum, bulk.by_column)
        sums, inflation = bulk.by_target[targets], fit.inflation[targets]
        expected = fit.expected(means, slopes, sums, targets, broad).astype(np.float32)
        observed = np.maximum(sums, 0.5, dtype=np.float32)
        # The variance of `expected`, over that of `observed`.
        uncertainty = (inflation[:, None] - 1).astype(np.float32)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            # Weights from `expected` alone would favour the genes in which it is high by chance.
            level = (expected + uncertainty * observed) / (1 + uncertainty)
            variances = np.where(expected > 0, noise.fano.astype(np.float32) / level, np.nan)
            # The logarithm of a noisy sum is too low by half its variance.
            ratios = np.log(observed / expected) + variances * (1 - uncertainty) / 2
            variances *= 1 + uncertainty
        usable = (variances > 0) & (variances < _LARGEST_ERROR**2)
        n_usable = usable.sum(axis=1)
        usable[n_usable < LEAST_GENES] = False
        unchanged = commonest(
            ratios.astype(np.float32, copy=False), variances, usable, -gaps[targets]
        )
        weights = unchanged.weights

        # Genes rise and fall together, as between cell types, so their errors do not average out.
        shared = np.vecdot(weights @ noise.covariance, weights) * inflation
        shared = shared / fit.target_weights[targets] + (_CURVATURE * gaps[targets] ** 2) ** 2
        error = np.sqrt(shared.clip(0) + unchanged.spread**2 * np.vecdot(weights, weights))

        with np.errstate(divide="ignore", invalid="ignore"):
            squares = (ratios - unchanged.centre[:, None]) ** 2 / (variances + LEAST_SPREAD**2)
        misfit = np.minimum(squares, _LARGEST_SQUARE).sum(axis=1, where=usable) / n_usable.clip(1)

        response = (slopes[0] / noise.mean).astype(np.float32)
        centred = response - (weights @ response)[:, None]
        weighted = weights * centred
        variance = np.maximum(np.vecdot(weighted, centred), 1e-12)
        genes_change = np.vecdot(weighted, np.where(usable, ratios, 0)) / variance
        error = np.where(unchanged.share < _LEAST_UNCHANGED, np.inf, error)
        found = np.zeros((6, len(broad)))
        found[1] = np.inf
        centre, spread = unchanged.centre, unchanged.excess_spread
        found[:, targets] = centre, error, spread, n_usable, misfit, genes_change
        return cls(*found)
