"""A low-rank basis for the propensities.

The targets' propensities are smooth functions of the same few covariates, so within each
stratum the reference cells × targets matrix P is nearly U V with a few columns in U, and so are its
elementwise powers. A sum against U then serves every target, through a small product with V.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ..._core.kernels import kernel, thread_map
from ..._core.kernels.simd import (
    SIMD_WIDTH,
    aligned_zeros,
    broadcast,
    load,
    multiply_add,
    store,
)
from ..._core.kernels.types import Float32Array, Float64Array, IntArray
from ..._core.models.design import split_runs
from ..fits.panels import WIDTH, fill_panel, panel_width
from ..fits.propensity import GlmMeans
from .expansion import in_twos
from .panels import TILE, sum_features

f32 = np.float32
_SAMPLED = 6 * WIDTH  # Targets that the basis is learnt from: half as many again as the top rank.
_USUAL = _SAMPLED - WIDTH
_ODD_WEIGHT = 0.1  # The others get the columns that the usual ones can spare.
# Past one panel, a part of one costs as much as a whole.
_RANKS = (3, 4, 6, 8, 12, 16, 24, 32, 64, 96, 128)
# `benchmarks/fit_and_sum_thresholds.py` weighs other values of these.
_TOLERANCE = 4e-4  # On the error that a target's approximation adds to a z score.
_AIM = 1 / 6  # The sample's error over the tolerance at which nearly every target is served,
_USEFUL = 1 / 2  # and that beyond which too few are to repay the basis.
_LEAST_GAIN = 1.5  # The saving for each gene must also repay finding the basis.
_LOADING_COST = 0.7  # What a pair pays for each loading, over what it pays for each cell without.
_STRATUM_COST = 60_000  # In the same unit, what a gene pays to make the rows of one stratum.
_CHEAP = WIDTH / 4  # In columns of a panel.
_ROUNDING = 1e-12  # Of the largest eigenvalue: a smaller one is single-precision noise.
_PROJECTED = 256  # Cells at a time. Sums over so few keep nearly all of single precision:
_LOST = 3e-7  # a squared error is a difference of two, and known to this share of them.


@dataclass(frozen=True)
class Basis:
    """`panels` hold U. ``loadings[k - 1][target]`` is V for the k-th power, by stratum and column.

    `error` is each target's ‖p − U v‖ / ‖p‖, and NaN for a target that the basis does not serve.
    `brief` is V for the squares with as few columns as a tail needs, and their number.
    """

    means: GlmMeans
    rank: int
    panels: list[Float32Array]
    loadings: Float32Array
    brief: tuple[Float32Array, int]
    error: Float32Array


def _is_cheaper(rank: int, n_strata: int, n_reference: int, pairs_per_gene: float) -> bool:
    """Whether a gene costs less through a basis than with a column for each target."""
    direct = pairs_per_gene * n_reference
    expanding = (_LOADING_COST * pairs_per_gene * rank + _STRATUM_COST) * n_strata
    return _LEAST_GAIN * (max(rank, WIDTH) * n_reference + expanding) < direct


def _choose_sample(means: GlmMeans, sizes: IntArray) -> tuple[NDArray[np.intp], Float64Array]:
    """Targets of all sizes, then those with the oddest slopes, and the weight of each."""
    usual = np.argsort(sizes, kind="stable")[np.linspace(0, len(sizes) - 1, _USUAL).astype(int)]
    slopes = means.coefficients[:, means.screen.design.n_strata :]
    odd = np.argsort(-np.linalg.norm(slopes - np.median(slopes, axis=0), axis=1), kind="stable")
    sample = np.append(usual.reshape(WIDTH, -1).T, odd[:WIDTH])  # Each panel spans all sizes.
    weights = np.repeat([1, _ODD_WEIGHT], [_USUAL, WIDTH])
    return sample, weights / np.sqrt(np.maximum(sizes[sample], 1))


def _sampled_columns(
    means: GlmMeans,
    sample: NDArray[np.intp],
    weights: NDArray[np.floating],
    tile: NDArray[np.int64],
) -> Float64Array:
    """The sampled propensities of a tile, and some of their squares."""
    rows = slice(tile[0], tile[1])
    parts = [means.panel(targets, rows) for targets in sample.reshape(-1, WIDTH)]
    return np.hstack([*parts, parts[0] ** 2]) * np.append(weights, weights[:WIDTH])


@kernel
def _add_projections(
    z: Float32Array,
    runs: IntArray,
    coefficients: Float32Array,
    binary: bool,
    columns: Float32Array,
    loadings: Float64Array,
    squares: Float64Array,
) -> None:
    """Add Σ column × pᵏ to ``loadings[k - 1, stratum]``, and Σ p²ᵏ to ``squares[k - 1]``."""
    width, every_column = coefficients.shape[1], np.arange(len(columns))
    means, powered = np.empty((_PROJECTED, width), f32), np.empty((_PROJECTED, width), f32)
    sums, tile = np.empty((len(columns), 1, width), f32), np.zeros((1, 3), np.int64)
    for run in range(len(runs)):
        start, tile[0, 0], tile[0, 1] = runs[run, 0], runs[run, 0], runs[run, 1]
        fill_panel(z, runs[run : run + 1], coefficients, binary, start, means)
        for power in range(len(loadings)):
            for half in range(0, width, SIMD_WIDTH):
                total = broadcast(0)
                for at in range(half, (runs[run, 1] - start) * width, width):
                    value = load(means, at) * load(powered, at) if power else load(means, at)
                    store(powered, at, value)
                    total = multiply_add(value, value, total)
                store(sums, half, total)
            for j in range(width):
                squares[power, j] += sums[0, 0, j]
            sums.fill(0)
            sum_features(powered, tile, columns, every_column, start, sums)
            into, found = loadings[power, runs[run, 2]].reshape(-1), sums.reshape(-1)
            for j in range(len(found)):
                into[j] += found[j]


def _project(
    means: GlmMeans, columns: Float32Array, runs: IntArray, powers: int, targets: NDArray[np.intp]
) -> tuple[Float32Array, Float64Array, Float64Array]:
    """The loadings of `targets`, their Σ p and Σ p², and the squared errors of p and p² by rank.

    The last of `columns` is 1. The others are orthonormal, so what they miss follows from the sums.
    """
    design, coefficients = means.screen.reference_design, means.side_by_side(targets)
    sums = np.zeros((powers, design.n_strata, len(columns), coefficients.shape[1]))
    squares = np.zeros((powers, coefficients.shape[1]))
    binary = means.family.is_binary
    _add_projections(design.columns, runs, coefficients, binary, columns, sums, squares)
    loadings, used = sums[:, :, :-1], slice(len(targets))
    missed = squares[:2, None] - np.square(loadings[:2]).sum(axis=1).cumsum(axis=1)
    missed = np.maximum(missed, 0) + _LOST * squares[:2, None]
    totals = sums[:2, :, -1].sum(axis=1)
    return np.moveaxis(loadings[..., used], -1, 1).astype(f32), totals[:, used], missed[..., used]


def find_basis(
    means: GlmMeans,
    sizes: IntArray,
    pairs_per_gene: float,
    highest_power: int,
    n_jobs: int | None,
) -> Basis | None:
    """The basis, or None if there is none that saves time. `sizes` counts each target's cells."""
    design = means.screen.reference_design
    affordable = [r for r in _RANKS if _is_cheaper(r, design.n_strata, len(design), pairs_per_gene)]
    if not affordable or len(sizes) < 2 * WIDTH:
        return None
    sample, weights = _choose_sample(means, sizes)
    sampled = partial(_sampled_columns, means, sample, weights)
    tiles = split_runs(design.strata, TILE)

    def gram(tile: NDArray[np.int64]) -> Float64Array:
        columns = sampled(tile)
        return columns.T @ columns

    grams = np.zeros((design.n_strata, _SAMPLED + WIDTH, _SAMPLED + WIDTH))
    for tile, part in zip(tiles, thread_map(gram, tiles, n_jobs), strict=True):
        grams[tile[2]] += part
    values, vectors = map(np.array, zip(*thread_map(np.linalg.eigh, grams, n_jobs), strict=True))
    of_usual = values * (1 - np.square(vectors[:, _USUAL:_SAMPLED]).sum(axis=1))
    missed = {rank: np.sqrt(abs(of_usual[:, :-rank].sum()) / _USUAL) for rank in affordable}
    rank = next((r for r in affordable if missed[r] < _AIM * _TOLERANCE), affordable[-1])
    # A few unserved targets cost a whole panel, so a cheap larger rank is worth having.
    loading = _LOADING_COST * pairs_per_gene * design.n_strata
    cheap = [r for r in affordable if rank < r <= WIDTH and r * loading < _CHEAP * len(design)]
    rank = min(cheap, default=rank)
    if missed[rank] > _USEFUL * _TOLERANCE:
        return None
    values, vectors = values[:, : -rank - 1 : -1], vectors[:, :, : -rank - 1 : -1]
    above_rounding = values > _ROUNDING * values[:, :1] + 1e-30
    mixing = vectors * (above_rounding / np.sqrt(np.maximum(values, 1e-30)))[:, None]

    columns = np.ones((rank + 1, len(design)), f32)
    mixed = thread_map(lambda tile: sampled(tile) @ mixing[tile[2]], tiles, n_jobs)
    for (start, stop, _), part in zip(tiles, mixed, strict=True):
        columns[:rank, start:stop] = part.T
    return _with_loadings(means, columns, highest_power, n_jobs)


