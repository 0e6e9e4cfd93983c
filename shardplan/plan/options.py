"""What the user asked for."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class OwnBudget:
    """The settings that give one step a budget of its own."""

    budget_s: float
    max_shards: int | None = None


@dataclass(frozen=True)
class Options:
    """How to plan. None leaves the choice to the settings."""

    budget_s: float | None = None
    confidence: float | None = None
    margin: float | None = None
    max_shards: int | None = None
    shards: int | None = None
    steps: tuple[str, ...] = ()
    fresh: bool = False
    tried: Mapping[str, OwnBudget] = field(default_factory=dict)  # By step key. It plans as if the settings had these.


@dataclass(frozen=True)
class WriteOptions:
    """How plans would be written. Planning needs them too, since some plans cannot be written."""

    dollar: str = "$$"  # What reaches the job's shell as `$`.
    is_asked_for: bool = False  # The plans are about to be written, or shown as a diff.
    take_over: bool = False  # Steps that another sharder owns may be written.
    over_budget_too: bool = False
    inline_plans: bool | None = None  # Frozen plans travel in the step, not in files. None keeps each step as it is.
    in_place: bool = True  # False means that the pipeline files, and the plans that they name, stay as they are.
    adds_audits: bool = False  # An audit step will depend on each sharded step.
