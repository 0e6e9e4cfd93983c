"""What a command does, which tests it selects, and what would make sharding its step unsafe. Nothing is run.

`CommandReader` reads a step's commands, and `obstacles_of` judges the step. `shell` answers questions about any shell
text, and `checkout` about test files.
"""

from shardplan.commands import checkout, hooks, shell
from shardplan.commands.advice import INSIDE, add_to_settings, line_to_add
from shardplan.commands.follow_up import follow_up_work
from shardplan.commands.index import (
    has_unknown_guard,
    is_shown_to_repeat,
    picks_by_index,
    pinned_variables,
    shards_itself,
)
from shardplan.commands.leaving import (
    StepShell,
    Verdict,
    containers_of,
    inside,
    is_container,
    is_listed,
    is_named_like_a_test_runner,
    is_uploaded,
    needs_tests,
    passes_everything,
    reaching,
    renamed_pattern,
    roles,
    runners,
    selections_inside,
    serves_one_job,
    short_name,
    statements,
    text_of,
    without_foreign_flags,
)
from shardplan.commands.obstacles import obstacle_to_planning, obstacle_to_sharding, obstacles_of
from shardplan.commands.order import variable_set_for_another
from shardplan.commands.own_sharding import obstacle_to_counting, shows_its_sharding, why_not_one_job, works_as_one_job
from shardplan.commands.plugins import (
    belongs_in_the_follow_up,
    dropped_by,
    hides_the_checkout,
    key_for_names,
    may_hide_the_checkout,
    pinned_claim_variables,
    plugin_dropping_variables,
)
from shardplan.commands.reader import CommandReader, as_inside, role_from_settings, starts_a_script
from shardplan.commands.reports import artifact_path_for, uploaded_reports
from shardplan.commands.selection import calls_in, has_foreign_flags, has_pytest_inside, is_selected, selections
from shardplan.commands.sessions import harmless_hooks, why_whole
from shardplan.commands.wrappers import launches_in, past_options, unwrapped

__all__ = [
    "INSIDE",
    "CommandReader",
    "StepShell",
    "Verdict",
    "add_to_settings",
    "artifact_path_for",
    "as_inside",
    "belongs_in_the_follow_up",
    "calls_in",
    "checkout",
    "containers_of",
    "dropped_by",
    "follow_up_work",
    "harmless_hooks",
    "has_foreign_flags",
    "has_pytest_inside",
    "has_unknown_guard",
    "hides_the_checkout",
    "hooks",
    "inside",
    "is_container",
    "is_listed",
    "is_named_like_a_test_runner",
    "is_selected",
    "is_shown_to_repeat",
    "is_uploaded",
    "key_for_names",
    "launches_in",
    "line_to_add",
    "may_hide_the_checkout",
    "needs_tests",
    "obstacle_to_counting",
    "obstacle_to_planning",
    "obstacle_to_sharding",
    "obstacles_of",
    "passes_everything",
    "past_options",
    "picks_by_index",
    "pinned_claim_variables",
    "pinned_variables",
    "plugin_dropping_variables",
    "reaching",
    "renamed_pattern",
    "role_from_settings",
    "roles",
    "runners",
    "selections",
    "selections_inside",
    "serves_one_job",
    "shards_itself",
    "shell",
    "short_name",
    "shows_its_sharding",
    "starts_a_script",
    "statements",
    "text_of",
    "unwrapped",
    "uploaded_reports",
    "variable_set_for_another",
    "why_not_one_job",
    "why_whole",
    "without_foreign_flags",
    "works_as_one_job",
]
