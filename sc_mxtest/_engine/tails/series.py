"""The double saddlepoint from six cumulants, for the many pairs that are not far from null.

Given the number of draws, the cumulant generating function of the standardised sum is nearly
s²/2 + γ₃ s³/3! + ... + γ₆ s⁶/6!. Its saddlepoint takes no pass over the bins, so all pairs go
side by side in vector lanes. A pair whose last term matters is left for the bins.
"""

import math

import numpy as np

from ..._core.kernels import exp64, inline, kernel, lean_kernel, log1p64, log64
from ..._core.kernels.types import Float32Array, Float64Array
from ..._core.null.conditional import weight_of_integral
from ..._core.null.formula import lugannani_rice
from ..sums.binned import ALL_BINS, BinSums, Places, Rows, listed
from .inputs import ERROR_RATIO, LEFT, RIGHT, STATISTIC, KernelInputs, allowed_error

f32 = np.float32
_ORDERS, _SQUARED_ORDERS = 7, 5  # Of Σ p aᵏ and of Σ p² aᵏ.
_MOMENTS = listed((ALL_BINS, _ORDERS))
_DRAWS, _OBSERVED, _RESULT, _ROWS = 12, 13, 14, 18
_LANES = 72  # Pairs at a time. Not a power of two, so that the rows spread over the cache.
# Each source's error in log p, over its own size. `benchmarks/tail_thresholds.py` measures them.
_LAST_TERM_ERROR = 0.5
_NARROW_BIN_ERROR = 0.003  # Of the variance, times q: a bin's p² is taken not to vary with a.
_INTEGRAL_ERROR = 0.3  # Where the integral has a weight, the formula is off by about this much.


@inline
def _about(c: float, m0: float, m1: float, m2: float, m3: float, m4: float) -> tuple[float, ...]:
    """Moments 1 to 4 about c, from those about 0."""
    second = m2 - c * (2 * m1 - c * m0)
    third = m3 - c * (3 * m2 - c * (3 * m1 - c * m0))
    return m1 - c * m0, second, third, m4 - c * (4 * m3 - c * (6 * m2 - c * (4 * m1 - c * m0)))


@lean_kernel
def _solve(lanes: Float64Array) -> None:
    """From each pair's moments, draws and sum to its result, as rows of `_LANES`."""
    for i in range(_LANES):
        m0, m1, m2 = lanes[i], lanes[i + _LANES], lanes[i + 2 * _LANES]
        m3, m4 = lanes[i + 3 * _LANES], lanes[i + 4 * _LANES]
        m5, m6 = lanes[i + 5 * _LANES], lanes[i + 6 * _LANES]
        q0, q1, q2 = lanes[i + 7 * _LANES], lanes[i + 8 * _LANES], lanes[i + 9 * _LANES]
        q3, q4 = lanes[i + 10 * _LANES], lanes[i + 11 * _LANES]
        draws, observed = lanes[i + _DRAWS * _LANES], lanes[i + _OBSERVED * _LANES]
        per_draw, q = 1 / (m0 - q0), q0 / m0
        c = (m1 - q1) * per_draw
        m6 -= c * (6 * m5 - c * (15 * m4 - c * (20 * m3 - c * (15 * m2 - c * (6 * m1 - c * m0)))))
        m5 -= c * (5 * m4 - c * (10 * m3 - c * (10 * m2 - c * (5 * m1 - c * m0))))
        m1, m2, m3, m4 = _about(c, m0, m1, m2, m3, m4)
        q1, q2, q3, q4 = _about(c, q0, q1, q2, q3, q4)

        unit2 = 1 / (m2 - q2)
        unit = math.sqrt(unit2)
        unit3, unit4 = unit * unit2, unit2 * unit2
        z = (observed - c * draws - m1) * unit
        of_third, of_fourth = 3 - 2 * q, 7 - q * (12 - 6 * q)  # Of p², in a cell's cumulants.
        g3, with_draws = (m3 - of_third * q3) * unit3, (m2 - of_third * q2) * unit2
        g4 = (m4 - of_fourth * q4) * unit4 - 3 * with_draws * with_draws * per_draw
        b3, b4, b5, b6 = m3 * unit3, m4 * unit4, m5 * unit3 * unit2, m6 * unit3 * unit3
        g5 = b5 - 10 * b3 * per_draw
        g6 = b6 - per_draw * (15 * b4 + 10 * b3 * b3 - 30 * per_draw)

        s = z / max(1 + g3 * z / 2, 0.5)
        for _ in range(3):
            mean = s * (1 + s * (g3 / 2 + s * (g4 / 6 + s * (g5 / 24 + s * g6 / 120))))
            step = (z - mean) / (1 + s * (g3 + s * (g4 / 2 + s * (g5 / 6 + s * g6 / 24))))
            s += step
        # w² = s² (1 + s × deviance), and u² = s² (1 + s × curvature).
        deviance = 2 * g3 / 3 + s * (g4 / 4 + s * (g5 / 15 + s * g6 / 72))
        curvature = g3 + s * (g4 / 2 + s * (g5 / 6 + s * g6 / 24))
        variance = 1 + s * curvature
        curvature -= variance * per_draw * (2 * q1 * unit + s * q)
        w, u, side = math.sqrt(1 + s * deviance), math.sqrt(1 + s * curvature), np.sign(s + 1e-300)
        near = lugannani_rice(abs(s) * w, side * (deviance - curvature) / (w * u * (w + u)))
        far = log1p64(-exp64(near))

        shift, s2 = s * per_draw, s * s
        fourth = (m4 - q4) * unit4 + s * (b5 + s * b6 / 2) - shift * (4 * b3 - 6 * shift)
        weight = weight_of_integral(min(near, far), log64(u / w), fourth / variance**2, m0 - q0)
        # Terms 5 and 6 are those of small propensities, and terms 3 and 4 of even ones.
        last = b6 * s2 * s2 * (s2 / 720 + 1 / 48) * (_LAST_TERM_ERROR + 15 * q)
        last += (
            q * abs(b5 * s) * s2 * (s2 / 8 + 1)
            + q * q * (s2 + 1) * (abs(b3) * (1 + abs(s)) + b4 * s2) / 6
        )
        level = (_NARROW_BIN_ERROR * q + abs(draws - m0) * per_draw) * (s2 + 1)
        error = last + level + abs(step) * (1 + abs(s)) + _INTEGRAL_ERROR * weight
        lanes[i + (_RESULT + STATISTIC) * _LANES] = z
        lanes[i + (_RESULT + LEFT) * _LANES] = far if side > 0 else near
        lanes[i + (_RESULT + RIGHT) * _LANES] = near if side > 0 else far
        is_sound = (q < 0.5) & (near < 0) & (w > 0) & (u > 0) & (variance > 0)
        ratio = error / allowed_error(near) if is_sound else math.inf
        lanes[i + (_RESULT + ERROR_RATIO) * _LANES] = ratio


