"""The exact tail of a weighted sum given the number of draws, by inverting its transform.

The integral along t is that of `integral`. At each of its nodes, the part of the transform that
belongs to n draws is a mean over the circle,

    (1/M) Σ exp(K(r + iθ, c + it) − iθ n),   for M evenly spaced θ.

This also picks up n ± M draws, which M makes negligible. Where n is large, all but the few θ
nearest to the peak are negligible too.
"""

import math

import numpy as np

from ..kernels import exp32, inline, kernel, lean_kernel, log1p32, log64
from ..kernels.types import Float32Array, Float64Array
from .cumulants import COUNT, MEAN, PROB, VARIANCE, tilt_by
from .integral import (
    FIRST_NODES,
    LEAST_LUMPY_NODES,
    MOST_NODES,
    NEVER_DRAWN,
    angle_of,
    more_nodes,
    period_for,
    rotation,
    tails_from_nodes,
    trapezoid,
    whole_cells,
)
from .joint import Joint, rebalance

f32 = np.float32
_LIGHT = 0.1  # Under this q, three orders of a term's logarithm are within 0.2% of it.
_ALIAS_WIDTHS = 3.8  # M, in standard deviations of N: n ± M draws then weigh about 0.1%.
_PEAKED_VARIANCE = 9.0  # From this variance of N on, the θ beyond `_PEAK_ANGLES` weigh 0.1%.
_PEAK_ANGLES = 5
_EDGEWORTH_VARIANCE = 1.9  # From here on, Edgeworth's series gives P(N = n) to 0.1%.
# Nodes are added until the lump that they leave unresolved at S is this share of the tail. The tail
# is then off by half of it at most. More is allowed once the nodes have grown costly.
_MOST_TIED, _MOST_TIED_LATER = 0.01, 0.1
_MULTIPLIED = 4  # Up to this many cells, a product is cheaper than a logarithm.
_MANY_TERMS = 24  # More are worth merging, where the nodes cannot tell them apart.
_MERGED_PHASE = 0.25  # The most, in radians, by which merged terms differ at the last node.
_MERGING_SLOTS = 4096


@inline
def _angles(variance: float) -> tuple[int, int]:
    """M for this variance of N, and how many of the M angles count."""
    around = math.ceil(_ALIAS_WIDTHS * math.sqrt(variance)) + 2
    return around, around if variance < _PEAKED_VARIANCE else _PEAK_ANGLES


@inline
def _log_of_cell(q: np.float32, x: np.float32, y: np.float32) -> tuple[np.float32, np.float32]:
    """log(1 + q (x + iy)), as its real and imaginary parts."""
    x, y = q * x, q * y
    real = f32(0.5) * log1p32(max(x * (f32(2) + x) + y * y, f32(-0.9999999)))
    return real, angle_of(y, f32(1) + x)


