"""One pair with its two models fitted."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

import numpy as np

from .._errors import InputError, check_choice
from .models.distribution import ConditionalDistribution
from .models.families import Floats
from .models.fit import Fit
from .null import log_tails, log_tails_given_total
from .null.p_values import allow_for_leverage, normal_tails
from .null.resampling import studentise

Residual = Literal["score", "raw"]
Alternative = Literal["two-sided", "less", "greater"]
_SEPARATED = 0.005  # A separated logistic fit stops within about 0.001 of the 0s and 1s.


@dataclass(frozen=True)
class Pair:
    """x, its distribution given z, and the residual a of y.

    `centre` has been taken from a. `is_score` says that a is the score residual, and `leverage` is
    the coefficients a row where both models are GLMs: see `allow_for_leverage`.
    """

    x: Floats
    distribution: ConditionalDistribution
    residual: Floats
    centre: float = 0.0
    is_score: bool = False
    leverage: float = 0.0

    @classmethod
    def from_fits(
        cls,
        x: Floats,
        distribution: ConditionalDistribution,
        y: Floats,
        y_fit: Fit,
        residual: Residual,
    ) -> Pair:
        """Form the residual of the kind that `residual` names."""
        values, centre = y - y_fit.mean, 0.0
        if np.abs(values).max() <= 1e-9 * np.ptp(y) or np.ptp(y) == 0:
            values[:] = 0  # z determines y, and what is left is rounding.
        elif residual == "score":
            if y_fit.dispersion:
                values /= 1 + y_fit.dispersion * y_fit.mean
            centre = float(values @ distribution.variance / distribution.variance.sum())
        return cls(x, distribution, values - centre, centre, residual == "score")

    @property
    def keeps_total(self) -> bool:
        """Whether a redraw of x has as many treated rows as x."""
        return self.is_score and self.distribution.family.is_binary

    def _allowing_for_fits(self, tails: Iterable[float]) -> tuple[float, float]:
        """Both log tails, allowing for the fits unless the residual is the published one."""
        left, right = allow_for_leverage(np.array(tails), self.leverage * self.is_score)
        return left, right

    @cached_property
    def statistic(self) -> float:
        """Σ (x - E[x|z]) a, over its standard deviation when x is redrawn."""
        spread = np.sqrt(self.distribution.variance @ self.residual**2)
        return float((self.x - self.distribution.mean) @ self.residual / spread) if spread else 0.0

    def saddlepoint_tails(self, *, refine: bool) -> tuple[float, float]:
        """The log left and right tails of the statistic when x is redrawn."""
        if not self.residual.any():
            return 0.0, 0.0
        if self.distribution.family.is_continuous:
            return self._allowing_for_fits(normal_tails(self.statistic))
        x, mean = self.x / self.distribution.scale, self.distribution.mean / self.distribution.scale
        if self.keeps_total:
            tails = log_tails_given_total(x, mean, self.residual + self.centre, refine=refine)
        else:
            binary = self.distribution.family.is_binary
            tails = log_tails(x, mean, self.residual, binary=binary, refine=refine)
        return self._allowing_for_fits(tails)


def check_options(residual: Residual, alternative: Alternative) -> None:
    """Refuse an unknown residual or alternative."""
    check_choice("residual", residual, get_args(Residual))
    check_choice("alternative", alternative, get_args(Alternative))


def check_undetermined(x: Floats, distribution: ConditionalDistribution) -> None:
    """Refuse an x that its distribution leaves no room to vary."""
    if np.abs(x - distribution.mean).max() <= (
        1e-7 * np.ptp(x) if distribution.family.is_continuous else _SEPARATED
    ):
        raise InputError(
            "`z` determines `x`, so x has no variation left to test. Remove the covariates "
            "that copy or separate it."
        )


def studentised_sum(products: Floats) -> Floats:
    """√n mean / standard deviation, along the last axis."""
    return studentise(products.sum(axis=-1), np.vecdot(products, products), products.shape[-1])
