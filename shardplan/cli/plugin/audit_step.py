"""The audit step that `upload` and `generate` add, and what it is told to find.

It runs the same plugin as the step that plans, so it gets that step's surroundings.
"""

import json
import os
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from shardplan import yamltree
from shardplan.cli.plugin import agent
from shardplan.cli.plugin.options import PluginOptions
from shardplan.cli.plugin.planning import CannotPlan
from shardplan.cli.workspace import Workspace
from shardplan.commands import checkout
from shardplan.errors import InputError, ServiceError
from shardplan.files import packed, unpacked
from shardplan.model import Plugin, Step
from shardplan.pipeline import (
    OwnStep,
    PipelineFile,
    agent_tags,
    is_ours,
    mapping,
    own_steps,
    plugins_in,
    with_audits,
)
from shardplan.plan import StepPlan
from shardplan.runtime.collection import SHORTEST_SECRET, is_redacted
from shardplan.runtime.plans import MAX_PLAN_BYTES

EXPECTED_VARIABLE = "SHARDPLAN_EXPECTED"
_PASSED_TO_THE_AUDIT = ("api-url", "settings")
_URL_WITH_A_PASSWORD = re.compile(r"://[^\s/@]*:[^\s@]+@")
_FILLED_IN_AT_UPLOAD = re.compile(r"(?<![$\\])(?:\$\$)*\$\{?(\w+)")


class Expected(BaseModel):
    """What the audit of one step must find."""

    shards: int
    manifests: bool
    keys: list[str]  # Of the Buildkite steps that stand for it.
    may_fail_softly: bool = False
    test_s: list[float] | None = None  # Each shard's forecast.
    scripts: list[list[str]] = []  # Its commands, since a generator may hide them from a job's log.

    @classmethod
    def of(cls, step: Step, plan: StepPlan | None = None) -> "Expected":
        return cls(
            shards=step.count,
            manifests=step.leaves_manifests,
            keys=step.keys,
            may_fail_softly=step.may_fail_softly,
            test_s=plan.assignment.expected_test_s if plan and plan.writable and plan.assignment else None,
        )


def can_be_audited(step: Step) -> bool:
    return step.is_sharded and (step.leaves_manifests or any(test.guard for test in step.tests))


def add_audits(file: PipelineFile, expected: dict[Step, Expected], template: dict[str, Any]) -> dict[str, Any]:
    """The pipeline to upload, with audits of these steps."""

    def audit_of(steps: list[Step]) -> dict[str, Any]:
        told = {"format": 1, "steps": {step.key: expected[step].model_dump() for step in steps}}
        return template | {"env": template.get("env", {}) | {EXPECTED_VARIABLE: packed(told)}}

    return with_audits(file, list(expected), audit_of)


def told_by_the_planner() -> dict[str, Expected]:
    """By each step's key. It is empty in an audit step that a person wrote."""
    text = os.environ.get(EXPECTED_VARIABLE)
    if not text:
        return {}
    try:
        steps = json.loads(unpacked(text, MAX_PLAN_BYTES))["steps"]
        return {key: Expected.model_validate({"keys": [key]} | step) for key, step in steps.items()}
    except (ValueError, KeyError, TypeError, AttributeError, zlib.error) as error:
        raise InputError("is not what the planner wrote", place=EXPECTED_VARIABLE, hint="Do not set it.") from error


def audit_template(options: PluginOptions, workspace: Workspace, warnings: list[str]) -> dict[str, Any]:
    """The fields that all of a build's audit steps have. None holds a secret's value."""
    dollar = workspace.dollar
    written = _as_in_its_file() or _escaped(_as_buildkite_has_it(), dollar)

    def can_be_copied(what: str, value: Any, *, is_a_secret: bool = False) -> bool:
        if is_a_secret or _holds_a_secret(value):
            warnings.append(f"The audit runs without {what}, which holds a secret. Give it by the step's `secrets`.")
            return False
        return True

    step: dict[str, Any] = {"label": ":mag: shardplan audit", "agents": _agents(written, options.queue, dollar)}
    for name in ("image", "checkout"):
        if name in written and can_be_copied(f"its `{name}`", written[name]):
            step[name] = written[name]
    if secrets := _secrets_of_the_job() or written.get("secrets"):
        step["secrets"] = secrets

    step["env"] = {}
    for name, value in mapping(written.get("env")).items():
        was_filled_in = _FILLED_IN_AT_UPLOAD.search(str(value)) and name in os.environ
        copy = _escaped(os.environ[name], dollar) if was_filled_in else value
        if can_be_copied(f"`{name}`", [value, copy], is_a_secret=_is_a_secret(name, str(copy))):
            step["env"][name] = copy

    plugins = _plugins(written, dollar)
    ours = _ours_among(plugins)
    auditing = {ours.name: _escaped(_audit_options(options), dollar)}
    if _holds_a_secret(auditing):
        raise CannotPlan("the plugin's address or options hold a secret, which the audit step would show")
    step["plugins"] = []
    for plugin in plugins if ours in plugins else [*plugins, ours]:
        name = plugin.short_name
        item = {plugin.name: plugin.options or None}
        # The job's copy is filled in, and only the file shows from which variables.
        in_the_file = [same.options for same in plugins_in(written.get("plugins")) if same.short_name == name]
        if plugin is ours:
            step["plugins"].append(auditing)
        elif plugin.name != ours.name and can_be_copied(f"the {name} plugin", [item, in_the_file]):
            step["plugins"].append(item)
    return step


