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
from shardplan.plugin.audit import EXPECTED_VARIABLE
from shardplan.plugin.options import PluginOptions
from shardplan.runtime.plans import packed
from shardplan.workspace import Planned, Workspace

_PASSED_TO_THE_AUDIT = ("api-url", "settings")


class CannotPlan(Exception):
    """The steps must be uploaded as they are."""


def sharded_upload(options: PluginOptions, workspace: Workspace, warnings: list[str]) -> tuple[str, Planned]:
    write_options = replace(workspace.write_options, over_budget_too=True, inline_plans=True, adds_audits=True)
    planned = workspace.plan(write_options)
    text = _text(options, workspace, planned.plans, write_options)
    excess = count_jobs(text) - options.max_jobs
    if excess <= 0:
        return text, planned
    plans = settle(_with_fewer_shards(planned, excess), workspace.to_plan, write_options)
    text = _text(options, workspace, plans, write_options)
    warnings.append(f"Shards were given up to keep the upload within {options.max_jobs} jobs; see `max-jobs`.")
    if count_jobs(text) > options.max_jobs:
        raise CannotPlan(f"even with no shards added, they are over {options.max_jobs} jobs; see `max-jobs`")
    return text, Planned(planned.planner, plans)


def _with_fewer_shards(planned: Planned, excess: int) -> list[StepPlan]:
    """Takes the shards from the steps that have the most."""
    counts = {plan: plan.count for plan in planned.plans if plan.writable}
    if not counts:
        return planned.plans
    for _ in range(excess):
        largest = max(counts, key=counts.__getitem__)
        counts[largest] = max(counts[largest] - 1, 1)
    plans = []
    for plan in planned.plans:
        if counts.get(plan, plan.count) != plan.count:
            plan = planned.planner.plan_family(plan.step, replace(plan.goal, shards=counts[plan]))[0]
        plans.append(plan)
    return plans


def _text(options: PluginOptions, workspace: Workspace, plans: list[StepPlan], write_options: WriteOptions) -> str:
    try:
        (result,) = workspace.rewrite(plans, write_options)
    except InputError as error:
        raise CannotPlan(str(error)) from error
    sharded = [step for step in result.after.steps if _can_be_audited(step)]
    if not sharded:
        return result.after.document.text
    forecasts = {plan.step.key: plan.assignment.test_s for plan in plans if plan.writable and plan.assignment}
    own_fields = _planners_own_fields(workspace.config)

    def audit_step(steps: list[Step]) -> dict[str, Any]:
        return _audit_step(options, steps, forecasts, workspace.dollar) | own_fields

    return with_audits(result.after, sharded, audit_step)


def _can_be_audited(step: Step) -> bool:
    return step.count > 1 and (step.leaves_manifests or any(test.guard for test in step.tests))


def _audit_step(
    options: PluginOptions, steps: list[Step], forecasts: dict[str, list[float] | None], dollar: str
) -> dict[str, Any]:
    def escaped(text: str) -> str:
        return text.replace("$", dollar)

    expected = {
        step.key: {
            "shards": step.count,
            "manifests": step.leaves_manifests,
            "test_s": forecasts.get(step.key),
            "keys": step.keys,
        }
        for step in steps
    }
    given = options.model_dump(by_alias=True, exclude_defaults=True)
    audit_options = {"mode": "audit", "pipeline": options.pipeline[0]}
    audit_options |= {name: given[name] for name in _PASSED_TO_THE_AUDIT if name in given}
    queue = options.queue or os.environ.get("BUILDKITE_AGENT_META_DATA_QUEUE") or "default"
    return {
        "label": ":mag: shardplan audit",
        "agents": {"queue": escaped(queue)},
        "env": {EXPECTED_VARIABLE: packed({"format": 1, "steps": expected})},
        "plugins": [{escaped(_own_reference()): {name: escaped(value) for name, value in audit_options.items()}}],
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
