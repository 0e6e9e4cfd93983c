"""Gathers a build's evidence: manifests and job logs, from files or from Buildkite."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from shardplan.config import Settings
from shardplan.dialects.job_script import script_of
from shardplan.errors import InputError
from shardplan.files import decode_as_saved, read_bytes, read_chunks
from shardplan.formats import manifest as manifest_format
from shardplan.formats.importer import Importer
from shardplan.formats.manifest import Manifest, is_manifest, manifests_in, read_manifest
from shardplan.history.fetching import DOWNLOADS_AT_ONCE
from shardplan.history.job_reader import JobReader, is_manifest_artifact
from shardplan.ingest.buildkite.client import Forbidden
from shardplan.ingest.buildkite.records import has_ended, record_of, step_key
from shardplan.ingest.buildkite.replies import ApiBuild, ApiJob
from shardplan.ingest.log import MAX_LOG_BYTES, is_log_reply, scan_log, unwrapped_reply
from shardplan.ingest.log_job import echoed_script, state_of
from shardplan.ingest.log_lines import has_timestamps
from shardplan.model.job import Job
from shardplan.model.step import Step
from shardplan.runtime.plans import MANIFEST_FOLDER
from shardplan.verify.shard_log import ShardLog, read_shard_log


@dataclass
class Proofs:
    """Of one step in one build."""

    manifests: dict[str, Manifest] = field(default_factory=dict)  # by run, since a log repeats the file
    logs: list[ShardLog] = field(default_factory=list)
    count: int | None = None  # as Buildkite ran it


class Collector:
    def __init__(self, steps: Sequence[Step], settings: Settings, keys: Sequence[str] = ()) -> None:
        self.steps, self.settings, self.keys = steps, settings, keys
        self._found: dict[tuple[str, str], Proofs] = defaultdict(Proofs)

    @property
    def found(self) -> dict[tuple[str, str], Proofs]:
        """By step and build. A log file names no build, so it joins its step's only one."""
        for key, build in list(self._found):
            named = [other for other in self._found if other[0] == key and other[1]]
            if not build and len(named) == 1 and not self._found[key, build].manifests:
                self._found[named[0]].logs += self._found.pop((key, build)).logs
        wanted = {
            place: proofs for place, proofs in sorted(self._found.items()) if not self.keys or place[0] in self.keys
        }
        return wanted | {(key, ""): Proofs() for key in self.keys if all(key != place[0] for place in wanted)}

    def add_paths(self, paths: Sequence[Path]) -> None:
        files = {file.resolve(): file for path in paths or _manifest_folders() for file in _files_under(path)}
        for file in files.values():
            if not self._add_file(file) and file in paths:
                raise InputError("is neither a manifest nor a job log", place=file, hint="Name those, or their folder.")

    def add_build(self, reader: JobReader, build: ApiBuild) -> None:
        jobs = [(step_key(job, self.steps), job) for job in reader.api.jobs(build) if job.type == "script"]
        jobs = [
            (key, job) for key, job in jobs if (key in self.keys if self.keys else (job.parallel_group_total or 0) > 1)
        ]
        for key, job in jobs:
            self._found[key, str(build.number)].count = job.parallel_group_total or 1
        ended = [(record_of(build, job, key), job) for key, job in jobs if has_ended(job) and not job.retried]
        with ThreadPoolExecutor(DOWNLOADS_AT_ONCE) as pool:
            read = list(pool.map(lambda pair: self._read_job(reader, *pair), ended))
        for (record, _), (log, manifests) in zip(ended, read, strict=True):
            proofs = self._found[record.step, record.build]
            proofs.logs += [log] if log else []
            proofs.manifests |= {manifest.run: manifest for manifest in manifests}
        replaced = {job.id for _, job in jobs if job.retried}
        for proofs in self._found.values():
            proofs.manifests = {run: m for run, m in proofs.manifests.items() if m.job not in replaced}

    def _read_job(self, reader: JobReader, record: Job, job: ApiJob) -> tuple[ShardLog | None, list[Manifest]]:
        log, source = reader.api.log(int(record.build), job), f"job {job.id}"
        manifests = manifests_in(log.manifest_lines, source) if log else []
        if log is None or (job.command.count("--shardplan=") and not manifests):
            try:
                artifacts = filter(is_manifest_artifact, reader.api.artifacts(int(record.build), [job]))
                manifests = [found for artifact in artifacts if (found := reader.manifest(record, artifact))]
            except Forbidden:
                reader.warn("the token lacks the read_artifacts scope, so only the logs are read")
        if log is None:
            return None, manifests
        return read_shard_log(
            record, log, reader.scripts(record, job), self.settings.for_step(record.step), source
        ), manifests

    def _add_file(self, path: Path) -> bool:
        chunks = read_chunks(path, MAX_LOG_BYTES)
        head = next(chunks, b"")
        if is_manifest(head):
            self._add_manifests(
                [read_manifest(decode_as_saved(read_bytes(path, manifest_format.MAX_BYTES)), str(path))]
            )
            return True
        has_marks = any(mark in head for mark in (b"\n+++ shardplan run ", b"\n+++ :test_tube:", b"\n~~~ "))
        if not (is_log_reply(head) or has_timestamps(head) or has_marks or head.startswith((b"+++ ", b"~~~ "))):
            return False
        log = scan_log(unwrapped_reply(head, chain([head], chunks), path), path)
        manifests = manifests_in(log.manifest_lines, str(path))
        self._add_manifests(manifests)
        key = manifests[0].step if manifests else Importer(steps=self.steps, settings=self.settings).step_that_ran(log)
        key = key or (self.keys[0] if len(self.keys) == 1 else "")
        local, settings = [step for step in self.steps if step.key == key], self.settings.for_step(key)
        scripts = [echoed_script(log, local[0].count if local else None, settings), *map(script_of, local)]
        seen = read_shard_log(Job(key, "", state=state_of(log)), log, scripts, settings, str(path))
        if (
            key
            or (seen.script and any(command.guard for command in seen.script.commands))
            or seen.job.shard is not None
        ):
            self._found[key, manifests[0].build if manifests else ""].logs.append(seen)
        return True

    def _add_manifests(self, manifests: Iterable[Manifest]) -> None:
        for manifest in manifests:
            self._found[manifest.step, manifest.build].manifests[manifest.run] = manifest


def _manifest_folders() -> list[Path]:
    if chosen := os.environ.get("SHARDPLAN_MANIFEST_DIR"):
        return [Path(chosen)] if Path(chosen).is_dir() else []
    return [folder for folder, _ in _walk(Path()) if folder.name == MANIFEST_FOLDER]


def _files_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = (folder / name for folder, names in _walk(path) for name in names)
    return [file for file in files if file.suffix in ("", ".json", ".log", ".txt") and file.is_file()]


def _walk(top: Path) -> Iterator[tuple[Path, list[str]]]:
    for folder, below, names in os.walk(top):
        below[:] = sorted(name for name in below if not name.startswith(".") and name not in ("node_modules", "venv"))
        yield Path(folder), sorted(name for name in names if not name.startswith("."))
