"""Finds the variables that running a text may set. A name that is only known at run time is not found."""

import re
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from shardplan.commands.shell.commands import calls
from shardplan.commands.shell.expansions import expansions, substitutions, with_shell_dollars
from shardplan.commands.shell.syntax import NAME, Call, ShellSyntaxError, check_nesting
from shardplan.commands.shell.tokenizer import tokens

_TARGET = re.compile(rf"({NAME})(?:$|\[|\+?=)")
_SUBSCRIPT = re.compile(rf"[#!]?{NAME}\[([^\[\]]*)\]")
_ASSIGNS_A_DEFAULT = re.compile(rf"({NAME})(?:\[[^\[\]]*\])?:?=")
_ARITHMETIC_WRITE = re.compile(
    rf"(?<![\w$])({NAME})(?=(?:\[[^\[\]]*\])?\s*(?:\+\+|--|(?:[-+*/%&|^]|<<|>>)?=(?!=)))|(?:\+\+|--)\s*({NAME})"
)
_NAMED_DESCRIPTOR = re.compile(rf"\{{({NAME})\}}")
_DECLARERS = ("export", "declare", "typeset", "local", "readonly", "unset")


class _Arguments(NamedTuple):
    options: dict[str, str]  # by letter, with the value if it takes one
    operands: list[str]


def variables_written(text: str, *, interpolated: bool = True) -> set[str]:
    """In the calling shell or in a subshell. An assignment in front of a command is that command's alone."""
    return _written(with_shell_dollars(text, interpolated=interpolated), depth=0, seen=set())


def _written(text: str, depth: int, seen: set[str]) -> set[str]:
    # `eval "$(a)"` leads to `a` by two paths, so nested ones would double the work at each level.
    if text in seen:
        return set()
    seen.add(text)
    check_nesting(depth)

    names = _written_by_loops(text) | _written_by_expansions(text)
    for commands in substitutions(text, interpolated=False):
        names |= _written(commands, depth + 1, seen)
    for call in calls(text):
        names |= _written_by_call(call)
        if code := _code_run_later(call):
            # Until its variables are expanded, such code need not be valid shell.
            with suppress(ShellSyntaxError):
                names |= _written(code, depth + 1, seen)
    return names


def _written_by_loops(text: str) -> set[str]:
    names = set()
    for keyword, variable in pairwise(tokens(text)):
        if keyword.kind == "keyword" and keyword.text in ("for", "select"):
            names |= _targets([variable.text])
    return names


def _written_by_expansions(text: str) -> set[str]:
    """The `(( ))` command and loop header are noted as arithmetic expansions too."""
    names = set()
    for expansion in expansions(text):
        body = text[expansion.start : expansion.end]
        if expansion.kind == "arithmetic":
            names |= _written_by_arithmetic(body)
        elif expansion.kind == "parameter":
            names |= _written_by_subscript(body)
            if default := _ASSIGNS_A_DEFAULT.match(body):
                names.add(default[1])
    return names


def _written_by_arithmetic(expression: str) -> set[str]:
    return {assigned or stepped for assigned, stepped in _ARITHMETIC_WRITE.findall(expression)}


def _written_by_subscript(element: str) -> set[str]:
    subscript = _SUBSCRIPT.match(element)
    return _written_by_arithmetic(subscript[1]) if subscript else set()


def _written_by_call(call: Call) -> set[str]:
    names = set()
    for redirection in call.redirections:
        if descriptor := _NAMED_DESCRIPTOR.match(redirection.operator):
            names.add(descriptor[1])
    if words := _past_builtin_prefix(call.words):
        return names | _written_by_builtin(words[0], words[1:])
    if not call.words:
        names |= _targets(list(call.assignments))
        for assignment in call.assignments:
            names |= _written_by_subscript(assignment)
    return names


def _written_by_builtin(name: str, words: tuple[str, ...]) -> set[str]:
    if name in _DECLARERS:
        return _declared(name, words)
    if name == "let":
        return _written_by_arithmetic(" , ".join(words))
    if name == "read":
        options, operands = _parse(words, with_value="adinNptu")
        if "a" in options:
            return _targets([options["a"]])
        return _targets(operands or ["REPLY"])
    if name in ("mapfile", "readarray"):
        return _targets(_parse(words, with_value="dnOsuCc").operands[:1] or ["MAPFILE"])
    if name == "printf":
        return _targets([_parse(words, with_value="v").options.get("v", "")])
    if name == "wait":
        return _targets([_parse(words, with_value="p").options.get("p", "")])
    if name == "getopts":
        return _targets([*words[1:2], "OPTARG", "OPTIND"])
    if name == "[[" and "=~" in words:
        return {"BASH_REMATCH"}
    return set()


def _declared(builtin: str, words: tuple[str, ...]) -> set[str]:
    options, operands = _parse(words, with_value="")
    if "f" in options or "F" in options:
        return set()  # The names are those of functions.
    if "p" in options and builtin in ("declare", "typeset"):
        return set()  # It only prints.
    names = _targets(operands)
    if "n" in options and builtin in ("declare", "typeset", "local"):
        # A write to a name reference sets the variable that it names.
        names |= _targets([operand.partition("=")[2] for operand in operands])
    return names


def _code_run_later(call: Call) -> str:
    """The text that `eval` or `trap` runs in this same shell."""
    words = _past_builtin_prefix(call.words)
    if words[:1] == ("eval",):
        return " ".join(words[1:])
    if words[:1] == ("trap",):
        return "".join(_parse(words[1:], with_value="").operands[:1])
    return ""


def _past_builtin_prefix(words: tuple[str, ...]) -> tuple[str, ...]:
    for index, word in enumerate(words):
        if word not in ("command", "builtin"):
            return words[index:]
    return ()


def _targets(words: list[str]) -> set[str]:
    """The names in words such as `A`, `A=1` and `A[0]+=1`."""
    matches = [_TARGET.match(word) for word in words]
    return {match[1] for match in matches if match}


def _parse(words: tuple[str, ...], with_value: str) -> _Arguments:
    """Splits a builtin's arguments. `with_value` holds the letters of the options that take a value."""
    options: dict[str, str] = {}
    remaining = iter(words)
    for word in remaining:
        if word == "--":
            break
        if not word.startswith(("-", "+")):
            return _Arguments(options, [word, *remaining])
        for index, letter in enumerate(word[1:], start=1):
            if letter in with_value:
                options[letter] = word[index + 1 :] or next(remaining, "")
                break
            options[letter] = ""
    return _Arguments(options, list(remaining))
