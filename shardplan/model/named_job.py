"""A step that is written as several Buildkite steps, one for each shard.

docs/internals/generated-steps.md shows the form.
"""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal, NamedTuple

Style = Literal["guards", "jobs"]

# The double dash keeps these apart from the keys that people give to shards of their own.
_JOB_KEY = re.compile(r"(?P<step>.+)--shard-(?P<number>[1-9]\d{0,3})-of-(?P<count>[1-9]\d{0,3})")
_NAMES_IN_LABEL = re.compile(r" ?\[\d+/\d+\][^\[\]\n]*(?=\s*\Z)")


class JobName(NamedTuple):
    step: str
    shard: int
    shards: int

    @property
    def key(self) -> str:
        return f"{self.step}--shard-{self.shard + 1}-of-{self.shards}"

    @property
    def number(self) -> str:
        """As people count, from 1."""
        return f"{self.shard + 1}/{self.shards}"


class Listed(NamedTuple):
    """A test that was written into a job."""

    id: str
    rank: Decimal  # Sorting all the jobs' tests by it gives the order that the step had.


@dataclass(frozen=True)
class JobHeader:
    """What the first command of a named job says."""

    name: JobName
    tests: tuple[Listed, ...] = ()
    is_keyless: bool = False  # The step had no `key` of its own.
    is_matrix: bool = False


class JobFault(NamedTuple):
    """A hand edit that keeps the jobs from being one step. docs/safety.md explains each code."""

    code: str
    line: int
    message: str
    fix: str


def job_name_in(key: str) -> JobName | None:
    named = _JOB_KEY.fullmatch(key)
    return JobName(named["step"], int(named["number"]) - 1, int(named["count"])) if named else None


def step_key_of(key: str) -> str:
    """The key of the step that a named job is a part of. Any other key stays as it is."""
    name = job_name_in(key)
    return name.step if name else key


def job_label(label: str, name: JobName, what_it_runs: str) -> str:
    words = label.rstrip()
    return f"{words} [{name.number}] {what_it_runs}".strip() + label[len(words) :]


def step_label_of(label: str) -> str:
    """A job's label without its number, and without what it runs."""
    return _NAMES_IN_LABEL.sub("", label)
