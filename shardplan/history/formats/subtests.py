"""Folds subtests into the tests that hold them, since a test's time includes its subtests'."""

import re
from collections import defaultdict
from collections.abc import Sequence

from shardplan.history.formats.outcomes import Record
from shardplan.model import ids

GO_TEST = re.compile(r"(?:Test|Example|Fuzz|Benchmark)\w*(?=/|$)")
# unittest and pytest add a subtest's message and parameters to the name: `test_sizes [small] (n=1)`.
_PYTHON_SUBTEST = re.compile(r"([\w:]+(?:\[.*?\])?) (?:\[.*\]|\(.*\))", re.DOTALL)


def without_subtests(records: Sequence[Record]) -> list[Record]:
    listed = {record.test for record in records}
    subtests: dict[str, list[Record]] = defaultdict(list)
    tests = []
    for record in records:
        if parent := _parent_of(record.test, listed):
            subtests[parent].append(record)
        else:
            tests.append(record)
    if not subtests:
        return tests

    folded = [_with_subtests(record, subtests.get(record.test, [])) for record in tests]
    for parent, own in subtests.items():
        if parent not in listed:
            # unittest's XML lists a test's subtests in its place. The test itself was not skipped.
            total = Record(parent, "passed", sum(subtest.seconds for subtest in own))
            folded.append(_with_subtests(total, own))
    return folded


def _parent_of(test: str, listed: set[str]) -> str | None:
    """The outermost test that holds this one, if it is a subtest."""
    file = ids.file_of(test)
    if file.endswith(".py"):
        if " " in test and (found := _PYTHON_SUBTEST.fullmatch(ids.parse(test).inside)):
            return ids.spell(file, found[1])
    elif test.find("/", len(file)) > 0 and (found := GO_TEST.match(ids.parse(test).inside)):
        parent = ids.spell(file, found[0])
        return parent if parent in listed else None
    return None


def _with_subtests(test: Record, subtests: list[Record]) -> Record:
    if not subtests:
        return test
    # Go stops a test's clock before its parallel subtests run.
    longest_s = max(subtest.seconds for subtest in subtests)
    if longest_s > test.seconds:
        test = test._replace(seconds=test.seconds + longest_s)
    # Go fails a test with its subtest, and may rerun both. Python's runners may list the test itself as passed.
    is_python = ids.file_of(test.test).endswith(".py")
    if is_python and any(subtest.outcome == "failed" for subtest in subtests):
        test = test._replace(outcome="failed")
    return test
