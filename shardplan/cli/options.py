"""The kinds of value that options take, and the options that need no other package. workspace.py has the rest."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from shardplan.errors import InputError
from shardplan.quantities import parse_duration, parse_memory, parse_share

Decorated = TypeVar("Decorated", bound=Callable[..., Any])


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


PATH = click.Path(path_type=Path)
DURATION = Parsed("time", parse_duration)
WAIT = Parsed("time", partial(parse_duration, allow_zero=True))
FRACTION = Parsed("fraction", parse_share)
MEMORY = Parsed("size", parse_memory)


def stacked(*decorators: Callable[[Any], Any]) -> Callable[[Decorated], Decorated]:
    """One decorator that does the same as these, written one above the other."""

    def apply(function: Decorated) -> Decorated:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
format_option = click.option(
    "--format",
    "form",
    type=click.Choice(["text", "markdown"]),
    default="text",
    help="Markdown fits a pull request.",
)
