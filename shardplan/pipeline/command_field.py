"""Puts a step's new lines into the field that has its commands: a list, a script, or a container's words."""

import re
import shlex
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from shardplan.commands import shell
from shardplan.model import Step, Target
from shardplan.pipeline.command_lines import Line
from shardplan.pipeline.containers import WRAPPED_MARK, WRAPPING_SHELL
from shardplan.pipeline.draft import Draft, Edited, Placed, Wanted, data_of, items_of, own_value
from shardplan.pipeline.entries import CommandField, Span
from shardplan.pipeline.spelling import Block, Dumped
from shardplan.pipeline.splice import with_leftovers
from shardplan.yamltree import Node

_LAST_COMMENTS = re.compile(r"(\n[ \t]*#.*)*\Z")
_LAST_BLANK_LINES = re.compile(r"(\n[ \t]*)*\Z")


def set_commands(
    draft: Draft,
    step: Step,
    field: CommandField,
    target: Target,
    lines: list[Line],
    all_lines: list[Line],
    *,
    may_unfold: bool,
) -> None:
    """Gives the field these lines. The rest of `all_lines` go to other jobs, and take their comments along.

    With `may_unfold`, the field is one text or a list on one line, and each item can get a line of its own.
    """
    leaving = {line.place for line in all_lines if line.place} - {line.place for line in lines}
    must_be_joined = step.joined and target.is_sharded
    is_unchanged = [line.text for line in lines] == [entry.text for entry in step.entries]
    if is_unchanged and not step.jobs and not (must_be_joined and step.breaks_joining):
        return
    if field.words:
        # Guards need a shell, so a plain list of words becomes that shell's script.
        script: str = Block("\n".join(line.text for line in lines))
        _set_words(draft, field.holder, [*WRAPPING_SHELL, script, WRAPPED_MARK])
        return
    is_one_plain_command = field.script is field.node and field.node.real.style != "|" and len(step.entries) == 1
    if field.script and not is_one_plain_command:
        script = _script_of(field.script, lines, leaving)
        _set_script(draft, field, Block(script) if target.is_sharded else script, may_unfold=may_unfold)
        return

    items = []
    for line in lines:
        is_changed = not line.span or line.span.text != line.text
        may_be_joined = is_changed and (step.joined or step.prints_headers)
        is_followed = must_be_joined and line is not lines[-1]
        place = line.place.node if line.place else None
        items.append(Placed(_item(line, strip=may_be_joined or is_followed), place))
    listed = Edited(field.node, items, {place.node for place in leaving})
    if may_unfold and target.is_sharded and not step.jobs:
        draft.set(field.holder, field.key, replace(listed, as_block_list=True))
    elif field.node.style == "flow" and (step.jobs or target.is_named_jobs):
        draft.set(field.holder, field.key, data_of(listed))
    else:
        draft.set(field.holder, field.key, listed)


def _item(line: Line, *, strip: bool) -> Wanted:
    """With `strip` it does not end in a newline, after which a generator could put no ` && `."""
    if not line.span or line.span.text != line.span.node.real.text.strip():
        return line.text
    node = line.span.node
    text = node.real.text[: line.span.start] + line.text
    if not strip:
        text += node.real.text[line.span.end :]
    if text == node.real.text:
        return node
    return Edited(node, Block(text) if isinstance(line.text, Block) else text)


def _set_script(draft: Draft, field: CommandField, text: str, *, may_unfold: bool) -> None:
    assert field.script
    words = _plain_words(text.strip()) if field.is_wrapped else []
    if len(words) > 1 or (words and not items_of(field.holder, "args")):
        _set_words(draft, field.holder, words)
    elif field.script is field.node:
        draft.set(field.holder, field.key, text)
    elif may_unfold and isinstance(text, Block):
        words = [text if item is field.script else item.real.text for item in field.node.items]
        draft.set(field.holder, field.key, words)
    else:
        items = [Edited(item, text) if item is field.script else item for item in field.node.real.items]
        draft.set(field.holder, field.key, Edited(field.node, items))


def _plain_words(script: str) -> list[str]:
    """The words that the script was made from. There are none while it has guards, or once someone has edited it."""
    try:
        words = shlex.split(script)
    except ValueError:
        return []
    is_a_program = bool(words) and "=" not in words[0]
    return words if is_a_program and shlex.join(words) == script else []


def _set_words(draft: Draft, container: Node, words: list[str]) -> None:
    lists = {"command": words}
    if items_of(container, "args"):
        # Kubernetes agents join a `command` of several items in different ways, but all agree on one with `args`.
        lists = {"command": words[:1], "args": words[1:]}
    for key, texts in lists.items():
        listed = own_value(container, key)
        if listed and not listed.style:
            draft.set(container, key, Edited(listed, list(texts)))  # A block list keeps its indentation.
            continue
        is_on_one_line = container.merged()[key].real.style == "flow"
        has_a_script = any(isinstance(text, Block) for text in texts)
        draft.set(container, key, Dumped(texts) if is_on_one_line and not has_a_script else texts)


class _Around(NamedTuple):
    """What stands round a statement of a script. Each line above it begins with its line break."""

    gap: str = ""  # The blank lines and loose comments since the one before.
    comments: str = ""  # Those right above it. Those above a script's first line are about all of it.
    indent: str = ""
    rest: str = ""  # Of its last line.


def _script_of(script: Node, lines: list[Line], leaving: set[Span]) -> str:
    """The script's text with these lines in place of its statements."""
    entries = []
    for line in lines:
        own = _around(line.span)
        entries.append((line.place, f"{_around(line.place).gap}{own.comments}\n{own.indent}{line.text}{own.rest}"))
    leftovers = {}
    ending = ""
    for (start, end), around in _statements_in(script.real.text).items():
        beside = f"\n{around.indent}{around.rest.strip()}" if around.rest.strip() else ""
        leftovers[Span(script, start, end)] = around.gap + around.comments + beside
        ending = script.real.text[end + len(around.rest) :]
    text = "".join(with_leftovers(entries, leftovers, leaving))
    return _LAST_BLANK_LINES.sub("", text).removeprefix("\n") + ending


def _around(span: Span | None) -> _Around:
    if span is None:
        return _Around()
    return _statements_in(span.node.real.text).get((span.start, span.end), _Around())


@lru_cache(maxsize=8)
def _statements_in(script: str) -> dict[tuple[int, int], _Around]:
    found: dict[tuple[int, int], _Around] = {}
    line_end = 0
    for start, end in shell.statements(script):
        between = script[line_end:start] if found else "\n" + script[:start]
        above, _, indent = between.rpartition("\n")
        gap = _LAST_COMMENTS.sub("", above) if found else above
        rest = script[end:].partition("\n")[0]
        found[start, end] = _Around(gap, above[len(gap) :], indent, rest)
        line_end = end + len(rest)
    return found
