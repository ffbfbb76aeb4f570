"""The checks' findings, in plain sentences."""

from collections.abc import Iterator

import pandas as pd

from .._errors import listing
from .._record.fdr import DISCOVERY_Q
from .._record.follow_ups import Outcome
from .confounders import MOST_LOST
from .negative_controls import NegativeControls

_MOST_EXPLAINED = 3  # Further columns are only named.


def calibration_verdict(controls: NegativeControls, columns: pd.DataFrame) -> tuple[Outcome, str]:
    """The outcome of the check, and why, with the remedies."""
    grave = columns[columns["confounds"]]
    outcome: Outcome = "passed"
    if controls.excess is not None or (grave["finding"] != "undecided").any():
        outcome = "failed"
    elif len(grave) or not controls.guides.shape[1]:
        outcome = "inconclusive"
    on_columns = [*_on_wild_values(columns), *_on_confounders(grave)]
    sentences = [f"{outcome.capitalize()}."]
    if controls.excess is not None:
        sentences += [*_on_pairs(controls), *on_columns]
    else:
        sentences += [*on_columns, *_on_pairs(controls)]
    sentences += [*_on_suspects(controls.suspects), *_on_other_columns(columns)]
    if outcome == "failed" and grave.empty:
        look = "If it outlasts those guides, look" if len(controls.suspects) else "Look"
        sentences.append(
            f"No .obs column explains the excess. {look} for a missing covariate, such as donor, "
            "cell type or cell cycle, and add it with `covariates`."
        )
    return outcome, " ".join(sentences)


def _on_pairs(controls: NegativeControls) -> Iterator[str]:
    p_values = controls.pairs["p_value"].dropna()
    found = int((controls.pairs["q_value"] <= DISCOVERY_Q).sum())
    level = 0.01 if controls.excess is None else controls.excess.level
    yield (
        f"Of {len(p_values):,} negative-control pairs, {found:,} "
        f"{'is a discovery' if found == 1 else 'are discoveries'} at q ≤ {DISCOVERY_Q}, and "
        f"{(p_values <= level).sum():,} have p ≤ {level:g}, where {level * len(p_values):,.1f} "
        "are expected."
    )
    if not controls.guides.shape[1]:
        yield (
            "With no two control guides to tell apart, these are random sets of control cells, "
            "which cannot show confounding. If an .obs column names the cells' guides, pass it as "
            "`guide`. Otherwise the results rest on the design, and a confounder that no .obs "
            "column records would go unseen."
        )


def _on_wild_values(columns: pd.DataFrame) -> Iterator[str]:
    for row in columns[columns["finding"] == "wild value"].itertuples():
        cost = (
            f"{row.discoveries_lost:.0%} of the discoveries vanish once that is mended"
            if row.confounds
            else f"Under {MOST_LOST:.0%} of the discoveries depend on that"
        )
        yield (
            f"The covariate {row.column!r} {'is ruined by' if row.confounds else 'has'} a wild "
            f"value: {row.note}. {cost}. Correct it, or leave such cells out with `mask_obs`."
        )


def _on_confounders(grave: pd.DataFrame) -> Iterator[str]:
    rows = grave[grave["finding"] != "wild value"].sort_values("finding", kind="stable")
    for row in rows.head(_MOST_EXPLAINED).itertuples():
        ignore = f"check with ignore={[row.column]!r}"
        if not row.argument:
            yield (
                f"The column {row.column!r} has no two levels within a target or the controls, and "
                "most targets move many genes. If it names wells or batches, their effects cannot "
                f"be told from the targets' without replicates. If it restates the labels, "
                f"{ignore}."
            )
            continue
        is_nested = row.argument.startswith("random_effect")
        cure = f"run the analysis again with {row.argument}{row.note and f', {row.note}'}"
        found = (
            f"The column {row.column!r} {'is nested in' if is_nested else 'is tied to'} the "
            f"targets, and {row.discoveries_lost:.0%} of the discoveries vanish with it "
            + ("as the random effect." if is_nested else "in the design.")
        )
        if row.finding == "masked":
            yield (
                f"The column {row.column!r} is tied to the targets and differs between control "
                "guides, as no effect can. The random effect stands in for it, which costs power "
                f"and allows for only part of it: {cure}."
            )
        elif row.finding == "confounder":
            yield f"{found} It differs between control guides, as no effect can: {cure}."
        else:
            yield (
                f"{found} The data cannot say whether the perturbations change it. If they do "
                f"not, {cure}. If they do, {ignore}."
            )
    if len(rest := rows["column"][_MOST_EXPLAINED:]):
        yield f"Discoveries also vanish with {listing(rest)}."


