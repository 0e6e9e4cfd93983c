"""Reads what pytest prints: its sessions in a job's log, its table of durations, and its list of tests.

A test lasts from its own progress line to the next one, so its fixtures' set-up and teardown count, as in JUnit.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from shardplan.model import SEPARATOR, file_of, is_within_a_file

# The most test ids that are kept from one log, which bounds its memory. Later tests count towards their files.
MAX_IDS = 200_000

# How each line that is read here starts. The scan of a log passes over all others.
LINE_STARTS = b"|".join(
    [
        rb"=",  # A section's rule.
        rb"(?:ERROR|ImportError): Error importing plugin ",  # The audit looks for the runtime's name here.
        rb"PASSED|FAILED|SKIPPED|XFAIL|XPASS",  # A status that follows what the test printed.
        rb"ERROR(?:\x1b\[0m)?(?: +\[ *\d+%| [^\s:]+\.py|\s*\n)",  # The status, but not a logger's level.
        rb"created: \d|\d+ workers? \[|gw0 |\[gw\d",  # xdist's workers.
        rb"[^\s:\x1b]{1,300}(?:%b|(?<=\.py) )" % SEPARATOR.encode(),  # A test id or a file.
        rb"\d{1,9} (?:passed|failed|skipped|deselected|xfailed|xpassed)",  # The closing line under `-q`.
        rb"\d+\.\d\ds (?:call|setup|teardown) ",  # A row of the table of durations.
        rb"(?:[.FEsxXR](?:\x1b\[\d+m){0,4}){1,400} +(?:\x1b\[\d+m){0,4}\[ *\d+%\]",  # A further row of dots.
    ]
)

_GOOD_STATUSES = ("PASSED", "SKIPPED", "XFAIL", "XPASS")
_STATUS = "|".join((*_GOOD_STATUSES, "FAILED", "ERROR"))
# A case's brackets may hold anything, so they end before the status, or else at the first `]` before a blank.
_CASE = rf"\[.*\](?= (?:<- \S+ )?(?:{_STATUS})\b)|\[.*?\](?= |$)"
_ID = re.compile(rf"[^\s:]+\.\w+{SEPARATOR}[^\s\[]+(?:{_CASE})?(?= |$)")
_FILE_AND_REST = re.compile(r"([^\s:]+\.py) (.*)")
_TEST_FILE = re.compile(r"(^|/)(test[^/]*|[^/]*_tests?)\.py$")
_LETTERS = re.compile(r"(?P<letters>[.FEsxXRu,-]*) *(?P<progress>\[ *\d+%\]|\[ *\d+/\d+\])?")
_STATUS_AT_END = re.compile(rf"({_STATUS})(?: \(.*\))? *(?:\[ *[\d/]+%?\])?$")
_SUMMARY_ITEM = re.compile(rf"(?:FAILED|ERROR) (\S+\.\w+(?:{SEPARATOR}.*)?)")
_SECTION = re.compile(
    r"=+ (FAILURES|ERRORS|PASSES|XFAILURES|XPASSES|warnings summary.*|short test summary info|slowest .*"
    r"|tests coverage) =+"
)
_CLOSING = re.compile(r"=+ (?P<counts>(?:\d+ \w[\w ]*(?:, )?)+|no tests ran) in [\d.]+(?:s| seconds)(?: \(.*\))? =+")
_QUIET_CLOSING = re.compile(r"\d+ [a-z]+(?:, \d+ [a-z ]+)* in [\d.]+s(?: \([\d:]+\))?")
_FAILURE_COUNT = re.compile(r"(\d{1,9}) (?:failed|errors?)\b")
_COLLECTED_ID = re.compile(r"(?m)^[^\s:,;\"<{\x1b]+\.\w+" + SEPARATOR + r"[^\r\n]+")
_XDIST_WORKERS = re.compile(r"created: \d+/\d+ worker|\d+ workers? \[|gw0 [I\[C]|\[gw\d")
_SOME_TEST_RAN = re.compile(r"\d (passed|failed|xfailed|xpassed)\b")
_TABLE_TITLE = re.compile(r"=+ slowest (?:(?P<limit>\d{1,9}) )?(?:test )?durations =+")
_TABLE_ROW = re.compile(r"(?P<seconds>-?\d+\.\d+)s +(?P<phase>call|setup|teardown) +(?P<test>\S.*)")

# Tests may print very long lines, so only this much of one is searched.
_STATUS_WITHIN_LAST_CHARACTERS = 1000  # Room for the reason of a skip.
_SUMMARY_ID_WITHIN_CHARACTERS = 2000


def closes_a_quiet_session(text: str) -> bool:
    """With `-q`, pytest prints no opening rule, and its closing line is the only sign of a session."""
    return bool(_QUIET_CLOSING.fullmatch(text.strip()))


def opens_a_session(text: str) -> bool:
    return text.startswith("=") and text.strip("= ") == "test session starts"


@dataclass
class Session:
    """One run of pytest, which is read line by line. Times are those of the log's lines."""

    start: float
    ids_left: int  # How many more test ids this log may record. The next session goes on from here.
    after_manifests: bool = False  # Its section had printed its manifests, so it is no part of a cut command.
    end: float | None = None  # The time of the closing line, once that has been read.
    failures: int = 0  # As the closing line counts them.
    ran_tests: bool = False  # False for one that only listed or skipped tests, or never closed.
    seconds: dict[str, float] = field(default_factory=dict)  # Of each file or test id, in the order of running.
    skipped: set[str] = field(default_factory=set)
    running: str = ""  # The file or test that was running at the last line read.
    _running_since: float = 0.0
    _passed: set[str] = field(default_factory=set)
    _failed: set[str] = field(default_factory=set)
    _failures_named: int = 0  # By the short summary.
    _prints_ids: bool = False
    _tests_are_over: bool = False
    _uses_xdist: bool = False
    _has_ranks: bool = False
    _nested_sessions: int = 0

    @property
    def is_open(self) -> bool:
        return self.end is None

    @property
    def may_nest(self) -> bool:
        """Whether a session that opens now may have been started by one of this one's tests."""
        # After the tests, a failed test's captured output may hold the session that it started.
        # Before them, the opening is another rank's, and the ranks' lines are read as one session's.
        return self.is_open and (self._tests_are_over or not self._uses_xdist)

    def read(self, time: float, text: str, blank_line_at: float | None = None) -> None:
        """Takes the next line. `blank_line_at` is the time of an empty line just above a `===` rule."""
        if text.startswith("="):
            self._read_rule(time, text, blank_line_at)
        elif self._nested_sessions or self._uses_xdist:
            return
        elif self._tests_are_over:
            self._read_summary(text)
        elif not self.seconds and _XDIST_WORKERS.match(text):
            # xdist runs tests side by side, so the lines' times say nothing about any one test.
            self._uses_xdist = True
        else:
            self._read_progress(time, text)

    def stop(self, time: float) -> None:
        """Books the running test's time up to now, as when the log or the command ends with no closing line."""
        if self.running:
            self.seconds[self.running] += time - self._running_since
            self._running_since = time

    def passed(self, name: str) -> bool:
        if name in self._failed or name == self.running:
            return False
        every_failure_is_named = not self.is_open and self._failures_named >= self.failures
        return every_failure_is_named or name in self._passed

    def _read_rule(self, time: float, text: str, blank_line_at: float | None) -> None:
        closing = _CLOSING.fullmatch(text.strip())
        if opens_a_session(text):
            # Once two ranks have shown, a later opening is taken for a slower one's.
            self._has_ranks |= not self.running and not self._tests_are_over
            self._nested_sessions += not self._has_ranks
        elif self._nested_sessions:
            if closing:
                self._nested_sessions -= 1
        elif closing:
            self._end_tests(time, blank_line_at)
            self._close(time, closing["counts"])
        elif _SECTION.fullmatch(text.strip()):
            self._end_tests(time, blank_line_at)

    def _end_tests(self, time: float, blank_line_at: float | None) -> None:
        # pytest prints an empty line when the tests are over, and plugins may then take long over their summaries.
        ended = max(blank_line_at or time, self._running_since)
        self._begin("", min(ended, time))
        self._tests_are_over = True

    def _close(self, time: float, counts: str) -> None:
        self.end = time
        self.ran_tests = bool(_SOME_TEST_RAN.search(counts))
        self.failures = sum(int(count) for count in _FAILURE_COUNT.findall(counts))
        if not self.failures:
            self._failed.clear()

    def _read_progress(self, time: float, text: str) -> None:
        if test := _ID.match(text):
            self._prints_ids = True
            name = test[0] if self.ids_left > 0 else file_of(test[0])
            self._begin(name, time)
            self._note_status(text[test.end() :])
        elif self._prints_ids:
            self._note_status(text)
        else:
            self._read_dots(time, text)

    def _read_dots(self, time: float, text: str) -> None:
        """Without -v, pytest prints a file's name and then one letter for each of its tests."""
        if found := _FILE_AND_REST.match(text):
            file, rest = found.groups()
            if _TEST_FILE.search(file) or _LETTERS.fullmatch(rest.strip()):
                self._begin(file, time)
                text = rest
        row = _LETTERS.fullmatch(text.strip())
        if row and row["progress"]:
            # A file counts as skipped while all of its rows hold nothing but skips.
            is_skipped_so_far = self.running in self.skipped or self.running not in self._passed
            self._note_skip(is_skipped=is_skipped_so_far and set(row["letters"]) == {"s"})
            self._note_outcome(passed="F" not in row["letters"] and "E" not in row["letters"])

    def _begin(self, name: str, time: float) -> None:
        self.stop(time)
        if name and name not in self.seconds:
            self.ids_left -= 1
            if self.ids_left <= -MAX_IDS:
                name = self.running  # Files are past their limit too, so the last one takes the rest of the time.
            self.seconds.setdefault(name, 0.0)
        self.running = name
        self._running_since = time

    def _note_status(self, text: str) -> None:
        if status := _STATUS_AT_END.search(text[-_STATUS_WITHIN_LAST_CHARACTERS:].rstrip()):
            self._note_outcome(passed=status[1] in _GOOD_STATUSES)
            # The last status is the test's own. An earlier one may be that of a subtest.
            self._note_skip(is_skipped=status[1] == "SKIPPED" and is_within_a_file(self.running))

    def _note_skip(self, *, is_skipped: bool) -> None:
        if is_skipped:
            self.skipped.add(self.running)
        else:
            self.skipped.discard(self.running)

    def _note_outcome(self, *, passed: bool) -> None:
        if passed:
            self._passed.add(self.running)
        else:
            self._failed.add(self.running)

    def _read_summary(self, text: str) -> None:
        item = _SUMMARY_ITEM.match(text)
        if not item:
            return
        # The message follows " - ", which an id may hold too. So each such place may be the id's end.
        line = item[1][:_SUMMARY_ID_WITHIN_CHARACTERS]
        possible_ids = [line[: end.start()] for end in re.finditer(" - |$", line)]
        possible_names = {*possible_ids, *map(file_of, possible_ids)}
        failed = [name for name in possible_names if name in self.seconds]
        self._failed.update(failed)
        # An error in collecting a file names the file, and fails none of the tests that ran.
        if failed or not is_within_a_file(possible_ids[0]):
            self._failures_named += 1


