"""The bound for any working regression, from its values on the held-out rows."""

from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from ..models.families import Family
from .slope import Floats, RowSets, divide, moment_dispersion, normal_slope, score_slope


@dataclass(frozen=True)
class Rows:
    """What each row brings to the bound."""

    y: Floats
    mean: Floats  #: m, any estimate of E[y|z]
    centred: Floats  #: U
    signal: Floats  #: the part of U that follows x: all of it, less any Monte Carlo noise
    variance: Floats  #: V
    weight: Floats
    batch: NDArray[np.intp]  #: rows that share one are dependent

    def __getitem__(self, rows: NDArray[np.bool_]) -> Rows:
        return Rows(*(getattr(self, field.name)[rows] for field in fields(self)))


@dataclass(frozen=True)
class Rule:
    """Which bound to compute."""

    level: float
    gap: str
    batched: bool
    score_family: Family | None  #: if given, the bound is also held under this family's score bound


def bound_folds(
    rows: Rows, folds: list[NDArray[np.bool_]], signs: list[int], rule: Rule
) -> tuple[float, float]:
    """The gap's estimate, and the largest bound over the folds and the signs of U.

    Each gets an equal share of the level. Folds train one another, so they may not be pooled.
    """
    rule = replace(rule, level=rule.level / (len(folds) * len(signs)))
    signed = [replace(rows, centred=s * rows.centred, signal=s * rows.signal) for s in signs]
    results = np.array([[_bound(each[fold], rule) for fold in folds] for each in signed])
    bound = float(results[..., 1].max())
    return max(float(results[..., 0].mean(axis=1).max()), bound), bound


def _bound(rows: Rows, rule: Rule) -> tuple[float, float]:
    """Estimate and bound mean R / sqrt(mean V) for the mMSE gap, or mean R for the MACM gap."""
    root = 0.5 if rule.gap == "mmse" else 0.0
    residual, pull = rows.y - rows.mean, rows.weight * rows.centred
    variance = rows.weight * rows.variance
    cross, square, size = pull @ residual, variance.sum(), rows.weight.sum()
    if cross <= 0 or square <= 0:
        return 0.0, 0.0

    # The delta method, for a ratio whose weights are divided by their own sum.
    influence = pull * residual - cross * (
        root * variance / square + (1 - root) * rows.weight / size
    )
    if rule.batched:
        influence = np.bincount(np.unique(rows.batch, return_inverse=True)[1], influence)
    units = len(influence)
    quantile = -stdtrit(units - 1 if rule.batched else np.inf, rule.level)
    slope = normal_slope(cross, square, np.sqrt(units) * influence.std(ddof=1), quantile)

    if rule.score_family is not None and slope > 0:
        sets, dispersion = _response_moments(rows, float(cross / square), rule.score_family)
        uneven = (1 - root) * (variance - rows.weight * square / size)
        slope = min(
            slope, score_slope(cross, square, uneven @ uneven, sets, dispersion, quantile)[0]
        )
    scale = (square / size) ** (1 - root)
    return float(divide(cross, square) * scale), float(slope * scale)


def _response_moments(rows: Rows, slope: float, family: Family) -> tuple[RowSets, float]:
    """The variance and skewness of y under each slope, as `family` ties them to its mean."""
    residual, pull = rows.y - rows.mean, (rows.weight * rows.centred)[:, None]
    second, third = pull * pull, pull * pull * pull
    if family.is_continuous:  # Nothing ties them, so they are pooled over all rows.
        noise = residual - slope * rows.signal
        noise -= noise.mean()
        second, third = second * np.mean(noise**2), third * np.mean(noise**2 * noise)
        return RowSets(np.ones_like(pull), np.zeros_like(pull), (second,) * 2, (third,) * 3), 0.0
    mean = np.maximum(rows.mean, 0)
    dispersion = float(moment_dispersion(residual @ residual - mean.sum(), mean @ mean))
    sets = RowSets(mean[:, None], rows.signal[:, None], (second,) * 2, (third,) * 3)
    return sets, -1.0 if family.is_binary else dispersion
