"""Finds the part of a log that each test command took."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from shardplan.config import StepSettings
from shardplan.dialects.job_script import Script, preview, read_script
from shardplan.ingest.log import Header, Log
from shardplan.model.command import Command, Entry
from shardplan.runners import calls_in
from shardplan.runners.base import Session
from shardplan.runners.ids import file_of
from shardplan.runners.paths import respell


@dataclass
class Span:
    command: Command | None  # None: pytest ran, but nothing tells which command started it
    start: float | None
    end: float | None
    sessions: list[Session] = field(default_factory=list)
    shows_startup: bool = True
    is_last: bool = False  # nothing is known to have run after it


def fitting_script(log: Log, candidates: Sequence[Script], settings: StepSettings) -> Script | None:
    """The first candidate that agrees with the log. vLLM's headers alone give the commands that are short."""
    for script in candidates:
        if fits(script, log):
            return script
    previews = {header.number: header.preview for header in log.headers if header.number}
    if not previews or max(previews) > len(log.headers):
        return None
    entries: list[Entry] = []
    for number in range(1, max(previews) + 1):
        text = previews.get(number, "")
        read = read_script(text, None, settings).entries if len(text) < 76 and "BUILDKITE" not in text else []
        entries += read if len(read) == 1 else read_script("unknown-command", None, settings).entries
        entries[-1].commands = entries[-1].commands if len(read) == 1 else []
    return Script(entries, stops_at_failure=False)


def find_shard(log: Log, script: Script | None) -> int | None:
    """From our markers, or else the shard whose commands explain most of the log."""
    if marked := [header.shard for header in log.headers if header.id]:
        return marked[0]
    guards = [command.guard for command in (script.commands if script else []) if command.guard]
    shards = sorted({shard for guard in guards for shard in guard.shards})

    def explained(shard: int) -> tuple[int, float]:
        spans = [span for span in find_spans(log, script, shard) if span.command and span.end and span.start]
        fitting = sum(_may_have_started(s.command, session) for s in spans for session in s.sessions if s.command)
        return fitting, sum((span.end or 0) - (span.start or 0) for span in spans)

    return max(shards, key=explained, default=None)


def find_spans(log: Log, script: Script | None, shard: int | None) -> list[Span]:
    """In order. A command that ran, but whose time the log cannot show, has no start."""
    end = log.commands_end or log.last or math.inf
    if script is None:
        return _between_markers(log, None, shard, end) or [_of_session(session) for session in log.sessions]
    if any(header.id for header in log.headers):
        return _between_markers(log, script, shard, end)
    if log.headers:
        return _between_headers(log, script, shard, end)
    begin = log.commands_begin if log.runs_directly else None
    return _share(_active(script.commands, shard), log.sessions, begin, end, is_last=True)


def fits(script: Script, log: Log) -> bool:
    ids = {command.id for command in script.commands}
    if markers := [header.id for header in log.headers if header.id]:
        return set(markers) <= ids
    if log.headers:
        return all(
            header.total == len(script.entries)
            and 0 < header.number <= header.total
            and preview(script.entries[header.number - 1].text).startswith(preview(header.preview))
            for header in log.headers
        )
    tests = [command for command in script.commands if command.role == "test"]
    return bool(tests) and all(any(_may_have_started(test, session) for test in tests) for session in log.sessions[:50])


def _active(commands: Sequence[Command], shard: int | None) -> list[Command]:
    return [command for command in commands if not command.guard or shard in command.guard.shards]


def intervals(log: Log, headers: list[Header], end: float) -> list[tuple[Header, float, list[Session]]]:
    sessions, found = list(reversed(log.sessions)), []
    for header, following in zip(headers, [*headers[1:], None], strict=False):
        stop, inside = following.time if following else end, []
        while sessions and (not following or sessions[-1].start < stop):
            inside.append(sessions.pop())
        found.append((header, max(stop, header.time), [session for session in inside if session.start >= header.time]))
    return found


def _between_headers(log: Log, script: Script, shard: int | None, end: float) -> list[Span]:
    spans = []
    for header, stop, sessions in intervals(log, log.headers, end):
        entry, is_last = script.entries[header.number - 1], header is log.headers[-1]
        if entry.commands:
            spans += _share(_active(entry.commands, shard), sessions, header.time, stop, is_last=is_last)
        elif not entry.validator and (sessions or stop - header.time > 1):
            spans.append(Span(None, header.time, stop, sessions, is_last=is_last))
    return spans


def _between_markers(log: Log, script: Script | None, shard: int | None, end: float) -> list[Span]:
    commands = _active(script.commands, shard) if script else []
    position = {command.id: at for at, command in enumerate(commands)}
    markers = [header for header in log.headers if header.id]
    spans = []
    for marker, stop, sessions in intervals(log, markers, end):
        at = position.get(marker.id)
        if at is not None and _set_up_follows(commands, at) and sessions and sessions[-1].end:
            stop = sessions[-1].end
        spans.append(
            Span(None if at is None else commands[at], marker.time, stop, sessions, is_last=marker is markers[-1])
        )
    return spans


def _share(
    commands: Sequence[Command], sessions: Sequence[Session], begin: float | None, end: float, *, is_last: bool
) -> list[Span]:
    """Shares a stretch of the log among the commands that ran in it, by their pytest sessions."""
    tests = [at for at, command in enumerate(commands) if command.role != "setup"]
    owned: dict[int, list[Session]] = {at: [] for at in tests}
    spans: list[Span] = []
    place = 0
    for session in sessions:
        able = [at for at in tests[place:] if len(tests) == 1 or _may_have_started(commands[at], session)]
        able = [at for at in able if calls_in(commands[at].text)] or able  # a script may run anything
        owner = next((at for at in able if len(owned[at]) < max(1, len(calls_in(commands[at].text)))), None)
        if owner is None and not able:
            spans.append(_of_session(session))
            continue
        owner = able[0] if owner is None else owner
        owned[owner].append(session)
        place = tests.index(owner)
    clock = begin  # where the next command starts, if that is known
    for at, command in enumerate(commands):
        if at not in owned:
            clock = clock if _takes_no_time(command) else None
            continue
        own = owned[at]
        runs_to_end = at == tests[-1] and not _set_up_follows(commands, at)
        stop = end if runs_to_end or (own and own[-1].is_open) else own[-1].end if own else None
        start = own[0].start if clock is None and own else clock
        if stop is None or (not own and len(tests) > 1 and calls_in(command.text)):
            start = stop = None
        spans.append(Span(command, start, stop, own, shows_startup=clock is not None))
        clock = stop
    started = [span for span in spans if span.sessions]
    for span in spans[spans.index(started[-1]) if started else 0 :]:
        span.is_last = is_last
    return spans


def _of_session(session: Session) -> Span:
    end = session.end or session.start + sum(session.seconds.values())
    return Span(None, session.start, end, [session], shows_startup=False)


def _takes_no_time(command: Command) -> bool:
    return command.text.startswith(("export ", "cd ", "set ", "unset ", "echo ")) and "&&" not in command.text


def _set_up_follows(commands: Sequence[Command], at: int) -> bool:
    for command in commands[at + 1 :]:
        if command.role != "setup" or not _takes_no_time(command):
            return command.role == "setup"
    return False


def _may_have_started(command: Command, session: Session) -> bool:
    calls = calls_in(command.text)
    files = {file_of(name) for name in session.seconds}
    if not calls or not files:
        return command.role == "test" and bool(calls or files)
    return any(call.by_package or respell(files, call) for call in calls)
