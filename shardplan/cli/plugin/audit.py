"""`mode: audit`: gathers the shards' evidence, and fails on a lost or doubled test."""

import os
import tempfile
from pathlib import Path

from shardplan.cli.plugin import agent
from shardplan.cli.plugin.audit_step import Expected, told_by_the_planner
from shardplan.cli.plugin.options import PluginOptions
from shardplan.errors import InputError, ServiceError
from shardplan.history import History
from shardplan.history.api import TOKEN_VARIABLE, ApiBuild, JobReader
from shardplan.model import Step
from shardplan.pipeline import step_with
from shardplan.plan import select
from shardplan.report import AuditReport, Line, as_markdown, show, strong
from shardplan.runtime.plans import MANIFEST_FOLDER
from shardplan.text import warn
from shardplan.verify import Auditor, StepAudit

_MANIFESTS = f"*{MANIFEST_FOLDER}/*.json"  # With the claims records.

# What `buildkite-agent step get` says of a step whose jobs did not start, each with its cause.
_WHY_NOT_STARTED = {
    "ignored": "the step was skipped",
    "canceled": "the step was canceled",
    "waiting_for_dependencies": "a step that it waits for has not passed",
}
_OUTCOME_OF_NOT_RUNNING = "neutral"
_RED_OUTCOMES = ("hard_failed", "errored")


def run(options: PluginOptions) -> int:
    workspace = options.workspace()
    expected = told_by_the_planner()
    is_checked_in = not expected
    if is_checked_in:
        steps = workspace.all_steps if options.pipeline else workspace.local_steps
        expected = _checked_in(steps, options)
    else:
        steps = []
        for key, told in expected.items():
            if told.scripts:
                steps.append(step_with(key, told.shards, told.scripts, workspace.config))
    auditor = Auditor(steps, workspace.config, list(expected))
    _add_artifacts(auditor, are_needed=any(step.manifests for step in expected.values()))
    why_no_logs = _add_logs(auditor, options)
    results = auditor.results(
        history=History(workspace.jobs) if is_checked_in else None,
        counts={key: step.shards for key, step in expected.items()},
        why_not_started=lambda key: _why_not_started(expected[key].keys),
    )

    audits = []
    unaudited = []
    for audit in results:
        step = expected[audit.key]
        is_silent = not audit.has_evidence and not audit.never_ran
        if is_silent and why_no_logs and not step.manifests:
            unaudited.append(f"`{audit.key}`")
            continue
        if not audit.combination:
            audit.set_forecasts(step.test_s or [])
        if is_silent and not audit.jobs_are_known:
            _explain_silence(audit, step.keys)
        if is_silent and why_no_logs and is_checked_in:
            audit.note(f'With no job logs, the step must list "**/{MANIFEST_FOLDER}/*.json" in its `artifact_paths`.')
        if why_no_logs:
            unaudited += _take_out_what_needs_logs(audit)
        audits.append(audit)

    warning = ""
    if unaudited:
        warning = f"Not audited: {', '.join(unaudited)}. That takes the job logs, and {why_no_logs}"
    return _report(audits, expected, warning)


def _checked_in(steps: list[Step], options: PluginOptions) -> dict[str, Expected]:
    sharded = [step for step in select(steps, options.step) if step.is_sharded and not step.limits.unseen]
    if not sharded:
        raise InputError("there is no sharded step to audit", hint="Name the file that has them in `pipeline`.")
    return {step.key: Expected.of(step) for step in sharded}


def _add_artifacts(auditor: Auditor, *, are_needed: bool) -> None:
    """Any step may leave manifests, since a script can call `shardplan exec` where we do not see it."""
    build = os.environ.get("BUILDKITE_BUILD_NUMBER", "")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            agent.download_artifacts(_MANIFESTS, Path(scratch))
        except ServiceError:
            if are_needed:
                raise
        auditor.add_artifacts(Path(scratch), build)
    if auditor.has_shared_files:
        with tempfile.TemporaryDirectory() as scratch:
            agent.download_artifacts(_MANIFESTS, Path(scratch), with_retried_jobs=True)
            auditor.add_artifacts(Path(scratch), build, only_shared=True)


def _add_logs(auditor: Auditor, options: PluginOptions) -> str:
    """Returns why it could not, if so."""
    number = os.environ.get("BUILDKITE_BUILD_NUMBER", "")
    api = options.api(int(number)) if number.isdecimal() else None
    if api is None:
        return f"the job has no {TOKEN_VARIABLE}."
    try:
        auditor.add_build(JobReader(api, auditor.steps, auditor.settings, warn), ApiBuild(number=int(number)))
    except ServiceError as error:
        return f"they could not be read: {error.with_hint()}"
    return ""


def _ask_about_step(keys: list[str], attribute: str) -> str:
    """This needs no API token. The answer is empty if the agent cannot give one that holds for the whole step."""
    try:
        answers = {agent.step_attribute(key, attribute) for key in keys}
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


def _fails_the_build(audit: StepAudit, expected: Expected) -> bool:
    """Tests that a failure kept from running only get a warning, provided that the failure shows in the build."""
    if not audit.findings:
        return False
    if expected.may_fail_softly:
        # A failure that the step allows may stop a shard anywhere, and one that it does not has failed the build.
        outcome = _ask_about_step(expected.keys, "outcome")
        return outcome == "passed" or (not outcome and all(shard.state == "passed" for shard in audit.shards))
    if any(finding.code != "not-reached" for finding in audit.findings):
        return True
    # A session that just stopped may have left its job green, and so may one whose failure a script swallowed.
    if any(shard.state == "canceled" for shard in audit.shards):
        return True
    return _ask_about_step(expected.keys, "outcome") == "passed"


def _report(audits: list[StepAudit], expected: dict[str, Expected], warning: str) -> int:
    show(AuditReport(audits))
    notes = []
    if warning:
        warn(warning)
        notes.append(Line([strong("Warning:"), " ", warning]))

    fails = any(_fails_the_build(audit, expected[audit.key]) for audit in audits)
    style: agent.Style = "success"
    if fails:
        style = "error"
    elif warning or any(audit.findings for audit in audits):
        style = "warning"
    elif any(audit.never_ran for audit in audits):
        style = "info"
    agent.annotate(as_markdown(*notes, AuditReport(audits)), style, "audit")
    return int(fails)
