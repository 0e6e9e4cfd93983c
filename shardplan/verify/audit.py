"""Judges one step's run: was every shard there once, by one plan, and did every test run exactly once?"""

from collections import Counter, defaultdict

from shardplan.history import JobLog
from shardplan.model import file_of
from shardplan.quantities import plural
from shardplan.verify.attempts import Attempt, attempt_count, planner_of
from shardplan.verify.audit_commands import check_logs, check_whole_command
from shardplan.verify.audit_tests import ByManifests
from shardplan.verify.results import RanUnit, ShardResult, StepAudit, on_shards
from shardplan.verify.step_run import Due, Evidence, StepRun, tests_in


def audit_step(key: str, build: str, evidence: Evidence) -> StepAudit:
    audit = StepAudit(key, build, has_evidence=not evidence.is_empty, is_shared=evidence.is_shared)
    run = StepRun(evidence)
    if evidence.never_ran and evidence.is_empty:
        audit.never_ran = evidence.never_ran
        audit.shards = [ShardResult(index, "not_run") for index in range(run.count)]
    elif not run.count:
        audit.add("no-evidence", "there is no manifest and no job log")
    elif any(log.hides_its_shard for log in evidence.logs):
        audit.add("no-evidence", "a log of `pytest -q` with no header does not show its shard; give the build's URL")
    else:
        _judge(audit, run)
    if evidence.left_out:
        audit.note(
            f"Left out {plural(evidence.left_out, 'manifest')} of an earlier run. Name the files to audit those."
        )
    return audit


def _judge(audit: StepAudit, run: StepRun) -> None:
    audit.shards = [_shard_result(run, index) for index in range(run.count)]
    if difference := _difference_in_plans(run):
        audit.add("different-plans", difference)
    _check_each_shard_ran_once(audit, run)
    again: Counter[str] = Counter()  # What a retry ran again on the same shard.
    for command in run.commands:
        if command.leaves_manifests:
            by_manifests = ByManifests(audit, run, command)
            by_manifests.check()
            again["test"] += by_manifests.ran_again
        else:
            check_whole_command(audit, run, command)
            starts = [attempt.latest for attempt in run.attempts if attempt.started(command.id)]
            if len(starts) > len(set(starts)):
                again["command"] += 1
    check_logs(audit, run)

    audit.ran_again = again.total()
    if audit.ran_again:
        counts = [plural(again[noun], noun) for noun in ("test", "command") if again[noun]]
        audit.note(f"{' and '.join(counts)} ran again on the same shard, in a retry.")
    _note_the_store(audit, run)
    if audit.names:
        audit.note("`shardplan exec` shows names and not tests: only its runner knows which tests a name holds.")
    if audit.commands:
        audit.note("A command that leaves no manifest is shown only as a whole, and not the tests within it.")


def _shard_result(run: StepRun, index: int) -> ShardResult:
    result = ShardResult(index, run.states[index])
    attempts = run.by_shard.get(index)
    if not attempts:
        return result
    last = attempts[-1]
    # A mirror's log names its step's size. Only its files know that it keeps its own hardware.
    sizes = [file.gpus for file in last.files] or [last.job.gpus if last.job else None]
    result.gpus = next(filter(None, sizes), None)
    for session in last.sessions:
        begun = sum(test.outcome != "not run" for test in session.tests.values())
        result.tests = (result.tests or 0) + begun
    result.test_s = _test_seconds(run, last)
    if run.is_shared:
        result.attempts = attempt_count(attempts)
        for attempt in attempts:
            for command in run.commands:
                result.units += _units_of(attempt, command)
    # A retry of a shared step runs alone, so its wall is no shard's.
    if last.log and result.attempts <= 1:
        result.wall_s = last.log.job.wall_s
    return result


def _test_seconds(run: StepRun, attempt: Attempt) -> float | None:
    """Claims time each command, and so does a log that shows the whole job. Manifests time only their sessions."""
    times: list[float | None] = []
    if attempt.log and attempt.log.job.setup_s is not None and not run.is_shared:
        times += [each.seconds for each in attempt.log.job.runs]
    else:
        for command in sorted(attempt.claims.keys() | attempt.runs.keys()):
            times += _times_of(attempt, command)
    if None in times or not (times or run.is_shared):
        return None
    return sum(filter(None, times))


