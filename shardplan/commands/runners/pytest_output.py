"""Reads pytest's sessions from its lines in a job's log.

A test lasts from its own progress line to the next one, so its fixtures' set-up and teardown count, as in JUnit.
"""

import re
from dataclasses import dataclass, field

from shardplan.commands.runners.base import MAX_IDS
from shardplan.commands.runners.pytest_durations import ROW_START
from shardplan.model import file_of, is_within_a_file

_GOOD_STATUSES = ("PASSED", "SKIPPED", "XFAIL", "XPASS")
_STATUS = "|".join((*_GOOD_STATUSES, "FAILED", "ERROR"))
# A case's brackets may hold anything, so they end before the status, or else at the first `]` before a blank.
_CASE = rf"\[.*\](?= (?:<- \S+ )?(?:{_STATUS})\b)|\[.*?\](?= |$)"
_ID = re.compile(rf"[^\s:]+\.\w+::[^\s\[]+(?:{_CASE})?(?= |$)")
_FILE_AND_REST = re.compile(r"([^\s:]+\.py) (.*)")
_TEST_FILE = re.compile(r"(^|/)(test[^/]*|[^/]*_tests?)\.py$")
_LETTERS = re.compile(r"(?P<letters>[.FEsxXRu,-]*) *(?P<progress>\[ *\d+%\]|\[ *\d+/\d+\])?")
_STATUS_AT_END = re.compile(rf"({_STATUS})(?: \(.*\))? *(?:\[ *[\d/]+%?\])?$")
_SUMMARY_ITEM = re.compile(r"(?:FAILED|ERROR) (\S+\.\w+(?:::.*)?)")
_SECTION = re.compile(
    r"=+ (FAILURES|ERRORS|PASSES|XFAILURES|XPASSES|warnings summary.*|short test summary info|slowest .*"
    r"|tests coverage) =+"
)
_CLOSING = re.compile(r"=+ (?P<counts>(?:\d+ \w[\w ]*(?:, )?)+|no tests ran) in [\d.]+(?:s| seconds)(?: \(.*\))? =+")
_QUIET_CLOSING = re.compile(r"\d+ [a-z]+(?:, \d+ [a-z ]+)* in [\d.]+s(?: \([\d:]+\))?")
_FAILURE_COUNT = re.compile(r"(\d{1,9}) (?:failed|errors?)\b")
_COLLECTED_ID = re.compile(r"(?m)^[^\s:,;\"<{\x1b]+\.\w+::[^\r\n]+")
_XDIST_WORKERS = re.compile(r"created: \d+/\d+ worker|\d+ workers? \[|gw0 [I\[C]|\[gw\d")

# Tests may print very long lines, so only this much of one is searched.
_STATUS_WITHIN_LAST_CHARACTERS = 300
_SUMMARY_ID_WITHIN_CHARACTERS = 2000


def closes_a_quiet_session(text: str) -> bool:
    """With `-q`, pytest prints no opening rule, and its closing line is the only sign of a session."""
    return bool(_QUIET_CLOSING.fullmatch(text.strip()))


class PytestOutput:
    line_starts = b"|".join(
        [
            rb"=",  # A section's rule.
            rb"(?:ERROR|ImportError): Error importing plugin ",  # The audit looks for the runtime's name here.
            rb"PASSED|FAILED|SKIPPED|XFAIL|XPASS",  # A status that follows what the test printed.
            rb"ERROR(?:\x1b\[0m)?(?: +\[ *\d+%| [^\s:]+\.py|\s*\n)",  # The status, but not a logger's level.
            rb"created: \d|\d+ workers? \[|gw0 |\[gw\d",  # xdist's workers.
            rb"[^\s:\x1b]{1,300}(?:::|(?<=\.py) )",  # A test id or a file.
            rb"\d{1,9} (?:passed|failed|skipped|deselected|xfailed|xpassed)",  # The closing line under `-q`.
            ROW_START,
            rb"(?:[.FEsxXR](?:\x1b\[\d+m){0,4}){1,400} +(?:\x1b\[\d+m){0,4}\[ *\d+%\]",  # A further row of dots.
        ]
    )

    def starts_session(self, text: str) -> bool:
        return _is_opening_rule(text)

    def new_session(self, start: float, ids_left: int) -> "PytestSession":
        return PytestSession(start, ids_left)


@dataclass
class PytestSession:
    """`base.Session` describes its public fields and methods."""

    start: float
    ids_left: int
    end: float | None = None
    failures: int = 0
    seconds: dict[str, float] = field(default_factory=dict)
    running: str = ""
    skipped: set[str] = field(default_factory=set)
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
        # After the tests, a failed test's captured output may hold the session that it started.
        # Before them, the opening is another rank's, and the ranks' lines are read as one session's.
        return self.is_open and (self._tests_are_over or not self._uses_xdist)

    def read(self, time: float, text: str, blank_line_at: float | None = None) -> None:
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
        if _is_opening_rule(text):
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
        self.failures = sum(int(count) for count in _FAILURE_COUNT.findall(counts))
        if not self.failures:
            self._failed.clear()

    def _read_progress(self, time: float, text: str) -> None:
        if test := _ID.match(text):
            self._prints_ids = True
            self._begin(test[0] if self.ids_left > 0 else file_of(test[0]), time)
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


def _is_opening_rule(text: str) -> bool:
    return text.startswith("=") and text.strip("= ") == "test session starts"
