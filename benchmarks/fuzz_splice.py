"""Fuzzes the YAML splicer with atheris. An input that fails is saved in the working directory.

An input holds a choice of edits, and then a document of one of two kinds:
- Choices that build a document in the layouts that people write. After each edit, the text must parse, and PyYAML's
  own loader must find the intended data in it.
- Any text. An edit may then fail the check that is made before a file is written: the result is parsed, and its data
  is compared with the intended data. But nothing may crash or hang.
"""

import argparse
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import atheris
import yaml

with atheris.instrument_imports(
    include=["shardplan.pipeline.splice", "shardplan.pipeline.layout", "shardplan.pipeline.scalars"]
):
    from shardplan import yamltree as tree
    from shardplan.errors import InputError
    from shardplan.pipeline.draft import Draft, Edited
    from shardplan.pipeline.splice import AnchorsInUse, splice
    from shardplan.yamltree import Document, Node

# An input of this length takes milliseconds, so one that takes this long has hung.
MAX_INPUT_BYTES = 1024
HANG_S = 10
EDITS = 3
EDIT_BYTES = 32  # enough for the choices of that many edits
SEEDS = 200

TEXTS = ["a", "pytest b -v", "it's", '"q" \\', "a: b", "a #b", "é 🚀", "1", "no", "- [x], {y}", "a\nb", "a\u2028b"]
VALUES = [*TEXTS, "", 2, False, ["a", "b: c"], {"k": [1]}]
# Each newline is followed by the indentation of the place where it is used.
INLINE_SCALARS = ["a", "pytest a -v", "'it''s'", '"a\\nb"', "7", "é 🚀", '"a\n b"', "a\n b", "&anchor a", "*shared"]
BLOCK_SCALARS = ["|\n a\n\n  b", "|- # c\n a", ">\n a\n b\n\n c", ">-\n a", "|\n # a\n b\n", "|\n\n a"]
COMMENTS = ["", "", " # c"]
GAPS = ["", "", "\n", "\n# c"]
UNUSUAL_DOCUMENTS = ["? a\n: - - b\n    - !!str c\n", "a: [b: c, {d}, ]\na: |2+\n   e\n\n<<: {}\n<<: []\n...\n"]

Option = TypeVar("Option")
outcomes: Counter[str] = Counter()


class Choices:
    """Each choice takes one byte. When none is left, it is the first option."""

    def __init__(self, data: bytes) -> None:
        self._bytes = iter(data)

    def pick(self, options: Sequence[Option]) -> Option:
        return options[next(self._bytes, 0) % len(options)]


def build_document(choices: Choices) -> str:
    text = "shared: &shared a\nbase: &base {k: 1}\n" + block_mapping(choices, depth=0) + choices.pick(["\n", ""])
    # PyYAML's own loader takes each anchor's name only once.
    for number in range(text.count("&anchor")):
        text = text.replace("&anchor", f"&a{number}", 1)
    return choices.pick(["", "\ufeff"]) + text.replace("\n", choices.pick(["\n", "\r\n", "\r", "\x85"]))


def block_mapping(choices: Choices, depth: int) -> str:
    lines = [f"key{number}:{block_value(choices, depth)}" for number in range(choices.pick([1, 2, 3]))]
    for _ in range(choices.pick([0, 0, 1, 2])):
        lines.insert(choices.pick(range(len(lines) + 1)), "<<: *base")
    return (choices.pick(GAPS) + "\n").join(lines)


def block_list(choices: Choices, depth: int) -> str:
    lines = []
    for _ in range(choices.pick([1, 2, 3])):
        if choices.pick([False, False, True]):
            lines.append("- " + indented(block_mapping(choices, depth + 1)))
        else:
            lines.append("-" + block_value(choices, depth))
    return (choices.pick(GAPS) + "\n").join(lines)


def block_value(choices: Choices, depth: int) -> str:
    """What follows a key's colon or an item's dash."""
    kinds = ["inline", "block scalar", "empty", "flow list", "flow mapping"]
    if depth < 2:
        kinds += ["list", "mapping"]
    kind = choices.pick(kinds)
    comment = choices.pick(COMMENTS)
    if kind == "inline":
        return indented(f" {choices.pick(INLINE_SCALARS)}{comment}")
    if kind == "block scalar":
        return indented(f" {choices.pick(BLOCK_SCALARS)}")
    if kind == "empty":
        return comment
    if kind == "list":
        return indented(f"{comment}\n{block_list(choices, depth + 1)}")
    if kind == "mapping":
        return indented(f"{comment}\n{block_mapping(choices, depth + 1)}")
    items = [choices.pick(INLINE_SCALARS) for _ in range(choices.pick([0, 1, 2]))]
    separator = choices.pick([", ", ",\n", ", # c\n"])
    if kind == "flow list":
        return indented(f" [{separator.join(items)}]{comment}")
    pairs = [f"key{number}: {item}" for number, item in enumerate(items)]
    return indented(f" {{{separator.join(pairs)}}}{comment}")


def indented(text: str) -> str:
    return text.replace("\n", "\n  ")


