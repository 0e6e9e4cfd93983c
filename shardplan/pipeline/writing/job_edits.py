"""The edits that make one step of named jobs, and named jobs of one step. Each raises SharedNodeError."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from shardplan.config import as_list
from shardplan.model import (
    INDEX,
    Entry,
    JobHeader,
    JobName,
    Listed,
    Step,
    Target,
    job_label,
    step_key_of,
    step_label_of,
)
from shardplan.pipeline.forms.jobs import lines
from shardplan.pipeline.reading.dependents import dependency_keys
from shardplan.pipeline.reading.fields import KEY_NAMES, dependency_key
from shardplan.pipeline.reading.job_groups import LABEL_NAMES
from shardplan.pipeline.reading.source import EntrySource, StepSource
from shardplan.pipeline.writing.editor import Editor
from shardplan.pipeline.writing.follow_up import on_another_key
from shardplan.pipeline.writing.job_commands import set_commands
from shardplan.pipeline.yamltext.dump import as_written
from shardplan.yamltree import Node


class ToSplit(NamedTuple):
    """A step or a mirror that has all its tests in their final spelling."""

    step: Step
    target: Target
    ranks: Mapping[str, Decimal]


def join_into(editor: Editor, step: Step, source: StepSource) -> None:
    """Gives the first job, or its mirror, the step's label and all of its commands."""
    nodes = source.node.merged()
    for name in LABEL_NAMES:
        if name in nodes and (label := step_label_of(nodes[name].real.text)) != nodes[name].real.text:
            if label.strip():
                editor.set(source.node, name, label, before=name)
            else:
                editor.remove(source.node, name)
    if not step.inherits_commands:
        pairs = zip(step.entries, source.entries, strict=True)
        set_commands(editor, source.node, [where for entry, where in pairs if not entry.validator])


def set_key(editor: Editor, node: Node, key: str | None) -> None:
    names = list(node.real.entries)
    name = next((name for name in KEY_NAMES if name in node.merged()), "key")
    if key is None:
        editor.remove(node, name)
    else:
        editor.set(node, name, key, before=next((other for other in names if other not in LABEL_NAMES), ""))


def make_job(editor: Editor, holder: Node, sources: Sequence[EntrySource], whole: ToSplit, shard: int) -> None:
    """Leaves a copy of the step, or of its mirror, with what one shard runs."""
    step, target, ranks = whole
    name = JobName(step.key, shard, target.count)
    _set_label(editor, holder, whole, name)
    if step.inherits_commands:
        return
    chosen = []
    listed = []
    for entry, source in zip(step.entries, sources, strict=True):
        test = _test_in(entry, target)
        if test and shard in target.shards_of[test]:
            listed.append(Listed(test, ranks[test]))
        elif test:
            continue
        chosen.append(source)
    is_keyless = not step.has_key and not step.parent
    added = [lines.header_line(JobHeader(name, tuple(listed), is_keyless, step.is_matrix))]
    if target.runtime or (not step.limits.not_posix and any(INDEX in entry.text for entry in step.entries)):
        added.append(lines.index_line(name))
    closing = [lines.CLOSING] if chosen and _may_fail_unnoticed(whole, sources.index(chosen[-1])) else []
    set_commands(editor, holder, [*added, *chosen, *closing])


def _may_fail_unnoticed(whole: ToSplit, at: int) -> bool:
    """Whether the entry is set-up that the whole step would go on after, even if it failed."""
    entries = whole.step.entries
    if (
        whole.step.limits.not_posix
        or at == len(entries) - 1
        or _test_in(entries[at], whole.target)
        or entries[at].loader
    ):
        return False
    text = entries[at].text
    return "&&" in text or "! " in text or any("set +" in entry.text for entry in entries)


def set_dependencies(editor: Editor, node: Node, new_keys: Mapping[str, Sequence[str]]) -> None:
    """Where it depends on one of these steps, or on any of its jobs, it gets that step's new keys in their place."""
    present = dependency_keys(node)
    if not any(step_key_of(key) in new_keys for key in present):
        return
    written = node.merged()["depends_on"]
    items = as_list(as_written(written))
    replacements = []
    steps_seen = set()
    for item in items:
        step_key = step_key_of(dependency_key(item))
        if step_key not in new_keys:
            replacements.append([item])
        elif step_key in steps_seen:
            replacements.append([])
        else:
            steps_seen.add(step_key)
            replacements.append([on_another_key(item, key) for key in new_keys[step_key]])
    wanted = [item for replacement in replacements for item in replacement]
    if wanted == items:
        return
    if "depends_on" not in node.real.entries or written.kind != "list" or written.style:
        editor.set_written(node, "depends_on", wanted, before="depends_on")
        return
    for item_node, item, replacement in zip(written.items, items, replacements, strict=True):
        if replacement != [item]:
            _replace_item(editor, item_node, replacement)


def _replace_item(editor: Editor, item: Node, replacement: Sequence[object]) -> None:
    """The first of the new items takes the old one's line, and so keeps its comment."""
    if not replacement:
        editor.remove_item(item)
        return
    first, *others = replacement
    if item.real.kind == "map":
        editor.set(item, "step", dependency_key(first), before="step")
    else:
        editor.set_item(item, dependency_key(first))
    for other in others:
        editor.insert_after(item, other)


def _test_in(entry: Entry, target: Target) -> str | None:
    """The id of the entry's command, if that goes to certain shards."""
    return next((command.id for command in entry.commands if command.id in target.shards_of), None)


def _set_label(editor: Editor, holder: Node, whole: ToSplit, name: JobName) -> None:
    nodes = holder.merged()
    what_it_runs = whole.target.labels[name.shard]
    for field_name in LABEL_NAMES:
        if field_name in nodes and nodes[field_name].real.text:
            editor.set(holder, field_name, job_label(nodes[field_name].real.text, name, what_it_runs), before="")
            return
    # A mirror with no label shows its step's, which is true as long as it runs the same commands.
    if not whole.step.inherits_commands:
        editor.set(holder, "label", job_label("", name, f"{whole.step.key} {what_it_runs}"), before="")
