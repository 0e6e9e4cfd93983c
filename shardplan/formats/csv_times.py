"""Reads a time in a CSV cell, however a spreadsheet or a person spelled it."""

import re

from shardplan.errors import InputError
from shardplan.formats.csv_rows import Row
from shardplan.formats.seconds import PossibleTimes
from shardplan.quantities import seconds_with_units

_CLOCK = re.compile(r"(?:(?P<hours>\d+):)?(?P<minutes>\d+):(?P<seconds>[0-5]\d(?:\.\d+)?)")
_THOUSANDS_OR_DECIMAL = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # 1,234
_GROUPED_BY_COMMAS = re.compile(r"\d{1,3}(,\d{3})+\.\d+")  # 1,234.5
_GROUPED_BY_POINTS = re.compile(r"\d{1,3}(\.\d{3})+,\d+")  # 1.234,5
_GROUPED_BY_BLANKS = re.compile(r"\d{1,3}([ \u00a0\u202f']\d{3})+(\.\d+)?")  # 1 234.5


class TimeReader:
    """What a comma or a point means depends on the rest of the file."""

    def __init__(self, text: str, delimiter: str, possible: PossibleTimes) -> None:
        self._possible = possible
        self._shows_decimal_commas = delimiter != "," and _shows_decimal_commas(text, delimiter)
        self._comma_is_decimal = delimiter == ";" or self._shows_decimal_commas

    def seconds(self, row: Row) -> float | None:
        """None for an impossible time that is left out."""
        if row.get("minutes") and not row.get("seconds"):
            return self.in_column(row, "minutes", scale=60)
        return self.in_column(row, "seconds")

    def in_column(self, row: Row, column: str, scale: int = 1) -> float | None:
        """`scale` is the column's unit in seconds."""
        text = row.get(column)
        if "," in text or (self._shows_decimal_commas and "." in text):
            text = self._with_decimal_point(text, row.place)
        return self._possible.take(_seconds(text, scale), row.get("unit") or column, lambda: row.place, text)

    def _with_decimal_point(self, text: str, place: str) -> str:
        if _THOUSANDS_OR_DECIMAL.fullmatch(text) and ("." in text or not self._comma_is_decimal):
            hint = "Write it with no thousands separator and a decimal point."
            raise InputError(f"{text!r} could mean thousands or a decimal", place=place, hint=hint)
        if _GROUPED_BY_COMMAS.fullmatch(text):
            return text.replace(",", "")
        if _GROUPED_BY_POINTS.fullmatch(text):
            text = text.replace(".", "")
        return text.replace(",", ".")


def _shows_decimal_commas(text: str, delimiter: str) -> bool:
    """Whether some cell has a comma that cannot group thousands, since three digits do not follow it."""
    edge = re.escape(delimiter)
    return bool(re.search(rf'(?m)(?:^|{edge})[" ]*[\d.]+,(?:\d{{1,2}}|\d{{4,}})[" ]*(?:{edge}|\r?$)', text))


def _seconds(text: str, scale: int) -> float | None:
    """`scale` is the column's unit in seconds. It applies only to a plain number."""
    try:
        return float(text) * scale
    except ValueError:
        pass
    if clock := _CLOCK.fullmatch(text):
        return float(clock["hours"] or 0) * 3600 + float(clock["minutes"]) * 60 + float(clock["seconds"])
    if _GROUPED_BY_BLANKS.fullmatch(text):
        return float(re.sub(r"[^\d.]", "", text)) * scale
    return seconds_with_units(text)
