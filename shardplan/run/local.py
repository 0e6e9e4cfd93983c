"""`shardplan run`: one shard in the foreground, or a whole step as a build would run it."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from shardplan.config import Settings
from shardplan.errors import InputError
from shardplan.history import History
from shardplan.model import COUNT, INDEX, STORE, Job, Step
from shardplan.pipeline import LocalJob, Upload, announced_commands, downloads_coverage, follow_up_job, local_job
from shardplan.quantities import plural
from shardplan.report import AuditReport, Block, Code, Form, Line, Report, Span
from shardplan.run.job import JOB_ID, RunningJob
from shardplan.run.processes import Signals, as_a_shell_reports, shell_for, unsharded_environment
from shardplan.run.side_by_side import run_side_by_side
from shardplan.run.slots import Slots
from shardplan.runtime.job import file_name
from shardplan.text import inform, warn
from shardplan.verify import Auditor, StepAudit

# Where this runs inside a Buildkite job, these would make the shards pass for that job, or act in its name.
_OF_AN_OUTER_JOB = (
    INDEX,
    COUNT,
    STORE,
    "BUILDKITE_AGENT_ACCESS_TOKEN",
    "BUILDKITE_AGENT_JOB_API_SOCKET",
    "BUILDKITE_AGENT_JOB_API_TOKEN",
    "BUILDKITE_AGENT_META_DATA_QUEUE",
    "BUILDKITE_BUILD_NUMBER",
    "BUILDKITE_ENV_FILE",
    "BUILDKITE_ENV_JSON_FILE",
)
_SIGNALS_START = 128  # A higher status is that of a run which a signal stopped.
_USES_LAST_FAILED = re.compile(r"--(lf|last-failed|sw|stepwise)\b")


@dataclass
class Outcome(Report):
    fields: dict[str, Any]
    blocks: list[Block]

    @property
    def exit_status(self) -> int:
        return self.fields["exit_status"] or 0

    def document(self, form: Form) -> list[Block]:
        return self.blocks

    def as_json(self) -> dict[str, Any]:
        return self.fields


def run_shard(step: Step, index: int, *, interpolates: bool, dry_run: bool, stdout: int | None) -> Outcome:
    """It runs with this process's environment and terminal."""
    if index >= step.count:
        hint = "Shards count from 0. To try a plan that is not written yet, pass --budget or --shards."
        raise InputError(f"{step.key} has {plural(step.count, 'shard')}, so no shard {index}", hint=hint)
    env = unsharded_environment()
    job = local_job(step, index, Upload(interpolates, env))
    fields = {"step": step.key, "shard": index, **_as_planned(job), "exit_status": None}
    if dry_run:
        return Outcome(fields, [Code(job.preview)])
    _check_it_can_run(step)
    inform(f"Running {_name_of(step)}, shard {index} of {step.count}.")
    status = subprocess.run(shell_for(job.script), cwd=job.folder, env=env | job.env, stdout=stdout).returncode
    return Outcome(fields | {"exit_status": as_a_shell_reports(status)}, [])


def run_each_combination(steps: Sequence[Step], run: Callable[[Step], Outcome]) -> Outcome:
    """One after another, since their set-up may install different things into the one checkout."""
    blocks: list[Block] = []
    outcomes: dict[str, Outcome] = {}
    for step in steps:
        outcome = outcomes[_combination_of(step)] = run(step)
        blocks += [Line(Span(f"# {_name_of(step)}", "strong")), *outcome.blocks]
        if outcome.exit_status > _SIGNALS_START:
            break
    statuses = [outcome.fields["exit_status"] for outcome in outcomes.values()]
    if failed := [name for name, outcome in outcomes.items() if outcome.exit_status]:
        blocks.append(Line(Span(f"FAILED in {len(failed)} of {len(steps)} combinations: {'; '.join(failed)}.", "bad")))
    each = [{"combination": name, **outcome.fields} for name, outcome in outcomes.items()]
    exit_status = None if None in statuses else max(statuses)
    return Outcome({"step": steps[0].key, "exit_status": exit_status, "combinations": each}, blocks)


