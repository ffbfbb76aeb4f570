"""The negative-binomial dispersion φ = 1/θ, by maximum likelihood at given means."""

import math

import numpy as np

from ..kernels import kernel, lean_kernel, log1p32
from ..kernels.types import Float32Array, Float64Array, IntArray
from .design import RUN_LENGTH, run_weight, split_runs

f32 = np.float32
_SMALLEST, _LARGEST = 1e-5, 1e4  # Single precision cannot tell a smaller φ from Poisson's 0.
_MAX_ITERATIONS = 40  # Enough for bisection alone to close that range.
_CONVERGED = 0.003  # A step relative to φ. Newton's error after it is about its square.
_CLOSED = 1.001  # The ratio of the bracket's ends, where rounding keeps Newton from settling.
_TABULATED = 512  # Larger counts use the digamma function's asymptote.


@kernel
def _tabulate(y: Float32Array) -> Float64Array:
    """The number of counts that exceed each of 0, 1, ..., `_TABULATED`."""
    # Four tables, so that a run of zeros does not wait on one counter.
    tables = np.zeros((_TABULATED + 2, 4), np.int32)
    for i in range(len(y)):
        tables[np.uint32(min(y[i], f32(_TABULATED + 1))), i & 3] += 1
    exceeding = np.zeros(_TABULATED + 2)
    for count in range(_TABULATED, -1, -1):
        exceeding[count] = exceeding[count + 1]
        for table in range(4):
            exceeding[count] += tables[count + 1, table]
    return exceeding


@lean_kernel
def _slope_and_curvature(
    y: Float32Array, mean: Float32Array, runs: IntArray, exceeding: Float64Array, phi: float
) -> tuple[float, float]:
    """The first two derivatives in φ of  Σ_{j<y} log(1 + jφ) − (y + 1/φ) log(1 + μφ)."""
    slope = curvature = 0.0
    for j in range(_TABULATED):
        ratio = j / (1 + j * phi)
        slope += exceeding[j] * ratio
        curvature -= exceeding[j] * ratio * ratio
    if exceeding[_TABULATED]:
        low = 1 + (_TABULATED - 0.5) * phi
        for i in range(len(y)):
            if y[i] > _TABULATED:
                high = 1 + (y[i] - 0.5) * phi
                span, log_ratio = high - low, math.log(high / low)
                slope += (span - log_ratio) / phi**2
                curvature -= (span - 2 * log_ratio + 1 / low - 1 / high) / phi**3
    narrow = f32(phi)
    for run in range(len(runs)):
        counts, means = y[runs[run, 0] : runs[run, 1]], mean[runs[run, 0] :]
        first = second = whole = f32(0)
        for i in range(len(counts)):
            x = narrow * means[i]
            shrink = f32(1) / (f32(1) + x)
            share = x * shrink
            gap = log1p32(x) - share
            # Where share is near 1, sum its whole part apart: that part cancels the table's.
            large = min(np.floor(x), f32(1))
            whole += large * counts[i]
            part = narrow * counts[i] * (-shrink if x >= f32(1) else share)
            first += gap - part
            second += part * (large + share) + share * share - f32(2) * gap
        first, second = first * run_weight(runs, run), second * run_weight(runs, run)
        slope += np.float64(first) / phi**2 - np.float64(whole) / phi
        curvature += np.float64(second) / phi**3 + np.float64(whole) / phi**2
    return slope, curvature


def estimate_dispersion(y: Float32Array, mean: Float32Array) -> float:
    """The φ of Var(y) = μ + φ μ². It is 0 where the counts are no more variable than Poisson."""
    return dispersion_of_runs(y, mean, split_runs(np.zeros(len(y), int), RUN_LENGTH))


@kernel
def dispersion_of_runs(y: Float32Array, mean: Float32Array, runs: IntArray) -> float:
    """`estimate_dispersion` over `runs`. Only rows without a count may stand for several."""
    excess = total = squares = np.float64(0)
    for run in range(len(runs)):
        counts, means = y[runs[run, 0] : runs[run, 1]], mean[runs[run, 0] :]
        run_excess = run_total = run_squares = f32(0)
        for i in range(len(counts)):
            run_excess += (counts[i] - means[i]) * (counts[i] - means[i]) - counts[i]
            run_total += means[i]
            run_squares += means[i] * means[i]
        weight = run_weight(runs, run)
        excess, total = excess + weight * run_excess, total + weight * run_total
        squares += weight * run_squares
    if not excess > _SMALLEST * squares:
        return 0.0
    exceeding = _tabulate(y)
    low, high = _SMALLEST, _LARGEST
    phi = min(excess / squares, _LARGEST / 10)
    for _ in range(_MAX_ITERATIONS):
        slope, curvature = _slope_and_curvature(y, mean, runs, exceeding, phi)
        if slope > 0:
            low = phi
        else:
            high = phi
        # The slope times (φ + 1/μ)² is nearly linear in φ, for small and for large counts.
        proposal = phi - slope / (curvature + 2 * slope / (phi + total / squares))
        if not low <= proposal <= high:
            proposal = math.sqrt(low * high)
        elif abs(proposal - phi) < _CONVERGED * phi:
            return proposal
        if high < _CLOSED * low:
            break
        phi = proposal
    return phi
