from pathlib import Path
from typing import Any

import click

from shardplan.cli.options import PATH, fleet_option, max_gpus_option, planning_options
from shardplan.cli.output import json_option, print_json
from shardplan.errors import InputError
from shardplan.files import write_atomically
from shardplan.formats.importer import Importer
from shardplan.history.lanes import History
from shardplan.history.sources import load_timings
from shardplan.planning.planner import Planner
from shardplan.report.measured import measured_builds
from shardplan.report.output import inform, warn
from shardplan.report.page import render_page
from shardplan.report.plan_json import plans_as_json
from shardplan.report.plan_markdown import plans_as_markdown
from shardplan.report.step_report import StepReport
from shardplan.report.text import visible
from shardplan.verify.base import Comparison, compare_with
from shardplan.workspace import Planned, Workspace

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
    output = output or (_DEFAULT_OUTPUT if output_format == "html" else None)
    if output and output.resolve() in [path.resolve() for path in (*workspace.paths, *workspace.timings, *actual)]:
        raise InputError("is one of the report's own inputs", place=output, hint="Give --output another name.")
    measured = (
        load_timings(actual, Importer(steps=workspace.all_steps, settings=workspace.config, warn=warn))
        if actual
        else []
    )
    held_out = {job.build for job in measured}
    workspace.jobs = [job for job in workspace.jobs if job.build not in held_out]
    history, measured_history = History(workspace.jobs), History(measured)
    if workspace.has_goal:
        planned = workspace.plan()
    else:
        planner = Planner(workspace.all_steps, history, workspace.options)
        planned = Planned(planner, [planner.as_written(step) for step in planner.steps])
    stories = [
        StepReport(plan, planned.planner, measured_builds(measured_history.lane_of(plan.step).jobs))
        for plan in planned.plans
    ]
    if actual and not any(story.actual for story in stories):
        warn("--actual holds no build of these steps")
    comparison = compare_with(base, workspace.paths, planned.planner, workspace.config, history) if base else None
    if output_format == "html":
        text = render_page(stories, planned.build, comparison)
    else:
        text = plans_as_markdown(stories, planned.build, comparison=comparison) + "\n"
    if output:
        write_atomically(output, text)
        inform(f"Wrote {output}.")
    if as_json:
        print_json(_as_json(stories, comparison))
    else:
        click.echo(_as_text(stories, comparison) if output else text, nl=False)
    pushed = comparison and any(change.pushed_over for change in comparison.changes)
    raise SystemExit(int(bool(pushed) if comparison else planned.over_cap or workspace.exit_code(planned.plans)))


def _as_text(stories: list[StepReport], comparison: Comparison | None) -> str:
    lines = [
        f"{s.plan.step.key}, build {build.name}: {s.held_against(build)[0]}" for s in stories for build in s.actual
    ]
    if comparison:
        lines.append(f"{comparison.verdict}.")
        for key, shards, chance, wall, edits in (change.row for change in comparison.changes):
            lines.append(f"  {key}: {edits} (shards {shards}, chance {chance}, slow wall {wall})")
    return "".join(visible(line) + "\n" for line in lines)


def _as_json(stories: list[StepReport], comparison: Comparison | None) -> dict[str, Any]:
    result = plans_as_json([story.plan for story in stories])
    for step, story in zip(result["steps"], stories, strict=True):
        step["actual"] = [
            {
                "build": build.name,
                "wall_s": [shard.wall_s for shard in build.shards],
                "verdict": build.verdict(story.plan.goal.budget_s),
            }
            for build in story.actual
        ]
    changes = comparison.changes if comparison else []
    return result | {
        "changes": [{"key": c.key, "edits": c.edits, "pushed_over_budget": c.pushed_over} for c in changes]
    }
