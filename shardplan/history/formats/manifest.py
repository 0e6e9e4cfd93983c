"""The manifests that a split command leaves, as files and in logs."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from shardplan.history.formats.base import MAX_REPORT_BYTES, Context, Format, TimingFile, iso_time
from shardplan.history.formats.job_records import read_record
from shardplan.history.logs.claims import ClaimsRecord
from shardplan.history.logs.manifest import Manifest
from shardplan.history.logs.manifest_runs import run_of, with_tests
from shardplan.history.logs.when import commit_in, day_at
from shardplan.model import Job, Run, command_id, is_within_a_file
from shardplan.runtime import plans
from shardplan.runtime.manifest import LOG_PREFIX, from_log
from shardplan.upgrade import packed_manifests

__all__ = ["FORMAT", "Manifest", "is_manifest", "local_build", "manifests_in", "read_manifest", "with_manifests"]

_LINE = re.compile(LOG_PREFIX + r"(?P<number>\d{1,9})/(?P<total>\d{1,9}) (?P<text>.+)")


def is_manifest(head: bytes) -> bool:
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*\{", head)) and b'"shardplan_manifest"' in head


def read_manifest(text: str, place: str) -> Manifest:
    return read_record(
        text, place, Manifest, noun="manifest", format_field="shardplan_manifest", newest_format=plans.RUNTIME_FORMAT
    )


def manifests_in(lines: Iterable[str], place: str) -> list[Manifest]:
    """Those that were printed into a log."""
    lines = list(lines)
    return [read_manifest(text, place) for text in (*packed_manifests(lines, MAX_REPORT_BYTES), *_joined(lines))]


def with_manifests(job: Job, manifests: Iterable[Manifest]) -> Job:
    """The job with its manifests' times for each test, which are more exact than a log's."""
    versions = dict(job.versions)
    runs = list(job.runs)
    by_command_run: dict[str, dict[str, Manifest]] = defaultdict(dict)
    for manifest in manifests:
        versions.update(manifest.versions)
        job = replace(job, commit=job.commit or commit_in(manifest.commit), date=job.date or day_at(manifest.began))
        by_command_run[manifest.command_run][manifest.run] = manifest
    for by_run in by_command_run.values():
        sessions = list(by_run.values())
        at = _position_of(sessions[0], runs)
        if at is None:
            runs.append(run_of(sessions))
        elif _say_more_than(runs[at], sessions):
            runs[at] = with_tests(runs[at], sessions)
    return replace(job, versions=versions, runs=runs)


def _say_more_than(logged: Run, sessions: list[Manifest]) -> bool:
    """A session that was killed leaves a stale manifest. One that claims its units is saved as it grows."""
    if all(session.exit_status is not None for session in sessions):
        return True
    return any(session.held for session in sessions) and not any(map(is_within_a_file, logged.tests))


def _joined(lines: list[str]) -> Iterator[str]:
    """A manifest with a line missing or damaged is left out."""
    pieces: list[str] = []
    for line in filter(None, map(_LINE.match, lines)):
        if line["number"] == "1":
            pieces = []
        if int(line["number"]) != len(pieces) + 1:
            continue
        pieces.append(line["text"])
        if line["number"] == line["total"]:
            with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
                yield json.dumps(from_log("".join(pieces)))


def _position_of(manifest: Manifest, runs: list[Run]) -> int | None:
    for at, run in enumerate(runs):
        if run.command and command_id(run.command, run.nth) == manifest.command:
            return at
    return None


class _LocalBuild(NamedTuple):
    name: str
    commands: set[tuple[int, str, int]]  # The shard and the id of each that ran, and a shared job's retry count.


class _CommandRun(NamedTuple):
    build: str
    sessions: dict[str, Manifest]  # By `run`, since a file may be given twice.


@dataclass
class _ReadSoFar:
    """What the earlier files of one import held."""

    command_runs: dict[str, _CommandRun] = field(default_factory=dict)
    latest_by_plan: dict[str, _LocalBuild] = field(default_factory=dict)

    def add(self, manifest: Manifest) -> _CommandRun:
        if manifest.command_run not in self.command_runs:
            build = manifest.build or self.local_build(manifest, manifest.command)
            self.command_runs[manifest.command_run] = _CommandRun(build, {})
        command_run = self.command_runs[manifest.command_run]
        command_run.sessions[manifest.run] = manifest
        return command_run

    def local_build(self, manifest: Manifest | ClaimsRecord, command_id: str) -> str:
        """Manifests from outside Buildkite name no build. Those of one plan are one until a command comes again."""
        # A shared retry goes on with its build, where any other starts a new one.
        is_shared = isinstance(manifest, ClaimsRecord) or manifest.is_shared
        command = (manifest.shard, command_id, manifest.retry if is_shared else 0)
        latest = self.latest_by_plan.get(manifest.plan)
        if latest is None or command in latest.commands:
            latest = _LocalBuild(iso_time(manifest.began), set())
            self.latest_by_plan[manifest.plan] = latest
        latest.commands.add(command)
        return latest.name


def local_build(context: Context, record: ClaimsRecord) -> str:
    """The build of a claims record that names none. It is that of the manifests beside it."""
    return _read_so_far(context).local_build(record, command_id="")


def _read_so_far(context: Context) -> _ReadSoFar:
    so_far: _ReadSoFar = context.notes.setdefault(FORMAT.name, _ReadSoFar())
    return so_far


def _recognise(file: TimingFile) -> bool:
    return is_manifest(file.head)


def _read(file: TimingFile, context: Context) -> list[Job]:
    """The record holds all of the command's sessions so far, and replaces that of an earlier one."""
    manifest = read_manifest(file.text, file.name)
    command_run = _read_so_far(context).add(manifest)
    sessions = list(command_run.sessions.values())
    run = run_of(sessions)
    is_cut = any(session.left_some for session in sessions)
    job = Job(
        step=context.step or manifest.step,
        build=context.build or command_run.build,
        job=manifest.command_run,
        shard=manifest.shard,
        # A file that was cut is a sample only once all of its parts are in.
        shards=len(manifest.planned.shards) if is_cut else None,
        queue=manifest.queue,
        state=run.state,
        commit=commit_in(manifest.commit),
        date=day_at(manifest.began),
        versions=manifest.versions,
        source="manifest",
        runs=[run],
    )
    if manifest.is_shared:
        job = replace(job, shards=manifest.count, shared_attempt=manifest.retry)
    return [job]


FORMAT = Format("manifest", "a manifest", precedence=50, recognise=_recognise, read=_read)