def _with_loadings(
    means: GlmMeans, columns: Float32Array, highest_power: int, n_jobs: int | None
) -> Basis:
    """The basis of all but the last of `columns`, as `_project` takes them."""
    design, rank, n_targets = (
        means.screen.reference_design,
        len(columns) - 1,
        len(means.coefficients),
    )
    panels = [aligned_zeros(len(design), panel_width(rank)) for _ in range(0, rank, WIDTH)]
    for index, panel in enumerate(panels):
        panel[:, :rank] = columns[:rank][index * WIDTH :][:WIDTH].T

    groups = np.split(np.arange(n_targets), range(WIDTH, n_targets, WIDTH))
    runs = split_runs(design.strata, _PROJECTED)
    found = thread_map(partial(_project, means, columns, runs, highest_power), groups, n_jobs)
    loadings, totals, by_rank = zip(*found, strict=True)
    (total, squares), (miss, squares_miss) = np.hstack(totals) + 1e-300, np.dstack(by_rank)
    allowed = _TOLERANCE**2 * (total - squares)
    served = np.maximum(miss[-1], squares_miss[-1]) < allowed
    error = np.where(served, np.sqrt(miss[-1] / squares), np.nan).astype(f32)
    whole = np.hstack(loadings)
    enough = 1 + int((squares_miss < allowed)[:, served].all(axis=1).argmax())
    brief = in_twos(whole[1, :, :, :enough].reshape(n_targets, -1))
    by_power = in_twos(whole.reshape(highest_power, n_targets, -1))
    return Basis(means, rank, panels, by_power, (brief, enough), error)
