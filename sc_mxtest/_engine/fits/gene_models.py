"""The choice of the genes' model: a GLM, least squares, a learner, or the user's own means."""

import numpy as np
from numpy.typing import NDArray

from ..._core.kernels.types import Float32Array
from ..._core.models.design import Design
from ..._core.models.dispersion import estimate_dispersion
from ..._core.models.families import Family, Floats
from ..._core.models.fit import Fit
from ..._core.models.nuisance import Model, check_glm_size, fit_model
from ..._random import Seed, named_seed
from ..screen import Screen
from .genes import GeneFits, fit_gene_glms


def fit_genes(
    screen: Screen,
    counts: Float32Array,
    genes: NDArray[np.intp],
    family: Family,
    model: Model,
    rng: Seed,
    tames: bool = False,
) -> GeneFits:
    """Fit the screen's `genes`, whose `counts` are genes × cells."""
    if model is None:
        check_glm_size(*screen.design.size, "y_model")
        if not family.is_continuous:
            return fit_gene_glms(screen, counts, family, tames)
    fits = GeneFits.empty(counts)
    if model is None:
        fits.mean[:], fits.leverage[:] = (
            least_squares(screen.design, counts),
            screen.design.leverage,
        )
    elif screen.y_means is not None:
        fits.mean[:] = screen.y_means[genes]
        if family.has_dispersion:
            fits.dispersion[:] = list(map(estimate_dispersion, counts, fits.mean, strict=True))
    else:
        for row, name in enumerate(screen.genes[genes]):
            fit = learn_gene(counts[row], screen.dense_covariates, family, model, rng, name)
            fits.mean[row], fits.dispersion[row] = fit.mean, fit.dispersion
    return fits


def learn_gene(
    y: Float32Array, z: Floats, family: Family, model: Model, rng: Seed, name: str
) -> Fit:
    """Any `model` of the gene `name`, on the covariates `z`."""
    seed = named_seed(rng, "y", name)
    return fit_model(y.astype(float), z, family, model, rng=seed, argument="y_model")


def least_squares(design: Design, values: Float32Array) -> Float32Array:
    """The fitted means of each row. The design's columns are orthonormal within strata already."""
    starts, _, strata = design.runs.T
    sums = np.zeros((len(values), design.n_strata))
    np.add.at(sums.T, strata, np.add.reduceat(values, starts, axis=1).T)
    mean = (
        (sums / np.bincount(design.strata, minlength=design.n_strata).clip(1))
        .astype(np.float32)
        .take(design.strata, axis=1)
    )
    mean += ((values - mean) @ design.columns.T / np.float32(len(design))) @ design.columns
    return mean
