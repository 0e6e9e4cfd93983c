"""Planning and auditing must never hold a GPU agent."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from shardplan.config import Settings, as_list
from shardplan.dialects.plugins import our_steps
from shardplan.dialects.reader import find_pipelines, queue_of, read_pipelines
from shardplan.verify.check import Finding
from shardplan.yamltext import tree as yaml_tree


def planners_on_gpu_queues(paths: Sequence[Path], settings: Settings) -> Iterator[Finding]:
    for document in map(yaml_tree.load, paths):
        top = document.root.data() if document.root and document.root.kind == "map" else {}
        for node, options in our_steps(document):
            named = as_list(options.get("pipeline") or [])
            files = [path for name in named if (path := Path(str(name))).exists()]
            steps = [
                step
                for path in (find_pipelines(files) if files else paths)
                for step in read_pipelines([path], settings)
            ]
            may_shard = bool(files) and options.get("mode", "upload") == "upload"
            used = {
                step.queue: step.key for step in steps if step.gpus and step.tests and (may_shard or step.count > 1)
            }
            own = queue_of(node.data()) or queue_of(top)
            for queue in sorted({own, str(options.get("queue") or "")} & used.keys() - {""}):
                message = (
                    f"shardplan's own step runs on {queue}, where it holds an agent that {used[queue]}'s shards need"
                )
                yield Finding(
                    str(document.path), node.line, "planner-on-shard-queue", message, "Give it a queue with no GPUs."
                )
