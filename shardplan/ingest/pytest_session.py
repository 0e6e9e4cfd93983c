"""Reads one pytest session from its lines in a log.

A test lasts from its own progress line to the next one, so its fixtures' set-up and teardown count, as in JUnit.
"""

import re
from dataclasses import dataclass, field

from shardplan.runners.ids import file_of

MAX_IDS = 200_000  # in one log; later tests count towards their files

_GOOD, _BAD = ("PASSED", "SKIPPED", "XFAIL", "XPASS"), ("FAILED", "ERROR")
_STATUS = "|".join(_GOOD + _BAD)
_ID = re.compile(rf"[^\s:]+\.\w+::[^\s\[]+(?:\[.*\](?= (?:<- \S+ )?(?:{_STATUS})\b)|\[.*?\](?= |$))?(?= |$)")
_FILE = re.compile(r"([^\s:]+\.py) (.*)")
_TEST_FILE = re.compile(r"(^|/)(test[^/]*|[^/]*_tests?)\.py$")
_LETTERS = re.compile(r"([.FEsxXRu,-]*) *(\[ *\d+%\]|\[ *\d+/\d+\])?")
_STATUS_AT_END = re.compile(rf"({_STATUS})(?: \(.*\))? *(?:\[ *[\d/]+%?\])?$")
_SUMMARY_ITEM = re.compile(r"(?:FAILED|ERROR) (\S+\.\w+(?:::.*)?)")
_SECTION = re.compile(
    r"=+ (FAILURES|ERRORS|PASSES|XFAILURES|XPASSES|warnings summary.*|short test summary info|slowest .*"
    r"|tests coverage) =+"
)
_CLOSING = re.compile(r"=+ ((?:\d+ \w[\w ]*(?:, )?)+|no tests ran) in ([\d.]+)(?:s| seconds)(?: \(.*\))? =+")
_WORKERS = re.compile(r"created: \d+/\d+ worker|\d+ workers? \[|gw0 [I\[C]|\[gw\d")


def starts_session(text: str) -> bool:
    return text.startswith("=") and text.strip("= ") == "test session starts"


@dataclass
class Session:
    start: float
    ids_left: int = MAX_IDS
    end: float | None = None  # of the closing line
    failures: int = 0
    seconds: dict[str, float] = field(default_factory=dict)  # by file or id, in order
    running: str = ""  # at the last line seen
    _since: float = 0.0
    _passed: set[str] = field(default_factory=set)
    _failed: set[str] = field(default_factory=set)
    _named_in_summary: int = 0
    _has_ids: bool = False
    _in_progress: bool = True
    _has_workers: bool = False
    _nested: int = 0

    @property
    def is_open(self) -> bool:
        return self.end is None

    @property
    def may_nest(self) -> bool:
        """Whether a session that starts now may have been started by one of this one's tests."""
        return self.is_open and (bool(self.running) or not self._in_progress)

    def read(self, time: float, text: str, blank_line_at: float | None = None) -> None:
        if text.startswith("="):
            self._read_rule(time, text, blank_line_at)
        elif self._nested or self._has_workers:
            return
        elif not self._in_progress:
            self._read_summary(text)
        elif not self.seconds and _WORKERS.match(text):
            self._has_workers = True  # xdist runs tests side by side, so the lines' times say nothing
        else:
            self._read_progress(time, text)

    def stop(self, time: float) -> None:
        """The log, or the command, ended with no closing line."""
        if self.running:
            self.seconds[self.running] += time - self._since
            self._since = time

    def passed(self, name: str) -> bool:
        if name in self._failed or name == self.running:
            return False
        all_failures_named = not self.is_open and self._named_in_summary >= self.failures
        return all_failures_named or name in self._passed

    def _read_rule(self, time: float, text: str, blank_line_at: float | None) -> None:
        closing = _CLOSING.fullmatch(text.strip())
        if starts_session(text):
            self._nested += 1
        elif self._nested:
            self._nested -= bool(closing)
        elif closing or _SECTION.fullmatch(text.strip()):
            # pytest prints an empty line when the tests are over, and plugins may then take long over their summaries.
            self._begin("", min(max(blank_line_at or time, self._since), time))
            self._in_progress = False
            if closing:
                self.end = time
                self.failures = sum(map(int, re.findall(r"(\d{1,9}) (?:failed|errors?)\b", closing[1])))
                self._failed = self._failed if self.failures else set()

    def _read_progress(self, time: float, text: str) -> None:
        if test := _ID.match(text):
            self._has_ids = True
            self._begin(test[0] if self.ids_left > 0 else file_of(test[0]), time)
            self._note_status(text[test.end() :])
        elif self._has_ids:
            self._note_status(text)
        elif (file := _FILE.match(text)) and (_TEST_FILE.search(file[1]) or _LETTERS.fullmatch(file[2].strip())):
            self._begin(file[1], time)
            self._note_letters(file[2])
        else:
            self._note_letters(text)

    def _begin(self, name: str, time: float) -> None:
        self.stop(time)
        if name and name not in self.seconds:
            self.ids_left -= 1
            name = name if self.ids_left > -MAX_IDS else self.running
            self.seconds.setdefault(name, 0.0)
        self.running, self._since = name, time

    def _note_status(self, text: str) -> None:
        if status := _STATUS_AT_END.search(text[-300:].rstrip()):
            (self._passed if status[1] in _GOOD else self._failed).add(self.running)

    def _note_letters(self, text: str) -> None:
        if (letters := _LETTERS.fullmatch(text.strip())) and letters[2]:
            (self._failed if {"F", "E"} & set(letters[1]) else self._passed).add(self.running)

    def _read_summary(self, text: str) -> None:
        if not (item := _SUMMARY_ITEM.match(text)):
            return
        # The message follows " - ", which an id may hold too.
        ends = [found.start() for found in re.finditer(" - |$", item[1][:2000])]
        names = [name for end in ends for name in (item[1][:end], file_of(item[1][:end])) if name in self.seconds]
        self._failed.update(names)
        self._named_in_summary += bool(names) or "::" not in item[1][: ends[0]]
