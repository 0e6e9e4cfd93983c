"""Holds audits against an unsharded run: each of its tests must be there, and run if it ran then."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from shardplan.commands import same_path
from shardplan.model import enclosing, file_of, is_within_a_file, plain_names, with_file, without_case
from shardplan.quantities import plural
from shardplan.verify.baseline import Baseline
from shardplan.verify.results import StepAudit


def closest_path(file: str, known: Collection[str]) -> str:
    """The known spelling of a file that was recorded from another folder. With none, it is the file's own."""
    if file in known:
        return file
    return max(sorted(other for other in known if same_path(file, other)), key=len, default=file)


def hold_against(audits: Sequence[StepAudit], baseline: Baseline) -> None:
    """The baseline names no step, so the first audit gets the findings."""
    audits = [audit for audit in audits if not audit.never_ran]
    if not audits:
        return
    first = audits[0]
    seen = StepAudit(first.key, first.build)
    reported: set[str | None] = set()
    plain = plain_names([*baseline.tests, *(name for audit in audits for name in audit.seen_tests)])
    for audit in audits:
        for name, skipped in audit.seen_tests.items():
            seen.see_test(plain.get(name, name), skipped=skipped)
        seen.seen_names |= audit.seen_names
        seen.unlisted |= audit.unlisted
        reported.update(plain.get(finding.test or "", finding.test) for finding in audit.findings)
        for text in audit.needs_logs:
            audit.add("no-evidence", f"a baseline needs the test ids of `{text}`; give the logs of `pytest -v`", text)
    if not seen.seen_tests and not seen.seen_names and not seen.unlisted:
        first.add("no-evidence", "a baseline needs test ids: manifests, or logs of `pytest -v`")
        return
    if baseline.ran is None:
        first.note(
            "Not proved: that no test is newly skipped, since the baseline does not show which of its tests ran."
        )

    unlisted = _unlisted_tests(baseline, seen)
    if unlisted:
        tests = plural(len(unlisted), "test")
        first.note(f"Not held against the baseline: {tests} of units whose outcomes no manifest or log lists.")
        baseline = Baseline(baseline.tests - unlisted, baseline.ran)

    ours: dict[str, dict[str, bool]] = defaultdict(dict)
    for name, skipped in seen.seen_tests.items():
        ours[without_case(name)][name] = skipped
    for function, cases in sorted(_in_our_spelling(baseline, seen, reported).items()):
        _compare(first, function, cases, ours[function])


def _unlisted_tests(baseline: Baseline, seen: StepAudit) -> set[str]:
    """The baseline's tests in units of a shared step that are known to have run only as wholes."""
    if not seen.unlisted:
        return set()
    paths = {name for name in seen.unlisted if not is_within_a_file(name)}
    files = set(map(file_of, [*seen.seen_tests, *seen.unlisted]))
    baseline_files = set(map(file_of, baseline.tests))
    spelling = {file: closest_path(file, files) for file in baseline_files}
    whole_files = {file for file in baseline_files if "." in paths or _is_among_names(file, paths)}
    found = set()
    for recorded in baseline.tests:
        file = file_of(recorded)
        name = with_file(recorded, spelling[file])
        if name not in seen.seen_tests and (file in whole_files or seen.unlisted.intersection(enclosing(name))):
            found.add(recorded)
    return found


def _in_our_spelling(baseline: Baseline, seen: StepAudit, reported: set[str | None]) -> dict[str, dict[str, bool]]:
    """By function, the baseline's cases and whether each ran. Those that need no second look are left out."""
    files = set(map(file_of, seen.seen_tests))
    spelling = {file: closest_path(file, files) for file in set(map(file_of, baseline.tests))}
    given_to_exec = {file for file in spelling if _is_among_names(file, seen.seen_names)}
    functions: dict[str, dict[str, bool]] = defaultdict(dict)
    for recorded in baseline.tests:
        file = file_of(recorded)
        name = with_file(recorded, spelling[file])
        if name not in seen.seen_tests and (file in given_to_exec or reported.intersection(enclosing(name))):
            continue
        functions[without_case(name)][name] = recorded in (baseline.ran or ())
    return functions


def _is_among_names(file: str, names: set[str]) -> bool:
    """A name is the file, or a folder or package that holds it."""
    return any(same_path(file, name) or f"/{name.removeprefix('./').strip('/')}/" in f"/{file}" for name in names)


def _compare(audit: StepAudit, function: str, ran_then: dict[str, bool], skipped_now: dict[str, bool]) -> None:
    for name in sorted(ran_then.keys() & skipped_now.keys()):
        if ran_then[name] and skipped_now[name]:
            audit.add("newly-skipped", f"{name} ran in the baseline, but is now skipped", name)

    # A case with a random id comes back under another one, so the cases that are left over are matched by number.
    gone = sorted(ran_then.keys() - skipped_now.keys())
    new = skipped_now.keys() - ran_then.keys()
    newly_skipped = sum(ran_then[name] for name in gone) - sum(not skipped_now[name] for name in new)
    if not new:
        for name in gone:
            audit.add("missing-test", f"{name} is in the baseline, but no shard ran it", name)
    elif len(gone) > len(new):
        counts = f"{len(ran_then)} cases in the baseline, but the shards ran {len(skipped_now)}"
        audit.add("missing-test", f"{function} has {counts}", function)
    elif newly_skipped > 0:
        audit.add("newly-skipped", f"{function} now skips {plural(newly_skipped, 'case')} that ran before", function)
