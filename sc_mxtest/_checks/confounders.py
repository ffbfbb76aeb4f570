"""Finding the ``.obs`` columns that account for discoveries, and what the data say of each.

A column that a perturbation changes accounts for that target's discoveries just as a confounder
does. Only the control guides tell the two apart, since no perturbation makes them differ.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from .._analysis.restore import Restored
from .._screen.assignment import obs_column
from .._screen.call_labels import own_labels
from .._screen.clusters import clusters_of, has_replicates, is_nested_in_targets, level_codes
from .._screen.covariates import is_sample_level, is_technical, numbers_are_labels
from .columns import (
    DEPTH_FROM_COUNTS,
    FROM_COUNTS,
    MOST_LEVELS,
    TERMS,
    are_whole,
    as_covariates,
    as_numbers,
    is_factor,
    tamed,
    wild,
)
from .sample import Sample, draw_sample
from .ties import find_ties, overlap

Finding = Literal["confounder", "masked", "wild value", "undecided", "effect", "minor", "labels"]

MOST_LOST = 0.05
_FALSE_ALARM = 0.01
# Founders make any score differ a little between control guides. That explains no target whose
# own difference is more than this many times theirs.
_REACH_OF_CONTROLS = 3.5
_SAME_RANKS = 0.98  # The rank correlation of two ways to count a cell's depth.
_GUIDES_APART = 0.5  # Of the overlap that chance gives, under which control guides differ.


@dataclass(frozen=True)
class Evidence:
    """A row of `Calibration.columns`."""

    column: str
    finding: Finding
    p_value: float = np.nan
    share_of_targets: float = np.nan
    predicts_controls: bool = False
    discoveries_lost: float = 0.0
    argument: str = ""
    note: str = ""


@dataclass(frozen=True)
class _Inquiry:
    """`guides` is the sample's cells × control guides, and `rest` what each is compared with."""

    restored: Restored
    sample: Sample
    guides: sparse.csr_array
    rest: NDArray[np.bool_]
    n_columns: int
    rng: np.random.Generator

    @cached_property
    def _shuffle(self) -> NDArray[np.intp]:
        return self.rng.permutation(len(self.rest))

    def of_column(self, name: str) -> Evidence | None:
        """The worst that any reading of the column shows."""
        selection = self.sample.selection
        values = obs_column(selection.adata, name).iloc[selection.rows]
        codes = level_codes(values)
        if np.ptp(codes) == 0:
            return None
        numbers = as_numbers(name, values)
        nested, by_chance = (
            is_nested_in_targets(each, selection.assignment, selection.control_group)
            for each in (codes, codes[self._shuffle])
        )
        if nested and not by_chance:
            return self._as_clusters(name, codes) or self._as_labels(name, values, codes)
        found = [self._as_covariate(name, values, terms) for terms in as_covariates(codes, numbers)]
        # Small levels lack compared cells by chance, too. Whole numbers may then name clones.
        if nested and (numbers is None or are_whole(numbers)):
            clones = self._as_clusters(name, codes)
            found.append(clones if clones and clones.discoveries_lost >= MOST_LOST else None)
        # Rounded, so that a factor does not displace the slope that does as well.
        worst = max(
            filter(None, found),
            key=lambda each: (each.finding != "minor", round(each.discoveries_lost, 1)),
            default=None,
        )
        return None if worst and worst.finding == "minor" and self._restates_depth(name) else worst

    def _finding(self, name: str, lost: float, precedes: bool) -> Finding:
        if lost < MOST_LOST:
            return "minor"
        if precedes:
            return "confounder"
        return "effect" if name in FROM_COUNTS or self._restates_depth(name) else "undecided"

    def _restates_depth(self, name: str) -> bool:
        """Whether a column is the cells' totals, before the genes that a target moves are allowed
        for. In a design that has depth, what such a column adds is an effect."""
        selection = self.restored.selection
        adata, depths = selection.adata, list(selection.covariates.depth.values())
        if not depths or name in DEPTH_FROM_COUNTS:
            return bool(depths)
        totals = [each for each in adata.obs.columns if each in DEPTH_FROM_COUNTS]
        numbers, *totals = (
            as_numbers(each, obs_column(adata, each).iloc[selection.rows])
            for each in (name, *totals)
        )
        if numbers is None:
            return False
        known = pd.DataFrame(dict(enumerate(d for d in (*depths, *totals) if d is not None)))
        ranks = known.assign(column=numbers).corr("spearman")["column"]
        return bool((ranks.iloc[:-1] > _SAME_RANKS).any())

    def _as_covariate(self, name: str, values: pd.Series, terms: pd.DataFrame) -> Evidence | None:
        sample, added = self.sample, terms["added"]
        in_design = name in self.restored.selection.covariates.variables
        if in_design and not is_factor(added):
            return None
        if not (residuals := sample.unexplained(terms)).size:
            return None
        treated, reference = sample.treated, sample.selection.is_reference
        by_target = find_ties(residuals, treated, reference)
        is_tied = by_target.p_value * self.n_columns <= _FALSE_ALARM
        # The test of ties has little power against many small levels.
        if not is_tied and not (is_factor(added) and added.nunique() > MOST_LEVELS):
            return None
        levels = added.cat.codes if is_factor(added) else (10 * added.rank(pct=True)).astype(int)
        kept = overlap(levels.to_numpy(), treated, reference)
        by_guide = find_ties(residuals, self.guides, self.rest)
        predicts_controls = by_guide.p_value < _FALSE_ALARM
        reach = _REACH_OF_CONTROLS**2 * np.nanmean(by_guide.shifts) if predicts_controls else -1

        def judge(analysed: Sample) -> tuple[Finding, float]:
            lost = analysed.lost_with(terms, kept)
            share = analysed.share_of_discoveries(lost)
            precedes = bool(lost[by_target.shifts <= reach].sum() > lost.sum() / 2)
            return self._finding(name, share, precedes), share

        finding, share = judge(sample)
        if finding == "minor" and not is_tied:
            return None
        # A confounder makes guides differ, which a random effect mistakes for founders.
        if finding == "minor" and predicts_controls and sample.explains_clusters(terms):
            unmasked, share_unmasked = judge(sample.independent)
            if unmasked == "confounder":
                finding, share = "masked", share_unmasked
        return Evidence(
            name,
            finding,
            by_target.p_value,
            float(np.mean(by_target.p_values < 0.05)),
            predicts_controls,
            share,
            *_argument(self.restored, name, values, is_factor(added)),
        )

    def _as_clusters(self, name: str, codes: NDArray[np.int32]) -> Evidence | None:
        """Levels within the targets, such as wells, can only be a random effect."""
        clusters = clusters_of(name, codes, self.sample.selection.assignment)
        if not has_replicates(clusters):
            return None
        share = self.sample.share_of_discoveries(self.sample.lost_among(clusters))
        found, by_chance = (
            overlap(each + 1, self.guides, self.rest).sum()
            for each in (codes, self._shuffled_among_controls(codes))
        )
        predicts_controls = bool(found < _GUIDES_APART * by_chance)
        return Evidence(
            name,
            self._finding(name, share, predicts_controls),
            predicts_controls=predicts_controls,
            discoveries_lost=share,
            argument=f"random_effect={name!r}",
        )

    def _shuffled_among_controls(self, codes: NDArray[np.int32]) -> NDArray[np.int32]:
        shuffled = codes.copy()
        shuffled[self.rest] = codes[self._shuffle[self.rest[self._shuffle]]]
        return shuffled

    def _as_labels(self, name: str, values: pd.Series, codes: NDArray[np.int32]) -> Evidence:
        """With no replicates, a column is the labels again, or else one well for each label.

        Wells move most genes in all targets, which perturbations seldom do.
        """
        sample, selection = self.sample, self.sample.selection
        carried = sample.treated.tocoo()
        step = carried.nnz // 1_000 + 1
        texts = values.iloc[carried.row[::step]].astype(str).str.casefold()
        targets = selection.assignment.targets[selection.targets][carried.col[::step]]
        spelt = np.mean([t.casefold() in text for t, text in zip(targets, texts, strict=True)])
        if spelt > 0.5:
            return Evidence(name, "labels", note="it spells the targets' names")
        if not sample.all_targets_differ:
            return Evidence(name, "labels")
        return Evidence(name, self._finding(name, 1.0, precedes=False), discoveries_lost=1.0)

    def of_wild_values(self, name: str, numbers: NDArray[np.float64]) -> Evidence:
        """What the covariate `name` would account for, but for its wild values."""
        sample, is_wild = self.sample, wild(numbers)
        terms = pd.DataFrame({"added": tamed(numbers)[sample.places]})
        lost = sample.lost_with(terms, np.ones(sample.treated.shape[1]))
        selection, worst = self.restored.selection, np.argmax(np.abs(numbers) * is_wild + is_wild)
        cell, others = selection.adata.obs_names[selection.rows[worst]], numbers[~is_wild]
        more = f" and is as wild in {is_wild.sum() - 1:,} more" if is_wild.sum() > 1 else ""
        return Evidence(
            name,
            "wild value",
            discoveries_lost=sample.share_of_discoveries(lost),
            note=f"it is {numbers[worst]:.3g} in the cell {str(cell)!r}{more}, and otherwise "
            f"between {others.min():.3g} and {others.max():.3g}",
        )


