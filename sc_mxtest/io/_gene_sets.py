"""Gene sets, from a dict, a GMT file or a table."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from .._errors import InputError, listing
from ._paths import existing, open_text, reading
from ._tables import Layout, Table, TableSource, read_table, stripped

type GeneSets = Mapping[str, Iterable[str] | Mapping[str, float]] | TableSource

SET_TABLE = Layout(
    "table of gene sets",
    required={
        "source": ("source", "set", "gene_set", "pathway", "term", "gs_name"),
        "target": ("target", "gene", "gene_symbol", "symbol"),
    },
    optional={"weight": ("weight", "mor")},
)


def read_gene_sets(source: GeneSets) -> pd.DataFrame:
    """Read gene sets.

    Parameters
    ----------
    source
        A dict that gives each set a list of genes, or a dict of genes and their weights; a GMT
        file, as MSigDB and Enrichr have them; or a DataFrame or file with decoupler's columns:
        the set in ``source``, the gene in ``target``, and optionally a ``weight``.

    Returns
    -------
    The columns ``source``, ``target`` and ``weight``. ``source`` is categorical, so that a set
    without genes keeps its name.

    Examples
    --------
    >>> import sc_mxtest as mx
    >>> mx.io.read_gene_sets({"interferon": ["IRF1", "GBP1"]})
           source target  weight
    0  interferon   IRF1     1.0
    1  interferon   GBP1     1.0
    """
    if isinstance(source, str | PathLike) and ".gmt" in map(str.lower, existing(source).suffixes):
        source = _read_gmt(source)
    if isinstance(source, Mapping):
        names, table = _from_mapping(source)
    elif isinstance(source, str | PathLike | pd.DataFrame):
        table = read_table(source, SET_TABLE)
        names = pd.Index(table.names("source").unique())
        table.refuse(
            table.text("target") == "", "target", "is empty. Fill it in, or delete the row"
        )
    else:
        raise InputError(
            "`sets` must be a dict of gene lists, a GMT file, or a table with the columns "
            f"'source' and 'target', not a {type(source).__name__}."
        )
    weight = pd.Series(1.0, table.rows.index)
    if "weight" in table.rows:
        text = table.text("weight").str.replace(",", ".").str.replace("−", "-")
        weight = pd.to_numeric(text, errors="coerce").astype(float)
        table.refuse(~np.isfinite(weight), "weight", "is not a number")
    rows = table.rows[["source", "target"]].assign(weight=weight).drop_duplicates()
    twice = rows.duplicated(["source", "target"]).reindex(table.rows.index, fill_value=False)
    table.refuse(twice, "target", "is in its set twice, with different weights. Keep one")
    return rows.astype({"source": pd.CategoricalDtype(names)}).reset_index(drop=True)


def _from_mapping(sets: Mapping[Any, Any]) -> tuple[pd.Index, Table]:
    names = pd.Index(stripped(pd.Series(list(sets), dtype=object)))
    if not len(names) or names.has_duplicates or "" in names:
        raise InputError("`sets` must hold at least one set, and each must have a name of its own.")
    rows = []
    for name, genes in zip(names, sets.values(), strict=True):
        if isinstance(genes, str):
            genes = pd.Series([genes])
        if not pd.api.types.is_list_like(genes) or isinstance(genes, pd.DataFrame):
            raise InputError(
                f"The set {name!r} must be a list of genes, not a {type(genes).__name__}."
            )
        has_weights = isinstance(genes, Mapping) or (
            isinstance(genes, pd.Series) and genes.dtype.kind in "if"
        )
        weights = genes.items() if has_weights else ((gene, 1) for gene in genes)
        rows += [(name, gene, weight) for gene, weight in weights if not pd.isna(gene)]
    table = pd.DataFrame(rows, range(1, len(rows) + 1), ["source", "target", "weight"], object)
    table = pd.DataFrame({name: stripped(column) for name, column in table.items()})
    return names, Table(table[table["target"] != ""], "The gene sets")


def _read_gmt(source: Any) -> dict[str, list[str]]:
    """A line has a set's name, a description and its genes, between tabs."""
    path = existing(source)
    sets: dict[str, list[str]] = {}
    with reading(path, "a GMT file"), open_text(path) as text:
        lines = [line.rstrip("\r\n") for line in text if line.strip() and line[0] != "#"]
    for line in lines:
        name, *rest = (field.strip().strip('"') for field in line.split("\t"))
        if not rest:
            raise InputError(
                f"{path} is no GMT file: the line {listing([line[:40]])} has no tabs. A line has "
                "a set's name, a description and its genes, with tabs between them."
            )
        genes = [gene.partition(",")[0] for gene in rest[1:]]  # Enrichr may add ",1.0".
        if sets.setdefault(name, genes) != genes:
            raise InputError(f"{path} has two different sets called {name!r}. Rename one.")
    return sets
