"""JUnit XML, as pytest and other runners write it."""

import re
from collections.abc import Iterable
from pathlib import Path
from xml.sax import SAXParseException
from xml.sax.handler import ContentHandler
from xml.sax.xmlreader import AttributesImpl

from defusedxml import DefusedXmlException
from defusedxml.expatreader import DefusedExpatParser

from shardplan.errors import InputError
from shardplan.formats.seconds import checked_seconds
from shardplan.model.job import Run

MAX_DEPTH = 64


def read_junit(chunks: Iterable[bytes], name: str) -> Run:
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
    if report.untimed and not (report.run.tests or report.run.failed):
        raise InputError("has no test case with a `time`", place=name, hint="Have the runner record times.")
    return report.run


class _Report(ContentHandler):
    def __init__(self, name: str, parser: DefusedExpatParser) -> None:
        super().__init__()
        self.run, self.untimed = Run(), 0
        self._name, self._parser = name, parser
        self._open: list[dict[str, str]] = []
        self._case: tuple[str, float] | None = None
        self._case_failed = False

    @property
    def place(self) -> str:
        return f"{self._name}:{self._parser.getLineNumber()}"

    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        if not self._open and name not in ("testsuites", "testsuite"):
            raise InputError(f"is XML, but <{name[:40]}> is not JUnit", place=self.place, hint="Name a JUnit report.")
        if len(self._open) >= MAX_DEPTH:
            raise InputError(f"nests deeper than the limit of {MAX_DEPTH} levels", place=self.place, hint="Flatten it.")
        given = dict(attrs.items())
        if name == "testcase" and given.get("time", "").strip():
            self._case, self._case_failed = (_test_id(given, self._open[-1]), self._seconds(given["time"])), False
        self.untimed += name == "testcase" and not self._case
        self._case_failed |= name in ("failure", "error")
        self._open.append(given)

    def endElement(self, name: str) -> None:
        self._open.pop()
        if name == "testcase" and self._case:
            test, seconds = self._case
            outcome = self.run.failed if self._case_failed else self.run.tests
            outcome[test] = checked_seconds(round(outcome.get(test, 0.0) + seconds, 9), self.place)
            self._case = None

    def _seconds(self, written: str) -> float:
        text = written.strip()
        # Surefire groups thousands, and some locales write a decimal comma.
        text = text.replace(",", "") if re.fullmatch(r"\d{1,3}(,\d{3})+\.\d+", text) else text.replace(",", ".")
        try:
            return checked_seconds(float(text), self.place, written)
        except ValueError:
            return checked_seconds(None, self.place, written)


def _test_id(case: dict[str, str], suite: dict[str, str]) -> str:
    name, classname = case.get("name", ""), case.get("classname", "")
    suite_file = suite.get("file") or suite.get("name", "")
    file = case.get("file") or (suite_file if re.search(r"\w\.([cm]?[jt]sx?|rb|php)$", suite_file) else "")
    file = file.replace("\\", "/").removeprefix("./")
    parts = classname.split(".") if classname else []
    if file and not file.endswith(".py"):
        is_the_file = classname.replace(".", "/") == file.rpartition(".")[0]
        return "::".join(filter(None, (file, "" if is_the_file else classname, name)))
    module = file.removesuffix(".py").split("/")
    if file and (module[-1] in parts or len(parts) < 2):
        inside = parts[len(parts) - parts[::-1].index(module[-1]) :] if module[-1] in parts else parts
        return "::".join((file, *inside, name))
    # With no `file`, or one that names the base class of an inherited test, the classname tells the module.
    length = _module_length(parts, is_pytest=suite.get("name") == "pytest" or bool(file))
    if length:
        return "::".join(("/".join(parts[:length]) + ".py", *parts[length:], name))
    return "::".join(filter(None, (file or classname or suite.get("name", ""), name)))


def _module_length(parts: list[str], *, is_pytest: bool) -> int:
    """How many of the dotted parts name a Python module, or 0."""
    if not parts or not all(re.fullmatch(r"[\w -]+", part) for part in parts):
        return 0
    named = [at + 1 for at, part in enumerate(parts) if re.fullmatch(r"test_\w*|\w+_tests?", part)]
    if named and (named[-1] == len(parts) or parts[named[-1]][0].isupper()):
        return named[-1]
    for length in range(len(parts), 0, -1) if len(parts) < 20 else ():
        if len(path := "/".join(parts[:length]) + ".py") < 250 and Path(path).is_file():
            return length
    lower = [at + 1 for at, part in enumerate(parts) if not part[0].isupper()]
    return lower[-1] if is_pytest and lower else 0
