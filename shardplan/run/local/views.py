"""What a run says before it starts and after it ends, as text and as JSON."""

import signal
from typing import Any

from shardplan.model import Step
from shardplan.quantities import plural
from shardplan.report import AuditReport, Line, Span, show
from shardplan.run.local.devices import Gpus
from shardplan.run.local.job import RunningJob
from shardplan.run.local.whole_step import Outcome
from shardplan.text import inform, warn


def announce(step: Step, gpus: Gpus) -> None:
    each = f"{plural(step.gpus, 'GPU')} each" if gpus.are_handed_out else "no GPU"
    sharing = " that share work" if step.shares_today else ""
    at_once = len(gpus.slots)
    turns = f", {at_once} at a time" if at_once < step.count else ""
    inform(f"Running {step.key}: {plural(step.count, 'shard')}{sharing}, with {each}{turns}.")
    if step.count == 1:
        inform("It is not sharded, so there is no audit. To try a plan, pass --budget or --shards.")
    if turns and gpus.are_handed_out and step.stated_gpus is None:
        inform("If it needs no GPU, set `gpus: 0` for it in the settings.")
    if turns and step.shares_today:
        inform("The first shards claim the work of those that wait, which may then find little left.")
    if step.gpus and not gpus.are_handed_out:
        inform("No GPU was found or is visible. If there are some, name them with --devices.")


def show_failures(outcome: Outcome) -> None:
    """This goes to stderr, so it is shown beside JSON too."""
    for job in outcome.jobs:
        if job.log.fault:
            warn(f"{job.log.path} is not whole: {job.log.fault.strerror}")
        if job.has_survivors:
            warn(f"{job.name} left processes that could not be killed, and that may still hold its GPUs")
        elif job.left_processes:
            warn(f"{job.name} left processes running, which were stopped")
    for job in outcome.failed:
        inform("")
        inform(f"{job.name} failed with status {job.exit_status}. The end of {job.log.path}:")
        for line in job.log.tail or ["(It printed nothing.)"]:
            inform(f"  {line}")
    inform("")


def show_outcome(outcome: Outcome) -> None:
    show(AuditReport(outcome.audits))
    if outcome.why_no_follow_up:
        show(Line(f"The follow-up job was not run: {outcome.why_no_follow_up}."))
    show(Line([Span(_verdict(outcome), "bad" if outcome.exit_status else "good"), f" Logs: {outcome.build.folder}"]))


def outcome_as_json(outcome: Outcome) -> dict[str, Any]:
    step = outcome.build.step
    follow_up = None
    if outcome.follow_up:
        follow_up = _job_as_json(outcome.follow_up) | {"reason": None}
    elif step.follow_up:
        follow_up = dict.fromkeys(["exit_status", "wall_s", "log"])
        follow_up |= {"state": "not_run", "devices": [], "reason": outcome.why_no_follow_up}
    return {
        "step": step.key,
        "shared": step.shares_today,
        "exit_status": outcome.exit_status,
        "logs": str(outcome.build.folder),
        "shards": [{"index": index, **_job_as_json(job)} for index, job in enumerate(outcome.shards)],
        "follow_up": follow_up,
        "audit": AuditReport(outcome.audits).as_json() if outcome.audits else None,
    }


def _job_as_json(job: RunningJob) -> dict[str, Any]:
    return {
        "state": job.state,
        "exit_status": job.exit_status,
        "devices": job.slot,
        "wall_s": job.seconds,
        "log": None if job.state == "not_run" else str(job.log.path),
    }


def _verdict(outcome: Outcome) -> str:
    if outcome.stopped_by:
        return f"Stopped by {signal.Signals(outcome.stopped_by).name}."
    faults = []
    if len(outcome.failed) == 1:
        faults.append(f"{outcome.failed[0].name} failed")
    elif outcome.failed:
        faults.append(f"{plural(len(outcome.failed), 'shard')} failed")
    if outcome.findings:
        faults.append(f"the audit has {plural(outcome.findings, 'finding')}")
    if faults:
        return f"FAILED: {', and '.join(faults)}."
    follow_up = " and the follow-up job" if outcome.follow_up else ""
    return f"{plural(len(outcome.shards), 'shard')}{follow_up} passed."
