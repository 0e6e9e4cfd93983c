"""What start.sh tells a session about its job, and the files by which sessions tell finish.sh about themselves."""

from __future__ import annotations

import hashlib
import json
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .plans import PlanError, identity_of, planned_command, read_plan, reading_a_plan


class JobError(Exception):
    """Why no test may run, with the remedy."""


class Job:
    """One run of one command."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.attempt = folder.name
        self.sessions = folder / "sessions"
        self.facts = {path.name: os.fsdecode(path.read_bytes()) for path in (folder / "facts").iterdir()}
        self.root = Path(self.facts["root"])
        self.retry = retry_count(self.facts["retry"])
        self.combines = self.facts["mode"] == "combine"  # It runs no test, and loads the shards' coverage.
        self.claims_tests = False  # Its part is not known until it has run, since it shares work.
        self.runs_a_part = False

    def read_plan(self) -> None:
        """Raises PlanError unless the plan agrees with the step, and so with every other shard."""
        self.plan = read_plan(self.folder / "plan.json")
        self.plan_digest = identity_of(self.plan)
        with reading_a_plan():
            self.command = planned_command(self.plan, self.facts["command"])
            self.step: str = self.plan["step"]
            self.shards: list[int] = sorted(self.command["shards"])
            if not self.combines:
                self._find_own_place()
            elif not self.command.get("coverage"):
                raise PlanError("the plan saves no coverage for this command")

    def _find_own_place(self) -> None:
        facts = self.facts
        count = self.plan["count"]
        planned = f"the plan has this command on shards {self.shards} of {count}"
        if sorted(facts["shards"].split(",")) != sorted(map(str, self.shards)):
            raise PlanError(f"{planned}, but the step has it on {facts['shards']}")
        is_shared = "takers" in self.command
        may_run_it = range(count) if is_shared else self.shards
        if facts["count"] != str(count) or facts["shard"] not in map(str, may_run_it):
            raise PlanError(f"{planned}, but this job is {facts['shard']}/{facts['count']}")
        self.shard = int(facts["shard"])
        self.claims_tests = is_shared and bool(self.command.get("units"))
        if is_shared and not self.claims_tests:
            self.shards = [self.shard]  # The step's shell has claimed all of it.
        self.runs_a_part = self.claims_tests or len(self.shards) > 1

    def note(self, name: str, text: str = "") -> None:
        """Leaves word for finish.sh."""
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
        "combination": facts.get("combination", ""),
        "shard": int(facts["shard"]),
        "count": plan["count"],
        "plan": identity_of(plan),
    }


def retry_count(variable: str) -> int:
    """It is 0 where the variable is unset."""
    return int(re.sub(r"[^0-9]", "", variable) or 0)


class Clock:
    """Tests do not change it. freezegun replaces these functions in every module's globals, but not in a class."""

    now = staticmethod(time.monotonic)
    epoch = time.time() - time.monotonic()


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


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
