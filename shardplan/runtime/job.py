"""What start.sh tells a session about its job, and how a session leaves word for finish.sh."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .plans import FEATURES, PlanError, digest_of, planned_command, read_plan, reading_a_plan, shards_in_text


class JobError(Exception):
    """Why no test may run, with the remedy."""


def require(feature: str, why: str) -> None:
    """Raises JobError if the runtime was written without the feature."""
    if feature not in FEATURES:
        raise JobError(
            f"{why}, and the plan did not know it. Run `shardplan balance --write`. If the plan then still lacks the "
            f"feature `{feature}`, list that under `runtime_features` in the settings."
        )


class Job:
    """One run of one command."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.attempt = folder.name
        self.sessions = folder / "sessions"
        self.facts = {path.name: os.fsdecode(path.read_bytes()) for path in (folder / "facts").iterdir()}
        self.root = Path(self.facts["root"])
        self.combines = self.facts["mode"] == "combine"  # It runs no test, and loads the shards' coverage.
        self.claims_tests = False  # Its part is not known until it has run, since it shares work.
        self.runs_a_part = False

    def read_plan(self) -> None:
        """Raises PlanError unless the plan agrees with the step, and so with every other shard."""
        self.plan = read_plan(self.folder / "plan.json")
        with reading_a_plan():
            self.command = planned_command(self.plan, self.facts["command"])
            self.shards: list[int] = sorted(self.command["shards"])
            # if combine
            if self.combines:
                if not self.command.get("coverage"):
                    raise PlanError("the plan saves no coverage for this command")
                return
            # end
            self._find_own_place(self.facts, self.plan["count"])

    def _find_own_place(self, facts: dict[str, str], count: int) -> None:
        planned = f"the plan has this command on shards {self.shards} of {count}"
        if sorted(shards_in_text(facts["shards"])) != self.shards:
            raise PlanError(f"{planned}, but the step has it on {facts['shards']}")
        may_run_it = range(count) if "takers" in self.command else self.shards
        if facts["count"] != str(count) or facts["shard"] not in map(str, may_run_it):
            raise PlanError(f"{planned}, but this job is {facts['shard']}/{facts['count']}")
        self.shard = int(facts["shard"])
        # if share
        self.claims_tests = "takers" in self.command and bool(self.command.get("units"))
        if "takers" in self.command and not self.claims_tests:
            self.shards = [self.shard]  # The step's shell has claimed all of it.
        # end
        self.runs_a_part = self.claims_tests or len(self.shards) > 1
        self.shards_for_new_files = self.command.get("new_files_on", self.shards) if self.runs_a_part else self.shards

    def note(self, name: str, text: str = "") -> None:
        write(self.sessions / name, text)

    def fail(self, why: str) -> None:
        """finish.sh fails the job, even if a script drops pytest's status."""
        self.note("fault", why)


def fields_of_job(facts: Mapping[str, str], plan: dict[str, Any]) -> dict[str, Any]:
    """How a stored record names the job that wrote it."""
    return {
        "step": facts["step"] or plan["step"],
        "build": facts["build"],
        "commit": facts["commit"],
        "job": facts["job"],
        "retry": retry_count(facts["retry"]),
        "queue": facts["queue"],
        # if sizes
        "gpus": gpus_if_smaller(facts, plan) or None,
        # end
        "combination": facts.get("combination", ""),
        "shard": int(facts["shard"]),
        "count": plan["count"],
        "plan": digest_of(plan),
    }


def gpus_if_smaller(facts: Mapping[str, str], plan: dict[str, Any]) -> int:
    """It is 0 for a job that has all its step's GPUs."""
    return 0 if facts.get("mirror") else plan.get("smaller", {}).get(facts["shard"], 0)


def retry_count(variable: str) -> int:
    """It is 0 where the variable is unset."""
    return int(re.sub(r"[^0-9]", "", variable) or 0)


class Clock:
    """Tests do not change it. freezegun replaces these functions in every module's globals, but not in a class."""

    now = staticmethod(time.monotonic)
    epoch = time.time() - time.monotonic()


def write(path: Path, text: str) -> None:
    """Writes atomically, for any user to read."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.{os.urandom(4).hex()}")  # Containers reuse process ids.
    draft.write_text(text, encoding="utf-8", errors="backslashreplace")
    draft.chmod(0o644)
    draft.replace(path)


def read_json(path: Path) -> Any:
    return json.loads(path.read_text())


def file_name(*words: object) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", "-".join(str(word)[:60] for word in words if word != ""))
