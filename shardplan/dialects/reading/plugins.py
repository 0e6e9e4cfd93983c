"""Finds the steps that run shardplan's own Buildkite plugin. They have no commands, so they are not `Step`s."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from shardplan.dialects.reading.fields import is_ours, mapping, plugins_in, queue_of
from shardplan.dialects.reading.steps import PipelineFile
from shardplan.yamltext.dump import as_written
from shardplan.yamltext.tree import Node


@dataclass(frozen=True)
class OwnStep:
    line: int
    queue: str
    options: Mapping[str, Any]
    surroundings: Mapping[str, Any]  # Its `secrets` and `image` as written, the pipeline's own included.


def own_steps(file: PipelineFile) -> Iterator[OwnStep]:
    root = file.document.root
    assert root
    top_queue = ""
    if "agents" in root.merged():
        top_queue = queue_of({"agents": root.merged()["agents"].data()})
    for node in _steps_within(root):
        if "plugins" not in node.merged():
            continue
        fields = mapping(node.data())
        for plugin in plugins_in(fields["plugins"]):
            if is_ours(plugin):
                yield OwnStep(node.line, queue_of(fields) or top_queue, plugin.options, _surroundings(root, node))


def _surroundings(root: Node, step: Node) -> dict[str, Any]:
    nodes = root.merged() | step.merged()
    return {name: as_written(nodes[name]) for name in ("secrets", "image") if name in nodes}


def _steps_within(node: Node) -> Iterator[Node]:
    listed = node.merged().get("steps", node)
    for item in listed.real.items:
        yield item
        yield from _steps_within(item)
