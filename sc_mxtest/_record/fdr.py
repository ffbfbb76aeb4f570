"""Benjamini–Hochberg q-values, held as the step function that takes p to q.

The steps are far fewer than the pairs, so results can be written before their q-values are
known, and filtered by q without reading them all.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core.kernels import kernel

DISCOVERY_Q = 0.1


@kernel
def _find_steps(ascending: Any, is_step: Any) -> None:
    lowest, ceiling = math.inf, math.inf
    for index in range(len(ascending) - 1, -1, -1):
        if ascending[index] < ceiling:
            ratio = ascending[index] - math.log10(index + 1)
            is_step[index] = ratio < lowest
            lowest = min(lowest, ratio)
            ceiling = lowest + math.log10(index + 1)


@dataclass(frozen=True)
class FdrCurve:
    """A p-value has the q of the first step whose p is at least as large."""

    log10_p: NDArray[np.float32]
    q: NDArray[np.float64]

    @classmethod
    def of(cls, log10_p: NDArray[np.float32]) -> FdrCurve:
        """The curve of these p-values, which it sorts in place. NaN is an untested pair."""
        log10_p.sort()
        tested = log10_p[: np.searchsorted(log10_p, np.float32("nan"))]
        is_step = np.zeros(len(tested), bool)
        _find_steps(tested, is_step)
        index = np.flatnonzero(is_step)
        return cls(tested[index], 10 ** tested[index].astype(float) * len(tested) / (index + 1))

    def q_values(self, log10_p: NDArray[np.float32]) -> NDArray[np.float64]:
        # Searching in order stays in the cache, which repays the sort several times.
        order, q = np.argsort(np.fmin(log10_p, np.float32(1))), np.empty(len(log10_p))
        q[order] = np.append(self.q, np.nan)[np.searchsorted(self.log10_p, log10_p[order])]
        return q

    def threshold(self, max_q: float) -> float:
        """The largest log10 p whose q is at most `max_q`."""
        return float(np.append(-np.inf, self.log10_p)[np.searchsorted(self.q, max_q, "right")])


def q_values(p_values: NDArray[np.float64]) -> NDArray[np.float64]:
    """The q-values of a few `p_values`. NaN is no test."""
    log10_p = np.log10(np.maximum(p_values, 1e-300)).astype(np.float32)
    return FdrCurve.of(log10_p.copy()).q_values(log10_p)
