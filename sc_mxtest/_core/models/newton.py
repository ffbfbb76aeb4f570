"""Newton's method for logistic, Poisson and negative-binomial regression.

With m = exp(η), all three have the log-likelihood  y η − k log(1 + φ m) / φ:

=================  =======  ==========
family             k        φ
=================  =======  ==========
Bernoulli          1        1
negative binomial  1 + φ y  dispersion
Poisson            1        → 0
=================  =======  ==========

Coefficients are one intercept per stratum, then the slopes. A stratum whose responses are all 0
(or all 1) has an infinite intercept, the limit of the estimate, and is skipped.
"""

import math
from typing import Any

import numpy as np

from ..kernels import exp32, inline, kernel, lean_kernel, log1p32
from ..kernels.simd import isolated_empty
from ..kernels.types import Float32Array, Float64Array, IntArray
from .design import RUN_LENGTH, run_weight
from .families import LARGEST_PREDICTOR
from .gram import add_gram, gram_scratch

f32 = np.float32
_MAX_ITERATIONS = 100  # Most fits take under 10 passes; only separated data come near this.
_CONVERGED = 1e-3  # The squared length of the last step, in standard errors.
# A full Newton step leaves an error of about its length times its longest change in a coefficient.
_LEFT_BY_STEP = 2e-6  # That error, squared.
_FIRST_REACH = 4.0  # The longest change in a coefficient, which keeps exp from overshooting.
_REACH_GROWTH = 1.5  # While steps keep hitting the reach, so that a far optimum takes few.
_ROUNDING = 1e-6  # Of the log-likelihood, summed in single precision. A smaller fall is noise.
_STALE_HESSIAN = 0.003  # A step's mean squared change in η: past it, the weights have moved by 5%.
_TINY = 1e-12  # Keeps a stratum or a column without information from dividing by 0.
_RIDGE = 1e-6  # Steadies the step along separated directions; it does not move the optimum.
_MANY_SLOPES = 8  # Past this, the Hessian costs more than the rest of a pass.


@inline
def mean_of(predictor: np.float32, binary: bool) -> np.float32:
    """The inverse link."""
    odds = exp32(min(predictor, f32(LARGEST_PREDICTOR)))
    return odds / (f32(1) + odds) if binary else odds


@inline
def _add_four(total: np.float32, a: tuple[Any, ...], b: tuple[Any, ...]) -> np.float32:
    return total + a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]


@lean_kernel
def predict_run(
    columns: Float32Array, start: int, intercept: float, slopes: Float64Array, out: Float32Array
) -> None:
    """The linear predictor of ``len(out)`` rows of one stratum."""
    for i in range(len(out)):
        out[i] = intercept
    whole = len(slopes) // 4 * 4
    for j in range(0, whole, 4):  # Four columns share each load and store of the predictor.
        a, b, c, d = f32(slopes[j]), f32(slopes[j + 1]), f32(slopes[j + 2]), f32(slopes[j + 3])
        first, second = columns[j, start:], columns[j + 1, start:]
        third, fourth = columns[j + 2, start:], columns[j + 3, start:]
        for i in range(len(out)):
            out[i] = _add_four(out[i], (a, b, c, d), (first[i], second[i], third[i], fourth[i]))
    for j in range(whole, len(slopes)):
        column, slope = columns[j, start:], f32(slopes[j])
        for i in range(len(out)):
            out[i] += slope * column[i]


@lean_kernel
def predict_means(
    columns: Float32Array,
    runs: IntArray,
    coefficients: Float64Array,
    binary: bool,
    out: Float32Array,
) -> None:
    """Fill `out` with the fitted mean of each row."""
    slopes = coefficients[len(coefficients) - len(columns) :]
    for run in range(len(runs)):
        start = runs[run, 0]
        means = out[start : runs[run, 1]]
        predict_run(columns, start, coefficients[runs[run, 2]], slopes, means)
        for i in range(len(means)):
            means[i] = mean_of(means[i], binary)


