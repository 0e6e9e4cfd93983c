"""Loads `--timings`: stores and importable files."""

import sys
from collections.abc import Sequence
from pathlib import Path

from shardplan.config import STORE_PATH
from shardplan.files import read_chunks
from shardplan.formats.importer import Importer
from shardplan.formats.manifest import is_manifest
from shardplan.history.store import Store, is_store_file, merged, read_file
from shardplan.model.job import Job


def load_timings(paths: Sequence[Path], importer: Importer) -> list[Job]:
    paths = paths or ([STORE_PATH] if STORE_PATH.is_dir() else [])
    return merged(job for path in paths for job in read_source(path, importer)[1])


def read_source(path: Path, importer: Importer) -> tuple[str, list[Job]]:
    """Its kind and its records."""
    if path.is_dir() and not any(path.glob("*.jsonl")):
        manifests = [
            file for file in sorted(path.glob("*.json")) if is_manifest(next(read_chunks(file, sys.maxsize), b""))
        ]
        return "manifests", [job for file in manifests for job in importer.read(file)[1]]
    if path.is_dir():
        return "store", Store(path).jobs()
    return ("store", read_file(path)) if is_store_file(path) else importer.read(path)
