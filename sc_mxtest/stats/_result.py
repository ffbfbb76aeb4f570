"""What a test on arrays returns."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from .._core.null.p_values import log_p_value
from .._core.pair import Alternative


@dataclass(frozen=True)
class Result:
    """The outcome of a test of whether x and y are independent given z.

    Attributes
    ----------
    statistic
        Standardised and signed, or the value of the user's own statistic.
    pvalue
        For the alternative that was asked for.
    log10_p
        Its logarithm, which stays finite where `pvalue` underflows.
    """

    statistic: float
    pvalue: float
    log10_p: float

    @classmethod
    def from_tails(
        cls, statistic: float, log_tails: Iterable[float], alternative: Alternative
    ) -> Result:
        """Choose from the log left and right tails. Two-sided is twice the smaller."""
        left, right = log_tails
        log_p = float(log_p_value(left, right, alternative))
        return cls(float(statistic), math.exp(log_p), log_p / math.log(10))
