"""The table of guides and their targets, and which targets mean "no target"."""

import re

import pandas as pd
from anndata import AnnData

from .._errors import InputError, listing, shortened
from .._log import logger
from .._screen import vocabulary as words
from .._screen.vocabulary import MISSING, NON_TARGETING, spelt_as, spelt_as_control
from ._tables import Layout, Table, TableSource, read_table

GUIDE_TABLE = Layout(
    "guide table",
    required={
        "guide": (*words.GUIDE_COLUMNS, "id", "feature_id", "name"),
        "target": (*words.TARGET_COLUMNS, "target_gene_id", "gene", "gene_name", "gene_symbol"),
    },
    optional={
        **words.GUIDE_DETAIL_COLUMNS,
        **words.PLACE_COLUMNS,
        **words.ELEMENT_COLUMNS,
        "targeting": ("targeting",),
        "type": ("type",),
        "feature_type": words.FEATURE_TYPE_COLUMNS,
    },
)


def read_guide_table(source: TableSource) -> pd.DataFrame:
    """Read which guide has which target.

    Parameters
    ----------
    source
        A CSV, TSV or xlsx file, or a DataFrame, with the columns ``guide`` and ``target`` or
        those of Cell Ranger, IGVF or sceptre. A guide with several targets has a row for each.

    Returns
    -------
    The columns ``guide`` and ``target``, in which every control is ``"non-targeting"``; and,
    where the table has them, ``name``, ``sequence``, ``target_gene``, ``vector``, ``chrom``,
    ``start`` and ``end``, and IGVF's ``target_chrom``, ``target_start`` and ``target_end``.
    Elements that share a name but not their coordinates are called ``NAME (chr1:900-1200)``.

    Examples
    --------
    >>> import pandas as pd, sc_mxtest as mx
    >>> table = pd.DataFrame({"grna_id": ["g1", "g2"], "grna_target": ["STAT1", "NTC"]})
    >>> mx.io.read_guide_table(table)
      guide         target
    0    g1          STAT1
    1    g2  non-targeting
    """
    table = read_table(source, GUIDE_TABLE)
    if not (others := spelt_as(table.text("feature_type"), words.OTHER_KINDS)).all():
        table = table.where(~others)
    # A table that was made from calls has a row for the cells with no guide.
    no_guide = table.rows[["guide", "target"]].map(str.lower).isin(words.NO_GUIDE).all(axis=1)
    if not no_guide.all():
        table = table.where(~no_guide)
    guides = pd.DataFrame({"guide": table.names("guide"), "target": _targets(table)}, dtype=object)
    for column in table.rows.columns.intersection(list(words.GUIDE_DETAIL_COLUMNS), sort=False):
        text = table.text(column)
        guides[column] = text.mask(text.str.lower().isin((*MISSING, *words.NO_GENE)), "")
    if "target_start" in table.rows:
        guides["target"] = _elements_apart(guides["target"], element_names(table, guides["target"]))
    guides = guides.join(_places(table, guides["target"]))
    controls = guides["target"] == NON_TARGETING
    table.refuse(
        controls & guides["guide"].isin(guides["guide"][~controls]),
        "guide",
        "is a control here and has a target in another row. Keep one of them",
    )
    return guides.drop_duplicates(["guide", "target"], ignore_index=True)


def _targets(table: Table) -> pd.Series:
    guides, written, genes = map(table.text, ("guide", "target", "target_gene"))
    written = written.mask((written == "") & ~genes.str.lower().isin(MISSING), genes)
    alone = written.mask(written == "", genes).str.lower().isin(words.NO_GENE)
    missing = written.str.lower().isin(words.NO_GUIDE) & ~alone
    controls = (
        spelt_as_control(written)
        | spelt_as_control(genes)
        | (missing & spelt_as_control(guides))
        | (~table.flags("targeting", True) & ~table.text("type").str.contains("(?i)^pos"))
    )
    if not controls.any():
        controls = spelt_as_control(written, loosely=True) | (missing & (written != ""))
    controls |= words.typed_as_control(table.text("type"))
    table.refuse(
        missing & ~controls,
        "guide",
        f"has no target. Name one, or write {NON_TARGETING!r} for a control",
    )
    if respelt := list(written[controls & (written != NON_TARGETING)].unique()):
        logger.info(f"Guides whose target is {listing(respelt, 3)} are taken as controls.")
    alone &= ~controls
    targeting = Table(table.rows.assign(target=written)[~controls & ~alone], table.origin)
    targets = targeting.names("target")
    targeting.refuse(
        targets.str.lower().duplicated() & ~targets.duplicated(),
        "target",
        "differs from an earlier one only in letter case. Spell them alike, or further apart",
    )
    names = words.target_names(targets.unique(), set(written[controls]) - set(targets))
    targets = targets.map(names).replace("", NON_TARGETING)
    if alone.any():
        logger.info(f"{alone.sum():,} guides for no one gene are each a target of their own.")
    own = _own_targets(guides[alone], targets)
    return pd.concat([targets, own]).reindex(written.index, fill_value=NON_TARGETING)


