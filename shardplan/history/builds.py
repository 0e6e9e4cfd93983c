"""Puts job records in order as builds, and mends what no one record can know.

`tidied` is the one pass between a list of jobs and anything that takes times from them.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from shardplan.config import exclusion_parts
from shardplan.model import (
    UNNUMBERED,
    WHOLE_COLLECTION,
    Job,
    Run,
    command_name,
    file_of,
    is_within_a_file,
    plain_names,
    without_case,
)

FILES_THAT_SHOW_A_COPY = 3  # Of two times that differ, either may be the old one.

_BUILD_NUMBER = re.compile(r"[0-9]+")
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}.*")
_SPAN = re.compile(r"(?P<first>[0-9]{1,12})\.\.(?P<last>[0-9]{1,12})")
_SHORT_NUMBER = re.compile(r"[0-9]{1,12}")

_OneRun = tuple[str, str]  # A build, and the combination of the step's matrix.


def in_build_order(builds: Iterable[str]) -> list[str]:
    """Oldest first. Build numbers and ISO dates are sorted; any other name keeps the place where it was added."""
    ordered = list(dict.fromkeys(builds))
    for kind in (_BUILD_NUMBER, _ISO_DATE):
        places = [place for place, build in enumerate(ordered) if kind.fullmatch(build)]
        names = sorted((ordered[place] for place in places), key=_age)
        for place, name in zip(places, names, strict=True):
            ordered[place] = name
    return ordered


def _age(build: str) -> tuple[int, str]:
    """Numbers sort by length and then as text, because `int` refuses a very long one."""
    digits = len(build) if build.isdigit() else 0
    return digits, build


@dataclass(frozen=True)
class Exclusion:
    """A rule that leaves builds out."""

    field: str  # One of build, branch and env.NAME.
    pattern: str  # A glob, or for builds a span such as 10..20.

    @classmethod
    def parse(cls, text: str) -> "Exclusion":
        return cls(*exclusion_parts(text))

    def covers(self, job: Job) -> bool:
        if self.field == "branch":
            return fnmatchcase(job.branch, self.pattern)
        if self.field != "build":
            value = job.env.get(self.field.removeprefix("env."))
            return value is not None and fnmatchcase(value, self.pattern)
        span = _SPAN.fullmatch(self.pattern)
        if not span:
            return fnmatchcase(job.build, self.pattern)
        if not _SHORT_NUMBER.fullmatch(job.build):
            return False
        return int(span["first"]) <= int(job.build) <= int(span["last"])


def excluded_builds(jobs: Sequence[Job], exclusions: Iterable[Exclusion]) -> set[str]:
    """Whole builds are left out, because an imported report has no branch or environment to be judged by."""
    builds: set[str] = set()
    for exclusion in exclusions:
        builds.update(job.build for job in jobs if exclusion.covers(job))
    return builds


class Origin(IntEnum):
    """How sure it is that a build's records show how this step runs."""

    ELSEWHERE = 0  # It has no number, and it names no step or is a bare list of times.
    REPORT = 1  # It has no number, but names the step.
    BUILD = 2


class BuildRun(NamedTuple):
    build: int  # Its position, oldest first.
    job: Job
    run: Run
    unfinished: Collection[str] = ()  # The files, or WHOLE_COLLECTION, of which the build may not have timed a part.