class WholeStep:
    """All of a step's shards, as a build of their own: with its own folder, ids and store, and then its audit."""

    def __init__(self, step: Step, *, interpolates: bool, devices: str | None, at_once: int | None) -> None:
        _check_it_has_shards(step)
        self._step = step
        self._slots = Slots(step, devices, min(at_once or step.count, step.count))
        self._interpolates = interpolates
        self._signals = Signals()
        self._shards: list[RunningJob] = []
        self._audits: list[StepAudit] = []  # There is none for one shard, or for a run that was stopped.

    def preview(self) -> Outcome:
        """A shard that must wait is shown on the GPUs that it would get if shards ended in order."""
        step = self._step
        shards = []
        scripts = []
        for index in range(step.count):
            slot = self._slots.in_order[index]
            job = local_job(step, index, Upload(self._interpolates, unsharded_environment()))
            job = replace(job, env=slot.confine(job.env))
            shards.append({"index": index, "gpus": step.gpus_by_shard[index], "devices": slot.gpus, **_as_planned(job)})
            scripts.append(f"# Shard {index}\n(\n{job.preview}\n)")
        fields = {"step": step.key, "shared": step.shares_today, "exit_status": None, "shards": shards}
        return Outcome(fields, [Code("\n".join(scripts))])

    def run(self, settings: Settings, history: History, *, with_follow_up: bool) -> Outcome:
        step = self._step
        _check_it_can_run(step)
        build = _Build(step, self._interpolates)
        self._shards = [build.shard(index) for index in range(step.count)]
        follow_up = build.follow_up() if step.follow_up else None

        _announce(step, self._slots)
        if step.follow_up and step.follow_up.commands and not self._why_no_follow_up(with_follow_up):
            commands = "; ".join(step.follow_up.commands)
            inform(f"If all pass, the follow-up job runs `{commands}`. --no-follow-up leaves it out.")
        inform(f"Logs: {build.folder}")

        with self._signals:
            try:
                run_side_by_side(dict(zip(self._shards, step.gpus_by_shard, strict=True)), self._slots, self._signals)
            finally:
                build.tidy()
            if step.is_sharded and not self._signals.received:
                self._audits = self._audit(build, settings, history)
            why_no_follow_up = self._why_no_follow_up(with_follow_up)
            if follow_up and why_no_follow_up:
                follow_up.state = "not_run"
            elif follow_up:
                run_side_by_side({follow_up: step.gpus}, self._slots, self._signals)
        return self._outcome(build, follow_up, why_no_follow_up)

    def _audit(self, build: "_Build", settings: Settings, history: History) -> list[StepAudit]:
        step = self._step
        auditor = Auditor([step], settings, [step.key])
        try:
            for index, shard in enumerate(self._shards):
                job = Job(step.key, "", shard=index, shards=step.count, combination=_combination_of(step))
                auditor.add_log_of(replace(job, state="failed") if shard.exit_status else job, shard.log)
            auditor.add_paths([build.manifests])
        except InputError as error:
            # How the shards ended is still worth reporting.
            audit = StepAudit(step.key, "")
            audit.add("no-evidence", str(error))
            return [audit]
        return auditor.results(history=history)

    def _why_no_follow_up(self, is_wanted: bool) -> str:
        """As things stand now. It is empty for a step that has none."""
        follow_up = self._step.follow_up
        if follow_up is None:
            return ""
        if not is_wanted:
            return "--no-follow-up was given"
        if follow_up.stale:
            return f"{follow_up.stale}; run `shardplan balance --write`"
        if any("buildkite-agent" in text for text in follow_up.commands):
            return "it calls buildkite-agent, which needs a real build"
        if not follow_up.commands and not any(map(downloads_coverage, follow_up.copied)):
            return "only plugins do its work"
        if self._signals.received:
            return "the run was stopped"
        if any(shard.state == "failed" for shard in self._shards):
            return "a shard failed"
        if any(audit.findings for audit in self._audits):
            return "the audit has a finding"
        return ""

    def _outcome(self, build: "_Build", follow_up: RunningJob | None, why_no_follow_up: str) -> Outcome:
        jobs = [*self._shards, follow_up] if follow_up else self._shards
        _show_failures(jobs)
        faults = _faults(jobs, self._audits)
        exit_status = self._signals.exit_status or int(bool(faults))
        if self._signals.received:
            verdict = f"Stopped by {signal.Signals(self._signals.received[0]).name}."
        elif faults:
            verdict = f"FAILED: {', and '.join(faults)}."
        else:
            also = " and the follow-up job" if follow_up and not why_no_follow_up else ""
            verdict = f"{plural(len(self._shards), 'shard')}{also} passed."

        audit = AuditReport(self._audits)
        blocks = audit.document("text")
        if why_no_follow_up:
            blocks.append(Line(f"The follow-up job was not run: {why_no_follow_up}."))
        blocks.append(Line([Span(verdict, "bad" if exit_status else "good"), f" Logs: {build.folder}"]))
        shards = []
        for index, (job, gpus) in enumerate(zip(self._shards, self._step.gpus_by_shard, strict=True)):
            shards.append({"index": index, "gpus": gpus, **_as_it_ran(job)})
        fields = {
            "step": self._step.key,
            "shared": self._step.shares_today,
            "exit_status": exit_status,
            "logs": str(build.folder),
            "shards": shards,
            "follow_up": follow_up and _as_it_ran(follow_up) | {"reason": why_no_follow_up or None},
            "audit": audit.as_json() if self._audits else None,
        }
        return Outcome(fields, blocks)


