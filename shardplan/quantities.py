"""Durations and shares, as people write and read them."""

import math
import re

from shardplan.model import MAX_SECONDS

_UNIT_SECONDS = {
    "ms": 0.001,
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60.0),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600.0),
}
_PART = re.compile(r"\s*(\d+(?:\.\d+)?|\.\d+)\s*([a-z]+)\s*", re.ASCII)
_MEMORY = re.compile(r"\s*(?P<number>\d{1,9}(?:\.\d+)?)\s*(?P<prefix>[mgt])(?P<suffix>ib?|b)?\s*", re.ASCII)
_POWER_OF_PREFIX = {"m": 2, "g": 3, "t": 4}


def seconds_with_units(text: str) -> float | None:
    """`1h30m` as 5400, or None if the text is not numbers with falling units."""
    text = text.lower()
    total = 0.0
    at = 0
    previous_unit = math.inf
    while part := _PART.match(text, at):
        number, unit_name = part.groups()
        unit = _UNIT_SECONDS.get(unit_name)
        if unit is None or unit >= previous_unit:
            return None
        total += float(number) * unit
        at = part.end()
        previous_unit = unit
    if not text or at < len(text):
        return None
    return total


def parse_duration(value: object, *, allow_zero: bool = False) -> float:
    """In seconds."""
    seconds = seconds_with_units(str(value))
    if seconds is None or seconds > MAX_SECONDS or (seconds == 0 and not allow_zero):
        raise ValueError(f"{value!r} is not a positive time with a unit, up to 720h; write it like 20m, 1h30m or 1200s")
    return seconds


def parse_share(value: object) -> float:
    text = str(value).strip()
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        share = math.nan
    if not 0 <= share < 1:
        raise ValueError(f"{value!r} is not a share from 0 to below 1; write it like 0.9 or 90%")
    return share


def parse_memory(value: object) -> int:
    """In bytes. `GB` counts in thousands, while `G`, `Gi` and `GiB` count in 1024s."""
    size = _MEMORY.fullmatch(str(value).lower())
    if not size or float(size["number"]) == 0:
        raise ValueError(f"{value!r} is not a size with a unit; write it like 20GiB or 512MiB")
    base = 1000 if size["suffix"] == "b" else 1024
    return int(float(size["number"]) * base ** _POWER_OF_PREFIX[size["prefix"]])


def show_memory(size: int | None) -> str:
    if size is None:
        return "n/a"
    return f"{round(size / 2**30, 1):g}GiB"


def show_time(seconds: float | None) -> str:
    if seconds is None:
        return "n/a"
    if seconds < 59.95:  # Any more would round to 60.0s.
        return f"{seconds:.1f}s"
    return f"{seconds / 60:.1f}m"


def show_budget(seconds: float) -> str:
    """As its author would have written it: in minutes if it is whole or half minutes."""
    if seconds % 30 == 0:
        return f"{seconds / 60:g}m"
    return f"{seconds:g}s"


def show_chance(chance: float | None) -> str:
    """Rounded down, so that a chance under the gate never reads as meeting it."""
    if chance is None:
        return "n/a"
    if chance > 0.995:
        return ">99%"
    if chance < 0.01:
        return "<1%"
    # In floating point, 0.29 * 100 is just under 29.
    return f"{int(chance * 100 + 1e-9)}%"


def chance_words(chance: float | None) -> str:
    return "chance not known" if chance is None else f"{show_chance(chance)} chance"


def plural(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"
