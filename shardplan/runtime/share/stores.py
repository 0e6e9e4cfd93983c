"""Where the shards of one step of one build meet, and what one job remembers of it."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol, TypeVar

from ..job import Clock, retry_count

KEEP_S = 7 * 24 * 3600  # Long enough for a retry by hand after a weekend. A later one runs more than it must.
_REST_S = 30  # After a fault the store is left alone this long, or a dead one would cost a time-out for each unit.
_STEP_FOLDER = re.compile(r"shardplan-[0-9a-f]{32}")

_Answer = TypeVar("_Answer")


class StoreError(Exception):
    """Its message never holds any part of the store's address, which may hold a password."""

    def __init__(self, message: str, *, may_have_written: bool = False) -> None:
        super().__init__(message)
        self.may_have_written = may_have_written


class Store(Protocol):
    """Names with short values, each written once. Reading and writing raise StoreError."""

    def put_if_absent(self, name: str, value: str) -> str:
        """Atomic. Returns the value that the name has now."""

    def read(self, names: Sequence[str]) -> list[str | None]:
        """The value of each name, or None where it has none."""

    def close(self) -> None:
        """A later call opens it again."""


class StoreClient:
    """One job's way to the store: which step and attempt it is, and whether the store is worth asking.

    `put_if_absent` and `read` raise StoreError. Call them, and `is_repeat`, with the memory locked.
    """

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
        # Each named job is a Buildkite step of its own.
        key, is_named = re.subn(r"--shard-\d+-of-\d+$", "", facts["step"])
        step = json.dumps([build, "" if is_named else facts["step_id"], key, plan_digest])
        space = hashlib.sha256(step.encode()).hexdigest()[:32]
        if address.lower().startswith(("redis://", "rediss://")):
            from .redis import RedisStore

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
        if rest and Clock.now() < rest["until"]:
            raise StoreError(rest["fault"])
        try:
            self._check_in(self._store)
            return question(self._store)
        except StoreError as error:
            self.memory.set("rest", {"until": Clock.now() + _REST_S, "fault": str(error)})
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


class Memory:
    """What the processes of one job have decided, which must stand when the store is lost, or loses its data.

    It is a dict that is kept as lines in a file. Use it only within `locked`.
    """

    # A fake file system replaces this in every module's globals, but not in a class.
    _flock = staticmethod(fcntl.flock)

    def __init__(self, path: Path) -> None:
        self._file = path.open("a+b", buffering=0)
        with suppress(PermissionError):
            path.chmod(0o666)  # A container may run as any user. A private folder above keeps others out.
        self._descriptor = self._file.fileno()
        self._read_up_to = 0
        self._values: dict[str, Any] = {}
        self._encode = json.JSONEncoder().encode
        self._decode = json.JSONDecoder().decode

    @contextmanager
    def locked(self) -> Iterator[None]:
        self._flock(self._descriptor, fcntl.LOCK_EX)
        try:
            self._catch_up()
            yield
        finally:
            self._flock(self._descriptor, fcntl.LOCK_UN)

    def get(self, name: str) -> Any:
        return self._values.get(name)

    def set(self, name: str, value: Any) -> None:
        if self._values.get(name) == value:
            return
        line = self._encode([name, value]).encode() + b"\n"
        if self._file.write(line) != len(line):
            raise OSError("the job's temporary folder is full")
        self._values[name] = value

    def close(self) -> None:
        self._file.close()

    def _catch_up(self) -> None:
        self._file.seek(self._read_up_to, os.SEEK_SET)
        added = self._file.read()
        self._read_up_to += len(added)
        for line in added.splitlines():
            name, value = self._decode(line.decode())
            self._values[name] = value


class FolderStore:
    """A name is a symbolic link, since making one is atomic with its value, on NFS too."""

    # A fake file system replaces these in every module's globals, but not in a class.
    _symlink = staticmethod(os.symlink)
    _readlink = staticmethod(os.readlink)
    _stat = staticmethod(os.stat)

    def __init__(self, root: Path, space: str, *, may_create: bool) -> None:
        """Only the step's own shell may create the folder. In a container it would be one that no other shard sees."""
        self._path = root / f"shardplan-{space}"
        self._folder = str(self._path)
        self._may_create = may_create

    def put_if_absent(self, name: str, value: str) -> str:
        self._find_folder()
        try:
            with suppress(FileExistsError):
                self._symlink(value, self._link(name))
            return self._readlink(self._link(name))
        except OSError as error:
            # NFS can report a failure for a link that it made.
            is_refusal = isinstance(error, PermissionError)
            raise StoreError(
                f"the folder cannot be written ({error.strerror})", may_have_written=not is_refusal
            ) from None

    def read(self, names: Sequence[str]) -> list[str | None]:
        self._find_folder()
        return [self._value_of(name) for name in names]

    def close(self) -> None:
        """It holds nothing open."""

    def _value_of(self, name: str) -> str | None:
        try:
            return self._readlink(self._link(name))
        except FileNotFoundError:
            return None
        except OSError as error:
            raise StoreError(f"the folder cannot be read ({error.strerror})") from None

    def _link(self, name: str) -> str:
        return f"{self._folder}/{hashlib.sha256(name.encode(errors='backslashreplace')).hexdigest()[:32]}"

    def _find_folder(self) -> None:
        try:
            self._stat(self._folder)
            return
        except FileNotFoundError:
            pass
        except OSError as error:
            raise StoreError(f"the folder cannot be read ({error.strerror})") from None
        if not self._may_create:
            raise StoreError("the folder is gone, or pytest runs in a container that does not mount it")
        try:
            _make_folder(self._path)
        except OSError as error:
            raise StoreError(f"the folder cannot be made ({error.strerror})") from None
        _remove_old_builds(self._path.parent)


def _make_folder(path: Path) -> None:
    """Whoever may write its parent may write it, whatever the umask. It gets its name only once that is so."""
    if not path.parent.exists():
        _make_folder(path.parent)
    parent = path.parent.stat()
    draft = path.with_name(f"shardplan-{os.urandom(16).hex()}")
    draft.mkdir()
    try:
        (draft / ".shardplan").touch()  # A rename would replace another shard's folder while that was empty.
        with suppress(OSError):
            os.chown(draft, -1, parent.st_gid)
        with suppress(OSError):
            draft.chmod(stat.S_IMODE(parent.st_mode) & ~stat.S_ISVTX)  # Another user may be the one to clean up.
        draft.rename(path)
    except OSError:
        shutil.rmtree(draft, ignore_errors=True)
        if not path.is_dir():
            raise


def _remove_old_builds(root: Path) -> None:
    with suppress(OSError):
        for folder in root.iterdir():
            if _STEP_FOLDER.fullmatch(folder.name) and time.time() - folder.lstat().st_mtime > KEEP_S:
                shutil.rmtree(folder, ignore_errors=True)
