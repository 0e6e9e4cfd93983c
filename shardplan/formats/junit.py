"""JUnit XML, as pytest and other runners write it."""

import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal, NamedTuple
from xml.sax import SAXParseException
from xml.sax.handler import ContentHandler
from xml.sax.xmlreader import AttributesImpl

from defusedxml import DefusedXmlException
from defusedxml.expatreader import DefusedExpatParser

from shardplan.errors import InputError
from shardplan.formats.base import Context, Format, TimingFile
from shardplan.formats.seconds import checked_seconds
from shardplan.model.job import MAX_SECONDS, Job, Run
from shardplan.runners import ids

MAX_DEPTH = 64  # Far more than any runner nests its suites.
# These bound the search for a module on the disk. Most file systems refuse a name of over 255 bytes.
_MAX_DOTTED_PARTS = 19
_MAX_PATH_CHARACTERS = 249

_OTHER_LANGUAGES_FILE = re.compile(r"\w\.([cm]?[jt]sx?|rb|php)$")
_TEST_MODULE = re.compile(r"test_\w*|\w+_tests?")


class Case(NamedTuple):
    test: str
    time: str  # As it is written. It is empty where the report gives none.
    place: str
    outcome: Literal["passed", "failed", "skipped", "xfailed"] = "passed"
    is_a_file: bool = False  # pytest reports a file that skips itself on import as one case.


def read_junit(chunks: Iterable[bytes], name: str, warn: Callable[[str], None] = lambda _: None) -> Run:
    cases = read_cases(chunks, name)
    timed = [case for case in cases if case.time]
    if cases and not timed:
        raise InputError("has no test case with a `time`", place=name, hint="Have the runner record times.")
    run = Run()
    for case in _without_impossible_times(timed, warn):
        times = run.failed if case.outcome == "failed" else run.tests
        total = times.get(case.test, 0.0) + checked_seconds(_number(case.time), case.place, case.time)
        times[case.test] = checked_seconds(round(total, 9), case.place)
    return run


def _without_impossible_times(cases: list[Case], warn: Callable[[str], None]) -> list[Case]:
    """A test that freezes the clock spoils only its own time. A report with no other time is refused."""
    impossible = [case for case in cases if _is_impossible(case.time)]
    if len(impossible) in (0, len(cases)):
        return cases
    first = impossible[0]
    others = f", and {len(impossible) - 1:,} more like it" if len(impossible) > 1 else ""
    warn(f"{first.place}: left out the impossible time {first.time[:60]} of {first.test[:200]}{others}")
    return [case for case in cases if not _is_impossible(case.time)]


def _is_impossible(time: str) -> bool:
    seconds = _number(time)
    return seconds is not None and math.isfinite(seconds) and not 0 <= seconds <= MAX_SECONDS


def read_cases(chunks: Iterable[bytes], name: str) -> list[Case]:
    parser = DefusedExpatParser()
    report = _Report(name, parser)
    parser.setContentHandler(report)
    try:
        for chunk in chunks:
            parser.feed(chunk)
        parser.close()
    except DefusedXmlException as error:
        hint = "JUnit reports need none; remove the DOCTYPE."
        raise InputError("declares XML entities, which are never expanded", place=report.place, hint=hint) from error
    except SAXParseException as error:
        message = f"is cut off or is not valid XML ({error.getMessage()})"
        raise InputError(message, place=f"{name}:{error.getLineNumber()}", hint="Get the report again.") from error
    except (LookupError, ValueError) as error:
        raise InputError(f"has an unknown encoding ({error})", place=f"{name}:1", hint="Save it as UTF-8.") from error
    return report.cases


