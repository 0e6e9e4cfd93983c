"""Scans a job log once, and cuts it into parts. It knows nothing of the job's script.

A part starts at each line that announces a command. There are three kinds of such line, and once a log has shown a
more exact kind, the others no longer start a part.
"""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from shardplan.errors import InputError
from shardplan.files import MIB, decode
from shardplan.history.logs.lines import CLAIM_START, MARKER_START, LogLines, has_timestamps, header_starts
from shardplan.history.logs.manifests import ClaimResult, Manifest, manifests_in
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
from shardplan.pipeline import COMBINATION_START, command_headers, read_printed_header
from shardplan.runtime.manifest import LOG_PREFIX

# These bound the time and the memory that one log can take.
MAX_LOG_BYTES = 2048 * MIB
_MAX_REPLY_BYTES = 256 * MIB  # A log inside JSON cannot be streamed.
_MAX_COMBINATION_CHARACTERS = 2000  # Buildkite allows six names and values of 128 bytes.
_MAX_COMMANDS = 20_000  # Parts and sessions together.
_MAX_MANIFEST_BYTES = 32 * MIB
_MAX_TABLE_ROWS = 3 * MAX_IDS  # A test has a row for each of its three phases.
_MAX_PREVIEW_CHARACTERS = 200
_MAX_REMARK_CHARACTERS = 300  # It may be quoted in each of thousands of findings.

_MARKER = re.compile(re.escape(MARKER_START) + r"(?P<id>\w{1,64})\w*(?: shard (?P<shard>\d{1,6})|\s*$)")
_CLAIM = re.compile(
    re.escape(CLAIM_START) + r"(?P<id>\w{1,64}) shard (?P<shard>\d{1,6})/(?P<count>\d{1,6}) retry (?P<retry>\d{1,9}): "
    r"(?:ended with (?P<status>\d{1,3})|(?P<outcome>claimed|unclaimed|taken|left|passed))\b(?P<remark>.*)"
)
_HOLDER = re.compile(r"shard (\d{1,6}) holds it")
_LEFT_BY_THE_PLAN = "it is for other shards"  # Any other remark on such a line is the store's fault.
_FAILED_IMPORT = tuple(f'{kind}: Error importing plugin "shardplan_runtime' for kind in ("ERROR", "ImportError"))

_ERROR_SIGN = "\N{POLICE CARS REVOLVING LIGHT}"
_AGENT_LINE_STARTS = ("~~~ ", _ERROR_SIGN, "# Received cancel")
_COMMANDS_BEGIN = re.compile(r"~~~ Running (commands|script|.*(?<!-)\bcommand hook)")
_COMMANDS_END = re.compile(r"~~~ (Running .*(post-command|pre-artifact|pre-exit) hook|Uploading artifacts)")
_CHECKOUT_BEGINS = re.compile(r"~~~ (Preparing working directory|Running .*(?<!-)\bcheckout hook)")
_CHECKED_OUT = re.compile(r"HEAD is now at (?P<commit>[0-9a-f]{4,64})\b")
_KILLED = re.compile(r"Error: The command exited with status -1(?!\d)")
# A JSON object in which only plain fields come before "content".
_LOG_REPLY = re.compile(rb'(\xef\xbb\xbf)?\s*\{(\s*"\w+":\s*("[^"]*"|\d+|\[[\d,\s]*\]),)*\s*"content":\s*"')


class Opener(IntEnum):
    """The kind of line that starts a part, from the least exact to the most."""

    NONE = 0  # The log's start.
    HEADER = 1  # A dialect's, which comes even where a guard then skips the command.
    MARKER = 2  # Ours, which comes only where the command runs.
    CLAIM = 3  # A shared step's, which also says when the command ends.


class Header(NamedTuple):
    number: int
    total: int
    preview: str


class SharedJob(NamedTuple):
    shard: int
    shards: int
    retry: int


@dataclass
class Part:
    opener: Opener
    start: float
    end: float | None = None  # None if the job's commands end in it.
    number: int = 0  # From its header.
    command_id: str = ""  # From its marker or claim.
    claim: ClaimResult | None = None
    sessions: list[Session] = field(default_factory=list)
    manifest_lines: list[str] = field(default_factory=list)
    failed_imports: int = 0  # How many pytests stopped because they could not import the runtime.
    place: str = ""

    @cached_property
    def manifests(self) -> list[Manifest]:
        return manifests_in(self.manifest_lines, self.place)


