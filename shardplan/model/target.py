"""What a step should become."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Target:
    """A plan as a dialect needs it for writing, free of forecasts and of where the step is written."""

    count: int
    shards_of: Mapping[str, tuple[int, ...]]  # By command id.
    timeout_minutes: int | None
    plan_references: Mapping[str, str] = field(default_factory=dict)  # For the commands that are cut, by id.
    inherits_count: bool = False
    takes_over: bool = False  # The step must be opted out of the sharder that owns it.
    dollar: str = "$$"
