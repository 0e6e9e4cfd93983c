"""Runs a step as a build would: its shards, their audit, and then its follow-up job."""

from dataclasses import dataclass, field

from shardplan.config import Settings
from shardplan.errors import InputError
from shardplan.model import Job, Step
from shardplan.pipeline import announced_commands, downloads_coverage
from shardplan.run.local.build import Build
from shardplan.run.local.devices import Gpus
from shardplan.run.local.job import RunningJob, as_a_shell_reports
from shardplan.run.local.job_log import JobLog
from shardplan.run.local.progress import progress_of
from shardplan.run.local.scheduler import Scheduler, Signals
from shardplan.verify import Collector, StepAudit, audit_step


@dataclass
class Outcome:
    build: Build
    shards: list[RunningJob]
    audits: list[StepAudit] = field(default_factory=list)  # Empty for one shard, and for a run that was stopped.
    follow_up: RunningJob | None = None
    why_no_follow_up: str = ""
    signals: Signals = field(default_factory=Signals)

    @property
    def stopped_by(self) -> int | None:
        return self.signals.first

    @property
    def jobs(self) -> list[RunningJob]:
        return [*self.shards, self.follow_up] if self.follow_up else self.shards

    @property
    def failed(self) -> list[RunningJob]:
        return [job for job in self.jobs if job.state == "failed"]

    @property
    def findings(self) -> int:
        return sum(len(audit.findings) for audit in self.audits)

    @property
    def exit_status(self) -> int:
        if self.stopped_by:
            return as_a_shell_reports(-self.stopped_by)
        return 1 if self.failed or self.findings else 0


def run_whole_step(build: Build, gpus: Gpus, settings: Settings, why_no_follow_up: str) -> Outcome:
    step = build.step
    outcome = Outcome(build, [_shard(build, index) for index in range(step.count)])
    signals = outcome.signals
    with signals.listening():
        try:
            Scheduler(outcome.shards, gpus, signals).run(progress_of(outcome.shards))
        finally:
            build.tidy()
        if step.count > 1 and not signals.first:
            outcome.audits = _audit(outcome, settings)
        if step.follow_up:
            outcome.why_no_follow_up = why_no_follow_up or _what_holds_back_the_follow_up(outcome)
        if step.follow_up and not outcome.why_no_follow_up:
            outcome.follow_up = RunningJob("follow-up", build.follow_up_job(), JobLog(build.follow_up_log, {}))
            Scheduler([outcome.follow_up], gpus, signals).run(progress_of([outcome.follow_up]))
    return outcome


def obstacle_to_follow_up(step: Step) -> str:
    """Why the follow-up job would not do here what it does in a build. It is empty if it would."""
    assert step.follow_up
    if step.follow_up.stale:
        return f"{step.follow_up.stale}; run `shardplan balance --write`"
    if any("buildkite-agent" in text for text in step.follow_up.commands):
        return "it calls buildkite-agent, which needs a real build"
    if not step.follow_up.commands and not any(map(downloads_coverage, step.follow_up.copied)):
        return "only plugins do its work"
    return ""


def _what_holds_back_the_follow_up(outcome: Outcome) -> str:
    if outcome.stopped_by:
        return "the run was stopped"
    if outcome.failed:
        return "a shard failed"
    if outcome.findings:
        return "the audit has a finding"
    return ""


def _shard(build: Build, index: int) -> RunningJob:
    log = JobLog(build.log_of(index), announced_commands(build.step, index))
    return RunningJob(f"shard {index}", build.shard_job(index), log)


def _audit(outcome: Outcome, settings: Settings) -> list[StepAudit]:
    build = outcome.build
    step = build.step
    collector = Collector([step], settings, [step.key])
    try:
        for index, shard in enumerate(outcome.shards):
            job = Job(step.key, "", shard=index, shards=step.count, state="failed" if shard.exit_status else "passed")
            collector.add_log_of(job, shard.log.path)
        collector.add_paths([build.manifests])
    except InputError as error:
        # How the shards ended is still worth reporting.
        audit = StepAudit(step.key, "")
        audit.add("no-evidence", str(error))
        return [audit]
    return [audit_step(key, number, proofs) for (key, number), proofs in collector.found.items()]
