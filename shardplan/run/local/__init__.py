"""`shardplan run --all`: all of a step's shards, side by side on this machine."""

from shardplan.run.local.build import new_build
from shardplan.run.local.clashes import refuse_escapes, warnings_for
from shardplan.run.local.devices import Gpus, gpus_for
from shardplan.run.local.job import as_a_shell_reports, shell_for
from shardplan.run.local.views import announce, outcome_as_json, show_failures, show_outcome
from shardplan.run.local.whole_step import obstacle_to_follow_up, run_whole_step

__all__ = [
    "Gpus",
    "announce",
    "as_a_shell_reports",
    "gpus_for",
    "new_build",
    "obstacle_to_follow_up",
    "outcome_as_json",
    "refuse_escapes",
    "run_whole_step",
    "shell_for",
    "show_failures",
    "show_outcome",
    "warnings_for",
]
