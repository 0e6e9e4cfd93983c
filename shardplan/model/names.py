"""Names that stay the same between a pipeline, its jobs and their logs."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Literal, NamedTuple

INDEX = "BUILDKITE_PARALLEL_JOB"
COUNT = "BUILDKITE_PARALLEL_JOB_COUNT"
STEP_KEY = "BUILDKITE_STEP_KEY"

STORE = "SHARDPLAN_SHARE"  # Where shards that share work keep their claims. It may hold a password.
LOCAL_RUN = "shardplan run --step "  # With the step's key, it opens the log of a shard that ran on this machine.
# What tells one build's claims from another's, and a retry from the attempt before it.
JOB_IDENTITY = ("BUILDKITE_BUILD_ID", "BUILDKITE_STEP_ID", "BUILDKITE_RETRY_COUNT", "BUILDKITE_JOB_ID")


@lru_cache(maxsize=8192)
def command_name(text: str) -> str:
    """A command as a job shows it: after interpolation, and after a generator has changed its quotes."""
    return " ".join(text.replace("\\\n", " ").replace("$$", "$").replace("\\$", "$").replace("'", '"').split())


def command_id(text: str, nth: int) -> str:
    """The id in timing markers, plans and manifests."""
    return hashlib.sha256(f"{nth} {command_name(text)}".encode(errors="replace")).hexdigest()[:8]


def without_shard_number(label: str) -> str:
    return re.sub(r"\s*(\(%[Nn](/%t)?\)|%[Nn](/%t)?)", "", label)


def key_from_label(label: str) -> str:
    """The key of a step that has none."""
    words = re.sub(r":[\w+-]+:", " ", without_shard_number(label))
    return re.sub(r"[\W_]+", "-", words.lower()).strip("-") or re.sub(r"\W+", "-", label).strip("-")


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
class RecordedGoal:
    """The flags of `balance` that a generated step was planned with. One that had its default is None."""

    budget_s: float | None = None
    shards: int | None = None
    confidence: float | None = None
    margin: float | None = None
    max_shards: int | None = None
    no_interpolation: bool = False


@dataclass(frozen=True)
class JobHeader:
    """What the first command of a named job says."""

    name: JobName
    tests: tuple[Listed, ...] = ()
    is_keyless: bool = False  # The step had no `key` of its own.
    is_matrix: bool = False
    goal: RecordedGoal | None = None
    gpus: int = 0  # Set where the job is smaller than its step.
    full_size: tuple[str, ...] = ()  # What a full-size job has in place of each value that makes this one smaller.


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


def tags_in(written: Iterable[str]) -> dict[str, str]:
    tags = {}
    for tag in written:
        key, _, value = tag.partition("=")
        tags[key] = value
    return tags
