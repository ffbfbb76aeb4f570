"""Which simulated cells get which guides, and the guide UMIs that are read from them.

A *unit* is a target or a single control guide. Each unit leans towards deep or shallow cells,
towards some batches and along a hidden trait, by amounts of its own.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import logit

_DEPTH_SPREAD = 0.35
_GUIDE_UMIS = 60
_GUIDE_THETA = 3
_AMBIENT_EXTRA = 0.2  # The chance of each further UMI of an ambient guide.


@dataclass(frozen=True)
class Leanings:
    """Log odds of each unit per standard deviation of depth and of the trait, and per batch."""

    depth: NDArray[np.float64]
    trait: NDArray[np.float64]
    batch: NDArray[np.float64]


@dataclass(frozen=True)
class Cells:
    """The covariates of the cells, and the (cell, unit) pairs of what they carry."""

    batch: NDArray[np.intp]
    log_depth: NDArray[np.float64]
    trait: NDArray[np.float64]
    carriers: NDArray[np.intp]
    units: NDArray[np.intp]

    def inheriting(self, founders: NDArray[np.intp]) -> tuple[Cells, NDArray[np.intp]]:
        """Each cell with its founder's units, and where each new pair was among the old ones."""
        entries = np.arange(len(self.units))
        by_cell = sparse.csr_array(
            (np.ones(len(entries)), (self.carriers, entries)), (len(founders), len(entries))
        )
        carriers, entries = by_cell[founders].nonzero()
        return replace(self, carriers=carriers, units=self.units[entries]), entries


def draw_leanings(
    n_units: int, n_batches: int, strength: float, with_trait: bool, rng: np.random.Generator
) -> Leanings:
    """Leanings with a standard deviation of 0.3 (0.5 for the trait) times `strength`."""
    return Leanings(
        depth=strength * rng.normal(0, 0.3, n_units),
        trait=strength * with_trait * rng.normal(0, 0.5, n_units),
        batch=strength * rng.normal(0, 0.3, (n_units, n_batches)),
    )


def _log_depth(score: NDArray, batch: NDArray, n_batches: int, rng: np.random.Generator) -> NDArray:
    return _DEPTH_SPREAD * score + rng.normal(0, 0.15, n_batches)[batch]


def deliver_one_each(units: NDArray[np.intp], lean: Leanings, rng: np.random.Generator) -> Cells:
    """Low MOI. Normal covariates around each unit's leaning make any two units' odds log-linear."""
    n_batches = lean.batch.shape[1]
    cumulative = np.exp(lean.batch).cumsum(axis=1)
    # Unit u's batches divide the interval from u to u + 1, so one search serves all units.
    edges = cumulative / cumulative[:, -1:] + np.arange(len(cumulative))[:, None]
    batch = np.searchsorted(edges.ravel(), units + rng.random(len(units))) % n_batches
    log_depth = _log_depth(rng.normal(lean.depth[units]), batch, n_batches, rng)
    return Cells(batch, log_depth, rng.normal(lean.trait[units]), np.arange(len(units)), units)


def deliver_many(n_cells: int, shares: NDArray, lean: Leanings, rng: np.random.Generator) -> Cells:
    """High MOI. Each unit reaches about its share of the cells, by a logistic model."""
    n_batches = lean.batch.shape[1]
    batch = rng.integers(n_batches, size=n_cells)
    score, trait = rng.normal(size=(2, n_cells)).clip(-3, 3)
    centre = (lean.depth**2 + lean.trait**2) / 2 + np.log(np.exp(lean.batch).mean(axis=1))
    intercepts = (logit(shares) - centre)[:, None] + lean.batch
    carriers = []
    for intercept, by_depth, by_trait in zip(intercepts, lean.depth, lean.trait, strict=True):
        # Thinning a Poisson process of rate log(1 + odds) visits few of the cells.
        ceiling = np.logaddexp(0, intercept.max() + 3 * (abs(by_depth) + abs(by_trait)))
        tried = rng.integers(n_cells, size=rng.poisson(ceiling * n_cells))
        odds = np.exp(intercept[batch[tried]] + by_depth * score[tried] + by_trait * trait[tried])
        carriers.append(np.unique(tried[ceiling * rng.random(len(tried)) < np.log1p(odds)]))
    units = np.repeat(np.arange(len(shares)), [len(cells) for cells in carriers])
    log_depth = _log_depth(score, batch, n_batches, rng)
    return Cells(batch, log_depth, trait, np.concatenate(carriers), units)


def _overdispersed(mean: NDArray, theta: NDArray | float, rng: np.random.Generator) -> NDArray:
    return rng.poisson(mean * rng.gamma(theta, 1 / theta, len(mean)))


def draw_guide_counts(
    calls: sparse.csr_matrix, depth: NDArray, ambient: float, rng: np.random.Generator
) -> sparse.csr_matrix:
    """Negative binomial UMIs of the guides carried, and `ambient` stray guides for each of them."""
    carriers, guides = calls.nonzero()
    capture = rng.lognormal(0, 0.3, calls.shape[1])
    umis = _overdispersed(_GUIDE_UMIS * capture[guides] * depth[carriers], _GUIDE_THETA, rng)
    n_strays = _overdispersed(ambient * len(guides) / len(depth) * depth, 2, rng)
    hosts = np.repeat(np.arange(len(depth)), n_strays)
    # Ambient RNA leaks from other cells, so a guide is as common in it as in them.
    strays = rng.choice(guides, len(hosts))
    entries = np.append(umis, rng.geometric(1 - _AMBIENT_EXTRA, len(hosts))).astype(np.float32)
    counts = sparse.csr_matrix(
        (entries, (np.append(carriers, hosts), np.append(guides, strays))), shape=calls.shape
    )
    counts.eliminate_zeros()
    return counts


def draw_unlisted_guides(
    per_cell: float, depth: NDArray, ambient: float, rng: np.random.Generator
) -> tuple[NDArray, NDArray]:
    """The UMIs and the number of the guides in each cell that the matrix leaves out."""
    carried = rng.poisson(per_cell * np.sqrt(depth))
    strays = _overdispersed(ambient * per_cell * depth, 2, rng)
    umis = _overdispersed(_GUIDE_UMIS * carried * depth, _GUIDE_THETA * carried.clip(1), rng)
    return umis + strays, carried + strays
