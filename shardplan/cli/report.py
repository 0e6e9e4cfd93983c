"""`shardplan report`: the evidence for a plan, as one HTML file or as Markdown."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from shardplan.build import Insights, analyse
from shardplan.cli.options import PATH, json_option
from shardplan.cli.output import print_report
from shardplan.cli.workspace import Planned, Workspace, capacity_options, planning_options
from shardplan.errors import InputError
from shardplan.files import write_atomically
from shardplan.history import History, Importer, load_history, measured_builds
from shardplan.plan import Planner
from shardplan.report import EvidenceReport, PlansReport, as_html, as_markdown
from shardplan.text import inform, warn
from shardplan.verify import compare_with

_DEFAULT_OUTPUT = Path("shardplan-report.html")


@click.command("report")
@planning_options
@click.option("--output", type=PATH, help=f"The file to write.  [default: {_DEFAULT_OUTPUT}; stdout for Markdown]")
@click.option("--base", metavar="GITREF", help="Compare the checked-in shards with those of this commit.")
@click.option("--actual", type=PATH, multiple=True, help="Measured builds to hold against the forecast. Repeatable.")
@click.option("--format", "form", type=click.Choice(["html", "markdown"]), default="html", show_default=True)
@capacity_options
@json_option
def command(
    output: Path | None, base: str | None, actual: tuple[Path, ...], form: str, as_json: bool, **given: Any
) -> None:
    """Write the evidence for a plan as one HTML file. With no budget, it shows the steps as they are checked in."""
    workspace = Workspace(**given)
    if form == "html":
        output = output or _DEFAULT_OUTPUT
    if output and output.resolve() in [path.resolve() for path in (*workspace.paths, *workspace.timings, *actual)]:
        raise InputError("is one of the report's own inputs", place=output, hint="Give --output another name.")

    held_out = _hold_out(actual, workspace)
    planned = workspace.plan() if workspace.has_goal else _as_checked_in(workspace)
    measured = {plan.step: measured_builds(held_out.records_of(plan.step).jobs) for plan in planned.plans}
    if actual and not any(measured.values()):
        warn("--actual holds no build of these steps")
    report = EvidenceReport(PlansReport(planned.planner, planned.plans, planned.build, actual=measured))
    if base:
        report.comparison = compare_with(base, workspace.paths, planned.planner, workspace.config, workspace.history)
    # The insights are about the whole build, so a report on named steps has none.
    if form == "html" and not workspace.steps:
        report.insights = _insights(workspace, planned)

    if output:
        write_atomically(output, as_html(report) if form == "html" else as_markdown(report) + "\n")
        inform(f"Wrote {output}.")
    print_report(report, as_json, "text" if output else form)
    if report.comparison:  # A step that was over budget already is not this change's fault.
        raise SystemExit(int(any(change.pushed_over for change in report.comparison.changes)))
    raise SystemExit(workspace.exit_code(planned.plans, planned.build))


def _hold_out(actual: Sequence[Path], workspace: Workspace) -> History:
    """Reads the jobs of `--actual`, and takes their builds out of the history that the forecast is made from."""
    if not actual:
        return History([])
    held_out = load_history(actual, Importer(steps=workspace.all_steps, settings=workspace.config, warn=warn))
    workspace.history = workspace.history.without(job.build for job in held_out.jobs)
    return held_out


def _as_checked_in(workspace: Workspace) -> Planned:
    planner = Planner(workspace.all_steps, workspace.history, workspace.options)
    return Planned(planner, [planner.as_written(step) for step in planner.steps])


def _insights(workspace: Workspace, planned: Planned) -> Insights | None:
    try:
        return analyse(workspace.build(planned.planner, with_optional=False).with_plans(planned.plans))
    except InputError as error:
        warn(f"the report has no insights: {error.with_hint()}")
        return None
