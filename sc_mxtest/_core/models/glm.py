"""Generalised linear models with the canonical or log link."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..kernels import kernel
from ..kernels.simd import isolated_empty
from ..kernels.types import Float32Array, Float64Array, IntArray
from .design import Design, Whitening
from .dispersion import dispersion_of_runs
from .families import Family
from .newton import maximise, predict_means, start_intercepts

_NO_OFFSET = np.empty(0, np.float32)


@kernel
def find_coefficients(
    y: Float32Array,
    offset: Float32Array,
    columns: Float32Array,
    runs: IntArray,
    binary: bool,
    has_dispersion: bool,
    coefficients: Float64Array,
) -> float:
    """Fill `coefficients`, and return the dispersion. `offset` may be empty.

    The negative binomial is a Poisson fit, the dispersion given its means, and a refit.
    """
    coefficients.fill(0)
    intercepts = coefficients[: len(coefficients) - len(columns)]
    total, level, dispersion = start_intercepts(y, runs, binary, intercepts), 0.0, np.float64(0)
    for i in range(len(offset)):
        level += offset[i]
    for i in range(len(intercepts) if len(offset) else 0):
        intercepts[i] -= level / len(offset)
    while True:
        maximise(y, offset, columns, runs, binary, dispersion, total, coefficients)
        if dispersion or not has_dispersion:
            return dispersion
        mean = isolated_empty(len(y))
        predict_means(columns, runs, coefficients, binary, mean)
        for i in range(len(offset)):
            mean[i] *= math.exp(offset[i])
        dispersion = dispersion_of_runs(y, mean, runs)
        if not dispersion:
            return dispersion


def fit_coefficients(
    y: Float32Array, design: Design, family: Family, offset: Float32Array = _NO_OFFSET
) -> tuple[Float64Array, float]:
    """Fit a Bernoulli, Poisson or negative-binomial GLM: (intercepts then slopes, dispersion)."""
    found, kind = np.empty(design.n_strata + len(design.columns)), family.is_binary
    layout = design.columns, design.runs
    return found, find_coefficients(y, offset, *layout, kind, family.has_dispersion, found)


def fitted_means(
    design: Design,
    coefficients: NDArray[np.float64],
    family: Family,
) -> NDArray[np.float32]:
    """The mean of each row of `design` under `coefficients`."""
    out = np.empty(len(design), np.float32)
    predict_means(design.columns, design.runs, coefficients, family.is_binary, out)
    return out


@dataclass(frozen=True)
class GlmFit:
    """A fitted GLM. `dispersion` is 1/θ for the negative binomial, and otherwise 0."""

    family: Family
    intercept: float
    slopes: NDArray[np.float64]
    dispersion: float
    mean: NDArray[np.float64]
    leverage: float

    def predict(
        self, z: NDArray[np.float64], offset: NDArray[np.float64] | None = None
    ) -> NDArray[np.float64]:
        """The fitted mean at new covariates."""
        shift = 0.0 if offset is None else offset
        return self.family.inverse_link(self.intercept + z @ self.slopes + shift)


def fit_glm(
    y: NDArray[np.floating],
    z: NDArray[np.float64],
    family: Family,
    offset: NDArray[np.float64] | None = None,
) -> GlmFit:
    """Regress `y` on an intercept and the columns of `z`. A redundant column gets the slope 0."""
    strata = np.zeros(len(y), np.int32)
    whitening = Whitening.learn(z, strata, 1)
    columns = whitening.columns(z, strata)
    design = Design(columns.astype(np.float32), strata, 1)
    shift = 0.0 if offset is None else offset
    if family.is_continuous:
        level = np.mean(y - shift)
        coefficients, dispersion = np.append(level, columns @ (y - shift - level) / len(y)), 0.0
    else:
        coefficients, dispersion = fit_coefficients(
            np.array(y, np.float32),
            design,
            family,
            _NO_OFFSET if offset is None else offset.astype(np.float32),
        )
    slopes = coefficients[1:] @ whitening.transform
    mean = family.inverse_link(coefficients[0] + coefficients[1:] @ columns + shift)
    intercept = coefficients[0] - whitening.centres[:, 0] @ slopes
    return GlmFit(family, intercept, slopes, dispersion, mean, design.leverage)
