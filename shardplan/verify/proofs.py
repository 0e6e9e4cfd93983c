"""Gathers a build's evidence: manifests and job logs, from files or from Buildkite."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from shardplan.config import Settings
from shardplan.errors import InputError
from shardplan.formats.base import TimingFile
from shardplan.formats.manifest import Manifest, is_manifest, manifests_in, read_manifest
from shardplan.history.fetching import DOWNLOADS_AT_ONCE
from shardplan.history.job_reader import JobReader
from shardplan.ingest.buildkite.client import Forbidden
from shardplan.ingest.buildkite.records import has_ended, record_of, step_key
from shardplan.ingest.buildkite.replies import ApiBuild, ApiJob
from shardplan.ingest.log import Log, is_log_reply, read_log
from shardplan.ingest.log_job import state_of
from shardplan.ingest.log_lines import header_starts
from shardplan.ingest.log_script import scripts_of_log, step_that_ran
from shardplan.ingest.log_stamps import has_timestamps
from shardplan.model.job import Job
from shardplan.model.step import Step
from shardplan.runtime.plans import MANIFEST_FOLDER
from shardplan.verify.shard_log import ShardLog, read_shard_log

_SUFFIXES_READ = ("", ".json", ".log", ".txt")
_FOLDERS_NOT_SEARCHED = ("node_modules", "venv")


@dataclass
class Proofs:
    """The evidence for one step in one build."""

    manifests: dict[str, Manifest] = field(default_factory=dict)  # By run, since a log repeats the file.
    logs: list[ShardLog] = field(default_factory=list)
    count: int | None = None  # Of shards, as Buildkite ran it.


class _JobProofs(NamedTuple):
    record: Job
    log: ShardLog | None
    manifests: list[Manifest]


class Collector:
    """`keys` are the steps to audit. With none, it is every step that shows signs of sharding."""

    def __init__(self, steps: Sequence[Step], settings: Settings, keys: Sequence[str] = ()) -> None:
        self.steps = steps
        self.settings = settings
        self.keys = keys
        self._found: dict[tuple[str, str], Proofs] = defaultdict(Proofs)

    @property
    def found(self) -> dict[tuple[str, str], Proofs]:
        """By step and build. A step that was asked for is here even if nothing was found of it."""
        self._join_logs_to_builds()
        found = {}
        for (key, build), proofs in sorted(self._found.items()):
            if not self.keys or key in self.keys:
                found[key, build] = proofs
        keys_found = {key for key, _ in found}
        for key in self.keys:
            if key not in keys_found:
                found[key, ""] = Proofs()
        return found

    def add_paths(self, paths: Sequence[Path]) -> None:
        """With no paths, the manifests under the working directory are read."""
        files = {}
        for path in paths or _manifest_folders():
            files.update({file.resolve(): file for file in _files_under(path)})
        for path in files.values():
            file = TimingFile(path)
            if is_manifest(file.head):
                self._add_manifests([read_manifest(file.text, file.name)])
            elif _is_log(file.head):
                self._add_log(read_log(file.chunks(), path), file.name)
            elif path in paths:
                raise InputError("is neither a manifest nor a job log", place=path, hint="Name those, or their folder.")

    def add_build(self, reader: JobReader, build: ApiBuild) -> None:
        ended = []
        replaced = set()
        for job in reader.api.jobs(build):
            key = step_key(job, self.steps)
            if not self._is_wanted(key, job):
                continue
            self._found[key, str(build.number)].count = job.parallel_group_total or 1
            if job.retried:
                replaced.add(job.id)
            elif has_ended(job):
                ended.append((record_of(build, job, key), job))
        with ThreadPoolExecutor(DOWNLOADS_AT_ONCE) as pool:
            downloaded = list(pool.map(lambda pair: self._download(reader, *pair), ended))
        for record, log, manifests in downloaded:
            proofs = self._found[record.step, record.build]
            if log:
                proofs.logs.append(log)
            proofs.manifests.update({manifest.run: manifest for manifest in manifests})
        self._drop_manifests_of(replaced)

    def _is_wanted(self, key: str, job: ApiJob) -> bool:
        if job.type != "script":
            return False
        if self.keys:
            return key in self.keys
        return (job.parallel_group_total or 0) > 1

    def _download(self, reader: JobReader, record: Job, job: ApiJob) -> _JobProofs:
        log = reader.api.log(int(record.build), job)
        if log is None:
            return _JobProofs(record, None, _uploaded_manifests(reader, record, job))
        source = f"job {job.id}"
        manifests = manifests_in(log.manifest_lines, source)
        if not manifests and "--shardplan=" in job.command:
            manifests = _uploaded_manifests(reader, record, job)
        seen = read_shard_log(record, log, reader.scripts(record, job), self.settings.for_step(record.step), source)
        return _JobProofs(record, seen, manifests)

    def _add_log(self, log: Log, source: str) -> None:
        manifests = manifests_in(log.manifest_lines, source)
        self._add_manifests(manifests)
        if manifests:
            key = manifests[0].step
            build = manifests[0].build
        else:
            key = step_that_ran(log, self.steps, self.settings)
            build = ""
        if not key and len(self.keys) == 1:
            key = self.keys[0]
        scripts = scripts_of_log(log, key, self.steps, self.settings)
        seen = read_shard_log(Job(key, "", state=state_of(log)), log, scripts, self.settings.for_step(key), source)
        if key or _shows_sharding(seen):
            self._found[key, build].logs.append(seen)

    def _add_manifests(self, manifests: Iterable[Manifest]) -> None:
        for manifest in manifests:
            self._found[manifest.step, manifest.build].manifests[manifest.run] = manifest

    def _drop_manifests_of(self, job_ids: set[str]) -> None:
        for proofs in self._found.values():
            for run, manifest in list(proofs.manifests.items()):
                if manifest.job in job_ids:
                    del proofs.manifests[run]

    def _join_logs_to_builds(self) -> None:
        """A log file names no build, so it joins its step's build if there is only one."""
        for (key, build), proofs in list(self._found.items()):
            if build or proofs.manifests:
                continue
            builds = [other_build for other_key, other_build in self._found if other_key == key and other_build]
            if len(builds) == 1:
                self._found[key, builds[0]].logs += proofs.logs
                del self._found[key, build]


