"""Where the shards of one step of one build meet."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

KEEP_S = 7 * 24 * 3600  # Long enough for a retry by hand after a weekend. A later one runs more than it must.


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
