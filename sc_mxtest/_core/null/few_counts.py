"""Both tails of a sum given its number of draws, where few of them have a positive weight.

A sparse gene's weights are a narrow *bulk* just under 0, from the cells without a count, and a
few *high* ones. Their sum falls in lumps, by which high cells are drawn. So the ways to draw
those are listed, as a mixture in which sums that lie close together are merged. The rest of the
draws come from the bulk, whose sum is close to a gamma variable.

The ways are listed for `SIMD_WIDTH` sums at once. What one of them does not need adds exactly 0
to it, so that its tails do not depend on the others.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from ..kernels import any_lane, inline, lean_kernel, where
from ..kernels.lanes import Lanes
from ..kernels.simd import SIMD_WIDTH, add_to, aligned_zeros, broadcast, load, store
from ..kernels.types import Float32Array, Float64Array
from .gamma import BODY, gamma_tails

# Σ p, Σ p a, Σ p a² and Σ p² of some cells. The bulk has Σ p a³ as well.
TOTAL, FIRST_MOMENT, SECOND_MOMENT, SQUARES, THIRD_MOMENT = range(5)
Bulk = tuple[float, float, float, float, float]

# With more high draws expected than these, the lumps run together and the saddlepoint does as well.
# They are not round numbers, on which the expectation of a design without covariates could land.
MOST_HIGH_DRAWS = 6.0137
MOST_HIGH_SHARE = 0.3137
_MOST_BULK_PROB = 0.3137  # The bulk's cumulants allow for its propensities to first order only.
_RESOLUTION = 32  # Sums are merged within this part of the observed one.
_MOST_DRAWN = 32  # More high draws are then too rare to count.
_NEGLIGIBLE = 1e-3  # Of the smallest right tail that is to be found: the chances that are left out.
_SMALLEST_RIGHT_TAIL = 1e-4  # It is one minus a sum that leaves out negligible parts.
# With more high draws expected, merging leaves a tail under `_SMALL_TAIL` some percent off.
_SELDOM_MERGED, _SMALL_TAIL = 1.5137, 0.01
_REACH = 4.5  # In standard deviations: a part that lies further above S is wholly above it.
_OUT_OF_REACH = 12  # Likewise, and even a skewed part then has no tail worth finding.
_MOST_BEYOND_BODY = 0.3  # Of a tail, from parts that reach it only beyond their `BODY`.
# The skew within classes is not known. It counts as doubt, by their share in a part's variance.
_UNKNOWN_SHAPE = 5
_ROUNDING = 3e-6  # Of single-precision sums, relative to their size.

_TINY = 1e-30
_BEYOND = _RESOLUTION + 1  # The class of the cells of which one draw puts the sum above S.
_TOTAL, _PROB, _CENTRE, _VARIANCE, _THIRD, _DRAWS, _GAP, _TIE, _HIGH, _UNIT, _UNRESOLVED = range(11)


class Sums(NamedTuple):
    """Up to `SIMD_WIDTH` sums, one in each lane. Each thread needs its own.

    High cells fall in `classes` by their weight, and are `singles` too. A *part* is the ways to
    draw so many of them whose classes add up to so much: ``parts[draws, classes]`` has its
    mass, and that times the first two moments of what its sum has beyond that.
    """

    given: Float32Array
    classes: Float64Array
    singles: Float32Array
    parts: Float32Array
    scratch: Float32Array
    tails: Float32Array

    @classmethod
    def for_cells(cls, n_high: int) -> Self:
        return cls(
            aligned_zeros(_UNRESOLVED + 1, SIMD_WIDTH),
            np.zeros((_BEYOND + 1, 4, SIMD_WIDTH)),
            aligned_zeros(n_high + 1, 3, SIMD_WIDTH),
            aligned_zeros(_MOST_DRAWN, _BEYOND, 3, SIMD_WIDTH),
            aligned_zeros(_MOST_DRAWN, SIMD_WIDTH),
            aligned_zeros(2, SIMD_WIDTH),
        )


@lean_kernel
def has_few_counts(bulk: Bulk, high_draws: float, draws: float) -> bool:
    """Whether `few_count_tails` suits a sum that expects `high_draws` high weights."""
    return (
        high_draws < min(MOST_HIGH_DRAWS, MOST_HIGH_SHARE * draws)
        and bulk[SQUARES] < _MOST_BULK_PROB * bulk[TOTAL]
        and (bulk[TOTAL] + high_draws - draws) ** 2 < 0.1 * draws
        and draws > 1
    )


@inline
def spread_within(mean: float, mean_square: float) -> float:
    """The variance of some cells' weights, or 0 where it is lost in single-precision rounding."""
    variance = mean_square - mean * mean
    return variance * (variance > _ROUNDING * mean_square)


