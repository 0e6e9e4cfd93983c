"""Timings as CSV, also as spreadsheets and people save it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from shardplan.errors import InputError
from shardplan.formats.seconds import checked_seconds
from shardplan.model.job import Job, Run, State
from shardplan.quantities import seconds_with_units

_Meaning = TypeVar("_Meaning")
_HEADER_WITHIN_LINES = 30
_COLUMNS = ("step", "build", "kind", "unit", "seconds", "minutes", "shard", "queue", "state", "source")
_KINDS = {"": "test", "test": "test", "setup": "setup_s", "wall": "wall_s", "wait": "wait_s"}
_STATES: dict[str, State] = {
    **dict.fromkeys(["", "passed", "pass"], "passed"),
    **dict.fromkeys(["failed", "fail", "broken", "error"], "failed"),
    **dict.fromkeys(["canceled", "cancelled", "canceling", "skipped", "expired"], "canceled"),
    **dict.fromkeys(["timedout", "timeout", "timingout"], "timed_out"),
}
_COMMAND = re.compile(r"(?:(?!::)\S)+\s")
_LIKE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def find_header(text: str) -> tuple[int, str] | None:
    """The header's line index and the delimiter."""
    for index, line in enumerate(text[:65536].splitlines()[:_HEADER_WITHIN_LINES]):
        for delimiter in ",;\t|":
            names = {_column_name(cell) for cell in line.split(delimiter)}
            if "unit" in names and names & {"seconds", "minutes"}:
                return index, delimiter
    return None


def read_table(text: str, name: str, build: str) -> list[Job]:
    """`build` names the rows that name none. A unit repeated in those is a sample of a further build."""
    found = find_header(text)
    if found is None:
        hint = "The header needs `unit` and `seconds` (or `minutes`), as in step,build,kind,unit,seconds."
        raise InputError("has no header that we know", place=f"{name}:1", hint=hint)
    table = _Table(name, build, found[1], decimal_commas=found[1] != "," and _has_decimal_commas(text, found[1]))
    for line, row in _rows(text, name, *found):
        table.add(row, f"{name}:{line}")
    return list(table.jobs.values())


def _has_decimal_commas(text: str, delimiter: str) -> bool:
    edge = re.escape(delimiter)
    return bool(re.search(rf'(?m)(?:^|{edge})[" ]*[\d.]+,(?:\d{{1,2}}|\d{{4,}})[" ]*(?:{edge}|\r?$)', text))


def _column_name(cell: str) -> str:
    return cell.strip().strip("\"'").strip().lower()


def _rows(text: str, name: str, header_at: int, delimiter: str) -> Iterator[tuple[int, dict[str, str]]]:
    lines = io.StringIO(text, newline=None)
    for _ in range(header_at):
        lines.readline()
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        header = [_column_name(cell) for cell in next(reader)]
        if repeated := [column for column in _COLUMNS if header.count(column) > 1]:
            raise InputError(f"two columns are named {repeated[0]}", place=f"{name}:{header_at + 1}", hint="Keep one.")
        width = max(i for i, column in enumerate(header) if column) + 1
        needed = max(i for i, column in enumerate(header) if column in ("unit", "seconds", "minutes")) + 1
        for raw in reader:
            line = header_at + reader.line_num
            cells = [cell.strip() for cell in raw]
            if not any(cells) or (cells[0].startswith("#") and len(cells) < needed):
                continue
            is_last = len(cells) < width and not text.endswith(("\n", "\r")) and lines.tell() >= len(lines.getvalue())
            if len(cells) < needed or is_last:
                message = f"the row is cut off: it has {len(cells)} of {width} columns"
                raise InputError(message, place=f"{name}:{line}", hint="Complete or remove it.")
            if any(cells[width:]):
                hint = "Quote a unit that holds the delimiter, and write decimals with a point."
                raise InputError("the row has more columns than the header", place=f"{name}:{line}", hint=hint)
            if cells[0].lower() != header[0] or [cell.lower() for cell in cells[:width]] != header[:width]:
                yield line, dict(zip(header, cells, strict=False))
    except (csv.Error, ValueError) as error:
        place = f"{name}:{header_at + reader.line_num}"
        raise InputError(f"is not valid CSV ({error})", place=place, hint="Look for an unclosed quote.") from error


