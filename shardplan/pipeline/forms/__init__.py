"""The styles of sharding a step. `base.Sharding` says what each must offer."""

from shardplan.model import Command, Guard, Step, Style, Target, Validator
from shardplan.pipeline.forms.base import Sharding
from shardplan.pipeline.forms.guards import Guards
from shardplan.pipeline.forms.jobs import Jobs
from shardplan.pipeline.forms.shared import Shared

__all__ = ["Sharding", "expected_shards", "read_guards", "read_validator", "sharding_for", "step_keys"]

_STYLES: dict[Style, Sharding] = {"jobs": Jobs(), "guards": Guards()}
_SHARED = Shared()


def sharding_for(target: Target) -> Sharding:
    return _SHARED if target.is_shared else _STYLES[target.style]


def step_keys(step: Step, count: int) -> list[str]:
    """The keys of the Buildkite steps that it would be written as."""
    return _STYLES[step.style].keys(step.key, count)


def read_validator(text: str) -> Validator | None:
    """In any style."""
    for sharding in _STYLES.values():
        if validator := sharding.read_validator(text):
            return validator
    return None


def read_guards(text: str, count: int) -> list[Guard]:
    """In any style."""
    for sharding in (*_STYLES.values(), _SHARED):
        if guards := sharding.read_guards(text, count):
            return guards
    return []


def expected_shards(command: Command, count: int) -> set[int]:
    """The shards on which an audit must find that the command ran."""
    return set(command.guard.shards if command.guard else range(count))
