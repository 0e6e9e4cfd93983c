"""Holds a log against a script, and finds the section that each test command took.

The line that opens a part of the log says which commands ran in it. Where those hold several tests, pytest's sessions
divide the part among them.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile

from shardplan.commands import calls_in
from shardplan.history.logs.manifests import Manifest
from shardplan.history.logs.pytest_output import Session
from shardplan.history.logs.scan import Opener, Part, ScannedLog
from shardplan.history.paths import respell
from shardplan.model import Command, Entry, file_of
from shardplan.pipeline import Script

_INSTANT_COMMANDS = ("export ", "cd ", "set ", "unset ", "echo ")
# An unknown command that started no session, and took no longer than this, is taken for one of those.
_INSTANT_S = 1


@dataclass
class Section:
    """What a log shows of one test command that its job started, or may have."""

    command: Command | None  # None where something ran, but the script does not tell what.
    start: float | None  # None where the log cannot show the command's time.
    end: float | None
    sessions: Sequence[Session] = ()
    shows_startup: bool = True  # It starts where the command did, and not only at pytest's first line.
    is_last: bool = False  # Nothing is known to have run after it.
    ran: bool = False  # The log shows that it did.
    printed_id: str = ""  # In its marker or claim.
    status: int | None = None  # The command's exit status. Only a shared step prints it.
    # These two are set only where a line of the log announced this command alone.
    manifests: list[Manifest] = field(default_factory=list)
    failed_imports: int = 0  # How many of its pytests stopped because they could not import the runtime.

    @property
    def id(self) -> str:
        return self.command.id if self.command else self.printed_id

    @property
    def seconds(self) -> float | None:
        if self.start is None or self.end is None:
            return None
        return self.end - self.start

    @property
    def is_cut_short(self) -> bool:
        return any(session.is_open for session in self.sessions)

    @property
    def has_failures(self) -> bool:
        return any(session.failures for session in self.sessions)

    @property
    def printed(self) -> set[str]:
        """The files and test ids that pytest printed."""
        return {name for session in self.sessions for name in session.seconds}


def find_sections(log: ScannedLog, script: Script | None, shard: int | None) -> list[Section]:
    """Those of the test commands that this shard ran, in order."""
    if script is None and not log.opener:
        return [_of_a_session(session) for session in log.sessions]
    script = script or Script((), stops_at_failure=False)
    if script.shares and log.opener < Opener.MARKER:
        return []  # It stopped before its first claim.
    sections = []
    for part, commands in _commands_by_part(log, script, shard):
        end = max(log.end_of_commands, part.start) if part.end is None else part.end
        found = _sections_in(part, commands, end, log.commands_begin)
        announces_one = bool(part.command_id)
        if part.opener is Opener.HEADER:
            announces_one = len(_entry_of(part, script).commands) < 2
        if found and announces_one:
            own = next((section for section in found if section.command), found[0])
            own.printed_id = part.command_id
            own.status = part.claim.status if part.claim else None
            own.manifests = part.manifests
            own.failed_imports = part.failed_imports
        sections += found
    return sections


def likeliest_shard(log: ScannedLog, script: Script) -> int | None:
    """The one whose commands fit the most sessions or, to break a tie, cover the most time."""

    def explained_by(shard: int) -> tuple[int, float]:
        fitting = 0
        seconds = 0.0
        for section in find_sections(log, script, shard):
            if section.command and _is_on(section.command, shard) and section.start and section.end:
                fitting += sum(may_have_started(section.command, session) for session in section.sessions)
                seconds += section.end - section.start
        return fitting, seconds

    shards = {shard for command in script.commands if command.guard for shard in command.guard.shards}
    return max(sorted(shards), key=explained_by, default=None)


def may_have_started(command: Command, session: Session) -> bool:
    calls = calls_in(command.text)
    files = {file_of(name) for name in session.seconds}
    if calls and files:
        return any(call.by_package or respell(files, call) for call in calls)
    return command.role == "test" and bool(calls or files)


def marker_of(command: Command) -> str | None:
    return command.guard.marker if command.guard else None


def _commands_by_part(log: ScannedLog, script: Script, shard: int | None) -> Iterator[tuple[Part, list[Command]]]:
    """Each part in which a test may have run, with its commands. There are none where the script does not tell."""
    parts = [part for part in log.parts if part.opener is log.opener]
    commands = [command for command in script.commands if _is_on(command, shard)]
    if log.opener is Opener.NONE:
        yield parts[0], commands
    elif log.opener is Opener.HEADER:
        for part in parts:
            entry = _entry_of(part, script)
            # A session under a lone command's header shows that it ran, even if its guard names another shard.
            is_shown = len(entry.commands) == 1 and part.sessions
            own = [command for command in entry.commands if is_shown or _is_on(command, shard)]
            if own or not (entry.commands or entry.validator):
                yield part, own
    elif log.opener is Opener.MARKER:
        yield from _commands_by_marker(log, commands, is_named_job=script.header is not None)
    else:
        by_id = script.by_printed_id
        for part in parts:
            if part.claim and part.claim.runs:
                yield part, [by_id[part.command_id]] if part.command_id in by_id else []


def _entry_of(part: Part, script: Script) -> Entry:
    """It has no commands where no script fits the log."""
    return script.entries[part.number - 1] if script.entries else Entry("", line=0)


def _commands_by_marker(
    log: ScannedLog, commands: list[Command], *, is_named_job: bool
) -> Iterator[tuple[Part, list[Command]]]:
    """A test that was added to a named job by hand prints no marker, or a copy of another's."""

    def prints_nothing(command: Command) -> bool:
        return not marker_of(command) if is_named_job else command.role == "setup"

    positions: dict[str, list[int]] = defaultdict(list)
    for at, command in enumerate(commands):
        if marker := marker_of(command):
            positions[marker].append(at)
    for at, command in enumerate(commands):
        positions.setdefault(command.id, [at])

    parts = [part for part in log.parts if part.opener is Opener.MARKER]
    if is_named_job:
        early = Part(Opener.NONE, 0.0, end=parts[0].start)
        for part in log.parts:
            if part.opener < Opener.MARKER:
                early.sessions += part.sessions
        yield early, list(takewhile(prints_nothing, commands))
    for part in parts:
        if not (own := positions.get(part.command_id)):
            yield part, []
            continue
        at = own.pop(0) if len(own) > 1 else own[0]
        following = takewhile(prints_nothing, islice(commands, at + 1, None))
        yield part, [commands[at], *following]


