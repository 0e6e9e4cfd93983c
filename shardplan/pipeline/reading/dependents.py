"""Finds what names a step's key in its `depends_on`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardplan.config import as_list
from shardplan.model import Step, step_key_of
from shardplan.pipeline.reading.fields import KEY_NAMES, dependency_key
from shardplan.pipeline.reading.steps import PipelineFile
from shardplan.yamltree import Node


class Dependent(NamedTuple):
    file: PipelineFile
    node: Node
    keys: list[str]  # Those of its dependencies that are the step, or one of its jobs.

    @property
    def line(self) -> int:
        return self.node.merged()["depends_on"].line


def dependents_of(step: Step, files: Sequence[PipelineFile]) -> Iterator[Dependent]:
    """They may be steps of any kind, groups, mirrors, or a whole file."""
    names = {step.key, step.generated_key} - {""}
    for file in files:
        if not any(name in file.document.text for name in names):
            continue
        nodes = list(steps_within(file))
        if file.path != step.path and any(_has_the_key(node, step.key) for node in nodes):
            continue  # It is another pipeline, with a step of its own by that key.
        for node in nodes:
            if keys := [key for key in dependency_keys(node) if step_key_of(key) in names]:
                yield Dependent(file, node, keys)


def dependency_keys(node: Node) -> list[str]:
    written = node.merged().get("depends_on")
    return [dependency_key(item) for item in as_list(written.data() or [])] if written else []


def steps_within(file: PipelineFile) -> Iterator[Node]:
    """The file's top level, and every step, group and mirror below it."""
    assert file.document.root
    pending = [file.document.root]
    while pending:
        node = pending.pop()
        yield node
        pending += node.merged().get("steps", node).real.items
        pending += [mirror.node for mirror in file.dialect.mirrors("", node)]


def _has_the_key(node: Node, key: str) -> bool:
    nodes = node.merged()
    return any(step_key_of(nodes[name].real.text) == key for name in KEY_NAMES if name in nodes)
