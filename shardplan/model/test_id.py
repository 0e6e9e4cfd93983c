"""The name of a test, or of something that holds tests."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class TestId:
    """`runners.ids` reads and spells these, since the spelling is the runner's."""

    file: str
    inside: str = ""  # The classes, function and case within the file. It is empty for the whole file.
