"""Edits one step so that it runs as a target says."""

import re
from dataclasses import dataclass, field
from typing import Any

from shardplan.emit.preflight import RETRY_RULE, is_managed, preflight_command, with_retry
from shardplan.model.names import without_shard_number
from shardplan.model.step import Command, Entry, Step
from shardplan.runners.pytest import own_flags
from shardplan.sharding.guards import writing as shell_text
from shardplan.yamltext.splice import Splicer, with_changes
from shardplan.yamltext.tree import Node

REMOVED: Any = object()


@dataclass(frozen=True)
class Target:
    """What a step should become, free of where it is written."""

    count: int
    shards_of: dict[str, tuple[int, ...]]  # by command id
    timeout_minutes: int | None
    plan_references: dict[str, str] = field(default_factory=dict)  # for the commands that are split
    inherits_count: bool = False
    opt_out: bool = False  # of automatic_shard
    dollar: str = "$$"


@dataclass
class StepEditor:
    """`intended` collects the data that each edited mapping should hold afterwards."""

    splicer: Splicer
    intended: dict[Node, dict[str, Any]]

    def edit(self, step: Step, target: Target) -> None:
        self._edit_count(step, target)
        self._edit_label(step, target)
        self._edit_timeout(step, target)
        if target.opt_out and step.node.real.data().get("automatic_shard") is not False:
            self._set(step, "automatic_shard", False)
        if not step.inherits_commands:
            self._edit_commands(step, target)
        if step.settings.preflight is not None and not step.parent:
            self._edit_retry(step, wanted=target.count > 1 and preflight_command(step) is not None)

    def _set(self, step: Step, key: str, value: Any) -> None:
        self.splicer.set_key(step.node.real, key, value, before=step.commands_key)
        self.intended.setdefault(step.node.real, {})[key] = value

    def _edit_count(self, step: Step, target: Target) -> None:
        node = step.node.real
        given = node.merged().get("parallelism")
        has_own_count = step.parent is not None and not target.inherits_count
        if target.count > 1 or has_own_count:
            if (given or not target.inherits_count) and (not given or given.data() != target.count):
                self._set(step, "parallelism", target.count)
        elif given and given.data() != 1:
            merged_in = "<<" in node.entries and any(
                "parallelism" in source.merged()
                for source in node.entries["<<"][1].real.items or [node.entries["<<"][1]]
            )
            if merged_in or len(node.entries) == 1:
                self._set(step, "parallelism", 1)
            else:
                self.splicer.remove_key(node, "parallelism")
                self.intended.setdefault(node, {})["parallelism"] = REMOVED

    def _edit_label(self, step: Step, target: Target) -> None:
        nodes = step.node.merged()
        key = next((key for key in ("label", "name") if key in nodes and nodes[key].real.text), None)
        if key is None:
            return
        label = nodes[key].real.text
        words = label.rstrip()
        if target.count > 1 and not re.search("%[Nn]", label):
            self._set(step, key, f"{words} %N{label[len(words) :]}")
        elif target.count == 1 < step.count and without_shard_number(label).strip() not in ("", label.strip()):
            self._set(step, key, without_shard_number(label))

    def _edit_timeout(self, step: Step, target: Target) -> None:
        current = step.timeout_minutes
        if step.parent and "timeout_in_minutes" not in step.node.merged():
            # Whatever the step's own timeout becomes, the mirror must not be left with too short a one.
            current = self.intended.get(step.parent.node.real, {}).get("timeout_in_minutes", current)
        is_plain_number = step.fields.get("timeout_in_minutes") is None or step.timeout_minutes is not None
        if target.timeout_minutes and target.timeout_minutes != current and is_plain_number:
            self._set(step, "timeout_in_minutes", target.timeout_minutes)

    def _edit_retry(self, step: Step, *, wanted: bool) -> None:
        node, retry = step.node.real, step.fields.get("retry")
        if not wanted:
            if retry == {"automatic": [RETRY_RULE]} and "retry" in node.entries:
                self.splicer.remove_key(node, "retry")
                self.intended.setdefault(node, {})["retry"] = REMOVED
            return
        retry = retry if isinstance(retry, dict) else {}
        rules = with_retry(retry.get("automatic"))
        if rules == retry.get("automatic"):
            return
        own = node.entries["retry"][1] if "retry" in node.entries else None
        if own is None or own.kind != "map":
            self._set(step, "retry", retry | {"automatic": rules})
            return
        listed = own.entries["automatic"][1].items if "automatic" in own.entries else []
        if listed:
            self.splicer.insert_item(listed[0], RETRY_RULE)
        else:
            self.splicer.set_key(own, "automatic", rules, before="manual")
        self.intended.setdefault(own, {})["automatic"] = rules

    def _edit_commands(self, step: Step, target: Target) -> None:
        if not step.entries:
            return
        texts = _new_texts(step, target)
        if all(texts[entry] == [entry.text] for entry in step.entries):
            return
        key, script = step.commands_key, step.script
        written = step.node.merged()[key]
        is_own = key in step.node.real.entries and written.kind != "alias"
        if script and not (script is written and script.real.style != "|" and len(step.entries) == 1):
            changes = _script_changes(step, texts)
            text = with_changes(script.real.text, changes)
            value: Any = text if script is written else [text]
            if is_own:
                self.splicer.set_spans(script, changes)
        else:
            value = self._edit_items(step, texts, in_place=is_own and not script)
            is_own = is_own and not script
        if is_own:
            self.intended.setdefault(step.node.real, {})[key] = value
        else:
            self._set(step, key, value)

    def _edit_items(self, step: Step, texts: dict[Entry, list[str]], *, in_place: bool) -> list[Any]:
        entry_at = {entry.node: entry for entry in step.entries}
        written = step.node.merged()[step.commands_key]
        items: list[Any] = []
        for node in written.real.items or [written]:
            entry = entry_at.get(node)
            if entry is None or texts[entry] == [entry.text]:
                items.append(node.data() if in_place else node.real.text)
                continue
            new = texts[entry]
            # The item itself becomes the one that holds its command; a validator goes before it.
            own = max(len(new) - len(entry.commands), 0) if entry.commands else 0
            if new and new[own] != entry.text:
                new = [*new[:own], with_changes(node.real.text, [(*entry.span, new[own])]), *new[own + 1 :]]
            elif new:
                new = [*new[:own], node.data() if in_place else node.real.text, *new[own + 1 :]]
            items += new
            if in_place:
                self._splice_item(node, new, own)
        return items

    def _splice_item(self, node: Node, texts: list[Any], own: int) -> None:
        if not texts:
            self.splicer.remove_item(node)
        for at, text in enumerate(texts):
            if at != own:
                self.splicer.insert_item(node, text, after=at > own)
            elif text != node.data():
                self.splicer.set_text(node, text)


