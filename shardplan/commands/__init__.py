"""What a command does, which tests it selects, and what would make sharding its step unsafe. Nothing is run."""

from shardplan.commands.effects import StepShell
from shardplan.commands.reader import CommandReader, as_inside
from shardplan.commands.runners import TestCall, calls_in, checkout, selections
from shardplan.commands.runners.base import MAX_IDS, Session
from shardplan.commands.runners.launchers import launches_in
from shardplan.commands.runners.paths import is_a_class, is_selected, outermost_class, respell, rivals, same_path
from shardplan.commands.runners.pytest import RUNNER, has_foreign_flags, without_foreign_flags
from shardplan.commands.runners.pytest_durations import DurationsTable, row_in, table_under
from shardplan.commands.runners.pytest_files import function_names, text_of
from shardplan.commands.runners.pytest_output import closes_a_quiet_session, collected_ids
from shardplan.commands.runners.pytest_rootdir import is_file, respell_from_rootdir
from shardplan.commands.runners.table import output_readers
from shardplan.commands.safety import hooks, inside, reaching, roles
from shardplan.commands.safety.advice import INSIDE, add_to_settings, line_to_add
from shardplan.commands.safety.claim_variables import dropped_by, key_for_names, pinned_claim_variables
from shardplan.commands.safety.follow_up import follow_up_work
from shardplan.commands.safety.hooks import hook_reading_the_index
from shardplan.commands.safety.index import (
    conftest_reading_the_index,
    has_unknown_guard,
    is_shown_to_repeat,
    picks_by_index,
    pinned_variables,
    shards_itself,
)
from shardplan.commands.safety.inside import has_pytest_inside, selections_inside
from shardplan.commands.safety.obstacles import obstacle_to_planning, obstacle_to_sharding
from shardplan.commands.safety.own_sharding import (
    obstacle_to_counting,
    shows_its_sharding,
    why_not_one_job,
    works_as_one_job,
)
from shardplan.commands.safety.plugins import (
    belongs_in_the_follow_up,
    containers_of,
    hides_the_checkout,
    is_container,
    is_listed,
    is_named_like_a_test_runner,
    may_hide_the_checkout,
    needs_tests,
    passes_everything,
    plugin_dropping_variables,
    serves_one_job,
    short_name,
)
from shardplan.commands.safety.reports import artifact_path_for, is_uploaded, renamed_pattern, uploaded_reports
from shardplan.commands.safety.roles import Verdict, role_from_settings, starts_a_script
from shardplan.commands.safety.sessions import harmless_hooks, why_whole
from shardplan.commands.safety.state import VariableFlow, variable_set_for_another
from shardplan.commands.shell import statements
from shardplan.commands.shell.programs import past_options, unwrapped

__all__ = [
    "INSIDE",
    "MAX_IDS",
    "RUNNER",
    "CommandReader",
    "DurationsTable",
    "Session",
    "StepShell",
    "TestCall",
    "VariableFlow",
    "Verdict",
    "add_to_settings",
    "artifact_path_for",
    "as_inside",
    "belongs_in_the_follow_up",
    "calls_in",
    "checkout",
    "closes_a_quiet_session",
    "collected_ids",
    "conftest_reading_the_index",
    "containers_of",
    "dropped_by",
    "follow_up_work",
    "function_names",
    "harmless_hooks",
    "has_foreign_flags",
    "has_pytest_inside",
    "has_unknown_guard",
    "hides_the_checkout",
    "hook_reading_the_index",
    "hooks",
    "inside",
    "is_a_class",
    "is_container",
    "is_file",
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
    "outermost_class",
    "output_readers",
    "passes_everything",
    "past_options",
    "picks_by_index",
    "pinned_claim_variables",
    "pinned_variables",
    "plugin_dropping_variables",
    "reaching",
    "renamed_pattern",
    "respell",
    "respell_from_rootdir",
    "rivals",
    "role_from_settings",
    "roles",
    "row_in",
    "runners",
    "same_path",
    "selections",
    "selections_inside",
    "serves_one_job",
    "shards_itself",
    "shell",
    "short_name",
    "shows_its_sharding",
    "starts_a_script",
    "statements",
    "table_under",
    "text_of",
    "unwrapped",
    "uploaded_reports",
    "variable_set_for_another",
    "why_not_one_job",
    "why_whole",
    "without_foreign_flags",
    "works_as_one_job",
]
