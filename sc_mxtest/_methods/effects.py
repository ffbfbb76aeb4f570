"""The fold change of a pair, with its standard error and its 95% interval.

Each arm's ratio of observed to expected counts is weighted as in the test: a treated cell by
1 − p, an untreated cell by p. That balances the covariates between the arms. The fold change is
the ratio of the two ratios.

An arm's interval joins Jeffreys' interval for its Poisson part with a log-normal one for the rest
of its variance, and the arms are joined on the log scale (Zou and Donner's MOVER). Only some
treated cells may respond, so their variance is their own, with the model's as its floor.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri_exp

from .._core.kernels import lean_kernel
from .._core.kernels.types import Float32Array, IntArray
from .._core.null.inflation import Inflation
from .._core.null.p_values import Z_95
from .._engine.block import COUNT_ROUNDING, Block, Columns
from .._engine.screen import Status

Values = Float32Array
FOLD_CHANGE_COLUMNS = ("log2_fold_change", "lfc_low", "lfc_high", "lfc_se")
_MOST_RESCALING = 3  # A clone can lose a gene whole, which no shift of its logarithm describes.
# A change with a smaller z² cannot have changed the cells' spread either. If a tenth of n cells
# make it, they add 9 z² / n to the variance, so a larger target needs a larger z² to add a tenth.
_VISIBLE, _CELLS_PER_VISIBLE = (1.5**2, 3.0**2), 90


def squared_reach(count: Values, relative_variance: Values) -> tuple[Values, Values]:
    """How far an arm's interval reaches below and above its estimate, in log units, squared."""
    shape = count + 0.5
    # Wilson and Hilferty's gamma quantiles: shape × (centre ± spread)³.
    centre, spread, level = 1 - 1 / (9 * shape), Z_95 / (3 * np.sqrt(shape)), np.log(shape / count)
    below = level + 3 * np.log(np.maximum(centre - spread, 0.1))
    above = level + 3 * np.log(centre + spread)
    extra = Z_95**2 * relative_variance
    return np.minimum(below, 0) ** 2 + extra, above**2 + extra


def disagreements(low: Values, high: Values, log_p: NDArray) -> tuple[NDArray[np.intp], NDArray]:
    """The pairs whose interval and two-sided test disagree about 0, and 1.96 over the test's z."""
    odd = np.flatnonzero((log_p < np.log(0.05)) != ((low > 0) | (high < 0)))
    return odd, Z_95 / np.maximum(-ndtri_exp(log_p[odd] - np.log(2)), 1)


def agree_with_test(estimate: Values, low: Values, high: Values, log_p: Values) -> None:
    """Where an interval and the test disagree about 0, move that end to the test's own limit."""
    odd, share = disagreements(low, high, log_p)
    root = np.exp(-np.abs(estimate[odd]) / 2)
    limit = -2 * np.sign(estimate[odd]) * np.log(root + (1 - root) * share)
    raised = estimate[odd] > 0
    low[odd[raised]], high[odd[~raised]] = limit[raised], limit[~raised]


def arms(block: Block) -> tuple[Values, Values]:
    """Observed and expected counts, as [treated or untreated, pair]."""
    residual, mean = block.residual_sums
    expected = np.maximum(np.array([mean.treated, mean.untreated], np.float32), 1e-12)
    observed = expected + np.array([residual.treated, residual.untreated], np.float32)
    observed[observed < COUNT_ROUNDING * expected + 2e-12] = 0
    return observed, expected


def variance_factors(block: Block) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each gene's k1 and k2: its Poisson part and its overdispersion.

    Var(Σ c w y) is about Σ c² w μ (k1 ρ + k2 ρ²) at the fold change ρ, for cell weights c.
    """
    total, poisson, squares = block.residuals.reference_totals.T + 1e-30
    weight = np.where(total > 1e-20, poisson / total, 1)
    excess = np.where(total > 1e-20, np.maximum(squares - poisson, 0) / total, 0)
    return weight, excess


@lean_kernel
def _own_spread(
    residual: Values,
    expected: Values,
    treated: tuple[IntArray, IntArray, Values],
    pairs: tuple[IntArray, IntArray, Values],
    out: NDArray[np.float64],
) -> None:
    """Σ d², Σ d⁴ and Σ a² over each pair's treated cells. d is a weighted residual from `ratio`."""
    edges, cells, propensity = treated
    gene, target, ratio = pairs
    for pair in range(len(gene)):
        a, e, change = residual[gene[pair]], expected[gene[pair]], ratio[pair] - 1
        second = fourth = plain = 0.0
        for entry in range(np.uint64(edges[target[pair]]), np.uint64(edges[target[pair] + 1])):
            cell = np.uint32(cells[entry])
            square = np.float64((1 - propensity[entry]) * (a[cell] - change * e[cell])) ** 2
            second += square
            fourth += square * square
            plain += a[cell] * a[cell]
        out[0, pair], out[1, pair], out[2, pair] = second, fourth, plain


def _sandwich(
    block: Block, pairs: NDArray[np.intp], observed: Values, expected: Values
) -> tuple[NDArray, ...]:
    """The variance of the treated arm's log ratio, what its uncertainty widens it by, and Σ a²."""
    fits, target, sums = block.targets.fits, block.target[pairs], np.empty((3, len(pairs)))
    treated = fits.treated.indptr, fits.treated.indices, fits.at_treated
    chosen = block.gene[pairs], target, observed / expected
    _own_spread(block.residuals.values, block.residuals.expected, treated, chosen, sums)
    n = np.maximum(fits.n_treated[target], 2.0)
    variance = sums[0] * n / (n - 1) / observed.astype(float) ** 2
    # Satterthwaite's degrees of freedom: few, where a few cells hold most of the spread.
    freedom = np.clip(
        2 / np.maximum(sums[1] / (sums[0] ** 2 + 1e-300) - 1 / n, 1e-9), 4, np.maximum(n, 4)
    )
    widening = (Inflation(np.ones(len(n)), freedom).stretch(Z_95) / Z_95) ** 2
    return variance, widening, sums[2]


