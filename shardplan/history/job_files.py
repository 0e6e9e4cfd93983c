"""The text of the history folder's files. Each is JSON Lines after a header, and git may leave a conflict in it.

A file of jobs has a line for each, with the fields of `Job` and `Run`. A run's field that maps names to times, or to
lists of names, is packed, and its key has a suffix that says so. An *outline* is a job that was read without those
fields, at far less cost.
"""

import hashlib
import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import fields
from functools import cache, cached_property
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from shardplan.errors import InputError
from shardplan.files import MIB, read_chunks, read_utf8
from shardplan.model import MAX_SECONDS, Job, Run
from shardplan.schema import first_fault
from shardplan.upgrade import upgraded_run

FORMAT = 3
SUFFIX = ".jsonl"
# A file is read whole, so this bounds the memory. No file is written that could not be read back.
MAX_FILE_BYTES = 512 * MIB
# Each build repeats the digests. With this many digits, two of a step's 1,000 lists clash once in two million steps.
DIGEST_LENGTH = 10

# A header has its keys within this many bytes. A one-line JSON report may have the same keys deep inside.
_HEADER_BYTES = 4096
_HEADER_KEY = re.compile(rb'[{,]\s*"(format|step)"\s*:')
_CONFLICT_MARKERS = ("<<<<<<<", "|||||||", "=======", ">>>>>>>")
_LIST_PREFIX = "names-"
_RESTORE_HINT = "Restore it from git."

_TIMES = ":ms"
_NAMES = ":names"
_TIMES_FIELDS = {field.name for field in fields(Run) if field.type == dict[str, float]}
_NAMES_FIELDS = {field.name for field in fields(Run) if field.type == dict[str, list[str]]}


class MergeConflict(InputError):
    """It blocks the step whose file holds it, and no other."""

    def __init__(self, place: str) -> None:
        hint = "Keep the lines of both sides, and delete git's marker lines."
        super().__init__("has a merge conflict", place=place, hint=hint)


@cache
def _job_schema() -> TypeAdapter[Job]:
    return TypeAdapter(Job)


def files_in(folder: Path) -> list[Path]:
    """The folder's JSON Lines files, sorted. `Path.glob` would show an unreadable folder as empty."""
    try:
        # Going through "." also fails for a folder that may be listed, but whose files may not be opened.
        with os.scandir(f"{folder}/.") as entries:
            names = sorted(entry.name for entry in entries if entry.name.endswith(SUFFIX))
    except FileNotFoundError:
        return []
    except NotADirectoryError as error:
        hint = "Move the file out of the way, or name another folder with --timings."
        raise InputError("is not a folder, so it cannot hold the history", place=folder, hint=hint) from error
    except OSError as error:
        hint = "Check the folder's permissions, or name another with --timings."
        raise InputError(f"cannot be read ({error.strerror})", place=folder, hint=hint) from error
    return [folder / name for name in names]


def read_lines(path: Path) -> list[str]:
    lines = read_utf8(path, MAX_FILE_BYTES).split("\n")
    for number, line in enumerate(lines, start=1):
        if line.startswith(_CONFLICT_MARKERS):
            raise MergeConflict(f"{path}:{number}")
    return lines


def header_line(step: str) -> str:
    return json.dumps({"format": FORMAT, "step": step}, ensure_ascii=False) + "\n"


def is_history_file(path: Path) -> bool:
    if not path.is_file():
        return False
    line, rest = _first_line_and_rest(path)
    if b"shardplan_manifest" in line or b"shardplan_claims" in line:
        return False
    has_both_keys = len(set(_HEADER_KEY.findall(line[:_HEADER_BYTES]))) == 2
    return has_both_keys and (bool(rest) or path.suffix == SUFFIX)


def step_named_by(path: Path) -> str:
    """It is found even where a conflict starts above the header, so that the blocked step can be named."""
    line, _ = _first_line_and_rest(path)
    return _step_in(line.decode(errors="replace"), path)


def _first_line_and_rest(path: Path) -> tuple[bytes, bytes]:
    line, _, rest = next(read_chunks(path, sys.maxsize), b"").partition(b"\n")
    while line.decode(errors="replace").startswith(_CONFLICT_MARKERS):
        line, _, rest = rest.partition(b"\n")
    return line, rest


def _step_in(header_text: str, path: Path) -> str:
    place = f"{path}:1"
    try:
        header = json.loads(header_text.removeprefix("\ufeff"))
        version = int(header["format"])
        if version > FORMAT:
            raise InputError(f"has format {version}, from a newer shardplan", place=place, hint="Upgrade shardplan.")
        return str(header["step"])
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        hint = "Restore it from git, or move it out of the history folder."
        raise InputError("does not start with a shardplan history header", place=place, hint=hint) from error


