"""The pieces of shell that guards and validators are made of, ours and hand-written ones."""

import re
from typing import NamedTuple

from shardplan.commands import shell
from shardplan.model import COUNT, INDEX


def _reference_to(name: str) -> str:
    """A pattern for the variable as pipeline text spells it, with or without braces and a default."""
    return rf"(?:\$\$|\\\$|\$)(?:{name}\b|\{{{name}(?:[:]?[-?][^}}]*)?\}})"


INDEX_REFERENCE = _reference_to(INDEX)
COUNT_REFERENCE = _reference_to(COUNT)
NUMBER = r"""["']?(?P<number>0|[1-9]\d{0,5})(?!\d)["']?"""
CASE_ON_THE_INDEX = re.compile(rf"""case\s+"?{INDEX_REFERENCE}"?\s+in\s""")
ONLY_DECIDE = {"test", "[", "[[", "echo", "printf", "exit", ":", "true", "false"}


class CaseArm(NamedTuple):
    patterns: list[str]
    body: str


def own_tokens(text: str, opener: str, closer: str) -> list[shell.Token]:
    """The tokens of a construct that spans the whole text, less those of the constructs within it."""
    tokens = [token for token in shell.tokens(text.rstrip("; ")) if token.kind != "comment"]
    if not tokens or tokens[0].kind != "keyword" or (tokens[0].text, tokens[-1].text) != (opener, closer):
        return []
    if not all(token.inside for token in tokens[1:-1]):
        return []
    return [token for token in tokens if len(token.inside) <= 1]


def case_arms(text: str) -> list[CaseArm]:
    """There are none where the text is not one `case`, or where one arm falls through to the next."""
    tokens = own_tokens(text, "case", "esac")
    arms = []
    patterns: list[str] = []
    body_start = None
    for token in tokens[3:]:  # The first three are `case SUBJECT in`.
        if body_start is None:
            if token.kind != "pattern":
                body_start = token.end
            elif token.text not in ("|", "(", "\n"):
                patterns.append(token.text)
        elif token.kind == "operator" and token.text in (";&", ";;&"):
            return []
        elif (token.kind, token.text) == ("operator", ";;") or token is tokens[-1]:
            arms.append(CaseArm(patterns, text[body_start : token.start].strip()))
            patterns = []
            body_start = None
    return arms


def numbers_in(pattern: str) -> range | None:
    """The indexes that a `case` pattern such as `2` or `[0-3]` stands for."""
    if span := re.fullmatch(r"\[(\d)-(\d)\]", pattern):
        return range(int(span[1]), int(span[2]) + 1)
    if re.fullmatch(r"0|[1-9]\d{0,5}", pattern):
        return range(int(pattern), int(pattern) + 1)
    return None


def stops_the_job(text: str) -> bool:
    """Whether it only reports and then fails."""
    calls = [call.words for call in shell.calls(text)]
    if not all(words and words[0] in ONLY_DECIDE for words in calls):
        return False
    return any(words[0] == "false" or (words[0] == "exit" and words[1:] not in ((), ("0",))) for words in calls)