class _Build:
    """The folder of one run, and the environment of each of its jobs."""

    def __init__(self, step: Step, interpolates: bool) -> None:
        self._step = step
        # It is outside the checkout, where no set-up command cleans it away and no runner collects it.
        self.folder = Path(tempfile.mkdtemp(prefix=f"shardplan-{file_name(step.key)}-")).resolve()
        self.manifests = self.folder / "manifests"
        self.manifests.mkdir()
        self._store = self.folder / ".store"
        self._store.mkdir()
        self._env = {name: value for name, value in os.environ.items() if name not in _OF_AN_OUTER_JOB}
        self._env |= {
            "BUILDKITE_BUILD_ID": str(uuid.uuid4()),
            "BUILDKITE_STEP_ID": str(uuid.uuid4()),
            "BUILDKITE_BUILD_CHECKOUT_PATH": str(Path.cwd()),
        }
        self._upload = Upload(interpolates, self._env)

    def shard(self, index: int) -> RunningJob:
        job = self._in_this_build(local_job(self._step, index, self._upload, store=str(self._store), with_headers=True))
        # pytest-cov erases, and later combines, every data file that lies beside its own.
        own = self.folder / f"shard-{index}"
        own.mkdir()
        job.env["COVERAGE_FILE"] = str(own / ".coverage")
        # The option is an error where the cache is switched off, so it is given only where the cache is needed.
        if _uses_pytests_cache(self._step):
            option = shlex.quote(f"cache_dir={own / '.pytest_cache'}")
            job.env["PYTEST_ADDOPTS"] = f"{job.env.get('PYTEST_ADDOPTS', '')} -o {option}".strip()
        return RunningJob(f"shard {index}", job, own.with_suffix(".log"), announced_commands(self._step, index))

    def follow_up(self) -> RunningJob:
        job = self._in_this_build(follow_up_job(self._step, self._upload))
        # `shardplan audit FOLDER` would take a `.log` for a shard's.
        return RunningJob("follow-up", job, self.folder / "follow-up.out", {})

    def tidy(self) -> None:
        shutil.rmtree(self._store, ignore_errors=True)
        for path in self.folder.glob("shard-*"):
            with suppress(OSError):  # A log stays, and so does a folder that its shard wrote to.
                path.rmdir()

    def _in_this_build(self, job: LocalJob) -> LocalJob:
        own = {
            "BUILDKITE_STEP_KEY": self._step.key,
            "BUILDKITE_RETRY_COUNT": "0",
            JOB_ID: str(uuid.uuid4()),
            "SHARDPLAN_MANIFEST_DIR": str(self.manifests),
            "SHARDPLAN_SHARED_CHECKOUT": "1",
        }
        return replace(job, env=self._env | job.env | own)


