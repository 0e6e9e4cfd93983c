"""Audits a command by its manifests: did each test that each session collected run to its end, on exactly one shard?"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from shardplan.history import Manifest
from shardplan.model import file_of, is_within_a_file
from shardplan.runtime.ownership import digested
from shardplan.verify.attempts import Attempt
from shardplan.verify.audit_commands import check_one_holder, report_doubled, report_never_started, targets_of
from shardplan.verify.baseline import respelled
from shardplan.verify.results import AuditCode, StepAudit, on_shards
from shardplan.verify.sessions import (
    Doubled,
    Part,
    count_repeats,
    differences_in_collections,
    doubled_tests,
    lost_files,
    lost_tests,
)
from shardplan.verify.step_run import Due, StepRun


class ByManifests:
    def __init__(self, audit: StepAudit, run: StepRun, command: Due) -> None:
        self.audit = audit
        self.run = run
        self.command = command
        self.deciding = run.deciding(command)
        self.having = []  # Those of them that left a manifest of it.
        self.sessions: list[Manifest] = []
        for attempt in self.deciding:
            if command.id in attempt.runs:
                self.having.append(attempt)
                self.sessions += attempt.runs[command.id].sessions
        self.is_collected = any(session.collected for session in self.sessions)
        self.passed_earlier = any(attempt.passed_earlier(command.id) for attempt in self.deciding)
        self.ran_again = 0  # How many tests a retry ran again on the same shard.

    def check(self) -> None:
        self._check_each_part_is_there()
        once_each = []  # The sessions in which no test may run twice, each with the parts of all attempts.
        for parts in self._parts_by_session():
            deciding = [part for part in parts if part.attempt in self.having]
            self._check_outcomes(deciding)
            if deciding:
                if self._repeats_what_failed(deciding):
                    continue
                self._check_session(deciding)
            if parts := list(filter(self._may_not_repeat, parts)):
                once_each.append(parts)
        self._check_none_doubled(once_each)
        self._note_what_is_not_compared()

    def _parts_by_session(self) -> list[list[Part]]:
        sessions: dict[tuple[str, int], list[Part]] = defaultdict(list)
        for attempt in self.run.attempts:
            run = attempt.runs.get(self.command.id)
            if run is None:
                continue
            seen: Counter[str] = Counter()  # Calls of `shardplan exec` that can write no file all have one key.
            for position, manifest in enumerate(run.sessions):
                key = manifest.session_key
                seen[key] += 1
                sessions[key, seen[key]].append(Part(attempt, run, position))
        return list(sessions.values())

    def _check_each_part_is_there(self) -> None:
        """An owner owes a part. Where shards share work, a shard owes one only if it started the command."""
        command = self.command
        started = [attempt for attempt in self.deciding if attempt.started(command.id)]
        if command.is_claimed:
            lacking = [attempt.index for attempt in started if command.id not in attempt.runs]
        else:
            lacking = sorted(set(command.owners) - {attempt.index for attempt in self.having})
        lacking += [session.shard for session in self.sessions if not session.collected]
        for shard in lacking:
            self._report_no_part(shard)
        if self.passed_earlier:
            self.audit.seen.unlisted.update(targets_of(command))
            if not self.is_collected:
                self.audit.commands += 1
        elif command.is_claimed and not started:
            report_never_started(self.audit, self.run, command)

    def _report_no_part(self, shard: int) -> None:
        text = self.command.text
        if self.run.has_stopped(shard):
            # The others may have claimed what it would have run.
            if not (self.command.is_claimed and self.is_collected):
                self.audit.add("not-reached", f"shard {shard} failed before it ran its part of `{text}`", text)
        elif shard in self.run.by_shard:  # One that left no evidence at all has a finding of its own.
            self.audit.add("missing-test", f"shard {shard} left no manifest of its part of `{text}`", text)

    def _check_outcomes(self, parts: Sequence[Part]) -> None:
        # After a fault in the store, another shard may have run what one did not.
        finished = {name for part in parts for name in part.finished}
        for part in parts:
            manifest = part.manifest
            for name in part.unfinished:
                if name not in finished or not self.command.is_claimed:
                    self._report_unfinished(part, name)
            if manifest.names:
                self.audit.seen.names.update(manifest.tests)
                continue
            for name, result in manifest.tests.items():
                self.audit.seen.add(name, skipped=result.outcome == "skipped")

    def _report_unfinished(self, part: Part, name: str) -> None:
        shard = part.attempt.index
        passed = part.manifest.state == "passed" or self._passed(part.attempt)
        if part.manifest.tests[name].outcome == "crashed":
            message = f"{name} began on shard {shard} and never finished"
        elif passed:
            message = f"{name} was shard {shard}'s, which passed without running it"
        else:
            message = f"{name} did not run: shard {shard} stopped early"
        self.audit.add("missing-test" if passed else "not-reached", message, name)

    def _passed(self, attempt: Attempt) -> bool:
        return attempt.runs[self.command.id].state == "passed" or attempt.is_green

    def _lacking(self, parts: Sequence[Part]) -> list[Attempt]:
        """The jobs that ran the command, and did not have this session of it."""
        shards = {part.attempt.shard for part in parts}
        return [attempt for attempt in self.having if attempt.shard not in shards]

    def _repeats_what_failed(self, parts: Sequence[Part]) -> bool:
        """Then each shard selects other tests, or has no such session, and an earlier session accounts for them."""
        if self._lacking(parts):
            return all(part.repeats(part.failures_before) for part in parts)
        if not parts[0].manifest.rerun:
            return False
        # `--last-failed` may follow a failure on only some shards, or in an earlier command.
        return any(part.repeats(part.failures_in_the_job_before) for part in parts)

    def _may_not_repeat(self, part: Part) -> bool:
        """With claims, each attempt may have failed elsewhere, so each part shows for itself whether it is a rerun."""
        is_a_rerun = self.command.is_claimed and (part.manifest.rerun or part.repeats(part.failures_before))
        return part.manifest.collected and not is_a_rerun

    def _check_session(self, parts: Sequence[Part]) -> None:
        manifests = [part.manifest for part in parts if part.manifest.collected]
        for part in parts:
            if part.manifest.names:
                self.audit.names += len(part.finished)
            else:
                self.audit.tests += len(part.finished)
        lacking = self._lacking(parts)
        for attempt in lacking:
            self._report_lacking(attempt, parts)
        for name, message in differences_in_collections(manifests):
            self.audit.add("different-collections", message, name)
        if manifests and not lacking:
            self._check_none_lost(manifests)

    def _report_lacking(self, attempt: Attempt, parts: Sequence[Part]) -> None:
        text = self.command.text
        session = f"pytest session {parts[0].manifest.session} of `{text}`"
        elsewhere = on_shards({part.attempt.index for part in parts})
        # A script may fail between its sessions, which only the job's state shows.
        if not self._passed(attempt) or (attempt.job and attempt.job.state != "passed"):
            self.audit.add("not-reached", f"shard {attempt.index} failed before its part of {session}", text)
        elif all(part.failures_before and not self._passed(part.attempt) for part in parts):
            self.audit.add("not-reached", f"{session} ran only after a failure, {elsewhere}", text)
        else:
            self.audit.add("missing-session", f"{session} ran {elsewhere}, but not on shard {attempt.index}", text)

    def _check_none_lost(self, manifests: Sequence[Manifest]) -> None:
        command = self.command
        if self.passed_earlier:
            # That shard is taken at its word for all that the others did not run.
            collected = max(manifest.collection_size for manifest in manifests)
            listed = sum(len(manifest.tests) for manifest in manifests)
            self.audit.tests += max(collected - listed, 0)
            return
        code: AuditCode = "missing-test"
        if command.is_claimed:
            code = self.run.code_for_what_is_left(self._shards_that_might_have_gone_on())
        else:
            absent = set(command.owners) - {manifest.shard for manifest in manifests}
            if absent and all(map(self.run.shows_a_failure, absent)):
                return  # What they own has its finding already.
        cause = ": a shard stopped early" if code == "not-reached" else ""
        for name, message in [*lost_files(manifests), *lost_tests(manifests)]:
            self.audit.add(code, message + cause, name)

    def _shards_that_might_have_gone_on(self) -> set[int]:
        """A shard that passed the command, and failed in a later one, explains nothing that is lost in this one."""
        shards = set(self.command.may_run)
        for attempt in self.deciding:
            claim = attempt.claims.get(self.command.id)
            if claim and (not claim.runs or claim.status == 0):
                shards.discard(attempt.index)
        return shards

    def _check_none_doubled(self, sessions: Sequence[Sequence[Part]]) -> None:
        doubled: list[Doubled] = []
        for parts in sessions:
            doubled += doubled_tests(parts)
            self.ran_again += count_repeats(parts)
        if len(sessions) == 1:
            named = {each.name for each in doubled}
            doubled += [each for each in self._doubled_before_a_kill(sessions[0]) if each.name not in named]
        for each in doubled:
            report_doubled(self.audit, self.run, self.command, each)
        if not doubled and self.command.is_one_claim:
            check_one_holder(self.audit, self.run, self.command)

    def _doubled_before_a_kill(self, parts: Sequence[Part]) -> Iterator[Doubled]:
        """Holds what the logs of killed jobs show against the other shards' manifests."""
        printed = {}
        for attempt in self.run.attempts:
            if names := attempt.printed_before_a_kill(self.command.id):
                printed[attempt] = names
        if not printed:
            return
        ran_in: dict[str, set[Attempt]] = defaultdict(set)
        for part in parts:
            # A log without `-v` names only files. One that a shard ran in part may rightly have run elsewhere too.
            whole_files = set(map(file_of, part.begun)) - set(map(file_of, part.manifest.left_tests))
            for name in part.begun | whole_files:
                ran_in[name].add(part.attempt.latest)
        files = set(map(file_of, ran_in))
        printed_in: dict[str, set[Attempt]] = defaultdict(set)
        for attempt, names in printed.items():
            for name in respelled(names, files).values():
                printed_in[digested(name)].add(attempt.latest)
        for name, killed in sorted(printed_in.items()):
            where = killed | ran_in[name]
            if len(where) > 1 and (ran_in[name] or is_within_a_file(name)):
                yield Doubled(name, f"{name} ran", where)

    def _note_what_is_not_compared(self) -> None:
        if not self.sessions or len(self.command.may_run) == 1:
            return
        first = self.sessions[0]
        if first.outdated or first.collect == "own":
            self.audit.collections_compared = False
            why = first.outdated or "it has `collect: own`"
            text = self.command.text
            self.audit.note(f"Not proved: that the shards collected the same tests in `{text}`, since {why}.")