def _own_targets(guides: pd.Series, others: pd.Series) -> pd.Series:
    """The guides' names as targets, marked where they would pass for a control or another one."""
    read_as = words.target_names(guides.unique(), words.find_controls(guides.unique()))
    clear = (guides.map(read_as) == guides) & ~guides.isin(others)
    return guides.where(clear, guides.str.replace(r"[|;,+]", " ", regex=True) + " (guide only)")


def _places(table: Table, targets: pd.Series) -> pd.DataFrame:
    """The coordinates that the table has. Where no guide of a target has any, they take its own."""
    places = pd.DataFrame(index=table.rows.index)
    for column in (*words.PLACE_COLUMNS, *words.ELEMENT_COLUMNS):
        if column in table.rows and column.endswith("chrom"):
            text = table.text(column)
            places[column] = text.where(text.map(words.chromosome_name) != "", "")
        elif column in table.rows:
            places[column] = table.positions(column)
    unplaced = places.reindex(columns=["start"])["start"].isna().groupby(targets).transform("all")
    for column in words.PLACE_COLUMNS:
        if (stated := places.get(f"target_{column}")) is not None:
            places[column] = places.get(column, stated).mask(unplaced, stated)
    return places


def element_names(table: Table, targets: pd.Series) -> pd.Series:
    """Each row's target with IGVF's coordinates of it, or NaN where it has none."""
    chrom = table.text("target_chrom").map(words.chromosome_name)
    start, end = table.positions("target_start"), table.positions("target_end")
    names = list(map(words.element_name, targets, chrom, start, end.fillna(start), strict=True))
    return pd.Series(names, targets.index, object).where(start.notna())


def _elements_apart(targets: pd.Series, elements: pd.Series) -> pd.Series:
    several = elements.groupby(targets).transform("nunique") > 1
    apart = several & elements.notna() & (targets != NON_TARGETING)
    if apart.any():
        logger.info(
            f"{elements[apart].nunique():,} elements share a name but not their coordinates, and "
            f"are called {listing(elements[apart].unique(), 2)}."
        )
    return targets.mask(apart, elements)


def table_from_names(guides: pd.DataFrame, pattern: str | re.Pattern[str]) -> pd.DataFrame:
    """The guide table in which a target is what `pattern` captures of a guide's id or name."""
    try:
        search = re.compile(pattern).search
    except (re.error, TypeError) as error:
        raise InputError(f"`target_pattern` is no regular expression: {error}.") from error

    def target(name: str) -> str:
        if match := search(name):
            return next(filter(None, match.groups() or [match[0]]), "")
        return NON_TARGETING if words.find_controls([name]) else ""

    names = [guides.index.to_series(), *(guides[column] for column in guides.filter(["name"]))]
    targets = min((each.map(target) for each in names), key=lambda found: (found == "").sum())
    if len(unmatched := guides.index[targets == ""]):
        raise InputError(
            f"`target_pattern` {shortened(getattr(pattern, 'pattern', pattern))} finds no target "
            f"in the guides {listing(unmatched)}. Its group in brackets must capture each guide's "
            r"target, as (.+)_sg\d+ does of STAT1_sg2."
        )
    table = read_guide_table(pd.DataFrame({"guide": guides.index, "target": targets.to_numpy()}))
    found = table["target"].unique()
    logger.info(f"The guides' names give the targets {listing(found)}.")
    return table


def attach_targets(adata: AnnData, table: pd.DataFrame, origin: str) -> None:
    """Store the rows of the guide table `origin` that belong to the guides of `adata`."""
    guides = adata.uns["guides"]
    ours, theirs = max(
        ((a, b) for a in _spellings(guides.reset_index(names="guide")) for b in _spellings(table)),
        key=lambda pair: (pair[0].isin(pair[1]) & ~pair[0].duplicated(keep=False)).sum(),
    )
    if len(absent := guides.index[~ours.isin(theirs) | ours.duplicated(keep=False)]):
        raise InputError(
            f"{origin} lacks {len(absent):,} of the screen's {len(guides):,} guides: "
            f"{listing(absent)}. Give each a row, with its target or {NON_TARGETING!r}. "
            f"The table's guides are {listing(table['guide'].unique(), 3)}."
        )
    positions = pd.Index(ours).get_indexer(theirs)
    if len(unused := table["guide"][positions < 0].unique()):
        logger.info(f"The screen lacks {len(unused):,} guides of the table: {listing(unused)}.")
    rows = table.assign(guide=guides.index[positions]).set_axis(positions)
    rows = rows[positions >= 0].sort_index(kind="stable")
    pairs = rows[["guide", "target"]].astype(object).drop_duplicates(ignore_index=True)
    details = rows.drop_duplicates("guide").drop(columns=["guide", "target"]).set_axis(guides.index)
    adata.uns["guide_targets"] = pairs
    adata.uns["guides"] = guides.assign(**details)


def _spellings(table: pd.DataFrame) -> list[pd.Series]:
    exact = [
        table[column].astype(object) for column in ("guide", "name", "sequence") if column in table
    ]
    return exact + [names.str.strip().str.lower() for names in exact]
