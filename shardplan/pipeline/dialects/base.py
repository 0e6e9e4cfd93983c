"""What a dialect must offer. Each is a variation on Buildkite's YAML, so most start from `buildkite.Buildkite`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from shardplan.model import Step
from shardplan.yamltree import Node

Fields = Mapping[str, Any]


@dataclass(frozen=True)
class CommandHeader:
    """The line that a generator has a job print before each command."""

    start: str  # The literal text that the line starts with.
    pattern: re.Pattern[str]  # Its groups are the command's number, the total, and a preview of the command.
    template: str = ""  # The line, with a place for each of those three.


@dataclass(frozen=True)
class WrittenMirror:
    """A second job that a step's YAML describes."""

    key: str
    node: Node
    own_fields: Fields
    fields: Fields  # With those that it inherits.


class MirrorName(NamedTuple):
    key_prefix: str
    label: str  # That of the step which it mirrors.


@dataclass(frozen=True)
class JobText:
    """The commands of a finished job, with whatever a generator put round them taken off."""

    script: str = ""
    items: Sequence[str] = ()  # In place of `script`, where the job shows where each list item ends.
    stops_at_failure: bool = True
    is_only_a_launcher: bool = False  # The real commands ran in a container that this one started.


class Dialect(Protocol):
    name: str
    precedence: int  # The dialect with the lowest is asked first.
    side_files: tuple[str, ...]  # The names of other files that it reads.
    command_header: CommandHeader | None
    upload_hint: str  # What to do instead, if Buildkite cannot take such a file as it is.
    lone_block_is_a_script: bool  # A list that holds only a `|` block is read statement by statement.
    take_over_fields: Fields  # What opts a step out of the dialect's own sharder.
    take_over_env: Mapping[str, str]  # What then records all that the step had agreed to by using that sharder.

    def default_paths(self) -> list[Path]:
        """The pipeline files that the checkout has in this dialect's usual places."""

    def recognises(self, top: Fields, step_keys: set[str]) -> bool:
        """Whether a file with these top-level fields, and these keys in its steps, is in this dialect."""

    def describe(self, step: Step, fields: Fields) -> Step:
        """The step, read so far as plain Buildkite, with what the dialect's own fields and ways say about it."""

    def mirrors(self, key: str, node: Node) -> list[WrittenMirror]:
        """The mirrors of the step with this key."""

    def mirror_in(self, job_name: str) -> MirrorName | None:
        """What a finished job's name says, if it is that of a mirror."""

    def as_generated(self, text: str) -> str:
        """A command or a variable's value as the dialect's generator passes it on."""

    def read_job(self, command: str, env: Mapping[str, object]) -> JobText | None:
        """What a job with this command and environment ran, or None if the dialect did not make it."""
