"""Reads guards and validators back, ours and hand-written ones."""

import re
from typing import Literal

from shardplan import shell
from shardplan.model.command import Guard, Validator
from shardplan.model.variables import COUNT, INDEX


def _variable(name: str) -> str:
    return rf"(?:\$\$|\\\$|\$)(?:{name}\b|\{{{name}(?::?[-?][^}}]*)?\}})"


_INDEX, _COUNT = _variable(INDEX), _variable(COUNT)
_NUMBER = r"""["']?(0|[1-9]\d{0,5})(?!\d)["']?"""
_COMPARISON = re.compile(rf"""(?:test|\[\[?)\s+"?{_INDEX}"?\s+(==?|!=|-eq|-ne)\s+{_NUMBER}(?:\s+\]\]?)?\s*""")
_CASE = re.compile(rf"""case\s+"?{_INDEX}"?\s+in\s""")
_PAIR_CASE = re.compile(rf"""case\s+"?{_INDEX}"?[/:]"?{_COUNT}"?\s+in\s""")
_MARKER = re.compile(rf"""echo "\+\+\+ shardplan run \w+ shard {_INDEX}"[;\n]\s*""")
_SINGLE_DOLLAR = re.compile(rf"(?<![$\\])(?:\$\$)*\$\{{?{INDEX}")
_ONLY_DECIDES = {"test", "[", "[[", "echo", "printf", "exit", ":", "true", "false"}


def mentions_shard(text: str) -> bool:
    return INDEX in text


def has_single_dollar(text: str) -> bool:
    return bool(_SINGLE_DOLLAR.search(text))


def read_validator(text: str) -> Validator | None:
    if not mentions_shard(text):
        return None
    programs = [call.words[0] if call.words else "" for call in shell.calls(text)]
    bare_test = programs[:1] in (["test"], ["["], ["[["]) and not {"echo", "true", "printf"} & set(programs)
    stops = _stops_the_job(text) or ":?" in text or (bare_test and "exit" not in programs and not text.startswith("if"))
    if not set(programs) <= _ONLY_DECIDES or not stops:
        return None
    if _PAIR_CASE.match(text) or _CASE.match(text):
        arms = _case_arms(text) or []
        if not any(patterns == ["*"] and _stops_the_job(body) for patterns, body in arms):
            return Validator(None, None)
        accepted = [pattern for patterns, body in arms if not _stops_the_job(body) for pattern in patterns]
        pairs = [re.fullmatch(r"(\d{1,6}|\[\d-\d\])(?:[/:](\d{1,6}))?", pattern) for pattern in accepted]
        if not all(pairs):
            return Validator(None, None)
        indexes = frozenset(index for pair in pairs if pair for index in _numbers(pair[1]) or ())
        return Validator(indexes, frozenset(int(pair[2]) for pair in pairs if pair and pair[2]) or None)
    below = re.search(rf"""{_INDEX}"?\s+-(lt|le)\s+{_NUMBER}""", text)
    count = re.search(rf"""{_COUNT}"?\s+(?:==?|!=|-eq|-ne)\s+{_NUMBER}""", text)
    return Validator(
        frozenset(range(int(below[2]) + (below[1] == "le"))) if below else None,
        frozenset([int(count[1])]) if count else None,
    )


def read_guards(text: str, count: int) -> list[Guard] | None:
    """The commands behind a guard, or None if the text is no guard that we know."""
    if not mentions_shard(text):
        return None
    if comparison := _COMPARISON.match(text):
        skips = comparison[1] in ("!=", "-ne")
        rest = text[comparison.end() :]
        if not rest.startswith("||" if skips else "&&"):
            return None
        return [_guarded(rest[2:].strip(), (int(comparison[2]),), "or" if skips else "and")]
    form: Literal["if", "case"] = "case" if _CASE.match(text) else "if"
    branches = _case_branches(text, count) if form == "case" else _if_branches(text, count)
    if branches is None:
        return None
    return [_guarded(part, shards, form) for shards, body in branches for part in _parts(body)]


def _guarded(body: str, shards: tuple[int, ...], form: Literal["if", "case", "or", "and"]) -> Guard:
    if (inner := shell.unwrap(body, "(")) is not None:
        return Guard(inner, shards, form, subshell=True)
    if form in ("or", "and") and (inner := shell.unwrap(body, "{")) is not None:
        return Guard(inner, shards, form, subshell=True)
    return Guard(body, shards, form)


