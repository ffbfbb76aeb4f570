"""What the later steps find. Each is stored under the analysis that it follows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

import numpy as np
import pandas as pd
from anndata import AnnData

from .._errors import InputError
from .fdr import DISCOVERY_Q
from .record import Record, analysis_keys
from .storage import from_uns, to_uns

Outcome = Literal["passed", "failed", "inconclusive"]


@dataclass(frozen=True, kw_only=True)
class FollowUp:
    """A step on the analysis `key`. Of several analyses' steps, the latest has the top `serial`."""

    name: ClassVar[str]
    made_by: ClassVar[str]
    key: str = ""
    serial: int = 0

    @classmethod
    def find(cls, adata: AnnData, key: str | None) -> Self | None:
        """The step of the analysis `key`, or for None the latest, if there is one."""
        found = [
            replace(from_uns(cls, steps[cls.name]), key=each)
            for each in (analysis_keys(adata) if key is None else [key])
            if cls.name in (steps := Record.read(adata, each).follow_ups)
        ]
        return max(found, key=lambda step: step.serial, default=None)

    @classmethod
    def read(cls, adata: AnnData, key: str | None) -> Self:
        """As `find`, for a step that must be there."""
        if found := cls.find(adata, key):
            return found
        subject = "No analysis has" if key is None else f"The analysis {key!r} has not"
        raise InputError(
            f"{subject} had this step since it was last run. Run `mx.tl.{cls.made_by}`."
        )

    def write(self, adata: AnnData, key: str) -> None:
        latest, record = self.find(adata, None), Record.read(adata, key)
        stored = to_uns(replace(self, serial=latest.serial + 1 if latest else 0))
        del stored["key"]
        replace(record, follow_ups={**record.follow_ups, self.name: stored}).write(adata, key)


@dataclass(frozen=True, kw_only=True, repr=False)
class Check(FollowUp):
    """A `verdict`, and the `pairs` behind it, as in :func:`results`."""

    verdict: str
    pairs: pd.DataFrame

    def __repr__(self) -> str:
        return self.verdict if self.key == "spacrt" else f"{self.verdict} (Analysis {self.key!r}.)"

    @property
    def n_pairs(self) -> int:
        """The pairs that could be tested."""
        return int((self.pairs["status"] == "ok").sum())


@dataclass(frozen=True, kw_only=True, repr=False)
class Calibration(Check):
    """A calibration check. It prints as its `verdict`.

    Attributes
    ----------
    outcome
        ``"failed"`` if the control pairs are not null or a column confounds the targets,
        ``"inconclusive"`` if the data cannot tell, and otherwise ``"passed"``.
    guides
        Control guides that behave like perturbations: ``guide``, ``n_genes``, and the
        ``top_gene`` with its ``log2_fold_change`` and ``p_value``.
    columns
        ``.obs`` columns that are tied to the targets, and covariates with wild values:
        ``column``, ``finding``, ``p_value``, ``share_of_targets``, ``predicts_controls``,
        ``discoveries_lost`` (the share that vanish when it is allowed for), the ``argument`` that
        allows for it, a ``note``, and whether it ``confounds``, which keeps the check from passing.
    """

    name, made_by = "calibration", "calibration_check"
    outcome: Outcome
    guides: pd.DataFrame
    columns: pd.DataFrame

    @property
    def passed(self) -> bool:
        """Whether the `outcome` is ``"passed"``."""
        return self.outcome == "passed"

    @property
    def n_discoveries(self) -> int:
        """The control pairs with q ≤ 0.1."""
        return int((self.pairs["q_value"] <= DISCOVERY_Q).sum())


@dataclass(frozen=True, kw_only=True, repr=False)
class Power(Check):
    """A power check. It prints as its `verdict`, and its `pairs` have the column ``found``."""

    name, made_by = "power", "power_check"

    @property
    def n_found(self) -> int:
        """The positive controls that were found."""
        return int(self.pairs["found"].sum())


@dataclass(frozen=True, kw_only=True)
class PerGuide(FollowUp):
    """`results` whose targets are guides, each guide's targets, and the pairs that were chosen."""

    name = made_by = "per_guide"
    results: Record
    links: pd.DataFrame
    target_pairs: pd.DataFrame | None = None


@dataclass(frozen=True, kw_only=True)
class PerGroup(FollowUp):
    """The `groups` of a column, with the key and the digest of each one's analysis.

    `differences` tests whether the groups share each fold change. Slopes have no such test.
    """

    name = made_by = "per_group"
    groupby: str
    groups: list[str]
    keys: list[str]
    digests: list[str]
    differences: Record | None = None

    def records(self, adata: AnnData) -> list[Record]:
        records = [Record.read(adata, key) for key in self.keys if key in adata.uns]
        if [record.digest for record in records] != self.digests:
            raise InputError(
                "A group's analysis has been replaced or removed. Run `mx.tl.per_group` again."
            )
        return records

    def tables(
        self, adata: AnnData, rows_of: Callable[[Record], Iterable[pd.DataFrame]]
    ) -> Iterator[pd.DataFrame]:
        """Each group's rows, under its name. All have the same columns."""
        records = self.records(adata)
        any_retested = any("retested" in record.column_names for record in records)
        for code, record in enumerate(records):
            for table in rows_of(record):
                if any_retested and "retested" not in table:
                    table.insert(table.columns.get_loc("status"), "retested", False)
                table.insert(
                    0, "group", pd.Categorical.from_codes(np.full(len(table), code), self.groups)
                )
                yield table


@dataclass(frozen=True, kw_only=True)
class Detectable(FollowUp):
    """`results` with the column ``detectable_knockdown``."""

    name, made_by = "detectable", "detectable_knockdown"
    results: Record


@dataclass(frozen=True, kw_only=True)
class Drivers(FollowUp):
    """The `pairs` that knockoffs chose among, and those that they selected at `fdr`."""

    name = made_by = "knockoffs"
    fdr: float
    pairs: pd.DataFrame
