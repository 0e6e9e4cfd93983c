"""What `check` reports. docs/safety.md explains each code."""

from dataclasses import dataclass, field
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
    """A fault in a pipeline file. A check of one step leaves it to its caller to name the file."""

    file: str = field(default="", kw_only=True)
    line: int
    code: str
    message: str
    fix: str = "Run `shardplan balance --write`."


@dataclass(frozen=True, order=True)
class Note:
    """A place in a pipeline file where `check` could neither prove the sharding nor show a fault."""

    file: str = field(default="", kw_only=True)
    line: int
    message: str


@dataclass(frozen=True)
class Checked:
    findings: list[Finding]
    notes: list[Note]
    sharded_steps: int


@dataclass(frozen=True)
class AuditFinding:
    code: AuditCode
    message: str
    test: str | None = None  # The test, function, file or command that it is about.
