"""A test of many small changes at once: is a target's mean residual away from its comparison's?

U is the squared distance between the two arms' weighted means over all genes, without each
unit's product with itself (Chen and Qin 2010). A *unit* is a cell, or a cluster of the random
effect, so a target's guides or wells must agree for U to count.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.linalg.blas import ssyrk

from .._core.kernels.threads import single_threaded_blas
from .._core.kernels.types import BoolArray, Float32Array
from .._core.models.families import Floats
from .._core.null.quadratic import Pool
from .._engine.block import Block, Targets
from .._engine.clusters import CLONES
from .._engine.reduction import Reduction, Standardised
from .._engine.run import prepare_targets
from .._engine.screen import Screen, Size
from .._random import Seed, generator

Index = NDArray[np.intp]
_POOL = 2000  # Units. A cell type of 0.3% is still among them, and the Gram matrix is cheap.
_LEAST_POOL = 4
_GENES_PER_PRODUCT = 256
_ONE_UNIT = 0.95  # Of an arm's squared weight: it has no second unit to agree with.
_TARGETS_PER_TASK = 32
_INHERITED = 0.5  # Standard deviations of U that a companion may pass on.


def held_bytes(size: Size) -> int:
    """What `diffuse_test` holds beside its blocks."""
    return 100 * size.cells + 8 * min(_POOL, size.cells) * (min(_POOL, size.cells) + 256)


@dataclass(frozen=True)
class Units:
    """Each cell's unit, and the units that stand for all in the null law.

    Where clusters lie within targets, the controls have few. Those that stand in are then
    differences between two clusters of the same controls or quiet target: `first` less `second`.
    `weight` undoes the preference for large units in the choice.
    """

    of_cell: Index
    size: Index
    a_cell: Index
    first: Index
    second: Index | None
    weight: NDArray[np.number]

    @classmethod
    def of(cls, screen: Screen, is_quiet: BoolArray) -> Self:
        of_cell, nested = np.arange(screen.n_cells), False
        if clusters := screen.clusters:
            has_clones = CLONES in clusters.group
            nested = not has_clones and screen.treated.nnz < 1.5 * screen.n_cells
            marks = np.random.default_rng(0).integers(1, 2**40, size=len(screen.targets))
            group = pd.factorize(carried := (screen.treated != 0) @ marks)[0]
            if has_clones:  # A clone of few guides goes unnoticed, but has the same targets.
                of_cell = np.where(carried > 0, screen.n_cells + group, of_cell)
            cluster = np.where(
                clusters.of_cell < 0, of_cell + len(clusters.group), clusters.of_cell
            )
            of_cell = pd.factorize(cluster * screen.n_cells + group * nested)[0]
        _, a_cell, size = np.unique(of_cell, return_index=True, return_counts=True)
        # A cell's key is a hash, so its second half orders cells at random.
        luck = (screen.cells[a_cell] >> np.uint64(16) & np.uint64(2**24 - 1)) + 1.0
        if not nested:
            eligible = np.flatnonzero(a_cell < screen.n_reference)
            first = eligible[np.argsort((luck / size)[eligible], kind="stable")[:_POOL]]
            cut = (luck / size)[first[-1]] / 2**24 if len(eligible) > _POOL else 1
            return cls(of_cell, size, a_cell, first, None, np.maximum(size[first], 1 / cut))
        quiet = np.flatnonzero((screen.treated @ ~is_quiet)[a_cell] == 0)
        order = quiet[np.lexsort((-size[quiet], group[a_cell[quiet]]))]
        groups = pd.Series(group[a_cell[order]])
        opens = (groups.groupby(groups).cumcount() % 2 == 0) & (groups == groups.shift(-1))
        at = np.flatnonzero(opens)
        at = at[np.argsort(-size[order[at + 1]], kind="stable")[:_POOL]]
        return cls(of_cell, size, a_cell, order[at], order[at + 1], size[order[at + 1]])

    def sums(self, values: Float32Array) -> Float32Array:
        """Genes × units."""
        if len(self.size) == len(self.of_cell):
            return values
        return np.array([np.bincount(self.of_cell, row) for row in values], np.float32)

    def pooled(self, sums: Float32Array) -> Float32Array:
        """Genes × the means, or differences of means, that stand for all units."""
        means = sums[:, self.first] / self.size[self.first]
        if self.second is not None:
            means -= sums[:, self.second] / self.size[self.second]
        return means.astype(np.float32)

    def noise(self, norms: Floats) -> tuple[float, Floats]:
        """A cluster's variance, and each pooled row's, from their `norms`; a cell's is 1."""
        sides = [self.first] if self.second is None else [self.first, self.second]
        of_cells = np.sum(1 / self.size[np.array(sides)], axis=0)
        weights = self.size[sides[-1]] * (self.size[sides[-1]] - 1)
        ratio = max(weights @ (norms - of_cells) / (len(sides) * weights.sum() + 1e-300), 0)
        return ratio, of_cells + len(sides) * ratio

    def shrinkage(self, screen: Screen, n_fitted: int) -> Floats:
        """What a GLM on the first `n_fitted` cells does to the variance of each cell's unit.

        It takes the unit's leverage from a fitted one, and adds it to any other. The intercept
        is left out, since U does not depend on it.
        """
        strata, n_strata = screen.design.strata, screen.design.n_strata
        in_stratum = np.maximum(np.bincount(strata[:n_fitted], minlength=n_strata), 1)
        _, part, shared = np.unique(
            self.of_cell * n_strata + strata, return_inverse=True, return_counts=True
        )
        of_strata = np.bincount(self.of_cell, shared[part] / in_stratum[strata]) / self.size
        leverage = (of_strata + (len(screen.design.columns) - self.size) / n_fitted).clip(0, 0.9)
        return 1 + leverage[self.of_cell] * np.where(np.arange(len(strata)) < n_fitted, -1, 1)


