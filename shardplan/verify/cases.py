"""Accounts for every case that one session collected, from the shards' manifests of it.

A case's id may be random, and so differ between shards. The number of a function's cases may not.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from shardplan.ingest.manifest import Manifest
from shardplan.quantities import plural
from shardplan.runners.ids import without_case
from shardplan.verify.results import StepAudit, on_shards


class Lost(NamedTuple):
    name: str  # A case, or a function.
    cases: int
    message: str


def function_of(name: str, manifest: Manifest) -> str:
    """A bare name has no cases, whatever brackets it holds."""
    return name if manifest.names else without_case(name)


def collection_of(manifest: Manifest) -> dict[str, int]:
    """Each function's number of cases, as this shard saw them."""
    if manifest.collection is not None:
        return manifest.collection
    collection = Counter(map(without_case, manifest.tests))
    for name, cases in manifest.left_tests.items():
        collection[without_case(name)] += cases
    return collection


def check_collections(audit: StepAudit, manifests: Sequence[Manifest]) -> None:
    whole = [manifest for manifest in manifests if manifest.format > 1 and manifest.collect == "all"]
    if all(manifest.collection == whole[0].collection for manifest in whole):
        return
    for function in sorted(_most_cases(whole)):
        shards_by_count: dict[int, set[int]] = defaultdict(set)
        for manifest in whole:
            shards_by_count[collection_of(manifest).get(function, 0)].add(manifest.shard)
        if len(shards_by_count) > 1:
            counts = [f"{plural(count, 'case')} {on_shards(shards)}" for count, shards in shards_by_count.items()]
            audit.add("different-collections", f"{function} has {' but '.join(counts)}", function)


def check_none_doubled(audit: StepAudit, manifests: Sequence[Manifest]) -> None:
    shards_of_test: dict[str, list[int]] = defaultdict(list)
    jobs_of_function: dict[str, dict[str, int]] = defaultdict(dict)
    for manifest in manifests:
        for name in manifest.tests:
            shards_of_test[name].append(manifest.shard)
            jobs_of_function[function_of(name, manifest)][manifest.run] = manifest.shard
    report_doubled(audit, shards_of_test)

    collected = _most_cases(manifests)
    for function, cases in sorted(_assigned(manifests).items()):
        shards = jobs_of_function[function].values()
        if len(shards) > 1 and len(cases) > collected[function] > 0:
            ran = f"{len(cases)} ran, {on_shards(shards)}"
            audit.add("doubled-test", f"{function} has {plural(collected[function], 'case')}, but {ran}", function)


def report_doubled(audit: StepAudit, shards_of: dict[str, list[int]]) -> None:
    for name, shards in sorted(shards_of.items()):
        if len(shards) > 1:
            audit.add("doubled-test", f"{name} ran {len(shards)} times, {on_shards(shards)}", name)


def check_none_lost(audit: StepAudit, manifests: Sequence[Manifest]) -> None:
    for file, shard in sorted(_files_with_no_owner(manifests).items()):
        audit.add("missing-test", f"{file} was left to others by shard {shard}, and no shard ran all of it", file)

    for lost in lost_cases(manifests):
        audit.add("missing-test", lost.message, lost.name)


def lost_cases(manifests: Sequence[Manifest]) -> list[Lost]:
    """What was collected, and that no shard took as its own."""
    assigned = _assigned(manifests)
    left = _left_cases(manifests)
    found = []
    for function, collected in sorted(_most_cases(manifests).items()):
        taken = len(assigned[function])
        if taken >= collected:
            continue
        lost = left[function] - assigned[function]
        if len(lost) == collected - taken:
            found += [Lost(name, 1, f"{name} was collected, but no shard ran it") for name in sorted(lost)]
        elif taken:
            message = f"{function} has {collected} cases, but the shards ran {taken}"
            found.append(Lost(function, collected - taken, message))
        else:
            found.append(Lost(function, collected, f"{function} was collected, but no shard ran it"))
    return found


def _most_cases(manifests: Sequence[Manifest]) -> Counter[str]:
    most: Counter[str] = Counter()
    for manifest in manifests:
        for function, cases in collection_of(manifest).items():
            most[function] = max(most[function], cases)
    return most


def _assigned(manifests: Sequence[Manifest]) -> dict[str, set[str]]:
    """The cases that some shard took as its own, by function."""
    assigned: dict[str, set[str]] = defaultdict(set)
    for manifest in manifests:
        for name in manifest.tests:
            assigned[function_of(name, manifest)].add(name)
    return assigned


def _left_cases(manifests: Sequence[Manifest]) -> dict[str, set[str]]:
    """The single cases that some shard left to the others, by function."""
    left: dict[str, set[str]] = defaultdict(set)
    for manifest in manifests:
        for name in manifest.left_tests:
            if (function := function_of(name, manifest)) != name:
                left[function].add(name)
    return left


def _files_with_no_owner(manifests: Sequence[Manifest]) -> dict[str, int]:
    """Each file that no shard imported, and a shard that left it to the others."""
    owned: set[str] = set()
    left: dict[str, int] = {}
    for manifest in manifests:
        owned.update(manifest.own_files)
        left.update(dict.fromkeys(manifest.left_files, manifest.shard))
    return {file: shard for file, shard in left.items() if file not in owned}
