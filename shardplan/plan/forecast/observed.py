"""What a step's history shows, as plain numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indexes = NDArray[np.intp]
Flags = NDArray[np.bool_]
Draws = NDArray[np.float32]
"""One column for each sampled build. Single precision halves the memory."""

RECENT_SETUPS = 100
"""The set-up samples that count. More would show rarer delays, but be slower to forget an old image or queue."""
SETUPS_FOR_A_MEDIAN = 3
"""A step lends its delays to its queue from this many samples on. With fewer, its median hides a slow set-up."""


@dataclass(frozen=True)
class QueuePool:
    """The set-up times of all steps on one named queue."""

    setup: Floats
    """The recent set-up samples of every step, ascending."""
    delay: Floats
    """Each sample less its step's median, ascending. Steps install different things, but meet the same delays."""


@dataclass(frozen=True)
class Observed:
    """One step's history. At least one unit has a sample."""

    seconds: Floats
    """One row for each build, oldest first, and one column for each unit. NaN where a build did not run a unit."""
    setup: Sequence[float] = ()
    """This step's own set-up samples, one for each job, oldest first."""
    at_least: Mapping[int, float] = field(default_factory=dict)
    """For each unit that timed out recently, how long it had run."""
    queue: QueuePool | None = None
    agents: Sequence[tuple[float, float]] = ()
    """Where agents differ, each factor on these times that a shard may meet, with its chance."""
    gone_s: Sequence[float] = ()
    """The times of the units that the latest build ran and that the step no longer has."""

    def recent_setup(self) -> Floats:
        """The latest set-up samples, ascending."""
        return np.sort(np.array(self.setup[-RECENT_SETUPS:], dtype=np.float64))


def pool(steps: Sequence[Observed]) -> QueuePool:
    """Gathers the set-up times of the steps that share a queue."""
    setups = []
    delays = []
    for step in steps:
        samples = step.recent_setup()
        setups.append(samples)
        if len(samples) >= SETUPS_FOR_A_MEDIAN:
            delays.append(samples - np.median(samples))
    return QueuePool(setup=_merged(setups), delay=_merged(delays))


def _merged(arrays: list[Floats]) -> Floats:
    if not arrays:
        return np.empty(0)
    return np.sort(np.concatenate(arrays))
