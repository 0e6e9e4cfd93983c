"""Reads any importable file, with the first format that recognises it."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from shardplan import discovery
from shardplan.errors import InputError
from shardplan.history.formats.base import Context, Format, TimingFile
from shardplan.history.formats.job_log import no_timestamps
from shardplan.history.logs.json_text import parse_json
from shardplan.model import Job, job_name_in

_LIKE_A_LOG = re.compile(r"(?m)^(~~~ |\+\+\+ )|= test session starts =")
_COMPRESSED = (b"PK\x03\x04", b"\x1f\x8b", b"BZh9", b"\xfd7zXZ")


class Imported(NamedTuple):
    kind: str
    jobs: list[Job]


@cache
def all_formats() -> tuple[Format, ...]:
    return tuple(discovery.members("shardplan.history.formats", "FORMAT"))


class Importer(Context):
    def read(self, path: Path) -> Imported:
        file = TimingFile(path)
        if not file.opening:
            raise InputError("is empty", place=path, hint=_hint())
        if file.head.startswith(_COMPRESSED):
            raise InputError("is compressed, or a workbook", place=path, hint="Unpack it, or save it as CSV.")
        for known in all_formats():
            if known.recognise(file):
                return Imported(known.name, list(map(_under_its_step, known.read(file, self))))
        raise _unknown_kind(file)


def _under_its_step(job: Job) -> Job:
    """A table of jobs, or `--step`, may give the key of a named job."""
    name = job_name_in(job.step)
    return replace(job, step=name.step, shard=name.shard, shards=name.shards) if name else job


def _hint() -> str:
    *others, last = [known.description for known in all_formats()]
    return f"Name {', '.join(others)}, or {last}."


def _unknown_kind(file: TimingFile) -> InputError:
    """Says what the file seems to be, since that tells the user what to do."""
    first_line = f"{file.name}:1"
    if file.opening.startswith(("{", "[")):
        parse_json(file.text, file.name)  # Broken JSON is refused here, with its line.
        return InputError("is JSON of no kind that we know", place=first_line, hint=_hint())
    if _LIKE_A_LOG.search(file.opening):
        return no_timestamps(file)
    return InputError("has no header or content that we know", place=first_line, hint=_hint())