class _Ratio(NamedTuple):
    """Per arm: its log ratio, its count, and the variance of that ratio beyond a Poisson count's.

    `null_variance` is that of the log fold change where there is no effect.
    """

    level: Values
    counts: Values
    excess: Values
    null_variance: Values

    @classmethod
    def of(cls, block: Block, observed: Values, expected: Values) -> _Ratio:
        k1, k2 = (k.astype(np.float32)[block.gene] for k in variance_factors(block))
        cell_weight = block.targets.fits.arm_weights.take(block.target, axis=1)
        unit, excess = cell_weight * k1, cell_weight * k2 / expected
        # An arm without counts is given less than half of one, so that the estimate stays finite.
        other_rate = np.maximum(observed[::-1] / expected[::-1], 1e-6)
        under_null = expected * other_rate / unit
        count = np.where(observed == 0, under_null / (1 + 2 * under_null), observed / unit)
        null_variance = 1 / (under_null[0] + 0.5) + 1 / (count[1] + 0.5) + excess.sum(axis=0)
        return cls(np.log(count * unit / expected), count, excess, null_variance)


def on_log_scale(block: Block, inflation: Inflation, log_tail: NDArray) -> Inflation:
    """`inflation`, with the clusters' part of the variance measured in log fold changes.

    Clusters multiply a mean, so they halve it as readily as they double it. A test's normal score
    does not see the two alike.
    """
    level, _, _, null_variance = _Ratio.of(block, *arms(block))
    wald, score = (
        (level[0] - level[1]) ** 2 / null_variance,
        np.minimum(ndtri_exp(log_tail), 0) ** 2,
    )
    scale = np.clip((score + 1) / (wald + 1), 1 / _MOST_RESCALING, _MOST_RESCALING)
    return replace(inflation, factor=1 + (inflation.factor - 1) * scale)


def fold_changes(block: Block, log_p: NDArray[np.floating]) -> Columns:
    """The log2 fold change of each pair, and an interval that agrees with the two-sided `log_p`."""
    observed, expected = arms(block)
    level, count, excess, null_variance = _Ratio.of(block, observed, expected)
    estimate, poisson, empty = level[0] - level[1], 1 / (count + 0.5), observed == 0
    variance = poisson + excess

    visible = np.clip(
        block.targets.fits.n_treated / _CELLS_PER_VISIBLE, *_VISIBLE, dtype=np.float32
    )
    changed = np.flatnonzero(
        (estimate**2 > visible[block.target] * np.minimum(null_variance, variance.sum(axis=0)))
        & (count[0] > 1)
    )
    own, widening, squares = _sandwich(block, changed, observed[0, changed], expected[0, changed])
    if not block.targets.screen.has_controls:  # The treated cells' change is no overdispersion.
        cell_weight = block.targets.fits.arm_weights[:, block.target[changed]]
        own_gene, ratio = block.gene[changed], np.exp(level[1, changed])
        total, noise, everyone = block.residuals.reference_totals[own_gene].T + 1e-30
        e, left = block.residuals.expected, (everyone - squares) / cell_weight[0] - ratio * noise
        # The untreated arm keeps its misfit, as a margin for weights that favour deep cells.
        left = np.maximum([left - (ratio - 1) ** 2 * np.vecdot(e, e)[own_gene], left], 0)
        excess[:, changed] = cell_weight * left / (total * ratio**2 * expected[:, changed])
        variance = poisson + excess
    beyond = np.maximum(own - poisson[0, changed], 0)
    variance[0, changed] = np.maximum(variance[0, changed], own)
    excess[0, changed] = np.maximum(excess[0, changed], beyond * widening)
    if inflation := block.inflation:
        variance[1] += (inflation.factor - 1) * null_variance
        excess[1] += ((inflation.stretch(Z_95) / Z_95) ** 2 - 1) * null_variance

    below, above = squared_reach(count, excess)
    below[empty] = np.inf
    low, high = estimate - np.sqrt(below[0] + above[1]), estimate + np.sqrt(above[0] + below[1])
    agree_with_test(estimate, low, high, log_p.astype(np.float32))
    values = np.array([estimate, low, high, np.sqrt(variance.sum(axis=0))]) / np.float32(np.log(2))
    status = np.where(empty.all(axis=0), Status.gene_not_expressed, Status.ok)
    return {"status": status, **dict(zip(FOLD_CHANGE_COLUMNS, values, strict=True))}


def compared_means(block: Block) -> Values:
    """The mean of each pair's gene in the cells that its target is compared with."""
    screen, fits = block.targets.screen, block.targets.fits
    totals = block.counts[:, : screen.n_reference].sum(axis=1).astype(float)[block.gene]
    if not screen.has_controls and fits.family.is_binary:  # Σ (x − p) y + Σ p y, over the treated.
        totals -= block.targets.treated.sums(block.counts, 1).sum(axis=0)[block.gene, block.target]
    return (totals / np.maximum(fits.n_compared[block.target], 1)).astype(np.float32)
