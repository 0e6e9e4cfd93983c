"""The order in which shards run, where the step's `concurrency` lets only some of them run at once."""

import heapq
from collections.abc import Sequence


def shards_waited_for(job_s: Sequence[float], at_once: int) -> dict[int, int]:
    """For each shard that must wait, in order, the shard whose place it takes."""
    running = [(seconds, shard) for shard, seconds in enumerate(job_s[:at_once])]
    heapq.heapify(running)
    waited_for = {}
    for shard in range(at_once, len(job_s)):
        free_at_s, waited_for[shard] = heapq.heappop(running)
        heapq.heappush(running, (free_at_s + job_s[shard], shard))
    return waited_for


def last_end_s(job_s: Sequence[float], at_once: int | None) -> float:
    """When the last of a step's jobs ends, counted from the start of the first."""
    end_s = list(job_s)
    for shard, earlier in shards_waited_for(job_s, at_once or len(job_s)).items():
        end_s[shard] += end_s[earlier]
    return max(end_s)
