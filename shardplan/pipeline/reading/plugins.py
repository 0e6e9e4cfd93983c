"""Finds the steps that run shardplan's own Buildkite plugin. They have no commands, so they are not `Step`s."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from shardplan.pipeline.reading import fields as field
from shardplan.pipeline.reading.steps import PipelineFile
from shardplan.pipeline.yamltext.dump import as_written
from shardplan.yamltree import Node


@dataclass(frozen=True)
class OwnStep:
    line: int
    key: str
    label: str
    options: Mapping[str, Any]
    surroundings: Mapping[str, Any]  # Its fields as they are written, with the pipeline's own.

    @property
    def queue(self) -> str:
        return field.queue_of(self.surroundings)


def own_steps(file: PipelineFile) -> Iterator[OwnStep]:
    root = file.document.root
    assert root
    for node in _steps_within(root):
        if "plugins" not in node.merged():
            continue
        fields = field.mapping(node.data())
        for plugin in filter(field.is_ours, field.plugins_in(fields["plugins"])):
            key = field.explicit_key(fields)
            yield OwnStep(node.line, key, field.label_of(fields), plugin.options, _surroundings(root, node))


def _surroundings(root: Node, step: Node) -> dict[str, Any]:
    top = {name: as_written(node) for name, node in root.merged().items() if name != "steps"}
    fields = field.with_defaults(as_written(step), top)
    return top | fields | {"env": field.mapping(top.get("env")) | field.mapping(fields.get("env"))}


def _steps_within(node: Node) -> Iterator[Node]:
    listed = node.merged().get("steps", node)
    for item in listed.real.items:
        yield item
        yield from _steps_within(item)
