"""What a step's history shows, as plain numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indexes = NDArray[np.intp]
Draws = NDArray[np.float32]

RECENT_SETUPS = 100
# With fewer samples a step's own median hides a slow set-up.
SETUPS_FOR_A_MEDIAN = 3


@dataclass(frozen=True)
class QueuePool:
    """What all steps on one named queue show."""

    setup: Floats
    """Recent set-up samples of every step, ascending."""
    delay: Floats
    """The same less each step's median, ascending. Steps install different things, but share the delays."""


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

    def recent_setup(self) -> Floats:
        return np.sort(np.array(self.setup[-RECENT_SETUPS:], dtype=np.float64))


def pool(steps: Sequence[Observed]) -> QueuePool:
    """Gathers the evidence of the steps that share a queue."""
    setups = [step.recent_setup() for step in steps]
    delays = [setup - np.median(setup) for setup in setups if len(setup) >= SETUPS_FOR_A_MEDIAN]
    nothing = np.empty(0)
    return QueuePool(np.sort(np.concatenate([nothing, *setups])), np.sort(np.concatenate([nothing, *delays])))
