"""A step that has no commands to plan, but that holds up others."""

from dataclasses import dataclass


@dataclass(frozen=True)
class OtherStep:
    """A `wait`, `block`, `input` or `trigger` step, or one that only runs plugins."""

    key: str  # What other steps wait for it by. With no key of its own, this is its place in its file.
    name: str  # What a history, and a reader, know it by.
    takes_time: bool  # False for a step that only waits for other steps, or for a person.
    waits_for: tuple[str, ...] = ()
    group_key: str = ""
