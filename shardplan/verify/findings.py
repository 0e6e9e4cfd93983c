"""What `check` and `audit` report."""

from dataclasses import dataclass
from typing import Literal

AuditCode = Literal[
    "no-evidence",
    "missing-shard",
    "doubled-shard",
    "different-plans",
    "different-collections",
    "missing-session",
    "unsplit-session",
    "missing-test",
    "doubled-test",
    "not-reached",
    "newly-skipped",
]


@dataclass(frozen=True, order=True)
class Finding:
    """A fault in a pipeline file. docs/safety.md explains each code."""

    file: str
    line: int
    code: str
    message: str
    fix: str


@dataclass(frozen=True)
class AuditFinding:
    """A fault in a finished build. docs/safety.md explains each code."""

    code: AuditCode
    message: str
    test: str | None = None  # The test, function, file or command that it is about.


@dataclass(frozen=True, order=True)
class Note:
    """A place in a pipeline file where `check` could neither prove the sharding nor show a fault."""

    file: str
    line: int
    message: str
