"""Both tails of Σ x a, with a term for every row."""

import math

import numpy as np
from numpy.typing import NDArray

from ..kernels.types import Float64Array
from .conditional import conditional_tails
from .cumulants import CERTAIN, COUNT, MEAN, POISSON_PROB, PROB
from .few_counts import Sums, few_count_tails, has_few_counts, set_sum
from .few_draws import MOST_ATOMS, MOST_DRAWS
from .integral import NEVER_DRAWN
from .saddlepoint import log_odds_of_draws, scratch_nodes, tails_of_terms


def _few_count_tails(terms: Float64Array, draws: float, observed: float) -> tuple[float, float]:
    """`few_count_tails` of single cells, or NaN where they do not suit it."""
    prob, weight = terms[PROB], terms[MEAN]
    is_high = (weight > 0) & (prob > NEVER_DRAWN)
    in_bulk, p, a = prob * (weight <= 0), prob[is_high], weight[is_high]
    first = in_bulk * weight
    bulk = in_bulk.sum(), first.sum(), first @ weight, in_bulk @ prob, (first * weight) @ weight
    if not has_few_counts(bulk, p.sum(), draws):
        return math.nan, math.nan
    high = np.column_stack([p, p * a, p * a * a, p * p])
    sums = Sums.for_cells(len(p))
    few_count_tails(sums, set_sum(sums, 0, bulk, high, len(p), draws, observed))
    return math.log(sums.tails[0, 0]), math.log(sums.tails[1, 0])


def log_tails_given_total(
    x: NDArray[np.floating],
    mean: NDArray[np.floating],
    residual: NDArray[np.floating],
    *,
    refine: bool = True,
) -> tuple[float, float]:
    """`log_tails` of Bernoulli x, among the redraws that have the observed Σ x.

    Adding a constant to the residuals changes nothing, but a count's should be positive.
    """
    varies = (mean > 0) & (mean < 1)
    drawn = np.flatnonzero(x[varies])
    if not 0 < len(drawn) < np.count_nonzero(varies):
        return 0.0, 0.0
    terms = np.zeros((4, np.count_nonzero(varies)))
    terms[COUNT], terms[PROB] = 1, np.clip(mean[varies], POISSON_PROB, CERTAIN)
    scale = np.abs(residual[varies]).max() or 1.0
    terms[MEAN] = residual[varies] / scale
    observed = terms[MEAN, drawn].sum() + (x - mean)[~varies] @ residual[~varies] / scale
    size, draws = terms.shape[1], float(len(drawn))
    may_list = refine and (size > MOST_ATOMS or draws > MOST_DRAWS)
    if may_list and not math.isnan((tails := _few_count_tails(terms, draws, observed))[0]):
        return tails
    centre = np.average(terms[MEAN], weights=terms[PROB])
    terms[MEAN] -= centre
    observed -= draws * centre
    log_odds = log_odds_of_draws(x[drawn], terms[PROB, drawn], True).sum()
    return conditional_tails(terms, size, draws, observed, log_odds, refine, scratch_nodes())[:2]


def log_tails(
    x: NDArray[np.floating],
    mean: NDArray[np.floating],
    residual: NDArray[np.floating],
    *,
    binary: bool = True,
    refine: bool = True,
) -> tuple[float, float]:
    """log P(S* ≤ S) and log P(S* ≥ S) for S = Σ x a, when each x is redrawn around its `mean`.

    x is Bernoulli if `binary`, and otherwise Poisson. With ``refine=False`` the tails are
    Lugannani–Rice wherever that gives a probability.
    """
    terms = np.zeros((4, len(x)))
    terms[MEAN] = residual
    terms[MEAN] /= np.abs(residual).max() or 1.0
    if binary:
        terms[COUNT], terms[PROB] = 1, np.clip(mean, POISSON_PROB, CERTAIN)
        terms[MEAN, (mean == x) & ((mean == 0) | (mean == 1))] = 0  # These never vary.
    else:
        terms[COUNT], terms[PROB] = np.asarray(mean, float) / POISSON_PROB, POISSON_PROB
    drawn = np.flatnonzero(x)
    log_odds = log_odds_of_draws(x[drawn], mean[drawn], binary).sum()
    observed = x[drawn] @ terms[MEAN, drawn]
    left, right, _ = tails_of_terms(terms, len(x), observed, log_odds, refine, scratch_nodes())
    return left, right
