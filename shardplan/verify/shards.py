"""Did each shard of a step run once, and all of them by the same plan?"""

from collections import Counter, defaultdict

from shardplan.history import MOST_SHARDS
from shardplan.verify.attempts import Evidence
from shardplan.verify.results import ShardResult, StepAudit, on_shards
from shardplan.verify.shard_log import ShardLog


def shard_count(evidence: Evidence, count_in_buildkite: int | None) -> int:
    """The highest count that any source gives, so that no shard goes unlooked for. It is 0 with no evidence."""
    counts = [count_in_buildkite or 0]
    counts += [run.first.count for run in evidence.runs]
    for log in evidence.logs:
        counts.append(log.job.shards or 1)
        counts.append(_count_in_validator(log) or 0)
        counts.append(max(_guarded_shards(log), default=0) + 1)
    return min(max(counts), MOST_SHARDS)


def shard_result(index: int, evidence: Evidence) -> ShardResult:
    runs = [run for run in evidence.runs if run.shard == index]
    job = next((log.job for log in evidence.logs if log.shard == index), None)
    result = ShardResult(index)
    states = [run.state for run in runs]
    times = []
    for run in runs:
        for session in run.sessions:
            times.append(session.seconds)
            result.tests = (result.tests or 0) + sum(test.outcome != "not run" for test in session.tests.values())
    if job:
        states.append(job.state)
        result.wall_s = job.wall_s
        if job.setup_s is not None:
            times = [run.seconds for run in job.runs]
    if states:
        result.state = next((state for state in reversed(states) if state != "passed"), "passed")
    if times and None not in times:
        result.test_s = sum(filter(None, times))
    return result


def check_plans(audit: StepAudit, evidence: Evidence, count_in_buildkite: int | None) -> None:
    counts = _stated_counts(evidence, count_in_buildkite)
    if plans := _differing_plans(evidence):
        audit.add("different-plans", f"the shards ran different plans: {plans}. Did an earlier run leave some?")
    elif len({_guards_of(log) for log in evidence.logs if log.script and not log.script.header}) > 1:
        audit.add("different-plans", "the shards ran different commands or guards")
    elif len(counts) > 1:
        audit.add("different-plans", f"the plan and the jobs disagree on the count: {' and '.join(map(str, counts))}")


def check_each_shard_ran_once(audit: StepAudit, evidence: Evidence) -> None:
    leave_manifests: set[int] = set()
    for command in evidence.planned:
        if command.plugin:
            leave_manifests.update(command.shards)
    busy = leave_manifests.union(*map(_guarded_shards, evidence.logs))
    # An idle shard of a mirror prints nothing that tells which it is.
    unnamed_logs = sum(log.job.shard is None and log.passed for log in evidence.logs)
    only_manifests = bool(evidence.runs) and not evidence.logs
    jobs = _jobs_by_shard(evidence)

    for result in audit.shards:
        if jobs[result.index] > 1:
            audit.add("doubled-shard", f"{jobs[result.index]} jobs ran as shard {result.index}")
        if result.state != "missing":
            continue
        if unnamed_logs and result.index not in busy:
            unnamed_logs -= 1
            result.state = "passed"
        elif result.index in leave_manifests or not only_manifests:
            audit.add("missing-shard", f"shard {result.index} of {len(audit.shards)} left no evidence")


def _count_in_validator(log: ShardLog) -> int | None:
    return log.script.count if log.script else None


def _guarded_shards(log: ShardLog) -> set[int]:
    """The shards on which the log's script expects a guarded command to run."""
    shards: set[int] = set()
    if log.script:
        for command in log.script.commands:
            if command.guard:
                shards.update(command.guard.shards)
    return shards


def _stated_counts(evidence: Evidence, count_in_buildkite: int | None) -> list[int]:
    counts = {count_in_buildkite}
    counts.update(run.first.count for run in evidence.runs)
    counts.update(map(_count_in_validator, evidence.logs))
    return sorted(filter(None, counts))


def _differing_plans(evidence: Evidence) -> str:
    """A step has one frozen plan, but each call of `shardplan exec` makes its own."""
    shards_by_plan: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for run in evidence.runs:
        for session in run.sessions:
            planned = session.command if session.names else "step"
            shards_by_plan[planned][session.plan].add(session.shard)
    for plans in shards_by_plan.values():
        if len(plans) > 1:
            return "; ".join(f"{plan} {on_shards(shards)}" for plan, shards in plans.items())
    return ""


def _guards_of(log: ShardLog) -> tuple[object, ...]:
    guards = []
    for command in log.test_commands:
        shards = command.guard.shards if command.guard else ()
        guards.append((command.id, frozenset(shards), command.plan_reference))
    return tuple(guards)


def _jobs_by_shard(evidence: Evidence) -> Counter[int | None]:
    jobs = Counter(log.job.shard for log in evidence.logs if log.passed)
    for (shard, _), runs in Counter(run.slot for run in evidence.runs).items():
        jobs[shard] = max(jobs[shard], runs)
    return jobs
