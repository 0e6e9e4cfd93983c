"""Reads the script that a job ran back into the commands that its step had."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from shardplan.commands import shell, starts_a_script
from shardplan.config import StepSettings
from shardplan.model import Command, Entry, JobHeader, Step
from shardplan.pipeline import buildkite
from shardplan.pipeline.entries import Unreadable, Written, read_entries, read_job
from shardplan.pipeline.jobs import header_among
from shardplan.pipeline.matrix import is_own_line
from shardplan.pipeline.vllm import JobText, job_text

_TURNS_OFF_ERREXIT = re.compile(r"(?m)^\s*set \+\w*e")


@dataclass(frozen=True)
class Script:
    entries: Sequence[Entry]
    stops_at_failure: bool

    @property
    def commands(self) -> list[Command]:
        return [command for entry in self.entries for command in entry.commands]

    @property
    def shares(self) -> bool:
        """Whether its shards claim their tests as they go."""
        return any(command.is_claimed for command in self.commands)

    @property
    def by_printed_id(self) -> dict[str, Command]:
        """A command that holds a variable prints the id that it was written with."""
        found = {command.id: command for command in self.commands}
        for command in self.commands:
            if command.guard and command.guard.marker:
                found[command.guard.marker] = command
        return found

    @property
    def header(self) -> JobHeader | None:
        """Set where it is the script of one named job, and so holds no other shard's tests."""
        return header_among(entry.text for entry in self.entries)

    @property
    def is_of_a_matrix(self) -> bool:
        return bool(self.header and self.header.is_matrix) or any(is_own_line(entry.text) for entry in self.entries)

    @property
    def count(self) -> int | None:
        """The number of shards that its validator accepts."""
        for entry in self.entries:
            if entry.validator and entry.validator.counts:
                return next(iter(entry.validator.counts))
        return None


def scripts_of(steps: Iterable[Step]) -> list[Script]:
    """A step has one script for all its shards, or one for each named job."""
    scripts = []
    for step in steps:
        for shard in step.jobs or [step.shard(0)]:
            scripts.append(Script(shard.entries, step.stops_at_failure))
    return scripts


def read_script(text: str, count: int | None, settings: StepSettings) -> Script:
    """It has no entries if the text is not whole shell."""
    return _script(job_text(text, {}), count, settings)


def is_only_a_launcher(text: str) -> bool:
    return job_text(text, {}).is_only_a_launcher


def scripts_of_job(
    command: str, env: Mapping[str, object], count: int | None, settings: StepSettings, local_steps: Iterable[Step]
) -> list[Script]:
    """What a job of one of these steps may have run, the likeliest first."""
    text = job_text(command, env)
    own = _script(text, count, settings)
    local = scripts_of(local_steps)
    if text.is_only_a_launcher:
        return [*local, own]
    return [own, *local]


def preview(command: str) -> str:
    """What a generator's header shows of a command, with blanks left out since uploads change their number."""
    first_line = command.split("\n")[0]
    return re.sub(r"""[\s"'$\\]""", "", first_line)[:50]


def _script(text: JobText, count: int | None, settings: StepSettings) -> Script:
    stops_at_failure = text.stops_at_failure and not _TURNS_OFF_ERREXIT.search(text.script)
    step = Step("", "", settings, buildkite.NAME, Path(), 0, {}, has_key=False, count=count or 1)
    try:
        items = text.items or [text.script[start:end] for start, end in shell.statements(text.script)]
        written = [Written(item, line=0) for item in items if item]
        if header := header_among(items):
            entries = read_job(step, written, header, has_already_run=True)
        else:
            entries = read_entries(step, written, has_already_run=True)
        if any(is_own_line(entry.text) for entry in entries):
            entries = tuple(map(_with_written_ids, entries))
        return Script(_with_the_only_script_as_a_test(entries), stops_at_failure)
    except (shell.ShellSyntaxError, Unreadable):
        return Script((), stops_at_failure)


def _with_written_ids(entry: Entry) -> Entry:
    """A matrix has filled in its values, but a plan and a marker know the command as it was written."""
    commands = [replace(each, written_id=(each.guard and each.guard.marker) or "") for each in entry.commands]
    return replace(entry, commands=tuple(commands))


def _with_the_only_script_as_a_test(entries: tuple[Entry, ...]) -> tuple[Entry, ...]:
    """A session that no other command can have started is that script's, which shows that it runs tests."""
    scripts = []
    for entry in entries:
        if len(entry.commands) == 1 and entry.commands[0].role == "unclear" and starts_a_script(entry.text):
            scripts.append(entry)
    if len(scripts) != 1:
        return entries
    as_a_test = replace(scripts[0], commands=(replace(scripts[0].commands[0], role="test"),))
    return tuple(as_a_test if entry is scripts[0] else entry for entry in entries)
