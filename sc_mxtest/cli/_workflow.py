"""The steps from input files to a folder of results, as the command line runs them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd
from anndata import AnnData

from .. import get, io, pp, tl
from .._analysis.register import TESTS
from .._engine.cluster import connect
from .._errors import InputError, listing, suggestion
from .._log import logger
from .._record.fdr import DISCOVERY_Q
from .._record.record import Record, analysis_keys
from .._screen.assignment import read_labels
from .._screen.cell_groups import check_groups
from ..report._blocks import blocks_in
from ..report._findings import DIFFERENCES, Findings, Run
from ..report._folder import claimed
from ..report._outputs import file_names
from . import _saved
from ._job import Job

_STORES = (".h5ad", ".h5mu", ".zarr", ".zip")
_LARGE_BYTES = 10**9
_INPUT = ("targets", "target_pattern", "guides", "calls")
_ASSIGNMENT = ("assignment", "moi", "min_umis", "min_share", "min_posterior")
_QC = ("umi_quantiles", "gene_quantiles", "max_mito")
_PAIRS = ("pairs", "cis", "gtf", "distance")
_DESIGN = (
    "perturbation", "control", "control_group", "covariates", "formula", "layer", "mask_obs",
    "mask_var", "random_effect",
)  # fmt: skip
_OF_GENES = (
    "cis", "gtf", "distance", "mask_var", "floodgate", "detectable", "knockdowns", "gene_sets",
    "responders",
)  # fmt: skip
_TEST = ("family", "residual", "alternative", "n_resamples", "x_model", "y_model")
_FOLLOW_UPS = {
    "groupby": "per_group",
    "detectable": "detectable",
    "knockdowns": "detectable",
    "gene_sets": "gene_sets",
    "responders": "responders",
    "knockoffs": "knockoffs",
    "contrast": "contrast",
    "interactions": "interactions",
}


def run(job: Job) -> Findings:
    """Read, prepare, test, check and write."""
    method, max_q = job.options.get("method", "spacrt"), job.options.get("max_q", DISCOVERY_Q)
    _check_options(job, method)
    _saved.check_save(job)
    steps = ["target_effects", *["assignment"] * ("perturbation" not in job.options)]
    steps += ["per_guide"] * job.options.get("per_guide", True)
    steps += ["elements"] * bool(job.given(*_PAIRS))
    names = file_names([*steps, *map(_FOLLOW_UPS.__getitem__, job.given(*_FOLLOW_UPS))])
    with (
        claimed(job.out, [*names, *_saved.saved_in_folder(job)], job.inputs) as folder,
        blocks_in(folder, job.options.get("store")) as store,
    ):
        backed = job.options.get("backed", _is_large(job))
        adata = io.read(job.sources, backed=backed, **job.given(*_INPUT))
        for key in {method, "floodgate", "gene_sets", *DIFFERENCES}.intersection(
            analysis_keys(adata)
        ):
            del adata.uns[key]  # the report shows only what this run found
        pairs = _pairs(adata, job)
        sets = io.read_gene_sets(job.options["gene_sets"]) if job.given("gene_sets") else None
        _check_columns(adata, job)
        _prepare_cells(adata, job)
        with connect(**job.given("workers", "scheduler")) as client:
            resources = {"client": client, "store": store} | job.given("n_jobs", "max_memory_gb")
            positives = _read_positives(job)
            _test(adata, job, method, pairs, resources)
            try:
                skipped = _check(adata, job, method, max_q, positives, resources)
                _follow_up(adata, job, method, resources)
                _describe_targets(adata, job, method, sets, resources)
            except InputError:
                logger.info("The tested pairs are kept, so a corrected command resumes from them.")
                raise
        inputs = [{"path": str(path.resolve()), "bytes": _size(path)} for path in job.screens]
        cis_pairs = pairs if pairs is not None and "distance" in pairs else None
        history = Run(job.command, inputs, job.wording.log, skipped, job.wording, job.title)
        findings = Findings(adata, method, max_q, cis_pairs, history)
        _saved.write(job, findings, folder, store)
    return findings


def _check_options(job: Job, method: str) -> None:
    """Refuse, before any work, an option that would have no effect."""
    accepted = {field.name for field in fields(TESTS[method]) if field.init}
    for names, idle, cause in (
        ([name for name in _TEST if name not in accepted], True, f"to the method {method!r}"),
        (_ASSIGNMENT, "perturbation" in job.options, "to cells that `perturbation` labels"),
        (_QC, job.options.get("qc") is False, "without QC"),
        (("cis", "distance"), "pairs" in job.options, "beside `pairs`"),
        (("gene_sets", "responders"), job.given(*_PAIRS), "to a list of pairs"),
        (_OF_GENES, "response" in job.options, "to a `response`, only to genes"),
        (("confidence",), "floodgate" not in job.options, "without `floodgate`"),
        (("min_cells",), "interactions" not in job.options, "without `interactions`"),
    ):
        if idle and (given := job.given(*names)):
            raise InputError(f"`{next(iter(given))}` does not apply {cause}. Leave one out.")


def _check_columns(adata: AnnData, job: Job) -> None:
    """Refuse now a misspelt column that only a late step would miss."""
    for option, value in job.given("groupby", "guide", "ignore").items():
        for name in [value] if isinstance(value, str) else value:
            if name not in adata.obs:
                cure = suggestion(name, adata.obs.columns)
                raise InputError(f"`{option}`: the cells have no column {name!r}. {cure}")
    if "contrast" in job.options:
        column, *groups = job.options["contrast"]
        check_groups(column, pd.Index(groups), read_labels(adata, column)[1])


def _pairs(adata: AnnData, job: Job) -> pd.DataFrame | None:
    annotation = io.read_gtf(job.options["gtf"]) if "gtf" in job.options else None
    if annotation is not None:
        pp.locate_genes(adata, annotation)
    if job.given("cis", "gtf", "distance") and "pairs" not in job.options:
        return pp.cis_pairs(adata, annotation, **job.given("distance"))
    if (source := job.options.get("pairs")) == "provided":
        if "pairs_to_test" not in adata.uns:
            raise InputError("The input lists no `pairs_to_test`. Give `pairs` a file.")
        source = adata.uns["pairs_to_test"]
    return None if source is None else io.read_pairs(source)


def _prepare_cells(adata: AnnData, job: Job) -> None:
    """Assign guides and run QC, unless the input comes with that done and no option asks again."""
    labelled = "perturbation" in job.options
    if not labelled and "guides" not in adata.uns:
        labels = adata.obs.select_dtypes(exclude=["floating", "bool"]).columns
        raise InputError(
            "The input has no guide counts or calls. If its cells are labelled, name the column "
            f"with `perturbation`, and the controls with `control`. Columns: {listing(labels, 10)}."
        )
    if "assignment" in adata.uns and not (labelled or job.given(*_ASSIGNMENT, "calls", "guides")):
        logger.info("The guides are assigned as the input has them.")
    elif not labelled:
        options = job.given(*_ASSIGNMENT, "layer", "n_jobs")
        method = options.pop("assignment", "provided" if "calls" in job.options else "auto")
        with job.wording.of_step(method="assignment"):
            pp.assign_guides(adata, method, **options)
    if job.options.get("qc") is False:
        adata.obs = adata.obs.drop(columns=["qc_pass", "qc_reason"], errors="ignore")
    elif job.given("qc", *_QC) or not (labelled or "qc_pass" in adata.obs):
        pp.qc(adata, **job.given(*_QC, "layer"))


def _read_positives(job: Job) -> pd.DataFrame | None:
    source = job.options.get("positive_controls")
    with job.wording.of_step(pairs="positive_controls"):
        return None if source is None else io.read_pairs(source)


def _test(
    adata: AnnData, job: Job, method: str, pairs: pd.DataFrame | None, resources: dict[str, Any]
) -> None:
    options = job.given(*_DESIGN, *_TEST, "rng")
    options["covariates"] = _split_commas(options.get("covariates", ()), adata) or None
    options["response"] = _split_commas(job.options.get("response", ()), adata) or None
    if str(options.get("random_effect", "auto")).lower() == "none":
        options["random_effect"] = None
    getattr(tl, method)(adata, pairs=pairs, **options, **resources)
    record = Record.read(adata, method)
    if not record.n_tested:
        cause = record.statuses[record.status_counts.argmax()]
        raise InputError(
            f"No pair can be tested: most are {cause!r}. Check the labels and the design."
        )


def _check(
    adata: AnnData,
    job: Job,
    key: str,
    max_q: float,
    positives: pd.DataFrame | None,
    resources: dict[str, Any],
) -> dict[str, str]:
    """Run the checks. Return why one could not run, unless an option asked for it."""
    skipped = {}

    @contextmanager
    def optional(name: str, is_asked_for: bool) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if is_asked_for:
                raise
            skipped[name] = job.wording(str(error))
            logger.warning(f"{name.capitalize()} could not be checked. {error}")

    own = job.given("guide", "ignore", "max_pairs")
    with optional("calibration", bool(own)):
        tl.calibration_check(adata, key, **own, **job.given("rng"), **resources)
    with job.wording.of_step(pairs="positive_controls"), optional("power", positives is not None):
        tl.power_check(adata, key, pairs=positives, **resources)
    found = get.results(adata, key, max_q=max_q)
    if found.empty or not job.options.get("per_guide", True):
        skipped["guides"] = "There is no discovery." if found.empty else "The run left that out."
    else:
        with optional("guides", "per_guide" in job.options):
            tl.per_guide(adata, key, pairs=found, **job.given("guide"), **resources)
    return skipped


def _follow_up(adata: AnnData, job: Job, key: str, resources: dict[str, Any]) -> None:
    if "groupby" in job.options:
        tl.per_group(adata, job.options["groupby"], key, **resources)
    if "contrast" in job.options:
        column, group, reference = job.options["contrast"]
        tl.contrast(adata, column, group, reference, key, **resources)
    if "interactions" in job.options:
        tl.interactions(adata, key, **job.given("min_cells"), **resources)
    if "knockoffs" in job.options:
        scores = [name for name in job.options["knockoffs"] if name in adata.obs]
        genes = [name for name in job.options["knockoffs"] if name not in scores]
        own = {"response": scores or None, "fdr": job.options.get("max_q", DISCOVERY_Q)}
        tl.knockoffs(adata, genes, key, **own, **job.given("rng"), **resources)
    if job.given("detectable", "knockdowns"):
        tl.detectable_knockdown(adata, key, **job.given("knockdowns"), **resources)
    if "floodgate" in job.options:
        own = job.given("max_q", "confidence", "rng")
        tl.floodgate(adata, discoveries=key, **own, **resources)


def _describe_targets(
    adata: AnnData, job: Job, key: str, sets: pd.DataFrame | None, resources: dict[str, Any]
) -> None:
    tl.target_effects(adata, key, **resources)
    if sets is not None:
        tl.gene_sets(adata, sets, key, **resources)
    if "responders" in job.options:
        tl.responders(adata, key, **job.given("guide"), **resources)


def _split_commas(names: Sequence[str], adata: AnnData) -> list[str]:
    return [
        part.strip()
        for name in names
        for part in ([name] if name in adata.obs else name.split(","))
    ]


def _size(path: Path) -> int:
    parts = path.rglob("*") if path.is_dir() else [path]
    return sum(part.stat().st_size for part in parts if part.is_file())


def _is_large(job: Job) -> bool:
    if len(files := job.screens) != 1 or files[0].suffix.lower() not in _STORES:
        return False
    return "max_memory_gb" in job.options or _size(files[0]) > _LARGE_BYTES