@inline
def _tie(observed: float, expected: float) -> float:
    return 10 * _ROUNDING * (abs(observed) - expected) + 1e-18


@inline
def reach(bulk: Bulk, draws: float, observed: float) -> float:
    """The weight from which one draw puts the sum above S, whatever the others are."""
    prob, centre = bulk[SQUARES] / bulk[TOTAL], bulk[FIRST_MOMENT] / bulk[TOTAL]
    variance = spread_within(centre, bulk[SECOND_MOMENT] / bulk[TOTAL]) * (1 - prob)
    spread = _REACH * math.sqrt(draws * variance) + _tie(observed, draws * centre)
    return centre + max(observed - draws * centre, 0.0) + spread


@lean_kernel
def set_sum(
    sums: Sums,
    lane: int,
    bulk: Bulk,
    high: Float64Array,
    n_high: int,
    draws: float,
    observed: float,
) -> np.intp:
    """Put a sum in an empty `lane`, and return its number of singles.

    Each of the first `n_high` rows of `high` has the sums of some cells with about one weight.
    """
    given, classes, singles = sums.given[:, lane], sums.classes, sums.singles
    prob, centre = bulk[SQUARES] / bulk[TOTAL], bulk[FIRST_MOMENT] / bulk[TOTAL]
    limit = reach(bulk, draws, observed) - centre
    variance = spread_within(centre, bulk[SECOND_MOMENT] / bulk[TOTAL])
    third = bulk[THIRD_MOMENT] / bulk[TOTAL] - centre * (3 * variance + centre * centre)
    third, variance = third * (1 - prob) * (1 - 2 * prob) * (variance > 0), variance * (1 - prob)
    per_unit = 1 / max(limit / _RESOLUTION, 0.5 * math.sqrt(draws * variance))
    total, size, at = 0.0, np.uint64(0), np.uint64(lane)
    for i in range(np.uint64(n_high)):
        weight, per_weight = high[i, TOTAL], 1 / high[i, TOTAL]
        mean = high[i, FIRST_MOMENT] * per_weight
        spread, step = spread_within(mean, high[i, SECOND_MOMENT] * per_weight), mean - centre
        is_beyond = (step > limit) & ((step - limit) ** 2 > BODY**2 * spread)
        index = np.uint32(max(np.int32(min(step * per_unit, _RESOLUTION)), is_beyond * _BEYOND))
        for moment in range(4):
            classes[index, moment, at] += high[i, moment]
        singles[size, 0, at] = weight / max(1 - high[i, SQUARES] * per_weight, _ROUNDING)
        singles[size, 1, at], singles[size, 2, at] = step, spread
        size += np.uint64(not is_beyond)
        total += weight
    singles[size, 0, at] = 0
    given[_TOTAL], given[_PROB], given[_CENTRE], given[_HIGH] = bulk[TOTAL], prob, centre, total
    given[_VARIANCE], given[_THIRD], given[_DRAWS] = variance, third, draws
    given[_UNIT] = 1 / per_unit
    given[_GAP], given[_TIE] = observed - draws * centre, _tie(observed, draws * centre)
    # Beside a burst, ordinary counts are not resolved, so parts with some have no known shape.
    given[_UNRESOLVED] = classes[0, TOTAL, at] > 0.5 * total
    return np.intp(size)


@inline
def _row(array: Float32Array, index: int) -> Lanes:
    return load(array, index * SIMD_WIDTH)


