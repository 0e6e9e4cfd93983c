"""A step's goal, as the command that planned it. The validator and a named job's first command hold that text."""

import re
from collections.abc import Callable
from typing import Any

from shardplan.config import MAX_SHARDS
from shardplan.model import RecordedGoal
from shardplan.quantities import parse_duration, parse_share, seconds_with_units, show_budget

COMMAND = r"shardplan balance(?: --[a-z-]+(?: \w[\w.%]*)?)+"
_FLAG = re.compile(r" --([a-z-]+)(?: (\w\S*))?")


def _parse_count(text: str) -> int:
    if not 1 <= int(text) <= MAX_SHARDS:
        raise ValueError(text)
    return int(text)


def _show_duration(seconds: float) -> str:
    short = show_budget(seconds)
    return short if seconds_with_units(short) == seconds else f"{seconds:f}s"


def _show_share(share: float) -> str:
    """With no percent sign, which cmd.exe would take away."""
    return f"{share:.9f}".rstrip("0").rstrip(".")


# By flag, the goal's field and how its value is written and read.
_FIELDS: dict[str, tuple[str, Callable[[Any], str], Callable[[str], Any]]] = {
    "budget": ("budget_s", _show_duration, parse_duration),
    "shards": ("shards", str, _parse_count),
    "confidence": ("confidence", _show_share, parse_share),
    "margin": ("margin", _show_share, parse_share),
    "max-shards": ("max_shards", str, _parse_count),
}


def command_for(goal: RecordedGoal) -> str:
    words = ["shardplan balance"]
    for flag, (name, show, _) in _FIELDS.items():
        if (value := getattr(goal, name)) is not None:
            words.append(f"--{flag} {show(value)}")
    if goal.no_interpolation:
        words.append("--no-interpolation")
    return " ".join(words)


def goal_in(text: str) -> RecordedGoal | None:
    """There is none where an edit has left no command that `balance` would take. The step then keeps its count."""
    command = re.search(COMMAND, text)
    flags = dict(_FLAG.findall(command[0])) if command else {}
    try:
        values = {name: parse(flags[flag]) for flag, (name, _, parse) in _FIELDS.items() if flag in flags}
    except ValueError:
        return None
    if not values.keys() & {"budget_s", "shards"}:
        return None
    return RecordedGoal(**values, no_interpolation="no-interpolation" in flags)
