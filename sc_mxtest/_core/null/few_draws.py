"""Both tails of a sum of two or three draws from single cells, by going through all the ways.

With many cells, those of nearly the same weight are taken as one *atom*.
"""

import math

import numpy as np

from ..kernels import inline, kernel, lean_kernel
from ..kernels.types import Float64Array
from .cumulants import MEAN, PROB

MOST_DRAWS, MOST_ATOMS = 3, 64
_MOST_ATOMS_OF_TWO = 512
TIED = 1e-9  # Of the largest weight: the same sum, rounded otherwise.
_STEPS = 1024  # The finest grid on which cells are joined.
_SMALLEST_JOINED_TAIL = 0.001  # A smaller one can turn on where a cell lies within its atom.
_WEIGHT, _SQUARE = 0, MOST_DRAWS + 1  # Between them, an atom has the odds of 1, 2 and 3 draws.


@kernel
def _atoms(
    terms: Float64Array, size: int, draws: int, observed: float
) -> tuple[Float64Array, float]:
    """The atoms, and the variance that a draw has lost to them."""
    weights, keys = terms[MEAN, :size], np.empty(size, np.uint32)
    least = most = weights[0]
    room = MOST_ATOMS if draws == MOST_DRAWS else _MOST_ATOMS_OF_TWO
    for i in range(size):
        least, most, keys[i] = min(least, weights[i]), max(most, weights[i]), i
    # One draw from beyond these decides the comparison, so such cells need no room on the grid.
    low, high = max(least, observed - (draws - 1) * most), min(most, observed - (draws - 1) * least)
    margin = TIED * max(most, -least) + 1e-200
    slots, shift = np.zeros(_STEPS + 2, np.uint16), np.uint32(0)
    if size > room:
        per_step = _STEPS / (max(high - low, 0.0) + 4 * margin)
        for i in range(size):
            keys[i] = np.int32(
                min(max((weights[i] - low + 2 * margin) * per_step + 1, 0), _STEPS + 1)
            )
        while True:  # The finest grid that leaves few enough, with its two ends kept apart.
            for i in range(size):
                slots[(keys[i] + (np.uint32(1) << shift) - np.uint32(1)) >> shift] = 1
            used = 0
            for i in range((_STEPS >> shift) + 2):
                used += slots[i]
                slots[i] = 0
            if used <= room:
                break
            shift += np.uint32(1 + (used > 3 * room))
    atoms, count = np.zeros((min(size, room), _SQUARE + 1)), 0
    for i in range(size):
        key = (keys[i] + (np.uint32(1) << shift) - np.uint32(1)) >> shift
        if not slots[key]:
            count += 1
            slots[key] = count
        atom, odds = atoms[slots[key] - 1], terms[PROB, i] / (1 - terms[PROB, i])
        atom[3] += odds * atom[2]
        atom[2] += odds * atom[1]
        atom[1] += odds
        atom[_WEIGHT] += odds * weights[i]
        atom[_SQUARE] += odds * weights[i] ** 2
    total = lost = 0.0
    for atom in atoms[:count]:
        atom[_WEIGHT] = weight = atom[_WEIGHT] / atom[1]
        within = atom[_SQUARE] - atom[1] * weight * weight
        total += atom[1]
        lost += within * (within > 1e-12 * atom[_SQUARE]) * (low <= weight <= high)
    return atoms[:count], lost / total


@lean_kernel
def _beyond(
    ways: Float64Array, count: int, threshold: float, tie: float, slope: float
) -> tuple[float, float, float]:
    """The odds of the (sum, odds) `ways` up to `threshold`, from it on, and in all."""
    sums, odds = ways[0], ways[1]
    left = right = total = 0.0
    for i in range(count):
        gap = threshold - sums[i]
        left += odds[i] * _step(gap + tie, slope)
        right += odds[i] * _step(tie - gap, slope)
        total += odds[i]
    return left, right, total


@inline
def _step(gap: float, slope: float) -> float:
    return min(max(0.5 + slope * gap, 0.0), 1.0)


@kernel
def few_draw_tails(
    terms: Float64Array, size: int, draws: int, observed: float
) -> tuple[float, float]:
    """log P(S* ≤ S) and log P(S* ≥ S), or NaN where they would not be accurate."""
    atoms, lost = _atoms(terms, size, draws, observed)
    tie = 1e-100
    for atom in atoms:
        tie = max(tie, TIED * abs(atom[_WEIGHT]))
    # A sum is spread evenly over a width that gives back the lost variance.
    slope = 1 / max(math.sqrt(12 * draws * lost), tie)
    # ``ways[j]`` are those to draw j cells from the atoms so far.
    ways, counts = (
        np.empty((draws, 2, MOST_ATOMS * (MOST_ATOMS + 1) // 2)),
        np.zeros(draws, np.intp),
    )
    ways[0, 0, 0], ways[0, 1, 0], counts[0] = 0.0, 1.0, 1
    left = right = total = 0.0
    for atom in atoms:
        for own in range(1, draws + 1):
            threshold, rest = observed - own * atom[_WEIGHT], draws - own
            found = _beyond(ways[rest], counts[rest], threshold, tie, slope)
            left, right = left + atom[own] * found[0], right + atom[own] * found[1]
            total += atom[own] * found[2]
        for j in range(draws - 1, 0, -1):
            for own in range(1, j + 1):
                earlier, sums, odds = (
                    ways[j - own],
                    ways[j, 0, counts[j] :],
                    ways[j, 1, counts[j] :],
                )
                for i in range(counts[j - own]):
                    sums[i], odds[i] = (
                        earlier[0, i] + own * atom[_WEIGHT],
                        earlier[1, i] * atom[own],
                    )
                counts[j] += counts[j - own]
    if not min(left, right) > total * _SMALLEST_JOINED_TAIL * (lost > 0):
        return math.nan, math.nan
    return min(math.log(left / total), 0.0), min(math.log(right / total), 0.0)
