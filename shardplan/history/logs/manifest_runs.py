"""Adds up a command's sessions into the one run of it that the history keeps."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from shardplan.history.logs.manifest import Fixture, Manifest
from shardplan.model import FIXTURES_WERE_TIMED, WHOLE_COLLECTION, Run, State, file_of


def run_of(sessions: Sequence[Manifest]) -> Run:
    """The run as its manifests alone show it."""
    planned = sessions[0].planned
    seconds = _sum_if_known(session.seconds for session in sessions)
    run = Run(planned.command, planned.nth, _state_of(sessions), seconds, partial=len(planned.shards) > 1)
    return with_tests(run, sessions)


def with_tests(run: Run, sessions: Sequence[Manifest]) -> Run:
    """A test that several sessions run costs the command all of those times. Shared fixtures are kept apart."""
    passed: dict[str, float] = defaultdict(float)
    failed: dict[str, float] = defaultdict(float)
    skipped: dict[str, float] = defaultdict(float)
    for session in sessions:
        own_s = _own_seconds(session)
        for name, (outcome, seconds) in session.tests.items():
            if session.names and seconds is None:
                continue
            if outcome == "not run":
                failed.setdefault(file_of(name), 0.0)  # What ran of this file is no sample of the whole.
            elif outcome in ("failed", "crashed"):
                failed[name] += own_s[name]
            elif outcome == "skipped":
                skipped[name] += own_s[name]
            elif seconds is not None:
                passed[name] += own_s[name]
    if sessions[0].is_shared:
        run = _with_what_was_left(run, sessions)
    fixtures, needs = _fixtures_of(sessions)
    clock_s = sum(map(_tests_on_the_clock_s, sessions))
    wall_s = None
    if any(map(_ran_side_by_side, sessions)):
        wall_s = round(max(clock_s - sum(fixtures.values()), 0.0), 3)
    return replace(
        run,
        tests={name: round(seconds, 6) for name, seconds in passed.items() if name not in failed},
        failed={name: round(seconds, 6) for name, seconds in failed.items()},
        skipped={name: round(seconds, 6) for name, seconds in skipped.items() if name not in passed},
        startup_s=_startup_s(run, sessions, tests_s=clock_s),
        wall_s=wall_s,
        fixtures=fixtures,
        fixtures_on_a_worker=_fixtures_on_a_worker(sessions, fixtures),
        needs=needs,
        ties=_ties_of(sessions),
    )


def _with_what_was_left(run: Run, sessions: Sequence[Manifest]) -> Run:
    """Where shards share work, no plan says who ran the rest of a command, so the run says how much there is."""
    sizes: dict[str, float] = defaultdict(float)
    for session in sessions:
        for file, own in Counter(map(file_of, session.tests)).items():
            if file in session.left_tests:
                sizes[file] = max(sizes[file], own + session.left_tests[file])
        if session.left_some:
            sizes[WHOLE_COLLECTION] = max(sizes[WHOLE_COLLECTION], session.collection_size)
    is_partial = bool(sizes) or not all(session.collected for session in sessions)
    return replace(run, partial=is_partial, sizes=dict(sizes))


def _ties_of(sessions: Sequence[Manifest]) -> dict[str, list[str]]:
    ties: dict[str, list[str]] = {}
    for session in sessions:
        for names in session.ties:
            ties[names[0]] = sorted({*names, *ties.get(names[0], ())})
    return ties


def _own_seconds(session: Manifest) -> dict[str, float]:
    """Each test's time, less the shared fixtures that pytest booked to it."""
    own_s = {name: result.seconds or 0.0 for name, result in session.tests.items()}
    for fixture in (session.fixtures or {}).values():
        for name, seconds in fixture.paid.items():
            if name in own_s:
                own_s[name] = max(own_s[name] - (seconds or 0.0), 0.0)
    return own_s


def _fixtures_of(sessions: Sequence[Manifest]) -> tuple[dict[str, float], dict[str, list[str]]]:
    """Each fixture's time on the clock, and the tests that need it. Workers set theirs up side by side."""
    seconds: dict[str, float] = defaultdict(float)
    needs: dict[str, list[str]] = defaultdict(list)
    for session in sessions:
        if session.fixtures is None:
            continue
        seconds[FIXTURES_WERE_TIMED] = 0.0
        for name, fixture in session.fixtures.items():
            seconds[name] = round(seconds[name] + _paid_s(fixture) / max(session.workers, fixture.workers), 6)
            needs[name] += fixture.needed_by
    return dict(seconds), dict(needs)


def _fixtures_on_a_worker(sessions: Sequence[Manifest], on_the_clock_s: dict[str, float]) -> dict[str, float]:
    """What one worker took over each fixture that only some of the workers set up."""
    seconds: dict[str, float] = defaultdict(float)
    for session in sessions:
        for name, fixture in (session.fixtures or {}).items():
            seconds[name] = round(seconds[name] + _paid_s(fixture) / fixture.workers, 6)
    return {name: whole_s for name, whole_s in seconds.items() if whole_s > on_the_clock_s[name]}


def _paid_s(fixture: Fixture) -> float:
    return sum(part or 0.0 for part in fixture.paid.values())


def _state_of(sessions: Sequence[Manifest]) -> State:
    for session in sessions:
        if session.state != "passed":
            return session.state
    return "passed"


def _tests_s(session: Manifest) -> float:
    return sum(result.seconds or 0.0 for result in session.tests.values())


def _after_startup_s(session: Manifest) -> float:
    return max((session.seconds or _tests_s(session)) - (session.startup_s or 0), 0.0)


def _ran_side_by_side(session: Manifest) -> bool:
    """Where a manifest does not count its workers, its tests add up to more than the session took."""
    return session.workers > 1 or (not session.workers and _tests_s(session) > _after_startup_s(session))


def _tests_on_the_clock_s(session: Manifest) -> float:
    return _after_startup_s(session) if _ran_side_by_side(session) else _tests_s(session)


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