def _combination_of(step: Step) -> str:
    return step.combination.name if step.combination else ""


def _name_of(step: Step) -> str:
    return f"{step.key} ({step.combination.name})" if step.combination else step.key


def _uses_pytests_cache(step: Step) -> bool:
    """Whether some pytest chooses its tests by what an earlier one left in `.pytest_cache`."""
    texts = list(step.env.values())
    for command in step.commands:
        texts += command.texts
    return any(map(_USES_LAST_FAILED.search, texts))


def _check_it_has_shards(step: Step) -> None:
    place = f"{step.path}:{step.line}"
    if not step.count_is_known:
        raise InputError(f"the count of {step.key} is not a whole number", place=place, hint="Pass --shards N.")
    if not step.entries:
        raise InputError(f"{step.key} has no commands", place=place, hint="Its plugins run only on an agent.")


def _check_it_can_run(step: Step) -> None:
    if not step.folder.path.is_dir():
        hint = "Run it from the checkout's root."
        raise InputError(f"{step.key} runs in {step.folder.path}, which is not here", hint=hint)
    if step.plugins or (step.follow_up and step.follow_up.plugins):
        warn("the step's plugins, such as docker, are not run")


def _announce(step: Step, slots: Slots) -> None:
    has_gpus = bool(slots.in_order[0].gpus)
    *larger, smallest = sorted(set(step.gpus_by_shard), reverse=True)
    sizes = " or ".join([*map(str, larger), plural(smallest, "GPU")])
    each = f", with {sizes} each" if has_gpus else ""
    sharing = " that share work" if step.shares_today else ""
    turns = f", {slots.at_once_at_most} at a time" if slots.at_once_at_most < step.count else ""
    inform(f"Running {_name_of(step)}: {plural(step.count, 'shard')}{sharing}{each}{turns}.")
    if not step.is_sharded:
        inform("It is not sharded, so there is no audit. To try a plan, pass --budget or --shards.")
    if turns and has_gpus and step.stated_gpus is None:
        inform("If it needs no GPU, set `gpus: 0` for it in the settings.")
    if turns and step.shares_today:
        inform("The first shards claim the work of those that wait, which may then find little left.")
    if step.has_gpus and not has_gpus:
        inform("No GPU was found or is visible. If there are some, name them with --devices.")


def _show_failures(jobs: list[RunningJob]) -> None:
    """This goes to stderr, so it is shown beside JSON too."""
    for job in jobs:
        for warning in sorted(job.warnings):
            warn(warning)
    for job in jobs:
        if job.state == "failed":
            inform("")
            inform(f"{job.name} failed with status {job.exit_status}. The end of {job.log}:")
            for line in job.tail or ["(It printed nothing.)"]:
                inform(f"  {line}")
    inform("")


def _faults(jobs: list[RunningJob], audits: list[StepAudit]) -> list[str]:
    faults = []
    if failed := [job.name for job in jobs if job.state == "failed"]:
        who = failed[0] if len(failed) == 1 else plural(len(failed), "shard")
        faults.append(f"{who} failed")
    if findings := sum(len(audit.findings) for audit in audits):
        faults.append(f"the audit has {plural(findings, 'finding')}")
    return faults


def _as_planned(job: LocalJob) -> dict[str, Any]:
    return {"folder": str(job.folder), "env": job.env, "commands": job.own_commands}


def _as_it_ran(job: RunningJob) -> dict[str, Any]:
    return {
        "state": job.state,
        "exit_status": job.exit_status,
        "devices": job.slot.gpus,
        "wall_s": job.seconds,
        "log": None if job.state == "not_run" else str(job.log),
    }
