"""What a step's history shows, as plain numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

POOLED_SETUPS_PER_STEP = 50


@dataclass(frozen=True)
class QueuePool:
    """What all steps on one named queue show."""

    setup: Floats
    """Recent set-up samples of every step, ascending."""


@dataclass(frozen=True)
class Observed:
    """One step's history. At least one unit has a sample."""

    seconds: Floats
    """Builds by units, oldest build first. NaN where a build did not run a unit."""
    setup: Sequence[float] = ()
    """This step's own set-up samples, one per job, oldest first."""
    at_least: Mapping[int, float] = field(default_factory=dict)
    """For a unit that timed out recently, how long it had run."""
    queue: QueuePool | None = None


def pool(steps: Sequence[Observed]) -> QueuePool:
    """Gather the evidence of the steps that share a queue."""
    recent = [sample for step in steps for sample in step.setup[-POOLED_SETUPS_PER_STEP:]]
    return QueuePool(np.sort(np.array(recent, dtype=float)))
