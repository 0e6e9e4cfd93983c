"""`mode: audit`: gathers the shards' evidence, and fails on a lost or doubled test."""

import json
import os
import tempfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from shardplan.cli.plugin import agent_cli
from shardplan.cli.plugin.options import PluginOptions
from shardplan.cli.plugin.this_pipeline import job_reader
from shardplan.cli.workspace import Workspace
from shardplan.errors import InputError, ServiceError
from shardplan.files import packed, unpacked
from shardplan.history.api import TOKEN_VARIABLE, ApiBuild
from shardplan.model import Step
from shardplan.pipeline import step_with
from shardplan.plan import select
from shardplan.report import AuditReport, Line, as_markdown, show, strong
from shardplan.runtime.plans import MANIFEST_FOLDER, MAX_PLAN_BYTES
from shardplan.text import warn
from shardplan.verify import Collector, Proofs, StepAudit, add_forecasts, audit_step

EXPECTED_VARIABLE = "SHARDPLAN_EXPECTED"  # What the planner uploaded.
_MANIFESTS = f"*{MANIFEST_FOLDER}/*.json"  # With the claims records.

# What `buildkite-agent step get` says of a step whose jobs did not start, each with its cause.
_WHY_NOT_STARTED = {
    "ignored": "the step was skipped",
    "canceled": "the step was canceled",
    "waiting_for_dependencies": "a step that it waits for has not passed",
}
_OUTCOME_OF_NOT_RUNNING = "neutral"
_RED_OUTCOMES = ("hard_failed", "errored")


class _Expected(BaseModel):
    shards: int
    manifests: bool
    test_s: list[float] | None = None
    keys: list[str] = []  # Of the Buildkite steps that stand for it. An older planner leaves them out.
    may_fail_softly: bool = False
    scripts: list[list[str]] = []  # Its commands, since a generator may hide them from a job's log.


def run(options: PluginOptions) -> int:
    workspace = options.workspace()
    from_planner = os.environ.get(EXPECTED_VARIABLE)
    if from_planner:
        expected = _uploaded(from_planner)
        steps = [
            step_with(key, step.shards, step.scripts, workspace.config)
            for key, step in expected.items()
            if step.scripts
        ]
    else:
        steps = workspace.all_steps if options.pipeline else workspace.local_steps
        expected = _checked_in(steps, options)
    collector = Collector(steps, workspace.config, list(expected))
    _add_artifacts(collector, are_needed=any(step.manifests for step in expected.values()))
    why_no_logs = _add_logs(collector, options, workspace)

    audits = []
    unaudited = []
    for (key, build), proofs in collector.found.items():
        if proofs.is_empty and proofs.count is None:
            proofs.never_ran = _why_not_started(expected[key].keys or [key])
        if why_no_logs and proofs.is_empty and not expected[key].manifests and not proofs.never_ran:
            unaudited.append(f"`{key}`")
            continue
        audit = _audit(key, build, proofs, expected[key])
        if why_no_logs and proofs.is_empty and not proofs.never_ran and not from_planner:
            audit.note(f'With no job logs, the step must list "**/{MANIFEST_FOLDER}/*.json" in its `artifact_paths`.')
        if why_no_logs:
            unaudited += _take_out_what_needs_logs(audit)
        audits.append(audit)
    if not from_planner:
        add_forecasts(audits, steps, workspace.jobs)

    warning = ""
    if unaudited:
        warning = f"Not audited: {', '.join(unaudited)}. That takes the job logs, and {why_no_logs}"
    return _report(audits, expected, warning)


def expecting(audit_step: Mapping[str, Any], expected: Mapping[str, Any]) -> dict[str, Any]:
    """The audit step, with the `env` that tells it what it must find of each step, by key."""
    told = {EXPECTED_VARIABLE: packed({"format": 1, "steps": expected})}
    return {**audit_step, "env": audit_step.get("env", {}) | told}


def _uploaded(text: str) -> dict[str, _Expected]:
    try:
        steps = json.loads(unpacked(text, MAX_PLAN_BYTES))["steps"]
        return {key: _Expected.model_validate(step) for key, step in steps.items()}
    except (ValueError, KeyError, TypeError, AttributeError, zlib.error) as error:
        raise InputError("is not what the planner wrote", place=EXPECTED_VARIABLE, hint="Do not set it.") from error


def _checked_in(steps: list[Step], options: PluginOptions) -> dict[str, _Expected]:
    expected = {
        step.key: _Expected(
            shards=step.count, manifests=step.leaves_manifests, keys=step.keys, may_fail_softly=step.may_fail_softly
        )
        for step in select(steps, options.step)
        if step.count > 1 and not step.limits.unseen
    }
    if not expected:
        raise InputError("there is no sharded step to audit", hint="Name the file that has them in `pipeline`.")
    return expected