@inline
def _place(
    given: Float32Array, drawn: int, mass: Lanes, mean: Lanes, spread: Lanes, found: Lanes
) -> Lanes:
    """Add to `found` a part's mass below S, its mass at S, and its smaller tail if doubtful."""
    gap, tie, from_bulk = _row(given, _GAP) - mean, _row(given, _TIE), _row(given, _DRAWS) - drawn
    of_high, spread = spread, spread + from_bulk * _row(given, _VARIANCE)
    has_width = (spread > tie * tie) * (gap * gap < _OUT_OF_REACH**2 * spread)
    scale = where(has_width, 1 / math.sqrt(spread), 0)
    skew = from_bulk * _row(given, _THIRD) * scale * scale * scale
    below, doubt, plain = gamma_tails(gap * scale, skew)
    of_high *= scale * scale
    doubt += plain * max(_row(given, _UNRESOLVED), _UNKNOWN_SHAPE * of_high * of_high) * (drawn > 1)
    return (
        found[0] + mass * where(has_width, below, gap >= tie),
        found[1] + mass * where(has_width, 0, abs(gap) < tie),
        found[2] + mass * where(has_width, doubt, 0),
    )


@inline
def _binomial_odds(total: Lanes, squares: Lanes, least: Lanes, out: Float32Array) -> Lanes:
    """Fill `out` with P(i draws) / P(none) of some cells. Return how many matter, and their sum."""
    # The odds of i + 1 draws over i are (N − i) q / (1 − q) / (i + 1), for N q = Σ p = `total`.
    odds = squares / max(total - squares, _ROUNDING * total + _TINY)
    first = total * (1 + odds)
    whole = chance = broadcast(1)
    store(out, 0, chance)
    for i in range(1, _MOST_DRAWN):
        chance *= (first - (i - 1) * odds) * (1 / i)
        chance = where(chance > _NEGLIGIBLE * least * whole, chance, 0)
        if not any_lane(chance):
            return i, whole
        store(out, i * SIMD_WIDTH, chance)
        whole += chance
    return _MOST_DRAWN, whole


@inline
def _take_class(sums: Sums, index: int) -> Lanes:
    """The four sums of a class, which is left empty."""
    classes, scratch = sums.classes, sums.scratch
    for moment in range(4):
        for lane in range(SIMD_WIDTH):
            scratch[moment, lane] = classes[index, moment, lane]
            classes[index, moment, lane] = 0.0
    return _row(scratch, 0), _row(scratch, 1), _row(scratch, 2), _row(scratch, 3)


@inline
def _add_draws(sums: Sums, index: int, of_class: Lanes, most: int, top: int) -> int:
    """Add under `most` draws from a class to the parts, which have up to `top` of higher classes.

    Return the new `top`.
    """
    parts, (total, first, second, squares) = sums.parts, of_class
    mean = first / (total + _TINY)
    variance, step = spread_within(mean, second / (total + _TINY)), mean - _row(sums.given, _CENTRE)
    step -= index * _row(sums.given, _UNIT)
    # Each further draw without replacement takes this share from the variance of all of them.
    depletion = squares / max(total * total - squares, squares + _TINY)
    for drawn in range(top, -1, -1):
        lowest = drawn * (index + 1)
        for i in range(1, min(most, _MOST_DRAWN - drawn)):
            stop = min(_BEYOND - i * index, _BEYOND if drawn else 1)
            if stop <= lowest:
                break
            chance, shift = _row(sums.scratch, i), i * step
            square = shift * shift + i * variance * max(1 - (i - 1) * depletion, 0)
            moved, squared = chance * shift, chance * square
            for part in range(drawn * _BEYOND + lowest, drawn * _BEYOND + stop):
                mass, at = _row(parts, 3 * part), _row(parts, 3 * part + 1)
                to = 3 * (part + i * (_BEYOND + index)) * SIMD_WIDTH
                add_to(parts, to, mass * chance)
                add_to(parts, to + SIMD_WIDTH, at * chance + mass * moved)
                outer = _row(parts, 3 * part + 2) * chance + mass * squared
                add_to(parts, to + 2 * SIMD_WIDTH, outer + at * (2 * moved))
            top = max(top, drawn + i)
    return top


