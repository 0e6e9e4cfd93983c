"""Edits a step's `commands`, touching only the entries that change."""

from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from shardplan.model import Command, Entry, Step, Target
from shardplan.pipeline.forms import sharding_for
from shardplan.pipeline.forms.preflight import is_managed
from shardplan.pipeline.reading.source import EntrySource, StepSource
from shardplan.pipeline.writing.containers import edit_script, wrap_in_a_shell
from shardplan.pipeline.writing.editor import Editor
from shardplan.pipeline.yamltext.splice import Splicer, with_changes
from shardplan.yamltree import Node


@dataclass(frozen=True)
class Change:
    """The entries that take one entry's place. With none, it is removed."""

    source: EntrySource
    texts: list[str]
    own: int = 0  # Which of them holds the entry's command, and so keeps its quoting and comments.


def edit_commands(editor: Editor, step: Step, source: StepSource, target: Target) -> None:
    changes = _changes(step, source, target)
    if changes:
        apply_changes(editor, step, source, changes)


def apply_changes(editor: Editor, step: Step, source: StepSource, changes: list[Change]) -> None:
    container = source.container
    if container and container.words:
        wrap_in_a_shell(editor, container, "\n".join(changes[0].texts))
    elif container and container.script:
        edit_script(editor, container, _script_spans(changes))
    else:
        _edit_field(editor, step, source, changes)


def is_edited_in_place(source: StepSource) -> bool:
    """Commands that come through an alias or a merge are overridden in the step, and their anchor is left alone."""
    holder, key = _field_of(source)
    return key in holder.real.entries and holder.merged()[key].kind != "alias"


def _field_of(source: StepSource) -> tuple[Node, str]:
    """The mapping that has the commands, and their key in it."""
    if source.container:
        return source.container.holder, "command"
    return source.node, source.commands_key


def _edit_field(editor: Editor, step: Step, source: StepSource, changes: list[Change]) -> None:
    holder, key = _field_of(source)
    written = holder.merged()[key]
    in_place = is_edited_in_place(source)
    script = source.script
    is_one_plain_command = script is written and written.real.style != "|" and len(step.entries) == 1
    value: Any
    if script and not is_one_plain_command:
        spans = _script_spans(changes)
        text = with_changes(script.real.text, spans)
        value = text if script is written else [text]
        if in_place:
            editor.splicer.set_spans(script, spans)
    else:
        in_place = in_place and not is_one_plain_command
        value = _edit_items(
            editor.splicer if in_place else None, written, changes, may_be_joined=step.prints_headers or step.joined
        )
    if in_place:
        editor.intend(holder, key, value)
    else:
        editor.set(holder, key, value, before=key)


def _changes(step: Step, source: StepSource, target: Target) -> list[Change]:
    texts = [_new_texts(step, entry, target) for entry in step.entries]
    own = [0] * len(texts)
    opening = sharding_for(target).opening(step, target)
    # The entries that open the step today take the new opening's texts, one each, so that they stay in place.
    slots = len(list(takewhile(lambda entry: _is_part_of_an_opening(step, entry), step.entries[: len(opening)])))
    texts[:slots] = [[text] for text in opening[:slots]]
    if slots:
        texts[slots - 1] += opening[slots:]
    elif texts:
        own[0] = len(opening) if texts[0] else 0
        texts[0] = opening + texts[0]
    if step.follow_up and target.count == 1:
        texts[-1] += step.follow_up.commands
    changes = []
    for at, entry in enumerate(step.entries):
        if texts[at] != [entry.text] or (target.count > 1 and entry.line in step.breaks_joining):
            changes.append(Change(source.entries[at], texts[at], own[at]))
    return changes


def _is_part_of_an_opening(step: Step, entry: Entry) -> bool:
    return all(is_managed(step, command) for command in entry.commands)


def _new_texts(step: Step, entry: Entry, target: Target) -> list[str]:
    sharding = sharding_for(target)
    return [sharding.written(step, command, target) for command in entry.commands if stays(step, command, target)]


def stays(step: Step, command: Command, target: Target) -> bool:
    """Whether the command is written again where it stands, and not in the opening or in the follow-up."""
    return not is_managed(step, command) and not (command.role == "after" and target.follow_up)


def _script_spans(changes: list[Change]) -> list[tuple[int, int, str]]:
    """A line that is removed takes a line break with it: the one after it, or at the script's end the one before."""
    script = changes[0].source.node.real.text
    end_of_the_rest = len(script)
    spans = []
    for change in reversed(changes):
        start, end = change.source.span
        is_last = not script[end:end_of_the_rest].strip()
        if not change.texts and is_last:
            end += len(script[end:end_of_the_rest].partition("\n")[0])
            start = len(script[:start].rstrip())
            end_of_the_rest = start
        elif not change.texts and script[end : end + 1] == "\n":
            end += 1
        spans.append((start, end, "\n".join(change.texts)))
    return spans[::-1]


def _edit_items(splicer: Splicer | None, written: Node, changes: list[Change], *, may_be_joined: bool) -> list[Any]:
    """Returns the new list. With a splicer, it also edits the old one in place."""
    change_at = {change.source.node: change for change in changes}
    items: list[Any] = []
    for node in written.real.items or [written]:
        unchanged = node.data() if splicer else node.real.text
        change = change_at.get(node)
        if change is None:
            items.append(unchanged)
            continue
        new: list[Any] = list(change.texts)
        if new:
            text = with_changes(node.real.text, [(*change.source.span, new[change.own])])
            if may_be_joined:
                text = text.rstrip()
            new[change.own] = unchanged if text == node.real.text else text
        items += new
        if splicer:
            _splice_item(splicer, node, new, change.own)
    return items


def _splice_item(splicer: Splicer, node: Node, texts: list[Any], own: int) -> None:
    if not texts:
        splicer.remove_item(node)
    for at, text in enumerate(texts):
        if at != own:
            splicer.insert_item(node, text, after=at > own)
        elif text != node.data():
            splicer.set_text(node, text)
