"""The one rule by which every format's times are read, and the one test that they must pass."""

import json
import re
from collections.abc import Callable
from typing import NamedTuple

from shardplan.errors import InputError
from shardplan.history.formats.source import TimingFile
from shardplan.model import MAX_SECONDS
from shardplan.quantities import seconds_with_units

# Where more than this fraction of a file's times are impossible, it is damaged or in another unit, and is refused.
_MOST_LEFT_OUT = 0.25

_WITH_MARKS = re.compile(r"(?<![\d:])\d+(?:(?:[.,]|[ \u00a0\u202f'\u2019](?=\d{3}))\d+)+")
_THOUSANDS_OR_DECIMAL = re.compile(r"[1-9]\d{0,2}(?P<mark>[.,])\d{3}")
_GROUPED = re.compile(r"(?P<whole>[1-9]\d{0,2}(?P<gap>\D)\d{3}(?:(?P=gap)\d{3})*)(?P<fraction>(?!(?P=gap))[.,]\d+)?")
_CLOCK = re.compile(r"(?:(?P<hours>\d+):)?(?P<minutes>\d+):(?P<seconds>[0-5]\d(?:\.\d+)?)")


class _Written(NamedTuple):
    value: object
    test: str
    line: int | None


class Times:
    """Reads one file's times. Call `finish` before using them.

    `1,234` and `1.234` could each mean two things. The mark is taken as decimal, and `finish` refuses the file unless
    that is the one decimal mark that its other numbers show. Where they show none, it must be `usual_mark`.
    """

    def __init__(self, file: TimingFile, warn: Callable[[str], None], usual_mark: str = ".") -> None:
        self._file = file
        self._warn = warn
        self._usual_mark = usual_mark
        self._good = 0
        self._impossible: list[_Written] = []
        self._marks_shown: set[str] = set()
        self._first_in_doubt: dict[str, tuple[str, _Written]] = {}  # By its mark: the number, and where it stands.

    @property
    def are_all_kept(self) -> bool:
        return not self._impossible

    def take(
        self, value: object, test: str, line: int | None = None, *, unit_s: float = 1, longest_s: float = MAX_SECONDS
    ) -> float | None:
        """None for a number that no test can have taken, as when it froze the clock. What is no number is refused.

        A value from a JSON document needs no `line`.
        """
        seconds: float | None = None
        if isinstance(value, str):
            seconds = self.in_text(value, test, line, unit_s)
        elif isinstance(value, int | float) and not isinstance(value, bool):
            # A whole number may be too large for a float.
            seconds = max(min(value, 1e300), -1) * unit_s
        if seconds is None:
            raise not_a_time(value, test, self._place(_Written(value, test, line)))
        if 0 <= seconds <= longest_s:
            self._good += 1
            return float(seconds)
        self._impossible.append(_Written(value, test, line))
        return None

    def in_text(self, value: str, test: str, line: int | None, unit_s: float = 1) -> float | None:
        """The seconds, or None if it is no time. `unit_s` applies only to a plain number."""
        written = _Written(value, test, line)
        text = _WITH_MARKS.sub(lambda number: self._plain(number[0], written), value.strip()).replace(",", ".")
        try:
            return float(text) * unit_s
        except ValueError:
            pass
        if clock := _CLOCK.fullmatch(text):
            return float(clock["hours"] or 0) * 3600 + float(clock["minutes"]) * 60 + float(clock["seconds"])
        return seconds_with_units(text)

    def finish(self, most_left_out: float = _MOST_LEFT_OUT) -> None:
        """Refuses a number in doubt. Warns of what was left out, or refuses the file if that was too much of it."""
        for mark, (number, written) in self._first_in_doubt.items():
            if (self._marks_shown or {self._usual_mark}) != {mark}:
                hint = "Write it with no thousands separator, and with the decimal mark of the other times."
                raise InputError(f"{number!r} could mean thousands or a decimal", place=self._place(written), hint=hint)
        if not self._impossible:
            return
        first = self._impossible[0]
        place = self._place(first)
        count = len(self._impossible)
        if not self._good or count > most_left_out * (count + self._good):
            raise not_a_time(first.value, first.test, place)
        others = f", and {count - 1:,} more like it" if count > 1 else ""
        self._warn(f"{place}: left out the impossible time {str(first.value)[:60]} of {first.test[:200]}{others}")

    def _plain(self, number: str, written: _Written) -> str:
        """The number without its thousands separators."""
        if in_doubt := _THOUSANDS_OR_DECIMAL.fullmatch(number):
            self._first_in_doubt.setdefault(in_doubt["mark"], (number, written))
            return number
        if grouped := _GROUPED.fullmatch(number):
            number = grouped["whole"].replace(grouped["gap"], "") + (grouped["fraction"] or "")
        self._marks_shown.update(mark for mark in ".," if mark in number)
        return number

    def _place(self, written: _Written) -> str:
        return self._file.place(written.line or _line_in_json(written, self._file.text))


def not_a_time(value: object, test: str, place: str) -> InputError:
    message = f"{repr(value)[:60]} is not a time"
    if test:
        message += f" ({test[:200]})"
    hint = "A time is a number of seconds from 0 to 30 days. Correct or remove it."
    return InputError(message, place=place, hint=hint)


def _line_in_json(written: _Written, text: str) -> int:
    """The parser keeps no positions, so this looks for the test's name, and then for the value after it."""
    spellings = [json.dumps(written.test), json.dumps(written.test, ensure_ascii=False)]
    name = re.search("|".join(map(re.escape, spellings)), text)
    if not name:
        return 1
    value = re.compile(r"NaN|-?Infinity|" + re.escape(json.dumps(written.value))).search(text, name.end())
    return text.count("\n", 0, (value or name).start()) + 1
