"""Durations and shares, as people write and read them."""

import re

from shardplan.model.job import MAX_SECONDS

_UNIT_SECONDS = {
    **dict.fromkeys(["ms"], 0.001),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60.0),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600.0),
}
_PART = re.compile(r"\s*(\d+(?:\.\d+)?|\.\d+)\s*([a-z]+)\s*", re.ASCII)


def seconds_with_units(text: str) -> float | None:
    """`1h30m` as 5400, or None if the text is not numbers with falling units."""
    text, total, position, last_unit = text.lower(), 0.0, 0, float("inf")
    while part := _PART.match(text, position):
        unit = _UNIT_SECONDS.get(part[2], last_unit)
        if unit >= last_unit:
            return None
        total, position, last_unit = total + float(part[1]) * unit, part.end(), unit
    return total if position and position == len(text) else None


def parse_duration(value: object, *, allow_zero: bool = False) -> float:
    seconds = seconds_with_units(str(value))
    if seconds is None or seconds > MAX_SECONDS or not (seconds or allow_zero):
        raise ValueError(f"{value!r} is not a positive time with a unit, up to 720h; write it like 20m, 1h30m or 1200s")
    return seconds


def parse_share(value: object) -> float:
    text = str(value).strip()
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        share = -1.0
    if not 0 <= share < 1:
        raise ValueError(f"{value!r} is not a share from 0 to below 1; write it like 0.9 or 90%")
    return share


def parse_memory(value: object) -> int:
    """In bytes."""
    size = re.fullmatch(r"\s*(\d{1,9}(?:\.\d+)?)\s*([mgt])(ib?|b)?\s*", str(value).lower(), re.ASCII)
    if not size or not float(size[1]):
        raise ValueError(f"{value!r} is not a size with a unit; write it like 20GiB or 512MiB")
    return int(float(size[1]) * (1000 if size[3] == "b" else 1024) ** (2 + "mgt".index(size[2])))


def show_memory(size: int | None) -> str:
    return "n/a" if size is None else f"{round(size / 2**30, 1):g}GiB"


def show_time(seconds: float | None) -> str:
    if seconds is None:
        return "n/a"
    return f"{seconds:.1f}s" if seconds < 59.95 else f"{seconds / 60:.1f}m"


def show_budget(seconds: float) -> str:
    return f"{seconds / 60:g}m" if seconds % 30 == 0 else f"{seconds:g}s"


def show_chance(chance: float | None) -> str:
    """Rounded down, so that a chance under the gate never reads as meeting it."""
    if chance is None:
        return "n/a"
    return ">99%" if chance > 0.995 else "<1%" if chance < 0.01 else f"{int(chance * 100 + 1e-9)}%"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