def _times_of(attempt: Attempt, command: str) -> list[float | None]:
    claim = attempt.claims.get(command)
    if claim and claim.seconds is not None:
        return [claim.seconds]
    if command in attempt.runs:
        return [session.seconds for session in attempt.runs[command].sessions]
    return [None] if attempt.started(command) else []


def _units_of(attempt: Attempt, command: Due) -> list[RanUnit]:
    """A command counts as one unit if it is whole, or if nothing shows which parts of it the attempt ran."""
    if not attempt.started(command.id):
        return []
    only_owner = command.owners[0] if len(command.owners) == 1 else None
    owners: dict[str, int | None] = {}
    if run := attempt.runs.get(command.id):
        for session in run.sessions:
            owners.update(session.held)
        if not owners and any(session.left_some for session in run.sessions):
            return []
    elif only_owner is None:
        owners = dict.fromkeys(sorted(map(file_of, attempt.printed_before_a_kill(command.id))))
    if not owners:
        owners[command.text] = only_owner
    return [RanUnit(unit, command.text, owner, attempt.retry or 0) for unit, owner in owners.items()]


def _difference_in_plans(run: StepRun) -> str:
    plans_of: dict[str, dict[str, set[int]]] = defaultdict(dict)
    for attempt in run.attempts:
        for file in attempt.files:
            plans = plans_of[planner_of(file)]
            plans.setdefault(file.plan, set()).add(attempt.index)
    for plans in plans_of.values():
        if len(plans) > 1:
            listed = "; ".join(f"{plan} {on_shards(shards)}" for plan, shards in plans.items())
            return f"the shards ran different plans: {listed}. Did an earlier run leave some?"
    if _ran_different_commands(run):
        return "the shards ran different commands or guards"
    if len(run.stated_counts) > 1:
        return f"the plan and the jobs disagree on the count: {' and '.join(map(str, run.stated_counts))}"
    return ""


def _ran_different_commands(run: StepRun) -> bool:
    if run.is_shared:
        # Every job makes the same claims in turn, and one that stopped has made the first of them.
        claimed = [list(log.claims) for log in run.logs]
        longest = max(claimed, key=len, default=[])
        return any(ids != longest[: len(ids)] for ids in claimed)
    # Named jobs rightly differ.
    return len({_guards_in(log) for log in run.logs if log.script and not log.script.header}) > 1


def _guards_in(log: JobLog) -> tuple[object, ...]:
    guards = []
    for command in tests_in(log):
        shards = command.guard.shards if command.guard else ()
        guards.append((command.id, frozenset(shards), command.plan_reference))
    return tuple(guards)


def _check_each_shard_ran_once(audit: StepAudit, run: StepRun) -> None:
    # Among manifests alone, a shard that has no cut command is rightly absent.
    only_manifests = bool(run.attempts) and not run.logs and not run.is_shared
    expected = run.shards_with_manifests if only_manifests else range(run.count)
    jobs = Counter(attempt.shard for attempt in run.current)
    for index in range(run.count):
        if jobs[index] > 1:
            audit.add("doubled-shard", f"{jobs[index]} jobs ran as shard {index}")
        elif run.states[index] == "missing" and index in expected:
            audit.add("missing-shard", f"shard {index} of {run.count} left no evidence")


def _note_the_store(audit: StepAudit, run: StepRun) -> None:
    without = [attempt for attempt in run.attempts if attempt.has_no_store]
    faulty = [attempt for attempt in run.attempts if attempt.store_fault() and not attempt.has_no_store]
    audit.lacked_its_store = bool(without or faulty)
    if without and all(attempt.has_no_store for attempt in run.attempts if attempt.claims):
        audit.note(f"The shards shared nothing, since no job had a store: {without[0].why_no_store}.")
    elif without:
        shards = on_shards({attempt.index for attempt in without})
        audit.note(f"A job {shards} had no store: {without[0].why_no_store}.")
    for attempt in faulty:
        audit.note(f"The store failed on shard {attempt.index}: {attempt.store_fault()}.")
