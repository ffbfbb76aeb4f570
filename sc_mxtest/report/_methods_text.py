"""A paragraph of methods for a paper, from what the analysis recorded, with its references."""

from collections.abc import Iterator

from .._record.answers import Responders
from .._record.follow_ups import Drivers
from ._findings import Findings
from ._related import Related
from ._words import TESTS, VALUES, noun_of, terms

_REFERENCES = {
    "Barry et al. 2024": "Barry T, Mason K, Roeder K, Katsevich E (2024). Robust differential "
    "expression testing for single-cell CRISPR screens at low multiplicity of infection. Genome "
    "Biology 25. doi:10.1186/s13059-024-03254-2",
    "Benjamini and Hochberg 1995": "Benjamini Y, Hochberg Y (1995). Controlling the false "
    "discovery rate: a practical and powerful approach to multiple testing. Journal of the Royal "
    "Statistical Society B 57, 289–300. doi:10.1111/j.2517-6161.1995.tb02031.x",
    "Candès et al. 2018": "Candès E, Fan Y, Janson L, Lv J (2018). Panning for gold: 'model-X' "
    "knockoffs for high dimensional controlled variable selection. Journal of the Royal "
    "Statistical Society B 80, 551–577. doi:10.1111/rssb.12265",
    "Li and Liu 2023": "Li S, Liu M (2023). Maxway CRT: improving the robustness of the model-X "
    "inference. Journal of the Royal Statistical Society B 85. doi:10.1093/jrsssb/qkad081",
    "Liu et al. 2022": "Liu M, Katsevich E, Janson L, Ramdas A (2022). Fast and powerful "
    "conditional randomization testing via distillation. Biometrika. doi:10.1093/biomet/asab039",
    "Niu et al. 2024": "Niu Z, Ray Choudhury J, Katsevich E (2024). The conditional saddlepoint "
    "approximation for fast and accurate large-scale hypothesis testing. arXiv:2407.08911",
    "Shah and Peters 2020": "Shah RD, Peters J (2020). The hardness of conditional independence "
    "testing and the generalised covariance measure. Annals of Statistics 48, 1514–1538. "
    "doi:10.1214/19-AOS1857",
    "Simes 1986": "Simes RJ (1986). An improved Bonferroni procedure for multiple tests of "
    "significance. Biometrika 73, 751–754. doi:10.1093/biomet/73.3.751",
    "Zhang and Janson 2020": "Zhang L, Janson L (2020). Floodgate: inference for model-free "
    "variable importance. arXiv:2007.01283",
}
_SOURCES = {
    "spacrt": "Candès et al. 2018; Niu et al. 2024",
    "dcrt": "Candès et al. 2018; Liu et al. 2022",
    "crt": "Candès et al. 2018",
    "gcm": "Shah and Peters 2020",
    "maxway": "Candès et al. 2018; Li and Liu 2023",
}
_ASSIGNMENTS = {
    "maximum": "Each cell was assigned its most abundant guide, if that had at least {min_umis} "
    "UMIs and {min_share:.0%} of the cell's guide UMIs.",
    "threshold": "A guide was assigned to each cell in which it had at least {min_umis} UMIs.",
    "mixture": "Guides were assigned by a mixture model of their UMI counts, at a posterior "
    "probability of at least {min_posterior:g}.",
    "provided": "Guide assignments were taken as provided.",
}
_OUTCOMES = {"passed": "passed", "failed": "failed", "inconclusive": "was inconclusive"}
_STEPS = {
    "contrast": "Effects were compared between groups of cells by a test of the difference of "
    "their log fold changes.",
    "interactions": "Pairs of targets were tested for a departure from the product of their "
    "single effects.",
    "gene_sets": "Gene sets were tested as the sum of their genes' standardised residuals.",
    "groups": "The analysis was repeated within each group of cells.",
}


