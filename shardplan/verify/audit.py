"""Did every test of a step run exactly once? docs/checks.md explains each code."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from shardplan.formats.manifest import Manifest
from shardplan.model.command import Command
from shardplan.quantities import plural
from shardplan.runners.paths import same_path
from shardplan.runtime.ownership import function_of
from shardplan.safety.dependence import picks_by_index
from shardplan.sharding import SHARDING
from shardplan.verify.proofs import Proofs
from shardplan.verify.shard_log import ShardLog

Code = Literal[
    "no-evidence", "missing-shard", "doubled-shard", "different-plans", "missing-test", "doubled-test", "not-reached"
]


@dataclass(frozen=True)
class Problem:
    code: Code
    message: str
    test: str | None = None


@dataclass
class ShardResult:
    index: int
    state: str = "missing"
    tests: int | None = None
    test_s: float | None = None
    wall_s: float | None = None
    forecast_s: float | None = None


@dataclass
class StepAudit:
    key: str
    build: str
    shards: list[ShardResult] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    commands: int = 0  # proved by logs, as wholes
    tests: int = 0  # proved by manifests, one by one
    names: set[str] = field(default_factory=set)  # every test that was seen to run or be stopped short of

    def add(self, code: Code, message: str, test: str | None = None) -> None:
        self.problems.append(Problem(code, message, test))


def audit_step(key: str, build: str, proofs: Proofs) -> StepAudit:
    audit = StepAudit(key, build)
    manifests, logs = _last_manifests(proofs.manifests.values()), _last_logs(proofs.logs)
    counts = {manifest.count for manifest in manifests} | {
        log.script.count for log in logs if log.script and log.script.count
    }
    guarded = [max(c.guard.shards, default=0) + 1 for log in logs if log.script for c in log.script.commands if c.guard]
    count = min(
        max(*counts, *guarded, proofs.count or 0, *(log.job.shards or 0 for log in logs), 0, len(logs) > 0), 10_000
    )
    if not count:
        audit.add("no-evidence", "there is no manifest and no job log")
        return audit
    audit.shards = [_shard_result(index, manifests, logs) for index in range(count)]
    _same_plan(audit, manifests, logs, counts | ({proofs.count} if proofs.count else set()))
    _each_shard_once(audit, manifests, logs)
    planned = manifests[0].commands if manifests else []
    for command in (command for command in planned if command.plugin):
        _by_manifests(audit, command.command, command.shards, [m for m in manifests if m.command == command.id], logs)
    covered = {command.id for command in planned if command.plugin}
    if logs:
        _by_logs(audit, logs, covered)
    for command in (command for command in planned if not command.plugin and not logs):
        audit.add("no-evidence", f"`{command.command}` leaves no manifest; give the job logs too", command.command)
    return audit


def hold_against(audits: Sequence[StepAudit], baseline: Iterable[str]) -> None:
    """Each test of an unsharded run must be among those that ran."""
    files_of: dict[str, set[str]] = defaultdict(set)
    for name in (name for audit in audits for name in audit.names):
        file, _, inside = name.partition("::")
        files_of[inside].add(file)
    if audits and not files_of:
        audits[0].add("no-evidence", "a baseline needs test ids: manifests, or logs of `pytest -v`")
        return
    named = {problem.test for audit in audits for problem in audit.problems}
    for name in sorted(set(baseline) - named) if audits else ():
        file, _, inside = name.partition("::")
        if file not in files_of[inside] and not any(same_path(file, ours) for ours in files_of[inside]):
            audits[0].add("missing-test", f"{name} is in the baseline, but no shard ran it", name)


def _last_manifests(manifests: Iterable[Manifest]) -> list[Manifest]:
    """Less those of attempts that were retried."""
    ordered = sorted(manifests, key=lambda manifest: (manifest.shard, manifest.began, manifest.run))
    last_retry = {m.shard: m.retry for m in sorted(ordered, key=lambda manifest: manifest.retry)}
    ordered = [manifest for manifest in ordered if manifest.retry == last_retry[manifest.shard]]
    # Where no retry count reached the job, a run that failed and then came again was retried.
    failed_jobs = {m.job for m in ordered if m.job and m.state != "passed"}
    last = {(manifest.shard, manifest.command): manifest for manifest in ordered}
    return [m for m in ordered if last[m.shard, m.command] is m or (m.state == "passed" and m.job not in failed_jobs)]


def _last_logs(logs: Sequence[ShardLog]) -> list[ShardLog]:
    """Buildkite says which jobs were retried. Of log files, a failed one gives way to another of its shard."""
    best = {log.job.shard: log for log in sorted(logs, key=lambda log: log.job.state == "passed")}
    return [log for log in logs if log.job.job or log.job.state == "passed" or best[log.job.shard] is log]


def _shard_result(index: int, manifests: list[Manifest], logs: list[ShardLog]) -> ShardResult:
    own = [manifest for manifest in manifests if manifest.shard == index]
    job = next((log.job for log in logs if (log.job.shard or 0) == index), None)
    states = [manifest.state for manifest in own] + ([job.state] if job else [])
    result = ShardResult(
        index, next((state for state in reversed(states) if state != "passed"), "passed" if states else "missing")
    )
    if own:
        result.tests = sum(outcome != "not run" for manifest in own for outcome, _ in manifest.tests.values())
    times = [run.seconds for run in job.runs] if job and job.setup_s is not None else [m.seconds for m in own]
    result.test_s = sum(filter(None, times)) if times and None not in times else None
    result.wall_s = job.wall_s if job else None
    return result


def _same_plan(audit: StepAudit, manifests: list[Manifest], logs: list[ShardLog], counts: set[int]) -> None:
    shards_of: dict[str, set[int]] = defaultdict(set)
    for manifest in manifests:
        shards_of[manifest.plan].add(manifest.shard)
    scripts = {
        tuple((c.id, c.guard and c.guard.shards, c.plan_reference) for c in _tests(log)) for log in logs if log.script
    }
    if len(shards_of) > 1:
        plans = "; ".join(
            f"{plan} on shard {', '.join(map(str, sorted(shards)))}" for plan, shards in shards_of.items()
        )
        audit.add("different-plans", f"the shards ran different plans: {plans}. Did an earlier run leave some?")
    elif len(scripts) > 1:
        audit.add("different-plans", "the shards ran different commands or guards")
    elif len(counts) > 1:
        audit.add(
            "different-plans", f"the plan and the jobs disagree on the count: {' and '.join(map(str, sorted(counts)))}"
        )


def _each_shard_once(audit: StepAudit, manifests: list[Manifest], logs: list[ShardLog]) -> None:
    leaves_manifest = (
        {shard for command in manifests[0].commands if command.plugin for shard in command.shards}
        if manifests
        else set()
    )
    times_run = Counter(log.job.shard for log in logs if log.job.shard is not None and log.job.state == "passed")
    for (shard, _), times in Counter((manifest.shard, manifest.command) for manifest in manifests).items():
        times_run[shard] = max(times_run[shard], times)
    # An idle shard of a mirror prints nothing that tells which it is.
    anonymous = sum(log.job.shard is None and log.job.state == "passed" for log in logs)
    busy = {shard for log in logs for command in _tests(log) if command.guard for shard in command.guard.shards}
    for result in audit.shards:
        if result.state == "missing" and anonymous and result.index not in busy | leaves_manifest:
            anonymous, result.state = anonymous - 1, "passed"
        elif result.state == "missing" and (logs or not manifests or result.index in leaves_manifest):
            audit.add("missing-shard", f"shard {result.index} of {len(audit.shards)} left no evidence")
        elif times_run[result.index] > 1:
            audit.add("doubled-shard", f"{times_run[result.index]} jobs ran as shard {result.index}")


def _by_manifests(
    audit: StepAudit, text: str, shards: list[int], manifests: list[Manifest], logs: list[ShardLog]
) -> None:
    states = {result.index: result.state for result in audit.shards}
    silent = [shard for shard in shards if not any(m.shard == shard and m.collected for m in manifests)]
    stopped = [shard for shard in silent if states.get(shard, "missing") not in ("passed", "missing")]
    for shard in silent:
        if shard in stopped:
            audit.add("not-reached", f"shard {shard} failed before it ran its part of `{text}`", text)
        elif states.get(shard) == "passed":
            audit.add("missing-test", f"shard {shard} left no manifest of its part of `{text}`", text)
    green = {log.job.shard for log in logs if log.job.state == "passed"}
    ran: dict[str, list[int]] = defaultdict(list)
    for manifest in manifests:
        for name, (outcome, _) in manifest.tests.items():
            ran[name].append(manifest.shard)
            if outcome == "not run" and (manifest.state == "passed" or manifest.shard in green):
                audit.add("missing-test", f"{name} was shard {manifest.shard}'s, which passed without running it", name)
            elif outcome == "not run":
                audit.add("not-reached", f"{name} did not run: shard {manifest.shard} stopped early", name)
            audit.tests += outcome != "not run"
    audit.names |= ran.keys()
    _doubled(audit, ran)
    if stopped and stopped == silent:
        return  # what has no owner was left to a shard that failed first
    owned = {file for manifest in manifests for file in manifest.own_files}
    cases = Counter(file + "::" + function_of(inside) for file, _, inside in (name.partition("::") for name in ran))
    unowned = {file: m.shard for m in manifests for file in m.left_files if file not in owned}
    for manifest in manifests:
        unowned |= {
            name: manifest.shard for name, n in manifest.left_tests.items() if name not in ran and cases[name] < n
        }
    for name, shard in sorted(unowned.items()):
        audit.add("missing-test", f"{name} was left to others by shard {shard}, and no shard ran all of it", name)


def _doubled(audit: StepAudit, shards_of: dict[str, list[int]]) -> None:
    for name, shards in sorted(shards_of.items()):
        if len(shards) > 1:
            audit.add("doubled-test", f"{name} ran {len(shards)} times, on shard {', '.join(map(str, shards))}", name)


def _by_logs(audit: StepAudit, logs: list[ShardLog], covered: set[str]) -> None:
    commands = {command.id: command for log in logs for command in _tests(log) if command.id not in covered}
    if not commands and not covered:
        audit.add("no-evidence", "the logs do not show the step's commands; run it where its pipeline is")
    failed = {log.job.shard for log in logs if log.job.state != "passed"}
    for command in commands.values():
        shards = [log.job.shard or 0 for log in logs if command.id in log.ran]
        tests: dict[str, list[int]] = defaultdict(list)
        for log in logs:
            for name in log.tests.get(command.id, ()):
                tests[name].append(log.job.shard or 0)
        audit.names |= tests.keys()
        owners = SHARDING.expected_shards(command, len(audit.shards))
        if not shards and failed & (owners | {None}):
            audit.add("not-reached", f"`{command.text}` did not run: its shard failed before it", command.text)
        elif not shards:
            audit.add("missing-test", f"`{command.text}` ran on no shard", command.text)
        elif cut := [log.job for log in logs if command.id in log.cut_short]:
            code: Code = "missing-test" if cut[0].state == "passed" else "not-reached"
            audit.add(code, f"`{command.text}` stopped before its end, on shard {cut[0].shard or 0}", command.text)
        elif (command.plan_reference and len(owners) > 1) or command.foreign_flags or picks_by_index(command.text):
            _doubled(audit, tests)
            audit.add(
                "no-evidence",
                f"`{command.text}` is split, and only manifests show what each part left out",
                command.text,
            )
        else:
            _doubled(audit, {command.text: shards})
            audit.commands += 1


def _tests(log: ShardLog) -> list[Command]:
    commands = log.script.commands if log.script else []
    return [command for command in commands if command.role == "test" or (command.role == "unclear" and command.guard)]


def proof_line(audit: StepAudit) -> str:
    counted = [plural(number, noun) for number, noun in ((audit.tests, "test"), (audit.commands, "command")) if number]
    if not audit.problems:
        return f"{' and '.join(counted) or 'nothing'} ran exactly once, on {plural(len(audit.shards), 'shard')}"
    return ", ".join(f"{count:,} {code}" for code, count in Counter(problem.code for problem in audit.problems).items())
