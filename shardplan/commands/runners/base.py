"""What a test runner must offer."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Protocol, runtime_checkable

from shardplan.model import Folder, TestCall

# The most test ids that are kept from one log, which bounds its memory. Later tests count towards their files.
MAX_IDS = 200_000


class Session(Protocol):
    """One run of a runner, which is read line by line from a job's log. Times are those of the log's lines."""

    start: float
    end: float | None  # The time of the runner's closing line, once that has been read.
    failures: int  # As the closing line counts them.
    running: str  # The file or test that was running at the last line read.
    ids_left: int  # How many more test ids this log may record. The next session goes on from here.

    @property
    def seconds(self) -> Mapping[str, float]:
        """The time of each file or test id, in the order in which they ran."""

    @property
    def skipped(self) -> Collection[str]:
        """Those of them that were skipped."""

    @property
    def is_open(self) -> bool:
        """Whether the closing line is still to come."""

    @property
    def may_nest(self) -> bool:
        """Whether a session that starts now may have been started by one of this one's tests."""

    def read(self, time: float, text: str, blank_line_at: float | None = None) -> None:
        """Takes the next line. `blank_line_at` is the time of an empty line just above a `===` rule."""

    def stop(self, time: float) -> None:
        """Notes that the log, or the command, ended with no closing line."""

    def passed(self, name: str) -> bool:
        """Whether the output shows that this file or test passed."""


class OutputReader(Protocol):
    """Reads a runner's output in a job's log."""

    @property
    def line_starts(self) -> bytes:
        """A regular expression for the start of each line that a session needs. It sees no other line."""

    def starts_session(self, text: str) -> bool: ...

    def new_session(self, start: float, ids_left: int) -> Session: ...


class Runner(Protocol):
    @property
    def name(self) -> str:
        """What its calls carry as their `runner`."""

    @property
    def precedence(self) -> int:
        """Runners are asked in this order, lowest first."""

    @property
    def output_reader(self) -> OutputReader | None:
        """None where logs give only the time of the whole command."""

    def calls_in(self, text: str) -> tuple[TestCall, ...]:
        """Each call of this runner in a shell command."""

    def is_visible(self, folder: Folder, call: TestCall) -> bool:
        """Whether the checkout holds what the call runs, so that a file's absence means that it was deleted."""

    def selected_files(self, folder: Folder, call: TestCall) -> list[str]:
        """The files in the checkout that the call is sure to run, sorted, as the command spells them."""


@runtime_checkable
class CuttingRunner(Runner, Protocol):
    """A runner whose calls the runtime can cut across shards."""

    def possible_files(self, folder: Folder, call: TestCall) -> list[str]:
        """As `selected_files`, but with those too that a filter or the configuration may leave out."""

    def tests_in(self, folder: Folder, call: TestCall, file: str) -> dict[str, int]:
        """About how many cases each test function has, by its name within the file."""

    def must_stay_whole(self, path: Path) -> bool:
        """Whether the file's tests rely on one another."""

    def default_options(self, folder: Folder) -> str:
        """The options that the project's configuration adds to every call."""

    def shares_fixtures(self, path: Path, *, across_files: bool) -> bool:
        """Whether the file's tests can see a fixture that outlives a test or, with `across_files`, a file."""
