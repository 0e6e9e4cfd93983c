"""What every test report goes through: one rule for its times, and one way from (test, outcome, seconds) to a job."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from shardplan.errors import InputError
from shardplan.history.formats.source import Context, TimingFile
from shardplan.model import MAX_SECONDS, Job, Run, file_of, ids
from shardplan.quantities import seconds_with_units

# Where more than this fraction of a file's times are impossible, it is damaged or in another unit, and is refused.
_MOST_LEFT_OUT = 0.25

_WITH_MARKS = re.compile(r"(?<![\d:])\d+(?:(?:[.,]|[ \u00a0\u202f'\u2019](?=\d{3}))\d+)+")
_THOUSANDS_OR_DECIMAL = re.compile(r"[1-9]\d{0,2}(?P<mark>[.,])\d{3}")
_GROUPED = re.compile(r"(?P<whole>[1-9]\d{0,2}(?P<gap>\D)\d{3}(?:(?P=gap)\d{3})*)(?P<fraction>(?!(?P=gap))[.,]\d+)?")
_CLOCK = re.compile(r"(?:(?P<hours>\d+):)?(?P<minutes>\d+):(?P<seconds>[0-5]\d(?:\.\d+)?)")

Outcome = Literal["passed", "failed", "skipped", "xfailed"]

GO_TEST = re.compile(r"(?:Test|Example|Fuzz|Benchmark)\w*(?=/|$)")
# unittest and pytest add a subtest's message and parameters to the name: `test_sizes [small] (n=1)`.
_PYTHON_SUBTEST = re.compile(r"([\w:]+(?:\[.*?\])?) (?:\[.*\]|\(.*\))", re.DOTALL)
# Tests ran side by side if their sum is this many times the report's own time. Less may come of rounding.
_SIDE_BY_SIDE = 1.1


class _Written(NamedTuple):
    value: object
    test: str
    line: int | None


class Times:
    """Reads one file's times. Call `finish` before using them.

    `1,234` and `1.234` could each mean two things. The mark is taken as decimal, and `finish` refuses the file unless
    that is the one decimal mark that its other numbers show. Where they show none, it must be `usual_mark`.
    """

    def __init__(self, file: TimingFile, warn: Callable[[str], None], usual_mark: str = ".") -> None:
        self._file = file
        self._warn = warn
        self._usual_mark = usual_mark
        self._good = 0
        self._impossible: list[_Written] = []
        self._marks_shown: set[str] = set()
        self._first_in_doubt: dict[str, tuple[str, _Written]] = {}  # By its mark: the number, and where it stands.

    @property
    def are_all_kept(self) -> bool:
        return not self._impossible

    def take(
        self, value: object, test: str, line: int | None = None, *, unit_s: float = 1, longest_s: float = MAX_SECONDS
    ) -> float | None:
        """None for a number that no test can have taken, as when it froze the clock. What is no number is refused.

        A value from a JSON document needs no `line`.
        """
        seconds: float | None = None
        if isinstance(value, str):
            seconds = self.in_text(value, test, line, unit_s)
        elif isinstance(value, int | float) and not isinstance(value, bool):
            # A whole number may be too large for a float.
            seconds = max(min(value, 1e300), -1) * unit_s
        if seconds is None:
            raise _not_a_time(value, test, self._place(_Written(value, test, line)))
        if 0 <= seconds <= longest_s:
            self._good += 1
            return float(seconds)
        self._impossible.append(_Written(value, test, line))
        return None

    def in_text(self, value: str, test: str, line: int | None, unit_s: float = 1) -> float | None:
        """The seconds, or None if it is no time. `unit_s` applies only to a plain number."""
        written = _Written(value, test, line)
        text = _WITH_MARKS.sub(lambda number: self._plain(number[0], written), value.strip())
        text = text.replace(",", ".")
        try:
            return float(text) * unit_s
        except ValueError:
            pass
        if clock := _CLOCK.fullmatch(text):
            minutes = float(clock["hours"] or 0) * 60 + float(clock["minutes"])
            return minutes * 60 + float(clock["seconds"])
        return seconds_with_units(text)

    def finish(self, most_left_out: float = _MOST_LEFT_OUT) -> None:
        """Refuses a number in doubt. Warns of what was left out, or refuses the file if that was too much of it."""
        for mark, (number, written) in self._first_in_doubt.items():
            if (self._marks_shown or {self._usual_mark}) != {mark}:
                hint = "Write it with no thousands separator, and with the decimal mark of the other times."
                raise InputError(f"{number!r} could mean thousands or a decimal", place=self._place(written), hint=hint)
        if not self._impossible:
            return
        first = self._impossible[0]
        place = self._place(first)
        count = len(self._impossible)
        if not self._good or count > most_left_out * (count + self._good):
            raise _not_a_time(first.value, first.test, place)
        others = f", and {count - 1:,} more like it" if count > 1 else ""
        value = str(first.value)[:60]
        self._warn(f"{place}: left out the impossible time {value} of {first.test[:200]}{others}")

    def _plain(self, number: str, written: _Written) -> str:
        """The number without its thousands separators."""
        if in_doubt := _THOUSANDS_OR_DECIMAL.fullmatch(number):
            self._first_in_doubt.setdefault(in_doubt["mark"], (number, written))
            return number
        if grouped := _GROUPED.fullmatch(number):
            number = grouped["whole"].replace(grouped["gap"], "") + (grouped["fraction"] or "")
        self._marks_shown.update(mark for mark in ".," if mark in number)
        return number

    def _place(self, written: _Written) -> str:
        return self._file.place(written.line or _line_in_json(written, self._file.text))


def _not_a_time(value: object, test: str, place: str) -> InputError:
    message = f"{repr(value)[:60]} is not a time"
    if test:
        message += f" ({test[:200]})"
    hint = "A time is a number of seconds from 0 to 30 days. Correct or remove it."
    return InputError(message, place=place, hint=hint)


def _line_in_json(written: _Written, text: str) -> int:
    """The parser keeps no positions, so this looks for the test's name, and then for the value after it."""
    spellings = [json.dumps(written.test), json.dumps(written.test, ensure_ascii=False)]
    name = re.search("|".join(map(re.escape, spellings)), text)
    if not name:
        return 1
    pattern = re.compile(r"NaN|-?Infinity|" + re.escape(json.dumps(written.value)))
    value = pattern.search(text, name.end())
    return text.count("\n", 0, (value or name).start()) + 1


