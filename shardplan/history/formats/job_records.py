"""Reads the versioned JSON that a job leaves: a manifest, or a claims record."""

from typing import TypeVar

from pydantic import BaseModel, ValidationError

from shardplan.errors import InputError
from shardplan.history.logs.json_text import parse_json
from shardplan.schema import first_fault

_Record = TypeVar("_Record", bound=BaseModel)


def read_record(
    text: str, place: str, model: type[_Record], *, noun: str, format_field: str, newest_format: int
) -> _Record:
    data = parse_json(text, place)
    version = data.get(format_field) if isinstance(data, dict) else None
    if isinstance(version, int) and version > newest_format:
        raise InputError(f"has format {version}, from a newer shardplan", place=place, hint="Upgrade shardplan.")
    try:
        return model.model_validate(data)
    except ValidationError as error:
        message = f"is not a whole {noun} ({first_fault(error)[1][:200]})"
        raise InputError(message, place=f"{place}:1", hint="Download it again.") from error
