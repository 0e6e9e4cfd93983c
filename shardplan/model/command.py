"""A step's commands, with any sharding that is already written round them taken off."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from shardplan.model.folder import Folder
from shardplan.model.frozen_plan import Split
from shardplan.model.names import command_id

# A test goes to one shard, and set-up runs on all. A step with an unclear command is refused.
Role = Literal["test", "setup", "unclear"]
GuardForm = Literal["if", "case", "or", "and"]


@dataclass(frozen=True)
class Guard:
    """A condition on the shard index that stands before a command."""

    body: str
    shards: tuple[int, ...]  # The shards that it lets through.
    form: GuardForm
    subshell: bool = False  # The body was in parentheses.


@dataclass(frozen=True)
class Validator:
    """What a check of the shard variables accepts. A field is None where the check does not say."""

    indexes: frozenset[int] | None
    counts: frozenset[int] | None


@dataclass(frozen=True, eq=False)
class Command:
    """Two commands that read the same are still two, so commands compare by identity."""

    text: str  # As its author wrote it, without any guard or sharding flags.
    line: int
    role: Role
    why: str = ""  # What makes its role unclear.
    nth: int = 1  # Tells apart the commands of one step that read the same.
    folder: Folder = field(default_factory=Folder)
    changes_shell: bool = False
    guard: Guard | None = None
    plan_reference: str | None = None  # The frozen plan that cuts it today.
    split: Split | None = None  # What that reference leads to.
    split_problem: str = ""  # Why that reference leads nowhere.
    foreign_flags: str | None = None  # The command with another plugin's sharding flags still on it.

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
