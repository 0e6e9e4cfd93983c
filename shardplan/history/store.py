"""`timing_data/`: a JSON Lines file per step, with a header line and then one line per job."""

import dataclasses
import json
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from shardplan.errors import InputError
from shardplan.files import MIB, file_name, read_chunks, read_utf8, write_atomically
from shardplan.history.order import in_build_order
from shardplan.model.job import MAX_SECONDS, Job
from shardplan.schema import first_fault

FORMAT = 1
MAX_FILE_BYTES = 512 * MIB
_LOCK_TIMEOUT_S = 120
_JOB = TypeAdapter(Job)


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def jobs(self) -> list[Job]:
        return [job for path in self._files() for job in read_file(path)]

    def add(self, jobs: Iterable[Job]) -> int:
        """Merges the jobs in, so that adding one again changes nothing. Returns how many were new."""
        by_step: dict[str, list[Job]] = defaultdict(list)
        for job in jobs:
            by_step[job.step].append(job)
        with self._locked():
            before = {step: self._read_step(step) for step in by_step}
            after = {step: merged([*before[step], *by_step[step]]) for step in by_step}
            self._write(after)
        return sum(len(after[step]) - len(before[step]) for step in by_step)

    def keep(self, select: Callable[[list[Job]], list[Job]]) -> None:
        """Replaces each step's jobs with those selected from them."""
        with self._locked():
            steps = dict.fromkeys(job.step for job in self.jobs())
            self._write({step: select(self._read_step(step)) for step in steps})

    def _files(self) -> list[Path]:
        return sorted(self.folder.glob("*.jsonl"))

    def _path(self, step: str) -> Path:
        return self.folder / file_name(step, ".jsonl")

    def _read_step(self, step: str) -> list[Job]:
        return read_file(self._path(step)) if self._path(step).exists() else []

    def _write(self, jobs_by_step: dict[str, list[Job]]) -> None:
        texts = {self._path(step): _render(step, jobs) if jobs else "" for step, jobs in jobs_by_step.items()}
        for path, text in texts.items():
            if len(text.encode(errors="backslashreplace")) > MAX_FILE_BYTES:
                hint = "Run `shardplan history prune` first."
                raise InputError(f"would pass the limit of {MAX_FILE_BYTES // MIB} MiB", place=path, hint=hint)
        for path, text in texts.items():
            if text:
                write_atomically(path, text)
            else:
                path.unlink(missing_ok=True)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        import filelock

        for path in self._files():
            with path.open("rb") as file:
                _read_header(file.readline(MIB).decode(errors="replace"), path)
        if not (self.folder / ".gitignore").exists():
            write_atomically(self.folder / ".gitignore", ".lock\n.*.tmp\n")
        try:
            with filelock.FileLock(self.folder / ".lock", timeout=_LOCK_TIMEOUT_S):
                yield
        except OSError as error:
            hint = "Check the folder's permissions, and that no other shardplan is stuck writing it."
            raise InputError(f"cannot be locked ({error})", place=self.folder, hint=hint) from error


def merged(jobs: Iterable[Job]) -> list[Job]:
    """One record per job: a later record of a job adds to an earlier one."""
    by_identity: dict[object, Job] = {}
    for job in jobs:
        earlier = by_identity.get(key := (job.step, job.identity))
        by_identity[key] = _combined(earlier, job) if earlier else job
    return list(by_identity.values())


def read_file(path: Path) -> list[Job]:
    header, *lines = read_utf8(path, MAX_FILE_BYTES).split("\n")
    step = _read_header(header, path)
    jobs = []
    for number, line in enumerate(lines, 2):
        if line.strip():
            jobs.append(_read_job(line, step, f"{path}:{number}"))
    return merged(jobs)


def is_store_file(path: Path) -> bool:
    head = next(read_chunks(path, sys.maxsize), b"") if path.is_file() else b""
    first, _, rest = head.partition(b"\n")
    return (
        bool(rest)
        and all(re.search(rb'[{,]\s*"%b"\s*:' % key, first[:4096]) for key in (b"format", b"step"))
        and b"shardplan_manifest" not in first
    )


def _combined(earlier: Job, later: Job) -> Job:
    runs = {(run.command, run.nth): run for run in earlier.runs}
    for run in later.runs:
        known = runs.get((run.command, run.nth))
        if known and not run.command:
            named = run.tests.keys() | run.failed.keys() | run.cut_off.keys()
            kept = [
                {k: v for k, v in old.items() if k not in named} for old in (known.tests, known.failed, known.cut_off)
            ]
            run = dataclasses.replace(
                run, tests=kept[0] | run.tests, failed=kept[1] | run.failed, cut_off=kept[2] | run.cut_off
            )
        runs[run.command, run.nth] = run
    given: dict[str, Any] = {name: value for name, value in vars(later).items() if value not in (None, "", {})}
    given["runs"] = list(runs.values())
    return dataclasses.replace(earlier, **given)


def _read_header(line: str, path: Path) -> str:
    try:
        header = json.loads(line.removeprefix("\ufeff"))
        version = int(header["format"])
        step = "" if version > FORMAT else str(header["step"])
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        hint = "Restore it from git, or move it out of the store."
        raise InputError("does not start with a shardplan history header", place=f"{path}:1", hint=hint) from error
    if version > FORMAT:
        raise InputError(f"has format {version}, from a newer shardplan", place=f"{path}:1", hint="Upgrade shardplan.")
    return step


def _read_job(line: str, step: str, place: str) -> Job:
    hint = "Correct or remove that line."
    try:
        job = _JOB.validate_python(json.loads(line) | {"step": step})
    except ValidationError as error:
        raise InputError(f"is not a job record ({first_fault(error)[1]})", place=place, hint=hint) from error
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError("is not a whole JSON record", place=place, hint=hint) from error
    times = [job.wall_s, job.setup_s, job.wait_s]
    for run in job.runs:
        times += [run.seconds, run.startup_s, *run.tests.values(), *run.failed.values(), *run.cut_off.values()]
    if not all(seconds is None or 0 <= seconds <= MAX_SECONDS for seconds in times):
        raise InputError("holds a time that is negative, too large or not a number", place=place, hint=hint)
    return job


def _render(step: str, jobs: list[Job]) -> str:
    position = {build: at for at, build in enumerate(in_build_order(job.build for job in jobs))}
    lines = [{"format": FORMAT, "step": step}]
    for job in sorted(jobs, key=lambda job: (position[job.build], job.shard or 0)):
        lines.append(_JOB.dump_python(job, exclude_defaults=True, exclude={"step"}))
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