@dataclass(frozen=True)
class _Given:
    targets: Targets
    units: Units
    shrinkage: dict[int, Floats]


def _add_block(given: _Given, block: Standardised) -> tuple[Floats, Floats, float, Float32Array]:
    """Products of the arms' sums; each cell's product with its unit; Σ b²; the pooled rows."""
    values, units, n_targets = block.values, given.units, len(given.targets.screen.targets)
    gene, target = np.divmod(np.arange(len(values) * n_targets), n_targets)
    pairs = Block(given.targets, block.genes, block.counts, block.fits, "score", gene, target)
    [sums] = pairs.sums([(values, 1)])
    treated, others = (arm.reshape(-1, n_targets) for arm in (sums.treated, sums.untreated))
    products = np.sum([treated * treated, others * others, treated * others], axis=1)
    of_unit, own = units.sums(values), np.zeros(values.shape[1])
    spread = of_unit if of_unit is values else of_unit[:, units.of_cell]
    fitted_on = block.fits.n_fitted * (block.fits.leverage > 0)
    for n_fitted in np.unique(fitted_on):
        rows = slice(None) if (fitted_on == n_fitted).all() else fitted_on == n_fitted
        own += np.einsum("gc,gc->c", values[rows], spread[rows]) / given.shrinkage.get(n_fitted, 1)
    return products, own, float(np.vecdot(values, values).sum()), units.pooled(of_unit)


