"""What the readers of JSON test reports share."""

import json
import re
from typing import Any

from shardplan.errors import InputError
from shardplan.formats.base import TimingFile
from shardplan.formats.manifest import is_manifest
from shardplan.formats.seconds import checked_seconds


def report_in(file: TimingFile) -> Any:
    """The file's results, or None if it is not JSON or is a manifest."""
    if is_manifest(file.head):
        return None
    # The body of a collector's upload holds them under "data".
    if isinstance(file.json, dict) and isinstance(file.json.get("data"), list):
        return file.json["data"]
    return file.json


def seconds_of(test: str, value: Any, file: TimingFile) -> float:
    try:
        return checked_seconds(value, file.name)
    except InputError as error:
        place = f"{file.name}:{_line_of(test, value, file.text)}"
        raise InputError(f"{error.message} ({test[:200]})", place=place, hint=error.hint) from error


def _line_of(test: str, value: Any, text: str) -> int:
    """The parser keeps no positions, so this looks for the test's name, and then for the value after it."""
    spellings = [json.dumps(test), json.dumps(test, ensure_ascii=False)]
    name = re.search("|".join(map(re.escape, spellings)), text)
    if not name:
        return 1
    bad_value = re.compile(r"NaN|-?Infinity|" + re.escape(json.dumps(value))).search(text, name.end())
    return text.count("\n", 0, (bad_value or name).start()) + 1
