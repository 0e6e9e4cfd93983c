"""One step's file in the store. It is JSON Lines: a header line, and then one line per job."""

import json
import re
import sys
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from shardplan.errors import InputError
from shardplan.files import MIB, read_chunks, read_utf8
from shardplan.history.merging import merged
from shardplan.history.order import build_positions
from shardplan.model.job import MAX_SECONDS, Job
from shardplan.schema import first_fault

FORMAT = 1
# A file is read whole, so this bounds the memory. The store writes no file that it could not read back.
MAX_FILE_BYTES = 512 * MIB
# A header has its keys within this many bytes. A one-line JSON report may have the same keys deep inside.
_HEADER_BYTES = 4096

_FORMAT_KEY = re.compile(rb'[{,]\s*"format"\s*:')
_STEP_KEY = re.compile(rb'[{,]\s*"step"\s*:')
_JOB = TypeAdapter(Job)


def read_file(path: Path) -> list[Job]:
    header, *lines = read_utf8(path, MAX_FILE_BYTES).split("\n")
    step = _read_header(header, path)
    jobs = []
    for number, line in enumerate(lines, start=2):
        if line.strip():
            jobs.append(_read_job(line, step, f"{path}:{number}"))
    return merged(jobs)


def check_header(path: Path) -> None:
    """Raises InputError unless the file is in a format that this release may write."""
    header, _, _ = _first_chunk(path).partition(b"\n")
    _read_header(header.decode(errors="replace"), path)


def is_store_file(path: Path) -> bool:
    if not path.is_file():
        return False
    header, _, rest = _first_chunk(path).partition(b"\n")
    if not rest or b"shardplan_manifest" in header:
        return False
    start = header[:_HEADER_BYTES]
    return bool(_FORMAT_KEY.search(start) and _STEP_KEY.search(start))


def render(step: str, jobs: list[Job]) -> str:
    """The file's text, with the oldest build first."""
    position = build_positions(job.build for job in jobs)
    records = [{"format": FORMAT, "step": step}]
    for job in sorted(jobs, key=lambda job: (position[job.build], job.shard or 0)):
        records.append(_JOB.dump_python(job, exclude_defaults=True, exclude={"step"}))
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def _first_chunk(path: Path) -> bytes:
    return next(read_chunks(path, sys.maxsize), b"")


def _read_header(line: str, path: Path) -> str:
    """The step that the file is for."""
    place = f"{path}:1"
    try:
        header = json.loads(line.removeprefix("\ufeff"))
        version = int(header["format"])
        if version > FORMAT:
            raise InputError(f"has format {version}, from a newer shardplan", place=place, hint="Upgrade shardplan.")
        return str(header["step"])
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        hint = "Restore it from git, or move it out of the store."
        raise InputError("does not start with a shardplan history header", place=place, hint=hint) from error


def _read_job(line: str, step: str, place: str) -> Job:
    hint = "Correct or remove that line."
    try:
        job = _JOB.validate_python(json.loads(line) | {"step": step})
    except ValidationError as error:
        _, fault = first_fault(error)
        raise InputError(f"is not a job record ({fault})", place=place, hint=hint) from error
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError("is not a whole JSON record", place=place, hint=hint) from error
    if not all(seconds is None or 0 <= seconds <= MAX_SECONDS for seconds in _times_in(job)):
        raise InputError("holds a time that is negative, too large or not a number", place=place, hint=hint)
    return job


def _times_in(job: Job) -> list[float | None]:
    times = [job.wall_s, job.setup_s, job.wait_s]
    for run in job.runs:
        times += [run.seconds, run.startup_s, *run.tests.values(), *run.failed.values(), *run.cut_off.values()]
    return times
