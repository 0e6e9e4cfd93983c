"""What a command does, which tests it selects, and what would make sharding its step unsafe. Nothing is run.

`CommandReader` reads a step's commands, and `obstacles_of` judges the step. `shell` answers questions about any shell
text, and `checkout` about test files.
"""

from shardplan.commands import checkout, shell
from shardplan.commands.advice import MEANINGS, about, line_to_add, one_step, worded
from shardplan.commands.doubts import doubts_of
from shardplan.commands.follow_up import follow_up_work
from shardplan.commands.gpu_needs import Declared, declared_gpus, may_be_read_for_gpus
from shardplan.commands.index import (
    has_unknown_guard,
    is_shown_to_repeat,
    picks_by_index,
    pinned_variables,
    shards_itself,
)
from shardplan.commands.obstacles import obstacle_to_planning, obstacle_to_sharding, obstacles_of
from shardplan.commands.order import variable_set_for_another
from shardplan.commands.own_sharding import obstacle_to_counting, shows_its_sharding, why_not_one_job, works_as_one_job
from shardplan.commands.plugins import (
    belongs_in_the_follow_up,
    dropped_by,
    drops,
    hides_the_checkout,
    key_for_names,
    lacks_the_index,
    may_hide_the_checkout,
    pinned_claim_variables,
    plugin_dropping_variables,
)
from shardplan.commands.reader import CommandReader, role_from_settings, starts_a_script
from shardplan.commands.reports import artifact_path_for, uploaded_reports
from shardplan.commands.selection import calls_in, has_foreign_flags, has_pytest_inside, is_selected, selections
from shardplan.commands.sessions import features_for, harmless_hooks, known_hooks, why_whole
from shardplan.commands.texts import forget_the_checkout, remembered
from shardplan.commands.wrappers import launches_in, past_options, unwrapped

__all__ = [
    "MEANINGS",
    "CommandReader",
    "Declared",
    "about",
    "artifact_path_for",
    "belongs_in_the_follow_up",
    "calls_in",
    "checkout",
    "declared_gpus",
    "doubts_of",
    "dropped_by",
    "drops",
    "features_for",
    "follow_up_work",
    "forget_the_checkout",
    "harmless_hooks",
    "has_foreign_flags",
    "has_pytest_inside",
    "has_unknown_guard",
    "hides_the_checkout",
    "is_selected",
    "is_shown_to_repeat",
    "key_for_names",
    "known_hooks",
    "lacks_the_index",
    "launches_in",
    "line_to_add",
    "may_be_read_for_gpus",
    "may_hide_the_checkout",
    "obstacle_to_counting",
    "obstacle_to_planning",
    "obstacle_to_sharding",
    "obstacles_of",
    "one_step",
    "past_options",
    "picks_by_index",
    "pinned_claim_variables",
    "pinned_variables",
    "plugin_dropping_variables",
    "remembered",
    "role_from_settings",
    "selections",
    "shards_itself",
    "shell",
    "shows_its_sharding",
    "starts_a_script",
    "unwrapped",
    "uploaded_reports",
    "variable_set_for_another",
    "why_not_one_job",
    "why_whole",
    "worded",
    "works_as_one_job",
]