@inline
def _weigh_by_bulk(sums: Sums, squares: Lanes, least: Lanes) -> Lanes:
    """Set row j of the scratch in proportion to the chance that the bulk gives all draws but j.

    Return how many j matter, and its mean over j. `squares` is the high cells' Σ p².
    """
    given, scratch = sums.given, sums.scratch
    most, whole = _binomial_odds(_row(given, _HIGH), squares, least, scratch)
    total, prob, draws = _row(given, _TOTAL), _row(given, _PROB), _row(given, _DRAWS)
    weight, mean = broadcast(1), broadcast(0)
    for j in range(most):
        weight = where(_row(scratch, j), weight, 0)
        mean += weight * _row(scratch, j)
        store(scratch, j * SIMD_WIDTH, weight)
        weight *= max(draws - j, 0) * (1 - prob) / max(total - (draws - j - 1) * prob, prob + _TINY)
    return most, mean / whole


@lean_kernel
def few_count_tails(sums: Sums, n_singles: int) -> None:
    """Set `tails` to P(S* ≤ S) and P(S* ≥ S) given the draws, and empty the lanes.

    They are NaN where they would not be accurate. No lane has more than `n_singles`.
    """
    given, _, singles, parts, scratch, tails = sums
    least = where(_row(given, _HIGH) < _SELDOM_MERGED, _SMALLEST_RIGHT_TAIL, _SMALL_TAIL)
    zero, whole, squares = broadcast(0), broadcast(1), broadcast(0)
    top, lowest = np.intp(0), _BEYOND
    store(parts, 0, whole)
    for index in range(_BEYOND, -1 if n_singles else _RESOLUTION, -1):
        of_class = _take_class(sums, index)
        if any_lane(of_class[TOTAL]):
            most, odds = _binomial_odds(of_class[TOTAL], of_class[SQUARES], least, scratch)
            top, lowest = _add_draws(sums, index, of_class, most, top), index
            whole *= odds
            squares += of_class[SQUARES]
    most, of_bulk = _weigh_by_bulk(sums, squares, least)
    whole *= of_bulk

    found, one_draw = _place(given, np.intp(0), broadcast(1), zero, zero, (zero, zero, zero)), zero
    for drawn in range(1, top + 1):
        weight = _row(scratch, drawn) if drawn < most else zero
        for part in range(drawn * (_BEYOND + lowest), (drawn + 1) * _BEYOND):
            mass = _row(parts, 3 * part)
            if drawn == 1:
                one_draw += mass * weight
            elif any_lane(mass * weight):
                mean = _row(parts, 3 * part + 1) / (mass + _TINY)
                spread = spread_within(mean, _row(parts, 3 * part + 2) / (mass + _TINY))
                mean += (part - drawn * _BEYOND) * _row(given, _UNIT)
                found = _place(given, drawn, mass * weight, mean, spread, found)
            for moment in range(3):
                store(parts, (3 * part + moment) * SIMD_WIDTH, zero)

    # One high draw is the lumpiest part, so it is placed cell by cell.
    of_singles, listed = (zero, zero, zero), zero
    for i in range(0, 3 * n_singles, 3):
        mass = _row(singles, i)
        of_singles = _place(
            given, np.intp(1), mass, _row(singles, i + 1), _row(singles, i + 2), of_singles
        )
        listed += mass
        store(singles, i * SIMD_WIDTH, zero)
    share = one_draw / (listed + _TINY)
    below, tied = found[0] + share * of_singles[0], found[1] + share * of_singles[1]
    left, right = min((below + tied) / whole, 1), 1 - below / whole
    is_sure = found[2] + share * of_singles[2] < _MOST_BEYOND_BODY * whole * min(left, right)
    store(tails, 0, where(is_sure * (right > least), left, math.nan))
    store(tails, SIMD_WIDTH, where(is_sure * (right > least), right, math.nan))
    given.fill(0)