@dataclass(frozen=True)
class Builds:
    names: list[str]  # Oldest first, and so are the jobs.
    jobs: list[Job]

    @cached_property
    def position(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    @cached_property
    def origins(self) -> list[Origin]:
        """By position."""
        origins = [Origin.ELSEWHERE] * len(self.names)
        for job in self.jobs:
            build = self.position[job.build]
            if not job.build.startswith(UNNUMBERED):
                origins[build] = Origin.BUILD
            elif job.step and job.source != "json":
                origins[build] = Origin.REPORT
        return origins

    def runs(self) -> list[BuildRun]:
        """Every run, in order, with the parts of each cut command put together."""
        runs: list[BuildRun] = []
        places_of_parts: dict[tuple[_OneRun, str, int], list[int]] = defaultdict(list)
        for job in self.jobs:
            for run in job.runs:
                if job.retried:
                    run = _without_samples(run)
                elif run.partial:
                    places_of_parts[_run_of(job), command_name(run.command), run.nth].append(len(runs))
                runs.append(BuildRun(self.position[job.build], job, run))

        lacking = _builds_missing_a_shard(self.jobs) if places_of_parts else set()
        for (build, _, _), places in places_of_parts.items():
            parts = _with_files_summed([runs[place] for place in places])
            gaps = _gaps_in_shared_work([part.run for part in parts if part.job.is_shared])
            for place, part in zip(places, parts, strict=True):
                unfinished = {WHOLE_COLLECTION, *map(file_of, part.run.tests)} if build in lacking else gaps
                runs[place] = part._replace(unfinished=unfinished)
        return runs


def tidied(jobs: Sequence[Job], *, newest: int | None = None) -> Builds:
    """The builds of these jobs, or only so many of the newest."""
    jobs = with_retries_marked(_without_copied_times(_with_reports_joined(jobs)))

    # Nothing tells when an import with no step and no number ran. It goes first, so that it outweighs no real build.
    imports = in_build_order(job.build for job in jobs if not job.step and job.build.startswith(UNNUMBERED))
    others = in_build_order([*imports, *(job.build for job in jobs)])[len(imports) :]
    # Builds do not push it out, as it may alone give each test a time.
    start = -newest if newest else 0
    names = imports[start:] + others[start:]

    position = {name: index for index, name in enumerate(names)}
    used = [job for job in jobs if job.build in position]
    used.sort(key=lambda job: position[job.build])
    return Builds(names, _with_cases_named(used))


def names_in(run: Run) -> Iterator[str]:
    """Its files and tests, however they ended."""
    return chain(run.tests, run.failed, run.cut_off, run.skipped)


def with_retries_marked(jobs: Sequence[Job]) -> list[Job]:
    """Where shards share work, a log or a manifest does not say that its job was retried, but the retry's does."""
    last: dict[tuple[str, str, int | None], int] = defaultdict(int)
    for job in jobs:
        if job.shared_attempt:
            place = (job.step, job.build, job.shard)
            last[place] = max(last[place], job.shared_attempt)
    marked = []
    for job in jobs:
        if job.shared_attempt is not None and job.shared_attempt < last[job.step, job.build, job.shard]:
            job = replace(job, retried=True)
        marked.append(job)
    return marked


def _with_reports_joined(jobs: Sequence[Job]) -> list[Job]:
    """A report with no number joins the build before it if they hold different tests of one file.

    Each would otherwise pass for a sample of that whole file.
    """
    joined = []
    latest: dict[str, tuple[str, set[str]]] = {}  # By step, the last such build and its tests so far.
    for job in jobs:
        if job.build.startswith(UNNUMBERED) and job.job and len(job.runs) == 1:
            (run,) = job.runs
            tests = {*run.tests, *run.failed, *run.skipped}
            build, others = latest.get(job.step, ("", set()))
            if _are_parts(tests, others):
                job = replace(job, build=build)
                tests |= others
            latest[job.step] = job.build, tests
        joined.append(job)
    return joined


def _are_parts(tests: set[str], others: set[str]) -> bool:
    if not others or not tests.isdisjoint(others):
        return False
    if set(map(file_of, tests)).isdisjoint(map(file_of, others)):
        return False
    # Cases with random ids differ in every build, but their functions do not.
    functions = set(map(without_case, tests))
    return 2 * len(functions.intersection(map(without_case, others))) <= len(functions)


def _without_copied_times(jobs: list[Job]) -> list[Job]:
    """Each shard of pytest-split saves the whole durations file, with new times for its own tests alone.

    So where all of a build's files but one agree on a test's time exactly, that one has the new time.
    """
    tables_of: dict[tuple[str, str], dict[int, Run]] = defaultdict(dict)
    for place, job in enumerate(jobs):
        if job.source == "json" and len(job.runs) == 1:
            tables_of[job.step, job.build][place] = job.runs[0]
    for tables in tables_of.values():
        if len(tables) < FILES_THAT_SHOW_A_COPY:
            continue
        listed: dict[str, Counter[float]] = defaultdict(Counter)
        for table in tables.values():
            for test, seconds in table.tests.items():
                listed[test][seconds] += 1
        for place, table in tables.items():
            tests = {}
            for test, seconds in table.tests.items():
                if not _is_a_copy(seconds, listed[test]):
                    tests[test] = seconds
            jobs[place] = replace(jobs[place], runs=[replace(table, tests=tests)])
    return jobs


def _is_a_copy(seconds: float, listed: Counter[float]) -> bool:
    return len(listed) == 2 and listed[seconds] > 1 and 1 in listed.values()


def _with_cases_named(jobs: list[Job]) -> list[Job]:
    """A manifest names a case by a digest, and a report by its parameters. Both get the report's name."""
    recorded: set[str] = set()
    for job in jobs:
        for run in job.runs:
            recorded.update(run.tests, run.failed, run.cut_off, run.skipped)
    plain = plain_names(recorded)
    if not plain:
        return jobs

    def names(recorded: Iterable[str]) -> list[str]:
        return [plain.get(name, name) for name in recorded]

    def times(recorded: dict[str, float]) -> dict[str, float]:
        return dict(zip(names(recorded), recorded.values(), strict=True))

    def renamed(run: Run) -> Run:
        return replace(
            run,
            tests=times(run.tests),
            failed=times(run.failed),
            cut_off=times(run.cut_off),
            skipped=times(run.skipped),
            needs={fixture: names(tests) for fixture, tests in run.needs.items()},
        )

    return [replace(job, runs=list(map(renamed, job.runs))) for job in jobs]


def _without_samples(run: Run) -> Run:
    """An attempt that was replaced shows only what failed in it, and what timed out."""
    seconds = None if run.state == "passed" else run.seconds
    return replace(run, seconds=seconds, startup_s=None, tests={}, skipped={})


def _with_files_summed(parts: list[BuildRun]) -> list[BuildRun]:
    """Where shards each show their fraction of a file, the last of them gets the file's sum."""
    places = [place for place, part in enumerate(parts) if not all(map(is_within_a_file, part.run.tests))]
    # A shard that was recorded twice counts once, by its later record.
    by_shard = {parts[place].job.shard: parts[place].run for place in places}
    sums: dict[str, float] = defaultdict(float)
    for run in by_shard.values():
        for name, seconds in run.tests.items():
            if not is_within_a_file(name):
                sums[name] += seconds

    for place in places:
        run = parts[place].run
        tests = {name: seconds for name, seconds in run.tests.items() if is_within_a_file(name)}
        if place == places[-1]:
            tests |= sums
        parts[place] = parts[place]._replace(run=replace(run, tests=tests))
    return parts


def _run_of(job: Job) -> _OneRun:
    return job.build, job.combination


def _builds_missing_a_shard(jobs: Sequence[Job]) -> set[_OneRun]:
    passed: dict[_OneRun, set[int | None]] = defaultdict(set)
    for job in jobs:
        if job.state == "passed" and job.runs and not job.retried:
            passed[_run_of(job)].add(job.shard)
    # Where shards share work, one may have nothing to run, and the runs themselves say what they lack.
    shared = {_run_of(job) for job in jobs if job.is_shared}
    lacking = set()
    for job in jobs:
        if job.shards and len(passed[_run_of(job)]) < job.shards:
            lacking.add(_run_of(job))
    return lacking - shared


def _gaps_in_shared_work(runs: list[Run]) -> set[str]:
    """The files of which some test has no time, as when the job that ran it left nothing."""
    timed: set[str] = set()
    gaps: set[str] = set()
    sizes: dict[str, float] = {}
    for run in runs:
        timed.update(run.tests, run.skipped)
        for name, size in run.sizes.items():
            sizes[name] = max(size, sizes.get(name, 0))
        if not run.sizes:
            gaps.update(map(file_of, run.tests))  # It has no manifest to say what it left of these.
    counts = Counter(map(file_of, timed))
    counts[WHOLE_COLLECTION] = len(timed)
    return gaps | {name for name, size in sizes.items() if counts[name] < size}
