"""The history folder, `timing_data/` by default. Each step has `KEY.jsonl`, which names it, and a folder `KEY.builds`.

Adding jobs only ever adds files, each named after its content, so git has no lines to merge. Readers take no lock.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from shardplan.errors import InputError
from shardplan.files import MIB, file_name, write_atomically
from shardplan.history.builds import Exclusion, excluded_builds, in_build_order
from shardplan.history.job_files import (
    DIGEST_LENGTH,
    MAX_FILE_BYTES,
    SUFFIX,
    MergeConflict,
    NameLists,
    files_in,
    header_line,
    is_history_file,
    read_job_lines,
    read_lines,
    render,
    same_once_stored,
    step_named_by,
)
from shardplan.model import MEDIANS, Job, Run
from shardplan.schema import did_you_mean

FOLDER_SUFFIX = ".builds"

# A release that knows only format 1 reads no folder. This file makes it refuse, where it would miss the newer builds.
_FORMAT_FILE = "_format" + SUFFIX
# A file's name is its place in the order of writing, its build, and the digest of its text.
_BUILD_FILE = re.compile(r"(?P<serial>[0-9]+)-(?P<build>.+)-[0-9a-f]+\.jsonl")
# This stands for the build in the name of a file that holds several. `file_name` gives it to no build.
_MANY_BUILDS = "_many"
# Each file costs a flush and a block of the disk. A write that would make more than this gives each step only one.
_MOST_FILES_A_WRITE = 300
# A writer holds the lock only to merge and save, so one that holds it for this long is taken to be stuck.
_LOCK_TIMEOUT_S = 120
_NOT_SHOWN: tuple[object, ...] = (None, "", {}, [], ())  # What a field holds when its source could not show it.


class Pruned(NamedTuple):
    """Numbers of jobs."""

    removed: int
    kept: int


class HistoryFolder:
    """One that does not exist is empty. One that cannot be read raises InputError."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def exists(self) -> bool:
        return bool(files_in(self.path)) or self.path.exists()

    def steps(self) -> list["StoredStep"]:
        """Raises InputError if a newer release has written any of them."""
        steps = [StoredStep(step_named_by(path), path) for path in files_in(self.path)]
        return [stored for stored in steps if stored.path.name != _FORMAT_FILE]

    def jobs(self) -> list[Job]:
        jobs = []
        for stored in self.steps():
            jobs += stored.jobs()
        return jobs

    def outlines(self) -> Iterator[Job]:
        """The jobs without their tests. A step that has a merge conflict is passed over."""
        for stored in self.steps():
            with suppress(MergeConflict):
                yield from stored.outlines()

    def conflicts(self) -> dict[str, MergeConflict]:
        return {stored.step: conflict for stored in self.steps() if (conflict := stored.conflict())}

    def add(self, jobs: Iterable[Job]) -> int:
        """Merges the jobs in, so that adding one again changes nothing. Returns how many were new."""
        by_step: dict[str, list[Job]] = defaultdict(list)
        files = set()
        for job in jobs:
            by_step[job.step].append(job)
            files.add((job.step, job.build, job.queue))

        new_jobs = 0
        texts: dict[Path, str] = {}
        with self._locked():
            for step, own_jobs in by_step.items():
                stored = StoredStep(step, self.path / file_name(step, SUFFIX))
                new_jobs += stored.add_to(texts, own_jobs, in_one_file=len(files) > _MOST_FILES_A_WRITE)
            self._write(texts)
        return new_jobs

    def prune(
        self, keep: int, steps: Collection[str], exclusions: Sequence[Exclusion], warn: Callable[[str], None]
    ) -> Pruned:
        """Keeps so many builds of each queue, in these steps or in all. A step with a merge conflict stays as it is."""
        if not self.path.is_dir():
            raise InputError("is not a history folder", place=self.path, hint="Name the folder with --timings.")
        conflicts = self.conflicts()
        for step, conflict in conflicts.items():
            if step in steps:
                raise conflict
            warn(f"a step is not pruned, because {conflict.with_hint()}")
        if steps:
            require_steps(steps, self.outlines())

        all_jobs = kept_jobs = 0
        with self._locked():
            for stored in self.steps():
                if stored.step in conflicts:
                    continue
                jobs = stored.outlines()
                kept = _newest(jobs, keep, exclusions) if not steps or stored.step in steps else jobs
                if len(kept) < len(jobs):
                    stored.keep_only(kept)
                all_jobs += len(jobs)
                kept_jobs += len(kept)
        return Pruned(all_jobs - kept_jobs, kept_jobs)

    def _write(self, texts: dict[Path, str]) -> None:
        """Every file's size is checked before any is written."""
        for path, text in texts.items():
            if len(text.encode(errors="backslashreplace")) > MAX_FILE_BYTES:
                message = f"would pass the limit of {MAX_FILE_BYTES // MIB} MiB"
                raise InputError(message, place=path, hint="Import fewer tests at a time.")
        if texts and not (self.path / _FORMAT_FILE).exists():
            write_atomically(self.path / _FORMAT_FILE, header_line(""))
        for path, text in texts.items():
            write_atomically(path, text)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        # It is imported here so that the commands which only read start sooner.
        import filelock

        # A folder that a newer release has written is left untouched, even by the lock.
        self.steps()
        gitignore = self.path / ".gitignore"
        if not gitignore.exists():
            write_atomically(gitignore, ".lock\n.*.tmp\n")
        try:
            with filelock.FileLock(self.path / ".lock", timeout=_LOCK_TIMEOUT_S):
                yield
        except OSError as error:
            hint = "Check the folder's permissions, and that no other shardplan is stuck writing it."
            raise InputError(f"cannot be locked ({error})", place=self.path, hint=hint) from error


