"""A named job of a matrix step runs once for each combination."""

from collections import defaultdict
from collections.abc import Sequence

from shardplan.verify.results import StepAudit
from shardplan.verify.shard_log import ShardLog


def worst_combinations(audit: StepAudit, logs: Sequence[ShardLog]) -> list[ShardLog]:
    """For each shard of a matrix step, the log that shows the least. Other steps keep all their logs."""
    if not any(log.script and log.script.header and log.script.header.is_matrix for log in logs):
        return list(logs)
    by_shard: dict[int, list[ShardLog]] = defaultdict(list)
    for log in logs:
        by_shard[log.shard].append(log)
    most = max(map(len, by_shard.values()))
    if all(log.passed for log in logs):
        for shard, of_shard in sorted(by_shard.items()):
            if len(of_shard) < most:
                audit.add("missing-shard", f"shard {shard} left evidence of {len(of_shard)} of {most} combinations")
    audit.note(f"It is a matrix step. The counts are those of one of its {most} combinations.")
    return [min(of_shard, key=lambda log: (log.passed, len(log.ran))) for of_shard in by_shard.values()]
