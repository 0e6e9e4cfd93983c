"""The one test that every imported time must pass."""

from collections.abc import Callable
from typing import NamedTuple

from shardplan.errors import InputError
from shardplan.model.job import MAX_SECONDS

# Where more than this share of a file's times are impossible, it is damaged or in another unit, and is refused.
_MOST_LEFT_OUT = 0.25


class _Impossible(NamedTuple):
    written: object
    test: str
    place: Callable[[], str]  # Finding a line can be slow, so it is done only for a message.


def checked_seconds(value: object, place: str, written: object = None, test: str = "") -> float:
    """`written` is what the file holds, where `value` was worked out from that."""
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= MAX_SECONDS:
        return float(value)
    raise _not_a_time(value if written is None else written, place, test)


class PossibleTimes:
    """Leaves out the few impossible times of one file. A test that freezes the clock spoils only its own time."""

    def __init__(self, warn: Callable[[str], None], most_left_out: float = _MOST_LEFT_OUT) -> None:
        self._warn = warn
        self._most_left_out = most_left_out
        self._good = 0
        self._impossible: list[_Impossible] = []

    def take(self, value: object, test: str, place: Callable[[], str], written: object = None) -> float | None:
        """None for a number that no test can have taken. What is no number at all is refused."""
        shown = value if written is None else written
        if not isinstance(value, int | float) or isinstance(value, bool):
            raise _not_a_time(shown, place(), test)
        if 0 <= value <= MAX_SECONDS:
            self._good += 1
            return float(value)
        self.leave_out(shown, test, place)
        return None

    def leave_out(self, written: object, test: str, place: Callable[[], str]) -> None:
        self._impossible.append(_Impossible(written, test, place))

    def finish(self) -> None:
        """Warns of what was left out, or refuses the file if that was too much of it."""
        if not self._impossible:
            return
        written, test, place = self._impossible[0]
        count = len(self._impossible)
        if not self._good or count > self._most_left_out * (count + self._good):
            raise _not_a_time(written, place(), test)
        others = f", and {count - 1:,} more like it" if count > 1 else ""
        self._warn(f"{place()}: left out the impossible time {str(written)[:60]} of {test[:200]}{others}")


def _not_a_time(written: object, place: str, test: str = "") -> InputError:
    message = f"{repr(written)[:60]} is not a time"
    if test:
        message += f" ({test[:200]})"
    hint = "A time is a number of seconds from 0 to 30 days. Correct or remove it."
    return InputError(message, place=place, hint=hint)
