"""A step's matrix, as its author wrote it, and the combinations that Buildkite makes jobs of."""

import glob
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

COMBINATION = "SHARDPLAN_COMBINATION"  # By this variable a job tells its log and its manifests which it is.
UNNAMED = ""  # The one dimension of a matrix that is a plain list.
MATRIX_TOKEN = re.compile(r"\{\{\s*matrix(?:\.(?P<dimension>[\w.-]+))?\s*\}\}")


def combination_name(values: Mapping[str, str]) -> str:
    """`3.13` for a plain list, and `os=mac,python=3.13` for named dimensions."""
    return ",".join(f"{name}={value}" if name else value for name, value in sorted(values.items()))


def may_be_filled_from(text: str, written: str) -> bool:
    """Whether some values would make the written text into this one."""
    first, *rest = MATRIX_TOKEN.split(written)[::2]
    if not rest:
        return text == written
    return fnmatchcase(text, "*".join(map(glob.escape, [first, *rest])))


def with_texts_changed(data: Any, change: Callable[[str], str]) -> Any:
    """A copy of some YAML data, with `change` called on each text that is a value."""
    if isinstance(data, dict):
        return {key: with_texts_changed(value, change) for key, value in data.items()}
    if isinstance(data, list):
        return [with_texts_changed(item, change) for item in data]
    return change(data) if isinstance(data, str) and MATRIX_TOKEN.search(data) else data


@dataclass(frozen=True)
class Combination:
    values: Mapping[str, str]  # By dimension.
    may_fail_softly: bool = False

    @property
    def name(self) -> str:
        return combination_name(self.values)

    def filled(self, text: str) -> str:
        """The text as its job gets it."""
        return MATRIX_TOKEN.sub(lambda token: self.values.get(token["dimension"] or UNNAMED, token[0]), text)


@dataclass(frozen=True)
class Matrix:
    """The dimension that shardplan adds for the shards is no part of it."""

    dimensions: tuple[str, ...]
    combinations: tuple[Combination, ...]  # Those that run.
    most_shards: int  # As one more dimension. With more, the step is written as named jobs.
    why_no_more: str
    shard_dimension: str = ""  # Its name, where the step has it today.
    list_dimension: str = ""  # The name that a plain list has today, beside that one.
    stale: str = ""  # What an edit has done to that dimension, which `balance --write` mends.