def _uploaded_manifests(reader: JobReader, record: Job, job: ApiJob) -> list[Manifest]:
    try:
        return reader.manifests(record, reader.api.artifacts(int(record.build), [job]))
    except Forbidden:
        reader.warn("the token lacks the read_artifacts scope, so only the logs are read")
        return []


def _is_log(head: bytes) -> bool:
    """An audit needs no times, so a log without timestamps will do."""
    if is_log_reply(head) or has_timestamps(head) or head.startswith((b"+++ ", b"~~~ ")):
        return True
    line_starts = ["~~~ ", *header_starts()]
    return any(f"\n{start}".encode() in head for start in line_starts)


def _shows_sharding(seen: ShardLog) -> bool:
    if seen.job.shard is not None:
        return True
    return seen.script is not None and any(command.guard for command in seen.script.commands)


def _manifest_folders() -> list[Path]:
    if chosen := os.environ.get("SHARDPLAN_MANIFEST_DIR"):
        return [Path(chosen)] if Path(chosen).is_dir() else []
    return [folder for folder, _ in _walk(Path()) if folder.name == MANIFEST_FOLDER]


def _files_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = []
    for folder, names in _walk(path):
        files += [folder / name for name in names]
    return [file for file in files if file.suffix in _SUFFIXES_READ and file.is_file()]


def _walk(top: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder and the names of its files, sorted, and without hidden ones."""
    for folder, below, names in os.walk(top):
        below[:] = sorted(name for name in below if not name.startswith(".") and name not in _FOLDERS_NOT_SEARCHED)
        yield Path(folder), sorted(name for name in names if not name.startswith("."))
