"""What an analysis tells the user of its choices. Later steps, which repeat them, stay silent."""

import numpy as np

from .._engine.block import Targets
from .._engine.companions import INSEPARABLE
from .._errors import listing
from .._log import logger
from .._record.record import Record
from .._screen.genes import gene_names
from .._screen.selection import Selection


def log_design(selection: Selection) -> None:
    """The cells, the comparison and the design."""
    for note in selection.assignment.notes:
        logger.info(note)
    gene_names(selection.measured)  # It names the genes that had to be told apart.
    covariates = selection.covariates
    terms, redundant = covariates.matrix.terms, covariates.matrix.redundant
    shown = terms if len(terms) <= 12 else [*terms[:10], f"{len(terms) - 11} more", terms[-1]]
    against = "the control cells" if selection.control_group == "controls" else "all other cells"
    logger.info(
        f"{len(selection.pairs):,} pairs in {len(selection.rows):,} of "
        f"{selection.accounting['total']:,} cells, each target against {against}. "
        f"Design: ~ {' + '.join(shown) or '1'}"
    )
    if redundant:
        logger.info(f"Constant, or already covered by the other terms: {listing(redundant, 10)}.")
    if excluded := covariates.depth_excluded:
        logger.info(
            f"Not counted in a cell's total, as a target changes their share: {listing(excluded)}."
        )


def describe_depth(selection: Selection, most: int = 5) -> list[str]:
    """The targets whose depth was shifted, with the change of total RNA that it makes up for."""
    if not (shifts := selection.covariates.depth_shifts):
        return []
    largest = sorted(shifts, key=lambda name: -abs(shifts[name]))
    named = ", ".join(f"{name!r} by {np.expm1(-shifts[name]):+.0%}" for name in largest[:most])
    more = f" and {len(shifts) - most:,} more" if len(shifts) > most else ""
    return [
        f"Depth is corrected for {len(shifts):,} of the targets, which change their cells' total "
        f"RNA: {named}{more}."
    ]


def describe_adjustments(targets: Targets, record: Record) -> list[str]:
    """What was done about clusters of cells and about targets that share cells, and its size."""
    screen, sentences = targets.screen, []
    if screen.clusters and targets.cluster_sizes is not None:
        ratio = screen.clusters.typical_ratio
        factors = (1 + ratio * targets.cluster_sizes[0]) / (1 + ratio)
        sentences.append(
            f"Cells of one {screen.clusters.name} are alike beyond their target, so "
            f"{screen.clusters.name!r} is a random effect. For a typical gene it raises the "
            f"variance {np.median(factors):.2f}-fold for the median target, and up to "
            f"{factors.max():.2f}-fold."
        )
    if companions := screen.companions:
        links = companions.correlation.tocoo()
        ends = zip(screen.targets[links.row], companions.names[links.col], strict=True)
        names = np.array([" and ".join(sorted(map(str, pair))) for pair in ends], object)
        count = sum(int(chunk["retested"].sum()) for chunk in record.raw_chunks(["retested"]))
        sentences.append(
            f"{len(set(names)):,} pairs of targets share cells beyond chance, so {count:,} pairs "
            "were tested again, given the other target that changes their gene."
        )
        if twins := sorted(set(names[links.data >= INSEPARABLE])):
            sentences.append(
                f"These targets have the same or nearly the same cells, and cannot be told apart: "
                f"{listing(twins)}. An effect of one may be the other's."
            )
    return sentences


def log_results(record: Record) -> None:
    """The adjustments, and the pairs without a result."""
    for sentence in record.design.adjustments:
        logger.info(sentence)
    if untested := [f"{count:,} {status}" for status, count in record.untested.items()]:
        logger.info(f"Pairs without a result: {', '.join(untested)}.")
