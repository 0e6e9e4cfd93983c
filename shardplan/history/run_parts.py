"""What one recorded run gave to one command's times."""

from typing import NamedTuple

from shardplan.model import Run


class RunPart(NamedTuple):
    build: int
    run: Run
    tests: list[str]  # As the command spells them. The one that ran first comes first.
    spellings: dict[str, str]  # The command's spelling of each of the run's files.
