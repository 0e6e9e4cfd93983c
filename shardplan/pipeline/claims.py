"""Claims: one parallel step, in which a free shard claims the next test.

The step lists its tests in the order of claiming, and their ranks tell the order that their author gave them.
docs/internals/generated-steps.md gives the reason for each form.
"""

import re
from collections.abc import Sequence
from decimal import Decimal

from shardplan.commands import shell
from shardplan.model import Command, Entry, Guard, Step, Target
from shardplan.pipeline.guards import enclosed, own_tokens
from shardplan.runtime.plans import shards_as_text, shards_in_text

_SKIPS = "shardplan_skips"
_RAN = "shardplan_ran"

_OPENING = re.compile(
    rf"if\s+(?P<negation>!\s+)?{_SKIPS} +(?P<id>\w+) +(?P<owners>\d{{1,6}}(?:[,-]\d{{1,6}})*)"
    r"(?: +(?P<rank>\d{1,9}(?:\.\d{1,18})?))? *[;\n]\s*then\s"
)
_RECORDING = re.compile(rf"(?<=[;&\s]){_RAN}\b(?P<argument>[^;&|\n]*)[;\n]\s*\Z")
_LAST_STATUS = re.compile(r'(?P<quote>"?)(\$\$|\\\$|\$)\?(?P=quote)')


def claimed(text: str, step: Step, test: Command, target: Target, rank: Decimal) -> str:
    """The entry that claims the test, runs `text` and records its status. The runtime ignores the rank."""
    owners = shards_as_text(target.shards_of[test.id])
    opening = f"if ! {_SKIPS} {test.id} {owners} {rank:f}; then"
    recording = f'{_RAN} "{target.dollar}?"'
    return enclosed(opening, text, [recording, "fi"], isolate=_must_be_isolated(step, test))


def _must_be_isolated(step: Step, test: Command) -> bool:
    """A step's last command is free to change the shell or end the job, but sharing may put other tests after it."""
    if test.changes_shell or test.effects.ends_the_job:
        return True
    if test is not step.commands[-1]:
        return False
    return bool(test.effects.doubt) or any(call.words[:1] == ("exec",) for call in shell.calls(test.text))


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
        tuple(shards_in_text(opening["owners"])),
        "claim",
        subshell=inner is not None,
        marker=opening["id"],
        rank=Decimal(opening["rank"]) if opening["rank"] else None,
        damage=_damage(opening, recording),
    )


def reference_in(guard: Guard | None) -> str | None:
    """A claim names its command's place in the frozen plan, as `shardplan_split` does."""
    if guard is None or guard.form != "claim":
        return None
    return f"{guard.marker} {','.join(map(str, guard.shards))}"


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


def authors_order(entries: Sequence[Entry]) -> list[int]:
    """The indexes of the entries, in the order that they would have with no sharing.

    Claimed tests change places among themselves, and never across a command that is no test.
    """
    sections: list[dict[int, Decimal]] = [{}]  # The rank of each claimed test, by its index.
    rank = Decimal(0)
    for at, entry in enumerate(entries):
        if entry.commands and entry.commands[0].is_claimed:
            guard = entry.commands[0].guard
            assert guard
            rank = guard.rank or rank  # A line that has lost its rank stays behind the line above it.
            sections[-1][at] = rank
        elif any(command.role != "test" for command in entry.commands):
            sections.append({})
    order = list(range(len(entries)))
    for ranks in sections:
        for place, at in zip(ranks, sorted(ranks, key=ranks.__getitem__), strict=True):
            order[place] = at
    return order
