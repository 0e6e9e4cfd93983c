"""`shardplan exec`: runs one job's part of a list of names, with any runner."""

from shardplan.run.execution.arguments import refuse_other_tests
from shardplan.run.execution.listing import match_files, run_lister
from shardplan.run.execution.parts import Parts, assign_names
from shardplan.run.execution.patterns import (
    Reading,
    inseparable,
    reading_of,
    refuse_what_a_shell_expands,
    runner_call,
    words_for_runner,
)
from shardplan.run.execution.record import Record, command_text
from shardplan.run.execution.runner_line import RunnerLine
from shardplan.run.execution.running import run_part
from shardplan.run.execution.shard import Shard, this_shard

__all__ = [
    "Parts",
    "Reading",
    "Record",
    "RunnerLine",
    "Shard",
    "assign_names",
    "command_text",
    "inseparable",
    "match_files",
    "reading_of",
    "refuse_other_tests",
    "refuse_what_a_shell_expands",
    "run_lister",
    "run_part",
    "runner_call",
    "this_shard",
    "words_for_runner",
]
