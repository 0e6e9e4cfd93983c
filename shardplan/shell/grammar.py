"""Just enough shell grammar to see which programs a command runs and where its statements end.

shlex cannot do this: it does not tell a quoted `&&` from an operator, and it gives no offsets.
The text is as written in the pipeline, so `$$` and `\\$` both stand for the shell's `$`.
"""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

MAX_NESTING = 32

_BLANKS = re.compile(r"(?:[ \t\r]|\\\r?\n)+")
_REDIRECT = re.compile(r"&>>?|\d*(?:<<<|<<-?|>>|[<>]&|>\||[<>](?!\())")
_OPERATOR = re.compile(r"&&|\|\||;;|\|&|[|;&()\n]")
_ORDINARY = re.compile(r"[^\s|;&()<>\\'\"`$]+")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")
_CLOSER_OF = {"if": "fi", "while": "done", "until": "done", "for": "done", "case": "esac", "{": "}", "(": ")"}
_CONTINUERS = ("&&", "||", "|", "|&")


class ShellSyntaxError(ValueError):
    pass


class Token(NamedTuple):
    kind: Literal["word", "keyword", "pattern", "operator", "redirect", "comment"]
    text: str  # a word without its quotes
    start: int
    end: int
    inside: tuple[str, ...]  # the closers of the constructs around it


@dataclass(frozen=True)
class Call:
    """One simple command."""

    assignments: tuple[str, ...]
    words: tuple[str, ...]
    in_subshell: bool
    piped_into: bool


@lru_cache(maxsize=4096)
def tokens(text: str) -> tuple[Token, ...]:
    found: list[Token] = []
    inside: list[str] = []
    heredocs: list[str] = []
    expecting = "command"
    at = 0
    while at < len(text):
        if blanks := _BLANKS.match(text, at):
            at = blanks.end()
            continue
        if text[at] == "#":
            end = _line_end(text, at)
            found.append(Token("comment", text[at:end], at, end, tuple(inside)))
        elif redirect := _REDIRECT.match(text, at):
            gap = _BLANKS.match(text, redirect.end())
            target, end = _word(text, gap.end() if gap else redirect.end())
            if redirect[0].lstrip("0123456789") in ("<<", "<<-"):
                heredocs.append(target)
            found.append(Token("redirect", redirect[0] + target, at, end, tuple(inside)))
        elif operator := _OPERATOR.match(text, at):
            if operator[0] == "\n" and heredocs:
                end = _heredocs_end(text, at, heredocs)
                found.append(Token("redirect", text[at:end], at, end, tuple(inside)))
            else:
                end = operator.end()
                expecting = _add_operator(Token("operator", operator[0], at, end, ()), expecting, inside, found)
        else:
            word, end = _word(text, at)
            expecting = _add_word(Token("word", word, at, end, ()), text[at:end], expecting, inside, found)
        if len(inside) > MAX_NESTING:
            raise ShellSyntaxError(f"it nests deeper than {MAX_NESTING} levels")
        at = end
    if inside or heredocs:
        raise ShellSyntaxError(f"its {(inside or heredocs)[-1]!r} is missing")
    return tuple(found)


def calls(text: str) -> list[Call]:
    found: list[Call] = []
    words: list[Token] = []
    piped = False
    for token in (*tokens(text), Token("operator", ";", 0, 0, ())):
        if token.kind == "word":
            words.append(token)
        elif token.kind == "operator" and words:
            texts = tuple(word.text for word in words)
            first = next((i for i, word in enumerate(texts) if not _ASSIGNMENT.match(word)), len(texts))
            found.append(Call(texts[:first], texts[first:], ")" in words[0].inside, piped))
            words, piped = [], token.text in ("|", "|&")
    return found


def statements(text: str, separators: tuple[str, ...] = ("\n",)) -> list[tuple[int, int]]:
    """The spans of the top-level statements, without comments."""
    spans: list[tuple[int, int]] = []
    current: list[Token] = []
    for token in tokens(text):
        ends = token.kind == "operator" and token.text in separators and not token.inside
        if ends and current and not (current[-1].kind == "operator" and current[-1].text in _CONTINUERS):
            spans.append((current[0].start, current[-1].end))
            current = []
        elif not ends and token.kind != "comment":
            current.append(token)
    return [*spans, (current[0].start, current[-1].end)] if current else spans


def operators(text: str, *, top_level: bool = False) -> list[str]:
    return [t.text for t in tokens(text) if t.kind == "operator" and not (top_level and t.inside)]


def is_unfinished(text: str) -> bool:
    """Whether the shell would read on into the next line."""
    meant = [token for token in tokens(text) if token.kind != "comment" and token.text != "\n"]
    dangling = bool(meant) and meant[-1].kind == "operator" and meant[-1].text in _CONTINUERS
    return dangling or (len(text) - len(text.rstrip("\\"))) % 2 == 1


def ends_in_background(text: str) -> bool:
    meant = [token for token in tokens(text) if token.kind != "comment" and token.text != "\n"]
    return bool(meant) and (meant[-1].kind, meant[-1].text) == ("operator", "&")


