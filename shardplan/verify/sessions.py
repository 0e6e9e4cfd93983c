"""Adds up the shards' parts of one pytest session: did they collect the same tests, and is each in exactly one part?

A case's id may be random, and so differ between shards. The number of a function's cases may not. A manifest gives
that number for the files and functions that it or its neighbour ran, and for the session as a whole.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from shardplan.history import Manifest
from shardplan.model import file_of, is_within_a_file, without_case
from shardplan.quantities import plural
from shardplan.verify.attempts import Attempt, CommandRun
from shardplan.verify.results import on_shards

_ShardsBySize = dict[int, set[int]]


class Problem(NamedTuple):
    name: str  # A function or, where no manifest names that, its file or its command.
    message: str


class Doubled(NamedTuple):
    name: str
    what: str  # A clause that the shards complete.
    where: set[Attempt]


@dataclass(frozen=True, eq=False)
class Part:
    """One job's part of a session."""

    attempt: Attempt
    run: CommandRun
    position: int

    @cached_property
    def manifest(self) -> Manifest:
        return self.run.sessions[self.position]

    @cached_property
    def begun(self) -> set[str]:
        return {name for name, result in self.manifest.tests.items() if result.outcome != "not run"}

    @cached_property
    def finished(self) -> set[str]:
        return {name for name in self.begun if self.manifest.tests[name].outcome != "crashed"}

    @cached_property
    def held(self) -> Collection[str]:
        """The tests that no other shard may have. With claims, one that a shard never began is free again."""
        # A job that was killed between tests leaves its manifest as it was when the shard last claimed.
        is_stale = self.manifest.exit_status is None and self.begun == self.finished
        if self.manifest.is_shared and not is_stale:
            return self.begun
        return self.manifest.tests

    @property
    def unfinished(self) -> list[str]:
        """The tests that did not run to their end, less those that a later session ran after this one failed."""
        manifest = self.manifest
        unfinished = [name for name in manifest.tests if name not in self.finished]
        if not unfinished or manifest.state == "passed":
            return unfinished
        for position in range(self.position + 1, len(self.run.sessions)):
            ran = Part(self.attempt, self.run, position).finished
            short = _cases(manifest, manifest.tests) - _cases(manifest, ran)
            unfinished = [name for name in unfinished if name not in ran and _function(manifest, name) in short]
        return unfinished

    @property
    def failures_before(self) -> list[Manifest]:
        return _failures(self.run.sessions[: self.position])

    @property
    def failures_in_the_job_before(self) -> list[Manifest]:
        failures = self.failures_before
        for run in self.attempt.runs.values():
            if run is not self.run and run.first.began <= self.run.first.began:
                failures += _failures(run.sessions)
        return failures

    def repeats(self, failures: Sequence[Manifest]) -> bool:
        """Whether some sessions failed, and this part shows nothing that they did not select."""
        if not failures:
            return False
        session = self.manifest
        tried: set[str] = set()
        size = 0
        for failed in failures:
            if failed.collection_digest == session.collection_digest != "":
                return True
            tried.update(_cases(failed, failed.tests))
            size += failed.collection_size
        is_no_larger = session.rerun or session.collection_size <= size
        return is_no_larger and tried.issuperset(_cases(session, session.tests))


def _failures(sessions: Iterable[Manifest]) -> list[Manifest]:
    return [session for session in sessions if session.state != "passed"]


def _function(manifest: Manifest, name: str) -> str:
    """A bare name has no cases, whatever brackets it holds."""
    return name if manifest.names else without_case(name)


def _cases(manifest: Manifest, names: Iterable[str]) -> Counter[str]:
    """How many of the names each function has."""
    return Counter(_function(manifest, name) for name in names)


def _collected_sizes(manifests: Iterable[Manifest]) -> Counter[str]:
    """For each function and file whose size a manifest gives, the most tests that any shard saw in it."""
    most: Counter[str] = Counter()
    for manifest in manifests:
        own = _cases(manifest, manifest.tests)
        if not manifest.names:
            own.update(file for file in map(file_of, manifest.tests) if file in manifest.left_tests)
        # A smaller job may make other cases of the files that it leaves to larger ones.
        files = set(map(file_of, manifest.tests))
        own.update(
            {name: size for name, size in manifest.left_tests.items() if not manifest.gpus or file_of(name) in files}
        )
        for name, size in own.items():
            # A plugin may add cases after collection.
            most[name] = max(most[name], min(size, manifest.collection_size))
    return most


def differences_in_collections(manifests: Sequence[Manifest]) -> Iterator[Problem]:
    """Only jobs of one size must agree, since cases may be made from the number of GPUs."""
    for gpus in dict.fromkeys(manifest.gpus for manifest in manifests):
        yield from _differences([manifest for manifest in manifests if manifest.gpus == gpus])


