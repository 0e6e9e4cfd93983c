"""A step's commands: what each does, and any sharding that is written round it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from shardplan.model.names import RecordedGoal, command_id
from shardplan.runtime.ownership import Owners


@dataclass(frozen=True)
class Folder:
    """A job's working directory, as a place in the local checkout."""

    path: Path = Path()
    mount: str = ""  # The absolute path at which the job sees the checkout, where that is known.

    def locate(self, name: str) -> Path:
        """The local path of what a command that runs here calls `name`."""
        return _as_path(self.place_of(name))

    def place_of(self, name: str) -> str:
        """The same as text, which costs far less for thousands of files."""
        if self.mount and (name == self.mount or name.startswith(self.mount + "/")):
            return name.removeprefix(self.mount).strip("/") or "."
        return os.path.normpath(os.path.join(self.path, name))  # noqa: PTH118

    def entered(self, name: str) -> "Folder":
        """The working directory after `cd name`."""
        return Folder(self.locate(name), self.mount)


_as_path = lru_cache(maxsize=8192)(Path)


@dataclass(frozen=True)
class TestCall:
    targets: tuple[str, ...]  # Paths and test ids, as the command spells them.
    ignored: tuple[str, ...] = ()  # Paths and globs that the command leaves out.
    filtered: bool = False  # An option, such as pytest's -k, leaves out some tests of the targets.
    by_package: bool = False  # The targets are installed packages, so they are not in the checkout.
    can_be_cut: bool = False  # The runtime can give each shard a part of its tests.
    rootdir: str = ""  # The folder that its reports name files from, where an option sets that.
    is_pytest: bool = True  # Any other runner is taken to run the paths on its line.
    config: str = ""  # The configuration file that it names.
    is_certain: bool = True  # False where only the job can tell which files it runs, so that none may be listed.

    def leaves_out(self, path: str) -> bool:
        for ignored in self.ignored:
            if path == ignored or path.startswith(ignored + "/") or fnmatchcase(path, ignored):
                return True
        return False


class CodeLine(NamedTuple):
    """Some code, and where it stands."""

    text: str
    file: str = ""  # Empty in a command's own text, whose first line is line 1.
    line: int = 1
    trap: str = ""  # The call of `trap` through which it runs.

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"


class RunnerCall(NamedTuple):
    """A known test runner's own call, which may stand in a script, a Makefile or the like."""

    words: tuple[str, ...]  # With its wrappers, such as `uv run`.
    folder: Folder | None  # None after a `cd` to a place that the text does not show.
    is_direct: bool  # It is in the command's own text.
    code: CodeLine
    is_conditional: bool = False  # It stands in a branch.
    is_reached: bool = True  # False in a branch that the script's arguments rule out.
    container: tuple[str, ...] = ()  # The call of docker that runs it, up to the command that the container is given.


# What a call that cannot be seen into looks to be for. The first three concern its own job alone.
Purpose = Literal["own job", "service", "own logs", "publishes", "tests", "unknown"]


class UnknownCall(NamedTuple):
    code: CodeLine
    purpose: Purpose

    @property
    def serves_its_job(self) -> bool:
        return self.purpose in ("own job", "service", "own logs")


class FileText(NamedTuple):
    name: str
    text: str


@dataclass(frozen=True)
class Conventions:
    """What a dialect's project has settled about its scripts, so that they need not be read."""

    test_folders: tuple[str, ...] = ()  # A script below a folder of such a name is a test.
    setup_scripts: tuple[str, ...] = ()  # Globs for the scripts that are set-up, unless they are seen to run tests.


