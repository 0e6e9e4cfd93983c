"""Audits a command by its manifests: did each shard have each session, and run its part to the end?"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from shardplan.history import Manifest
from shardplan.model import PlannedCommand
from shardplan.verify.attempts import CommandRun, Evidence
from shardplan.verify.cases import check_collections, check_none_doubled, check_none_lost
from shardplan.verify.findings import AuditCode
from shardplan.verify.parts import Part, selects_only_from, unfinished_tests
from shardplan.verify.results import StepAudit, on_shards


class CommandByManifests:
    def __init__(self, audit: StepAudit, command: PlannedCommand, evidence: Evidence) -> None:
        self.audit = audit
        self.command = command
        self.evidence = evidence
        self.runs = [run for run in evidence.runs if run.first.command == command.id]
        self.states = {result.index: result.state for result in audit.shards}
        self.green = evidence.green_shards

    def check(self) -> None:
        for shard in self.command.shards:
            if all(run.shard != shard for run in self.runs):
                self._report_no_part(shard)
        for parts in self._sessions():
            self._check_session(parts)
        self._note_what_is_unproved()

    def _sessions(self) -> list[list[Part]]:
        sessions: dict[tuple[str, int], list[Part]] = defaultdict(list)
        for run in self.runs:
            seen: Counter[str] = Counter()  # Calls of `shardplan exec` that cannot write their files all have one key.
            for position, manifest in enumerate(run.sessions):
                seen[manifest.session_key] += 1
                sessions[manifest.session_key, seen[manifest.session_key]].append(Part(run, position))
        return list(sessions.values())

    def _check_session(self, parts: Sequence[Part]) -> None:
        for part in parts:
            if not part.manifest.collected:
                self._report_no_part(part.run.shard)
            self._check_outcomes(part)
        if self._repeats_what_failed(parts):
            return
        manifests = [part.manifest for part in parts if part.manifest.collected]
        self._count(manifests)
        lacking = self._runs_that_lack(parts)
        for run in lacking:
            self._report_lacking(run, parts)
        check_collections(self.audit, manifests)
        check_none_doubled(self.audit, manifests)
        # What was left to a shard that failed first, or that lacks the session, has its finding already.
        absent = set(self.command.shards) - {manifest.shard for manifest in manifests}
        if not lacking and not (absent and all(map(self._stopped, absent))):
            check_none_lost(self.audit, manifests)

    def _repeats_what_failed(self, parts: Sequence[Part]) -> bool:
        """Then each shard selects other tests, or has no such session, and an earlier session accounts for them."""
        if self._runs_that_lack(parts):
            return all(part.is_retry for part in parts)
        if not parts[0].manifest.rerun:
            return False
        # `--last-failed` may follow a failure on only some shards, or in an earlier command.
        return any(selects_only_from(self._failures_in_the_job_before(part), part.manifest) for part in parts)

    def _failures_in_the_job_before(self, part: Part) -> list[Manifest]:
        failures = part.failures_before
        for run in self.evidence.runs[: self.evidence.runs.index(part.run)]:
            if run.shard == part.run.shard:
                failures += [session for session in run.sessions if session.state != "passed"]
        return failures

    def _runs_that_lack(self, parts: Sequence[Part]) -> list[CommandRun]:
        having = {part.run.shard for part in parts}
        return [run for run in self.runs if run.shard not in having]

    def _stopped(self, shard: int) -> bool:
        return self.states.get(shard, "missing") not in ("passed", "missing")

    def _passed(self, run: CommandRun) -> bool:
        return run.state == "passed" or run.shard in self.green

    def _report_no_part(self, shard: int) -> None:
        """A shard that left no evidence at all has a finding of its own."""
        text = self.command.command
        if self._stopped(shard) and shard not in self.green:
            self.audit.add("not-reached", f"shard {shard} failed before it ran its part of `{text}`", text)
        elif self.states.get(shard, "missing") != "missing":
            self.audit.add("missing-test", f"shard {shard} left no manifest of its part of `{text}`", text)

    def _report_lacking(self, run: CommandRun, parts: Sequence[Part]) -> None:
        text = self.command.command
        session = f"pytest session {parts[0].manifest.session} of `{text}`"
        elsewhere = on_shards({part.run.shard for part in parts})
        if not self._passed(run) or self._failed_between_sessions(run):
            self.audit.add("not-reached", f"shard {run.shard} failed before its part of {session}", text)
        elif all(part.failures_before and not self._passed(part.run) for part in parts):
            self.audit.add("not-reached", f"{session} ran only after a failure, {elsewhere}", text)
        else:
            self.audit.add("missing-session", f"{session} ran {elsewhere}, but not on shard {run.shard}", text)

    def _failed_between_sessions(self, run: CommandRun) -> bool:
        """A script may fail outside pytest, which only the job's state shows."""
        return any(log.job.shard == run.shard and not log.passed for log in self.evidence.logs)

    def _check_outcomes(self, part: Part) -> None:
        manifest = part.manifest
        shard = manifest.shard
        passed = manifest.state == "passed" or self._passed(part.run)
        for name in self._unfinished_tests(part):
            if manifest.tests[name].outcome == "crashed":
                code: AuditCode = "missing-test" if passed else "not-reached"
                self.audit.add(code, f"{name} began on shard {shard} and never finished", name)
            elif passed:
                self.audit.add("missing-test", f"{name} was shard {shard}'s, which passed without running it", name)
            else:
                self.audit.add("not-reached", f"{name} did not run: shard {shard} stopped early", name)
        if manifest.names:
            self.audit.seen_names.update(manifest.tests)
            return
        for name, result in manifest.tests.items():
            self.audit.see_test(name, skipped=result.outcome == "skipped")

    def _unfinished_tests(self, part: Part) -> list[str]:
        return unfinished_tests(part)

    def _count(self, manifests: Sequence[Manifest]) -> None:
        for manifest in manifests:
            ran = sum(result.outcome not in ("not run", "crashed") for result in manifest.tests.values())
            if manifest.names:
                self.audit.names += ran
            else:
                self.audit.tests += ran

    def _note_what_is_unproved(self) -> None:
        if not self.runs or len(self.command.shards) == 1:
            return
        first = self.runs[0].first
        if first.format == 1:
            why = "its manifests have format 1; `shardplan balance --write` brings the step up to date"
        elif first.collect == "own":
            why = "it has `collect: own`"
        else:
            return
        self.audit.uncompared.add(self.command.id)
        self.audit.note(
            f"Not proved: that the shards collected the same tests in `{self.command.command}`, since {why}."
        )
