"""The distribution of x given z, from which the tests redraw x."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..._errors import InputError
from ..._log import logger
from ..._random import Seed
from .families import Family, Floats
from .fit import Fit
from .learners import recalibrate
from .nuisance import Model, fit_model, is_estimator

_SCIPY_FAMILIES = {"bernoulli": "bernoulli", "poisson": "poisson", "norm": "gaussian"}
_CLEAR_EXCESS = 4  # Standard errors: a true Poisson count hardly ever gets a scale.


@dataclass(frozen=True)
class ConditionalDistribution:
    """Independent draws with these means.

    `scale` multiplies the family's unit variance. It is a Gaussian's variance; and for counts
    the size of each event, so that x is `scale` times a Poisson count.
    """

    family: Family
    mean: Floats
    scale: float | Floats = 1.0

    @cached_property
    def variance(self) -> Floats:
        """Var(x | z) of each row."""
        return self.scale * self.family.variance(self.mean)

    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        """`size` × rows draws."""
        return self.family.draw(np.broadcast_to(self.mean, (size, len(self.mean))), self.scale, rng)


def fit_distribution(
    x: Floats,
    z: Floats,
    family: Family,
    model: Model,
    *,
    rng: Seed = 0,
    unlabelled: tuple[Floats, Floats] | None = None,
    pooled: bool = True,
) -> ConditionalDistribution:
    """The distribution at the rows of `z`. With `unlabelled` rows, `pooled` fits on both sets."""
    if unlabelled is not None:
        check_fittable(model)
    if hasattr(model, "dist"):
        return _possible(_known_distribution(model, len(x), family), x)
    if unlabelled is None:
        mean = fit_x(x, z, family, model, rng).mean
    elif pooled:
        rows = np.concatenate([x, unlabelled[0]]), np.concatenate([z, unlabelled[1]])
        mean = fit_x(*rows, family, model, rng).mean[: len(x)]
    else:
        predict = fit_x(*unlabelled, family, model, rng).predict
        assert predict is not None
        mean = predict(z)
    distribution = distribution_around(x, mean, family)
    return distribution if is_fitted_here(model) else _possible(distribution, x)


def is_fitted_here(model: Model) -> bool:
    """Whether `model` is still to be fitted, unlike given means or a known distribution."""
    return is_estimator(model) or not (hasattr(model, "dist") or np.ndim(model))


def check_fittable(model: Model) -> None:
    """Refuse an `x_model` that has no use for unlabelled rows."""
    if not is_fitted_here(model):
        raise InputError(
            "`unlabelled` rows serve to fit `x_model`, but `x_model` is given already. "
            "Leave out one of the two."
        )


def fit_x(x: Floats, z: Floats, family: Family, model: Model, rng: Seed) -> Fit:
    """The mean of x given z. It sets the variance too, so a learner's is recalibrated."""
    fit = fit_model(x, z, family, model, rng=rng, argument="x_model")
    return recalibrate(fit, x, family) if is_estimator(model) else fit


def distribution_around(x: Floats, mean: Floats, family: Family) -> ConditionalDistribution:
    """The distribution with these means, and the scale that x shows around them."""
    scale = scale_around(x, mean, family)
    if family.is_count and scale > 1:
        logger.info(
            f"x varies {scale:.3g} times as much as a Poisson count, so it is redrawn as "
            f"{scale:.3g} times a Poisson count with the same mean."
        )
    return ConditionalDistribution(family, mean, scale)


def scale_around(x: Floats, mean: Floats, family: Family) -> float:
    """The scale of x around `mean`. For counts it is 1 unless they are clearly overdispersed."""
    if not family.is_count:
        return float(np.mean((x - mean) ** 2)) if family.is_continuous else 1.0
    excess = (x - mean) ** 2 - x
    if excess.sum() <= _CLEAR_EXCESS * (np.sqrt(2 * mean @ mean) + 1):
        return 1.0
    # Deep cells have larger events and larger residuals of y, so they may count for more.
    return 1 + max(float(excess.sum() / x.sum()), float(excess @ mean / (x @ mean + 1e-300)))


def _known_distribution(distribution: Any, n_rows: int, family: Family) -> ConditionalDistribution:
    name = distribution.dist.name
    if _SCIPY_FAMILIES.get(name) != family.name:
        raise InputError(
            f"`x_model` is a scipy.stats.{name} distribution and `x_family` is {family.name!r}. A "
            "known distribution is "
            "bernoulli, poisson or norm, with `x_family` 'bernoulli', 'poisson' or 'gaussian'."
        )
    mean = distribution.mean()
    mean = family.check_means(mean if np.ndim(mean) else np.full(n_rows, mean), n_rows, "x_model")
    return ConditionalDistribution(
        family, mean, np.ravel(distribution.var()) if family.is_continuous else 1.0
    )


def _possible(distribution: ConditionalDistribution, x: Floats) -> ConditionalDistribution:
    impossible = np.flatnonzero((distribution.variance == 0) & (x != distribution.mean))
    if len(impossible):
        row = impossible[0]
        raise InputError(
            f"`x_model` says that x is certain to be {distribution.mean[row]:g} in row {row}, but "
            "it is "
            f"{x[row]:g} ({len(impossible):,} such rows). Give every observed value some chance."
        )
    return distribution
