"""Makes a command's times those of a full run of this step, whatever each build skipped."""

from collections import defaultdict
from collections.abc import Mapping

from shardplan.history.command_times import ByBuild, CommandTimes, file_totals
from shardplan.history.origins import Origin
from shardplan.history.skips import Skips
from shardplan.model import file_of, is_within_a_file


def allow_for_skips(times: CommandTimes, skipped: ByBuild, origins: Mapping[int, Origin]) -> None:
    skipped = _named_as_they_ran(skipped, times.tests)
    skips = Skips(times.tests, skipped, origins)
    times.sometimes_skipped = len(skips.usual)
    times.always_skipped = len(skips.timed_elsewhere)
    for build in sorted(times.tests.keys() | skipped.keys()):
        tests = times.tests[build]
        ran_before = skips.timed_elsewhere & tests.keys()
        changes = {name: skips.always[name] - tests[name] for name in ran_before}
        changes.update(skips.left_out(build))
        if changes:
            _change_totals(times, build, changes)
        for name, seconds in changes.items():
            tests[name] = tests.get(name, 0.0) + seconds
        for name, seconds in skipped.get(build, {}).items():
            tests.setdefault(name, seconds)
    if times.unscaled:
        _correct_unscaled(times.unscaled, skips)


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
            clock_share = min(walls[build] / ran_s, 1.0)
            walls[build] = max(walls[build] + change_s * clock_share, 0.0)


def _named_as_they_ran(skipped: ByBuild, ran: ByBuild) -> ByBuild:
    """One source names a file where another names its tests. A skipped file takes the names that it ran under."""
    files_skipped: dict[int, set[str]] = {}
    for build, names in skipped.items():
        files_skipped[build] = set(map(file_of, names)) - set(map(file_of, ran.get(build, {})))
    names_in = _latest_names(set().union(*files_skipped.values()), ran)

    renamed: ByBuild = {}
    for build, names in skipped.items():
        renamed[build] = {}
        for name, seconds in names.items():
            file = file_of(name)
            ran_as = names_in.get(file, []) if file in files_skipped[build] else []
            if ran_as == [file] or (ran_as and not is_within_a_file(name)):
                renamed[build].update(dict.fromkeys(ran_as, seconds / len(ran_as)))
            else:
                renamed[build][name] = seconds
    return renamed


def _latest_names(files: set[str], ran: ByBuild) -> dict[str, list[str]]:
    """For each of the files that ever ran, its names in the last build that ran it."""
    found: dict[str, list[str]] = {}
    for build in sorted(ran, reverse=True):
        wanted = files - found.keys()
        if not wanted:
            break
        in_build = defaultdict(list)
        for name in ran[build]:
            if (file := file_of(name)) in wanted:
                in_build[file].append(name)
        found.update(in_build)
    return found
