"""A step's commands, with any sharding that is already written round them taken off."""

from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Literal

from shardplan.model.effects import Effects
from shardplan.model.folder import Folder
from shardplan.model.frozen_plan import Split
from shardplan.model.names import command_id
from shardplan.model.test_call import TestCall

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


@dataclass(frozen=True)
class Loader:
    """The line that loads the runtime and a frozen plan. With neither field, the step's `env` holds them."""

    plan: str | None = None  # The path of a plan that is checked in.
    bundle: str | None = None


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
    calls: tuple[TestCall, ...] = ()  # What its runner selects, where that is a runner that we recognise.
    can_be_cut: bool = False  # It may run on several shards, each with a part of its tests.
    route: Route = Route()
    guard: Guard | None = None
    plan_reference: str | None = None  # The frozen plan that cuts it today.
    split: Split | None = None  # What that reference, or its claim, leads to.
    split_problem: str = ""  # Why that reference leads nowhere.
    foreign_flags: str | None = None  # The command with another plugin's sharding flags still on it.

    @property
    def changes_shell(self) -> bool:
        return self.effects.changes_shell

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
        return command_id(self.text, self.nth)


@dataclass(frozen=True, eq=False)
class Entry:
    """One list item, or one statement of a script. A `case` can hold many commands, and a validator holds none."""

    text: str
    line: int
    commands: tuple[Command, ...] = ()
    validator: Validator | None = None
    loader: Loader | None = None
    position: int = 0  # Where sharing has reordered the step's entries, its place in their author's order.
