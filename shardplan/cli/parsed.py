"""Option values that are written with a unit."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click

from shardplan.errors import InputError
from shardplan.quantities import parse_duration, parse_memory, parse_share


class Parsed(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    """An option's type, made from a function that raises ValueError. `name` is what `--help` calls the value."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value)
        except ValueError as error:
            flag = param.opts[0] if param else None
            raise InputError(str(error), place=flag) from error


DURATION = Parsed("time", parse_duration)
WAIT = Parsed("time", partial(parse_duration, allow_zero=True))
SHARE = Parsed("share", parse_share)
MEMORY = Parsed("size", parse_memory)
