"""All the steps of a build together: their places on a fleet, the longest path, and what got slower."""

from shardplan.build.cheapest import cheapest_options
from shardplan.build.fleet import Fleet, Queue, live_fleet, load_fleet
from shardplan.build.insights import Insights, analyse
from shardplan.build.model import Build, DryRun, Item, Option, Outcome, Track
from shardplan.build.old_names import BuildGraph, BuildPlan, Today, plan_build  # Until report and cli have moved.
from shardplan.build.parts import Part, Paths
from shardplan.build.placement import PlacedJob, Placement
from shardplan.build.slowdowns import FEWEST_BUILDS, Slowdown, find_slowdowns
from shardplan.build.target import OutOfReach, Reached
from shardplan.plan import forecast_seconds, typical_wall_s  # Until report and cli have moved.

__all__ = [
    "FEWEST_BUILDS",
    "Build",
    "BuildGraph",
    "BuildPlan",
    "DryRun",
    "Fleet",
    "Insights",
    "Item",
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
    "Today",
    "Track",
    "analyse",
    "cheapest_options",
    "find_slowdowns",
    "forecast_seconds",
    "live_fleet",
    "load_fleet",
    "plan_build",
    "typical_wall_s",
]
