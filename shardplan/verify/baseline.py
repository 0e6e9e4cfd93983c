"""Holds audits against an unsharded run: each of its tests must be there, and run if it ran then."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import filterfalse
from pathlib import Path

from shardplan.errors import InputError
from shardplan.history import Importer, TimingFile, collected_ids, outcomes_in, same_path
from shardplan.model import enclosing, file_of, is_within_a_file, plain_names, with_file, without_case
from shardplan.quantities import plural
from shardplan.verify.results import Seen, StepAudit

# For each test, whether it ran and was not skipped. That is None where the file only lists tests.
Baseline = dict[str, bool | None]


def read_baseline(path: Path) -> Baseline:
    """From what `pytest -v` or `pytest --collect-only -q` prints, or from any importable file."""
    file = TimingFile(path)
    baseline: Baseline = {name: not skipped for name, skipped in outcomes_in(file).items()}
    baseline = baseline or dict.fromkeys(_listed(file))
    if not baseline:
        raise InputError("names no test", place=path, hint="Give JUnit XML, or what `pytest --collect-only -q` prints.")
    return baseline


def _listed(file: TimingFile) -> set[str]:
    try:
        jobs = Importer().read(file.path).jobs
    except InputError:
        if names := collected_ids(file.text):
            return names
        raise
    imported: set[str] = set()
    for job in jobs:
        for run in job.runs:
            imported.update(run.tests, run.failed, run.skipped)
    return set(filter(is_within_a_file, imported))


def respelled(names: Collection[str], files: Collection[str]) -> dict[str, str]:
    """Each name with its file as `files` spell it, since it may have been recorded from another folder."""
    spelling = {}
    for file in set(map(file_of, names)):
        alike = [file] if file in files else sorted(other for other in files if same_path(file, other))
        spelling[file] = max(alike, key=len, default=file)
    return {name: with_file(name, spelling[file_of(name)]) for name in names}


def hold_against(audits: Sequence[StepAudit], baseline: Baseline) -> None:
    """The baseline names no step, so the first audit gets the findings."""
    audits = [audit for audit in audits if not audit.never_ran]
    if not audits:
        return
    first = audits[0]
    seen = Seen()
    reported: set[str] = set()
    plain = plain_names([*baseline, *(name for audit in audits for name in audit.seen.tests)])
    for audit in audits:
        for name, skipped in audit.seen.tests.items():
            seen.add(plain.get(name, name), skipped=skipped)
        seen.names |= audit.seen.names
        seen.unlisted |= audit.seen.unlisted
        reported.update(plain.get(finding.test, finding.test) for finding in audit.findings if finding.test)
        for text in audit.seen.needs_logs:
            audit.add("no-evidence", f"a baseline needs the test ids of `{text}`; give the logs of `pytest -v`", text)
    if not (seen.tests or seen.names or seen.unlisted):
        first.add("no-evidence", "a baseline needs test ids: manifests, or logs of `pytest -v`")
        return
    if None in baseline.values():
        first.note("Not proved: that no test is newly skipped, since the baseline does not show which tests ran.")

    skipped_now: dict[str, dict[str, bool]] = defaultdict(dict)
    for name, skipped in seen.tests.items():
        skipped_now[without_case(name)][name] = skipped
    for function, ran_then in sorted(_to_look_for(first, baseline, seen, reported).items()):
        _compare(first, function, ran_then, skipped_now[function])


def _to_look_for(audit: StepAudit, baseline: Baseline, seen: Seen, reported: set[str]) -> dict[str, dict[str, bool]]:
    """By function, the baseline's cases in our spelling, less those that ran within a whole or have a finding."""
    files = set(map(file_of, baseline))
    given_to_exec = _files_within(files, seen.names)
    unlisted_files = files if "." in seen.unlisted else _files_within(files, seen.unlisted)
    unlisted = 0
    functions: dict[str, dict[str, bool]] = defaultdict(dict)
    our_files = set(map(file_of, seen.tests.keys() | seen.unlisted))
    for recorded, name in respelled(baseline, our_files).items():
        if name not in seen.tests:
            if file_of(recorded) in unlisted_files or seen.unlisted.intersection(enclosing(name)):
                unlisted += 1
                continue
            if file_of(recorded) in given_to_exec or reported.intersection(enclosing(name)):
                continue
        functions[without_case(name)][name] = bool(baseline[recorded])
    if unlisted:
        tests = plural(unlisted, "test")
        audit.note(f"Not held against the baseline: {tests} of units whose outcomes no manifest or log lists.")
    return functions


def _files_within(files: Collection[str], names: Collection[str]) -> set[str]:
    """A name is a file, or a folder or package that holds it."""
    found = set()
    for name in filterfalse(is_within_a_file, names):
        folder = "/" + name.removeprefix("./").strip("/") + "/"
        for file in files:
            if same_path(file, name) or folder in f"/{file}":
                found.add(file)
    return found


def _compare(audit: StepAudit, function: str, ran_then: dict[str, bool], skipped_now: dict[str, bool]) -> None:
    for name in sorted(ran_then.keys() & skipped_now.keys()):
        if ran_then[name] and skipped_now[name]:
            audit.add("newly-skipped", f"{name} ran in the baseline, but is now skipped", name)

    # A case with a random id comes back under another one, so the cases that are left over are matched by number.
    gone = sorted(ran_then.keys() - skipped_now.keys())
    new = skipped_now.keys() - ran_then.keys()
    ran_before = sum(ran_then[name] for name in gone)
    run_now = sum(not skipped_now[name] for name in new)
    newly_skipped = ran_before - run_now
    if not new:
        for name in gone:
            audit.add("missing-test", f"{name} is in the baseline, but no shard ran it", name)
    elif len(gone) > len(new):
        counts = f"{len(ran_then)} cases in the baseline, but the shards ran {len(skipped_now)}"
        audit.add("missing-test", f"{function} has {counts}", function)
    elif newly_skipped > 0:
        audit.add("newly-skipped", f"{function} now skips {plural(newly_skipped, 'case')} that ran before", function)
