"""Of a shard that was retried, only the last attempt counts."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from shardplan.history import Manifest
from shardplan.model import PlannedCommand, State
from shardplan.verify.shard_log import ShardLog


@dataclass(frozen=True, eq=False)
class CommandRun:
    """One job's sessions of one command, in the order in which they began."""

    sessions: Sequence[Manifest]

    @property
    def first(self) -> Manifest:
        return self.sessions[0]

    @property
    def shard(self) -> int:
        return self.first.shard

    @property
    def slot(self) -> tuple[int, str]:
        """A build has one run for each shard and command."""
        return self.first.shard, self.first.command

    @property
    def state(self) -> State:
        """A session's failures do not count if the same tests passed in later ones."""
        for at, session in enumerate(self.sessions):
            if session.state != "passed" and not _is_made_good(session, self.sessions[at + 1 :]):
                return session.state
        return "passed"


@dataclass(frozen=True)
class Evidence:
    """What the last attempt of each shard left."""

    runs: Sequence[CommandRun]
    logs: Sequence[ShardLog]

    @property
    def planned(self) -> list[PlannedCommand]:
        """The commands of every plan that the manifests name."""
        by_id: dict[str, PlannedCommand] = {}
        for run in self.runs:
            for command in run.first.commands:
                by_id.setdefault(command.id, command)
        return list(by_id.values())

    @property
    def green_shards(self) -> set[int | None]:
        """Those whose jobs are known to have passed, whatever their sessions did."""
        return {log.job.shard for log in self.logs if log.passed}


def command_runs(manifests: Iterable[Manifest]) -> list[CommandRun]:
    """Oldest first."""
    grouped: dict[object, list[Manifest]] = defaultdict(list)
    for manifest in sorted(manifests, key=lambda manifest: (manifest.session, manifest.began, manifest.run)):
        grouped[_run_key(manifest)].append(manifest)
    return sorted(map(CommandRun, grouped.values()), key=lambda run: run.first.began)


def last_attempts(manifests: Iterable[Manifest], logs: Sequence[ShardLog]) -> Evidence:
    runs = _without(_has_a_higher_retry, command_runs(manifests))
    logs = _with_manifests_among(runs, logs)

    last_logs = _last_logs(logs)
    replaced: set[str] = set()
    for log in logs:
        if log not in last_logs:
            replaced.update(manifest.run for manifest in log.manifests)
    runs = [run for run in runs if run.first.run not in replaced]

    return Evidence(_without(_failed_and_came_again, runs), last_logs)


def _without(is_replaced: Callable[[CommandRun, list[CommandRun]], bool], runs: list[CommandRun]) -> list[CommandRun]:
    """Holds each run against those of its own shard. The result is in order of shards."""
    by_shard: dict[int, list[CommandRun]] = defaultdict(list)
    for run in runs:
        by_shard[run.shard].append(run)
    kept = []
    for _, of_shard in sorted(by_shard.items()):
        kept += [run for run in of_shard if not is_replaced(run, of_shard)]
    return kept


def _run_key(manifest: Manifest) -> object:
    if not manifest.names:
        return manifest.command_run
    # A job may call `shardplan exec` again, in a loop or after a failure. Each call is then a session of one run.
    return manifest.shard, manifest.job, manifest.retry, manifest.planned.command, manifest.plan


def _is_made_good(session: Manifest, later: Sequence[Manifest]) -> bool:
    failed = {name for name, result in session.tests.items() if result.outcome in ("failed", "crashed")}
    if not failed or session.exit_status is None:
        return False
    for other in later:
        failed -= {name for name, result in other.tests.items() if result.outcome == "passed"}
    return not failed


def _has_a_higher_retry(run: CommandRun, runs: Sequence[CommandRun]) -> bool:
    # A command in a container may get none of the job's variables, and then says retry 0 in every attempt.
    knows_its_job = bool(run.first.job or run.first.build)
    for other in runs:
        is_comparable = other.slot == run.slot or knows_its_job
        if is_comparable and other.first.retry > run.first.retry:
            return True
    return False


def _with_manifests_among(runs: Sequence[CommandRun], logs: Sequence[ShardLog]) -> list[ShardLog]:
    """A log goes the way of its manifests."""
    kept = {run.first.run for run in runs}
    return [log for log in logs if not log.manifests or any(manifest.run in kept for manifest in log.manifests)]


def _last_logs(logs: Sequence[ShardLog]) -> list[ShardLog]:
    """Buildkite says which jobs were retried. Of log files, a failed one gives way to another of its shard."""
    best = {log.job.shard: log for log in sorted(logs, key=_passed_then_latest)}
    return [log for log in logs if log.job.job or log.passed or best[log.job.shard] is log]


def _passed_then_latest(log: ShardLog) -> tuple[bool, float]:
    return log.passed, max((manifest.began for manifest in log.manifests), default=0.0)


def _failed_and_came_again(run: CommandRun, runs: Sequence[CommandRun]) -> bool:
    """Where no retry count reached the job, a failure between two runs of a command shows a retry."""
    job_failed = False
    for other in runs[runs.index(run) :]:
        if other.slot == run.slot and job_failed:
            return True
        if other.first.job == run.first.job and other.state != "passed":
            job_failed = True
    return False
