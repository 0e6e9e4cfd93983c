"""What only an audit needs from a log: the sessions that each manifest follows, and which tests were skipped.

It goes by the order of the lines, since many lines can share one timestamp.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from shardplan.history.logs.pytest_output import Session

_STATUS_AT_END = re.compile(r"(PASSED|FAILED|SKIPPED|XFAIL|XPASS)(?: \(.*\))? *(?:\[ *[\d/]+%?\])?$")
_STATUS_WITHIN_LAST_CHARACTERS = 1000  # Room for the reason of a skip. Tests may print far longer lines.
_SOME_TEST_RAN = re.compile(r"\d (passed|failed|xfailed|xpassed)\b")


@dataclass
class Report:
    """The manifests that were printed at the end of one command."""

    entry: int  # The number in the command's header. It is 0 under one of our markers.
    sessions: range  # The positions in `Log.sessions` of those between the header and the manifests.
    lines: range  # The positions in `Log.manifest_lines`.
    failed_imports: int = 0  # How many pytests of the command stopped because they could not import the runtime.


@dataclass
class LogEvidence:
    """Sessions are named by their positions in `Log.sessions`."""

    reports: list[Report] = field(default_factory=list)
    ran_tests: set[int] = field(default_factory=set)  # A session that only lists tests is not among these.
    skipped: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))
    quiet_sessions: int = 0  # How many ran to their end under `-q`. They are not in `Log.sessions`.
    _entry: int | None = None  # None until the first header.
    _first_session: int = 0
    _failed_imports: int = 0
    _report: Report | None = None

    def note_header(self, entry: int, sessions_so_far: int) -> None:
        self._entry = entry
        self._first_session = sessions_so_far
        self._failed_imports = 0
        self._report = None

    def note_failed_import(self) -> None:
        self._failed_imports += 1

    def note_manifest_line(self, position: int, sessions_so_far: int) -> None:
        if self._entry is None:
            return  # Nothing shows where the command began.
        if self._report is None:
            self._report = Report(self._entry, range(self._first_session, sessions_so_far), range(position, position))
            self._report.failed_imports = self._failed_imports
            self.reports.append(self._report)
        self._report.lines = range(self._report.lines.start, position + 1)

    def note_session_line(self, position: int, session: Session, text: str) -> None:
        """Takes a line that the session has just read."""
        if not session.is_open:
            if _SOME_TEST_RAN.search(text):
                self.ran_tests.add(position)
            return
        skipped = self.skipped[position]
        if "SKIPPED" not in text and session.running not in skipped:
            return
        status = _STATUS_AT_END.search(text[-_STATUS_WITHIN_LAST_CHARACTERS:].rstrip())
        if not status or not session.running:
            return
        # The last status is the test's own. An earlier one may be that of a subtest, or of a pytest that it ran.
        if status[1] == "SKIPPED":
            skipped.add(session.running)
        else:
            skipped.discard(session.running)
