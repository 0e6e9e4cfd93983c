"""Accounts for every case that one session collected, from the shards' manifests of it.

A case's id may be random, and so differ between shards. The number of a function's cases may not. A manifest gives
that number for the files and functions that it or its neighbour ran, and for the session as a whole.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from shardplan.history import Manifest
from shardplan.model import file_of, is_within_a_file, without_case
from shardplan.quantities import plural
from shardplan.verify.results import StepAudit, on_shards


class Lost(NamedTuple):
    name: str  # A function or, where no manifest names that, its file or its command.
    message: str


def function_of(name: str, manifest: Manifest) -> str:
    """A bare name has no cases, whatever brackets it holds."""
    return name if manifest.names else without_case(name)


def collected_sizes(manifests: Iterable[Manifest]) -> Counter[str]:
    """For each function and file whose size a manifest gives, the most tests that any shard saw in it."""
    most: Counter[str] = Counter()
    for manifest in manifests:
        own = Counter(function_of(name, manifest) for name in manifest.tests)
        if not manifest.names:
            own.update(file for file in map(file_of, manifest.tests) if file in manifest.left_tests)
        own.update(manifest.left_tests)
        for name, size in own.items():
            # A plugin may add cases after collection.
            most[name] = max(most[name], min(size, manifest.collection_size))
    return most


def check_collections(audit: StepAudit, manifests: Sequence[Manifest]) -> None:
    whole = [manifest for manifest in manifests if manifest.collect == "all"]
    if len({manifest.collection_digest for manifest in whole}) < 2:
        return
    shards_by_size: dict[str, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
    totals: dict[int, set[int]] = defaultdict(set)
    for manifest in whole:
        totals[manifest.collection_size].add(manifest.shard)
        for name, size in collected_sizes([manifest]).items():
            shards_by_size[name][size].add(manifest.shard)
    differing = sorted(name for name, sizes in shards_by_size.items() if len(sizes) > 1 and is_within_a_file(name))
    for function in differing:
        sizes = _sizes_in_words(shards_by_size[function], "case")
        audit.add("different-collections", f"{function} has {sizes}", function)
    if not differing:
        text = whole[0].planned.command
        message = f"`{text}` did not collect the same tests on every shard: {_sizes_in_words(totals, 'test')}"
        audit.add("different-collections", message, text)


def _sizes_in_words(shards_by_size: dict[int, set[int]], noun: str) -> str:
    return " but ".join(f"{plural(size, noun)} {on_shards(shards)}" for size, shards in shards_by_size.items())


def check_none_doubled(audit: StepAudit, manifests: Sequence[Manifest]) -> None:
    shards_of_test: dict[str, list[int]] = defaultdict(list)
    jobs_of_function: dict[str, dict[str, int]] = defaultdict(dict)
    for manifest in manifests:
        for name in manifest.tests:
            shards_of_test[name].append(manifest.shard)
            jobs_of_function[function_of(name, manifest)][manifest.run] = manifest.shard
    report_doubled(audit, shards_of_test)

    collected = collected_sizes(manifests)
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
    own_files = {file for manifest in manifests for file in manifest.own_files}
    named = {file for manifest in manifests for file in manifest.left_files}
    for file in sorted(named - own_files):
        audit.add("missing-test", f"{file} was left to others, and no shard ran all of it", file)
    most_files = max((len(each.own_files) + each.left_file_count for each in manifests), default=0)
    if (unnamed := most_files - len(own_files | named)) > 0:
        text = manifests[0].planned.command
        audit.add("missing-test", f"no shard ran {plural(unnamed, 'other file')} of `{text}`", text)

    for lost in lost_cases(manifests):
        audit.add("missing-test", lost.message, lost.name)


def lost_cases(manifests: Sequence[Manifest]) -> list[Lost]:
    """What was collected, and that no shard took as its own."""
    sizes = collected_sizes(manifests)
    assigned = _assigned(manifests)
    files = {name for name in sizes if not is_within_a_file(name) and not manifests[0].names}
    found = []
    counted: Counter[str] = Counter()  # By file, the tests that ran or that have a finding.
    for function in sorted(sizes.keys() - files):
        counted[file_of(function)] += sizes[function]
        ran = len(assigned[function])
        if 0 < ran < sizes[function]:
            found.append(Lost(function, f"{function} has {sizes[function]} cases, but the shards ran {ran}"))
        elif ran < sizes[function]:
            found.append(Lost(function, f"{function} was collected, but no shard ran it"))
    for file in sorted(files):
        if counted[file] < sizes[file]:
            found.append(Lost(file, f"no shard ran {plural(sizes[file] - counted[file], 'other test')} of {file}"))
            counted[file] = sizes[file]
    most = max((manifest.collection_size for manifest in manifests), default=0)
    if counted.total() < most:
        text = manifests[0].planned.command
        found.append(Lost(text, f"no shard ran {plural(most - counted.total(), 'other test')} of `{text}`"))
    return found


def _assigned(manifests: Sequence[Manifest]) -> dict[str, set[str]]:
    """The cases that some shard took as its own, by function."""
    assigned: dict[str, set[str]] = defaultdict(set)
    for manifest in manifests:
        for name in manifest.tests:
            assigned[function_of(name, manifest)].add(name)
    return assigned