@dataclass
class ScannedLog:
    """In a log with no timestamps, `first` and `last` are None, and the other times only give the order."""

    parts: list[Part]
    first: float | None = None
    last: float | None = None
    script: str = ""  # As the agent printed it.
    commit: str = ""  # As git abbreviated it.
    named_job: JobName | None = None  # What a named job's first command printed.
    gpus: int | None = None  # Those that it printed, if it is smaller than its step.
    shared_job: SharedJob | None = None  # None too where a shared job failed before its first test.
    combination: str = ""  # What the first command of a matrix job printed.
    marked_shard: int | None = None
    headers: list[Header] = field(default_factory=list)
    lacks_commands: bool = False  # Its last announcement is a header that promises more.
    claims: dict[str, ClaimResult] = field(default_factory=dict)  # By command id.
    sessions: list[Session] = field(default_factory=list)
    quiet_sessions: int = 0  # How many ran to their end under `-q`. They are not among `sessions`.
    tables: list[tuple[float, DurationsTable]] = field(default_factory=list)  # Each after the time of its title.
    commands_begin: float | None = None  # None where a plugin's hook runs them, which may pull an image first.
    commands_end: float | None = None
    agents_state: State | None = None  # None where the agent reports no failure.

    @property
    def opener(self) -> Opener:
        """The most exact kind that it shows."""
        return self.parts[-1].opener

    @property
    def command_ids(self) -> set[str]:
        return {part.command_id for part in self.parts if part.opener is self.opener}

    @property
    def is_shared(self) -> bool:
        return self.shared_job is not None

    @property
    def shard(self) -> int | None:
        """The one that the job took itself for."""
        job = self.shared_job or self.named_job
        if self.marked_shard is None and job:
            return job.shard
        return self.marked_shard

    @property
    def manifests(self) -> list[Manifest]:
        return [manifest for part in self.parts for manifest in part.manifests]

    @property
    def end_of_commands(self) -> float:
        """In a log with no timestamps, and no sign of their end, it is later than any line."""
        if self.commands_end is not None:
            return self.commands_end
        return math.inf if self.last is None else self.last

    @property
    def state(self) -> State:
        """How the job ended, for a log that comes with no word from Buildkite's API."""
        if self.agents_state:
            return self.agents_state
        last = self.parts[-1]
        if last.claim and last.claim.runs and last.claim.status is None:
            # Under `-e`, a command that fails prints no end.
            return "failed" if last.sessions and last.sessions[-1].failures else "canceled"
        if last.claim:
            return "failed" if any(claim.status for claim in self.claims.values()) else "passed"
        if self.lacks_commands or (self.sessions and self.sessions[-1].is_open):
            return "canceled"
        return "failed" if self.sessions and self.sessions[-1].failures else "passed"


def is_log_reply(head: bytes) -> bool:
    """Whether these are the first bytes of the API's JSON reply that holds a log."""
    return bool(_LOG_REPLY.match(head))


def is_log(head: bytes) -> bool:
    """An audit needs no times, so a log without timestamps will do."""
    if is_log_reply(head) or has_timestamps(head) or head.startswith(b"+++ "):
        return True
    lines = b"\n" + head
    starts = ("~~~ ", CLAIM_START, *header_starts())
    return any(f"\n{start}".encode() in lines for start in starts)


def scan_log(chunks: Iterable[bytes], place: object) -> ScannedLog:
    """Of a raw log, or one inside the API's JSON reply. The first chunk must be large enough to tell which."""
    rest = iter(chunks)
    head = next(rest, b"")
    chunks = chain([head], rest)
    if is_log_reply(head):
        reply = b"".join(bounded(chunks, place, _MAX_REPLY_BYTES))
        content = parse_json(decode(reply, place), str(place))["content"]
        chunks = [str(content).encode(errors="replace")]

    lines = LogLines(bounded(chunks, place, MAX_LOG_BYTES))
    scanner = _Scanner(str(place))
    for number, (time, text, blank_line_at) in enumerate(lines):
        scanner.read(number if time is None else time, text, blank_line_at)
    log = scanner.log
    log.first = lines.first
    log.last = lines.last
    log.script = lines.echo
    if (log.last or 0) - (log.first or 0) > MAX_SECONDS:
        raise InputError("has timestamps more than 30 days apart", place=place, hint="Download the log again.")
    if log.last is not None:
        scanner.stop_session(log.end_of_commands)
    return log


def bounded(chunks: Iterable[bytes], place: object, limit: int) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if size > limit:
            raise InputError(f"is larger than the limit of {limit // MIB} MiB", place=place, hint="Split it.")
        yield chunk