@kernel
def _test(
    inputs: KernelInputs,
    units: Float64Array,
    places: Places,
    moments: tuple[Float32Array, Float32Array],
    out: Float64Array,
) -> None:
    (pairs, genes, targets), (rows, squares) = places, moments
    residual, own_cells, own_means = inputs.residual, inputs.own_cells, inputs.own_means
    flat, own = np.ones(_ROWS * _LANES), np.empty(inputs.most_own, f32)
    lanes = flat.reshape(_ROWS, _LANES)
    for first in range(0, len(pairs), _LANES):
        n_lanes = min(_LANES, len(pairs) - first)
        for lane in range(n_lanes):
            i = first + lane
            gene, target = genes[i], targets[i]
            start, unit = np.uint64(inputs.own_edges[target]), f32(units[gene])
            n_own = np.uint64(inputs.own_edges[target + 1]) - start
            for j in range(n_own):
                own[j] = residual[gene, np.uint32(own_cells[start + j])]
            m0 = m1 = m2 = m3 = m4 = m5 = m6 = q0 = q1 = q2 = q3 = q4 = f32(0)
            for j in range(n_own):
                p, a = own_means[start + j], own[j] * unit
                p1, a2 = p * a, a * a
                p2, p3 = p * a2, p1 * a2
                p4 = p2 * a2
                m0, m1, m2, m3, m4 = m0 + p, m1 + p1, m2 + p2, m3 + p3, m4 + p4
                m5, m6 = m5 + p3 * a2, m6 + p4 * a2
                q0, q1, q2, q3, q4 = q0 + p * p, q1 + p * p1, q2 + p * p2, q3 + p * p3, q4 + p * p4
            of_own, of_squares = (m0, m1, m2, m3, m4, m5, m6), (q0, q1, q2, q3, q4)
            for k in range(_ORDERS):
                lanes[k, lane] = np.float64(rows[i, k]) + of_own[k]
            for k in range(_SQUARED_ORDERS):
                lanes[_ORDERS + k, lane] = np.float64(squares[i, k]) + of_squares[k]
            lanes[_DRAWS, lane] = inputs.sum_x[target]
            lanes[_OBSERVED, lane] = inputs.observed[pairs[i]] * units[gene]
        _solve(flat)
        for k in range(4):
            for lane in range(n_lanes):
                out[k, pairs[first + lane]] = lanes[_RESULT + k, lane]


def tails_by_series(inputs: KernelInputs, binned: BinSums, out: Float64Array) -> None:
    """Fill `out` for the pairs of `binned`."""
    bins = binned.bins
    no_more = 0, bins.n_bins, bins.n_bins, bins.unit
    rows = binned.moments(Rows(_MOMENTS, *no_more), 1)
    squares = binned.moments(Rows(_MOMENTS[:_SQUARED_ORDERS], *no_more), 2)
    _test(inputs, bins.unit, binned.places, (rows, squares), out)