def _sections_in(part: Part, commands: list[Command], end: float, commands_begin: float | None) -> list[Section]:
    is_last = part.end is None
    if part.opener is Opener.NONE:
        return _divide(commands, part.sessions, commands_begin if is_last else None, end, is_last=is_last)
    if not commands:
        was_instant = not part.sessions and end - part.start <= _INSTANT_S
        if was_instant and not part.command_id:
            return []
        return [Section(None, part.start, end, part.sessions, is_last=is_last)]
    has_other_tests = any(command.role != "setup" for command in commands[1:])
    if has_other_tests or not part.command_id:
        return _divide(commands, part.sessions, part.start, end, is_last=is_last)
    # Set-up has no marker, so pytest's closing line is the only sign of where it begins.
    if part.sessions and _set_up_follows(commands, 0):
        end = part.sessions[-1].end or end
    return [Section(commands[0], part.start, end, part.sessions, is_last=is_last)]


def _divide(
    commands: Sequence[Command], sessions: Sequence[Session], begin: float | None, end: float, *, is_last: bool
) -> list[Section]:
    started_by, unexplained = _match_sessions(commands, sessions)
    sections = [_of_a_session(session) for session in unexplained]
    last_test = max(started_by, default=None)
    clock = begin  # Where the next command starts, if that is known.
    for at, command in enumerate(commands):
        if at not in started_by:
            if not _takes_no_time(command):
                clock = None
            continue
        own = started_by[at]
        start = own[0].start if own and clock is None else clock
        stop = own[-1].end if own else None
        runs_to_the_end = at == last_test and not _set_up_follows(commands, at)
        if runs_to_the_end or (own and own[-1].is_open):
            stop = end
        may_not_have_run = not own and len(started_by) > 1 and calls_in(command.text)
        if stop is None or may_not_have_run:
            start = stop = None
        sections.append(Section(command, start, stop, own, shows_startup=clock is not None))
        clock = stop
    if is_last:
        # The last command that started a session, or any after it, may be the one at which the job stopped.
        for section in reversed(sections):
            section.is_last = True
            if section.sessions:
                break
    return sections


def _match_sessions(
    commands: Sequence[Command], sessions: Sequence[Session]
) -> tuple[dict[int, list[Session]], list[Session]]:
    """The sessions of each test command, by its position, and the sessions that no command explains."""
    tests = [at for at, command in enumerate(commands) if command.role != "setup"]
    started_by: dict[int, list[Session]] = {at: [] for at in tests}
    unexplained = []
    remaining = tests
    for session in sessions:
        able = remaining
        if len(tests) > 1:
            able = [at for at in remaining if may_have_started(commands[at], session)]
        if not able:
            unexplained.append(session)
            continue
        # A script may run anything, so a runner's own call is the better guess.
        able = [at for at in able if calls_in(commands[at].text)] or able
        with_room = []
        for at in able:
            expected = len(calls_in(commands[at].text)) or 1
            if len(started_by[at]) < expected:
                with_room.append(at)
        owner = (with_room or able)[0]
        started_by[owner].append(session)
        remaining = remaining[remaining.index(owner) :]
    return started_by, unexplained


def _of_a_session(session: Session) -> Section:
    end = session.end or session.start + sum(session.seconds.values())
    return Section(None, session.start, end, [session], shows_startup=False)


def _is_on(command: Command, shard: int | None) -> bool:
    return not command.guard or shard in command.guard.shards


def _takes_no_time(command: Command) -> bool:
    return command.text.startswith(_INSTANT_COMMANDS) and "&&" not in command.text


def _set_up_follows(commands: Sequence[Command], at: int) -> bool:
    """Whether set-up that takes time comes between this command and the next test."""
    set_up = takewhile(lambda command: command.role == "setup", commands[at + 1 :])
    return not all(map(_takes_no_time, set_up))
