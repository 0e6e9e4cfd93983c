"""`audit`: gathers a build's evidence, from files or from Buildkite, sorts it by step and build, and has it judged."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from shardplan.config import Settings
from shardplan.errors import InputError
from shardplan.history import (
    History,
    JobLog,
    Manifest,
    TimingFile,
    is_log,
    read_job_log,
    recorded_in,
    scan_log,
    step_of_log,
)
from shardplan.model import Job, Step, families
from shardplan.plan import Options, Planner
from shardplan.progress import track
from shardplan.runtime.plans import MANIFEST_FOLDER
from shardplan.verify.attempts import KnownJob, Recorded, is_shared
from shardplan.verify.audit import audit_step
from shardplan.verify.baseline import hold_against, read_baseline
from shardplan.verify.combinations import by_combination
from shardplan.verify.earlier_runs import is_the_rest_of, of_the_latest_run
from shardplan.verify.results import StepAudit
from shardplan.verify.step_run import Evidence, is_of_a_shared_step, tests_in

if TYPE_CHECKING:
    from shardplan.history.api import ApiBuild, ApiJob, JobReader

_SUFFIXES_READ = ("", ".json", ".log", ".txt")
_FOLDERS_NOT_SEARCHED = ("node_modules", "venv")
_SHARES_WORK = "shardplan_skips"  # Every claim's line calls it.
_SKIPPED = ("skipped", "broken")  # An adjustment of a matrix may do that to one combination.
# The states of a job that will not start, each with its cause.
_WHY_NOT_STARTED = {
    "waiting_failed": "an earlier step failed",
    "blocked_failed": "an earlier step failed",
    "unblocked_failed": "an earlier step failed",
    "skipped": "the step was skipped",
    "broken": "the step was skipped",
    "canceled": "the step was canceled",
}


class Auditor:
    """Add the evidence, and then ask for the results.

    `keys` are the steps to audit. With none, it is every step that shows signs of sharding.
    """

    def __init__(self, steps: Sequence[Step], settings: Settings, keys: Sequence[str] = ()) -> None:
        self.steps = steps
        self.settings = settings
        self.keys = keys
        # Evidence that names no step is taken for that of the one step that was asked for.
        self._only_key = keys[0] if len(keys) == 1 else ""
        self._found: dict[tuple[str, str], Evidence] = defaultdict(Evidence)  # By step and build.
        self._files: list[Recorded] = []  # They are placed last, since a log or Buildkite may know their job.
        self._logs_of_no_step: list[JobLog] = []
        self._left_out: Counter[str] = Counter()

    @property
    def has_shared_files(self) -> bool:
        return any(map(is_shared, self._files))

    def add_paths(self, paths: Sequence[Path]) -> None:
        """Files that are named are always read. With no paths, the manifests under the working directory are."""
        files = {}
        for path in paths or _manifest_folders():
            for found in _files_under(path):
                files[found.resolve()] = found
        named = set(paths)
        by_folder: dict[Path, list[Recorded]] = defaultdict(list)
        for path in track(files.values(), "Reading files"):
            file = TimingFile(path)
            recorded = recorded_in(file)
            if recorded and path in named:
                self._files.append(recorded)
            elif recorded:
                by_folder[path.parent if paths else Path()].append(recorded)
            elif is_log(file.head):
                self._add_log(file)
            elif path in named:
                raise InputError("is neither a manifest nor a job log", place=path, hint="Name those, or their folder.")
        for of_folder in by_folder.values():
            self._add_the_latest_run(of_folder)

    def add_artifacts(self, folder: Path, build: str, *, only_shared: bool = False) -> None:
        """Reads the files that this build uploaded. An agent that keeps its checkout uploads older ones too."""
        files = []
        for path in _files_under(folder):
            file = recorded_in(TimingFile(path))
            if file is None or (only_shared and not is_shared(file)):
                continue
            if not build or file.build in (build, ""):
                files.append(file)
        self._add_the_latest_run(files)

    def add_log_of(self, job: Job, path: Path) -> None:
        """Reads the log of a job whose step, shard and state are known."""
        self._add_log(TimingFile(path), job)

    def add_build(self, reader: "JobReader", build: "ApiBuild") -> None:
        from shardplan.history.api import has_ended, record_of, step_key  # It loads `requests`.

        jobs_by_key: dict[str, list[ApiJob]] = defaultdict(list)
        for job in reader.api.jobs(build):
            key = step_key(job, self.steps)
            is_wanted = key in self.keys if self.keys else _is_a_shard(job)
            if job.type == "script" and is_wanted:
                jobs_by_key[key].append(job)
        listed = []
        for key, jobs in jobs_by_key.items():
            evidence = self._found[key, str(build.number)]
            evidence.count = jobs[-1].parallel_group_total or 1
            if all(not job.started_at and job.state in _WHY_NOT_STARTED for job in jobs):
                evidence.never_ran = _WHY_NOT_STARTED[jobs[0].state]
            due = [job for job in jobs if job.state not in _SKIPPED]
            evidence.combinations = [job.combination for job in due if job.combination]
            for job in jobs:
                if has_ended(job) or job.retried:
                    listed.append((record_of(build, job, key), job))

        self._download(reader, [(record, job) for record, job in listed if not job.retried])
        # A job that was retried matters only where shards share work, since it may have doubled a test.
        shared = {key for key in jobs_by_key if self._found[key, str(build.number)].is_shared}
        shared.update(record.step for record, job in listed if _SHARES_WORK in job.command)
        wanted = []
        for record, job in listed:
            if job.retried and record.step in shared and has_ended(job):
                wanted.append((record, job))
            elif job.retried:
                self._found[record.step, record.build].add_job(KnownJob(record))
        self._download(reader, wanted)

    def results(
        self,
        *,
        baseline: Path | None = None,
        history: History | None = None,
        counts: Mapping[str, int] | None = None,
        why_not_started: Callable[[str], str] = lambda key: "",
    ) -> list[StepAudit]:
        """An audit of each step in each build. A step that was asked for has one even if nothing was found of it.

        The last two stand in for Buildkite's list of jobs: how many shards a step should have, by its key, and why
        none of them started, if none left anything.
        """
        audits = []
        for (key, build), evidence in (self.found or {("", ""): Evidence()}).items():
            jobs_are_known = evidence.count is not None
            if not jobs_are_known:
                evidence.count = (counts or {}).get(key)
                evidence.never_ran = why_not_started(key) if evidence.is_empty else ""
            step = next((step for step in self.steps if step.key == key), None)
            for name, own in by_combination(evidence, step).items():
                audits.append(replace(audit_step(key, build, own), combination=name, jobs_are_known=jobs_are_known))
        if baseline:
            hold_against(audits, read_baseline(baseline))
        if history is not None:
            add_forecasts(audits, self.steps, history)
        return audits

    def _download(self, reader: "JobReader", jobs: list[tuple[Job, "ApiJob"]]) -> None:
        downloads = zip(track(jobs, "Job logs"), reader.download_all(jobs), strict=True)
        for (record, _), (log, manifests, claims) in downloads:
            evidence = self._found[record.step, record.build]
            evidence.add_job(KnownJob(log.job if log else record, log, manifests))
            for each in claims:
                evidence.add_file(each)

    def _add_log(self, file: TimingFile, job: Job | None = None) -> None:
        scanned = scan_log(file.chunks(), file.path)
        first = scanned.manifests[0] if scanned.manifests else None
        if job is None:
            key = (first and first.step) or step_of_log(scanned, self.steps, self.settings, self._only_key)
            job = Job(key, "", state=scanned.state)
        if first and job.shard is None:
            job = replace(job, shard=first.shard)
        log = read_job_log(scanned, job, self.steps, self.settings)
        if not job.step and is_of_a_shared_step(log):
            self._logs_of_no_step.append(log)
        elif job.step or _shows_sharding(log):
            self._place_log(log, job.step)

    def _place_log(self, log: JobLog, key: str) -> None:
        build = max((manifest.build for manifest in log.manifests), default="")
        self._found[key, build].add_job(KnownJob(log.job, log, log.manifests))

    def _add_the_latest_run(self, files: Iterable[Recorded]) -> None:
        by_step: dict[str, list[Recorded]] = defaultdict(list)
        for file in files:
            by_step[file.step or self._only_key].append(file)
        for key, of_step in by_step.items():
            latest = of_the_latest_run(of_step)
            self._left_out[key] += len(of_step) - len(latest)
            self._files += latest

    @property
    def found(self) -> dict[tuple[str, str], Evidence]:
        self._place_files()
        self._place_logs_of_no_step()
        self._join_to_builds()
        found = {}
        for (key, build), evidence in sorted(self._found.items()):
            if not self.keys or key in self.keys:
                evidence.left_out = self._left_out[key]
                found[key, build] = evidence
        keys_found = {key for key, _ in found}
        for key in self.keys:
            if key not in keys_found:
                found[key, ""] = Evidence()
        return found

    def _place_files(self) -> None:
        """A file from a container may name no build, though it names a job that Buildkite lists."""
        placed: set[object] = set()
        build_of_job = {}
        for (_, build), evidence in self._found.items():
            placed.update(evidence.files)
            for known in evidence.jobs:
                if known.job.job:
                    build_of_job[known.job.job] = build
        for file in self._files:
            if isinstance(file, Manifest) and file.run in placed:
                continue
            build = file.build or build_of_job.get(file.job, "")
            self._found[file.step or self._only_key, build].add_file(file)

    def _place_logs_of_no_step(self) -> None:
        """A shared job that started no pytest names no step. It is of the one whose plan has its commands."""
        ids_by_key: dict[str, set[str]] = defaultdict(set)
        for (key, _), evidence in self._found.items():
            for file in filter(is_shared, evidence.files.values()):
                ids_by_key[key].update(command.id for command in file.commands)
        for log in self._logs_of_no_step:
            own_ids = set(log.claims) or {command.id for command in tests_in(log)}
            keys = [key for key, ids in ids_by_key.items() if own_ids <= ids]
            self._place_log(log, keys[0] if len(keys) == 1 else "")
        self._logs_of_no_step.clear()

    def _join_to_builds(self) -> None:
        """Log files, and manifests from a container, may name no build. They join their step's if it has only one."""
        builds: dict[str, list[Evidence]] = defaultdict(list)
        for (key, build), evidence in self._found.items():
            if build:
                builds[key].append(evidence)
        for key, (named, *others) in builds.items():
            unnamed = self._found.get((key, ""))
            if unnamed and not others and is_the_rest_of(list(named.files.values()), unnamed.files.values()):
                named.jobs += unnamed.jobs
                named.files.update(unnamed.files)
                del self._found[key, ""]