@dataclass
class _Table:
    name: str
    build: str
    delimiter: str
    decimal_commas: bool
    jobs: dict[tuple[object, ...], Job] = field(default_factory=dict)
    repeats: Counter[tuple[object, ...]] = field(default_factory=Counter)
    loose_runs: dict[tuple[int, int], Run] = field(default_factory=dict)

    def add(self, row: dict[str, str], place: str) -> None:
        unit, step, queue = row.get("unit", ""), row.get("step", ""), row.get("queue", "")
        if next(filter(None, row.values()), "").lower() in ("total", "sum") and not (row.get("build") and unit):
            return
        kind = _choice(_KINDS, row, "kind", "test, setup, wall or wait", place)
        state = _choice(_STATES, row, "state", "passed, failed, canceled or timed_out", place)
        if kind == "test" and not unit:
            raise InputError("the row names no unit", place=place, hint="Name one, or set its kind to setup.")
        seconds, shard = self._seconds(row, place), _shard(row.get("shard", ""), place)
        build = re.sub(r"^#?(\d+)(?:[.,]0+)?$", r"\1", row.get("build", ""))
        self.repeats[slot := (step, build, queue, shard, kind, unit if kind == "test" else "")] += 1
        repeat = self.repeats[slot]
        if not build:
            build, repeat = self.build + (f".{repeat}" if repeat > 1 else ""), 1
        further_job = f"row-{repeat}" if kind != "test" and repeat > 1 else ""
        job = self.jobs.get(key := (step, build, queue, shard, further_job))
        if job is None:
            job = self.jobs[key] = Job(step, build, further_job, shard, queue=queue)
        if (source := row.get("source")) and source not in job.source:
            job.source = f"{job.source}; {source}" if job.source else source
        job.state = state if state != "passed" else job.state
        if kind != "test":
            setattr(job, kind if state == "passed" or kind == "wait_s" else "wall_s", seconds)
        elif _COMMAND.match(unit):
            job.runs.append(Run(unit, repeat, state, seconds))
        else:
            run = self.loose_runs.get((id(job), repeat))
            if run is None:
                job.runs.append(run := self.loose_runs.setdefault((id(job), repeat), Run(nth=repeat)))
            (run.tests if state == "passed" else run.cut_off if state == "timed_out" else run.failed)[unit] = seconds

    def _seconds(self, row: dict[str, str], place: str) -> float:
        column = "minutes" if row.get("minutes") and not row.get("seconds") else "seconds"
        text, scale = row.get(column, ""), 60 if column == "minutes" else 1
        if "," in text or (self.decimal_commas and "." in text):
            text = self._with_decimal_point(text, place)
        try:
            return checked_seconds(float(text) * scale, place, text)
        except ValueError:
            pass
        if clock := re.fullmatch(r"(?:(\d+):)?(\d+):([0-5]\d(?:\.\d+)?)", text):
            return checked_seconds(float(clock[1] or 0) * 3600 + float(clock[2]) * 60 + float(clock[3]), place, text)
        if re.fullmatch(r"\d{1,3}([ \u00a0\u202f']\d{3})+(\.\d+)?", text):
            return checked_seconds(float(re.sub(r"[^\d.]", "", text)) * scale, place, text)
        return checked_seconds(seconds_with_units(text), place, text)

    def _with_decimal_point(self, text: str, place: str) -> str:
        comma_is_decimal = self.delimiter == ";" or self.decimal_commas
        if _LIKE_THOUSANDS.fullmatch(text) and ("." in text or not comma_is_decimal):
            hint = "Write it with no thousands separator and a decimal point."
            raise InputError(f"{text!r} could mean thousands or a decimal", place=place, hint=hint)
        if re.fullmatch(r"\d{1,3}(,\d{3})+\.\d+", text):
            return text.replace(",", "")
        return (text.replace(".", "") if re.fullmatch(r"\d{1,3}(\.\d{3})+,\d+", text) else text).replace(",", ".")


def _choice(known: dict[str, _Meaning], row: dict[str, str], column: str, names: str, place: str) -> _Meaning:
    given = row.get(column, "")
    word = given if given in known else re.sub(r"[-_ ]", "", given.lower())
    if word not in known:
        raise InputError(f"unknown {column} {given!r}", place=place, hint=f"Write {names}.")
    return known[word]


def _shard(text: str, place: str) -> int | None:
    if not text:
        return None
    if number := re.fullmatch(r"([0-9]{1,6})(?:[.,]0+)?", text):
        return int(number[1])
    raise InputError(f"the shard {text!r} is not a whole number", place=place, hint="Number shards from 0.")
