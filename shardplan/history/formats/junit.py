"""JUnit XML, as pytest and other runners write it: each test's id and time, and the time outside the tests."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from xml.sax import SAXParseException
from xml.sax.handler import ContentHandler
from xml.sax.xmlreader import AttributesImpl

from defusedxml import DefusedXmlException

from shardplan.errors import InputError
from shardplan.history.formats.report import (
    GO_TEST,
    Outcome,
    Record,
    Report,
    Times,
    run_of,
    wall_if_side_by_side,
    with_session,
    without_subtests,
)
from shardplan.history.formats.source import Context, TimingFile
from shardplan.history.logs.parsing import day_in
from shardplan.history.paths import outermost_class
from shardplan.model import MAX_SECONDS, Run, file_of, ids

if TYPE_CHECKING:
    from defusedxml.expatreader import DefusedExpatParser

_MAX_DEPTH = 64  # Far more than any runner nests its suites.
_SUITES = ("testsuites", "testsuite")
# These bound the search for a module on the disk. Most file systems refuse a name of over 255 bytes.
_MAX_DOTTED_PARTS = 19
_MAX_PATH_CHARACTERS = 249

_OTHER_LANGUAGES_FILE = re.compile(r"\w\.([cm]?[jt]sx?|rb|php|feature|bats|exs)$")
_HAS_A_SUFFIX = re.compile(r"\w\.\w+$")
_TEST_MODULE = re.compile(r"test_\w*|\w+_tests?")

# pytest counts a subtest's time twice, and people edit reports. So a test may be listed as longer than its suite,
# and its time is impossible only past this many times the suite's, plus a minute.
_TIMES_ITS_SUITE = 3
_WHOLE_SESSIONS = ("pytest", "rspec")  # Such a suite is no file's, even where the session ran a single file.
# A file gets a time of its own where its tests' sum is further than this from it. Less may come of rounding.
_FILE_DIFFERS_S = 0.05


@dataclass(slots=True)
class _Case:
    test: str
    time: str  # As it is written. It is empty where the report gives none.
    line: int
    outcome: Outcome = "passed"
    failed_attempts: list[str] = field(default_factory=list)  # The times of Surefire's, before the test passed.


@dataclass
class _Suite:
    attributes: dict[str, str]
    file: str
    line: int
    is_a_list: bool  # It is a <testsuites>.
    cases: list[_Case] = field(default_factory=list)
    suites: list["_Suite"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.attributes.get("name", "")


def _read_suites(file: TimingFile) -> list[_Suite]:
    """The root comes first."""
    from defusedxml.expatreader import DefusedExpatParser  # It loads urllib and ssl, which few runs need.

    parser = DefusedExpatParser()
    report = _Handler(file, parser)
    parser.setContentHandler(report)
    try:
        for number, chunk in enumerate(file.chunks()):
            parser.feed(chunk if number else chunk.lstrip())
        parser.close()
    except DefusedXmlException as error:
        hint = "JUnit reports need none; remove the DOCTYPE."
        raise InputError("declares XML entities, which are never expanded", place=report.place, hint=hint) from error
    except SAXParseException as error:
        message = f"is cut off or is not valid XML ({error.getMessage()})"
        raise InputError(message, place=file.place(error.getLineNumber() or 1), hint="Get the report again.") from error
    except (LookupError, ValueError) as error:
        raise InputError(f"has an unknown encoding ({error})", place=file.place(1), hint="Save it as UTF-8.") from error
    return report.suites


class _Handler(ContentHandler):
    def __init__(self, file: TimingFile, parser: "DefusedExpatParser") -> None:
        super().__init__()
        self.suites: list[_Suite] = []
        self._file = file
        self._parser = parser
        self._depth = 0
        self._open_suites: list[_Suite] = []
        self._case: _Case | None = None
        self._case_attributes: dict[str, str] = {}
        self._mocha_file = ""
        self._holder_of = cache(_holder_of)  # Many cases share one.

    @property
    def line(self) -> int:
        return self._parser.getLineNumber() or 1

    @property
    def place(self) -> str:
        return self._file.place(self.line)

    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        if not self._depth and name not in _SUITES:
            raise InputError(f"is XML, but <{name[:40]}> is not JUnit", place=self.place, hint="Name a JUnit report.")
        if self._depth >= _MAX_DEPTH:
            raise InputError(
                f"nests deeper than the limit of {_MAX_DEPTH} levels", place=self.place, hint="Flatten it."
            )
        self._depth += 1
        attributes = dict(attrs.items())
        if name in _SUITES:
            self._open_suite(name, attributes)
        elif name == "testcase":
            self._open_case(attributes)
        elif self._case:
            self._note_result(self._case, name, attributes)

    def endElement(self, name: str) -> None:
        self._depth -= 1
        if name in _SUITES:
            self._open_suites.pop()
        elif name == "testcase":
            self._case = None

    def _open_suite(self, element: str, attributes: dict[str, str]) -> None:
        file = _file_named_on(attributes)
        # Under Cypress, Mocha names the file on an empty "Root Suite" alone. That file's suites follow it.
        if attributes.get("name") == "Root Suite":
            self._mocha_file = file
        if not file and self._open_suites:
            file = self._open_suites[-1].file
        suite = _Suite(attributes, file or self._mocha_file, self.line, is_a_list=element == "testsuites")
        if self._open_suites:
            self._open_suites[-1].suites.append(suite)
        self.suites.append(suite)
        self._open_suites.append(suite)

    def _open_case(self, attributes: dict[str, str]) -> None:
        suite = self._open_suites[-1]
        file = attributes.get("file") or suite.file
        holder = self._holder_of(file, attributes.get("classname", ""), suite.name)
        test = ids.spell(holder, attributes.get("name", ""))
        self._case = _Case(test, attributes.get("time", "").strip(), self.line)
        self._case_attributes = attributes
        suite.cases.append(self._case)

    def _note_result(self, case: _Case, element: str, attributes: dict[str, str]) -> None:
        if element in ("failure", "error"):
            case.outcome = "failed"
        elif element in ("flakyFailure", "flakyError"):
            # Most releases of Surefire give no time for a failed attempt.
            case.failed_attempts.append(attributes.get("time") or case.time)
        elif element == "skipped" and case.outcome == "passed":
            case.outcome = "xfailed" if attributes.get("type") == "pytest.xfail" else "skipped"
            if attributes.get("message") == "collection skipped":
                case.test = _skipped_file(self._case_attributes)


def _holder_of(file: str, classname: str, suite_name: str) -> str:
    """The part of a test's id that comes before its own name."""
    file = _with_slashes(file)
    if file and not file.endswith(".py"):
        classname_repeats_file = classname.replace(".", "/") == file.rpartition(".")[0]
        return ids.spell(file, "" if classname_repeats_file else classname)

    parts = classname.split(".") if classname else []
    module = file.removesuffix(".py").rpartition("/")[2]
    if file and module in parts:
        last_mention = max(at for at, part in enumerate(parts) if part == module)
        return ids.spell(file, *parts[last_mention + 1 :])
    if file and len(parts) < 2:
        return ids.spell(file, *parts)
    # With no `file`, or one that names the base class of an inherited test, the classname tells the module.
    if length := _module_length(parts, is_pytest=suite_name == "pytest" or bool(file)):
        return ids.spell(_module_path(parts[:length]), *parts[length:])
    return file or classname or suite_name