@lean_kernel
def _working_response(
    y: Float32Array,
    eta: Float32Array,
    binary: bool,
    dispersion: float,
    score: Float32Array,
    weight: Float32Array,
) -> tuple[np.float32, ...]:
    """Fill the first two derivatives in η. Return the sums of the log-likelihood and of both."""
    likelihood = scores = weights = f32(0)
    largest = f32(LARGEST_PREDICTOR)
    for i in range(len(y)):  # A processor overlaps the steps of a short loop, so there are several.
        weight[i] = exp32(min(eta[i], largest))
    if binary or dispersion > 0:
        phi = f32(1.0 if binary else dispersion)
        theta, success, excess = f32(1) / phi, f32(binary), f32(0.0 if binary else dispersion)
        for i in range(len(y)):
            k = f32(1) + excess * y[i]
            likelihood += y[i] * min(eta[i], largest) - k * theta * log1p32(phi * weight[i])
        for i in range(len(y)):
            m, k = weight[i], f32(1) + excess * y[i]
            shrink = f32(1) / (f32(1) + phi * m)
            first = (y[i] - m * (f32(1) - success * y[i])) * shrink
            second = k * (m * shrink) * shrink
            score[i], weight[i] = first, second
            scores += first
            weights += second
    else:
        for i in range(len(y)):
            m = weight[i]
            likelihood += y[i] * min(eta[i], largest) - m
            score[i] = y[i] - m
            scores += y[i] - m
            weights += m
    return likelihood, scores, weights


@kernel
def _derivatives(
    y: Float32Array,
    offset: Float32Array,
    columns: Float32Array,
    runs: IntArray,
    coefficients: Float64Array,
    binary: bool,
    dispersion: float,
    with_hessian: bool,
    with_gram: bool,
    gradient: Float64Array,
    diagonal: Float64Array,
    border: Float64Array,
) -> float:
    """One pass over the rows. Return the log-likelihood, and fill its derivatives.

    The information matrix is `diagonal` over the intercepts; `border` holds its slope columns.
    Of many slopes, it has the products of two different ones only `with_gram`.
    """
    n_slopes = len(columns)
    n_strata = len(coefficients) - n_slopes
    eta, score = isolated_empty(RUN_LENGTH), isolated_empty(RUN_LENGTH)
    weight, weighted = isolated_empty(RUN_LENGTH), isolated_empty(RUN_LENGTH)
    scratch = gram_scratch(n_slopes if with_gram else 0)
    gradient.fill(0)
    if with_hessian:
        diagonal.fill(0)
        border.fill(0)
    likelihood = 0.0
    for run in range(len(runs)):
        start, stop, stratum = runs[run, 0], runs[run, 1], runs[run, 2]
        if math.isinf(coefficients[stratum]):
            continue
        size = stop - start
        predict_run(columns, start, coefficients[stratum], coefficients[n_strata:], eta[:size])
        shift = offset[start:stop]
        for i in range(len(shift)):
            eta[i] += shift[i]
        sums = _working_response(y[start:stop], eta, binary, dispersion, score, weight)
        stands_for = run_weight(runs, run)
        for i in range(size if stands_for != 1 else 0):
            score[i] *= stands_for
            weight[i] *= stands_for
        likelihood += stands_for * sums[0]
        gradient[stratum] += stands_for * sums[1]
        if with_hessian:
            diagonal[stratum] += stands_for * sums[2]
        for j in range(n_slopes):
            column = columns[j, start:]
            slope_score = cross = square = f32(0)
            for i in range(size):
                product = weight[i] * column[i]
                weighted[i] = product
                slope_score += score[i] * column[i]
                cross += product
                square += product * column[i]
            gradient[n_strata + j] += slope_score
            if not with_hessian:
                continue
            border[stratum, j] += cross
            border[n_strata + j, j] += square
            for k in range(j if n_slopes <= _MANY_SLOPES else 0):
                other, pair = columns[k, start:], f32(0)
                for i in range(size):
                    pair += weighted[i] * other[i]
                border[n_strata + j, k] += pair
        if with_gram:
            add_gram(columns, start, weight[:size], scratch, border[n_strata:])
    return likelihood