class _BuildFile(NamedTuple):
    serial: int
    path: Path
    build: str  # As a file's name spells it.


@dataclass(frozen=True)
class StoredStep:
    """One step's files. Reading raises MergeConflict if any has one."""

    step: str
    path: Path  # Any jobs in this file itself are the earliest records.

    @property
    def folder(self) -> Path:
        return self.path.with_suffix(FOLDER_SUFFIX)

    def jobs(self) -> list[Job]:
        """Oldest build first."""
        # A build's own file may be named too, and it has the lists beside it.
        is_a_build = self.path.parent.resolve().suffix == FOLDER_SUFFIX
        return _read(self._job_files(), NameLists(self.path.parent if is_a_build else self.folder))

    def outlines(self) -> list[Job]:
        """The jobs without their tests."""
        for path in NameLists(self.folder).paths():
            read_lines(path)
        return _read(self._job_files(), None)

    def conflict(self) -> MergeConflict | None:
        try:
            for path in [*self._job_files(), *NameLists(self.folder).paths()]:
                read_lines(path)
        except MergeConflict as conflict:
            return conflict
        return None

    def add_to(self, texts: dict[Path, str], jobs: list[Job], *, in_one_file: bool) -> int:
        """Adds the files for the jobs that tell something new, and returns how many are new jobs.

        The files are in the order to write them, so that none refers to one that is not there yet.
        """
        if conflict := self.conflict():
            raise conflict
        names = NameLists(self.folder)
        files = self._job_files({job.build for job in jobs})
        stored = {job.identity: job for job in _read(files, names)}
        to_write = []
        for job in merged(jobs):
            known = stored.get(job.identity)
            if known is None or not same_once_stored(known, _merged_job(known, job)):
                to_write.append(job)

        if not self.path.exists():
            texts[self.path] = header_line(self.step)
        texts.update(names.add(self.step, to_write))

        # A file usually holds one build on one queue, so that pruning removes whole files.
        groups: dict[tuple[str, str], list[Job]] = defaultdict(list)
        for job in to_write:
            key = (_MANY_BUILDS, "") if in_one_file else (file_name(job.build, ""), job.queue)
            groups[key].append(job)
        last_serial = max((file.serial for file in self._build_files()), default=0)
        for serial, ((build, _), group) in enumerate(groups.items(), start=last_serial + 1):
            text = render(self.step, group, names)
            texts[self._build_path(serial, build, text)] = text
        return sum(job.identity not in stored for job in to_write)

    def keep_only(self, jobs: list[Job]) -> None:
        """Removes the records of all other jobs. `KEY.jsonl` and the names stay, since another branch may use them."""
        identities = {job.identity for job in jobs}
        if text := _without_other_jobs(self.path, identities):
            write_atomically(self.path, text)
        for file in self._build_files():
            if text := _without_other_jobs(file.path, identities):
                has_jobs = "\n" in text.strip()
                if has_jobs:
                    write_atomically(self._build_path(file.serial, file.build, text), text)
                file.path.unlink()

    def _build_path(self, serial: int, build: str, text: str) -> Path:
        digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:DIGEST_LENGTH]
        return self.folder / f"{serial:05}-{build}-{digest}{SUFFIX}"

    def _build_files(self) -> list[_BuildFile]:
        files = []
        for path in files_in(self.folder):
            if match := _BUILD_FILE.fullmatch(path.name):
                files.append(_BuildFile(int(match["serial"]), path, match["build"]))
        return sorted(files)

    def _job_files(self, builds: Collection[str] | None = None) -> list[Path]:
        """In the order of writing. With `builds`, only the files that may hold those."""
        files = self._build_files()
        if builds is not None:
            wanted = {file_name(build, "") for build in builds} | {_MANY_BUILDS}
            files = [file for file in files if file.build in wanted]
        paths = [file.path for file in files]
        return [self.path, *paths] if self.path.exists() else paths


