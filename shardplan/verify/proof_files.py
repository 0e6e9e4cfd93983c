"""Finds manifests and job logs on the disk."""

import os
from collections.abc import Iterator
from pathlib import Path

from shardplan.history import CLAIM_START, has_timestamps, header_starts, is_log_reply
from shardplan.runtime.plans import MANIFEST_FOLDER

_SUFFIXES_READ = ("", ".json", ".log", ".txt")
_FOLDERS_NOT_SEARCHED = ("node_modules", "venv")


def is_log(head: bytes) -> bool:
    """An audit needs no times, so a log without timestamps will do."""
    if is_log_reply(head) or has_timestamps(head) or head.startswith((b"+++ ", b"~~~ ", CLAIM_START.encode())):
        return True
    line_starts = ["~~~ ", CLAIM_START, *header_starts()]
    return any(f"\n{start}".encode() in head for start in line_starts)


def manifest_folders() -> list[Path]:
    if chosen := os.environ.get("SHARDPLAN_MANIFEST_DIR"):
        return [Path(chosen)] if Path(chosen).is_dir() else []
    return [folder for folder, _ in _walk(Path()) if folder.name == MANIFEST_FOLDER]


def files_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = []
    for folder, names in _walk(path):
        files += [folder / name for name in names]
    return [file for file in files if file.suffix in _SUFFIXES_READ and file.is_file()]


def _walk(top: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder and the names of its files, sorted, and without hidden ones."""
    for folder, below, names in os.walk(top):
        below[:] = sorted(name for name in below if not name.startswith(".") and name not in _FOLDERS_NOT_SEARCHED)
        yield Path(folder), sorted(name for name in names if not name.startswith("."))