class NameLists:
    """The lists of names in one step's folder, so that its builds need only one copy of each test's name.

    A list is a file that is named after its digest, and that is never changed or removed. So a build that one branch
    adds can still be read, whatever another branch has added or pruned.

    Packed times are pieces such as `"3fe74e96 +0 120 4.5 +2 61000"`. A piece starts with a list's digest. `+N` passes
    over N of its names, and each other number is the next name's time in milliseconds. Names with no times are packed
    as slices of the lists, such as `"3fe74e96 0:20 45:48"`.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lists: dict[str, list[str]] = {}

    def paths(self) -> list[Path]:
        return [path for path in files_in(self._folder) if path.name.startswith(_LIST_PREFIX)]

    def add(self, step: str, jobs: list[Job]) -> dict[Path, str]:
        """Lists the jobs' names that no list has. Returns the file to write for them, if there are any."""
        names: dict[str, None] = {}
        for job in jobs:
            for run in job.runs:
                names.update(dict.fromkeys(_packed_names(run)))
        new = [name for name in names if name not in self._places]
        if not new:
            return {}
        digest = _digest(new)
        for position, name in enumerate(new):
            self._places[name] = digest, position
        lines = [json.dumps(name, ensure_ascii=False) + "\n" for name in new]
        return {self._path(digest): header_line(step) + "".join(lines)}

    def pack(self, times: Mapping[str, float]) -> list[str]:
        """The first name stays first, as that test warmed the job up. The rest take the lists' order."""
        first, *rest = times
        by_list: dict[str, dict[int, float]] = defaultdict(dict)
        for name in rest:
            digest, position = self._places[name]
            by_list[digest][position] = times[name]

        digest, position = self._places[first]
        leading = {position: times[first]}
        if position < min(by_list.get(digest, [0])):
            leading |= by_list.pop(digest)
        return [_piece(digest, leading), *(_piece(other, by_position) for other, by_position in by_list.items())]

    def unpack(self, pieces: list[str]) -> dict[str, float]:
        """Raises ValueError or TypeError for what `pack` would not write."""
        times: dict[str, float] = {}
        for piece in pieces:
            digest, *sections = str.split(piece, " +")
            names = self._list(digest)
            end = 0
            for section in sections:
                skipped, *numbers = section.split()
                start = end + int(skipped)
                end = start + len(numbers)
                # Dividing by 1,000 would not always give back the number that was stored.
                seconds = [float(number + "e-3") for number in numbers]
                times.update(zip(names[start:end], seconds, strict=True))
        return times

    def pack_names(self, names: list[str]) -> list[str]:
        """Their order is kept."""
        pieces = []
        all_places = [self._places[name] for name in names]
        for digest, places in groupby(all_places, key=itemgetter(0)):
            slices: list[range] = []
            for _, position in places:
                start = position
                if slices and slices[-1].stop == position:
                    start = slices.pop().start
                slices.append(range(start, position + 1))
            words = [f"{part.start}:{part.stop}" for part in slices]
            pieces.append(" ".join([digest, *words]))
        return pieces

    def unpack_names(self, pieces: list[str]) -> list[str]:
        """Raises ValueError or TypeError for what `pack_names` would not write."""
        names = []
        for piece in pieces:
            digest, *slices = str.split(piece)
            listed = self._list(digest)
            for part in slices:
                start, stop = map(int, part.split(":"))
                if not 0 <= start < stop <= len(listed):
                    raise ValueError("not a slice of the list")
                names += listed[start:stop]
        return names

    @cached_property
    def _places(self) -> dict[str, tuple[str, int]]:
        """Each name's list, and its position there. Two branches may each have listed a name. Either place serves."""
        places = {}
        for path in self.paths():
            digest = path.stem.removeprefix(_LIST_PREFIX)
            for position, name in enumerate(self._list(digest)):
                places[name] = digest, position
        return places

    def _list(self, digest: str) -> list[str]:
        if digest not in self._lists:
            if not digest.isalnum():
                raise ValueError("not a digest")
            self._lists[digest] = _read_list(self._path(digest), digest)
        return self._lists[digest]

    def _path(self, digest: str) -> Path:
        return self._folder / f"{_LIST_PREFIX}{digest}{SUFFIX}"


def _read_list(path: Path, digest: str) -> list[str]:
    """An edited list would give tests each other's times, so it is refused."""
    if not path.exists():
        raise InputError("is missing, and it names the tests of the builds beside it", place=path, hint=_RESTORE_HINT)
    _, *lines = read_lines(path)
    try:
        names: list[str] = json.loads("[" + ",".join(filter(str.strip, lines)) + "]")
    except (ValueError, RecursionError):
        names = []
    if _digest(names) != digest:
        raise InputError("was edited, so its names no longer match their times", place=path, hint=_RESTORE_HINT)
    return names


