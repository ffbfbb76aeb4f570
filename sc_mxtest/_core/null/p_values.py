"""From the two log tails of a statistic to a log p-value."""

import math
from typing import Any

import numpy as np
from scipy.special import log_ndtr

from ..kernels import exp64, inline, kernel, log1p64, log64
from ..kernels.types import Float64Array
from .formula import LOG_ROOT_TWO_PI, mills_ratio

Z_95 = 1.959964
_LOG_HALF = math.log(0.5) - 1e-12  # A score of 0 stays exactly that.
_NEGLIGIBLE_LEVERAGE = 0.002  # It moves a level of 0.05 by under half a percent of itself.


def log_p_value(left: Any, right: Any, alternative: str) -> Any:
    """The tail that `alternative` names. Two-sided is twice the smaller."""
    if alternative == "two-sided":
        return np.minimum(np.minimum(left, right) + np.log(2), 0)
    return np.minimum(left if alternative == "less" else right, 0)


def normal_tails(statistic: Any) -> tuple[Any, Any]:
    """The log left and right tails of the standard normal distribution."""
    near = log_ndtr(-np.abs(statistic))
    far = np.log1p(-np.exp(near))
    return np.where(statistic < 0, near, far), np.where(statistic < 0, far, near)


def shrinkage(leverage: Any) -> Any:
    """The factor on a normal score, where both models were fitted on the rows under test.

    With `leverage` coefficients a row, the residuals have only 1 − `leverage` of the variance
    that the statistic has, so its normal score is too large by the root of that.
    """
    return np.sqrt(1 - np.maximum(leverage - _NEGLIGIBLE_LEVERAGE, 0))


@inline
def _log_normal_tail(z: float) -> float:
    return log64(mills_ratio(z)) - 0.5 * z * z - LOG_ROOT_TWO_PI


@kernel
def _scale_scores(log_tails: Float64Array, factors: Float64Array) -> None:
    """Multiply each tail's normal score by its factor. SciPy takes ten times as long."""
    smaller, z = np.empty(len(log_tails)), np.empty(len(log_tails))
    for i in range(len(z)):
        given = log_tails[i]
        complement = -given if given > -1e-8 else 1 - exp64(given)
        smaller[i] = min(given, log64(max(complement, 1e-300)))
    for i in range(len(z)):  # Abramowitz and Stegun's 26.2.22, then Newton's method.
        t = math.sqrt(-2 * smaller[i])
        z[i] = t - (2.30753 + 0.27061 * t) / (1 + t * (0.99229 + 0.04481 * t))
    for _ in range(2):
        for i in range(len(z)):
            z[i] += (_log_normal_tail(z[i]) - smaller[i]) * mills_ratio(z[i])
    for i in range(len(z)):
        z[i] = _log_normal_tail(z[i] * factors[i])
    for i in range(len(z)):
        given, near = log_tails[i], z[i]
        scaled = near if smaller[i] == given else log1p64(-exp64(near))
        moves = (factors[i] < 1) & (given < 0) & (given > -math.inf) & (smaller[i] < _LOG_HALF)
        log_tails[i] = scaled if moves else given


def allow_for_leverage(log_tail: Any, leverage: Any) -> Any:
    """Widen a tail by the `shrinkage` of its normal score."""
    factor = shrinkage(leverage)
    if (factor == 1).all():
        return log_tail
    out = np.array(log_tail, float)
    _scale_scores(out.reshape(-1), np.broadcast_to(factor, out.shape).flatten())
    return out


def step_up(p_values: Any, n_tests: int | None = None) -> Any:
    """Rising `p_values` × tests / rank. The least is Simes' test, and each bounds a q-value."""
    return p_values * (n_tests or len(p_values)) / np.arange(1, len(p_values) + 1)
