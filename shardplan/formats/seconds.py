"""The one test that every imported time must pass."""

from shardplan.errors import InputError
from shardplan.model.job import MAX_SECONDS


def checked_seconds(value: object, place: str, written: object = None) -> float:
    """`written` is what the file holds, where `value` was worked out from that."""
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= MAX_SECONDS:
        return float(value)
    shown = repr(value if written is None else written)[:60]
    hint = "A time is a number of seconds from 0 to 30 days. Correct or remove it."
    raise InputError(f"{shown} is not a time", place=place, hint=hint)