def _digest(names: list[str]) -> str:
    return hashlib.sha256(json.dumps(names).encode()).hexdigest()[:DIGEST_LENGTH]


def _packed_names(run: Run) -> Iterator[str]:
    for key, value in vars(run).items():
        if key in _TIMES_FIELDS:
            yield from value
        elif key in _NAMES_FIELDS:
            yield from chain.from_iterable(value.values())


def _piece(digest: str, by_position: dict[int, float]) -> str:
    words = [digest]
    end = 0
    for position in sorted(by_position):
        if position > end or end == 0:
            words.append(f"+{position - end}")
        words.append(_milliseconds(by_position[position]))
        end = position + 1
    return " ".join(words)


def _milliseconds(seconds: float) -> str:
    """Rounds to a whole millisecond. A time under 0.1 s keeps three digits, down to a microsecond."""
    value = seconds * 1000
    if abs(value) >= 100:
        return str(round(value))
    if abs(value) >= 1:
        return f"{value:.3g}"
    return f"{round(value, 3):g}"


def render(step: str, jobs: list[Job], names: NameLists) -> str:
    """The text of a file of jobs. Every name in them must be in the lists."""
    lines = [header_line(step)]
    for job in jobs:
        record = _record(job)
        for run in record.get("runs", ()):
            for key in list(run):
                if key in _TIMES_FIELDS:
                    run[key + _TIMES] = names.pack(run.pop(key))
                elif key in _NAMES_FIELDS and any(run[key].values()):
                    lists = run.pop(key)
                    run[key + _NAMES] = {name: names.pack_names(lists[name]) for name in lists}
        lines.append(json.dumps(record, ensure_ascii=False) + "\n")
    return "".join(lines)


def same_once_stored(one: Job, other: Job) -> bool:
    return one == other or _rounded(one) == _rounded(other)


def _rounded(job: Job) -> Any:
    record = _record(job)
    for run in record.get("runs", ()):
        for key in _TIMES_FIELDS & run.keys():
            run[key] = {name: _milliseconds(seconds) for name, seconds in run[key].items()}
    return record


def _record(job: Job) -> Any:
    return _job_schema().dump_python(job, exclude_defaults=True, exclude={"step"})


def read_job_lines(path: Path, names: NameLists | None) -> Iterator[tuple[str, Job | None]]:
    """Each line, with its job unless it is a header or blank. With no lists of names, the jobs are outlines."""
    header, *lines = read_lines(path)
    step = _step_in(header, path)
    yield header, None
    for number, text in enumerate(lines, start=2):
        # A conflict that was resolved by keeping both sides may have left the header twice.
        is_header = text.startswith('{"format": ') and '"build"' not in text and _step_in(text, path) == step
        if is_header or not text.strip():
            yield text, None
        else:
            yield text, _read_job(text, step, names, f"{path}:{number}")


def _read_job(line: str, step: str, names: NameLists | None, place: str) -> Job:
    hint = "Correct or remove that line."
    try:
        record = json.loads(line) | {"step": step}
        record["runs"] = [_unpacked(run, names) for run in record.get("runs", ())]
        job = _job_schema().validate_python(record)
    except ValidationError as error:
        _, fault = first_fault(error)
        raise InputError(f"is not a job record ({fault})", place=place, hint=hint) from error
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError("is not a whole JSON record", place=place, hint=hint) from error

    times = [job.wall_s, job.setup_s, job.wait_s]
    for run in job.runs:
        times += [run.seconds, run.startup_s]
        for by_name in (run.tests, run.failed, run.cut_off):
            times += by_name.values()
    if not all(seconds is None or 0 <= seconds <= MAX_SECONDS for seconds in times):
        raise InputError("holds a time that is negative, too large or not a number", place=place, hint=hint)
    return job


def _unpacked(stored: dict[str, Any], names: NameLists | None) -> dict[str, Any]:
    if names is None:
        return {key: value for key, value in stored.items() if not isinstance(value, dict | list)}
    run: dict[str, Any] = {}
    for key, value in stored.items():
        if key.endswith(_TIMES):
            run[key.removesuffix(_TIMES)] = names.unpack(value)
        elif key.endswith(_NAMES):
            lists = {name: names.unpack_names(pieces) for name, pieces in value.items()}
            run[key.removesuffix(_NAMES)] = lists
        else:
            run[key] = value
    return upgraded_run(run)