class _Scanner:
    def __init__(self, place: str) -> None:
        self._place = place
        self._part = Part(Opener.NONE, 0.0, place=place)
        self._session: Session | None = None  # The one that is running.
        self._is_checking_out = False  # Plugins and tests check out other repositories, at other times.
        self._manifest_bytes = 0
        self._table_rows = 0
        self._header_starts = header_starts()
        self.log = ScannedLog([self._part])

    def read(self, time: float, text: str, blank_line_at: float | None) -> None:
        log = self.log
        if text.startswith(LOG_PREFIX):
            self._manifest_bytes += len(text)
            if self._manifest_bytes <= _MAX_MANIFEST_BYTES:
                self._part.manifest_lines.append(text)
        elif claim := _CLAIM.match(text):
            self._read_claim(time, claim)
        elif not (log.named_job or log.sessions) and (job := read_printed_header(text)):
            log.named_job = job.name
            log.gpus = job.gpus or None
        elif text.startswith(COMBINATION_START) and not (log.combination or log.sessions):
            log.combination = text.removeprefix(COMBINATION_START).strip()[:_MAX_COMBINATION_CHARACTERS]
        elif text.startswith(_AGENT_LINE_STARTS):
            self._read_agent_line(time, text)
        elif text.startswith(self._header_starts):
            self._read_header(time, text)
        elif checked_out := _CHECKED_OUT.match(text):
            if self._is_checking_out and not log.commit:
                log.commit = checked_out["commit"]
        elif text.startswith(_FAILED_IMPORT):
            self._part.failed_imports += 1
        else:
            self._read_pytest_line(time, text, blank_line_at)
        announced = max(len(log.parts) - 1, len(log.headers))
        if announced + len(log.sessions) > _MAX_COMMANDS:
            message = f"shows more than the limit of {_MAX_COMMANDS:,} commands"
            raise InputError(message, place=self._place, hint="Give one job's log in each file.")

    def stop_session(self, time: float) -> None:
        if self._session:
            self._session.stop(time)
            self._session = None

    def _open(self, part: Part) -> None:
        self.stop_session(part.start)
        if part.opener < self._part.opener:
            return
        if self._part.end is None:
            self._part.end = part.start
        part.place = self._place
        self._part = part
        self.log.parts.append(part)

    def _read_header(self, time: float, text: str) -> None:
        log = self.log
        if marker := _MARKER.match(text):
            if marker["shard"] and log.marked_shard is None:
                log.marked_shard = int(marker["shard"])
            part = self._part
            if part.claim and part.command_id == marker["id"] and part.end is None:
                part.start = time  # No part of the claim counts as the command's time.
            log.lacks_commands = False
            log.commands_end = None
            self._open(Part(Opener.MARKER, time, command_id=marker["id"]))
        elif header := _header_in(text):
            log.headers.append(header)
            log.lacks_commands = header.number < header.total
            log.commands_end = None
            self._open(Part(Opener.HEADER, time, number=header.number))

    def _read_claim(self, time: float, line: re.Match[str]) -> None:
        log = self.log
        job = SharedJob(int(line["shard"]), int(line["count"]), int(line["retry"]))
        if job.shard >= job.shards or log.shared_job not in (None, job):
            return  # A test may print the lines of another job.
        if line["outcome"] and line["id"] not in log.claims:
            log.shared_job = job
            claim = log.claims[line["id"]] = _claim_in(line)
            self._open(Part(Opener.CLAIM, time, command_id=line["id"], claim=claim))
        elif line["status"] and self._part.claim and self._part.command_id == line["id"]:
            self.stop_session(time)
            self._part.claim.status = int(line["status"])
            if self._part.end is None:
                self._part.end = time

    def _read_agent_line(self, time: float, text: str) -> None:
        log = self.log
        self._is_checking_out = bool(_CHECKOUT_BEGINS.match(text))
        ends_commands = bool(_COMMANDS_END.match(text))
        if begins := _COMMANDS_BEGIN.match(text):
            log.commands_begin = time if begins[1] in ("commands", "script") else None
        elif text.startswith("#") or "interrupted by a signal" in text:
            log.agents_state = "canceled"
            ends_commands = True
        elif text.startswith(_ERROR_SIGN) and "Error" in text:
            if log.agents_state is None:
                log.agents_state = "canceled" if _KILLED.search(text) else "failed"
            ends_commands = True
        if ends_commands and log.commands_end is None:
            log.commands_end = time

    def _read_pytest_line(self, time: float, text: str, blank_line_at: float | None) -> None:
        log = self.log
        if log.tables and (row := row_in(text)):
            self._table_rows += 1
            if self._table_rows > _MAX_TABLE_ROWS:
                log.tables.clear()
            elif row.seconds <= MAX_SECONDS:
                log.tables[-1][1].add(row)
            return
        if text.startswith("=") and len(log.tables) < _MAX_COMMANDS and (table := table_under(text)):
            log.tables.append((time, table))

        if opens_a_session(text) and not (self._session and self._session.may_nest):
            self._open_session(time)
        elif self._session:
            self._session.read(time, text, blank_line_at)
            if not self._session.is_open:
                self._session = None
        elif closes_a_quiet_session(text):
            log.quiet_sessions += 1

    def _open_session(self, time: float) -> None:
        sessions = self.log.sessions
        ids_left = sessions[-1].ids_left if sessions else MAX_IDS
        self._session = Session(time, ids_left, after_manifests=bool(self._part.manifest_lines))
        sessions.append(self._session)
        if self._part.end is None:
            self._part.sessions.append(self._session)


def _header_in(text: str) -> Header | None:
    for header in command_headers():
        if found := header.pattern.match(text):
            number, total, preview = found.groups()
            return Header(int(number), int(total), preview[:_MAX_PREVIEW_CHARACTERS].strip())
    return None


def _claim_in(line: re.Match[str]) -> ClaimResult:
    claim = ClaimResult.model_validate({"outcome": line["outcome"]})
    remark = line["remark"].strip().removeprefix("(").removesuffix(")")[:_MAX_REMARK_CHARACTERS]
    if holder := _HOLDER.fullmatch(remark):
        claim.holder = int(holder[1])
    elif claim.outcome in ("unclaimed", "left") and remark != _LEFT_BY_THE_PLAN:
        claim.fault = remark
    return claim
