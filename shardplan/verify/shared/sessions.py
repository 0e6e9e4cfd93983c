"""Audits a shared command by its manifests: did some shard run each collected test to its end?"""

from collections.abc import Sequence

from shardplan.history import Manifest, SharedCommand
from shardplan.model import PlannedCommand
from shardplan.verify.attempts import CommandRun, Evidence
from shardplan.verify.cases import check_collections, lost_cases
from shardplan.verify.parts import Part, unfinished_tests
from shardplan.verify.results import StepAudit
from shardplan.verify.sessions import CommandByManifests
from shardplan.verify.shared.build import SharedBuild
from shardplan.verify.shared.whole_commands import report_never_started, targets_of, was_skipped_as_passed

_UNFINISHED = ("not run", "crashed")


class SharedSessions(CommandByManifests):
    """Each shard's part is that of its last attempt that started the command."""

    def __init__(self, audit: StepAudit, command: SharedCommand, build: SharedBuild) -> None:
        self.build = build
        self.shared = command
        self.deciding = build.deciding_attempts(command.id)
        self.was_skipped = was_skipped_as_passed(command, build)
        runs = [attempt.runs[command.id] for attempt in self.deciding if command.id in attempt.runs]
        logs = [attempt.log for attempt in build.last_attempts if attempt.log]
        planned = PlannedCommand(id=command.id, command=command.command, shards=list(range(build.count)))
        super().__init__(audit, planned, Evidence([*self._runs_before(runs), *runs], logs))
        self.green = {shard for shard, state in build.states.items() if state == "passed"}
        self.finished: set[str] = set()  # The tests of the session at hand that some shard ran to their end.

    def _runs_before(self, runs: Sequence[CommandRun]) -> list[CommandRun]:
        """Those of earlier commands in the same jobs, whose failures a `--last-failed` may run again."""
        found = []
        for attempt in self.build.attempts:
            own = attempt.runs.get(self.shared.id)
            if own and own in runs:
                found += [run for run in attempt.runs.values() if run.first.began < own.first.began]
        return found

    def check(self) -> None:
        started = [attempt for attempt in self.deciding if attempt.started(self.shared.id)]
        collected = {run.shard for run in self.runs if any(session.collected for session in run.sessions)}
        for attempt in started:
            # What a shard that stopped would have run, the others may have claimed.
            if attempt.shard not in collected and not (collected and self._stopped(attempt.shard)):
                self._report_no_part(attempt.shard)
        if collected:
            for parts in self._sessions():
                self._check_session(parts)
        elif self.was_skipped:
            self.audit.commands += 1
            self.audit.unlisted.update(targets_of(self.shared))
        elif not started:
            report_never_started(self.audit, self.shared, self.build)

    def _check_session(self, parts: Sequence[Part]) -> None:
        manifests = [part.manifest for part in parts if part.manifest.collected]
        self.finished = set()
        for manifest in manifests:
            self.finished.update(name for name, test in manifest.tests.items() if test.outcome not in _UNFINISHED)
        for part in parts:
            self._check_outcomes(part)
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

    def _check_none_lost(self, manifests: Sequence[Manifest]) -> None:
        # In format 3, a retry skipped tests that had passed, or all its part of the command.
        skipped = sum(sum(manifest.passed_before.values()) for manifest in manifests)
        most = max((manifest.collection_size for manifest in manifests), default=0)
        unseen = most - sum(len(manifest.tests) for manifest in manifests)
        if self.was_skipped or (skipped and skipped >= unseen):
            self.audit.tests += max(unseen, 0)
            self.audit.unlisted.update(targets_of(self.shared))
            return
        code = self.build.code_for_what_is_left(self._shards_that_might_have_gone_on())
        for each in lost_cases(manifests):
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
