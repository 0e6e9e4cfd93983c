"""Finds the branches of a script that its arguments rule out, as `lint` does the others in `case $1 in`.

Only a plain comparison at the script's top level is decided, of a value that nothing in the script changes.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from shardplan.commands import shell
from shardplan.commands.shell import Token

_NOT_LITERAL = re.compile(r"[$`]|\{\{")  # A matrix fills in `{{`.
_VARIABLE = re.compile(r"\$(?P<bare>\w+)|\$\{(?P<name>\w+)(?::(?:\?.*|-(?P<default>.*)))?\}")
_ASSIGNMENT = re.compile(r"(?:export +|readonly +)?(\w+)=")
_MOVES_THE_ARGUMENTS = re.compile(r"\bshift\b|\bset\s+(--|[^-+\s])")
_MOST_ARGUMENTS = 9


class _Branch(NamedTuple):
    holds: bool | None  # None where only the job can tell.
    body: list[Token]


def skipped_spans(script: str, arguments: Sequence[str], variables: Mapping[str, str]) -> list[range]:
    """The offsets that never run. `variables` are sure to have those values as the script starts."""
    if "case" not in script and "if" not in script:
        return []
    known = {name: value for name, value in variables.items() if not _NOT_LITERAL.search(value)}
    known = {name: value for name, value in known.items() if name in script and not _times_set(script)[name]}
    if not any(map(_NOT_LITERAL.search, arguments)):
        padded = [*arguments, *[""] * _MOST_ARGUMENTS]
        known |= {str(number): value for number, value in enumerate(padded[:_MOST_ARGUMENTS], start=1)}

    spans = []
    for start, end in shell.statements(script, ("\n", ";")):
        statement = script[start:end]
        if shell.function_names(statement):
            continue
        if _MOVES_THE_ARGUMENTS.search(statement):
            known = {name: value for name, value in known.items() if not name.isdecimal()}
        known |= _assigned_for_good(statement, script, known)

        is_settled = False  # An earlier branch is sure to hold.
        may_be_the_first = True
        for holds, body in _branches_of(shell.tokens(statement), known):
            if body and (is_settled or holds is False):
                spans.append(range(start + body[0].start, start + body[-1].end))
            elif holds and may_be_the_first and _exits(body):
                spans.append(range(end, len(script)))
            is_settled |= bool(holds)
            may_be_the_first &= holds is False
    return spans


@lru_cache(maxsize=64)
def _times_set(script: str) -> Counter[str]:
    """How often each name may be set: by an assignment, or as a word of a command that sets variables."""
    names = re.findall(r"\b(\w+):?\+?=", script)
    for words in re.findall(r"\b(?:for|read|unset|getopts|printf -v)\b([^\n;]*)", script):
        names += set(re.findall(r"\s(\w+)", words))
    return Counter(names)


def _assigned_for_good(statement: str, script: str, known: Mapping[str, str]) -> dict[str, str]:
    assignment = _ASSIGNMENT.match(statement)
    if not assignment or _times_set(script)[assignment[1]] != 1:
        return {}
    *_, last = shell.tokens(statement)
    name, _, word = last.text.partition("=")
    value = _value_of(word, known)
    return {name: value} if name == assignment[1] and value is not None else {}


def _value_of(word: str, known: Mapping[str, str]) -> str | None:
    if not _NOT_LITERAL.search(word):
        return word
    variable = _VARIABLE.fullmatch(word)
    value = known.get(variable["bare"] or variable["name"]) if variable else None
    if variable and value == "" and variable["default"]:
        return _value_of(variable["default"].strip("\"'"), known)
    return value


def _branches_of(tokens: Sequence[Token], known: Mapping[str, str]) -> Iterator[_Branch]:
    # With anything after its end, the statement is more than the one construct.
    is_one_construct = all(token.inside for token in tokens[1:-1])
    if tokens[0].kind == "keyword" and is_one_construct:
        if tokens[0].text == "if":
            yield from _branches_of_if(tokens[1:], known)
        elif tokens[0].text == "case":
            yield from _branches_of_case(tokens[1:], known)


def _branches_of_if(tokens: Sequence[Token], known: Mapping[str, str]) -> Iterator[_Branch]:
    holds: bool | None = None
    part: list[Token] = []
    for token in tokens:
        is_own_keyword = token.kind == "keyword" and len(token.inside) == 1
        if is_own_keyword and token.text == "then":
            holds = _holds([word.text for word in part if word.text not in (";", "\n")], known)
            part = []
        elif (is_own_keyword and token.text in ("elif", "else")) or not token.inside:
            yield _Branch(holds, part)
            holds = True
            part = []
        else:
            part.append(token)


def _holds(condition: list[str], known: Mapping[str, str]) -> bool | None:
    match condition:
        case ["[" | "[[", left, operator, right, "]" | "]]"] | ["test", left, operator, right]:
            values = _value_of(left, known), _value_of(right, known)
            if operator in ("=", "==", "!=") and None not in values and not re.search(r"[*?\[(]", str(values[1])):
                return (values[0] == values[1]) == (operator != "!=")
    return None


def _branches_of_case(tokens: Sequence[Token], known: Mapping[str, str]) -> Iterator[_Branch]:
    subject = _value_of(tokens[0].text, known)
    if subject is None or any(token.text in (";&", ";;&") for token in tokens):
        return
    patterns: list[str] = []
    body: list[Token] | None = None
    for token in tokens[2:]:
        if body is None and token.kind == "operator" and token.text == ")":
            body = []
        elif body is None:
            patterns += [token.text] if token.kind == "pattern" and token.text not in ("\n", "|", "(") else []
        elif not token.inside or (token.text == ";;" and len(token.inside) == 1):
            is_plain = not re.search(r"[$`\[(\\@+!]", "".join(patterns))
            yield _Branch(any(fnmatchcase(subject, pattern) for pattern in patterns) if is_plain else None, body)
            patterns = []
            body = None
        else:
            body.append(token)


def _exits(body: Sequence[Token]) -> bool:
    """Whether `exit` is one of its own statements."""
    starts_a_statement = True
    for token in body:
        if starts_a_statement and token.kind == "word" and token.text == "exit" and len(token.inside) == 1:
            return True
        starts_a_statement = token.kind == "operator" and token.text in (";", "\n")
    return False
