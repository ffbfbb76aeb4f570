"""A pass over the genes whose blocks are added up, for what no single pair can answer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core.kernels import kernel
from .._core.kernels.types import Float32Array
from .block import Block, Columns
from .budget import Plan
from .fits.genes import GeneFits
from .pair_test import PairTest
from .screen import Screen, Size
from .workers import Workers

f32 = np.float32
_CLIP = 6  # Standard deviations, so that one bursting cell cannot decide a sum over genes.
_SPARSE = 0.25  # A gene with less variance than this says little, and counts for less.


@dataclass(frozen=True, kw_only=True)
class Scan(PairTest):
    """An analysis' models without its test. `held_bytes` is what its caller adds up."""

    name = "scan"
    arrays_per_gene = 7  # With the blocks that wait to be added.
    bytes_per_pair = 100
    held_bytes: int = 0

    @property
    def columns(self) -> tuple[str, ...]:
        return ()

    def __call__(self, block: Block) -> Columns:
        return {}

    def extra_bytes(self, size: Size, threads: int) -> int:
        return super().extra_bytes(size, threads) + self.held_bytes


@kernel
def _squares(y: Float32Array, mean: Float32Array, dispersion: np.float32) -> float:
    total = 0.0
    for i in range(len(y)):
        total += ((y[i] - mean[i]) / (f32(1) + dispersion * mean[i])) ** 2
    return total


@kernel
def _scale(
    y: Float32Array, mean: Float32Array, factors: tuple[np.float32, ...], out: Float32Array
) -> None:
    dispersion, limit, unit = factors
    for i in range(len(y)):
        a = (y[i] - mean[i]) / (f32(1) + dispersion * mean[i])
        out[i] = min(max(a, -limit), limit) * unit


@dataclass(frozen=True)
class Standardised:
    """Genes × cells score residuals: clipped, centred on the reference cells, and each gene's
    multiplied by its `unit`, which leaves all but sparse genes a variance of about 1."""

    genes: NDArray[np.intp]
    counts: Float32Array
    fits: GeneFits
    values: Float32Array
    unit: Float32Array

    @classmethod
    def of(cls, test: PairTest, screen: Screen, genes: NDArray[np.intp]) -> Standardised:
        counts = screen.read(genes)
        fits, values = test.fit_genes(screen, counts, genes), np.empty_like(counts)
        unit = np.empty(len(genes), np.float32)
        for row, phi in enumerate(fits.dispersion.astype(np.float32)):
            variance = _squares(counts[row], fits.mean[row], phi) / screen.n_cells
            unit[row] = (variance + (_SPARSE if test.of_y.is_count else 1e-30)) ** -0.5
            factors = phi, f32(_CLIP * np.sqrt(variance)), unit[row]
            _scale(counts[row], fits.mean[row], factors, values[row])
        values -= values[:, : screen.n_reference].mean(axis=1, keepdims=True)
        return cls(genes, counts, fits, values, unit)


def _run_block[Result](
    shared: tuple[Callable[..., Result], Any, PairTest, Screen], genes: range
) -> Result:
    function, given, test, screen = shared
    return function(given, Standardised.of(test, screen, np.array(genes)))


@dataclass(frozen=True)
class Reduction:
    """A `screen` that is ready to be read, within its `plan`."""

    test: Scan
    screen: Screen
    plan: Plan
    workers: Workers

    def map[Given, Result](
        self, function: Callable[[Given, Standardised], Result], given: Given, label: str
    ) -> Iterator[Result]:
        """Yield ``function(given, block)`` for the screen's genes, in their order."""
        genes, step = range(len(self.screen.genes)), self.plan.genes_per_block
        shared = function, given, self.test.portable(), self.screen
        blocks = [genes[start : start + step] for start in genes[::step]]
        return self.workers.map(_run_block, shared, blocks, label)
