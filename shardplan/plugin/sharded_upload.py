"""Makes the text that `mode: upload` uploads: the sharded steps and their audits, within the quota of jobs."""

import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from shardplan.config import Settings
from shardplan.dialects.job_count import count_jobs
from shardplan.dialects.pipelines import read_pipelines
from shardplan.dialects.reading.fields import is_ours, plugins_in
from shardplan.dialects.reading.plugins import own_steps
from shardplan.dialects.writing.audits import with_audits
from shardplan.emit.writable import settle
from shardplan.errors import InputError
from shardplan.model.options import WriteOptions
from shardplan.model.plan import StepPlan
from shardplan.model.step import Step
from shardplan.plugin.audit import expected_as_env
from shardplan.plugin.options import PluginOptions
from shardplan.plugin.uploading import CannotPlan
from shardplan.workspace import Planned, Workspace

_PASSED_TO_THE_AUDIT = ("api-url", "settings")


def sharded_upload(options: PluginOptions, workspace: Workspace, warnings: list[str]) -> tuple[str, Planned]:
    write_options = replace(workspace.write_options, over_budget_too=True, inline_plans=True, adds_audits=True)
    planned = workspace.plan(write_options)
    text = _text(options, workspace, planned.plans, write_options)
    excess = count_jobs(text) - options.max_jobs
    if excess <= 0:
        return text, planned
    plans = settle(with_fewer_shards(planned, excess), workspace.to_plan, write_options)
    text = _text(options, workspace, plans, write_options)
    warnings.append(f"Shards were given up to keep the upload within {options.max_jobs} jobs; see `max-jobs`.")
    if count_jobs(text) > options.max_jobs:
        raise CannotPlan(f"even with no shards added, they are over {options.max_jobs} jobs; see `max-jobs`")
    return text, Planned(planned.planner, plans)


def with_fewer_shards(planned: Planned, excess: int) -> list[StepPlan]:
    """Takes the shards from the steps that have the most. A mirror that shares its step's count goes with it."""
    by_head: dict[Step, list[StepPlan]] = {}
    for plan in planned.plans:
        by_head.setdefault(plan.step.head, []).append(plan)
    counts = {head: family[0].count for head, family in by_head.items() if family[0].writable}
    while excess > 0 and max(counts.values(), default=1) > 1:
        largest = max(counts, key=counts.__getitem__)
        counts[largest] -= 1
        excess -= 1 + sum(plan.follows is not None for plan in by_head[largest])
    plans = []
    for head, family in by_head.items():
        if counts.get(head, family[0].count) != family[0].count:
            family = planned.planner.plan_family(head, replace(family[0].goal, shards=counts[head]))
        plans += family
    return plans


def _text(options: PluginOptions, workspace: Workspace, plans: list[StepPlan], write_options: WriteOptions) -> str:
    try:
        (result,) = workspace.rewrite(plans, write_options)
    except InputError as error:
        raise CannotPlan(str(error)) from error
    sharded = [step for step in result.after.steps if can_be_audited(step)]
    if not sharded:
        return result.after.document.text
    forecasts = {plan.step.key: plan.assignment.expected_test_s for plan in plans if plan.writable and plan.assignment}
    template = audit_step(options, workspace)

    def audit_of(steps: list[Step]) -> dict[str, Any]:
        expected = {step.key: expected_of(step, forecasts.get(step.key)) for step in steps}
        return template | {"env": expected_as_env(expected)}

    return with_audits(result.after, sharded, audit_of)


def can_be_audited(step: Step) -> bool:
    return step.count > 1 and (step.leaves_manifests or any(test.guard for test in step.tests))


def expected_of(step: Step, test_s: list[float] | None) -> dict[str, Any]:
    """What the step's audit must find. `test_s` is each shard's forecast."""
    return {"shards": step.count, "manifests": step.leaves_manifests, "test_s": test_s, "keys": step.keys}


def audit_step(options: PluginOptions, workspace: Workspace) -> dict[str, Any]:
    """The fields that all of a build's audit steps have."""

    def escaped(text: str) -> str:
        return text.replace("$", workspace.dollar)

    given = options.model_dump(by_alias=True, exclude_defaults=True)
    audit_options = {"mode": "audit"}
    if options.pipeline:
        audit_options["pipeline"] = options.pipeline[0]
    audit_options |= {name: given[name] for name in _PASSED_TO_THE_AUDIT if name in given}
    queue = options.queue or os.environ.get("BUILDKITE_AGENT_META_DATA_QUEUE") or "default"
    return {
        "label": ":mag: shardplan audit",
        "agents": {"queue": escaped(queue)},
        "plugins": [{escaped(_own_reference()): {name: escaped(value) for name, value in audit_options.items()}}],
        **_planners_own_fields(workspace.config),
    }


def _planners_own_fields(settings: Settings) -> dict[str, Any]:
    """The audit needs the same token and the same Python as this job, so it gets this step's `secrets` and `image`."""
    fields: dict[str, Any] = {}
    # A step that was typed into Buildkite's settings is in no file, but the agent tells its secrets' names.
    with suppress(ValueError, TypeError, KeyError):
        secrets = json.loads(os.environ.get("BUILDKITE_SECRETS_CONFIG", ""))
        fields["secrets"] = {secret.get("environment_variable") or secret["key"]: secret["key"] for secret in secrets}
    own_options = json.loads(os.environ.get("BUILDKITE_PLUGIN_CONFIGURATION") or "{}")
    for path in sorted([*Path(".buildkite").rglob("*.y*ml"), *Path().glob("buildkite.y*ml")]):
        with suppress(InputError):
            for own in own_steps(read_pipelines([path], settings).files[0]):
                if own.options == own_options:
                    return dict(own.surroundings) | fields
    return fields


def _own_reference() -> str:
    """How this job names the plugin, so that the audit runs the same version."""
    used = plugins_in(json.loads(os.environ.get("BUILDKITE_PLUGINS") or "[]"))
    own_options = json.loads(os.environ.get("BUILDKITE_PLUGIN_CONFIGURATION") or "{}")
    candidates = [plugin for plugin in used if plugin.options == own_options] or list(filter(is_ours, used))
    return candidates[0].name if candidates else "shardplan"
