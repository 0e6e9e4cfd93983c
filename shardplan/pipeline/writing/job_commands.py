"""Gives a step a choice of entries that are already written, each with the comments above and beside it."""

from collections.abc import Sequence
from typing import Any

from shardplan.commands import statements
from shardplan.pipeline.reading.source import EntrySource
from shardplan.pipeline.writing.editor import Editor
from shardplan.pipeline.yamltext import items
from shardplan.pipeline.yamltext.layout import Layout
from shardplan.pipeline.yamltext.spelling import as_scalar
from shardplan.pipeline.yamltext.splice import SharedNodeError
from shardplan.yamltree import Node


def set_commands(editor: Editor, holder: Node, wanted: Sequence[str | EntrySource]) -> None:
    """A string is a new command. Raises SharedNodeError."""
    chosen = [each for each in wanted if isinstance(each, EntrySource)]
    key = "commands" if "commands" in holder.merged() else "command"
    written = holder.merged()[key]
    is_own = key in holder.real.entries and written.kind != "alias"
    if is_own:
        _must_stay_unshared(written, chosen)
    script = _script_in(written, chosen)
    value: Any
    if script:
        text = _script_text(script, wanted)
        value = text if script is written else [text]
    else:
        value = list(map(_item_text, wanted))
    if is_own and script:
        editor.splicer.set_text(script, text)
    elif is_own and written.kind == "list" and not written.style:
        _set_items(editor, written, wanted)
    else:
        editor.set(holder, key, value, before=key)
    editor.intend(holder, key, value)


def _must_stay_unshared(written: Node, chosen: Sequence[EntrySource]) -> None:
    kept = {source.node for source in chosen}
    for node in (written, *written.items):
        if node.reused_at and node not in kept:
            raise SharedNodeError(node)


def _script_in(written: Node, chosen: Sequence[EntrySource]) -> Node | None:
    """The one string that holds the commands, if they are not a list's items."""
    if written.real.kind == "scalar":
        return written
    only, *others = written.real.items
    is_a_script = only.real.style == "|" and not others and not all(map(_is_a_whole_item, chosen))
    return only if is_a_script else None


def _script_text(script: Node, wanted: Sequence[str | EntrySource]) -> str:
    text = script.real.text
    ending = text[_end_of_line(text, statements(text)[-1][1]) :]
    return "\n".join(map(_lines_of, wanted)) + ending


def _lines_of(source: str | EntrySource) -> str:
    """A statement, with the lines between it and the one before."""
    if isinstance(source, str):
        return source
    text = source.node.real.text
    start, end = source.span
    ends_before = [other_end for _, other_end in statements(text) if other_end <= start]
    first = _end_of_line(text, ends_before[-1]) + 1 if ends_before else 0
    return text[min(first, start) : _end_of_line(text, end)]


def _end_of_line(text: str, at: int) -> int:
    end = text.find("\n", at)
    return len(text) if end < 0 else end


def _is_a_whole_item(source: EntrySource) -> bool:
    start, end = source.span
    return source.node.real.text[start:end] == source.node.real.text.strip()


def _item_text(source: str | EntrySource) -> str:
    if isinstance(source, str):
        return source
    start, end = source.span
    return source.node.real.text if _is_a_whole_item(source) else source.node.real.text[start:end]


def _set_items(editor: Editor, listed: Node, wanted: Sequence[str | EntrySource]) -> None:
    layout = Layout(editor.splicer.document)
    beside = listed.items[0]
    texts = []
    for source in wanted:
        if isinstance(source, EntrySource) and _can_be_copied(source):
            texts.append(items.text_of(layout, source.node, beside))
        else:
            texts.append(f"\n{layout.indent(layout.dash(beside))}- {as_scalar(_item_text(source), in_flow=False)}")
    editor.splicer.edits.append(items.replacing_all(layout, listed, texts))


def _can_be_copied(source: EntrySource) -> bool:
    """Whether it is a whole item of a block list, and one that YAML reads as text."""
    listed = source.node.parent
    is_in_a_block_list = listed is not None and listed.kind == "list" and not listed.style
    return is_in_a_block_list and _is_a_whole_item(source) and source.node.data() == source.node.real.text
