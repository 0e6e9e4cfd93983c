"""Turns the times of tests that ran side by side, as under xdist, into their shares of the clock."""

import heapq
import math
import re
from dataclasses import replace

from shardplan.history.command_times import CommandTimes, file_totals
from shardplan.history.formats.outcomes import total_seconds
from shardplan.history.run_parts import RunPart
from shardplan.model import Run, file_of, is_within_a_file

_WORKERS = re.compile(r"\s(?:-n\s*|--numprocesses[= ])(?P<count>[0-9]{1,4}\b|auto|logical|[\"']?\$)")
_BY_FILE = re.compile(r"--dist[= ]load(?P<what>file|scope)")
# A wall within this factor of the longest test shows that test's time, and nothing about the others.
_BOUND_BY_ONE_TEST = 1.1
# Times within this factor of each other may differ only by rounding and by the gaps between tests.
_ROUNDING = 1.1
# A report's wall is the command's if the command selects this share of the report's work.
_NEARLY_ALL = 0.9


def asks_for_workers(command_text: str) -> bool:
    found = _WORKERS.search(command_text)
    return bool(found and found["count"] not in ("0", "1"))


def kept_on_one_worker(command_text: str) -> str:
    """What the command never parts between its workers: "file", "scope", or nothing."""
    found = _BY_FILE.search(command_text)
    return found["what"] if found else ""


def with_startup_apart(report: Run, command_text: str) -> Run:
    """Where a report has no clock times, its start-up is what its workers would not have needed for its tests."""
    if not asks_for_workers(command_text) or (report.wall_s is None) == (report.startup_s is None):
        return report
    total_s = total_seconds(report)
    session_s = report.wall_s or total_s + (report.startup_s or 0.0)
    # A wall that is longer than the sum is of a report that lists only some tests. One near the sum had no workers.
    if (report.wall_s or 0.0) > total_s or total_s <= session_s <= _ROUNDING * total_s:
        return report
    work = report.tests | report.failed
    if kept_on_one_worker(command_text):
        work = file_totals(work)
    free_at = [0.0] * _workers(command_text, [report])
    for name in sorted(work):
        heapq.heapreplace(free_at, free_at[0] + work[name])
    busy_s = max(free_at)
    if len(free_at) == 1 or not 0 < _ROUNDING * busy_s < session_s:
        return report
    return replace(report, wall_s=busy_s, startup_s=session_s - busy_s)


def scale_to_the_clock(times: CommandTimes, parts: list[RunPart]) -> None:
    """Changes `times.tests`, and keeps what each test really took in `times.unscaled`."""
    command_text = times.call_text
    workers = times.workers = _workers(command_text, [part.run for part in parts])
    shards_by_build: dict[int, int] = {}
    for part in parts:
        shards_by_build[part.build] = shards_by_build.get(part.build, 0) + 1

    for part in parts:
        run = part.run
        tests = times.tests[part.build]
        if run.wall_s is not None:
            share = _share_of_the_clock(run, workers)
        elif workers > 1 and _had_work_for_one_worker(run, command_text):
            share = 1 / workers
        else:
            if not run.command and asks_for_workers(command_text):
                times.unscaled[part.build].update({name: tests[name] for name in part.tests})
            continue
        selected_s = sum(tests[name] for name in part.tests)
        for name in part.tests:
            times.unscaled[part.build][name] = tests[name]
            tests[name] *= share
        is_all_of_it = shards_by_build[part.build] == 1 and not run.partial and not run.failed
        if run.wall_s is not None and is_all_of_it and selected_s >= _NEARLY_ALL * sum(run.tests.values()):
            times.report_walls[part.build] = run.wall_s

    side_by_side = [part for part in parts if part.run.wall_s is not None]
    if side_by_side and workers > 1:
        times.first_of_workers = max(side_by_side, key=lambda part: part.build).tests[0]


def _had_work_for_one_worker(run: Run, command_text: str) -> bool:
    """Such a shard shows no workers, but its tests will run beside others once they share a shard."""
    if not run.partial or not all(map(is_within_a_file, run.tests)):
        return False
    if kept_on_one_worker(command_text) == "file":
        return len(set(map(file_of, run.tests))) == 1
    return len(run.tests) == 1


def _workers(command_text: str, runs: list[Run]) -> int:
    """The number that the command names, or else the fewest that explain its runs."""
    found = _WORKERS.search(command_text)
    fewest = 1
    if found and found["count"].isdigit():
        fewest = max(int(found["count"]), 1)
    for run in runs:
        if run.wall_s:
            fewest = max(fewest, math.ceil(sum(run.tests.values()) / run.wall_s - 0.05))
    return fewest


def _share_of_the_clock(run: Run, workers: int) -> float:
    """How much of a test's time delays the tests after it. It is 1 / workers, where no worker ever idles."""
    assert run.wall_s is not None
    seconds = run.tests | run.failed
    total_s = sum(seconds.values())
    if not total_s or run.wall_s <= _BOUND_BY_ONE_TEST * max(seconds.values()):
        return 1 / workers
    # The share is the largest at which every test, started in the order of the names, still ends within the wall.
    share = run.wall_s / total_s
    before_s = 0.0
    for name in sorted(seconds):
        if before_s:
            share = min(share, (run.wall_s - seconds[name]) / before_s)
        before_s += seconds[name]
    return min(max(share, 1 / workers), run.wall_s / total_s, 1.0)