def _on_suspects(suspects: pd.DataFrame) -> Iterator[str]:
    if len(suspects):
        top = suspects.iloc[0]
        subject = "guide {} behaves" if len(suspects) == 1 else "guides {} behave"
        yield (
            f"The control {subject.format(listing(suspects['guide']))} like a perturbation: "
            f"{top['guide']!r} changes {top['top_gene']!r} (p = {max(top['p_value'], 1e-300):.0e})"
            + (f" and {top['n_genes'] - 1:,} more" if top["n_genes"] > 1 else "")
            + ". Unless a covariate explains that, give such a guide a target of its own, or "
            "leave its cells out with `mask_obs`."
        )


def _on_other_columns(columns: pd.DataFrame) -> Iterator[str]:
    # Guides differ in how well they are captured, so their totals are always tied to them.
    others = columns[~columns["column"].isin(["guide_umis", "guides_detected"])]
    if len(rows := others[others["finding"] == "effect"]):
        yield (
            "Computed from the counts, so taken as an effect of the perturbations: "
            f"{listing(rows['column'])}. If that is wrong, {rows['discoveries_lost'].max():.0%} of "
            f"the discoveries are in doubt, and the cure is {rows['argument'].iloc[0]}."
        )
    # A harmless random effect, or a copy of the targets' names, is not worth a sentence.
    crossed = others["p_value"].notna()
    if len(rows := others[(others["finding"] == "minor") & crossed]):
        yield (
            f"The targets differ in {listing(rows['column'])}. That accounts for under "
            f"{MOST_LOST:.0%} of the discoveries, so nothing needs to change "
            f"({rows['argument'].iloc[0]} would add {'the first' if len(rows) > 1 else 'it'})."
        )
    if len(rows := others[(others["finding"] == "labels") & (others["note"] == "")]):
        yield f"Taken as the labels under another name: {listing(rows['column'])}."


def pair_names(pairs: pd.DataFrame, symbols: pd.Series) -> list[str]:
    """Each pair as "target → gene", or as its target alone if the gene has that name."""
    named = zip(pairs["target"], (symbols.get(gene, gene) for gene in pairs["gene"]), strict=True)
    return [target if target == gene else f"{target} → {gene}" for target, gene in named]


def power_verdict(pairs: pd.DataFrame, symbols: pd.Series) -> str:
    """How many of the positive-control `pairs` were found, and which were not."""
    tested = pairs["status"] == "ok"
    found, missed = pairs[pairs["found"]], pairs[tested & ~pairs["found"]]
    sentences = [
        f"Found {len(found):,} of {tested.sum():,} positive controls at q ≤ {DISCOVERY_Q} among "
        "these pairs alone"
    ]
    if len(found) and "log2_fold_change" in found:
        fold = 2 ** found["log2_fold_change"].median()
        sentences[0] += f", with a median of {fold:.0%} of the usual expression"
    for rows, label in (missed, "Not found"), (pairs[~tested], "Could not be tested"):
        if len(rows):
            sentences.append(f"{label}: {listing(pair_names(rows, symbols))}")
    if len(found) < len(missed):
        sentences.append("Check the guide assignment, and that the targets have enough cells")
    return ". ".join(sentences) + "."
