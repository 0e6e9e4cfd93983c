"""What a task runner, such as make or tox, would run."""

from dataclasses import dataclass
from pathlib import Path

from shardplan.model import Folder


@dataclass(frozen=True)
class Tasks:
    file: Path
    text: str  # Of that file, and of those that it includes.
    folder: Folder
    commands: list[str]  # Each is shell, and runs in a shell of its own.
    branches: bool = False  # Only some of the commands may run.
    on_reading: tuple[str, ...] = ()  # Shell that runs whichever task is asked for.
    looks_for: tuple[str, ...] = ()  # Files whose presence spares it some of them.


class CannotSee(Exception):
    """Its message completes a sentence about the command."""
