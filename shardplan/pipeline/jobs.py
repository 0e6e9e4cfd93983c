"""Named jobs: a Buildkite step for each shard, which holds the step's set-up and only its own tests.

This writes the commands that are added to one job, and reads one job back. docs/internals/generated-steps.md gives the
reason for each.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from decimal import Decimal

from shardplan.commands import shell
from shardplan.model import COUNT, INDEX, Command, Guard, JobHeader, JobName, Listed, Step, Validator, command_id
from shardplan.pipeline import goal_flags
from shardplan.pipeline.runtime_lines import without_split
from shardplan.quantities import plural
from shardplan.runtime.plans import shards_in_text

PRINTED_START = "shardplan job "
# A shell ends with its last command's status. This follows set-up whose failure the whole step would have ignored.
CLOSING = ": shardplan job ends"

_NAME = (
    rf"{PRINTED_START}(?P<number>[1-9]\d{{0,3}})/(?P<count>[1-9]\d{{0,3}}) of (?P<step>[\w:-]+)"
    r"(, (?P<gpus>[1-9]\d{0,3}) GPUs?)?"
)
_LISTED = re.compile(r" (\w{8})=(\d{1,9}(?:\.\d{1,18})?)")
_ORDER = rf"order(?:{_LISTED.pattern})+"
_HEADER = re.compile(
    rf'echo "{_NAME}(?P<keyless>, no key)?(?P<matrix>, matrix)?(, by {goal_flags.COMMAND})?(, {_ORDER})?"'
)
_FULL_SIZE = "shardplan full size has "
_MORE_OF_THE_HEADER = re.compile(rf'echo "(shardplan {_ORDER}|{_FULL_SIZE}(?P<value>[\w%#/.~-]+=[\w%/.~-]*))"')
_LONGEST_HEADER_LINE = 160  # It leaves room for indentation within 200 columns.
_PRINTED = re.compile(rf'"?{_NAME}')  # cmd.exe prints the quotes too.
_INDEX_LINE = re.compile(rf'eval "unset {INDEX} {COUNT}; readonly {INDEX}=\d+ {COUNT}=\d+"')
_MARKER = re.compile(r'echo "\+\+\+ shardplan run (\w+)" &&\s+')
_THROUGH_THE_RUNTIME = re.compile(r"\(\s+shardplan_split \w+ (\d{1,6}(?:[,-]\d{1,6})*) ")
_MOST_REPEATS = 64  # Of one command in a step. A later repeat reads as if it had been added by hand.


def header_lines(header: JobHeader) -> list[str]:
    """sh, cmd.exe and PowerShell all take them. A long list of tests goes on in further commands."""
    parts = [f"{PRINTED_START}{header.name.number} of {header.name.step}"]
    if header.gpus:
        parts.append(plural(header.gpus, "GPU"))
    if header.is_keyless:
        parts.append("no key")
    if header.is_matrix:
        parts.append("matrix")
    if header.goal:
        parts.append(f"by {goal_flags.command_for(header.goal)}")
    texts = [", ".join(parts)]
    for at, test in enumerate(header.tests):
        listed = f" {test.id}={test.rank:f}"
        addition = listed if at else f", order{listed}"
        if len(texts[-1] + addition) > _LONGEST_HEADER_LINE:
            texts.append(f"shardplan order{listed}")
        else:
            texts[-1] += addition
    texts += [_FULL_SIZE + value for value in header.full_size]
    return [f'echo "{text}"' for text in texts]


def index_line(name: JobName) -> str:
    """The runtime reads these from the step's shell. They are not exported, so no test sees them."""
    return f'eval "unset {INDEX} {COUNT}; readonly {INDEX}={name.shard} {COUNT}={name.shards}"'


def marked(text: str, step: Step, test: Command) -> str:
    """The entry that runs `text`, which is the test as the runtime needs it."""
    if text != test.text:
        text = shell.in_subshell(text)
    if step.head.prints_headers or step.joined or step.limits.not_posix:
        return text
    # One line holds both, so that they move together. The `echo` passes, so the command's status stays the line's.
    return f'echo "+++ shardplan run {test.id}" && {text}'


def header_among(texts: Iterable[str]) -> JobHeader | None:
    texts = list(texts)
    for found in filter(None, map(_HEADER.fullmatch, texts)):
        more = list(filter(None, map(_MORE_OF_THE_HEADER.fullmatch, texts)))
        whole = " ".join(line[0] for line in (found, *more))
        tests = tuple(Listed(test_id, Decimal(rank)) for test_id, rank in _LISTED.findall(whole))
        goal = goal_flags.goal_in(found[0])
        gpus = int(found["gpus"] or 0)
        full_size = tuple(line["value"] for line in more if gpus and line["value"])
        return JobHeader(_name_in(found), tests, bool(found["keyless"]), bool(found["matrix"]), goal, gpus, full_size)
    return None


def read_printed_header(line: str) -> JobHeader | None:
    """The job that a line of a log names, and its size."""
    found = _PRINTED.match(line)
    return JobHeader(_name_in(found), gpus=int(found["gpus"] or 0)) if found else None


def gpus_named_in(script: str) -> int | None:
    """Those of a smaller job, from its commands in whatever form a generator has left them."""
    found = _PRINTED.search(script)
    return int(found["gpus"]) if found and found["gpus"] else None


def gives_the_index(text: str) -> bool:
    return bool(_INDEX_LINE.fullmatch(text))


def read_own_line(text: str) -> Validator | None:
    """What the entry states, if it is one of those that each job gets for itself."""
    if header := header_among([text]):
        return Validator(None, frozenset([header.name.shards]), is_ours=True, hides_variables=True, goal=header.goal)
    if gives_the_index(text) or text == CLOSING or _MORE_OF_THE_HEADER.fullmatch(text):
        return Validator(None, None, is_ours=True, hides_variables=True)
    return None


def read_tests(texts: Sequence[str], header: JobHeader) -> list[tuple[Guard | None, int | None]]:
    """For each entry, a guard if we wrote it as a test. If the header lists it, also which repeat of its text it is."""
    unfound = {listed.id: listed.rank for listed in header.tests}
    found: list[tuple[Guard | None, int | None]] = []
    for text in texts:
        try:
            guard = read_test(text, header.name.shard)
        except shell.ShellSyntaxError:
            guard = Guard(text, (header.name.shard,), "job")  # Reading the entry reports it.
        plain, _ = without_split(guard.body)
        nth = next((nth for nth in range(1, _MOST_REPEATS + 1) if command_id(plain, nth) in unfound), None)
        if nth:
            found.append((replace(guard, rank=unfound.pop(command_id(plain, nth))), nth))
        else:
            found.append((guard if guard.marker or guard.subshell else None, None))
    return found


def read_test(text: str, shard: int) -> Guard:
    """An entry of this shard's job, with whatever we wrote round it taken off."""
    marker = _MARKER.match(text)
    marked_id = marker[1] if marker else None
    body = text[marker.end() :] if marker else text
    split = _THROUGH_THE_RUNTIME.match(body)
    if split and (inner := shell.unwrap(body, "(")):
        return Guard(inner, tuple(shards_in_text(split[1])), "job", subshell=True, marker=marked_id)
    return Guard(body, (shard,), "job", marker=marked_id)


def _name_in(found: re.Match[str]) -> JobName:
    return JobName(found["step"], int(found["number"]) - 1, int(found["count"]))
