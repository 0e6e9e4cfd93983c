"""A build, or a list of builds, as Buildkite's REST API gives it. It has each job's wall and wait, and no log."""

from dataclasses import replace
from typing import Any

from shardplan.history.api.records import has_ended, record_of, step_key
from shardplan.history.api.replies import ApiBuild
from shardplan.history.formats.base import Context, Format, TimingFile
from shardplan.history.formats.json_report import parsed
from shardplan.model import Job

# `fetch` never downloads a job again that has its own source. With this one, it still adds the job's log.
_SOURCE = "saved build"


def _recognise(file: TimingFile) -> bool:
    builds = _builds_in(file)
    return bool(builds) and all(isinstance(build, dict) and {"number", "jobs"} <= build.keys() for build in builds)


def _read(file: TimingFile, context: Context) -> list[Job]:
    jobs = []
    for given in _builds_in(file):
        build = parsed(ApiBuild, given, file.name, "a build as Buildkite's API gives it")
        for job in filter(has_ended, build.jobs or []):
            record = record_of(build, job, step_key(job, context.steps))
            jobs.append(replace(record, source=_SOURCE))
    if not jobs:
        context.warn(f"{file.name}: no job in it has finished")
    return jobs


def _builds_in(file: TimingFile) -> list[Any]:
    return file.json if isinstance(file.json, list) else [file.json]


FORMAT = Format("saved build", "a saved Buildkite build", precedence=26, recognise=_recognise, read=_read)
