"""Reads the suites and cases of a JUnit report, as they are written."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from xml.sax import SAXParseException
from xml.sax.handler import ContentHandler
from xml.sax.xmlreader import AttributesImpl

from defusedxml import DefusedXmlException
from defusedxml.expatreader import DefusedExpatParser

from shardplan.errors import InputError
from shardplan.history.formats.junit_names import file_named_on, holder_of, skipped_file
from shardplan.history.formats.outcomes import Outcome
from shardplan.model import ids

MAX_DEPTH = 64  # Far more than any runner nests its suites.
_SUITES = ("testsuites", "testsuite")


@dataclass(slots=True)
class Case:
    test: str
    time: str  # As it is written. It is empty where the report gives none.
    place: str
    outcome: Outcome = "passed"
    is_a_file: bool = False
    failed_attempts: list[str] = field(default_factory=list)  # The times of Surefire's, before the test passed.


@dataclass
class Suite:
    attributes: dict[str, str]
    file: str
    place: str
    is_a_list: bool  # It is a <testsuites>.
    cases: list[Case] = field(default_factory=list)
    suites: list["Suite"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.attributes.get("name", "")


def read_suites(chunks: Iterable[bytes], name: str) -> list[Suite]:
    """The root comes first."""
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
    return report.suites


class _Report(ContentHandler):
    def __init__(self, name: str, parser: DefusedExpatParser) -> None:
        super().__init__()
        self.suites: list[Suite] = []
        self._name = name
        self._parser = parser
        self._depth = 0
        self._open_suites: list[Suite] = []
        self._case: Case | None = None
        self._case_attributes: dict[str, str] = {}
        self._mocha_file = ""
        self._holder_of = cache(holder_of)  # Many cases share one.

    @property
    def place(self) -> str:
        return f"{self._name}:{self._parser.getLineNumber()}"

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
        file = file_named_on(attributes)
        # Under Cypress, Mocha names the file on an empty "Root Suite" alone. That file's suites follow it.
        if attributes.get("name") == "Root Suite":
            self._mocha_file = file
        if not file and self._open_suites:
            file = self._open_suites[-1].file
        suite = Suite(attributes, file or self._mocha_file, self.place, is_a_list=element == "testsuites")
        if self._open_suites:
            self._open_suites[-1].suites.append(suite)
        self.suites.append(suite)
        self._open_suites.append(suite)

    def _open_case(self, attributes: dict[str, str]) -> None:
        suite = self._open_suites[-1]
        holder = self._holder_of(attributes.get("file") or suite.file, attributes.get("classname", ""), suite.name)
        test = ids.spell(holder, attributes.get("name", ""))
        self._case = Case(test, attributes.get("time", "").strip(), self.place)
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
                case.is_a_file = True
                case.test = skipped_file(self._case_attributes)
