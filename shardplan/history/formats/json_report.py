"""What the readers of JSON test reports share."""

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from shardplan.errors import InputError
from shardplan.history.formats.base import TimingFile
from shardplan.history.formats.manifest import is_manifest
from shardplan.history.formats.seconds import Times
from shardplan.model import MAX_SECONDS
from shardplan.schema import first_fault

_Model = TypeVar("_Model", bound=BaseModel)


def report_in(file: TimingFile) -> Any:
    """The file's results, or None if it is not JSON or is a manifest."""
    if is_manifest(file.head):
        return None
    # The body of a collector's upload holds them under "data".
    if isinstance(file.json, dict) and isinstance(file.json.get("data"), list):
        return file.json["data"]
    return file.json


def parsed(model: type[_Model], given: Any, place: str, kind: str) -> _Model:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise InputError(f"is not {kind} ({first_fault(error)[1]})", place=place, hint="Get the file again.") from None


def json_lines(file: TimingFile) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each line that is an object, after its number. Other lines are other output, such as a compiler's."""
    for number, line in enumerate(io.StringIO(file.text, newline=None), 1):
        if not line.lstrip().startswith("{"):
            continue
        try:
            yield number, json.loads(line)
        except (ValueError, RecursionError) as error:
            hint = "Get the file again."
            raise InputError("is cut off or is not valid JSON", place=file.place(number), hint=hint) from error


class JsonTimes(Times):
    def __init__(self, file: TimingFile, warn: Callable[[str], None]) -> None:
        super().__init__(warn)
        self._file = file

    def of_test(self, test: str, value: Any, unit_s: float = 1) -> float | None:
        return self.take(value, test, lambda: self._file.place(_line_of(test, value, self._file.text)), unit_s=unit_s)

    def of_tests(self, pairs: Iterable[tuple[str, Any]]) -> dict[str, float]:
        """The possible times among these, which are all that the file holds."""
        written = dict(pairs)
        if all(type(value) is float and 0 <= value <= MAX_SECONDS for value in written.values()):
            return written  # This is the usual case, and is many times faster to check.
        tests = {}
        for test, value in written.items():
            seconds = self.of_test(test, value)
            if seconds is not None:
                tests[test] = seconds
        self.finish()
        return tests


def _line_of(test: str, value: Any, text: str) -> int:
    """The parser keeps no positions, so this looks for the test's name, and then for the value after it."""
    spellings = [json.dumps(test), json.dumps(test, ensure_ascii=False)]
    name = re.search("|".join(map(re.escape, spellings)), text)
    if not name:
        return 1
    bad_value = re.compile(r"NaN|-?Infinity|" + re.escape(json.dumps(value))).search(text, name.end())
    return text.count("\n", 0, (bad_value or name).start()) + 1
