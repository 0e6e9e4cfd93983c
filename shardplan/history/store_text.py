"""What all the store's files share: they are JSON Lines after a header, and git may leave a conflict in them."""

import json
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from shardplan.errors import InputError
from shardplan.files import MIB, read_chunks, read_utf8

FORMAT = 3
SUFFIX = ".jsonl"
RESTORE_HINT = "Restore it from git."
# A file is read whole, so this bounds the memory. The store writes no file that it could not read back.
MAX_FILE_BYTES = 512 * MIB
# A header has its keys within this many bytes. A one-line JSON report may have the same keys deep inside.
_HEADER_BYTES = 4096

_FORMAT_KEY = re.compile(rb'[{,]\s*"format"\s*:')
_STEP_KEY = re.compile(rb'[{,]\s*"step"\s*:')
_CONFLICT_MARKERS = ("<<<<<<<", "|||||||", "=======", ">>>>>>>")


class MergeConflict(InputError):
    """It blocks the step whose file holds it, and no other."""

    def __init__(self, place: str) -> None:
        hint = "Keep the lines of both sides, and delete git's marker lines."
        super().__init__("has a merge conflict", place=place, hint=hint)


class Header(NamedTuple):
    format: int
    step: str


def header_line(step: str) -> str:
    return json.dumps({"format": FORMAT, "step": step}, ensure_ascii=False) + "\n"


def read_lines(path: Path) -> list[str]:
    lines = read_utf8(path, MAX_FILE_BYTES).split("\n")
    for number, line in enumerate(lines, start=1):
        if line.startswith(_CONFLICT_MARKERS):
            raise MergeConflict(f"{path}:{number}")
    return lines


def read_header(path: Path) -> Header:
    """It is found even where a conflict starts above it, so that the blocked step can be named."""
    line, _ = _first_line_and_rest(path)
    return parse_header(line.decode(errors="replace"), path)


def parse_header(line: str, path: Path) -> Header:
    place = f"{path}:1"
    try:
        header = json.loads(line.removeprefix("\ufeff"))
        version = int(header["format"])
        if version > FORMAT:
            raise InputError(f"has format {version}, from a newer shardplan", place=place, hint="Upgrade shardplan.")
        return Header(version, str(header["step"]))
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        hint = "Restore it from git, or move it out of the store."
        raise InputError("does not start with a shardplan history header", place=place, hint=hint) from error


def is_store_file(path: Path) -> bool:
    if not path.is_file():
        return False
    line, rest = _first_line_and_rest(path)
    if b"shardplan_manifest" in line or b"shardplan_claims" in line:
        return False
    start = line[:_HEADER_BYTES]
    has_the_keys = bool(_FORMAT_KEY.search(start) and _STEP_KEY.search(start))
    return has_the_keys and (bool(rest) or path.suffix == SUFFIX)


def names_in(folder: Path) -> list[str]:
    """The folder's JSON Lines files, sorted. `Path.glob` would show an unreadable folder as empty."""
    try:
        # Going through "." also fails for a folder that may be listed, but whose files may not be opened.
        with os.scandir(f"{folder}/.") as entries:
            return sorted(entry.name for entry in entries if entry.name.endswith(SUFFIX))
    except FileNotFoundError:
        return []
    except NotADirectoryError as error:
        hint = "Move the file out of the way, or name another folder with --timings."
        raise InputError("is not a folder, so it cannot hold the history", place=folder, hint=hint) from error
    except OSError as error:
        hint = "Check the folder's permissions, or name another with --timings."
        raise InputError(f"cannot be read ({error.strerror})", place=folder, hint=hint) from error


def _first_line_and_rest(path: Path) -> tuple[bytes, bytes]:
    line, _, rest = next(read_chunks(path, sys.maxsize), b"").partition(b"\n")
    while line.decode(errors="replace").startswith(_CONFLICT_MARKERS):
        line, _, rest = rest.partition(b"\n")
    return line, rest