def add_forecasts(audits: Iterable[StepAudit], steps: Sequence[Step], history: History | Sequence[Job]) -> None:
    """Gives each audited shard its forecast test time, made from the history without the audited build."""
    if not isinstance(history, History):
        history = History(history)
    by_key_and_count = {(step.key, step.count): step for step in reversed(steps)}
    forecasts = {}
    for audit in audits:
        # A step whose count has changed since the build ran has no forecast for that build's shards.
        step = by_key_and_count.get((audit.key, len(audit.shards)))
        if step is None:
            continue
        if (step, audit.build) not in forecasts:
            family = families([step.head, *steps])[step.head]
            planner = Planner(list(dict.fromkeys(family)), history.without({audit.build}), Options())
            forecasts[step, audit.build] = planner.as_written(step).assignment
        assignment = forecasts[step, audit.build]
        own = step.combination_named(audit.combination)
        if assignment and assignment.combinations:
            assignment = assignment.combinations[step.combinations.index(own)] if own else None
        if assignment is None or (audit.is_shared and not assignment.claims):
            continue  # A plan that shares nothing says nothing of what a shard of a shared build would run.
        audit.set_forecasts((assignment.shared_test_s if audit.is_shared else assignment.test_s) or [])


def _is_a_shard(job: "ApiJob") -> bool:
    if job.combination:
        return job.parallel_group_index is not None
    return (job.parallel_group_total or 0) > 1


def _shows_sharding(log: JobLog) -> bool:
    if log.job.shard is not None:
        return True
    return log.script is not None and any(command.guard for command in log.script.commands)


def _manifest_folders() -> list[Path]:
    if chosen := os.environ.get("SHARDPLAN_MANIFEST_DIR"):
        return [Path(chosen)] if Path(chosen).is_dir() else []
    return [folder for folder, _ in _walk(Path()) if folder.name == MANIFEST_FOLDER]


def _files_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [folder / name for folder, names in _walk(path) for name in names]
    return [file for file in files if file.suffix in _SUFFIXES_READ and file.is_file()]


def _walk(top: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder and the names of its files, sorted, and without hidden ones."""
    for folder, below, names in os.walk(top):
        below[:] = sorted(name for name in below if not name.startswith(".") and name not in _FOLDERS_NOT_SEARCHED)
        yield Path(folder), sorted(name for name in names if not name.startswith("."))
