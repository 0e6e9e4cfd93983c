"""Audits by job logs the commands that leave no manifest. A log shows that a command ran, and not what it left out."""

from collections import defaultdict
from collections.abc import Sequence

from shardplan.commands import RUNNER as PYTEST
from shardplan.commands import calls_in, picks_by_index
from shardplan.model import Command, file_of, with_file
from shardplan.verify.attempts import Evidence
from shardplan.verify.baseline_match import closest_path
from shardplan.verify.cases import report_doubled
from shardplan.verify.findings import AuditCode
from shardplan.verify.results import StepAudit
from shardplan.verify.shard_log import ShardLog, calls_exec


def check_by_logs(audit: StepAudit, evidence: Evidence) -> None:
    by_manifests = {command.id for command in evidence.planned if command.plugin}
    commands: dict[str, Command] = {}
    for log in evidence.logs:
        commands.update({command.id: command for command in log.test_commands if command.id not in by_manifests})
        check_unsplit_sessions(audit, log)
        if not log.script and any(other.script and other.script.header for other in evidence.logs):
            audit.add("no-evidence", f"the log of shard {log.shard} does not show that job's commands")
    if not commands and not by_manifests:
        audit.add("no-evidence", "the logs do not show the step's commands; run it where its pipeline is")
    left = _without_calls_of_exec(list(commands.values()), evidence)
    for command in left:
        _check_command(audit, command, evidence.logs)
    for planned in evidence.planned:
        if not planned.plugin and planned.id not in commands:
            _check_by_marker(audit, planned.id, planned.command, evidence.logs)
    see_printed_tests(audit, evidence.logs)


def check_unsplit_sessions(audit: StepAudit, log: ShardLog) -> None:
    for text, count in log.unsplit.items():
        message = (
            f"on shard {log.shard}, {count} of the pytest sessions of `{text}` left no manifest, and so ran whole "
            "or not at all. Pass PYTEST_PLUGINS and PYTHONPATH on to each"
        )
        audit.add("unsplit-session", message, text)


def _without_calls_of_exec(commands: list[Command], evidence: Evidence) -> list[Command]:
    """`shardplan exec` cannot see the line that called it, so its manifests are matched to commands by their number."""
    called: set[str] = set()
    for run in evidence.runs:
        called.update(session.command for session in run.sessions if session.names)
    for log in evidence.logs:
        # A call that is spelled just as its line is has been matched already, and must not stand for another.
        called.difference_update(command.id for command in log.test_commands)
    calls = len(called)
    direct = [command for command in commands if calls_exec(command)]
    if len(direct) > calls:
        return commands
    others = [command for command in commands if command not in direct]
    scripts = [command for command in others if not command.guard and not _calls_pytest(command)]
    if len(scripts) > calls - len(direct):
        return others
    return [command for command in others if command not in scripts]


def _calls_pytest(command: Command) -> bool:
    return any(call.runner == PYTEST.name for call in calls_in(command.text))


def _check_command(audit: StepAudit, command: Command, logs: Sequence[ShardLog]) -> None:
    text = command.text
    ran_on = [log.shard for log in logs if command.id in log.ran]
    cut_short = [log for log in logs if command.id in log.cut_short]
    owners = set(command.guard.shards if command.guard else range(len(audit.shards)))
    an_owner_failed = any(not log.passed and log.job.shard in (*owners, None) for log in logs)
    if not ran_on and an_owner_failed:
        audit.add("not-reached", f"`{text}` did not run: its shard failed before it", text)
    elif not ran_on:
        audit.add("missing-test", f"`{text}` ran on no shard", text)
    elif cut_short:
        code: AuditCode = "missing-test" if cut_short[0].passed else "not-reached"
        audit.add(code, f"`{text}` stopped before its end, on shard {cut_short[0].shard}", text)
    elif _is_split(command, owners):
        report_doubled(audit, _shards_of_printed_tests(command, logs))
        audit.add("no-evidence", f"`{text}` is split, and only manifests show what each part left out", text)
    else:
        report_doubled(audit, {text: ran_on})
        audit.commands += 1


def _check_by_marker(audit: StepAudit, command_id: str, text: str, logs: Sequence[ShardLog]) -> None:
    """For a command of the plan that the logs' script does not show as a test."""
    ran_on = [log.shard for log in logs if command_id in log.ran]
    if not ran_on:
        audit.add("no-evidence", f"the logs do not show `{text}`; run the audit where its pipeline is", text)
        return
    report_doubled(audit, {text: ran_on})
    audit.commands += 1


def _is_split(command: Command, owners: set[int]) -> bool:
    if command.plan_reference and len(owners) > 1:
        return True
    return bool(command.foreign_flags or picks_by_index(command.text) or calls_exec(command))


def _shards_of_printed_tests(command: Command, logs: Sequence[ShardLog]) -> dict[str, list[int]]:
    shards: dict[str, list[int]] = defaultdict(list)
    for log in logs:
        for name in log.tests.get(command.id, ()):
            shards[name].append(log.shard)
    return shards


def see_printed_tests(audit: StepAudit, logs: Sequence[ShardLog]) -> None:
    """A log may spell the folders of a manifest's test in another way, and must not add it a second time."""
    files = {file_of(name) for name in audit.seen_tests}
    for log in logs:
        spelling = {file: closest_path(file, files) for file in set(map(file_of, log.printed_tests))}
        for name, skipped in log.printed_tests.items():
            audit.see_test(with_file(name, spelling[file_of(name)]), skipped=skipped)