@lean_kernel
def log_prob_of_total(terms: Float64Array, size: int, draws: float) -> float:
    """log P(N = `draws`), for terms that expect about that many."""
    count, prob = terms[COUNT], terms[PROB]
    mean = variance = third = fourth = 0.0
    for i in range(size):
        spread = prob[i] * (1 - prob[i])
        mean += count[i] * prob[i]
        variance += count[i] * spread
        third += count[i] * spread * (1 - 2 * prob[i])
        fourth += count[i] * spread * (1 - 6 * spread)
    if variance > _EDGEWORTH_VARIANCE and abs(mean - draws) < 1e-3:
        correction = fourth / (8 * variance**2) - 5 * third**2 / (24 * variance**3)
        return correction - 0.5 * math.log(2 * math.pi * variance)
    around, used = _angles(variance)
    total = 1.0
    for step in range(1, used // 2 + 1):
        x, y = rotation(step / around)
        modulus, phase = 0.0, -2 * math.pi * draws * step / around
        for i in range(size):
            cells, q = whole_cells(count[i], prob[i]) if prob[i] > _LIGHT else (count[i], prob[i])
            real, imaginary = _log_of_cell(f32(q), x, y)
            modulus += cells * real
            phase += cells * imaginary
        total += (1 if 2 * step == around else 2) * math.exp(modulus) * math.cos(phase)
    return math.log(max(total / around, 1e-300))


@kernel
def tilted_terms(
    terms: Float64Array, size: int, side: float, r: float, s: float, centre: float
) -> Float64Array:
    """The terms of `side` × S under the tilt (r, s), with `centre` taken from each weight."""
    out = np.empty((4, size))
    for i in range(size):
        m, v = side * terms[MEAN, i], terms[VARIANCE, i]
        out[PROB, i] = tilt_by(terms[PROB, i], r + s * (m + 0.5 * s * v))[0]
        out[COUNT, i], out[MEAN, i], out[VARIANCE, i] = terms[COUNT, i], m + s * v - centre, v
    return out


@kernel
def _merged(terms: Float64Array, width: float) -> tuple[Float64Array, int]:
    """Merge the terms that have about the same q, and weights within `width` of each other."""
    out, size = np.empty_like(terms), 0
    # Two keys that share a slot only merge less.
    n_slots = _MERGING_SLOTS if terms.shape[1] > _MERGING_SLOTS // 16 else _MERGING_SLOTS // 16
    keys, places = np.full(n_slots, math.nan), np.empty(n_slots, np.int64)
    for i in range(terms.shape[1]):
        q, m = terms[PROB, i], terms[MEAN, i]
        drawn = terms[COUNT, i] * q
        if drawn < NEVER_DRAWN:
            continue
        key = 11 * np.floor(m / width) + np.floor(q / _LIGHT)
        slot = np.int64(key) & (n_slots - 1)
        if keys[slot] != key:
            keys[slot], places[slot] = key, size
            out[COUNT, size] = out[PROB, size] = out[MEAN, size] = out[VARIANCE, size] = 0.0
            size += 1
        place = places[slot]
        out[COUNT, place] += drawn
        out[PROB, place] += drawn * q
        out[MEAN, place] += drawn * m
        out[VARIANCE, place] += drawn * (m * m + terms[VARIANCE, i])
    for i in range(size):
        drawn = out[COUNT, i]
        q, m = out[PROB, i] / drawn, out[MEAN, i] / drawn
        out[COUNT, i], out[PROB, i], out[MEAN, i] = drawn / q, q, m
        out[VARIANCE, i] = max(out[VARIANCE, i] / drawn - m * m, 0.0) * (1 - q)
    return out, size


@inline
def _fill_wave(first: int, frequency: float, damping: np.float32, out: Float32Array) -> None:
    """A term's exp(itm − t²v/2) − 1 from the node `first` on: real parts, then imaginary ones."""
    for i in range(FIRST_NODES):
        out[i], out[i + FIRST_NODES] = rotation(np.int32(first + i) * frequency)
    for i in range(FIRST_NODES if damping else 0):
        node = f32(np.int32(first + i))
        fade = exp32(damping * node * node)
        out[i] = fade * out[i] + (fade - f32(1))
        out[i + FIRST_NODES] *= fade


@inline
def _times(x: np.float32, y: np.float32, a: np.float32, b: np.float32) -> tuple[np.float32, ...]:
    """z ω − 1, from z − 1 and ω − 1, as their real and imaginary parts."""
    return x + a + (x * a - y * b), y + b + (x * b + y * a)


@inline
def _powers(x: np.float32, y: np.float32) -> tuple[np.float32, ...]:
    """z² − 1 and z³ − 1, from z − 1, as their real and imaginary parts."""
    x2, y2 = _times(x, y, x, y)
    x3, y3 = _times(x, y, x2, y2)
    return x2, y2, x3, y3


@lean_kernel
def _sum_light_terms(
    terms: Float64Array,
    size: int,
    period: float,
    first: int,
    sums: Float32Array,
    heavy: Float32Array,
) -> tuple[np.float32, ...]:
    """The light terms' K is Σ cₖ (zᵏ ωᵏ − 1) over k ≤ 3, for z = exp(iθ) and ω a term's wave.

    Return each Σ cₖ. Fill `sums`, in pairs of rows of `FIRST_NODES`, with each Σ cₖ (ωᵏ − 1), and
    then with all terms' Σ Var(x) ω, whose direction finds the peak in θ. Each other term gets a
    row of `heavy`, with its ω − 1. One more row is needed as scratch.
    """
    sums[: 8 * FIRST_NODES] = 0
    total1 = total2 = total3 = 0.0
    n_heavy = 0
    for term in range(size):
        q = terms[PROB, term]
        drawn = terms[COUNT, term] * q
        if drawn < NEVER_DRAWN and q <= _LIGHT:
            continue
        weight, light = f32(drawn * (1 - q)), drawn * (q <= _LIGHT)
        c1, c2, c3 = (
            f32(light * (1 + q + q * q)),
            f32(-light * q * (0.5 + q)),
            f32(light * q * q / 3),
        )
        total1, total2, total3 = total1 + float(c1), total2 + float(c2), total3 + float(c3)
        frequency = terms[MEAN, term] / period
        damping = f32(-2 * terms[VARIANCE, term] * (math.pi / period) ** 2)
        wave = heavy[n_heavy]
        _fill_wave(first, frequency, damping, wave)
        n_heavy += q > _LIGHT
        for i in range(FIRST_NODES):
            x, y = wave[i], wave[i + FIRST_NODES]
            x2, y2, x3, y3 = _powers(x, y)
            sums[i] += c1 * x
            sums[i + FIRST_NODES] += c1 * y
            sums[i + 2 * FIRST_NODES] += c2 * x2
            sums[i + 3 * FIRST_NODES] += c2 * y2
            sums[i + 4 * FIRST_NODES] += c3 * x3
            sums[i + 5 * FIRST_NODES] += c3 * y3
            sums[i + 6 * FIRST_NODES] += weight * (f32(1) + x)
            sums[i + 7 * FIRST_NODES] += weight * y
    return f32(total1), f32(total2), f32(total3)


@kernel
def _set_nodes(
    terms: Float64Array,
    size: int,
    draws: float,
    variance: float,
    period: float,
    first: int,
    nodes: Float64Array,
) -> None:
    """Set the transform's log modulus and phase at `FIRST_NODES` of `nodes`, from `first` on."""
    n = FIRST_NODES
    heavy_terms, n_heavy = np.empty(size, np.intp), 0
    for term in range(size):
        heavy_terms[n_heavy] = term
        n_heavy += terms[PROB, term] > _LIGHT
    sums, heavy = np.empty(12 * n, f32), np.empty((n_heavy + 1, 2 * n), f32)
    c1, c2, c3 = _sum_light_terms(terms, size, period, first, sums, heavy)
    # After the sums come z − 1, and the product of the terms that need no logarithm.
    z_x, z_y, product_x, product_y = 8 * n, 9 * n, 10 * n, 11 * n
    turns, modulus, phase, real, imaginary = np.zeros((5, n))
    around, used = _angles(variance)
    for i in range(n):
        turns[i] = -angle_of(sums[i + 7 * n], sums[i + 6 * n]) / (2 * math.pi) - used // 2 / around
    for _ in range(used):
        for i in range(n):
            x, y = sums[i + z_x], sums[i + z_y] = rotation(turns[i])
            sums[i + product_x], sums[i + product_y] = 1, 0
            xx, yy, xxx, yyy = _powers(x, y)
            x1, y1, x2, y2 = sums[i], sums[i + n], sums[i + 2 * n], sums[i + 3 * n]
            x3, y3 = sums[i + 4 * n], sums[i + 5 * n]
            along = x1 + x2 + x3 + x * (c1 + x1) + xx * (c2 + x2) + xxx * (c3 + x3)
            across = y1 + y2 + y3 + y * (c1 + x1) + yy * (c2 + x2) + yyy * (c3 + x3)
            modulus[i] = along - y * y1 - yy * y2 - yyy * y3
            phase[i] = across + x * y1 + xx * y2 + xxx * y3
        for k in range(n_heavy):
            cells, prob = whole_cells(terms[COUNT, heavy_terms[k]], terms[PROB, heavy_terms[k]])
            q, wave = f32(prob), heavy[k]
            for _ in range(int(cells) if cells <= _MULTIPLIED else 0):
                for i in range(n):
                    x, y = _times(wave[i], wave[i + n], sums[i + z_x], sums[i + z_y])
                    a, b = sums[i + product_x], sums[i + product_y]
                    sums[i + product_x] = a + q * (a * x - b * y)
                    sums[i + product_y] = b + q * (a * y + b * x)
            if cells > _MULTIPLIED:
                for i in range(n):
                    x, y = _times(wave[i], wave[i + n], sums[i + z_x], sums[i + z_y])
                    x, y = _log_of_cell(q, x, y)
                    modulus[i] += cells * x
                    phase[i] += cells * y
        for i in range(n):
            x, y = rotation(phase[i] / (2 * math.pi) - draws * turns[i])
            length = exp32(f32(modulus[i])) / f32(around)
            a, b = length * sums[i + product_x], length * sums[i + product_y]
            real[i] += a + a * x - b * y
            imaginary[i] += b + a * y + b * x
            turns[i] += 1 / around
    out_modulus, out_phase = nodes[0, first:], nodes[1, first:]
    for i in range(FIRST_NODES):
        x, y = f32(real[i]), f32(imaginary[i])
        out_modulus[i], out_phase[i] = (
            0.5 * log64(real[i] ** 2 + imaginary[i] ** 2 + 1e-30),
            angle_of(y, x),
        )


@lean_kernel
def _unresolved_mass(nodes: Float64Array, used: int, period: float, threshold: float) -> float:
    """The tilted chance of a sum that the nodes cannot tell from `threshold`.

    Only such sums keep their phase over the later nodes, so it is the size of those nodes' mean.
    """
    modulus, phase, real, imaginary = nodes[0, used // 2 :], nodes[1, used // 2 :], 0.0, 0.0
    for i in range(used // 2):
        x, y = rotation(phase[i] / (2 * math.pi) - np.int32(used // 2 + i) * threshold / period)
        length = exp32(f32(modulus[i]))
        real += length * (f32(1) + x)
        imaginary += length * y
    return math.hypot(real, imaginary) / (used // 2)


@lean_kernel
def _choose_contour(
    terms: Float64Array,
    size: int,
    side: float,
    draws: float,
    observed: float,
    saddlepoint: tuple[float, float, float, Joint],
) -> tuple[float, float, Joint]:
    """r, c and their cumulants. A larger c shortens the period, at the price of cancellation."""
    r, c, least, at = saddlepoint
    r, at = rebalance(terms, size, side, draws, r, c)
    step = 1 / math.sqrt(at.k_bb)
    for _ in range(12):
        guess = r - step * at.centre - min(0.5 * step * step * at.k_nbb / at.k_nn, 1.0)
        trial_r, trial = rebalance(terms, size, side, draws, guess, c + step)
        if trial.k - trial_r * draws - (c + step) * observed < least + 1:
            r, c, at = trial_r, c + step, trial
            if c * math.sqrt(at.k_bb) > 1:
                break
            step *= 3
        elif c > saddlepoint[1]:
            break
        else:
            step /= 3
    return r, c, at


@kernel
def integrate_conditional_tails(
    terms: Float64Array,
    size: int,
    side: float,
    draws: float,
    observed: float,
    log_atom: float,
    log_total: float,
    saddlepoint: tuple[float, float, float, Joint],
    nodes: Float64Array,
) -> tuple[float, float]:
    """log P(S* ≥ S) and log P(S* ≤ S) given N, for balanced terms.

    `log_atom` is the chance of the observed draw, and `log_total` that of `draws`.
    """
    r, c, at = _choose_contour(terms, size, side, draws, observed, saddlepoint)
    tilted, top = tilted_terms(terms, size, side, r, c, at.centre), 0.0
    for term in range(size):
        top = max(top, tilted[MEAN, term])
    period = period_for(saddlepoint[2], c, at.k_s - observed, at.k_bb, top)

    threshold, peak = observed - at.centre * draws, 0.0
    done, used = np.intp(0), np.intp(FIRST_NODES)
    while True:
        width = _MERGED_PHASE * period / (2 * math.pi * used)
        fewer, kept = _merged(tilted, width) if size > _MANY_TERMS else (tilted, size)
        for first in range(done, used, FIRST_NODES):
            _set_nodes(fewer, kept, draws, at.k_nn, period, first, nodes)
        peak = peak if done else nodes[0, 0]
        for i in range(done, used):
            nodes[0, i] -= peak
        chernoff = at.k - r * draws - c * observed + peak - log_total
        share = trapezoid(nodes[0, :used], nodes[1, :used], c, period, threshold)
        tied = _unresolved_mass(nodes, used, period, threshold) - math.exp(log_atom - chernoff)
        smooth = tied < share * (_MOST_TIED if used < LEAST_LUMPY_NODES else _MOST_TIED_LATER)
        if smooth or used == MOST_NODES:
            break
        done, used = used, -(-more_nodes(used) // FIRST_NODES) * FIRST_NODES

    ceiling = min(saddlepoint[2] - log_total, chernoff, 0)
    return tails_from_nodes(nodes, used, smooth, c, period, threshold, chernoff, ceiling, log_atom)
