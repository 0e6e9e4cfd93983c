"""Finds the part of a log that each test command took."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from shardplan.commands import calls_in
from shardplan.history.logs.log import Header, Log
from shardplan.history.logs.log_script import may_have_started
from shardplan.history.logs.pytest_output import Session
from shardplan.model import Command
from shardplan.pipeline import Script

_INSTANT_COMMANDS = ("export ", "cd ", "set ", "unset ", "echo ")
# An unknown command that started no session, and took no longer than this, is taken for one of those.
_INSTANT_S = 1


@dataclass(frozen=True)
class Span:
    command: Command | None  # None where something ran, but nothing tells which command started it.
    start: float | None  # None where the log cannot show the command's time.
    end: float | None
    sessions: Sequence[Session] = ()
    shows_startup: bool = True  # It starts where the command did, and not only at the runner's first line.
    is_last: bool = False  # Nothing is known to have run after it.
    status: int | None = None  # The command's exit status. Only a shared step prints it.

    @property
    def seconds(self) -> float | None:
        if self.start is None or self.end is None:
            return None
        return self.end - self.start


class Section(NamedTuple):
    """The log from one header to the next."""

    header: Header
    end: float
    sessions: list[Session]


def find_shard(log: Log, script: Script | None) -> int | None:
    """The shard that our markers name, or else the one whose commands explain most of the log."""
    if log.claims.job:
        return log.claims.job.shard
    if log.job:
        return log.job.shard
    if log.markers:
        return log.markers[0].shard
    if script is None or script.shares:
        return None
    shards: set[int] = set()
    for command in script.commands:
        if command.guard:
            shards.update(command.guard.shards)
    return max(sorted(shards), key=lambda shard: _explained_by(find_spans(log, script, shard)), default=None)


def find_spans(log: Log, script: Script | None, shard: int | None) -> list[Span]:
    """The spans of the test commands that this shard ran, in order."""
    end = log.end_of_commands
    if log.claims.job or (script and script.shares and not log.markers):
        return _of_claims(log, script, end)
    if log.markers:
        commands = _on_shard(script.commands, shard) if script else []
        if log.job and script:
            return _in_a_named_job(log, commands, end)
        return _between_markers(log, commands, end)
    if script is None:
        return [_span_of_session(session) for session in log.sessions]
    if log.headers:
        return _between_headers(log, script, shard, end)
    begin = log.commands_begin if log.runs_directly else None
    return _divide(_on_shard(script.commands, shard), log.sessions, begin, end, is_last=True)


def sections(log: Log, headers: Sequence[Header], end: float) -> list[Section]:
    waiting = deque(log.sessions)
    found = []
    for at, header in enumerate(headers):
        is_last = at == len(headers) - 1
        stop = end if is_last else headers[at + 1].time
        inside = []
        while waiting and (is_last or waiting[0].start < stop):
            session = waiting.popleft()
            if session.start >= header.time:
                inside.append(session)
        found.append(Section(header, max(stop, header.time), inside))
    return found


def _explained_by(spans: list[Span]) -> tuple[int, float]:
    """How many sessions fit their command, and, to break a tie, how much time the commands cover."""
    fitting = 0
    seconds = 0.0
    for span in spans:
        if span.command and span.start and span.end:
            fitting += sum(may_have_started(span.command, session) for session in span.sessions)
            seconds += span.end - span.start
    return fitting, seconds


def _on_shard(commands: Sequence[Command], shard: int | None) -> list[Command]:
    return [command for command in commands if not command.guard or shard in command.guard.shards]


def _between_headers(log: Log, script: Script, shard: int | None, end: float) -> list[Span]:
    spans = []
    for header, stop, sessions in sections(log, log.headers, end):
        entry = script.entries[header.number - 1]
        is_last = header is log.headers[-1]
        if entry.commands:
            spans += _divide(_on_shard(entry.commands, shard), sessions, header.time, stop, is_last=is_last)
        elif not entry.validator and (sessions or stop - header.time > _INSTANT_S):
            spans.append(Span(None, header.time, stop, sessions, is_last=is_last))
    return spans


def _between_markers(log: Log, commands: Sequence[Command], end: float) -> list[Span]:
    position = {command.id: at for at, command in enumerate(commands)}
    markers = log.markers
    spans = []
    for marker, stop, sessions in sections(log, markers, end):
        command = None
        if marker.id in position:
            command = commands[position[marker.id]]
            # Set-up has no marker, so the runner's closing line is the only sign of where it begins.
            if sessions and _set_up_follows(commands, position[marker.id]):
                stop = sessions[-1].end or stop
        spans.append(Span(command, marker.time, stop, sessions, is_last=marker is markers[-1]))
    return spans


def _of_claims(log: Log, script: Script | None, end: float) -> list[Span]:
    """A shared step says which commands it runs, so a dialect's header for one that it skips gives no span."""
    commands = script.by_printed_id if script else {}
    spans = []
    for command_id, claim in log.claims.by_command.items():
        if claim.result.runs:
            sessions = log.sessions[claim.first_session : claim.end_session]
            stop = max(end, claim.start) if claim.end is None else claim.end
            span = Span(commands.get(command_id), claim.start, stop, sessions, is_last=claim.end is None)
            spans.append(replace(span, status=claim.result.status))
    return spans


