"""What happened when in one job log: commands' headers, pytest sessions and the end."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from shardplan.errors import InputError
from shardplan.files import MIB, decode_as_saved
from shardplan.ingest.json_text import parse_json
from shardplan.ingest.log_lines import LogLines
from shardplan.model.job import MAX_SECONDS, State
from shardplan.runners.base import MAX_IDS, Session
from shardplan.runners.table import output_readers

MAX_LOG_BYTES = 2048 * MIB
MAX_REPLY_BYTES = 256 * MIB  # a log inside JSON cannot be streamed
MAX_COMMANDS = 20_000  # headers and pytest sessions in one log
MAX_MANIFEST_BYTES = 32 * MIB

_NUMBERED = re.compile(r"\+\+\+ :test_tube: Command \((\d{1,6})/(\d{1,6})\): ?(.*)")
_MARKER = re.compile(r"\+\+\+ shardplan run (\w+) shard (\d{1,6})")
_COMMANDS_BEGIN = re.compile(r"~~~ Running (commands|script|.*(?<!-)\bcommand hook)")
_COMMANDS_END = re.compile(r"~~~ (Running .*(post-command|pre-artifact|pre-exit) hook|Uploading artifacts)")
_EXITED = re.compile(r"Error: The command exited with status (-?\d+)")


@dataclass(frozen=True)
class Header:
    """vLLM's header has a number, a total and a preview; our marker has an id and a shard."""

    time: float
    number: int = 0
    total: int = 0
    preview: str = ""
    id: str = ""
    shard: int | None = None


@dataclass
class Log:
    first: float | None = None
    last: float | None = None
    script: str = ""
    headers: list[Header] = field(default_factory=list)
    sessions: list[Session] = field(default_factory=list)
    commands_begin: float | None = None
    runs_directly: bool = False  # no plugin's hook, which may pull an image first
    commands_end: float | None = None
    state: State | None = None  # None: the log shows no failure
    manifest_lines: list[str] = field(default_factory=list)


def scan_log(chunks: Iterable[bytes], place: object) -> Log:
    """In a log with no timestamps, `first` is None and times only give the order."""
    log, lines = Log(), LogLines(_bounded(chunks, place))
    manifest_bytes = 0
    for number, (stamped, text, blank_line_at) in enumerate(lines):
        time = number if stamped is None else stamped
        if text.startswith("shardplan-manifest "):
            manifest_bytes += len(text)
            log.manifest_lines += [text] if manifest_bytes <= MAX_MANIFEST_BYTES else []
        elif not _read_agent_line(log, time, text):
            _read_command_line(log, time, text, blank_line_at)
        if len(log.headers) + len(log.sessions) > MAX_COMMANDS:
            message = f"shows more than the limit of {MAX_COMMANDS:,} commands"
            raise InputError(message, place=place, hint="Give one job's log in each file.")
    log.first, log.last, log.script = lines.first, lines.last, lines.echo
    if (log.last or 0) - (log.first or 0) > MAX_SECONDS:
        raise InputError("has timestamps more than 30 days apart", place=place, hint="Download the log again.")
    _close_session(log, log.commands_end or log.last or 0.0)
    return log


def is_log_reply(head: bytes) -> bool:
    return bool(re.match(rb'(\xef\xbb\xbf)?\s*\{(\s*"\w+":\s*("[^"]*"|\d+|\[[\d,\s]*\]),)*\s*"content":\s*"', head))


def unwrapped_reply(head: bytes, chunks: Iterable[bytes], place: object) -> Iterable[bytes]:
    """The log itself, where it came inside the API's JSON reply."""
    if not is_log_reply(head):
        return chunks
    reply = parse_json(decode_as_saved(b"".join(_bounded(chunks, place, MAX_REPLY_BYTES))), str(place))
    return [str(reply["content"]).encode(errors="replace")]


def _bounded(chunks: Iterable[bytes], place: object, limit: int = MAX_LOG_BYTES) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if size > limit:
            raise InputError(f"is larger than the limit of {limit // MIB} MiB", place=place)
        yield chunk


def _read_agent_line(log: Log, time: float, text: str) -> bool:
    if not text.startswith(("~~~ ", "\N{POLICE CARS REVOLVING LIGHT}", "# Received cancel")):
        return False
    ends = bool(_COMMANDS_END.match(text))
    if begins := _COMMANDS_BEGIN.match(text):
        log.commands_begin, log.runs_directly = time, begins[1] in ("commands", "script")
    elif text.startswith("#") or "interrupted by a signal" in text:
        log.state, ends = "canceled", True
    elif "Error" in text and not text.startswith("~"):
        exited = _EXITED.search(text)
        log.state, ends = log.state or ("canceled" if exited and exited[1] == "-1" else "failed"), True
    if ends and log.commands_end is None:
        log.commands_end = time
    return True


def _read_command_line(log: Log, time: float, text: str, blank_line_at: float | None) -> None:
    session = log.sessions[-1] if log.sessions and log.sessions[-1].is_open else None
    after_header = bool(session and log.headers and log.headers[-1].time > session.start)
    if header := _header(time, text):
        _close_session(log, time)
        log.headers.append(header)
        log.commands_end = None
    elif output_readers()[0].starts_session(text) and (not session or after_header or not session.may_nest):
        log.sessions.append(
            output_readers()[0].new_session(time, log.sessions[-1].ids_left if log.sessions else MAX_IDS)
        )
    elif session and not after_header:
        session.read(time, text, blank_line_at)


def _header(time: float, text: str) -> Header | None:
    if not text.startswith("+++ "):
        return None
    if numbered := _NUMBERED.match(text):
        return Header(time, int(numbered[1]), int(numbered[2]), numbered[3][:200].strip())
    marker = _MARKER.match(text)
    return Header(time, id=marker[1][:64], shard=int(marker[2])) if marker else None


def _close_session(log: Log, time: float) -> None:
    if (
        log.sessions
        and log.sessions[-1].is_open
        and not (log.headers and log.headers[-1].time > log.sessions[-1].start)
    ):
        log.sessions[-1].stop(time)
