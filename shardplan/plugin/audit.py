"""`mode: audit`: gathers the shards' evidence, and fails on a lost or doubled test."""

import json
import os
import tempfile
import zlib
from pathlib import Path

from pydantic import BaseModel

from shardplan.errors import InputError, ServiceError
from shardplan.ingest.buildkite.client import TOKEN_VARIABLE
from shardplan.ingest.buildkite.replies import ApiBuild
from shardplan.model.step import Step
from shardplan.planning.goals import select
from shardplan.plugin import agent_cli
from shardplan.plugin.options import PluginOptions
from shardplan.plugin.this_pipeline import job_reader
from shardplan.report import markdown as md
from shardplan.report.audit_view import audits_as_markdown, show_audits
from shardplan.report.output import warn
from shardplan.runtime.plans import MANIFEST_FOLDER, unpacked
from shardplan.verify.audit import StepAudit, audit_step
from shardplan.verify.forecasts import add_forecasts
from shardplan.verify.proofs import Collector
from shardplan.workspace import Workspace

EXPECTED_VARIABLE = "SHARDPLAN_EXPECTED"  # what the planner uploaded


class _Expected(BaseModel):
    shards: int
    manifests: bool
    test_s: list[float] | None = None


def run(options: PluginOptions) -> int:
    workspace = options.workspace()
    from_planner = os.environ.get(EXPECTED_VARIABLE)
    steps = workspace.all_steps if options.pipeline and not from_planner else workspace.local_steps
    expected = _uploaded(from_planner) if from_planner else _checked_in(steps, options)
    collector = Collector([] if from_planner else steps, workspace.config, list(expected))
    if any(step.manifests for step in expected.values()):
        with tempfile.TemporaryDirectory() as scratch:
            agent_cli.download_artifacts(f"*{MANIFEST_FOLDER}/*.json", Path(scratch))
            collector.add_paths([Path(scratch)])
    no_logs = _add_logs(collector, options, workspace)
    audits, unaudited = [], []
    for (key, build), proofs in collector.found.items():
        if no_logs and not expected[key].manifests:
            unaudited.append(f"`{key}`")
            continue
        proofs.count = proofs.count or expected[key].shards
        audits.append(audit := audit_step(key, build, proofs))
        unseen = [problem for problem in audit.problems if no_logs and problem.code == "no-evidence" and problem.test]
        unaudited += [f"`{problem.test}` of `{key}`" for problem in unseen]
        audit.problems = [problem for problem in audit.problems if problem not in unseen]
        for shard, seconds in zip(audit.shards, expected[key].test_s or [], strict=False):
            shard.forecast_s = seconds
    if not from_planner:
        add_forecasts(audits, steps, workspace.jobs)
    return _report(
        audits, f"Not audited: {', '.join(unaudited)}. That takes the job logs, and {no_logs}" if unaudited else ""
    )


def _uploaded(text: str) -> dict[str, _Expected]:
    try:
        return {key: _Expected.model_validate(step) for key, step in json.loads(unpacked(text))["steps"].items()}
    except (ValueError, KeyError, TypeError, AttributeError, zlib.error) as error:
        raise InputError("is not what the planner wrote", place=EXPECTED_VARIABLE, hint="Do not set it.") from error


def _checked_in(steps: list[Step], options: PluginOptions) -> dict[str, _Expected]:
    expected = {
        step.key: _Expected(shards=step.count, manifests=step.leaves_manifests)
        for step in select(steps, options.step)
        if step.count > 1
    }
    if not expected:
        raise InputError("there is no sharded step to audit", hint="Name the file that has them in `pipeline`.")
    return expected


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


def _report(audits: list[StepAudit], warning: str) -> int:
    show_audits(audits)
    codes = {problem.code for audit in audits for problem in audit.problems}
    # A shard that is known to have failed has turned the build red already. One that just stopped may not have.
    just_stopped = any(shard.state == "canceled" for audit in audits for shard in audit.shards)
    is_lost = bool(codes - {"not-reached"}) or (bool(codes) and just_stopped)
    if warning:
        warn(warning)
    blocks = [f"**Warning:** {md.prose(warning)}" if warning else "", audits_as_markdown(audits) if audits else ""]
    agent_cli.annotate(
        "\n\n".join(filter(None, blocks)), "error" if is_lost else "warning" if codes or warning else "success", "audit"
    )
    return int(is_lost)
