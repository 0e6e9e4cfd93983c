"""The line that claims a test, runs it and records its status. docs/internals/generated-steps.md gives the reasons."""

import re
from collections.abc import Sequence
from decimal import Decimal

from shardplan.commands import shell
from shardplan.model import Guard
from shardplan.pipeline.forms.guards.syntax import own_tokens
from shardplan.pipeline.forms.guards.writing import in_subshell, needs_a_line_of_its_own, needs_a_subshell

_SKIPS = "shardplan_skips"
_RAN = "shardplan_ran"

_OPENING = re.compile(
    rf"if\s+(?P<negation>!\s+)?{_SKIPS} +(?P<id>\w+) +(?P<owners>\d{{1,6}}(?:,\d{{1,6}})*)"
    r"(?: +(?P<rank>\d{1,9}(?:\.\d{1,18})?))? *[;\n]\s*then\s"
)
_RECORDING = re.compile(rf"(?<=[;&\s]){_RAN}\b(?P<argument>[^;&|\n]*)[;\n]\s*\Z")
_LAST_STATUS = re.compile(r'(?P<quote>"?)(\$\$|\\\$|\$)\?(?P=quote)')


def claim(command_id: str, owners: Sequence[int], rank: Decimal) -> str:
    """The runtime ignores the rank, which keeps the test's place in its author's order."""
    return f"if ! {_SKIPS} {command_id} {','.join(map(str, owners))} {rank:f}; then"


def claimed(opening: str, command: str, dollar: str, *, isolate: bool) -> str:
    """With `isolate`, the command changes the shell's state, which must not reach the commands after it."""
    recording = f'{_RAN} "{dollar}?"'
    if needs_a_subshell(command, isolate=isolate):
        return f"{opening} {in_subshell(command)}; {recording}; fi"
    if needs_a_line_of_its_own(command):
        return f"{opening}\n{command}\n{recording}\nfi"
    return f"{opening} {command}; {recording}; fi"


def read_claim(text: str) -> Guard | None:
    """A line that an edit has damaged is still read where its test is plain to see, so that it can be written anew."""
    opening = _OPENING.match(text)
    if not opening:
        return None
    tokens = own_tokens(text, "if", "fi")
    if not tokens or any(token.kind == "keyword" and token.text in ("elif", "else") for token in tokens):
        return None
    branch = text[opening.end() : tokens[-1].start]
    recording = _RECORDING.search(branch)
    body = _without_separator(branch[: recording.start()] if recording else branch)
    if not body or shell.is_unfinished(body) or uses_claims(body):
        return None
    inner = shell.unwrap(body, "(")
    return Guard(
        inner or body,
        tuple(map(int, opening["owners"].split(","))),
        "claim",
        subshell=inner is not None,
        marker=opening["id"],
        rank=Decimal(opening["rank"]) if opening["rank"] else None,
        damage=_damage(opening, recording),
    )


def uses_claims(text: str) -> bool:
    """Whether it calls one of the runtime's functions for shared work."""
    if _SKIPS not in text and _RAN not in text:
        return False
    return any(call.words[:1] in ((_SKIPS,), (_RAN,)) for call in shell.calls(text))


def _without_separator(branch: str) -> str:
    """A command on a line of its own keeps its final `;`."""
    return branch.strip(" ").removesuffix(";").strip()


def _damage(opening: re.Match[str], recording: re.Match[str] | None) -> str:
    if not opening["negation"]:
        return f"has no `!` before `{_SKIPS}`, so the shard that claims it skips it, and the others run it"
    if not recording:
        return f"has no `{_RAN}` after it, so its status is never recorded"
    if not _LAST_STATUS.fullmatch(recording["argument"].strip()):
        return f"does not give `{_RAN}` its status, so a failure may be recorded as a pass"
    return ""
