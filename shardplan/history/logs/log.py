"""What happened when in one job log: commands' headers, test runners' sessions and the end."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from shardplan.errors import InputError
from shardplan.files import MIB, decode
from shardplan.history.logs.log_claims import CLAIM_START, LogClaims
from shardplan.history.logs.log_evidence import LogEvidence
from shardplan.history.logs.log_lines import MARKER_START, LogLines, header_starts
from shardplan.history.logs.parsing import parse_json
from shardplan.history.logs.pytest_output import (
    MAX_IDS,
    DurationsTable,
    Session,
    closes_a_quiet_session,
    opens_a_session,
    row_in,
    table_under,
)
from shardplan.model import MAX_SECONDS, JobName, State
from shardplan.pipeline import command_headers, read_printed_header

# These bound the time and the memory that one log can take.
MAX_LOG_BYTES = 2048 * MIB
MAX_REPLY_BYTES = 256 * MIB  # A log inside JSON cannot be streamed.
MAX_COMMANDS = 20_000  # Headers and sessions together.
MAX_MANIFEST_BYTES = 32 * MIB
_MAX_TABLE_ROWS = 3 * MAX_IDS  # A test has a row for each of its three phases.
_MAX_PREVIEW_CHARACTERS = 200
_MAX_ID_CHARACTERS = 64

_MARKER = re.compile(re.escape(MARKER_START) + r"(?P<id>\w+)(?: shard (?P<shard>\d{1,6})|\s*$)")
_ERROR_SIGN = "\N{POLICE CARS REVOLVING LIGHT}"
_AGENT_LINE_STARTS = ("~~~ ", _ERROR_SIGN, "# Received cancel")
_FAILED_IMPORT = tuple(f'{kind}: Error importing plugin "shardplan_runtime' for kind in ("ERROR", "ImportError"))
_COMMANDS_BEGIN = re.compile(r"~~~ Running (commands|script|.*(?<!-)\bcommand hook)")
_COMMANDS_END = re.compile(r"~~~ (Running .*(post-command|pre-artifact|pre-exit) hook|Uploading artifacts)")
_CHECKED_OUT = re.compile(r"HEAD is now at (?P<commit>[0-9a-f]{4,64})\b")
_CHECKOUT_BEGINS = re.compile(r"~~~ (Preparing working directory|Running .*(?<!-)\bcheckout hook)")
_KILLED = re.compile(r"Error: The command exited with status -1(?!\d)")
# A JSON object in which only plain fields come before "content".
_LOG_REPLY = re.compile(rb'(\xef\xbb\xbf)?\s*\{(\s*"\w+":\s*("[^"]*"|\d+|\[[\d,\s]*\]),)*\s*"content":\s*"')


@dataclass(frozen=True)
class Header:
    """The line before a command. A dialect's has a number, a total and a preview; our marker has an id and a shard."""

    time: float
    number: int = 0
    total: int = 0
    preview: str = ""
    id: str = ""
    shard: int | None = None


class PrintedTable(NamedTuple):
    time: float
    durations: DurationsTable


@dataclass
class Log:
    """In a log with no timestamps, `first` and `last` are None, and the other times only give the order."""

    first: float | None = None
    last: float | None = None
    script: str = ""  # As the agent printed it.
    commit: str = ""  # As git abbreviated it.
    is_checking_out: bool = False  # Plugins and tests check out other repositories, at other times.
    job: JobName | None = None  # What a named job's first command printed.
    headers: list[Header] = field(default_factory=list)
    sessions: list[Session] = field(default_factory=list)
    tables: list[PrintedTable] = field(default_factory=list)
    commands_begin: float | None = None
    runs_directly: bool = False  # No plugin's hook runs the commands. Such a hook may pull an image first.
    commands_end: float | None = None
    state: State | None = None  # None where the agent reports no failure.
    manifest_lines: list[str] = field(default_factory=list)
    claims: LogClaims = field(default_factory=LogClaims)
    evidence: LogEvidence = field(default_factory=LogEvidence)

    @property
    def end_of_commands(self) -> float:
        """In a log with no timestamps, and no sign of their end, it is later than any line."""
        if self.commands_end is not None:
            return self.commands_end
        return math.inf if self.last is None else self.last

    @property
    def markers(self) -> list[Header]:
        return [header for header in self.headers if header.id]


def is_log_reply(head: bytes) -> bool:
    """Whether these are the first bytes of the API's JSON reply that holds a log."""
    return bool(_LOG_REPLY.match(head))


def read_log(chunks: Iterable[bytes], place: object) -> Log:
    """Scans a raw log, or one inside the API's JSON reply. The first chunk must be large enough to tell which."""
    rest = iter(chunks)
    head = next(rest, b"")
    if not is_log_reply(head):
        return scan_log(chain([head], rest), place)
    data = b"".join(_bounded(chain([head], rest), place, MAX_REPLY_BYTES))
    reply = parse_json(decode(data, place), str(place))
    return scan_log([str(reply["content"]).encode(errors="replace")], place)


