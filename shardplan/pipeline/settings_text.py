"""Adds `init`'s entries to the text of the settings, each below a comment, and knows a file that has no others."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from shardplan import yamltree
from shardplan.errors import InputError
from shardplan.pipeline.draft import Edited, Wanted, items_of, own_value
from shardplan.pipeline.spelling import BlockMapping, after_a_key, as_written
from shardplan.pipeline.splice import AnchorsInUse, splice
from shardplan.text import visible
from shardplan.yamltree import Document, Node

_MARK = "# init:"


class SettingsEntry(NamedTuple):
    keys: tuple[str, ...]  # Such as ("steps", "tests", "inside").
    value: str | list[str]  # A list's items are added to those that are there.
    comments: Sequence[str]


def with_settings_entries(text: str, path: Path, entries: Sequence[SettingsEntry]) -> str:
    """All that the text has stays as it is written."""
    for entry in entries:
        document = yamltree.parse(text, path)
        if document.root and document.root.kind == "map":
            try:
                document = splice(document, _wanted(document.root, entry.keys, entry.value))
            except AnchorsInUse as error:
                why = f"reuses through an anchor the place where `{'.'.join(entry.keys)}` must go"
                hint = "Nothing was written. Write that place out."
                raise InputError(why, place=document.place(error.aliases[0]), hint=hint) from error
        else:
            above = text if text.endswith("\n") or not text else text + "\n"
            first, *rest = entry.keys
            document = yamltree.parse(f"{above}{first}:{after_a_key(_new(rest, entry.value), '')}\n", path)
        text = _with_comments(document, entry)
    return text


def has_only_entries_of_init(path: Path) -> bool:
    """Whether someone who deleted the file would lose nothing that a person wrote."""
    document = yamltree.load(path)
    if not document.root:
        return False
    lines = [line.strip() for line in document.text.split("\n")]
    own = {at for at, line in enumerate(lines) if line.startswith(_MARK) or not line}
    for node in document.root.and_within():
        if node.kind == "map":
            for key, value in node.pairs:
                if value.values and lines[key.line - 1] == f"{document.text[key.start : key.end]}:":
                    own.add(key.line - 1)
        elif node.kind == "scalar":
            ends_its_line = not document.text[node.end :].partition("\n")[0].strip()
            if node.line < 2 or not lines[node.line - 2].startswith(_MARK) or not ends_its_line:
                return False
            own.add(node.line - 1)
    return len(own) == len(lines)


def _wanted(mapping: Node, keys: Sequence[str], value: str | list[str]) -> Edited:
    key, *rest = keys
    written = own_value(mapping, key)
    new: Wanted
    if rest and written and written.kind == "map":
        new = _wanted(written, rest, value)
    elif rest:
        inherited = mapping.merged().get(key)
        new = _merged(as_written(inherited) if inherited else None, rest, value)
    elif isinstance(value, str):
        new = value
    elif written and written.items:
        new = Edited(written, [*written.items, *value])
    else:
        new = [*(item.real.text for item in items_of(mapping, key)), *value]
    return Edited(mapping, {**{name: pair.value for name, pair in mapping.entries.items()}, key: new})


def _merged(inherited: Any, keys: Sequence[str], value: str | list[str]) -> Any:
    """A mapping that an alias brought is written out, since only this place is to change."""
    if not isinstance(inherited, dict) or not inherited:
        return _new(keys, value)
    key, *rest = keys
    block = BlockMapping(inherited)
    present = inherited.get(key)
    if rest:
        block[key] = _merged(present, rest, value)
    elif isinstance(value, list) and present:
        block[key] = [*(present if isinstance(present, list) else [present]), *value]
    else:
        block[key] = value
    return block


def _new(keys: Sequence[str], value: str | list[str]) -> Any:
    return BlockMapping({keys[0]: _new(keys[1:], value)}) if keys else value


def _with_comments(document: Document, entry: SettingsEntry) -> str:
    """They go above the line of the value, which is the last item if it is in a list."""
    node = document.root
    assert node
    for key in entry.keys:
        node = node.merged()[key]
    start = document.text.rfind("\n", 0, (node.items[-1] if node.items else node).start) + 1
    above, rest = document.text[:start], document.text[start:]
    indent = rest[: len(rest) - len(rest.lstrip(" "))]
    newline = "\r\n" if "\r\n" in document.text else "\n"
    comments = "".join(f"{indent}{_MARK} {visible(comment)}{newline}" for comment in entry.comments)
    return document.bom + above + comments + rest
