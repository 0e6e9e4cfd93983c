"""What each shard of a shared step ran, and whether all of them ran once, by one plan and with a store."""

from collections import defaultdict

from shardplan.history import SharedCommand
from shardplan.model import file_of
from shardplan.verify.proofs import Proofs
from shardplan.verify.results import RanUnit, ShardResult, StepAudit, on_shards
from shardplan.verify.shared.attempts import Attempt
from shardplan.verify.shared.build import SharedBuild, stated_counts
from shardplan.verify.shared.store_faults import faults_of, has_no_store, why_no_store


def shard_results(build: SharedBuild) -> list[ShardResult]:
    results = []
    for index in range(build.count):
        result = ShardResult(index, build.states[index])
        if attempts := build.by_shard.get(index):
            _fill_in(result, attempts, build)
        results.append(result)
    return results


def _fill_in(result: ShardResult, attempts: list[Attempt], build: SharedBuild) -> None:
    last = attempts[-1]
    result.attempts = max(len(attempts), last.retry + 1)
    for attempt in attempts:
        for command in build.commands:
            if attempt.started(command.id):
                result.units += _units_of(attempt, command)
    sessions = [session for run in last.runs.values() for session in run.sessions]
    if sessions:
        result.tests = sum(test.outcome != "not run" for session in sessions for test in session.tests.values())
    times = [_seconds_of(last, command.id) for command in build.commands if last.started(command.id)]
    if None not in times:
        result.test_s = sum(filter(None, times))
    if last.log and result.attempts == 1:
        result.wall_s = last.log.job.wall_s


def _seconds_of(attempt: Attempt, command_id: str) -> float | None:
    seconds = attempt.claims[command_id].seconds
    run = attempt.runs.get(command_id)
    if seconds is not None or run is None:
        return seconds
    times = [session.seconds for session in run.sessions]
    return None if None in times else sum(filter(None, times))


def _units_of(attempt: Attempt, command: SharedCommand) -> list[RanUnit]:
    """A command counts as one unit if it is whole, or if nothing shows which parts of it the attempt ran."""
    only_owner = command.shards[0] if len(command.shards) == 1 else None
    owners: dict[str, int | None] = {}
    if run := attempt.runs.get(command.id):
        for session in run.sessions:
            owners.update(session.held)
        if not owners and any(session.left_some for session in run.sessions):
            return []
    elif only_owner is None:
        owners = dict.fromkeys(sorted(map(file_of, attempt.printed_before_a_kill(command.id))))
    if not owners:
        owners[command.command] = only_owner
    return [RanUnit(unit, command.command, owner, attempt.retry) for unit, owner in owners.items()]


def check_plans(audit: StepAudit, build: SharedBuild, proofs: Proofs) -> None:
    shards_by_plan: dict[str, set[int]] = defaultdict(set)
    for record in proofs.records.values():
        shards_by_plan[record.plan].add(record.shard)
    for manifest in proofs.manifests.values():
        if not manifest.names:
            shards_by_plan[manifest.plan].add(manifest.shard)
    counts = stated_counts(proofs)
    if len(shards_by_plan) > 1:
        plans = "; ".join(f"{plan} {on_shards(shards)}" for plan, shards in shards_by_plan.items())
        audit.add("different-plans", f"the shards ran different plans: {plans}. Did an earlier run leave some?")
    elif _ran_different_commands(build):
        audit.add("different-plans", "the shards ran different commands or guards")
    elif len(counts) > 1:
        audit.add("different-plans", f"the plan and the jobs disagree on the count: {' and '.join(map(str, counts))}")


def _ran_different_commands(build: SharedBuild) -> bool:
    """Every job walks the same list, and one that stopped has walked the start of it."""
    walked = [list(attempt.log.claims) for attempt in build.attempts if attempt.log]
    longest = max(walked, key=len, default=[])
    return any(commands != longest[: len(commands)] for commands in walked)


def check_shards(audit: StepAudit, build: SharedBuild) -> None:
    for index in range(build.count):
        if build.states[index] == "missing":
            audit.add("missing-shard", f"shard {index} of {build.count} left no evidence")
    for index, attempts in build.by_shard.items():
        rivals = [attempt for attempt in attempts if _was_not_replaced(attempt, build)]
        if len(rivals) > 1:
            audit.add("doubled-shard", f"{len(rivals)} jobs ran as shard {index}")


def _was_not_replaced(attempt: Attempt, build: SharedBuild) -> bool:
    """Where two jobs give one retry count, a failure shows that the other is a retry."""
    last = build.by_shard[attempt.shard][-1]
    if attempt is last:
        return True
    return attempt.retry == last.retry and not attempt.was_retried and attempt.state(len(build.commands)) == "passed"


def note_the_store(audit: StepAudit, build: SharedBuild) -> None:
    without = [attempt for attempt in build.attempts if has_no_store(attempt)]
    audit.lacked_its_store = bool(without) or any(map(faults_of, build.attempts))
    if without and len(without) == sum(attempt.shows_its_claims for attempt in build.attempts):
        audit.note(f"The shards shared nothing, since no job had a store: {why_no_store(without[0])}.")
    elif without:
        shards = on_shards({attempt.shard for attempt in without})
        audit.note(f"A job {shards} had no store: {why_no_store(without[0])}.")
    for attempt in build.attempts:
        faults = faults_of(attempt)
        if faults and attempt not in without:
            audit.note(f"The store failed on shard {attempt.shard}: {faults[0]}.")
