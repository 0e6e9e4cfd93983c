"""Which shard this job is."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from shardplan.errors import ShardplanError
from shardplan.model import COUNT, INDEX
from shardplan.runtime.plans import WRONG_SHARD_EXIT

MAX_COUNT = 10_000  # The most that a manifest can state.

_NUMBER = re.compile(r"0|[1-9][0-9]{0,8}")
_JOB_VARIABLES_FILE = "BUILDKITE_ENV_FILE"  # The agent lists there each variable that Buildkite gave the job.
_HINT = f"Pass both on to the container or wrapper. To run every name in one job, set {INDEX}=0 and {COUNT}=1."


class WrongShard(ShardplanError):
    exit_code = WRONG_SHARD_EXIT


class Shard(NamedTuple):
    number: int  # From 0.
    total: int


def this_shard() -> Shard:
    """Raises WrongShard on any doubt, since a guess would lose tests or run all of them on every shard."""
    index = os.environ.get(INDEX, "")
    count = os.environ.get(COUNT, "")
    if not index and not count:
        if _agent_shows_a_lone_job():
            return Shard(0, 1)
        raise WrongShard(f"{INDEX} and {COUNT} are not set, so this job's part is unknown", hint=_HINT)
    if _NUMBER.fullmatch(index) and _NUMBER.fullmatch(count) and int(index) < int(count) <= MAX_COUNT:
        return Shard(int(index), int(count))
    given = f"{INDEX} is {index[:40]!r} and {COUNT} is {count[:40]!r}"
    raise WrongShard(f"{given}, but it takes a count from 1 to {MAX_COUNT:,} and an index below it", hint=_HINT)


def unsharded_environment() -> dict[str, str]:
    """A runner or a lister that saw the index and count could shard a second time."""
    return {name: value for name, value in os.environ.items() if name not in (INDEX, COUNT)}


def _agent_shows_a_lone_job() -> bool:
    """Buildkite sets neither variable for a step of one job. Only the agent's list tells that from losing them."""
    try:
        lines = Path(os.environ[_JOB_VARIABLES_FILE]).read_bytes().splitlines()
    except (KeyError, OSError):
        return False
    names = {os.fsdecode(line.partition(b"=")[0]) for line in lines}
    return "BUILDKITE_JOB_ID" in names and names.isdisjoint([INDEX, COUNT])
