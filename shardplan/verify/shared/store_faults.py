"""What the shards recorded about their store, which is the only cause that a unit may have for running twice."""

from collections.abc import Sequence

from shardplan.verify.shared.attempts import Attempt

# How the faults begin that say why a job has no store. A log has no other sign of that.
_NO_STORE = ("SHARDPLAN_SHARE is", "BUILDKITE_BUILD_ID is not set", "the job has no Python")


def has_no_store(attempt: Attempt) -> bool:
    if attempt.record:
        return not attempt.record.store
    return any(claim.fault.startswith(_NO_STORE) for claim in attempt.claims.values())


def faults_of(attempt: Attempt, command_id: str = "") -> list[str]:
    """Those in one command, or in all if none is named."""
    faults = []
    for its_command, claim in attempt.claims.items():
        if command_id in ("", its_command):
            faults.append(claim.fault)
            if run := attempt.runs.get(its_command):
                faults += [session.store_fault for session in run.sessions]
    return [fault.rstrip(".") for fault in faults if fault]


def why_no_store(attempt: Attempt) -> str:
    """A job that was the only taker of all that it reached never asked, and so gives no cause."""
    return next(iter(faults_of(attempt)), "check SHARDPLAN_SHARE")


def why_doubled(attempts: Sequence[Attempt], command_id: str) -> str:
    """A sentence. `attempts` are all those of the shards that ran the unit."""
    for attempt in attempts:
        if has_no_store(attempt):
            return f"Shard {attempt.shard} had no store: {why_no_store(attempt)}"
    for scope in (command_id, ""):
        for attempt in attempts:
            if faults := faults_of(attempt, scope):
                return f"The store failed on shard {attempt.shard}: {faults[0]}"
    return "No shard recorded a fault, so they may have used different stores, or the store may have been emptied"
