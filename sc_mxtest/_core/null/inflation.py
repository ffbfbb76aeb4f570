"""Tails of a statistic whose variance is a multiple of what independent cells would give it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp

from ..models.families import Floats


@dataclass(frozen=True)
class Inflation:
    """The variance `factor` of each statistic, which is referred to a t with `freedom` degrees.

    A t of ν degrees has the normal score √((ν − ½) log(1 + t² / ν)), by Wallace (1959).
    """

    factor: Floats
    freedom: Floats

    def __getitem__(self, index: object) -> Inflation:
        return Inflation(self.factor[index], self.freedom[index])  # type: ignore[call-overload]

    def shrink(self, z: Floats) -> Floats:
        """The true normal score, from the one that independent cells would have."""
        t_squared = z * z / self.factor
        return np.sign(z) * np.sqrt((self.freedom - 0.5) * np.log1p(t_squared / self.freedom))

    def stretch(self, z: Floats | float) -> Floats:
        """The inverse of `shrink`."""
        t_squared = self.freedom * np.expm1(np.minimum(z * z / (self.freedom - 0.5), 50))
        return np.sign(z) * np.sqrt(self.factor * t_squared)

    def widen(self, log_tail: Floats) -> Floats:
        """The true log tail, from the one that independent cells would have."""
        return log_ndtr(self.shrink(ndtri_exp(log_tail)))

    def stricter(self, level: Floats | float) -> Floats:
        """The one-sided level at which independent cells' test has the true `level`."""
        return np.maximum(ndtr(self.stretch(ndtri(level))), 1e-300)
