"""Notes how the unsharded step has each value that sharding replaces, and puts that back on one shard.

A note ends the line of the value's key, as in `timeout_in_minutes: 25  # unsharded: 60`. Only that of a timeout or a
key says what the value is. Any other says how it was spelled, and is dropped if the value has changed since.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from shardplan.config import as_list
from shardplan.errors import InputError
from shardplan.pipeline import fields as field
from shardplan.pipeline.draft import Draft, Edited, Folded, Moved, Placed, Wanted, inherited_value, origin_of
from shardplan.pipeline.layout import BLOCK_STYLES, Layout, is_in_flow
from shardplan.pipeline.notes import original_of
from shardplan.pipeline.spelling import Block, Verbatim, as_inline, as_written, escaped, needs_escapes
from shardplan.yamltree import Document, Node, parse

NONE = "none"  # The step had no such key of its own.
UNKNOWN = "unknown"  # It was sharded before any note was made.

# What a list of commands was made from, by the texts that go before and after its items.
_SHAPES = {
    "one command": (" ", ""),
    "one command, below its key": ("\n", ""),
    "[in brackets]": (" [", "]"),
    "[ in brackets ]": (" [ ", " ]"),
}
# A script that became a `|` block, by the quote that it had.
_SCRIPTS = {"script without quotes": "", "script in single quotes": "'"}
# A block list of words that became a script, likewise.
_WORDS = {"words without quotes": "", "words in single quotes": "'", "words in double quotes": '"'}
_LONGEST_NOTE = 110


def original_value(document: Document, mapping: Node, key: str) -> Node | None:
    """The value that the key's note gives. There is none for a note that is no YAML, or for a lost anchor."""
    note = original_of(document, mapping, key)
    if note == NONE:
        return inherited_value(mapping, key)
    if note.startswith("*"):
        return _anchored(document, note[1:], mapping)
    with suppress(InputError):
        return parse(note, document.path).root
    return None


def edited_fields(draft: Draft, step: Node) -> Iterator[tuple[Node, str]]:
    """Each key that has changed, or is new, in the step or in its plugins' options."""
    for mapping in _mappings_of(step):
        for key, value in draft.own(mapping).items():
            if key not in mapping.entries or value is not mapping.entries[key].value:
                yield mapping, key


def noted_fields(document: Document, step: Node) -> Iterator[tuple[Node, str]]:
    for mapping in _mappings_of(step):
        for key in mapping.entries:
            if original_of(document, mapping, key):
                yield mapping, key


def record(draft: Draft, document: Document, mapping: Node, key: str) -> None:
    """Notes how the key is written today, unless its new value shows that, or it has a note."""
    if not original_of(document, mapping, key) and (note := note_for(draft, document, mapping, key)):
        draft.note(mapping, key, original=note)


def restore(draft: Draft, document: Document, mapping: Node, key: str) -> bool:
    """Spells the key's new value as its note says, and takes the note away. False if the two do not fit."""
    note = original_of(document, mapping, key)
    wanted = draft.own(mapping).get(key)
    if not note or wanted is None:
        return False
    original = original_value(document, mapping, key)
    if note in _SHAPES:
        spelled = _folded(document, draft.wanted(wanted), note)
    elif note in _SCRIPTS:
        spelled = _with_a_short_script(draft, Layout(document), draft.wanted(wanted), _SCRIPTS[note])
    elif note in _WORDS:
        spelled = _with_quoted_words(draft.wanted(wanted), _WORDS[note])
    elif original and as_list(as_written(original)) == as_list(draft.data(wanted)):
        put_back(draft, document, mapping, key)
        return True
    else:
        return False
    if spelled:
        draft.put(Edited(mapping, draft.own(mapping) | {key: spelled}))
        draft.note(mapping, key, original="")
    return bool(spelled)


def put_back(draft: Draft, document: Document, mapping: Node, key: str) -> None:
    """Gives the key the value that its note says, whichever it has now."""
    note = original_of(document, mapping, key)
    if note == NONE:
        draft.remove(mapping, key)
    elif original := original_value(document, mapping, key):
        draft.put(Edited(mapping, draft.own(mapping) | {key: Verbatim(note, as_written(original))}))
    draft.note(mapping, key, original="")


def can_be_unfolded(document: Document, holder: Node, key: str) -> bool:
    """Whether the key's own value is one text, or a list on one line, and could be written as a block list."""
    pair = holder.entries.get(key)
    if pair is None or holder.style or pair.value.kind not in ("scalar", "list"):
        return False
    return pair.value.kind == "scalar" or (pair.value.style == "flow" and _is_on_one_line(document, pair.value))


def _mappings_of(step: Node) -> Iterator[Node]:
    if step.kind == "map":
        yield step
        plugins = step.entries.get("plugins")
        yield from (node for node in (plugins.value.and_within() if plugins else ()) if node.kind == "map")


