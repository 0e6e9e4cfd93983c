"""Merges the records that several sources give of one job."""

from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any

from shardplan.model import Job, Run

_NOT_SHOWN: tuple[object, ...] = (None, "", {}, [], ())  # What a field holds when its source could not show it.


def merged(jobs: Iterable[Job]) -> list[Job]:
    """One record per job: a later record of a job adds to an earlier one."""
    by_identity: dict[object, Job] = {}
    for job in jobs:
        identity = (job.step, job.identity)
        if identity in by_identity:
            job = _merged_job(by_identity[identity], job)
        by_identity[identity] = job
    return list(by_identity.values())


def _merged_job(earlier: Job, later: Job) -> Job:
    shown: dict[str, Any] = {}
    for field in fields(later):
        value = getattr(later, field.name)
        if value not in _NOT_SHOWN:
            shown[field.name] = value
    shown["runs"] = _merged_runs(earlier, later)
    return replace(earlier, **shown)


def _merged_runs(earlier: Job, later: Job) -> list[Run]:
    """A command's later run replaces its earlier one. Reports name no command and add up, as a job may write many."""
    runs = {(run.command, run.nth): run for run in earlier.runs}
    for run in later.runs:
        key = (run.command, run.nth)
        if key in runs and not run.command:
            run = _merged_report(runs[key], run)
        runs[key] = run
    return list(runs.values())


def _merged_report(earlier: Run, later: Run) -> Run:
    """A name that both have takes its outcome from the later one."""
    mappings = [field.name for field in fields(later) if isinstance(getattr(later, field.name), dict)]
    named_again: set[str] = set()
    for mapping in mappings:
        named_again.update(getattr(later, mapping))

    joined: dict[str, Any] = {}
    for mapping in mappings:
        kept = {name: value for name, value in getattr(earlier, mapping).items() if name not in named_again}
        joined[mapping] = kept | getattr(later, mapping)
    return replace(later, **joined)