def _argument(restored: Restored, name: str, values: pd.Series, as_factor: bool) -> tuple[str, str]:
    """The argument that adds the column to the design, and what must be done to it first."""
    arguments, term = restored.arguments, TERMS.get(name, name)
    numbers, needs = None if as_factor else as_numbers(name, values), []
    by_name = is_technical(name) or is_sample_level(name)
    numbered = as_factor and pd.api.types.is_numeric_dtype(values) and not by_name
    if (level_codes(values) < 0).any() and not is_sample_level(name):
        needs.append("its missing values are filled in")
    if numbers is not None and wild(numbers[~np.isnan(numbers)]).any():
        needs.append("its wild values are corrected")
    if numbers is not None and not pd.api.types.is_numeric_dtype(values.infer_objects()):
        needs.append("it is converted to numbers")
    if arguments.formula is None:
        names = dict.fromkeys([*map(str, arguments.covariate_names), term])
        argument = f"covariates={list(names)!r}"
        if numbered and not numbers_are_labels(values):
            needs.append("it is of dtype 'category'")
    else:
        term = term if term.isidentifier() else f"`{term}`"
        formula = f"{arguments.formula} + {f'C({term})' if numbered else term}"
        argument = f"formula={formula!r}"
    return argument, f"once {' and '.join(needs)}" if needs else ""


