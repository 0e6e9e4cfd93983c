"""Audits a step whose shards share work.

No plan says which shard ran a unit, so the proof rests on what each job recorded. A shard's last attempt shows what
ran, and any of its attempts may show a test that ran twice.
"""

from shardplan.verify.commands import check_unsplit_sessions, see_printed_tests
from shardplan.verify.proofs import Proofs
from shardplan.verify.results import StepAudit
from shardplan.verify.shared.build import SharedBuild, shared_build
from shardplan.verify.shared.doubles import check_none_doubled, note_repeats
from shardplan.verify.shared.sessions import SharedSessions
from shardplan.verify.shared.shards import check_plans, check_shards, note_the_store, shard_results
from shardplan.verify.shared.whole_commands import check_unclaimed_commands, check_whole_command


def audit_shared_step(audit: StepAudit, proofs: Proofs) -> None:
    build = shared_build(proofs)
    audit.is_shared = True
    audit.shards = shard_results(build)
    check_plans(audit, build, proofs)
    check_shards(audit, build)
    if not build.commands:
        _report_no_command(audit, build)
    for command in build.commands:
        if command.plugin:
            SharedSessions(audit, command, build).check()
        else:
            check_whole_command(audit, command, build)
        check_none_doubled(audit, command, build)
    _check_logs(audit, build)
    note_repeats(audit, build)
    note_the_store(audit, build)


def _report_no_command(audit: StepAudit, build: SharedBuild) -> None:
    if any(map(build.has_stopped, range(build.count))):
        audit.add("not-reached", "no test ran: no shard got past its set-up")
    else:
        audit.add("no-evidence", "no log shows a claim, so nothing shows that a test ran")


def _check_logs(audit: StepAudit, build: SharedBuild) -> None:
    last_logs = [attempt.log for attempt in build.last_attempts if attempt.log]
    for log in last_logs:
        check_unsplit_sessions(audit, log)
    check_unclaimed_commands(audit, last_logs)
    see_printed_tests(audit, [attempt.log for attempt in build.attempts if attempt.log])
