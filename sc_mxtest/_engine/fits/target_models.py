"""The choice of the targets' model: a GLM, a learner, or the user's own means."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ..._core.kernels.simd import aligned_zeros
from ..._core.kernels.types import Float32Array
from ..._core.models.distribution import fit_x, scale_around
from ..._core.models.families import Family, Floats
from ..._core.models.nuisance import Model
from ..._errors import InputError
from ..._log import logger
from ..._random import Seed, named_seed
from ..screen import Screen, Status, entry_targets
from ..workers import Workers
from .panels import panel_width
from .propensity import GlmMeans, Propensities, ReferenceMeans, fit_target_glms


@dataclass(frozen=True)
class ColumnMeans:
    """`ReferenceMeans` from a function that gives one target's."""

    of_target: Callable[[int], Float32Array]

    def column(self, target: int) -> Float32Array:
        return self.of_target(target)

    def panel(self, targets: NDArray[np.intp]) -> Float32Array:
        columns = np.array([self.column(target) for target in targets])
        panel = aligned_zeros(columns.shape[1], panel_width(len(targets)))
        panel[:, : len(targets)] = columns.T
        return panel


def fit_targets(
    screen: Screen, family: Family, model: Model, rng: Seed, workers: Workers
) -> Propensities:
    """Fit every target, on the unlabelled cells too if the screen has any."""
    fitted = screen.with_unlabelled or screen
    if screen.x_means is not None:
        fits = _given(screen, family, screen.x_means)
    elif model is None and not family.is_continuous:
        fits = fit_target_glms(fitted, family, workers)
    else:
        shared, targets = (fitted, family, model, rng), range(len(screen.targets))
        means, own = zip(*workers.map(_learn, shared, targets, "Fitting targets"), strict=True)
        reference = ColumnMeans(means.__getitem__)
        fits = Propensities.assess(fitted, family, reference, np.concatenate(own))
    if screen.with_unlabelled:
        fits = _without_unlabelled(screen, fits)
    return fits if family.is_binary else _in_units(fits)


def _learn(
    shared: tuple[Screen, Family, Model, Seed], target: int
) -> tuple[Float32Array, Float32Array]:
    screen, family, model, rng = shared
    rows, x, places = screen.rows_of(target)
    mean, z = x.astype(float), screen.dense_covariates
    if np.ptp(x) > 0:
        seed = named_seed(rng, "x", screen.targets[target])
        mean = fit_x(mean, z[rows] if screen.has_controls else z, family, model, seed).mean
    return mean[: screen.n_reference].astype(np.float32), mean[places].astype(np.float32)


def _given(screen: Screen, family: Family, means: Float32Array) -> Propensities:
    at_treated = means[entry_targets(screen.treated), screen.treated.indices]
    if not family.is_continuous and (impossible := np.sum(at_treated == 0)):
        raise InputError(
            f"`x_model` gives {impossible:,} treated cells no chance of their own target. "
            "Give every observed value some chance."
        )
    reference = ColumnMeans(means[:, : screen.n_reference].__getitem__)
    return Propensities.assess(screen, family, reference, at_treated)


def _without_unlabelled(screen: Screen, fits: Propensities) -> Propensities:
    """The `fits` of the screen with its unlabelled cells, at the screen's own."""
    places, n_cells = screen.places_with_unlabelled, fits.screen.n_cells
    # Entries sort by target and then by cell. One that the fit dropped is dropped here too.
    known = entry_targets(fits.treated) * n_cells + fits.treated.indices
    wanted = entry_targets(screen.treated) * n_cells + places[screen.treated.indices]
    found = np.where(np.isin(wanted, known), np.searchsorted(known, wanted), -1)
    at_treated = np.append(fits.at_treated, np.float32("nan"))[found]
    rows = places[: screen.n_reference]
    reference = ColumnMeans(lambda target: fits.reference.column(target)[rows])
    return Propensities.assess(screen, fits.family, reference, at_treated)


def _in_units(fits: Propensities) -> Propensities:
    """The fits of doses, with each target's divided by the scale of its distribution."""
    unit, status = fits.unit.copy(), fits.status.copy()
    for target in np.flatnonzero(np.diff(fits.treated.indptr)).tolist():
        _, x, mean = fits.rows_of(target)
        scale = scale_around(x, mean, fits.family)
        if fits.family.is_count:
            unit[target] = scale
        elif scale > 1e-12 * np.mean(x**2):  # A verdict that no choice of units moves.
            unit[target], status[target] = np.sqrt(scale), Status.ok
        else:
            status[target] = Status.confounded_with_covariates
    if fits.family.is_count and len(wide := unit[unit > 1]):
        logger.info(
            f"The doses of {len(wide):,} targets vary more than a Poisson count, by a median "
            f"factor of {np.median(wide):.3g}. Each is taken to be its own factor times a "
            "Poisson count, with the same mean."
        )
    per_entry = unit[entry_targets(fits.treated)].astype(np.float32)
    treated = fits.treated.copy()
    treated.data /= per_entry
    return replace(
        fits,
        reference=_divided(fits.reference, unit),
        treated=treated,
        at_treated=fits.at_treated / per_entry,
        status=status,
        unit=unit,
    )


def _divided(means: ReferenceMeans, unit: Floats) -> ReferenceMeans:
    if isinstance(means, GlmMeans):  # It stays a GLM, which the engine can compress.
        coefficients = means.coefficients.copy()
        coefficients[:, : means.screen.design.n_strata] -= np.log(unit)[:, None]
        return replace(means, coefficients=coefficients)
    return ColumnMeans(lambda target: means.column(target) / np.float32(unit[target]))
