"""What a style of sharding must offer.

A step is read into the same model in every style: one key, one count, and a `Guard` on each test that names its
shards. So planning, history and audits need not know the style. They ask `Step.keys` for the Buildkite steps that
stand for it, and `Step.needs_index` whether Buildkite must tell each job which shard it is.
"""

from typing import Protocol

from shardplan.model import Command, Guard, Step, Target, Validator


class Sharding(Protocol):
    def keys(self, key: str, count: int) -> list[str]:
        """The keys of the Buildkite steps that a step with this key and count is written as."""

    def parallelism(self, count: int) -> int:
        """The number of jobs that each of those makes."""

    def opening(self, step: Step, target: Target) -> list[str]:
        """The entries that go before the step's own commands, on every shard."""

    def written(self, step: Step, command: Command, target: Target) -> str:
        """The entry for one of the step's commands."""

    def read_validator(self, text: str) -> Validator | None:
        """What the entry accepts, if it checks or states which shard the job is."""

    def read_guards(self, text: str, count: int) -> list[Guard]:
        """The commands that the entry gives to certain shards, if it does that."""
