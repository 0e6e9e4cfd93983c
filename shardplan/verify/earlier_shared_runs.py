"""Tells the latest run's claims records and manifests from those that earlier runs left in the same folder."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeGuard

from shardplan.history import ClaimsRecord, Manifest
from shardplan.verify.earlier_runs import of_the_latest_run

Recorded = Manifest | ClaimsRecord


def is_shared(recorded: Recorded) -> bool:
    return isinstance(recorded, ClaimsRecord) or recorded.is_shared


def of_the_latest(recorded: Sequence[Recorded]) -> list[Recorded]:
    """`recorded` are of one step, which may have started or stopped sharing work between two runs."""
    static: list[Recorded] = list(of_the_latest_run([each for each in recorded if _is_static(each)]))
    by_build: dict[str, list[Recorded]] = defaultdict(list)
    for each in filter(is_shared, recorded):
        by_build[each.build].append(each)
    if not by_build:
        return static
    local = _latest_with_no_build(by_build.pop("", []))
    numbered = max(by_build.values(), key=_build_order, default=[])
    shared = max(numbered, local, key=_last_start)
    if not static:
        return shared
    if not shared[0].build or not static[0].build:
        return max(shared, static, key=_last_start)
    if shared[0].build == static[0].build:
        return shared + static
    return max(shared, static, key=_build_order)


def _is_static(recorded: Recorded) -> TypeGuard[Manifest]:
    return not is_shared(recorded)


def _build_order(recorded: Sequence[Recorded]) -> tuple[int, float]:
    build = recorded[0].build
    return int(build) if build.isdecimal() else 0, _last_start(recorded)


def _last_start(recorded: Sequence[Recorded]) -> float:
    return max((each.began for each in recorded), default=-1.0)


def _latest_with_no_build(recorded: list[Recorded]) -> list[Recorded]:
    """A new run shows in a first attempt of every shard, after a whole run or after one by another plan."""
    firsts = [each for each in recorded if isinstance(each, ClaimsRecord) and not each.retry]
    if not firsts:
        return recorded
    firsts.sort(key=lambda record: record.began)
    newest = firsts[-1]
    every_shard = set(range(newest.count))
    last = firsts[-newest.count :]
    if {record.shard for record in last} != every_shard or any(record.plan != newest.plan for record in last):
        return recorded
    # If only some shards ran this plan before, they may as well be shards that ran twice.
    before = {record.shard for record in firsts[: -newest.count] if record.plan == newest.plan}
    if before and before != every_shard:
        return recorded
    began = {record.shard: record.began for record in last}
    return [each for each in recorded if each.began >= began.get(each.shard, newest.began)]