def _add_artifacts(collector: Collector, *, are_needed: bool) -> None:
    """Any step may leave manifests, since a script can call `shardplan exec` where we do not see it."""
    build = os.environ.get("BUILDKITE_BUILD_NUMBER", "")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            agent_cli.download_artifacts(_MANIFESTS, Path(scratch))
        except ServiceError:
            if are_needed:
                raise
        collector.add_artifacts(Path(scratch), build)
    if collector.has_shared_files:
        with tempfile.TemporaryDirectory() as scratch:
            agent_cli.download_artifacts(_MANIFESTS, Path(scratch), with_retried_jobs=True)
            collector.add_artifacts(Path(scratch), build, only_shared=True)


def _add_logs(collector: Collector, options: PluginOptions, workspace: Workspace) -> str:
    """Returns why it could not, if so."""
    number = os.environ.get("BUILDKITE_BUILD_NUMBER", "")
    reader = job_reader(options, workspace, collector.steps, int(number)) if number.isdecimal() else None
    if reader is None:
        return f"the job has no {TOKEN_VARIABLE}."
    try:
        collector.add_build(reader, ApiBuild(number=int(number)))
    except ServiceError as error:
        return f"they could not be read: {error.with_hint()}"
    return ""


def _ask_about_step(keys: list[str], attribute: str) -> str:
    """This needs no API token. The answer is empty if the agent cannot give one that holds for the whole step."""
    try:
        answers = {agent_cli.step_attribute(key, attribute) for key in keys}
    except ServiceError:
        return ""
    if len(answers) == 1:
        return answers.pop()
    return next((outcome for outcome in _RED_OUTCOMES if outcome in answers), "")


def _why_not_started(keys: list[str]) -> str:
    if why := _WHY_NOT_STARTED.get(_ask_about_step(keys, "state")):
        return why
    if _ask_about_step(keys, "outcome") == _OUTCOME_OF_NOT_RUNNING:
        return "Buildkite did not run the step"
    return ""


def _audit(key: str, build: str, proofs: Proofs, expected: _Expected) -> StepAudit:
    jobs_are_known = proofs.count is not None
    proofs.count = proofs.count or expected.shards
    audit = audit_step(key, build, proofs)
    audit.set_forecasts(expected.test_s or [])
    if proofs.is_empty and not jobs_are_known and not audit.never_ran:
        _explain_silence(audit, expected.keys or [key])
    return audit


def _explain_silence(audit: StepAudit, keys: list[str]) -> None:
    """No shard left anything, and there is no list of jobs to show whether any started."""
    outcome = _ask_about_step(keys, "outcome")
    if outcome in _RED_OUTCOMES:
        audit.findings.clear()
        audit.add("not-reached", "the step failed, and no shard left a manifest; the audit cannot tell if any started")
    elif not outcome:
        audit.note(
            "The audit cannot tell whether these shards never started or lost their manifests: "
            f"`buildkite-agent step get` gave no answer. With {TOKEN_VARIABLE} it asks the API."
        )


def _take_out_what_needs_logs(audit: StepAudit) -> list[str]:
    """Returns the commands that leave no manifest. Without logs they get a warning, and not a finding."""
    unseen = [finding for finding in audit.findings if finding.code == "no-evidence" and finding.test]
    audit.findings = [finding for finding in audit.findings if finding not in unseen]
    return [f"`{finding.test}` of `{audit.key}`" for finding in unseen]


def _fails_the_build(audit: StepAudit, expected: _Expected) -> bool:
    """Tests that a failure kept from running only get a warning, provided that the failure shows in the build."""
    if not audit.findings:
        return False
    keys = expected.keys or [audit.key]
    if expected.may_fail_softly:
        # A failure that the step allows may stop a shard anywhere, and one that it does not has failed the build.
        outcome = _ask_about_step(keys, "outcome")
        return outcome == "passed" or (not outcome and all(shard.state == "passed" for shard in audit.shards))
    if any(finding.code != "not-reached" for finding in audit.findings):
        return True
    # A session that just stopped may have left its job green, and so may one whose failure a script swallowed.
    if any(shard.state == "canceled" for shard in audit.shards):
        return True
    return _ask_about_step(keys, "outcome") == "passed"


def _report(audits: list[StepAudit], expected: dict[str, _Expected], warning: str) -> int:
    show(AuditReport(audits))
    notes = []
    if warning:
        warn(warning)
        notes.append(Line([strong("Warning:"), " ", warning]))

    fails = any(_fails_the_build(audit, expected[audit.key]) for audit in audits)
    style: agent_cli.Style = "success"
    if fails:
        style = "error"
    elif warning or any(audit.findings for audit in audits):
        style = "warning"
    elif any(audit.never_ran for audit in audits):
        style = "info"
    agent_cli.annotate(as_markdown(*notes, AuditReport(audits)), style, "audit")
    return int(fails)
