"""The insights, as the annotation that a scheduled refresh leaves."""

from shardplan.build import analyse, plan_build
from shardplan.cli.plugin import agent_cli
from shardplan.cli.workspace import Workspace
from shardplan.plan import Planner
from shardplan.report import InsightsReport, as_markdown
from shardplan.text import warn


def annotate_with_digest(workspace: Workspace, planner: Planner) -> None:
    """It is about the steps as they are checked in, since a refresh looks after those."""
    try:
        build = plan_build(workspace.build(planner, with_optional=False), as_written=True)
        insights = analyse(build.placement)
        digest = as_markdown(InsightsReport(insights))
    except Exception as error:  # The store and the patch matter more, so no fault here may fail the step.
        warn(f"there is no digest: {error}")
        return
    agent_cli.annotate(digest, "warning" if insights.slower.slowdowns else "info", "digest")


def other_keys_to_fetch(workspace: Workspace) -> list[str]:
    """The digest also needs the walls of what has no tests, such as an image build that is in no file here."""
    if workspace.steps:
        return []
    keys = [other.name for other in workspace.read.others if other.takes_time]
    for step in workspace.all_steps:
        keys += [step.key, *step.scheduling.waits_for]
    return keys