@kernel
def _newton_step(
    gradient: Float64Array, diagonal: Float64Array, border: Float64Array, step: Float64Array
) -> None:
    """Solve for `step`: eliminate the intercepts, then factor what is left by Cholesky."""
    n_strata, n_slopes = len(diagonal), border.shape[1]
    factor = np.empty((n_slopes, n_slopes))
    slopes = step[n_strata:]
    for j in range(n_slopes):
        slopes[j] = gradient[n_strata + j]
        for k in range(j + 1):
            factor[j, k] = border[n_strata + j, k]
        for stratum in range(n_strata):
            centre = border[stratum, j] / (diagonal[stratum] + _TINY)
            slopes[j] -= centre * gradient[stratum]
            for k in range(j + 1):
                factor[j, k] -= centre * border[stratum, k]
        for k in range(j + 1):
            left = factor[j, k]
            for i in range(k):
                left -= factor[j, i] * factor[k, i]
            if k < j:
                factor[j, k] = left / factor[k, k]
                slopes[j] -= factor[j, k] * slopes[k]
            else:
                factor[j, j] = math.sqrt(max(left, 0.0) + _RIDGE * border[n_strata + j, j] + _TINY)
        slopes[j] /= factor[j, j]
    for j in range(n_slopes - 1, -1, -1):
        for k in range(j + 1, n_slopes):
            slopes[j] -= factor[k, j] * slopes[k]
        slopes[j] /= factor[j, j]
    for stratum in range(n_strata):
        left = gradient[stratum]
        for j in range(n_slopes):
            left -= border[stratum, j] * slopes[j]
        step[stratum] = left / (diagonal[stratum] + _TINY)


@kernel
def start_intercepts(
    y: Float32Array, runs: IntArray, binary: bool, intercepts: Float64Array
) -> float:
    """Set `intercepts` to their estimates without slopes. Return the sum of `y`."""
    totals, sizes = np.zeros(len(intercepts)), np.zeros(len(intercepts))
    for run in range(len(runs)):
        values = y[runs[run, 0] : runs[run, 1]]
        run_total = f32(0)
        for i in range(len(values)):
            run_total += values[i]
        totals[runs[run, 2]] += run_total
        sizes[runs[run, 2]] += len(values) * run_weight(runs, run)
    total = 0.0
    for stratum in range(len(intercepts)):
        rest = sizes[stratum] - totals[stratum] if binary else sizes[stratum]
        intercepts[stratum] = math.log(totals[stratum] / rest if totals[stratum] else 0.0)
        total += totals[stratum]
    return total


@kernel
def maximise(
    y: Float32Array,
    offset: Float32Array,
    columns: Float32Array,
    runs: IntArray,
    binary: bool,
    dispersion: float,
    total: float,
    coefficients: Float64Array,
) -> None:
    """Move `coefficients` to the maximum of the likelihood. `total` is the sum of `y`."""
    size, n_slopes = len(coefficients), len(columns)
    gradient, step = np.zeros(size), np.zeros(size)
    diagonal, border = np.zeros(size - n_slopes), np.zeros((size, n_slopes))
    best, decrement, reach = -math.inf, math.inf, _FIRST_REACH
    for iteration in range(_MAX_ITERATIONS):
        with_hessian = n_slopes <= _MANY_SLOPES or decrement > _STALE_HESSIAN * diagonal.sum()
        # Before any slope has moved, the weights are nearly even, and the columns orthogonal.
        is_rough = n_slopes > _MANY_SLOPES and iteration == 0 and not dispersion
        with_gram = n_slopes > _MANY_SLOPES and with_hessian and not is_rough
        likelihood = _derivatives(
            y, offset, columns, runs, coefficients, binary, dispersion, with_hessian, with_gram,
            gradient, diagonal, border,
        )  # fmt: skip
        rounding = _ROUNDING * (abs(best) + total)
        if not likelihood >= best - rounding:
            for j in range(size):
                step[j] /= 2
                coefficients[j] -= step[j]
            decrement = math.inf
            continue
        best = likelihood
        _newton_step(gradient, diagonal, border, step)
        decrement = longest = 0.0
        for j in range(size):
            decrement += step[j] * gradient[j]
            longest = max(longest, abs(step[j]))
        if iteration == 0 and not dispersion:
            # New slopes raise the total mean by this much: take it out now, and save a pass.
            information = diagonal.sum() + _TINY
            rise = min(0.5 * decrement / information, 1.0) * min(2 * information / total - 1, 1.0)
            for j in range(size - n_slopes if total else 0):
                step[j] -= rise
        for j in range(size):
            step[j] *= reach / max(longest, reach)
            coefficients[j] += step[j]
        if longest > reach:
            reach *= _REACH_GROWTH
        if is_rough:
            decrement = math.inf
        if decrement < _CONVERGED or (with_hessian and decrement * longest**2 < _LEFT_BY_STEP):
            return
    for j in range(size):  # Fall back to the last point whose likelihood was checked.
        coefficients[j] -= step[j]
