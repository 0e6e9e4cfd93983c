"""One job's way to the store: which step and attempt it is, and whether the store is worth asking."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from ..clock import now
from ..job import Job, retry_count
from .folder_store import FolderStore
from .memory import Memory
from .store import Store, StoreError

_REST_S = 30  # After a fault the store is left alone this long, or a dead one would cost a time-out for each unit.

_Answer = TypeVar("_Answer")


class Shard:
    """`put_if_absent` and `read` raise StoreError. Call them, and `is_repeat`, with the memory locked."""

    def __init__(self, job_folder: Path, facts: Mapping[str, str], plan_digest: str, *, in_the_shell: bool) -> None:
        """`facts` are named as in start.sh."""
        self.index = int(facts["shard"])
        self.retry = retry_count(facts["retry"])
        self.memory = Memory(job_folder / "mounted" / "claims")
        self._token = job_folder.name
        self.store_kind = ""
        self._store: Store | None = None
        self._why_no_store = ""
        try:
            self._open_store(facts, plan_digest, in_the_shell)
        except StoreError as error:
            self._why_no_store = str(error)

    @classmethod
    def of_session(cls, job: Job) -> Shard:
        return cls(job.folder.parent.parent, job.facts, job.plan_digest, in_the_shell=False)

    @property
    def is_repeat(self) -> bool:
        """Whether an earlier job of this shard may have claimed something."""
        return self.retry > 0 or bool(self.memory.get("repeated"))

    def put_if_absent(self, name: str, value: str) -> str:
        return self._ask(lambda store: store.put_if_absent(name, value))

    def read(self, names: Sequence[str]) -> list[str | None]:
        return self._ask(lambda store: store.read(names))

    def earlier_attempts_are_on_record(self) -> bool:
        """If so, the store has lost nothing since this shard first started."""
        names = [self._check_in_name(retry) for retry in range(self.retry)]
        return all(self.read(names)) and not self.memory.get("repeated")

    def close(self) -> None:
        self.memory.close()
        if self._store:
            self._store.close()

    def _open_store(self, facts: Mapping[str, str], plan_digest: str, in_the_shell: bool) -> None:
        address = facts["share"].strip()
        if not address:
            raise StoreError("SHARDPLAN_SHARE is not set")
        if not facts["build_id"] and not facts["build"]:
            raise StoreError("BUILDKITE_BUILD_ID is not set, so one build's claims cannot be told from another's")
        build = facts["build_id"] or [facts["pipeline"], facts["build"]]
        step = json.dumps([build, facts["step_id"], facts["step"], plan_digest])
        space = hashlib.sha256(step.encode()).hexdigest()[:32]
        if address.lower().startswith(("redis://", "rediss://")):
            from .redis_store import RedisStore  # A folder needs none of its imports.

            self._store = RedisStore(address, space)
            self.store_kind = "redis"
        elif address.startswith(("/", "./", "../")):
            # A host's name or `~/claims` would make a folder in each checkout, and each shard would run everything.
            self._store = FolderStore(Path(facts["root"], address), space, may_create=in_the_shell)
            self.store_kind = "folder"
        else:
            raise StoreError(
                "SHARDPLAN_SHARE is neither a folder that starts with / or ./ nor a redis:// or rediss:// URL"
            )

    def _ask(self, question: Callable[[Store], _Answer]) -> _Answer:
        if self._store is None:
            raise StoreError(self._why_no_store)
        rest = self.memory.get("rest")
        if rest and now() < rest["until"]:
            raise StoreError(rest["fault"])
        try:
            self._check_in(self._store)
            return question(self._store)
        except StoreError as error:
            self.memory.set("rest", {"until": now() + _REST_S, "fault": str(error)})
            raise

    def _check_in(self, store: Store) -> None:
        """It comes before all else that a job writes, and only once, so its absence shows that data was lost."""
        if self.memory.get("checked in"):
            return
        try:
            if store.put_if_absent(self._check_in_name(self.retry), self._token) != self._token:
                self.memory.set("repeated", True)
        except StoreError as error:
            raise StoreError(str(error)) from None  # The caller's own name was not written.
        self.memory.set("checked in", True)

    def _check_in_name(self, retry: int) -> str:
        return f"attempt/{self.index}/{retry}"
