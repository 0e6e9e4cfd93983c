"""The commands that are added to a named job. docs/internals/generated-steps.md gives the reason for each."""

import re
from decimal import Decimal

from shardplan.commands import shell
from shardplan.model import COUNT, INDEX, Guard, JobHeader, JobName, Listed

PRINTED_START = "shardplan job "
# A shell ends with its last command's status. This follows set-up whose failure the whole step would have ignored.
CLOSING = ": shardplan job ends"

_NAME = rf"{PRINTED_START}(?P<number>[1-9]\d{{0,3}})/(?P<count>[1-9]\d{{0,3}}) of (?P<step>[\w:-]+)"
_LISTED = re.compile(r" (\w{8})=(\d{1,9}(?:\.\d{1,18})?)")
_HEADER = re.compile(rf'echo "{_NAME}(?P<keyless>, no key)?(?P<matrix>, matrix)?(, order(?:{_LISTED.pattern})+)?"')
_PRINTED = re.compile(rf'"?{_NAME}')  # cmd.exe prints the quotes too.
_INDEX_LINE = re.compile(rf'eval "unset {INDEX} {COUNT}; readonly {INDEX}=\d+ {COUNT}=\d+"')
_MARKER = re.compile(r'echo "\+\+\+ shardplan run (\w+)" &&\s+')
_THROUGH_THE_RUNTIME = re.compile(r"\(\s+shardplan_split \w+ (\d{1,6}(?:,\d{1,6})*) ")


def header_line(header: JobHeader) -> str:
    """sh, cmd.exe and PowerShell all take it."""
    parts = [f"{PRINTED_START}{header.name.number} of {header.name.step}"]
    if header.is_keyless:
        parts.append("no key")
    if header.is_matrix:
        parts.append("matrix")
    if header.tests:
        parts.append("order " + " ".join(f"{test.id}={test.rank:f}" for test in header.tests))
    return f'echo "{", ".join(parts)}"'


def read_header(text: str) -> JobHeader | None:
    found = _HEADER.fullmatch(text)
    if not found:
        return None
    tests = tuple(Listed(command_id, Decimal(rank)) for command_id, rank in _LISTED.findall(text))
    return JobHeader(_name_in(found), tests, bool(found["keyless"]), bool(found["matrix"]))


def read_printed_header(line: str) -> JobName | None:
    """The job that a line of a log names."""
    found = _PRINTED.match(line)
    return _name_in(found) if found else None


def index_line(name: JobName) -> str:
    """The runtime reads these from the step's shell. They are not exported, so no test sees them."""
    return f'eval "unset {INDEX} {COUNT}; readonly {INDEX}={name.shard} {COUNT}={name.shards}"'


def gives_the_index(text: str) -> bool:
    return bool(_INDEX_LINE.fullmatch(text))


def is_added(text: str) -> bool:
    """Whether the entry is one of those that each job gets for itself."""
    return read_header(text) is not None or gives_the_index(text) or text == CLOSING


def with_marker(command: str, command_id: str) -> str:
    """One line holds both, so that they move together. The `echo` passes, so the command's status stays the line's."""
    return f'echo "+++ shardplan run {command_id}" && {command}'


def read_test(text: str, shard: int) -> Guard:
    """An entry of this shard's job, with whatever we wrote round it taken off."""
    marker = _MARKER.match(text)
    command_id = marker[1] if marker else None
    body = text[marker.end() :] if marker else text
    split = _THROUGH_THE_RUNTIME.match(body)
    if split and (inner := shell.unwrap(body, "(")):
        return Guard(inner, tuple(map(int, split[1].split(","))), "job", subshell=True, marker=command_id)
    return Guard(body, (shard,), "job", marker=command_id)


def _name_in(found: re.Match[str]) -> JobName:
    return JobName(found["step"], int(found["number"]) - 1, int(found["count"]))