def _file_named_on(suite: dict[str, str]) -> str:
    """The file that a suite's attributes name, if any."""
    for attribute in ("file", "filepath"):
        if _HAS_A_SUFFIX.search(suite.get(attribute, "")):
            return suite[attribute]
    name = suite.get("name", "")
    if _OTHER_LANGUAGES_FILE.search(name):
        return name
    if name.endswith(".py") and ("/" in name or _TEST_MODULE.fullmatch(name.removesuffix(".py"))):
        return name
    return ""


def _skipped_file(case: dict[str, str]) -> str:
    """pytest lists a file that skips itself on import as one case, named by its module."""
    return _with_slashes(case.get("file", "")) or _module_path(case.get("name", "").split("."))


def _with_slashes(file: str) -> str:
    return file.replace("\\", "/").removeprefix("./")


def _module_length(parts: list[str], *, is_pytest: bool) -> int:
    """How many of a classname's dotted parts name a Python module, or 0."""
    if not parts or not all(re.fullmatch(r"[\w -]+", part) for part in parts):
        return 0
    if length := _length_by_name(parts) or _length_on_disk(parts):
        return length
    if not is_pytest:
        return 0
    for length in range(len(parts), 0, -1):
        if not _is_class_name(parts[length - 1]):
            return length
    return 0


def _length_by_name(parts: list[str]) -> int:
    """The last part that is named like a test module is one, if a class or nothing follows it."""
    length = 0
    for count, part in enumerate(parts, 1):
        if _TEST_MODULE.fullmatch(part):
            length = count
    if length == len(parts) or _is_class_name(parts[length]):
        return length
    return 0


def _length_on_disk(parts: list[str]) -> int:
    if len(parts) > _MAX_DOTTED_PARTS:
        return 0
    for length in range(len(parts), 0, -1):
        path = _module_path(parts[:length])
        if len(path) <= _MAX_PATH_CHARACTERS and Path(path).is_file():
            return length
    return 0


def _module_path(parts: list[str]) -> str:
    return "/".join(parts) + ".py"


def _is_class_name(part: str) -> bool:
    return part[0].isupper()


class _Tally(NamedTuple):
    """Of a suite, and of the suites within it."""

    records: list[Record]
    seconds: float
    startup_s: float  # What one session spent outside its cases.


def is_xml(file: TimingFile) -> bool:
    """Other XML is taken too, so that its message can name its root element."""
    return file.opening.startswith("<")


def outcomes_in(file: TimingFile) -> list[tuple[str, Outcome]]:
    return [(case.test, case.outcome) for suite in _read_suites(file) for case in suite.cases]


