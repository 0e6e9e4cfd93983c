"""The one automatic retry that a step gets with its GPU check."""

from typing import Any

from shardplan.config import as_list
from shardplan.pipeline.reading.fields import mapping
from shardplan.pipeline.reading.source import StepSource
from shardplan.pipeline.writing.editor import Editor
from shardplan.runtime.plans import NOT_READY_EXIT

_OUR_RULE = {"exit_status": NOT_READY_EXIT, "limit": 1}
_DEFAULT_RULE = {"exit_status": "*", "limit": 2}  # This is what `automatic: true` stands for.


def add_preflight_retry(editor: Editor, source: StepSource) -> None:
    retry = mapping(source.fields.get("retry"))
    rules = _with_our_rule(_rules_in(retry.get("automatic")))
    if rules == retry.get("automatic"):
        return
    _, written = source.node.real.entries.get("retry", (None, None))
    if written is None or written.kind != "map":
        editor.set(source.node, "retry", retry | {"automatic": rules}, before=source.commands_key)
        return
    _, listed = written.entries.get("automatic", (None, None))
    if listed and listed.items:
        editor.splicer.insert_item(listed.items[0], _OUR_RULE)
        editor.intend(written, "automatic", rules)
    else:
        editor.set(written, "automatic", rules, before="manual")


def remove_preflight_retry(editor: Editor, source: StepSource) -> None:
    """Only a `retry` that holds nothing else is removed."""
    if source.fields.get("retry") == {"automatic": [_OUR_RULE]} and "retry" in source.node.real.entries:
        editor.remove(source.node, "retry")


def _rules_in(automatic: Any) -> list[Any]:
    if automatic in (True, "true"):
        return [_DEFAULT_RULE]
    if isinstance(automatic, dict | list):
        return list(as_list(automatic))
    return []


def _with_our_rule(rules: list[Any]) -> list[Any]:
    """Ours goes first, since Buildkite takes the first rule that matches."""
    for rule in rules:
        statuses = as_list(mapping(rule).get("exit_status"))
        if str(NOT_READY_EXIT) in map(str, statuses):
            return rules
    return [_OUR_RULE, *rules]
