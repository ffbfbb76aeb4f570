"""Numbers that each cell has: scores to test, doses, and the user's own fitted means."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from pandas.api.types import is_numeric_dtype
from scipy import sparse

from .._arguments import Arguments
from .._core.models.families import (
    Family,
)
from .._core.models.nuisance import MODELS
from .._errors import InputError, listing, suggestion


def numeric_table(adata: AnnData, names: str | Sequence[str], argument: str) -> pd.DataFrame:
    """The `.obs` columns and `.obsm` tables `names`, side by side. Infinity becomes NaN."""
    listed = [names] if isinstance(names, str) else names
    if not isinstance(listed, list | tuple | pd.Index) or not len(listed):
        raise InputError(f"`{argument}` must name one or more .obs columns or .obsm keys.")
    table = pd.concat([_one_table(adata, name, argument) for name in listed], axis=1)
    table.columns = table.columns.astype(str).str.strip()
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()].unique()
        raise InputError(
            f"`{argument}` has {listing(repeated)} more than once. Rename or drop one."
        )
    if words := [name for name, kind in table.dtypes.items() if not is_numeric_dtype(kind)]:
        raise InputError(
            f"`{argument}` must hold numbers, and {listing(words)} does not. If it holds them as "
            "text, convert it with `pd.to_numeric`."
        )
    values = table.to_numpy(float, na_value=np.nan)
    return pd.DataFrame(
        np.where(np.isfinite(values), values, np.nan), adata.obs_names, table.columns
    )


def _one_table(adata: AnnData, name: str, argument: str) -> pd.DataFrame:
    if name in adata.obs.columns:
        return pd.Series(adata.obs[name]).infer_objects().reset_index(drop=True).to_frame(name)
    if name not in adata.obsm:
        raise InputError(
            f"`{argument}` {name!r} is neither an .obs column nor an .obsm key. "
            + suggestion(name, [*adata.obs.columns, *adata.obsm])
        )
    table = adata.obsm[name]
    if isinstance(table, pd.DataFrame):
        # pandas fills the float columns of a sparse matrix with NaN.
        gaps = {c: 0 for c, kind in table.dtypes.items() if isinstance(kind, pd.SparseDtype)}
        return table.fillna(gaps).reset_index(drop=True)
    table = pd.DataFrame(table.toarray() if sparse.issparse(table) else np.asarray(table))
    return table.set_axis([f"{name}[{j}]" for j in table.columns], axis=1)


def read_responses(adata: AnnData, response: str | Sequence[str] | None) -> AnnData:
    """What is tested, as the variables of an AnnData: the scores `response`, or else the genes."""
    if response is None:
        return adata
    table = numeric_table(adata, response, "response")
    return AnnData(table.to_numpy(np.float32), var=pd.DataFrame(index=table.columns))


def check_responses(
    responses: AnnData, rows: NDArray[np.intp], columns: Any, family: Family
) -> None:
    """Refuse scores that are missing in the analysed `rows`, or outside their family."""
    for column in columns:
        values, name = responses.X[rows, column], f"`response` {responses.var_names[column]!r}"
        if missing := np.sum(~np.isfinite(values)):
            raise InputError(
                f"{name} is missing or infinite in {missing:,} cells. Leave them out with "
                "`mask_obs`, or name them as `unlabelled`."
            )
        family.check_values(values, name, "family")


def check_model_names(adata: AnnData, arguments: Arguments) -> None:
    """Refuse a name that is neither a model nor a place that could hold means."""
    known = [*MODELS, *adata.obsm, *filter(None, adata.layers), *adata.obs.columns]
    for argument, model in ("x_model", arguments.x_model), ("y_model", arguments.y_model):
        if isinstance(model, str) and model not in known:
            raise InputError(
                f"`{argument}` {model!r} is not a model, a layer, an .obsm key or an .obs column. "
                + suggestion(model, known)
            )


def given_means(
    adata: AnnData,
    given: Any,
    names: pd.Index,
    rows: NDArray[np.intp],
    family: Family,
    argument: str,
) -> NDArray[np.float32]:
    """`names` × `rows` means, from a DataFrame or from the name of one, or of a layer."""
    if isinstance(given, str) and given in adata.layers:
        matrix, columns = adata.layers[given], adata.var_names
    else:
        table = numeric_table(adata, given, argument) if isinstance(given, str) else given
        if not isinstance(table, pd.DataFrame):
            raise InputError(
                f"`{argument}` must be None, 'intercept', 'lasso', 'post_lasso', a scikit-learn "
                "estimator, or means: a DataFrame with a row for each cell and a column for each "
                f"of {listing(names, 3)}, or the name of one in .obsm, or of a layer."
            )
        if not table.index.equals(adata.obs_names):
            if not (table.index.is_unique and adata.obs_names.isin(table.index).all()):
                raise InputError(f"The index of `{argument}` must hold each of `.obs_names` once.")
            table = table.loc[adata.obs_names]
        matrix, columns = table.to_numpy(), table.columns.astype(str)
    if len(columns) == len(names) == 1 and isinstance(given, str):
        columns = names
    if not columns.is_unique or len(names.difference(columns)):
        unclear = names.difference(columns[~columns.duplicated(keep=False)])
        raise InputError(f"`{argument}` must have one column for each of {listing(unclear)}.")
    matrix = matrix[:, columns.get_indexer(names)][rows]
    means = np.empty((len(names), len(rows)), np.float32)
    for row, values in zip(means, matrix.T, strict=True):
        dense = values.toarray().ravel() if sparse.issparse(values) else values
        row[:] = family.check_means(dense, len(rows), argument)
    return means