def _differences(manifests: Sequence[Manifest]) -> list[Problem]:
    whole = [manifest for manifest in manifests if manifest.collect == "all"]
    if len({manifest.collection_digest for manifest in whole}) < 2:
        return []
    sizes_of: dict[str, _ShardsBySize] = defaultdict(dict)
    totals: _ShardsBySize = defaultdict(set)
    for manifest in whole:
        totals[manifest.collection_size].add(manifest.shard)
        for name, size in _collected_sizes([manifest]).items():
            sizes_of[name].setdefault(size, set()).add(manifest.shard)
    found = []
    for name, sizes in sorted(sizes_of.items()):
        if len(sizes) > 1 and is_within_a_file(name):
            found.append(Problem(name, f"{name} has {_in_words(sizes, 'case')}"))
    text = whole[0].planned.command
    message = f"`{text}` did not collect the same tests on every shard: {_in_words(totals, 'test')}"
    return found or [Problem(text, message)]


def _in_words(sizes: _ShardsBySize, noun: str) -> str:
    return " but ".join(f"{plural(size, noun)} {on_shards(shards)}" for size, shards in sizes.items())


def lost_files(manifests: Sequence[Manifest]) -> Iterator[Problem]:
    """Under `collect: own`, those that no shard imported."""
    imported: set[str] = set()
    named: set[str] = set()
    most = 0
    for manifest in manifests:
        imported.update(manifest.own_files)
        named.update(manifest.left_files)
        most = max(most, len(manifest.own_files) + manifest.left_file_count)
    for file in sorted(named - imported):
        yield Problem(file, f"{file} was left to others, and no shard ran all of it")
    unnamed = most - len(imported | named)
    if unnamed > 0:
        text = manifests[0].planned.command
        yield Problem(text, f"no shard ran {plural(unnamed, 'other file')} of `{text}`")


def lost_tests(manifests: Sequence[Manifest]) -> Iterator[Problem]:
    """What was collected, and no shard took as its own."""
    first = manifests[0]
    sizes = _collected_sizes(manifests)
    taken = _cases(first, {name for manifest in manifests for name in manifest.tests})
    files = {name for name in sizes if not is_within_a_file(name) and not first.names}
    counted: Counter[str] = Counter()  # By file, the tests that ran or that have a finding.
    for function in sorted(sizes.keys() - files):
        size = sizes[function]
        ran = taken[function]
        counted[file_of(function)] += size
        if 0 < ran < size:
            yield Problem(function, f"{function} has {size} cases, but the shards ran {ran}")
        elif ran < size:
            yield Problem(function, f"{function} was collected, but no shard ran it")
    for file in sorted(files):
        unnamed = sizes[file] - counted[file]
        if unnamed > 0:
            yield Problem(file, f"no shard ran {plural(unnamed, 'other test')} of {file}")
            counted[file] += unnamed
    largest = [manifest for manifest in manifests if not manifest.gpus] or manifests
    unnamed = max(manifest.collection_size for manifest in largest) - counted.total()
    if unnamed > 0:
        text = first.planned.command
        yield Problem(text, f"no shard ran {plural(unnamed, 'other test')} of `{text}`")


def doubled_tests(parts: Sequence[Part]) -> Iterator[Doubled]:
    """`parts` are those of all attempts."""
    seen: set[str] = set()
    held_again: set[str] = set()
    for part in parts:
        held_again |= seen.intersection(part.held)
        seen.update(part.held)
    named = set()
    for name in sorted(held_again):
        holders = [part for part in parts if name in part.held]
        where = {part.attempt.latest for part in holders}
        if len(where) < 2:
            continue
        ran_in = {part.attempt.latest for part in holders if name in part.begun}
        verb = "ran" if len(ran_in) > 1 else "was taken, and may have run,"
        yield Doubled(name, f"{name} {verb}", where)
        named.add(_function(parts[0].manifest, name))
    for doubled in _functions_with_too_many_cases(parts):
        if doubled.name not in named:
            yield doubled


def _functions_with_too_many_cases(parts: Sequence[Part]) -> Iterator[Doubled]:
    cases_in: dict[Attempt, Counter[str]] = defaultdict(Counter)
    for part in parts:
        manifest = part.manifest
        # A retry runs the same cases again, under whichever ids.
        cases_in[part.attempt.latest] |= _cases(manifest, part.begun if manifest.is_shared else manifest.tests)
    totals: Counter[str] = Counter()
    for cases in cases_in.values():
        totals.update(cases)
    collected = _collected_sizes(part.manifest for part in parts)
    for function, surplus in sorted((totals - collected).items()):
        where = {attempt for attempt, cases in cases_in.items() if function in cases}
        size = collected[function]
        if len(where) > 1 and size:
            yield Doubled(function, f"{function} has {plural(size, 'case')}, but {size + surplus} ran,", where)


def count_repeats(parts: Sequence[Part]) -> int:
    """How many tests a retry ran again on the same shard."""
    begun: dict[Attempt, set[str]] = defaultdict(set)
    again: dict[Attempt, set[str]] = defaultdict(set)
    for part in parts:
        latest = part.attempt.latest
        again[latest] |= begun[latest] & part.begun
        begun[latest] |= part.begun
    return sum(map(len, again.values()))
