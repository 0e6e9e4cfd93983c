"""One step in the store: `KEY.jsonl`, which names it, and the folder `KEY.builds` beside that.

Adding jobs only ever adds files, each named after its content, so git has no lines to merge. In format 1, `KEY.jsonl`
held the jobs itself. Those stay where they are, and count as the earliest records.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from shardplan.files import file_name, write_atomically
from shardplan.history.merging import merged
from shardplan.history.name_lists import NameLists
from shardplan.history.order import build_positions
from shardplan.history.store_file import packed_names, read_job_lines, read_jobs, render, same_once_stored
from shardplan.history.store_text import SUFFIX, MergeConflict, header_line, names_in, read_lines
from shardplan.model import Job

FOLDER_SUFFIX = ".builds"
# A file's name is its place in the order of writing, its build, and the digest of its text.
_BUILD_FILE = re.compile(r"(?P<serial>[0-9]+)-(?P<build>.+)-[0-9a-f]+\.jsonl")
_DIGEST_LENGTH = 10
# This stands for the build in the name of a file that holds several. `file_name` gives it to no build.
_MANY_BUILDS = "_many"


class _BuildFile(NamedTuple):
    serial: int
    path: Path
    build: str  # As a file's name spells it.


class Addition(NamedTuple):
    texts: dict[Path, str]  # In the order to write them, so that no file refers to one that is not there yet.
    new_jobs: int


@dataclass(frozen=True)
class StoredStep:
    """Reading raises MergeConflict if any of its files has one."""

    step: str
    path: Path

    @property
    def folder(self) -> Path:
        return self.path.with_suffix(FOLDER_SUFFIX)

    def jobs(self) -> list[Job]:
        """Oldest build first."""
        # A build's own file may be named too, and it has the lists beside it.
        is_a_build = self.path.parent.resolve().suffix == FOLDER_SUFFIX
        return self._read(self._job_files(), NameLists(self.path.parent if is_a_build else self.folder))

    def outlines(self) -> list[Job]:
        """The jobs without their tests."""
        for path in NameLists(self.folder).paths():
            read_lines(path)
        return self._read(self._job_files(), None)

    def conflict(self) -> MergeConflict | None:
        try:
            for path in [*self._job_files(), *NameLists(self.folder).paths()]:
                read_lines(path)
        except MergeConflict as conflict:
            return conflict
        return None

    def addition(self, jobs: list[Job], *, in_one_file: bool) -> Addition:
        """The files that would add these jobs. A job that tells nothing new is left out."""
        names = NameLists(self.folder)
        builds = {job.build for job in jobs}
        stored = {job.identity: job for job in self._read(self._job_files(builds), names)}
        to_write = []
        for job in merged(jobs):
            known = stored.get(job.identity)
            if known is None or not same_once_stored(known, merged([known, job])[0]):
                to_write.append(job)

        texts = {}
        if not self.path.exists():
            texts[self.path] = header_line(self.step)
        if to_write:
            texts |= names.add(self.step, (name for job in to_write for name in packed_names(job)))
            texts |= self._build_texts(to_write, names, in_one_file=in_one_file)
        return Addition(texts, sum(job.identity not in stored for job in to_write))

    def keep(self, jobs: list[Job]) -> None:
        """Removes the records of all other jobs. `KEY.jsonl` and the names stay, since another branch may use them."""
        identities = {job.identity for job in jobs}
        if text := _without_other_jobs(self.path, identities):
            write_atomically(self.path, text)
        for file in self._build_files():
            text = _without_other_jobs(file.path, identities)
            if text is None:
                continue
            has_jobs = "\n" in text.strip()
            if has_jobs:
                write_atomically(self._build_path(file.serial, file.build, text), text)
            file.path.unlink()

    def _build_texts(self, jobs: list[Job], names: NameLists, *, in_one_file: bool) -> dict[Path, str]:
        """A file usually holds one build on one queue, so that pruning removes whole files."""
        groups: dict[tuple[str, str], list[Job]] = defaultdict(list)
        for job in jobs:
            key = (_MANY_BUILDS, "") if in_one_file else (file_name(job.build, ""), job.queue)
            groups[key].append(job)
        serial = max((file.serial for file in self._build_files()), default=0)
        texts = {}
        for (build, _), group in groups.items():
            serial += 1
            text = render(self.step, group, names)
            texts[self._build_path(serial, build, text)] = text
        return texts

    def _build_path(self, serial: int, build: str, text: str) -> Path:
        digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:_DIGEST_LENGTH]
        return self.folder / f"{serial:05}-{build}-{digest}{SUFFIX}"

    def _build_files(self) -> list[_BuildFile]:
        files = []
        for name in names_in(self.folder):
            if match := _BUILD_FILE.fullmatch(name):
                files.append(_BuildFile(int(match["serial"]), self.folder / name, match["build"]))
        return sorted(files)

    def _job_files(self, builds: Collection[str] | None = None) -> list[Path]:
        """In the order of writing. With `builds`, only the files that may hold those."""
        files = self._build_files()
        if builds is not None:
            wanted = {file_name(build, "") for build in builds} | {_MANY_BUILDS}
            files = [file for file in files if file.build in wanted]
        paths = [file.path for file in files]
        return [self.path, *paths] if self.path.exists() else paths

    def _read(self, paths: list[Path], names: NameLists | None) -> list[Job]:
        records = []
        for path in paths:
            # Readers take no lock, so a file may have been pruned since the folder was listed.
            if path.exists():
                records += read_jobs(path, names)
        jobs = merged(records)
        position = build_positions(job.build for job in jobs)
        return sorted(jobs, key=lambda job: (position[job.build], job.shard or 0))


def _without_other_jobs(path: Path, identities: Collection[object]) -> str | None:
    """The file's text with only these jobs' lines, or None if it has no others."""
    lines = list(read_job_lines(path, None))
    kept = [line.text for line in lines if not line.job or line.job.identity in identities]
    return "\n".join(kept) if len(kept) < len(lines) else None