def collected_ids(output: str) -> set[str]:
    """The ids that `pytest --collect-only -q` lists. Warnings, which come after a rule, name tests too."""
    listing = re.split(r"(?m)^=", output)[0]
    return set(_COLLECTED_ID.findall(listing))


class Row(NamedTuple):
    seconds: float
    phase: str
    test: str


def row_in(line: str) -> Row | None:
    found = _TABLE_ROW.fullmatch(line.strip())
    return Row(float(found["seconds"]), found["phase"], found["test"]) if found else None


def table_under(line: str) -> "DurationsTable | None":
    """An empty table, if the line is the title of one."""
    title = _TABLE_TITLE.fullmatch(line.strip())
    return DurationsTable(int(title["limit"] or 0)) if title else None


@dataclass
class DurationsTable:
    limit: int = 0  # The N of `--durations=N`, where 0 lists all.
    rows: int = 0
    _phases: dict[str, dict[str, float]] = field(default_factory=dict)

    def add(self, row: Row) -> None:
        """A subtest has a row beside that of the test which holds it, and so has a rerun. The longest row counts."""
        self.rows += 1
        phases = self._phases.setdefault(row.test, {})
        phases[row.phase] = max(row.seconds, phases.get(row.phase, 0.0))

    @property
    def is_complete(self) -> bool:
        return not self.limit or self.rows < self.limit

    @property
    def seconds(self) -> dict[str, float]:
        """Each test's set-up, call and teardown together.

        A run's first test is taken to have paid for shared fixtures, so the table's order, slowest first, is not kept.
        """
        in_order = sorted(self._phases, key=lambda test: (-self._leading_setup_s(test), test))
        return {test: round(sum(self._phases[test].values()), 6) for test in in_order}

    def _leading_setup_s(self, test: str) -> float:
        """The test's set-up, if that is most of its time."""
        phases = self._phases[test]
        setup_s = phases.get("setup", 0.0)
        return setup_s if 2 * setup_s > sum(phases.values()) else 0.0

    @property
    def skipped(self) -> set[str]:
        """A skipped test has no call. That shows only where even the quickest rows are listed."""
        uncalled = set()
        for test, phases in self._phases.items():
            if "call" not in phases and 0 in phases.values():
                uncalled.add(test)
        return uncalled if self.is_complete else set()
