"""What the processes of one job have decided. A decision must stand when the store is lost, or loses its data."""

from __future__ import annotations

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any


class Memory:
    """A dict that is kept as lines in a file. Use it only within `locked`."""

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
