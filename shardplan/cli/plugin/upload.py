"""`mode: upload`: plan, upload and annotate. Short of a wrong setting, the steps are always uploaded."""

from pathlib import Path

from shardplan.cli.plugin import agent_cli
from shardplan.cli.plugin.options import PluginOptions
from shardplan.cli.plugin.sharded_upload import sharded_upload
from shardplan.cli.plugin.uploading import cause_of, history, record_upload, report, was_uploaded
from shardplan.cli.workspace import Workspace
from shardplan.errors import InputError, ShardplanError
from shardplan.pipeline import own_steps
from shardplan.report import PlansReport, as_markdown
from shardplan.text import inform


def run(options: PluginOptions) -> int:
    workspace = options.workspace()
    _check_settings(workspace)
    record_key = f"shardplan-uploaded:{workspace.paths[0]}:{','.join(options.step)}"
    if was_uploaded(record_key):
        inform("This build already has these steps, so nothing is uploaded again.")
        return 0
    warnings: list[str] = []
    plans: PlansReport | None
    try:
        workspace.jobs = history(options, workspace, warnings)
        text, planned = sharded_upload(options, workspace, warnings)
        plans = PlansReport(planned.planner, planned.plans, planned.build)
        forecast = as_markdown(plans)
    except ShardplanError:
        raise
    except Exception as error:  # Whatever went wrong, the tests must still run.
        warnings.append(f"The steps were uploaded unchanged, which is slower but loses nothing: {cause_of(error)}")
        text = workspace.read.files[0].document.text
        plans = None
        forecast = ""
    agent_cli.upload_pipeline(text, interpolate=workspace.dollar == "$$")
    record_upload(record_key, warnings)
    report(plans, forecast, warnings)
    return 0


def _check_settings(workspace: Workspace) -> None:
    if not workspace.pipelines or len(workspace.paths) != 1:
        raise InputError("`pipeline` must name one file to upload", hint="Use one step for each file.")
    (file,) = workspace.read.files
    if file.dialect != "Buildkite":
        hint = "Use `mode: generate`, or run `shardplan balance --write` before the generator."
        raise InputError(f"is in {file.dialect}'s dialect, which Buildkite cannot take", place=file.path, hint=hint)
    for own in own_steps(file):
        names_this_file = Path(str(own.options.get("pipeline"))).resolve() == file.path.resolve()
        if names_this_file and own.options.get("mode", "upload") == "upload":
            hint = "Keep the test steps in another file."
            raise InputError("would upload itself", place=f"{file.path}:{own.line}", hint=hint)
    if not workspace.has_goal:
        raise InputError("no budget", hint="Give the plugin a `budget`, or set one in the settings.")
