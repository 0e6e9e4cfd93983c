"""Validates a YAML file against a pydantic model, and names the line of the first fault."""

import difflib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from shardplan.errors import InputError
from shardplan.yamltext import tree as yaml_tree


class Strict(BaseModel):
    """A model that names a mistyped key."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _know_every_key(cls, given: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given if isinstance(given, dict) else ():
            if key not in known:
                raise _UnknownKey(key, f"unknown option {key!r}. {did_you_mean(key, known)}")
        return given


class _UnknownKey(ValueError):
    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


Model = TypeVar("Model", bound=BaseModel)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    names = list(known)
    if close := difflib.get_close_matches(word, names, n=1, cutoff=0.5):
        return f"Did you mean {close[0]!r}?"
    return f"Known: {', '.join(names[:12]) or 'none'}{', ...' if len(names) > 12 else '.'}"


def first_fault(error: ValidationError) -> tuple[list[int | str], str]:
    """The keys that lead to the fault, and a sentence about it."""
    fault = error.errors()[0]
    # pydantic puts the name of a union's member among the keys.
    keys = [key for key in fault["loc"] if not str(key).startswith(("function-", "constrained-"))]
    cause = fault.get("ctx", {}).get("error")
    where = ".".join(map(str, keys))
    message = (f"{where}: " if where else "") + fault["msg"].removeprefix("Value error, ")
    return [*keys, cause.key] if isinstance(cause, _UnknownKey) else keys, message


def load_model(path: Path, model: type[Model], newest_format: int) -> Model:
    root = yaml_tree.load(path).root
    data = (root.data() if root else None) or {}
    if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > newest_format:
        raise InputError(f"has format {data['format']}, from a newer shardplan", place=path, hint="Upgrade shardplan.")
    try:
        return model.model_validate(data)
    except ValidationError as error:
        keys, message = first_fault(error)
        raise InputError(message, place=f"{path}:{_line_of(root, keys)}") from error


def _line_of(node: yaml_tree.Node | None, keys: list[int | str]) -> int:
    line = 1
    for key in keys:
        if node and isinstance(key, int) and key < len(node.real.items):
            node = node.real.items[key]
            line = node.line
        elif node and key in node.real.entries:
            name, node = node.real.entries[str(key)]
            line = name.line
    return line
