"""Passes the variables of shared work into a step's containers, by name alone, and takes them out again."""

from contextlib import suppress

from shardplan.commands import dropped_by, key_for_names, short_name
from shardplan.model import JOB_IDENTITY, STORE
from shardplan.pipeline.reading.containers import docker_plugins
from shardplan.pipeline.reading.source import StepSource
from shardplan.pipeline.writing.editor import Editor
from shardplan.pipeline.yamltext.dump import Plain
from shardplan.pipeline.yamltext.splice import SharedNodeError, must_be_unshared
from shardplan.yamltree import Node


class CannotPassVariables(Exception):
    """Its text says why, and what to add by hand."""


def add_claim_variables(editor: Editor, source: StepSource) -> None:
    """The job's identity is added as a whole, so that it can be told from names that the step's author listed."""
    for plugin, options in docker_plugins(source.node):
        dropped = dropped_by(plugin)
        if not dropped:
            continue
        names = [] if dropped == [STORE] else list(JOB_IDENTITY)
        if STORE in dropped:
            names.append(STORE)
        key = key_for_names(plugin)
        assert key, "a container that cannot be given a list is refused"
        try:
            editor.edit_list(options, key, add=list(map(Plain, names)), is_removed=lambda item: False)
        except SharedNodeError as shared:
            why = f"line {shared.node.reused_at} reuses its {short_name(plugin)} plugin through an anchor"
            raise CannotPassVariables(f"{why}; list {', '.join(dropped)} under its `{key}`, with no values") from shared


def remove_claim_variables(editor: Editor, source: StepSource) -> None:
    """Those in a list that other steps reuse were put there by hand, and stay."""
    for plugin, options in docker_plugins(source.node):
        key = key_for_names(plugin)
        if key and key in options.real.entries:
            with suppress(SharedNodeError):
                _remove_from(editor, options, key)


def _remove_from(editor: Editor, options: Node, key: str) -> None:
    listed = options.merged()[key].real
    must_be_unshared(listed)
    ours = _our_items(listed.items)
    if ours and len(ours) == len(listed.items):
        editor.remove(options, key)
        return
    for item in ours:
        if item is listed.items[0]:
            editor.remove_item(item)
        else:
            editor.remove_with_comments(item)


def _our_items(items: list[Node]) -> list[Node]:
    names = tuple(item.real.text for item in items)
    ours = [item for item in items if item.real.text == STORE]
    for start in reversed(range(len(items))):
        end = start + len(JOB_IDENTITY)
        if names[start:end] == JOB_IDENTITY:
            return items[start:end] + ours
    return ours
