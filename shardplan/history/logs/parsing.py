"""Reads JSON, dates and commits, for every reader.

No plan needs a date or a commit, so those functions give "" for what is not one.
"""

import json
import re
from datetime import datetime, timezone
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from shardplan.errors import InputError
from shardplan.schema import first_fault

_Model = TypeVar("_Model", bound=BaseModel)

_AGAIN = "Get the file again."
_COMMIT = re.compile(r"[0-9a-f]{4,64}")  # From git's shortest abbreviation to a whole SHA-256.
_DATETIME = TypeAdapter(datetime)
_FIRST_YEAR = 2000  # An earlier one is a runner's way to say that it has no time, or a clock that was never set.


class Parsed(BaseModel):
    """What a file of one kind holds. Its validator is built on first use, so that other runs need not wait."""

    model_config = ConfigDict(defer_build=True)


def parse_json(text: str, name: str, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        message = f"is cut off or is not valid JSON ({error.msg})"
        line = first_line + error.lineno - 1
        raise InputError(message, place=f"{name}:{line}", hint=_AGAIN) from error
    except (RecursionError, ValueError) as error:
        raise InputError("nests too deeply or holds a huge number", place=name, hint="Name a timing file.") from error


def validated(model: type[_Model], given: Any, place: str, kind: str) -> _Model:
    """`kind` completes "is not ...", as "a whole manifest" does."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        _, fault = first_fault(error)
        raise InputError(f"is not {kind} ({fault[:200]})", place=place, hint=_AGAIN) from error


def commit_in(text: str) -> str:
    """Buildkite calls a build's commit `HEAD` until a job has checked it out, and that names none."""
    commit = text.strip().lower()
    return commit if _COMMIT.fullmatch(commit) else ""


def moment_in(text: str) -> datetime | None:
    """An ISO 8601 date or time."""
    if not re.match(r"\d{4}-", text):
        return None  # pydantic would take a number for a Unix time.
    try:
        return _DATETIME.validate_python(text)
    except ValidationError:
        return None


def day_in(text: str) -> str:
    """git and spreadsheets put a blank before the zone."""
    text = re.sub(r" ?UTC$", "Z", text.strip())
    return day_of(moment_in(re.sub(r" (?=[Z+-])", "", text)))


def day_of(moment: datetime | None) -> str:
    """In UTC, where it has a zone."""
    if moment is None:
        return ""
    if moment.tzinfo:
        return day_at(moment.timestamp())
    return moment.date().isoformat() if moment.year >= _FIRST_YEAR else ""


def day_at(epoch_seconds: float | None) -> str:
    if epoch_seconds is None:
        return ""
    try:
        return day_of(datetime.fromtimestamp(epoch_seconds, timezone.utc).replace(tzinfo=None))
    except (OverflowError, OSError, ValueError):
        return ""