@dataclass
class Effects:
    """What a command does. It is filled in as the command is read, and never changed after that."""

    runner_calls: list[RunnerCall] = field(default_factory=list)
    doubt: str = ""  # The first thing that could not be seen into. It completes a sentence about the command.
    unknown_calls: list[UnknownCall] = field(default_factory=list)
    early_exits: list[CodeLine] = field(default_factory=list)  # Where it may pass before its first test.

    # What it leaves in the step's shell.
    changes_shell: bool = False
    ends_the_job: bool = False  # It may `exit` with no failure.
    sets_errexit: bool | None = None  # False for `set +e`, and None if it leaves that as it was.
    sourced: list[str] = field(default_factory=list)  # The text of each script that it sources.
    unread_source: str = ""  # The first one that could not be read.

    # What it does to the machine. A test's own output counts only in `outputs`.
    prepares: set[str] = field(default_factory=set)  # The calls that install, build, write or remove something.
    outputs: set[str] = field(default_factory=set)  # The files that it writes from its first test on.
    inputs: set[str] = field(default_factory=set)  # Globs for the files that it may expect to find.
    reads_files: bool = False
    writes_files: bool = False
    writes_outside: bool = False  # To a place that other jobs may see.
    after_its_tests: list[CodeLine] = field(default_factory=list)  # The later calls that may rely on all its tests.

    reads_index: str = ""  # The first file that it runs which may read the shard index.
    calls: list[tuple[str, ...]] = field(default_factory=list)  # Each that was read, as its assignments and words.
    runs_exec: bool = False  # It calls `shardplan exec`.
    files_read: list[FileText] = field(default_factory=list)  # The scripts and task files that it runs.

    @property
    def runs_tests(self) -> bool:
        return bool(self.runner_calls)

    @property
    def reached_runner_calls(self) -> list[RunnerCall]:
        return [call for call in self.runner_calls if call.is_reached]