def note_for(draft: Draft, document: Document, mapping: Node, key: str) -> str:
    """How the key, which the draft changes, is written today. It is empty where no note is needed, or none can say."""
    if key not in mapping.entries:
        return NONE if key in mapping.merged() else ""
    key_node, old = mapping.entries[key]
    wanted = draft.own(mapping)[key]
    gap = document.text[key_node.end : old.start]
    text = document.text[old.start : old.end]
    if isinstance(wanted, Edited) and wanted.as_block_list:
        if old.kind == "scalar":
            return "one command" if key_node.line == old.line else "one command, below its key"
        return "[ in brackets ]" if text.startswith("[ ") else "[in brackets]"
    if origin_of(wanted) is old:
        return _note_for_words(old, wanted) or _note_for_a_script(wanted)
    if isinstance(wanted, Moved) or gap.strip(" ") != ":" or not _is_on_one_line(document, old):
        return ""
    # An anchor within the steps may be edited by the very write that would put its alias back.
    is_at_risk = old.target is not None and _is_within_the_steps(old.target)
    return "" if is_at_risk or len(text) > _LONGEST_NOTE else text


def _note_for_words(old: Node, wanted: Wanted) -> str:
    if not old.items or any(map(origin_of, _items_of(wanted))):
        return ""
    return next((note for note, quote in _WORDS.items() if {item.style for item in old.items} == {quote}), "")


def _with_quoted_words(wanted: Wanted, quote: str) -> Wanted:
    words = _items_of(wanted)
    if not isinstance(wanted, Edited) or any(map(origin_of, words)) or any(map(needs_escapes, words)):
        return None
    spelled = []
    for word in words:
        is_plain = not quote and re.fullmatch(r"-{0,2}[\w./][\w./=-]*", word)
        text = quote + escaped(word, quote) + quote if quote or is_plain else as_inline(word)
        spelled.append(Verbatim(text, word))
    return replace(wanted, content=spelled)


def _note_for_a_script(wanted: Wanted) -> str:
    for item in _items_of(wanted):
        if isinstance(item, Edited) and isinstance(item.content, Block) and not is_in_flow(item.node):
            return next((note for note, quote in _SCRIPTS.items() if quote == item.node.style), "")
    return ""


def _items_of(wanted: Wanted) -> list[Wanted]:
    if isinstance(wanted, Edited) and isinstance(wanted.content, list):
        return [item.value if isinstance(item, Placed) else item for item in wanted.content]
    return [wanted]


def _with_a_short_script(draft: Draft, layout: Layout, wanted: Wanted, quote: str) -> Wanted:
    def respelled(item: Any) -> Wanted:
        node = origin_of(item)
        text = draft.data(item)
        if not node or node.style not in BLOCK_STYLES or "\n" in text:
            return item
        written = quote + escaped(text, quote) + quote if quote else as_inline(text)
        header_end = layout.block_header(node).end()
        return Verbatim(written + layout.raw[header_end : layout.line_end(header_end)], text, node)

    if isinstance(wanted, Edited) and isinstance(wanted.content, list):
        return replace(wanted, content=list(map(respelled, _items_of(wanted))))
    return respelled(wanted)


def _folded(document: Document, wanted: Wanted, shape: str) -> Folded | None:
    """None where the list has come to hold more than its old shape can: further commands, or comments."""
    listed = origin_of(wanted)
    items = _items_of(wanted)
    before, after = _SHAPES[shape]
    if not listed or listed.kind != "list" or listed.style or not items or (len(items) > 1 and not after):
        return None
    layout = Layout(document)

    def beside(node: Node) -> str:
        return layout.raw[layout.content_end(node) : layout.lines_of(node).end].strip()

    last = origin_of(items[-1])
    # The comment after the last item stays. Each named job has a copy of it.
    kept = ("", beside(last) if last else "")
    for node in {*listed.items, *filter(None, map(origin_of, items))}:
        lines = layout.lines_of(node)
        if layout.raw[lines.gap : lines.first_line].strip() or beside(node) not in kept:
            return None
    return Folded(items, before, after)


def _is_on_one_line(document: Document, node: Node) -> bool:
    is_a_block = node.style in BLOCK_STYLES or (node.kind in ("list", "map") and not node.style)
    return not is_a_block and len(document.text[node.start : node.end].splitlines()) == 1


def _is_within_the_steps(node: Node) -> bool:
    *_, root = node.and_parents()
    return any(step in node.and_parents() for step in field.steps_in(root))


def _anchored(document: Document, name: str, below: Node) -> Node | None:
    """What an alias of this name stands for in that place."""
    assert document.root
    anchor = re.compile(rf"&{re.escape(name)}\s")
    above = [node for node in document.root.and_within() if node.end <= below.start]
    found = [node for node in above if anchor.match(document.text, node.start)]
    return found[-1] if found and not _is_within_the_steps(found[-1]) else None