def _new_texts(step: Step, target: Target) -> dict[Entry, list[str]]:
    texts = {
        entry: [_written(step, command, target) for command in entry.commands if not is_managed(step, command)]
        for entry in step.entries
    }
    if target.count > 1:
        opening = [shell_text.validator(target.count, target.dollar), *filter(None, [preflight_command(step)])]
        if [entry.text for entry in step.entries[: len(opening)]] == opening:
            return texts | {entry: [entry.text] for entry in step.entries[: len(opening)]}
        texts[step.entries[0]][:0] = opening
    return texts


def _written(step: Step, command: Command, target: Target) -> str:
    if command.role != "test" or target.count == 1:
        return command.text
    reference = target.plan_references.get(command.id)
    generator_prints_headers = step.vllm and step.parent is None
    return shell_text.guarded(
        command.text + (own_flags(reference) if reference else ""),
        target.shards_of[command.id],
        target.dollar,
        marker=None if generator_prints_headers else command.id,
        isolate=command.changes_shell,
    )


def _script_changes(step: Step, texts: dict[Entry, list[str]]) -> list[tuple[int, int, str]]:
    changes = []
    for entry in step.entries:
        start, end = entry.span
        if not texts[entry] and entry.node.real.text[end : end + 1] == "\n":
            end += 1
        if texts[entry] != [entry.text]:
            changes.append((start, end, "\n".join(texts[entry])))
    return changes
