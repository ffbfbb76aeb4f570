"""A sample of a sparse response's zeros, so that its fit costs its counts and not its rows.

Every row with a count stays, and so does every row with unusual covariates. Of the other rows,
every k-th stands for k. The zeros then add a few percent to the variance of a fit's coefficients.
"""

import numpy as np

from ..kernels import kernel
from ..kernels.types import BoolArray, Float32Array, Float64Array, IntArray
from .design import RUN_LENGTH, Design

_ZEROS_PER_COUNT = 20  # Sampling them adds about one part in this many to that variance.
_ZEROS_PER_COEFFICIENT = 100  # So that each stratum's total is known to a few percent.
_LEAST_STEP = 4  # A denser sample does not repay taking it.


def thinning_steps(totals: Float64Array, design: Design) -> IntArray:
    """The k of responses with these `totals`. It is 1 where a total is too large to gain."""
    wanted = np.maximum(_ZEROS_PER_COUNT * totals, _ZEROS_PER_COEFFICIENT * design.n_coefficients)
    steps = (len(design) / wanted).astype(np.intp)
    return np.where(steps < _LEAST_STEP, 1, steps)


@kernel
def thinned(
    y: Float32Array, columns: Float32Array, runs: IntArray, unusual: BoolArray, step: int
) -> tuple[Float32Array, Float32Array, IntArray]:
    """The `y`, `columns` and `runs` of the sample."""
    rows, kept = np.empty(len(y), np.uint32), np.empty((2 * len(runs), 4), np.int64)
    filled, n_kept = np.uint64(0), 0
    for sampled in (False, True):
        for run in range(len(runs)):
            start, stop, stratum = runs[run, 0], runs[run, 1], runs[run, 2]
            before, stride = np.int64(filled), step if sampled else 1
            for row in range(
                np.uint64(start + -start % stride), np.uint64(stop), np.uint64(stride)
            ):
                if ((y[row] > 0) | unusual[row]) != sampled:
                    rows[filled] = row
                    filled += np.uint64(1)
            last, end = kept[n_kept - 1], np.int64(filled)
            if n_kept and last[2] == stratum and last[3] == stride and end - last[0] <= RUN_LENGTH:
                last[1] = end
            elif end > before:
                kept[n_kept, 0], kept[n_kept, 1] = before, end
                kept[n_kept, 2], kept[n_kept, 3] = stratum, stride
                n_kept += 1
    sample = np.empty((len(columns) + 1, np.int64(filled)), np.float32)
    for j in range(len(sample)):
        source = columns[j - 1] if j else y
        for i in range(filled):
            sample[j, i] = source[rows[i]]
    return sample[0], sample[1:], kept[:n_kept]
