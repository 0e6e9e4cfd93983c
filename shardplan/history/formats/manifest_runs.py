"""Adds up the manifests of a command's sessions into the one run of it that the history keeps."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timezone

from shardplan.history.logs.manifests import ClaimsRecord, Manifest
from shardplan.history.logs.parsing import commit_in, day_at
from shardplan.model import (
    FIXTURES_WERE_TIMED,
    WHOLE_COLLECTION,
    Job,
    Run,
    command_id,
    command_name,
    file_of,
    is_within_a_file,
    may_be_filled_from,
)

_LATEST_EPOCH_SECONDS = 2e11  # Well before the year 9999, where Python's dates end.


def iso_time(epoch_seconds: float) -> str:
    """The name of a build or a job that has no other. Such names sort by time."""
    moment = datetime.fromtimestamp(min(epoch_seconds, _LATEST_EPOCH_SECONDS), timezone.utc)
    return moment.isoformat(timespec="milliseconds")


class ManifestsRead:
    """What the earlier files of one import held."""

    def __init__(self) -> None:
        # For each run of a command, its build and its sessions. Those go by id, since a file may be given twice.
        self._command_runs: dict[str, tuple[str, dict[str, Manifest]]] = {}
        # For each plan, its latest build that has no number, and what has run in that.
        self._local_builds: dict[str, tuple[str, set[object]]] = {}

    def add(self, manifest: Manifest) -> tuple[str, list[Manifest]]:
        """Returns its build, and the sessions of its command so far."""
        if manifest.command_run not in self._command_runs:
            self._command_runs[manifest.command_run] = self.build_of(manifest), {}
        build, sessions = self._command_runs[manifest.command_run]
        sessions[manifest.run] = manifest
        return build, list(sessions.values())

    def build_of(self, written: Manifest | ClaimsRecord) -> str:
        """Jobs outside Buildkite name no build. Those of one plan are one build until a command comes again."""
        if written.build:
            return written.build
        # A shared retry goes on with its build, where any other starts a new one.
        slot = (written.combination, written.shard, "", written.retry)
        if isinstance(written, Manifest):
            slot = (written.combination, written.shard, written.command, written.retry if written.is_shared else 0)
        latest = self._local_builds.get(written.plan)
        if latest is None or slot in latest[1]:
            self._local_builds[written.plan] = iso_time(written.began), set()
        build, slots = self._local_builds[written.plan]
        slots.add(slot)
        return build


def with_manifests(job: Job, manifests: Iterable[Manifest]) -> Job:
    """The job with its manifests' times for each test, which are more exact than a log's."""
    versions = dict(job.versions)
    by_command_run: dict[str, dict[str, Manifest]] = defaultdict(dict)
    for manifest in manifests:
        versions.update(manifest.versions)
        job = replace(
            job,
            commit=job.commit or commit_in(manifest.commit),
            date=job.date or day_at(manifest.began),
        )
        by_command_run[manifest.command_run][manifest.run] = manifest

    runs = list(job.runs)
    for by_run in by_command_run.values():
        sessions = list(by_run.values())
        at = next((at for at, run in enumerate(runs) if _is_the_run_of(run, sessions[0])), None)
        if at is None:
            runs.append(run_of_sessions(sessions))
            continue
        if _say_more_than(runs[at], sessions):
            runs[at] = _with_tests(runs[at], sessions)
    return replace(job, versions=versions, runs=runs)


def _is_the_run_of(run: Run, manifest: Manifest) -> bool:
    """A log shows a command with the values of its matrix filled in."""
    planned = manifest.planned
    if not run.command or command_id(run.command, run.nth) == manifest.command:
        return bool(run.command)
    is_filled = manifest.combination and may_be_filled_from(command_name(run.command), command_name(planned.command))
    return bool(is_filled) and run.nth == planned.nth


def run_of_sessions(sessions: Sequence[Manifest]) -> Run:
    """The run as its manifests alone show it."""
    planned = sessions[0].planned
    state = next((session for session in sessions if session.state != "passed"), sessions[0]).state
    seconds = _sum_if_known([session.seconds for session in sessions])
    run = Run(planned.command, planned.nth, state, seconds, partial=len(planned.shards) > 1)
    return _with_tests(run, sessions)


def _say_more_than(logged: Run, sessions: list[Manifest]) -> bool:
    """A session that was killed leaves a stale manifest. One that claims its units is saved as it grows."""
    if all(session.exit_status is not None for session in sessions):
        return True
    if any(map(is_within_a_file, logged.tests)):
        return False
    return any(session.held for session in sessions)


def _with_tests(run: Run, sessions: Sequence[Manifest]) -> Run:
    """A test that several sessions run costs the command all of those times. Fixtures are kept apart."""
    passed: dict[str, float] = defaultdict(float)
    failed: dict[str, float] = defaultdict(float)
    skipped: dict[str, float] = defaultdict(float)
    ties: dict[str, list[str]] = {}
    for session in sessions:
        own_s = _own_seconds(session)
        skipped.update(dict.fromkeys(session.skipped_files, 0.0))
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
        for names in session.ties:
            first = names[0]
            ties[first] = sorted({*names, *ties.get(first, ())})
    run = replace(
        run,
        tests={name: round(seconds, 6) for name, seconds in passed.items() if name not in failed},
        failed={name: round(seconds, 6) for name, seconds in failed.items()},
        skipped={name: round(seconds, 6) for name, seconds in skipped.items() if name not in passed},
        ties=ties,
    )
    if sessions[0].is_shared:
        run = _with_what_was_left(run, sessions)
    return _with_clock_times(_with_fixtures(run, sessions), sessions)


def _own_seconds(session: Manifest) -> dict[str, float]:
    """Each test's time, less the fixtures that pytest booked to it."""
    own_s = {name: result.seconds or 0.0 for name, result in session.tests.items()}
    for fixture in (session.fixtures or {}).values():
        for name, seconds in fixture.paid.items():
            if name in own_s:
                own_s[name] = max(own_s[name] - (seconds or 0.0), 0.0)
    return own_s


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