def stored_steps(path: Path) -> list[StoredStep]:
    """The steps of a history folder, or the one whose file or folder this is. Any other path has none."""
    if path.suffix == FOLDER_SUFFIX and path.with_suffix(SUFFIX).is_file():
        path = path.with_suffix(SUFFIX)
    if path.is_dir():
        return HistoryFolder(path).steps()
    if not is_history_file(path):
        return []
    stored = StoredStep(step_named_by(path), path)
    if not stored.folder.exists() and not stored.conflict() and not stored.outlines():
        hint = f"Keep it beside its folder {stored.folder.name}, or name the whole history folder."
        raise InputError("names a step, but holds none of its builds", place=path, hint=hint)
    return [stored]


def require_steps(keys: Iterable[str], jobs: Iterable[Job]) -> None:
    """Raises InputError, with the nearest key, for a step that has no record."""
    known = {job.step for job in jobs}
    for key in keys:
        if key not in known:
            raise InputError(f"the history has no step {key!r}", hint=did_you_mean(key, sorted(known - {""})))


def _read(paths: list[Path], names: NameLists | None) -> list[Job]:
    records = []
    for path in paths:
        # It may have been pruned since the folder was listed.
        if path.exists():
            records += [job for _, job in read_job_lines(path, names) if job]
    jobs = merged(records)
    position = {build: index for index, build in enumerate(in_build_order(job.build for job in jobs))}
    return sorted(jobs, key=lambda job: (position[job.build], job.shard or 0))


def _newest(jobs: list[Job], keep: int, exclusions: Sequence[Exclusion]) -> list[Job]:
    """The jobs of each queue's newest builds, so that a queue which seldom runs keeps its history."""
    excluded = excluded_builds(jobs, exclusions)
    builds: dict[str, list[str]] = defaultdict(list)
    for job in jobs:
        if job.build not in excluded:
            builds[job.queue].append(job.build)
    newest = {queue: set(in_build_order(names)[-keep:]) for queue, names in builds.items()}
    return [job for job in jobs if job.build in newest.get(job.queue, ())]


def _without_other_jobs(path: Path, identities: Collection[object]) -> str:
    """The file's text with only these jobs' lines, or nothing if it has no others."""
    lines = list(read_job_lines(path, None))
    kept = [text for text, job in lines if not job or job.identity in identities]
    return "\n".join(kept) if len(kept) < len(lines) else ""


def merged(jobs: Iterable[Job]) -> list[Job]:
    """One record per job: a later record of a job adds to an earlier one."""
    by_identity: dict[object, Job] = {}
    for job in jobs:
        identity = (job.step, job.identity)
        by_identity[identity] = _merged_job(by_identity[identity], job) if identity in by_identity else job
    return list(by_identity.values())


def _merged_job(earlier: Job, later: Job) -> Job:
    """A command's later run replaces its earlier one. Reports name no command and add up, as a job may write many."""
    if later.step and later.source == MEDIANS:
        return later  # It sums up all of its step's recent builds.
    runs = {(run.command, run.nth): run for run in earlier.runs}
    for run in later.runs:
        key = (run.command, run.nth)
        if key in runs and not run.command:
            run = _merged_report(runs[key], run)
        runs[key] = run
    shown = {}
    for name, value in vars(later).items():
        if value not in _NOT_SHOWN:
            shown[name] = value
    shown["runs"] = list(runs.values())
    return replace(earlier, **shown)


def _merged_report(earlier: Run, later: Run) -> Run:
    """A name that both have takes its outcome from the later one."""
    mappings = {name: value for name, value in vars(later).items() if isinstance(value, dict)}
    named_again = set().union(*mappings.values())
    joined: dict[str, Any] = {}
    for field, mapping in mappings.items():
        kept = {name: value for name, value in getattr(earlier, field).items() if name not in named_again}
        joined[field] = kept | mapping
    return replace(later, **joined)
