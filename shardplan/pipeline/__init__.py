"""Reads pipeline files into steps, and writes targets back into them. Nothing else knows their YAML."""

from shardplan.pipeline.delivery import is_read_with_pipelines, runtime_problem
from shardplan.pipeline.dialects import command_headers, mirror_in, side_files
from shardplan.pipeline.forms import bundle, expected_shards, runtime_lines, sharding_for, step_keys
from shardplan.pipeline.forms.follow_up import downloads_coverage, follow_up_key, has_the_steps_setup
from shardplan.pipeline.forms.frozen_plan import FOLDER, FrozenPlan
from shardplan.pipeline.forms.jobs.lines import read_printed_header
from shardplan.pipeline.forms.preflight import is_managed
from shardplan.pipeline.forms.ranks import ranks_of
from shardplan.pipeline.forms.runtime_lines import BUNDLE_VARIABLE
from shardplan.pipeline.generated import (
    can_be_waited_for,
    count_jobs,
    fingerprint,
    marks_of,
    read_upload,
    scripts_for_the_audit,
    step_as_text,
    step_from_text,
    step_with,
    text_to_find_marks_in,
)
from shardplan.pipeline.job_script import Script, is_only_a_launcher, preview, read_script, scripts_of, scripts_of_job
from shardplan.pipeline.local_job import LocalJob, Upload, announced_commands, follow_up_job, local_job
from shardplan.pipeline.pipelines import Pipelines, default_pipelines, find_pipelines, read_pipelines
from shardplan.pipeline.plan_files import PlanFiles
from shardplan.pipeline.reading.dependents import dependents_of
from shardplan.pipeline.reading.fields import agent_tags, is_ours, mapping, plugins_in
from shardplan.pipeline.reading.passwords import lines_with_a_password
from shardplan.pipeline.reading.plugins import OwnStep, own_steps
from shardplan.pipeline.reading.steps import PipelineFile
from shardplan.pipeline.saving import Rewrite, locked, rewrite, save, unified_diff
from shardplan.pipeline.writable import why_not_writable
from shardplan.pipeline.writing.audits import with_audits
from shardplan.pipeline.writing.file import may_block_edits
from shardplan.pipeline.writing.follow_up import conflict_with_other_steps
from shardplan.pipeline.writing.job_obstacles import why_not_with_keys
from shardplan.pipeline.writing.named_jobs import write_targets

__all__ = [
    "BUNDLE_VARIABLE",
    "FOLDER",
    "FrozenPlan",
    "LocalJob",
    "OwnStep",
    "PipelineFile",
    "Pipelines",
    "PlanFiles",
    "Rewrite",
    "Script",
    "Upload",
    "agent_tags",
    "announced_commands",
    "bundle",
    "can_be_waited_for",
    "command_headers",
    "conflict_with_other_steps",
    "count_jobs",
    "default_pipelines",
    "dependents_of",
    "downloads_coverage",
    "expected_shards",
    "find_pipelines",
    "fingerprint",
    "follow_up_job",
    "follow_up_key",
    "has_the_steps_setup",
    "is_managed",
    "is_only_a_launcher",
    "is_ours",
    "is_read_with_pipelines",
    "lines_with_a_password",
    "local_job",
    "locked",
    "mapping",
    "marks_of",
    "may_block_edits",
    "mirror_in",
    "own_steps",
    "plugins_in",
    "preview",
    "ranks_of",
    "read_pipelines",
    "read_printed_header",
    "read_script",
    "read_upload",
    "rewrite",
    "runtime_lines",
    "runtime_problem",
    "save",
    "scripts_for_the_audit",
    "scripts_of",
    "scripts_of_job",
    "sharding_for",
    "side_files",
    "step_as_text",
    "step_from_text",
    "step_keys",
    "step_with",
    "text_to_find_marks_in",
    "unified_diff",
    "why_not_with_keys",
    "why_not_writable",
    "with_audits",
    "write_targets",
]
