"""A file of job records: a header line, and then one line per job.

A record has the fields of `Job` and `Run`, whatever they are. In format 2, a field that maps names to numbers, or to
lists of names, is packed, and its key has a suffix that says so. An *outline* is a job that was read without the
packed fields, at far less cost.
"""

import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from shardplan.errors import InputError
from shardplan.history.name_lists import NameLists, milliseconds
from shardplan.history.store_text import header_line, parse_header, read_lines
from shardplan.model import MAX_SECONDS, Job
from shardplan.schema import first_fault

_TIMES = ":ms"
_NAMES = ":names"
_JOB = TypeAdapter(Job)

_Fields = dict[str, Any]


class Line(NamedTuple):
    text: str
    job: Job | None  # None for a header or a blank line.


def read_jobs(path: Path, names: NameLists | None) -> list[Job]:
    """With no lists of names, the jobs are outlines."""
    return [line.job for line in read_job_lines(path, names) if line.job]


def read_job_lines(path: Path, names: NameLists | None) -> Iterator[Line]:
    header, *lines = read_lines(path)
    step = parse_header(header, path).step
    yield Line(header, None)
    for number, text in enumerate(lines, start=2):
        # A conflict that was resolved by keeping both sides may have left the header twice.
        if not text.strip() or _is_header_of(step, text, path):
            yield Line(text, None)
        else:
            yield Line(text, _read_job(text, step, names, f"{path}:{number}"))


def render(step: str, jobs: list[Job], names: NameLists) -> str:
    """The file's text. Every name in the jobs must be in the lists."""
    lines = [header_line(step)]
    for job in jobs:
        lines.append(json.dumps(_packed(job, names), ensure_ascii=False) + "\n")
    return "".join(lines)


def packed_names(job: Job) -> Iterator[str]:
    for part in (job, *job.runs):
        for value in vars(part).values():
            if _maps_names_to_numbers(value):
                yield from value
            elif _maps_to_names(value):
                yield from chain.from_iterable(value.values())


def same_once_stored(one: Job, other: Job) -> bool:
    return one == other or _rounded(one) == _rounded(other)


def _record(job: Job) -> _Fields:
    record: _Fields = _JOB.dump_python(job, exclude_defaults=True, exclude={"step"})
    return record


def _rounded(job: Job) -> _Fields:
    record = _record(job)
    for fields in _job_and_runs(record):
        for key, value in fields.items():
            if _maps_names_to_numbers(value):
                fields[key] = {name: milliseconds(seconds) for name, seconds in value.items()}
    return record


def _packed(job: Job, names: NameLists) -> _Fields:
    record = _record(job)
    for fields in _job_and_runs(record):
        for key, value in list(fields.items()):
            if _maps_names_to_numbers(value):
                fields[key + _TIMES] = names.pack(fields.pop(key))
            elif _maps_to_names(value):
                fields[key + _NAMES] = {name: names.pack_names(listed) for name, listed in fields.pop(key).items()}
    return record


def _job_and_runs(record: _Fields) -> list[_Fields]:
    runs = record.get("runs")
    if not isinstance(runs, list):
        return [record]
    return [record, *(run for run in runs if isinstance(run, dict))]


def _maps_names_to_numbers(value: object) -> bool:
    return isinstance(value, dict) and bool(value) and set(map(type, value.values())) <= {int, float}


def _maps_to_names(value: object) -> bool:
    if not isinstance(value, dict) or set(map(type, value.values())) != {list}:
        return False
    return set(map(type, chain.from_iterable(value.values()))) == {str}


def _is_header_of(step: str, text: str, path: Path) -> bool:
    return text.startswith('{"format": ') and '"build"' not in text and parse_header(text, path).step == step


def _read_job(line: str, step: str, names: NameLists | None, place: str) -> Job:
    hint = "Correct or remove that line."
    try:
        record = json.loads(line) | {"step": step}
        for fields in _job_and_runs(record):
            _unpack(fields, names)
        job = _JOB.validate_python(record)
    except ValidationError as error:
        _, fault = first_fault(error)
        raise InputError(f"is not a job record ({fault})", place=place, hint=hint) from error
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError("is not a whole JSON record", place=place, hint=hint) from error
    if not all(seconds is None or 0 <= seconds <= MAX_SECONDS for seconds in _times_in(job)):
        raise InputError("holds a time that is negative, too large or not a number", place=place, hint=hint)
    return job


def _unpack(fields: _Fields, names: NameLists | None) -> None:
    for key, value in list(fields.items()):
        if names is None:
            if key.endswith((_TIMES, _NAMES)) or _maps_names_to_numbers(value):
                del fields[key]
        elif key.endswith(_TIMES):
            fields[key.removesuffix(_TIMES)] = names.unpack(fields.pop(key))
        elif key.endswith(_NAMES):
            packed = dict(fields.pop(key))
            fields[key.removesuffix(_NAMES)] = {name: names.unpack_names(pieces) for name, pieces in packed.items()}


def _times_in(job: Job) -> list[float | None]:
    times = [job.wall_s, job.setup_s, job.wait_s]
    for run in job.runs:
        times += [run.seconds, run.startup_s, *run.tests.values(), *run.failed.values(), *run.cut_off.values()]
    return times