def _as_in_its_file() -> dict[str, Any]:
    found: list[OwnStep] = []
    for path in sorted([*Path(".buildkite").rglob("*.y*ml"), *Path().glob("buildkite.y*ml")]):
        with suppress(InputError):
            if "plugins" in checkout.text_of(path) and (root := yamltree.load(path, allow_repeats=True).root):
                found += own_steps(root)
    same_key = [own for own in found if own.key and own.key == os.environ.get("BUILDKITE_STEP_KEY")]
    same_options = [own for own in found if own.options == _own_options()]
    same_label = [own for own in same_options if own.label == os.environ.get("BUILDKITE_LABEL")]
    for own in [*same_key, *same_label, *same_options]:
        return dict(own.surroundings)
    return {}


def _as_buildkite_has_it() -> dict[str, Any]:
    """A step that was generated, or typed into Buildkite's settings, is in no file."""
    with suppress(ServiceError, ValueError):
        step = mapping(json.loads(agent.this_step()))
        return {name: step[name] for name in ("agents", "env") if name in step}
    return {}


def _own_options() -> Any:
    return json.loads(os.environ["BUILDKITE_PLUGIN_CONFIGURATION"])


def _agents(written: dict[str, Any], wanted_queue: str | None, dollar: str) -> dict[str, Any]:
    tags = dict(agent_tags(written.get("agents")))
    for name, value in tags.items():
        of_this_agent = os.environ.get("BUILDKITE_AGENT_META_DATA_" + re.sub(r"\W", "_", name).upper())
        if of_this_agent and "$" in str(value):
            tags[name] = _escaped(of_this_agent, dollar)
    own_queue = _escaped(os.environ.get("BUILDKITE_AGENT_META_DATA_QUEUE"), dollar) or tags.get("queue")
    queue = _escaped(wanted_queue, dollar) or own_queue or "default"
    if own_queue and queue != own_queue:
        return {"queue": queue}  # No agent of that queue need have the other tags, and the audit would never start.
    return tags | {"queue": queue}


def _plugins(written: dict[str, Any], dollar: str) -> list[Plugin]:
    in_the_file = plugins_in(written.get("plugins"))
    of_the_job = plugins_in(_escaped(json.loads(os.environ.get("BUILDKITE_PLUGINS") or "[]"), dollar))
    plugins = list(of_the_job or in_the_file)
    if not any(plugin.short_name == "kubernetes" for plugin in plugins):
        # Its controller takes this plugin away before the job starts.
        plugins += [plugin for plugin in in_the_file if plugin.short_name == "kubernetes"]
    return plugins


def _ours_among(plugins: list[Plugin]) -> Plugin:
    """The audit names the plugin as this job does, and so runs the same version."""
    with_our_options = [plugin for plugin in plugins if plugin.options.keys() == _own_options().keys()]
    return next(iter(with_our_options or filter(is_ours, plugins)), Plugin("shardplan", {}))


def _audit_options(options: PluginOptions) -> dict[str, str]:
    given = options.model_dump(by_alias=True, exclude_defaults=True)
    audit_options = {"mode": "audit"}
    if options.pipeline:
        audit_options["pipeline"] = options.pipeline[0]
    return audit_options | {name: given[name] for name in _PASSED_TO_THE_AUDIT if name in given}


def _escaped(value: Any, dollar: str) -> Any:
    """What the job has is filled in already, and the upload must not do that again."""
    if isinstance(value, dict):
        return {_escaped(name, dollar): _escaped(item, dollar) for name, item in value.items()}
    if isinstance(value, list):
        return [_escaped(item, dollar) for item in value]
    return value.replace("$", dollar) if isinstance(value, str) else value


def _secrets_of_the_job() -> dict[str, str]:
    """The key of each Buildkite secret, by the variable that it fills."""
    with suppress(ValueError, TypeError, KeyError):
        secrets = json.loads(os.environ.get("BUILDKITE_SECRETS_CONFIG", ""))
        return {secret.get("environment_variable") or secret["key"]: secret["key"] for secret in secrets}
    return {}


def _is_a_secrets_name(name: str) -> bool:
    return is_redacted(name) or name in _secrets_of_the_job()


def _is_a_secret(name: str, value: str) -> bool:
    return len(value) >= SHORTEST_SECRET and _is_a_secrets_name(name)


def _holds_a_secret(value: Any) -> bool:
    """Whether it would once it is uploaded."""
    if isinstance(value, dict):
        return _holds_a_secret([*value, *value.values()])
    if isinstance(value, list):
        return any(map(_holds_a_secret, value))
    text = str(value)
    secrets = [secret for name, secret in os.environ.items() if _is_a_secret(name, secret)]
    names = _FILLED_IN_AT_UPLOAD.findall(text)
    filled_in = [os.environ.get(name, "") for name in names]
    for part in [text, text.replace("$$", "$"), *filled_in]:
        if _URL_WITH_A_PASSWORD.search(part) or any(secret in part for secret in secrets):
            return True
    return any(map(_is_a_secrets_name, names))
