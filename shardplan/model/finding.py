"""What `check` reports."""

from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Finding:
    """A fault in a pipeline file. docs/checks.md explains each code."""

    file: str
    line: int
    code: str
    message: str
    fix: str
