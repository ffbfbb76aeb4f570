"""The commands `run`, `report` and `demo`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._errors import listing
from ._job import Job
from ._options import BY_NAME, OPTIONS, PATH, SECTIONS, output_path
from ._wording import Wording

if TYPE_CHECKING:
    from .._record.follow_ups import Calibration
    from ..report._findings import Findings

_NOT_CALIBRATED = 3


class _Command(click.Command):
    """A command that keeps its words for the record, and whose errors are one message."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["command"] = shlex.join(["sc-mxtest", str(self.name), *args])
        # A verdict's remedies are options of `run`, whichever command shows them.
        flags = {str(o.name): o.opts[0] for o in [*OPTIONS, *self.params] if o.opts[0][0] == "-"}
        ctx.obj = Wording(flags, [*args, str(Path.cwd())])
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        try:
            with ctx.obj.of_step(), ctx.obj.of_log():
                super().invoke(ctx)
        except OSError as error:
            raise click.ClickException(ctx.obj(str(error))) from error
        except MemoryError as error:
            raise click.ClickException(
                "Memory ran out. Pass --backed to leave the counts on disk, and --max-memory."
            ) from error


class _Sectioned(_Command):
    """`run`, whose many options are listed by step."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, options in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(o.usage, o.help or "") for o in options], col_max=28)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="sc-mxtest", prog_name="sc-mxtest")
def main() -> None:
    """Find which perturbation of a Perturb-seq screen changes which gene."""


@main.command(cls=_Sectioned, params=[*OPTIONS])
@click.argument("inputs", nargs=-1, required=True, type=PATH)
def run(inputs: tuple[Path, ...], out: Path, **options: Any) -> None:
    """Analyse a screen, and write its results and report.

    INPUTS is an .h5ad, .h5mu or .zarr, or the output of Cell Ranger or Parse: one for each lane.

    \b
    sc-mxtest run screen.h5mu --out results
    sc-mxtest run lane1/ lane2/ --targets guides.csv --out results
    sc-mxtest run screen.h5ad --perturbation target --control non-targeting --out results
    """
    from . import _workflow

    job = _job(inputs, out, options)
    _conclude(job, _workflow.run(job))


@main.command(cls=_Command, params=[BY_NAME["out"], BY_NAME["title"], BY_NAME["strict"]])
@click.argument("screen", type=PATH)
@click.option(
    "--max-q",
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    help="The false discovery rate. Default: the saved run's, or else 0.1.",
)
@click.option("--key", metavar="NAME", help="The analysis, if the screen has several.")
def report(screen: Path, out: Path, **options: Any) -> None:
    """Write the results and the report of a saved screen again, without testing.

    SCREEN comes from `sc-mxtest run --save`, or is an .h5ad or .zarr that was analysed in Python.

    \b
    sc-mxtest report screen.h5ad --out results --max-q 0.05
    """
    from . import _saved

    job = _job((screen,), out, options)
    _conclude(job, _saved.report(job))


@main.command(cls=_Command)
@click.option(
    "--out",
    default="sc_mxtest_demo",
    type=output_path,
    metavar="FOLDER",
    show_default=True,
    help="The folder.",
)
def demo(out: Path) -> None:
    """Analyse a small simulated screen, from its guide counts to the report.

    It has broad programmes, correlated genes, cell types, few founders, escapers and uneven guides.
    """
    from ..datasets import simulate_screen
    from . import _workflow

    click.echo("Simulating a screen. The first run also compiles the kernels.", err=True)
    screen = simulate_screen(
        8_000,
        400,
        guides_per_target=3,
        n_broad=4,
        n_programmes=2,
        escapers=0.2,
        least_efficiency=0.7,
        n_factors=3,
        n_cell_types=2,
        founders_per_guide=6,
    )
    job = _job((screen,), out, {"title": "A simulated screen"})
    _conclude(job, _workflow.run(job))


def _job(sources: tuple[Any, ...], out: Path, options: dict[str, Any]) -> Job:
    context = click.get_current_context()
    given = {name: value for name, value in options.items() if value is not None and value != ()}
    return Job(sources, out, given, context.meta["command"], context.obj)


def _outcome(check: "Calibration | None") -> str:
    """The outcome, with a line for each fault in the input that the check found."""
    if check is None:
        return "not checked"
    lines = [check.outcome if check.passed else check.outcome.upper()]
    rows = check.columns.to_dict("records")  # Those of format 1 have no `finding`.
    wild = [row["column"] for row in rows if row.get("finding") == "wild value"]
    for label, names in (
        ("Control guides that act like perturbations", check.guides["guide"]),
        ("Covariates with a wild value", wild),
    ):
        if len(names):
            lines.append(f"{label}: {listing(names)}")
    return "\n".join(lines)


def _conclude(job: Job, findings: "Findings") -> None:
    check = findings.calibration
    click.echo(
        f"\nCalibration: {_outcome(check)}\n"
        f"Discoveries: {len(findings.discoveries):,} among {findings.n_tested:,} pairs tested, at "
        f"a false discovery rate of {findings.max_q:g}\n"
        f"Report: {click.format_filename(job.out / 'report.html')}"
    )
    if job.options.get("strict") and not (check and check.passed):
        click.echo("The files are written, but the calibration check did not pass.", err=True)
        click.get_current_context().exit(_NOT_CALIBRATED)
