"""All the steps of a build together: their places on a fleet, the longest path, and what got slower."""

from shardplan.build.fleet.build_plan import BuildPlan
from shardplan.build.fleet.capacity import Fleet, Queue, load_fleet
from shardplan.build.fleet.graph import BuildGraph
from shardplan.build.fleet.job_times import forecast_seconds, typical_wall_s
from shardplan.build.fleet.joint import plan_build
from shardplan.build.fleet.live import live_fleet
from shardplan.build.fleet.placement import PlacedJob
from shardplan.build.insights.analysis import Insights, analyse
from shardplan.build.insights.build import Outcome
from shardplan.build.insights.progress import Item, Track
from shardplan.build.insights.slower import FEWEST_BUILDS, Slowdown
from shardplan.build.insights.target import OutOfReach, Reached
from shardplan.build.insights.today import Today

__all__ = [
    "FEWEST_BUILDS",
    "BuildGraph",
    "BuildPlan",
    "Fleet",
    "Insights",
    "Item",
    "OutOfReach",
    "Outcome",
    "PlacedJob",
    "Queue",
    "Reached",
    "Slowdown",
    "Today",
    "Track",
    "analyse",
    "forecast_seconds",
    "live_fleet",
    "load_fleet",
    "plan_build",
    "typical_wall_s",
]
