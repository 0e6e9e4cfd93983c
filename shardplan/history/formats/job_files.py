"""What a job itself leaves: its log, its manifests, and in a shared step its claims record."""

import re
from dataclasses import replace

from shardplan.errors import InputError
from shardplan.history.formats.csv_table import UNIT_TIMES
from shardplan.history.formats.manifest_runs import iso_time, run_of_sessions, with_manifests
from shardplan.history.formats.source import Context, TimingFile
from shardplan.history.logs.job_log import read_job_log
from shardplan.history.logs.lines import has_timestamps
from shardplan.history.logs.manifests import (
    CLAIMS_FIELD,
    MANIFEST_FIELD,
    ClaimsRecord,
    Manifest,
    read_claims_record,
    read_manifest,
)
from shardplan.history.logs.parsing import commit_in, day_at
from shardplan.history.logs.scan import ScannedLog, is_log_reply, scan_log
from shardplan.history.logs.scripts import heirs_of, step_of_log
from shardplan.model import LOCAL_RUN, Job, Run, State

_BUILD_IN_FILE_NAME = re.compile(r"_build_(\d+)_")  # As Buildkite names a download.
_LOCAL_RUN = re.compile(rf"\[.*?\] {LOCAL_RUN}(\S+)")
_CLAIMS_FILE_NAME = re.compile(r"-\d+-claims(-[\w-]+)?-\d+\.json$")


def is_timed_log(file: TimingFile) -> bool:
    if is_log_reply(file.head):
        return True
    # A report or a table may quote stamped output.
    if file.opening.startswith(("<", "{")) or UNIT_TIMES.header_in(file.opening):
        return False
    return has_timestamps(file.head)


def no_timestamps(file: TimingFile) -> InputError:
    hint = "Download the raw log from Buildkite, or use `shardplan fetch`; text copied from the page has none."
    return InputError("is a log with no timestamps", place=file.path, hint=hint)


def jobs_of_log(file: TimingFile, context: Context) -> list[Job]:
    log = scan_log(file.chunks(), file.path)
    if log.first is None:
        raise no_timestamps(file)
    began = iso_time(log.first)
    key, had_its_gpus = _step_that_ran(log, file, context)
    numbered = _BUILD_IN_FILE_NAME.search(file.path.name)
    build = context.build or (numbered[1] if numbered else began)

    job = Job(key, build, began, gpus=None if had_its_gpus else 0, state=log.state, source="log")
    seen = read_job_log(log, job, context.steps, context.settings)
    job = with_manifests(seen.job, seen.manifests)
    if job.state == "canceled" and not log.agents_state:
        context.warn(f"{file.name}: the log is cut off, or its job was stopped; its last command is no sample")
    if job.runs:
        # Two jobs can start in one millisecond, so the first command's time is part of the id.
        return [replace(job, job=f"{began} {job.runs[0].seconds}")]
    if not job.is_shared:  # There, the other shards may have claimed everything.
        context.warn(f"{file.name}: shows no test command, so only its wall time is kept")
    return [job]


def _step_that_ran(log: ScannedLog, file: TimingFile, context: Context) -> tuple[str, bool]:
    """Its key, and whether the job is known to have run on that step's own agents."""
    if context.step:
        return context.step, True
    if local := _LOCAL_RUN.match(file.opening):
        return local[1], False
    # A manifest that lacks Buildkite's variables has only its plan's key, which a mirror shares.
    named = next((manifest.step for manifest in log.manifests if manifest.build), "")
    key = step_of_log(log, context.steps, context.settings)
    heirs = heirs_of(key, context.steps)
    if named in heirs:
        return named, True
    if heirs and not named and not log.headers:
        context.warn(f"{file.name}: is kept as a job of {key}, but may be of {heirs[0]}; pass --step KEY")
        return key, False
    return key, True


def is_manifest(file: TimingFile) -> bool:
    return file.opening.startswith("{") and f'"{MANIFEST_FIELD}"'.encode() in file.head


def is_claims_record(file: TimingFile) -> bool:
    return file.opening.startswith("{") and f'"{CLAIMS_FIELD}"'.encode() in file.head


def recorded_in(file: TimingFile) -> Manifest | ClaimsRecord | None:
    if is_manifest(file):
        return read_manifest(file.text, file.name)
    # A record that is damaged at its start is known only by its name. To pass over it would make its job look lost.
    if is_claims_record(file) or _CLAIMS_FILE_NAME.search(file.path.name):
        return read_claims_record(file.text, file.name)
    return None


def jobs_of_manifest(file: TimingFile, context: Context) -> list[Job]:
    """The record holds all of the command's sessions so far, and replaces that of an earlier one."""
    manifest = read_manifest(file.text, file.name)
    build, sessions = context.manifests.add(manifest)
    run = run_of_sessions(sessions)
    job = _job_that_wrote(manifest, context.build or build, context)
    job = replace(job, job=manifest.command_run, state=run.state, versions=manifest.versions, runs=[run])
    if manifest.is_shared:
        return [job]
    # A file that was cut is a sample only once all of its parts are in.
    is_cut = any(session.left_some for session in sessions)
    return [replace(job, shards=len(manifest.planned.shards) if is_cut else None, shared_attempt=None)]


def jobs_of_claims_record(file: TimingFile, context: Context) -> list[Job]:
    """It times the commands that leave no manifest."""
    record = read_claims_record(file.text, file.name)
    runs = []
    for command in record.commands:
        claim = record.claims.get(command.id)
        if claim and claim.runs and not command.plugin:
            state: State = "passed" if claim.status == 0 else "failed"
            runs.append(Run(command.command, command.nth, state, claim.seconds))
    job = _job_that_wrote(record, context.build or context.manifests.build_of(record), context)
    name = f"claims {record.job or record.began} {record.retry}"
    return [replace(job, job=name, state="passed" if record.has_passed else "failed", runs=runs)]


def _job_that_wrote(written: Manifest | ClaimsRecord, build: str, context: Context) -> Job:
    """As a job of a shared step. One outside Buildkite may have run on a laptop."""
    had_its_gpus = written.build or context.step
    return Job(
        step=context.step or written.step,
        build=build,
        shard=written.shard,
        shards=written.count,
        combination=written.combination,
        queue=written.queue,
        gpus=written.gpus or (None if had_its_gpus else 0),
        shared_attempt=written.retry,
        commit=commit_in(written.commit),
        date=day_at(written.began),
        source="manifest",
    )