def is_compound(text: str) -> bool:
    """Whether it is more than one pipeline."""
    return len(statements(text, ("\n", ";"))) > 1 or bool({"&&", "||"} & set(operators(text, top_level=True)))


def is_sequence(text: str) -> bool:
    """Whether it needs `-e` to stop at a failure: statements that follow one another, at any depth, or a loop."""
    meant = [token for token in tokens(text) if token.kind != "comment"]
    after_call = separated = False
    for token in meant:
        if token.kind == "keyword" and token.text in ("for", "while", "until"):
            return True
        if token.kind == "operator" and token.text in (";", "\n"):
            separated = after_call
        elif token.kind == "redirect":
            continue
        elif separated and (token.kind == "word" or token.text in _CLOSER_OF):
            return True
        else:
            after_call, separated = token.kind == "word" or token.text in _CLOSER_OF.values(), False
    return False


def unwrap(text: str, opener: str) -> str | None:
    """What is inside `( ... )` or `{ ...; }`, if that pair encloses the whole text."""
    found = tokens(text)
    if len(found) < 3 or found[0].kind == "word" or found[0].text != opener or found[-1].text != _CLOSER_OF[opener]:
        return None
    if not all(token.inside for token in found[1:-1]):
        return None
    body = text[found[0].end : found[-1].start].strip()
    return body.removesuffix(";").rstrip() if opener == "{" else body


def _add_operator(token: Token, expecting: str, inside: list[str], found: list[Token]) -> str:
    if expecting == "condition" or (expecting == "pattern" and token.text != ")"):
        found.append(token._replace(kind="word" if expecting == "condition" else "pattern", inside=tuple(inside)))
        return expecting
    if token.text == ")" and expecting != "pattern":
        _close(")", inside)
    found.append(token._replace(inside=tuple(inside)))
    if token.text == "(":
        inside.append(")")
    return "pattern" if token.text == ";;" else "command"


def _add_word(token: Token, written: str, expecting: str, inside: list[str], found: list[Token]) -> str:
    may_close = expecting == "command" or (expecting == "pattern" and written == "esac")
    if may_close and written in ("fi", "done", "esac", "}"):
        _close(written, inside)
        found.append(token._replace(kind="keyword", inside=tuple(inside)))
        return "command"
    token = token._replace(inside=tuple(inside))
    if expecting == "command" and written in (*_CLOSER_OF, "then", "else", "elif", "do", "!"):
        found.append(token._replace(kind="keyword"))
        inside.extend([_CLOSER_OF[written]] if written in _CLOSER_OF else [])
        return {"for": "loop header", "case": "subject"}.get(written, "command")
    if expecting in ("loop header", "subject", "pattern"):
        found.append(token._replace(kind="pattern"))
        return "pattern" if (expecting, written) == ("subject", "in") else expecting
    found.append(token)
    in_condition = (expecting, written) == ("command", "[[") or (expecting == "condition" and written != "]]")
    return "condition" if in_condition else "argument"


def _close(closer: str, inside: list[str]) -> None:
    if not inside or inside.pop() != closer:
        raise ShellSyntaxError(f"its {closer!r} closes nothing")


def _line_end(text: str, at: int) -> int:
    end = text.find("\n", at)
    return len(text) if end < 0 else end


def _heredocs_end(text: str, at: int, delimiters: list[str]) -> int:
    while delimiters and at < len(text):
        start, at = at + 1, _line_end(text, at + 1)
        if text[start:at].strip() == delimiters[0]:
            delimiters.pop(0)
    return at


def _word(text: str, at: int) -> tuple[str, int]:
    parts: list[str] = []
    while at < len(text):
        if ordinary := _ORDINARY.match(text, at):
            part, end = ordinary[0], ordinary.end()
        elif text.startswith(("$(", "${", "<(", ">(", "\\$(", "\\${"), at) or (
            text[at] == "(" and parts and parts[-1].endswith("=")
        ):
            opener = next(i for i in range(at, at + 3) if text[i] in "({")
            end = _past_closer(text, opener, 0)
            part = text[at:end].removeprefix("\\")
        elif text[at] in "'\"`":
            end = _past_closer(text, at, 0)
            part = text[at:end] if text[at] == "`" else text[at + 1 : end - 1]
        elif text[at] == "\\":
            part, end = text[at + 1 : at + 2].strip("\n"), min(at + 2, len(text))
        elif text[at] in " \t\r\n|;&()<>":
            break
        else:
            part, end = text[at], at + 1
        parts.append(part)
        at = end
    return "".join(parts), at


def _past_closer(text: str, at: int, depth: int) -> int:
    if depth > MAX_NESTING:
        raise ShellSyntaxError(f"it nests deeper than {MAX_NESTING} levels")
    opener = text[at]
    closer = {"(": ")", "{": "}"}.get(opener, opener)
    at += 1
    while at < len(text):
        if text[at] == closer:
            return at + 1
        if opener == "'":
            at += 1
        elif text[at] == "\\":
            at += 2
        elif text.startswith(("$(", "${"), at):
            at = _past_closer(text, at + 1, depth + 1)
        elif opener in "({" and text[at] in "'\"" + opener:
            at = _past_closer(text, at, depth + 1)
        else:
            at += 1
    raise ShellSyntaxError(f"its closing {closer} is missing")
