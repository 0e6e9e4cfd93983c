"""Reads pipeline files into steps, and writes targets back into them. Nothing else knows their YAML."""

from shardplan.pipeline import bundle
from shardplan.pipeline.audits import with_audits
from shardplan.pipeline.combinations import with_answers
from shardplan.pipeline.delivery import is_inline, runtime_problem
from shardplan.pipeline.dependents import dependents_of
from shardplan.pipeline.fields import agent_tags, is_ours, mapping, plugins_in
from shardplan.pipeline.finding import all_pipelines, default_pipelines, find_pipelines
from shardplan.pipeline.follow_up import downloads_coverage, follow_up_key, has_the_steps_setup
from shardplan.pipeline.frozen_plan import FOLDER as PLANS_FOLDER
from shardplan.pipeline.goal_flags import command_for
from shardplan.pipeline.job_script import Script, is_only_a_launcher, preview, read_script, scripts_of, scripts_of_job
from shardplan.pipeline.jobs import gpus_named_in, read_printed_header
from shardplan.pipeline.local_job import LocalJob, Upload, announced_commands, follow_up_job, local_job
from shardplan.pipeline.matrix import COMBINATION_START, matrix_job, stale_matrix_lines
from shardplan.pipeline.one_runtime import common_start_of, with_one_runtime
from shardplan.pipeline.pipelines import (
    Pipelines,
    is_read_with_pipelines,
    lines_with_a_password,
    read_pipelines,
)
from shardplan.pipeline.previews import commands_named
from shardplan.pipeline.saving import Rewrite, locked, removed_by, rewrite, save, unified_diff
from shardplan.pipeline.settings_text import SettingsEntry, has_only_entries_of_init, with_settings_entries
from shardplan.pipeline.sizes import why_one_size, with_sizes
from shardplan.pipeline.steps import PipelineFile
from shardplan.pipeline.uploads import (
    OwnStep,
    as_yaml,
    can_be_waited_for,
    count_jobs,
    fingerprint,
    marks_of,
    own_steps,
    read_upload,
    scripts_for_the_audit,
    step_from_text,
    step_with,
    text_to_find_marks_in,
)
from shardplan.pipeline.vllm import command_headers, mirror_in
from shardplan.pipeline.writable import why_not_writable

__all__ = [
    "COMBINATION_START",
    "PLANS_FOLDER",
    "LocalJob",
    "OwnStep",
    "PipelineFile",
    "Pipelines",
    "Rewrite",
    "Script",
    "SettingsEntry",
    "Upload",
    "agent_tags",
    "all_pipelines",
    "announced_commands",
    "as_yaml",
    "bundle",
    "can_be_waited_for",
    "command_for",
    "command_headers",
    "commands_named",
    "common_start_of",
    "count_jobs",
    "default_pipelines",
    "dependents_of",
    "downloads_coverage",
    "find_pipelines",
    "fingerprint",
    "follow_up_job",
    "follow_up_key",
    "gpus_named_in",
    "has_only_entries_of_init",
    "has_the_steps_setup",
    "is_inline",
    "is_only_a_launcher",
    "is_ours",
    "is_read_with_pipelines",
    "lines_with_a_password",
    "local_job",
    "locked",
    "mapping",
    "marks_of",
    "matrix_job",
    "mirror_in",
    "own_steps",
    "plugins_in",
    "preview",
    "read_pipelines",
    "read_printed_header",
    "read_script",
    "read_upload",
    "removed_by",
    "rewrite",
    "runtime_problem",
    "save",
    "scripts_for_the_audit",
    "scripts_of",
    "scripts_of_job",
    "stale_matrix_lines",
    "step_from_text",
    "step_with",
    "text_to_find_marks_in",
    "unified_diff",
    "why_not_writable",
    "why_one_size",
    "with_answers",
    "with_audits",
    "with_one_runtime",
    "with_settings_entries",
    "with_sizes",
]
