"""What start.sh tells a session about its job, and the files by which sessions tell finish.sh about themselves."""

from __future__ import annotations

import hashlib
import itertools
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from .plans import MAX_PLAN_BYTES, OLDEST_RUNTIME_FORMAT, RUNTIME_FORMAT, PlanError, identity_of

_MALFORMED = (ValueError, KeyError, TypeError, AttributeError, RecursionError)


class Session(NamedTuple):
    number: int
    key: str
    stem: Path  # Its files have this path, each with a suffix of its own.

    def file(self, suffix: str) -> Path:
        return self.stem.with_suffix(suffix)


class Job:
    """One run of one command."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.attempt = folder.name
        self.sessions = folder / "sessions"
        self.facts = {path.name: os.fsdecode(path.read_bytes()) for path in (folder / "facts").iterdir()}
        self.root = Path(self.facts["root"])
        self.combines = self.facts["mode"] == "combine"
        self.fault = ""  # Why no test may run.
        self.claims_tests = False  # Its sessions share their tests with other shards as they run.
        self.retry = retry_count(self.facts["retry"])

    def read_plan(self) -> None:
        """Raises PlanError unless the plan agrees with the step, and so with every other shard."""
        self.plan = read_plan(self.folder / "plan.json")
        try:
            self._check_plan()
        except _MALFORMED as error:
            raise PlanError(f"the plan cannot be read ({error!r})") from error
        self.plan_digest = identity_of(self.plan)

    def _check_plan(self) -> None:
        facts = self.facts
        self.command = planned_command(self.plan, facts["command"])
        self.step: str = self.plan["step"]
        self.shards: list[int] = sorted(self.command["shards"])
        if self.combines:
            if not self.command.get("coverage"):
                raise PlanError("the plan saves no coverage for this command")
            return
        planned = f"the plan has this command on shards {self.shards} of {self.plan['count']}"
        if sorted(facts["shards"].split(",")) != sorted(map(str, self.shards)):
            raise PlanError(f"{planned}, but the step has it on {facts['shards']}")
        is_shared = shares_work(self.plan)
        may_run_it = range(self.plan["count"]) if is_shared else self.shards
        if facts["count"] != str(self.plan["count"]) or facts["shard"] not in map(str, may_run_it):
            raise PlanError(f"{planned}, but this job is {facts['shard']}/{facts['count']}")
        if is_shared:
            from .share.planned import SharedCommand

            self.claims_tests = SharedCommand(self.plan, self.command).is_cut
            if not self.claims_tests:
                self.shards = [self.shard]  # The step's shell has claimed all of it.

    @property
    def shard(self) -> int:
        return int(self.facts["shard"])

    def claim_session(self, selection: list[Any], rank: int) -> Session:
        """Numbers a new session. Sessions may start side by side, and the ranks of one launch get one key."""
        number = _claim_next(self.sessions, "{:04}.claim")
        digest = digest_of(selection)
        occurrence = _claim_next(self.sessions, f"{digest}-{rank}-{{}}.key")
        return Session(number, f"{digest}-{occurrence}", self.sessions / f"{number:04}")

    def note(self, name: str, text: str = "") -> None:
        """Leaves word for finish.sh."""
        write(self.sessions / name, text)


def read_plan(path: Path) -> dict[str, Any]:
    """Raises PlanError."""
    try:
        with path.open("rb") as file:
            text = file.read(MAX_PLAN_BYTES)
        if re.search(rb"(?m)^<{7} ", text):
            raise PlanError("the plan has a merge conflict")
        plan: dict[str, Any] = json.loads(text)
        if plan["format"] not in range(OLDEST_RUNTIME_FORMAT, RUNTIME_FORMAT + 1):
            known = f"{OLDEST_RUNTIME_FORMAT} to {RUNTIME_FORMAT}"
            raise PlanError(f"the plan has format {plan['format']}, and this runtime reads {known}")
    except (OSError, *_MALFORMED) as error:
        raise PlanError(f"the plan cannot be read ({error!r})") from error
    return plan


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
    return command


def retry_count(variable: str) -> int:
    """It is 0 where the variable is unset."""
    return int(re.sub(r"[^0-9]", "", variable) or 0)


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def write(path: Path, text: str) -> None:
    """Writes atomically, for any user to read."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.{os.urandom(4).hex()}")  # Containers share pids.
    draft.write_text(text, encoding="utf-8", errors="backslashreplace")
    draft.chmod(0o644)
    draft.replace(path)


def file_name(*words: object) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", "-".join(str(word)[:60] for word in words if word != ""))


def _claim_next(folder: Path, pattern: str) -> int:
    for number in itertools.count(1):
        with suppress(FileExistsError):
            (folder / pattern.format(number)).touch(exist_ok=False)
            break
    return number
