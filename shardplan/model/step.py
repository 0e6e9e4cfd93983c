"""A step and its commands, as read from a pipeline file."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shardplan.config import StepSettings
from shardplan.model.folder import Folder
from shardplan.model.names import command_id
from shardplan.safety.roles import Role
from shardplan.sharding.frozen_plan import Split
from shardplan.sharding.guards.reading import Guarded, Validator
from shardplan.yamltext.tree import Document, Node


@dataclass(eq=False)
class Command:
    text: str  # without any guard or sharding flags
    line: int
    role: Role
    why: str = ""  # what makes it unclear
    nth: int = 1
    folder: Folder = field(default_factory=Folder)
    changes_shell: bool = False
    guard: Guarded | None = None
    plan_reference: str | None = None  # the frozen plan that splits it today
    split: Split | None = None  # what that reference leads to
    split_problem: str = ""  # or why it leads nowhere
    foreign_flags: str | None = None  # the command with another plugin's sharding flags

    @property
    def id(self) -> str:
        return command_id(self.text, self.nth)


@dataclass(eq=False)
class Entry:
    """One list item, or one statement of a script. A `case` can hold many commands; a validator holds none."""

    text: str
    line: int
    node: Node
    span: tuple[int, int]  # within the node's text
    commands: list[Command] = field(default_factory=list)
    validator: Validator | None = None


@dataclass(eq=False)
class Step:
    key: str
    label: str
    document: Document
    node: Node
    fields: dict[str, Any]  # a mirror's include those that it inherits
    settings: StepSettings
    vllm: bool
    commands_key: str = "commands"
    script: Node | None = None  # set where the commands are the lines of one string
    entries: list[Entry] = field(default_factory=list)
    unreadable: tuple[int, str] | None = None
    queue: str = ""
    env: dict[str, Any] = field(default_factory=dict)  # with the pipeline's
    automatic_shard: bool = False
    parent: "Step | None" = None
    mirrors: list["Step"] = field(default_factory=list)
    inherits_commands: bool = False
    group_key: str = ""
    after: list[str] = field(default_factory=list)  # keys of the steps and groups that it waits for

    @property
    def commands(self) -> list[Command]:
        return [command for entry in self.entries for command in entry.commands]

    @property
    def tests(self) -> list[Command]:
        return [command for command in self.commands if command.role == "test"]

    @property
    def leaves_manifests(self) -> bool:
        return any(command.plan_reference for command in self.commands)

    @property
    def count(self) -> int:
        return self.number("parallelism") or 1

    @property
    def timeout_minutes(self) -> int | None:
        return self.number("timeout_in_minutes")

    @property
    def device(self) -> str:
        return str(self.fields.get("device") or self.fields.get("gpu") or "") if self.vllm else ""

    @property
    def gpus(self) -> int:
        return 1 if self.stated_gpus is None else self.stated_gpus

    @property
    def stated_gpus(self) -> int | None:
        if self.settings.gpus is not None:
            return self.settings.gpus
        if self.fields.get("no_gpu") or "cpu" in self.device:
            return 0
        return self.number("num_devices") or self.number("num_gpus")

    @property
    def joined(self) -> bool:
        """Whether some job runs these commands joined with ` && `."""
        return self.parent is not None or any(mirror.inherits_commands for mirror in self.mirrors)

    @property
    def folder(self) -> Folder:
        if not self.vllm:
            return Folder()
        return Folder(mount="/vllm-workspace").entered(str(self.fields.get("working_dir") or "tests"))

    @property
    def path(self) -> Path:
        return self.document.path

    @property
    def head(self) -> "Step":
        return self.parent or self

    @property
    def concurrency(self) -> int | None:
        return self.number("concurrency")

    @property
    def concurrency_group(self) -> str:
        return str(self.fields.get("concurrency_group") or self.key)

    @property
    def starts_in_order(self) -> bool:
        return self.fields.get("concurrency_method") != "eager"

    @property
    def priority(self) -> int:
        given = self.fields.get("priority")
        return given if isinstance(given, int) else 0

    def number(self, name: str) -> int | None:
        text = str(self.fields.get(name))
        return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None

    def line_of(self, name: str) -> int:
        entry = self.node.real.entries.get(name)
        return entry[0].line if entry else self.node.line
