"""What a step's records say of each size of job: what ran on it, and which tests a full-size job has and skips."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

from shardplan.config import may_part
from shardplan.history.builds import Builds, names_in
from shardplan.history.matching import Matcher, Shown
from shardplan.history.paths import same_path
from shardplan.history.walls import setup_samples
from shardplan.model import MEDIANS, Command, Job, Step, command_name, file_of, is_within_a_file
from shardplan.runtime.ownership import digested, function_in

SEVERAL_SIZES = -1
_BUILDS_COMPARED = 4
_CHANGES_OF_NO_EDIT = 2  # Ids that changed only once among those builds may have been edited.


def gpus_if_smaller(step: Step, job: Job) -> int:
    """By the job's own word, or else by its queue. A mirror prints its step's word, but keeps its own hardware."""
    if step.parent:
        return 0
    if job.gpus:
        return job.gpus
    if not step.sizes or job.queue in ("", step.settings.queue or step.scheduling.queue):
        return 0
    return max((gpus for gpus, size in step.sizes.items() if size.queue == job.queue), default=0)


class Cases(NamedTuple):
    """What a job must collect of one file, and may skip. Ids are as a manifest has them."""

    counts: Mapping[str, int]  # Of each function's cases. It has the file alone where no record names its tests.
    ids: frozenset[str]  # Those that are the same in each build.
    skips: frozenset[str]  # Cases, functions whose ids change, or the file if it skips itself.
    full_size_build: str = ""  # The one that shows all this, if any does.


@dataclass(frozen=True)
class OfOneSize:
    setups: list[float]
    waits: list[float]
    queue: str  # That of its latest job.


@dataclass(frozen=True)
class BySize:
    smaller: Mapping[int, OfOneSize] = field(default_factory=dict)  # By GPUs, for each size that has run.
    cases: Mapping[Command, Mapping[str, Cases]] = field(default_factory=dict)  # By file.
    # By build and command, each job that ran some of it: its GPUs, or 0 for the step's own, and the files that it ran.
    runs: Mapping[tuple[int, str], list[tuple[int, set[str]]]] = field(default_factory=dict)

    def gpus_of(self, build: int, command: Command, file: str) -> int:
        """Those of the job that ran the file, or with none the whole command. It may be 0, or SEVERAL_SIZES."""
        jobs = self.runs.get((build, command_name(command.text)), [])
        if not jobs:
            # A report names no command.
            names = [file] if file else [command.text, *(path for call in command.calls for path in call.targets)]
            jobs = [job for job in self.runs.get((build, ""), []) if _has_any(job[1], names)]
        sizes = {gpus for gpus, files in jobs if file and _has_any(files, [file])} or {gpus for gpus, _ in jobs}
        return SEVERAL_SIZES if len(sizes) > 1 else max(sizes, default=0)


def _has_any(recorded: set[str], names: Sequence[str]) -> bool:
    return not recorded.isdisjoint(names) or any(same_path(one, other) for one in recorded for other in names)


def by_size(step: Step, builds: Builds) -> BySize:
    jobs_of = defaultdict(list)
    for job in builds.jobs:
        jobs_of[gpus_if_smaller(step, job)].append(job)
    smaller = {}
    for gpus, jobs in jobs_of.items():
        if gpus:
            waits = [job.wait_s for job in jobs if job.wait_s is not None]
            smaller[gpus] = OfOneSize(setup_samples(jobs, step), waits, jobs[-1].queue)
    runs = defaultdict(list)
    for job in builds.jobs if smaller else ():
        for run in () if job.retried else job.runs:
            ran = (gpus_if_smaller(step, job), set(map(file_of, names_in(run))))
            runs[builds.position[job.build], command_name(run.command)].append(ran)
    return BySize(smaller, _cases_by_command(step, builds) if step.sizes else {}, runs)


def _cases_by_command(step: Step, builds: Builds) -> dict[Command, dict[str, Cases]]:
    """A record that may be from a laptop, where every GPU test skips, shows nothing here."""
    own = [job for job in builds.jobs if job.step and job.gpus != 0 and job.source != MEDIANS]
    with_smaller_jobs = {job.build for job in own if gpus_if_smaller(step, job)}
    full_size = []
    for job in own:
        # A loose report of such a build may be of any of its jobs.
        if not gpus_if_smaller(step, job) and (job.shard is not None or job.build not in with_smaller_jobs):
            full_size.append(job)
    # The runtime held each of these against a full-size run, which may since have left the history.
    watched = [job for job in own if job.gpus and job.state == "passed" and job.source in ("log", "buildkite")]

    # Each job is taken by itself, since the others of its build may be of another size.
    each_alone = [[replace(job, shards=None) for job in jobs] for jobs in (full_size, watched)]
    matchers = [Matcher(step, Builds(builds.names, jobs)) for jobs in (*each_alone, own)]
    found = {}
    for command in step.tests:
        at_full_size, on_smaller_jobs, on_all = (matcher.shown_of(command) for matcher in matchers)
        cases = {file: _cases_of(file, shown)[1] for file, shown in on_smaller_jobs.items()}
        is_filtered = any(call.filtered for call in command.calls)
        for file, shown in at_full_size.items():
            if may_part(step.settings, command.folder, file, is_agreed=bool(step.parts_files_over_s)):
                # A build shows all of such a file only if no part of it was on another job.
                shown = [each._replace(is_finished=each.is_finished and each in on_all[file]) for each in shown]
            # Under a filter, a test that a report lacks may be one that the command now leaves out.
            build, own_cases = _cases_of(file, shown if is_filtered else list(_with_what_reports_left_out(shown)))
            if build is not None:
                # Once a test has run, it is no longer one that skips at every size.
                since = [each for each in (*shown, *on_smaller_jobs.get(file, [])) if each.build > build]
                skips = own_cases.skips - _names_that_ran(file, since)
                cases[file] = own_cases._replace(skips=skips, full_size_build=builds.names[build])
            cases.setdefault(file, own_cases)
        found[command] = cases
    return found


def _with_what_reports_left_out(builds: Iterable[Shown]) -> Iterator[Shown]:
    """A report may be of a few tests, as with `-k`, so a function that it lacks keeps its earlier cases."""
    earlier: set[str] = set()
    for shown in builds:
        functions = set(map(function_in, filter(is_within_a_file, shown.names)))
        if shown.is_a_report and functions:
            left_out = {name for name in earlier if function_in(name) not in functions}
            shown = shown._replace(names=shown.names | left_out)
        if shown.is_finished and functions:
            earlier = set(filter(is_within_a_file, shown.names))
        yield shown


def _names_that_ran(file: str, builds: Iterable[Shown]) -> set[str]:
    ran = {digested(name) for shown in builds for name in shown.names - shown.skipped}
    return {*ran, *map(function_in, ran), file} if ran else set()


def _cases_of(file: str, builds: Sequence[Shown]) -> tuple[int | None, Cases]:
    """The newest build that names the file's tests speaks. One that did not finish it does only if no other did."""
    with_tests = [shown for shown in builds if any(map(is_within_a_file, shown.names)) or shown.skipped]
    finished = [shown for shown in with_tests if shown.is_finished] or with_tests
    if not finished:
        return None, Cases({file: 1}, frozenset(), frozenset())
    newest = finished[-1]
    *earlier, by_function = [_ids_by_function(shown) for shown in finished[-_BUILDS_COMPARED:]]
    skips = {digested(name) for name in newest.skipped if is_within_a_file(name) or not by_function}

    # An id that holds a path or a random number keeps changing, so only the number of such cases counts.
    lasting: set[str] = set()
    for function, ids in by_function.items():
        versions = [*(each[function] for each in earlier if function in each), ids]
        changes = sum(before != after for before, after in pairwise(versions))
        lasting |= ids if changes < _CHANGES_OF_NO_EDIT else ids.intersection(*versions)
        if ids <= skips and ids.isdisjoint(lasting):
            skips.add(function)
    counts = {function: len(ids) for function, ids in by_function.items()}
    return newest.build, Cases(counts, frozenset(lasting), frozenset(skips))


def _ids_by_function(shown: Shown) -> dict[str, set[str]]:
    found = defaultdict(set)
    for name in map(digested, filter(is_within_a_file, shown.names)):
        found[function_in(name)].add(name)
    return found
