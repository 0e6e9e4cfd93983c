"""Accounts for every case that one session collected, from the shards' manifests of it.

A case's id may be random, and so differ between shards. The number of a function's cases may not. A manifest gives
that number for the files and functions that its shard ran, and for the session as a whole.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from shardplan.ingest.manifest import Manifest
from shardplan.quantities import plural
from shardplan.runners.ids import file_of, is_within_a_file, without_case
from shardplan.verify.results import StepAudit, on_shards


class Lost(NamedTuple):
    name: str  # A function or a file, or the command where no shard ran anything of the file.
    message: str


def function_of(name: str, manifest: Manifest) -> str:
    """A bare name has no cases, whatever brackets it holds."""
    return name if manifest.names else without_case(name)


def collected_sizes(manifests: Iterable[Manifest]) -> Counter[str]:
    """For each function that some shard ran, and each file that one ran in part, the most tests that any saw in it."""
    most: Counter[str] = Counter()
    for manifest in manifests:
        own = Counter(function_of(name, manifest) for name in manifest.tests)
        own.update(file for file in map(file_of, manifest.tests) if file in manifest.left_tests)
        own.update(manifest.left_tests)
        for name, size in own.items():
            # A plugin may add cases after collection.
            most[name] = max(most[name], min(size, manifest.collection_size))
    return most


def check_collections(audit: StepAudit, manifests: Sequence[Manifest]) -> None:
    shards_by_collection: dict[tuple[int, str], set[int]] = defaultdict(set)
    for manifest in manifests:
        if manifest.collect == "all":
            shards_by_collection[manifest.collection_size, manifest.collection_digest].add(manifest.shard)
    if len(shards_by_collection) > 1:
        text = manifests[0].planned.command
        sizes = [f"{size} {on_shards(shards)}" for (size, _), shards in shards_by_collection.items()]
        message = f"`{text}` collected different tests: {' but '.join(sizes)}. Compare what their agents collect"
        audit.add("different-collections", message, text)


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
    most_files = max((len(each.own_files) + each.left_file_count for each in manifests), default=0)
    if most_files > len(own_files):
        text = manifests[0].planned.command
        audit.add("missing-test", f"no shard ran {plural(most_files - len(own_files), 'file')} of `{text}`", text)

    for lost in lost_cases(manifests):
        audit.add("missing-test", lost.message, lost.name)


def lost_cases(manifests: Sequence[Manifest]) -> list[Lost]:
    """What was collected, and that no shard took as its own."""
    sizes = collected_sizes(manifests)
    found = []
    counted: Counter[str] = Counter()  # By file, the tests that ran or that have a finding.
    for function, cases in sorted(_assigned(manifests).items()):
        counted[file_of(function)] += sizes[function]
        if len(cases) < sizes[function]:
            found.append(Lost(function, f"{function} has {sizes[function]} cases, but the shards ran {len(cases)}"))
    for file, size in sorted(sizes.items()):
        if not is_within_a_file(file) and counted[file] < size:
            found.append(Lost(file, f"no shard ran {plural(size - counted[file], 'test')} of {file}"))
            counted[file] = size
    most = max((manifest.collection_size for manifest in manifests), default=0)
    if counted.total() < most:
        text = manifests[0].planned.command
        found.append(Lost(text, f"no shard ran {most - counted.total()} of the {most} that `{text}` collected"))
    return found


def _assigned(manifests: Sequence[Manifest]) -> dict[str, set[str]]:
    """The cases that some shard took as its own, by function."""
    assigned: dict[str, set[str]] = defaultdict(set)
    for manifest in manifests:
        for name in manifest.tests:
            assigned[function_of(name, manifest)].add(name)
    return assigned