def _parts(body: str) -> list[str]:
    """A branch's commands. A lone one is kept to the letter, with its comment or `;`."""
    if marker := _MARKER.match(body):
        body = body[marker.end() :]
    spans = shell.statements(body, ("\n", ";"))
    parts = [body] if len(spans) == 1 else [body[start:end] for start, end in spans]
    return [part for part in parts if part not in (":", "true")]


def _own_tokens(text: str, opener: str, closer: str) -> list[shell.Token] | None:
    """The tokens of a construct that spans the whole text, less those of constructs within it."""
    found = [token for token in shell.tokens(text.rstrip("; ")) if token.kind != "comment"]
    if found[0].kind != "keyword" or (found[0].text, found[-1].text) != (opener, closer):
        return None
    return [token for token in found if len(token.inside) <= 1] if all(t.inside for t in found[1:-1]) else None


def _if_branches(text: str, count: int) -> list[tuple[tuple[int, ...], str]] | None:
    own = _own_tokens(text, "if", "fi") or []
    marks = [t for t in own[:-1] if t.kind == "keyword" and (t.text in ("then", "elif", "else") or not t.inside)]
    branches: list[tuple[tuple[int, ...], str]] = []
    shards: set[int] = set()
    taken: set[int] = set()
    for mark, following in zip(marks, [*marks[1:], *own[-1:]], strict=True):
        part = text[mark.end : following.start].strip(" ")
        part = (part.removesuffix(";") if not part.endswith("\n") else part).strip()
        if mark.text in ("if", "elif"):
            comparisons = [_COMPARISON.fullmatch(side.strip()) for side in part.split("||")]
            if not all(comparisons):
                return None
            shards = {index for c in comparisons if c for index in _compared(c, count)} - taken
            continue
        shards = set(range(count)) - taken if mark.text == "else" else shards
        taken |= shards
        if not _stops_the_job(part):
            branches.append((tuple(sorted(shards)), part))
    return branches or None


def _compared(comparison: re.Match[str], count: int) -> set[int]:
    named = {int(comparison[2])}
    return set(range(count)) - named if comparison[1] in ("!=", "-ne") else named


def _case_arms(text: str) -> list[tuple[list[str], str]] | None:
    own = _own_tokens(text, "case", "esac")
    if own is None:
        return None
    arms: list[tuple[list[str], str]] = []
    patterns: list[str] = []
    body_start = None
    for token in own[3:]:
        if token.kind == "pattern" and body_start is None:
            patterns += [token.text] if token.text not in ("|", "(", "\n") else []
        elif body_start is None:
            body_start = token.end
        elif (token.kind, token.text) == ("operator", ";;") or token is own[-1]:
            arms.append((patterns, text[body_start : token.start].strip()))
            patterns, body_start = [], None
    return arms


def _case_branches(text: str, count: int) -> list[tuple[tuple[int, ...], str]] | None:
    branches: list[tuple[tuple[int, ...], str]] = []
    taken: set[int] = set()
    for patterns, body in _case_arms(text) or []:
        listed = [range(count) if pattern == "*" else _numbers(pattern) for pattern in patterns]
        if _stops_the_job(body):
            continue
        if any(numbers is None for numbers in listed):
            return None
        shards = {index for numbers in listed for index in numbers or ()} - taken
        taken |= shards
        branches.append((tuple(sorted(shards)), body.removesuffix(";").rstrip()))
    return branches or None


def _numbers(pattern: str) -> range | None:
    if span := re.fullmatch(r"\[(\d)-(\d)\]", pattern):
        return range(int(span[1]), int(span[2]) + 1)
    return range(int(pattern), int(pattern) + 1) if re.fullmatch(r"0|[1-9]\d{0,5}", pattern) else None


def _stops_the_job(body: str) -> bool:
    """Whether it only reports and then fails."""
    calls = [call.words for call in shell.calls(body)]
    fails = any(
        words[:1] == ("false",) or (words[:1] == ("exit",) and words[1:] not in ((), ("0",))) for words in calls
    )
    return fails and all(words and words[0] in _ONLY_DECIDES for words in calls)
