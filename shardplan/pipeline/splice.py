"""Turns "this document should hold this data" into text that differs from the document's as little as it can.

All that a wanted value remembers is copied, with its quoting and comments, and only the rest is spelled anew. YAML has
more layouts than this knows, so the result is parsed, and its data is compared with the wanted data.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, TypeVar

from shardplan.errors import InputError
from shardplan.pipeline.draft import Edited, Folded, Moved, Placed, Wanted, data_of, origin_of
from shardplan.pipeline.layout import BLOCK_STYLES, Edit, Layout, is_in_flow, last_value
from shardplan.pipeline.notes import with_notes, without_heading, without_original
from shardplan.pipeline.scalars import text_edits
from shardplan.pipeline.spelling import (
    Block,
    Dumped,
    Verbatim,
    after_a_dash,
    after_a_key,
    as_inline,
    as_quoted_lines,
    as_written,
    is_a_list_of_texts,
    is_plain_in_flow,
)
from shardplan.yamltree import Document, Node, parse

HINT = "Nothing was written. Put that step's commands in a plain block list, and please report this."

_ANCHOR = re.compile(r"&[^\s,\[\]{}]+ ?")
_BLANK_LINE = re.compile(r"\n[ \t]*\r?\n *(- |#)")
_AFTER_A_BREAK = "(?<=[\r\n\x85])"
_COMMA = re.compile(r"\A((?:\s|#[^\r\n\x85]*[\r\n\x85])*),")
# A block scalar that ends the file without a line break would gain one from a line that is put after it. Its header
# gets this mark, which no YAML holds, and which becomes `-` where something follows.
_STRIP_IF_FOLLOWED = "\0"

Place = TypeVar("Place")
_Entry = tuple[Node | None, str]  # The place of an item or a pair, and its text.


class AnchorsInUse(Exception):
    """Aliases would stay whose anchors would change or go."""

    def __init__(self, aliases: list[Node]) -> None:
        self.aliases = aliases


def splice(document: Document, wanted: Wanted) -> Document:
    """The document with this root. Raises AnchorsInUse, or InputError if its layout is beyond these edits."""
    assert document.root
    splicer = _Splicer(document)
    text = splicer.copy(0, len(document.text), splicer.edits(document.root, wanted))
    if aliases := [alias for alias in document.aliases if splicer.has_lost_its_anchor(alias)]:
        raise AnchorsInUse(aliases)
    text = document.bom + text.replace(_STRIP_IF_FOLLOWED, "")
    data = data_of(wanted)
    # A block scalar that has come to end the file needs the line break that it had.
    for ending in ("", splicer.layout.newline):
        try:
            after = parse(text + ending, document.path, allow_repeats=True)
        except InputError as error:
            raise InputError(f"could not be edited safely ({error.message})", place=error.place, hint=HINT) from error
        if after.root and as_written(after.root) == data:
            return after
    raise InputError("could not be edited safely", place=document.path, hint=HINT)


def with_leftovers(
    entries: Sequence[tuple[Place | None, str]], leftovers: Mapping[Place, str], leaving: Collection[Place]
) -> list[str]:
    """The entries' texts, with what each old place that none takes leaves behind, where it was.

    What is left right above a place that leaves goes along with it.
    """
    taken = {place for place, _ in entries}
    below: dict[Place | None, str] = {}  # By the place that is taken above it, or None at the top.
    above = None
    left = ""
    for place, leftover in leftovers.items():
        if place in taken:
            below[above] = left
            above = place
        left = "" if place in taken or place in leaving else left + leftover
    below[above] = left

    texts = []
    left = below[None]
    for new_place, text in entries:
        if new_place is not None:
            text = left + text
            left = below.get(new_place, "")
        texts.append(text)
    texts[-1] += left
    return texts


class _Splicer:
    def __init__(self, document: Document) -> None:
        assert document.root
        self.layout = Layout(document)
        self._was_copied = bytearray(len(document.text))
        self._edited: set[Node] = set()
        self._in_a_copy = False
        self._standing: list[Edit] = []  # These are made in whatever text is copied.
        last = last_value(document.root)
        if last.style in BLOCK_STYLES and self.layout.line_end(self.layout.content_end(last)) == len(document.text):
            header = self.layout.block_header(last)
            if not header["chomping"]:
                self._standing.append(Edit(*header.span(), header[0] + _STRIP_IF_FOLLOWED))

    def has_lost_its_anchor(self, alias: Node) -> bool:
        is_intact = self._was_copied[alias.real.start] and alias.real not in self._edited
        return bool(self._was_copied[alias.start]) and not is_intact

    def copy(self, start: int, end: int, edits: Iterable[Edit] = ()) -> str:
        """A span of the document, with these edits."""
        standing = [edit for edit in self._standing if start <= edit.start < end]
        pieces = []
        for edit in [*sorted([*edits, *standing], key=lambda edit: (edit.start, -edit.end)), Edit(end, end, "")]:
            if edit.start < start:
                continue  # It lies within the edit before it.
            pieces += [self.layout.raw[start : edit.start], edit.text]
            self._was_copied[start : edit.start] = b"\1" * (edit.start - start)
            start = edit.end
        return "".join(pieces)

    def edits(self, node: Node, wanted: Wanted, key: Node | None = None) -> list[Edit]:
        """Those that put the wanted value where the node is. `key` is the node's, if it is a mapping's value."""
        if wanted is node:
            return []
        if isinstance(wanted, Moved) and key:
            return [self._moving(node, wanted.value, key)]
        if not self._in_a_copy:
            self._edited.add(node)
        if isinstance(wanted, Folded) and key:
            return [self._folding(node, wanted, key)]
        if isinstance(wanted, Edited) and wanted.node is node:
            if wanted.as_block_list and key:
                return [self._unfolding(wanted, key)]
            if isinstance(wanted.content, str):
                return text_edits(self.layout, node, wanted.content, in_flow=is_in_flow(node))
            if wanted.content and node.values:
                return self._list_edits(wanted) if node.kind == "list" else self._mapping_edits(wanted)
        return [self._replacing(node, _as_new(wanted), key)]

    def _replacing(self, node: Node, value: Any, key: Node | None) -> Edit:
        end = self.layout.content_end(node)
        written = " " + as_inline(value, in_flow=is_in_flow(node))
        if key and not is_in_flow(node):
            written = after_a_key(value, self.layout.indent(key.start))
        is_beside_its_key = key and node.line == key.line and node.start < node.end and written.startswith(" ")
        if key and not is_beside_its_key:
            return Edit(key.end, end, self._new(f":{written}"))
        return Edit(node.start, end, written.lstrip())

    def _unfolding(self, wanted: Edited, key: Node) -> Edit:
        """Each item keeps its quotes and its line breaks. A comment after the old value stays after the last."""
        node = wanted.node
        margin = self.layout.indent(key.start) + "  " if node.line == key.line else self.layout.indent(node.start)
        texts = []
        for item in wanted.content:
            value = item.value if isinstance(item, Placed) else item
            if origin_of(value):
                text = re.sub(rf"{_AFTER_A_BREAK}(?= )", "  ", self._scalar(value, in_flow=False))
            else:
                text = self._new(after_a_dash(value, margin))
            texts.append(self._new(f"\n{margin}- ") + text)
        return Edit(key.end, self.layout.content_end(node), ":" + "".join(texts))

    def _folding(self, listed: Node, wanted: Folded, key: Node) -> Edit:
        texts = []
        for item in wanted.items:
            if wanted.closing:
                old = origin_of(item)
                text = self._scalar(item, in_flow=True) if old and old.style not in BLOCK_STYLES else ""
                is_fit = text.startswith(("'", '"', "*")) or is_plain_in_flow(text)
                texts.append(text if text and is_fit else as_inline(data_of(item), in_flow=True))
            else:
                texts.append(re.sub(f"{_AFTER_A_BREAK}  ", "", self._scalar(item, in_flow=False)))
        opening = self._new(wanted.opening.replace("\n", f"\n{self._margin(listed)}"))
        last = origin_of(wanted.items[-1])
        beside = self.layout.raw[self.layout.content_end(last) : self.layout.lines_of(last).end] if last else ""
        end = self.layout.line_end(self.layout.content_end(listed))
        return Edit(key.end, end, f":{opening}{', '.join(texts)}{wanted.closing}{beside}")

    def _scalar(self, wanted: Wanted, *, in_flow: bool) -> str:
        """The text of one that goes to another place."""
        node = origin_of(wanted)
        if node is None:
            return as_inline(wanted, in_flow=in_flow)
        edits = []
        if wanted is not node:
            edits = text_edits(self.layout, node, wanted.content, in_flow=in_flow)
            if not self._in_a_copy:
                self._edited.add(node)
        return self.copy(node.start, self.layout.content_end(node), edits)

    def _moving(self, node: Node, value: Wanted, key: Node) -> Edit:
        if not is_in_flow(node):
            return Edit(key.end, self.layout.content_end(node), self._after_key(value, self.layout.indent(key.start)))
        return Edit(node.start, node.end, self._in_flow(value, quotes_keys=key.style == '"'))

    def _after_key(self, value: Wanted, margin: str) -> str:
        """From the colon on, for a key with this margin."""
        if isinstance(value, dict):
            inner = f"{margin}  "
            pairs = [self._new(f"\n{inner}{name}") + self._after_key(item, inner) for name, item in value.items()]
            return ":" + "".join(pairs)
        if not isinstance(value, Node):
            return self._new(f":{after_a_key(value, margin)}")
        if is_in_flow(value):
            return f": {self.copy(value.start, value.end)}"
        assert value.parent
        key = next(pair.key for pair in value.parent.pairs if pair.value is value)
        text = self.copy(key.end, self.layout.content_end(value))
        return re.sub(rf"{_AFTER_A_BREAK}{self.layout.indent(key.start)}(?![\r\n])", margin, text)

    def _in_flow(self, value: Wanted, *, quotes_keys: bool) -> str:
        if not isinstance(value, dict):
            return self.copy(value.start, value.end) if isinstance(value, Node) else as_inline(value, in_flow=True)
        pairs = []
        for name, item in value.items():
            key = as_inline(name, in_flow=True) if quotes_keys else name
            pairs.append(f"{key}: {self._in_flow(item, quotes_keys=quotes_keys)}")
        return "{" + ", ".join(pairs) + "}"

    def _mapping_edits(self, wanted: Edited) -> list[Edit]:
        mapping = wanted.node
        own = wanted.content
        assert isinstance(own, dict)
        edits: dict[Node, list[Edit]] = {}  # By value.
        new_before: dict[str, list[str]] = {}
        new_keys: list[str] = []
        for name, value in own.items():
            if name in mapping.entries:
                key, old = mapping.entries[name]
                edits[old] = self.edits(old, value, key)
                new_before[name] = new_keys
                new_keys = []
            else:
                new_keys.append(name)
        if own.keys() == mapping.entries.keys() and not wanted.notes:
            return [edit for of_a_value in edits.values() for edit in of_a_value]

        entries: list[_Entry] = []
        for key, old in mapping.pairs:
            if key.real.text in own:
                names = new_before.pop(key.real.text, [])
                texts = [_noted(wanted, name, self._new_pair(mapping, name, own[name])) for name in names]
                texts.append(_noted(wanted, key.real.text, self._old_entry(old, edits.get(old, []), key)))
                # A key's comments stay right above it, so the first new key takes its place.
                entries += zip_longest([old], texts)
        entries += [(None, _noted(wanted, name, self._new_pair(mapping, name, own[name]))) for name in new_keys]
        return [self._rearranging(wanted, entries)]

    def _list_edits(self, wanted: Edited) -> list[Edit]:
        listed = wanted.node
        items = [item if isinstance(item, Placed) else Placed(item, origin_of(item)) for item in wanted.content]
        if [origin_of(item.value) for item in items] == listed.items == [item.place for item in items]:
            pairs = zip(listed.items, items, strict=True)
            return [edit for old, item in pairs for edit in self.edits(old, item.value)]

        entries: list[_Entry] = []
        seen = set()
        for item in items:
            old = origin_of(item.value)
            if old and old in seen:
                entries.append((None, self._another(old, item.value)))
                continue
            seen.add(old)
            place = item.place if item.place and _is_in_such_a_list(item.place, listed) else None
            if old and _is_in_such_a_list(old, listed) and not self.layout.keeps_blank_lines(old):
                text = self._moved(old, listed, self._old_entry(old, self.edits(old, item.value)))
            else:
                text = self._new_item(listed, _as_new(item.value))
            entries.append((place, text))
        return [self._rearranging(wanted, entries)]

    def _old_entry(self, value: Node, edits: list[Edit], key: Node | None = None) -> str:
        """In a block collection, it has the comments right above it and beside it."""
        if is_in_flow(value):
            return self.copy((key or value).start, value.end, edits)
        lines = self.layout.lines_of(value)
        opening = "" if lines.has_a_line_of_its_own else self._new_line(lines.start)
        return opening + self.copy(lines.comments, lines.end, edits)

    def _another(self, item: Node, wanted: Wanted) -> str:
        """A copy of an item that the list has already. An anchor may be defined only once, so it has none."""
        assert item.parent
        before = self._standing, self._in_a_copy
        anchors = [_ANCHOR.match(self.layout.text, node.start, node.end) for node in item.and_within()]
        self._standing = self._standing + [Edit(*anchor.span(), "") for anchor in anchors if anchor]
        self._in_a_copy = True
        if is_in_flow(item):
            text = self.copy(item.start, item.end, self.edits(item, wanted))
        else:
            lines = self.layout.lines_of(item)
            text = self._new_line(lines.start) + self.copy(lines.start, lines.end, self.edits(item, wanted))
            if _BLANK_LINE.search(self.layout.text, item.parent.start, item.parent.end):
                text = self.layout.newline + text
        self._standing, self._in_a_copy = before
        return text

    def _moved(self, item: Node, listed: Node, text: str) -> str:
        """The text of an item, indented for this list."""
        if item.parent is listed:
            return text
        assert item.parent
        return re.sub(_AFTER_A_BREAK + self._margin(item.parent), self._margin(listed), text)

    def _new_item(self, listed: Node, value: Any) -> str:
        if listed.style and isinstance(value, Block) and not self.layout.is_json:
            return self._new(as_quoted_lines(value, self.layout.margin_within(listed)))
        if listed.style:
            return as_inline(value, in_flow=True)
        margin = self._margin(listed)
        return self._new(f"\n{margin}- {after_a_dash(value, margin)}")

    def _new_pair(self, mapping: Node, name: str, wanted: Wanted) -> str:
        value = _as_new(wanted)
        if not mapping.style:
            margin = self._margin(mapping)
            return self._new(f"\n{margin}{name}:{after_a_key(value, margin)}")
        if mapping.pairs[0].key.style == '"':
            name = as_inline(name, in_flow=True)  # A file that is JSON stays JSON.
        return f"{name}: {as_inline(value, in_flow=True)}"

    def _rearranging(self, wanted: Edited, entries: list[_Entry]) -> Edit:
        """Puts the entries in place of all that the collection has."""
        values = wanted.node.values
        if wanted.node.style:
            return Edit(_start_of(wanted.node, 0), values[-1].end, self._with_commas(wanted.node, entries))
        with_gaps = [(place, self._gap_above(place) + text) for place, text in entries]
        leftovers = {value: self._leftover(value) for value in values}
        *followed, last = with_leftovers(with_gaps, leftovers, wanted.leaving)
        text = "".join(followed).replace(_STRIP_IF_FOLLOWED, "-") + last
        if any(notes.heading is False for notes in wanted.notes.values()):
            text = without_heading(text)
        first = self.layout.lines_of(values[0])
        if not first.has_a_line_of_its_own:
            text = text.lstrip()
        return Edit(first.gap, self.layout.lines_of(values[-1]).end, text)

    def _gap_above(self, place: Node | None) -> str:
        if place is None:
            return ""
        lines = self.layout.lines_of(place)
        return self.layout.raw[lines.gap : lines.comments]

    def _leftover(self, value: Node) -> str:
        """What would stay if the entry went: its comments, and the blank lines above it."""
        lines = self.layout.lines_of(value)
        above = self.layout.raw[lines.gap : lines.first_line]
        beside = without_original(self.layout.raw[self.layout.content_end(value) : lines.end]).strip()
        return above + self._new_line(lines.start) + beside if beside else above

    def _with_commas(self, flow: Node, entries: list[_Entry]) -> str:
        """Within [] and {}, the line breaks and comments between entries stay where they are."""
        taken = {place for place, _ in entries}
        values = flow.values
        gaps: dict[Node | None, str] = {}
        gap = ""
        for at, value in enumerate(values):
            own = _COMMA.sub(r"\1", self.layout.raw[values[at - 1].end : _start_of(flow, at)]) if at else " "
            if "#" in gap:
                gap += own.lstrip(" ")
            elif own.strip(" ") or not gap:
                gap = own
            if value in taken:
                gaps[value] = gap
                gap = ""
        text = ",".join(gaps.get(place, " ") + entry for place, entry in entries)
        return text.lstrip() + (gap if "#" in gap else "")

    def _margin(self, collection: Node) -> str:
        return self.layout.indent(self.layout.lines_of(collection.values[0]).start)

    def _new_line(self, at: int) -> str:
        return self.layout.newline + self.layout.indent(at)

    def _new(self, text: str) -> str:
        return text.replace("\n", self.layout.newline)


def _noted(mapping: Edited, key: str, pair: str) -> str:
    return with_notes(pair, mapping.notes[key]) if key in mapping.notes else pair


def _as_new(wanted: Wanted) -> Any:
    """A value that cannot be copied to where it is wanted, as data to spell."""
    if isinstance(wanted, Verbatim):
        return wanted
    if not origin_of(wanted) and not isinstance(wanted, Moved):
        return wanted
    data = data_of(wanted)
    return data if isinstance(data, str) or is_a_list_of_texts(data) else Dumped(data)


def _is_in_such_a_list(item: Node, listed: Node) -> bool:
    """Whether its text would mean the same in this list."""
    home = item.parent
    return home is listed or (home is not None and home.kind == "list" and not home.style and not listed.style)


def _start_of(flow: Node, at: int) -> int:
    return (flow.items[at] if flow.items else flow.pairs[at].key).start