def _in_a_named_job(log: Log, commands: Sequence[Command], end: float) -> list[Span]:
    """Tests that were added by hand print no marker, or a copy of another's, so markers are taken in order."""
    stretches: list[list[Command]] = [[]]
    for command in commands:
        if command.guard and command.guard.marker:
            stretches.append([])
        stretches[-1].append(command)
    first = log.markers[0].time
    spans = _divide(stretches[0], [each for each in log.sessions if each.start < first], None, first, is_last=False)
    waiting = iter(stretches[1:])
    for marker, stop, sessions in sections(log, log.markers, end):
        is_last = marker is log.markers[-1]
        stretch = next((each for each in waiting if each[0].guard and each[0].guard.marker == marker.id), [])
        if sum(command.role != "setup" for command in stretch) > 1:
            spans += _divide(stretch, sessions, marker.time, stop, is_last=is_last)
            continue
        if sessions and _set_up_follows(stretch, 0):
            stop = sessions[-1].end or stop
        spans.append(Span(stretch[0] if stretch else None, marker.time, stop, sessions, is_last=is_last))
    return spans


def _divide(
    commands: Sequence[Command], sessions: Sequence[Session], begin: float | None, end: float, *, is_last: bool
) -> list[Span]:
    """Divides a stretch of the log among the commands that ran in it, by their sessions."""
    started_by, unexplained = _match_sessions(commands, sessions)
    spans = [_span_of_session(session) for session in unexplained]
    last_test = max(started_by, default=None)
    clock = begin  # Where the next command starts, if that is known.
    for at, command in enumerate(commands):
        if at not in started_by:
            if not _takes_no_time(command):
                clock = None
            continue
        own = started_by[at]
        runs_to_end = at == last_test and not _set_up_follows(commands, at)
        start = own[0].start if own and clock is None else clock
        stop = end if runs_to_end else _end_of_sessions(own, end)
        may_not_have_run = not own and len(started_by) > 1 and calls_in(command.text)
        if stop is None or may_not_have_run:
            start = stop = None
        spans.append(Span(command, start, stop, own, shows_startup=clock is not None))
        clock = stop
    return _with_last_marked(spans) if is_last else spans


def _match_sessions(
    commands: Sequence[Command], sessions: Sequence[Session]
) -> tuple[dict[int, list[Session]], list[Session]]:
    """The sessions of each test command, by its position, and the sessions that no command explains."""
    tests = [at for at, command in enumerate(commands) if command.role != "setup"]
    started_by: dict[int, list[Session]] = {at: [] for at in tests}
    unexplained = []
    remaining = tests
    for session in sessions:
        able = [at for at in remaining if len(tests) == 1 or may_have_started(commands[at], session)]
        if not able:
            unexplained.append(session)
            continue
        # A script may run anything, so a runner's own call is the better guess.
        able = [at for at in able if calls_in(commands[at].text)] or able
        with_room = [at for at in able if len(started_by[at]) < _sessions_expected(commands[at])]
        owner = (with_room or able)[0]
        started_by[owner].append(session)
        remaining = remaining[remaining.index(owner) :]
    return started_by, unexplained


def _sessions_expected(command: Command) -> int:
    return len(calls_in(command.text)) or 1


def _end_of_sessions(sessions: Sequence[Session], end_of_stretch: float) -> float | None:
    if not sessions:
        return None
    return end_of_stretch if sessions[-1].is_open else sessions[-1].end


def _with_last_marked(spans: list[Span]) -> list[Span]:
    """The last command that started a session, or any after it, may be the one at which the job stopped."""
    first = max((at for at, span in enumerate(spans) if span.sessions), default=0)
    return spans[:first] + [replace(span, is_last=True) for span in spans[first:]]


def _span_of_session(session: Session) -> Span:
    end = session.end or session.start + sum(session.seconds.values())
    return Span(None, session.start, end, [session], shows_startup=False)


def _takes_no_time(command: Command) -> bool:
    return command.text.startswith(_INSTANT_COMMANDS) and "&&" not in command.text


def _set_up_follows(commands: Sequence[Command], at: int) -> bool:
    """Whether set-up that takes time comes between this command and the next test."""
    for command in commands[at + 1 :]:
        if command.role != "setup":
            return False
        if not _takes_no_time(command):
            return True
    return False
