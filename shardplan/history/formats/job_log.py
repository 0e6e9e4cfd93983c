"""A Buildkite job log, raw or inside the API's JSON reply."""

import re
from dataclasses import replace

from shardplan.errors import InputError
from shardplan.history.formats.base import Context, Format, TimingFile, iso_time
from shardplan.history.formats.csv_rows import find_header
from shardplan.history.formats.manifest import manifests_in, with_manifests
from shardplan.history.logs.log import is_log_reply, read_log
from shardplan.history.logs.log_job import job_with_log, state_of
from shardplan.history.logs.log_script import scripts_of_log, step_that_ran
from shardplan.history.logs.log_stamps import has_timestamps
from shardplan.model import Job

_BUILD_IN_FILE_NAME = re.compile(r"_build_(\d+)_")  # As Buildkite names a download.


def no_timestamps(file: TimingFile) -> InputError:
    hint = "Download the raw log from Buildkite, or use `shardplan fetch`; text copied from the page has none."
    return InputError("is a log with no timestamps", place=file.path, hint=hint)


def _recognise(file: TimingFile) -> bool:
    if is_log_reply(file.head):
        return True
    # A report or a table may quote stamped output.
    if file.opening.startswith(("<", "{")) or find_header(file.opening):
        return False
    return has_timestamps(file.head)


def _read(file: TimingFile, context: Context) -> list[Job]:
    log = read_log(file.chunks(), file.path)
    if log.first is None:
        raise no_timestamps(file)
    began = iso_time(log.first)
    key = context.step or step_that_ran(log, context.steps, context.settings)
    build = context.build or _build_in_name(file) or began
    scripts = scripts_of_log(log, key, context.steps, context.settings)

    job = Job(key, build, began, state=state_of(log), source="log")
    job = job_with_log(job, log, scripts, context.settings.for_step(key)).job
    job = with_manifests(job, manifests_in(log.manifest_lines, file.name))
    if job.state == "canceled" and not log.state:
        context.warn(f"{file.name}: the log is cut off, or its job was stopped; its last command is no sample")
    if job.is_shared and not job.runs:
        return [job]  # The other shards had claimed everything.
    if not job.runs:
        context.warn(f"{file.name}: shows no test command, so only its wall time is kept")
        return [job]
    # Two jobs can start in one millisecond, so the first command's time is part of the id.
    return [replace(job, job=f"{began} {job.runs[0].seconds}")]


def _build_in_name(file: TimingFile) -> str:
    found = _BUILD_IN_FILE_NAME.search(file.path.name)
    return found[1] if found else ""


FORMAT = Format("job log", "a Buildkite job log", precedence=10, recognise=_recognise, read=_read)
