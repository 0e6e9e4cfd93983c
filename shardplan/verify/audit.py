"""Did every test of a step run exactly once? docs/safety.md explains each code."""

from shardplan.quantities import plural
from shardplan.verify import shards
from shardplan.verify.attempts import last_attempts
from shardplan.verify.commands import check_by_logs
from shardplan.verify.matrix import worst_combinations
from shardplan.verify.proofs import Proofs
from shardplan.verify.results import ShardResult, StepAudit
from shardplan.verify.sessions import CommandByManifests
from shardplan.verify.shared import audit_shared_step

__all__ = ["StepAudit", "audit_step"]


def audit_step(key: str, build: str, proofs: Proofs) -> StepAudit:
    audit = StepAudit(key, build)
    if proofs.is_shared:
        audit_shared_step(audit, proofs)
        _add_notes(audit, proofs)
        return audit
    evidence = last_attempts(proofs.manifests.values(), worst_combinations(audit, proofs.logs))
    count = shards.shard_count(evidence, proofs.count)
    if proofs.never_ran and proofs.is_empty:
        audit.never_ran = proofs.never_ran
        audit.shards = [ShardResult(index, "not_run") for index in range(count)]
        return audit
    if not count:
        audit.add("no-evidence", "there is no manifest and no job log")
        return audit

    if any(log.hides_its_shard for log in proofs.logs):
        audit.add("no-evidence", "a log of `pytest -q` with no header does not show its shard; give the build's URL")
        return audit

    audit.shards = [shards.shard_result(index, evidence) for index in range(count)]
    shards.check_plans(audit, evidence, proofs.count)
    shards.check_each_shard_ran_once(audit, evidence)
    for command in evidence.planned:
        if command.plugin:
            CommandByManifests(audit, command, evidence).check()
        elif not evidence.logs:
            audit.add("no-evidence", f"`{command.command}` leaves no manifest; give the job logs too", command.command)
    if evidence.logs:
        check_by_logs(audit, evidence)
    _add_notes(audit, proofs)
    return audit


def _add_notes(audit: StepAudit, proofs: Proofs) -> None:
    if audit.names:
        audit.note("`shardplan exec` shows names and not tests: only its runner knows which tests a name holds.")
    if audit.commands and audit.is_shared:
        audit.note("A command that leaves no manifest is shown only as a whole, and not the tests within it.")
    elif audit.commands:
        audit.note("Logs show only commands, as wholes, and not the tests within them.")
    if proofs.left_out:
        audit.note(f"Left out {plural(proofs.left_out, 'manifest')} of an earlier run. Name the files to audit those.")