class PlannedCommand(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    # start.sh looks for these two between `id` and `command`. They are the command's `Route`.
    hides: list[str] = []
    plain_path: bool = False
    command: str
    nth: int = 1
    shards: Annotated[list[int], Field(min_length=1)]
    plugin: bool = True  # False means that the command runs whole and leaves no manifest.
    units: dict[str, int] = {}
    collect: Literal["all", "own"] = "all"
    coverage: bool = False  # A follow-up job combines its coverage.
    reports: list[str] = []  # The files that each shard writes under a name of its own.
    harmless_hooks: list[str] = []  # Globs for the checkout's hooks that may judge a shard's part.
    hooks: dict[str, str] = {}  # The others that could, and were read, as each one's name by the digest of its source.
    features: list[str] = []  # What it needs of the runtime beyond the core.

    # These are set only where shards share work. `shards` and `units` then give the planned owners.
    takers: list[int] = []  # The shards that may run the command, or some of it.
    stretch: int = 0  # The run of tests, with no set-up between them, that it was planned in.
    order: list[str] = []  # A cut command's units, in the order of claiming.
    only: dict[str, list[int]] = {}  # The takers of each unit that has fewer than the command.
    together: list[list[str]] = []  # The units that are one claim.
    claim: str = ""  # Where whole commands are one claim, the id of the first.
    script: bool = False  # It may start several pytest sessions.

    # These are set only where some jobs are smaller than the step.
    new_files_on: list[int] = []  # Its full-size shards, if it also has smaller ones.
    needs: dict[str, int] = {}  # Globs for the files that a smaller job may run, with the GPUs that each needs.
    cases: dict[str, str] = {}  # By function, a word for each case that a full-size job collected.
    skips: list[str] = []  # The cases, functions and modules that a full-size job skipped.
    as_skipped: dict[str, tuple[str, str]] = {}  # By their function: that build, and a digest of its text then.


@dataclass(frozen=True)
class Split:
    """How a command is cut, or claimed, today."""

    count: int
    planned: PlannedCommand
    whole_plan: Sequence[PlannedCommand] = ()
    smaller: Mapping[int, int] = field(default_factory=dict)  # The GPUs of each shard that is smaller than the step.

    @cached_property
    def owners(self) -> Owners:
        return Owners(self.planned.new_files_on or self.planned.shards, self.planned.units)


# A test goes to one shard, and set-up runs on all. An "after" command runs once, when all shards have passed.
# A step with an unclear command is refused.
Role = Literal["test", "setup", "after", "unclear"]
# A cut command on every shard has no condition. Its form is "all", and the runtime checks its shards.
# A test in a named job has none either. Its form is "job", and its shards are those whose jobs hold it.
# Where shards share work the form is "claim". Its shards are the planned owners, and another shard may run it.
GuardForm = Literal["if", "case", "or", "and", "all", "job", "claim"]


@dataclass(frozen=True)
class Guard:
    """A condition on the shard index that stands before a command."""

    body: str
    shards: tuple[int, ...]  # The shards that it lets through.
    form: GuardForm
    subshell: bool = False  # The body was in parentheses.
    marker: str | None = None  # The command id in our timing marker, as it was when the guard was written.
    rank: Decimal | None = None  # Its place in its author's order of tests, where a named job or a claim says so.
    damage: str = ""  # What an edit has done to a claim. It completes a sentence about the command.

    @property
    def is_settled(self) -> bool:
        """Whether someone has decided that the test can run apart. Adding it to a named job decides no such thing."""
        return self.form != "job" or self.rank is not None


@dataclass(frozen=True)
class Validator:
    """What a check of the shard variables accepts. A field is None where the check does not say."""

    indexes: frozenset[int] | None
    counts: frozenset[int] | None
    is_ours: bool = False
    hides_variables: bool = False  # It keeps the index and count from the programs that the step runs.
    goal: RecordedGoal | None = None  # Earlier releases recorded none.


@dataclass(frozen=True)
class Loader:
    """The line that loads the runtime and a frozen plan. With neither field, the step's `env` holds them."""

    plan: str | None = None  # The path of a plan that is checked in.
    bundle: str | None = None
    is_older: bool = False  # It loads the folder of files that earlier releases wrote.


@dataclass(frozen=True)
class Route:
    """How the runtime reaches a command's pytest. By default PYTHONPATH and PYTEST_PLUGINS carry it there."""

    hides: tuple[str, ...] = ()  # Those of the two that the command reads, which must not hold it until pytest starts.
    plain_path: bool = False  # The command adds to PYTHONPATH in a way that leaves no empty entry.
    problem: str = ""  # Why it cannot get there. It completes a sentence about the command.


@dataclass(frozen=True, eq=False)
class Command:
    """Two commands that read the same are still two, so commands compare by identity."""

    text: str  # As its author wrote it, without any guard or sharding flags.
    line: int
    role: Role
    why: str = ""  # What makes its role unclear.
    nth: int = 1  # Tells apart the commands of one step that read the same.
    folder: Folder = field(default_factory=Folder)
    effects: Effects = field(default_factory=Effects)
    calls: tuple[TestCall, ...] = ()  # What its runner selects, where that is pytest.
    can_be_cut: bool = False  # It may run on several shards, each with a part of its tests.
    route: Route = Route()
    guard: Guard | None = None
    plan_reference: str | None = None  # The frozen plan that cuts it today.
    split: Split | None = None  # What that reference, or its claim, leads to.
    split_problem: str = ""  # Why that reference leads nowhere.
    foreign_flags: str | None = None  # The command with another plugin's sharding flags still on it.
    written_id: str = ""  # Where a matrix has filled in its text, the id that it has in the pipeline.

    @property
    def changes_shell(self) -> bool:
        return self.effects.changes_shell

    @property
    def texts(self) -> list[str]:
        """Its own text, and that of each script and task file that it runs."""
        return [self.text, *(file.text for file in self.effects.files_read)]

    @property
    def hides_path(self) -> bool:
        """Whether a script that it runs reads PYTHONPATH, so that even its own value must not get the runtime."""
        return "PYTHONPATH" in self.route.hides and bool(self.effects.files_read)

    @property
    def is_claimed(self) -> bool:
        """Whether a shard claims it as the job runs."""
        return self.guard is not None and self.guard.form == "claim"

    @cached_property
    def id(self) -> str:
        return self.written_id or command_id(self.text, self.nth)


@dataclass(frozen=True, eq=False)
class Entry:
    """One list item, or one statement of a script. A `case` can hold many commands, and a validator holds none."""

    text: str
    line: int
    commands: tuple[Command, ...] = ()
    validator: Validator | None = None
    loader: Loader | None = None
    position: int = 0  # Where sharing has reordered the step's entries, its place in their author's order.
