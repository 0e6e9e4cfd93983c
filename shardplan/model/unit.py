"""What goes to one shard."""

from dataclasses import dataclass

from shardplan.model.command import Command


@dataclass(frozen=True, slots=True)
class Unit:
    """A whole command, or a file, class, function or case within it."""

    command: Command
    part: str = ""

    @property
    def name(self) -> str:
        return self.part or self.command.text
