"""Finds the places where a pipeline spells out the password of its store of claims."""

from shardplan.model import STORE, assigns_password, has_password
from shardplan.pipeline.reading.steps import PipelineFile
from shardplan.pipeline.yamltext.items import nodes_within
from shardplan.yamltree import Node


def lines_with_a_password(file: PipelineFile) -> list[int]:
    """In any `env`, in a container's variables, or in a command."""
    if STORE not in file.document.text:
        return []
    assert file.document.root
    lines = set()
    for node in nodes_within(file.document.root):
        value = _value_of_the_store(node)
        if value and has_password(value.real.text):
            lines.add(value.real.line)
        if assigns_password(node.text):
            lines.add(node.line)
    return sorted(lines)


def _value_of_the_store(node: Node) -> Node | None:
    """Kubernetes gives a variable as a `name` and a `value`."""
    if node.kind != "map":
        return None
    fields = node.merged()
    if "name" in fields and fields["name"].real.text == STORE:
        return fields.get("value")
    return fields.get(STORE)
