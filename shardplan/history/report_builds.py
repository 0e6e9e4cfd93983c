"""Finds the reports, imported with no number, that are parts of one build."""

from collections.abc import Sequence
from dataclasses import replace

from shardplan.model.job import UNNUMBERED, Job
from shardplan.runners.ids import file_of, without_case


def with_reports_joined(jobs: Sequence[Job]) -> list[Job]:
    """A report joins the build before it if they hold different tests of one file.

    Each would otherwise pass for a sample of that whole file.
    """
    joined = []
    latest: dict[str, Job] = {}  # By step, the last report that had no number.
    tests_so_far: dict[str, set[str]] = {}  # By step, the tests in that report's build.
    for job in jobs:
        if job.build.startswith(UNNUMBERED) and job.job and len(job.runs) == 1:
            (run,) = job.runs
            tests = {*run.tests, *run.failed, *run.skipped}
            if job.step in latest and _are_parts(tests, tests_so_far[job.step]):
                job = replace(job, build=latest[job.step].build)
                tests |= tests_so_far[job.step]
            latest[job.step] = job
            tests_so_far[job.step] = tests
        joined.append(job)
    return joined


def _are_parts(tests: set[str], others: set[str]) -> bool:
    if not tests.isdisjoint(others) or set(map(file_of, tests)).isdisjoint(map(file_of, others)):
        return False
    # Cases with random ids differ in every build, but their functions do not.
    functions = set(map(without_case, tests))
    return 2 * len(functions.intersection(map(without_case, others))) <= len(functions)
