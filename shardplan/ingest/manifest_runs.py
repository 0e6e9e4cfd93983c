"""Adds up a command's sessions into the one run of it that the history keeps."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from shardplan.ingest.manifest import Manifest
from shardplan.model.job import Run, State
from shardplan.runners.ids import file_of


def run_of(sessions: Sequence[Manifest]) -> Run:
    """The run as its manifests alone show it."""
    planned = sessions[0].planned
    seconds = _sum_if_known(session.seconds for session in sessions)
    run = Run(planned.command, planned.nth, _state_of(sessions), seconds, partial=len(planned.shards) > 1)
    return with_tests(run, sessions)


def with_tests(run: Run, sessions: Sequence[Manifest]) -> Run:
    """A test that several sessions run costs the command all of those times."""
    passed: dict[str, float] = defaultdict(float)
    failed: dict[str, float] = defaultdict(float)
    for session in sessions:
        scale = _share_of_the_clock(session)
        for name, (outcome, seconds) in session.tests.items():
            if session.names and seconds is None:
                continue
            if outcome == "not run":
                failed.setdefault(file_of(name), 0.0)  # What ran of this file is no sample of the whole.
            elif outcome in ("failed", "crashed"):
                failed[name] += (seconds or 0.0) * scale
            elif seconds is not None:
                passed[name] += seconds * scale
    return replace(
        run,
        tests={name: round(seconds, 6) for name, seconds in passed.items() if name not in failed},
        failed={name: round(seconds, 6) for name, seconds in failed.items()},
        startup_s=_startup_s(run, sessions, tests_s=sum(passed.values()) + sum(failed.values())),
    )


def _state_of(sessions: Sequence[Manifest]) -> State:
    for session in sessions:
        if session.state != "passed":
            return session.state
    return "passed"


def _share_of_the_clock(session: Manifest) -> float:
    """xdist runs tests side by side, so their times add up to more than the session took."""
    total = sum(result.seconds or 0.0 for result in session.tests.values())
    available = (session.seconds or total) - (session.startup_s or 0)
    if total and total > available:
        return max(available, 0) / total
    return 1.0


def _startup_s(run: Run, sessions: Sequence[Manifest], tests_s: float) -> float | None:
    """The command less its tests."""
    times: list[float | None] = []
    for session in sessions:
        times += [result.seconds for result in session.tests.values()]
    if run.seconds is None or run.state != "passed" or not times:
        return run.startup_s
    if None in times:
        # The time of a test that has none must not pass for start-up.
        return _sum_if_known(session.startup_s for session in sessions)
    return round(max(run.seconds - tests_s, 0.0), 3)


def _sum_if_known(times: Iterable[float | None]) -> float | None:
    total = 0.0
    for seconds in times:
        if seconds is None:
            return None
        total += seconds
    return round(total, 6)
