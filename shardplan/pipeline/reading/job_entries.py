"""Reads the commands of one named job, and tells its own tests from the set-up that all the jobs share."""

from collections.abc import Sequence
from dataclasses import replace

from shardplan.commands import has_unknown_guard, shell
from shardplan.model import Entry, Guard, JobHeader, Listed, command_id
from shardplan.pipeline.forms.jobs import lines
from shardplan.pipeline.forms.runtime_lines import without_split
from shardplan.pipeline.reading.commands import EntryReader, WrittenEntry

_MOST_REPEATS = 64  # Of one command in a step. A later repeat reads as if it had been added by hand.


def header_among(entries: Sequence[Entry | WrittenEntry]) -> JobHeader | None:
    return next(filter(None, (lines.read_header(entry.text) for entry in entries)), None)


def read_job(reader: EntryReader, written: Sequence[WrittenEntry], header: JobHeader) -> tuple[Entry, ...]:
    """Each of the job's own tests gets a guard, and a rank if the header lists it. Raises Unreadable."""
    unclaimed = list(header.tests)
    guarded = []
    repeats = []
    for entry in written:
        guard = _as_a_test(entry.text, header)
        nth, listed = _listed_as(guard, unclaimed)
        repeats.append(nth)
        if listed:
            unclaimed.remove(listed)
            entry = entry._replace(guard=replace(guard, rank=listed.rank))
        elif guard.marker or guard.subshell:
            entry = entry._replace(guard=guard)
        guarded.append(entry)
    entries = reader.read(guarded)
    return tuple(_placed(entry, nth, header) for entry, nth in zip(entries, repeats, strict=True))


def _as_a_test(text: str, header: JobHeader) -> Guard:
    try:
        return lines.read_test(text, header.name.shard)
    except shell.ShellSyntaxError:
        return Guard(text, (header.name.shard,), "job")  # Reading the entry reports it.


def _listed_as(guard: Guard, unclaimed: Sequence[Listed]) -> tuple[int | None, Listed | None]:
    """Which of the step's commands with this text it is, and where the header lists it."""
    text, _ = without_split(guard.body)
    by_id = {listed.id: listed for listed in unclaimed}
    for nth in range(1, _MOST_REPEATS + 1):
        if listed := by_id.get(command_id(text, nth)):
            return nth, listed
    return None, None


def _placed(entry: Entry, nth: int | None, header: JobHeader) -> Entry:
    if len(entry.commands) != 1:
        return entry
    command = entry.commands[0]
    if nth:
        command = replace(command, nth=nth)
    elif command.role == "test" and not command.guard and not has_unknown_guard(command):
        command = replace(command, guard=Guard(entry.text, (header.name.shard,), "job"))  # It was added by hand.
    return replace(entry, commands=(command,))
