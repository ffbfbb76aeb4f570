"""How floodgate arranges rows: batches, folds, strata and weights."""

from numbers import Integral

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from ..._errors import InputError
from ..._ranges import check_range
from ..models.families import as_numbers
from ..models.folds import assign_folds
from .slope import Floats
from .working import Splits

FEWEST_UNITS = 20
FEWEST_EFFECTIVE_ROWS = 50


def assign_batches(n_rows: int, size: int | None, rng: np.random.Generator) -> NDArray[np.intp]:
    """Random batches of `size` rows, which share out the rows left over. None: a row each."""
    if size is None:
        return np.arange(n_rows)
    check_range(Integral, 2, np.inf, batch_size=size)
    return rng.permutation(n_rows) % max(n_rows // size, 1)


def split_rows(
    x: Floats, batch: NDArray[np.intp], n_folds: int | None, rng: np.random.Generator
) -> Splits:
    """Folds of whole batches. One fold holds out half of them, and None all of them."""
    units, parts = batch.max() + 1, 1 if n_folds is None else max(n_folds, 2)
    if units < parts * FEWEST_UNITS:
        batched = units < len(batch)
        cure = "Lower `batch_size`" if batched else "Bring more rows"
        raise InputError(
            f"Too few {'batches' if batched else 'rows'} to {'split' if n_folds else 'bound'}: "
            f"there are {units:,}, and {parts * FEWEST_UNITS:,} are needed"
            + (f" for {parts} parts. {cure}, or use fewer folds." if n_folds else f". {cure}.")
        )
    if n_folds is None:
        return [(np.ones(len(x), bool),) * 2]
    fold = assign_folds(np.zeros(units), parts, rng, stratify=False)[batch]
    splits = [(fold != part, fold == part) for part in range(n_folds)]
    if not all(np.ptp(x[training], axis=0).any() for training, _ in splits):
        raise InputError(
            "Too few rows to split: `x` is constant in the rows that would train the regression. "
            "With a single x, `regression=None` needs no split."
        )
    return splits


def stratum_codes(strata: ArrayLike, n_rows: int) -> NDArray[np.intp]:
    """Number the strata."""
    if np.shape(strata) != (n_rows,):
        raise InputError(
            f"`strata` needs one label for each of {n_rows:,} rows, not shape {np.shape(strata)}."
        )
    codes = pd.factorize(pd.Series(strata))[0]
    if (codes < 0).any():
        raise InputError(f"`strata` has {(codes < 0).sum():,} missing labels. Drop those rows.")
    return codes


def stratum_columns(codes: NDArray[np.intp]) -> Floats:
    """Indicators of the large strata. A small one's own effect would fit its rows' noise."""
    sizes = np.bincount(codes)
    large = np.flatnonzero(sizes >= max(50, len(codes) / 100))
    if len(large) == len(sizes):
        large = large[1:]
    return (codes[:, None] == large).astype(np.float64)


def check_weights(weights: ArrayLike, n_rows: int) -> Floats:
    """Transport weights, as floats."""
    values = as_numbers(weights, "`weights`")
    if values.shape != (n_rows,):
        raise InputError(f"`weights` needs {n_rows:,} values, one a row, not shape {values.shape}.")
    if (values < 0).any():
        raise InputError(
            f"`weights` is negative in {(values < 0).sum():,} rows. A transport weight is a ratio "
            "of densities, so 0 or more."
        )
    return values


def check_overlap(weights: Floats) -> None:
    """Refuse weights so uneven that a normal limit cannot be trusted."""
    scaled = weights / weights.max() if weights.any() else weights
    effective = scaled.sum() ** 2 / max(float(scaled @ scaled), 1)
    if effective < FEWEST_EFFECTIVE_ROWS:
        raise InputError(
            f"The transport weights rest on a few rows: they count as {effective:.1f} of "
            f"{len(weights):,}, and {FEWEST_EFFECTIVE_ROWS} are needed. Choose a target "
            "distribution closer to the data's."
        )