def _candidates(restored: Restored, ignore: Collection[str]) -> list[str]:
    """The columns that the analysis has not used up. A slope in the design may yet be a factor."""
    arguments, covariates = restored.arguments, restored.selection.covariates
    used = {arguments.perturbation, *arguments.response_names, *covariates.factors, *ignore}
    # Clusters that were found among the guides are named "guide" or "clone", not after a column.
    clusters = restored.selection.clusters
    if clusters and (clusters.name == arguments.random_effect or is_sample_level(clusters.name)):
        used.add(clusters.name)
    used.update(own_labels(restored.selection.adata))
    terms = {*covariates.variables, *covariates.depth_terms}
    columns = restored.selection.adata.obs.columns
    return [name for name in columns if name not in used and TERMS.get(name) not in terms]


def _ruined(restored: Restored) -> Iterator[tuple[str, NDArray[np.float64]]]:
    """The covariates with wild values, unless a formula's logarithm or the like tames those."""
    covariates = restored.selection.covariates
    for name, values in covariates.table.items():
        if is_factor(values) or not (cells := wild(numbers := values.to_numpy(float))).any():
            continue
        if any(wild(term)[cells].any() for term in covariates.matrix.values.T):
            yield str(name), numbers


def find_confounders(
    restored: Restored,
    control_guides: sparse.csc_array,
    among_controls: bool,
    ignore: Collection[str],
    rng: np.random.Generator,
) -> pd.DataFrame:
    """A row for each column that is tied to the targets or is ruined, the gravest first."""
    ruined, names = dict(_ruined(restored)), _candidates(restored, ignore)
    needed = np.zeros(len(restored.selection.rows), bool)
    for numbers in ruined.values():
        needed |= wild(numbers)
    sample = draw_sample(restored, needed, rng)
    guides = control_guides.tocsr()[sample.places]
    rest = sample.selection.assignment.controls | (not among_controls)
    inquiry = _Inquiry(restored, sample, guides, rest, len(names), rng)
    found = [inquiry.of_wild_values(name, numbers) for name, numbers in ruined.items()]
    found += filter(None, (inquiry.of_column(name) for name in names if name not in ruined))
    kinds = {
        name: kind if kind in (float, bool) else object
        for name, kind in Evidence.__annotations__.items()
    }
    table = pd.DataFrame(found, columns=list(kinds)).astype(kinds)
    in_doubt = table["finding"].isin(["confounder", "masked", "wild value", "undecided"])
    table["confounds"] = in_doubt & (table["discoveries_lost"] >= MOST_LOST)
    return table.sort_values(["confounds", "discoveries_lost"], ascending=False, ignore_index=True)
