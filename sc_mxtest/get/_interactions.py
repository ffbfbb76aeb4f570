"""The summary of each double."""

from numbers import Real

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from .._engine.screen import Status
from .._errors import InputError
from .._ranges import check_range
from .._record.fdr import DISCOVERY_Q, q_values
from .._record.record import Record, analysis_keys

_MAJORITY = 2  # One kind of gene names the direction if it is at least this many times the other.


def read_differences(adata: AnnData, key: str, method: str) -> Record:
    """The results that ``tl.<method>`` stored under `key`."""
    if key not in analysis_keys(adata) or (record := Record.read(adata, key)).method != method:
        raise InputError(f"`.uns[{key!r}]` has no results of `mx.tl.{method}`. Run that first.")
    return record


def is_synergy(double: NDArray, product: NDArray) -> NDArray[np.bool_]:
    """Whether the double moves a gene further from the controls than the product would."""
    return np.abs(double) > np.abs(product)


def interactions(
    adata: AnnData, key: str = "interactions", *, max_q: float = DISCOVERY_Q
) -> pd.DataFrame:
    """A row for each double of :func:`sc_mxtest.tl.interactions`, the clearest departure first.

    Parameters
    ----------
    adata
        The AnnData that was analysed.
    key
        The step's `key_added`.
    max_q
        The false discovery rate, among the doubles and among their genes.

    Returns
    -------
    pandas.DataFrame
        ``target``, ``n_treated`` and the ``n_genes`` tested. ``p_value`` is Simes' test that no
        gene departs from the product, and ``q_value`` is over the doubles. Of the genes that
        depart, ``n_synergy`` change more than the product and ``n_suppression`` less.
        ``direction`` is ``"synergy"`` or ``"suppression"`` where that kind has two thirds of them,
        and otherwise ``"mixed"`` or ``"none"``. Last come the ``top_gene`` and the ``status``.

    Examples
    --------
    >>> import sc_mxtest as mx
    >>> adata = mx.datasets.simulate_screen(3000, 50, 5, moi="high", guides_per_cell=6)
    >>> mx.pp.assign_guides(adata, moi="high")
    >>> mx.tl.spacrt(adata)
    >>> mx.tl.interactions(adata)
    >>> set(mx.get.interactions(adata, max_q=0.01)["direction"])
    {'none'}
    """
    check_range(Real, 0, 1, max_q=max_q)
    record = read_differences(adata, key, "interactions")
    n_doubles = len(record.targets)
    n_genes, status, parts = np.zeros(n_doubles, int), np.full(n_doubles, 127), []
    for chunk in record.raw_chunks(["log10_p", "lfc_double", "lfc_product", "status"]):
        double, gene = record.pairs.at(chunk["row"])
        np.minimum.at(status, double, chunk["status"])
        tested = chunk["status"] == Status.ok
        n_genes += np.bincount(double[tested], minlength=n_doubles)
        synergy = is_synergy(chunk["lfc_double"], chunk["lfc_product"])
        columns = {"double": double, "gene": gene, "log10_p": chunk["log10_p"], "synergy": synergy}
        parts.append(pd.DataFrame({name: values[tested] for name, values in columns.items()}))
    genes = pd.concat(parts).sort_values(["double", "log10_p"], ignore_index=True)
    double, rank = genes["double"].to_numpy(), genes.groupby("double").cumcount() + 1
    stepped = 10 ** genes["log10_p"].astype(float) * n_genes[double] / rank
    p_value = stepped.groupby(double).min().reindex(range(n_doubles)).to_numpy()
    q_value = q_values(p_value)

    # Benjamini and Bogomolov: within the chosen doubles, at a level scaled by their share.
    is_chosen = q_value <= max_q
    level = max_q * is_chosen.sum() / max(int(np.count_nonzero(n_genes)), 1)
    departs = (stepped[::-1].groupby(double[::-1]).cummin()[::-1] <= level) & is_chosen[double]
    more, less = (
        np.bincount(double[departs & kind], minlength=n_doubles)
        for kind in (genes["synergy"], ~genes["synergy"])
    )
    top = genes[rank == 1].set_index("double")["gene"].reindex(range(n_doubles), fill_value=-1)
    direction = np.select(
        [n_genes == 0, more + less == 0, more >= _MAJORITY * less, less >= _MAJORITY * more],
        [-1, 0, 1, 2],
        3,
    )
    table = {
        "target": record.targets,
        "n_treated": record.n_treated,
        "n_genes": n_genes,
        "p_value": p_value,
        "q_value": q_value,
        "n_synergy": more,
        "n_suppression": less,
        "direction": pd.Categorical.from_codes(
            direction, ["none", "synergy", "suppression", "mixed"]
        ),
        "top_gene": pd.Categorical.from_codes(top, record.genes),
        "status": pd.Categorical.from_codes(status, record.statuses),
    }
    return pd.DataFrame(table).sort_values("p_value", kind="stable", ignore_index=True)
