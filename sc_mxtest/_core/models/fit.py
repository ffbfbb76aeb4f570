"""What every model of a conditional mean returns."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .families import Floats


@dataclass(frozen=True)
class Fit:
    """A fitted conditional mean.

    Attributes
    ----------
    mean
        The fitted mean of each row; out of fold for a scikit-learn estimator.
    predict
        The means at new rows of z. None where the means were given as an array.
    support
        The columns of z that a linear model uses.
    coefficients
        The lasso's coefficients, per standard deviation of each column.
    penalised
        For a post-lasso fit, the lasso that chose its columns.
    dispersion
        1/θ for the negative binomial, unless an estimator fitted it; else 0.
    leverage
        For a GLM, its coefficients for each row.
    """

    mean: Floats
    predict: Callable[[Floats], Floats] | None = None
    support: NDArray[np.intp] | None = None
    coefficients: Floats | None = None
    penalised: Fit | None = None
    dispersion: float = 0.0
    leverage: float = 0.0