def values_in(node: Node) -> Iterator[Node]:
    """The node and the values written in it, less those of `<<`."""
    yield node
    for child in [*node.items, *(pair.value for pair in node.entries.values() if not pair.is_merge)]:
        yield from values_in(child)


def edit_mapping(draft: Draft, node: Node, choices: Choices) -> Any:
    """Each `edit_` function returns the data that the node should hold afterwards."""
    data = node.data()
    own_keys = [key for key in node.entries if key != "<<"]
    inherited = {key for source in node.merge_sources() for key in source.merged()}
    key = choices.pick(["new", *own_keys])
    can_be_removed = key in own_keys and key not in inherited and len(node.entries) > 1
    if can_be_removed and choices.pick([False, True]):
        draft.remove(node, key)
        del data[key]
        return data
    value = choices.pick(VALUES)
    draft.set(node, key, value, before=choices.pick(["absent", *own_keys]))
    return data | {key: value}


def edit_list(draft: Draft, node: Node, choices: Choices) -> Any:
    items: list[Any] = list(node.items)
    if not items:
        return []
    index = choices.pick(range(len(items)))
    place = choices.pick(range(len(items) + 1))
    edit = choices.pick(["add", "remove", "move", "copy"])
    if edit == "add":
        items.insert(place, choices.pick(VALUES))
    elif edit == "remove":
        del items[index]
    elif edit == "move":
        items.insert(place, items.pop(index))
    else:
        items.insert(index + 1, items[index])
    draft.put(Edited(node, items))
    return [item.data() if isinstance(item, Node) else item for item in items]


def edit_text(draft: Draft, node: Node, choices: Choices) -> Any:
    old = node.real.text
    if not isinstance(node.data(), str):
        return node.data()
    if choices.pick([False, True]):
        text = choices.pick(TEXTS) + old + choices.pick(["", *TEXTS])
    else:
        start, end = sorted([choices.pick(range(len(old) + 1)), choices.pick(range(len(old) + 1))])
        text = old[:start] + choices.pick(TEXTS) + old[end:]
    draft.put(Edited(node, text))
    return text


def data_with(node: Node, edited: Node, data: Any) -> Any:
    if node is edited:
        return data
    if node.kind == "list":
        return [data_with(item, edited, data) for item in node.items]
    if node.kind == "map":
        return {key: data_with(value, edited, data) for key, value in node.merged().items()}
    return node.data()


def edit_once(document: Document, choices: Choices) -> tuple[Any, Any]:
    """The wanted root, and the data that it should hold."""
    node = choices.pick(list(values_in(document.root)))
    draft = Draft(document.root)
    edit = {"map": edit_mapping, "list": edit_list}.get(node.kind, edit_text)
    data = edit(draft, node, choices)
    return draft.wanted(document.root), data_with(document.root, node, data)


def parsed(text: str) -> Document | None:
    try:
        document = tree.parse(text, Path("fuzzed.yml"), allow_repeats=True)
    except InputError:
        return None
    return document if document.root else None


def check(data: bytes) -> None:
    choices = Choices(data[:EDIT_BYTES])
    is_built = choices.pick([True, False])
    rest = data[EDIT_BYTES:]
    document = parsed(build_document(Choices(rest)) if is_built else rest.decode(errors="replace"))
    assert document or not is_built
    for _ in range(EDITS):
        if document is None:
            return
        wanted, intended = edit_once(document, choices)
        try:
            edited = splice(document, wanted)
        except AnchorsInUse:
            return
        except InputError:
            edited = None
        is_right = edited is not None and edited.root.data() == intended
        if is_built:
            assert is_right and yaml.load(edited.text, yaml.CSafeLoader) == intended, (document.text, intended)
            outcomes["built documents: right"] += 1
        else:
            outcomes["any text: right" if is_right else "any text: refused"] += 1
        if outcomes.total() % 10_000 == 0:
            print(f"edits so far: {dict(outcomes)}", file=sys.stderr)
        document = edited


def seed_inputs(chance: random.Random) -> Iterator[bytes]:
    for _ in range(SEEDS):
        edits = chance.randbytes(EDIT_BYTES - 1)
        layout = chance.randbytes(100)
        yield b"\0" + edits + layout
        text = chance.choice([build_document(Choices(layout)), *UNUSUAL_DOCUMENTS])
        yield b"\1" + edits + text.encode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60, help="how long to fuzz")
    parser.add_argument("--seed", type=int, default=1, help="for the fuzzer's random choices")
    parser.add_argument("inputs", nargs="*", help="saved inputs to run, in place of fuzzing")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="fuzz-splice-") as corpus:
        for number, data in enumerate(seed_inputs(random.Random(options.seed))):
            Path(corpus, str(number)).write_bytes(data)
        limits = [f"-max_total_time={options.seconds}", f"-max_len={MAX_INPUT_BYTES}", f"-timeout={HANG_S}"]
        atheris.Setup([sys.argv[0], f"-seed={options.seed}", *limits, *(options.inputs or [corpus])], check)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
