"""What the kernels of the tails take beside a pair's bins, and what they give."""

from typing import NamedTuple, Self

import numpy as np

from ..._core.kernels import inline
from ..._core.kernels.types import Float32Array, Float64Array, IntArray
from ..block import COUNT_ROUNDING, Block

# The rows of the result. A pair is done once `ERROR_RATIO`, error over allowance, is at most 1.
STATISTIC, LEFT, RIGHT, ERROR_RATIO = range(4)
_MOST_BINNED_SHARE = 0.5  # Of the reference cells. A larger target's odds are too uneven for bins.


class KernelInputs(NamedTuple):
    """A block as arrays.

    `own_cells` and `own_means` are the treated entries. `own_edges` gives a target those of its
    entries that lie beyond the reference cells, and `treated_edges` all of them. `counted` is the
    weighted count in each pair's treated cells.
    """

    binary: bool
    centre: bool
    keeps_total: bool
    residual: Float32Array
    observed: Float64Array
    counted: Float64Array
    sum_x: Float64Array
    log_odds: Float64Array
    unevenness: Float64Array
    basis_error: Float64Array
    treated_edges: IntArray
    doses: Float32Array
    own_edges: IntArray
    own_cells: IntArray
    own_means: Float32Array
    most_own: int
    most_binned: float

    @classmethod
    def of(cls, block: Block) -> Self:
        fits, basis = block.targets.fits, block.targets.reference.basis
        observed, expected = (sums.treated + sums.own for sums in block.residual_sums)
        all_edges = fits.treated.indptr.astype(np.int64)
        edges = all_edges * block.targets.screen.has_controls
        return cls(
            fits.family.is_binary,
            block.residual_kind == "score",
            block.keeps_total,
            block.residuals.values,
            observed,
            (observed + expected) * (observed + expected >= COUNT_ROUNDING * expected),
            fits.sum_x,
            fits.log_odds,
            fits.unevenness,
            np.fmax(basis.error, 0, dtype=float) if basis else np.zeros(len(fits.status)),
            all_edges,
            fits.treated.data.astype(np.float32, copy=False),
            edges,
            fits.treated.indices.astype(np.int32, copy=False),
            fits.at_treated,
            int(np.diff(edges).max()),
            _MOST_BINNED_SHARE * block.targets.screen.n_reference,
        )


@inline
def allowed_error(log_p: float) -> float:
    """In log p: 1% of p, and 0.4% of log p where p is too small for its size to matter."""
    return 0.01 if log_p > -25 else -0.004 * log_p
