"""A manifest names a case by a digest, and a report by its parameters. This gives both the report's name."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from shardplan.model import Job, Run, plain_names


def with_known_cases(jobs: list[Job]) -> list[Job]:
    recorded: set[str] = set()
    for job in jobs:
        for run in job.runs:
            recorded.update(run.tests, run.failed, run.cut_off, run.skipped)
    renamed = plain_names(recorded)
    if not renamed:
        return jobs
    return [replace(job, runs=[_renamed_run(run, renamed) for run in job.runs]) for job in jobs]


def _renamed_run(run: Run, renamed: Mapping[str, str]) -> Run:
    def names(recorded: Iterable[str]) -> list[str]:
        return [renamed.get(name, name) for name in recorded]

    def times(recorded: dict[str, float]) -> dict[str, float]:
        return dict(zip(names(recorded), recorded.values(), strict=True))

    return replace(
        run,
        tests=times(run.tests),
        failed=times(run.failed),
        cut_off=times(run.cut_off),
        skipped=times(run.skipped),
        needs={fixture: names(tests) for fixture, tests in run.needs.items()},
    )
