"""A frozen plan as a job reads it, and what else the planner and the jobs agree on."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

RUNTIME_FORMAT = 4  # Of frozen plans and manifests.
CLAIMS_FORMAT = 1
MAX_PLAN_BYTES = 64 << 20
MANIFEST_FOLDER = "shardplan-manifests"
COVERAGE_FOLDER = "shardplan-coverage"
MIRROR_VARIABLE = "SHARDPLAN_MIRROR"  # A mirror of a smaller job runs its plan, but on hardware of its own.
WRONG_SHARD_EXIT = 78
# EX_TEMPFAIL in sysexits.h. The step's retry rule matches it, so that the job gets another chance at an agent.
NOT_READY_EXIT = 75
PLAN_AGAIN = "Run `shardplan balance --write`, and commit the step with its plan."
FEATURES: list[str] = []  # Those that this copy of the runtime holds.


class PlanError(Exception):
    pass


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


@contextmanager
def reading_a_plan() -> Iterator[None]:
    """Turns what a plan of the wrong shape raises into a PlanError."""
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise PlanError(f"the plan cannot be read ({error!r})") from error


@reading_a_plan()
def read_plan(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        text = file.read(MAX_PLAN_BYTES)
    if re.search(rb"(?m)^<{7} ", text):
        raise PlanError("the plan has a merge conflict")
    plan: dict[str, Any] = json.loads(text)
    if plan["format"] != RUNTIME_FORMAT:
        raise PlanError(f"the plan has format {plan['format']}, and this runtime reads {RUNTIME_FORMAT}")
    for entry in plan["commands"]:
        if missing := [name for name in entry.get("features", []) if name not in FEATURES]:
            raise PlanError(f"the plan needs the feature `{missing[0]}`, which this runtime lacks")
    return plan


def shards_as_text(shards: Sequence[int]) -> str:
    """As a step names them. Many would make its line long, so then each run of them is a range."""
    if len(shards) <= 16:
        return ",".join(map(str, shards))
    runs = [[shard for _, shard in run] for _, run in groupby(enumerate(shards), lambda pair: pair[1] - pair[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def shards_in_text(text: str) -> list[int]:
    ranges = re.findall(r"(\d{1,6})(?:-(\d{1,4}))?", text)
    return [shard for first, last in ranges for shard in range(int(first), int(last or first) + 1)]


def shares_work(plan: dict[str, Any]) -> bool:
    return any("takers" in entry for entry in plan["commands"])


def planned_command(plan: dict[str, Any], command_id: str) -> dict[str, Any]:
    """Raises PlanError."""
    entries = [entry for entry in plan["commands"] if entry["id"] == command_id]
    if len(entries) != 1:
        raise PlanError(f"the plan does not hold the command {command_id} once")
    command: dict[str, Any] = entries[0]
    if not all(isinstance(shard, int) and 0 <= shard < plan["count"] for shard in command["shards"]):
        raise PlanError("the plan names a shard that the step does not have")
    if not set(command.get("units", {}).values()) <= set(command["shards"]):
        raise PlanError("the plan gives tests to a shard that does not run this command")
    # if share
    if "takers" in command and not command.get("units") and len(command["shards"]) != 1:
        raise PlanError("the plan gives a whole command several owners")
    # end
    return command
