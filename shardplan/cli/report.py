"""`shardplan report`: the evidence for a plan, as one HTML file or as Markdown."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from shardplan.build import Insights, analyse
from shardplan.cli.options import PATH, fleet_option, max_gpus_option, planning_options
from shardplan.cli.output import json_option, print_json
from shardplan.cli.workspace import Planned, Workspace
from shardplan.errors import InputError
from shardplan.files import write_atomically
from shardplan.history import History, Importer, load_timings, measured_builds
from shardplan.model import Job
from shardplan.plan import Planner
from shardplan.report import (
    StepReport,
    accuracy,
    change_row,
    comparison_verdict,
    plans_as_json,
    plans_as_markdown,
    render_page,
)
from shardplan.text import inform, visible, warn
from shardplan.verify import Comparison, compare_with

_DEFAULT_OUTPUT = Path("shardplan-report.html")


@click.command("report")
@planning_options
@click.option("--output", type=PATH, help=f"The file to write.  [default: {_DEFAULT_OUTPUT}; stdout for Markdown]")
@click.option("--base", metavar="GITREF", help="Compare the checked-in shards with those of this commit.")
@click.option("--actual", type=PATH, multiple=True, help="Measured builds to hold against the forecast. Repeatable.")
@click.option("--format", "output_format", type=click.Choice(["html", "markdown"]), default="html", show_default=True)
@fleet_option
@max_gpus_option
@json_option
def command(
    output: Path | None, base: str | None, actual: tuple[Path, ...], output_format: str, as_json: bool, **given: Any
) -> None:
    """Write the evidence for a plan as one HTML file. With no budget, it shows the steps as they are checked in."""
    workspace = Workspace(**given)
    if output is None and output_format == "html":
        output = _DEFAULT_OUTPUT
    if output:
        _refuse_to_overwrite(output, inputs=[*workspace.paths, *workspace.timings, *actual])

    actual_jobs = _hold_out(actual, workspace)
    history = workspace.history
    planned = _plan(workspace, history)
    reports = _step_reports(planned, History(actual_jobs))
    if actual and not any(report.actual for report in reports):
        warn("--actual holds no build of these steps")
    comparison = None
    if base:
        comparison = compare_with(base, workspace.paths, planned.planner, workspace.config, history)

    if output_format == "html":
        document = render_page(reports, planned.build, comparison, _insights(workspace, planned))
    else:
        document = plans_as_markdown(reports, planned.build, comparison=comparison) + "\n"
    if output:
        write_atomically(output, document)
        inform(f"Wrote {output}.")

    if as_json:
        print_json(_as_json(reports, comparison))
    elif output:
        for line in _summary_lines(reports, comparison):
            click.echo(visible(line))
    else:
        click.echo(document, nl=False)
    raise SystemExit(_exit_code(workspace, planned, comparison))


def _refuse_to_overwrite(output: Path, inputs: Sequence[Path]) -> None:
    if output.resolve() in [path.resolve() for path in inputs]:
        raise InputError("is one of the report's own inputs", place=output, hint="Give --output another name.")


def _hold_out(actual: Sequence[Path], workspace: Workspace) -> list[Job]:
    """Reads the jobs of `--actual`, and takes their builds out of the history that the forecast is made from."""
    if not actual:
        return []
    jobs = load_timings(actual, Importer(steps=workspace.all_steps, settings=workspace.config, warn=warn))
    builds = {job.build for job in jobs}
    workspace.jobs = [job for job in workspace.jobs if job.build not in builds]
    return jobs


def _plan(workspace: Workspace, history: History) -> Planned:
    """With no budget and no count to plan for, the steps are forecast as they are checked in."""
    if workspace.has_goal:
        return workspace.plan()
    planner = Planner(workspace.all_steps, history, workspace.options)
    return Planned(planner, [planner.as_written(step) for step in planner.steps])


def _insights(workspace: Workspace, planned: Planned) -> Insights | None:
    """They are about the whole build, so a report on named steps has none."""
    if workspace.steps:
        return None
    try:
        return analyse(workspace.today(planner=planned.planner).with_plans(planned.plans))
    except InputError as error:
        warn(f"the report has no insights: {error.with_hint()}")
        return None


def _step_reports(planned: Planned, actual: History) -> list[StepReport]:
    reports = []
    for plan in planned.plans:
        builds = measured_builds(actual.records_of(plan.step).jobs)
        reports.append(StepReport(plan, planned.planner, builds))
    return reports


def _exit_code(workspace: Workspace, planned: Planned, comparison: Comparison | None) -> int:
    """With `--base`, a step that was over budget already is not this change's fault."""
    if comparison:
        return int(any(change.pushed_over for change in comparison.changes))
    if planned.over_cap:
        return 1
    return workspace.exit_code(planned.plans)


def _summary_lines(reports: Sequence[StepReport], comparison: Comparison | None) -> list[str]:
    """What is printed when the report itself goes to a file."""
    lines = []
    for report in reports:
        for build in report.actual:
            lines.append(f"{report.plan.step.key}, build {build.name}: {accuracy(report.plan, build).summary}")
    if comparison:
        lines.append(f"{comparison_verdict(comparison)}.")
        for change in comparison.changes:
            row = change_row(change)
            figures = f"shards {row.shards}, chance {row.chance}, slow wall {row.slow_wall}"
            lines.append(f"  {row.key}: {row.edits} ({figures})")
    return lines


def _as_json(reports: Sequence[StepReport], comparison: Comparison | None) -> dict[str, Any]:
    result = plans_as_json([report.plan for report in reports])
    for step, report in zip(result["steps"], reports, strict=True):
        step["actual"] = [
            {
                "build": build.name,
                "wall_s": [shard.wall_s for shard in build.shards],
                "verdict": build.verdict(report.plan.goal.budget_s),
            }
            for build in report.actual
        ]
    result["changes"] = []
    if comparison:
        for change in comparison.changes:
            fields = {"key": change.key, "edits": change.edits, "pushed_over_budget": change.pushed_over}
            result["changes"].append(fields)
    return result
