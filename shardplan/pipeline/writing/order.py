"""Moves a step's entries into another order, each with its comments."""

from collections.abc import Sequence

from shardplan.model import Step
from shardplan.pipeline.reading.source import EntrySource, StepSource
from shardplan.pipeline.writing.commands import Change, apply_changes, is_edited_in_place
from shardplan.pipeline.writing.editor import Editor
from shardplan.pipeline.yamltext import items


def reorder(editor: Editor, step: Step, source: StepSource, order: Sequence[int]) -> None:
    """Entry `order[n]` takes the place of entry n. Raises SharedNodeError."""
    moves = {slot: at for slot, at in enumerate(order) if slot != at}
    if not moves:
        return
    if source.script:
        apply_changes(editor, step, source, _changes_to_a_script(source.entries, moves))
        return
    arrivals = {source.entries[slot].node: source.entries[at].node for slot, at in moves.items()}
    if is_edited_in_place(source) and items.can_be_moved(editor.splicer.layout, list(arrivals)):
        editor.move_items(arrivals)
    else:
        changes = [Change(source.entries[slot], [step.entries[at].text]) for slot, at in moves.items()]
        apply_changes(editor, step, source, changes)


def _changes_to_a_script(entries: Sequence[EntrySource], moves: dict[int, int]) -> list[Change]:
    changes = []
    for slot, at in moves.items():
        start, end = _with_comments(entries, at).span
        changes.append(Change(_with_comments(entries, slot), [entries[at].node.real.text[start:end]]))
    return changes


def _with_comments(entries: Sequence[EntrySource], at: int) -> EntrySource:
    """A statement of a script, with the comment that follows it on its line and those right above it."""
    node = entries[at].node
    script = node.real.text
    start, end = entries[at].span
    end_of_previous = entries[at - 1].span[1] if at else 0
    line_start = script.rfind("\n", 0, start) + 1
    while line_start > end_of_previous:
        line_start = script.rfind("\n", 0, line_start - 1) + 1
        line = script[line_start:start]
        if line_start < end_of_previous or not line.lstrip(" \t").startswith("#"):
            break
        start = line_start + line.index("#")
    rest_of_line = script[end:].partition("\n")[0]
    return EntrySource(node, (start, end + len(rest_of_line.rstrip())))
