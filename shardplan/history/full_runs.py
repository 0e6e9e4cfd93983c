"""Makes times those of a full run of the step as it is now, whatever a build skipped or an old import said."""

from collections import defaultdict
from collections.abc import Sequence

from shardplan.history.builds import Origin
from shardplan.history.times import ByBuild, CommandTimes, Samples, file_totals, recent_median
from shardplan.model import file_of, is_within_a_file

# A test that ran once is taken to be switched off after this many ordinary builds in a row skip it.
# Until then, it may be one that only some builds run, and charging it is the safe mistake.
_OFF_AFTER_BUILDS = 20
# A build that skips most tests may have chosen them by what had changed. This many with the same skips did not.
_ALIKE_BUILDS = 3
# An import that is this many times slower or quicker than later builds is of other code or another machine.
# Closer than that, it is kept, since it shows how the times vary.
_CONTRADICTS = 1.25


class Skips:
    """Tells the tests that a command always skips from those that only some of its builds skip."""

    def __init__(self, ran: ByBuild, skipped: ByBuild, origins: Sequence[Origin]) -> None:
        self.always: dict[str, float] = {}  # The tests that this step skips, and how long a skip takes.
        self.usual: dict[str, float] = {}  # The other tests that were ever skipped, and how long they take to run.
        self.timed_elsewhere: set[str] = set()  # Those of `always` that some record has timed.
        self._origins = origins
        self._skipped: dict[int, list[str]] = {}
        self._ordinary: set[int] = set()  # The builds that skipped some tests, and ran at least as many.

        skipped_in: dict[str, list[int]] = defaultdict(list)
        for build in sorted(skipped):
            # A test that a build both ran and skipped ran.
            passed = ran.get(build, {})
            names = [name for name in skipped[build] if name not in passed]
            self._skipped[build] = names
            if len(names) <= len(passed):
                self._ordinary.add(build)
            for name in names:
                skipped_in[name].append(build)
        ran_in: dict[str, list[int]] = defaultdict(list)
        for build in sorted(ran):
            for name in skipped_in.keys() & ran[build].keys():
                ran_in[name].append(build)

        own = [set(names) for build, names in self._skipped.items() if origins[build] > Origin.ELSEWHERE]
        self._are_alike = len(own) >= _ALIKE_BUILDS and all(names == own[0] for names in own)

        for name, skips in skipped_in.items():
            runs = ran_in.get(name)
            if runs and not self._is_switched_off(skips, runs):
                self.usual[name] = recent_median([ran[build][name] for build in runs])
                continue
            self.always[name] = recent_median([skipped[build][name] for build in skips])
            if runs:
                self.timed_elsewhere.add(name)

    def left_out(self, build: int) -> dict[str, float]:
        """What a full run has and this build skipped, each at its usual time."""
        skipped = self._skipped.get(build, ())
        return {name: self.usual[name] for name in skipped if name in self.usual}

    def _is_switched_off(self, skips: list[int], runs: list[int]) -> bool:
        surest_run = max(self._origins[build] for build in runs)
        counted = [build for build in skips if build in self._ordinary]
        if self._are_alike and surest_run == Origin.ELSEWHERE:
            return any(self._origins[build] > surest_run for build in skips)
        if any(self._origins[build] > surest_run for build in counted):
            return True
        return sum(build > runs[-1] for build in counted) >= _OFF_AFTER_BUILDS


def allow_for_skips(times: CommandTimes, skipped: ByBuild, origins: Sequence[Origin]) -> None:
    skipped = _named_as_they_ran(skipped, times.tests)
    skips = Skips(times.tests, skipped, origins)
    times.sometimes_skipped = len(skips.usual)
    times.always_skipped = len(skips.timed_elsewhere)
    for build in sorted(times.tests.keys() | skipped.keys()):
        tests = times.tests[build]
        changes = {}
        for name in skips.timed_elsewhere & tests.keys():
            changes[name] = skips.always[name] - tests[name]
        changes.update(skips.left_out(build))
        if changes:
            _change_totals(times, build, changes)
        for name, seconds in changes.items():
            tests[name] = tests.get(name, 0.0) + seconds
        for name, seconds in skipped.get(build, {}).items():
            tests.setdefault(name, seconds)
    _correct_unscaled(times.parts.unscaled, skips)


