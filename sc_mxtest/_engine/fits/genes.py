"""E[y|z] of each gene of a block."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..._core.kernels import kernel, lean_kernel
from ..._core.kernels.maths import bits32
from ..._core.kernels.recycling import recycled
from ..._core.kernels.simd import isolated_empty
from ..._core.kernels.types import BoolArray, Float32Array, Float64Array, IntArray
from ..._core.models.design import Design
from ..._core.models.families import Family, Floats
from ..._core.models.glm import find_coefficients
from ..._core.models.newton import predict_means, predict_run
from ..._core.models.thinning import thinned, thinning_steps
from ..screen import Screen

f32 = np.float32
# With less than this per coefficient, the controls' residuals would be visibly smaller than
# those of treated cells, which the fit has not seen.
_CELLS_PER_COEFFICIENT = 50
_COUNTS_PER_COEFFICIENT = 10
_FARTHEST_EXTRAPOLATION = 3  # Of a treated cell's mean, over the largest of a control.
# With fewer counts than that in all cells, a fit heaps its mean on the cells that resemble those
# with a count, and a target's sum turns on having one of them. Any means leave a CRT valid, so the
# standard deviation of their logarithm within strata is held to what depth gives. Nor do so few
# counts show a dispersion.
_STEEPEST_IF_RARE = 0.75
_MOST_IMBALANCE = 0.15  # Of fitted over observed counts. Beyond it, a sample has missed cells.


@dataclass(frozen=True)
class GeneFits:
    """Genes × cells `mean`, and each gene's `dispersion`: Var(y) = μ + dispersion × μ².

    A gene was fitted on the first `n_fitted` cells. `leverage` is a GLM's coefficients for each
    of them, and 0 for any other model.
    """

    mean: Float32Array
    dispersion: Floats
    leverage: Floats
    n_fitted: NDArray[np.intp]

    @classmethod
    def empty(cls, counts: Float32Array) -> Self:
        n_genes, n_cells = counts.shape
        return cls(recycled(n_genes, n_cells), *np.zeros((2, n_genes)), np.full(n_genes, n_cells))  # type: ignore[call-arg]


@kernel
def _fit(
    counts: Float32Array,
    genes: IntArray,
    design: tuple[Float32Array, IntArray, BoolArray],
    family: tuple[bool, bool],
    manner: tuple[IntArray, BoolArray],
    coefficients: Float64Array,
    dispersion: Float64Array,
) -> None:
    """Fit some `genes` on the first cells, each in its `manner`: a thinning step, and if rare."""
    (all_columns, all_runs, unusual), (steps, is_rare) = design, manner
    n_strata = coefficients.shape[1] - len(all_columns)
    for gene in genes:
        y, columns, runs = counts[gene, : all_columns.shape[1]], all_columns, all_runs
        if steps[gene] > 1:
            y, columns, runs = thinned(y, columns, runs, unusual, steps[gene])
        found, offset = coefficients[gene], np.empty(0, np.float32)
        binary, has_dispersion = family[0], family[1] and not is_rare[gene]
        while True:
            dispersion[gene] = find_coefficients(
                y, offset, columns, runs, binary, has_dispersion, found
            )
            slopes, steepness = found[n_strata:], 0.0
            for slope in slopes:
                steepness = math.hypot(steepness, slope)
            if not (is_rare[gene] and steepness > _STEEPEST_IF_RARE):
                break
            for j in range(len(slopes)):
                slopes[j] *= _STEEPEST_IF_RARE / steepness
            offset = isolated_empty(len(y))
            predict_run(columns, np.intp(0), np.float64(0), slopes, offset)
            found, columns = found[:n_strata], columns[:0]


@lean_kernel
def _predict(
    genes: IntArray,
    columns: Float32Array,
    runs: IntArray,
    binary: bool,
    coefficients: Float64Array,
    means: Float32Array,
    totals: Float64Array,
    largest: IntArray,
) -> None:
    """Fill the `means` of some `genes`. Add their `totals`, and raise the bits of their `largest`.

    Each run of the design stays in the cache for all of them.
    """
    for run in range(len(runs)):
        for gene in genes:
            predict_means(columns, runs[run : run + 1], coefficients[gene], binary, means[gene])
            filled, total, most = means[gene, runs[run, 0] : runs[run, 1]], f32(0), largest[gene]
            for i in range(len(filled)):
                total += filled[i]
                most = max(most, bits32(filled[i]))  # Unlike that of floats, this vectorises.
            totals[gene] += total
            largest[gene] = most


@lean_kernel
def _add_up(counts: Float32Array, genes: IntArray, totals: Float64Array) -> None:
    for gene in genes:
        total = 0.0
        for i in range(counts.shape[1]):
            total += counts[gene, i]
        totals[gene] = total


def fit_gene_glms(screen: Screen, counts: Float32Array, family: Family, tames: bool) -> GeneFits:
    """One GLM per gene: on the controls where they suffice, and otherwise on all cells.

    With `tames`, a gene with very few counts gets a Poisson model with limited slopes.
    """
    fits, design, controls = GeneFits.empty(counts), screen.design, screen.reference_design
    coefficients = np.empty((len(counts), design.n_strata + len(design.columns)))
    whole, left = np.ones(len(counts), np.intp), np.ones(len(counts), bool)

    def fit(chosen: BoolArray, on: Design, steps: IntArray, is_rare: BoolArray) -> tuple:
        """Fit the `chosen` genes. Return the total and the largest of their means."""
        totals, largest = np.zeros(len(counts)), np.zeros(len(counts), np.int32)
        if len(genes := np.flatnonzero(chosen)):
            layout = on.columns, on.runs, on.unusual if steps.max() > 1 else left
            kind = family.is_binary, family.has_dispersion
            _fit(counts, genes, layout, kind, (steps, is_rare), coefficients, fits.dispersion)
            found = coefficients, fits.mean, totals, largest
            _predict(genes, design.columns, design.runs, family.is_binary, *found)
        return totals, largest.view(np.float32)

    n, size = len(controls), controls.n_coefficients
    fits.leverage[:] = design.leverage
    if screen.has_controls and n >= _CELLS_PER_COEFFICIENT * size:
        enough = counts[:, :n].sum(axis=1) >= _COUNTS_PER_COEFFICIENT * size
        _, largest = fit(enough, controls, whole, ~left)
        in_controls = fits.mean[enough, :n].max(axis=1)
        left[enough] = ~(largest[enough] <= _FARTHEST_EXTRAPOLATION * in_controls)
        fits.leverage[~left], fits.n_fitted[~left] = controls.leverage, n
    _add_up(counts, np.flatnonzero(left), totals := np.zeros(len(counts)))
    is_rare = (totals < _COUNTS_PER_COEFFICIENT * design.n_coefficients) & (
        tames and family.is_count
    )
    if screen.has_controls and family.is_count:  # Most cells are in no given pair: a sample serves.
        steps = thinning_steps(totals, design)
        fitted, _ = fit(left & (steps > 1), design, steps, is_rare)
        left &= ~(np.abs(fitted / np.maximum(totals, 1) - 1) < _MOST_IMBALANCE)
    fit(left, design, whole, is_rare)
    return fits