def read_junit(file: TimingFile, context: Context) -> Report:
    suites = _read_suites(file)
    days = [day_in(suite.attributes.get("timestamp", "")) for suite in suites]
    first_day = min(filter(None, days), default="")
    cases = [case for suite in suites for case in suite.cases]
    if cases and not any(case.time for case in cases):
        raise InputError("has no test case with a `time`", place=file.name, hint="Have the runner record times.")
    untimed = next((case for case in cases if not case.time and case.outcome != "skipped"), None)
    if untimed:
        context.warn(f"{file.place(untimed.line)}: left out {untimed.test[:200]}, which has no `time`, and any like it")

    times = Times(file, context.warn)
    beyond_cases: dict[str, float] = defaultdict(float)
    tally = _tally(suites[0], times, beyond_cases)
    times.finish(most_left_out=1.0)  # A report is refused only if it has no other time.
    run = run_of(without_subtests(tally.records), file)
    if untimed or not times.are_all_kept:
        # The time of a test that has none must not pass for start-up.
        return Report(replace(run, wall_s=wall_if_side_by_side(run, tally.seconds)), first_day)

    _add_files(run, beyond_cases)
    run = with_session(run, times, tally.seconds)
    if run.startup_s:
        # The rest was paid by other sessions, or by files that failed.
        run = replace(run, startup_s=round(min(run.startup_s, tally.startup_s), 3) or None)
    return Report(run, first_day)


def _tally(suite: _Suite, times: Times, beyond_cases: dict[str, float]) -> _Tally:
    """Where a suite holds one file, class or package, its time outside its cases goes to that, in `beyond_cases`."""
    suite_s = times.in_text(suite.attributes.get("time", ""), suite.name, suite.line)
    if suite_s is not None and not 0 < suite_s <= MAX_SECONDS:
        suite_s = None
    own = _records(suite, suite_s, times)
    inner = [_tally(child, times, beyond_cases) for child in suite.suites]
    records = own + list(chain.from_iterable(tally.records for tally in inner))
    within_s = sum(record.seconds for record in without_subtests(own))
    within_s += sum(tally.seconds for tally in inner)
    startup_s = max((tally.startup_s for tally in inner), default=0.0)
    if suite_s is None:
        return _Tally(records, within_s, startup_s)

    files = {outermost_class(file) for file in {file_of(record.test) for record in records}}
    if len(files) > 1 or suite.is_a_list or suite.name in _WHOLE_SESSIONS:
        startup_s += max(suite_s - within_s, 0.0)
    elif files and (suite_s > within_s or _is_a_go_package(suite, own)):
        beyond_cases[files.pop()] += suite_s - within_s
    return _Tally(records, suite_s, startup_s)


def _records(suite: _Suite, suite_s: float | None, times: Times) -> list[Record]:
    longest_s = MAX_SECONDS
    if suite.name == "pytest" and suite_s:
        longest_s = min(_TIMES_ITS_SUITE * suite_s + 60, MAX_SECONDS)
    records = []
    for case in suite.cases:
        records += _attempts(case, times, longest_s)
    return _with_reruns_failed(records) if suite.name == "pytest" else records


def _attempts(case: _Case, times: Times, longest_s: float) -> list[Record]:
    if not case.time:
        return [Record(case.test, "skipped", 0.0)] if case.outcome == "skipped" else []
    records = []
    for number, written in enumerate([*case.failed_attempts, case.time]):
        seconds = times.take(written, case.test, case.line, longest_s=longest_s)
        if seconds is not None:
            is_last = number == len(case.failed_attempts)
            records.append(Record(case.test, case.outcome if is_last else "failed", seconds))
    return records


def _with_reruns_failed(records: list[Record]) -> list[Record]:
    """pytest-rerunfailures lists each failed attempt as if it had passed, just before the next one."""
    marked = list(records)
    for at in range(len(records) - 1):
        if records[at].test == records[at + 1].test:
            marked[at] = records[at]._replace(outcome="failed")
    return marked


def _is_a_go_package(suite: _Suite, records: list[Record]) -> bool:
    """Its own time allows for parallel tests, so it counts even where it is less than their sum."""
    for record in records:
        test = ids.parse(record.test)
        if test.file != suite.name or not GO_TEST.match(test.inside):
            return False
    return bool(records)


def _add_files(run: Run, beyond_cases: dict[str, float]) -> None:
    """A file with a failure gets no time. After a rerun, gotestsum gives a package the time of that rerun alone."""
    in_cases: dict[str, float] = defaultdict(float)
    for test, seconds in chain(run.tests.items(), run.skipped.items()):
        in_cases[file_of(test)] += seconds
    failed = {outermost_class(file_of(test)) for test in run.failed}
    for file, seconds in beyond_cases.items():
        if abs(seconds) > _FILE_DIFFERS_S and file not in failed:
            file_s = round(in_cases[file] + seconds, 6)
            run.tests[file] = min(max(file_s, 0.0), MAX_SECONDS)
