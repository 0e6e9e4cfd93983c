"""Finds what ran on two shards, in any of their attempts, and counts what a retry ran again on the same shard."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from shardplan.history import Manifest, SharedCommand
from shardplan.model import file_of, is_within_a_file, with_file, without_case
from shardplan.quantities import plural
from shardplan.runtime.ownership import digested
from shardplan.verify.baseline_match import closest_path
from shardplan.verify.cases import collected_sizes
from shardplan.verify.parts import Part
from shardplan.verify.results import StepAudit, on_shards
from shardplan.verify.shared.build import SharedBuild
from shardplan.verify.shared.store_faults import why_doubled


class _Doubled(NamedTuple):
    name: str
    what: str  # A clause that says what happened.
    shards: set[int]


def check_none_doubled(audit: StepAudit, command: SharedCommand, build: SharedBuild) -> None:
    doubled: list[_Doubled] = []
    sessions = _sessions_of(command, build)
    for manifests in sessions:
        doubled += _doubled_tests(manifests)
    if len(sessions) == 1:
        named = {each.name for each in doubled}
        doubled += [each for each in _doubled_before_a_kill(command, sessions[0], build) if each.name not in named]
    if not doubled and (not command.plugin or command.cut is False):
        shards = {attempt.shard for attempt in build.attempts if _holds(attempt.outcome_of(command.id))}
        if len(shards) > 1:
            doubled.append(_Doubled(command.command, f"`{command.command}` ran {on_shards(shards)}", shards))

    causes: dict[frozenset[int], str] = {}
    for name, what, shards in doubled:
        key = frozenset(shards)
        if key not in causes:
            causes[key] = why_doubled([each for each in build.attempts if each.shard in shards], command.id)
        audit.add("doubled-test", f"{what}. {causes[key]}", name)


def _holds(outcome: str) -> bool:
    return outcome in ("claimed", "unclaimed", "passed")


def _sessions_of(command: SharedCommand, build: SharedBuild) -> list[list[Manifest]]:
    """For each session, its manifests from all attempts. One that only runs failures again is left out."""
    by_key: dict[str, list[Manifest]] = defaultdict(list)
    for attempt in build.attempts:
        run = attempt.runs.get(command.id)
        if run is None:
            continue
        for position, manifest in enumerate(run.sessions):
            if manifest.collected and not Part(run, position).is_retry:
                by_key[manifest.session_key].append(manifest)
    return [manifests for manifests in by_key.values() if not manifests[0].rerun]


def _begun_tests(manifest: Manifest) -> list[str]:
    return [name for name, test in manifest.tests.items() if test.outcome != "not run"]


def _may_have_begun(manifest: Manifest) -> list[str]:
    """A job that was killed leaves its manifest as it was when the shard last claimed."""
    is_stale = manifest.exit_status is None and all(test.outcome != "crashed" for test in manifest.tests.values())
    return list(manifest.tests) if is_stale else _begun_tests(manifest)


def _doubled_tests(manifests: list[Manifest]) -> Iterator[_Doubled]:
    ran_on: dict[str, set[int]] = defaultdict(set)
    held_by: dict[str, set[int]] = defaultdict(set)
    for manifest in manifests:
        for name in _begun_tests(manifest):
            ran_on[name].add(manifest.shard)
        for name in _may_have_begun(manifest):
            held_by[name].add(manifest.shard)

    named = set()
    for name, shards in sorted(held_by.items()):
        if len(shards) > 1:
            named.add(without_case(name))
            verb = "ran" if len(ran_on[name]) > 1 else "was claimed, and may have run,"
            yield _Doubled(name, f"{name} {verb} {on_shards(shards)}", shards)
    for doubled in _functions_with_too_many_cases(manifests):
        if doubled.name not in named:
            yield doubled


def _doubled_before_a_kill(command: SharedCommand, manifests: list[Manifest], build: SharedBuild) -> Iterator[_Doubled]:
    """Holds what the logs of killed jobs show against the other shards' manifests."""
    shards_of: dict[str, set[int]] = defaultdict(set)
    for manifest in manifests:
        for name in _begun_tests(manifest):
            shards_of[name].add(manifest.shard)
        # A log without `-v` names only files. One that a shard ran in part may rightly have run elsewhere too.
        for file in set(map(file_of, _begun_tests(manifest))) - set(map(file_of, manifest.left_tests)):
            shards_of[file].add(manifest.shard)
    files = set(map(file_of, shards_of))
    printed_on: dict[str, set[int]] = defaultdict(set)
    for attempt in build.attempts:
        for printed in attempt.printed_before_a_kill(command.id):
            printed_on[with_file(digested(printed), closest_path(file_of(printed), files))].add(attempt.shard)
    for name, killed in sorted(printed_on.items()):
        shards = killed | shards_of[name]
        if len(shards) > 1 and (shards_of[name] or is_within_a_file(name)):
            yield _Doubled(name, f"{name} ran {on_shards(shards)}", shards)


def _functions_with_too_many_cases(manifests: list[Manifest]) -> Iterator[_Doubled]:
    """Cases with random ids are told only by their number."""
    collected = collected_sizes(manifests)
    by_shard: dict[int, Counter[str]] = defaultdict(Counter)
    for manifest in manifests:
        cases = Counter(map(without_case, _begun_tests(manifest)))
        for name, count in manifest.passed_before.items():
            cases[without_case(name)] += count
        by_shard[manifest.shard] |= cases
    for function, total in sorted(sum(by_shard.values(), Counter()).items()):
        shards = {shard for shard, cases in by_shard.items() if cases[function]}
        if len(shards) > 1 and total > collected[function]:
            what = f"{function} has {plural(collected[function], 'case')}, but {total} ran, {on_shards(shards)}"
            yield _Doubled(function, what, shards)


def note_repeats(audit: StepAudit, build: SharedBuild) -> None:
    """A retry runs again all that its shard held."""
    tests = 0
    commands = 0
    for command in build.commands:
        for manifests in _sessions_of(command, build):
            runs = Counter((manifest.shard, name) for manifest in manifests for name in _begun_tests(manifest))
            tests += sum(count > 1 for count in runs.values())
        if not command.plugin:
            starts = Counter(attempt.shard for attempt in build.attempts if attempt.started(command.id))
            commands += any(count > 1 for count in starts.values())
    audit.ran_again = tests + commands
    counts = [plural(count, noun) for noun, count in (("test", tests), ("command", commands)) if count]
    if counts:
        audit.note(f"{' and '.join(counts)} ran again on the same shard, in a retry.")
