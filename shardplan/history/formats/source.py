"""What a reader is given: the file, and what the import knows besides."""

import codecs
import hashlib
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from shardplan.config import Settings
from shardplan.errors import InputError
from shardplan.files import MIB, decode, read_chunks
from shardplan.history.formats.manifest_runs import ManifestsRead
from shardplan.history.logs.parsing import parse_json
from shardplan.history.logs.scan import MAX_LOG_BYTES, bounded
from shardplan.model import UNNUMBERED, Step

MAX_REPORT_BYTES = 256 * MIB  # Of any file that is held in memory whole.
_OPENING_BYTES = 64 * 1024  # Room for a header below any title rows.


class TimingFile:
    """It is read once, and only as far as is needed, so it may be a pipe, a download or a huge log."""

    def __init__(self, path: Path, download: Iterator[bytes] | None = None) -> None:
        self.path = path
        self.name = str(path)
        self._rest = download or read_chunks(path, MAX_LOG_BYTES)
        self._whole: bytes | None = None
        self.head = next(self._rest, b"")  # The first MiB.
        self.is_too_large_to_hold = not download and path.stat().st_size > MAX_REPORT_BYTES
        # The first text that is not blank. It only tells the file's kind, and may end in the middle of a character.
        self.opening = decode(self.head[:_OPENING_BYTES], self.name, errors="replace").lstrip()

    def place(self, line: int) -> str:
        return f"{self.name}:{line}"

    def chunks(self) -> Iterator[bytes]:
        """Streams the file. Nothing else can be read from it afterwards."""
        if self._whole is not None:
            return iter([self._whole])
        return chain([self.head], self._rest)

    def hold(self) -> bytes:
        """Reads all of it into memory."""
        if self.is_too_large_to_hold:
            message = f"is larger than the limit of {MAX_REPORT_BYTES // MIB} MiB"
            raise InputError(message, place=self.path, hint="Split it.")
        if self._whole is None:
            self._whole = b"".join(bounded(self.chunks(), self.path, MAX_REPORT_BYTES))
        return self._whole

    @cached_property
    def text(self) -> str:
        return decode(self.hold(), self.name)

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

    def json_lines(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each line that is an object, after its number. Other lines are other output, such as a compiler's."""
        for number, line in enumerate(io.StringIO(self.text, newline=None), 1):
            if line.lstrip().startswith("{"):
                yield number, parse_json(line.rstrip(), self.name, number)

    @cached_property
    def digest(self) -> str:
        """The same for the same content, whichever system saved it."""
        content = self.hold().replace(b"\r\n", b"\n").removeprefix(codecs.BOM_UTF8)
        return hashlib.sha256(content).hexdigest()[:12]


@dataclass(frozen=True)
class Context:
    step: str = ""  # For records that name no step themselves.
    build: str = ""  # The same for the build.
    steps: Sequence[Step] = ()  # Those of the pipelines in the checkout.
    settings: Settings = field(default_factory=Settings)
    warn: Callable[[str], None] = lambda _: None
    manifests: ManifestsRead = field(default_factory=ManifestsRead)

    def build_of(self, file: TimingFile) -> str:
        """Unless the user names the build, each file is one."""
        return self.build or UNNUMBERED + file.digest