def scan_log(chunks: Iterable[bytes], place: object) -> Log:
    log = Log()
    lines = LogLines(_bounded(chunks, place, MAX_LOG_BYTES))
    starts_of_headers = header_starts()
    manifest_bytes = 0
    table_rows = 0
    for number, (stamped_at, text, blank_line_at) in enumerate(lines):
        time = number if stamped_at is None else stamped_at
        if text.startswith("shardplan-manifest "):
            manifest_bytes += len(text)
            if manifest_bytes <= MAX_MANIFEST_BYTES:
                log.evidence.note_manifest_line(len(log.manifest_lines), len(log.sessions))
                log.manifest_lines.append(text)
        elif text.startswith(CLAIM_START):
            _read_claim_line(log, time, text)
        elif not (log.job or log.sessions) and (job := read_printed_header(text)):
            log.job = job
        elif text.startswith(_AGENT_LINE_STARTS):
            _read_agent_line(log, time, text)
        elif text.startswith(starts_of_headers) and (header := _header(time, text, log.job)):
            _stop_session(log, time)
            log.headers.append(header)
            log.claims.note_marker(header.id, time)
            log.evidence.note_header(header.number, len(log.sessions))
            log.commands_end = None
        elif checked_out := _CHECKED_OUT.match(text):
            if log.is_checking_out and not log.commit:
                log.commit = checked_out["commit"]
        elif text.startswith(_FAILED_IMPORT):
            log.evidence.note_failed_import()
        elif log.tables and (row := row_in(text)):
            table_rows += 1
            if table_rows > _MAX_TABLE_ROWS:
                log.tables.clear()
            elif row.seconds <= MAX_SECONDS:
                log.tables[-1].durations.add(row)
        else:
            _read_runner_line(log, time, text, blank_line_at)
        if max(len(log.headers) + len(log.sessions), len(log.claims.by_command)) > MAX_COMMANDS:
            message = f"shows more than the limit of {MAX_COMMANDS:,} commands"
            raise InputError(message, place=place, hint="Give one job's log in each file.")
    log.first = lines.first
    log.last = lines.last
    log.script = lines.echo
    if (log.last or 0) - (log.first or 0) > MAX_SECONDS:
        raise InputError("has timestamps more than 30 days apart", place=place, hint="Download the log again.")
    if log.last is not None:
        _stop_session(log, log.end_of_commands)
    return log


def _bounded(chunks: Iterable[bytes], place: object, limit: int) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if size > limit:
            raise InputError(f"is larger than the limit of {limit // MIB} MiB", place=place)
        yield chunk


def _read_agent_line(log: Log, time: float, text: str) -> None:
    log.is_checking_out = bool(_CHECKOUT_BEGINS.match(text))
    ends_commands = bool(_COMMANDS_END.match(text))
    if begins := _COMMANDS_BEGIN.match(text):
        log.commands_begin = time
        log.runs_directly = begins[1] in ("commands", "script")
    elif text.startswith("#") or "interrupted by a signal" in text:
        log.state = "canceled"
        ends_commands = True
    elif text.startswith(_ERROR_SIGN) and "Error" in text:
        if log.state is None:
            log.state = "canceled" if _KILLED.search(text) else "failed"
        ends_commands = True
    if ends_commands and log.commands_end is None:
        log.commands_end = time


def _read_claim_line(log: Log, time: float, text: str) -> None:
    session = _running_session(log)
    if log.claims.read(time, text, len(log.sessions)) and session:
        session.stop(time)


def _header(time: float, text: str, job: JobName | None) -> Header | None:
    if marker := _MARKER.match(text):
        jobs_shard = job.shard if job else None  # A named job says its shard once, and not in each marker.
        return Header(
            time, id=marker["id"][:_MAX_ID_CHARACTERS], shard=int(marker["shard"]) if marker["shard"] else jobs_shard
        )
    for header in command_headers():
        if found := header.pattern.match(text):
            number, total, preview = found.groups()
            return Header(time, int(number), int(total), preview[:_MAX_PREVIEW_CHARACTERS].strip())
    return None


def _read_runner_line(log: Log, time: float, text: str, blank_line_at: float | None) -> None:
    if text.startswith("=") and len(log.tables) < MAX_COMMANDS and (table := table_under(text)):
        log.tables.append(PrintedTable(time, table))
    session = _running_session(log)
    if opens_a_session(text) and not (session and session.may_nest):
        ids_left = log.sessions[-1].ids_left if log.sessions else MAX_IDS
        log.sessions.append(Session(time, ids_left))
        return
    if session:
        session.read(time, text, blank_line_at)
        log.evidence.note_session_line(len(log.sessions) - 1, session, text)
    elif closes_a_quiet_session(text):
        log.evidence.quiet_sessions += 1


def _running_session(log: Log) -> Session | None:
    """The last session, unless it has closed or a later command has begun."""
    if not log.sessions or not log.sessions[-1].is_open:
        return None
    session = log.sessions[-1]
    if log.headers and log.headers[-1].time > session.start:
        return None
    if log.claims.has_left_behind(len(log.sessions) - 1):
        return None
    return session


def _stop_session(log: Log, time: float) -> None:
    if session := _running_session(log):
        session.stop(time)
