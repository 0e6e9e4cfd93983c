"""All the steps of a build together: their places on a fleet, the longest path, and what got slower.

A command makes a `Build`, and calls `plan_build` or `analyse`. `Placement`, `cheapest_options` and `find_slowdowns` are
the three methods underneath, which tests and benchmarks also call alone.
"""

from shardplan.build.cheapest import cheapest_options
from shardplan.build.fleet import Fleet, Queue, live_fleet, load_fleet
from shardplan.build.insights import Insights, Link, analyse
from shardplan.build.model import Build, Option, Outcome
from shardplan.build.parts import Part, Paths
from shardplan.build.placement import PlacedJob, Placement
from shardplan.build.planning import BuildPlan, plan_build
from shardplan.build.slowdowns import FEWEST_BUILDS, Slowdown, find_slowdowns
from shardplan.build.target import OutOfReach, Reached

__all__ = [
    "FEWEST_BUILDS",
    "Build",
    "BuildPlan",
    "Fleet",
    "Insights",
    "Link",
    "Option",
    "OutOfReach",
    "Outcome",
    "Part",
    "Paths",
    "PlacedJob",
    "Placement",
    "Queue",
    "Reached",
    "Slowdown",
    "analyse",
    "cheapest_options",
    "find_slowdowns",
    "live_fleet",
    "load_fleet",
    "plan_build",
]
