"""Turns observed times into sampled future builds. It does no I/O.

The model's constants were chosen together, by how well its plans did on builds that they had not seen. No separate
reason was recorded for most values, so each one says what it trades off. After changing one, run
`python benchmarks/calibration.py`. docs/internals/forecast.md has the method, and its limits.
"""

from shardplan.plan.forecast.draws import DRAWS, Draws, Flags, Floats, Indexes, uniform
from shardplan.plan.forecast.model import (
    SAMPLED_UNITS,
    Forecast,
    Observed,
    certain,
    forecast,
    table,
    without_empty_builds,
)
from shardplan.plan.forecast.setup import SLOW_PERCENTILE, QueuePool, pool
from shardplan.plan.forecast.units import NEW_UNIT_AT_MOST_S
from shardplan.plan.forecast.walls import ASSUMED_FIXED_FRACTION, PastBuild, WallModel

__all__ = [
    "ASSUMED_FIXED_FRACTION",
    "DRAWS",
    "NEW_UNIT_AT_MOST_S",
    "SAMPLED_UNITS",
    "SLOW_PERCENTILE",
    "Draws",
    "Flags",
    "Floats",
    "Forecast",
    "Indexes",
    "Observed",
    "PastBuild",
    "QueuePool",
    "WallModel",
    "certain",
    "forecast",
    "pool",
    "table",
    "uniform",
    "without_empty_builds",
]