def _with_fixtures(run: Run, sessions: Sequence[Manifest]) -> Run:
    """Workers set theirs up side by side. One that only some workers set up took each of those longer."""
    on_the_clock: dict[str, float] = defaultdict(float)
    on_a_worker: dict[str, float] = defaultdict(float)
    needs: dict[str, list[str]] = defaultdict(list)
    for session in sessions:
        if session.fixtures is None:
            continue
        on_the_clock[FIXTURES_WERE_TIMED] = 0.0
        for name, fixture in session.fixtures.items():
            paid_s = sum(filter(None, fixture.paid.values()))
            workers = max(session.workers, fixture.workers)
            on_the_clock[name] = round(on_the_clock[name] + paid_s / workers, 6)
            on_a_worker[name] = round(on_a_worker[name] + paid_s / fixture.workers, 6)
            needs[name] += fixture.needed_by
    longer = {name: seconds for name, seconds in on_a_worker.items() if seconds > on_the_clock[name]}
    return replace(run, fixtures=dict(on_the_clock), fixtures_on_a_worker=longer, needs=dict(needs))


def _with_clock_times(run: Run, sessions: Sequence[Manifest]) -> Run:
    """Its start-up, which is the command less its tests, and its wall if tests ran side by side."""
    times: list[float | None] = []
    clock_s = 0.0
    ran_side_by_side = False
    for session in sessions:
        own = [result.seconds for result in session.tests.values()]
        times += own
        tests_s = sum(filter(None, own))
        after_startup_s = max((session.seconds or tests_s) - (session.startup_s or 0), 0.0)
        # Where a manifest does not count its workers, its tests add up to more than the session took.
        if session.workers > 1 or (not session.workers and tests_s > after_startup_s):
            ran_side_by_side = True
            clock_s += after_startup_s
        else:
            clock_s += tests_s
    wall_s = None
    if ran_side_by_side:
        fixtures_s = sum(run.fixtures.values())
        wall_s = round(max(clock_s - fixtures_s, 0.0), 3)
    run = replace(run, wall_s=wall_s)
    if run.seconds is None or run.state != "passed" or not times:
        return run
    if None in times:
        # The time of a test that has none must not pass for start-up.
        return replace(run, startup_s=_sum_if_known([session.startup_s for session in sessions]))
    return replace(run, startup_s=round(max(run.seconds - clock_s, 0.0), 3))


def _sum_if_known(times: list[float | None]) -> float | None:
    return None if None in times else round(sum(filter(None, times), 0.0), 6)
