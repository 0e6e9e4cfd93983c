"""Reads guards back, ours and hand-written ones."""

import re
from itertools import pairwise
from typing import NamedTuple

from shardplan.commands import shell
from shardplan.model import INDEX, Guard, GuardForm
from shardplan.pipeline.forms.guards.syntax import (
    CASE_ON_THE_INDEX,
    INDEX_REFERENCE,
    NUMBER,
    case_arms,
    numbers_in,
    own_tokens,
    stops_the_job,
)

_COMPARISON = re.compile(
    rf"""(?:test|\[\[?)\s+"?{INDEX_REFERENCE}"?\s+(?P<operator>==?|!=|-eq|-ne)\s+{NUMBER}(?:\s+\]\]?)?\s*"""
)
_MARKER_COMMAND = rf"""(?:echo "\+\+\+ shardplan run|: shardplan repeat) (\w+)(?: shard {INDEX_REFERENCE}")?"""
_MARKER = re.compile(rf"{_MARKER_COMMAND}[;\n]\s*")
_ON_EVERY_SHARD = re.compile(
    rf"(?:{_MARKER_COMMAND} && )?(?P<subshell>\(\s)shardplan_split \w+ (?P<shards>\d{{1,6}}(,\d{{1,6}})*) "
)


class _Branch(NamedTuple):
    shards: set[int]
    body: str


def read_guards(text: str, count: int) -> list[Guard]:
    """The commands behind a guard. There are none if the text is no guard that we know."""
    if "shardplan_split " in text and (on_all := _ON_EVERY_SHARD.match(text)):
        body = shell.unwrap(text[on_all.start("subshell") :], "(")
        shards = tuple(map(int, on_all["shards"].split(",")))
        return [Guard(body, shards, "all", subshell=True, marker=on_all[1])] if body else []
    if INDEX not in text:
        return []
    if comparison := _COMPARISON.match(text):
        return _short_guard(comparison, text[comparison.end() :])
    if CASE_ON_THE_INDEX.match(text):
        return _guards_of(_case_branches(text, count), "case")
    return _guards_of(_if_branches(text, count), "if")


def _short_guard(comparison: re.Match[str], rest: str) -> list[Guard]:
    """`test INDEX != N || command`, or `test INDEX = N && command`."""
    form: GuardForm = "or" if _is_negated(comparison) else "and"
    if not rest.startswith("||" if form == "or" else "&&"):
        return []
    body = rest[2:].strip()
    shards = (int(comparison["number"]),)
    for opener in "({":
        if (inner := shell.unwrap(body, opener)) is not None:
            return [Guard(inner, shards, form, subshell=True)]
    return [Guard(body, shards, form)]


def _guards_of(branches: list[_Branch], form: GuardForm) -> list[Guard]:
    guards = []
    for branch in branches:
        shards = tuple(sorted(branch.shards))
        marker = _MARKER.match(branch.body)
        body = branch.body[marker.end() :] if marker else branch.body
        for command in _commands_in(body):
            inner = shell.unwrap(command, "(")
            guards.append(Guard(inner or command, shards, form, inner is not None, marker[1] if marker else None))
    return guards


def _commands_in(body: str) -> list[str]:
    """A lone command is kept to the letter, with its comment or `;`."""
    spans = shell.statements(body, ("\n", ";"))
    commands = [body] if len(spans) == 1 else [body[start:end] for start, end in spans]
    return [command for command in commands if command not in (":", "true")]


def _if_branches(text: str, count: int) -> list[_Branch]:
    tokens = own_tokens(text, "if", "fi")
    keywords = [token for token in tokens if token.kind == "keyword" and _belongs_to_the_if(token)]
    branches = []
    shards: set[int] = set()
    taken: set[int] = set()
    for keyword, following in pairwise(keywords):
        part = text[keyword.end : following.start].strip(" ").removesuffix(";").strip()
        if keyword.text in ("if", "elif"):
            named = _shards_of_condition(part, count)
            if named is None:
                return []
            shards = named - taken
            continue
        if keyword.text == "else":
            shards = set(range(count)) - taken
        taken |= shards
        if not stops_the_job(part):
            branches.append(_Branch(shards, part))
    return branches


def _belongs_to_the_if(keyword: shell.Token) -> bool:
    return not keyword.inside or keyword.text in ("then", "elif", "else")


def _shards_of_condition(condition: str, count: int) -> set[int] | None:
    """The shards for which comparisons that are joined by `||` hold, or None if it is anything else."""
    shards = set()
    for side in condition.split("||"):
        comparison = _COMPARISON.fullmatch(side.strip())
        if not comparison:
            return None
        named = {int(comparison["number"])}
        if _is_negated(comparison):
            shards |= set(range(count)) - named
        else:
            shards |= named
    return shards


def _is_negated(comparison: re.Match[str]) -> bool:
    return comparison["operator"] in ("!=", "-ne")


def _case_branches(text: str, count: int) -> list[_Branch]:
    branches = []
    taken: set[int] = set()
    for arm in case_arms(text):
        shards: set[int] = set()
        for pattern in arm.patterns:
            numbers = range(count) if pattern == "*" else numbers_in(pattern)
            if numbers is None and not stops_the_job(arm.body):
                return []
            shards.update(numbers or ())
        if not stops_the_job(arm.body):
            branches.append(_Branch(shards - taken, arm.body.removesuffix(";").rstrip()))
        taken |= shards
    return branches
