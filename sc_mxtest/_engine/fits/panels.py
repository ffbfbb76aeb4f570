"""The fitted means of up to `WIDTH` targets at once, as a *panel* of reference cells × targets."""

import numpy as np

from ..._core.kernels import lean_kernel
from ..._core.kernels.simd import SIMD_WIDTH, broadcast, load, multiply_add, store
from ..._core.kernels.types import Float32Array, Float64Array, IntArray
from ..._core.models.newton import mean_of

WIDTH = 2 * SIMD_WIDTH
_FILLED = 128  # Cells whose predictors, 16 kB, are still in the first when they become means.


def panel_width(n_columns: int) -> int:
    """A panel with few columns is half as wide, and costs about half as much."""
    return WIDTH if n_columns > SIMD_WIDTH else SIMD_WIDTH


@lean_kernel
def fill_panel(
    columns: Float32Array,
    runs: IntArray,
    coefficients: Float32Array,
    binary: bool,
    first: int,
    panel: Float32Array,
) -> None:
    """Set `panel` to the fitted means of `runs`, whose row `first` is its row 0.

    `coefficients` has a column for each of the panel's.
    """
    n_strata, width = len(coefficients) - len(columns), panel.shape[1]
    values = panel.reshape(-1)
    for run in range(len(runs)):
        for start in range(runs[run, 0], runs[run, 1], _FILLED):
            stop = min(start + _FILLED, runs[run, 1])
            for half in range(0, width, SIMD_WIDTH):
                for cell in range(start, stop):
                    predictor = load(coefficients, runs[run, 2] * width + half)
                    for j in range(len(columns)):
                        slopes = load(coefficients, (n_strata + j) * width + half)
                        z = broadcast(columns[j, np.uint64(cell)])
                        predictor = multiply_add(z, slopes, predictor)
                    store(panel, (cell - first) * width + half, predictor)
            written = values[(start - first) * width : (stop - first) * width]
            for i in range(len(written)):
                written[i] = mean_of(written[i], binary)


@lean_kernel
def fill_few_cells(
    z: Float32Array,
    strata: IntArray,
    coefficients: Float64Array,
    binary: bool,
    gene: IntArray,
    target: IntArray,
    out: Float32Array,
) -> None:
    """Fill ``out[pair, cell]`` with fitted means, for a gene's cells ``z[gene, column, cell]``."""
    n_strata, values = coefficients.shape[1] - z.shape[1], out.reshape(-1)
    for pair in range(len(out)):
        g, t = np.uint64(gene[pair]), np.uint64(target[pair])
        for cell in range(out.shape[1]):
            out[pair, cell] = coefficients[t, np.uint32(strata[g, cell])]
        for j in range(z.shape[1]):
            slope = np.float32(coefficients[t, n_strata + j])
            for cell in range(out.shape[1]):
                out[pair, cell] += slope * z[g, j, cell]
    for i in range(len(values)):
        values[i] = mean_of(values[i], binary)
