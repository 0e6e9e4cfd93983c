"""Validates a YAML file against a pydantic model, and names the line of the first fault."""

import difflib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from shardplan import yamltree as yaml_tree
from shardplan.errors import InputError

# Below difflib's default of 0.6, so that a short key with one wrong letter in two still finds its match.
_LEAST_SIMILARITY = 0.5
# About what fits on one line of a message.
_MOST_NAMES_LISTED = 12


class Strict(BaseModel):
    """A model that names a mistyped key."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _know_every_key(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given:
            if key not in known:
                raise _UnknownKey(key, f"unknown option {key!r}. {did_you_mean(key, known)}")
        return given


class _UnknownKey(ValueError):
    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


Model = TypeVar("Model", bound=BaseModel)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    names = list(known)
    if close := difflib.get_close_matches(word, names, n=1, cutoff=_LEAST_SIMILARITY):
        return f"Did you mean {close[0]!r}?"
    listed = ", ".join(names[:_MOST_NAMES_LISTED]) or "none"
    if len(names) > _MOST_NAMES_LISTED:
        return f"Known: {listed}, ..."
    return f"Known: {listed}."


def first_fault(error: ValidationError) -> tuple[list[int | str], str]:
    """The keys that lead to the fault, and a sentence about it."""
    fault = error.errors()[0]
    # pydantic puts the name of a union's member among the keys.
    keys = [key for key in fault["loc"] if not str(key).startswith(("function-", "constrained-"))]
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "dict_type":
        message = "should be a mapping, with a `KEY: VALUE` for each entry"
    if where := ".".join(map(str, keys)):
        message = f"{where}: {message}"
    cause = fault.get("ctx", {}).get("error")
    if isinstance(cause, _UnknownKey):
        keys.append(cause.key)
    return keys, message


def load_model(path: Path, model: type[Model], newest_format: int) -> Model:
    return model_of(yaml_tree.load(path), model, newest_format)


def model_of(document: yaml_tree.Document, model: type[Model], newest_format: int) -> Model:
    """An empty file gives the model's defaults."""
    root = document.root
    path = document.path
    data = root.data() if root else None
    file_format = data.get("format") if isinstance(data, dict) else None
    if isinstance(file_format, int) and file_format > newest_format:
        raise InputError(f"has format {file_format}, from a newer shardplan", place=path, hint="Upgrade shardplan.")
    try:
        return model.model_validate(data or {})
    except ValidationError as error:
        keys, message = first_fault(error)
        line = _line_of(root, keys) if root else 1
        raise InputError(message, place=f"{path}:{line}") from error


def _line_of(node: yaml_tree.Node, keys: list[int | str]) -> int:
    """The line of the last of the keys that the file holds."""
    line = 1
    for key in keys:
        if isinstance(key, int) and key < len(node.real.items):
            node = node.real.items[key]
            line = node.line
        elif isinstance(key, str) and key in node.real.entries:
            pair = node.real.entries[key]
            node = pair.value
            line = pair.key.line
    return line
