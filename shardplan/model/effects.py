"""What running a command would do, as far as its text and the checkout show."""

from dataclasses import dataclass
from typing import NamedTuple

from shardplan.model.folder import Folder


class RunnerCall(NamedTuple):
    """A known test runner's own call, which may stand in a script, a Makefile or the like."""

    words: tuple[str, ...]  # With its wrappers, such as `uv run`.
    folder: Folder | None  # None after a `cd` to a place that the text does not show.
    is_direct: bool  # It is in the command's own text.


class FileText(NamedTuple):
    name: str
    text: str


@dataclass(frozen=True)
class Conventions:
    """What a dialect's project has settled about its scripts, so that they need not be read."""

    test_folders: tuple[str, ...] = ()  # A script below a folder of such a name is a test.
    setup_scripts: tuple[str, ...] = ()  # Globs for the scripts that are set-up, unless they are seen to run tests.


@dataclass(frozen=True)
class Effects:
    runs_tests: bool = False
    runner_calls: tuple[RunnerCall, ...] = ()
    doubt: str = ""  # The first thing that could not be seen into. It completes a sentence about the command.

    # What it leaves in the step's shell.
    changes_shell: bool = False
    ends_the_job: bool = False  # It may `exit` with no failure.
    sets_errexit: bool | None = None  # False for `set +e`, and None if it leaves that as it was.
    sourced: tuple[str, ...] = ()  # The text of each script that it sources.
    unread_source: str = ""  # The first one that could not be read.
    ends_in: Folder | None = None  # The working directory that it leaves, where that is in the checkout.

    # What it does to the machine. A test's own output counts only in `outputs`.
    prepares: frozenset[str] = frozenset()  # The calls that install, build, write or remove something.
    outputs: frozenset[str] = frozenset()  # The files that it writes from its first test on.
    inputs: frozenset[str] = frozenset()  # Globs for the files that it may expect to find.
    reads_files: bool = False
    writes_files: bool = False
    writes_outside: bool = False  # To a place that other jobs may see.
    after_its_tests: tuple[str, ...] = ()  # The calls that follow a test in it, and may rely on all of them.

    reads_index: str = ""  # The first file that it runs which may read the shard index.
    calls: tuple[tuple[str, ...], ...] = ()  # Each call that was read, in order, as its assignments and words.
    runs_exec: bool = False  # It calls `shardplan exec`.
    files_read: tuple[FileText, ...] = ()  # The scripts and task files that it runs.
