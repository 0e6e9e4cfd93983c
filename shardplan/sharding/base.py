"""What a way of sharding must offer: to write commands, to read them back, and to tell an audit what to find."""

from typing import Protocol

from shardplan.model.command import Command, Guard, Validator
from shardplan.model.step import Step
from shardplan.model.target import Target


class Sharding(Protocol):
    def opening(self, step: Step, target: Target) -> list[str]:
        """The entries that go before the step's own commands."""

    def written(self, step: Step, command: Command, target: Target) -> str:
        """The entry that runs one of the step's commands where the target wants it."""

    def read_validator(self, text: str) -> Validator | None:
        """What the entry accepts, if it is a check of the index and count."""

    def read_guards(self, text: str, count: int) -> list[Guard]:
        """The commands that the entry gives to certain shards, if it does that."""

    def expected_shards(self, command: Command, count: int) -> set[int]:
        """The shards on which an audit must find that the command ran."""