def _correct_unscaled(unscaled: ByBuild, skips: Skips) -> None:
    """No shard is quicker than its longest test, so these times must be those of a full run too."""
    latest: dict[str, float] = {}
    for build in sorted(unscaled):
        latest.update(unscaled[build])
    for build, tests in unscaled.items():
        for name in skips.timed_elsewhere:
            tests.pop(name, None)
        for name in skips.left_out(build).keys() & latest.keys():
            tests[name] = latest[name]


def _change_totals(times: CommandTimes, build: int, changes: dict[str, float]) -> None:
    """Corrects the build's times of files and of the command. One that would be mostly filled in is no sample."""
    tests = times.tests[build]
    totals = file_totals(tests)
    by_file = file_totals(changes)
    for file, change_s in by_file.items():
        if change_s > totals.get(file, 0.0):
            times.unfinished[build].add(file)
        if file in tests and file not in changes:
            tests[file] = max(tests[file] + change_s, 0.0)

    ran_s = sum(totals.values())
    change_s = sum(by_file.values())
    for walls in (times.measured, times.report_walls):
        if build not in walls:
            continue
        if change_s > ran_s:
            del walls[build]
        elif ran_s:
            # Where only the command's wall shows that it had parallel workers, a test adds less than its own time.
            fraction = min(walls[build] / ran_s, 1.0)
            walls[build] = max(walls[build] + change_s * fraction, 0.0)


def _named_as_they_ran(skipped: ByBuild, ran: ByBuild) -> ByBuild:
    """One source names a file where another names its tests. A skipped file takes the names that it ran under."""
    files_skipped: dict[int, set[str]] = {}
    for build, names in skipped.items():
        files_that_ran = map(file_of, ran.get(build, {}))
        files_skipped[build] = set(map(file_of, names)).difference(files_that_ran)
    names_of = _latest_names(set().union(*files_skipped.values()), ran)

    renamed: ByBuild = defaultdict(dict)
    for build, names in skipped.items():
        for name, seconds in names.items():
            file = file_of(name)
            ran_as = names_of.get(file, []) if file in files_skipped[build] else []
            if ran_as == [file] or (ran_as and not is_within_a_file(name)):
                renamed[build].update(dict.fromkeys(ran_as, seconds / len(ran_as)))
            else:
                renamed[build][name] = seconds
    return renamed


def _latest_names(files: set[str], ran: ByBuild) -> dict[str, list[str]]:
    """For each of the files that ever ran, its names in the last build that ran it."""
    found: dict[str, list[str]] = defaultdict(list)
    for build in sorted(ran, reverse=True):
        wanted = files - found.keys()
        if not wanted:
            break
        for name in ran[build]:
            if file_of(name) in wanted:
                found[file_of(name)].append(name)
    return found


def has_imports_and_builds(origins: Sequence[Origin]) -> bool:
    return Origin.BUILD in origins and min(origins) < Origin.BUILD


def contradicted(samples: Samples, origins: Sequence[Origin]) -> Samples:
    """The imports among one unit's samples that later builds contradict, each with the time that those give."""
    builds = sorted(build for build in samples if origins[build] == Origin.BUILD)
    if not builds:
        return {}
    usual_s = recent_median([samples[build] for build in builds])
    found = {}
    for build, seconds in samples.items():
        is_far = max(seconds, usual_s) > _CONTRADICTS * min(seconds, usual_s)
        if is_far and origins[build] < Origin.BUILD and build < builds[-1]:
            found[build] = usual_s
    return found


def yield_to_later_builds(times: CommandTimes, origins: Sequence[Origin]) -> None:
    """An import's time for a file or for the command is no sample once later builds contradict it."""
    for build in contradicted(times.walls, origins):
        times.measured.pop(build, None)
        times.report_walls.pop(build, None)

    by_file: dict[str, Samples] = defaultdict(dict)
    for build, tests in times.tests.items():
        for file, seconds in file_totals(tests).items():
            if file not in times.unfinished[build]:
                by_file[file][build] = seconds
    timed_per_test: set[str] = set()
    for build, tests in times.tests.items():
        if origins[build] == Origin.BUILD:
            timed_per_test.update(map(file_of, tests.keys() - by_file.keys()))

    factors: ByBuild = defaultdict(dict)
    for file, samples in by_file.items():
        for build, usual_s in contradicted(samples, origins).items():
            times.report_walls.pop(build, None)
            if file in timed_per_test or not samples[build]:
                times.unfinished[build].add(file)
            else:
                # Only the import can have times for single tests, so it keeps their proportions.
                factors[build][file] = usual_s / samples[build]
    for build, of_file in factors.items():
        tests = times.tests[build]
        for name in tests:
            tests[name] *= of_file.get(file_of(name), 1.0)
