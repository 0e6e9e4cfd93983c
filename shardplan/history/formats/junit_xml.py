"""Reads the suites and cases of a JUnit report, and works out each case's test id."""

import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from xml.sax import SAXParseException
from xml.sax.handler import ContentHandler
from xml.sax.xmlreader import AttributesImpl

from defusedxml import DefusedXmlException
from defusedxml.expatreader import DefusedExpatParser

from shardplan.errors import InputError
from shardplan.history.formats.report import Outcome
from shardplan.history.formats.source import TimingFile
from shardplan.model import ids

MAX_DEPTH = 64  # Far more than any runner nests its suites.
_SUITES = ("testsuites", "testsuite")
# These bound the search for a module on the disk. Most file systems refuse a name of over 255 bytes.
_MAX_DOTTED_PARTS = 19
_MAX_PATH_CHARACTERS = 249

_OTHER_LANGUAGES_FILE = re.compile(r"\w\.([cm]?[jt]sx?|rb|php|feature|bats|exs)$")
_HAS_A_SUFFIX = re.compile(r"\w\.\w+$")
_TEST_MODULE = re.compile(r"test_\w*|\w+_tests?")


@dataclass(slots=True)
class Case:
    test: str
    time: str  # As it is written. It is empty where the report gives none.
    line: int
    outcome: Outcome = "passed"
    failed_attempts: list[str] = field(default_factory=list)  # The times of Surefire's, before the test passed.


@dataclass
class Suite:
    attributes: dict[str, str]
    file: str
    line: int
    is_a_list: bool  # It is a <testsuites>.
    cases: list[Case] = field(default_factory=list)
    suites: list["Suite"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.attributes.get("name", "")


def read_suites(file: TimingFile) -> list[Suite]:
    """The root comes first."""
    parser = DefusedExpatParser()
    report = _Report(file, parser)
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


class _Report(ContentHandler):
    def __init__(self, file: TimingFile, parser: DefusedExpatParser) -> None:
        super().__init__()
        self.suites: list[Suite] = []
        self._file = file
        self._parser = parser
        self._depth = 0
        self._open_suites: list[Suite] = []
        self._case: Case | None = None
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
        if self._depth >= MAX_DEPTH:
            raise InputError(f"nests deeper than the limit of {MAX_DEPTH} levels", place=self.place, hint="Flatten it.")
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
        suite = Suite(attributes, file or self._mocha_file, self.line, is_a_list=element == "testsuites")
        if self._open_suites:
            self._open_suites[-1].suites.append(suite)
        self.suites.append(suite)
        self._open_suites.append(suite)

    def _open_case(self, attributes: dict[str, str]) -> None:
        suite = self._open_suites[-1]
        holder = self._holder_of(attributes.get("file") or suite.file, attributes.get("classname", ""), suite.name)
        test = ids.spell(holder, attributes.get("name", ""))
        self._case = Case(test, attributes.get("time", "").strip(), self.line)
        self._case_attributes = attributes
        suite.cases.append(self._case)

    def _note_result(self, case: Case, element: str, attributes: dict[str, str]) -> None:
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
    is_python_file = name.endswith(".py") and ("/" in name or bool(_TEST_MODULE.fullmatch(name.removesuffix(".py"))))
    return name if is_python_file or _OTHER_LANGUAGES_FILE.search(name) else ""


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
