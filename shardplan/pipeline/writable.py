"""Says which targets cannot be written, and why."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress

from shardplan.commands import hides_the_checkout
from shardplan.errors import InputError
from shardplan.model import Step, Target
from shardplan.pipeline.delivery import completed, is_inline
from shardplan.pipeline.forms import sharding_for, step_keys
from shardplan.pipeline.forms.follow_up import follow_up_key
from shardplan.pipeline.forms.preflight import is_managed
from shardplan.pipeline.pipelines import Pipelines
from shardplan.pipeline.writing.file import may_block_edits
from shardplan.pipeline.writing.follow_up import conflict_with_other_steps
from shardplan.pipeline.writing.job_obstacles import why_not_with_keys
from shardplan.pipeline.writing.named_jobs import write_targets

_VALID_KEY = re.compile(r"[\w:-]{1,100}", re.ASCII)
# A script or a bundle reaches the job in one variable, and Linux allows 128 KiB. The rest is for what the agent, a
# plugin or a generator puts before it.
_MAX_VARIABLE_BYTES = 120 << 10
_GENERATOR_BYTES = 600  # The header and the tracing lines that a generator may put round each command.


def why_not_writable(pipelines: Pipelines, targets: Mapping[str, Target]) -> dict[str, str]:
    """The reason for each step, by key, that cannot be written. Ask again without those, until there is none."""
    targets = completed(targets, pipelines)
    reasons = {}
    for step in pipelines.steps:
        target = targets.get(step.key)
        if target and (why := _why_not_alone(step, target, pipelines) or _why_too_large(step, target, pipelines)):
            reasons[step.key] = why
    if reasons:
        return reasons
    for file in filter(may_block_edits, pipelines.files):
        with suppress(InputError):
            reasons |= write_targets(file, targets, pipelines.settings).blocked
    return reasons


def _why_not_alone(step: Step, target: Target, pipelines: Pipelines) -> str | None:
    if reason := why_not_with_keys(step, step_keys(step, target.count), pipelines.files):
        return reason
    has_follow_up = target.follow_up is not None
    loses_follow_up = step.follow_up and not has_follow_up
    if loses_follow_up and (reason := conflict_with_other_steps(step, pipelines.files, has_follow_up=False)):
        return reason
    if target.count == 1:
        return None
    if (target.is_audited or has_follow_up) and not step.has_key and not _VALID_KEY.fullmatch(step.key):
        return "its label makes no valid key; give it a `key`"
    if has_follow_up and (reason := _why_no_follow_up(step, pipelines)):
        return reason
    has_frozen_plan = target.is_shared or any(len(shards) > 1 for shards in target.shards_of.values())
    if step.parent and step.inherits_commands and has_frozen_plan and step.folder != step.parent.folder:
        return "it runs its step's commands from another folder, where their frozen plan is not found"
    if has_frozen_plan and not is_inline(step, target) and hides_the_checkout(step):
        return "its job has no full checkout, where the frozen plan would be; pass --inline"
    return None


def _why_no_follow_up(step: Step, pipelines: Pipelines) -> str | None:
    key = follow_up_key(step.key)
    for other in pipelines.steps:
        if other.key == key:
            return f"its follow-up job needs the key {key}, which the step at {other.path}:{other.line} has"
    return conflict_with_other_steps(step, pipelines.files, has_follow_up=True)


def _why_too_large(step: Step, target: Target, pipelines: Pipelines) -> str | None:
    if target.count == 1 or target.count_only or step.inherits_commands:
        return None
    source = next(file.sources[step.key] for file in pipelines.files if file.path == step.path)
    size = _script_bytes(step, target, is_in_a_plugin=source.container is not None)
    if target.runtime:
        size = max(size, len(target.runtime.bundle_in_env or ""))
    if size <= _MAX_VARIABLE_BYTES:
        return None
    if target.runtime and is_inline(step, target):
        remedy = "check that in with `balance --write --no-inline`"
        return f"with its frozen plan it is too large for one variable (128 KiB); {remedy}"
    return "with its guards its script is too large for one variable (128 KiB); make two steps of it"


def _script_bytes(step: Step, target: Target, *, is_in_a_plugin: bool) -> int:
    sharding = sharding_for(target)
    entries = sharding.opening(step, target)
    for command in step.commands:
        if not is_managed(step, command):
            entries.append(sharding.written(step, command, target))
    script = (" && " if step.joined else "\n").join(entries)
    if is_in_a_plugin:
        # The agent passes the options on as JSON, and Go spells each of these in six bytes.
        as_json = json.dumps([script, *(plugin.options for plugin in step.plugins)], default=str, ensure_ascii=False)
        script = re.sub("[&<>]", "u00000", as_json)
    return len(script.encode(errors="replace")) + _GENERATOR_BYTES * len(entries) * step.prints_headers