class Record(NamedTuple):
    """One attempt at one test."""

    test: str
    outcome: Outcome
    seconds: float


class Report(NamedTuple):
    run: Run
    date: str = ""


def jobs_of_report(report: Report, file: TimingFile, context: Context, source: str) -> list[Job]:
    """An empty report has none."""
    run = report.run
    if not run.tests and not run.failed and not run.skipped:
        context.warn(f"{file.name}: lists no test")
        return []
    job = Job(
        step=context.step,
        build=context.build_of(file),
        job=file.digest,
        state="failed" if run.failed.keys() - run.tests.keys() else "passed",
        date=report.date,
        source=source,
        runs=[run],
    )
    return [job]


def run_of(records: Iterable[Record], file: TimingFile) -> Run:
    """Records with one name add up, as two tests may have it. A failure has the last word until a pass follows.

    A test that passed on a rerun is in both `tests` and `failed`, each with the time of those attempts.
    """
    run = Run()
    for test, outcome, seconds in records:
        seconds += run.skipped.pop(test, 0.0)
        if outcome == "failed":
            times = run.failed
            seconds += run.tests.pop(test, 0.0)
        elif outcome != "skipped" or test in run.tests:
            times = run.tests
        else:
            times = run.failed if test in run.failed else run.skipped
        if test in times:
            seconds = round(times[test] + seconds, 9)
        if seconds > MAX_SECONDS:
            raise _not_a_time(seconds, test, file.name)
        times[test] = seconds
    return run


def with_session(run: Run, times: Times, session_s: float | None, busy_s: float = 0.0) -> Run:
    """Adds what the session's own time shows: its start-up, and its wall if tests ran side by side.

    `busy_s` is the time from the first test's start to the last one's end, where the report has clock times.
    """
    # The time of a test that was left out must not pass for start-up.
    if not times.are_all_kept or not session_s or not 0 < session_s <= MAX_SECONDS:
        return run
    wall_s = wall_if_side_by_side(run, busy_s or session_s)
    if wall_s and not busy_s:
        return replace(run, wall_s=wall_s)  # Only the number of workers can show how much of it is start-up.
    outside_s = round(max(session_s - (wall_s or total_seconds(run)), 0.0), 3)
    return replace(run, wall_s=wall_s, startup_s=outside_s if wall_s or outside_s else None)


def wall_if_side_by_side(run: Run, wall_s: float) -> float | None:
    """A report's own time, where its tests' sum is longer. One that is shorter than a single test is not believed."""
    longest_s = max([*run.tests.values(), *run.skipped.values()], default=None)
    if longest_s is None or not 0 < wall_s <= MAX_SECONDS:
        return None
    return wall_s if longest_s <= wall_s * _SIDE_BY_SIDE < total_seconds(run) else None


def total_seconds(run: Run) -> float:
    """The sum of all its tests' times. A file's own time, where there is one, stands for its tests."""
    total = 0.0
    for times in (run.tests, run.failed, run.cut_off, run.skipped):
        for name, seconds in times.items():
            file = file_of(name)
            if file == name or file not in run.tests:
                total += seconds
    return total


def without_subtests(records: Sequence[Record]) -> list[Record]:
    """Folds subtests into the tests that hold them, since a test's time includes its subtests'."""
    listed = {record.test for record in records}
    subtests: dict[str, list[Record]] = defaultdict(list)
    tests = []
    for record in records:
        if parent := _parent_of(record.test, listed):
            subtests[parent].append(record)
        else:
            tests.append(record)
    for parent, own in subtests.items():
        if parent not in listed:
            # unittest's XML lists a test's subtests in its place. The test itself was not skipped.
            tests.append(Record(parent, "passed", sum(subtest.seconds for subtest in own)))
    for at, test in enumerate(tests):
        if test.test in subtests:
            tests[at] = _with_subtests(test, subtests[test.test])
    return tests


def _parent_of(test: str, listed: set[str]) -> str | None:
    """The outermost test that holds this one, if it is a subtest."""
    file = file_of(test)
    if file.endswith(".py"):
        if " " in test and (found := _PYTHON_SUBTEST.fullmatch(ids.parse(test).inside)):
            return ids.spell(file, found[1])
    elif test.find("/", len(file)) > 0 and (found := GO_TEST.match(ids.parse(test).inside)):
        parent = ids.spell(file, found[0])
        return parent if parent in listed else None
    return None


def _with_subtests(test: Record, subtests: list[Record]) -> Record:
    # Go stops a test's clock before its parallel subtests run.
    longest_s = max(subtest.seconds for subtest in subtests)
    if longest_s > test.seconds:
        test = test._replace(seconds=test.seconds + longest_s)
    # Go fails a test with its subtest, and may rerun both. Python's runners may list the test itself as passed.
    is_python = file_of(test.test).endswith(".py")
    if is_python and any(subtest.outcome == "failed" for subtest in subtests):
        test = test._replace(outcome="failed")
    return test
