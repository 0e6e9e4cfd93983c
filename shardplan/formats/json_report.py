"""What the readers of JSON test reports share."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any

from shardplan.formats.base import TimingFile
from shardplan.formats.manifest import is_manifest
from shardplan.formats.seconds import PossibleTimes
from shardplan.model.job import MAX_SECONDS


def report_in(file: TimingFile) -> Any:
    """The file's results, or None if it is not JSON or is a manifest."""
    if is_manifest(file.head):
        return None
    # The body of a collector's upload holds them under "data".
    if isinstance(file.json, dict) and isinstance(file.json.get("data"), list):
        return file.json["data"]
    return file.json


class JsonTimes(PossibleTimes):
    def __init__(self, file: TimingFile, warn: Callable[[str], None]) -> None:
        super().__init__(warn)
        self._file = file

    def of_test(self, test: str, value: Any) -> float | None:
        return self.take(value, test, lambda: f"{self._file.name}:{_line_of(test, value, self._file.text)}")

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
