"""Both tails of a sum of Bernoulli draws, given their number n.

This is Skovgaard's double saddlepoint, and the exact integral where that is unreliable. With
∇K(r, s) = (n, S), the Lugannani–Rice formula takes

    w² = 2 (r n + s S − K(r, s)),   u² = s² det K''(r, s) / Σ p (1 − p).
"""

import math

from ..kernels import inline, kernel, lean_kernel, log1p64, log64
from ..kernels.types import Float64Array
from .conditional_integral import integrate_conditional_tails, log_prob_of_total, tilted_terms
from .cumulants import CERTAIN, COUNT, MEAN, PROB, VARIANCE
from .decisive import remove_decisive, with_decisive
from .few_draws import MOST_ATOMS, MOST_DRAWS, TIED, few_draw_tails
from .formula import integral_weight, lugannani_rice
from .joint import balance, find_double_saddlepoint, joint_cumulants, mirrored

_CENTRAL = 0.005  # Under this w, 1/u − 1/w is lost in rounding, and its limit stands in.
_AT_EDGE = 0.01  # Of u/w: the tilt has then left only the largest sum that can be drawn.


@inline
def weight_of_integral(log_tail: float, bend: float, fourth: float, draws: float) -> float:
    """`integral_weight`, from the tilted sum's standardised `fourth` moment and variance of N."""
    # A fixed number of draws takes away most of the kurtosis that a varying one brings.
    return integral_weight(log_tail, bend, fourth - 2 / draws, 0.0)


@lean_kernel
def _are_single(terms: Float64Array, size: int) -> bool:
    shared = 0
    for i in range(size):
        shared += (abs(terms[COUNT, i] - 1) > 1e-6) | (terms[VARIANCE, i] != 0)
    return not shared


@lean_kernel
def _draw_the_others(
    terms: Float64Array, size: int, draws: float, observed: float, log_odds: float
) -> tuple[float, float, float]:
    """Turn to the single cells that are left out: the same law, in other draws."""
    for i in range(size):
        observed -= terms[MEAN, i]
        log_odds -= log64(terms[PROB, i] / (1 - terms[PROB, i]))
        terms[MEAN, i], terms[PROB, i] = -terms[MEAN, i], min(1 - terms[PROB, i], CERTAIN)
    return size - draws, observed, log_odds


@lean_kernel
def _tails_of_one_draw(
    terms: Float64Array, size: int, observed: float
) -> tuple[float, float, bool]:
    total = left = right = tie = 1e-300
    has_bins = False
    for i in range(size):
        tie = max(tie, TIED * abs(terms[MEAN, i]))
    for i in range(size):
        odds = terms[COUNT, i] * terms[PROB, i] / (1 - terms[PROB, i])
        gap, spread = observed - terms[MEAN, i], math.sqrt(2 * terms[VARIANCE, i])
        total += odds
        has_bins |= spread > 0
        left += odds * (0.5 * math.erfc(-gap / spread) if spread else gap >= -tie)
        right += odds * (0.5 * math.erfc(gap / spread) if spread else gap <= tie)
    return math.log(left / total), math.log(right / total), has_bins


@kernel
def _tails(
    terms: Float64Array,
    size: int,
    draws: float,
    observed: float,
    log_odds: float,
    log_total: float,
    refine: bool,
    nodes: Float64Array,
) -> tuple[float, float, float, float]:
    """As `conditional_tails`, of balanced terms with log P(N = `draws`) = `log_total`."""
    null = joint_cumulants(terms, size, 1.0, 0.0, 0.0)
    if not (null.k_nn > 1e-5 and null.k_bb > 1e-13 * null.k_nn * null.centre**2 + 1e-200):
        return 0.0, 0.0, 0.0, 0.0
    side = 1.0 if observed >= null.k_s + null.centre * (draws - null.k_n) else -1.0
    observed *= side
    null = null if side > 0 else mirrored(null)
    saddlepoint = find_double_saddlepoint(terms, size, side, draws, observed, null)
    r, s, least, at = saddlepoint
    w, u = math.sqrt(max(-2 * least, 0.0)), s * math.sqrt(max(at.k_bb * at.k_nn / null.k_nn, 0.0))
    if w > _CENTRAL and s * s * at.k_bb < (_AT_EDGE * min(w, 1.0)) ** 2:
        edge = log_prob_of_total(tilted_terms(terms, size, side, r, s, 0.0), size, draws)
        near, far, s = min(least + edge - log_total, 0.0), 0.0, math.inf
    else:
        limit = -(null.k_bbb / (6 * null.k_bb) + null.k_nnb / (2 * null.k_nn)) / math.sqrt(
            null.k_bb
        )
        near = lugannani_rice(w, 1 / u - 1 / w if w > _CENTRAL else limit)
        if near < 0:
            far = math.log1p(-math.exp(near))
            bend = math.log(u / w) if w > _CENTRAL else 0.0
            kurtosis = at.fourth / at.k_bb**2
            weight = refine * weight_of_integral(min(near, far), bend, kurtosis, at.k_nn)
        else:  # The formula has left (0, 1), so only the integral can answer.
            near, far, weight = 0.0, 0.0, 1.0
        if weight > 0:
            log_atom = log_odds - log_total
            for i in range(size):
                log_atom += terms[COUNT, i] * log1p64(-terms[PROB, i])
            exact_near, exact_far = integrate_conditional_tails(
                terms, size, side, draws, observed, log_atom, log_total, saddlepoint, nodes
            )
            near += weight * (exact_near - near)
            far += weight * (exact_far - far)
    return (far, near, r, s) if side > 0 else (near, far, r, -s)


@kernel
def conditional_tails(
    terms: Float64Array,
    size: int,
    draws: float,
    observed: float,
    log_odds: float,
    refine: bool,
    nodes: Float64Array,
) -> tuple[float, float, float, float]:
    """log P(S* ≤ S) and log P(S* ≥ S) given `draws`, and the saddlepoint (r, s).

    The arguments are those of `tails_of_terms`, for weights that are centred near 0. The tilt is
    that of `terms` as they are left, and s is infinite where only single cells would do:
    at the edge of the support, and for one draw.
    """
    is_short = (size <= MOST_ATOMS or 2 * draws > size) and _are_single(terms, size)
    if is_short and 2 * draws > size:
        draws, observed, log_odds = _draw_the_others(terms, size, draws, observed, log_odds)
    if is_short and 1 < draws <= MOST_DRAWS and refine:
        left, right = few_draw_tails(terms, size, round(draws), observed)
        if not math.isnan(left):
            return left, right, 0.0, 0.0
    if draws == 1 and refine:
        left, right, has_bins = _tails_of_one_draw(terms, size, observed)
        return left, right, 0.0, math.inf if has_bins else 0.0
    log_odds += draws * balance(terms, size, draws)
    log_total = log_prob_of_total(terms, size, draws)
    side, log_none = remove_decisive(terms, size, observed) if refine else (1.0, 0.0)
    if log_none < 0:
        shift = balance(terms, size, draws)
        log_odds += draws * shift
        log_none -= joint_cumulants(terms, size, 1.0, -shift, 0.0).k + draws * shift
        before, log_total = log_total, log_prob_of_total(terms, size, draws)
        log_none += log_total - before
    left, right, r, s = _tails(terms, size, draws, observed, log_odds, log_total, refine, nodes)
    left, right = with_decisive(left, right, side, log_none)
    return left, right, r, s
