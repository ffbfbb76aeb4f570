"""An analysis again, for each guide or for each group of cells."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
from anndata import AnnData

from .._analysis.register import follow_up
from .._analysis.restore import Restored, restore
from .._analysis.run import analyse
from .._errors import InputError
from .._log import logger
from .._methods.contrast import Heterogeneity
from .._record.fdr import DISCOVERY_Q
from .._record.follow_ups import PerGroup, PerGuide
from .._record.record import Record, check_key
from .._screen.assignment import control_labels
from .._screen.cell_groups import join, read_cell_groups, split

_MOST_GROUPS = 1_000


@follow_up
def per_guide(
    adata: AnnData,
    key: str = "spacrt",
    *,
    pairs: pd.DataFrame | None = None,
    max_q: float = DISCOVERY_Q,
    guide: str | None = None,
    **resources: Any,
) -> None:
    """Test each of a target's guides alone, with an analysis' settings.

    An effect that only one guide shows may be an off-target. Read the tests with
    :func:`sc_mxtest.get.per_guide`, and their comparison with
    :func:`sc_mxtest.get.guide_agreement`.

    Parameters
    ----------
    pairs
        A table of ``target`` and ``gene``. None takes the analysis' own, up to `max_q`.
    max_q
        The largest q-value of a discovery, or 1 for all pairs. Discoveries were chosen on the
        same cells, so their guides' p-values describe them, and do not confirm them anew.
    guide
        For labelled cells, the ``.obs`` column that names their guides. By default a column
        with a usual name, such as ``guide`` or ``sgRNA``.

    Examples
    --------
    >>> import sc_mxtest as mx
    >>> adata = mx.datasets.simulate_screen(2000, 50, 5)
    >>> mx.tl.spacrt(adata, "target", control="non-targeting")
    >>> mx.tl.per_guide(adata)
    >>> set(mx.get.guide_agreement(adata)["n_guides"])
    {2}
    """
    restored = restore(adata, key, **resources)
    selection, single = restored.selection, restored.single_guides(guide)
    guide_of, target_of = single.membership.tocoo().coords
    links = pd.DataFrame(
        {"guide": single.names[guide_of], "target": selection.assignment.targets[target_of]}
    )
    is_labelled = restored.arguments.perturbation is not None
    if is_labelled and single.only_repeat(selection.assignment.targets):
        raise InputError(
            "The cells' guides are not known. Pass the .obs column of them as `guide`."
        )
    wanted, targeting = _target_pairs(restored, pairs, max_q), ~single.is_control
    by_guide = selection.with_assignment(
        replace(
            selection.assignment,
            treated=single.cells[:, targeting],
            targets=single.names[targeting],
        ),
        own=single.membership[targeting],
    )
    if wanted is not None:
        links = links[links["target"].isin(wanted["target"])]
        listed = wanted.merge(links)[["guide", "gene"]].drop_duplicates()
        by_guide = by_guide.with_pairs(listed.rename(columns={"guide": "target"}))
    PerGuide(
        results=analyse(by_guide, restored.test),
        links=links.astype("category").reset_index(drop=True),
        target_pairs=None if wanted is None else wanted.astype("category"),
    ).write(adata, key)


def _target_pairs(
    restored: Restored, pairs: pd.DataFrame | None, max_q: float
) -> pd.DataFrame | None:
    """The pairs under the analysis' own names, or None for every target and gene."""
    if pairs is None and max_q < 1:
        discoveries = restored.record.table(max_q=max_q)
        if discoveries.empty:
            raise InputError(
                f"{restored.key!r} made no discovery. Pass `pairs`, or a larger `max_q`."
            )
        return discoveries[["target", "gene"]].astype(str)
    chosen = restored.selection if pairs is None else restored.selection.with_pairs(pairs)
    if chosen.pairs.gene is None:
        return None
    target, gene = chosen.targets[chosen.pairs.target], chosen.genes[chosen.pairs.gene]
    return pd.DataFrame(
        {"target": chosen.assignment.targets[target], "gene": chosen.gene_names[gene]}
    )


@follow_up
def per_group(
    adata: AnnData,
    groupby: str,
    key: str = "spacrt",
    *,
    levels: Sequence[Any] | None = None,
    **resources: Any,
) -> None:
    """Repeat an analysis within each condition, donor or other group of cells.

    Each group has its own fits, controls and q-values, and is stored as an analysis of its own
    under a key such as ``"spacrt_donor_A"``, which the plots and checks take. Read all groups
    with :func:`sc_mxtest.get.per_group`, and their comparison with
    :func:`sc_mxtest.get.group_agreement`.

    Parameters
    ----------
    groupby
        The ``.obs`` column of the groups. Cells without a value are left out, and counted.
    levels
        The groups to analyse. None takes all.

    Examples
    --------
    >>> import sc_mxtest as mx
    >>> adata = mx.datasets.simulate_screen(2000, 50, 5)
    >>> mx.tl.spacrt(adata, "target", control="non-targeting")
    >>> mx.tl.per_group(adata, groupby="batch")
    >>> mx.get.per_group(adata)["group"].value_counts().tolist()
    [250, 250, 250]
    """
    restored = restore(adata, key, **resources)
    codes, wanted = read_cell_groups(
        restored.selection, groupby, None if levels is None else control_labels(levels)
    )
    if not 0 < len(wanted) <= _MOST_GROUPS:
        raise InputError(
            f".obs[{groupby!r}] has {len(wanted):,} groups, and must have 1 to {_MOST_GROUPS:,}."
        )

    records: dict[str, Record] = {}
    test = restored.test
    groups = split(restored.selection, codes, list(wanted), restored.arguments)
    for name, group in zip(wanted, groups, strict=True):
        # A key becomes a file name in a zarr store.
        stored_as = re.sub(r"[^\w.+-]", "_", f"{key}_{groupby}_{name}")
        while stored_as.casefold() in map(str.casefold, records):
            stored_as += "_"
        check_key(adata, stored_as)
        try:
            record = analyse(group, test, pinned=True)
        except InputError as error:
            raise InputError(
                f"The group {name!r} cannot be analysed, so leave it out of `levels`, or its cells "
                f"out of the analysis with `mask_obs`. {error}"
            ) from error
        records[stored_as] = replace(record, preparation=restored.record.preparation)
        logger.info(f"{name}: {record.cells['analysed']:,} cells, stored as {stored_as!r}.")
    differences = None
    if len(wanted) > 1 and test.of_x.is_binary and test.of_y.is_count:
        grouped, codes = join(restored.selection, groups)
        own = {"groupby": groupby, "levels": list(wanted), "_groups": codes}
        differences = analyse(grouped, restored.as_test(Heterogeneity, **own))
    for stored_as, record in records.items():
        record.write(adata, stored_as)
    digests = [record.digest for record in records.values()]
    PerGroup(
        groupby=groupby,
        groups=list(wanted),
        keys=list(records),
        digests=digests,
        differences=differences,
    ).write(adata, key)
