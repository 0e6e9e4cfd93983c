"""Did each command that leaves no manifest run to its end? Also what is left of one that no shard started."""

from collections.abc import Sequence

from shardplan.commands import calls_in
from shardplan.history import SharedCommand
from shardplan.verify.results import StepAudit, on_shards
from shardplan.verify.shard_log import ShardLog
from shardplan.verify.shared.attempts import Attempt
from shardplan.verify.shared.build import SharedBuild


def check_whole_command(audit: StepAudit, command: SharedCommand, build: SharedBuild) -> None:
    text = command.command
    if any(attempt.runs and not attempt.shows_its_claims for attempt in build.last_attempts):
        audit.add("no-evidence", f"`{text}` leaves no manifest; give the claims records or the job logs too", text)
        return
    deciding = build.deciding_attempts(command.id)
    started = [attempt for attempt in deciding if attempt.started(command.id)]
    if was_skipped_as_passed(command, build):
        audit.commands += 1
        audit.unlisted.update(targets_of(command))
    elif any(_ran_to_its_end(attempt, command.id) for attempt in started):
        audit.commands += 1
        if not any(attempt.log for attempt in started):
            # A baseline cannot be held against the tests of a command whose log is not at hand.
            audit.unlisted.update(targets_of(command))
            audit.needs_logs.append(text)
    elif started:
        shard = started[0].shard
        how = "stopped before its end" if started[0].log else "failed or was stopped"
        audit.add(build.code_for_what_is_left([shard]), f"`{text}` {how}, on shard {shard}", text)
    else:
        report_never_started(audit, command, build)


def _ran_to_its_end(attempt: Attempt, command_id: str) -> bool:
    """Under `-e`, a command that fails never reports its end. Only the log tells that from a kill."""
    if attempt.log and command_id in attempt.log.cut_short and not attempt.outlasts_its_log:
        return False
    if attempt.claims[command_id].status is not None:
        return True
    return attempt.log is not None and attempt.log.job.state in ("passed", "failed")


def was_skipped_as_passed(command: SharedCommand, build: SharedBuild) -> bool:
    """Only a build of format 3 has such a retry. It is taken at its word."""
    return any(attempt.outcome_of(command.id) == "passed" for attempt in build.deciding_attempts(command.id))


def report_never_started(audit: StepAudit, command: SharedCommand, build: SharedBuild) -> None:
    text = command.command
    holders = {attempt.shard for attempt in build.attempts if attempt.started(command.id)}
    for attempt in build.attempts:
        claim = attempt.claims.get(command.id)
        if claim and claim.outcome == "taken" and claim.holder is not None:
            holders.add(claim.holder)
    if build.code_for_what_is_left(holders or build.takers_of(command)) == "not-reached":
        audit.add("not-reached", f"`{text}` did not run: its shard failed before it", text)
    elif holders:
        audit.add("missing-test", f"`{text}` was claimed {on_shards(holders)}, and nothing shows that it ran", text)
    else:
        audit.add("missing-test", f"`{text}` ran on no shard", text)


def targets_of(command: SharedCommand) -> list[str]:
    """The folders, files and tests that it runs. Where its line does not say, it may run any."""
    targets: list[str] = []
    for call in calls_in(command.command):
        targets += call.targets or ["."]
    return targets or ["."]


def check_unclaimed_commands(audit: StepAudit, logs: Sequence[ShardLog]) -> None:
    """A runner's call that was added to the step by hand has no claim, and so runs on every shard."""
    shards_of: dict[str, set[int]] = {}
    for log in logs:
        for command in log.test_commands:
            if log.passed and not command.guard and calls_in(command.text):
                shards_of.setdefault(command.text, set()).add(log.shard)
    for text, shards in shards_of.items():
        if len(shards) > 1:
            audit.add("doubled-test", f"`{text}` has no claim, so it ran {on_shards(shards)}", text)
