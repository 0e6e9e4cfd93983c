"""Gathers a build's evidence: manifests, claims records and job logs, from files or from Buildkite."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from shardplan.config import Settings
from shardplan.errors import InputError
from shardplan.history import (
    Log,
    Manifest,
    TimingFile,
    is_manifest,
    is_or_was_a_claims_record,
    manifests_in,
    read_claims_record,
    read_log,
    read_manifest,
    scripts_of_log,
    state_of,
    step_that_ran,
)
from shardplan.history.api import ApiBuild, ApiJob, JobReader, step_key
from shardplan.model import Job, Step
from shardplan.verify.downloads import download_proofs, of_one_job, why_none_started
from shardplan.verify.earlier_runs import is_the_rest_of
from shardplan.verify.earlier_shared_runs import Recorded, is_shared, of_the_latest
from shardplan.verify.proof_files import files_under, is_log, manifest_folders
from shardplan.verify.shard_log import ShardLog, read_shard_log
from shardplan.verify.step_proofs import Proofs

__all__ = ["Collector", "Proofs"]


class Collector:
    """`keys` are the steps to audit. With none, it is every step that shows signs of sharding."""

    def __init__(self, steps: Sequence[Step], settings: Settings, keys: Sequence[str] = ()) -> None:
        self.steps = steps
        self.settings = settings
        self.keys = keys
        self._found: dict[tuple[str, str], Proofs] = defaultdict(Proofs)
        self._files: list[Recorded] = []  # They are placed last, since a log or Buildkite may know their job.
        self._logs_of_no_step: list[ShardLog] = []  # Of shared jobs.
        self._retried_jobs: set[str] = set()
        self._left_out: Counter[str] = Counter()

    @property
    def found(self) -> dict[tuple[str, str], Proofs]:
        """By step and build. A step that was asked for is here even if nothing was found of it."""
        self._place_files()
        self._place_logs_of_no_step()
        self._join_to_builds()
        found = {}
        for (key, build), proofs in sorted(self._found.items()):
            if not self.keys or key in self.keys:
                proofs.left_out = self._left_out[key]
                found[key, build] = proofs
        keys_found = {key for key, _ in found}
        for key in self.keys:
            if key not in keys_found:
                found[key, ""] = Proofs()
        return found

    @property
    def has_shared_files(self) -> bool:
        return any(map(is_shared, self._files))

    def add_paths(self, paths: Sequence[Path]) -> None:
        """With no paths, the manifests under the working directory are read."""
        files = {}
        for path in paths or manifest_folders():
            files.update({file.resolve(): file for file in files_under(path)})
        by_folder: dict[Path, list[Recorded]] = defaultdict(list)
        for path in files.values():
            file = TimingFile(path)
            recorded = _recorded_in(file)
            if recorded and path in paths:
                self._files.append(recorded)
            elif recorded:
                by_folder[path.parent if paths else Path()].append(recorded)
            elif is_log(file.head):
                self._add_log(read_log(file.chunks(), path), file.name)
            elif path in paths:
                raise InputError("is neither a manifest nor a job log", place=path, hint="Name those, or their folder.")
        for manifests in by_folder.values():
            self._files += self._without_earlier_runs(manifests)

    def add_artifacts(self, folder: Path, build: str, *, only_shared: bool = False) -> None:
        """Reads the manifests that this build uploaded. An agent that keeps its checkout uploads older ones too."""
        manifests = []
        for file in map(TimingFile, files_under(folder)):
            recorded = _recorded_in(file)
            if recorded and (is_shared(recorded) or not only_shared):
                manifests.append(recorded)
        if build:
            manifests = [manifest for manifest in manifests if manifest.build in (build, "")]
        self._files += self._without_earlier_runs(manifests)

    def add_log_of(self, job: Job, path: Path) -> None:
        """Reads the log of a job whose step, shard and state are known."""
        self._add_log(read_log(TimingFile(path).chunks(), path), str(path), job)

    def add_build(self, reader: JobReader, build: ApiBuild) -> None:
        jobs_by_key: dict[str, list[ApiJob]] = defaultdict(list)
        for job in reader.api.jobs(build):
            key = step_key(job, self.steps)
            if self._is_wanted(key, job):
                jobs_by_key[key].append(job)
        for key, jobs in jobs_by_key.items():
            proofs = self._found[key, str(build.number)]
            proofs.count = jobs[-1].parallel_group_total or 1
            proofs.never_ran = why_none_started(jobs)
            self._retried_jobs.update(job.id for job in jobs if job.retried)
        for record, log, manifests, claims in download_proofs(reader, build, jobs_by_key):
            self._add(record.step, record.build, log, [*manifests, *claims])
            self._found[record.step, record.build].jobs.append(record)

    def _is_wanted(self, key: str, job: ApiJob) -> bool:
        if job.type != "script":
            return False
        if self.keys:
            return key in self.keys
        return (job.parallel_group_total or 0) > 1

    def _add(self, key: str, build: str, log: ShardLog | None, recorded: Iterable[Recorded]) -> None:
        proofs = self._found[key, build]
        if log:
            proofs.logs.append(log)
        for each in recorded:
            proofs.add(each)

    def _add_log(self, log: Log, source: str, known: Job | None = None) -> None:
        manifests = manifests_in(log.manifest_lines, source)
        if not log.claims.job:
            manifests = of_one_job(manifests, source)
        key = manifests[0].step if manifests else ""
        if known:
            key = known.step  # A mirror's named job prints the key of the step that it mirrors.
        key = key or self._step_of(log) or self._only_key()
        scripts = scripts_of_log(log, key, self.steps, self.settings)
        job = known or Job(key, "", state=state_of(log))
        seen = read_shard_log(job, log, scripts, self.settings.for_step(key), source, manifests)
        if not key and seen.is_shared:
            self._logs_of_no_step.append(seen)
        elif key or _shows_sharding(seen):
            self._add(key, manifests[0].build if manifests else "", seen, manifests)

    def _step_of(self, log: Log) -> str:
        """A mirror that inherits its commands prints what its step does, so only the user can say that it is that."""
        key = step_that_ran(log, self.steps, self.settings)
        for step in self.steps:
            if step.key == self._only_key() and step.inherits_commands and step.parent and step.parent.key == key:
                return key if any(header.number for header in log.headers) else step.key
        return key

    def _only_key(self) -> str:
        """Evidence that names no step is taken for that of the one step that was asked for."""
        return self.keys[0] if len(self.keys) == 1 else ""

    def _without_earlier_runs(self, manifests: Iterable[Recorded]) -> list[Recorded]:
        by_step: dict[str, list[Recorded]] = defaultdict(list)
        for manifest in manifests:
            by_step[manifest.step or self._only_key()].append(manifest)
        kept = []
        for key, of_step in by_step.items():
            latest = of_the_latest(of_step)
            self._left_out[key] += len(of_step) - len(latest)
            kept += latest
        return kept

    def _place_files(self) -> None:
        placed: set[str] = set()
        for proofs in self._found.values():
            placed.update(proofs.manifests)
        for recorded in self._files:
            is_placed = isinstance(recorded, Manifest) and recorded.run in placed
            is_replaced = recorded.job in self._retried_jobs and not is_shared(recorded)
            if not is_placed and not is_replaced:
                self._add(recorded.step or self._only_key(), recorded.build, None, [recorded])

    def _place_logs_of_no_step(self) -> None:
        """A shared job that started no pytest names no step. It is of the one whose plan has its commands."""
        ids_by_key: dict[str, set[str]] = defaultdict(set)
        for (key, _), proofs in self._found.items():
            if proofs.is_shared:
                ids_by_key[key] |= proofs.command_ids
        for log in self._logs_of_no_step:
            own_ids = set(log.claims) or {command.id for command in log.test_commands}
            keys = [key for key, ids in ids_by_key.items() if own_ids <= ids]
            self._add(keys[0] if len(keys) == 1 else "", "", log, log.manifests)
        self._logs_of_no_step.clear()

    def _join_to_builds(self) -> None:
        """Log files, and manifests from a container, may name no build. They join their step's if it has only one."""
        for (key, build), proofs in list(self._found.items()):
            builds = [other_build for other_key, other_build in self._found if other_key == key and other_build]
            if build or len(builds) != 1:
                continue
            named = self._found[key, builds[0]]
            if not proofs.records and is_the_rest_of(named.manifests.values(), proofs.manifests.values()):
                named.logs += proofs.logs
                named.manifests.update(proofs.manifests)
                del self._found[key, build]


def _recorded_in(file: TimingFile) -> Recorded | None:
    if is_manifest(file.head):
        return read_manifest(file.text, file.name)
    if is_or_was_a_claims_record(file):
        return read_claims_record(file.text, file.name)
    return None


def _shows_sharding(seen: ShardLog) -> bool:
    if seen.job.shard is not None:
        return True
    return seen.script is not None and any(command.guard for command in seen.script.commands)
