"""Planning and auditing must never hold a GPU agent."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from shardplan.config import Settings, as_list
from shardplan.pipeline import OwnStep, PipelineFile, find_pipelines, own_steps, read_pipelines
from shardplan.verify.findings import Finding


def planners_on_gpu_queues(files: Sequence[PipelineFile], settings: Settings) -> Iterator[Finding]:
    for file in files:
        for own in own_steps(file):
            step_on = _queues_of_shards(own, files, settings)
            own_queues = {own.queue, str(own.options.get("queue") or "")} - {""}
            for queue in sorted(own_queues & step_on.keys()):
                key = step_on[queue]
                message = f"shardplan's own step runs on {queue}, where it holds an agent that {key}'s shards need"
                yield Finding(
                    str(file.path), own.line, "planner-on-shard-queue", message, "Give it a queue with no GPUs."
                )


def _queues_of_shards(own: OwnStep, files: Sequence[PipelineFile], settings: Settings) -> dict[str, str]:
    """Each GPU queue that the plugin's step sends shards to, or finds them on, with the key of such a step."""
    named = [Path(str(name)) for name in as_list(own.options.get("pipeline") or [])]
    named = [path for path in named if path.exists()]
    if named:
        files = [file for path in find_pipelines(named) for file in read_pipelines([path], settings).files]
    may_shard = bool(named) and own.options.get("mode", "upload") == "upload"
    step_on = {}
    for file in files:
        for step in file.steps:
            if step.gpus and step.tests and (may_shard or step.count > 1):
                step_on[step.scheduling.queue] = step.key
    return step_on
