"""What a timing format must offer, and what it is given to work with."""

import codecs
import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from shardplan.config import Settings
from shardplan.errors import InputError
from shardplan.files import MIB, decode, read_chunks
from shardplan.history.logs.json_text import parse_json
from shardplan.history.logs.log import MAX_LOG_BYTES
from shardplan.model import UNNUMBERED, Job, Run, Step

MAX_REPORT_BYTES = 256 * MIB  # Of any file that is held in memory whole.
LATEST_EPOCH_SECONDS = 2e11  # Well before the year 9999, where Python's dates end.
_OPENING_BYTES = 64 * 1024  # Room for a header below any title rows.


class TimingFile:
    """A file to import. It is read once, and only as far as is needed, so it may be a pipe or a huge log."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = str(path)
        self._rest = read_chunks(path, MAX_LOG_BYTES)
        self._whole: bytes | None = None
        self.head = next(self._rest, b"")  # The first MiB.
        # The first text that is not blank. It only tells the file's kind, and may end in the middle of a character.
        self.opening = decode(self.head[:_OPENING_BYTES], self.name, errors="replace").lstrip()

    def place(self, line: int) -> str:
        return f"{self.name}:{line}"

    def chunks(self) -> Iterator[bytes]:
        """Streams the file. Nothing else can be read from it afterwards."""
        if self._whole is not None:
            return iter([self._whole])
        return chain([self.head], self._rest)

    @property
    def data(self) -> bytes:
        if self._whole is None:
            self._whole = self._read_whole()
        return self._whole

    @cached_property
    def text(self) -> str:
        return decode(self.data, self.name)

    @cached_property
    def json(self) -> Any:
        """The JSON object or array that the file holds, or None if it holds something else."""
        if not self.opening.startswith(("{", "[")):
            return None
        text = self.text
        try:
            return parse_json(text, self.name)
        except InputError:
            return None

    @cached_property
    def digest(self) -> str:
        """The same for the same content, whichever system saved it."""
        content = self.data.replace(b"\r\n", b"\n").removeprefix(codecs.BOM_UTF8)
        return hashlib.sha256(content).hexdigest()[:12]

    def _read_whole(self) -> bytes:
        data = bytearray()
        for chunk in self.chunks():
            data += chunk
            if max(len(data), self.path.stat().st_size) > MAX_REPORT_BYTES:
                message = f"is larger than the limit of {MAX_REPORT_BYTES // MIB} MiB"
                raise InputError(message, place=self.path, hint="Split it.")
        return bytes(data)


@dataclass(frozen=True)
class Context:
    """What one import knows besides its files."""

    step: str = ""  # For records that name no step themselves.
    build: str = ""  # The same for the build.
    steps: Sequence[Step] = ()  # Those of the pipelines in the checkout.
    settings: Settings = field(default_factory=Settings)
    warn: Callable[[str], None] = lambda _: None
    notes: dict[str, Any] = field(default_factory=dict)  # What a format keeps between files, under its name.

    def build_of(self, file: TimingFile) -> str:
        """Unless the user names the build, each file is one."""
        return self.build or UNNUMBERED + file.digest

    def jobs_of_report(self, file: TimingFile, run: Run, source: str, date: str = "") -> list[Job]:
        """The record of a report that only lists tests and their times. An empty report has none."""
        if not run.tests and not run.failed and not run.skipped:
            self.warn(f"{file.name}: lists no test")
            return []
        job = Job(
            step=self.step,
            build=self.build_of(file),
            job=file.digest,
            state="failed" if run.failed.keys() - run.tests.keys() else "passed",
            date=date,
            source=source,
            runs=[run],
        )
        return [job]


@dataclass(frozen=True)
class Format:
    name: str  # What `import` calls a file that it has read.
    description: str  # How it appears in the list of what can be imported, such as "a manifest".
    precedence: int  # Formats are tried, and listed, in this order, lowest first.
    recognise: Callable[[TimingFile], bool]  # By the content, never by the file's name.
    read: Callable[[TimingFile, Context], list[Job]]  # Raises InputError for a damaged file.


def iso_time(epoch_seconds: float) -> str:
    """The name of a build or a job that has no other. Such names sort by time."""
    moment = datetime.fromtimestamp(min(epoch_seconds, LATEST_EPOCH_SECONDS), timezone.utc)
    return moment.isoformat(timespec="milliseconds")
