"""The store, `timing_data/` by default: a folder with one file of job records for each step."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from shardplan.errors import InputError
from shardplan.files import MIB, file_name, write_atomically
from shardplan.history.merging import merged
from shardplan.history.store_file import MAX_FILE_BYTES, check_header, is_store_file, read_file, render
from shardplan.model.job import Job

__all__ = ["Store", "is_store_file", "merged", "read_file"]

_SUFFIX = ".jsonl"
# A writer holds the lock only to merge and save, so one that holds it for this long is taken to be stuck.
_LOCK_TIMEOUT_S = 120


class Store:
    """A folder that does not exist is an empty store. One that cannot be read raises InputError."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def exists(self) -> bool:
        return self._names() is not None

    def files(self) -> list[Path]:
        names = self._names() or []
        return [self.folder / name for name in sorted(names) if name.endswith(_SUFFIX)]

    def jobs(self) -> list[Job]:
        jobs = []
        for path in self.files():
            jobs += read_file(path)
        return jobs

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

    def _names(self) -> list[str] | None:
        """What the folder holds, or None if there is none. `Path.glob` would show an unreadable folder as empty."""
        try:
            # Going through "." also fails for a folder that may be listed, but whose files may not be opened.
            with os.scandir(f"{self.folder}/.") as entries:
                return [entry.name for entry in entries]
        except FileNotFoundError:
            return None
        except NotADirectoryError as error:
            hint = "Move the file out of the way, or name another folder with --timings."
            raise InputError("is not a folder, so it cannot hold the history", place=self.folder, hint=hint) from error
        except OSError as error:
            hint = "Check the folder's permissions, or name another with --timings."
            raise InputError(f"cannot be read ({error.strerror})", place=self.folder, hint=hint) from error

    def _path(self, step: str) -> Path:
        return self.folder / file_name(step, _SUFFIX)

    def _read_step(self, step: str) -> list[Job]:
        path = self._path(step)
        return read_file(path) if path.exists() else []

    def _write(self, jobs_by_step: dict[str, list[Job]]) -> None:
        """Every file's size is checked before any is written. A step with no jobs loses its file."""
        texts = {step: render(step, jobs) for step, jobs in jobs_by_step.items() if jobs}
        for step, text in texts.items():
            if len(text.encode(errors="backslashreplace")) > MAX_FILE_BYTES:
                message = f"would pass the limit of {MAX_FILE_BYTES // MIB} MiB"
                raise InputError(message, place=self._path(step), hint="Run `shardplan history prune` first.")
        for step in jobs_by_step:
            if step in texts:
                write_atomically(self._path(step), texts[step])
            else:
                self._path(step).unlink(missing_ok=True)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        # It is imported here so that the commands which only read start sooner.
        import filelock

        # A store that a newer release has written is left untouched, even by the lock.
        for path in self.files():
            check_header(path)
        gitignore = self.folder / ".gitignore"
        if not gitignore.exists():
            write_atomically(gitignore, ".lock\n.*.tmp\n")
        try:
            with filelock.FileLock(self.folder / ".lock", timeout=_LOCK_TIMEOUT_S):
                yield
        except OSError as error:
            hint = "Check the folder's permissions, and that no other shardplan is stuck writing it."
            raise InputError(f"cannot be locked ({error})", place=self.folder, hint=hint) from error