@dataclass(frozen=True)
class _Totals:
    """What the blocks add up to. `ratio` is a cluster's variance over a cell's."""

    targets: Targets
    units: Units
    products: Floats
    own: Floats
    pool: Pool
    ratio: float
    rng: Seed

    def _arm(self, cells: Index, weights: Floats, squared: float) -> tuple[float, ...]:
        """The arm's part of U, the variance of its mean, and its Σ_{i≠j} c_i² c_j²."""
        total, weights = weights.sum(), weights / weights.sum()
        variance = squares = weights**2
        alike = float(squares.sum())
        if len(self.units.size) < len(self.own):
            unit = self.units.of_cell[cells]
            alike = float(squares @ self.units.size[unit])
            variance = np.bincount(unit, squares) + self.ratio * np.bincount(unit, weights) ** 2
        if alike > _ONE_UNIT:
            return (np.nan,) * 3
        pairs = (variance.sum() ** 2 - variance @ variance) / (1 - alike) ** 2
        part = (squared / total**2 - squares @ self.own[cells]) / (1 - alike)
        return float(part), variance.sum(), float(pairs)

    def test(self, target: int) -> tuple[float, float]:
        screen, units = self.targets.screen, self.units
        if self.targets.fits.status[target]:
            return np.nan, np.nan
        rows, x, mean = self.targets.fits.rows_of(target)
        own = np.flatnonzero(x)
        others = mean.copy()
        others[own] = 0
        arms = (rows[own], 1 - mean[own]), (rows, others)
        *squared, cross = self.products[:, target]
        parts, variances, pairs = np.transpose(
            [self._arm(*a, s) for a, s in zip(arms, squared, strict=True)]
        )
        statistic = parts.sum() - 2 * cross / (arms[0][1].sum() * arms[1][1].sum())
        if units.second is None:
            p = mean[units.a_cell[units.first]]
            chance = p * units.weight * (1 if screen.has_controls else 1 - p)
            chance *= 1 + self.ratio * units.size[units.first]
        else:
            chance = np.minimum(units.weight, np.median(units.size[units.of_cell[arms[0][0]]]))
        chance /= chance.sum() + 1e-300
        if np.isnan(statistic) or not 0 < chance @ chance < 1 / (_LEAST_POOL - 1):
            return np.nan, np.nan
        weights = arms[np.argmax(variances)][1]
        slots = max(weights.sum() ** 2 / (weights @ weights), 2) * variances / variances.max()
        scaled = statistic / np.sqrt(2 * (pairs.sum() + 2 * variances.prod()))
        rng = generator(self.rng, f"diffuse {screen.targets[target]}")
        return self.pool.test(scaled, chance, slots, rng)


def _test_targets(totals: _Totals, targets: range) -> list[tuple[float, float]]:
    return [totals.test(target) for target in targets]


def diffuse_test(reduction: Reduction, is_quiet: BoolArray) -> Floats:
    """Each target's log10 p, or NaN where U cannot be judged. `is_quiet` ones show no effect."""
    screen, workers = reduction.screen, reduction.workers
    units, n_targets = Units.of(screen, is_quiet), len(screen.targets)
    if len(units.first) < _LEAST_POOL:
        return np.full(n_targets, np.nan)
    targets = prepare_targets(screen, reduction.test, reduction.plan, workers)
    shrinkage = {n: units.shrinkage(screen, n) for n in {screen.n_reference, screen.n_cells}}
    products, own, squares = np.zeros((3, n_targets)), np.zeros(screen.n_cells), 1e-300
    gram, waiting, done = np.zeros((len(units.first),) * 2, np.float32, "F"), [], 0
    with single_threaded_blas():
        for found in reduction.map(_add_block, _Given(targets, units, shrinkage), "Adding genes"):
            products, own, squares = products + found[0], own + found[1], squares + found[2]
            waiting.append(found[3])
            done += len(found[3])
            if done % _GENES_PER_PRODUCT == 0 or done == len(screen.genes):
                gram = ssyrk(1, np.concatenate(waiting).T, 1, gram, overwrite_c=True)
                waiting.clear()
        ratio, noise = units.noise(np.diag(gram).astype(float) * (screen.n_cells / squares))
        gram += gram.T
        gram *= (unit := (noise**-0.5).astype(np.float32))
        gram *= unit[:, None]
        pool = Pool.of(gram.T)
    totals = _Totals(targets, units, products, own, pool, ratio, reduction.test.rng)
    tasks = [
        range(n_targets)[i:][:_TARGETS_PER_TASK] for i in range(0, n_targets, _TARGETS_PER_TASK)
    ]
    z, log_p = np.concatenate(list(workers.map(_test_targets, totals, tasks, "Testing targets"))).T
    return np.where(_is_inherited(screen, z), np.nan, log_p / np.log(10))


def _is_inherited(screen: Screen, z: Floats) -> BoolArray:
    """The targets that share cells with another whose U could account for part of theirs."""
    inherited = np.zeros(len(z), bool)
    if companions := screen.companions:
        links = companions.correlation.tocoo()
        theirs = np.append(z, np.nan)[screen.targets.get_indexer(companions.names)[links.col]]
        passes_on = (links.data**2 * theirs > _INHERITED) & (
            theirs > np.maximum(z[links.row] / 2, 4)
        )
        inherited[links.row[passes_on]] = True
    return inherited