class _Report(ContentHandler):
    def __init__(self, name: str, parser: DefusedExpatParser) -> None:
        super().__init__()
        self.cases: list[Case] = []
        self._name = name
        self._parser = parser
        self._open_elements: list[dict[str, str]] = []  # The attributes of each.
        self._case: Case | None = None

    @property
    def place(self) -> str:
        return f"{self._name}:{self._parser.getLineNumber()}"

    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        if not self._open_elements and name not in ("testsuites", "testsuite"):
            raise InputError(f"is XML, but <{name[:40]}> is not JUnit", place=self.place, hint="Name a JUnit report.")
        if len(self._open_elements) >= MAX_DEPTH:
            raise InputError(f"nests deeper than the limit of {MAX_DEPTH} levels", place=self.place, hint="Flatten it.")
        attributes = dict(attrs.items())
        if name == "testcase":
            test = _test_id(attributes, suite=self._open_elements[-1])
            self._case = Case(test, attributes.get("time", "").strip(), self.place)
        elif self._case and name in ("failure", "error"):
            self._case = self._case._replace(outcome="failed")
        elif self._case and name == "skipped" and self._case.outcome == "passed":
            is_xfail = attributes.get("type") == "pytest.xfail"
            is_a_file = attributes.get("message") == "collection skipped"
            self._case = self._case._replace(outcome="xfailed" if is_xfail else "skipped", is_a_file=is_a_file)
        self._open_elements.append(attributes)

    def endElement(self, name: str) -> None:
        self._open_elements.pop()
        if name == "testcase" and self._case:
            self.cases.append(self._case)
            self._case = None


def _number(written: str) -> float | None:
    text = written.strip()
    # Surefire groups thousands, and some locales write a decimal comma.
    if re.fullmatch(r"\d{1,3}(,\d{3})+\.\d+", text):
        text = text.replace(",", "")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return None


def _test_id(case: dict[str, str], suite: dict[str, str]) -> str:
    name = case.get("name", "")
    classname = case.get("classname", "")
    file = _file_of(case, suite)
    if file and not file.endswith(".py"):
        classname_repeats_file = classname.replace(".", "/") == file.rpartition(".")[0]
        return ids.spell(file, "" if classname_repeats_file else classname, name)

    parts = classname.split(".") if classname else []
    module = file.removesuffix(".py").rpartition("/")[2]
    if file and module in parts:
        last_mention = max(at for at, part in enumerate(parts) if part == module)
        return ids.spell(file, *parts[last_mention + 1 :], name)
    if file and len(parts) < 2:
        return ids.spell(file, *parts, name)
    # With no `file`, or one that names the base class of an inherited test, the classname tells the module.
    if length := _module_length(parts, is_pytest=suite.get("name") == "pytest" or bool(file)):
        return ids.spell(_module_path(parts[:length]), *parts[length:], name)
    return ids.spell(file or classname or suite.get("name", ""), name)


def _file_of(case: dict[str, str], suite: dict[str, str]) -> str:
    file = case.get("file", "")
    suite_file = suite.get("file") or suite.get("name", "")
    if not file and _OTHER_LANGUAGES_FILE.search(suite_file):
        file = suite_file
    return file.replace("\\", "/").removeprefix("./")


def _module_length(parts: list[str], *, is_pytest: bool) -> int:
    """How many of a classname's dotted parts name a Python module, or 0."""
    if not parts or not all(re.fullmatch(r"[\w -]+", part) for part in parts):
        return 0
    if length := _length_by_name(parts) or _length_on_disk(parts):
        return length
    if not is_pytest:
        return 0
    return max((at + 1 for at, part in enumerate(parts) if not _is_class_name(part)), default=0)


def _length_by_name(parts: list[str]) -> int:
    """The last part that is named like a test module is one, if a class or nothing follows it."""
    length = max((at + 1 for at, part in enumerate(parts) if _TEST_MODULE.fullmatch(part)), default=0)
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


def _recognise(file: TimingFile) -> bool:
    # Other XML is taken too, so that its message can name its root element.
    return file.opening.startswith("<")


def _read(file: TimingFile, context: Context) -> list[Job]:
    return context.jobs_of_report(file, read_junit([file.data.lstrip()], file.name, context.warn), "junit")


FORMAT = Format("JUnit", "JUnit XML", precedence=20, recognise=_recognise, read=_read)