def methods(findings: Findings, sections: list[Related]) -> tuple[str, list[str]]:
    """The paragraph, and the references that it cites."""
    steps = dict.fromkeys(_STEPS[each.kind] for each in sections if each.kind in _STEPS)
    text = " ".join([*_preparation(findings), *_test(findings), *_checks(findings), *steps])
    return text, [reference for cited, reference in _REFERENCES.items() if cited in text]


def _series(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _preparation(findings: Findings) -> Iterator[str]:
    record = findings.record
    prepared, cells = record.preparation, record.cells
    yield f"The screen was analysed with sc_mxtest {record.version}."
    if prepared.assignment:
        yield _ASSIGNMENTS[prepared.assignment["method"]].format(**prepared.assignment)
    if qc := prepared.qc:
        umis, genes = ("{:,.0f} to {:,.0f}".format(*qc[f"{n}_limits"]) for n in ("umi", "gene"))
        mito = f"at most {qc['max_mito']:.0%} mitochondrial UMIs"
        limits = [f"{umis} UMIs", f"{genes} detected genes"]
        limits += [mito] * ("pct_counts_mt" in findings.adata.obs)
        yield f"Quality control kept cells with {_series(limits)}."
    controls = f", {cells['controls']:,} of them controls" if cells["controls"] else ""
    yield f"Of {cells['total']:,} cells, {cells['analysed']:,} were analysed{controls}."


def _test(findings: Findings) -> Iterator[str]:
    record = findings.record
    params, design, noun = record.params, record.design, noun_of(record)
    test = TESTS.get(record.method, f"test {record.method!r}")
    test += f" ({_SOURCES[record.method]})" if record.method in _SOURCES else ""
    sides = "two-sided" if params["alternative"] == "two-sided" else "one-sided"
    yield (
        f"{record.n_tested:,} target–{noun} pairs were tested by the {sides} {test}, comparing "
        f"each target's cells with {VALUES['control_group'][params['control_group']]}."
    ).replace(") (", "; ")
    family = VALUES["family"][params["family"]].replace("yes or no", "logistic")
    adjusted = f"adjusted for {_series(terms(design.terms))}" if design.terms else "unadjusted"
    yield f"Each {noun} had a {family} model, and the test was {adjusted}."
    for argument, what in ("x_model", "targets"), ("y_model", f"{noun}s"):
        if argument in params:
            yield f"The means of the {what} came from the model {params[argument]}."
    if n := len(design.depth_excluded):
        yield f"Genes whose share of a cell's totals a target changed (n = {n:,}) were not counted."
    yield from design.adjustments
    yield (
        f"Discoveries were called at a false discovery rate of {100 * findings.max_q:g}% over all "
        "tested pairs (Benjamini and Hochberg 1995)."
    )


def _checks(findings: Findings) -> Iterator[str]:
    if check := findings.calibration:
        yield (
            f"A calibration check on {check.n_pairs:,} negative-control pairs (Barry et al. 2024) "
            f"{_OUTCOMES[check.outcome]}."
        )
    if (targets := findings.target_effects) is not None:
        diffuse = targets["p_diffuse"].notna().any()
        yield (
            "Each target was tested for any effect by combining its p-values (Simes 1986)"
            + (" with a test for many small changes" * int(diffuse))
            + ", at the same false discovery rate over the targets."
        )
    if Responders.find(findings.adata, findings.key):
        yield (
            "The share of each target's cells that respond came from a mixture of two parts, "
            "fitted to cross-validated scores along the target's effect."
        )
    if findings.guides is not None:
        yield (
            "Each guide of a discovery was also tested alone, and a discovery was flagged if one "
            "guide stood out and the others together did not show the effect."
        )
    if drivers := Drivers.find(findings.adata, findings.key):
        yield (
            "The targets that drive chosen genes or scores were selected by model-X knockoffs "
            f"(Candès et al. 2018), at a false discovery rate of {100 * drivers.fdr:g}%."
        )
    if findings.bounds_key:
        level = findings.analyses[findings.bounds_key].params["confidence"]
        yield (
            f"Lower {100 * level:g}% confidence bounds on the discoveries' effects came from "
            "floodgate (Zhang and Janson 2020)."
        )
