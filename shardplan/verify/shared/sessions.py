"""Audits a shared command by its manifests: did some shard run each collected test to its end?"""

from collections.abc import Sequence

from shardplan.ingest.claims import SharedCommand
from shardplan.ingest.manifest import Manifest
from shardplan.model.frozen_plan import PlannedCommand
from shardplan.quantities import plural
from shardplan.runners.ids import without_case
from shardplan.verify.attempts import CommandRun, Evidence
from shardplan.verify.cases import check_collections, lost_cases
from shardplan.verify.parts import Part, unfinished_tests
from shardplan.verify.results import StepAudit, on_shards
from shardplan.verify.sessions import CommandByManifests
from shardplan.verify.shared.attempts import Attempt
from shardplan.verify.shared.build import SharedBuild
from shardplan.verify.shared.whole_commands import check_the_pass, report_never_started, targets_of

_UNFINISHED = ("not run", "crashed")


class SharedSessions(CommandByManifests):
    """Each shard's part is that of its last attempt that started the command."""

    def __init__(self, audit: StepAudit, command: SharedCommand, build: SharedBuild) -> None:
        self.build = build
        self.shared = command
        self.deciding = build.deciding_attempts(command.id)
        self.passed_unseen: set[int] = set()  # The shards whose part is recorded as passed, and has no whole manifest.
        runs = [run for attempt in self.deciding if (run := self._run_of(attempt))]
        logs = [attempt.log for attempt in build.last_attempts if attempt.log]
        planned = PlannedCommand(id=command.id, command=command.command, shards=list(range(build.count)))
        super().__init__(audit, planned, Evidence([*self._runs_before(runs), *runs], logs))
        self.green = {shard for shard, state in build.states.items() if state == "passed"}
        self.finished: set[str] = set()  # The tests of the session at hand that some shard ran to their end.

    def _run_of(self, attempt: Attempt) -> CommandRun | None:
        command_id = self.shared.id
        if attempt.outcome_of(command_id) != "passed":
            return attempt.runs.get(command_id)
        earlier = self.build.passing_attempt(attempt, command_id)
        run = earlier.runs.get(command_id) if earlier else None
        if run and all(session.exit_status is not None for session in run.sessions):
            return run
        self.passed_unseen.add(attempt.shard)
        return None

    def _runs_before(self, runs: Sequence[CommandRun]) -> list[CommandRun]:
        """Those of earlier commands in the same jobs, whose failures a `--last-failed` may run again."""
        found = []
        for attempt in self.build.attempts:
            own = attempt.runs.get(self.shared.id)
            if own and own in runs:
                found += [run for run in attempt.runs.values() if run.first.began < own.first.began]
        return found

    def check(self) -> None:
        self._see_earlier_attempts()
        started = [attempt for attempt in self.deciding if attempt.started(self.shared.id)]
        for attempt in self.deciding:
            if attempt.outcome_of(self.shared.id) == "passed":
                check_the_pass(self.audit, self.shared, attempt, self.build)
        collected = {run.shard for run in self.runs if any(session.collected for session in run.sessions)}
        for attempt in started:
            # What a shard that stopped would have run, the others may have claimed.
            if attempt.shard not in collected and not (collected and self._stopped(attempt.shard)):
                self._report_no_part(attempt.shard)
        if collected:
            for parts in self._sessions():
                self._check_session(parts)
        elif self.passed_unseen:
            self._count_as_a_whole()
        elif not started:
            report_never_started(self.audit, self.shared, self.build)

    def _check_session(self, parts: Sequence[Part]) -> None:
        manifests = [part.manifest for part in parts if part.manifest.collected]
        self.finished = set()
        for manifest in manifests:
            self.finished.update(name for name, test in manifest.tests.items() if test.outcome not in _UNFINISHED)
        for part in parts:
            self._check_outcomes(part)
            self._check_passed_before(part)
        if self._repeats_what_failed(parts):
            return
        self._count(manifests)
        lacking = self._runs_that_lack(parts)
        for run in lacking:
            self._report_lacking(run, parts)
        check_collections(self.audit, manifests)
        if not lacking:
            self._check_none_lost(manifests)

    def _unfinished_tests(self, part: Part) -> list[str]:
        """After a fault in the store, another shard may have run them."""
        return [name for name in unfinished_tests(part) if name not in self.finished]

    def _check_passed_before(self, part: Part) -> None:
        """The store's word must agree with what the attempt before left."""
        manifest = part.manifest
        self.audit.tests += sum(manifest.passed_before.values())
        self.audit.unlisted.update(manifest.passed_before)
        attempt = next(each for each in self.build.attempts if each.runs.get(self.shared.id) is part.run)
        why_not = dict.fromkeys(
            self._failed_in(self.build.just_before(attempt), manifest), "it failed in the attempt before"
        )
        if not self.build.is_a_retry(attempt):
            why_not = dict.fromkeys(manifest.passed_before, "it is no retry. Did two runs have one BUILDKITE_BUILD_ID?")
        for name, why in why_not.items():
            if name in manifest.passed_before or without_case(name) in manifest.passed_before:
                self.audit.add("missing-test", f"shard {manifest.shard} skipped {name} as passed, but {why}", name)

    def _failed_in(self, attempt: Attempt | None, manifest: Manifest) -> list[str]:
        """The tests that failed in the attempt's session like this one, and that the retry did not run again."""
        run = attempt.runs.get(self.shared.id) if attempt else None
        if run is None:
            return []
        failed = []
        for session in run.sessions:
            if session.session_key == manifest.session_key:
                failed += [name for name, test in session.tests.items() if test.outcome == "failed"]
        return [name for name in failed if name not in manifest.tests]

    def _check_none_lost(self, manifests: Sequence[Manifest]) -> None:
        lost = lost_cases(manifests)
        if lost and self.passed_unseen:
            cases = sum(each.cases for each in lost)
            self.audit.tests += cases
            self.audit.unlisted.update(each.name for each in lost)
            self._note_the_unseen(f"{plural(cases, 'test')} of `{self.shared.command}`")
            return
        code = self.build.code_for_what_is_left(self._shards_that_might_have_gone_on())
        for each in lost:
            message = each.message if code == "missing-test" else f"{each.message}: a shard stopped early"
            self.audit.add(code, message, each.name)

    def _shards_that_might_have_gone_on(self) -> set[int]:
        """A shard that passed the command, and failed in a later one, explains nothing that is lost in this one."""
        done = set()
        for attempt in self.deciding:
            claim = attempt.claims[self.shared.id]
            if not claim.runs or claim.status == 0:
                done.add(attempt.shard)
        return set(self.build.takers_of(self.shared)) - done

    def _count_as_a_whole(self) -> None:
        self.audit.commands += 1
        self.audit.unlisted.update(targets_of(self.shared))
        self._note_the_unseen(f"`{self.shared.command}`")

    def _note_the_unseen(self, what: str) -> None:
        self.audit.note(
            f"Only the store shows that {what} passed {on_shards(self.passed_unseen)}, "
            "since the attempt that passed left no whole manifest."
        )

    def _see_earlier_attempts(self) -> None:
        for attempt in self.build.attempts:
            run = attempt.runs.get(self.shared.id)
            if run is None or run in self.runs:
                continue
            for session in run.sessions:
                for name, test in session.tests.items():
                    if test.outcome not in _UNFINISHED:
                        self.audit.see_test(name, skipped=test.outcome == "skipped")
