"""The store, `timing_data/` by default: a folder with the job records of each step."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from shardplan.errors import InputError
from shardplan.files import MIB, file_name, write_atomically
from shardplan.history.merging import merged
from shardplan.history.store_text import (
    MAX_FILE_BYTES,
    SUFFIX,
    MergeConflict,
    header_line,
    is_store_file,
    names_in,
    read_header,
)
from shardplan.history.stored_step import StoredStep
from shardplan.model import Job

__all__ = ["Store", "is_store_file", "merged", "read_file"]

# A release that knows only format 1 reads no folder. This file makes it refuse, where it would miss the newer builds.
_FORMAT_FILE = "_format" + SUFFIX
# A writer holds the lock only to merge and save, so one that holds it for this long is taken to be stuck.
_LOCK_TIMEOUT_S = 120
# Each file costs a flush and a block of the disk. A write that would make more than this gives each step only one.
_MOST_FILES_A_WRITE = 300


def read_file(path: Path) -> list[Job]:
    """The jobs of a step's file, with those in its folder, or of one build's file."""
    return StoredStep(read_header(path).step, path).jobs()


class Store:
    """A folder that does not exist is an empty store. One that cannot be read raises InputError."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def exists(self) -> bool:
        return bool(self.files()) or self.folder.exists()

    def files(self) -> list[Path]:
        return [self.folder / name for name in names_in(self.folder)]

    def steps(self) -> list[StoredStep]:
        """Raises InputError if a newer release has written any of them."""
        steps = []
        for path in self.files():
            header = read_header(path)
            if path.name != _FORMAT_FILE:
                steps.append(StoredStep(header.step, path))
        return steps

    def jobs(self) -> list[Job]:
        jobs = []
        for stored in self.steps():
            jobs += stored.jobs()
        return jobs

    def outlines(self) -> Iterator[Job]:
        """The jobs without their tests. A step that has a merge conflict is passed over."""
        for stored in self.steps():
            try:
                yield from stored.outlines()
            except MergeConflict:
                continue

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
                stored = StoredStep(step, self.folder / file_name(step, SUFFIX))
                if conflict := stored.conflict():
                    raise conflict
                addition = stored.addition(own_jobs, in_one_file=len(files) > _MOST_FILES_A_WRITE)
                new_jobs += addition.new_jobs
                texts |= addition.texts
            self._write(texts)
        return new_jobs

    def keep(self, select: Callable[[list[Job]], list[Job]]) -> None:
        """Keeps the jobs that are selected from each step's outlines. A step with a merge conflict is left as it is."""
        with self._locked():
            for stored in self.steps():
                if stored.conflict():
                    continue
                jobs = stored.outlines()
                kept = select(jobs)
                if len(kept) < len(jobs):
                    stored.keep(kept)

    def _write(self, texts: dict[Path, str]) -> None:
        """Every file's size is checked before any is written."""
        for path, text in texts.items():
            if len(text.encode(errors="backslashreplace")) > MAX_FILE_BYTES:
                message = f"would pass the limit of {MAX_FILE_BYTES // MIB} MiB"
                raise InputError(message, place=path, hint="Import fewer tests at a time.")
        if texts and not (self.folder / _FORMAT_FILE).exists():
            write_atomically(self.folder / _FORMAT_FILE, header_line(""))
        for path, text in texts.items():
            write_atomically(path, text)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        # It is imported here so that the commands which only read start sooner.
        import filelock

        # A store that a newer release has written is left untouched, even by the lock.
        self.steps()
        gitignore = self.folder / ".gitignore"
        if not gitignore.exists():
            write_atomically(gitignore, ".lock\n.*.tmp\n")
        try:
            with filelock.FileLock(self.folder / ".lock", timeout=_LOCK_TIMEOUT_S):
                yield
        except OSError as error:
            hint = "Check the folder's permissions, and that no other shardplan is stuck writing it."
            raise InputError(f"cannot be locked ({error})", place=self.folder, hint=hint) from error
